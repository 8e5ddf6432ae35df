# Cuts UTF-8 text into lines and fields, and reads numbers, without a Python object for each.
#
#   text   (bytes,)                Whole lines. The last newline stops every scan.
#   spans  (fields, SPAN_COLUMNS)
#   rows   (rows, ROW_COLUMNS)     A row is a line that has fields, or several if a quoted field spans them.

from cpython.conversion cimport PyOS_string_to_double
from libc.math cimport NAN

cdef enum:
    ROW_LINE
    ROW_FIRST_FIELD
    ROW_FIELDS  # Up to the last one that has text.
    ROW_WRITTEN  # With the empty ones after it.
    ROW_COLUMNS

cdef enum:
    NUMBER_BYTES = 128  # A field of this length is no number.
    PLAIN_NUMBER_BYTES = 22  # 10^22 is the highest power of ten that a double holds exactly.


cdef inline bint is_blank(uint8_t byte) noexcept nogil:
    """Whether this is ASCII white space other than a newline."""
    return byte <= c' ' and (byte == c' ' or (c'\t' <= byte <= c'\r' and byte != c'\n'))


cdef inline bint is_in_word(uint8_t byte) noexcept nogil:
    """Whether this is no white space. The first test settles it for nearly every byte."""
    return byte > c' ' or not (byte == c'\n' or is_blank(byte))


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return c'0' <= byte <= c'9'


cdef extern from *:
    int trailing_zeros "__builtin_ctzll"(uint64_t bits) noexcept nogil


cdef struct FieldEnds:
    Py_ssize_t start  # Of 64 bytes of the text.
    uint64_t bits  # One for each separator or newline among them that is still ahead.


cdef inline uint64_t end_bits(
    const uint8_t *text,
    Py_ssize_t size,
    uint8_t separator,
) noexcept nogil:
    """For the first 64 bytes. The first loop becomes vector instructions."""
    cdef uint8_t flags[64]
    cdef uint64_t word
    cdef uint64_t bits = 0
    cdef Py_ssize_t i
    if size < 64:
        for i in range(size):
            bits |= <uint64_t>(text[i] == separator or text[i] == c'\n') << i
        return bits
    for i in range(64):
        flags[i] = (text[i] == separator) | (text[i] == c'\n')
    for i in range(8):
        memcpy(&word, flags + 8 * i, 8)
        bits |= (word * 0x0102040810204080ULL >> 56) << 8 * i  # It gathers the lowest bit of each byte.
    return bits


cdef inline Py_ssize_t field_end(
    FieldEnds *ends,
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
    Py_ssize_t at,
    uint8_t separator,
) noexcept nogil:
    """The next separator or newline. A loop over single bytes would be mispredicted in every field."""
    cdef Py_ssize_t end = -1
    while end < at:
        while not ends.bits:
            ends.start += 64
            ends.bits = end_bits(text + ends.start, size - ends.start, separator)
        end = ends.start + trailing_zeros(ends.bits)
        ends.bits &= ends.bits - 1
    return end


cdef Py_ssize_t split_plain(
    FieldEnds *ends,
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
    Py_ssize_t *start,  # IN/OUT
    uint8_t separator,
    int64_t *spans,  # OUT (fields, SPAN_COLUMNS)
) noexcept nogil:
    """Takes the fields that have text, no quote and no blanks around it, up to a row's last. Returns their number."""
    cdef FieldEnds ahead = ends[0]
    cdef Py_ssize_t at = start[0]
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t end
    while text[at] > c'"' and text[at] != separator:
        end = field_end(&ahead, text, size, at, separator)
        if text[end] == c'\n' or text[end - 1] <= c' ':
            ahead.bits |= 1ULL << end - ahead.start  # It is still ahead.
            break
        spans[SPAN_COLUMNS * count + SPAN_START] = at
        spans[SPAN_COLUMNS * count + SPAN_STOP] = end
        count += 1
        at = end + 1
    ends[0] = ahead
    start[0] = at
    return count


