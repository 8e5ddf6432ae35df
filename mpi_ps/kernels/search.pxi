# Exact search by dot products: each query's best rows, or how many rows outscore its answer.
#
# Scores are made a tile at a time and used while they are in the cache, so none is stored. A score
# does not depend on how queries and candidates are divided, so every rank count has the same ties.
#
#   queries     (queries, dim)
#   candidates  (candidates, dim)         Their row numbers are the range `rows`.
#   allowed     (all rows,)               A flag for each row that a list may hold; or None for all.
#   known       (any number,)             Rows to leave out, sorted for each query.
#   bounds      (queries, KNOWN_COLUMNS)  The part of `known` that each query leaves out.
#   scores      (queries, count)          The best scores so far, as a heap with the worst first.
#   found       (queries, count)          The rows that have those scores.
#   counts      (queries, RIVAL_COLUMNS)

cdef enum:
    KNOWN_START
    KNOWN_STOP
    KNOWN_COLUMNS

cdef enum:
    RIVALS_ABOVE
    RIVALS_TIED
    RIVAL_COLUMNS

cdef enum:
    TILE_QUERIES = 240
    TILE_CANDIDATES = 256
    TILE_STRIDE = TILE_CANDIDATES + LINE_FLOATS  # Rows a power of two apart would share cache sets.
    DIAGONAL_TILE = 16  # The side of a tile of which only the diagonal is used.

cdef float LEFT_OUT = -float("inf")


cdef inline void count_rivals(
    const float *scores,  # (TILE_CANDIDATES,)
    float answer_score,
    int64_t *counts,  # IN/OUT (RIVAL_COLUMNS,)
) noexcept nogil:
    """Counts the scores above the answer's, and those equal to it. A NaN counts as above."""
    cdef int32_t below = 0
    cdef int32_t tied = 0
    cdef Py_ssize_t j
    for j in range(TILE_CANDIDATES):
        below += scores[j] < answer_score
        tied += scores[j] == answer_score
    counts[RIVALS_ABOVE] += TILE_CANDIDATES - below - tied
    counts[RIVALS_TIED] += tied


cdef inline bint is_worse(
    float score,
    int64_t row,
    float other_score,
    int64_t other_row,
) noexcept nogil:
    """Of two rows with the same score, the later one is worse."""
    return score < other_score or (score == other_score and row > other_row)


cdef inline void offer_to_heap(
    const float *scores,  # (TILE_CANDIDATES,), of the rows start, start + step, ...
    int64_t start,
    int64_t step,
    float *best,  # IN/OUT (count,)
    int64_t *rows,  # IN/OUT (count,)
    Py_ssize_t count,
) noexcept nogil:
    """Lets each row that beats the worst one in the heap take its place."""
    cdef Py_ssize_t first, j, at, child
    cdef int64_t row
    for first from 0 <= first < TILE_CANDIDATES by LANES:
        if not any_reaches((<const vec *>(scores + first))[0], best[0]):
            continue
        for j in range(first, first + LANES):
            row = start + j * step
            if not is_worse(best[0], rows[0], scores[j], row):
                continue
            at = 0
            child = 1
            while child < count:  # The new row sinks below each child that is worse.
                if child + 1 < count:
                    child += is_worse(best[child + 1], rows[child + 1], best[child], rows[child])
                if not is_worse(best[child], rows[child], scores[j], row):
                    break
                best[at] = best[child]
                rows[at] = rows[child]
                at = child
                child = 2 * child + 1
            best[at] = scores[j]
            rows[at] = row


