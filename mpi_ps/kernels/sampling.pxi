# Random numbers, weighted draws and shuffles.
#
# A draw is a function of a key and an index, so it never depends on what was drawn before.
#
#   alias  (items, ALIAS_COLUMNS)  An alias table. A draw picks a row uniformly, and then either
#                                  keeps it or takes the other item that the row names.
#   edges  (edges, PAIR_COLUMNS)   Sorted by cell. Each cell's rows of `alias` are one table.

cdef enum:
    ALIAS_KEEP  # The chance of keeping the row, times 2^32.
    ALIAS_OTHER
    ALIAS_COLUMNS

cdef enum:
    DRAWS_AT_ONCE = 64
    PLACES_AT_ONCE = 256
    FEISTEL_ROUNDS = 6
    FEISTEL_STRIDE = 8  # At least FEISTEL_ROUNDS, so that no two rounds share a random index.


cdef inline uint64_t random_bits(uint64_t key, uint64_t index) noexcept nogil:
    """Number `index` of the SplitMix64 sequence that starts from `key`."""
    cdef uint64_t z = key + (index + 1) * 0x9E3779B97F4A7C15ULL
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline float unit_float(uint64_t bits) noexcept nogil:
    """A number in [0, 1) from the top 24 bits, which are as many as a float holds."""
    cdef int32_t top = <int32_t>(bits >> 40)
    return <float>top * <float>(1.0 / (1 << 24))


cdef inline int64_t pick(
    const uint32_t *alias,  # (count, ALIAS_COLUMNS), or NULL for equal weights
    int64_t count,
    uint64_t bits,
) noexcept nogil:
    """Turns random bits into an index below `count`."""
    cdef uint64_t row = high_product(bits, count)
    if alias == NULL:
        return row
    cdef uint64_t other = alias[ALIAS_COLUMNS * row + ALIAS_OTHER]
    cdef uint64_t coin = (bits * count) >> 32  # The bits that choosing the row left over.
    # A mask, since the CPU could not predict a branch on the coin.
    cdef uint64_t keep = -<uint64_t>(coin < alias[ALIAS_COLUMNS * row + ALIAS_KEEP])
    return other ^ ((row ^ other) & keep)


def fill_uniform(
    float[:, :] out,  # OUT (rows, columns), a part of a larger array
    uint64_t key,
    int64_t first_row,  # Row i of `out` is row first_row + i * row_step of that array.
    int64_t row_step,
    int64_t first_column,
    float low,
    float high,
):
    """Writes values in [low, high). Each depends only on the key and its global row and column."""
    require(out.shape[1] < 2 or out.strides[1] == sizeof(float), "rows must be contiguous")
    cdef Py_ssize_t width = out.shape[1]
    cdef Py_ssize_t i, j
    cdef uint64_t row_key
    cdef float *row
    with nogil:
        for i in range(out.shape[0]):
            row_key = random_bits(key, first_row + i * row_step)
            row = &out[i, 0]
            for j in range(width):
                row[j] = unit_float(random_bits(row_key, first_column + j))
            if low != 0 or high != 1:
                for j in range(width):
                    row[j] = low + (high - low) * row[j]


def to_dropout_mask(
    float[::1] uniform,  # IN/OUT (values,), uniform in [0, 1)
    float share,
):
    """Replaces the values below `share` by 0, and the rest by 1 / (1 - share)."""
    cdef float *values = &uniform[0]
    cdef float kept = 1 / (1 - share)
    cdef Py_ssize_t count = uniform.shape[0]
    cdef Py_ssize_t i
    with nogil:
        for i in range(count):
            values[i] = kept if values[i] >= share else 0


cdef void fill_alias(
    double *weights,  # IN/OUT (count,), of no use afterwards
    int64_t count,
    uint32_t *stack,  # SCRATCH (count,)
    uint32_t *out,  # OUT (count, ALIAS_COLUMNS)
) noexcept nogil:
    """Builds an alias table by Walker's method: each light item is topped up from a heavy one."""
    cdef int64_t light_stop = 0  # stack[:light_stop] has the items below the mean weight.
    cdef int64_t heavy_start = count  # stack[heavy_start:] has the rest.
    cdef int64_t i, light, heavy
    cdef double total = 0
    for i in range(count):
        total += weights[i]

    for i in range(count):
        weights[i] = weights[i] / total * count if total > 0 else 1
        out[ALIAS_COLUMNS * i + ALIAS_KEEP] = 0
        out[ALIAS_COLUMNS * i + ALIAS_OTHER] = i
        if weights[i] < 1:
            stack[light_stop] = i
            light_stop += 1
        else:
            heavy_start -= 1
            stack[heavy_start] = i

    while light_stop > 0 and heavy_start < count:
        light_stop -= 1
        light = stack[light_stop]
        heavy = stack[heavy_start]
        out[ALIAS_COLUMNS * light + ALIAS_KEEP] = <uint32_t>(weights[light] * <double>(1LL << 32))
        out[ALIAS_COLUMNS * light + ALIAS_OTHER] = heavy
        weights[heavy] -= 1 - weights[light]
        if weights[heavy] < 1:
            stack[light_stop] = heavy
            light_stop += 1
            heavy_start += 1


def build_alias(
    weights,  # (items,)
    uint32_t[:, ::1] out,  # OUT (items, ALIAS_COLUMNS)
):
    """Builds the alias table that draws each item in proportion to its weight."""
    cdef double[::1] scaled = np.array(weights, np.float64)
    require(
        out.shape[0] == scaled.shape[0] < 2**32 and out.shape[1] == ALIAS_COLUMNS,
        "out must be (len(weights), 2)",
    )
    cdef uint32_t[::1] stack = np.empty(scaled.shape[0], np.uint32)
    with nogil:
        fill_alias(&scaled[0], scaled.shape[0], &stack[0], &out[0, 0])


