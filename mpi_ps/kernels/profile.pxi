# Reads columns of cells, and counts what they hold. Profiles of parts add up to that of the whole.
#
#   counts    (columns, CELL_CLASSES)
#   ranges    (columns, 2)                            The lowest and the highest value.
#   sketches  (columns, 2, SKETCH_ROWS, SKETCH_SIZE)  One of the values, and one of the texts.
#
# A sketch has the lowest distinct hashes in rising order, which tell how many values there are.
# A text's hash ignores letter case. Beside it stand the lowest and highest hash of its spellings.

cdef enum:
    SKETCH_HASH
    SKETCH_LOWEST_SPELLING
    SKETCH_HIGHEST_SPELLING
    SKETCH_ROWS

cdef enum:
    SKETCH_SIZE = 32
    SHORTEST_TWIN = 3  # Shorter texts that differ in case, such as a and A, are taken to be meant so.


cdef inline uint32_t text_hash(
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
    uint8_t case_bit,  # 32 to ignore letter case, or 0.
) noexcept nogil:
    cdef uint64_t code = size
    cdef Py_ssize_t i
    for i in range(size):
        code = (code << 7 | code >> 57) ^ (text[i] | case_bit)
    return random_bits(code, 0) >> 33


cdef void add_to_sketch(uint32_t *sketch, uint32_t code, uint32_t spelling) noexcept nogil:
    """The code must not be above the sketch's last."""
    cdef uint32_t *lowest = sketch + SKETCH_LOWEST_SPELLING * SKETCH_SIZE
    cdef uint32_t *highest = sketch + SKETCH_HIGHEST_SPELLING * SKETCH_SIZE
    cdef int place = 0
    cdef int i
    for i in range(SKETCH_SIZE):
        place += sketch[i] < code
    if sketch[place] == code:
        lowest[place] = min(lowest[place], spelling)
        highest[place] = max(highest[place], spelling)
        return
    for i in range(SKETCH_SIZE - 1, place, -1):
        sketch[i] = sketch[i - 1]
        lowest[i] = lowest[i - 1]
        highest[i] = highest[i - 1]
    sketch[place] = code
    lowest[place] = spelling
    highest[place] = spelling


@cython.final
cdef class Profiler:
    cdef int64_t[:, ::1] counts
    cdef double[:, ::1] ranges
    cdef uint32_t[:, :, :, ::1] sketches

    def __init__(self, int64_t[:, ::1] counts, double[:, ::1] ranges, uint32_t[:, :, :, ::1] sketches):
        require(
            counts.shape[1] == CELL_CLASSES and sketches.shape[2] == SKETCH_ROWS and sketches.shape[3] == SKETCH_SIZE,
            "these are not the arrays of a profile",
        )
        self.counts = counts
        self.ranges = ranges
        self.sketches = sketches

    cdef inline void see_value(self, Py_ssize_t column, double value) noexcept nogil:
        cdef uint64_t bits
        value += 0.0  # Not -0.
        memcpy(&bits, &value, sizeof(bits))
        cdef uint32_t code = random_bits(bits, 0) >> 33
        self.ranges[column, 0] = min(self.ranges[column, 0], value)
        self.ranges[column, 1] = max(self.ranges[column, 1], value)
        if code <= self.sketches[column, 0, SKETCH_HASH, SKETCH_SIZE - 1]:
            add_to_sketch(&self.sketches[column, 0, 0, 0], code, 0)

    cdef inline void see_text(
        self,
        Py_ssize_t column,
        const uint8_t *text,
        Py_ssize_t size,
    ) noexcept nogil:
        cdef uint32_t code = text_hash(text, size, 32)
        cdef uint32_t spelling = 0
        if code <= self.sketches[column, 1, SKETCH_HASH, SKETCH_SIZE - 1]:
            if size >= SHORTEST_TWIN:
                spelling = text_hash(text, size, 0)
            add_to_sketch(&self.sketches[column, 1, 0, 0], code, spelling)

    def see_values(
        self,
        Py_ssize_t column,
        const double[::1] values,  # (rows,), NaN where one is missing
        bint are_dates,
    ):
        """For a column that is stored as numbers."""
        cdef Py_ssize_t i
        cdef double value
        with nogil:
            for i in range(values.shape[0]):
                value = values[i]
                if not fabs(value) < 3e38:
                    self.counts[column, CELL_MISSING if value != value else CELL_ERROR] += 1
                    continue
                self.see_value(column, value)
                if are_dates:
                    self.counts[column, CELL_DATE] += 1
                elif value != floor(value):
                    self.counts[column, CELL_DECIMAL] += 1
                else:
                    self.counts[column, CELL_WHOLE if fabs(value) < 1e16 else CELL_PADDED] += 1


def read_cells(
    const uint8_t[::1] text,  # (bytes,)
    const int64_t[:, ::1] spans,  # (fields, SPAN_COLUMNS)
    const int64_t[::1] first,  # (rows,), each row's first field. The others follow it.
    const int64_t[::1] columns,  # (width,), their places in the profile
    const uint8_t[::1] notations,  # (width,)
    double[:, ::1] values,  # OUT (rows, width), as `value_of` gives them; or None
    Profiler profiler,  # Or None.
    const int64_t[::1] repeats=None,  # (rows,), how often the profile counts each row
):
    require(notations.shape[0] == columns.shape[0], "each column needs a notation")
    cdef bint wants_values = values is not None
    cdef bint profiles = profiler is not None
    cdef bint is_repeated = repeats is not None
    cdef const uint8_t *cell
    cdef Py_ssize_t row, i, field, size
    cdef double value = 0
    cdef int found
    with nogil:
        for row in range(first.shape[0]):
            for i in range(columns.shape[0]):
                field = first[row] + i
                cell = &text[0] + spans[field, SPAN_START]
                size = spans[field, SPAN_STOP] - spans[field, SPAN_START]
                found = read_cell(cell, size, notations[i], &value)
                if wants_values:
                    values[row, i] = value_of(found, value, notations[i])
                if not profiles:
                    continue
                profiler.counts[columns[i], found] += repeats[row] if is_repeated else 1
                if found >= CELL_TRUTH:
                    profiler.see_text(columns[i], cell, size)
                elif found != CELL_MISSING and found != CELL_ERROR:
                    profiler.see_value(columns[i], value)
