# Counter-based draws: the value at (key, index) never depends on what was drawn before.

cdef inline uint64_t random_bits(uint64_t key, uint64_t index) noexcept nogil:
    cdef uint64_t z = key + (index + 1) * 0x9E3779B97F4A7C15ULL  # SplitMix64
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ULL
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBULL
    return z ^ (z >> 31)


cdef inline float unit_float(uint64_t bits) noexcept nogil:
    return <float><int32_t>(bits >> 40) * <float>(1.0 / 16777216)


cdef inline int64_t pick(const uint32_t *alias, int64_t count, uint64_t bits) noexcept nogil:
    """An index below count, by the alias table or, without one, uniformly."""
    cdef uint64_t slot = high_product(bits, count)
    if alias == NULL:
        return slot
    cdef uint64_t other = alias[2 * slot + 1]
    # Arithmetic, not a branch: the coin is unpredictable.
    return other ^ ((slot ^ other) & -<uint64_t>(((bits * count) >> 32) < alias[2 * slot]))


def fill_uniform(float[:, :] out, uint64_t key, int64_t first_row, int64_t row_step, int64_t first_column,
                 float low, float high):
    """Writes values from low up to high that depend only on the key and on each cell's global row and column."""
    require(out.shape[1] < 2 or out.strides[1] == sizeof(float), "rows must be contiguous")
    cdef Py_ssize_t i, j, width = out.shape[1]
    cdef uint64_t row_key
    cdef float *row
    with nogil:
        for i in range(out.shape[0]):
            row_key, row = random_bits(key, first_row + i * row_step), &out[i, 0]
            for j in range(width):
                row[j] = unit_float(random_bits(row_key, first_column + j))
            for j in range(width if low != 0 or high != 1 else 0):
                row[j] = low + (high - low) * row[j]


def to_dropout_mask(float[::1] uniform, float share):
    """Turns U[0, 1) values into 0 for this share of them, and 1 / (1 - share) for the rest."""
    cdef float *values = &uniform[0]
    cdef float kept = 1 / (1 - share)
    cdef Py_ssize_t i, count = uniform.shape[0]
    with nogil:
        for i in range(count):
            values[i] = kept if values[i] >= share else 0


cdef void fill_alias(double *weights, int64_t count, uint32_t *stack, uint32_t *out) noexcept nogil:
    """Walker's method. Overwrites weights; light indices grow from the front of the stack and heavy from its back."""
    cdef int64_t i, small = 0, large = count, light, heavy
    cdef double total = 0
    for i in range(count):
        total += weights[i]
    for i in range(count):
        weights[i] = weights[i] / total * count if total > 0 else 1
        out[2 * i], out[2 * i + 1] = 0, i
        if weights[i] < 1:
            stack[small] = i
            small += 1
        else:
            large -= 1
            stack[large] = i
    while small > 0 and large < count:
        small -= 1
        light, heavy = stack[small], stack[large]
        out[2 * light], out[2 * light + 1] = <uint32_t>(weights[light] * 4294967296.0), heavy
        weights[heavy] -= 1 - weights[light]
        if weights[heavy] < 1:
            stack[small] = heavy
            small += 1
            large += 1


def build_alias(weights, uint32_t[:, ::1] out):
    """Row i of out is (the chance of keeping i, scaled to 2^32; the index drawn otherwise)."""
    cdef double[::1] scaled = np.array(weights, np.float64)
    require(out.shape[0] == scaled.shape[0] < 2**32 and out.shape[1] == 2, "out must be (len(weights), 2)")
    cdef uint32_t[::1] stack = np.empty(scaled.shape[0], np.uint32)
    with nogil:
        fill_alias(&scaled[0], scaled.shape[0], &stack[0], &out[0, 0])


def draw_indices(const uint32_t[:, ::1] alias, uint64_t key, int32_t[::1] out):
    require(alias.shape[0] > 0 or out.shape[0] == 0, "nothing to draw from")
    cdef Py_ssize_t i
    with nogil:
        for i in range(out.shape[0]):
            out[i] = pick(&alias[0, 0], alias.shape[0], random_bits(key, i))