cdef class Search:
    """Some queries, each with rows to leave out."""

    cdef const float[:, ::1] queries
    cdef const int64_t[:, ::1] bounds
    cdef const int32_t[::1] known
    cdef const uint8_t[::1] allowed
    cdef bint allows_all
    cdef float[:, ::1] tile  # (TILE_QUERIES, TILE_STRIDE)

    def __init__(
        self,
        const float[:, ::1] queries,  # (queries, dim)
        const int64_t[:, ::1] bounds,  # (queries, KNOWN_COLUMNS)
        const int32_t[::1] known,  # (any number,)
        const uint8_t[::1] allowed=None,
    ):
        require(
            bounds.shape[0] == queries.shape[0] and np.max(bounds, initial=0) <= known.shape[0],
            "each query needs bounds",
        )
        self.queries = queries
        self.bounds = bounds
        self.known = known
        self.allowed = allowed
        self.allows_all = allowed is None
        self.tile = np.empty((TILE_QUERIES, TILE_STRIDE), np.float32)

    cdef inline void multiply_into_tile(
        self,
        Py_ssize_t first,
        Py_ssize_t count,
        const float *candidates,  # (width, dim)
        Py_ssize_t width,
    ) noexcept nogil:
        """Writes the dot products of `count` queries, from `first` on, with the candidates."""
        cdef Py_ssize_t dim = self.queries.shape[1]
        cdef Matrix tile = by_rows(&self.tile[0, 0], TILE_STRIDE)
        cdef Matrix queries = by_rows(&self.queries[first, 0], dim)
        multiply(tile, from_zero(), queries, transposed(candidates, dim), count, dim, width)

    cdef void score_tile(
        self,
        Py_ssize_t first,
        Py_ssize_t count,
        const float *candidates,  # (width, dim), the rows start, start + step, ...
        Py_ssize_t width,
        int64_t start,
        int64_t step,
    ) noexcept nogil:
        """Fills the tile for `count` queries. Rows that are left out, and spare columns, score LEFT_OUT."""
        cdef Py_ssize_t i, j, at, stop
        cdef int64_t offset
        cdef int32_t is_allowed[TILE_CANDIDATES]
        self.multiply_into_tile(first, count, candidates, width)
        for j in range(width):
            is_allowed[j] = self.allows_all or self.allowed[start + j * step]
        for i in range(count):
            if not self.allows_all:
                for j in range(width):
                    self.tile[i, j] = self.tile[i, j] if is_allowed[j] else LEFT_OUT
            for j in range(width, TILE_CANDIDATES):
                self.tile[i, j] = LEFT_OUT
            at = self.bounds[first + i, KNOWN_START]
            stop = self.bounds[first + i, KNOWN_STOP]
            if at < stop:
                at += first_not_below(&self.known[at], stop - at, start)
            while at < stop and self.known[at] < start + width * step:
                offset = self.known[at] - start
                if offset % step == 0:
                    self.tile[i, offset // step] = LEFT_OUT
                at += 1

    cdef int scan(
        self,
        const float[:, ::1] candidates,  # (candidates, dim)
        rows,
        float[:, ::1] scores,  # IN/OUT (queries, count); or, if counting, (queries, 1)
        int64_t[:, ::1] found,  # IN/OUT (queries, count); or, if counting, (queries, RIVAL_COLUMNS)
        bint counting,
    ) except -1:
        """Scores every query against every candidate, for `keep_best` or for `count`."""
        cdef Py_ssize_t queries = self.queries.shape[0]
        cdef Py_ssize_t columns = scores.shape[1] + 1 if counting else scores.shape[1]
        require(
            candidates.shape[0] == len(rows) and candidates.shape[1] == self.queries.shape[1],
            "the candidates have another shape",
        )
        require(
            scores.shape[0] == found.shape[0] == queries and found.shape[1] == columns > 0,
            "the results have another shape",
        )
        require(self.allows_all or not rows or rows[len(rows) - 1] < self.allowed.shape[0], "each row needs a flag")
        cdef int64_t start = rows.start
        cdef int64_t step = rows.step
        cdef int64_t first_row
        cdef const float *tile_row
        cdef Py_ssize_t first, at, count, width, i
        with nogil:
            for first from 0 <= first < queries by TILE_QUERIES:
                count = min(<Py_ssize_t>TILE_QUERIES, queries - first)
                for at from 0 <= at < candidates.shape[0] by TILE_CANDIDATES:
                    width = min(<Py_ssize_t>TILE_CANDIDATES, candidates.shape[0] - at)
                    first_row = start + at * step
                    self.score_tile(first, count, &candidates[at, 0], width, first_row, step)
                    for i in range(count):
                        tile_row = &self.tile[i, 0]
                        if counting:
                            count_rivals(tile_row, scores[first + i, 0], &found[first + i, 0])
                        else:
                            offer_to_heap(
                                tile_row,
                                first_row,
                                step,
                                &scores[first + i, 0],
                                &found[first + i, 0],
                                scores.shape[1],
                            )
        return 0

    def keep_best(
        self,
        candidates,  # (candidates, dim)
        rows,  # The range of their row numbers.
        scores,  # IN/OUT (queries, count), minus infinity at first
        found,  # IN/OUT (queries, count), -1 at first
    ):
        """Updates each query's best rows and their scores."""
        self.scan(candidates, rows, scores, found, False)

    def count(
        self,
        candidates,  # (candidates, dim)
        rows,  # The range of their row numbers.
        scores,  # (queries, 1), of each query's answer
        counts,  # IN/OUT (queries, RIVAL_COLUMNS)
    ):
        """Adds to `counts` the rows that score above each answer, and those that tie with it."""
        self.scan(candidates, rows, scores, counts, True)

    def answer_scores(
        self,
        const float[:, ::1] candidates,  # (queries, dim)
    ):
        """Returns (queries, 1): the score of query i with candidate i, rounded as in a search."""
        require(
            candidates.shape[0] == self.queries.shape[0]
            and candidates.shape[1] == self.queries.shape[1],
            "one candidate for each",
        )
        result = np.empty((candidates.shape[0], 1), np.float32)
        cdef float[:, ::1] out = result
        cdef Py_ssize_t first, count, i
        with nogil:
            for first from 0 <= first < candidates.shape[0] by DIAGONAL_TILE:
                count = min(<Py_ssize_t>DIAGONAL_TILE, candidates.shape[0] - first)
                self.multiply_into_tile(first, count, &candidates[first, 0], count)
                for i in range(count):
                    out[first + i, 0] = self.tile[i, i]
        return result
