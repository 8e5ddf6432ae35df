# The pairwise part of a factorisation machine, within a step of sparse.pxi.
#
# Each feature has a row of factors v. With x for its value, and sums over an example's entries,
# the part is (|sum of x v|^2 - sum of |x v|^2) / 2. Its gradient by v is x * (sum of x v) - x^2 v.
#
#   records  (bags, 1 + 8 * eights)  Forward: the terms that simply add up, and the sum of x v.
#                                    Back: the loss's slope, and the whole example's sum of x v.
#   slots    (entries,)              Each entry's place among the step's distinct rows.
#
# `eights` is rank / 8, rounded up. An eight is a vector of 8 floats.

cdef enum:
    FACTOR_PARAM = LAYER_PARAMS  # The factors follow the weights and the bias.


cdef struct FactorTable:
    const float *first  # Row 0's factors. A whole eight can be read at any factor.
    Py_ssize_t row_floats
    Py_ssize_t rank


cdef inline float sum_of_eight(const eight *values) noexcept nogil:
    cdef const float *x = <const float *>values
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))


cdef inline float half_square(const eight *row, Py_ssize_t eights) noexcept nogil:
    """Half of a row's squared length."""
    cdef eight squares = EIGHT_OF(0)
    cdef Py_ssize_t c
    for c in range(eights):
        squares = squares + row[c] * row[c]
    return <float>0.5 * sum_of_eight(&squares)


cdef inline void add_up_factors(
    Entries entries,
    Py_ssize_t first,
    Py_ssize_t stop,
    Py_ssize_t stride,
    FactorTable table,
    Py_ssize_t rank,  # The table's. With constants for it and the stride, the loop is much simpler.
    float *record,  # IN/OUT, that of the bag before `first`
    eight *squares,  # IN/OUT (eights,) for each bag from that one on, the sums of (x v)^2
) noexcept nogil:
    """A bag's entries adjoin, so its sums stay in registers. They are stored after each entry."""
    cdef Py_ssize_t eights = (rank + 7) // 8
    cdef Py_ssize_t record_floats = 1 + 8 * eights
    cdef Py_ssize_t i, c, bag
    cdef uint32_t word
    cdef const float *row
    cdef eight term, kept, total, total_squares
    for c in range(eights):
        bag = 0
        total = (<const eight *>(record + 1))[c]
        total_squares = squares[c]
        for i in range(first, stop):
            word = entries.words[i * stride]
            row = table.first + (word & ROW_BITS) * table.row_floats
            term = FIRST_OF_EIGHT(row + 8 * c, rank - 8 * c)
            if stride == 2:
                term = term * EIGHT_OF(entries.values[2 * i])
            kept = EIGHT_OF(KEPT_SHARE[word >> FIRST_SHIFT])
            total = total * kept + term
            term = term * term
            total_squares = total_squares * kept + term
            bag += word >> FIRST_SHIFT
            (<eight *>(record + bag * record_floats + 1))[c] = total
            squares[bag * eights + c] = total_squares


cdef inline void add_factor_gradients(
    Entries entries,
    Py_ssize_t stride,
    Py_ssize_t eights,
    const int32_t *slots,
    const float *records,
    float *weight_gradient,  # IN/OUT (distinct,)
    eight *gradient,  # IN/OUT (distinct, eights), still without the terms -x^2 v
    float *pulls,  # IN/OUT (distinct,), the sum of slope * x^2. Unused where all values are 1.
) noexcept nogil:
    cdef Py_ssize_t record_floats = 1 + 8 * eights
    cdef const float *record = records - record_floats
    cdef Py_ssize_t i, c, slot
    cdef eight *row
    cdef float slope
    for i in range(entries.count):
        record += (entries.words[i * stride] >> FIRST_SHIFT) * record_floats
        slot = slots[i]
        slope = record[0]
        if stride == 2:
            slope *= entries.values[2 * i]
            pulls[slot] += slope * entries.values[2 * i]
        weight_gradient[slot] += slope
        row = gradient + slot * eights
        for c in range(eights):
            row[c] = row[c] + EIGHT_OF(slope) * (<const eight *>(record + 1))[c]
