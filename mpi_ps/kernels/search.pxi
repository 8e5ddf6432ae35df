# Exact search by dot products. Scores are made a tile at a time and used in the cache, so none is stored.
# A score is the same however queries and candidates are divided, so ties are ties on any number of ranks.

cdef enum:
    TILE_QUERIES = 240
    TILE_CANDIDATES = 256
    TILE_STRIDE = TILE_CANDIDATES + 16

cdef float LEFT_OUT = -float("inf")


cdef class Search:
    """Some queries, each with sorted rows to leave out: known[bounds[query, 0]:bounds[query, 1]]."""

    cdef const float[:, ::1] queries
    cdef const int64_t[:, ::1] bounds
    cdef const int32_t[::1] known
    cdef float[:, ::1] tile

    def __init__(self, const float[:, ::1] queries, const int64_t[:, ::1] bounds, const int32_t[::1] known):
        require(bounds.shape[0] == queries.shape[0] and np.max(bounds, initial=0) <= known.shape[0], "each query needs bounds")
        self.queries, self.bounds, self.known = queries, bounds, known
        self.tile = np.empty((TILE_QUERIES, TILE_STRIDE), np.float32)

    cdef void score_tile(self, Py_ssize_t first, Py_ssize_t count, const float *candidates, Py_ssize_t width,
                         int64_t start, int64_t step) noexcept nogil:
        """Of `count` queries against the `width` rows start, start + step, ..."""
        cdef Py_ssize_t dim = self.queries.shape[1], i, j, at, stop
        multiply(by_rows(&self.tile[0, 0], TILE_STRIDE), by_rows(NULL, 0), by_rows(&self.queries[first, 0], dim),
                 transposed(candidates, dim), count, dim, width)
        for i in range(count):
            for j in range(width, TILE_CANDIDATES):
                self.tile[i, j] = LEFT_OUT
            at, stop = self.bounds[first + i, 0], self.bounds[first + i, 1]
            at += first_not_below(&self.known[at], stop - at, start) if at < stop else 0
            while at < stop and self.known[at] < start + width * step:
                if (self.known[at] - start) % step == 0:
                    self.tile[i, (self.known[at] - start) // step] = LEFT_OUT
                at += 1

    cdef int scan(self, const float[:, ::1] candidates, rows, float[:, ::1] scores, int64_t[:, ::1] found, bint counting) except -1:
        require(candidates.shape[0] == len(rows) and candidates.shape[1] == self.queries.shape[1], "the candidates have another shape")
        require(scores.shape[0] == found.shape[0] == self.queries.shape[0] and found.shape[1] == scores.shape[1] + counting > 0,
                "the results have another shape")
        cdef int64_t start = rows.start, step = rows.step
        cdef Py_ssize_t first, at, count, i
        with nogil:
            for first from 0 <= first < self.queries.shape[0] by TILE_QUERIES:
                count = min(<Py_ssize_t>TILE_QUERIES, self.queries.shape[0] - first)
                for at from 0 <= at < candidates.shape[0] by TILE_CANDIDATES:
                    self.score_tile(first, count, &candidates[at, 0], min(<Py_ssize_t>TILE_CANDIDATES, candidates.shape[0] - at),
                                    start + at * step, step)
                    for i in range(count):
                        if counting:
                            count_rivals(&self.tile[i, 0], scores[first + i, 0], &found[first + i, 0])
                        else:
                            offer(&self.tile[i, 0], start + at * step, step, &scores[first + i, 0], &found[first + i, 0], scores.shape[1])
        return 0

    def keep_best(self, candidates, rows, scores, found):
        """Updates each query's best rows and their scores, as heaps. They start as -1 and minus infinity."""
        self.scan(candidates, rows, scores, found, False)

    def count(self, candidates, rows, scores, counts):
        """Adds to counts[query] the rows that score above scores[query, 0], and those that equal it."""
        self.scan(candidates, rows, scores, counts, True)

    def own_scores(self, const float[:, ::1] candidates):
        """Of each query with the candidate in its row, rounded as a search rounds them."""
        require(candidates.shape[0] == self.queries.shape[0] and candidates.shape[1] == self.queries.shape[1], "one candidate for each")
        result = np.empty((candidates.shape[0], 1), np.float32)
        cdef float[:, ::1] out = result
        cdef Py_ssize_t dim = candidates.shape[1], first, count, i
        with nogil:
            for first from 0 <= first < candidates.shape[0] by 16:
                count = min(16, candidates.shape[0] - first)
                multiply(by_rows(&self.tile[0, 0], TILE_STRIDE), by_rows(NULL, 0), by_rows(&self.queries[first, 0], dim),
                         transposed(&candidates[first, 0], dim), count, dim, count)
                for i in range(count):
                    out[first + i, 0] = self.tile[i, i]
        return result


cdef inline Py_ssize_t first_not_below(const int32_t *values, Py_ssize_t count, int64_t value) noexcept nogil:
    cdef Py_ssize_t low = 0, middle
    while low < count:
        middle = (low + count) // 2
        low, count = (middle + 1, count) if values[middle] < value else (low, middle)
    return low


cdef inline void count_rivals(const float *scores, float own, int64_t *counts) noexcept nogil:
    cdef int32_t below = 0, equal = 0
    cdef Py_ssize_t j
    for j in range(TILE_CANDIDATES):
        below, equal = below + (scores[j] < own), equal + (scores[j] == own)
    counts[0], counts[1] = counts[0] + TILE_CANDIDATES - below - equal, counts[1] + equal


cdef inline bint is_worse(float score, int64_t row, float other, int64_t other_row) noexcept nogil:
    return score < other or (score == other and row > other_row)


cdef inline void offer(const float *scores, int64_t start, int64_t step, float *best, int64_t *rows, Py_ssize_t count) noexcept nogil:
    """The heap has its worst row first."""
    cdef Py_ssize_t part, j, at, child
    cdef int64_t row
    for part from 0 <= part < TILE_CANDIDATES by LANES:
        if not any_reaches((<const vec *>(scores + part))[0], best[0]):
            continue
        for j in range(part, part + LANES):
            row, at, child = start + j * step, 0, 1
            if not is_worse(best[0], rows[0], scores[j], row):
                continue
            while child < count:
                child += child + 1 < count and is_worse(best[child + 1], rows[child + 1], best[child], rows[child])
                if not is_worse(best[child], rows[child], scores[j], row):
                    break
                best[at], rows[at], at, child = best[child], rows[child], child, 2 * child + 1
            best[at], rows[at] = scores[j], row


def look_up_pairs(const int64_t[::1] offsets, const int32_t[::1] targets, const int64_t[:, ::1] pairs, bint counting):
    """For each pair of nodes, whether it is an arc or, with `counting`, how many targets the two share."""
    result = np.zeros(pairs.shape[0], np.int64)
    cdef int64_t[::1] out = result
    cdef int64_t i, u, v, j, at
    with nogil:
        for i in range(pairs.shape[0]):
            u, v = pairs[i, 0], pairs[i, 1]
            if max(u, v) >= offsets.shape[0] - 1 or offsets[u] == offsets[u + 1]:
                continue
            if not counting:
                at = offsets[u] + first_not_below(&targets[offsets[u]], offsets[u + 1] - offsets[u], v)
                out[i] = at < offsets[u + 1] and targets[at] == v
                continue
            if offsets[u + 1] - offsets[u] > offsets[v + 1] - offsets[v]:
                u, v = v, u
            at = offsets[v]
            for j in range(offsets[u], offsets[u + 1]):
                at += first_not_below(&targets[at], offsets[v + 1] - at, targets[j])
                if at == offsets[v + 1]:
                    break
                out[i] += targets[at] == targets[j]
    return result
