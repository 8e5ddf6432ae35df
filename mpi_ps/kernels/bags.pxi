# Trains bags on two tables that the ranks of a node share, and gives the same bits every time.
#
# Work goes in short rounds. Each rank first marks the rows that it will use. It updates in place
# those that no other rank marked. The rest are contested, and it trains private copies of them.
# Then each contested row's owner, rank row % ranks, adds the copies' changes in a fixed order.
# Copies are further rows of the tables, so `SampleKernel` needs only other row numbers.
#
#   tables   (TABLES, rows + ranks * capacity, columns)   Shared. The rows, then each rank's copies.
#   marks    (2, ranks, TABLES, MARK_WORDS)               Shared. Bit sets; rounds alternate halves.
#   copied   (ranks, TABLES, capacity + 1, COPY_COLUMNS)  Shared. What each copy is a copy of.
#                                                         The last entry has their number.
#   bags     (bags, BAG_COLUMNS)
#   members  (members,)                                   The source rows that the bags refer to.
#
# A mask named `if_new` has all bits set at the first use of a row, and none after. It stands in for
# a branch that the CPU could not predict. Subtracting it counts the new rows.

cdef enum:
    MARK_WORDS = 2048  # Rows share a mark modulo 64 times this. A false clash only costs a copy.

cdef enum:
    COPY_ROW
    COPY_TOUCHES
    COPY_COLUMNS

cdef enum:  # The columns of `merges`, which has an entry for each contested row of this rank.
    MERGE_ROW
    MERGE_LAST_LINK
    MERGE_COPIES
    MERGE_TOUCHES
    MERGE_COLUMNS

cdef enum:  # The columns of `links`, which chain together the copies of each such row.
    LINK_COPY  # The copy's row in `tables`.
    LINK_PREVIOUS
    LINK_TOUCHES
    LINK_COLUMNS
    LINK_ROW = LINK_PREVIOUS  # Until a link is chained, this column has the original row.

BAG_MARK_WORDS = MARK_WORDS


cdef inline int32_t mark_word(int32_t row) noexcept nogil:
    """Which 64-bit word has a row's mark."""
    return (row >> 6) & (MARK_WORDS - 1)


cdef inline int32_t mark_bit(int32_t row) noexcept nogil:
    """Which bit of that word is the mark."""
    return row & 63


