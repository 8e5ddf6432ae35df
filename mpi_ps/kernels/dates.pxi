# Reads dates and times as seconds since 1970, in UTC where they name a zone.

cdef enum:
    DAY_SECONDS = 86400
    CENTURY_TURN = 69  # A year of two digits is in the 1900s from this one on, as POSIX has it.

cdef enum:
    NO_DATE
    ORDER_PLAIN  # Nothing in it depends on whether the day comes first.
    ORDER_DAY_FIRST
    ORDER_MONTH_FIRST
    ORDER_EITHER


cdef struct Scan:
    const uint8_t *at
    const uint8_t *stop


cdef inline uint8_t lowered(uint8_t byte) noexcept nogil:
    return byte | 32 if c'A' <= byte <= c'Z' else byte


cdef inline bint is_letter(uint8_t byte) noexcept nogil:
    return c'a' <= (byte | 32) <= c'z'


cdef inline bint take_byte(Scan *scan, uint8_t byte) noexcept nogil:
    if scan.at < scan.stop and scan.at[0] == byte:
        scan.at += 1
        return True
    return False


cdef inline bint take_word(Scan *scan, const char *word) noexcept nogil:
    """Moves past a word in any letter case. It is given in lower case."""
    cdef Py_ssize_t i = 0
    while word[i]:
        if scan.at + i == scan.stop or lowered(scan.at[i]) != <uint8_t>word[i]:
            return False
        i += 1
    scan.at += i
    return True


cdef inline int take_digits(Scan *scan, int most, int *value) noexcept nogil:
    """Returns how many there were."""
    cdef int count = 0
    value[0] = 0
    while count < most and scan.at < scan.stop and is_digit(scan.at[0]):
        value[0] = 10 * value[0] + scan.at[0] - c'0'
        scan.at += 1
        count += 1
    return count


cdef int take_month(Scan *scan) noexcept nogil:
    """An English month's name or its first three letters. Returns its number, or 0."""
    cdef const char *months = b"jan\0feb\0mar\0apr\0may\0jun\0jul\0aug\0sep\0oct\0nov\0dec"
    cdef int month
    for month in range(12):
        if take_word(scan, months + 4 * month):
            while scan.at < scan.stop and is_letter(scan.at[0]):
                scan.at += 1
            take_byte(scan, c'.')
            return month + 1
    return 0


cdef bint take_year(Scan *scan, bint may_be_short, int *year) noexcept nogil:
    cdef int digits = take_digits(scan, 4, year)
    if digits == 2:
        year[0] += 1900 if year[0] >= CENTURY_TURN else 2000
    return digits == 4 or (digits == 2 and may_be_short)


cdef double days_since_1970(int year, int month, int day) noexcept nogil:
    """Counts years from March, which puts the leap day last. NaN if there is no such day."""
    if not (1 <= month <= 12 and 1 <= day <= 31 and year > 0):
        return NAN
    year -= month <= 2
    cdef int day_of_year = (153 * ((month + 9) % 12) + 2) // 5 + day - 1
    return 365 * year + year // 4 - year // 100 + year // 400 + day_of_year - 719468


cdef int take_day(Scan *scan, bint day_first, double *days) noexcept nogil:
    """Returns what the date shows of the order of day and month, or NO_DATE."""
    cdef int first, second, year, month
    cdef int digits = take_digits(scan, 4, &first)
    if digits == 0:  # March 5, 2024
        month = take_month(scan)
        if not (month and take_byte(scan, c' ') and take_digits(scan, 2, &first)):
            return NO_DATE
        take_byte(scan, c',')
        if not (take_byte(scan, c' ') and take_year(scan, False, &year)):
            return NO_DATE
        days[0] = days_since_1970(year, month, first)
        return ORDER_PLAIN

    if digits == 3 or scan.at == scan.stop:
        return NO_DATE
    cdef uint8_t mark = scan.at[0]
    if mark not in b"-/. ":
        return NO_DATE
    scan.at += 1
    if not take_digits(scan, 2, &second):  # 5 March 2024, or 05-Mar-24
        month = take_month(scan)
        if not (month and digits < 4 and take_byte(scan, mark) and take_year(scan, True, &year)):
            return NO_DATE
        days[0] = days_since_1970(year, month, first)
        return ORDER_PLAIN

    if mark == c' ' or not take_byte(scan, mark):
        return NO_DATE
    if digits == 4:  # 2024-03-05
        month = second
        take_digits(scan, 2, &second)
        days[0] = days_since_1970(first, month, second)
        return ORDER_PLAIN

    if not take_year(scan, mark == c'/', &year):
        return NO_DATE
    if mark == c'.' or first == second:  # Points are written only where the day comes first.
        days[0] = days_since_1970(year, second, first)
        return ORDER_PLAIN
    if first > 12 or (day_first and second <= 12):
        days[0] = days_since_1970(year, second, first)
    else:
        days[0] = days_since_1970(year, first, second)
    if first > 12:
        return ORDER_DAY_FIRST
    return ORDER_MONTH_FIRST if second > 12 else ORDER_EITHER


cdef double take_zone(Scan *scan) noexcept nogil:
    """The seconds that it is ahead of UTC."""
    cdef int hours, minutes
    if take_word(scan, "z") or take_word(scan, "utc") or take_word(scan, "gmt"):
        return 0
    cdef int sign = -1 if take_byte(scan, c'-') else take_byte(scan, c'+')
    take_digits(scan, 2 * abs(sign), &hours)
    take_byte(scan, c':')
    take_digits(scan, 2 * abs(sign), &minutes)
    return sign * (3600 * hours + 60 * minutes)


cdef double take_clock(Scan *scan) noexcept nogil:
    """The seconds since midnight, or NaN."""
    cdef int hour, minute, digits
    cdef int second = 0
    cdef int fraction = 0
    cdef double seconds = 0
    if not (take_digits(scan, 2, &hour) and take_byte(scan, c':')):
        return NAN
    if take_digits(scan, 2, &minute) != 2:
        return NAN
    if take_byte(scan, c':') and take_digits(scan, 2, &second) != 2:
        return NAN
    if take_byte(scan, c'.') or take_byte(scan, c','):
        digits = take_digits(scan, 9, &fraction)
        seconds = fraction / pow(10, digits)
    if hour > 24 or minute > 59 or second > 60:
        return NAN

    take_byte(scan, c' ')
    if take_word(scan, "am"):
        hour %= 12
    elif take_word(scan, "pm"):
        hour = hour % 12 + 12
    take_byte(scan, c' ')
    return seconds + 3600 * hour + 60 * minute + second - take_zone(scan)


cdef int read_date(
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
    bint day_first,  # For a date that could be read both ways.
    double *seconds,  # OUT
) noexcept nogil:
    """Reads a day, a time of day, or both. Returns as `take_day` does."""
    cdef Scan scan = Scan(text, text + size)
    cdef double days = 0
    cdef int order = ORDER_PLAIN
    if size > 3 and (text[1] == c':' or text[2] == c':'):
        seconds[0] = take_clock(&scan)
    else:
        order = take_day(&scan, day_first, &days)
        seconds[0] = days * DAY_SECONDS
        if order != NO_DATE and (take_word(&scan, "t") or take_word(&scan, ", ") or take_byte(&scan, c' ')):
            seconds[0] += take_clock(&scan)
    return order if scan.at == scan.stop and seconds[0] == seconds[0] else NO_DATE
