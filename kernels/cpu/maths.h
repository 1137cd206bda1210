/* The maths functions of expressions for one float type. They are a library's, except for the f32
 * exponential and error function, which softmax and most activations spend their time in. */
#pragma once

#include "vector.h"

#include <sleef.h>

/* SLEEF names a function by its type, lanes, error bound and instruction set. */
#if defined(__AVX512F__)
#define MATHS_F32(name, bound) Sleef_##name##f16_##bound##avx512f
#define MATHS_F64(name, bound) Sleef_##name##d8_##bound##avx512f
#elif defined(__AVX2__)
#define MATHS_F32(name, bound) Sleef_##name##f8_##bound##avx2
#define MATHS_F64(name, bound) Sleef_##name##d4_##bound##avx2
#elif defined(__SSE2__)
#define MATHS_F32(name, bound) Sleef_##name##f4_##bound##sse2
#define MATHS_F64(name, bound) Sleef_##name##d2_##bound##sse2
#elif __ARM_FEATURE_SVE_BITS
#define MATHS_F32(name, bound) Sleef_##name##fx_##bound##sve
#define MATHS_F64(name, bound) Sleef_##name##dx_##bound##sve
#elif defined(__aarch64__)
#define MATHS_F32(name, bound) Sleef_##name##f4_##bound##advsimd
#define MATHS_F64(name, bound) Sleef_##name##d2_##bound##advsimd
#else
/* For ARMv7 it has no f64, and flushes subnormal numbers. So the C library takes each lane. */
#define MATHS_F32(name, bound) name##_of_lanes
#define MATHS_F64 MATHS_F32
#define OF_LANES(name, parameters, ...)                                                            \
    INLINE vector name##_of_lanes parameters                                                       \
    {                                                                                              \
        for (int i = 0; i < LANES; i++)                                                            \
            a[i] = JOIN(__builtin_##name, LIBM_SUFFIX)(__VA_ARGS__);                               \
        return a;                                                                                  \
    }
#define OF_ONE(name) OF_LANES(name, (vector a), a[i])
#define OF_TWO(name) OF_LANES(name, (vector a, vector b), a[i], b[i])
/* clang-format off */
OF_TWO(pow) OF_TWO(fmod) OF_ONE(exp) OF_ONE(expm1) OF_ONE(log) OF_ONE(log1p) OF_ONE(erf)
OF_ONE(sin) OF_ONE(cos) OF_ONE(tan) OF_ONE(asin) OF_ONE(acos) OF_ONE(atan) OF_ONE(tanh)
OF_ONE(floor) OF_ONE(ceil) OF_ONE(rint)
/* clang-format on */
#endif

#if SCALAR_BYTES == 4
#define MATHS MATHS_F32

/* exp(x) = 2^n * exp(r), with |r| <= ln(2) / 2 and exp(r) by its Taylor series. */
INLINE vector exponential(vector x)
{
    const float rounder = 0x1.8p23F; /* adding it leaves a whole number in the lowest bits */
    const float lowest = -105, highest = 90;
    x = at_most(at_least(x, splat(lowest)), splat(highest));
    vector shifted = x * 0x1.715476p0F + rounder, n = shifted - rounder;
    vector r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
    vector series = r * (1.0F / 5040) + 1.0F / 720;
    series = (series * r + 1.0F / 120) * r + 1.0F / 24;
    series = (series * r + 1.0F / 6) * r + 0.5F;
    series = (series * r + 1) * r + 1;
#if defined(__AVX512F__)
    return _mm512_scalef_ps(series, n);
#else
    /* In two factors, as 2^n itself may be out of range. */
    lane_mask power = (lane_mask)shifted - (lane_mask)splat(rounder), half = power >> 1;
    return series * (vector)((half + 127) * (1 << 23)) * (vector)((power - half + 127) * (1 << 23));
#endif
}

INLINE vector polynomial(const float *coefficients, const int count, vector x)
{
    vector sum = splat(coefficients[0]);
    UNROLLED
    for (int i = 1; i < count; i++)
        sum = sum * x + coefficients[i];
    return sum;
}

/* Minimax fits: of erf(x) / x in x^2 up to 1, and of ln(1 - erf(x)) in x - 1 from there to 4, where
 * the result rounds to 1. */
INLINE vector error_function(vector x)
{
    static const float near[] = {-0.000563126698F, 0.00491751777F, -0.0267112851F,
                                 0.11280179F,      -0.37612325F,   1.12837911F};
    static const float far[] = {0.00018558072F, -0.00182619167F, 0.00989093632F, -0.0415007211F,
                                -0.84311831F,   -2.6389668F,     -1.84960556F};
    lane_mask sign = (lane_mask)x & INT32_MIN;
    vector size = (vector)((lane_mask)x ^ sign);
    vector tail = 1 - exponential(polynomial(far, 7, at_most(size, splat(4)) - 1));
    return choose(size < 1, x * polynomial(near, 6, x * x), (vector)((lane_mask)tail | sign));
}
#else
#define MATHS MATHS_F64
#define error_function MATHS(erf, u10)

INLINE vector exponential(vector x)
{
    return MATHS(exp, u10)(x);
}
#endif

INLINE vector sigmoid(vector x)
{
    return 1 / (1 + exponential(-x));
}

#define UNARY_FUNCTION(name, function)                                                             \
    static void name(const tn_instruction *instruction, const block_value *values, void *target,   \
                     int64_t count)                                                                \
    {                                                                                              \
        const scalar *a = values[instruction->a].data;                                             \
        for (int64_t i = 0; i < count; i += LANES)                                                 \
            store((scalar *)target + i, function(load(a + i)));                                    \
    }

#define BINARY_FUNCTION(name, function)                                                            \
    static void name(const tn_instruction *instruction, const block_value *values, void *target,   \
                     int64_t count)                                                                \
    {                                                                                              \
        block_value a = values[instruction->a], b = values[instruction->b];                        \
        for (int64_t i = 0; i < count; i += LANES)                                                 \
            store((scalar *)target + i,                                                            \
                  function(load((const scalar *)a.data + (a.step ? i : 0)),                        \
                           load((const scalar *)b.data + (b.step ? i : 0))));                      \
    }

BINARY_FUNCTION(pow_values, MATHS(pow, u10))
BINARY_FUNCTION(remainder_values, MATHS(fmod, ))
UNARY_FUNCTION(exp_values, exponential)
UNARY_FUNCTION(sigmoid_values, sigmoid)
UNARY_FUNCTION(expm1_values, MATHS(expm1, u10))
UNARY_FUNCTION(log_values, MATHS(log, u35))
UNARY_FUNCTION(log1p_values, MATHS(log1p, u10))
UNARY_FUNCTION(sin_values, MATHS(sin, u35))
UNARY_FUNCTION(cos_values, MATHS(cos, u35))
UNARY_FUNCTION(tan_values, MATHS(tan, u35))
UNARY_FUNCTION(asin_values, MATHS(asin, u35))
UNARY_FUNCTION(acos_values, MATHS(acos, u35))
UNARY_FUNCTION(atan_values, MATHS(atan, u35))
UNARY_FUNCTION(tanh_values, MATHS(tanh, u35))
UNARY_FUNCTION(erf_values, error_function)
UNARY_FUNCTION(floor_values, MATHS(floor, ))
UNARY_FUNCTION(ceil_values, MATHS(ceil, ))
UNARY_FUNCTION(round_values, MATHS(rint, ))
