# Hashes, joins and numbers names, which are byte strings.
#
#   text    (bytes,)
#   spans   (fields, SPAN_COLUMNS)        The names within the text.
#   slots   (a power of 2, NAME_COLUMNS)  The hash table of a `NameTable`.
#   starts  (names + 1,)                  Where each name starts in joined text, and then the end.

cdef enum:
    NAME_CODE  # 0 in a free slot.
    NAME_NUMBER
    NAME_COLUMNS

cdef enum:
    NAMES_AHEAD = 16  # How far prefetching runs ahead.
    LONG_NAME = 8  # A name of so many bytes is hashed, and its code has the top bit set.
    FIRST_CAPACITY = 1024
    PREFIXES = 2


cdef inline uint64_t name_code(
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
) noexcept nogil:
    """A code that is never 0. A short name's holds its bytes, so it compares without its text."""
    cdef uint64_t code = 0
    cdef Py_ssize_t i
    if size < LONG_NAME:
        for i in range(size):
            code = code << 8 | text[i]
        return code | <uint64_t>(size + 1) << 56
    for i in range(size):
        code = (code ^ text[i]) * 0x100000001B3ULL + (code >> 29)  # The factor is FNV's prime.
    return code | 1ULL << 63


cdef inline uint64_t table_code(
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
    Py_ssize_t readable,  # The bytes from `text` on that may be read.
) noexcept nogil:
    """Like `name_code`, but takes 8 bytes at a time. It is never stored in a file."""
    cdef uint64_t word = 0
    if size < LONG_NAME:
        if readable >= 8:
            memcpy(&word, text, 8)
        else:
            memcpy(&word, text, size)
        return word & ((1ULL << 8 * size) - 1) | <uint64_t>(size + 1) << 56
    cdef uint64_t code = size
    cdef Py_ssize_t i
    for i from 0 <= i < size by 8:
        memcpy(&word, text + min(i, size - 8), 8)
        code = random_bits(code, word)
    return code | 1ULL << 63


cdef inline int64_t bucket_of(
    const uint8_t *text,  # (size,)
    Py_ssize_t size,
    int64_t buckets,
) noexcept nogil:
    """A name's bucket. Trained models depend on it, so it must never change."""
    return high_product(random_bits(name_code(text, size), 0), buckets)


def hash_names(
    const uint8_t[::1] text,  # (bytes,)
    const int64_t[:, ::1] spans,  # (fields, SPAN_COLUMNS)
    int64_t buckets,
):
    """Returns the bucket of each field."""
    result = np.empty(spans.shape[0], np.int64)
    cdef int64_t[::1] out = result
    cdef Py_ssize_t i, start
    with nogil:
        for i in range(spans.shape[0]):
            start = spans[i, SPAN_START]
            out[i] = bucket_of(&text[start], spans[i, SPAN_STOP] - start, buckets)
    return result


def join_spans(
    const uint8_t[::1] text,  # (bytes,)
    const int64_t[:, ::1] spans,  # (fields, SPAN_COLUMNS)
    list prefixes=None,  # Two byte strings.
    const uint8_t[::1] which=None,  # (fields,), the prefix of each; or None for no prefixes
):
    """Returns (joined text, starts). Each field follows its prefix, and a newline follows it."""
    cdef Py_ssize_t count = spans.shape[0]
    cdef bint prefixed = which is not None
    cdef const char *prefix_texts[PREFIXES]
    cdef Py_ssize_t prefix_sizes[PREFIXES]
    cdef Py_ssize_t prefix_size = 0
    cdef Py_ssize_t i, start
    cdef bytes prefix
    if prefixed:
        require(
            which.shape[0] == count and np.max(which, initial=0) < PREFIXES,
            "each field needs one of two prefixes",
        )
        for i in range(PREFIXES):
            prefix = prefixes[i]
            prefix_texts[i] = prefix
            prefix_sizes[i] = len(prefix)

    starts_array = np.zeros(count + 1, np.int64)
    cdef int64_t[::1] starts = starts_array
    for i in range(count):
        if prefixed:
            prefix_size = prefix_sizes[which[i]]
        starts[i + 1] = starts[i] + prefix_size + spans[i, SPAN_STOP] - spans[i, SPAN_START] + 1

    joined = np.empty(starts[count], np.uint8)
    cdef uint8_t[::1] out = joined
    with nogil:
        for i in range(count):
            prefetch_to_read(&text[0] + spans[min(i + NAMES_AHEAD, count - 1), SPAN_START])
            if prefixed:
                prefix_size = prefix_sizes[which[i]]
                memcpy(&out[starts[i]], prefix_texts[which[i]], prefix_size)
            start = spans[i, SPAN_START]
            memcpy(&out[starts[i] + prefix_size], &text[0] + start, spans[i, SPAN_STOP] - start)
            out[starts[i + 1] - 1] = c'\n'
    return joined, starts_array


