# Word vectors that are the mean of several rows, and the way back from a word's change to them.
#
#   table    (rows, columns)       Rows for words and for n-grams. `vectors` is columns / LANES.
#   members  (members,)            Rows of the table.
#   starts   (vocabulary + 1,)     Word i is the mean of the rows members[starts[i]:starts[i + 1]].
#   words    (words,)              The words that one call works on.
#   loads    (rows, LOAD_COLUMNS)  The summed lengths of the changes that reach each row.

cdef enum:
    LOAD_ALONG  # The changes' main direction.
    LOAD_ACROSS
    LOAD_COLUMNS

cdef enum:
    MEMBERS_AHEAD = 8  # How far prefetching runs ahead.
    SAMPLED_CHANGES = 1024
    POWER_ITERATIONS = 4


cdef void find_main_direction(
    const vec *rows,  # (count, vectors)
    Py_ssize_t count,
    Py_ssize_t vectors,
    vec *unit,  # OUT (vectors,)
    vec *total,  # SCRATCH (vectors,)
) noexcept nogil:
    """Estimates the first singular vector of a sample of the rows, starting from their sum."""
    cdef Py_ssize_t stride = count // SAMPLED_CHANGES + 1
    cdef Py_ssize_t iteration, i, c
    cdef vec factor
    for iteration in range(POWER_ITERATIONS):
        memset(total, 0, vectors * sizeof(vec))
        for i from 0 <= i < count by stride:
            factor = splat(dot(rows + i * vectors, unit, vectors) if iteration else 1)
            for c in range(vectors):
                total[c] = total[c] + factor * rows[i * vectors + c]
        factor = splat(1 / sqrt(dot(total, total, vectors) + 1e-36))
        for c in range(vectors):
            unit[c] = total[c] * factor


