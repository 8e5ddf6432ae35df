# What several kernel files share: imports, small helpers, and the columns of common arrays.
#
#   pairs  (pairs, PAIR_COLUMNS)   A source row and a target row.
#   bags   (bags, BAG_COLUMNS)     Several source rows and a target row. The sources are
#                                  members[start:stop] without members[hole_start:hole_stop].
#   spans  (fields, SPAN_COLUMNS)  A field is text[start:stop].

cimport cython
from libc.math cimport log, pow, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

import numpy as np

cdef enum:
    PAIR_SOURCE
    PAIR_TARGET
    PAIR_COLUMNS

cdef enum:
    BAG_START
    BAG_HOLE_START
    BAG_HOLE_STOP
    BAG_STOP
    BAG_TARGET
    BAG_COLUMNS

cdef enum:
    SPAN_START
    SPAN_STOP
    SPAN_COLUMNS

cdef enum:
    LINE_BYTES = 64  # The size of a cache line.
    LINE_FLOATS = 16  # No vector is wider, so padding to whole lines suits every build.
    ROWS_AHEAD = 6  # How far prefetching runs ahead in a list of embedding rows.

ROW_MULTIPLE = LINE_FLOATS


cdef int require(bint condition, str message) except -1:
    if not condition:
        raise ValueError(message)
    return 0


cdef inline Py_ssize_t whole_lines(Py_ssize_t floats) noexcept nogil:
    """Rounds a number of floats up to whole cache lines."""
    return (floats + LINE_FLOATS - 1) // LINE_FLOATS * LINE_FLOATS


cdef inline Py_ssize_t odd_lines(Py_ssize_t floats) noexcept nogil:
    """Rounds up to an odd number of lines. Rows a power of two apart would share cache sets."""
    cdef Py_ssize_t lines = (floats + LINE_FLOATS - 1) // LINE_FLOATS
    return (lines | 1) * LINE_FLOATS


cdef inline float *line_aligned(float *address) noexcept nogil:
    """The first start of a cache line at or after this address."""
    cdef size_t low_bits = LINE_BYTES - 1
    return <float *>((<size_t>address + low_bits) & ~low_bits)


cdef inline Py_ssize_t size_of_bag(const int32_t *bag) noexcept nogil:
    return bag[BAG_STOP] - bag[BAG_HOLE_STOP] + bag[BAG_HOLE_START] - bag[BAG_START]


cdef inline uint64_t reciprocal(uint32_t divisor) noexcept nogil:
    """What `quotient` multiplies by in order to divide."""
    return (1ULL << 63) // divisor + 1


cdef inline uint32_t quotient(uint32_t x, uint64_t reciprocal) noexcept nogil:
    """x // divisor, several times quicker than a division. Exact if both are below 2^31."""
    return high_product(2ULL * x, reciprocal)


cdef inline Py_ssize_t first_not_below(
    const int32_t *values,  # (count,), sorted
    Py_ssize_t count,
    int64_t value,
) noexcept nogil:
    """The place of the first item that is at least `value`, or `count` if there is none."""
    cdef Py_ssize_t low = 0
    cdef Py_ssize_t high = count
    cdef Py_ssize_t middle
    while low < high:
        middle = (low + high) // 2
        if values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low
