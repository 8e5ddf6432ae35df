# Adds up sparse gradients, which have values for only some rows of a parameter.
#
#   rows    (count,)        Row numbers, which may repeat.
#   values  (count, width)


def merge_rows(
    list parts,  # Each (rows, values).
    uint32_t member=0,
    uint32_t members=1,
):
    """Returns the distinct rows, in order of first appearance, and the sum of each one's values.

    Only this member's rows count. Rows are dealt to the members by cache lines, which spreads the
    common rows at the start of a vocabulary.
    """
    cdef const int64_t[::1] rows
    cdef const float[:, ::1] values = parts[0][1]
    cdef Py_ssize_t most = sum([len(part_rows) for part_rows, _ in parts])
    cdef Py_ssize_t width = values.shape[1]
    distinct_array = np.empty(most, np.int64)
    sums_array = np.empty((most, width), np.float32)
    cdef int64_t[::1] distinct = distinct_array
    cdef float[:, ::1] sums = sums_array
    # A hash table from a row to its place in `distinct`, or -1.
    cdef int64_t[::1] slots = np.full(2 << int(most).bit_length(), -1)
    cdef Py_ssize_t mask = slots.shape[0] - 1
    cdef Py_ssize_t rows_in_line = max(1, LINE_FLOATS // max(1, width))
    cdef Py_ssize_t line_shift = int(rows_in_line).bit_length() - 1
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t i, j, slot
    cdef float *target
    cdef const float *source
    for rows, values in parts:
        require(
            rows.shape[0] == values.shape[0] and values.shape[1] == width,
            "each row needs a number and one width",
        )
        with nogil:
            for i in range(rows.shape[0]):
                if members > 1 and <uint32_t>(rows[i] >> line_shift) % members != member:
                    continue
                source = &values[i, 0]
                slot = random_bits(rows[i], 0) & mask
                while slots[slot] >= 0 and distinct[slots[slot]] != rows[i]:
                    slot = (slot + 1) & mask
                if slots[slot] < 0:
                    slots[slot] = count
                    distinct[count] = rows[i]
                    memcpy(&sums[count, 0], source, width * sizeof(float))
                    count += 1
                else:
                    target = &sums[slots[slot], 0]
                    for j in range(width):
                        target[j] += source[j]
    return distinct_array[:count], sums_array[:count]
