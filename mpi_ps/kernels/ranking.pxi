# Trains embeddings by AdaGrad on a sampled softmax, to rank each sample's target first.
#
# A sample is (source, target), or (head, tail, relation). Its source and relation make a query,
# which is scored against candidates by a dot product or a distance. The candidates are its target
# and some negatives that the batch shares, so most scores come from one matrix product.
# A second softmax may rank each sample's relation among all, from its source and its target.
# All gradients come from the values before the batch. Each row then takes one step on their sum.
#
#   layers     (2, rows, columns)      A table's values, and their sums of squared gradients.
#   samples    (samples, 2 or 3)       See SAMPLE_SOURCE.
#   negatives  (steps, negatives)      Row numbers. `k` is their number, rounded up to whole lines.
#   slots      (k + 3 * batch,)        The distinct rows of a batch. The first k are for negatives.
#   queries    (batch, columns)
#   scores     (batch, k + LINE_FLOATS)  The negatives, the target, the source, and padding.
#
# A complex number lies in two columns, as (real, imaginary). `vectors` is columns / LANES.

cdef enum ScoreKind:  # In the order of SCORES. Those from TRANSE on are distances.
    COSINE
    DISTMULT
    COMPLEX
    TRANSE
    ROTATE

SCORES = ("cosine", "distmult", "complex", "transe", "rotate")

cdef enum:
    SAMPLE_SOURCE
    SAMPLE_TARGET
    SAMPLE_RELATION
    SAMPLE_COLUMNS

cdef enum:  # The columns of `scores`, counted from k.
    TARGET_SCORE
    SOURCE_SCORE

cdef enum:
    TARGETS_AHEAD = 2  # How far prefetching runs ahead. A sample's softmax takes long.

cdef float NO_CANDIDATE = -1e30  # A score that the softmax ignores.


cdef struct AdagradTable:  # A rank's part of a table.
    vec *values
    Py_ssize_t to_squares  # In vectors, from a row to its sums of squared gradients.
    Frozen frozen
    Py_ssize_t first  # Row i here is row first + i * step of the whole table.
    Py_ssize_t step
    Py_ssize_t hubs  # So many of the whole table's first rows lie with the hubs, and not here.


cdef struct RowSlot:  # A row that the batch uses.
    vec *row
    Py_ssize_t to_squares
    float uses  # How often a sample names it. The penalty counts once for each.
    float inverse_length  # 1, unless the score is a cosine.
    bint frozen


cdef inline float distance(
    const vec *a,  # (vectors,)
    const vec *b,  # (vectors,)
    Py_ssize_t vectors,
) noexcept nogil:
    """The Euclidean distance. It is kept above zero, since its gradient divides by it."""
    cdef vec total = splat(0)
    cdef vec difference
    cdef Py_ssize_t c
    for c in range(vectors):
        difference = a[c] - b[c]
        total = total + difference * difference
    return sqrt(sum_by_halves(total) + 1e-6)


cdef inline vec nonzero_modulus(vec x) noexcept nogil:
    return modulus(x) + splat(1e-12)


cdef inline vec on_unit_circle(vec x) noexcept nogil:
    return x / nonzero_modulus(x)


