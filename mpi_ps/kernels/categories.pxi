# Turns a table's cells into sparse rows.
#
# A category's name is a mark, one character that stands for its column, and then its value.
#
#   cells       (rows, columns, SPAN_COLUMNS)  Spans of `text`.
#   marks       (columns, MARK_COLUMNS)        The UTF-8 bytes of each mark, and then their number.
#   separators  (columns,)                     The byte between a cell's values, or 0 if it has one.
#   numbers     (rows, width)                  The numeric columns. NaN is a missing value.

cdef enum:
    MARK_LENGTH = 3  # The columns before this one have the bytes.
    MARK_COLUMNS = 4

cdef enum:
    SHORT_VALUE = 8  # A value of up to so many bytes is copied by one instruction.
    ROW_END = 0  # The number of the name that ends a row.


def name_categories(
    const uint8_t[::1] text,  # (bytes,)
    const int64_t[:, :, ::1] cells,  # (rows, columns, SPAN_COLUMNS)
    const uint8_t[:, ::1] marks,  # (columns, MARK_COLUMNS)
    const uint8_t[::1] separators,  # (columns,)
):
    """Returns the text and spans of the cells' names. A name that is one space ends each row."""
    require(
        cells.shape[1] == marks.shape[0] == separators.shape[0] and marks.shape[1] == MARK_COLUMNS,
        "each column needs a mark",
    )
    cdef Py_ssize_t most_names = cells.shape[0] * (cells.shape[1] + 1)
    cdef Py_ssize_t row, column, start, stop, separator_at, cell_stop
    for column in range(cells.shape[1]):
        if separators[column]:
            for row in range(cells.shape[0]):  # Each further value takes two bytes or more.
                most_names += (cells[row, column, SPAN_STOP] - cells[row, column, SPAN_START]) // 2

    # Copies of a fixed size may write past the last name.
    names_array = np.empty(text.shape[0] + MARK_LENGTH * most_names + 2 * SHORT_VALUE, np.uint8)
    spans_array = np.empty((most_names, SPAN_COLUMNS), np.int64)
    cdef uint8_t[::1] names = names_array
    cdef int64_t[:, ::1] spans = spans_array
    cdef uint8_t *out = &names[0]
    cdef const uint8_t *t = &text[0]
    cdef Py_ssize_t size = 0
    cdef Py_ssize_t count = 0
    with nogil:
        for row in range(cells.shape[0]):
            for column in range(cells.shape[1]):
                start = cells[row, column, SPAN_START]
                cell_stop = cells[row, column, SPAN_STOP]
                while start <= cell_stop:  # The next value is t[start:stop].
                    separator_at = cell_stop
                    stop = cell_stop
                    if separators[column]:
                        stop = start
                        while stop < cell_stop and t[stop] != separators[column]:
                            stop += 1
                        separator_at = stop
                        while start < stop and is_blank(t[start]):
                            start += 1
                        while start < stop and is_blank(t[stop - 1]):
                            stop -= 1

                    if start < stop or not separators[column]:
                        memcpy(out + size, &marks[column, 0], MARK_COLUMNS)
                        spans[count, SPAN_START] = size
                        size += marks[column, MARK_LENGTH]
                        if stop - start <= SHORT_VALUE and start + SHORT_VALUE <= text.shape[0]:
                            memcpy(out + size, t + start, SHORT_VALUE)
                        else:
                            memcpy(out + size, t + start, stop - start)
                        size += stop - start
                        spans[count, SPAN_STOP] = size
                        count += 1
                    start = separator_at + 1

            out[size] = c' '
            spans[count, SPAN_START] = size
            spans[count, SPAN_STOP] = size + 1
            size += 1
            count += 1
    return names_array[: size + 1], spans_array[:count]


def join_features(
    const float[:, ::1] numbers,  # (rows, width)
    const int32_t[::1] gaps,  # (width,), the feature that says that a number is missing
    const int32_t[::1] names,  # (names,), each row's categories and then ROW_END
    const int32_t[::1] features,  # (distinct names,), or None for name - 1
    int32_t first,  # The first feature of the categories.
):
    """Returns sparse rows: where each ends, the columns, and the values or None for ones.

    Number j is feature j or, where it is NaN, feature gaps[j]. A name is feature
    first + features[name]. A negative item of `gaps` or `features` makes no entry.
    """
    cdef Py_ssize_t rows = numbers.shape[0]
    cdef Py_ssize_t width = numbers.shape[1]
    require(
        gaps.shape[0] == width and rows == names.shape[0] - np.count_nonzero(names),
        "each row needs numbers and an end",
    )
    cdef Py_ssize_t most_entries = rows * width + names.shape[0]
    ends_array = np.empty(rows, np.int64)
    columns_array = np.empty(most_entries, np.int32)
    values_array = np.ones(most_entries if width else 0, np.float32)
    cdef int64_t[::1] ends = ends_array
    cdef int32_t[::1] columns = columns_array
    cdef float[::1] values = values_array
    cdef bint direct = features is None
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t at = 0
    cdef Py_ssize_t row, j
    cdef int32_t feature
    cdef float number
    with nogil:
        for row in range(rows):
            for j in range(width):
                number = numbers[row, j]
                if number == number:  # It is not NaN.
                    columns[count] = j
                    values[count] = number
                    count += 1
                elif gaps[j] >= 0:
                    columns[count] = gaps[j]
                    count += 1
            while names[at] != ROW_END:
                feature = names[at] - 1 if direct else features[names[at]]
                columns[count] = first + feature
                count += feature >= 0
                at += 1
            ends[row] = count
            at += 1
    return ends_array, columns_array[:count], values_array[:count] if width else None