cdef class Members:
    """The rows that make up each word."""

    cdef float[:, ::1] table
    cdef const int64_t[::1] starts
    cdef const int32_t[::1] members
    cdef int32_t[::1] listed  # The members of one call's words.
    cdef float[::1] total  # (columns,)
    cdef float[::1] direction  # (columns,)
    cdef float[:, ::1] loads  # Zero between calls.

    def __init__(
        self,
        table,  # IN/OUT (rows, columns)
        starts,  # (vocabulary + 1,)
        members,  # (members,)
    ):
        require(
            table.shape[1] % ROW_MULTIPLE == 0 and np.max(members, initial=0) < len(table),
            "the table has another shape",
        )
        self.table = table
        self.starts = starts
        self.members = members
        self.listed = np.zeros(0, np.int32)
        self.loads = np.zeros((len(table), LOAD_COLUMNS), np.float32)
        self.total = np.zeros(table.shape[1], np.float32)
        self.direction = np.zeros(table.shape[1], np.float32)

    cdef inline Py_ssize_t size_of_word(self, int64_t word) noexcept nogil:
        return self.starts[word + 1] - self.starts[word]

    cdef int list_members(
        self,
        const int64_t[::1] words,  # (words,)
    ) except -1:
        """Puts the words' members end to end in `listed`, so that they can be fetched ahead."""
        cdef Py_ssize_t needed = MEMBERS_AHEAD
        cdef Py_ssize_t at = 0
        cdef Py_ssize_t i, start, size
        for i in range(words.shape[0]):
            needed += self.size_of_word(words[i])
        if needed > self.listed.shape[0]:
            self.listed = np.zeros(2 * needed, np.int32)
        for i in range(words.shape[0]):
            size = self.size_of_word(words[i])
            if size:
                start = self.starts[words[i]]
                memcpy(&self.listed[at], &self.members[start], size * sizeof(int32_t))
            at += size
        return 0

    def compose(
        self,
        const int64_t[::1] words,  # (words,)
        float[:, :] out,  # OUT (any rows, some columns)
        const int64_t[::1] places,  # (words,), rows of `out`
        Py_ssize_t first_column,  # The column of the table at which `out` starts.
    ):
        """Writes the mean of each word's members to its place in `out`."""
        require(
            places.shape[0] == words.shape[0]
            and first_column + out.shape[1] <= self.table.shape[1],
            "out has another shape",
        )
        require(out.shape[1] < 2 or out.strides[1] == sizeof(float), "rows must be contiguous")
        self.list_members(words)
        cdef Py_ssize_t vectors = self.table.shape[1] // LANES
        cdef Py_ssize_t i, j, c, size
        cdef const int32_t *listed = &self.listed[0]
        cdef const vec *table = <const vec *>&self.table[0, 0]
        cdef vec *total = <vec *>&self.total[0]
        cdef vec share
        with nogil:
            for i in range(words.shape[0]):
                size = self.size_of_word(words[i])
                memset(total, 0, vectors * sizeof(vec))
                for j in range(size):
                    for c in range(vectors):
                        prefetch_to_read(table + listed[j + MEMBERS_AHEAD] * vectors + c)
                        total[c] = total[c] + table[listed[j] * vectors + c]
                listed += size
                share = splat(<float>1 / size)
                for c in range(vectors):
                    total[c] = total[c] * share
                memcpy(&out[places[i], 0], &self.total[first_column], out.shape[1] * sizeof(float))

    def spread(
        self,
        const int64_t[::1] words,  # (words,)
        const float[:, ::1] changes,  # (words, columns)
        const float[::1] paces,  # (rows,), a factor on the changes to each row
        float limit_along,
        float limit_across,
    ):
        """Adds each word's change to all of its members.

        A change has a part along the changes' main direction and a part across it. Each has a
        limit. Where the lengths of a row's parts add up to more, they are scaled down to the limit.
        """
        require(
            changes.shape[1] == self.table.shape[1] and changes.shape[0] >= words.shape[0],
            "a change for each word",
        )
        require(paces.shape[0] == self.table.shape[0], "a pace for each row")
        self.list_members(words)
        cdef Py_ssize_t vectors = self.table.shape[1] // LANES
        cdef Py_ssize_t i, j, c, at, member
        cdef const int32_t *listed = &self.listed[0]
        cdef vec *table = <vec *>&self.table[0, 0]
        cdef vec *unit = <vec *>&self.direction[0]
        cdef vec *scratch = <vec *>&self.total[0]
        cdef float *loads = &self.loads[0, 0]
        cdef float *load
        cdef const vec *change
        cdef vec *row
        cdef float along, across, along_scale, across_scale
        cdef vec of_change, of_unit
        with nogil:
            if words.shape[0]:
                change = <const vec *>&changes[0, 0]
                find_main_direction(change, words.shape[0], vectors, unit, scratch)

            at = 0
            for i in range(words.shape[0]):
                change = <const vec *>&changes[i, 0]
                along = dot(change, unit, vectors)
                across = sqrt(max(<float>0, dot(change, change, vectors) - along * along))
                for j in range(self.size_of_word(words[i])):
                    load = loads + LOAD_COLUMNS * listed[at]
                    load[LOAD_ALONG] += max(along, -along)
                    load[LOAD_ACROSS] += across
                    at += 1

            at = 0
            for i in range(words.shape[0]):
                change = <const vec *>&changes[i, 0]
                along = dot(change, unit, vectors)
                for j in range(self.size_of_word(words[i])):
                    member = listed[at]
                    row = table + member * vectors
                    load = loads + LOAD_COLUMNS * member
                    across_scale = limit_across / max(limit_across, load[LOAD_ACROSS])
                    along_scale = limit_along / max(limit_along, load[LOAD_ALONG])
                    # All of the change is scaled as the part across. The part along is corrected.
                    of_change = splat(paces[member] * across_scale)
                    of_unit = splat(paces[member] * along * (along_scale - across_scale))
                    for c in range(vectors):
                        prefetch_to_write(table + listed[at + MEMBERS_AHEAD] * vectors + c)
                        row[c] = row[c] + of_change * change[c] + of_unit * unit[c]
                    at += 1

            for i in range(at):
                load = loads + LOAD_COLUMNS * listed[i]
                load[LOAD_ALONG] = 0
                load[LOAD_ACROSS] = 0


def subtract_from_rows(
    const float[:, :] rows,  # (any rows, columns)
    const int64_t[::1] places,  # (words,)
    float[:, :] out,  # IN/OUT (any rows, columns)
    const int64_t[::1] slots,  # (words,)
):
    """Turns old values into changes: out[slots] = rows[places] - out[slots]."""
    require(
        rows.shape[1] == out.shape[1] and places.shape[0] == slots.shape[0],
        "the two have other shapes",
    )
    require(
        out.shape[1] < 2 or out.strides[1] == rows.strides[1] == sizeof(float),
        "rows must be contiguous",
    )
    cdef Py_ssize_t width = out.shape[1]
    cdef Py_ssize_t i, j
    cdef const float *row
    cdef float *target
    with nogil:
        for i in range(places.shape[0]):
            row = &rows[places[i], 0]
            target = &out[slots[i], 0]
            for j in range(width):
                target[j] = row[j] - target[j]
