# Character n-grams, and word vectors that are the mean of some rows: word i has members[starts[i]:starts[i + 1]].

cdef enum:
    MEMBERS_AHEAD = 8
    SAMPLED_CHANGES = 1024


def hash_ngrams(const uint8_t[::1] names, int shortest, int longest, uint32_t buckets):
    """The buckets of the n-grams of each `<name>`, and where each name's start. A newline ends a name.

    The hash is fastText's: 32-bit FNV-1a, over bytes that are taken as signed.
    """
    cdef Py_ssize_t size = names.shape[0], words = np.count_nonzero(np.asarray(names) == 10), first = 0, count = 0, word, end, i, j, n
    result, offsets = np.empty((size + words) * (longest - shortest + 1), np.int32), np.zeros(words + 1, np.int64)
    cdef int32_t[::1] out = result
    cdef int64_t[::1] starts = offsets
    cdef uint32_t code
    cdef uint8_t byte
    with nogil:
        for word in range(words):
            end = first
            while names[end] != 10:
                end += 1
            for i in range(first - 1, end + 1):  # The two brackets stand before `first` and at `end`.
                if first <= i < end and names[i] & 0xC0 == 0x80:
                    continue
                code, n = 2166136261U, 0
                for j in range(i, end + 1):
                    byte = 60 if j < first else 62 if j == end else names[j]
                    code = (code ^ <uint32_t><int32_t><signed char>byte) * 16777619U
                    if j + 1 < end and names[j + 1] & 0xC0 == 0x80:
                        continue
                    n += 1
                    if n >= shortest and not (n == 1 and (i < first or j == end)):
                        out[count], count = code % buckets, count + 1
                    if n == longest:
                        break
            starts[word + 1], first = count, end + 1
    return result[:count], offsets


cdef void find_main_direction(const vec *rows, Py_ssize_t count, Py_ssize_t n, vec *unit, vec *total) noexcept nogil:
    """By power iteration on a sample of the rows, from their sum."""
    cdef Py_ssize_t stride = count // SAMPLED_CHANGES + 1, turn, i, c
    cdef vec factor
    for turn in range(4):
        memset(total, 0, n * sizeof(vec))
        for i from 0 <= i < count by stride:
            factor = splat(dot(rows + i * n, unit, n) if turn else 1)
            for c in range(n):
                total[c] = total[c] + factor * rows[i * n + c]
        factor = splat(1 / sqrt(dot(total, total, n) + 1e-36))
        for c in range(n):
            unit[c] = total[c] * factor


