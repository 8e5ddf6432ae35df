# Samples from sequences: windows over text or walks, and the walks themselves.

cdef enum:
    RUN = 8  # Pairs are written so many at a time, and the spare ones overwritten, since a loop's end is a coin toss.
    WALKS_AHEAD = 16


def subsample(const int32_t[::1] tokens, int32_t vocabulary, const uint32_t[::1] keep, uint64_t key, int64_t first):
    """Drops common words at random, and all past the vocabulary. Negative tokens are line ends and always stay.

    `first` is the first token's place in the run. Returns the tokens kept and their places.
    """
    kept, places = np.empty(tokens.shape[0], np.int32), np.empty(tokens.shape[0], np.int64)
    cdef int32_t[::1] out = kept
    cdef int64_t[::1] where = places
    cdef Py_ssize_t i, count = 0, last = keep.shape[0] - 1
    with nogil:
        for i in range(tokens.shape[0]):
            out[count], where[count] = tokens[i], first + i
            # The last entry stands for line ends and for all the rare words.
            count += (tokens[i] < vocabulary) & (
                (random_bits(key, first + i) >> 32) <= keep[min(<Py_ssize_t><uint32_t>tokens[i], last)])
    return kept[:count], places[:count]


cdef inline Py_ssize_t width_at(uint64_t key, int64_t place, int window) noexcept nogil:
    return 1 + high_product(random_bits(key, place), window)


def window_bags(const int32_t[::1] tokens, const int64_t[::1] places, Py_ssize_t start, Py_ssize_t stop, int window,
                uint64_t key):
    """The windows of `window_pairs` as (members, bags): each bag is a stretch of the members with its centre as the hole."""
    require(0 <= start <= stop <= tokens.shape[0] == places.shape[0] < 2**31, "the centres are out of range")
    kept, result = np.empty(tokens.shape[0], np.int32), np.empty((stop - start, BAG + 1), np.int32)
    cdef int32_t[::1] members = kept
    cdef int32_t[:, ::1] bags = result
    cdef Py_ssize_t line = max(0, start - window), last = min(tokens.shape[0], stop + window), end, i, width
    cdef Py_ssize_t count = 0, size = 0, shift
    with nogil:
        while line < last:
            end = line
            while end < last and tokens[end] >= 0:
                end += 1
            if end - line > 1:
                memcpy(&members[size], &tokens[line], (end - line) * sizeof(int32_t))
                shift, size = size - line, size + end - line
                for i in range(max(line, start), min(end, stop)):
                    width = width_at(key, places[i], window)
                    bags[count, 0], bags[count, 1], bags[count, 2] = max(line, i - width) + shift, i + shift, i + 1 + shift
                    bags[count, 3], bags[count, 4] = min(end, i + width + 1) + shift, tokens[i]
                    count += 1
            line = end + 1
    return kept[:size], result[:count]


def window_pairs(const int32_t[::1] tokens, const int64_t[::1] places, Py_ssize_t start, Py_ssize_t stop, int window,
                 uint64_t key, uint32_t source_block, uint32_t source_blocks, uint32_t target_blocks):
    """For each target block, the (neighbour, centre) pairs of the centres tokens[start:stop] whose neighbour lies in
    `source_block`, as rows within the blocks. A window's width is uniform in 1..window, and it stops at a negative token."""
    require(0 <= start <= stop <= tokens.shape[0] == places.shape[0] < 2**31, "the centres are out of range")
    cdef Py_ssize_t length = tokens.shape[0], i, j, k, end, line = 0, count = 0, width, hole, skip
    cdef uint64_t by_source = reciprocal(source_blocks), by_target = reciprocal(target_blocks)
    cdef int32_t[::1] sources = np.zeros(length + RUN + 1, np.int32), before = np.empty(length + 1, np.int32)
    cdef int32_t[:, ::1] windows = np.zeros((length, 2), np.int32)  # The first of its sources, and their number.
    sizes = np.zeros(target_blocks, np.int64)
    cdef int64_t[::1] cursors = sizes
    cdef uint32_t token, row
    with nogil:
        for i in range(length):
            token = max(0, tokens[i])
            before[i] = count
            sources[count] = row = quotient(token, by_source)
            count += (tokens[i] >= 0) & (token - row * source_blocks == source_block)
        before[length] = count
        while line < stop:
            end = line
            while end < length and tokens[end] >= 0:
                end += 1
            for i in range(max(line, start), min(end, stop)):
                width = width_at(key, places[i], window)
                windows[i, 0] = j = before[max(line, i - width)]
                windows[i, 1] = count = before[min(end, i + width + 1)] - j - (before[i + 1] - before[i])
                cursors[tokens[i] - quotient(tokens[i], by_target) * target_blocks] += count
            line = end + 1
    starts = np.cumsum(sizes + RUN) - sizes - RUN
    result, cursors = np.empty((starts[target_blocks - 1] + sizes[target_blocks - 1] + RUN, 2), np.int32), starts.copy()
    cdef int32_t[:, ::1] pairs = result
    cdef int32_t *out
    cdef const int32_t *near
    with nogil:
        for i in range(start, stop):
            token = max(0, tokens[i])
            row, near, count = quotient(token, by_target), &sources[windows[i, 0]], windows[i, 1]
            hole, skip, j = before[i] - windows[i, 0], before[i + 1] - before[i], 0
            out = &pairs[cursors[token - row * target_blocks], 0]
            cursors[token - row * target_blocks] += count
            while True:
                for k in range(RUN):
                    out[2 * (j + k)], out[2 * (j + k) + 1] = near[j + k + (skip & (j + k >= hole))], row
                j += RUN
                if j >= count:
                    break
    return [result[at : at + size] for at, size in zip(starts.tolist(), sizes.tolist())]