cdef class SoftmaxKernel:
    """Takes steps of the sampled softmax, and holds the working space of one batch."""

    cdef ScoreKind score
    cdef Py_ssize_t columns
    cdef Py_ssize_t vectors
    cdef Py_ssize_t batch
    cdef Py_ssize_t k
    cdef Py_ssize_t stride  # Between rows of `scores`.
    cdef Py_ssize_t used_slots
    cdef float scale
    cdef float penalty
    cdef float length
    cdef float relation_weight
    cdef Py_ssize_t ranked_relations
    cdef AdagradTable source, target, hubs, relations
    cdef vec *negatives  # (k, vectors), copies; of unit length for a cosine
    cdef vec *queries  # (batch, vectors)
    cdef vec *query_grads  # (batch, vectors), the part that comes from the negatives
    cdef vec *grads  # (slots, vectors)
    cdef float *scores  # (batch, stride)
    cdef float *distances  # (stride,), of one sample
    cdef float *log_weights  # (k,), added to the negatives' scores
    cdef float *squared_lengths  # (k,), of the negatives
    cdef float *pulls  # (k + batch,), for each negative and each query; see `to_slopes`
    cdef float *relation_scores  # (batch, ranked_relations), each row padded
    cdef vec *relation_grads  # (ranked_relations, vectors), from those scores
    cdef RowSlot *slots
    cdef int32_t[::1] slot_at  # (2^slot_bits,), a hash table from a row's address to its slot
    cdef int32_t[:, ::1] sample_slots  # (batch, SAMPLE_COLUMNS)
    cdef int slot_bits
    cdef list arrays  # Keeps alive what the pointers point into.

    def __init__(
        self,
        str score,  # One of SCORES.
        Py_ssize_t columns,
        Py_ssize_t batch,  # The most samples in a step.
        Py_ssize_t k,  # The most negatives in a step.
        float scale,  # Multiplies cosines.
        float penalty,  # Multiplies the sum of the cubed moduli in each sample's rows.
        float length=0,  # For a cosine: a row is scaled to this before each step. With 0 it may grow.
        float relation_weight=0,  # Of the softmax over the relations, for DistMult and ComplEx.
        Py_ssize_t relations=0,  # Their rows.
    ):
        require(
            columns > 0 and columns % ROW_MULTIPLE == 0 and k > 0 and batch > 0,
            "rows must be padded, and sizes positive",
        )
        self.score = <ScoreKind><int>SCORES.index(score)
        self.columns = columns
        self.vectors = columns // LANES
        self.batch = batch
        self.k = whole_lines(k)
        self.scale = scale
        self.penalty = penalty
        self.length = length
        self.relation_weight = relation_weight
        self.ranked_relations = relations if relation_weight else 0
        require(not relation_weight or self.score in (DISTMULT, COMPLEX), "only a product ranks relations")
        self.stride = odd_lines(self.k + LINE_FLOATS)

        cdef Py_ssize_t slots = self.k + SAMPLE_COLUMNS * batch + self.ranked_relations
        self.arrays = []
        self.negatives = <vec *>self.allocate(self.k * columns)
        self.grads = <vec *>self.allocate(slots * columns)
        self.queries = <vec *>self.allocate(batch * columns)
        self.query_grads = <vec *>self.allocate(batch * columns)
        self.scores = self.allocate(batch * self.stride)
        self.distances = self.allocate(self.stride)
        self.log_weights = self.allocate(self.k)
        self.squared_lengths = self.allocate(self.k)
        self.pulls = self.allocate(self.k + batch)
        self.relation_scores = self.allocate(batch * odd_lines(self.ranked_relations))
        self.relation_grads = <vec *>self.allocate(self.ranked_relations * columns)
        self.slots = <RowSlot *>self.allocate(slots * sizeof(RowSlot) // sizeof(float))
        self.slot_bits = int(4 * slots).bit_length()  # The hash table stays under a quarter full.
        self.slot_at = np.empty(1 << self.slot_bits, np.int32)
        self.sample_slots = np.zeros((batch, SAMPLE_COLUMNS), np.int32)

    cdef float *allocate(self, Py_ssize_t floats) except NULL:
        """Zeros that start on a cache line, and live as long as the kernel."""
        cdef float[::1] array = np.zeros(floats + LINE_FLOATS, np.float32)
        self.arrays.append(array)
        return line_aligned(&array[0])

    cdef inline bint is_distance(self) noexcept nogil:
        return self.score >= TRANSE

    cdef inline int32_t slot_of(self, const AdagradTable *table, Py_ssize_t number) noexcept nogil:
        """The slot of a table's row. A row that has none gets the next one."""
        cdef Py_ssize_t in_whole_table = table.first + number * table.step
        if in_whole_table < table.hubs:
            table = &self.hubs
            number = in_whole_table
        cdef vec *row = table.values + number * self.vectors
        cdef uint64_t at = random_bits(<size_t>row, 0) >> (64 - self.slot_bits)
        while self.slot_at[at] >= 0 and self.slots[self.slot_at[at]].row != row:
            at = (at + 1) & ((1ULL << self.slot_bits) - 1)
        if self.slot_at[at] < 0:
            self.slots[self.used_slots] = RowSlot(
                row=row,
                to_squares=table.to_squares,
                uses=0,
                inverse_length=1,
                frozen=is_frozen(&table.frozen, number),
            )
            self.slot_at[at] = self.used_slots
            self.used_slots += 1
        return self.slot_at[at]

    cdef inline void prefetch_row(self, const vec *row) noexcept nogil:
        cdef Py_ssize_t at
        for at from 0 <= at < self.columns by LINE_FLOATS:
            prefetch(<const float *>row + at)

    cdef inline const vec *measured_row(self, Py_ssize_t slot) noexcept nogil:
        """A slot's row. For a cosine, this also sets the slot's `inverse_length`."""
        cdef const vec *row = self.slots[slot].row
        if self.score == COSINE:
            self.slots[slot].inverse_length = 1 / sqrt(dot(row, row, self.vectors) + 1e-24)
        return row

    cdef void take_negatives(
        self,
        const int32_t *rows,  # (count,)
        const float *weights,  # (count,)
        Py_ssize_t count,
    ) noexcept nogil:
        """Begins a batch by copying its distinct negatives. The weights of repeats add up."""
        cdef Py_ssize_t vectors = self.vectors
        cdef Py_ssize_t j, c, slot
        cdef const vec *row
        cdef vec inverse_length
        memset(&self.slot_at[0], 0xFF, sizeof(int32_t) << self.slot_bits)  # All become -1.
        memset(self.log_weights, 0, self.k * sizeof(float))
        self.used_slots = 0
        for j in range(count):
            if rows[j] >= 0:
                slot = self.slot_of(&self.target, rows[j])
            elif ~rows[j] < self.target.hubs:
                slot = self.slot_of(&self.hubs, ~rows[j])
            else:
                slot = self.slot_of(&self.source, ~rows[j] - self.target.hubs)
            self.log_weights[slot] += weights[j]  # The logarithm is taken below.
        cdef Py_ssize_t distinct = self.used_slots
        self.used_slots = self.k

        for j in range(distinct):
            self.prefetch_row(self.slots[min(j + ROWS_AHEAD, distinct - 1)].row)
            row = self.measured_row(j)
            inverse_length = splat(self.slots[j].inverse_length)
            self.log_weights[j] = log(self.log_weights[j])
            for c in range(vectors):
                self.negatives[j * vectors + c] = row[c] * inverse_length
            if self.is_distance():
                self.squared_lengths[j] = dot(row, row, vectors)

        for j in range(distinct, self.k):  # The rest of the k slots are padding.
            self.log_weights[j] = NO_CANDIDATE
            self.squared_lengths[j] = 0
            self.slots[j].frozen = True
        memset(self.negatives + distinct * vectors, 0, (self.k - distinct) * vectors * sizeof(vec))

    cdef void make_queries(
        self,
        const int32_t *samples,  # (count, width)
        Py_ssize_t width,
        Py_ssize_t count,
    ) noexcept nogil:
        """Finds the slots of each sample's rows, and makes its query from source and relation."""
        cdef Py_ssize_t vectors = self.vectors
        cdef Py_ssize_t i, j, c, ahead
        cdef const int32_t *sample
        cdef int32_t *slots
        cdef const vec *source
        cdef const vec *relation
        cdef vec *query
        cdef vec scale
        # A rotation's modulus means nothing, so it has no penalty.
        cdef Py_ssize_t penalised = width - 1 if self.score == ROTATE else width
        for i in range(count):
            sample = samples + i * width
            slots = &self.sample_slots[i, 0]
            slots[SAMPLE_SOURCE] = self.slot_of(&self.source, sample[SAMPLE_SOURCE])
            slots[SAMPLE_TARGET] = self.slot_of(&self.target, sample[SAMPLE_TARGET])
            if width == SAMPLE_COLUMNS:
                slots[SAMPLE_RELATION] = self.slot_of(&self.relations, sample[SAMPLE_RELATION])
            for j in range(penalised):
                self.slots[slots[j]].uses += 1

        for i in range(count):
            ahead = min(i + ROWS_AHEAD, count - 1)
            self.prefetch_row(self.slots[self.sample_slots[ahead, SAMPLE_SOURCE]].row)
            slots = &self.sample_slots[i, 0]
            source = self.measured_row(slots[SAMPLE_SOURCE])
            relation = self.slots[slots[SAMPLE_RELATION]].row
            query = self.queries + i * vectors
            scale = splat(self.scale * self.slots[slots[SAMPLE_SOURCE]].inverse_length)
            for c in range(vectors):
                if self.score == COSINE:
                    query[c] = source[c] * scale
                elif self.score == DISTMULT:
                    query[c] = source[c] * relation[c]
                elif self.score == TRANSE:
                    query[c] = source[c] + relation[c]
                elif self.score == COMPLEX:
                    query[c] = complex_product(source[c], relation[c])
                else:
                    query[c] = complex_product(source[c], on_unit_circle(relation[c]))

    cdef double to_slopes(self, Py_ssize_t i) noexcept nogil:
        """Replaces sample i's dot products by the loss's slopes by them. Returns the loss.

        The source is a candidate too, where it could be a target. It is the likeliest wrong answer,
        and is seldom drawn.

        The slope of -|q - t| by q is t / |q - t| - q / |q - t|. The first term is like a dot
        product's. The second pulls q toward zero, and `pulls` has its summed factor. So too for t.
        """
        cdef Py_ssize_t k = self.k
        cdef Py_ssize_t score_vectors = k // LANES
        cdef Py_ssize_t j, slot
        cdef float *row = self.scores + i * self.stride
        cdef vec *scores = <vec *>row
        cdef vec *distances = <vec *>self.distances
        cdef const vec *query = self.queries + i * self.vectors
        cdef const vec *candidate
        cdef vec query_squared, squared
        cdef vec query_pull = splat(0)
        cdef bint by_distance = self.is_distance()
        cdef int32_t source_slot = self.sample_slots[i, SAMPLE_SOURCE]
        cdef int32_t target_slot = self.sample_slots[i, SAMPLE_TARGET]
        cdef bint source_competes = self.score != COSINE and source_slot != target_slot

        if by_distance:
            query_squared = splat(dot(query, query, self.vectors))
            for j in range(score_vectors):
                squared = query_squared + (<vec *>self.squared_lengths)[j] - splat(2) * scores[j]
                distances[j] = square_root(larger(squared, splat(0)) + splat(1e-6))
                scores[j] = -distances[j]
        for j in range(score_vectors):
            scores[j] = scores[j] + (<vec *>self.log_weights)[j]

        for j in range(LINE_FLOATS):
            row[k + j] = NO_CANDIDATE
            self.distances[k + j] = 1
        for j in range(2 if source_competes else 1):
            slot = target_slot if j == TARGET_SCORE else source_slot
            candidate = self.measured_row(slot)
            if by_distance:
                self.distances[k + j] = distance(query, candidate, self.vectors)
                row[k + j] = -self.distances[k + j]
            else:
                row[k + j] = dot(query, candidate, self.vectors) * self.slots[slot].inverse_length
            if slot < k:  # It was also drawn as a negative, and must not count twice.
                row[slot] = NO_CANDIDATE

        cdef double loss = softmax_slopes(row, k + LINE_FLOATS, k + TARGET_SCORE)
        if by_distance:
            for j in range(score_vectors + LINE_FLOATS // LANES):
                scores[j] = scores[j] / distances[j]
                query_pull = query_pull + scores[j]
            for j in range(score_vectors):
                (<vec *>self.pulls)[j] = (<vec *>self.pulls)[j] + scores[j]
            self.pulls[k + i] = sum_by_halves(query_pull)
        return loss

    cdef void pass_back(self, Py_ssize_t i) noexcept nogil:
        """Adds sample i's gradients to those of its source h, its target t and its relation r."""
        cdef Py_ssize_t vectors = self.vectors
        cdef Py_ssize_t c
        cdef const int32_t *slots = &self.sample_slots[i, 0]
        cdef const vec *h = self.slots[slots[SAMPLE_SOURCE]].row
        cdef const vec *t = self.slots[slots[SAMPLE_TARGET]].row
        cdef const vec *r = self.slots[slots[SAMPLE_RELATION]].row
        cdef vec *h_grad = self.grads + slots[SAMPLE_SOURCE] * vectors
        cdef vec *t_grad = self.grads + slots[SAMPLE_TARGET] * vectors
        cdef vec *r_grad = self.grads + slots[SAMPLE_RELATION] * vectors
        cdef const vec *query = self.queries + i * vectors
        cdef const vec *from_negatives = self.query_grads + i * vectors
        cdef vec t_slope = splat(self.scores[i * self.stride + self.k + TARGET_SCORE])
        cdef vec h_slope = splat(self.scores[i * self.stride + self.k + SOURCE_SCORE])
        cdef vec pull = splat(self.pulls[self.k + i])
        cdef vec unit_slope, scale, query_grad, direction, rotation, rotation_grad, tangent

        if self.score == COSINE:
            unit_slope = t_slope * splat(self.slots[slots[SAMPLE_TARGET]].inverse_length)
            scale = splat(self.scale)
            for c in range(vectors):
                h_grad[c] = h_grad[c] + scale * (from_negatives[c] + unit_slope * t[c])
                t_grad[c] = t_grad[c] + t_slope * query[c]
            return

        for c in range(vectors):
            query_grad = from_negatives[c] + t_slope * t[c] + h_slope * h[c]
            if self.is_distance():
                query_grad = query_grad - pull * query[c]

            # The target and the source as candidates.
            direction = query[c] - t[c] if self.is_distance() else query[c]
            t_grad[c] = t_grad[c] + t_slope * direction
            direction = query[c] - h[c] if self.is_distance() else query[c]
            h_grad[c] = h_grad[c] + h_slope * direction

            # The source and the relation as parts of the query.
            if self.score == DISTMULT:
                h_grad[c] = h_grad[c] + query_grad * r[c]
                r_grad[c] = r_grad[c] + query_grad * h[c]
            elif self.score == TRANSE:
                h_grad[c] = h_grad[c] + query_grad
                r_grad[c] = r_grad[c] + query_grad
            elif self.score == COMPLEX:
                h_grad[c] = h_grad[c] + complex_product(query_grad, conjugate(r[c]))
                r_grad[c] = r_grad[c] + complex_product(query_grad, conjugate(h[c]))
            else:
                rotation = on_unit_circle(r[c])
                rotation_grad = complex_product(query_grad, conjugate(h[c]))
                h_grad[c] = h_grad[c] + complex_product(query_grad, conjugate(rotation))
                tangent = rotation_grad - rotation * sum_of_pairs(rotation * rotation_grad)
                r_grad[c] = r_grad[c] + tangent / nonzero_modulus(r[c])

    cdef inline vec product(self, vec a, vec b) noexcept nogil:
        return complex_product(a, b) if self.score == COMPLEX else a * b

    cdef inline vec mirrored(self, vec a) noexcept nogil:
        return conjugate(a) if self.score == COMPLEX else a

    cdef void rank_relations(
        self,
        const int32_t *samples,  # (count, SAMPLE_COLUMNS)
        Py_ssize_t count,
    ) noexcept nogil:
        """Adds the gradients of the second softmax. A relation's score is its dot product with conj(h) t."""
        cdef Py_ssize_t vectors = self.vectors
        cdef Py_ssize_t columns = self.columns
        cdef Py_ssize_t relations = self.ranked_relations
        cdef Py_ssize_t stride = odd_lines(relations)
        cdef Matrix scores = by_rows(self.relation_scores, stride)
        cdef Matrix pairs = by_rows(<float *>self.queries, columns)
        cdef const float *values = <float *>self.relations.values
        cdef vec weight = splat(self.relation_weight)
        cdef Py_ssize_t i, c, source, target, slot
        cdef vec pair_grad
        for i in range(count):
            source = self.sample_slots[i, SAMPLE_SOURCE]
            target = self.sample_slots[i, SAMPLE_TARGET]
            for c in range(vectors):
                self.queries[i * vectors + c] = self.product(
                    self.mirrored(self.slots[source].row[c]), self.slots[target].row[c]
                )

        multiply(scores, from_zero(), pairs, transposed(values, columns), count, columns, relations)
        for i in range(count):
            softmax_slopes(self.relation_scores + i * stride, relations, samples[i * SAMPLE_COLUMNS + SAMPLE_RELATION])
        cdef Matrix pair_grads = by_rows(<float *>self.query_grads, columns)
        cdef Matrix relation_grads = by_rows(<float *>self.relation_grads, columns)
        multiply(pair_grads, from_zero(), scores, by_rows(values, columns), count, relations, columns)
        multiply(relation_grads, from_zero(), transposed(self.relation_scores, stride), pairs, relations, count, columns)

        for i in range(count):
            source = self.sample_slots[i, SAMPLE_SOURCE]
            target = self.sample_slots[i, SAMPLE_TARGET]
            for c in range(vectors):
                pair_grad = weight * self.query_grads[i * vectors + c]
                self.grads[source * vectors + c] += self.product(self.mirrored(pair_grad), self.slots[target].row[c])
                self.grads[target * vectors + c] += self.product(pair_grad, self.slots[source].row[c])
        for i in range(relations):
            slot = self.slot_of(&self.relations, i)
            for c in range(vectors):
                self.grads[slot * vectors + c] += weight * self.relation_grads[i * vectors + c]

    cdef void update_row(self, Py_ssize_t number, float rate) noexcept nogil:
        """Completes the gradient of a slot's row, and takes an AdaGrad step."""
        cdef const RowSlot *slot = &self.slots[number]
        cdef Py_ssize_t vectors = self.vectors
        cdef Py_ssize_t c
        cdef vec *row = slot.row
        cdef vec *squares = row + slot.to_squares
        cdef const vec *grad = self.grads + number * vectors
        cdef vec scale = splat(1 / self.length if self.length else slot.inverse_length)
        cdef vec resizing = splat(self.length * slot.inverse_length if self.length else 1)
        cdef vec along = splat(0)  # So many times the row is taken from its gradient.
        cdef vec penalty = splat(3 * self.penalty * slot.uses)  # |x|^3 has the slope 3 x |x|.
        cdef bint penalised = self.penalty * slot.uses > 0
        cdef bint is_complex = self.score == COMPLEX or self.score == ROTATE
        cdef vec g, size
        if self.score == COSINE:  # The gradient so far is by the unit vector.
            along = splat(dot(row, grad, vectors) * slot.inverse_length * slot.inverse_length)
        elif self.is_distance() and number < self.k:
            along = splat(self.pulls[number])
        for c in range(vectors):
            g = (grad[c] - along * row[c]) * scale
            if penalised:
                size = modulus(row[c]) if is_complex else larger(row[c], -row[c])
                g = g + penalty * row[c] * size
            squares[c] = squares[c] + g * g
            row[c] = row[c] * resizing - splat(rate) * g * inverse_root(squares[c] + splat(1e-20))

    cdef double train_batch(
        self,
        const int32_t *samples,  # (count, width)
        Py_ssize_t width,
        Py_ssize_t count,
        float rate,
    ) noexcept nogil:
        """Takes one step with the negatives last taken. Returns the summed loss."""
        cdef Py_ssize_t columns = self.columns
        cdef Py_ssize_t k = self.k
        cdef Py_ssize_t i, ahead
        cdef Matrix scores = by_rows(self.scores, self.stride)
        cdef Matrix scores_transposed = transposed(self.scores, self.stride)
        cdef Matrix negatives = by_rows(<float *>self.negatives, columns)
        cdef Matrix negatives_transposed = transposed(<float *>self.negatives, columns)
        cdef Matrix queries = by_rows(<float *>self.queries, columns)
        cdef Matrix query_grads = by_rows(<float *>self.query_grads, columns)
        cdef Matrix negative_grads = by_rows(<float *>self.grads, columns)
        cdef double loss = 0

        for i in range(self.ranked_relations):
            self.slot_of(&self.relations, i)
        self.make_queries(samples, width, count)
        multiply(scores, from_zero(), queries, negatives_transposed, count, columns, k)
        memset(self.pulls, 0, k * sizeof(float))
        for i in range(count):
            ahead = min(i + TARGETS_AHEAD, count - 1)
            self.prefetch_row(self.slots[self.sample_slots[ahead, SAMPLE_TARGET]].row)
            loss += self.to_slopes(i)

        multiply(query_grads, from_zero(), scores, negatives, count, k, columns)
        multiply(negative_grads, from_zero(), scores_transposed, queries, k, count, columns)
        memset(self.grads + k * self.vectors, 0, (self.used_slots - k) * columns * sizeof(float))
        for i in range(count):
            self.pass_back(i)
        if self.ranked_relations:
            self.rank_relations(samples, count)

        for i in range(self.used_slots):
            ahead = min(i + ROWS_AHEAD, self.used_slots - 1)
            self.prefetch_row(self.slots[ahead].row + self.slots[ahead].to_squares)
            if not self.slots[i].frozen:
                self.update_row(i, rate)
        return loss

    cdef AdagradTable table_of(self, part, Py_ssize_t hubs) except *:
        """A table that `train` was given, in a form that needs no GIL."""
        cdef float[:, :, ::1] layers = part.layers
        require(
            layers.shape[0] == 2 and layers.shape[2] == self.columns,
            "a table must be (2, rows, columns)",
        )
        cdef AdagradTable table
        table.values = <vec *>&layers[0, 0, 0] if layers.shape[1] else NULL
        table.to_squares = layers.shape[1] * self.vectors
        table.frozen = frozen_rows(part.frozen)
        table.first = part.rows.start
        table.step = part.rows.step
        table.hubs = hubs
        return table

    def train(
        self,
        source,  # IN/OUT
        target,  # IN/OUT
        hubs,  # IN/OUT
        relations,  # IN/OUT
        const int32_t[:, ::1] samples,  # (samples, 2) for a cosine, else (samples, SAMPLE_COLUMNS)
        const int32_t[:, ::1] negatives,  # (steps, negatives)
        const float[:, ::1] weights,  # (steps, negatives), how many rows each stands for
        float rate,
    ):
        """Takes the steps, each on an equal share of the samples. Returns the summed loss.

        Each table has a range of `rows`, their `layers`, and `frozen` flags or None. The hubs stand
        in for the first rows of the target table. With relations, that is the source table too.
        A negative is a row of the targets, or ~row of the hubs followed by the sources.
        """
        cdef Py_ssize_t steps = negatives.shape[0]
        cdef Py_ssize_t count = samples.shape[0]
        cdef Py_ssize_t width = samples.shape[1]
        cdef bint has_relations = self.score != COSINE
        require(width == (3 if has_relations else 2), "a sample names a row of each table")
        require(
            steps <= count <= steps * self.batch and negatives.shape[1] <= self.k,
            "the batches have another size",
        )
        require(
            weights.shape[0] == steps and weights.shape[1] == negatives.shape[1],
            "each negative needs a weight",
        )
        require(self.ranked_relations in (0, len(relations.rows)), "the relations have another number")
        cdef Py_ssize_t hub_count = len(hubs.rows)
        self.source = self.table_of(source, hub_count if has_relations else 0)
        self.target = self.table_of(target, hub_count)
        self.hubs = self.table_of(hubs, 0)
        self.relations = self.table_of(relations, 0)

        cdef Py_ssize_t step, first, stop
        cdef double loss = 0
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            for step in range(steps):
                first = count * step // steps
                stop = count * (step + 1) // steps
                self.take_negatives(&negatives[step, 0], &weights[step, 0], negatives.shape[1])
                loss += self.train_batch(&samples[first, 0], width, stop - first, rate)
            restore_denormals(mode)
        return loss
