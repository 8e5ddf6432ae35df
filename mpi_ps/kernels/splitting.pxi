# Splits bags (entries.pxi) among destinations, and adds up what those answer.
#
# A destination gets a smaller bag, a part, for each bag that it has entries of. It answers with a
# record of sums for each part. So no work or message grows with the bags of which it has nothing.
#
# Row r is in the stripe r % stripes, and each stripe has a destination. There the row becomes
# place * place_step + r // stripes * row_step, where `place` is the stripe's.
#
#   bag_of  (parts,)  The bag that each part came from.

cdef enum:
    ENTRIES_IN_CHUNK = 1024  # The passes over so many work in the first-level cache.
    DESTINATION_BITS = 14  # A stripe's code is its destination, and above that its place.
    # For up to so many destinations, filtering vectors once for each beats dealing single entries.
    MOST_FILTERED = 8

cdef enum:  # An entry's columns while it is split.
    PILED_ROW
    PILED_BAG  # Counted from 1.
    PILED_VALUE
    PILED_COLUMNS


@cython.final
cdef class Splitter:
    cdef uint32_t stripes
    cdef uint32_t multiplier  # r // stripes is r * multiplier >> shift.
    cdef uint32_t shift
    cdef uint32_t place_step
    cdef uint32_t row_step
    cdef Py_ssize_t destinations
    # By 2 * stripe + whether an entry starts a bag: that flag in the upper half, and the code.
    cdef const uint64_t[::1] codes

    cdef uint32_t[:, ::1] chunk  # (PILED_COLUMNS, ENTRIES_IN_CHUNK)
    cdef uint32_t[::1] chunk_keys  # (ENTRIES_IN_CHUNK,), places in `codes`, and then destinations
    cdef uint64_t[::1] chunk_codes  # (ENTRIES_IN_CHUNK,), with the bag in the upper half
    cdef uint32_t[:, ::1] piles  # (PILED_COLUMNS, destinations * capacity and more)
    cdef Py_ssize_t capacity  # Of one destination's pile.
    cdef int64_t[::1] cursors  # (destinations,), the place in `piles` of each one's next entry

    def __init__(
        self,
        destination_of,  # (stripes,)
        place_of,  # (stripes,)
        Py_ssize_t destinations,
        uint32_t place_step,
        uint32_t row_step,
    ):
        require(
            0 <= destination_of.min() <= destination_of.max() < destinations
            and destinations <= 1 << DESTINATION_BITS
            and place_of.max() < 1 << (32 - DESTINATION_BITS),
            "each stripe needs a destination and a place",
        )
        self.stripes = len(destination_of)
        shift = 31 + (int(self.stripes) - 1).bit_length()
        self.shift = shift
        self.multiplier = -(-(1 << shift) // int(self.stripes))  # Exact for rows of 31 bits.
        self.place_step = place_step
        self.row_step = row_step
        self.destinations = destinations
        codes = destination_of + (place_of << <int>DESTINATION_BITS)
        self.codes = np.add.outer(codes, [0, 1 << 32]).astype(np.uint64).ravel()

        self.chunk = np.empty((PILED_COLUMNS, ENTRIES_IN_CHUNK), np.uint32)
        self.chunk_keys = np.empty(ENTRIES_IN_CHUNK, np.uint32)
        self.chunk_codes = np.empty(ENTRIES_IN_CHUNK, np.uint64)
        self.piles = np.empty((PILED_COLUMNS, 0), np.uint32)
        self.cursors = np.zeros(destinations, np.int64)

    cdef inline uint32_t look_up(
        self,
        const uint32_t *words,  # (count, stride)
        Py_ssize_t count,
        Py_ssize_t stride,
        uint32_t bags,  # That have started before these entries.
    ) noexcept nogil:
        """Fills `chunk`, and `chunk_keys` with destinations. Returns the bags that have started.

        Only the middle loop takes an entry at a time, so all that can be is done in the others.
        """
        cdef uint32_t *rows = &self.chunk[PILED_ROW, 0]
        cdef uint32_t *bag_numbers = &self.chunk[PILED_BAG, 0]
        cdef uint32_t *values = &self.chunk[PILED_VALUE, 0]
        cdef uint32_t *keys = &self.chunk_keys[0]
        cdef uint64_t *found = &self.chunk_codes[0]
        cdef const uint64_t *codes = &self.codes[0]
        cdef uint32_t stripes = self.stripes
        cdef uint32_t multiplier = self.multiplier
        cdef uint32_t shift = self.shift
        cdef uint32_t place_step = self.place_step
        cdef uint32_t row_step = self.row_step
        cdef uint64_t code = <uint64_t>bags << 32
        cdef uint32_t row, within
        cdef Py_ssize_t i
        for i in range(count):
            row = words[i * stride] & ROW_BITS
            within = <uint64_t>row * multiplier >> shift
            keys[i] = 2 * (row - within * stripes) + (words[i * stride] >> FIRST_SHIFT)
            rows[i] = within * row_step
            if stride == 2:
                values[i] = words[2 * i + 1]
        for i in range(count):
            code = (code & 0xFFFFFFFF00000000ULL) + codes[keys[i]]
            found[i] = code
        for i in range(count):
            bag_numbers[i] = found[i] >> 32
            keys[i] = <uint32_t>found[i] & ((1 << DESTINATION_BITS) - 1)
            rows[i] += (<uint32_t>found[i] >> DESTINATION_BITS) * place_step
        return code >> 32

    cdef void filter_chunk(self, Py_ssize_t count, Py_ssize_t columns) noexcept nogil:
        cdef const uint32_t *keys = &self.chunk_keys[0]
        cdef Py_ssize_t kept = 0
        cdef Py_ssize_t destination, column
        cdef uint32_t *pile
        for destination in range(self.destinations):
            for column in range(columns):
                pile = &self.piles[column, self.cursors[destination]]
                kept = keep_where(pile, &self.chunk[column, 0], keys, destination, count)
            self.cursors[destination] += kept

    cdef void deal_chunk(self, Py_ssize_t count, Py_ssize_t columns) noexcept nogil:
        cdef const uint32_t *keys = &self.chunk_keys[0]
        cdef uint64_t *places = &self.chunk_codes[0]
        cdef int64_t *cursors = &self.cursors[0]
        cdef const uint32_t *source
        cdef uint32_t *piles
        cdef Py_ssize_t i, column
        for i in range(count):
            places[i] = cursors[keys[i]]
            cursors[keys[i]] = places[i] + 1
        for column in range(columns):
            source = &self.chunk[column, 0]
            piles = &self.piles[column, 0]
            for i in range(count):
                piles[places[i]] = source[i]

    cdef Py_ssize_t pile_up(self, Entries entries) noexcept nogil:
        """Returns the size of the fullest pile. One that is too full runs into the next."""
        cdef Py_ssize_t columns = PILED_VALUE + entries.stride - 1
        cdef bint filters = self.destinations <= min(<Py_ssize_t>MOST_FILTERED, LANES // 2)
        cdef Py_ssize_t fullest = 0
        cdef uint32_t bags = 0
        cdef Py_ssize_t i, first, count
        for i in range(self.destinations):
            self.cursors[i] = i * self.capacity
        for first from 0 <= first < entries.count by ENTRIES_IN_CHUNK:
            count = min(<Py_ssize_t>ENTRIES_IN_CHUNK, entries.count - first)
            if entries.stride == 1:  # With a constant, the compiler makes simpler loops.
                bags = self.look_up(entries.words + first, count, 1, bags)
            else:
                bags = self.look_up(entries.words + 2 * first, count, 2, bags)
            if filters:
                self.filter_chunk(count, columns)
            else:
                self.deal_chunk(count, columns)
        for i in range(self.destinations):
            fullest = max(fullest, self.cursors[i] - i * self.capacity)
        return fullest

    cdef int make_piles(self, Entries entries) except -1:
        """The piles grow until they hold the entries, and the line that `keep_where` may spoil."""
        cdef Py_ssize_t needed, fullest
        while True:
            needed = self.destinations * self.capacity + entries.count + LINE_FLOATS
            if needed > self.piles.shape[1]:
                self.piles = np.empty((PILED_COLUMNS, odd_lines(needed * 5 // 4)), np.uint32)
            with nogil:
                fullest = self.pile_up(entries)
            if fullest + LINE_FLOATS <= self.capacity:
                return 0
            self.capacity = odd_lines(fullest * 5 // 4 + LINE_FLOATS)

    cdef inline Py_ssize_t to_parts(
        self,
        Py_ssize_t first,
        Py_ssize_t count,  # At most ENTRIES_IN_CHUNK.
        Py_ssize_t stride,
        uint32_t bag_before,
        uint32_t *words,  # OUT (count * stride,)
        uint32_t *bag_of,  # OUT (count + LINE_FLOATS,)
    ) noexcept nogil:
        """Turns some of a pile into entries. Returns the number of parts that start there."""
        cdef const uint32_t *rows = &self.piles[PILED_ROW, first]
        cdef const uint32_t *bags = &self.piles[PILED_BAG, first]
        cdef const uint32_t *values = &self.piles[PILED_VALUE, first]
        cdef uint32_t *is_first = &self.chunk_keys[0]
        cdef Py_ssize_t i, parts
        is_first[0] = bags[0] != bag_before
        for i in range(1, count):
            is_first[i] = bags[i] != bags[i - 1]
        for i in range(count):
            words[i * stride] = rows[i] | is_first[i] << FIRST_SHIFT
            if stride == 2:
                words[2 * i + 1] = values[i]
        parts = keep_where(bag_of, bags, is_first, 1, count)
        for i in range(parts):
            bag_of[i] -= 1
        return parts

    cdef Py_ssize_t pile_to_parts(
        self,
        Py_ssize_t destination,
        Py_ssize_t stride,
        uint32_t *words,  # OUT
        uint32_t *bag_of,  # OUT
    ) noexcept nogil:
        cdef Py_ssize_t start = destination * self.capacity
        cdef Py_ssize_t parts = 0
        cdef uint32_t bag_before = 0
        cdef Py_ssize_t first, count
        for first from start <= first < self.cursors[destination] by ENTRIES_IN_CHUNK:
            count = min(<Py_ssize_t>ENTRIES_IN_CHUNK, self.cursors[destination] - first)
            if stride == 1:
                parts += self.to_parts(first, count, 1, bag_before, words, bag_of + parts)
            else:
                parts += self.to_parts(first, count, 2, bag_before, words, bag_of + parts)
            words += count * stride
            bag_before = self.piles[PILED_BAG, first + count - 1]
        return parts

    def split(self, const uint32_t[::1] words, Py_ssize_t stride):
        """Returns the entries by destination, the words and the parts of each, and `bag_of`."""
        cdef Entries entries = entries_in(words, stride)
        self.make_piles(entries)
        split_words = np.empty(words.shape[0] + 1, np.uint32)
        bag_numbers = np.empty(entries.count + LINE_FLOATS, np.uint32)
        word_counts = np.empty(self.destinations, np.int64)
        part_counts = np.empty(self.destinations, np.int64)
        cdef uint32_t[::1] out = split_words
        cdef uint32_t[::1] bag_of = bag_numbers
        cdef int64_t[::1] lengths = word_counts
        cdef int64_t[::1] parts = part_counts
        cdef Py_ssize_t written = 0
        cdef Py_ssize_t all_parts = 0
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.destinations):
                parts[i] = self.pile_to_parts(i, stride, &out[written], &bag_of[all_parts])
                lengths[i] = (self.cursors[i] - i * self.capacity) * stride
                written += lengths[i]
                all_parts += parts[i]
        bag_numbers = bag_numbers[:all_parts].view(np.int32)
        return split_words[:written], word_counts, part_counts, bag_numbers


def add_parts(
    const float[:, ::1] records,  # (parts, record)
    const int32_t[::1] bag_of,  # (parts,)
    Py_ssize_t bags,
):
    """Returns for each bag the sum of its parts' records."""
    cdef Py_ssize_t record = records.shape[1]
    cdef Py_ssize_t i
    require(records.shape[0] == bag_of.shape[0], "each part needs a record")
    result = np.zeros((bags, record), np.float32)
    cdef float[:, ::1] totals = result
    with nogil:
        if record == 1:
            for i in range(bag_of.shape[0]):
                totals[bag_of[i], 0] += records[i, 0]
        else:
            for i in range(bag_of.shape[0]):
                add_floats(&totals[bag_of[i], 0], &records[i, 0], record)
    return result


def copy_to_parts(
    const float[:, ::1] records,  # (bags, record)
    const int32_t[::1] bag_of,  # (parts,)
):
    """Returns for each part the record of its bag."""
    cdef Py_ssize_t record = records.shape[1]
    cdef Py_ssize_t i
    result = np.empty((bag_of.shape[0], record), np.float32)
    cdef float[:, ::1] copies = result
    with nogil:
        if record == 1:
            for i in range(bag_of.shape[0]):
                copies[i, 0] = records[bag_of[i], 0]
        else:
            for i in range(bag_of.shape[0]):
                copy_floats(&copies[i, 0], &records[bag_of[i], 0], record)
    return result
