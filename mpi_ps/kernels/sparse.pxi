# A linear model or a factorisation machine of sparse rows.
#
# The rank that holds a row turns bags (entries.pxi) into records of sums. The rank that read the
# examples adds those up, and turns them into records of slopes. With these the first rank updates
# its rows, which so never travel.
#
#   table    (rows, 1 + states, width + rank)  A row's weights and factors, and then their states.
#                                              With factors, 8 more floats must follow it in memory.
#   records  (bags, width + 8 * eights)        factors.pxi has those of a factorisation machine.
#   trained  (parameters,)                     Whether the weights, the bias and any factors move.

cdef enum:
    ENTRIES_AHEAD = 64  # How far prefetching runs ahead in a list of entries,
    FEATURES_AHEAD = 24  # and in a list of distinct rows.
    ENTRIES_AT_ONCE = 1024  # Their rows are still in the cache when they are packed.
    ROWS_AT_ONCE = 128  # Of an update.
    # While a row is packed, its first weight holds SLOT_MARK + its slot.
    # Those bits are NaNs, so no weight has them.
    SLOT_MARK = 0x7F800001
    MOST_SLOTS = 0x3FFFFF

SPARSE_MOST_ROWS = MOST_SLOTS - ENTRIES_AT_ONCE - SPECIAL_ROWS