cdef Py_ssize_t read_quoted(
    uint8_t *text,  # IN/OUT (size,)
    Py_ssize_t size,
    Py_ssize_t at,  # The place of the opening quote.
    int64_t *span,  # OUT (SPAN_COLUMNS,)
    Py_ssize_t *line,  # IN/OUT
) noexcept nogil:
    """Unescapes a quoted field in place. Returns the place after it, or -1 if it is not closed.

    A line end within it becomes a carriage return, since a newline ends a stored name.
    """
    at += 1
    cdef Py_ssize_t end = at
    span[SPAN_START] = at
    while at < size:
        if text[at] == c'"':
            at += 1
            if text[at] != c'"':  # Two quotes stand for one.
                span[SPAN_STOP] = end
                return at
        elif text[at] == c'\n':
            text[at] = c'\r'
            line[0] += 1
        text[end] = text[at]
        end += 1
        at += 1
    return -1


cdef bint is_marked_row(
    const uint8_t *line,  # It starts with a comment's mark.
    uint8_t separator,
    Py_ssize_t width,
) noexcept nogil:
    """Whether this is a row whose first cell is such as #ff0000."""
    cdef Py_ssize_t fields = 1
    cdef Py_ssize_t at = 0
    cdef bint is_quoted = False
    while line[at] != c'\n':
        is_quoted ^= line[at] == c'"'
        fields += line[at] == separator and not is_quoted
        at += 1
    return fields == width and line[1] != c' '