def pad_bags(const int32_t[::1] members, const int32_t[:, ::1] bags, Py_ssize_t width):
    """Each bag as a row of `width` members padded with -1, and then its target."""
    result = np.full((bags.shape[0], width + 1), -1, np.int32)
    cdef int32_t[:, ::1] rows = result
    cdef Py_ssize_t i, j, left
    with nogil:
        for i in range(bags.shape[0]):
            left, rows[i, width] = bags[i, 1] - bags[i, 0], bags[i, BAG]
            for j in range(min(width, size_of_bag(&bags[i, 0]))):
                rows[i, j] = members[bags[i, 0] + j if j < left else bags[i, 2] + j - left]
    return result


cdef inline bint has_arc(const int32_t *targets, int64_t start, int64_t stop, int32_t node) noexcept nogil:
    cdef int64_t middle
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (middle, stop) if targets[middle] <= node else (start, middle)
    return start < stop and targets[start] == node


def walk(const int64_t[::1] offsets, const int32_t[::1] targets, const uint32_t[:, ::1] alias,
         const int64_t[::1] starts, int64_t first, double p, double q, uint64_t key, int32_t[:, ::1] out):
    """Walk number first + i begins at starts[i] and fills out[i]. It ends at a sink, and -1 pads it and follows it.

    node2vec's bias is applied by rejection. The step back gets a chance of its own, so that a small p costs no retries.
    """
    require(out.shape[0] == starts.shape[0] and out.shape[1] > 1, "one row is needed for each walk")
    cdef Py_ssize_t i, step
    cdef int32_t node, previous, chosen
    cdef int64_t start, degree
    cdef uint64_t stream, draws
    cdef bint weighted = alias is not None, biased = p != 1 or q != 1
    cdef double top = max(1.0, 1 / q), weight
    if weighted:  # The chance of the step back is not at hand, so it stays under the envelope.
        top = max(top, 1 / p)
    cdef double excess = max(0.0, 1 / p - top)
    with nogil:
        for step in range(out.shape[1]):  # All walks advance together, so that their cache misses overlap.
            for i in range(out.shape[0]):
                node = out[i + WALKS_AHEAD, step - 1] if step and i + WALKS_AHEAD < out.shape[0] else -1
                if node >= 0:
                    stream = random_bits(random_bits(key, first + i + WALKS_AHEAD), step)
                    start = offsets[node] + high_product(random_bits(stream, 0), offsets[node + 1] - offsets[node])
                    prefetch_to_read(&targets[0] + start)
                node = starts[i] if step == 0 else out[i, step - 1]
                if step == 0 or node < 0:
                    out[i, step] = node
                    continue
                start, degree = offsets[node], offsets[node + 1] - offsets[node]
                previous, chosen = out[i, step - 2] if step > 1 else -1, -1
                stream, draws = random_bits(random_bits(key, first + i), step), 0
                while degree and step + 1 < out.shape[1]:
                    chosen = targets[start + pick(&alias[start, 0] if weighted else NULL, degree, random_bits(stream, draws))]
                    if not biased or previous < 0:
                        break
                    if (excess and unit_float(random_bits(stream, draws + 1)) * (top * degree + excess) < excess
                            and has_arc(&targets[0], start, start + degree, previous)):
                        chosen = previous
                        break
                    weight = 1 / p if chosen == previous else 1 / q
                    if chosen != previous and q != 1 and has_arc(&targets[0], offsets[previous], offsets[previous + 1], chosen):
                        weight = 1
                    if unit_float(random_bits(stream, draws + 2)) * top < weight:
                        break
                    draws += 3
                out[i, step] = chosen


def build_row_aliases(const int64_t[::1] offsets, const float[::1] weights, uint32_t[:, ::1] out):
    """An alias table for each node's arcs."""
    require(out.shape[0] == weights.shape[0] and out.shape[1] == 2, "out must be (len(weights), 2)")
    cdef double[::1] scaled = np.empty(np.max(np.diff(offsets)))
    cdef uint32_t[::1] stack = np.empty(scaled.shape[0], np.uint32)
    cdef Py_ssize_t node, i
    with nogil:
        for node in range(offsets.shape[0] - 1):
            for i in range(offsets[node + 1] - offsets[node]):
                scaled[i] = weights[offsets[node] + i]
            if offsets[node + 1] > offsets[node]:
                fill_alias(&scaled[0], offsets[node + 1] - offsets[node], &stack[0], &out[offsets[node], 0])