def add_counts(
    int64_t[::1] counts,  # IN/OUT (names,)
    const int32_t[::1] numbers,  # (any number,). A negative one is not counted.
):
    cdef Py_ssize_t last = numbers.shape[0] - 1
    cdef Py_ssize_t i
    with nogil:
        for i in range(last + 1):
            prefetch(&counts[0] + numbers[min(i + 2 * NAMES_AHEAD, last)])
            if numbers[i] >= 0:
                counts[numbers[i]] += 1


cdef object grown(
    old,  # (used or more,)
    Py_ssize_t used,
    Py_ssize_t size,
):
    """A longer copy of an array. The spare part is left untouched, so it takes no memory yet."""
    new = np.empty(size, np.asarray(old).dtype)
    new[:used] = old[:used]
    return new


cdef inline uint64_t mixed(uint64_t code) noexcept nogil:
    """Its low bits depend on all of the code's."""
    return (code ^ code >> 31) * 0x9E3779B97F4A7C15ULL >> 32


cdef inline bint is_overfull(Py_ssize_t names, Py_ssize_t capacity) noexcept nogil:
    """A hash table grows before it is more than two thirds full."""
    return 3 * names > 2 * capacity


cdef class NameTable:
    """Numbers names in order of first appearance, and keeps them as joined text."""

    cdef uint64_t[:, ::1] slots
    cdef uint8_t[::1] text
    cdef int64_t[::1] starts
    cdef Py_ssize_t count

    def __init__(self):
        self.slots = np.zeros((FIRST_CAPACITY, NAME_COLUMNS), np.uint64)
        self.text = np.empty(FIRST_CAPACITY, np.uint8)
        self.starts = np.zeros(FIRST_CAPACITY, np.int64)

    def __len__(self):
        return self.count

    def peak_bytes(self, Py_ssize_t more):
        """The most memory that it takes while so many names are added."""
        cdef Py_ssize_t slot_bytes = self.slots.shape[0] * NAME_COLUMNS * sizeof(uint64_t)
        cdef Py_ssize_t name_bytes = self.starts[self.count] + self.count * sizeof(int64_t)
        if is_overfull(self.count + more, self.slots.shape[0]):
            slot_bytes *= 3  # The old slots stand beside twice as many new ones.
        return slot_bytes + 2 * name_bytes

    def stored(self):
        """All names, each followed by a newline, and where each starts. Neither is a copy."""
        text = np.asarray(self.text)[: self.starts[self.count]]
        starts = np.asarray(self.starts)[: self.count + 1]
        return text, starts

    cdef inline Py_ssize_t first_slot(self, uint64_t code) noexcept nogil:
        return mixed(code) & (self.slots.shape[0] - 1)

    cdef inline Py_ssize_t next_slot(self, Py_ssize_t slot) noexcept nogil:
        return (slot + 1) & (self.slots.shape[0] - 1)

    cdef inline bint is_named(
        self,
        Py_ssize_t number,
        const uint8_t *name,  # (size,)
        Py_ssize_t size,
    ) noexcept nogil:
        """Whether this number has this name, given that their codes are the same."""
        if size < LONG_NAME:
            return True
        cdef int64_t start = self.starts[number]
        if self.starts[number + 1] - start != size + 1:
            return False
        return memcmp(&self.text[start], name, size) == 0

    cdef reserve(self, Py_ssize_t names, Py_ssize_t size):
        """Makes room for so many more names, with `size` bytes in all."""
        cdef Py_ssize_t used = self.starts[self.count]
        if used + size > self.text.shape[0]:
            self.text = grown(self.text, used, 2 * (used + size))
        if self.count + names >= self.starts.shape[0]:
            self.starts = grown(self.starts, self.count + 1, 2 * (self.count + names))

        cdef uint64_t[:, ::1] old = self.slots
        cdef Py_ssize_t capacity = old.shape[0]
        cdef Py_ssize_t i, slot
        while is_overfull(self.count + names, capacity):
            capacity *= 2
        if capacity > old.shape[0]:
            self.slots = np.zeros((capacity, NAME_COLUMNS), np.uint64)
            for i in range(old.shape[0]):
                if old[i, NAME_CODE]:
                    slot = self.first_slot(old[i, NAME_CODE])
                    while self.slots[slot, NAME_CODE]:
                        slot = self.next_slot(slot)
                    self.slots[slot, NAME_CODE] = old[i, NAME_CODE]
                    self.slots[slot, NAME_NUMBER] = old[i, NAME_NUMBER]

    cdef inline Py_ssize_t find_or_add(
        self,
        uint64_t code,
        const uint8_t *name,  # (size,)
        Py_ssize_t size,
        bint add,
    ) noexcept nogil:
        """A name's number. A new name is added or, without `add`, gets -1."""
        cdef Py_ssize_t slot = self.first_slot(code)
        cdef Py_ssize_t number
        while self.slots[slot, NAME_CODE]:
            number = self.slots[slot, NAME_NUMBER]
            if self.slots[slot, NAME_CODE] == code and self.is_named(number, name, size):
                return number
            slot = self.next_slot(slot)
        if not add:
            return -1

        number = self.count
        self.slots[slot, NAME_CODE] = code
        self.slots[slot, NAME_NUMBER] = number
        memcpy(&self.text[self.starts[number]], name, size)
        self.text[self.starts[number] + size] = c'\n'
        self.starts[number + 1] = self.starts[number] + size + 1
        self.count += 1
        return number

    def number(
        self,
        const uint8_t[::1] text,  # (bytes,)
        const int64_t[:, ::1] spans,  # (fields, SPAN_COLUMNS)
        bint add,
    ):
        """Returns each field's number. A new name is added or, without `add`, gets -1."""
        cdef Py_ssize_t fields = spans.shape[0]
        cdef Py_ssize_t i, slot, size
        if add:
            require(self.count + fields < 2**31, "too many names")
            size = fields  # A newline for each.
            for i in range(fields):
                size += spans[i, SPAN_STOP] - spans[i, SPAN_START]
            self.reserve(fields, size)

        result = np.zeros(fields + 2 * NAMES_AHEAD, np.int32)
        cdef int32_t[::1] out = result
        cdef uint64_t[::1] codes = np.zeros(fields + 2 * NAMES_AHEAD, np.uint64)
        cdef const uint8_t *name
        cdef const uint64_t *slots = &self.slots[0, 0]
        cdef uint64_t mask = self.slots.shape[0] - 1
        cdef uint64_t found
        with nogil:
            for i in range(fields):
                name = &text[0] + spans[i, SPAN_START]
                size = spans[i, SPAN_STOP] - spans[i, SPAN_START]
                codes[i] = table_code(name, size, text.shape[0] - spans[i, SPAN_START])

            # Each number is first guessed from the code alone, so its text can be fetched ahead.
            for i in range(fields):
                prefetch_to_read(slots + NAME_COLUMNS * (mixed(codes[i + 2 * NAMES_AHEAD]) & mask))
                slot = mixed(codes[i]) & mask
                found = slots[NAME_COLUMNS * slot + NAME_CODE]
                while found != codes[i] and found:
                    slot = (slot + 1) & mask
                    found = slots[NAME_COLUMNS * slot + NAME_CODE]
                out[i] = slots[NAME_COLUMNS * slot + NAME_NUMBER] if found else -1

            for i in range(fields):
                if out[i] >= 0 and not codes[i] >> 63:
                    continue
                if codes[i] >> 63:  # Only long names are compared by their text.
                    prefetch_to_read(&self.starts[max(0, out[i + 2 * NAMES_AHEAD])])
                    name = &self.text[0] + self.starts[max(0, out[i + NAMES_AHEAD])]
                    prefetch_to_read(name)
                    prefetch_to_read(name + LINE_BYTES // 2 - 1)  # It may reach the next line.
                name = &text[0] + spans[i, SPAN_START]
                size = spans[i, SPAN_STOP] - spans[i, SPAN_START]
                if out[i] < 0 or not self.is_named(out[i], name, size):
                    out[i] = self.find_or_add(codes[i], name, size, add)
        return result[:fields]

    def joined(
        self,
        const int64_t[::1] order,  # (any number,)
    ):
        """The names with these numbers, each followed by a newline, as an array of bytes."""
        starts = np.asarray(self.starts)
        numbers = np.asarray(order)
        spans = np.column_stack([starts[numbers], starts[numbers + 1] - 1])
        text, _ = join_spans(self.text, spans)
        return text
