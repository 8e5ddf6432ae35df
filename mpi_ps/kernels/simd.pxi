# Declares the vector operations of simd.h and the matrix product of matmul.h, which describe them.
#
#   vec     LANES floats: 4, 8 or 16, depending on the build.
#   eight   8 floats in every build.
#   Matrix  A pointer and two strides. The sizes are passed beside it.

cdef extern from "simd.h" nogil:
    enum: LANES
    # Declared as a float so that Cython passes + - * through to C's vector operators.
    ctypedef float vec
    ctypedef float eight
    eight EIGHT_OF(float x)
    eight FIRST_OF_EIGHT(const float *address, Py_ssize_t count)
    vec splat(float x)
    Py_ssize_t keep_where(
        uint32_t *out,
        const uint32_t *values,
        const uint32_t *keys,
        uint32_t wanted,
        Py_ssize_t count,
    )
    vec sum_each(vec *parts)
    float sum_lanes(vec x)
    float sum_by_halves(vec x)
    vec exp_negative(vec x)
    vec sigmoid_softplus(vec x, vec *softplus)
    void prefetch(const void *address)
    void prefetch_to_read(const void *address)
    void prefetch_to_write(const void *address)
    int leading_digits(const uint8_t *text, uint64_t *number)
    uint64_t high_product(uint64_t a, uint64_t b)
    vec clamp(vec x, vec limit)
    vec square_root(vec x)
    vec inverse_root(vec x)
    bint any_reaches(vec x, float limit)
    vec sum_of_pairs(vec x)
    vec modulus(vec x)
    vec conjugate(vec x)
    vec complex_product(vec a, vec b)
    vec larger(vec a, vec b)
    vec is_positive(vec x)
    int64_t fetch_and_add(int64_t *counter)
    int64_t load_acquire(const int64_t *counter)
    void store_release(int64_t *counter, int64_t value)
    void relax()
    unsigned int flush_denormals()
    void restore_denormals(unsigned int mode)
    int cpu_level()

cdef extern from "matmul.h" nogil:
    ctypedef struct Matrix:
        float *values
        Py_ssize_t row_stride
        Py_ssize_t column_stride

    # out = start + a b
    void multiply(
        Matrix out,  # OUT (m, n)
        Matrix start,  # (m, n)
        Matrix a,  # (m, k)
        Matrix b,  # (k, n)
        Py_ssize_t m,
        Py_ssize_t k,
        Py_ssize_t n,
    )


cdef inline Matrix by_rows(const float *values, Py_ssize_t stride) noexcept nogil:
    """The matrix whose rows lie `stride` floats apart. A stride of 0 repeats one row."""
    return Matrix(<float *>values, stride, 1)


cdef inline Matrix transposed(const float *values, Py_ssize_t stride) noexcept nogil:
    """The transpose of `by_rows(values, stride)`."""
    return Matrix(<float *>values, 1, stride)


cdef inline Matrix from_zero() noexcept nogil:
    """The `start` of a product to which nothing is added."""
    return by_rows(NULL, 0)


cdef inline void sum_of_rows(
    float *out,  # OUT (width,)
    const float *rows,  # (count, width), `stride` apart
    Py_ssize_t count,
    Py_ssize_t width,
    Py_ssize_t stride,
) noexcept nogil:
    """Adds up the rows, as their product with a row of ones."""
    cdef float one = 1
    cdef Matrix ones = Matrix(&one, 0, 0)
    multiply(by_rows(out, 0), from_zero(), ones, by_rows(rows, stride), 1, count, width)


cdef inline float dot(
    const vec *a,  # (vectors,)
    const vec *b,  # (vectors,)
    Py_ssize_t vectors,
) noexcept nogil:
    """The dot product of two rows."""
    cdef vec total = splat(0)
    cdef Py_ssize_t c
    for c in range(vectors):
        total = total + a[c] * b[c]
    return sum_by_halves(total)


def best_level():
    """The best build that this CPU runs: 0 for the baseline, 1 for AVX2 and 2 for AVX-512."""
    return cpu_level()
