# The factorisation machine's part of a sparse step.

cdef enum:
    AHEAD = 12  # How far prefetching runs ahead.


cdef struct Entry:
    int32_t row
    int32_t example
    float value


cdef class Factors:
    """The pairwise part of a factorisation machine: half of |sum of x v|^2 - sum of |x v|^2 over an example's entries."""

    cdef float[:, ::1] memory, packed  # The rows that a step uses are packed, and padded to eights.
    cdef Py_ssize_t at, rank, n
    cdef float[:, :, ::1] partials  # Shared: [turn, owner, example * 8 n]
    cdef float[::1] sums, gradient, pulls

    def __init__(self, memory, Py_ssize_t at, Py_ssize_t rank, Py_ssize_t most_rows, partials):
        self.memory, self.at, self.rank, self.n, self.partials = memory, at, rank, (rank + 7) // 8, partials
        self.packed = np.zeros((len(memory), most_rows * 8 * self.n), np.float32)
        self.gradient, self.pulls = np.zeros(self.packed.shape[1], np.float32), np.zeros(most_rows, np.float32)
        self.sums = np.zeros(partials.shape[2], np.float32)

    cdef void move_rows(self, const int32_t *found, Py_ssize_t distinct, bint back) noexcept nogil:
        cdef Py_ssize_t rank = self.rank, n = self.n, layer, i, c
        cdef float *table
        cdef eight *packed
        cdef eight *row
        for layer in range(self.memory.shape[0]):
            table, packed = &self.memory[layer, self.at], <eight *>&self.packed[layer, 0]
            for i in range(distinct):
                prefetch(table + found[i + AHEAD] * rank)
                row = <eight *>(table + found[i] * rank)
                if rank % 8:
                    memcpy(row if back else packed + i * n, packed + i * n if back else row, rank * sizeof(float))
                elif back:
                    for c in range(n):
                        row[c] = packed[i * n + c]
                else:
                    for c in range(n):
                        packed[i * n + c] = row[c]

    cdef void add_partials(self, const Entry *entries, const int32_t *slots, Py_ssize_t count, eight *sums, float *outputs) noexcept nogil:
        cdef const eight *rows = <const eight *>&self.packed[0, 0]
        cdef Py_ssize_t n = self.n, i, j, c, example
        cdef eight term, total, squares
        for c in range(n):
            i = 0
            while i < count:  # An example's entries adjoin.
                example, total, squares = entries[i].example, EIGHT_OF(0), EIGHT_OF(0)
                while i < count and entries[i].example == example:
                    term = rows[slots[i] * n + c] * EIGHT_OF(entries[i].value)
                    total, squares, i = total + term, squares + term * term, i + 1
                sums[example * n + c] = total
                outputs[example] -= 0.5 * sum_of_eight(&squares)

    cdef void finish_outputs(self, Py_ssize_t turn, Py_ssize_t size, const float *partials, Py_ssize_t stride, float *outputs) noexcept nogil:
        cdef Py_ssize_t n = self.n, i, c, member
        cdef eight total, squares
        cdef float output
        for i in range(size):
            squares, output = EIGHT_OF(0), 0
            for c in range(i * n, i * n + n):
                total = EIGHT_OF(0)
                for member in range(self.partials.shape[1]):
                    total = total + (<const eight *>&self.partials[turn, member, 0])[c]
                (<eight *>&self.sums[0])[c], squares = total, squares + total * total
            for member in range(self.partials.shape[1]):
                output += partials[member * stride + i]
            outputs[i] = output + 0.5 * sum_of_eight(&squares)

    cdef void add_gradients(self, const Entry *entries, const int32_t *slots, Py_ssize_t count, const float *slopes) noexcept nogil:
        cdef eight *gradient = <eight *>&self.gradient[0]
        cdef const eight *sums = <const eight *>&self.sums[0]
        cdef float *pulls = &self.pulls[0]
        cdef Py_ssize_t n = self.n, i, c
        cdef float slope
        for i in range(count):
            slope = slopes[entries[i].example] * entries[i].value
            pulls[slots[i]] += slope * entries[i].value
            for c in range(n):
                gradient[slots[i] * n + c] = gradient[slots[i] * n + c] + EIGHT_OF(slope) * sums[entries[i].example * n + c]

    cdef void update(self, Updates updates, const int32_t *found, Py_ssize_t distinct) noexcept nogil:
        cdef eight *gradient = <eight *>&self.gradient[0]
        cdef const eight *rows = <const eight *>&self.packed[0, 0]
        cdef Py_ssize_t n = self.n, i, c
        for i in range(distinct):
            for c in range(i * n, i * n + n):
                gradient[c] = gradient[c] - EIGHT_OF(self.pulls[i]) * rows[c]
        updates.apply(2, &self.packed[0, 0], self.packed.shape[1], &self.gradient[0], distinct * 8 * n)
        self.move_rows(found, distinct, True)
        memset(gradient, 0, distinct * n * sizeof(eight))
        memset(&self.pulls[0], 0, distinct * sizeof(float))


cdef inline float sum_of_eight(const eight *values) noexcept nogil:
    cdef const float *x = <const float *>values
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))
