# The pairwise part of a factorisation machine, within a step of sparse.pxi.
#
# Each feature has a row of factors v. With x for its value, and sums over an example's entries,
# the part is (|sum of x v|^2 - sum of |x v|^2) / 2. Its gradient by v is x * (sum of x v) - x^2 v.
#
#   memory    (1 + states, values)          The factors, (features, rank), start at `at`.
#   packed    (1 + states, rows * eights)   The rows that a step uses, each padded to whole eights.
#   partials  (2, owners, size * eights)    Shared. Each owner's part of each sum of x v.
#   entries   (count,)                      An example's entries adjoin.
#   slots     (count,)                      Each entry's row in `packed`.
#
# `eights` is rank / 8, rounded up. Those shapes count in eights, which are vectors of 8 floats.

cdef enum:
    FEATURES_AHEAD = 12  # How far prefetching runs ahead in a list of features.
    FACTOR_PARAM = LAYER_PARAMS  # The factors follow the weights and the bias.


cdef struct SparseEntry:
    int32_t row  # The feature.
    int32_t example  # Counted within the batch.
    float value


cdef inline float sum_of_eight(const eight *values) noexcept nogil:
    cdef const float *x = <const float *>values
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))


cdef class Factors:
    """One rank's work on the factors of the features that it owns."""

    cdef float[:, ::1] memory
    cdef float[:, ::1] packed
    cdef Py_ssize_t at
    cdef Py_ssize_t rank
    cdef Py_ssize_t eights
    cdef float[:, :, ::1] partials
    cdef float[::1] sums  # (size, eights), each example's sum of x v
    cdef float[::1] gradient  # (rows, eights); zero between steps
    cdef float[::1] pulls  # (rows,), the sum of slope * x^2; zero between steps

    def __init__(
        self,
        memory,  # IN/OUT (1 + states, values)
        Py_ssize_t at,
        Py_ssize_t rank,  # The number of factors of a feature.
        Py_ssize_t most_rows,  # That this owner uses in a step.
        partials,  # SCRATCH (2, owners, size * eights), shared
    ):
        self.memory = memory
        self.at = at
        self.rank = rank
        self.eights = (rank + 7) // 8
        self.partials = partials
        self.packed = np.zeros((len(memory), most_rows * 8 * self.eights), np.float32)
        self.gradient = np.zeros(self.packed.shape[1], np.float32)
        self.pulls = np.zeros(most_rows, np.float32)
        self.sums = np.zeros(partials.shape[2], np.float32)

    cdef void move_rows(
        self,
        const int32_t *features,  # (distinct + FEATURES_AHEAD,)
        Py_ssize_t distinct,
        bint back,
    ) noexcept nogil:
        """Copies these features' rows, with their state, into `packed` or back from it."""
        cdef Py_ssize_t rank = self.rank
        cdef Py_ssize_t eights = self.eights
        cdef Py_ssize_t layer, i, c
        cdef float *table
        cdef eight *packed
        cdef eight *row
        for layer in range(self.memory.shape[0]):
            table = &self.memory[layer, self.at]
            packed = <eight *>&self.packed[layer, 0]
            for i in range(distinct):
                prefetch(table + features[i + FEATURES_AHEAD] * rank)
                row = <eight *>(table + features[i] * rank)
                if rank % 8 and back:
                    memcpy(row, packed + i * eights, rank * sizeof(float))
                elif rank % 8:
                    memcpy(packed + i * eights, row, rank * sizeof(float))
                elif back:
                    for c in range(eights):
                        row[c] = packed[i * eights + c]
                else:
                    for c in range(eights):
                        packed[i * eights + c] = row[c]

    cdef void add_partials(
        self,
        const SparseEntry *entries,  # (count,)
        const int32_t *slots,  # (count,)
        Py_ssize_t count,
        eight *sums,  # OUT (size, eights), for the examples that have entries
        float *outputs,  # IN/OUT (size,)
    ) noexcept nogil:
        """Writes each example's sum of x v, and takes half its sum of |x v|^2 from its output."""
        cdef const eight *rows = <const eight *>&self.packed[0, 0]
        cdef Py_ssize_t eights = self.eights
        cdef Py_ssize_t i, c, example
        cdef eight term, total, squares
        for c in range(eights):
            i = 0
            while i < count:
                example = entries[i].example
                total = EIGHT_OF(0)
                squares = EIGHT_OF(0)
                while i < count and entries[i].example == example:
                    term = rows[slots[i] * eights + c] * EIGHT_OF(entries[i].value)
                    total = total + term
                    squares = squares + term * term
                    i += 1
                sums[example * eights + c] = total
                outputs[example] -= 0.5 * sum_of_eight(&squares)

    cdef void finish_outputs(
        self,
        Py_ssize_t half,  # The half of `self.partials` that this step uses.
        Py_ssize_t size,
        const float *partials,  # (owners, size), `stride` apart: all the other terms of the outputs
        Py_ssize_t stride,
        float *outputs,  # OUT (size,)
    ) noexcept nogil:
        """Adds up the owners' parts of each output, and adds half of |sum of x v|^2."""
        cdef Py_ssize_t eights = self.eights
        cdef Py_ssize_t i, c, owner
        cdef eight total, squares
        cdef float output
        for i in range(size):
            squares = EIGHT_OF(0)
            output = 0
            for c in range(i * eights, i * eights + eights):
                total = EIGHT_OF(0)
                for owner in range(self.partials.shape[1]):
                    total = total + (<const eight *>&self.partials[half, owner, 0])[c]
                (<eight *>&self.sums[0])[c] = total
                squares = squares + total * total
            for owner in range(self.partials.shape[1]):
                output += partials[owner * stride + i]
            outputs[i] = output + 0.5 * sum_of_eight(&squares)

    cdef void add_gradients(
        self,
        const SparseEntry *entries,  # (count,)
        const int32_t *slots,  # (count,)
        Py_ssize_t count,
        const float *slopes,  # (size,)
    ) noexcept nogil:
        """Adds these entries' terms to `gradient`, and to `pulls` the factors of their -v."""
        cdef eight *gradient = <eight *>&self.gradient[0]
        cdef const eight *sums = <const eight *>&self.sums[0]
        cdef float *pulls = &self.pulls[0]
        cdef Py_ssize_t eights = self.eights
        cdef Py_ssize_t i, c
        cdef eight *row
        cdef const eight *example_sum
        cdef float slope
        for i in range(count):
            slope = slopes[entries[i].example] * entries[i].value
            pulls[slots[i]] += slope * entries[i].value
            row = gradient + slots[i] * eights
            example_sum = sums + entries[i].example * eights
            for c in range(eights):
                row[c] = row[c] + EIGHT_OF(slope) * example_sum[c]

    cdef void update(
        self,
        Updates updates,
        const int32_t *features,  # (distinct + FEATURES_AHEAD,)
        Py_ssize_t distinct,
    ) noexcept nogil:
        """Completes the gradient, updates the packed rows, and copies them back."""
        cdef eight *gradient = <eight *>&self.gradient[0]
        cdef const eight *rows = <const eight *>&self.packed[0, 0]
        cdef Py_ssize_t eights = self.eights
        cdef Py_ssize_t i, c
        for i in range(distinct):
            for c in range(i * eights, i * eights + eights):
                gradient[c] = gradient[c] - EIGHT_OF(self.pulls[i]) * rows[c]
        updates.apply(
            FACTOR_PARAM,
            &self.packed[0, 0],
            self.packed.shape[1],
            &self.gradient[0],
            distinct * 8 * eights,
        )
        self.move_rows(features, distinct, True)
        memset(gradient, 0, distinct * eights * sizeof(eight))
        memset(&self.pulls[0], 0, distinct * sizeof(float))
