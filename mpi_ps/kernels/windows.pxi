# Samples from sequences: windows over text or walks, and the walks themselves.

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
    """The windows of `window_samples` as (members, bags): each bag is a stretch of the members with its centre as the hole."""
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


def window_samples(const int32_t[::1] tokens, const int64_t[::1] places, Py_ssize_t start, Py_ssize_t stop,
                   int window, bint bags, uint64_t key):
    """Samples for the centres tokens[start:stop]: a (neighbour, centre) pair for each neighbour or, with `bags`,
    one (neighbours..., centre) row. A window's width is uniform in 1..window, and it stops at a negative token."""
    require(0 <= start <= stop <= tokens.shape[0] == places.shape[0], "the centres are out of range")
    result = np.empty((stop - start, 2 * window + 1) if bags else (2 * window * (stop - start), 2), np.int32)
    cdef int32_t[:, ::1] rows = result
    cdef Py_ssize_t i, j, width, left, right, count = 0, size
    cdef int32_t *out
    with nogil:
        for i in range(start, stop):
            if tokens[i] < 0:
                continue
            width, left, right = width_at(key, places[i], window), i, i
            while left > max(0, i - width) and tokens[left - 1] >= 0:
                left -= 1
            while right < min(tokens.shape[0] - 1, i + width) and tokens[right + 1] >= 0:
                right += 1
            size = right - left
            if size == 0:
                continue
            out = &rows[count, 0]
            if bags:
                for j in range(2 * window):
                    out[j] = tokens[left + j + (left + j >= i)] if j < size else -1
                out[2 * window] = tokens[i]
                count += 1
            else:
                for j in range(size):
                    out[2 * j], out[2 * j + 1] = tokens[left + j + (left + j >= i)], tokens[i]
                count += size
    return result[:count]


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
