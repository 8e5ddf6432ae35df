# Turns a table's cells into sparse rows.
#
# A category's name is a mark, one character that stands for its column, and then its value.
#
#   marks       (columns, MARK_COLUMNS)        The UTF-8 bytes of each mark, and then their number.
#   modes       (columns,)                     How a cell becomes values; see MODE_AS_WRITTEN.
#   numbers     (rows, width)                  The numeric columns. NaN is a missing value.

cdef enum:
    MARK_LENGTH = 3  # The columns before this one have the bytes.
    MARK_COLUMNS = 4

cdef enum:
    SHORT_VALUE = 8  # A value of up to so many bytes is copied by one instruction.
    ROW_END = 0  # The number of the name that ends a row.


cdef enum:
    MODE_AS_WRITTEN
    MODE_CODE  # 7.0 is 7.
    MODE_CASELESS
    MODE_SEPARATED  # From this one on, a cell has any number of values.
    MODE_BRACKETED  # As Python and JSON write a list.
    MODE_WORDS

cdef enum:
    ITEM_MARK = 31  # Starts each item of a list that was stored as one, so that commas are its own.


cdef inline Py_ssize_t without_zero_fraction(const uint8_t *text, Py_ssize_t size) noexcept nogil:
    """The length of 7 in 7.00."""
    cdef Py_ssize_t end = size
    while end and text[end - 1] == c'0':
        end -= 1
    return end - 1 if end > 1 and text[end - 1] == c'.' and is_digit(text[end - 2]) else size


cdef inline bint ends_value(uint8_t byte, uint8_t mode, uint8_t separator) noexcept nogil:
    if mode == MODE_WORDS:
        return byte < 128 and not is_letter(byte) and not is_digit(byte)
    return byte == separator


cdef inline bint is_trimmed(uint8_t byte, uint8_t mode) noexcept nogil:
    return is_blank(byte) or (mode == MODE_BRACKETED and byte in b"\"'[]")


cdef struct NameWriter:
    uint8_t *text
    int64_t *spans
    uint16_t *fields
    Py_ssize_t size
    Py_ssize_t count


cdef inline void write_name(
    NameWriter *out,
    const uint8_t *mark,  # (MARK_COLUMNS,)
    Py_ssize_t field,
    const uint8_t *value,  # (size,)
    Py_ssize_t size,
    Py_ssize_t readable,  # The bytes from `value` on that may be read.
    bint lowers,
) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t *at = out.text + out.size + mark[MARK_LENGTH]
    memcpy(out.text + out.size, mark, MARK_COLUMNS)
    if lowers:
        for i in range(size):
            at[i] = lowered(value[i])
    elif size <= SHORT_VALUE <= readable:
        memcpy(at, value, SHORT_VALUE)
    else:
        memcpy(at, value, size)
    out.spans[SPAN_COLUMNS * out.count + SPAN_START] = out.size
    out.size += mark[MARK_LENGTH] + size
    out.spans[SPAN_COLUMNS * out.count + SPAN_STOP] = out.size
    out.fields[out.count] = field
    out.count += 1


cdef void write_names(
    NameWriter *out,
    const uint8_t *mark,  # (MARK_COLUMNS,)
    Py_ssize_t field,
    const uint8_t *cell,  # (size,)
    Py_ssize_t size,
    uint8_t mode,
    uint8_t separator,
) noexcept nogil:
    """For a cell that has any number of values."""
    cdef Py_ssize_t start = 0
    cdef Py_ssize_t stop, end
    if mode == MODE_BRACKETED or (size > 1 and cell[1] == ITEM_MARK):
        mode = MODE_BRACKETED
        separator = ITEM_MARK if size > 1 and cell[1] == ITEM_MARK else c','
    while start < size:
        end = start
        while end < size and not ends_value(cell[end], mode, separator):
            end += 1
        stop = end
        while start < stop and is_trimmed(cell[start], mode):
            start += 1
        while start < stop and is_trimmed(cell[stop - 1], mode):
            stop -= 1
        if start < stop:
            write_name(out, mark, field, cell + start, stop - start, size - start, mode == MODE_WORDS)
        start = end + 1


