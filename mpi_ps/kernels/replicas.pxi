# Merges the changes that several replicas have made to their copies of a table.
#
# Each row has a master among the replicas: that of its place in `rows`, modulo their number.
#
#   values   (any rows, width)        This replica's table. Its rows may lie apart.
#   rows     (places,)                The rows that this rank looks after, the commonest first.
#   agreed   (places, width)          Their values after the last merge, the same on all replicas.
#   changes  (count, 1 + width / 2)   A place, and its change as bfloat16. Places rise.

cdef enum:
    NO_PLACE = 0x7FFFFFFF


cdef inline unsigned short *halves_of(const uint32_t *change) noexcept nogil:
    return <unsigned short *>(change + 1)


@cython.final
cdef class TableCopy:
    """One rank's rows of one table."""

    cdef float[:, :] values
    cdef const int32_t[::1] rows
    cdef float[:, ::1] agreed
    cdef Py_ssize_t width
    cdef readonly Py_ssize_t change_words
    cdef float[:, ::1] scratch  # (2, width), padded with zeros to whole lines

    def __init__(self, values, rows):
        require(
            values.shape[1] < 2 or values.strides[1] == sizeof(float), "rows must be contiguous"
        )
        require(np.max(rows, initial=-1) < len(values), "a row is outside the table")
        self.values = values
        self.rows = rows
        self.width = values.shape[1]
        self.agreed = np.zeros((len(rows), self.width), np.float32)
        self.change_words = 1 + (self.width + 1) // 2
        self.scratch = np.zeros((2, whole_lines(self.width)), np.float32)

    cdef inline float *row_at(self, Py_ssize_t place) noexcept nogil:
        return &self.values[self.rows[place], 0]

    cdef inline void prefetch_place(self, Py_ssize_t place) noexcept nogil:
        """Only a row's first lines, since the CPU follows a long row by itself."""
        cdef Py_ssize_t j
        if place < self.rows.shape[0]:
            for j from 0 <= j < min(self.width, 8 * LINE_FLOATS) by LINE_FLOATS:
                prefetch(self.row_at(place) + j)
                prefetch(&self.agreed[place, j])

    def agree(self):
        """Call it while all replicas are equal."""
        cdef Py_ssize_t place
        with nogil:
            for place in range(self.rows.shape[0]):
                memcpy(&self.agreed[place, 0], self.row_at(place), self.width * sizeof(float))

    def find_changes(
        self,
        Py_ssize_t master,
        Py_ssize_t masters,
        Py_ssize_t places,  # Only so many of the commonest rows count.
        uint32_t[::1] out,  # OUT, changes
    ):
        """Writes the changes of a master's rows, and returns their words.

        Each row is left at just its agreed value plus its rounded change.
        """
        places = min(places, self.rows.shape[0])
        cdef Py_ssize_t most = max(0, places - master + masters - 1) // masters
        require(most * self.change_words <= out.shape[0], "out is too short")
        cdef Py_ssize_t width = self.width
        cdef Py_ssize_t written = 0
        cdef Py_ssize_t place, j
        cdef float *row
        cdef const float *agreed
        cdef unsigned short *halves
        cdef unsigned short half
        with nogil:
            for place from master <= place < places by masters:
                self.prefetch_place(place + 2 * masters)
                row = self.row_at(place)
                agreed = &self.agreed[place, 0]
                if memcmp(row, agreed, width * sizeof(float)) == 0:
                    continue
                out[written] = place
                halves = halves_of(&out[written])
                halves[(width - 1) | 1] = 0  # An odd width leaves it unused.
                for j in range(width):
                    half = narrowed(row[j] - agreed[j])
                    halves[j] = half
                    row[j] = agreed[j] + widened(half)
                written += self.change_words
        return written

    cdef inline float add_change(self, const uint32_t *change) noexcept nogil:
        """Adds a change to the first row of `scratch`. Returns its squared length."""
        cdef const unsigned short *halves = halves_of(change)
        cdef float *total = &self.scratch[0, 0]
        cdef float *wide = &self.scratch[1, 0]
        cdef Py_ssize_t j
        for j in range(self.width):
            wide[j] = widened(halves[j])
        for j in range(self.width):
            total[j] += wide[j]
        return dot(<vec *>wide, <vec *>wide, self.scratch.shape[1] // LANES)

    def merge(
        self,
        list changes,  # Each replica's, for one master.
        float most_gain,  # The most that a merged change may be, as a multiple of their mean.
        uint32_t[::1] out,  # OUT, changes
    ):
        """Writes one change for each row that any replica changed, and returns their words.

        Changes at right angles are different things learnt, and add up. Equal changes are the same
        thing learnt by each replica, and count once. The factor on their sum that does both is the
        sum of their squared lengths over the squared length of their sum, and at most 1.
        """
        cdef Py_ssize_t replicas = len(changes)
        cdef uint64_t[:, ::1] bounds = np.zeros((2, replicas), np.uint64)
        cdef const uint32_t **cursors = <const uint32_t **>&bounds[0, 0]
        cdef const uint32_t **ends = <const uint32_t **>&bounds[1, 0]
        cdef const uint32_t[::1] words
        cdef Py_ssize_t i, j, count
        for i, words in enumerate(changes):
            require(words.shape[0] % self.change_words == 0, "the changes have another width")
            if words.shape[0]:
                cursors[i] = &words[0]
                ends[i] = cursors[i] + words.shape[0]

        cdef float *total = &self.scratch[0, 0]
        cdef unsigned short *halves
        cdef Py_ssize_t written = 0
        cdef uint32_t place
        cdef float squares, square_of_sum, factor
        while True:
            place = NO_PLACE
            for i in range(replicas):
                if cursors[i] < ends[i]:
                    place = min(place, cursors[i][0])
            if place == NO_PLACE:
                return written
            require(written + self.change_words <= out.shape[0], "out is too short")

            memset(total, 0, self.width * sizeof(float))
            squares = 0
            count = 0
            for i in range(replicas):
                if cursors[i] < ends[i] and cursors[i][0] == place:
                    squares += self.add_change(cursors[i])
                    cursors[i] += self.change_words
                    count += 1
            square_of_sum = dot(<vec *>total, <vec *>total, self.scratch.shape[1] // LANES)
            factor = squares / square_of_sum if square_of_sum > squares else 1
            factor = min(factor, most_gain / count)

            out[written] = place
            halves = halves_of(&out[written])
            halves[(self.width - 1) | 1] = 0
            for j in range(self.width):
                halves[j] = narrowed(factor * total[j])
            written += self.change_words

    def apply(
        self,
        const uint32_t[::1] merged,  # Changes, from one master.
        const uint32_t[::1] sent,  # What this replica gave that master.
    ):
        """Replaces this replica's changes by the merged ones. What it has learnt since is kept."""
        cdef Py_ssize_t words = self.change_words
        require(
            merged.shape[0] % words == 0 and sent.shape[0] % words == 0,
            "the changes have another width",
        )
        cdef Py_ssize_t width = self.width
        cdef Py_ssize_t sent_at = 0
        cdef Py_ssize_t at, j
        cdef const unsigned short *halves
        cdef const unsigned short *sent_halves
        cdef float *row
        cdef float *agreed
        with nogil:
            for at from 0 <= at < merged.shape[0] by words:
                if at + 2 * words < merged.shape[0]:
                    self.prefetch_place(merged[at + 2 * words])
                row = self.row_at(merged[at])
                agreed = &self.agreed[merged[at], 0]
                # The row briefly holds what was learnt since. That is exactly zero if nothing was.
                if sent_at < sent.shape[0] and sent[sent_at] == merged[at]:
                    sent_halves = halves_of(&sent[sent_at])
                    sent_at += words
                    for j in range(width):
                        row[j] -= agreed[j] + widened(sent_halves[j])
                else:
                    for j in range(width):
                        row[j] -= agreed[j]
                halves = halves_of(&merged[at])
                for j in range(width):
                    agreed[j] += widened(halves[j])
                    row[j] += agreed[j]
