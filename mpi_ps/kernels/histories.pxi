# The sampled softmax of a model that predicts the next item from the last ones.
#
# A query is the sum of its history's rows, each times the weights of its place, coordinate by
# coordinate. An item's score is `scale` times its cosine with the query.
#
#   table      (distinct, dim)     The rows that the examples use.
#   weights    (places, dim)
#   histories  (examples, places)  Rows of `table`, the latest first, and then NO_ITEM.
#   targets    (examples,)         Rows of `table`.
#   negatives  (k,)                Distinct rows of `table`, which the examples share.

cdef enum:
    NO_ITEM = -1
    HISTORY_CHUNK = 240  # So many examples go forward and back together, and stay in the cache.
    DRAW_BITS = 8  # Of randomness, for the dropout of one coordinate.


cdef inline float dot_floats(const float *a, const float *b, Py_ssize_t count) noexcept nogil:
    cdef float total = dot(<const vec *>a, <const vec *>b, count // LANES)
    cdef Py_ssize_t i
    for i in range(count - count % LANES, count):
        total += a[i] * b[i]
    return total


cdef inline float inverse_length_of(const float *row, Py_ssize_t count) noexcept nogil:
    return 1 / sqrt(dot_floats(row, row, count) + 1e-24)


cdef inline void set_scaled(float *out, const float *row, float factor, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = row[i] * factor


cdef inline void add_through_unit(
    float *row_gradient,  # IN/OUT (count,)
    const float *unit_gradient,  # (count,), by the row at unit length
    float factor,  # On `unit_gradient`.
    const float *row,  # (count,)
    float inverse_length,
    Py_ssize_t count,
) noexcept nogil:
    """Only the part of a gradient that is across a row changes its direction."""
    cdef float along = dot_floats(row, unit_gradient, count) * inverse_length * inverse_length
    add_scaled(row_gradient, unit_gradient, factor * inverse_length, count)
    add_scaled(row_gradient, row, -along * factor * inverse_length, count)


cdef class HistoryPass:
    """Adds up the gradient of a batch, a group of examples at a time."""

    cdef const float[:, ::1] table
    cdef const float[:, ::1] weights
    cdef float[:, ::1] table_gradient
    cdef float[:, ::1] weight_gradient
    cdef Py_ssize_t dim
    cdef float scale
    cdef uint8_t dropped_below  # A coordinate of a query is dropped if its draw is.
    cdef bint has_repeats  # Otherwise an example's earlier items are no candidates for it.
    cdef uint64_t key
    cdef int32_t[::1] negative_at  # (distinct,), each row's place among the negatives, or -1
    cdef float[:, ::1] queries  # (HISTORY_CHUNK, dim), of length `scale`
    cdef float[:, ::1] query_slopes  # (HISTORY_CHUNK, dim)
    cdef float[:, ::1] factors  # (HISTORY_CHUNK, dim), from a history's sum to its query
    cdef uint64_t[::1] draws  # DRAW_BITS for each coordinate of one query

    def __init__(
        self,
        const float[:, ::1] table,
        const float[:, ::1] weights,
        float[:, ::1] table_gradient,  # OUT, like `table`
        float[:, ::1] weight_gradient,  # OUT, like `weights`
        float scale,
        float dropout,
        bint has_repeats,
        uint64_t key,  # Of the dropout.
    ):
        self.dim = table.shape[1]
        require(
            weights.shape[1] == table_gradient.shape[1] == weight_gradient.shape[1] == self.dim
            and table_gradient.shape[0] == table.shape[0]
            and weight_gradient.shape[0] == weights.shape[0],
            "a gradient has the shape of its values",
        )
        self.table = table
        self.weights = weights
        self.table_gradient = table_gradient
        self.weight_gradient = weight_gradient
        np.asarray(table_gradient).fill(0)
        np.asarray(weight_gradient).fill(0)
        self.scale = scale
        self.dropped_below = <uint8_t>(dropout * (1 << DRAW_BITS))
        self.has_repeats = has_repeats
        self.key = key
        self.negative_at = np.full(table.shape[0], -1, np.int32)
        self.queries, self.query_slopes, self.factors = np.empty((3, HISTORY_CHUNK, self.dim), np.float32)
        self.draws = np.empty(self.dim * DRAW_BITS // 64 + 1, np.uint64)

    cdef void make_query(self, Py_ssize_t i, const int32_t *history, Py_ssize_t example) noexcept nogil:
        """`example` is the place in the whole batch, which keys the dropout."""
        cdef Py_ssize_t dim = self.dim
        cdef Py_ssize_t place, j
        cdef float *query = &self.queries[i, 0]
        cdef float *factors = &self.factors[i, 0]
        memset(query, 0, dim * sizeof(float))
        for place in range(self.weights.shape[0]):
            if history[place] == NO_ITEM:
                break
            add_products(query, &self.table[history[place], 0], &self.weights[place, 0], dim)

        cdef uint64_t stream = random_bits(self.key, example)
        for j in range(self.draws.shape[0]):
            self.draws[j] = random_bits(stream, j)
        cdef const uint8_t *draws = <const uint8_t *>&self.draws[0]
        cdef uint8_t dropped_below = self.dropped_below
        for j in range(dim):
            factors[j] = draws[j] >= dropped_below
        for j in range(dim):
            query[j] *= factors[j]
        cdef float factor = self.scale * inverse_length_of(query, dim)
        set_scaled(query, query, factor, dim)
        set_scaled(factors, factors, factor, dim)

    cdef inline void leave_out(self, float *scores, int32_t row) noexcept nogil:
        if row != NO_ITEM and self.negative_at[row] >= 0:
            scores[self.negative_at[row]] = NO_CANDIDATE

    cdef double to_slopes(
        self,
        Py_ssize_t i,
        float *scores,  # IN/OUT (k + 1,), of the negatives, and a place for the target's
        Py_ssize_t k,
        const int32_t *history,
        int32_t target,
    ) noexcept nogil:
        """Replaces the scores by the loss's slopes, and passes the target's back. Returns the loss."""
        cdef Py_ssize_t dim = self.dim
        cdef Py_ssize_t place
        cdef const float *query = &self.queries[i, 0]
        cdef const float *row = &self.table[target, 0]
        cdef float inverse_length = inverse_length_of(row, dim)
        scores[k] = dot_floats(query, row, dim) * inverse_length
        self.leave_out(scores, target)
        if not self.has_repeats:
            for place in range(self.weights.shape[0]):
                self.leave_out(scores, history[place])

        cdef double loss = softmax_slopes(scores, k + 1, k)
        add_through_unit(&self.table_gradient[target, 0], query, scores[k], row, inverse_length, dim)
        set_scaled(&self.query_slopes[i, 0], row, scores[k] * inverse_length, dim)
        return loss

    cdef void pass_back(self, Py_ssize_t i, const int32_t *history) noexcept nogil:
        cdef Py_ssize_t dim = self.dim
        cdef Py_ssize_t place, j
        cdef int32_t row
        cdef const float *query = &self.queries[i, 0]
        cdef const float *factors = &self.factors[i, 0]
        cdef float *slopes = &self.query_slopes[i, 0]
        cdef float along = dot_floats(query, slopes, dim) / (self.scale * self.scale)
        add_scaled(slopes, query, -along, dim)
        for j in range(dim):
            slopes[j] *= factors[j]
        for place in range(self.weights.shape[0]):
            row = history[place]
            if row == NO_ITEM:
                break
            add_products(&self.table_gradient[row, 0], slopes, &self.weights[place, 0], dim)
            add_products(&self.weight_gradient[place, 0], slopes, &self.table[row, 0], dim)

    def add_group(
        self,
        const int32_t[:, ::1] histories,
        const int32_t[::1] targets,
        const int32_t[::1] negatives,
        const float[::1] log_weights,  # (k,), of the number of items that each negative stands for
        Py_ssize_t first_example,  # The group's place in the whole batch.
    ):
        """Adds the gradient of the examples' summed loss, and returns that sum."""
        cdef Py_ssize_t dim = self.dim
        cdef Py_ssize_t examples = targets.shape[0]
        cdef Py_ssize_t k = negatives.shape[0]
        require(
            histories.shape[0] == examples and histories.shape[1] == self.weights.shape[0],
            "each example needs a history",
        )
        require(log_weights.shape[0] == k > 0, "each negative needs a weight")
        cdef float[:, ::1] units = np.empty((k, dim), np.float32)
        cdef float[:, ::1] unit_slopes = np.zeros((k, dim), np.float32)
        cdef float[::1] inverse_lengths = np.empty(k, np.float32)
        cdef float[:, ::1] scores = np.empty((HISTORY_CHUNK, odd_lines(k + 1)), np.float32)

        cdef Matrix queries = by_rows(&self.queries[0, 0], dim)
        cdef Matrix query_slopes = by_rows(&self.query_slopes[0, 0], dim)
        cdef Matrix all_scores = by_rows(&scores[0, 0], scores.shape[1])
        cdef Matrix scores_transposed = transposed(&scores[0, 0], scores.shape[1])
        cdef Matrix first_scores = by_rows(&log_weights[0], 0)
        cdef Matrix negative_slopes = by_rows(&unit_slopes[0, 0], dim)
        cdef Py_ssize_t first, count, i, j
        cdef const float *row
        cdef double loss = 0
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            for j in range(k):
                row = &self.table[negatives[j], 0]
                inverse_lengths[j] = inverse_length_of(row, dim)
                set_scaled(&units[j, 0], row, inverse_lengths[j], dim)
                self.negative_at[negatives[j]] = j

            for first from 0 <= first < examples by HISTORY_CHUNK:
                count = min(<Py_ssize_t>HISTORY_CHUNK, examples - first)
                for i in range(count):
                    self.make_query(i, &histories[first + i, 0], first_example + first + i)
                multiply(all_scores, first_scores, queries, transposed(&units[0, 0], dim), count, dim, k)
                for i in range(count):
                    loss += self.to_slopes(i, &scores[i, 0], k, &histories[first + i, 0], targets[first + i])
                multiply(query_slopes, query_slopes, all_scores, by_rows(&units[0, 0], dim), count, k, dim)
                multiply(negative_slopes, negative_slopes, scores_transposed, queries, k, count, dim)
                for i in range(count):
                    self.pass_back(i, &histories[first + i, 0])

            for j in range(k):
                row = &self.table[negatives[j], 0]
                add_through_unit(
                    &self.table_gradient[negatives[j], 0], &unit_slopes[j, 0], 1, row, inverse_lengths[j], dim
                )
                self.negative_at[negatives[j]] = -1
            restore_denormals(mode)
        return loss
