# From a table's cells to sparse rows. A category's name is one character for its column, and then its value.


def name_categories(const uint8_t[::1] text, const int64_t[:, :, ::1] cells, const uint8_t[:, ::1] marks, const uint8_t[::1] separators):
    """The names in cells[row, column], with a name that is one space after each row: their text, and their spans.

    marks[column] is up to 3 bytes and then their number. A column with a separator has any number of values in a cell.
    """
    require(cells.shape[1] == marks.shape[0] == separators.shape[0] and marks.shape[1] == 4, "each column needs a mark")
    cdef Py_ssize_t most = cells.shape[0] * (cells.shape[1] + 1), size = 0, count = 0, row, column, start, stop, end, last
    for column in range(cells.shape[1]):
        for row in range(cells.shape[0] if separators[column] else 0):
            most += (cells[row, column, 1] - cells[row, column, 0]) // 2
    results = np.empty(text.shape[0] + 3 * most + 16, np.uint8), np.empty((most, 2), np.int64)
    cdef uint8_t[::1] names = results[0]
    cdef int64_t[:, ::1] spans = results[1]
    cdef uint8_t *out = &names[0]
    cdef const uint8_t *t = &text[0]
    with nogil:
        for row in range(cells.shape[0]):
            for column in range(cells.shape[1]):
                start, last = cells[row, column, 0], cells[row, column, 1]
                while start <= last:
                    end = stop = last
                    if separators[column]:
                        end = start
                        while end < last and t[end] != separators[column]:
                            end += 1
                        stop = end
                        while start < stop and is_blank(t[start]):
                            start += 1
                        while start < stop and is_blank(t[stop - 1]):
                            stop -= 1
                    if start < stop or not separators[column]:
                        memcpy(out + size, &marks[column, 0], 4)
                        spans[count, 0], size = size, size + marks[column, 3]
                        if stop - start <= 8 and start + 8 <= text.shape[0]:
                            memcpy(out + size, t + start, 8)
                        else:
                            memcpy(out + size, t + start, stop - start)
                        size += stop - start
                        spans[count, 1], count = size, count + 1
                    start = end + 1
            out[size], spans[count, 0], spans[count, 1] = 32, size, size + 1
            size, count = size + 1, count + 1
    return results[0][:size + 1], results[1][:count]


def join_features(const float[:, ::1] numbers, const int32_t[::1] gaps, const int32_t[::1] names, const int32_t[::1] features, int32_t first):
    """Sparse rows: where each ends, and the entries' columns and values.

    Number j is feature j or, where it is NaN, feature gaps[j]. Name 0 ends a row; any other is feature `first` +
    features[name]. What is negative there is left out. Without `features`, that is name - 1.
    """
    cdef Py_ssize_t rows = numbers.shape[0], width = numbers.shape[1], count = 0, at = 0, row, j
    require(gaps.shape[0] == width and rows == names.shape[0] - np.count_nonzero(names), "each row needs numbers and an end")
    cdef Py_ssize_t most = rows * width + names.shape[0]
    results = np.empty(rows, np.int64), np.empty(most, np.int32), np.ones(most * (width > 0), np.float32)
    cdef int64_t[::1] ends = results[0]
    cdef int32_t[::1] columns = results[1]
    cdef float[::1] values = results[2]
    cdef bint direct = features is None
    cdef int32_t feature
    with nogil:
        for row in range(rows):
            for j in range(width):
                if numbers[row, j] == numbers[row, j]:
                    columns[count], values[count], count = j, numbers[row, j], count + 1
                elif gaps[j] >= 0:
                    columns[count], count = gaps[j], count + 1
            while names[at]:
                feature = names[at] - 1 if direct else features[names[at]]
                columns[count], count, at = first + feature, count + (feature >= 0), at + 1
            ends[row], at = count, at + 1
    return results[0], results[1][:count], results[2][:count] if width else None