cdef class Members:
    cdef float[:, ::1] table
    cdef const int64_t[::1] starts
    cdef const int32_t[::1] members
    cdef int32_t[::1] listed
    cdef float[::1] total, direction
    cdef float[:, ::1] loads

    def __init__(self, table, starts, members):
        require(table.shape[1] % ROW_MULTIPLE == 0 and np.max(members, initial=0) < len(table), "the table has another shape")
        self.table, self.starts, self.members, self.listed = table, starts, members, np.zeros(0, np.int32)
        self.loads, (self.total, self.direction) = np.zeros((len(table), 2), np.float32), np.zeros((2, table.shape[1]), np.float32)

    cdef int list_members(self, const int64_t[::1] words) except -1:
        """End to end, so that they can be fetched ahead."""
        cdef Py_ssize_t i, count = MEMBERS_AHEAD, size
        for i in range(words.shape[0]):
            count += self.starts[words[i] + 1] - self.starts[words[i]]
        if count > self.listed.shape[0]:
            self.listed = np.zeros(2 * count, np.int32)
        count = 0
        for i in range(words.shape[0]):
            size = self.starts[words[i] + 1] - self.starts[words[i]]
            if size:
                memcpy(&self.listed[count], &self.members[self.starts[words[i]]], size * sizeof(int32_t))
            count += size
        return 0

    def compose(self, const int64_t[::1] words, float[:, :] out, const int64_t[::1] places, Py_ssize_t first_column):
        """Writes some columns of each word's mean to its place in `out`."""
        require(places.shape[0] == words.shape[0] and first_column + out.shape[1] <= self.table.shape[1], "out has another shape")
        require(out.shape[1] < 2 or out.strides[1] == sizeof(float), "rows must be contiguous")
        self.list_members(words)
        cdef Py_ssize_t n = self.table.shape[1] // LANES, i, j, c, size
        cdef const int32_t *listed = &self.listed[0]
        cdef const vec *table = <const vec *>&self.table[0, 0]
        cdef vec *total = <vec *>&self.total[0]
        cdef vec part
        with nogil:
            for i in range(words.shape[0]):
                size = self.starts[words[i] + 1] - self.starts[words[i]]
                memset(total, 0, n * sizeof(vec))
                for j in range(size):
                    for c in range(n):
                        prefetch_to_read(table + listed[j + MEMBERS_AHEAD] * n + c)
                        total[c] = total[c] + table[listed[j] * n + c]
                part, listed = splat(<float>1 / size), listed + size
                for c in range(n):
                    total[c] = total[c] * part
                memcpy(&out[places[i], 0], &self.total[first_column], out.shape[1] * sizeof(float))

    def spread(self, const int64_t[::1] words, const float[:, ::1] changes, const float[::1] paces, float limit_along, float limit_across):
        """Adds each word's change to all of its members, times their paces.

        The parts along the changes' main direction and across it are limited apart: where their lengths add up to more than the limit
        for a row, it gets so much less.
        """
        require(changes.shape[1] == self.table.shape[1] and changes.shape[0] >= words.shape[0], "a change for each word")
        require(paces.shape[0] == self.table.shape[0], "a pace for each row")
        self.list_members(words)
        cdef Py_ssize_t n = self.table.shape[1] // LANES, i, j, c, at = 0
        cdef const int32_t *listed = &self.listed[0]
        cdef vec *table = <vec *>&self.table[0, 0]
        cdef vec *unit = <vec *>&self.direction[0]
        cdef const vec *change
        cdef vec *row
        cdef float *loads = &self.loads[0, 0]
        cdef float along, across, scale
        cdef vec of_change, of_unit
        with nogil:
            if words.shape[0]:
                find_main_direction(<const vec *>&changes[0, 0], words.shape[0], n, unit, <vec *>&self.total[0])
            for i in range(words.shape[0]):
                change = <const vec *>&changes[i, 0]
                along = dot(change, unit, n)
                across = sqrt(max(<float>0, dot(change, change, n) - along * along))
                for j in range(self.starts[words[i] + 1] - self.starts[words[i]]):
                    loads[2 * listed[at]] += max(along, -along)
                    loads[2 * listed[at] + 1] += across
                    at += 1
            at = 0
            for i in range(words.shape[0]):
                change = <const vec *>&changes[i, 0]
                along = dot(change, unit, n)
                for j in range(self.starts[words[i] + 1] - self.starts[words[i]]):
                    row, scale = table + listed[at] * n, limit_across / max(limit_across, loads[2 * listed[at] + 1])
                    of_change = splat(paces[listed[at]] * scale)
                    of_unit = splat(paces[listed[at]] * along * (limit_along / max(limit_along, loads[2 * listed[at]]) - scale))
                    for c in range(n):
                        prefetch_to_own(table + listed[at + MEMBERS_AHEAD] * n + c)
                        row[c] = row[c] + of_change * change[c] + of_unit * unit[c]
                    at += 1
            for i in range(at):
                loads[2 * listed[i]] = loads[2 * listed[i] + 1] = 0


def subtract_from_rows(const float[:, :] rows, const int64_t[::1] places, float[:, :] out, const int64_t[::1] slots):
    """out[slots] = rows[places] - out[slots]"""
    require(rows.shape[1] == out.shape[1] and places.shape[0] == slots.shape[0], "the two have other shapes")
    require(out.shape[1] < 2 or out.strides[1] == rows.strides[1] == sizeof(float), "rows must be contiguous")
    cdef Py_ssize_t i, j, width = out.shape[1]
    cdef const float *row
    cdef float *target
    with nogil:
        for i in range(places.shape[0]):
            row, target = &rows[places[i], 0], &out[slots[i], 0]
            for j in range(width):
                target[j] = row[j] - target[j]
