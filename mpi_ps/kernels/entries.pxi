# Bags of entries, as they travel from the rank that reads an example to those that hold its rows.
#
# An entry is a row and a value, and a bag is the entries of one example.
#
#   entries  (count * stride,)   With a stride of 1 all values are 1. With 2, each word is followed
#                                by a float. A word is a row, and its top bit is set in the first
#                                entry of a bag.
#   scaling  (some features, SCALING_COLUMNS)

cdef enum:
    ROW_BITS = 0x7FFFFFFF
    FIRST_SHIFT = 31  # The bit that marks the first entry of a bag.
    EXAMPLES_AHEAD = 8  # So many are fetched together, so that their page table walks overlap.

cdef enum:  # A value becomes (value - shift) * factor, unless the factor is 0.
    SCALING_SHIFT
    SCALING_FACTOR
    SCALING_COLUMNS

cdef enum:  # Two rows follow the features.
    EMPTY_ROW  # It stays zero. It stands for unknown features, and fills a bag that has no entry.
    BIAS_ROW
    SPECIAL_ROWS

SPARSE_SPECIAL_ROWS = SPECIAL_ROWS
SPARSE_EMPTY_ROW = EMPTY_ROW
SPARSE_BIAS_ROW = BIAS_ROW

cdef float ONE = 1
cdef float[2] KEPT_SHARE = [1, 0]  # Of a running sum, by whether an entry starts a new bag.


cdef struct Entries:
    const uint32_t *words  # Entry i has words[i * stride] and values[i * value_stride].
    const float *values
    Py_ssize_t stride
    Py_ssize_t value_stride
    Py_ssize_t count


