# Makes samples from windows over a sequence of tokens, which is a text or some walks.
#
# A window reaches equally far to both sides of its centre, by a random width from 1 to `window`.
# It stops at the end of a line.
#
#   tokens   (tokens,)              The row of each word or node. A negative token ends a line.
#   places   (tokens,)              Each token's place in the whole run, which decides its draws.
#   pairs    (pairs, PAIR_COLUMNS)  A neighbour and its centre, for skip-gram.
#   bags     (bags, BAG_COLUMNS)    All neighbours and their centre, for CBOW.
#   members  (members,)             The tokens that the bags refer to.

cdef enum:  # The columns of `windows` in `window_pairs`.
    WINDOW_FIRST  # The place of its first neighbour in `sources`.
    WINDOW_NEIGHBOURS
    WINDOW_COLUMNS

cdef enum:
    # The CPU cannot predict where a window ends. So this many pairs are written at a time, and
    # the spare ones are overwritten later.
    PAIRS_AT_ONCE = 8


def subsample(
    const int32_t[::1] tokens,  # (tokens,)
    int32_t vocabulary,
    const uint32_t[::1] keep,  # (common words + 1,), the chance of keeping each, times 2^32
    uint64_t key,
    int64_t first,  # The first token's place in the run.
):
    """Drops common words at random, and all words past the vocabulary. Line ends always stay.

    The last entry of `keep` stands for line ends and for all the rare words.
    Returns the tokens that are kept, and their places.
    """
    kept_array = np.empty(tokens.shape[0], np.int32)
    places_array = np.empty(tokens.shape[0], np.int64)
    cdef int32_t[::1] kept = kept_array
    cdef int64_t[::1] places = places_array
    cdef Py_ssize_t last = keep.shape[0] - 1
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t i, entry
    cdef int32_t token
    cdef uint64_t coin
    with nogil:
        for i in range(tokens.shape[0]):
            token = tokens[i]
            kept[count] = token
            places[count] = first + i
            entry = min(<Py_ssize_t><uint32_t>token, last)  # A line end is huge when unsigned.
            coin = random_bits(key, first + i) >> 32
            count += (token < vocabulary) & (coin <= keep[entry])
    return kept_array[:count], places_array[:count]


cdef inline Py_ssize_t width_at(uint64_t key, int64_t place, int window) noexcept nogil:
    """How far the window around this place reaches to each side."""
    return 1 + high_product(random_bits(key, place), window)


def window_bags(
    const int32_t[::1] tokens,  # (tokens,)
    const int64_t[::1] places,  # (tokens,)
    Py_ssize_t start,
    Py_ssize_t stop,
    int window,
    uint64_t key,
):
    """Makes a bag for each centre in tokens[start:stop] that has a neighbour.

    Returns (members, bags). Each bag is a stretch of the members, with its centre as the hole.
    """
    require(
        0 <= start <= stop <= tokens.shape[0] == places.shape[0] < 2**31,
        "the centres are out of range",
    )
    members_array = np.empty(tokens.shape[0], np.int32)
    bags_array = np.empty((stop - start, BAG_COLUMNS), np.int32)
    cdef int32_t[::1] members = members_array
    cdef int32_t[:, ::1] bags = bags_array
    cdef Py_ssize_t line_start = max(0, start - window)
    cdef Py_ssize_t last = min(tokens.shape[0], stop + window)
    cdef Py_ssize_t bag_count = 0
    cdef Py_ssize_t member_count = 0
    cdef Py_ssize_t line_stop, length, i, width, shift
    with nogil:
        while line_start < last:
            line_stop = line_start
            while line_stop < last and tokens[line_stop] >= 0:
                line_stop += 1
            length = line_stop - line_start
            if length > 1:
                memcpy(&members[member_count], &tokens[line_start], length * sizeof(int32_t))
                shift = member_count - line_start  # From a place in `tokens` to one in `members`.
                member_count += length
                for i in range(max(line_start, start), min(line_stop, stop)):
                    width = width_at(key, places[i], window)
                    bags[bag_count, BAG_START] = max(line_start, i - width) + shift
                    bags[bag_count, BAG_HOLE_START] = i + shift
                    bags[bag_count, BAG_HOLE_STOP] = i + 1 + shift
                    bags[bag_count, BAG_STOP] = min(line_stop, i + width + 1) + shift
                    bags[bag_count, BAG_TARGET] = tokens[i]
                    bag_count += 1
            line_start = line_stop + 1
    return members_array[:member_count], bags_array[:bag_count]