def split_fields(
    uint8_t[::1] text,  # IN/OUT (bytes,): quoted fields are unescaped
    uint8_t separator,  # 0 means runs of white space.
    bytes comments,  # Each of these bytes starts a comment line.
    Py_ssize_t row_width,  # A line of so many fields is no comment. 0 if any may be.
    bint quotes,
    int64_t[:, ::1] spans,  # OUT (bytes or more, SPAN_COLUMNS)
    int64_t[:, ::1] rows,  # OUT (more than bytes / 2, ROW_COLUMNS)
):
    """Finds the rows and their fields. Comment lines and lines without text are left out.

    Returns the numbers of fields, rows and comment lines; the line of a row with a stray quote,
    or -1; and that row's place if its quote is still open where the text ends, or -1.
    """
    cdef Py_ssize_t size = text.shape[0]
    require(size > 0 and text[size - 1] == c'\n', "the text must end with a newline")
    require(spans.shape[0] >= size and rows.shape[0] > size // 2, "spans or rows is too short")
    cdef bint is_comment[256]
    memset(is_comment, 0, sizeof(is_comment))
    for mark in comments:
        is_comment[mark] = True

    cdef uint8_t *t = &text[0]
    cdef Py_ssize_t at = 0
    cdef Py_ssize_t line = 0
    cdef Py_ssize_t fields = 0
    cdef Py_ssize_t row_count = 0
    cdef Py_ssize_t comment_lines = 0
    cdef Py_ssize_t broken_line = -1
    cdef Py_ssize_t open_row = -1
    cdef FieldEnds ends = FieldEnds(-64, 0)
    cdef Py_ssize_t first_field, first_line, row_start, end, filled, plain_start, plain_fields
    cdef bint is_lone_hash, is_first, is_separated
    with nogil:
        while at < size and broken_line < 0:
            first_field = fields
            first_line = line
            row_start = at
            filled = 0  # The line's fields, up to the last one that has text.
            while True:
                while is_blank(t[at]) and t[at] != separator:
                    at += 1
                if is_comment[t[at]]:
                    # Without a separator, a lone "#" starts a comment after fields too.
                    is_lone_hash = t[at] == c'#' and t[at + 1] <= c' '
                    is_first = fields == first_field and not is_marked_row(t + at, separator, row_width)
                    if is_first or (is_lone_hash and not separator):
                        comment_lines += is_first
                        while t[at] != c'\n':
                            at += 1
                        break
                if not separator and t[at] == c'\n':
                    break

                if quotes and t[at] == c'"':
                    end = read_quoted(t, size, at, &spans[fields, 0], &line)
                    if end < 0 or (line > first_line and not separator):
                        broken_line = first_line
                        open_row = row_start if separator else -1
                        break
                    at = end
                    while is_blank(t[at]) and t[at] != separator:
                        at += 1
                    is_separated = t[at] == separator if separator else at > end
                    if t[at] != c'\n' and not is_separated:
                        broken_line = first_line
                        break
                else:
                    spans[fields, SPAN_START] = at
                    if separator:
                        at = field_end(&ends, t, size, at, separator)
                    else:
                        while is_in_word(t[at]):
                            at += 1
                    end = at
                    while end > spans[fields, SPAN_START] and is_blank(t[end - 1]):
                        end -= 1
                    spans[fields, SPAN_STOP] = end

                if spans[fields, SPAN_STOP] > spans[fields, SPAN_START]:
                    filled = fields + 1 - first_field
                fields += 1
                if t[at] == c'\n':
                    break
                if separator:
                    plain_start = at + 1
                    plain_fields = split_plain(&ends, t, size, &plain_start, separator, &spans[fields, 0])
                    at = plain_start
                    fields += plain_fields
                    if plain_fields:
                        filled = fields - first_field

            if filled and broken_line < 0:
                rows[row_count, ROW_LINE] = first_line
                rows[row_count, ROW_FIRST_FIELD] = first_field
                rows[row_count, ROW_FIELDS] = filled
                rows[row_count, ROW_WRITTEN] = fields - first_field
                row_count += 1
            fields = first_field + filled  # Spreadsheets pad rows with empty cells.
            at += 1
            line += 1
    return fields, row_count, comment_lines, broken_line, open_row


cdef double any_number(
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
) noexcept with gil:
    """Reads a number with Python's parser, which knows every form. NaN if it is none."""
    cdef char buffer[NUMBER_BYTES]
    if not 0 < size < NUMBER_BYTES:
        return NAN
    memcpy(buffer, text, size)
    buffer[size] = 0
    try:
        return PyOS_string_to_double(buffer, NULL, NULL)
    except ValueError:
        return NAN


cdef inline double number_in(
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
    bint single,  # Whether it need only be right once it is rounded to 32 bits.
) noexcept nogil:
    """Reads a number, or gives NaN. Plain decimals are read here, and the rest by `any_number`."""
    cdef bint negative = size > 0 and text[0] == c'-'
    cdef Py_ssize_t at = 1 if negative else 0
    cdef bint past_point = False
    cdef uint64_t digits = 0
    cdef uint64_t too_many_digits = 100_000_000_000_000_000ULL  # Below it, one more digit fits.
    cdef double scale = 1
    cdef double value
    if 0 < size - at <= PLAIN_NUMBER_BYTES and text[size - 1] != c'.':
        while at < size and digits < too_many_digits:
            if is_digit(text[at]):
                digits = digits * 10 + text[at] - c'0'
                if past_point:
                    scale *= 10
            elif text[at] == c'.' and not past_point:
                past_point = True
            else:
                break
            at += 1
        if at == size:
            value = <int64_t>digits
            if past_point:
                value /= scale
            # Below 2^53 both are exact in a double, so one division rounds correctly.
            if digits < 1ULL << 53 or (single and is_safe_to_round(value)):
                return 0 - value if negative else value
    return any_number(text, size)


cdef inline bint is_safe_to_round(double value) noexcept nogil:
    """Whether an error in the last bits of this double cannot change the float nearest to it."""
    return <float>(value * (1 - 1e-15)) == <float>(value * (1 + 1e-15))


def parse_numbers(
    const uint8_t[::1] text,  # (bytes,)
    const int64_t[:, ::1] spans,  # (fields, SPAN_COLUMNS)
    double[::1] out,  # OUT (fields,)
):
    """Writes each field's value, or NaN where it is not a number."""
    require(out.shape[0] == spans.shape[0], "one value is needed for each field")
    cdef Py_ssize_t i, start
    for i in range(spans.shape[0]):
        start = spans[i, SPAN_START]
        out[i] = number_in(&text[0] + start, spans[i, SPAN_STOP] - start, False)
