# Bags of rows: each field of an example is a weighted sum of some rows of a table.
#
#   table    (distinct, width)  The rows that the examples use.
#   offsets  (examples + 1,)    Example i has the entries offsets[i]:offsets[i + 1].
#   places   (entries,)         Each entry's row of `table`.
#   fields   (entries,)         Its field.
#   weights  (entries,)         Its factor in the sum.

cdef enum:
    GATHERED_AHEAD = 8  # How many runs prefetching is ahead.
    BAG_ENTRIES_AHEAD = 12


cdef struct RowBags:
    const int64_t *offsets
    const int32_t *places
    const uint16_t *fields
    const float *weights
    Py_ssize_t examples


cdef struct BagSums:  # Some columns of the table, and where their sums are.
    float *rows  # From the first of those columns on.
    Py_ssize_t row_stride
    Py_ssize_t columns
    float *sums
    Py_ssize_t example_stride
    Py_ssize_t field_stride  # With 0, an example's fields are added up.


cdef RowBags row_bags_in(bags) except *:
    """`bags` has the arrays as its attributes, and keeps them alive."""
    cdef const int64_t[::1] offsets = bags.offsets
    cdef const int32_t[::1] places = bags.places
    cdef const uint16_t[::1] fields = bags.fields
    cdef const float[::1] weights = bags.weights
    cdef Py_ssize_t examples = offsets.shape[0] - 1
    require(
        examples >= 0 and offsets[examples] == places.shape[0] == fields.shape[0] == weights.shape[0],
        "each entry needs a place, a field and a weight",
    )
    if places.shape[0] == 0:
        return RowBags(&offsets[0], NULL, NULL, NULL, examples)
    return RowBags(&offsets[0], &places[0], &fields[0], &weights[0], examples)


cdef inline void add_bags(
    RowBags bags,
    Py_ssize_t first,
    Py_ssize_t count,  # Of examples. The sums start with the first of them.
    BagSums where,
    Py_ssize_t columns,  # Those of `where`. With a constant, the compiler makes a simpler loop.
    bint to_rows,  # Adds each sum to its rows, as a gradient needs, and not the rows to the sum.
) noexcept nogil:
    cdef Py_ssize_t last = bags.offsets[bags.examples] - 1
    cdef Py_ssize_t example, i, j
    cdef float *row
    cdef float *total
    for example in range(count):
        for i in range(bags.offsets[first + example], bags.offsets[first + example + 1]):
            row = where.rows + bags.places[min(i + BAG_ENTRIES_AHEAD, last)] * where.row_stride
            for j from 0 <= j < columns by LINE_FLOATS:
                prefetch(row + j)
            row = where.rows + bags.places[i] * where.row_stride
            total = where.sums + example * where.example_stride + bags.fields[i] * where.field_stride
            if to_rows:
                add_scaled(row, total, bags.weights[i], columns)
            else:
                add_scaled(total, row, bags.weights[i], columns)


cdef void add_any_bags(RowBags bags, Py_ssize_t first, Py_ssize_t count, BagSums where, bint to_rows) noexcept nogil:
    if where.columns == 1:
        add_bags(bags, first, count, where, 1, to_rows)
    elif where.columns == LINE_FLOATS:
        add_bags(bags, first, count, where, LINE_FLOATS, to_rows)
    else:
        add_bags(bags, first, count, where, where.columns, to_rows)


cdef inline float *first_value(const float[:, ::1] matrix) noexcept:
    return <float *>&matrix[0, 0] if matrix.shape[0] else NULL


def sum_bags(const float[:, ::1] table, bags):
    """Returns each example's sum over all its entries."""
    cdef RowBags entries = row_bags_in(bags)
    cdef Py_ssize_t width = table.shape[1]
    result = np.zeros((entries.examples, width), np.float32)
    cdef BagSums where = BagSums(first_value(table), width, width, first_value(result), width, 0)
    with nogil:
        add_any_bags(entries, 0, entries.examples, where, False)
    return result


def spread_bags(
    float[:, ::1] gradient,  # OUT (distinct, width)
    bags,
    const float[:, ::1] slopes,  # (examples, width)
):
    """The table's gradient, from that of the result of `sum_bags`."""
    cdef RowBags entries = row_bags_in(bags)
    cdef Py_ssize_t width = gradient.shape[1]
    require(slopes.shape[0] == entries.examples and slopes.shape[1] == width, "each example needs slopes")
    cdef BagSums where = BagSums(first_value(gradient), width, width, first_value(slopes), width, 0)
    np.asarray(gradient).fill(0)
    with nogil:
        add_any_bags(entries, 0, entries.examples, where, True)


def mean_weights(
    const int64_t[::1] offsets,
    const uint16_t[::1] fields,
    const float[::1] values,  # (entries,)
    Py_ssize_t field_count,
):
    """Returns the weights that make each bag a mean. An entry with the value 0 is not counted."""
    require(offsets[offsets.shape[0] - 1] == fields.shape[0] == values.shape[0], "each entry needs a field")
    result = np.empty(values.shape[0], np.float32)
    cdef float[::1] weights = result
    cdef int32_t[::1] sizes = np.zeros(field_count, np.int32)
    cdef Py_ssize_t example, i
    with nogil:
        for example in range(offsets.shape[0] - 1):
            for i in range(offsets[example], offsets[example + 1]):
                sizes[fields[i]] += values[i] != 0
            for i in range(offsets[example], offsets[example + 1]):
                weights[i] = values[i] / sizes[fields[i]] if sizes[fields[i]] > 1 else values[i]
            for i in range(offsets[example], offsets[example + 1]):
                sizes[fields[i]] = 0
    return result


def gather_runs(
    items,  # (any number,), of any type
    const int64_t[::1] starts,  # (runs,)
    const int64_t[::1] offsets,  # (runs + 1,), where each run goes
):
    """Returns some runs of an array, end to end."""
    cdef Py_ssize_t runs = starts.shape[0]
    require(offsets.shape[0] == runs + 1, "each run needs an offset")
    result = np.empty(offsets[runs], items.dtype)
    if not offsets[runs]:
        return result
    cdef const uint8_t[::1] source = items.view(np.uint8)
    cdef uint8_t[::1] target = result.view(np.uint8)
    cdef Py_ssize_t size = items.itemsize
    cdef const uint8_t *ahead
    cdef Py_ssize_t run, length
    with nogil:
        for run in range(runs):
            ahead = &source[0] + starts[min(run + GATHERED_AHEAD, runs - 1)] * size
            prefetch_to_read(ahead)
            prefetch_to_read(ahead + LINE_BYTES)
            length = offsets[run + 1] - offsets[run]
            memcpy(&target[0] + offsets[run] * size, &source[0] + starts[run] * size, length * size)
    return result
