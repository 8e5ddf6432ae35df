# Finds the distinct rows that a worker needs of a table, and where they are.
#
#   rows    (count,)   Row numbers, which may repeat. Row r is in the slice r // rows_per_slice.
#   places  (count,)   Each one's place among the distinct rows.


def route_rows(
    const int64_t[::1] rows,
    int64_t rows_per_slice,
    const int64_t[::1] destination_of,  # (slices,)
    Py_ssize_t destinations,
):
    """Returns the distinct rows by destination, the number that each has, and `places`."""
    cdef Py_ssize_t count = rows.shape[0]
    routed_rows = np.empty(count, np.int64)
    row_counts = np.zeros(destinations, np.int64)
    row_places = np.empty(count, np.int32)
    cdef int64_t[::1] routed = routed_rows
    cdef int64_t[::1] counts = row_counts
    cdef int32_t[::1] places = row_places
    cdef int64_t[::1] seen = np.empty(count, np.int64)  # The distinct rows, as they first appear.
    cdef int32_t[::1] moved = np.empty(count, np.int32)  # Each one's destination, and then its place.
    cdef int64_t[::1] cursors = np.empty(destinations, np.int64)
    # A hash table from a row to its place in `seen` plus 1, or 0.
    cdef int32_t[::1] slots = np.zeros(2 << int(count).bit_length(), np.int32)
    cdef Py_ssize_t mask = slots.shape[0] - 1
    cdef Py_ssize_t distinct = 0
    cdef Py_ssize_t total = 0
    cdef Py_ssize_t i, slot, number
    require(count < NO_PLACE, "too many rows")
    for i in range(count):
        slot = (<uint64_t>rows[i] * 0x9E3779B97F4A7C15ULL >> 32) & mask
        while slots[slot] and seen[slots[slot] - 1] != rows[i]:
            slot = (slot + 1) & mask
        if not slots[slot]:
            seen[distinct] = rows[i]
            distinct += 1
            slots[slot] = distinct
        places[i] = slots[slot] - 1

    for i in range(distinct):
        number = slice_of(seen[i], rows_per_slice)
        require(seen[i] >= 0 and number < destination_of.shape[0], "a row is outside the table")
        moved[i] = destination_of[number]
        require(0 <= moved[i] < destinations, "a row has no destination")
        counts[moved[i]] += 1
    for i in range(destinations):
        cursors[i] = total
        total += counts[i]
    for i in range(distinct):
        slot = cursors[moved[i]]
        cursors[moved[i]] += 1
        routed[slot] = seen[i]
        moved[i] = slot
    for i in range(count):
        places[i] = moved[places[i]]
    return routed_rows[:distinct], row_counts, row_places


cdef inline int64_t slice_of(int64_t row, int64_t rows_per_slice) noexcept nogil:
    """A division of 32 bits is several times quicker than one of 64."""
    if (row | rows_per_slice) >> 32:
        return row // rows_per_slice
    return <uint32_t>row // <uint32_t>rows_per_slice


def row_runs(
    const int64_t[::1] rows,
    int64_t rows_per_slice,
    const int64_t[::1] offsets,  # (slices,), where each starts in a shard, or -1
    Py_ssize_t width,
    bint reading,
):
    """Returns runs from rows that lie end to end to their places in a shard, or the other way."""
    result = np.empty((rows.shape[0], RUN_COLUMNS), np.int64)
    cdef int64_t[:, ::1] runs = result
    cdef Py_ssize_t in_shard = <Py_ssize_t>RUN_SOURCE if reading else <Py_ssize_t>RUN_TARGET
    cdef Py_ssize_t packed = <Py_ssize_t>RUN_TARGET if reading else <Py_ssize_t>RUN_SOURCE
    cdef Py_ssize_t i, number
    for i in range(rows.shape[0]):
        number = slice_of(rows[i], rows_per_slice)
        require(
            rows[i] >= 0 and number < offsets.shape[0] and offsets[number] >= 0,
            "the shard lacks a row",
        )
        runs[i, in_shard] = offsets[number] + (rows[i] - number * rows_per_slice) * width
        runs[i, packed] = i * width
        runs[i, RUN_LENGTH] = width
    return result
