# Whole steps of a linear model or a factorisation machine on sparse rows, for the ranks of one node. Each rank reads its
# share of a batch and hands every entry to the rank that owns its feature. Owners add up their part of each dot product,
# all ranks sum the parts, and each updates its own rows, which so never leave its cache. A step has one barrier.

cdef enum:
    OWNER_SLOTS = 4096  # Features are dealt by (feature // 16) % this.
    TURNS = 4  # A step's entries are written two steps before, when the slowest rank may be three behind.
    EXAMPLES_AHEAD = 8  # So many are fetched together, so that the walks of their page tables overlap.
    ENTRIES_AHEAD = 32
    # While a row is packed, its first weight holds MARK + its slot. Those bits are NaNs, so no weight has them.
    MARK = 0x7F800001
    MOST_MARKS = 0x3FFFFF

SPARSE_OWNER_SLOTS, SPARSE_TURNS, SPARSE_MOST_ROWS = OWNER_SLOTS, TURNS, MOST_MARKS


cdef struct Examples:
    const int32_t *columns
    const float *values
    const int64_t *starts
    const int64_t *stops
    const float *targets
    const float *weights
    Py_ssize_t count, done


cdef inline void fetch_examples(const Examples *data, Py_ssize_t first) noexcept nogil:
    cdef Py_ssize_t last = min(first + EXAMPLES_AHEAD, data.count), i, at
    for i in range(first, last):
        prefetch_to_read(data.columns + data.starts[i])
    for i in range(first, last):
        for at from data.starts[i] & ~15 <= at < data.stops[i] by 16:
            prefetch_to_read(data.columns + at)
            if data.values != NULL:
                prefetch_to_read(data.values + at)