def name_categories(
    const uint8_t[::1] text,  # (bytes,)
    const int64_t[:, ::1] spans,  # (fields, SPAN_COLUMNS)
    const int64_t[::1] first,  # (rows,), each row's first field. The others follow it.
    const uint8_t[:, ::1] marks,  # (columns, MARK_COLUMNS)
    const uint8_t[::1] modes,  # (columns,)
    uint8_t separator,  # For MODE_SEPARATED.
):
    """Returns the text and spans of the cells' names, and each one's place among the columns.

    A name that is one space ends each row. No two cells may overlap.
    """
    cdef Py_ssize_t width = modes.shape[0]
    require(marks.shape[0] == width and marks.shape[1] == MARK_COLUMNS, "each column needs a mark")
    cdef Py_ssize_t most_names = first.shape[0] * (width + 1)
    cdef Py_ssize_t row, i, field, start, size
    for i in range(width):
        if modes[i] >= MODE_SEPARATED:
            for row in range(first.shape[0]):  # Each further value takes two bytes or more.
                field = first[row] + i
                most_names += (spans[field, SPAN_STOP] - spans[field, SPAN_START]) // 2

    # Copies of a fixed size may write past the last name.
    cdef uint8_t[::1] names = np.empty(text.shape[0] + MARK_LENGTH * most_names + 2 * SHORT_VALUE, np.uint8)
    cdef int64_t[:, ::1] name_spans = np.empty((most_names + 1, SPAN_COLUMNS), np.int64)
    cdef uint16_t[::1] fields = np.empty(most_names + 1, np.uint16)
    cdef NameWriter out = NameWriter(&names[0], &name_spans[0, 0], &fields[0], 0, 0)
    cdef const uint8_t *row_end = b" \0\0\1"
    cdef const uint8_t *t = &text[0]
    with nogil:
        for row in range(first.shape[0]):
            for i in range(width):
                field = first[row] + i
                start = spans[field, SPAN_START]
                size = spans[field, SPAN_STOP] - start
                if modes[i] >= MODE_SEPARATED:
                    write_names(&out, &marks[i, 0], i, t + start, size, modes[i], separator)
                    continue
                if modes[i] == MODE_CODE:
                    size = without_zero_fraction(t + start, size)
                write_name(&out, &marks[i, 0], i, t + start, size, text.shape[0] - start, modes[i] == MODE_CASELESS)
            write_name(&out, row_end, width, t, 0, 0, False)
    return np.asarray(names)[: out.size + 1], np.asarray(name_spans)[: out.count], np.asarray(fields)[: out.count]


def loose_names(
    const uint8_t[::1] text,  # (bytes,)
    const int64_t[:, ::1] spans,  # (names, SPAN_COLUMNS)
    bint are_marked,  # Whether each starts with a mark, which stays as it is.
):
    """Returns the text and spans of the names without letter case, a last point or .0, and leading zeros."""
    joined, starts = join_spans(text, spans)
    cdef uint8_t[::1] out = joined
    cdef int64_t[:, ::1] found = np.column_stack([starts[: len(starts) - 1], starts[1:] - 1])
    cdef Py_ssize_t i, j, start, size, zeros
    for i in range(found.shape[0]):
        start = found[i, SPAN_START]
        if are_marked:
            start += 1 + (out[start] >= 0xC0) + (out[start] >= 0xE0)
        size = without_zero_fraction(&out[start], found[i, SPAN_STOP] - start)
        size -= size > 1 and out[start + size - 1] == c'.'
        zeros = 0
        while zeros + 1 < size and out[start + zeros] == c'0' and is_digit(out[start + zeros + 1]):
            zeros += 1
        for j in range(size - zeros):
            out[start + j] = lowered(out[start + zeros + j])
        found[i, SPAN_STOP] = start + size - zeros
    return joined, np.asarray(found)


def first_rows(
    const int32_t[::1] codes,  # (rows,), each cell's place in its column's dictionary
    Py_ssize_t entries,
):
    """Returns the row in which each entry first occurs, or -1."""
    cdef int32_t[::1] first = np.full(entries, -1, np.int32)
    cdef Py_ssize_t row
    with nogil:
        for row in range(codes.shape[0] - 1, -1, -1):
            first[codes[row]] = row
    return np.asarray(first)


def look_up_codes(
    const int32_t[::1] codes,  # (rows,)
    const int32_t[::1] numbers,  # (entries,)
    int32_t[:] out,  # OUT (rows,)
):
    require(out.shape[0] == codes.shape[0], "one number is needed for each code")
    cdef Py_ssize_t row
    with nogil:
        for row in range(codes.shape[0]):
            out[row] = numbers[codes[row]]


def join_features(
    const float[:, ::1] numbers,  # (rows, width)
    const int32_t[::1] gaps,  # (width,), the feature that says that a number is missing
    const int32_t[:, ::1] levels,  # (rows, any), further features of each row
    const int32_t[::1] names,  # (names,), each row's categories and then ROW_END
    const int32_t[::1] features,  # (distinct names,), or None for name - 1
    int32_t first,  # The first feature of the categories.
):
    """Returns sparse rows: where each ends, the columns, and the values or None for ones.

    Number j is feature j or, where it is NaN, feature gaps[j]. A name is feature
    first + features[name]. A negative item of `gaps`, `levels` or `features` makes no entry.
    """
    cdef Py_ssize_t rows = numbers.shape[0]
    cdef Py_ssize_t width = numbers.shape[1]
    require(
        gaps.shape[0] == width and rows == levels.shape[0] == names.shape[0] - np.count_nonzero(names),
        "each row needs numbers and an end",
    )
    cdef Py_ssize_t most_entries = rows * (width + levels.shape[1]) + names.shape[0]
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
            for j in range(levels.shape[1]):
                columns[count] = levels[row, j]
                count += levels[row, j] >= 0
            while names[at] != ROW_END:
                feature = names[at] - 1 if direct else features[names[at]]
                columns[count] = first + feature
                count += feature >= 0
                at += 1
            ends[row] = count
            at += 1
    return ends_array, columns_array[:count], values_array[:count] if width else None