cdef Entries entries_in(const uint32_t[::1] words, Py_ssize_t stride) except *:
    require(stride in (1, 2) and words.shape[0] % stride == 0, "entries have one or two words")
    cdef Entries entries = Entries(NULL, &ONE, stride, 0, words.shape[0] // stride)
    if entries.count:
        entries.words = &words[0]
        require(words[0] >> FIRST_SHIFT, "the first entry must start a bag")
    if entries.count and stride == 2:
        entries.values = <const float *>&words[1]
        entries.value_stride = stride
    return entries


cdef inline void copy_floats(float *target, const float *source, Py_ssize_t count) noexcept nogil:
    """For a few floats, this is quicker than a call of memcpy."""
    cdef Py_ssize_t i
    for i in range(count >> 3):
        (<eight *>target)[i] = (<const eight *>source)[i]
    for i in range(count & 7):
        target[(count & ~7) + i] = source[(count & ~7) + i]


cdef inline void add_floats(float *target, const float *source, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count >> 3):
        (<eight *>target)[i] = (<eight *>target)[i] + (<const eight *>source)[i]
    for i in range(count & 7):
        target[(count & ~7) + i] += source[(count & ~7) + i]


cdef inline void add_scaled(
    float *target,  # IN/OUT (count,)
    const float *source,  # (count,)
    float factor,
    Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t whole = count - count % LANES
    cdef Py_ssize_t i
    for i from 0 <= i < whole by LANES:
        (<vec *>(target + i))[0] = (<vec *>(target + i))[0] + splat(factor) * (<const vec *>(source + i))[0]
    for i in range(count % LANES):
        target[whole + i] += factor * source[whole + i]


cdef inline void prefetch_examples(
    const int32_t *columns,
    const float *values,  # NULL for ones.
    const int64_t *starts,  # (count,)
    const int64_t *stops,  # (count,)
    Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t i, at, line_start
    for i in range(count):
        prefetch_to_read(columns + starts[i])
    for i in range(count):
        line_start = starts[i] & ~(LINE_FLOATS - 1)
        for at from line_start <= at < stops[i] by LINE_FLOATS:
            prefetch_to_read(columns + at)
            if values != NULL:
                prefetch_to_read(values + at)


cdef inline void drop_unknown(
    uint32_t *words,  # IN/OUT (count, stride)
    Py_ssize_t count,
    Py_ssize_t stride,
    uint32_t empty_row,
) noexcept nogil:
    """A feature past data.features has no weight."""
    cdef Py_ssize_t i
    cdef uint32_t row
    for i in range(count):
        row = words[i * stride] & ROW_BITS
        words[i * stride] -= row - min(row, empty_row)


cdef void rescale_entries(
    uint32_t *words,  # IN/OUT (count, 2)
    Py_ssize_t count,
    const float[:, ::1] scaling,
) noexcept nogil:
    cdef float *values = <float *>words + 1
    cdef Py_ssize_t i, row
    cdef float shifted
    for i in range(count):
        row = words[2 * i] & ROW_BITS
        if row < scaling.shape[0] and scaling[row, SCALING_FACTOR] != 0:
            shifted = values[2 * i] - scaling[row, SCALING_SHIFT]
            values[2 * i] = shifted * scaling[row, SCALING_FACTOR]


def gather_bags(
    const int32_t[::1] columns,  # (entries,), of the whole data set
    const float[::1] values,  # (entries,), or None for ones
    const int64_t[::1] starts,  # (examples,). Example i has the entries starts[i]:stops[i].
    const int64_t[::1] stops,  # (examples,)
    uint32_t features,
    const float[:, ::1] scaling,  # (some features, SCALING_COLUMNS), or None
):
    """Returns the entries of a bag with the bias alone, and then of a bag for each example.

    Their stride is 2 if there are values.
    """
    cdef Py_ssize_t examples = starts.shape[0]
    cdef Py_ssize_t stride = 1 if values is None else 2
    cdef Py_ssize_t count = 1
    cdef Py_ssize_t example, i, length, ahead
    require(stops.shape[0] == examples, "each example needs a start and a stop")
    require(scaling is None or stride == 2, "only values can be scaled")
    for example in range(examples):
        count += max(1, stops[example] - starts[example])
    result = np.empty(count * stride + LINE_FLOATS, np.uint32)
    cdef uint32_t[::1] words = result
    cdef uint32_t *out = &words[0]
    cdef const int32_t *all_columns = &columns[0] if columns.shape[0] else NULL
    cdef const float *all_values = &values[0] if stride == 2 and values.shape[0] else NULL
    cdef const uint32_t *source
    cdef uint32_t empty_row = features + EMPTY_ROW
    cdef uint32_t first = 1U << FIRST_SHIFT
    cdef bint is_scaled = scaling is not None
    with nogil:
        out[0] = first | (features + BIAS_ROW)
        if stride == 2:
            (<float *>out)[1] = 1
        out += stride
        for example in range(examples):
            ahead = example + EXAMPLES_AHEAD
            if example % EXAMPLES_AHEAD == 0 and ahead < examples:
                length = min(<Py_ssize_t>EXAMPLES_AHEAD, examples - ahead)
                prefetch_examples(all_columns, all_values, &starts[ahead], &stops[ahead], length)
            length = stops[example] - starts[example]
            source = <const uint32_t *>all_columns + starts[example]
            if stride == 1 and stops[example] + LINE_FLOATS <= columns.shape[0]:
                for i from 0 <= i < length by LINE_FLOATS:  # The next bag overwrites the excess.
                    memcpy(out + i, source + i, LINE_BYTES)
            elif stride == 1:
                memcpy(out, source, length * sizeof(uint32_t))
            else:
                for i in range(length):
                    out[2 * i] = source[i]
                    memcpy(out + 2 * i + 1, all_values + starts[example] + i, sizeof(float))
            if length == 0:
                out[0] = empty_row
                out[1] = 0
            out[0] |= first
            out += max(1, length) * stride
        if stride == 1:  # With a constant, the compiler makes a simpler loop.
            drop_unknown(&words[stride], count - 1, 1, empty_row)
        else:
            drop_unknown(&words[stride], count - 1, 2, empty_row)
        if is_scaled:
            rescale_entries(&words[0], count, scaling)
    return result[: count * stride]


def count_bags(
    const uint32_t[::1] words,  # Entries.
    Py_ssize_t stride,
    const int64_t[::1] lengths,  # (senders,), the words that came from each
):
    """Returns the number of bags from each sender."""
    cdef Entries entries = entries_in(words, stride)
    result = np.empty(lengths.shape[0], np.int64)
    cdef int64_t[::1] counts = result
    cdef Py_ssize_t start = 0
    cdef Py_ssize_t sender, i
    cdef uint32_t bags
    for sender in range(lengths.shape[0]):
        require(start + lengths[sender] <= words.shape[0], "the lengths exceed the entries")
        bags = 0
        if stride == 1:
            for i in range(lengths[sender]):
                bags += entries.words[start + i] >> FIRST_SHIFT
        else:
            for i in range(lengths[sender] // 2):
                bags += entries.words[start + 2 * i] >> FIRST_SHIFT
        counts[sender] = bags
        start += lengths[sender]
    return result
