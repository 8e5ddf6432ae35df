/* One vector type as wide as the build's instruction set. GCC and Clang lower it to any CPU. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <string.h>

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
#define EIGHT_OF(x) ((float)(x) - (eight){0})

#ifdef __clang__
#define PICK(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
#define PICK(a, b, lanes) __builtin_shuffle(a, b, (ivec){lanes})
#endif

static inline vec splat(float x) { return x - (vec){0}; }
static inline vec choose(ivec mask, vec a, vec b) { return (vec)((mask & (ivec)a) | (~mask & (ivec)b)); }
static inline void prefetch(const void *address) { __builtin_prefetch(address, 1, 2); }
static inline void prefetch_to_read(const void *address) { __builtin_prefetch(address, 0, 2); }
static inline uint64_t high_product(uint64_t a, uint64_t b) { return (uint64_t)(((unsigned __int128)a * b) >> 64); }

/* How many digits start these eight bytes, and their number. */
static inline int leading_digits(const uint8_t *text, uint64_t *number) {
    uint64_t x;
    memcpy(&x, text, 8);
    x ^= 0x3030303030303030;
    uint64_t others = ((x + 0x7676767676767676) | x) & 0x8080808080808080;
    int count = others ? __builtin_ctzll(others) >> 3 : 8;
    x <<= -8 * count & 63;
    x = (x * 10 + (x >> 8)) & 0x00FF00FF00FF00FF;
    x = (x * 100 + (x >> 16)) & 0x0000FFFF0000FFFF;
    *number = (uint32_t)(x * 10000 + (x >> 32));
    return count;
}

/* Lane i of the result is the sum of parts[i]. Overwrites parts. */
static inline vec sum_each(vec *parts) {
#pragma GCC unroll 4
    for (int count = LANES / 2; count >= 1; count /= 2)
#pragma GCC unroll 8
        for (int i = 0; i < count; i++)
            parts[i] = PICK(parts[2 * i], parts[2 * i + 1], EVEN) + PICK(parts[2 * i], parts[2 * i + 1], ODD);
    return parts[0];
}

static inline float sum_lanes(vec x) {
    float total = 0;
    for (int i = 0; i < LANES; i++) total += x[i];
    return total;
}

/* Quicker than sum_lanes, and rounded otherwise. */
static inline float sum_by_halves(vec x) {
#pragma GCC unroll 4
    for (int count = LANES; count > 1; count /= 2) x = PICK(x, x, EVEN) + PICK(x, x, ODD);
    return x[0];
}

/* exp(x) for x <= 0, as 2^n times a Taylor series of the remainder. Below -60 it stays at exp(-60),
   so that no product of it is denormal. A NaN stays a NaN. */
static inline vec exp_negative(vec x) {
    const float shifter = 12582912.0f; /* 1.5 * 2^23: adding it rounds to an integer */
    x = choose(x < -60.0f, splat(-60.0f), x);
    vec shifted = x * 1.44269504f + shifter;
    vec n = shifted - shifter;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec p = 1.0f + r * (1.0f + r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720))))));
    return p * (vec)(((ivec)shifted - (ivec)splat(shifter) + 127) << 23);
}

/* Returns sigmoid(x) and writes log(1 + exp(x)), the loss whose slope that is. */
static inline vec sigmoid_softplus(vec x, vec *softplus) {
    ivec positive = x > 0.0f;
    vec e = exp_negative(choose(positive, -x, x));
    vec inverse = 1.0f / ((1.0f + e) * (2.0f + e));
    vec z = e * (1.0f + e) * inverse, z2 = z * z; /* log(1 + e) = 2 atanh(e / (2 + e)) */
    *softplus = choose(positive, x, splat(0)) +
                z * (2.0f + z2 * (2.0f / 3 + z2 * (2.0f / 5 + z2 * (2.0f / 7 + z2 * (2.0f / 9 + z2 * (2.0f / 11))))));
    return choose(positive, splat(1), e) * (2.0f + e) * inverse;
}

static inline vec clamp(vec x, vec limit) { return choose(x > limit, limit, choose(x < -limit, -limit, x)); }
static inline vec larger(vec a, vec b) { return choose(a > b, a, b); }
static inline vec is_positive(vec x) { return choose(x > 0.0f, splat(1), splat(0)); }
static inline int64_t fetch_and_add(int64_t *counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_SEQ_CST); }

static inline int64_t load_acquire(const int64_t *counter) { return __atomic_load_n(counter, __ATOMIC_ACQUIRE); }
static inline void store_release(int64_t *counter, int64_t value) { __atomic_store_n(counter, value, __ATOMIC_RELEASE); }

#if defined(__x86_64__)
#include <immintrin.h>
static inline void relax(void) { _mm_pause(); }
/* For a line that another core has read: a plain prefetch would leave it shared, and the write would still wait. */
static inline void prefetch_to_own(const void *address) { __asm__("prefetchw %0" : : "m"(*(const char *)address)); }
static inline unsigned flush_denormals(void) { unsigned mode = _mm_getcsr(); _mm_setcsr(mode | 0x8040); return mode; }
static inline void restore_denormals(unsigned mode) { _mm_setcsr(mode); }
#else
static inline void relax(void) {}
static inline void prefetch_to_own(const void *address) { prefetch(address); }
static inline unsigned flush_denormals(void) { return 0; }
static inline void restore_denormals(unsigned mode) {}
#endif

static inline vec square_root(vec x) {
#if LANES == 16
    return _mm512_sqrt_ps(x);
#elif LANES == 8
    return _mm256_sqrt_ps(x);
#else
    for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrtf(x[i]);
    return x;
#endif
}

/* To about 14 bits where the CPU has an instruction for that. */
static inline vec inverse_root(vec x) {
#if LANES == 16
    return _mm512_rsqrt14_ps(x);
#else
    return 1.0f / square_root(x);
#endif
}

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

/* Neighbouring lanes are the real and the imaginary part of a complex number. */
static inline ivec real_lanes(void) { return ((ivec){SWAPPED} & 1) != 0; }
static inline vec swapped(vec x) { return PICK(x, x, SWAPPED); }
static inline vec sum_of_pairs(vec x) { return x + swapped(x); }
static inline vec modulus(vec x) { return square_root(sum_of_pairs(x * x)); }
static inline vec conjugate(vec x) { return choose(real_lanes(), x, -x); }
static inline vec complex_product(vec a, vec b) {
    return choose(real_lanes(), a, swapped(a)) * b + choose(real_lanes(), -swapped(a), a) * swapped(b);
}

/* 2 for AVX-512, 1 for AVX2, else 0. */
static inline int cpu_level(void) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
    return 1 + (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"));
#else
    return 0;
#endif
}
