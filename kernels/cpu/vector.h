/* The widest vector of the instruction set being compiled, for elements of type `scalar`.
 * The including file defines `scalar`, and SCALAR_BYTES as its size. */
#pragma once

#include "routines.h"

#include <string.h>

#if defined(__AVX512F__)
#define ISA avx512
#define VECTOR_BYTES 64
#define VECTOR_REGISTERS 32
#elif defined(__AVX2__)
#define ISA avx2
#define VECTOR_BYTES 32
#define VECTOR_REGISTERS 16
#elif defined(__SSE2__)
#define ISA sse2
#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 16
#elif __ARM_FEATURE_SVE_BITS
#define ISA JOIN(sve, __ARM_FEATURE_SVE_BITS)
#define VECTOR_BYTES (__ARM_FEATURE_SVE_BITS / 8)
#define VECTOR_REGISTERS 32
#elif defined(__aarch64__)
#define ISA neon
#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 32
#elif defined(__ARM_NEON)
#define ISA neon
#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 16
#else
#define ISA vfp /* which has no vectors, but shares the tiles of ARMv7's NEON */
#define VECTOR_BYTES 16
#define VECTOR_REGISTERS 16
#endif

/* immintrin.h takes long to parse, so it is left out where nothing needs it. */
#if defined(__AVX2__)
#include <immintrin.h>
#elif __ARM_FEATURE_SVE_BITS
#include <arm_sve.h>
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#endif

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
/* A symbol that exists once for each instruction set. */
#define PER_ISA(name) JOIN(name##_, ISA)

/* For functions whose constant arguments choose a variant. With a sanitizer's check at every access
 * the variants would take minutes to compile, so that build keeps one copy of each function. */
#ifdef __SANITIZE_ADDRESS__
#define INLINE static inline
#define UNROLLED
#define UNROLLED_4
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define UNROLLED_4 _Pragma("GCC unroll 4")
#endif
#define VECTORIZED _Pragma("omp simd")
/* Marks a loop as hot, so that the compiler keeps its variables in the general registers. */
#define NEARLY_ALWAYS(condition) __builtin_expect_with_probability(condition, true, 0.999)

extern const typed_routines PER_ISA(f32), PER_ISA(f64), PER_ISA(i32), PER_ISA(i64);

enum { LANES = VECTOR_BYTES / SCALAR_BYTES, PREFETCH_BYTES = 16384 };

#if SCALAR_BYTES == 4
typedef int32_t lane_integer;
#else
typedef int64_t lane_integer;
#endif

typedef scalar vector __attribute__((vector_size(VECTOR_BYTES)));
typedef scalar unaligned_vector __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
/* What comparing two vectors gives: -1 or 0 in each lane. */
typedef lane_integer lane_mask __attribute__((vector_size(VECTOR_BYTES)));

INLINE int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

INLINE scalar *row_of(tile rows, int64_t row)
{
    return (scalar *)rows.data + row * rows.pitch;
}

INLINE vector splat(scalar value)
{
    return value - (vector){0}; /* unlike adding, this keeps the sign of a zero */
}

INLINE vector choose(lane_mask mask, vector yes, vector no)
{
#if defined(__AVX2__) && !defined(__AVX512F__)
    return (vector)_mm256_blendv_ps((__m256)no, (__m256)yes, (__m256)mask);
#else
    return (vector)(((lane_mask)yes & mask) | ((lane_mask)no & ~mask));
#endif
}

#if SCALAR_IS_FLOAT && SCALAR_BYTES == 4 && defined(__AVX512F__)
#define X86_EXTREME(name) _mm512_##name##_ps
#elif SCALAR_IS_FLOAT && SCALAR_BYTES == 4 && defined(__AVX2__)
#define X86_EXTREME(name) _mm256_##name##_ps
#elif SCALAR_IS_FLOAT && SCALAR_BYTES == 4 && defined(__SSE2__)
#define X86_EXTREME(name) __builtin_ia32_##name##ps
#endif

/* Both give the value if either argument is NaN. */
INLINE vector at_least(vector value, vector lowest)
{
#ifdef X86_EXTREME
    return X86_EXTREME(max)(lowest, value);
#else
    return choose(lowest > value, lowest, value);
#endif
}

