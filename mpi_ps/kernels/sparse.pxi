# Whole steps of a linear model or a factorisation machine on sparse rows, on one node.
#
# Each rank reads its share of a batch, and sends every entry to the rank that owns its feature.
# Owners compute their part of each output, and all ranks sum the parts. Each owner then updates its
# features' weights, which so never leave its cache. A step has one barrier.
#
#   memory    (1 + states, values)                    The weights, (features, width), and the bias.
#   owners    (OWNER_SLOTS,)                          The rank that owns each group of features.
#   entries   (TURNS, senders, owners, 3 * capacity)  Shared. Three numbers are one SparseEntry.
#   counts    (TURNS, senders, owners or more)        Shared. How many entries were sent.
#   targets   (TURNS, 2 * outputs)                    Shared. Targets, then examples' weights.
#   partials  (2, owners, outputs)                    Shared. Steps alternate between the halves.
#   scaling   (some features, SCALING_COLUMNS)
#
# `outputs` is the largest batch times `width`, rounded up to whole lines. A step's turn is
# step % TURNS.

cdef enum:
    OWNER_SLOTS = 4096  # Feature f is in the group (f >> OWNER_SHIFT) % OWNER_SLOTS.
    OWNER_SHIFT = 4  # The weights of 16 features fill a cache line.
    STEPS_AHEAD = 2  # Entries are sent so many steps before they are used.
    TURNS = 4  # The slowest rank may then still read those of three steps before.
    EXAMPLES_AHEAD = 8  # So many are fetched together, so that their page table walks overlap.
    ENTRIES_AHEAD = 32
    SEND_BYTES_AHEAD = 1024
    # While a row is packed, its first weight holds SLOT_MARK + its slot.
    # Those bits are NaNs, so no weight has them.
    SLOT_MARK = 0x7F800001
    MOST_SLOTS = 0x3FFFFF

cdef enum:  # A value becomes (value - shift) * factor, unless the factor is 0.
    SCALING_SHIFT
    SCALING_FACTOR
    SCALING_COLUMNS

SPARSE_OWNER_SLOTS = OWNER_SLOTS
SPARSE_TURNS = TURNS
SPARSE_MOST_ROWS = MOST_SLOTS


cdef struct SparseExamples:  # This rank's examples, of all the steps of a call.
    const int32_t *columns
    const float *values  # NULL for ones.
    const int64_t *starts  # Example i has the entries starts[i]:stops[i].
    const int64_t *stops
    const float *targets
    const float *weights  # NULL for ones.
    Py_ssize_t count
    Py_ssize_t sent


cdef inline void prefetch_examples(const SparseExamples *data, Py_ssize_t first) noexcept nogil:
    """Fetches the entries of EXAMPLES_AHEAD examples."""
    cdef Py_ssize_t stop = min(first + EXAMPLES_AHEAD, data.count)
    cdef Py_ssize_t i, at, line_start
    for i in range(first, stop):
        prefetch_to_read(data.columns + data.starts[i])
    for i in range(first, stop):
        line_start = data.starts[i] & ~(LINE_FLOATS - 1)
        for at from line_start <= at < data.stops[i] by LINE_FLOATS:
            prefetch_to_read(data.columns + at)
            if data.values != NULL:
                prefetch_to_read(data.values + at)


