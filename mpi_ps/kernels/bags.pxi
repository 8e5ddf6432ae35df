# Trains bags on two tables that the ranks of a node share, and gives the same bits every time.
#
# Work goes in short rounds. Each rank first says which rows it will touch. It updates in place those that no other rank
# touches, and works on its own copy of the rest. The copies' changes are then added to the tables in a fixed order.
# Copies are further rows of the tables, so the training kernel needs only other row numbers.

cdef enum:
    MARK_WORDS = 2048  # Rows are marked by their number modulo 64 times this. A false alarm only costs a copy.

BAG_MARK_WORDS = MARK_WORDS


cdef class BagRounds:
    cdef Gate gate
    cdef Batch batch
    cdef float[:, :, ::1] tables  # [sources or targets, row, column]; after `rows` come each member's copies.
    cdef Py_ssize_t rows, capacity, words
    cdef uint64_t[:, :, ::1] marks  # Shared: [member, table, word].
    cdef int32_t[:, :, :, ::1] copied  # Shared: [member, table, copy, (row, touches)]; the last holds their number.
    cdef uint64_t[:, ::1] contested
    cdef int32_t[:, ::1] copy_of, samples, merging
    cdef int32_t[::1] members, negatives

    def __init__(self, Gate gate, Batch batch, tables, Py_ssize_t rows, marks, copied):
        self.gate, self.batch, self.tables, self.rows, self.marks, self.copied = gate, batch, tables, rows, marks, copied
        self.capacity, self.words = copied.shape[2] - 1, min(<Py_ssize_t>MARK_WORDS, (rows + 63) // 64)
        require(tables.shape[1] == rows + gate.size * self.capacity < 2**31, "the tables need room for the copies")
        require(tables.shape[2] == batch.columns and marks.shape[2] == MARK_WORDS, "the tables have another width")
        self.contested, self.copy_of = np.zeros((2, MARK_WORDS), np.uint64), np.full((2, rows * (gate.size > 1)), -1, np.int32)
        self.merging = np.empty((gate.size * self.capacity + 1, 4), np.int32)

    cdef void mark(self, Py_ssize_t table, const int32_t *rows, Py_ssize_t count, Py_ssize_t stride) noexcept nogil:
        cdef uint64_t *marks = &self.marks[self.gate.index, table, 0]
        cdef Py_ssize_t i
        for i in range(count):
            marks[(rows[i * stride] >> 6) & (MARK_WORDS - 1)] |= 1ULL << (rows[i * stride] & 63)

    cdef void find_contested(self, Py_ssize_t table) noexcept nogil:
        cdef uint64_t *contested = &self.contested[table, 0]
        cdef const uint64_t *marks
        cdef Py_ssize_t member, i
        memset(contested, 0, self.words * sizeof(uint64_t))
        for member in range(self.gate.size):
            marks = &self.marks[member, table, 0]
            for i in range(self.words if member != self.gate.index else 0):
                contested[i] |= marks[i]

    cdef void redirect(self, Py_ssize_t table, int32_t *rows, Py_ssize_t count, Py_ssize_t stride, int32_t touches) noexcept nogil:
        """Gives contested rows the numbers of this rank's copies."""
        cdef const uint64_t *contested = &self.contested[table, 0]
        cdef int32_t *copied = &self.copied[self.gate.index, table, 0, 0]
        cdef int32_t *copy_of = &self.copy_of[table, 0]
        cdef int32_t made = copied[2 * self.capacity], first = self.rows + self.gate.index * self.capacity, row
        cdef Py_ssize_t i
        for i in range(count):
            row = rows[i * stride]
            if contested[(row >> 6) & (MARK_WORDS - 1)] >> (row & 63) & 1:
                if copy_of[row] < 0:
                    copy_of[row], copied[2 * made], copied[2 * made + 1] = made, row, 0
                    made += 1
                copied[2 * copy_of[row] + 1] += touches
                rows[i * stride] = first + copy_of[row]
        copied[2 * self.capacity] = made

    cdef inline vec *row_at(self, Py_ssize_t table, Py_ssize_t row) noexcept nogil:
        return <vec *>&self.tables[table, row, 0]

    cdef void make_copies(self, Py_ssize_t table) noexcept nogil:
        cdef const int32_t *copied = &self.copied[self.gate.index, table, 0, 0]
        cdef Py_ssize_t n = self.batch.work.length, made = copied[2 * self.capacity], i, c
        cdef vec *copy = self.row_at(table, self.rows + self.gate.index * self.capacity)
        cdef const vec *row
        cdef const vec *ahead
        for i in range(made):
            row, ahead = self.row_at(table, copied[2 * i]), self.row_at(table, copied[2 * min(i + 4, made - 1)])
            for c in range(n):
                prefetch_to_read(ahead + c)
                copy[i * n + c] = row[c]
            self.copy_of[table, copied[2 * i]] = -1

    cdef void merge(self, Py_ssize_t table) noexcept nogil:
        """Adds up the changes to the contested rows that this rank owns."""
        cdef Py_ssize_t n = self.batch.work.length, count = 0, turn, member, i, c
        cdef int32_t *copy_of = &self.copy_of[table, 0]
        cdef const int32_t *copied
        cdef int32_t *entry  # The row, its first copy, its copies and their touches.
        cdef int32_t row, copy
        cdef vec *original
        cdef vec *first
        cdef const vec *other
        cdef vec scale
        for turn in range(self.gate.size):
            member = (turn + self.gate.index) % self.gate.size  # Sums gather in this rank's own copy, where it has one.
            copied = &self.copied[member, table, 0, 0]
            for i in range(copied[2 * self.capacity]):
                row, copy = copied[2 * i], self.rows + member * self.capacity + i
                if <uint32_t>row % <uint32_t>self.gate.size != self.gate.index:
                    continue
                if copy_of[row] < 0:
                    entry, copy_of[row] = &self.merging[count, 0], count
                    entry[0], entry[1], entry[2], entry[3] = row, copy, 1, copied[2 * i + 1]
                    count += 1
                    continue
                entry = &self.merging[copy_of[row], 0]
                entry[2], entry[3] = entry[2] + 1, entry[3] + copied[2 * i + 1]
                original, first, other = self.row_at(table, row), self.row_at(table, entry[1]), self.row_at(table, copy)
                for c in range(n):
                    first[c] = first[c] + (other[c] - original[c])
        for i in range(count):
            entry = &self.merging[i, 0]
            # Many changes from one value overshoot when they add up, so a hub gets as little as their mean.
            scale = splat(max(<float>1 / entry[2], min(<float>1, self.batch.work.touch_limit / entry[3])))
            original, first, copy_of[entry[0]] = self.row_at(table, entry[0]), self.row_at(table, entry[1]), -1
            for c in range(n):
                original[c] = original[c] + scale * (first[c] - original[c])

    cdef void take_turns(self, Py_ssize_t count, Py_ssize_t members, Py_ssize_t negatives, int32_t bag_size) noexcept nogil:
        """Agrees with the other ranks on this round's rows."""
        cdef Py_ssize_t table
        for table in range(2):
            memset(&self.marks[self.gate.index, table, 0], 0, self.words * sizeof(uint64_t))
        self.mark(0, &self.members[0], members, 1)
        self.mark(1, &self.samples[0, BAG], count, BAG + 1)
        self.mark(1, &self.negatives[0], negatives, 1)
        self.gate.cross(True)
        for table in range(2):
            self.find_contested(table)
            self.copied[self.gate.index, table, self.capacity, 0] = 0
        self.redirect(0, &self.members[0], members, 1, bag_size)
        self.redirect(1, &self.samples[0, BAG], count, BAG + 1, 1)
        self.redirect(1, &self.negatives[0], negatives, 1, GROUP)
        for table in range(2):
            self.make_copies(table)

    def run(self, const int32_t[::1] members, const int32_t[:, ::1] bags, const uint32_t[:, ::1] alias, uint64_t key,
            const double[::1] rates, bint damped):
        """Collective. Trains this rank's bags, which are in the order of their members, in a round for each rate."""
        require(bags.shape[1] == BAG + 1 and alias.shape[0] == self.rows, "bags or alias has another shape")
        cdef Py_ssize_t rounds = rates.shape[0], most = bags.shape[0] // rounds + 1, k = self.batch.work.k
        cdef Py_ssize_t round_, first, count, groups, low, high, i, j, lane, at, total
        cdef Work *work = &self.batch.work
        cdef double loss = 0
        self.samples, self.members = np.empty((most, BAG + 1), np.int32), np.empty(members.shape[0] + 1, np.int32)
        self.negatives = np.empty((most // GROUP + 1) * k, np.int32)
        if self.gate.size > 1:
            require(self.capacity >= min(self.rows, most + self.negatives.shape[0]), "too many bags for a round")
        work.source, work.target, work.bag, work.fused = self.row_at(0, 0), self.row_at(1, 0), BAG, True
        work.samples, work.members, work.negatives, work.touches = &self.samples[0, 0], &self.members[0], &self.negatives[0], NULL
        if damped:
            work.largest_bag, self.batch.rows = np.max(np.subtract(bags[:, 3], bags[:, 0]), initial=1), 2 * self.tables.shape[1]
            self.batch.make_room_for_touches(1)
        with nogil:
            for round_ in range(rounds):
                first = bags.shape[0] * round_ // rounds
                count = bags.shape[0] * (round_ + 1) // rounds - first
                groups, low, high, total, at = (count + GROUP - 1) // GROUP, members.shape[0] if count else 0, 0, 0, 0
                for i in range(first, first + count):
                    low, high, total = min(low, bags[i, 0]), max(high, bags[i, 3]), total + size_of_bag(&bags[i, 0])
                if self.gate.size > 1 and min(self.rows, high - low) > self.capacity:
                    with gil:
                        raise ValueError("too many members for a round")
                for i in range(low, high):
                    self.members[i - low] = members[i]
                for i in range(groups):  # A group shares its negatives, so it takes bags that lie far apart.
                    for lane from i <= lane < count by groups:
                        for j in range(BAG + 1):
                            self.samples[at, j] = bags[first + lane, j] - low * (j < BAG)
                        at += 1
                for i in range(groups * k):
                    self.negatives[i] = pick(&alias[0, 0], self.rows, random_bits(random_bits(key, round_), i))
                if self.gate.size > 1:
                    self.take_turns(count, high - low, groups * k, max(1, total // max(1, high - low)))
                work.count = count
                loss += self.batch.train_groups(rates[round_], 0)
                if self.gate.size > 1:
                    self.gate.cross(True)
                    self.merge(0)
                    self.merge(1)
            self.gate.cross(True)
        work.count = 0
        return loss
