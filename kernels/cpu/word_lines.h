/* One row by quantised weights, which the speed of memory limits.
 *
 * The lanes run along a line, and each takes the scale of its own word's block. A few lines go side
 * by side, and share the loads of the activations and the final sums across the lanes. A zero point
 * is applied to a word's sum, as a multiple of the sum of its activations. */
#pragma once

#include "word_rows.h"

enum { LINES_AHEAD_BYTES = 2048 };

/* The scales or zeros of a vector of words. */
INLINE float_vector of_blocks(const word_format *format, tile values, int64_t line, int64_t word)
{
    const int32_t first = format->block_of[word];
    const vector some = load_part(row_of(values, line) + first, format->blocks - first);
    const lane_mask order = (lane_mask)load((const scalar *)format->block_of + word) - first;
#if defined(__AVX512F__)
    return (float_vector)_mm512_permutexvar_epi32((__m512i)order, (__m512i)some);
#elif defined(__AVX2__)
    return (float_vector)_mm256_permutevar8x32_epi32((__m256i)some, (__m256i)order);
#else
    return (float_vector)shuffle(some, some, order);
#endif
}

/* Adds a vector of words of one line to its totals. */
INLINE vector add_words(const arithmetic kind, const int bits, const word_format *format,
                        const word_lines *lines, int64_t line, int64_t word, vector words,
                        const scalar *row, vector totals)
{
    const int parts = parts_of(kind, bits);
    vector weights[MOST_PARTS], activations[MOST_PARTS];
    UNROLLED
    for (int part = 0; part < parts; part++) {
        const int place = place_in_half(bits, part);
        weights[part] = kind == IN_FLOATS
                            ? words >> (part * bits - place) & ((1U << bits) - 1) << place
                            : part_of(kind, bits, words, part);
        activations[part] = load(row + word * parts + part * LANES);
    }
    if (kind == IN_INTEGERS)
        return add_products(bits, totals, weights, activations, parts) -
               add_shifted_products(format, (vector){0}, weights, parts);
    const float_vector zeros = lines->zeros.data ? of_blocks(format, lines->zeros, line, word)
                                                 : splat_float(format->middle);
    float_vector sums = -zeros * load_floats(row + format->sums + word);
    float_vector scales = of_blocks(format, lines->scales, line, word);
    if (kind == IN_ROUNDED) {
        sums += to_floats(add_products(bits, (vector){0}, weights, activations, parts));
        scales *= load_floats(row + format->scales + word);
    } else {
        UNROLLED
        for (int part = 0; part < parts; part++)
            sums += to_floats(weights[part]) * (float_vector)activations[part];
    }
    return (vector)((float_vector)totals + sums * scales);
}

INLINE vector add_totals(const arithmetic kind, vector a, vector b)
{
    return kind == IN_INTEGERS ? a + b : (vector)((float_vector)a + (float_vector)b);
}

/* Each four lanes get the sums of two pairs of `a` there, and of two pairs of `b`. */
INLINE vector add_neighbours(const arithmetic kind, vector a, vector b)
{
    const lane_mask lane = lane_numbers();
    const lane_mask even = (lane & ~3) + (lane & 1) * 2 + (lane >> 1 & 1) * LANES;
    return add_totals(kind, shuffle(a, b, even), shuffle(a, b, even + 1));
}

/* The sum of each vector's lanes, in the first four. */
INLINE vector sum_each(const arithmetic kind, const vector *totals)
{
    vector sums = add_neighbours(kind, add_neighbours(kind, totals[0], totals[1]),
                                 add_neighbours(kind, totals[2], totals[3]));
    UNROLLED
    for (int distance = LANES / 2; distance >= LINES_TOGETHER; distance /= 2)
        sums = add_totals(kind, sums, shuffle(sums, sums, lane_numbers() ^ distance));
    return sums;
}

/* Lines past the end repeat the last one. */
INLINE void multiply_lines_of(const arithmetic kind, const int bits, const word_format *shared,
                              const word_lines *given, const scalar *row, scalar *results)
{
    const word_format format = *shared; /* copies, which no store can change */
    const word_lines lines = *given;
    const int64_t group_bytes = LINES_TOGETHER * lines.pitch;
    for (int64_t first = 0; first < lines.count; first += LINES_TOGETHER) {
        vector totals[LINES_TOGETHER] = {0};
        const char *ahead = lines.data + first * lines.pitch + group_bytes + LINES_AHEAD_BYTES;
        for (int64_t word = 0; word < format.words; word += LANES) {
            UNROLLED
            for (int i = 0; i < LINES_TOGETHER * VECTOR_BYTES; i += CACHE_LINE, ahead += CACHE_LINE)
                __builtin_prefetch(ahead);
            UNROLLED
            for (int i = 0; i < LINES_TOGETHER; i++) {
                const int64_t line = smaller(first + i, lines.count - 1);
                const char *source = lines.data + line * lines.pitch + word * WORD_BYTES;
                totals[i] = add_words(kind, bits, &format, &lines, line, word,
                                      load_words(bits, &format, source, format.words - word), row,
                                      totals[i]);
            }
        }
        const vector sums = sum_each(kind, totals) - (kind == IN_INTEGERS ? row[format.sums] : 0);
        memcpy(results + first, &sums, LINES_TOGETHER * sizeof *results);
    }
}

static void multiply_lines(const word_format *format, const word_lines *lines, const void *row,
                           void *results)
{
    WITH_FORMAT(multiply_lines_of, format, lines, row, results);
}