def window_pairs(
    const int32_t[::1] tokens,  # (tokens,)
    const int64_t[::1] places,  # (tokens,)
    Py_ssize_t start,
    Py_ssize_t stop,
    int window,
    uint64_t key,
    uint32_t source_block,
    uint32_t source_blocks,
    uint32_t target_blocks,
):
    """Pairs each centre in tokens[start:stop] with its neighbours that lie in `source_block`.

    Returns an array of (neighbour, centre) for each target block. Both are rows within a block.
    """
    require(
        0 <= start <= stop <= tokens.shape[0] == places.shape[0] < 2**31,
        "the centres are out of range",
    )
    cdef Py_ssize_t length = tokens.shape[0]
    cdef uint64_t by_source = reciprocal(source_blocks)
    cdef uint64_t by_target = reciprocal(target_blocks)
    # The rows of the tokens that lie in the source block, and how many come before each token.
    cdef int32_t[::1] sources = np.zeros(length + PAIRS_AT_ONCE + 1, np.int32)
    cdef int32_t[::1] before = np.empty(length + 1, np.int32)
    cdef int32_t[:, ::1] windows = np.zeros((length, WINDOW_COLUMNS), np.int32)
    sizes = np.zeros(target_blocks, np.int64)
    cdef int64_t[::1] counts = sizes
    cdef Py_ssize_t line_start = 0
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t i, j, k, line_stop, width, first, last, hole, hole_size
    cdef uint32_t token, row, block
    with nogil:
        for i in range(length):
            token = max(0, tokens[i])
            before[i] = count
            row = quotient(token, by_source)
            block = token - row * source_blocks
            sources[count] = row
            count += (tokens[i] >= 0) & (block == source_block)
        before[length] = count

        # Find each centre's neighbours, and count the pairs of each target block.
        while line_start < stop:
            line_stop = line_start
            while line_stop < length and tokens[line_stop] >= 0:
                line_stop += 1
            for i in range(max(line_start, start), min(line_stop, stop)):
                width = width_at(key, places[i], window)
                first = before[max(line_start, i - width)]
                last = before[min(line_stop, i + width + 1)]
                hole_size = before[i + 1] - before[i]  # 1 if the centre is among the sources.
                count = last - first - hole_size
                windows[i, WINDOW_FIRST] = first
                windows[i, WINDOW_NEIGHBOURS] = count
                block = tokens[i] - quotient(tokens[i], by_target) * target_blocks
                counts[block] += count
            line_start = line_stop + 1

    padded_sizes = sizes + PAIRS_AT_ONCE
    ends = np.cumsum(padded_sizes)
    starts = ends - padded_sizes
    pairs_array = np.empty((ends[target_blocks - 1], PAIR_COLUMNS), np.int32)
    cdef int32_t[:, ::1] pairs = pairs_array
    cdef int64_t[::1] cursors = starts.copy()
    cdef int32_t *out
    cdef const int32_t *neighbours
    cdef int32_t neighbour
    with nogil:
        for i in range(start, stop):
            token = max(0, tokens[i])
            row = quotient(token, by_target)
            block = token - row * target_blocks
            neighbours = &sources[windows[i, WINDOW_FIRST]]
            count = windows[i, WINDOW_NEIGHBOURS]
            hole = before[i] - windows[i, WINDOW_FIRST]
            hole_size = before[i + 1] - before[i]
            out = &pairs[cursors[block], 0]
            cursors[block] += count
            j = 0
            while True:
                for k in range(PAIRS_AT_ONCE):
                    neighbour = neighbours[j + k + (hole_size & (j + k >= hole))]
                    out[PAIR_COLUMNS * (j + k) + PAIR_SOURCE] = neighbour
                    out[PAIR_COLUMNS * (j + k) + PAIR_TARGET] = row
                j += PAIRS_AT_ONCE
                if j >= count:
                    break
    return [pairs_array[at : at + size] for at, size in zip(starts.tolist(), sizes.tolist())]


def pad_bags(
    const int32_t[::1] members,  # (members,)
    const int32_t[:, ::1] bags,  # (bags, BAG_COLUMNS)
    Py_ssize_t width,
):
    """Returns (bags, width + 1): each bag's members, padded with -1, and then its target."""
    result = np.full((bags.shape[0], width + 1), -1, np.int32)
    cdef int32_t[:, ::1] rows = result
    cdef Py_ssize_t i, j, before_hole, at
    with nogil:
        for i in range(bags.shape[0]):
            before_hole = bags[i, BAG_HOLE_START] - bags[i, BAG_START]
            rows[i, width] = bags[i, BAG_TARGET]
            for j in range(min(width, size_of_bag(&bags[i, 0]))):
                if j < before_hole:
                    at = bags[i, BAG_START] + j
                else:
                    at = bags[i, BAG_HOLE_STOP] + j - before_hole
                rows[i, j] = members[at]
    return result
