/* The parts of a word, and their exact dot products with signed activations, in the instructions
 * that each processor has for them. */
#pragma once

#include "convert.h"
#include "words.h"

#if defined(__AVX512VNNI__)
#define ADD_BYTE_PRODUCTS "vpdpbusd"
#elif defined(__AVXVNNI__) && VECTOR_BYTES == 32
#define ADD_BYTE_PRODUCTS "%{vex%} vpdpbusd"
#endif

#if defined(__AVX512F__)
typedef __m512i x86_vector;
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
typedef __m256i x86_vector;
#define X86(name) _mm256_##name
#elif defined(__SSE2__)
#include <emmintrin.h>
typedef __m128i x86_vector;
#define X86(name) _mm_##name
#endif

/* Without VNNI, x86 sums products of bytes in 16 bits, which only those of narrow weights fit. */
#if defined(__ARM_NEON)
enum { FIELDS = 4, FIELDS_OF_8_BITS = 4, HAS_SIGNED_WEIGHTS = true };
#elif defined(ADD_BYTE_PRODUCTS)
enum { FIELDS = 4, FIELDS_OF_8_BITS = 4, HAS_SIGNED_WEIGHTS = false };
#elif defined(__AVX2__)
enum { FIELDS = 4, FIELDS_OF_8_BITS = 2, HAS_SIGNED_WEIGHTS = false };
#else
enum { FIELDS = 2, FIELDS_OF_8_BITS = 2, HAS_SIGNED_WEIGHTS = false };
#endif

typedef int16_t short_vector __attribute__((vector_size(VECTOR_BYTES)));

enum { MOST_PARTS = 16 };

/* Bytes that are widened to two parts need half the multiplications in Winograd's inner product:
 * a0 w0 + a1 w1 = (a0 + w1) (a1 + w0) - a0 a1 - w0 w1. In a panel of integers, the last two terms
 * are summed once for each row and each line. */
enum { PAIRS_PARTS = FIELDS_OF_8_BITS == 2 };

/* Runs `function(arithmetic, bits, ...)` with the format's two as constants. */
#define WITH_BITS(function, arithmetic, format, ...)                                               \
    ((format)->bits == 8   ? function(arithmetic, 8, format, __VA_ARGS__)                          \
     : (format)->bits == 4 ? function(arithmetic, 4, format, __VA_ARGS__)                          \
                           : function(arithmetic, 2, format, __VA_ARGS__))
#define WITH_SCALED_FORMAT(function, format, ...)                                                  \
    ((format)->arithmetic == IN_FLOATS ? WITH_BITS(function, IN_FLOATS, format, __VA_ARGS__)       \
                                       : WITH_BITS(function, IN_ROUNDED, format, __VA_ARGS__))
#define WITH_FORMAT(function, format, ...)                                                         \
    ((format)->arithmetic == IN_INTEGERS ? function(IN_INTEGERS, 8, format, __VA_ARGS__)           \
                                         : WITH_SCALED_FORMAT(function, format, __VA_ARGS__))

INLINE int fields_of(const arithmetic kind, const int bits)
{
    return kind == IN_FLOATS ? 1 : bits == 8 ? FIELDS_OF_8_BITS : FIELDS;
}

INLINE int parts_of(const arithmetic kind, const int bits)
{
    return 32 / bits / fields_of(kind, bits);
}

INLINE vector in_each_field(const int fields, scalar value)
{
    const scalar ones = fields == 4 ? 0x01010101 : fields == 2 ? 0x00010001 : 1;
    return splat((value & UINT32_MAX >> (32 - 32 / fields)) * ones);
}

INLINE float_vector to_floats(vector integers)
{
    return __builtin_convertvector((lane_mask)integers, float_vector);
}

INLINE float_vector load_floats(const void *source)
{
    return (float_vector)load(source);
}

INLINE float_vector splat_float(float value)
{
    return value - (float_vector){0};
}

INLINE vector shift_bytes(vector bytes, int32_t shift)
{
    return bytes ^ in_each_field(4, (scalar)shift);
}

/* Reads `count` words, or a whole vector if that is fewer. */
INLINE vector load_words(const int bits, const word_format *format, const char *source,
                         int64_t count)
{
    vector words = {0};
#if defined(__AVX2__)
    words = load_part((const scalar *)source, count);
#else
    if (count >= LANES)
        words = load((const scalar *)source);
    else /* they need not be aligned */
        memcpy(&words, source, count * WORD_BYTES);
#endif
    return bits == 8 ? shift_bytes(words, format->weight_shift) : words;
}