INLINE vector at_most(vector value, vector highest)
{
#ifdef X86_EXTREME
    return X86_EXTREME(min)(highest, value);
#else
    return choose(highest < value, highest, value);
#endif
}

INLINE lane_mask lane_numbers(void)
{
    static const lane_integer numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    lane_mask result;
    memcpy(&result, numbers, sizeof result);
    return result;
}

INLINE lane_mask first_lanes(int64_t count)
{
    return lane_numbers() < (lane_integer)smaller(count, LANES);
}

#if __ARM_FEATURE_SVE_BITS
/* Any vector as the type that SVE's intrinsics take for 32-bit lanes, and back. Clang converts
 * between the two only implicitly. */
typedef uint32_t sve_lanes __attribute__((vector_size(VECTOR_BYTES)));
#define TO_SVE(value) to_sve((sve_lanes)(value))
#define FROM_SVE(type, value) ((type)from_sve(svreinterpret_u32(value)))

INLINE svuint32_t to_sve(sve_lanes value)
{
    return value;
}

INLINE sve_lanes from_sve(svuint32_t value)
{
    return value;
}

INLINE svbool_t lanes_below(int64_t count)
{
    return svwhilelt_b32_s64(0, count * (SCALAR_BYTES / 4));
}
#endif

INLINE vector load(const scalar *source)
{
    return *(const unaligned_vector *)source;
}

INLINE void store(scalar *target, vector value)
{
    *(unaligned_vector *)target = value;
}

/* Reads only `count` elements if that is less than a vector; the other lanes are 0. */
INLINE vector load_part(const scalar *source, int64_t count)
{
    if (count >= LANES)
        return load(source);
#if defined(__AVX512F__)
    return (vector)_mm512_maskz_loadu_epi32((1U << count * (SCALAR_BYTES / 4)) - 1, source);
#elif defined(__AVX2__)
    return (vector)_mm256_maskload_epi32((const int *)source, (__m256i)first_lanes(count));
#elif __ARM_FEATURE_SVE_BITS
    return FROM_SVE(vector, svld1_u32(lanes_below(count), (const uint32_t *)source));
#else
    vector value = {0};
    UNROLLED
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            value[lane] = source[lane];
    return value;
#endif
}

/* For loops that go through a tile out of order, which the processor cannot prefetch for: also
 * asks for the same place in the tile that follows. */
INLINE vector load_and_prefetch(const scalar *source, int64_t count)
{
    __builtin_prefetch(source + PREFETCH_BYTES / SCALAR_BYTES, 0, 2);
    return load_part(source, count);
}

INLINE void store_part(scalar *target, vector value, int64_t count)
{
    if (count >= LANES) {
        store(target, value);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_epi32(target, (1U << count * (SCALAR_BYTES / 4)) - 1, (__m512i)value);
#elif __ARM_FEATURE_SVE_BITS
    svst1_u32(lanes_below(count), (uint32_t *)target, TO_SVE(value));
#else
    UNROLLED
    for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count)
            target[lane] = value[lane];
#endif
}

/* Lane i of the result is lane order[i] of `low` followed by `high`. */
INLINE vector shuffle(vector low, vector high, lane_mask order)
{
#if defined(__clang__)
    vector result = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        result[lane] = order[lane] < LANES ? low[order[lane]] : high[order[lane] - LANES];
    return result;
#else
    return __builtin_shuffle(low, high, order);
#endif
}

/* Transposes a square by swapping ever larger parts between pairs of rows. Up to four lanes the
 * parts are interleaved, so that each shuffle is one cheap instruction. */
INLINE void transpose(vector *square)
{
    const lane_mask lane = lane_numbers();
    UNROLLED
    for (int bit = 1; bit < LANES; bit *= 2) {
        const lane_mask order = bit < 4 ? (lane & ~3) + (lane >> 1 & 1) + (lane & 1) * LANES
                                        : (lane & ~bit) + (lane & bit) * (LANES / bit);
        const int distance = bit < 4 ? 2 / bit : bit, upper = bit < 4 ? 2 : bit;
        UNROLLED
        for (int i = 0; i < LANES; i++) {
            if (i & distance)
                continue;
            const vector low = square[i], high = square[i + distance];
            square[i] = shuffle(low, high, order);
            square[i + distance] = shuffle(low, high, order + upper);
        }
    }
}
