# Moves words between ranks: through the shared memory of a node, and as parcels that are relayed.
#
#   words    (total,)                          For each receiver in turn, or from each sender.
#   lengths  (receivers or senders,)           How many words each has.
#   shelves  (2, members, capacity)            Shared. Exchanges alternate between the halves.
#   starts   (2, members, members + 1 or more) Shared. Where each receiver's words are on a shelf.
#   parcels  (total,)                          Each is PARCEL_COLUMNS words, and then its content.

cdef enum:
    PARCEL_SENDER
    PARCEL_RECEIVER
    PARCEL_LENGTH
    PARCEL_COLUMNS


cdef inline void copy_words(
    uint32_t[::1] target,  # OUT
    Py_ssize_t target_start,
    const uint32_t[::1] source,
    Py_ssize_t source_start,
    Py_ssize_t count,
) noexcept nogil:
    if count:
        memcpy(&target[target_start], &source[source_start], count * sizeof(uint32_t))


@cython.final
cdef class Shelves:
    """Each member of a node puts words on its shelf, and takes those for it from all the shelves."""

    cdef uint32_t[:, :, ::1] shelves
    cdef int64_t[:, :, ::1] starts
    cdef Py_ssize_t index
    cdef Py_ssize_t members
    cdef Py_ssize_t turn
    cdef const uint32_t[::1] words  # That this member put last. Those for itself stay there.

    def __init__(self, shelves, starts, Py_ssize_t index):
        self.shelves = shelves
        self.starts = starts
        self.index = index
        self.members = shelves.shape[1]
        require(starts.shape[1] == self.members < starts.shape[2], "starts has another shape")

    def put(self, const uint32_t[::1] words, const int64_t[::1] lengths):
        """Words that do not fit are left out, which `needed` then shows to all members."""
        require(lengths.shape[0] == self.members, "each member needs a length")
        self.turn = 1 - self.turn
        self.words = words
        cdef int64_t[::1] starts = self.starts[self.turn, self.index]
        cdef uint32_t[::1] shelf = self.shelves[self.turn, self.index]
        cdef Py_ssize_t member, after
        starts[0] = 0
        for member in range(self.members):
            starts[member + 1] = starts[member] + lengths[member]
        require(starts[self.members] == words.shape[0], "the lengths must add up to the words")
        if words.shape[0] <= shelf.shape[0]:
            after = starts[self.index + 1]
            copy_words(shelf, 0, words, 0, starts[self.index])
            copy_words(shelf, after, words, after, words.shape[0] - after)

    def needed(self):
        """Once all members have put their words: the most that any has."""
        cdef Py_ssize_t most = 0
        cdef Py_ssize_t member
        for member in range(self.members):
            most = max(most, self.starts[self.turn, member, self.members])
        return most

    def take(self):
        """Once all members have put their words: those for this member, and their lengths."""
        require(self.needed() <= self.shelves.shape[2], "the shelves are too small")
        counts = np.empty(self.members, np.int64)
        cdef int64_t[::1] lengths = counts
        cdef Py_ssize_t total = 0
        cdef Py_ssize_t member, start
        for member in range(self.members):
            start = self.starts[self.turn, member, self.index]
            lengths[member] = self.starts[self.turn, member, self.index + 1] - start
            total += lengths[member]
        result = np.empty(total, np.uint32)
        cdef uint32_t[::1] out = result
        total = 0
        for member in range(self.members):
            start = self.starts[self.turn, member, self.index]
            if member == self.index:
                copy_words(out, total, self.words, start, lengths[member])
            else:
                copy_words(out, total, self.shelves[self.turn, member], start, lengths[member])
            total += lengths[member]
        return result, counts


def wrap_parcels(
    const uint32_t[::1] words,
    const int64_t[::1] lengths,  # (receivers,)
    uint32_t sender,
    const int64_t[::1] receivers,  # (receivers,), their ranks
):
    """Returns a parcel for each receiver that has any words."""
    require(lengths.shape[0] == receivers.shape[0], "each receiver needs a length")
    result = np.empty(words.shape[0] + PARCEL_COLUMNS * receivers.shape[0], np.uint32)
    cdef uint32_t[::1] parcels = result
    cdef Py_ssize_t read = 0
    cdef Py_ssize_t written = 0
    cdef Py_ssize_t i
    for i in range(receivers.shape[0]):
        require(read + lengths[i] <= words.shape[0], "the lengths exceed the words")
        if lengths[i]:
            parcels[written + PARCEL_SENDER] = sender
            parcels[written + PARCEL_RECEIVER] = receivers[i]
            parcels[written + PARCEL_LENGTH] = lengths[i]
            copy_words(parcels, written + PARCEL_COLUMNS, words, read, lengths[i])
            written += PARCEL_COLUMNS + lengths[i]
            read += lengths[i]
    return result[:written]


def sort_parcels(
    const uint32_t[::1] parcels,
    const int64_t[::1] pile_of,  # (ranks,)
    Py_ssize_t piles,
    bint unwrap,
):
    """Returns the parcels by their receivers' piles, and each pile's length.

    With `unwrap`, it returns only their content, and goes by their senders' piles.
    """
    cdef Py_ssize_t key = <Py_ssize_t>PARCEL_SENDER if unwrap else <Py_ssize_t>PARCEL_RECEIVER
    cdef Py_ssize_t dropped = <Py_ssize_t>PARCEL_COLUMNS if unwrap else 0
    counts = np.zeros(piles, np.int64)
    cdef int64_t[::1] lengths = counts
    cdef int64_t[::1] cursors = np.empty(piles, np.int64)
    cdef Py_ssize_t at = 0
    cdef Py_ssize_t total = 0
    cdef Py_ssize_t pile, size
    while at < parcels.shape[0]:
        pile = pile_of[parcels[at + key]]
        require(0 <= pile < piles, "a parcel has gone astray")
        size = PARCEL_COLUMNS + parcels[at + PARCEL_LENGTH]
        lengths[pile] += size - dropped
        at += size
    for pile in range(piles):
        cursors[pile] = total
        total += lengths[pile]

    result = np.empty(total, np.uint32)
    cdef uint32_t[::1] out = result
    at = 0
    while at < parcels.shape[0]:
        pile = pile_of[parcels[at + key]]
        size = PARCEL_COLUMNS + parcels[at + PARCEL_LENGTH]
        copy_words(out, cursors[pile], parcels, at + dropped, size - dropped)
        cursors[pile] += size - dropped
        at += size
    return result, counts
