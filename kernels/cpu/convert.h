/* Vectors of 32-bit values to and from their narrower stored types. A lane holds the bits of an
 * f32 or an i32, or in its low bits those of a stored element. */
#pragma once

#include "vector.h"

typedef float float_vector __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t half_vector __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
typedef uint8_t byte_vector __attribute__((vector_size(VECTOR_BYTES / 4), aligned(1), may_alias));

/* GCC converts wide vectors half by half, in several times the instructions. */
INLINE vector from_halves(half_vector halves)
{
#if defined(__AVX512F__)
    return (vector)_mm512_cvtepu16_epi32((__m256i)halves);
#elif defined(__AVX2__)
    return (vector)_mm256_cvtepu16_epi32((__m128i)halves);
#else
    return __builtin_convertvector(halves, vector);
#endif
}

/* Each lane must fit. */
INLINE half_vector to_halves(vector bits)
{
#if defined(__AVX2__) && !defined(__AVX512F__)
    return (half_vector)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)bits),
                                         _mm256_extracti128_si256((__m256i)bits, 1));
#else
    return __builtin_convertvector(bits, half_vector);
#endif
}

INLINE byte_vector to_bytes(vector bits)
{
#if defined(__AVX2__) && !defined(__AVX512F__)
    const __m128i halves = (__m128i)to_halves(bits & 0xff);
    return (byte_vector)_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves));
#else
    return __builtin_convertvector(bits, byte_vector);
#endif
}

INLINE vector load_bytes(const char *source)
{
#if defined(__AVX512F__)
    return (vector)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)source));
#elif defined(__AVX2__)
    return (vector)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)source));
#else
    return __builtin_convertvector(*(const byte_vector *)source, vector);
#endif
}

INLINE vector widen_f16(half_vector halves)
{
#if defined(__AVX512F__)
    return (vector)_mm512_cvtph_ps((__m256i)halves);
#elif defined(__AVX2__)
    return (vector)_mm256_cvtph_ps((__m128i)halves);
#elif defined(__aarch64__) && VECTOR_BYTES == 16
    return (vector)vcvt_f32_f16((float16x4_t)halves);
#else
    vector bits = from_halves(halves), magnitude = bits & 0x7fff;
    vector normal = (magnitude << 13) + (112U << 23);
    vector tiny = (vector)(__builtin_convertvector((lane_mask)magnitude, float_vector) * 0x1p-24F);
    normal = choose((lane_mask)magnitude >= 0x7c00, normal | 0x7f800000, normal);
    return choose((lane_mask)magnitude < 0x400, tiny, normal) | (bits & 0x8000) << 16;
#endif
}

INLINE half_vector narrow_f16(vector value)
{
#if defined(__AVX512F__)
    return (half_vector)_mm512_cvtps_ph((__m512)value, 0);
#elif defined(__AVX2__)
    return (half_vector)_mm256_cvtps_ph((__m256)value, 0);
#elif defined(__aarch64__) && VECTOR_BYTES == 16
    return (half_vector)vcvt_f16_f32((float32x4_t)value);
#else
    vector magnitude = value & 0x7fffffff;
    vector bits = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* The last place of 0.5 is the step between subnormal halves, so the addition rounds them. */
    vector tiny = (vector)((float_vector)magnitude + 0.5F) - 0x3f000000;
    bits = choose((lane_mask)magnitude < 113 << 23, tiny, bits);
    bits = choose((lane_mask)magnitude >= 143 << 23, splat(0x7c00), bits);
    bits = choose((lane_mask)magnitude > 0x7f800000, splat(0x7e00), bits);
    return to_halves(bits | (value >> 16 & 0x8000));
#endif
}

INLINE vector widen_lanes(const tn_type type, vector bits)
{
    switch (type) {
    case TN_F16:
#if __ARM_FEATURE_SVE_BITS
        return FROM_SVE(vector, svcvt_f32_x(svptrue_b32(), svreinterpret_f16(TO_SVE(bits))));
#else
        return widen_f16(to_halves(bits));
#endif
    case TN_BF16:
        return bits << 16;
    case TN_I16:
        return (vector)((lane_mask)(bits << 16) >> 16);
    case TN_I8:
        return (vector)((lane_mask)(bits << 24) >> 24);
    case TN_U8:
        return bits & 0xff;
    case TN_BOOL:
        return (vector)(bits != 0) & 1;
    default:
        return bits;
    }
}

INLINE vector narrow_lanes(const tn_type type, vector value)
{
    if (type == TN_F16)
#if __ARM_FEATURE_SVE_BITS
        return FROM_SVE(vector, svcvt_f16_x(svptrue_b32(), svreinterpret_f32(TO_SVE(value))));
#else
        return from_halves(narrow_f16(value));
#endif
    if (type != TN_BF16)
        return value;
    lane_mask is_nan = (lane_mask)(value & 0x7fffffff) > 0x7f800000;
    return choose(is_nan, value | 0x400000, value + 0x7fff + (value >> 16 & 1)) >> 16;
}

INLINE scalar load_element(const size_t size, const char *source)
{
    scalar bits = 0;
    memcpy(&bits, source, size); /* every supported machine is little-endian */
    return bits;
}

/* Reads `count` elements, or a whole vector if that is fewer, `stride` elements apart. */
INLINE vector load_stored(const tn_type type, const char *source, int64_t stride, int64_t count)
{
    const int64_t size = (int64_t)tn_type_size(type);
    if (stride == 1 && size == 4)
        return load_part((const scalar *)source, count);
#if __ARM_FEATURE_SVE_BITS
    if (stride == 1 && size == 2)
        return widen_lanes(type, svld1uh_u32(lanes_below(count), (const uint16_t *)source));
    if (stride == 1)
        return widen_lanes(type, svld1ub_u32(lanes_below(count), (const uint8_t *)source));
#endif
    if (stride == 1 && count >= LANES && type == TN_F16)
        return widen_f16(*(const half_vector *)source);
    if (stride == 1 && count >= LANES)
        return widen_lanes(type, size == 2 ? from_halves(*(const half_vector *)source)
                                           : load_bytes(source));
    scalar lanes[LANES] = {0};
    for (int64_t lane = 0; lane < smaller(count, LANES); lane++)
        lanes[lane] = load_element(size, source + lane * stride * size);
    return widen_lanes(type, load(lanes));
}

INLINE void store_stored(const tn_type type, char *target, int64_t stride, vector value,
                         int64_t count)
{
    const int64_t size = (int64_t)tn_type_size(type);
    vector bits = narrow_lanes(type, value);
    if (stride == 1 && size == 4) {
        store_part((scalar *)target, bits, count);
#if __ARM_FEATURE_SVE_BITS
    } else if (stride == 1 && size == 2) {
        svst1h_u32(lanes_below(count), (uint16_t *)target, bits);
    } else if (stride == 1) {
        svst1b_u32(lanes_below(count), (uint8_t *)target, bits);
#endif
    } else if (stride == 1 && count >= LANES && size == 2) {
        *(half_vector *)target = type == TN_F16 ? narrow_f16(value) : to_halves(bits & 0xffff);
    } else if (stride == 1 && count >= LANES) {
        *(byte_vector *)target = to_bytes(bits);
    } else {
        scalar lanes[LANES];
        store(lanes, bits);
        for (int64_t lane = 0; lane < smaller(count, LANES); lane++)
            memcpy(target + lane * stride * size, &lanes[lane], size);
    }
}
