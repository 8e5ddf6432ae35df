# A hash table from byte strings to consecutive numbers.

cdef enum:
    LOOKAHEAD = 16


cdef inline uint64_t name_code(const uint8_t *text, Py_ssize_t size) noexcept nogil:
    """Up to 7 bytes are their own code, so they compare without a second cache miss. Never 0."""
    cdef uint64_t code = 0
    cdef Py_ssize_t i
    if size < 8:
        for i in range(size):
            code = code << 8 | text[i]
        return code | <uint64_t>(size + 1) << 56
    for i in range(size):
        code = (code ^ text[i]) * 0x100000001B3ULL + (code >> 29)
    return code | 1ULL << 63


cdef inline uint64_t table_code(const uint8_t *text, Py_ssize_t size) noexcept nogil:
    """Like `name_code`, but takes long names 8 bytes at a time. It is never stored."""
    if size < 8:
        return name_code(text, size)
    cdef uint64_t code = size, word
    cdef Py_ssize_t i
    for i from 0 <= i < size by 8:
        memcpy(&word, text + min(i, size - 8), 8)
        code = random_bits(code, word)
    return code | 1ULL << 63


def hash_names(const uint8_t[::1] text, const int64_t[:, ::1] spans, int64_t buckets):
    """A stable bucket for each field. Trained models depend on it, so it must never change."""
    result = np.empty(spans.shape[0], np.int64)
    cdef int64_t[::1] out = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(spans.shape[0]):
            out[i] = high_product(random_bits(name_code(&text[spans[i, 0]], spans[i, 1] - spans[i, 0]), 0), buckets)
    return result


def join_spans(const uint8_t[::1] text, const int64_t[:, ::1] spans, list prefixes=None, const uint8_t[::1] which=None):
    """The fields, each after prefixes[which[i]] and followed by a newline; and where each starts, with the end last."""
    cdef Py_ssize_t count = spans.shape[0], i, size, own = 0
    cdef bint tagged = which is not None
    cdef const char *tags[2]
    cdef Py_ssize_t sizes[2]
    require(not tagged or (which.shape[0] == count and np.max(which, initial=0) < 2), "each field needs one of two prefixes")
    for i in range(2):
        tags[i], sizes[i] = (<bytes>prefixes[i], len(prefixes[i])) if tagged else (b"", 0)
    places = np.zeros(count + 1, np.int64)
    cdef int64_t[::1] starts = places
    for i in range(count):
        starts[i + 1] = starts[i] + sizes[which[i] if tagged else 0] + spans[i, 1] - spans[i, 0] + 1
    result = np.empty(starts[count], np.uint8)
    cdef uint8_t[::1] out = result
    with nogil:
        for i in range(count):
            prefetch_to_read(&text[0] + spans[min(i + LOOKAHEAD, count - 1), 0])
            if tagged:
                own = sizes[which[i]]
                memcpy(&out[starts[i]], tags[which[i]], own)
            memcpy(&out[starts[i] + own], &text[0] + spans[i, 0], spans[i, 1] - spans[i, 0])
            out[starts[i + 1] - 1] = 10
    return result, places


cdef object grown(old, Py_ssize_t used, Py_ssize_t size):
    """The spare part is left untouched, so it takes no memory yet."""
    new = np.empty(size, np.asarray(old).dtype)
    new[:used] = old[:used]
    return new