INLINE vector part_of(const arithmetic kind, const int bits, vector words, const int part)
{
    return words >> part * bits & in_each_field(fields_of(kind, bits), (1U << bits) - 1);
}

/* Given intrinsics, GCC copies and reorders sums of integers until they do not fit the registers.
 * So the last instruction of each sum is spelled out. */
INLINE vector add_in_place(vector sums, vector terms)
{
#if defined(__AVX2__)
    __asm__("vpaddd %1, %0, %0" : "+v"(sums) : "v"(terms));
    return sums;
#else
    return sums + terms;
#endif
}

/* Adds to each lane's sum the products of the fields of `count` parts. */
INLINE vector add_products(const int bits, vector sums, const vector *weights,
                           const vector *activations, const int count)
{
#if defined(__AVX2__) && !defined(ADD_BYTE_PRODUCTS)
    if (bits < 8) {
        x86_vector pairs = {0};
        UNROLLED
        for (int i = 0; i < count; i++)
            pairs = X86(add_epi16)(
                pairs, X86(maddubs_epi16)((x86_vector)weights[i], (x86_vector)activations[i]));
        return sums + (vector)X86(madd_epi16)(pairs, X86(set1_epi16)(1));
    }
#endif
    (void)bits;
    UNROLLED
    for (int i = 0; i < count; i++) {
#if defined(ADD_BYTE_PRODUCTS)
        __asm__(ADD_BYTE_PRODUCTS " %2, %1, %0"
                : "+v"(sums)
                : "v"(weights[i]), "v"(activations[i]));
#elif __ARM_FEATURE_SVE_BITS
        sums = FROM_SVE(vector,
                        svdot(svreinterpret_s32(TO_SVE(sums)), svreinterpret_s8(TO_SVE(weights[i])),
                              svreinterpret_s8(TO_SVE(activations[i]))));
#elif defined(__ARM_FEATURE_DOTPROD)
        sums = (vector)vdotq_s32((int32x4_t)sums, (int8x16_t)weights[i], (int8x16_t)activations[i]);
#elif defined(__aarch64__)
        const int8x16_t a = (int8x16_t)weights[i], b = (int8x16_t)activations[i];
        sums += (vector)vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b))),
                                   vpaddlq_s16(vmull_high_s8(a, b)));
#elif defined(__ARM_NEON)
        const int8x16_t a = (int8x16_t)weights[i], b = (int8x16_t)activations[i];
        const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
        const int32x4_t high = vpaddlq_s16(vmull_s8(vget_high_s8(a), vget_high_s8(b)));
        sums += (vector)vcombine_s32(vpadd_s32(vget_low_s32(low), vget_high_s32(low)),
                                     vpadd_s32(vget_low_s32(high), vget_high_s32(high)));
#elif defined(__arm__)
        const vector a = weights[i], b = activations[i];
        sums += widen_lanes(TN_I16, a) * widen_lanes(TN_I16, b) +
                widen_lanes(TN_I16, a >> 16) * widen_lanes(TN_I16, b >> 16);
#else
        sums = add_in_place(
            sums, (vector)X86(madd_epi16)((x86_vector)weights[i], (x86_vector)activations[i]));
#endif
    }
    return sums;
}

INLINE vector add_paired_products(vector sums, const vector *weights, const vector *activations)
{
    const vector first = (vector)((short_vector)activations[0] + (short_vector)weights[1]);
    const vector second = (vector)((short_vector)activations[1] + (short_vector)weights[0]);
    return add_products(8, sums, &first, &second, 1);
}

/* What the activations' shift takes from the products of `count` parts, negated. */
INLINE vector add_shifted_products(const word_format *format, vector sums, const vector *weights,
                                   const int count)
{
    const vector shift = in_each_field(FIELDS_OF_8_BITS, (scalar)-format->activation_shift);
    return add_products(8, sums, weights, (const vector[]){shift, shift}, count);
}

/* The lanes' sum, or their largest as signed integers, in each of them. */
INLINE vector fold_integers(const bool largest, vector value)
{
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
        const vector other = shuffle(value, value, lane_numbers() ^ distance);
        value = largest ? choose((lane_mask)other > (lane_mask)value, other, value) : value + other;
    }
    return value;
}
