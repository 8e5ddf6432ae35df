# Tells what a table's cell holds, and reads its value: a number, an amount, a truth or a date.
#
# `Cell` and `Notation` in data/files/cells.py name the same numbers as the enums here.

from libc.math cimport INFINITY, fabs, floor

cdef enum:
    CELL_MISSING
    CELL_WHOLE
    CELL_PADDED
    CELL_DECIMAL
    CELL_AMOUNT
    CELL_UNCLEAR
    CELL_OTHER_MARK
    CELL_DATE  # These four are in the order of ORDER_PLAIN and the rest.
    CELL_DAY_FIRST
    CELL_MONTH_FIRST
    CELL_EITHER_ORDER
    CELL_ERROR
    CELL_TRUTH
    CELL_TEXT
    CELL_CLASSES

cdef enum:
    NOTATION_COMMA = 1
    NOTATION_THOUSANDS = 2
    NOTATION_DATES = 4
    NOTATION_DAY_FIRST = 8

cdef enum:
    LONGEST_VALUE = 64  # A longer cell is text.
    EXACT_DIGITS = 15  # A double holds every integer of so many digits.


cdef inline bint is_word(const uint8_t *text, Py_ssize_t size, const char *word) noexcept nogil:
    cdef Scan scan = Scan(text, text + size)
    return take_word(&scan, word) and scan.at == scan.stop


cdef bint is_among(
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
    const char *words,  # Each is followed by a zero byte, and the last by two.
) noexcept nogil:
    while words[0]:
        if is_word(text, size, words):
            return True
        while words[0]:
            words += 1
        words += 1
    return False


cdef int take_currency(Scan *scan) noexcept nogil:
    """Returns 2 for one whose countries write a decimal point, 1 for another, and 0 for none."""
    if take_byte(scan, c'$') or take_word(scan, b"\xc2\xa3") or take_word(scan, "usd") or take_word(scan, "gbp"):
        return 2
    if take_word(scan, b"\xc2\xa5") or take_word(scan, "eur") or take_word(scan, "chf"):
        return 1
    if scan.stop - scan.at >= 3 and scan.at[0] == 0xE2 and scan.at[1] == 0x82 and scan.at[2] >= 0xA0:
        scan.at += 3  # Unicode's block of currency signs.
        return 1
    return 0


cdef inline bint take_space(Scan *scan) noexcept nogil:
    """Also the two that do not break, which spreadsheets put into numbers."""
    return take_byte(scan, c' ') or take_word(scan, b"\xc2\xa0") or take_word(scan, b"\xe2\x80\xaf")


cdef inline Py_ssize_t copy_digits(Scan *scan, uint8_t *out) noexcept nogil:
    cdef Py_ssize_t count = 0
    while scan.at < scan.stop and is_digit(scan.at[0]):
        out[count] = scan.at[0]
        scan.at += 1
        count += 1
    return count


cdef int read_amount(
    const uint8_t *text,  # (size,), at most LONGEST_VALUE
    Py_ssize_t size,
    uint8_t point,  # The decimal mark.
    double *value,  # OUT
) noexcept nogil:
    """Reads a number with any sign, currency, thousands marks and percent sign. Returns its class."""
    cdef Scan scan = Scan(text, text + size)
    cdef uint8_t other_mark = c',' if point == c'.' else c'.'
    cdef uint8_t plain[LONGEST_VALUE]  # The number as Python would write it.
    cdef bint in_brackets = take_byte(&scan, c'(')  # An accountant's minus.
    cdef bint negative = take_byte(&scan, c'-')
    if not negative:
        take_byte(&scan, c'+')
    cdef int currency = take_currency(&scan)
    if currency:
        take_space(&scan)
        negative = negative or take_byte(&scan, c'-')

    cdef Py_ssize_t length = copy_digits(&scan, plain)
    cdef Py_ssize_t groups = 0
    cdef Py_ssize_t digits = 3
    cdef bint may_group = 0 < length <= 3 and plain[0] != c'0'
    cdef bint has_other_mark = False
    cdef Scan ahead = scan
    while may_group and (take_byte(&ahead, other_mark) or take_byte(&ahead, c"'") or take_space(&ahead)):
        if ahead.at == ahead.stop or not is_digit(ahead.at[0]):
            break
        has_other_mark |= scan.at[0] == other_mark
        digits = copy_digits(&ahead, plain + length)
        may_group = digits == 2 or digits == 3  # India has groups of two before the last.
        length += digits
        groups += 1
        scan = ahead
    if digits != 3:
        return CELL_TEXT

    cdef Py_ssize_t whole_length = length
    cdef bint has_point = take_byte(&scan, point)
    if has_point:
        plain[length] = c'.'
        length += 1 + copy_digits(&scan, plain + length + 1)
    if length == has_point:
        return CELL_TEXT
    ahead = scan
    if take_word(&ahead, "e"):
        plain[length] = c'e'
        digits = 1
        if take_byte(&ahead, c'-') or take_byte(&ahead, c'+'):
            plain[length + 1] = scan.at[1]
            digits = 2
        if copy_digits(&ahead, plain + length + digits):
            length += ahead.at - scan.at
            scan = ahead

    take_space(&scan)
    cdef bint is_percent = take_byte(&scan, c'%')
    if not currency:
        currency = take_currency(&scan)
    if (in_brackets and not take_byte(&scan, c')')) or scan.at != scan.stop:
        return CELL_TEXT
    value[0] = number_in(plain, length, False)
    if is_percent:
        value[0] /= 100
    if negative or in_brackets:
        value[0] = 0 - value[0]

    if not fabs(value[0]) < 3e38:
        return CELL_ERROR
    if has_other_mark and groups == 1 and not has_point and not (currency == 2 and point == c'.'):
        return CELL_UNCLEAR
    if has_other_mark or (length > whole_length and value[0] != floor(value[0])):
        return CELL_DECIMAL
    if currency or is_percent or groups or in_brackets:
        return CELL_AMOUNT
    if whole_length > EXACT_DIGITS + 1 or (whole_length > 2 and plain[0] == c'0'):
        return CELL_PADDED
    return CELL_WHOLE


