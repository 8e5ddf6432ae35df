# Cuts UTF-8 text into lines and fields without making a Python object for any of them.

from cpython.conversion cimport PyOS_string_to_double
from libc.math cimport NAN


cdef inline bint is_blank(uint8_t c) noexcept nogil:
    return c <= 32 and (c == 32 or (9 <= c <= 13 and c != 10))


cdef Py_ssize_t read_quoted(uint8_t *text, Py_ssize_t at, int64_t *span) noexcept nogil:
    """Unescapes the field whose opening quote is at `at`, in place. Returns the place after it, or -1."""
    cdef Py_ssize_t end = at + 1
    at += 1
    span[0] = at
    while text[at] != 10:
        if text[at] == 34:
            at += 1
            if text[at] != 34:
                span[1] = end
                return at
        text[end] = text[at]
        end += 1
        at += 1
    return -1


def split_fields(uint8_t[::1] text, uint8_t separator, bytes comments, bint quotes,
                 int64_t[:, ::1] spans, int64_t[:, ::1] rows):
    """Fills spans with each field's (start, end), and rows with each row's (line, first field, field count).

    Separator 0 means runs of ASCII white space. Rows with no text and comment lines are left out.
    Returns the numbers of fields, rows and comment lines, and the line of an unbalanced quote or -1.
    """
    cdef Py_ssize_t size = text.shape[0], at = 0, line = 0, fields = 0, count = 0, skipped = 0, first, end, filled
    cdef Py_ssize_t broken = -1
    cdef bint is_comment[256]
    require(size > 0 and text[size - 1] == 10, "the text must end with a newline")
    require(spans.shape[0] >= size and rows.shape[0] > size // 2, "spans or rows is too short")
    memset(is_comment, 0, sizeof(is_comment))
    for mark in comments:
        is_comment[mark] = True
    cdef uint8_t *t = &text[0]
    with nogil:
        while at < size and broken < 0:
            first, filled = fields, 0
            while True:
                while is_blank(t[at]) and t[at] != separator:
                    at += 1
                if is_comment[t[at]] and (fields == first or (not separator and t[at] == 35 and t[at + 1] <= 32)):
                    skipped += fields == first
                    while t[at] != 10:
                        at += 1
                    break
                if not separator and t[at] == 10:
                    break
                if quotes and t[at] == 34:
                    at = end = read_quoted(t, at, &spans[fields, 0])
                    while at >= 0 and is_blank(t[at]) and t[at] != separator:
                        at += 1
                    if at < 0 or (t[at] != 10 and (t[at] != separator if separator else at == end)):
                        broken = line
                        break
                else:
                    spans[fields, 0] = at
                    if separator:
                        while t[at] != separator and t[at] != 10:
                            at += 1
                    else:
                        while t[at] > 32 or not (t[at] == 10 or is_blank(t[at])):
                            at += 1
                    end = at
                    while end > spans[fields, 0] and is_blank(t[end - 1]):
                        end -= 1
                    spans[fields, 1] = end
                fields += 1
                if spans[fields - 1, 1] > spans[fields - 1, 0]:
                    filled = fields - first
                if t[at] == 10:
                    break
                at += separator != 0
            fields = first + filled  # Spreadsheets pad rows with empty cells.
            if filled:
                rows[count, 0], rows[count, 1], rows[count, 2] = line, first, filled
                count += 1
            at += 1
            line += 1
    return fields, count, skipped, broken


cdef double any_number(const uint8_t *text, Py_ssize_t size) noexcept with gil:
    cdef char buffer[128]
    if not 0 < size < 128:
        return NAN
    memcpy(buffer, text, size)
    buffer[size] = 0
    try:
        return PyOS_string_to_double(buffer, NULL, NULL)
    except ValueError:
        return NAN


cdef inline double number_in(const uint8_t *text, Py_ssize_t size, bint single) noexcept nogil:
    """NaN if it is not a number. With `single`, it need only be right once it is rounded to 32 bits."""
    cdef Py_ssize_t at = size > 0 and text[0] == 45, point = -1
    cdef uint64_t digits = 0
    cdef double scale = 1, value
    if 0 < size - at <= 22 and text[size - 1] != 46:
        while at < size and digits < 100000000000000000ULL and (48 <= text[at] <= 57 or (text[at] == 46 and point < 0)):
            if text[at] == 46:
                point = at
            else:
                digits, scale = digits * 10 + text[at] - 48, scale * (10 if point >= 0 else 1)
            at += 1
        if at == size:
            value = <int64_t>digits if point < 0 else <int64_t>digits / scale
            # Below 2^53 both are exact in a double, so one division rounds correctly.
            if digits < 1ULL << 53 or (single and <float>(value * (1 - 1e-15)) == <float>(value * (1 + 1e-15))):
                return 0 - value if text[0] == 45 else value
    return any_number(text, size)


def parse_numbers(const uint8_t[::1] text, const int64_t[:, ::1] spans, double[::1] out):
    """Writes each field's value, or NaN where it is not a number."""
    require(out.shape[0] == spans.shape[0], "one value is needed for each field")
    cdef Py_ssize_t i
    for i in range(spans.shape[0]):
        out[i] = number_in(&text[0] + spans[i, 0], spans[i, 1] - spans[i, 0], False)
