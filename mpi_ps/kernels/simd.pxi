cimport cython
from libc.math cimport log, pow, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

import numpy as np

cdef extern from "simd.h" nogil:
    enum: LANES
    # Declared as a float so that Cython passes + - * through to C's vector operators.
    ctypedef float vec
    ctypedef float eight
    eight EIGHT_OF(float x)
    vec splat(float x)
    vec sum_each(vec *parts)
    float sum_lanes(vec x)
    float sum_by_halves(vec x)
    vec exp_negative(vec x)
    vec sigmoid_softplus(vec x, vec *softplus)
    void prefetch(const void *address)
    void prefetch_to_read(const void *address)
    void prefetch_to_own(const void *address)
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
        Py_ssize_t row, column
    void multiply(Matrix out, Matrix start, Matrix a, Matrix b, Py_ssize_t m, Py_ssize_t k, Py_ssize_t n)


cdef inline Matrix by_rows(const float *values, Py_ssize_t stride) noexcept nogil:
    return Matrix(<float *>values, stride, 1)


cdef inline Matrix transposed(const float *values, Py_ssize_t stride) noexcept nogil:
    return Matrix(<float *>values, 1, stride)


def best_level():
    return cpu_level()


cdef int require(bint condition, str message) except -1:
    if not condition:
        raise ValueError(message)
    return 0