cdef int read_any_cell(
    const uint8_t *text,
    Py_ssize_t size,
    uint8_t notation,
    double *value,
) noexcept nogil:
    cdef bint comma = notation & NOTATION_COMMA
    cdef int found = read_amount(text, size, c',' if comma else c'.', value)
    if found != CELL_TEXT:
        return found
    found = read_date(text, size, notation & NOTATION_DAY_FIRST, value)
    if found != NO_DATE:
        return CELL_DATE + found - ORDER_PLAIN
    if is_digit(text[size - 1]) or not is_letter(text[0]):
        if read_amount(text, size, c'.' if comma else c',', value) != CELL_TEXT:
            return CELL_OTHER_MARK
    if size <= 5:
        if is_among(text, size, b"na\0n/a\0nan\0-nan\0nat\0null\0none\0<na>\0\\n\0?\0-\0--\0.\0"):
            return CELL_MISSING
        value[0] = is_among(text, size, b"true\0yes\0")
        if value[0] or is_among(text, size, b"false\0no\0"):
            return CELL_TRUTH
    if text[0] == c'#' and is_among(text, size, b"#n/a\0#div/0!\0#value!\0#ref!\0#name?\0#num!\0#null!\0"):
        return CELL_ERROR
    if is_among(text, size, b"inf\0-inf\0+inf\0infinity\0-infinity\0"):
        return CELL_ERROR
    return CELL_TEXT


# By first letter, a bit for each byte that follows it in a month, a currency or a special word.
cdef uint32_t SECOND_BYTES[32]
for prefix in "ap au ch de eu fa fe gb in ja ju ma n/ na no nu oc se tr us ye".split():
    SECOND_BYTES[ord(prefix[0]) & 31] |= 1 << (ord(prefix[1]) & 31)


cdef inline int read_cell(
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
    uint8_t notation,
    double *value,  # OUT, unless the class has none
) noexcept nogil:
    """Returns the cell's class. Plain numbers, words and hexadecimal codes are settled here."""
    if size == 0:
        return CELL_MISSING
    if size > LONGEST_VALUE:
        return CELL_TEXT
    if is_letter(text[0]):
        if size == 1 or not SECOND_BYTES[text[0] & 31] >> (text[1] & 31) & 1:
            return CELL_TEXT
        return read_any_cell(text, size, notation, value)

    cdef Py_ssize_t start = text[0] == c'-'
    cdef Py_ssize_t at = start
    cdef uint64_t whole = 0
    while at < size and is_digit(text[at]):
        whole = 10 * whole + text[at] - c'0'
        at += 1
    if at == start:
        return read_any_cell(text, size, notation, value)
    if at == size and size <= EXACT_DIGITS and (text[start] != c'0' or size - start < 3):
        value[0] = -<int64_t>whole if start else <int64_t>whole
        return CELL_WHOLE
    if at < size and is_letter(text[at]) and text[at] | 32 not in b"eu":
        return CELL_TEXT

    cdef Py_ssize_t point = at
    if at < size and text[at] == c'.' and not notation & NOTATION_COMMA:
        at += 1
        while at < size and is_digit(text[at]):
            at += 1
        if at == size and point <= EXACT_DIGITS:
            value[0] = number_in(text, size, False)
            return CELL_WHOLE if value[0] == floor(value[0]) else CELL_DECIMAL
    return read_any_cell(text, size, notation, value)


cdef inline double value_of(int found, double value, uint8_t notation) noexcept nogil:
    """NaN for a missing cell, and infinity for one that has no value in this notation."""
    if CELL_WHOLE <= found <= CELL_AMOUNT or found == CELL_TRUTH:
        return value
    if found == CELL_MISSING:
        return NAN
    if found == CELL_UNCLEAR:
        return value if notation & NOTATION_THOUSANDS else INFINITY
    if not (CELL_DATE <= found <= CELL_EITHER_ORDER and notation & NOTATION_DATES):
        return INFINITY
    if found == (CELL_MONTH_FIRST if notation & NOTATION_DAY_FIRST else CELL_DAY_FIRST):
        return INFINITY
    return value


def read_one_cell(bytes text, uint8_t notation):
    """Returns its class and its value."""
    cdef double value = 0
    cdef int found = read_cell(text, len(text), notation, &value)
    return found, value_of(found, value, notation)
