# Reads the rows of LIBSVM and libffm files in one pass over the text.
#
# A row is a label, and then entries of the form index:value or field:index:value.
#
#   text     (bytes,)                Whole lines. The last newline stops every scan.
#   rows     (rows, LIBSVM_COLUMNS)
#   indices  (entries,)
#   values   (entries,)

cdef enum:
    LIBSVM_LINE
    LIBSVM_LABEL_START  # The span of the row's first field.
    LIBSVM_LABEL_STOP
    LIBSVM_ENTRIES_STOP  # The number of entries in this row and all before it.
    LIBSVM_COLUMNS

cdef enum LibsvmFault:  # data/table/libsvm.py has a message for each.
    NO_FAULT
    BAD_LABEL
    BAD_PAIR
    BAD_INDEX
    BAD_VALUE

cdef enum:
    LARGEST_INDEX = 0x7FFFFFFF
    ONE_ENTRY_BYTES = 12  # The most that `parse_ones` reads: a space, 8 digits, ":1" and one more.


cdef inline Py_ssize_t parse_ones(
    const uint8_t *text,  # (size,)
    Py_ssize_t *place,  # IN/OUT, where to read
    Py_ssize_t size,
    int64_t *indices,  # OUT (as many as are read,)
    float *values,  # OUT (as many as are read,)
) noexcept nogil:
    """Reads on while entries have the form " index:1", as in a click log. Returns how many."""
    cdef Py_ssize_t at = place[0]
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t colon
    cdef uint64_t index
    while at + ONE_ENTRY_BYTES <= size and text[at] == c' ':
        colon = at + 1 + leading_digits(text + at + 1, &index)
        if colon == at + 1 or text[colon] != c':' or text[colon + 1] != c'1':
            break
        if text[colon + 2] != c' ' and text[colon + 2] != c'\n':
            break
        indices[count] = index
        values[count] = 1
        count += 1
        at = colon + 2
    place[0] = at
    return count


def parse_libsvm(
    const uint8_t[::1] text,  # (bytes,)
    bint labelled,
    int64_t buckets,  # If not 0, an index is any text, and is hashed into so many buckets.
):
    """Returns (rows, indices, values, (fault, line, start, end)).

    It stops at the first field that is wrong. The wrong part of that field is text[start:end].
    """
    cdef Py_ssize_t size = text.shape[0]
    require(size > 0 and text[size - 1] == c'\n', "the text must end with a newline")
    # A row takes two bytes or more, and an entry four.
    rows_array = np.empty((size // 2 + 1, LIBSVM_COLUMNS), np.int64)
    indices_array = np.empty(size // 4 + 1, np.int64)
    values_array = np.empty(size // 4 + 1, np.float32)
    cdef int64_t[:, ::1] rows = rows_array
    cdef int64_t[::1] indices = indices_array
    cdef float[::1] values = values_array

    cdef const uint8_t *t = &text[0]
    cdef Py_ssize_t at = 0
    cdef Py_ssize_t line = 0
    cdef Py_ssize_t row_count = 0
    cdef Py_ssize_t entries = 0
    cdef Py_ssize_t start = 0
    cdef Py_ssize_t end = 0
    cdef Py_ssize_t colon, second_colon
    cdef LibsvmFault fault = NO_FAULT
    cdef bint is_first_field = True
    cdef bint is_plain_index
    cdef uint64_t digits
    cdef double index, value
    while at < size and fault == NO_FAULT:
        if not (is_first_field or buckets):
            entries += parse_ones(t, &at, size, &indices[entries], &values[entries])

        # Skip to the next field, or end the line.
        while is_blank(t[at]):
            at += 1
        if t[at] == c'#' and (is_first_field or t[at - 1] == c' ' or t[at + 1] <= c' '):
            while t[at] != c'\n':
                at += 1
        if t[at] == c'\n':
            rows[row_count, LIBSVM_ENTRIES_STOP] = entries
            if not is_first_field:
                row_count += 1
            at += 1
            line += 1
            is_first_field = True
            continue

        # Find the field's end and its colons. An index of plain digits is read on the way.
        start = at
        digits = 0
        while is_digit(t[at]):
            digits = digits * 10 + t[at] - c'0'
            at += 1
        is_plain_index = t[at] == c':' and 0 < at - start <= EXACT_DIGITS
        if is_plain_index:  # In one expression with NAN, which is a float, an index above 2^24 would be rounded.
            index = digits
        else:
            index = NAN
        colon = -1
        second_colon = -1
        while is_in_word(t[at]):
            if t[at] == c':':
                if colon < 0:
                    colon = at
                elif second_colon < 0:
                    second_colon = at
            at += 1
        end = at

        if is_first_field:
            rows[row_count, LIBSVM_LINE] = line
            rows[row_count, LIBSVM_LABEL_START] = start
            rows[row_count, LIBSVM_LABEL_STOP] = end
            is_first_field = False
            if labelled != (colon < 0):
                fault = BAD_LABEL
            if labelled or fault != NO_FAULT:
                continue

        if colon <= start:
            fault = BAD_PAIR
            continue
        if colon - start == 3 and memcmp(t + start, b"qid", 3) == 0:  # A query's id is no feature.
            continue
        if second_colon >= 0:  # libffm's field is hashed with the index, or else skipped.
            if not buckets:
                start = colon + 1
            colon = second_colon
            index = NAN

        if buckets:
            indices[entries] = bucket_of(t + start, colon - start, buckets)
        else:
            if index != index:  # It is NaN, so it has not been read yet.
                index = number_in(t + start, colon - start, False)
            if not (0 <= index <= <double>LARGEST_INDEX and index == <int64_t>index):
                fault = BAD_INDEX
                end = colon
                continue
            indices[entries] = <int64_t>index

        value = number_in(t + colon + 1, end - colon - 1, True)
        if not -3e38 < value < 3e38:  # It must fit a float.
            fault = BAD_VALUE
            start = colon + 1
            continue
        values[entries] = value
        entries += 1

    first_fault = (<int>fault, line, start, end)
    return rows_array[:row_count], indices_array[:entries], values_array[:entries], first_fault