@cython.final
cdef class SparseKernel:
    """One rank's part in training a sparse model."""

    cdef Gate gate
    cdef float[:, ::1] memory
    cdef float[:, ::1] packed  # (1 + states, distinct * width), the rows that a step uses
    cdef Py_ssize_t weight_at
    cdef Py_ssize_t bias_at
    cdef Py_ssize_t rows
    cdef Py_ssize_t width
    cdef Py_ssize_t target_width
    cdef Py_ssize_t distinct  # The number of rows in `packed`.
    cdef LossKind loss
    cdef Factors factors
    cdef const int32_t[::1] owners
    cdef const float[:, ::1] scaling

    # Shared.
    cdef int32_t[:, :, :, ::1] entries
    cdef int64_t[:, :, ::1] counts
    cdef float[:, ::1] targets
    cdef float[:, :, ::1] partials

    # Private to this rank.
    cdef int64_t[::1] cursors  # (owners,), the address at which each one's next entry goes
    cdef int32_t[::1] slots  # (entries received,), each one's row in `packed`
    cdef int32_t[::1] features  # (distinct,), the feature of each row in `packed`
    cdef float[::1] slopes  # (outputs,)
    cdef float[::1] gradient  # (distinct * width,)
    cdef float[::1] bias_gradient  # (width,)

    def __init__(
        self,
        Gate gate,
        memory,  # IN/OUT (1 + states, values), shared
        weight_at,  # Where the weights start in `memory`.
        bias_at,
        rows,  # The number of features.
        width,  # The number of outputs of an example.
        str loss,  # One of LOSSES.
        owners,  # (OWNER_SLOTS,)
        entries,  # SCRATCH (TURNS, senders, owners, 3 * capacity), shared
        counts,  # SCRATCH (TURNS, senders, owners or more), shared
        targets,  # SCRATCH (TURNS, 2 * outputs), shared
        partials,  # SCRATCH (2, owners, outputs), shared
        Factors factors=None,
        scaling=None,  # (some features, SCALING_COLUMNS), for the first features
    ):
        require(
            scaling is None or scaling.shape[1] == SCALING_COLUMNS,
            "scaling needs a shift and a factor",
        )
        require(
            max(weight_at + rows * width, bias_at + width) <= memory.shape[1],
            "memory is too small",
        )
        require(
            len(owners) == OWNER_SLOTS and 0 <= owners.min() <= owners.max() < gate.size,
            "owners must name members",
        )
        require(
            partials.shape[2] % LINE_FLOATS == 0 and targets.shape[1] % LINE_FLOATS == 0,
            "partials and targets must be padded",
        )
        self.gate = gate
        self.memory = memory
        self.weight_at = weight_at
        self.bias_at = bias_at
        self.rows = rows
        self.width = width
        self.loss = loss_named(loss)
        self.target_width = width if self.loss == SQUARES else 1
        self.factors = factors
        self.owners = owners
        self.scaling = scaling
        self.entries = entries
        self.counts = counts
        self.targets = targets
        self.partials = partials

        entry_numbers = sizeof(SparseEntry) // sizeof(int32_t)
        most_entries = gate.size * entries.shape[3] // entry_numbers + 1
        most_rows = min(most_entries, rows)
        self.cursors = np.zeros(gate.size, np.int64)
        self.slots = np.zeros(most_entries + FEATURES_AHEAD, np.int32)
        self.features = np.zeros(most_entries + FEATURES_AHEAD, np.int32)
        self.packed = np.empty((len(memory), (most_rows + 1) * width), np.float32)
        self.gradient = np.empty(self.packed.shape[1], np.float32)
        self.bias_gradient = np.empty(width, np.float32)
        self.slopes = np.zeros(partials.shape[2], np.float32)
        require(targets.shape[1] == 2 * partials.shape[2], "targets must have room for the weights")
        if factors is not None:
            require(
                width == 1
                and len(factors.pulls) >= most_rows
                and factors.at + rows * factors.rank <= memory.shape[1],
                "the factors have another shape",
            )

    cdef inline SparseEntry *entries_of(
        self,
        Py_ssize_t turn,
        Py_ssize_t sender,
        Py_ssize_t owner,
    ) noexcept nogil:
        return <SparseEntry *>&self.entries[turn, sender, owner, 0]

    cdef void send(
        self,
        SparseExamples *data,  # IN/OUT: `sent` advances
        Py_ssize_t size,  # Of the whole batch.
        Py_ssize_t turn,
    ) noexcept nogil:
        """Writes the entries of this rank's share of a batch for their owners, and its targets."""
        cdef Py_ssize_t me = self.gate.index
        cdef Py_ssize_t members = self.gate.size
        cdef Py_ssize_t first = size * me // members
        cdef Py_ssize_t stop = size * (me + 1) // members
        cdef Py_ssize_t example, at, i, owner, length, expected_bytes
        cdef float bytes_for_each_owner = <float>sizeof(SparseEntry) / members
        cdef SparseEntry **cursors = <SparseEntry **>&self.cursors[0]
        cdef SparseEntry *entry
        cdef const char *next_entry
        cdef const int32_t *owners = &self.owners[0]
        cdef const int32_t *columns = data.columns
        cdef const float *values = data.values
        cdef const float *target
        cdef uint32_t rows = self.rows
        cdef uint32_t row
        cdef float value
        for owner in range(members):
            cursors[owner] = self.entries_of(turn, me, owner)
        entry = cursors[0]  # A lone rank keeps its cursor here, in a register.

        for example in range(first, stop):
            if data.sent % EXAMPLES_AHEAD == 0:
                prefetch_examples(data, data.sent + EXAMPLES_AHEAD)
            length = data.stops[data.sent] - data.starts[data.sent]
            expected_bytes = <Py_ssize_t>(length * bytes_for_each_owner)
            for owner in range(members):
                next_entry = <const char *>(cursors[owner] if members > 1 else entry)
                for at from 0 <= at < expected_bytes + LINE_BYTES by LINE_BYTES:
                    prefetch_to_write(next_entry + SEND_BYTES_AHEAD + at)

            for at in range(data.starts[data.sent], data.stops[data.sent]):
                row = columns[at]
                if row >= rows:  # A feature past data.features has no weight.
                    continue
                if members > 1:
                    owner = owners[(row >> OWNER_SHIFT) & (OWNER_SLOTS - 1)]
                    entry = cursors[owner]
                    cursors[owner] = entry + 1
                value = values[at] if values != NULL else 1
                entry.row = row
                entry.example = example
                entry.value = value
                entry += 1

            target = data.targets + data.sent * self.target_width
            for i in range(self.target_width):
                self.targets[turn, example * self.target_width + i] = target[i]
            if data.weights != NULL:
                self.targets[turn, self.slopes.shape[0] + example] = data.weights[data.sent]
            data.sent += 1

        if members == 1:
            cursors[0] = entry
        for owner in range(members):
            self.counts[turn, me, owner] = cursors[owner] - self.entries_of(turn, me, owner)
            if self.scaling is not None:
                self.rescale(self.entries_of(turn, me, owner), self.counts[turn, me, owner])

    cdef void rescale(
        self,
        SparseEntry *entries,  # IN/OUT (count,)
        Py_ssize_t count,
    ) noexcept nogil:
        """Shifts and scales the values of the features that have a scaling."""
        cdef Py_ssize_t i, row
        cdef float shifted
        for i in range(count):
            row = entries[i].row
            if row < self.scaling.shape[0] and self.scaling[row, SCALING_FACTOR] != 0:
                shifted = entries[i].value - self.scaling[row, SCALING_SHIFT]
                entries[i].value = shifted * self.scaling[row, SCALING_FACTOR]

    cdef inline void find_rows(
        self,
        Py_ssize_t turn,
        float *sums,  # IN/OUT (size,), zero at first; used only for a width of 1
        Py_ssize_t width,
    ) noexcept nogil:
        """Gives a slot to each distinct row among this rank's entries, and packs its first weight.

        For a width of 1 it also writes this rank's part of each example's output.
        """
        cdef Py_ssize_t me = self.gate.index
        cdef Py_ssize_t to_state = self.memory.shape[1] if self.memory.shape[0] > 1 else 0
        cdef Py_ssize_t sender, i, count
        cdef uint32_t *table = <uint32_t *>&self.memory[0, self.weight_at]
        cdef uint32_t *packed = <uint32_t *>&self.packed[0, 0]
        cdef int32_t *slots = &self.slots[0]
        cdef int32_t *features = &self.features[0]
        cdef const SparseEntry *entries
        cdef const uint32_t *ahead
        cdef uint32_t distinct = 0
        cdef uint32_t bits, slot
        cdef int32_t example = -1
        cdef int32_t row
        cdef float running = 0
        cdef float weight, same_example
        for sender in range(self.gate.size):
            entries = self.entries_of(turn, sender, me)
            count = self.counts[turn, sender, me]
            for i in range(count):
                ahead = table + entries[min(i + ENTRIES_AHEAD, count - 1)].row * width
                prefetch_to_write(ahead)
                prefetch(ahead + to_state)

                # The CPU could not predict whether a row is new. So each is written to the next
                # free slot, which only a new one keeps. A weight's bits minus SLOT_MARK exceed
                # any slot.
                row = entries[i].row
                bits = table[row * width]
                packed[distinct * width] = bits
                features[distinct] = row
                slot = min(<uint32_t>(bits - SLOT_MARK), distinct)
                table[row * width] = SLOT_MARK + slot
                slots[i] = slot
                distinct += slot == distinct

                if width == 1:  # An example's entries adjoin, so its sum stays in a register.
                    memcpy(&weight, packed + slot, sizeof(float))
                    same_example = <float>(entries[i].example == example)
                    running = running * same_example + weight * entries[i].value
                    example = entries[i].example
                    sums[example] = running
            slots += count
        self.distinct = distinct

    cdef void move_rows(self, bint back) noexcept nogil:
        """Copies the step's rows, with their state, into `packed` or back from it.

        On the way in it skips each row's first weight, which `find_rows` has replaced by a mark.
        """
        cdef Py_ssize_t width = self.width
        cdef Py_ssize_t distinct = self.distinct
        cdef Py_ssize_t layer, i, skip
        cdef const int32_t *features = &self.features[0]
        cdef float *table
        cdef float *packed
        cdef float *row
        cdef float *copy
        for layer in range(self.memory.shape[0]):
            table = &self.memory[layer, self.weight_at]
            packed = &self.packed[layer, 0]
            skip = 1 if layer == 0 else 0
            if width != 1:
                for i in range(distinct):
                    prefetch(table + features[i + FEATURES_AHEAD] * width)
                    row = table + features[i] * width
                    copy = packed + i * width
                    if back:
                        memcpy(row, copy, width * sizeof(float))
                    else:
                        memcpy(copy + skip, row + skip, (width - skip) * sizeof(float))
            elif back:
                for i in range(distinct):
                    prefetch_to_write(table + features[i + FEATURES_AHEAD])
                    table[features[i]] = packed[i]
            elif not skip:
                for i in range(distinct):
                    packed[i] = table[features[i]]

    cdef void add_partials(
        self,
        Py_ssize_t size,
        Py_ssize_t turn,
        float *sums,  # OUT (size, width)
    ) noexcept nogil:
        """Packs the step's rows, and writes this rank's part of the linear outputs."""
        cdef Py_ssize_t me = self.gate.index
        cdef Py_ssize_t width = self.width
        cdef Py_ssize_t sender, i, j, count
        cdef const int32_t *slots = &self.slots[0]
        cdef const float *weights = &self.packed[0, 0]
        cdef const SparseEntry *entries
        cdef const float *row
        cdef float *outputs
        memset(sums, 0, size * width * sizeof(float))
        if width == 1:  # With a constant width, the compiler makes a simpler loop.
            self.find_rows(turn, sums, 1)
        else:
            self.find_rows(turn, sums, width)
        self.move_rows(False)

        if width > 1:
            for sender in range(self.gate.size):
                entries = self.entries_of(turn, sender, me)
                count = self.counts[turn, sender, me]
                for i in range(count):
                    row = weights + slots[i] * width
                    outputs = sums + entries[i].example * width
                    for j in range(width):
                        outputs[j] += row[j] * entries[i].value
                slots += count

        if me == 0:  # The first rank owns the bias.
            for i in range(size):
                for j in range(width):
                    sums[i * width + j] += self.memory[0, self.bias_at + j]

    cdef void update_rows(self, Updates updates, Py_ssize_t turn) noexcept nogil:
        """Sums the gradient of the packed rows, updates them, and copies them back."""
        cdef Py_ssize_t me = self.gate.index
        cdef Py_ssize_t width = self.width
        cdef Py_ssize_t sender, i, j, count
        cdef const int32_t *slots = &self.slots[0]
        cdef const float *slopes = &self.slopes[0]
        cdef float *gradient = &self.gradient[0]
        cdef const SparseEntry *entries
        cdef const float *example_slopes
        cdef float *row
        memset(gradient, 0, self.distinct * width * sizeof(float))
        for sender in range(self.gate.size):
            entries = self.entries_of(turn, sender, me)
            count = self.counts[turn, sender, me]
            if width == 1:
                for i in range(count):
                    gradient[slots[i]] += slopes[entries[i].example] * entries[i].value
            else:
                for i in range(count):
                    row = gradient + slots[i] * width
                    example_slopes = slopes + entries[i].example * width
                    for j in range(width):
                        row[j] += example_slopes[j] * entries[i].value
            slots += count
        updates.apply(
            WEIGHT_PARAM, &self.packed[0, 0], self.packed.shape[1], gradient, self.distinct * width
        )
        self.move_rows(True)

    cdef void add_factor_partials(self, Py_ssize_t size, Py_ssize_t step) noexcept nogil:
        """Packs the step's factors, and writes this rank's part of the pairwise terms."""
        cdef Py_ssize_t me = self.gate.index
        cdef Py_ssize_t turn = step % TURNS
        cdef Py_ssize_t sender, count
        cdef const int32_t *slots = &self.slots[0]
        cdef eight *sums = <eight *>&self.factors.partials[step % 2, me, 0]
        cdef float *outputs = &self.partials[step % 2, me, 0]
        cdef const SparseEntry *entries
        self.factors.move_rows(&self.features[0], self.distinct, False)
        memset(sums, 0, size * self.factors.eights * sizeof(eight))
        for sender in range(self.gate.size):
            count = self.counts[turn, sender, me]
            entries = self.entries_of(turn, sender, me)
            self.factors.add_partials(entries, slots, count, sums, outputs)
            slots += count

    cdef void update_factors(self, Updates updates, Py_ssize_t turn) noexcept nogil:
        """Sums the gradient of the packed factors, updates them, and copies them back."""
        cdef Py_ssize_t me = self.gate.index
        cdef Py_ssize_t sender, count
        cdef const int32_t *slots = &self.slots[0]
        cdef const float *slopes = &self.slopes[0]
        for sender in range(self.gate.size):
            count = self.counts[turn, sender, me]
            self.factors.add_gradients(self.entries_of(turn, sender, me), slots, count, slopes)
            slots += count
        self.factors.update(updates, &self.features[0], self.distinct)

    cdef void update_bias(self, Updates updates, Py_ssize_t size) noexcept nogil:
        """Updates the bias, whose gradient is the sum of the slopes."""
        cdef Py_ssize_t i, j
        cdef float *bias = &self.memory[0, self.bias_at]
        cdef float total
        for j in range(self.width):
            total = 0
            for i in range(size):
                total += self.slopes[i * self.width + j]
            self.bias_gradient[j] = total
        updates.apply(BIAS_PARAM, bias, self.memory.shape[1], &self.bias_gradient[0], self.width)

    cdef double find_slopes(self, Py_ssize_t size, Py_ssize_t step, bint weighted) noexcept nogil:
        """Sums all ranks' parts of the outputs, and fills `slopes`. Returns the batch's loss."""
        cdef Py_ssize_t turn = step % TURNS
        cdef Py_ssize_t stride = self.partials.shape[2]
        cdef Py_ssize_t parts = self.gate.size
        cdef const float *partials = &self.partials[step % 2, 0, 0]
        cdef const float *targets = &self.targets[turn, 0]
        cdef const float *weights = &self.targets[turn, stride] if weighted else NULL
        cdef float *slopes = &self.slopes[0]
        if self.factors is not None:  # The whole outputs then pass through `slopes`, as one part.
            self.factors.finish_outputs(step % 2, size, partials, stride, slopes)
            partials = slopes
            parts = 1
        return to_slopes(
            self.loss, partials, parts, stride, targets, weights, size, self.width, slopes
        )

    def run(
        self,
        const int32_t[::1] columns,  # (entries,), of the whole data set
        const float[::1] values,  # (entries,), or None for ones
        const int64_t[::1] starts,  # (examples,)
        const int64_t[::1] stops,  # (examples,)
        const float[:, ::1] targets,  # (examples, width) for SQUARES, else (examples, 1)
        const float[::1] weights,  # (examples,), or None for ones
        Updates updates,
    ):
        """Collective. Takes the steps, given this rank's share of each batch. Returns the loss."""
        cdef const int64_t[::1] sizes = updates.sizes
        cdef Py_ssize_t me = self.gate.index
        cdef bint has_factors = self.factors is not None
        batches = np.asarray(sizes)
        shares = batches * (me + 1) // self.gate.size - batches * me // self.gate.size
        require(
            starts.shape[0] == stops.shape[0] == targets.shape[0] == shares.sum(),
            "each example needs a row and a target",
        )
        require(
            targets.shape[1] == self.target_width
            and batches.max() * self.width <= len(self.slopes),
            "a batch is too large",
        )
        cdef Py_ssize_t params = LAYER_PARAMS + 1 if has_factors else LAYER_PARAMS
        require(
            self.memory.shape[0] == updates.layers and updates.scales.shape[0] == params,
            "the optimiser is another model's",
        )

        cdef SparseExamples data
        memset(&data, 0, sizeof(data))
        data.count = starts.shape[0]
        if data.count:
            data.starts = &starts[0]
            data.stops = &stops[0]
            data.targets = &targets[0, 0]
            data.weights = &weights[0] if weights is not None else NULL
        if columns.shape[0]:
            data.columns = &columns[0]
            data.values = &values[0] if values is not None else NULL

        cdef Py_ssize_t steps = sizes.shape[0]
        cdef Py_ssize_t step, turn, later
        cdef bint weighted = weights is not None
        cdef double loss = 0
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            for step in range(min(<Py_ssize_t>STEPS_AHEAD, steps)):
                self.send(&data, sizes[step], step)
            self.gate.cross()
            for step in range(steps):
                turn = step % TURNS
                self.add_partials(sizes[step], turn, &self.partials[step % 2, me, 0])
                if has_factors:
                    self.add_factor_partials(sizes[step], step)

                self.gate.announce()
                later = step + STEPS_AHEAD
                if later < steps:
                    self.send(&data, sizes[later], later % TURNS)
                self.gate.wait(True)

                loss += self.find_slopes(sizes[step], step, weighted)
                updates.begin(step)
                self.update_rows(updates, turn)
                if has_factors:
                    self.update_factors(updates, turn)
                if me == 0:
                    self.update_bias(updates, sizes[step])
            self.gate.cross()
            restore_denormals(mode)
        return loss
