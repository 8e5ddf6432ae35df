# LIBSVM's rows, and libffm's, in one pass over the text.

cdef enum Fault:
    NO_FAULT, BAD_LABEL, BAD_PAIR, BAD_INDEX, BAD_VALUE


cdef inline Py_ssize_t parse_ones(const uint8_t *t, Py_ssize_t *place, Py_ssize_t size, int64_t *indices, float *values) noexcept nogil:
    """Reads on while entries are " index:1", as in a click log. Returns how many."""
    cdef Py_ssize_t at = place[0], count = 0, end
    cdef uint64_t index
    while at + 12 <= size and t[at] == 32:
        end = at + 1 + leading_digits(t + at + 1, &index)
        if end == at + 1 or t[end] != 58 or t[end + 1] != 49 or (t[end + 2] != 32 and t[end + 2] != 10):
            break
        indices[count], values[count], count, at = index, 1, count + 1, end + 2
    place[0] = at
    return count


def parse_libsvm(const uint8_t[::1] text, bint labelled, int64_t buckets):
    """Returns each row's (line, label's start, label's end, entries so far), each entry's index and value, and
    (fault, line, start, end) for the first field that is wrong. With `buckets`, an index is any text, and is hashed."""
    cdef Py_ssize_t size = text.shape[0], at = 0, line = 0, count = 0, entries = 0, start = 0, end = 0, colon, second
    require(size > 0 and text[size - 1] == 10, "the text must end with a newline")
    results = np.empty((size // 2 + 1, 4), np.int64), np.empty(size // 4 + 1, np.int64), np.empty(size // 4 + 1, np.float32)
    cdef int64_t[:, ::1] rows = results[0]
    cdef int64_t[::1] indices = results[1]
    cdef float[::1] values = results[2]
    cdef const uint8_t *t = &text[0]
    cdef Fault fault = NO_FAULT
    cdef bint first = True
    cdef uint64_t whole
    cdef double index, value
    while at < size and fault == NO_FAULT:
        if not (first or buckets):
            entries += parse_ones(t, &at, size, &indices[entries], &values[entries])
        while is_blank(t[at]):
            at += 1
        if t[at] == 35 and (first or t[at - 1] == 32 or t[at + 1] <= 32):
            while t[at] != 10:
                at += 1
        if t[at] == 10:
            rows[count, 3] = entries
            count, at, line, first = count + (not first), at + 1, line + 1, True
            continue
        start, whole, colon, second = at, 0, -1, -1
        while 48 <= t[at] <= 57:
            whole, at = whole * 10 + t[at] - 48, at + 1
        index = whole if t[at] == 58 and 0 < at - start < 16 else NAN
        while t[at] > 32 or not (t[at] == 10 or is_blank(t[at])):
            if t[at] == 58:
                colon, second = (at, second) if colon < 0 else (colon, at if second < 0 else second)
            at += 1
        end = at
        if first:
            rows[count, 0], rows[count, 1], rows[count, 2], first = line, start, end, False
            if labelled != (colon < 0):
                fault = BAD_LABEL
            if labelled or fault != NO_FAULT:
                continue
        if colon <= start:
            fault = BAD_PAIR
        elif not (colon - start == 3 and memcmp(t + start, b"qid", 3) == 0):
            if second >= 0:  # libffm's field:index:value.
                start, colon, index = start if buckets else colon + 1, second, NAN
            if buckets:
                indices[entries] = high_product(random_bits(name_code(t + start, colon - start), 0), buckets)
            else:
                index = index if index == index else number_in(t + start, colon - start, False)
                if not (0 <= index <= 2147483647 and index == <int64_t>index):
                    fault, end = BAD_INDEX, colon
                    continue
                indices[entries] = <int64_t>index
            value = number_in(t + colon + 1, end - colon - 1, True)
            if not -3e38 < value < 3e38:
                fault, start = BAD_VALUE, colon + 1
                continue
            values[entries], entries = value, entries + 1
    return results[0][:count], results[1][:entries], results[2][:entries], (<int>fault, line, start, end)