@cython.final
cdef class SparseSteps:
    cdef Gate gate
    cdef float[:, ::1] memory, packed
    cdef Py_ssize_t weight_at, bias_at, rows, width, target_width, distinct
    cdef Loss loss
    cdef Factors factors
    cdef const int32_t[::1] owners
    cdef const float[:, ::1] scaling  # [feature, (shift, factor)]
    # Shared.
    cdef int32_t[:, :, :, ::1] entries  # [turn, sender, owner, 3 * capacity]
    cdef int64_t[:, :, ::1] counts  # [turn, sender, owner]
    cdef float[:, ::1] targets  # [turn, example]; the second half has the examples' weights.
    cdef float[:, :, ::1] partials  # [turn, owner, example * width]
    # This rank's own.
    cdef int64_t[::1] cursors
    cdef int32_t[::1] slots, found
    cdef float[::1] outputs, gradient, bias_gradient

    def __init__(self, Gate gate, memory, weight_at, bias_at, rows, width, str loss, owners, entries, counts, targets, partials,
                 Factors factors=None, scaling=None):
        """`memory` has the weights and each optimiser state; the table of (rows, width) starts at `weight_at`.

        `scaling` has a shift and a factor for each of the first features. A factor of 0 leaves a feature as it is.
        """
        require(scaling is None or scaling.shape[1] == 2, "scaling needs a shift and a factor")
        self.scaling = scaling
        require(max(weight_at + rows * width, bias_at + width) <= memory.shape[1], "memory is too small")
        require(len(owners) == OWNER_SLOTS and 0 <= owners.min() <= owners.max() < gate.size, "owners must name members")
        require(partials.shape[2] % 16 == 0 == targets.shape[1] % 16, "partials and targets must be padded")
        self.gate, self.memory, self.weight_at, self.bias_at = gate, memory, weight_at, bias_at
        self.rows, self.width, self.loss = rows, width, loss_named(loss)
        self.target_width = width if self.loss == SQUARES else 1
        self.owners, self.entries, self.counts, self.targets, self.partials = owners, entries, counts, targets, partials
        most = gate.size * entries.shape[3] // 3 + 1
        self.cursors, (self.slots, self.found) = np.zeros(gate.size, np.int64), np.zeros((2, most + AHEAD), np.int32)
        self.packed = np.empty((len(memory), (min(most, rows) + 1) * width), np.float32)
        self.gradient, self.bias_gradient = np.empty(self.packed.shape[1], np.float32), np.empty(width, np.float32)
        self.outputs, self.factors = np.zeros(partials.shape[2], np.float32), factors
        require(targets.shape[1] == 2 * partials.shape[2], "targets must have room for the weights")
        if factors is not None:
            require(width == 1 and len(factors.pulls) >= min(most, rows) and factors.at + rows * factors.rank <= memory.shape[1],
                    "the factors have another shape")

    cdef inline Entry *entries_of(self, Py_ssize_t turn, Py_ssize_t sender, Py_ssize_t owner) noexcept nogil:
        return <Entry *>&self.entries[turn, sender, owner, 0]

    cdef void route(self, Examples *data, Py_ssize_t size, Py_ssize_t turn) noexcept nogil:
        """Hands this rank's share of a batch to the owners."""
        cdef Py_ssize_t me = self.gate.index, members = self.gate.size, example, at, i, owner, share
        cdef float bytes_each = <float>sizeof(Entry) / members
        cdef Py_ssize_t first = size * me // members, last = size * (me + 1) // members
        cdef Entry **cursors = <Entry **>&self.cursors[0]
        cdef Entry *entry
        cdef const int32_t *owners = &self.owners[0]
        cdef const int32_t *columns = data.columns
        cdef const float *values = data.values
        cdef uint32_t row, rows = self.rows
        for owner in range(members):
            cursors[owner] = self.entries_of(turn, me, owner)
        entry = cursors[0]
        for example in range(first, last):
            if data.done % EXAMPLES_AHEAD == 0:
                fetch_examples(data, data.done + EXAMPLES_AHEAD)
            share = <Py_ssize_t>((data.stops[data.done] - data.starts[data.done]) * bytes_each)
            for owner in range(members):
                for at from 0 <= at < share + 64 by 64:
                    prefetch_to_own(<char *>(cursors[owner] if members > 1 else entry) + 1024 + at)
            for at in range(data.starts[data.done], data.stops[data.done]):
                row = columns[at]
                if row >= rows:  # A feature past data.features has no weight.
                    continue
                if members > 1:
                    owner = owners[(row >> 4) & (OWNER_SLOTS - 1)]
                    entry = cursors[owner]
                    cursors[owner] = entry + 1
                entry.row, entry.example, entry.value = row, example, values[at] if values != NULL else 1
                entry += 1
            for i in range(self.target_width):
                self.targets[turn, example * self.target_width + i] = data.targets[data.done * self.target_width + i]
            if data.weights != NULL:
                self.targets[turn, self.outputs.shape[0] + example] = data.weights[data.done]
            data.done += 1
        if members == 1:
            cursors[0] = entry
        for owner in range(members):
            self.counts[turn, me, owner] = cursors[owner] - self.entries_of(turn, me, owner)
            if self.scaling is not None:
                self.rescale(self.entries_of(turn, me, owner), self.counts[turn, me, owner])

    cdef void rescale(self, Entry *entries, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i, row
        for i in range(count):
            row = entries[i].row
            if row < self.scaling.shape[0] and self.scaling[row, 1] != 0:
                entries[i].value = (entries[i].value - self.scaling[row, 0]) * self.scaling[row, 1]

    cdef inline void find_rows(self, Py_ssize_t turn, float *sums, Py_ssize_t width) noexcept nogil:
        """Numbers the distinct rows among this rank's entries, and packs their first weights.

        For a width of 1 it also writes this rank's part of each example's output.
        """
        cdef Py_ssize_t me = self.gate.index, state = self.memory.shape[1] * (self.memory.shape[0] > 1), sender, i, count
        cdef uint32_t *table = <uint32_t *>&self.memory[0, self.weight_at]
        cdef uint32_t *packed = <uint32_t *>&self.packed[0, 0]
        cdef int32_t *slots = &self.slots[0]
        cdef int32_t *found = &self.found[0]
        cdef const Entry *entries
        cdef const uint32_t *ahead
        cdef uint32_t bits, slot, distinct = 0
        cdef int32_t row, example = -1
        cdef float running = 0, weight
        for sender in range(self.gate.size):
            entries, count = self.entries_of(turn, sender, me), self.counts[turn, sender, me]
            for i in range(count):
                ahead = table + entries[min(i + ENTRIES_AHEAD, count - 1)].row * width
                prefetch_to_own(ahead)
                prefetch(ahead + state)
                row = entries[i].row
                packed[distinct * width] = bits = table[row * width]
                found[distinct], slot = row, min(<uint32_t>(bits - MARK), distinct)
                table[row * width], slots[i] = MARK + slot, slot
                distinct += slot == distinct  # Arithmetic, as a branch would be a coin toss.
                if width == 1:  # An example's entries adjoin, so its sum stays in a register.
                    memcpy(&weight, packed + slot, sizeof(float))
                    running = running * <float>(entries[i].example == example) + weight * entries[i].value
                    example = entries[i].example
                    sums[example] = running
            slots += count
        self.distinct = distinct

    cdef void move_rows(self, bint back) noexcept nogil:
        """Copies the rows found, with their state, back from `packed`; or into it, but for their first weights."""
        cdef Py_ssize_t layer, i, j, width = self.width, distinct = self.distinct, skip
        cdef const int32_t *found = &self.found[0]
        cdef float *table
        cdef float *packed
        for layer in range(self.memory.shape[0]):
            table, packed, skip = &self.memory[layer, self.weight_at], &self.packed[layer, 0], layer == 0
            if width == 1 and back:
                for i in range(distinct):
                    prefetch_to_own(table + found[i + AHEAD])
                    table[found[i]] = packed[i]
            elif width == 1:
                for i in range(distinct if layer else 0):
                    packed[i] = table[found[i]]
            else:
                for i in range(distinct):
                    prefetch(table + found[i + AHEAD] * width)
                    if back:
                        memcpy(table + found[i] * width, packed + i * width, width * sizeof(float))
                    else:
                        memcpy(packed + i * width + skip, table + found[i] * width + skip, (width - skip) * sizeof(float))

    cdef void add_partials(self, Py_ssize_t size, Py_ssize_t turn, float *sums) noexcept nogil:
        cdef Py_ssize_t me = self.gate.index, width = self.width, sender, i, j, count
        cdef const int32_t *slots = &self.slots[0]
        cdef const float *weights = &self.packed[0, 0]
        cdef const Entry *entries
        memset(sums, 0, size * width * sizeof(float))
        if width == 1:  # A constant, for a loop of its own.
            self.find_rows(turn, sums, 1)
        else:
            self.find_rows(turn, sums, width)
        self.move_rows(False)
        for sender in range(self.gate.size if width > 1 else 0):
            entries, count = self.entries_of(turn, sender, me), self.counts[turn, sender, me]
            for i in range(count):
                for j in range(width):
                    sums[entries[i].example * width + j] += weights[slots[i] * width + j] * entries[i].value
            slots += count
        for i in range(size if me == 0 else 0):
            for j in range(width):
                sums[i * width + j] += self.memory[0, self.bias_at + j]

    cdef void update_rows(self, Updates updates, Py_ssize_t turn) noexcept nogil:
        cdef Py_ssize_t me = self.gate.index, width = self.width, sender, i, j, count
        cdef const int32_t *slots = &self.slots[0]
        cdef const float *slopes = &self.outputs[0]
        cdef float *gradient = &self.gradient[0]
        cdef const Entry *entries
        memset(gradient, 0, self.distinct * width * sizeof(float))
        for sender in range(self.gate.size):
            entries, count = self.entries_of(turn, sender, me), self.counts[turn, sender, me]
            if width == 1:
                for i in range(count):
                    gradient[slots[i]] += slopes[entries[i].example] * entries[i].value
            else:
                for i in range(count):
                    for j in range(width):
                        gradient[slots[i] * width + j] += slopes[entries[i].example * width + j] * entries[i].value
            slots += count
        updates.apply(0, &self.packed[0, 0], self.packed.shape[1], gradient, self.distinct * width)
        self.move_rows(True)

    cdef void add_factor_partials(self, Py_ssize_t size, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t me = self.gate.index, turn = step % TURNS, sender
        cdef const int32_t *slots = &self.slots[0]
        cdef eight *sums = <eight *>&self.factors.partials[step % 2, me, 0]
        self.factors.move_rows(&self.found[0], self.distinct, False)
        memset(sums, 0, size * self.factors.n * sizeof(eight))
        for sender in range(self.gate.size):
            self.factors.add_partials(self.entries_of(turn, sender, me), slots, self.counts[turn, sender, me], sums,
                                      &self.partials[step % 2, me, 0])
            slots += self.counts[turn, sender, me]

    cdef void update_factors(self, Updates updates, Py_ssize_t turn) noexcept nogil:
        cdef Py_ssize_t me = self.gate.index, sender
        cdef const int32_t *slots = &self.slots[0]
        for sender in range(self.gate.size):
            self.factors.add_gradients(self.entries_of(turn, sender, me), slots, self.counts[turn, sender, me], &self.outputs[0])
            slots += self.counts[turn, sender, me]
        self.factors.update(updates, &self.found[0], self.distinct)

    cdef void update_bias(self, Updates updates, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t i, j
        cdef float total
        for j in range(self.width):
            total = 0
            for i in range(size):
                total += self.outputs[i * self.width + j]
            self.bias_gradient[j] = total
        updates.apply(1, &self.memory[0, self.bias_at], self.memory.shape[1], &self.bias_gradient[0], self.width)

    def run(self, const int32_t[::1] columns, const float[::1] values, const int64_t[::1] starts, const int64_t[::1] stops,
            const float[:, ::1] targets, const float[::1] weights, Updates updates):
        """Collective. Takes the steps, given the examples of this rank's share of each batch. Returns the summed loss.

        No `values`, or no `weights`, means that all are 1.
        """
        cdef const int64_t[::1] sizes = updates.sizes
        shares = np.asarray(sizes) * (self.gate.index + 1) // self.gate.size - np.asarray(sizes) * self.gate.index // self.gate.size
        require(starts.shape[0] == stops.shape[0] == targets.shape[0] == shares.sum(), "each example needs a row and a target")
        require(targets.shape[1] == self.target_width and np.max(sizes) * self.width <= self.outputs.shape[0], "a batch is too large")
        require(self.memory.shape[0] == updates.layers and updates.scales.shape[0] == 2 + (self.factors is not None), "the optimiser is another model's")
        cdef Examples data = Examples(NULL, NULL, NULL, NULL, NULL, NULL, starts.shape[0], 0)
        if data.count:
            data.starts, data.stops, data.targets = &starts[0], &stops[0], &targets[0, 0]
            data.weights = &weights[0] if weights is not None else NULL
        if columns.shape[0]:
            data.columns, data.values = &columns[0], &values[0] if values is not None else NULL
        cdef Py_ssize_t step, steps = sizes.shape[0], turn, stride = self.partials.shape[2]
        cdef bint paired = self.factors is not None, weighted = weights is not None
        cdef const float *partials
        cdef double loss = 0
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            for step in range(min(2, steps)):
                self.route(&data, sizes[step], step)
            self.gate.cross()
            for step in range(steps):
                turn = step % TURNS
                self.add_partials(sizes[step], turn, &self.partials[step % 2, self.gate.index, 0])
                if paired:
                    self.add_factor_partials(sizes[step], step)
                self.gate.announce()
                if step + 2 < steps:
                    self.route(&data, sizes[step + 2], (step + 2) % TURNS)
                self.gate.meet(True)
                partials = &self.partials[step % 2, 0, 0]
                if paired:
                    self.factors.finish_outputs(step % 2, sizes[step], partials, stride, &self.outputs[0])
                    partials = &self.outputs[0]
                loss += to_slopes(self.loss, partials, 1 if paired else self.gate.size, stride, &self.targets[turn, 0],
                                  &self.targets[turn, stride] if weighted else NULL, sizes[step], self.width, &self.outputs[0])
                updates.begin(step)
                self.update_rows(updates, turn)
                if paired:
                    self.update_factors(updates, turn)
                if self.gate.index == 0:
                    self.update_bias(updates, sizes[step])
            self.gate.cross()
            restore_denormals(mode)
        return loss
