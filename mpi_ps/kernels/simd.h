/* Arithmetic on vectors, prefetching and atomic counters. GCC and Clang lower them to any CPU.

     vec    LANES floats, as many as the build's instruction set holds in a register.
     ivec   LANES 32-bit integers. A comparison gives one, with all bits set where it is true.
     eight  8 floats in every build.

   A vector may lie at any float's address. Functions work lane by lane, unless they say not. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

/* EVEN, ODD and SWAPPED are lists of lanes for PICK. */
#if defined(__AVX512F__)
#define LANES 16
#define EVEN 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
#define ODD 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
#define SWAPPED 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14
#elif defined(__AVX2__)
#define LANES 8
#define EVEN 0, 2, 4, 6, 8, 10, 12, 14
#define ODD 1, 3, 5, 7, 9, 11, 13, 15
#define SWAPPED 1, 0, 3, 2, 5, 4, 7, 6
#else
#define LANES 4
#define EVEN 0, 2, 4, 6
#define ODD 1, 3, 5, 7
#define SWAPPED 1, 0, 3, 2
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float eight __attribute__((vector_size(32), aligned(4), may_alias));

/* x in all 8 lanes. */
#define EIGHT_OF(x) ((float)(x) - (eight){0})

/* The first `count` of the 8 floats at this address, and zeros. The others may even be NaN. */
typedef int32_t eight_bits __attribute__((vector_size(32), aligned(4), may_alias));
#define FIRST_OF_EIGHT(address, count) \
    ((eight)(*(const eight_bits *)(address) & ((eight_bits){0, 1, 2, 3, 4, 5, 6, 7} < (int)(count))))

/* The listed lanes of a and b, counted as if b followed a. */
#ifdef __clang__
#define PICK(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
#define PICK(a, b, lanes) __builtin_shuffle(a, b, (ivec){lanes})
#endif

/* ---- Selecting and comparing ---- */

/* x in every lane. */
static inline vec splat(float x) { return x - (vec){0}; }

/* a where the mask is set, and b elsewhere. */
static inline vec choose(ivec mask, vec a, vec b) {
    return (vec)((mask & (ivec)a) | (~mask & (ivec)b));
}

/* x, held between -limit and limit. */
static inline vec clamp(vec x, vec limit) {
    vec from_below = choose(x < -limit, -limit, x);
    return choose(x > limit, limit, from_below);
}

static inline vec larger(vec a, vec b) { return choose(a > b, a, b); }

/* 1 where x is positive, and 0 elsewhere. */
static inline vec is_positive(vec x) { return choose(x > 0.0f, splat(1), splat(0)); }

/* Not 0 if any lane is at least the limit. */
static inline int any_reaches(vec x, float limit) {
#if LANES == 16
    return _mm512_cmp_ps_mask(x, splat(limit), _CMP_GE_OQ) != 0;
#elif LANES == 8
    return _mm256_movemask_ps((vec)(x >= limit));
#else
    ivec reached = x >= limit;
    return reached[0] | reached[1] | reached[2] | reached[3];
#endif
}

/* ---- Filtering ---- */

#if LANES == 8
/* For each set of 4 lanes, a byte for each of its lanes in rising order. */
static const uint32_t LANES_IN_SET[16] = {
    0x00, 0x00, 0x01, 0x0100, 0x02, 0x0200, 0x0201, 0x020100,
    0x03, 0x0300, 0x0301, 0x030100, 0x0302, 0x030200, 0x030201, 0x03020100,
};
#endif

/* Copies the values whose key is the wanted one, and returns their number. It may write to the
   LANES places after them. */
static inline ptrdiff_t keep_where(
    uint32_t *out, const uint32_t *values, const uint32_t *keys, uint32_t wanted, ptrdiff_t count
) {
    ptrdiff_t kept = 0;
    ptrdiff_t i = 0;
#if LANES == 16
    for (; i + LANES <= count; i += LANES) {
        __m512i some_keys = _mm512_loadu_si512(keys + i);
        __mmask16 set = _mm512_cmpeq_epi32_mask(some_keys, _mm512_set1_epi32(wanted));
        __m512i some = _mm512_loadu_si512(values + i);
        _mm512_storeu_si512(out + kept, _mm512_mask_compress_epi32(some, set, some));
        kept += __builtin_popcount(set);
    }
#elif LANES == 8
    for (; i + LANES <= count; i += LANES) {
        int set = _mm256_movemask_ps((vec)(*(const ivec *)(keys + i) == (int32_t)wanted));
        uint64_t upper = LANES_IN_SET[set >> 4] + 0x04040404;
        uint64_t lanes = LANES_IN_SET[set & 15] | upper << 8 * __builtin_popcount(set & 15);
        __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(lanes));
        __m256i some = _mm256_loadu_si256((const __m256i *)(values + i));
        _mm256_storeu_si256((__m256i *)(out + kept), _mm256_permutevar8x32_epi32(some, order));
        kept += __builtin_popcount(set);
    }
