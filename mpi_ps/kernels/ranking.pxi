# A softmax over each sample's target and negatives that a batch shares, so that the scores are one matrix product.
#
# A sample is (source, target) or (head, tail, relation). The source and relation make a query, which is scored against
# targets by a dot product or a distance. Complex numbers lie as (real, imaginary) pairs. All gradients of a batch come
# from the values before it; each row then takes one AdaGrad step on their sum.

cdef enum Score:
    COSINE, DISTMULT, COMPLEX, TRANSE, ROTATE

SCORES = ("cosine", "distmult", "complex", "transe", "rotate")

cdef float NEVER = -1e30  # The score of what is no candidate.


cdef struct Layers:
    vec *values
    Py_ssize_t state  # From a row to its sums of squared gradients.
    Frozen frozen
    Py_ssize_t first, step  # Row i here is row first + i * step of its table.
    Py_ssize_t hubs  # So many of the table's first rows lie with the hubs, and not here.


cdef struct Slot:  # A row that the batch uses.
    vec *row
    Py_ssize_t state
    float uses  # As a sample's own row, for which it is penalised.
    float inverse_length
    bint frozen


cdef inline float dot(const vec *a, const vec *b, Py_ssize_t n) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t c
    for c in range(n):
        total = total + a[c] * b[c]
    return sum_by_halves(total)


cdef inline float distance(const vec *a, const vec *b, Py_ssize_t n) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t c
    for c in range(n):
        total = total + (a[c] - b[c]) * (a[c] - b[c])
    return sqrt(sum_by_halves(total) + 1e-6)


cdef inline vec on_unit_circle(vec x) noexcept nogil:
    return x / (modulus(x) + splat(1e-12))