@cython.final
cdef class SparseRows:
    """The rows that one rank holds. `add_up` starts a step, and `update` or `release` ends it."""

    cdef float[:, :, ::1] table
    cdef Py_ssize_t width
    cdef Py_ssize_t rank
    cdef Py_ssize_t eights
    cdef Py_ssize_t row_floats
    cdef int32_t special_rows[SPECIAL_ROWS]
    cdef object zeros
    cdef readonly Py_ssize_t record_floats

    # The step. Its distinct rows have slots, of which the special rows take the first.
    cdef object words  # Keeps `entries` alive.
    cdef Entries entries
    cdef Py_ssize_t bags
    cdef Py_ssize_t distinct
    cdef int32_t[::1] slots  # (entries,)
    cdef int32_t[::1] rows  # (distinct + FEATURES_AHEAD,), of the table
    cdef uint32_t[::1] firsts  # (ENTRIES_AT_ONCE + LINE_FLOATS,), the bits of some first weights
    cdef float[::1] weights  # (distinct, width)
    cdef float[::1] gradient  # (distinct, width)
    cdef float[::1] factor_gradient  # (distinct, 8 * eights)
    cdef float[::1] pulls  # (distinct,), the factor on -v that a gradient still lacks
    cdef bint has_pulled
    cdef float[:, ::1] updated  # (1 + states, ROWS_AT_ONCE * padded width)

    def __init__(
        self,
        table,  # IN/OUT
        Py_ssize_t width,  # The number of outputs of an example.
        Py_ssize_t empty_row,  # A spare row stands for either, where another rank holds it.
        Py_ssize_t bias_row,
        zeros,  # Makes aligned zeros of a shape.
    ):
        self.table = table
        self.width = width
        self.rank = table.shape[2] - width
        require(self.rank == 0 or (self.rank > 0 and width == 1), "factors need one output")
        require(
            0 <= min(empty_row, bias_row) < max(empty_row, bias_row) < len(table) <= ROW_BITS,
            "the table lacks a special row",
        )
        self.row_floats = table.shape[1] * table.shape[2]
        self.special_rows[EMPTY_ROW] = empty_row
        self.special_rows[BIAS_ROW] = bias_row
        self.zeros = zeros
        self.eights = (self.rank + 7) // 8
        self.record_floats = width + 8 * self.eights
        self.updated = zeros((table.shape[1], odd_lines(ROWS_AT_ONCE * self.record_floats)))
        self.slots = np.zeros(0, np.int32)
        self.firsts = np.zeros(ENTRIES_AT_ONCE + LINE_FLOATS, np.uint32)

    cdef int make_room(self, Py_ssize_t count) except -1:
        if count < self.slots.shape[0]:
            return 0
        count += count // 4 + 1
        cdef Py_ssize_t rows = min(count, self.table.shape[0], <Py_ssize_t>MOST_SLOTS)
        rows += SPECIAL_ROWS + 1
        self.slots = np.zeros(count, np.int32)
        self.rows = np.zeros(rows + FEATURES_AHEAD, np.int32)
        self.weights = self.zeros((rows * self.width,))
        self.gradient = self.zeros((rows * self.width,))
        self.factor_gradient = self.zeros((rows * 8 * self.eights,))
        self.pulls = self.zeros((rows if self.rank else 0,))
        return 0

    cdef inline float *row_in(self, Py_ssize_t slot) noexcept nogil:
        return &self.table[0, 0, 0] + self.rows[slot] * self.row_floats

    cdef inline void find_slots(
        self,
        Py_ssize_t first,
        Py_ssize_t count,
        Py_ssize_t stride,
        bint has_long_rows,
    ) noexcept nogil:
        """Gives a slot to each new row among some entries, and puts its first weight in `firsts`.

        No address in the main loop depends on a weight, or each read would wait for the last.
        """
        cdef const uint32_t *words = self.entries.words + first * stride
        cdef Py_ssize_t seen = min(count + ENTRIES_AHEAD, self.entries.count - first)
        cdef Py_ssize_t last_column = self.width + self.rank - 1
        cdef Py_ssize_t row_floats = self.row_floats
        cdef uint32_t *table = <uint32_t *>&self.table[0, 0, 0]
        cdef int32_t *slots = &self.slots[first]
        cdef uint32_t rows[ENTRIES_AT_ONCE + ENTRIES_AHEAD]
        cdef uint32_t found[ENTRIES_AT_ONCE]
        cdef uint32_t is_new[ENTRIES_AT_ONCE]
        cdef uint32_t distinct = self.distinct
        cdef uint32_t *weight
        cdef uint32_t bits, slot
        cdef Py_ssize_t i
        for i in range(seen):
            rows[i] = words[i * stride] & ROW_BITS
        for i in range(seen, count + ENTRIES_AHEAD):
            rows[i] = 0

        for i in range(count):
            weight = table + rows[i + ENTRIES_AHEAD] * row_floats
            prefetch(weight)
            if has_long_rows:
                prefetch(weight + last_column)
            # The CPU could not predict whether a row is new. A weight's bits minus SLOT_MARK exceed
            # any slot, so a new row gets the next free one.
            weight = table + rows[i] * row_floats
            bits = weight[0]
            slot = min(<uint32_t>(bits - SLOT_MARK), distinct)
            weight[0] = SLOT_MARK + slot
            slots[i] = slot
            found[i] = bits
            is_new[i] = slot == distinct
            distinct += slot == distinct

        keep_where(<uint32_t *>&self.rows[self.distinct], rows, is_new, 1, count)
        keep_where(&self.firsts[0], found, is_new, 1, count)
        self.distinct = distinct

    cdef void pack_weights(self, Py_ssize_t first_slot) noexcept nogil:
        """Of the rows that `find_slots` has just found, from this slot on."""
        cdef Py_ssize_t width = self.width
        cdef Py_ssize_t count = self.distinct - first_slot
        cdef float *packed = &self.weights[first_slot * width]
        cdef Py_ssize_t i
        if width == 1:
            memcpy(packed, &self.firsts[0], count * sizeof(float))
            return
        for i in range(count):
            if width > LINE_FLOATS:  # `find_slots` has fetched only the ends of the row.
                prefetch_run(self.row_in(first_slot + min(i + RUNS_AHEAD, count - 1)), width)
            memcpy(packed + i * width, &self.firsts[i], sizeof(float))
            copy_floats(packed + i * width + 1, self.row_in(first_slot + i) + 1, width - 1)

    cdef Py_ssize_t add_factors(
        self,
        Py_ssize_t first,
        Py_ssize_t stop,
        float *record,  # IN/OUT, that of the bag before `first`
        eight *squares,  # IN/OUT, likewise
    ) noexcept nogil:
        """Adds up the factors of some entries. Returns the bags that start among them."""
        cdef Entries entries = self.entries
        cdef FactorTable table = FactorTable(&self.table[0, 0, 1], self.row_floats, self.rank)
        cdef uint32_t bags = 0
        cdef Py_ssize_t i
        if self.rank == 8 and entries.stride == 1:
            add_up_factors(entries, first, stop, 1, table, 8, record, squares)
        else:
            add_up_factors(entries, first, stop, entries.stride, table, self.rank, record, squares)
        for i in range(first, stop):
            bags += entries.words[i * entries.stride] >> FIRST_SHIFT
        return bags

    cdef bint pack(
        self,
        float *record,  # IN/OUT, a spare one before those of the bags
        eight *squares,  # IN/OUT (1 + bags, eights)
    ) noexcept nogil:
        """Packs the step's weights, and returns whether they fit.

        It adds up any factors as it goes, while their rows are still in the cache.
        """
        cdef Py_ssize_t stride = self.entries.stride
        cdef Py_ssize_t slot, first, stop, packed, bags
        for slot in range(SPECIAL_ROWS):
            self.rows[slot] = self.special_rows[slot]
            memcpy(&self.weights[slot * self.width], self.row_in(slot), self.width * sizeof(float))
            (<uint32_t *>self.row_in(slot))[0] = SLOT_MARK + slot
        self.distinct = SPECIAL_ROWS
        for first from 0 <= first < self.entries.count by ENTRIES_AT_ONCE:
            if self.distinct + ENTRIES_AT_ONCE > MOST_SLOTS:
                return False
            stop = min(self.entries.count, first + ENTRIES_AT_ONCE)
            packed = self.distinct
            if self.record_floats == 1:  # With a constant, the compiler makes a simpler loop.
                self.find_slots(first, stop - first, stride, False)
            else:
                self.find_slots(first, stop - first, stride, True)
            self.pack_weights(packed)
            if self.rank:
                bags = self.add_factors(first, stop, record, squares)
                record += bags * self.record_floats
                squares += bags * self.eights
        return True

    cdef inline void add_output(self, float *records, Py_ssize_t stride) noexcept nogil:
        """The linear sums of a model with one output. A bag's sum stays in a register."""
        cdef Entries entries = self.entries
        cdef const int32_t *slots = &self.slots[0]
        cdef const float *weights = &self.weights[0]
        cdef Py_ssize_t record_floats = self.record_floats
        cdef float *record = records - record_floats
        cdef float running = 0
        cdef float value
        cdef uint32_t is_first
        cdef Py_ssize_t i
        for i in range(entries.count):
            is_first = entries.words[i * stride] >> FIRST_SHIFT
            value = entries.values[2 * i] if stride == 2 else 1
            running = running * KEPT_SHARE[is_first] + weights[slots[i]] * value
            record += is_first * record_floats
            record[0] = running

    cdef void add_outputs(self, float *records) noexcept nogil:
        """The sums of a linear model with several outputs. `records` is zero at first."""
        cdef Entries entries = self.entries
        cdef Py_ssize_t width = self.width
        cdef float *record = records - width
        cdef float value
        cdef Py_ssize_t i, ahead
        for i in range(entries.count):
            record += (entries.words[i * entries.stride] >> FIRST_SHIFT) * width
            value = entries.values[i * entries.value_stride]
            if width > LINE_FLOATS:
                ahead = self.slots[min(i + RUNS_AHEAD, entries.count - 1)]
                prefetch_run(&self.weights[ahead * width], width)
            add_scaled(record, &self.weights[self.slots[i] * width], value, width)

    def add_up(self, words, Py_ssize_t stride, Py_ssize_t bags):
        """Returns a record of sums for each bag, or None if they have over SPARSE_MOST_ROWS rows."""
        self.words = words
        self.entries = entries_in(words, stride)
        self.bags = bags
        self.make_room(self.entries.count)
        result = np.zeros((bags + 2, self.record_floats), np.float32)  # With a spare at each end.
        cdef float[:, ::1] records = result
        cdef float[::1] squares = np.zeros((bags + 1) * 8 * self.eights + 1, np.float32)
        cdef const eight *bag_squares = <const eight *>&squares[0] + self.eights
        cdef Py_ssize_t bag, c
        cdef bint fits
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            fits = self.pack(&records[0, 0], <eight *>&squares[0])
            if fits and self.width > 1:
                self.add_outputs(&records[1, 0])
            elif fits and stride == 1:
                self.add_output(&records[1, 0], 1)
            elif fits:
                self.add_output(&records[1, 0], 2)
            for c in range(self.eights):
                for bag in range(bags):
                    records[bag + 1, 0] -= 0.5 * sum_of_eight(bag_squares + bag * self.eights + c)
            restore_denormals(mode)
        return result[1 : bags + 1] if fits else None

    def release(self):
        """Ends a step that changes nothing."""
        self.unmark(self.distinct)

    cdef void unmark(self, Py_ssize_t slots) noexcept nogil:
        cdef Py_ssize_t slot
        for slot in range(slots):
            self.row_in(slot)[0] = self.weights[slot * self.width]

    cdef inline void add_gradients(
        self,
        const float *records,
        Py_ssize_t stride,
        Py_ssize_t width,
    ) noexcept nogil:
        """Of a linear model."""
        cdef Entries entries = self.entries
        cdef const int32_t *slots = &self.slots[0]
        cdef float *gradient = &self.gradient[0]
        cdef const float *record = records - width
        cdef float value
        cdef Py_ssize_t i
        for i in range(entries.count):
            record += (entries.words[i * stride] >> FIRST_SHIFT) * width
            value = entries.values[2 * i] if stride == 2 else 1
            if width > LINE_FLOATS:
                prefetch_run(gradient + slots[min(i + RUNS_AHEAD, entries.count - 1)] * width, width)
            add_scaled(gradient + slots[i] * width, record, value, width)

    cdef void find_factor_gradient(self, const float *records) noexcept nogil:
        cdef Entries entries = self.entries
        cdef const int32_t *slots = &self.slots[0]
        cdef float *weights = &self.gradient[0]
        cdef eight *factors = <eight *>&self.factor_gradient[0]
        cdef float *pulls = &self.pulls[0]
        memset(factors, 0, self.distinct * self.eights * sizeof(eight))
        memset(pulls, 0, self.distinct * sizeof(float))
        if self.eights == 1 and entries.stride == 1:
            add_factor_gradients(entries, 1, 1, slots, records, weights, factors, pulls)
        else:
            add_factor_gradients(
                entries, entries.stride, self.eights, slots, records, weights, factors, pulls
            )
        if entries.stride == 1:  # Then x^2 is x.
            memcpy(pulls, weights, self.distinct * sizeof(float))
        self.has_pulled = False

    cdef inline void pull(self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t rank) noexcept nogil:
        """Completes the factors' gradient in some slots. That needs their rows, so it comes late."""
        cdef Py_ssize_t eights = (rank + 7) // 8
        cdef eight *gradient
        cdef eight factors
        cdef Py_ssize_t slot, c
        for slot in range(first, first + count):
            gradient = <eight *>&self.factor_gradient[0] + slot * eights
            for c in range(eights):
                factors = FIRST_OF_EIGHT(self.row_in(slot) + 1 + 8 * c, rank - 8 * c)
                gradient[c] = gradient[c] - EIGHT_OF(self.pulls[slot]) * factors

    def find_gradient(self, const float[:, ::1] slopes):
        """Takes a record of slopes for each bag."""
        require(
            slopes.shape[0] == self.bags and slopes.shape[1] == self.record_floats,
            "each bag needs a record",
        )
        cdef const float *records = &slopes[0, 0] if self.bags else NULL
        cdef float *gradient = &self.gradient[0]
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            memset(gradient, 0, self.distinct * self.width * sizeof(float))
            if self.rank:
                self.find_factor_gradient(records)
            elif self.width == 1 and self.entries.stride == 1:
                self.add_gradients(records, 1, 1)
            elif self.width == 1:
                self.add_gradients(records, 2, 1)
            else:
                self.add_gradients(records, self.entries.stride, self.width)
            restore_denormals(mode)

    def gradients(self):
        """Views of the gradient of the weights, the bias and any factors, summed over the batch."""
        by_slot = np.asarray(self.gradient)[: self.distinct * self.width].reshape(-1, self.width)
        views = [by_slot[<int>SPECIAL_ROWS :], by_slot[<int>BIAS_ROW]]
        if self.rank:
            if not self.has_pulled:
                self.pull(0, self.distinct, self.rank)
            self.has_pulled = True
            by_slot = np.asarray(self.factor_gradient).reshape(-1, 8 * self.eights)
            views.append(by_slot[<int>SPECIAL_ROWS : self.distinct])
        return views

    cdef inline void update_slots(
        self,
        Updates updates,
        Py_ssize_t param,
        Py_ssize_t first,
        Py_ssize_t count,
        Py_ssize_t width,  # Of the parameter.
    ) noexcept nogil:
        """Brings the state of some rows together, updates one parameter there, and puts it back."""
        cdef bint is_factors = param == FACTOR_PARAM
        cdef Py_ssize_t padded = (width + 7) // 8 * 8 if is_factors else width
        cdef Py_ssize_t column = self.width if is_factors else 0
        cdef float *gradient = &self.factor_gradient[0] if is_factors else &self.gradient[0]
        cdef const int32_t *rows = &self.rows[first]
        cdef Py_ssize_t row_floats = self.row_floats
        cdef Py_ssize_t layer, i
        cdef const float *start = &self.table[0, 0, 0]
        cdef const float *ahead
        cdef float *table
        cdef float *updated
        if is_factors and not self.has_pulled:
            self.pull(first, count, width)
        if not is_factors:  # The table has marks in place of weights.
            memcpy(&self.updated[0, 0], &self.weights[first * width], count * width * sizeof(float))
        for layer in range(0 if is_factors else 1, self.table.shape[1]):
            table = &self.table[0, layer, column]
            updated = &self.updated[layer, 0]
            if padded > width:
                memset(updated, 0, count * padded * sizeof(float))
            for i in range(count):
                if not is_factors:  # The weights come first, and fetch the whole row.
                    ahead = start + rows[i + FEATURES_AHEAD] * row_floats
                    prefetch(ahead)
                    if width > LINE_FLOATS:
                        prefetch_run(ahead, row_floats)
                    elif row_floats > 2:
                        prefetch(ahead + row_floats - 1)
                copy_floats(updated + i * padded, table + rows[i] * row_floats, width)
        updates.apply(
            param,
            &self.updated[0, 0],
            self.updated.shape[1],
            gradient + first * padded,
            count * padded,
        )
        for layer in range(self.table.shape[1]):
            table = &self.table[0, layer, column]
            updated = &self.updated[layer, 0]
            for i in range(count):
                copy_floats(table + rows[i] * row_floats, updated + i * padded, width)

    def update(self, Updates updates, Py_ssize_t step, const uint8_t[::1] trained):
        """Applies the gradient, as the step of this number among those of `updates`."""
        cdef Py_ssize_t params = LAYER_PARAMS + 1 if self.rank else LAYER_PARAMS
        require(
            updates.layers == self.table.shape[1]
            and updates.scales.shape[0] == trained.shape[0] == params
            and 0 <= step < updates.sizes.shape[0],
            "the optimiser is another model's",
        )
        cdef Py_ssize_t first, count
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            updates.begin(step)
            self.unmark(<Py_ssize_t>SPECIAL_ROWS if trained[WEIGHT_PARAM] else self.distinct)
            if trained[BIAS_PARAM]:
                self.update_slots(updates, BIAS_PARAM, BIAS_ROW, 1, self.width)
            for first from SPECIAL_ROWS <= first < self.distinct by ROWS_AT_ONCE:
                count = min(<Py_ssize_t>ROWS_AT_ONCE, self.distinct - first)
                if trained[WEIGHT_PARAM] and self.width == 1:  # Constants make simpler loops.
                    self.update_slots(updates, WEIGHT_PARAM, first, count, 1)
                elif trained[WEIGHT_PARAM]:
                    self.update_slots(updates, WEIGHT_PARAM, first, count, self.width)
                if self.rank == 8 and trained[FACTOR_PARAM]:
                    self.update_slots(updates, FACTOR_PARAM, first, count, 8)
                elif self.rank and trained[FACTOR_PARAM]:
                    self.update_slots(updates, FACTOR_PARAM, first, count, self.rank)
            restore_denormals(mode)