#endif
    for (; i < count; i++) {
        out[kept] = values[i];
        kept += keys[i] == wanted;
    }
    return kept;
}

/* ---- Sums across lanes ---- */

/* Lane i of the result is the sum of the lanes of parts[i]. Overwrites the LANES parts. */
static inline vec sum_each(vec *parts) {
#pragma GCC unroll 4
    for (int count = LANES / 2; count >= 1; count /= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < count; i++) {
            vec left = parts[2 * i];
            vec right = parts[2 * i + 1];
            parts[i] = PICK(left, right, EVEN) + PICK(left, right, ODD);
        }
    }
    return parts[0];
}

/* The sum of the lanes, added from first to last. */
static inline float sum_lanes(vec x) {
    float total = 0;
    for (int i = 0; i < LANES; i++) {
        total += x[i];
    }
    return total;
}

/* The sum of the lanes, added in pairs. It is quicker than sum_lanes, and rounds differently. */
static inline float sum_by_halves(vec x) {
#pragma GCC unroll 4
    for (int count = LANES; count > 1; count /= 2) {
        x = PICK(x, x, EVEN) + PICK(x, x, ODD);
    }
    return x[0];
}

/* ---- Exponentials and roots ---- */

/* exp(x) for x <= 0, as 2^n times a Taylor series of the remainder. Below -60 it stays at
   exp(-60), so that no product of it is denormal. A NaN stays a NaN. */
static inline vec exp_negative(vec x) {
    const float lowest = -60.0f;
    const float shifter = 12582912.0f; /* 1.5 * 2^23: adding it rounds to an integer. */
    const float log2_e = 1.44269504f;
    const float rough_ln2 = 0.693359375f; /* It has few bits, so its product with n is exact. */
    const float ln2_excess = 2.12194440e-4f;
    const int exponent_bias = 127;
    const int mantissa_bits = 23;

    x = choose(x < lowest, splat(lowest), x);
    vec shifted = x * log2_e + shifter;
    vec n = shifted - shifter;
    vec r = x - n * rough_ln2 + n * ln2_excess;
    vec series = 1.0f / 120 + r * (1.0f / 720);
    series = 1.0f / 24 + r * series;
    series = 1.0f / 6 + r * series;
    series = 0.5f + r * series;
    series = 1.0f + r * series;
    series = 1.0f + r * series;
    ivec exponent = (ivec)shifted - (ivec)splat(shifter) + exponent_bias;
    return series * (vec)(exponent << mantissa_bits);
}

/* Returns sigmoid(x) and writes log(1 + exp(x)), the loss whose slope that is. */
static inline vec sigmoid_softplus(vec x, vec *softplus) {
    ivec positive = x > 0.0f;
    vec e = exp_negative(choose(positive, -x, x));
    vec inverse = 1.0f / ((1.0f + e) * (2.0f + e)); /* One division serves both results. */
    vec z = e * (1.0f + e) * inverse;               /* log(1 + e) = 2 atanh(z) */
    vec z2 = z * z;
    vec series = 2.0f / 9 + z2 * (2.0f / 11);
    series = 2.0f / 7 + z2 * series;
    series = 2.0f / 5 + z2 * series;
    series = 2.0f / 3 + z2 * series;
    series = 2.0f + z2 * series;
    *softplus = choose(positive, x, splat(0)) + z * series;
    return choose(positive, splat(1), e) * (2.0f + e) * inverse;
}

static inline vec square_root(vec x) {
#if LANES == 16
    return _mm512_sqrt_ps(x);
#elif LANES == 8
    return _mm256_sqrt_ps(x);
#else
    for (int i = 0; i < LANES; i++) {
        x[i] = __builtin_sqrtf(x[i]);
    }
    return x;
#endif
}