def draw_indices(
    const uint32_t[:, ::1] alias,  # (items, ALIAS_COLUMNS)
    uint64_t key,
    int32_t[::1] out,  # OUT (draws,)
):
    """Draws items from an alias table, with replacement."""
    require(alias.shape[0] > 0 or out.shape[0] == 0, "nothing to draw from")
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            out[i] = pick(&alias[0, 0], alias.shape[0], random_bits(key, i))


def draw_edges(
    const int32_t[:, ::1] edges,  # (edges, PAIR_COLUMNS)
    const uint32_t[:, ::1] alias,  # (edges, ALIAS_COLUMNS), or None for equal weights
    const int64_t[::1] starts,  # (cells,)
    const int64_t[::1] stops,  # (cells,)
    const int64_t[::1] counts,  # (cells,)
    uint64_t key,
    int32_t[:, ::1] out,  # OUT (sum of counts, PAIR_COLUMNS)
):
    """For each cell c in turn, writes counts[c] draws from edges[starts[c]:stops[c]]."""
    cdef int64_t total = 0
    cdef int64_t done = 0
    cdef int64_t cell, i, size, stop, draws, row
    for cell in range(counts.shape[0]):
        total += counts[cell]
    require(
        edges.shape[1] == PAIR_COLUMNS and out.shape[1] == PAIR_COLUMNS and total == out.shape[0],
        "out must hold every draw",
    )
    cdef int64_t picked[DRAWS_AT_ONCE]
    cdef const uint32_t *table = NULL
    cdef const uint64_t *pairs  # A pair moves as one 64-bit value.
    cdef uint64_t *drawn
    cdef bint weighted = alias is not None
    with nogil:
        for cell in range(counts.shape[0]):
            size = stops[cell] - starts[cell]
            stop = done + counts[cell]
            while done < stop:  # Each stage takes many draws, so that its cache misses overlap.
                draws = min(<int64_t>DRAWS_AT_ONCE, stop - done)
                pairs = <const uint64_t *>&edges[starts[cell], 0]
                drawn = <uint64_t *>&out[done, 0]
                if weighted:
                    table = &alias[starts[cell], 0]
                    for i in range(draws):
                        row = high_product(random_bits(key, done + i), size)
                        prefetch(table + ALIAS_COLUMNS * row)
                for i in range(draws):
                    picked[i] = pick(table, size, random_bits(key, done + i))
                    prefetch(pairs + picked[i])
                for i in range(draws):
                    memcpy(drawn + i, pairs + picked[i], sizeof(uint64_t))
                done += draws


def shuffle_pairs(
    int32_t[:, ::1] pairs,  # IN/OUT (pairs, PAIR_COLUMNS)
    uint64_t key,
):
    """Puts the pairs in a random order, by the Fisher-Yates shuffle."""
    require(pairs.shape[1] == PAIR_COLUMNS, "pairs have two columns")
    cdef Py_ssize_t i, j
    cdef uint64_t at_i, at_j  # A pair moves as one 64-bit value.
    with nogil:
        for i in range(1, pairs.shape[0]):
            j = high_product(random_bits(key, i), i + 1)
            memcpy(&at_i, &pairs[i, 0], sizeof(uint64_t))
            memcpy(&at_j, &pairs[j, 0], sizeof(uint64_t))
            memcpy(&pairs[i, 0], &at_j, sizeof(uint64_t))
            memcpy(&pairs[j, 0], &at_i, sizeof(uint64_t))


def permute(
    int64_t[::1] places,  # IN/OUT (places,), each below `count`
    int64_t count,
    uint64_t key,
):
    """Replaces each place by the item at that place in a random order of range(count).

    The order is never stored. A Feistel network permutes the numbers below a power of four, and is
    applied again to each result that is not below `count`.
    """
    cdef int half_bits = (int(count).bit_length() + 1) // 2
    cdef uint64_t half_mask = (1ULL << half_bits) - 1
    cdef uint64_t values[PLACES_AT_ONCE]
    cdef int64_t origins[PLACES_AT_ONCE]  # Where each value belongs in `places`.
    cdef Py_ssize_t taken = 0
    cdef Py_ssize_t pending = 0
    cdef Py_ssize_t i, too_large
    cdef uint64_t left, right, mixed, value
    cdef int round_
    cdef bint outside = False
    for i in range(places.shape[0]):
        outside |= <uint64_t>places[i] >= <uint64_t>count
    require(not outside, "a place is out of range")

    with nogil:
        while pending or taken < places.shape[0]:
            # Many values go through the network together, so that it runs on vectors.
            while pending < PLACES_AT_ONCE and taken < places.shape[0]:
                values[pending] = places[taken]
                origins[pending] = taken
                pending += 1
                taken += 1

            for i in range(pending):
                left = values[i] >> half_bits
                right = values[i] & half_mask
                for round_ in range(FEISTEL_ROUNDS):
                    mixed = left ^ (random_bits(key, right * FEISTEL_STRIDE + round_) & half_mask)
                    left = right
                    right = mixed
                values[i] = left << half_bits | right

            too_large = 0
            for i in range(pending):
                value = values[i]
                places[origins[i]] = value
                values[too_large] = value
                origins[too_large] = origins[i]
                too_large += value >= <uint64_t>count
            pending = too_large