cdef class NameTable:
    """Numbers names in order of first appearance, and keeps them as one newline-ended string."""

    cdef uint64_t[:, ::1] slots  # (code, number); code 0 is free
    cdef uint8_t[::1] text
    cdef int64_t[::1] starts
    cdef Py_ssize_t count

    def __init__(self):
        self.slots = np.zeros((1024, 2), np.uint64)
        self.text = np.empty(1024, np.uint8)
        self.starts = np.zeros(1024, np.int64)

    def __len__(self):
        return self.count

    def peak_bytes(self, Py_ssize_t more):
        """The most memory that it takes while so many names are added."""
        growing = 3 * (self.count + more) > 2 * self.slots.shape[0]
        return 16 * self.slots.shape[0] * (3 if growing else 1) + 2 * (self.starts[self.count] + 8 * self.count)

    def stored(self):
        """All names, each followed by a newline, and where each starts. Neither is a copy."""
        return np.asarray(self.text)[:self.starts[self.count]], np.asarray(self.starts)[:self.count + 1]

    cdef inline Py_ssize_t home(self, uint64_t code) noexcept nogil:
        return random_bits(code, 0) & (self.slots.shape[0] - 1)

    cdef inline bint is_named(self, Py_ssize_t number, const uint8_t *name, Py_ssize_t size) noexcept nogil:
        """For a name whose code is that of this number."""
        return size < 8 or (self.starts[number + 1] - self.starts[number] == size + 1
                            and memcmp(&self.text[self.starts[number]], name, size) == 0)

    cdef reserve(self, Py_ssize_t names, Py_ssize_t size):
        cdef uint64_t[:, ::1] old = self.slots
        cdef Py_ssize_t i, slot, capacity = old.shape[0]
        if self.starts[self.count] + size > self.text.shape[0]:
            self.text = grown(self.text, self.starts[self.count], 2 * (self.starts[self.count] + size))
        if self.count + names >= self.starts.shape[0]:
            self.starts = grown(self.starts, self.count + 1, 2 * (self.count + names))
        while 3 * (self.count + names) > 2 * capacity:
            capacity *= 2
        if capacity > old.shape[0]:
            self.slots = np.zeros((capacity, 2), np.uint64)
            for i in range(old.shape[0]):
                if old[i, 0]:
                    slot = self.home(old[i, 0])
                    while self.slots[slot, 0]:
                        slot = (slot + 1) & (capacity - 1)
                    self.slots[slot, 0], self.slots[slot, 1] = old[i, 0], old[i, 1]

    def number(self, const uint8_t[::1] text, const int64_t[:, ::1] spans, bint add):
        """Each field's number. A new name is added or, without `add`, gets -1."""
        cdef Py_ssize_t total = spans.shape[0], i, slot, size, found
        if add:
            require(self.count + total < 2**31, "too many names")
            size = total
            for i in range(total):
                size += spans[i, 1] - spans[i, 0]
            self.reserve(total, size)
        result = np.zeros(total + 2 * LOOKAHEAD, np.int32)
        cdef int32_t[::1] out = result
        cdef uint64_t[::1] codes = np.zeros(total + 2 * LOOKAHEAD, np.uint64)
        cdef const uint8_t *name
        with nogil:
            for i in range(total):
                codes[i] = table_code(&text[0] + spans[i, 0], spans[i, 1] - spans[i, 0])
            for i in range(total):  # By the codes alone, so that the names' text can then be fetched ahead.
                prefetch(&self.slots[self.home(codes[i + 2 * LOOKAHEAD]), 0])
                slot = self.home(codes[i])
                while self.slots[slot, 0] and self.slots[slot, 0] != codes[i]:
                    slot = (slot + 1) & (self.slots.shape[0] - 1)
                out[i] = self.slots[slot, 1] if self.slots[slot, 0] else -1
            for i in range(total):
                if codes[i] >> 63:
                    prefetch_to_read(&self.starts[max(0, out[i + 2 * LOOKAHEAD])])
                    name = &self.text[0] + self.starts[max(0, out[i + LOOKAHEAD])]
                    prefetch_to_read(name)
                    prefetch_to_read(name + 31)
                name, size = &text[0] + spans[i, 0], spans[i, 1] - spans[i, 0]
                if out[i] >= 0 and self.is_named(out[i], name, size):
                    continue
                slot = self.home(codes[i])
                while self.slots[slot, 0]:
                    found = self.slots[slot, 1]
                    if self.slots[slot, 0] == codes[i] and self.is_named(found, name, size):
                        break
                    slot = (slot + 1) & (self.slots.shape[0] - 1)
                else:
                    found = self.count if add else -1
                    if add:
                        self.slots[slot, 0], self.slots[slot, 1] = codes[i], found
                        memcpy(&self.text[self.starts[found]], name, size)
                        self.text[self.starts[found] + size] = 10
                        self.starts[found + 1] = self.starts[found] + size + 1
                        self.count += 1
                out[i] = found
        return result[:total]

    def joined(self, const int64_t[::1] order):
        """The names with these numbers, each followed by a newline, as an array of bytes."""
        starts, numbers = np.asarray(self.starts), np.asarray(order)
        return join_spans(self.text, np.column_stack([starts[numbers], starts[numbers + 1] - 1]))[0]