/* 1 / sqrt(x). With AVX-512 it is right to about 14 bits. */
static inline vec inverse_root(vec x) {
#if LANES == 16
    return _mm512_rsqrt14_ps(x);
#else
    return 1.0f / square_root(x);
#endif
}

/* ---- Complex numbers: each pair of lanes holds a real and an imaginary part ---- */

static inline ivec real_lanes(void) { return ((ivec){SWAPPED} & 1) != 0; }
static inline vec swapped(vec x) { return PICK(x, x, SWAPPED); }
static inline vec conjugate(vec x) { return choose(real_lanes(), x, -x); }

/* These two give their result in both lanes of a pair. */
static inline vec sum_of_pairs(vec x) { return x + swapped(x); }
static inline vec modulus(vec x) { return square_root(sum_of_pairs(x * x)); }

static inline vec complex_product(vec a, vec b) {
    vec real = choose(real_lanes(), a, swapped(a));
    vec signed_imaginary = choose(real_lanes(), -swapped(a), a);
    return real * b + signed_imaginary * swapped(b);
}

/* ---- Integers ---- */

/* The top 64 bits of a * b. For random bits a, that is a random number below b. */
static inline uint64_t high_product(uint64_t a, uint64_t b) {
    return (uint64_t)(((unsigned __int128)a * b) >> 64);
}

/* Returns how many decimal digits start these eight bytes, and writes their value. */
static inline int leading_digits(const uint8_t *text, uint64_t *number) {
    uint64_t x;
    memcpy(&x, text, 8);
    x ^= 0x3030303030303030; /* Each digit becomes its value, and any other byte is above 9. */
    uint64_t above_nine = ((x + 0x7676767676767676) | x) & 0x8080808080808080;
    int count = above_nine ? __builtin_ctzll(above_nine) >> 3 : 8;
    x <<= -8 * count & 63; /* This drops the bytes after the digits. */
    /* Neighbours join into numbers of two digits, then four, then eight. */
    x = (x * 10 + (x >> 8)) & 0x00FF00FF00FF00FF;
    x = (x * 100 + (x >> 16)) & 0x0000FFFF0000FFFF;
    *number = (uint32_t)(x * 10000 + (x >> 32));
    return count;
}

/* ---- Counters in shared memory ---- */

/* Adds 1, and returns the value before. */
static inline int64_t fetch_and_add(int64_t *counter) {
    return __atomic_fetch_add(counter, 1, __ATOMIC_SEQ_CST);
}

static inline int64_t load_acquire(const int64_t *counter) {
    return __atomic_load_n(counter, __ATOMIC_ACQUIRE);
}

static inline void store_release(int64_t *counter, int64_t value) {
    __atomic_store_n(counter, value, __ATOMIC_RELEASE);
}

/* ---- The CPU and its caches. A prefetch never faults, so its address may be out of range. ---- */

static inline void prefetch(const void *address) { __builtin_prefetch(address, 1, 2); }
static inline void prefetch_to_read(const void *address) { __builtin_prefetch(address, 0, 2); }

#if defined(__x86_64__)

/* For a line that another core has read. A plain prefetch would leave it shared, and the write
   would still wait. */
static inline void prefetch_to_write(const void *address) {
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
}

/* Tells the CPU that this thread is spinning. */
static inline void relax(void) { _mm_pause(); }

/* Makes this thread treat denormals, which are slow, as zeros. Returns the mode to restore. */
static inline unsigned flush_denormals(void) {
    const unsigned in_results = 0x8000;
    const unsigned in_operands = 0x0040;
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | in_results | in_operands);
    return mode;
}

static inline void restore_denormals(unsigned mode) { _mm_setcsr(mode); }

/* 2 for AVX-512, 1 for AVX2, else 0. */
static inline int cpu_level(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
        return 0;
    }
    int avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                 __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return avx512 ? 2 : 1;
}

#else

static inline void prefetch_to_write(const void *address) { prefetch(address); }
static inline void relax(void) {}
static inline unsigned flush_denormals(void) { return 0; }
static inline void restore_denormals(unsigned mode) {}
static inline int cpu_level(void) { return 0; }

#endif