cdef class SoftmaxSteps:
    cdef Score score
    cdef Py_ssize_t n, columns, batch, k, stride, used, distinct
    cdef float scale, penalty
    cdef Layers source, target, hubs, relations
    cdef vec *negatives
    cdef vec *queries
    cdef vec *query_grads
    cdef vec *grads  # One for each slot. The distinct negatives have the first.
    cdef float *scores  # [sample, negative], and then the sample's target and its source.
    cdef float *distances
    cdef float *bias
    cdef float *squares
    cdef float *pull
    cdef Slot *slots
    cdef int32_t[::1] slot_at
    cdef int32_t[:, ::1] own  # The slots of each sample's source, target and relation.
    cdef int slot_bits
    cdef list arrays

    def __init__(self, str score, Py_ssize_t columns, Py_ssize_t batch, Py_ssize_t k, float scale, float penalty):
        """`scale` multiplies cosines, and `penalty` the sum of cubed moduli of each sample's rows."""
        require(columns > 0 and columns % ROW_MULTIPLE == 0 and k > 0 and batch > 0, "rows must be padded, and sizes positive")
        self.score, self.columns, self.n = <Score><int>SCORES.index(score), columns, columns // LANES
        self.batch, self.k, self.scale, self.penalty, self.arrays = batch, (k + 15) // 16 * 16, scale, penalty, []
        self.stride, slots = odd_lines(self.k + 16), self.k + 3 * batch
        self.negatives, self.grads = <vec *>self.keep(self.k * columns), <vec *>self.keep(slots * columns)
        self.queries, self.query_grads = <vec *>self.keep(batch * columns), <vec *>self.keep(batch * columns)
        self.scores, self.distances = self.keep(batch * self.stride), self.keep(self.stride)
        self.bias, self.squares, self.pull = self.keep(self.k), self.keep(self.k), self.keep(self.k + batch)
        self.slots, self.slot_bits = <Slot *>self.keep(slots * sizeof(Slot) // 4), int(4 * slots).bit_length()
        self.slot_at, self.own = np.empty(1 << self.slot_bits, np.int32), np.zeros((batch, 3), np.int32)

    cdef float *keep(self, Py_ssize_t size) except NULL:
        cdef float[::1] array = np.zeros(size + 16, np.float32)
        self.arrays.append(array)
        return <float *>((<size_t>&array[0] + 63) & ~<size_t>63)

    cdef inline int32_t slot_of(self, const Layers *table, Py_ssize_t number) noexcept nogil:
        if table.first + number * table.step < table.hubs:
            table, number = &self.hubs, table.first + number * table.step
        cdef vec *row = table.values + number * self.n
        cdef uint64_t at = random_bits(<size_t>row, 0) >> (64 - self.slot_bits)
        while self.slot_at[at] >= 0 and self.slots[self.slot_at[at]].row != row:
            at = (at + 1) & ((1ULL << self.slot_bits) - 1)
        if self.slot_at[at] < 0:
            self.slots[self.used] = Slot(row, table.state, 0, 1, is_frozen(&table.frozen, number))
            self.slot_at[at], self.used = self.used, self.used + 1
        return self.slot_at[at]

    cdef inline void fetch(self, const vec *row) noexcept nogil:
        cdef Py_ssize_t at
        for at from 0 <= at < self.columns by 16:
            prefetch(<const float *>row + at)

    cdef inline const vec *measured(self, Py_ssize_t slot) noexcept nogil:
        cdef const vec *row = self.slots[slot].row
        if self.score == COSINE:
            self.slots[slot].inverse_length = 1 / sqrt(dot(row, row, self.n) + 1e-24)
        return row

    cdef void take_negatives(self, const int32_t *rows, const float *weights, Py_ssize_t count) noexcept nogil:
        """A row that was drawn again adds its weight to the first draw's."""
        cdef Py_ssize_t n = self.n, j, c, slot
        cdef const vec *row
        cdef vec length
        memset(&self.slot_at[0], 255, sizeof(int32_t) << self.slot_bits)
        memset(self.bias, 0, self.k * sizeof(float))
        self.used = 0
        for j in range(count):
            if rows[j] >= 0:
                slot = self.slot_of(&self.target, rows[j])
            elif ~rows[j] < self.target.hubs:
                slot = self.slot_of(&self.hubs, ~rows[j])
            else:
                slot = self.slot_of(&self.source, ~rows[j] - self.target.hubs)
            self.bias[slot] += weights[j]
        self.distinct, self.used = self.used, self.k
        for j in range(self.distinct):
            self.fetch(self.slots[min(j + ROWS_AHEAD, self.distinct - 1)].row)
            row = self.measured(j)
            length, self.bias[j] = splat(self.slots[j].inverse_length), log(self.bias[j])
            for c in range(n):
                self.negatives[j * n + c] = row[c] * length
            if self.score >= TRANSE:
                self.squares[j] = dot(row, row, n)
        for j in range(self.distinct, self.k):
            self.bias[j], self.squares[j], self.slots[j].frozen = NEVER, 0, True
        memset(self.negatives + self.distinct * n, 0, (self.k - self.distinct) * n * sizeof(vec))

    cdef void make_queries(self, const int32_t *samples, Py_ssize_t width, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t n = self.n, i, j, c
        cdef const vec *h
        cdef const vec *r
        cdef vec *q
        cdef vec scale
        for i in range(count):
            self.own[i, 0] = self.slot_of(&self.source, samples[i * width])
            self.own[i, 1] = self.slot_of(&self.target, samples[i * width + 1])
            if width > 2:
                self.own[i, 2] = self.slot_of(&self.relations, samples[i * width + 2])
            for j in range(width - (self.score == ROTATE)):  # A rotation's modulus means nothing.
                self.slots[self.own[i, j]].uses += 1
        for i in range(count):
            self.fetch(self.slots[self.own[min(i + ROWS_AHEAD, count - 1), 0]].row)
            h, r, q = self.measured(self.own[i, 0]), self.slots[self.own[i, 2]].row, self.queries + i * n
            scale = splat(self.scale * self.slots[self.own[i, 0]].inverse_length)
            for c in range(n):
                if self.score == COSINE:
                    q[c] = h[c] * scale
                elif self.score == DISTMULT:
                    q[c] = h[c] * r[c]
                elif self.score == TRANSE:
                    q[c] = h[c] + r[c]
                else:
                    q[c] = complex_product(h[c], r[c] if self.score == COMPLEX else on_unit_circle(r[c]))

    cdef double to_slopes(self, Py_ssize_t i) noexcept nogil:
        """Turns a sample's dot products into the loss's slopes by them. Returns the loss.

        The source is a candidate too, where it could be a target: it is the likeliest wrong answer, and seldom drawn.
        """
        cdef Py_ssize_t k = self.k, vectors = k // LANES, j, slot
        cdef float *row = self.scores + i * self.stride
        cdef vec *scores = <vec *>row
        cdef vec *distances = <vec *>self.distances
        cdef const vec *q = self.queries + i * self.n
        cdef const vec *candidate
        cdef vec square, total = splat(0)
        cdef bint far = self.score >= TRANSE, rival = self.score != COSINE and self.own[i, 0] != self.own[i, 1]
        if far:
            square = splat(dot(q, q, self.n))
            for j in range(vectors):
                distances[j] = square_root(larger(square + (<vec *>self.squares)[j] - splat(2) * scores[j], splat(0)) + splat(1e-6))
                scores[j] = -distances[j]
        for j in range(vectors):
            scores[j] = scores[j] + (<vec *>self.bias)[j]
        for j in range(16):
            row[k + j], self.distances[k + j] = NEVER, 1
        for j in range(1 + rival):
            slot = self.own[i, 1 - j]
            candidate = self.measured(slot)
            if far:
                self.distances[k + j] = distance(q, candidate, self.n)
            row[k + j] = -self.distances[k + j] if far else dot(q, candidate, self.n) * self.slots[slot].inverse_length
            if slot < k:
                row[slot] = NEVER
        cdef double loss = softmax_slopes(row, k + 16, k)
        if far:  # The slope of -|q - t| by q is (t - q) / |q - t|, and the second term is a pull on q; likewise for t.
            for j in range(vectors + 16 // LANES):
                scores[j] = scores[j] / distances[j]
                total = total + scores[j]
            for j in range(vectors):
                (<vec *>self.pull)[j] = (<vec *>self.pull)[j] + scores[j]
            self.pull[k + i] = sum_by_halves(total)
        return loss

    cdef void pass_back(self, Py_ssize_t i) noexcept nogil:
        """Adds a sample's gradients to those of its own rows."""
        cdef Py_ssize_t n = self.n, c
        cdef const Slot *target = &self.slots[self.own[i, 1]]
        cdef const vec *h = self.slots[self.own[i, 0]].row
        cdef const vec *t = target.row
        cdef const vec *r = self.slots[self.own[i, 2]].row
        cdef const vec *q = self.queries + i * n
        cdef const vec *by_negatives = self.query_grads + i * n
        cdef vec *h_grad = self.grads + self.own[i, 0] * n
        cdef vec *t_grad = self.grads + self.own[i, 1] * n
        cdef vec *r_grad = self.grads + self.own[i, 2] * n
        cdef vec by_t = splat(self.scores[i * self.stride + self.k]), by_h = splat(self.scores[i * self.stride + self.k + 1])
        cdef vec pull = splat(self.pull[self.k + i]), g, turn, across
        if self.score == COSINE:
            across, turn = by_t * splat(target.inverse_length), splat(self.scale)
            for c in range(n):
                h_grad[c] = h_grad[c] + turn * (by_negatives[c] + across * t[c])
                t_grad[c] = t_grad[c] + by_t * q[c]
            return
        for c in range(n):
            g = by_negatives[c] + by_t * t[c] + by_h * h[c]
            if self.score >= TRANSE:
                g = g - pull * q[c]
            t_grad[c] = t_grad[c] + by_t * (q[c] - t[c] if self.score >= TRANSE else q[c])
            h_grad[c] = h_grad[c] + by_h * (q[c] - h[c] if self.score >= TRANSE else q[c])
            if self.score == DISTMULT:
                h_grad[c], r_grad[c] = h_grad[c] + g * r[c], r_grad[c] + g * h[c]
            elif self.score == TRANSE:
                h_grad[c], r_grad[c] = h_grad[c] + g, r_grad[c] + g
            elif self.score == COMPLEX:
                h_grad[c] = h_grad[c] + complex_product(g, conjugate(r[c]))
                r_grad[c] = r_grad[c] + complex_product(g, conjugate(h[c]))
            else:
                turn, across = on_unit_circle(r[c]), complex_product(g, conjugate(h[c]))
                h_grad[c] = h_grad[c] + complex_product(g, conjugate(turn))
                r_grad[c] = r_grad[c] + (across - turn * sum_of_pairs(turn * across)) / (modulus(r[c]) + splat(1e-12))

    cdef void step(self, Py_ssize_t number, float rate) noexcept nogil:
        cdef const Slot *slot = &self.slots[number]
        cdef Py_ssize_t n = self.n, c
        cdef vec *row = slot.row
        cdef vec *squares = row + slot.state
        cdef const vec *grad = self.grads + number * n
        cdef vec g, scale = splat(slot.inverse_length), along = splat(0), penalty = splat(3 * self.penalty * slot.uses)
        cdef bint penalised = self.penalty * slot.uses > 0, paired = self.score == COMPLEX or self.score == ROTATE
        if self.score == COSINE:  # The gradient so far is by the unit vector.
            along = splat(dot(row, grad, n) * slot.inverse_length * slot.inverse_length)
        elif self.score >= TRANSE and number < self.k:
            along = splat(self.pull[number])
        for c in range(n):
            g = (grad[c] - along * row[c]) * scale
            if penalised:
                g = g + penalty * row[c] * (modulus(row[c]) if paired else larger(row[c], -row[c]))
            squares[c] = squares[c] + g * g
            row[c] = row[c] - splat(rate) * g * inverse_root(squares[c] + splat(1e-20))

    cdef double train_batch(self, const int32_t *samples, Py_ssize_t width, Py_ssize_t count, float rate) noexcept nogil:
        cdef Py_ssize_t columns = self.columns, k = self.k, i
        cdef Matrix nothing = by_rows(NULL, 0), scores = by_rows(self.scores, self.stride), queries = by_rows(<float *>self.queries, columns)
        cdef const Slot *ahead
        cdef double loss = 0
        self.make_queries(samples, width, count)
        multiply(scores, nothing, queries, transposed(<float *>self.negatives, columns), count, columns, k)
        memset(self.pull, 0, k * sizeof(float))
        for i in range(count):
            self.fetch(self.slots[self.own[min(i + 2, count - 1), 1]].row)
            loss += self.to_slopes(i)
        multiply(by_rows(<float *>self.query_grads, columns), nothing, scores, by_rows(<float *>self.negatives, columns), count, k, columns)
        multiply(by_rows(<float *>self.grads, columns), nothing, transposed(self.scores, self.stride), queries, k, count, columns)
        memset(self.grads + k * self.n, 0, (self.used - k) * columns * sizeof(float))
        for i in range(count):
            self.pass_back(i)
        for i in range(self.used):
            ahead = &self.slots[min(i + ROWS_AHEAD, self.used - 1)]
            self.fetch(ahead.row + ahead.state)
            if not self.slots[i].frozen:
                self.step(i, rate)
        return loss

    cdef Layers layers(self, part, Py_ssize_t hubs) except *:
        cdef float[:, :, ::1] table = part.layers
        require(table.shape[0] == 2 and table.shape[2] == self.columns, "a table must be (2, rows, columns)")
        cdef Layers layers = Layers(NULL, table.shape[1] * self.n, frozen_rows(part.frozen), part.rows.start, part.rows.step, hubs)
        if table.shape[1]:
            layers.values = <vec *>&table[0, 0, 0]
        return layers

    def train(self, source, target, hubs, relations, const int32_t[:, ::1] samples, const int32_t[:, ::1] negatives,
              const float[:, ::1] weights, float rate):
        """Takes a step for each row of negatives, on an equal share of the samples. Returns the summed loss.

        Each table has `rows`, their `layers` of values and squares, and `frozen` flags or None. The hubs stand in for
        the first rows of the targets' table, which with relations is the sources' too.
        A negative is a row of the targets or, written as ~row, of the hubs followed by the sources.
        It stands for `weights` rows.
        """
        cdef Py_ssize_t steps = negatives.shape[0], count = samples.shape[0], width = samples.shape[1], i, first
        require(width == 2 + (self.score != COSINE), "a sample names a row of each table")
        require(count <= steps * self.batch and steps <= count and negatives.shape[1] <= self.k, "the batches have another size")
        require(weights.shape[0] == steps and weights.shape[1] == negatives.shape[1], "each negative needs a weight")
        self.source, self.target = self.layers(source, len(hubs.rows) * (width > 2)), self.layers(target, len(hubs.rows))
        self.hubs, self.relations = self.layers(hubs, 0), self.layers(relations, 0)
        cdef double loss = 0
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            for i in range(steps):
                first = count * i // steps
                self.take_negatives(&negatives[i, 0], &weights[i, 0], negatives.shape[1])
                loss += self.train_batch(&samples[first, 0], width, count * (i + 1) // steps - first, rate)
            restore_denormals(mode)
        return loss