def draw_edges(const int32_t[:, ::1] edges, const uint32_t[:, ::1] alias, const int64_t[::1] starts,
               const int64_t[::1] stops, const int64_t[::1] counts, uint64_t key, int32_t[:, ::1] out):
    """For each cell c in turn, writes counts[c] draws from edges[starts[c]:stops[c]]. No alias means equal weights."""
    cdef int64_t cell, i, done = 0, total = 0, size, stop, run
    for cell in range(counts.shape[0]):
        total += counts[cell]
    require(edges.shape[1] == 2 == out.shape[1] and total == out.shape[0], "out must hold every draw")
    cdef int64_t picked[64]
    cdef const uint32_t *table = NULL
    cdef const uint64_t *pairs
    cdef uint64_t *drawn
    cdef bint weighted = alias is not None
    with nogil:
        for cell in range(counts.shape[0]):
            size, stop = stops[cell] - starts[cell], done + counts[cell]
            while done < stop:  # In runs, so that the cache misses of each stage overlap.
                run = min(64, stop - done)
                pairs, drawn = <const uint64_t *>&edges[starts[cell], 0], <uint64_t *>&out[done, 0]
                if weighted:
                    table = &alias[starts[cell], 0]
                    for i in range(run):
                        prefetch(table + 2 * high_product(random_bits(key, done + i), size))
                for i in range(run):
                    picked[i] = pick(table, size, random_bits(key, done + i))
                    prefetch(pairs + picked[i])
                for i in range(run):
                    memcpy(drawn + i, pairs + picked[i], 8)
                done += run


def shuffle_pairs(int32_t[:, ::1] pairs, uint64_t key):
    require(pairs.shape[1] == 2, "pairs have two columns")
    cdef Py_ssize_t i, j
    cdef uint64_t held
    with nogil:
        for i in range(1, pairs.shape[0]):
            j = high_product(random_bits(key, i), i + 1)
            memcpy(&held, &pairs[i, 0], 8)
            pairs[i, 0], pairs[i, 1] = pairs[j, 0], pairs[j, 1]
            memcpy(&pairs[j, 0], &held, 8)


def permute(int64_t[::1] places, int64_t count, uint64_t key):
    """Replaces each place by the item there in a random order of range(count): a Feistel network, repeated until it fits."""
    cdef int half = (int(count).bit_length() + 1) // 2, turn
    cdef uint64_t left, right, mask = (1ULL << half) - 1
    cdef uint64_t values[256]
    cdef int64_t origins[256]
    cdef Py_ssize_t i, taken = 0, live = 0, unfit
    cdef bint outside = False
    for i in range(places.shape[0]):
        outside |= <uint64_t>places[i] >= <uint64_t>count
    require(not outside, "a place is out of range")
    with nogil:
        while live or taken < places.shape[0]:  # Many at a time, so that the network runs on vectors.
            while live < 256 and taken < places.shape[0]:
                values[live], origins[live], live, taken = places[taken], taken, live + 1, taken + 1
            for i in range(live):
                left, right = values[i] >> half, values[i] & mask
                for turn in range(6):
                    left, right = right, left ^ (random_bits(key, right * 8 + turn) & mask)
                values[i] = left << half | right
            unfit = 0
            for i in range(live):
                left = places[origins[i]] = values[i]
                values[unfit], origins[unfit] = left, origins[i]
                unfit += left >= <uint64_t>count
            live = unfit


cdef inline uint64_t reciprocal(uint32_t divisor) noexcept nogil:
    return (1ULL << 63) // divisor + 1


cdef inline uint32_t quotient(uint32_t x, uint64_t reciprocal) noexcept nogil:
    """Exact for x and the divisor below 2^31, and several times quicker than a division."""
    return high_product(2ULL * x, reciprocal)


def bin_pairs(const int32_t[:, ::1] pairs, const float[::1] weights, const int32_t[:] keys, uint32_t bins,
              uint32_t buckets, tuple blocks, int64_t[::1] cursors, int32_t[:, ::1] out, float[::1] out_weights):
    """One pass of a stable counting sort by (key % bins, bucket); with no `out` it only counts.

    `blocks` counts those of the sources and of the targets. Row r is written as r // blocks, its place in its block.
    A pair's bucket is its source's place % buckets.
    """
    require(keys.shape[0] == pairs.shape[0], "each pair needs a key")
    require(cursors.shape[0] >= <int64_t>bins * buckets, "one cursor is needed for each bucket")
    cdef uint64_t by_source = reciprocal(blocks[0])
    cdef uint64_t by_target = reciprocal(blocks[1])
    cdef uint64_t by_bins = reciprocal(bins)
    cdef uint64_t by_buckets = reciprocal(buckets)
    cdef uint32_t key, source
    cdef Py_ssize_t i, bucket, place
    cdef bint fill = out is not None
    cdef bint weighted = out_weights is not None
    with nogil:
        for i in range(pairs.shape[0]):
            key = keys[i]
            source = quotient(pairs[i, 0], by_source)
            bucket = key - quotient(key, by_bins) * bins
            if buckets > 1:
                bucket = bucket * buckets + source - quotient(source, by_buckets) * buckets
            place = cursors[bucket]
            cursors[bucket] = place + 1
            if fill:
                out[place, 0] = source
                out[place, 1] = quotient(pairs[i, 1], by_target)
                if weighted:
                    out_weights[place] = weights[i]