def sparse_outputs(
    const float[:, ::1] records,  # (1 + examples, record), the bias first
    Py_ssize_t width,
):
    """Returns each example's outputs. The array behind them has room up to a whole vector."""
    require(records.shape[0] > 0 and records.shape[1] >= width, "the records are too small")
    cdef Py_ssize_t examples = records.shape[0] - 1
    cdef Py_ssize_t eights = (records.shape[1] - width) // 8
    cdef Py_ssize_t i, j
    result = np.zeros(examples * width + LINE_FLOATS, np.float32)
    cdef float[::1] outputs = result
    with nogil:
        for j in range(width):
            for i in range(examples):
                outputs[i * width + j] = records[i + 1, j] + records[0, j]
        for i in range(examples if eights else 0):
            outputs[i] += half_square(<const eight *>&records[i + 1, 1], eights)
    return result[: examples * width].reshape(examples, width)


def sparse_slopes(
    float[:, ::1] records,  # IN/OUT (1 + examples, record), the bias first
    Py_ssize_t width,
    str loss,  # One of LOSSES.
    const float[:, ::1] targets,  # (examples, width) for SQUARES, else (examples, 1)
    const float[::1] weights,  # (examples,), or None for ones
):
    """Turns records of sums into records of slopes. Returns the loss."""
    cdef LossKind kind = loss_named(loss)
    cdef float[:, ::1] outputs = sparse_outputs(records, width)
    cdef Py_ssize_t examples = outputs.shape[0]
    require(
        targets.shape[0] == examples
        and targets.shape[1] == (width if kind == SQUARES else 1)
        and (weights is None or weights.shape[0] == examples),
        "each example needs a target",
    )
    cdef float[::1] padded_targets = np.zeros(examples * width + LINE_FLOATS, np.float32)
    cdef const float *importance = &weights[0] if weights is not None and examples else NULL
    cdef float *slopes = &outputs[0, 0] if examples else NULL
    cdef Py_ssize_t i, j
    cdef double total_loss, bias_slope
    cdef unsigned int mode
    with nogil:
        mode = flush_denormals()
        if examples:
            memcpy(&padded_targets[0], &targets[0, 0], examples * targets.shape[1] * sizeof(float))
        total_loss = to_slopes(
            kind, slopes, 1, 0, &padded_targets[0], importance, examples, width, slopes
        )
        for j in range(width):
            bias_slope = 0
            for i in range(examples):
                records[i + 1, j] = slopes[i * width + j]
                bias_slope += slopes[i * width + j]
            records[0, j] = bias_slope
        restore_denormals(mode)
    return total_loss
