# Trains bags on two tables that the ranks of a node share, and gives the same bits every time.
#
# Work goes in short rounds. Each rank first says which rows it will touch. It updates in place those that no other rank
# touches, and works on its own copy of the rest. The copies' changes are then added to the tables in a fixed order.
# Copies are further rows of the tables, so the training kernel needs only other row numbers.

cdef enum:
    MARK_WORDS = 2048  # Rows are marked by their number modulo 64 times this. A false alarm only costs a copy.
    ROWS_AHEAD = 6

BAG_MARK_WORDS = MARK_WORDS


cdef class BagRounds:
    cdef Gate gate
    cdef Batch batch
    cdef float[:, :, ::1] tables  # [sources or targets, row, column]; after `rows` come each member's copies.
    cdef Py_ssize_t rows, capacity, words
    cdef uint64_t[:, :, :, ::1] marks  # Shared: [turn, member, table, word].
    cdef int32_t[:, :, :, ::1] copied  # Shared: [member, table, copy, (row, touches)]; the last holds their number.
    cdef uint64_t[:, ::1] contested
    cdef int32_t[:, ::1] copy_of, samples, merging
    cdef int32_t[::1] members, negatives, chosen
    cdef int32_t[:, ::1] links
    cdef Py_ssize_t turn, count, reach, bag_size  # Of the round that is ready: its bags, their members, and how often each is used.

    def __init__(self, Gate gate, Batch batch, tables, Py_ssize_t rows, marks, copied):
        self.gate, self.batch, self.tables, self.rows, self.marks, self.copied = gate, batch, tables, rows, marks, copied
        self.capacity, self.words = copied.shape[2] - 1, min(<Py_ssize_t>MARK_WORDS, (rows + 63) // 64)
        require(tables.shape[1] == rows + gate.size * self.capacity < 2**31, "the tables need room for the copies")
        require(tables.shape[2] == batch.columns and marks.shape[3] == MARK_WORDS, "the tables have another width")
        self.contested, self.copy_of = np.zeros((2, MARK_WORDS), np.uint64), np.full((2, rows * (gate.size > 1)), -1, np.int32)
        self.merging = np.zeros((gate.size * self.capacity + ROWS_AHEAD + 1, 4), np.int32)
        self.links = np.zeros((len(self.merging), 3), np.int32)

    cdef void mark(self, Py_ssize_t table, const int32_t *rows, Py_ssize_t count, Py_ssize_t stride) noexcept nogil:
        cdef uint64_t *marks = &self.marks[self.turn, self.gate.index, table, 0]
        cdef Py_ssize_t i
        for i in range(count):
            marks[(rows[i * stride] >> 6) & (MARK_WORDS - 1)] |= 1ULL << (rows[i * stride] & 63)

    cdef void find_contested(self, Py_ssize_t table) noexcept nogil:
        cdef uint64_t *contested = &self.contested[table, 0]
        cdef const uint64_t *marks
        cdef Py_ssize_t member, i
        memset(contested, 0, self.words * sizeof(uint64_t))
        for member in range(self.gate.size):
            marks = &self.marks[self.turn, member, table, 0]
            for i in range(self.words if member != self.gate.index else 0):
                contested[i] |= marks[i]

    cdef void redirect(self, Py_ssize_t table, int32_t *rows, Py_ssize_t count, Py_ssize_t stride, int32_t touches) noexcept nogil:
        """Gives contested rows the numbers of this rank's copies."""
        cdef const uint64_t *contested = &self.contested[table, 0]
        cdef int32_t *copied = &self.copied[self.gate.index, table, 0, 0]
        cdef int32_t *copy_of = &self.copy_of[table, 0]
        cdef int32_t *chosen = &self.chosen[0]
        cdef int32_t made = copied[2 * self.capacity], first = self.rows + self.gate.index * self.capacity, row, copy, fresh
        cdef Py_ssize_t i, found = 0
        for i in range(count):  # Arithmetic, here and below, where a branch would be a coin toss.
            row, chosen[found] = rows[i * stride], i * stride
            found += contested[(row >> 6) & (MARK_WORDS - 1)] >> (row & 63) & 1
        for i in range(found):
            row = rows[chosen[i]]
            fresh = copy_of[row] >> 31
            copied[2 * made], copied[2 * made + 1] = row, 0
            copy_of[row] = copy = (copy_of[row] & ~fresh) | (made & fresh)
            copied[2 * copy + 1] += touches
            rows[chosen[i]], made = first + copy, made - fresh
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
            row, ahead = self.row_at(table, copied[2 * i]), self.row_at(table, copied[2 * min(i + ROWS_AHEAD, made - 1)])
            for c in range(n):
                prefetch_to_read(ahead + c)
                prefetch_to_own(copy + (i + ROWS_AHEAD) * n + c)
                copy[i * n + c] = row[c]
            self.copy_of[table, copied[2 * i]] = -1

    cdef Py_ssize_t list_copies(self, Py_ssize_t table) noexcept nogil:
        """Fills `merging` with each contested row that this rank owns: (row, its last link, copies, touches).

        A link is (copy, the link before, touches). Returns the number of rows.
        """
        cdef Py_ssize_t links = 0, count = 0, member, i
        cdef int32_t *copy_of = &self.copy_of[table, 0]
        cdef const int32_t *copied
        cdef int32_t *entry
        cdef int32_t *link
        cdef uint32_t size = self.gate.size, row
        cdef uint64_t by_size = reciprocal(size)
        cdef int32_t fresh
        for member in range(size):
            copied = &self.copied[member, table, 0, 0]
            for i in range(copied[2 * self.capacity]):
                row, link = copied[2 * i], &self.links[links, 0]
                link[0], link[1], link[2] = self.rows + member * self.capacity + i, row, copied[2 * i + 1]
                links += row - quotient(row, by_size) * size == self.gate.index
        for i in range(links):
            link, entry = &self.links[i, 0], &self.merging[count, 0]
            row = link[1]
            fresh = copy_of[row] >> 31
            entry[0], entry[1], entry[2], entry[3] = row, 0, 0, 0
            copy_of[row] = (copy_of[row] & ~fresh) | (<int32_t>count & fresh)
            entry, count = &self.merging[copy_of[row], 0], count - fresh
            link[1], entry[1], entry[2], entry[3] = entry[1], i, entry[2] + 1, entry[3] + link[2]
        return count

    cdef void merge(self, Py_ssize_t table) noexcept nogil:
        """Adds up the changes to the contested rows that this rank owns."""
        cdef Py_ssize_t n = self.batch.work.length, count = self.list_copies(table), i, j, c, link
        cdef const int32_t *entry
        cdef const int32_t *ahead
        cdef vec *original
        cdef const vec *copy
        cdef vec *change = self.batch.bag_changes
        cdef vec scale
        for i in range(count):
            entry, ahead = &self.merging[i, 0], &self.merging[min(i + ROWS_AHEAD, count - 1), 0]
            original, link = self.row_at(table, ahead[0]), ahead[1]
            for c in range(n):
                prefetch_to_own(original + c)
                change[c] = splat(0)
            for j in range(ahead[2]):
                copy, link = self.row_at(table, self.links[link, 0]), self.links[link, 1]
                for c in range(n):
                    prefetch_to_read(copy + c)
            original, link, self.copy_of[table, entry[0]] = self.row_at(table, entry[0]), entry[1], -1
            for j in range(entry[2]):
                copy, link = self.row_at(table, self.links[link, 0]), self.links[link, 1]
                for c in range(n):
                    change[c] = change[c] + (copy[c] - original[c])
            # Many changes from one value overshoot when they add up, so a hub gets as little as their mean.
            scale = splat(max(<float>1 / entry[2], min(<float>1, self.batch.work.touch_limit / entry[3])))
            if is_frozen(&self.batch.work.frozen[table], entry[0]):
                continue
            for c in range(n):
                original[c] = original[c] + scale * change[c]

    cdef int get_ready(self, const int32_t *members, const int32_t *bags, Py_ssize_t count, const uint32_t *alias,
                       uint64_t key) except -1 nogil:
        """Lays out a round's bags and negatives, and says which rows they touch."""
        cdef Py_ssize_t groups = (count + GROUP - 1) // GROUP, negatives = groups * self.batch.work.k
        cdef Py_ssize_t low = 2**31 if count else 0, high = 0, total = 0, i, j, lane
        cdef const int32_t *bag
        cdef int32_t *sample = &self.samples[0, 0]
        for i in range(count):
            bag = bags + i * (BAG + 1)
            low, high, total = min(low, bag[0]), max(high, bag[3]), total + size_of_bag(bag)
        if self.gate.size > 1 and min(self.rows, high - low) > self.capacity:
            with gil:
                raise ValueError("too many members for a round")
        self.count, self.reach, self.bag_size = count, high - low, max(1, total // max(1, high - low))
        memcpy(&self.members[0], members + low, self.reach * sizeof(int32_t))
        for i in range(groups):  # A group shares its negatives, so it takes bags that lie far apart.
            for lane from i <= lane < count by groups:
                for j in range(BAG + 1):
                    sample[j] = bags[lane * (BAG + 1) + j] - low * (j < BAG)
                sample += BAG + 1
        for i in range(negatives):
            self.negatives[i] = pick(alias, self.rows, random_bits(key, i))
        if self.gate.size > 1:
            self.turn = 1 - self.turn
            for i in range(2):
                memset(&self.marks[self.turn, self.gate.index, i, 0], 0, self.words * sizeof(uint64_t))
            self.mark(0, &self.members[0], self.reach, 1)
            self.mark(1, &self.samples[0, BAG], count, BAG + 1)
            self.mark(1, &self.negatives[0], negatives, 1)
        return 0

    cdef void copy_contested(self) noexcept nogil:
        cdef Py_ssize_t table
        for table in range(2):
            self.find_contested(table)
            self.copied[self.gate.index, table, self.capacity, 0] = 0
        self.redirect(0, &self.members[0], self.reach, 1, self.bag_size)
        self.redirect(1, &self.samples[0, BAG], self.count, BAG + 1, 1)
        self.redirect(1, &self.negatives[0], (self.count + GROUP - 1) // GROUP * self.batch.work.k, 1, GROUP)
        for table in range(2):
            self.make_copies(table)

    def run(self, const int32_t[::1] members, const int32_t[:, ::1] bags, const uint32_t[:, ::1] alias, uint64_t key,
            const double[::1] rates, bint damped):
        """Collective. Trains this rank's bags, which are in the order of their members, in a round for each rate."""
        require(bags.shape[1] == BAG + 1 and alias.shape[0] == self.rows, "bags or alias has another shape")
        cdef Py_ssize_t rounds = rates.shape[0], most = bags.shape[0] // rounds + 1, k = self.batch.work.k
        cdef Py_ssize_t round_, first
        cdef const int32_t *all_members = &members[0] if members.shape[0] else NULL
        cdef const int32_t *all_bags = &bags[0, 0] if bags.shape[0] else NULL
        cdef Work *work = &self.batch.work
        cdef double loss = 0
        self.samples, self.members = np.empty((most, BAG + 1), np.int32), np.empty(members.shape[0] + 1, np.int32)
        self.negatives = np.empty((most // GROUP + 1) * k, np.int32)
        self.chosen = np.empty(max(len(self.members), most, len(self.negatives)) + 1, np.int32)
        if self.gate.size > 1:
            require(self.capacity >= min(self.rows, most + self.negatives.shape[0]), "too many bags for a round")
        work.source, work.target, work.bag, work.fused = self.row_at(0, 0), self.row_at(1, 0), BAG, True
        work.samples, work.members, work.negatives, work.touches = &self.samples[0, 0], &self.members[0], &self.negatives[0], NULL
        if damped:
            work.largest_bag, self.batch.rows = np.max(np.subtract(bags[:, 3], bags[:, 0]), initial=1), 2 * self.tables.shape[1]
            self.batch.make_room_for_touches(1)
        with nogil:
            for round_ in range(rounds + 1):  # The next round is laid out while the others finish the last.
                if round_ < rounds:
                    first = bags.shape[0] * round_ // rounds
                    self.get_ready(all_members, all_bags + first * (BAG + 1), bags.shape[0] * (round_ + 1) // rounds - first,
                                   &alias[0, 0], random_bits(key, round_))
                if round_ and self.gate.size > 1:
                    self.gate.meet(True)
                    self.merge(0)
                    self.merge(1)
                self.gate.cross()
                if round_ < rounds:
                    if self.gate.size > 1:
                        self.copy_contested()
                    work.count = self.count
                    loss += self.batch.train_groups(rates[round_], 0)
                    self.gate.announce()
        work.count = 0
        return loss