cdef class BagRounds:
    """One rank's part in training bags on shared tables."""

    cdef Gate gate
    cdef SampleKernel kernel
    cdef float[:, :, ::1] tables
    cdef Py_ssize_t rows
    cdef Py_ssize_t capacity  # The most copies that a rank makes in one table.
    cdef Py_ssize_t used_words  # Of MARK_WORDS.
    cdef uint64_t[:, :, :, ::1] marks
    cdef int32_t[:, :, :, ::1] copied
    cdef uint64_t[:, ::1] contested  # (TABLES, MARK_WORDS), all the other ranks' marks
    cdef int32_t[:, ::1] entry_of  # (TABLES, rows), a row's entry in `copied` or `merges`, or -1
    cdef int32_t[:, ::1] merges
    cdef int32_t[:, ::1] links
    cdef int32_t[::1] contested_places  # Scratch space of `redirect`.

    # The round that is laid out.
    cdef int32_t[:, ::1] bags
    cdef int32_t[::1] members
    cdef int32_t[::1] negatives
    cdef Py_ssize_t turn  # The half of `marks` that it uses.
    cdef Py_ssize_t bag_count
    cdef Py_ssize_t member_count
    cdef Py_ssize_t member_uses  # How many bags a member is in, on average.

    def __init__(
        self,
        Gate gate,
        SampleKernel batch,
        tables,  # IN/OUT (TABLES, rows + ranks * capacity, columns), shared
        Py_ssize_t rows,
        marks,  # SCRATCH (2, ranks, TABLES, MARK_WORDS), shared
        copied,  # SCRATCH (ranks, TABLES, capacity + 1, COPY_COLUMNS), shared
    ):
        self.gate = gate
        self.kernel = batch
        self.tables = tables
        self.rows = rows
        self.marks = marks
        self.copied = copied
        self.capacity = copied.shape[2] - 1
        self.used_words = min(<Py_ssize_t>MARK_WORDS, (rows + 63) // 64)
        cdef Py_ssize_t all_copies = gate.size * self.capacity
        require(tables.shape[1] == rows + all_copies < 2**31, "the tables need room for the copies")
        require(
            tables.shape[2] == batch.columns and marks.shape[3] == MARK_WORDS,
            "the tables have another width",
        )
        self.contested = np.zeros((TABLES, MARK_WORDS), np.uint64)
        self.entry_of = np.full((TABLES, rows if gate.size > 1 else 0), -1, np.int32)
        self.merges = np.zeros((all_copies + ROWS_AHEAD + 1, MERGE_COLUMNS), np.int32)
        self.links = np.zeros((len(self.merges), LINK_COLUMNS), np.int32)

    cdef inline vec *row_at(self, Py_ssize_t table, Py_ssize_t row) noexcept nogil:
        return <vec *>&self.tables[table, row, 0]

    cdef void mark(
        self,
        Py_ssize_t table,
        const int32_t *rows,  # (count,), `stride` apart
        Py_ssize_t count,
        Py_ssize_t stride,
    ) noexcept nogil:
        """Tells the other ranks that this one will use these rows."""
        cdef uint64_t *marks = &self.marks[self.turn, self.gate.index, table, 0]
        cdef Py_ssize_t i
        cdef int32_t row
        for i in range(count):
            row = rows[i * stride]
            marks[mark_word(row)] |= 1ULL << mark_bit(row)

    cdef void find_contested(self, Py_ssize_t table) noexcept nogil:
        """Fills `contested` with the union of the other ranks' marks."""
        cdef uint64_t *contested = &self.contested[table, 0]
        cdef const uint64_t *marks
        cdef Py_ssize_t rank, i
        memset(contested, 0, self.used_words * sizeof(uint64_t))
        for rank in range(self.gate.size):
            if rank != self.gate.index:
                marks = &self.marks[self.turn, rank, table, 0]
                for i in range(self.used_words):
                    contested[i] |= marks[i]

    cdef void redirect(
        self,
        Py_ssize_t table,
        int32_t *rows,  # IN/OUT (count,), `stride` apart
        Py_ssize_t count,
        Py_ssize_t stride,
        int32_t touches,  # How many uses each of them stands for.
    ) noexcept nogil:
        """Replaces each contested row by this rank's copy of it, and lists the copy in `copied`."""
        cdef const uint64_t *contested = &self.contested[table, 0]
        cdef int32_t *copied = &self.copied[self.gate.index, table, 0, 0]
        cdef int32_t *entry_of = &self.entry_of[table, 0]
        cdef int32_t *places = &self.contested_places[0]
        cdef int32_t copies = copied[COPY_COLUMNS * self.capacity]
        cdef int32_t first_copy = self.rows + self.gate.index * self.capacity
        cdef int32_t row, copy, if_new
        cdef Py_ssize_t found = 0
        cdef Py_ssize_t i
        for i in range(count):
            row = rows[i * stride]
            places[found] = i * stride
            found += (contested[mark_word(row)] >> mark_bit(row)) & 1
        for i in range(found):
            row = rows[places[i]]
            if_new = entry_of[row] >> 31
            copied[COPY_COLUMNS * copies + COPY_ROW] = row
            copied[COPY_COLUMNS * copies + COPY_TOUCHES] = 0
            copy = (entry_of[row] & ~if_new) | (copies & if_new)
            entry_of[row] = copy
            copied[COPY_COLUMNS * copy + COPY_TOUCHES] += touches
            rows[places[i]] = first_copy + copy
            copies -= if_new
        copied[COPY_COLUMNS * self.capacity] = copies

    cdef void make_copies(self, Py_ssize_t table) noexcept nogil:
        """Copies the values of the rows that `redirect` listed."""
        cdef const int32_t *copied = &self.copied[self.gate.index, table, 0, 0]
        cdef Py_ssize_t vectors = self.kernel.batch.vectors
        cdef Py_ssize_t count = copied[COPY_COLUMNS * self.capacity]
        cdef Py_ssize_t i, c, ahead
        cdef vec *copies = self.row_at(table, self.rows + self.gate.index * self.capacity)
        cdef const vec *row
        cdef const vec *row_ahead
        for i in range(count):
            ahead = min(i + ROWS_AHEAD, count - 1)
            row = self.row_at(table, copied[COPY_COLUMNS * i + COPY_ROW])
            row_ahead = self.row_at(table, copied[COPY_COLUMNS * ahead + COPY_ROW])
            for c in range(vectors):
                prefetch_to_read(row_ahead + c)
                prefetch_to_write(copies + (i + ROWS_AHEAD) * vectors + c)
                copies[i * vectors + c] = row[c]
            self.entry_of[table, copied[COPY_COLUMNS * i + COPY_ROW]] = -1

    cdef Py_ssize_t list_copies(self, Py_ssize_t table) noexcept nogil:
        """Fills `merges` and `links` for this rank's contested rows. Returns their number."""
        cdef Py_ssize_t link_count = 0
        cdef Py_ssize_t row_count = 0
        cdef Py_ssize_t rank, i
        cdef int32_t *entry_of = &self.entry_of[table, 0]
        cdef const int32_t *copied
        cdef int32_t *entry
        cdef int32_t *link
        cdef uint32_t ranks = self.gate.size
        cdef uint64_t by_ranks = reciprocal(ranks)
        cdef uint32_t row, owner
        cdef int32_t if_new
        for rank in range(ranks):
            copied = &self.copied[rank, table, 0, 0]
            for i in range(copied[COPY_COLUMNS * self.capacity]):
                row = copied[COPY_COLUMNS * i + COPY_ROW]
                link = &self.links[link_count, 0]
                link[LINK_COPY] = self.rows + rank * self.capacity + i
                link[LINK_ROW] = row
                link[LINK_TOUCHES] = copied[COPY_COLUMNS * i + COPY_TOUCHES]
                owner = row - quotient(row, by_ranks) * ranks
                link_count += owner == self.gate.index

        for i in range(link_count):
            link = &self.links[i, 0]
            row = link[LINK_ROW]
            if_new = entry_of[row] >> 31
            entry = &self.merges[row_count, 0]  # The next free entry, which only a new row keeps.
            entry[MERGE_ROW] = row
            entry[MERGE_LAST_LINK] = 0
            entry[MERGE_COPIES] = 0
            entry[MERGE_TOUCHES] = 0
            entry_of[row] = (entry_of[row] & ~if_new) | (<int32_t>row_count & if_new)
            row_count -= if_new

            entry = &self.merges[entry_of[row], 0]
            link[LINK_PREVIOUS] = entry[MERGE_LAST_LINK]
            entry[MERGE_LAST_LINK] = i
            entry[MERGE_COPIES] += 1
            entry[MERGE_TOUCHES] += link[LINK_TOUCHES]
        return row_count

    cdef void merge(self, Py_ssize_t table) noexcept nogil:
        """Adds the changes of all their copies to the contested rows that this rank owns."""
        cdef Py_ssize_t vectors = self.kernel.batch.vectors
        cdef Py_ssize_t count = self.list_copies(table)
        cdef Py_ssize_t i, j, c, link
        cdef const int32_t *entry
        cdef const int32_t *ahead
        cdef vec *original
        cdef const vec *copy
        cdef vec *change = self.kernel.bag_changes
        cdef float of_mean, of_limit
        cdef vec scale
        for i in range(count):
            ahead = &self.merges[min(i + ROWS_AHEAD, count - 1), 0]
            original = self.row_at(table, ahead[MERGE_ROW])
            link = ahead[MERGE_LAST_LINK]
            for c in range(vectors):
                prefetch_to_write(original + c)
                change[c] = splat(0)
            for j in range(ahead[MERGE_COPIES]):
                copy = self.row_at(table, self.links[link, LINK_COPY])
                link = self.links[link, LINK_PREVIOUS]
                for c in range(vectors):
                    prefetch_to_read(copy + c)

            entry = &self.merges[i, 0]
            original = self.row_at(table, entry[MERGE_ROW])
            link = entry[MERGE_LAST_LINK]
            self.entry_of[table, entry[MERGE_ROW]] = -1
            for j in range(entry[MERGE_COPIES]):
                copy = self.row_at(table, self.links[link, LINK_COPY])
                link = self.links[link, LINK_PREVIOUS]
                for c in range(vectors):
                    change[c] = change[c] + (copy[c] - original[c])

            # Many changes from one value overshoot when they add up. So the sum is damped as in
            # `damping`, but never below the mean of the copies' changes.
            of_mean = <float>1 / entry[MERGE_COPIES]
            of_limit = min(<float>1, self.kernel.batch.touch_limit / entry[MERGE_TOUCHES])
            scale = splat(max(of_mean, of_limit))
            if is_frozen(&self.kernel.batch.frozen[table], entry[MERGE_ROW]):
                continue
            for c in range(vectors):
                original[c] = original[c] + scale * change[c]

    cdef int lay_out_round(
        self,
        const int32_t *members,  # (members,), of all rounds
        const int32_t *bags,  # (count, BAG_COLUMNS), of this round
        Py_ssize_t count,
        const uint32_t *alias,  # (rows, ALIAS_COLUMNS)
        uint64_t key,
    ) except -1 nogil:
        """Copies a round's bags and members, draws its negatives, and marks the rows of all."""
        cdef Py_ssize_t groups = groups_of(count)
        cdef Py_ssize_t negatives = groups * self.kernel.batch.k
        cdef Py_ssize_t low = 2**31 if count else 0  # The round uses members[low:high].
        cdef Py_ssize_t high = 0
        cdef Py_ssize_t uses = 0
        cdef Py_ssize_t i, group, column, table
        cdef const int32_t *bag
        cdef int32_t *out = &self.bags[0, 0]
        cdef uint64_t *marks
        for i in range(count):
            bag = bags + i * BAG_COLUMNS
            low = min(low, bag[BAG_START])
            high = max(high, bag[BAG_STOP])
            uses += size_of_bag(bag)
        if self.gate.size > 1 and min(self.rows, high - low) > self.capacity:
            with gil:
                raise ValueError("too many members for a round")
        self.bag_count = count
        self.member_count = high - low
        self.member_uses = max(1, uses // max(1, high - low))
        memcpy(&self.members[0], members + low, self.member_count * sizeof(int32_t))

        # A group shares its negatives, so it takes bags that lie far apart.
        for group in range(groups):
            for i from group <= i < count by groups:
                bag = bags + i * BAG_COLUMNS
                for column in range(BAG_TARGET):
                    out[column] = bag[column] - low
                out[BAG_TARGET] = bag[BAG_TARGET]
                out += BAG_COLUMNS
        for i in range(negatives):
            self.negatives[i] = pick(alias, self.rows, random_bits(key, i))

        if self.gate.size > 1:
            self.turn = 1 - self.turn
            for table in range(TABLES):
                marks = &self.marks[self.turn, self.gate.index, table, 0]
                memset(marks, 0, self.used_words * sizeof(uint64_t))
            self.mark(SOURCE_TABLE, &self.members[0], self.member_count, 1)
            self.mark(TARGET_TABLE, &self.bags[0, BAG_TARGET], count, BAG_COLUMNS)
            self.mark(TARGET_TABLE, &self.negatives[0], negatives, 1)
        return 0

    cdef void copy_contested(self) noexcept nogil:
        """Copies the round's contested rows, and points its bags and negatives at the copies."""
        cdef Py_ssize_t negatives = groups_of(self.bag_count) * self.kernel.batch.k
        cdef Py_ssize_t table
        for table in range(TABLES):
            self.find_contested(table)
            self.copied[self.gate.index, table, self.capacity, 0] = 0  # The number of copies.
        self.redirect(SOURCE_TABLE, &self.members[0], self.member_count, 1, self.member_uses)
        self.redirect(TARGET_TABLE, &self.bags[0, BAG_TARGET], self.bag_count, BAG_COLUMNS, 1)
        self.redirect(TARGET_TABLE, &self.negatives[0], negatives, 1, GROUP)
        for table in range(TABLES):
            self.make_copies(table)

    def run(
        self,
        const int32_t[::1] members,  # (members,)
        const int32_t[:, ::1] bags,  # (bags, BAG_COLUMNS), in the order of their members
        const uint32_t[:, ::1] alias,  # (rows, ALIAS_COLUMNS), from which negatives are drawn
        uint64_t key,
        const double[::1] rates,  # (rounds,)
        bint damped,
    ):
        """Collective. Trains this rank's bags, an equal share in each round. Returns their loss."""
        require(
            bags.shape[1] == BAG_COLUMNS and alias.shape[0] == self.rows,
            "bags or alias has another shape",
        )
        cdef Py_ssize_t rounds = rates.shape[0]
        cdef Py_ssize_t most_bags = bags.shape[0] // rounds + 1
        cdef Py_ssize_t most_negatives = (most_bags // GROUP + 1) * self.kernel.batch.k
        self.bags = np.empty((most_bags, BAG_COLUMNS), np.int32)
        self.members = np.empty(members.shape[0] + 1, np.int32)
        self.negatives = np.empty(most_negatives, np.int32)
        longest = max(len(self.members), most_bags, most_negatives)
        self.contested_places = np.empty(longest + 1, np.int32)
        if self.gate.size > 1:
            require(
                self.capacity >= min(self.rows, most_bags + most_negatives),
                "too many bags for a round",
            )

        cdef SampleBatch *batch = &self.kernel.batch
        batch.source = self.row_at(SOURCE_TABLE, 0)
        batch.target = self.row_at(TARGET_TABLE, 0)
        batch.target_column = BAG_TARGET
        batch.fused = True
        batch.samples = &self.bags[0, 0]
        batch.members = &self.members[0]
        batch.negatives = &self.negatives[0]
        batch.touches = NULL
        if damped:
            lengths = np.subtract(bags[:, BAG_STOP], bags[:, BAG_START])
            batch.largest_bag = np.max(lengths, initial=1)
            self.kernel.rows = TABLES * self.tables.shape[1]
            self.kernel.make_room_for_touches(1)

        cdef const int32_t *all_members = &members[0] if members.shape[0] else NULL
        cdef const int32_t *all_bags = &bags[0, 0] if bags.shape[0] else NULL
        cdef Py_ssize_t round_, first, stop
        cdef double loss = 0
        with nogil:
            # A round is laid out while the other ranks finish the one before, which is then merged.
            for round_ in range(rounds + 1):
                if round_ < rounds:
                    first = bags.shape[0] * round_ // rounds
                    stop = bags.shape[0] * (round_ + 1) // rounds
                    self.lay_out_round(
                        all_members,
                        all_bags + first * BAG_COLUMNS,
                        stop - first,
                        &alias[0, 0],
                        random_bits(key, round_),
                    )
                if round_ and self.gate.size > 1:
                    self.gate.wait(True)
                    self.merge(SOURCE_TABLE)
                    self.merge(TARGET_TABLE)
                self.gate.cross()
                if round_ < rounds:
                    if self.gate.size > 1:
                        self.copy_contested()
                    batch.count = self.bag_count
                    loss += self.kernel.train_groups(rates[round_], 0)
                    self.gate.announce()
        batch.count = 0
        return loss
