/* One row by quantised weights, which the speed of memory limits.
 *
 * The lanes run along a line, and each takes the scale of its own word's block. A few lines go side
 * by side, and share the loads of the activations and the final sums across the lanes. A zero point
 * is applied to a word's sum, as a multiple of the sum of its activations. */
#pragma once

#include "four_lines.h"
#include "word_rows.h"

enum { SCALES_AHEAD = 256 };

/* LINES_TOGETHER lines, and the row that they are multiplied by. */
typedef struct line_group {
    const word_format *format;
    const scalar *row;
    const char *words;
    int64_t pitch;
    tile scales, zeros;
} line_group;

/* The scales or zeros of a vector of words. */
INLINE float_vector of_blocks(const line_group *group, tile values, int line, int64_t word)
{
    const int32_t *blocks = group->format->block_of + word;
    const vector some = load(row_of(values, line) + *blocks);
    const lane_mask order = (lane_mask)load((const scalar *)blocks) - *blocks;
#if defined(__AVX512F__)
    return (float_vector)_mm512_permutexvar_epi32((__m512i)order, (__m512i)some);
#elif defined(__AVX2__)
    return (float_vector)_mm256_permutevar8x32_epi32((__m256i)some, (__m256i)order);
#else
    return (float_vector)shuffle(some, some, order);
#endif
}

/* Adds the products of a vector of words and integer activations. */
INLINE vector add_integer_words(const arithmetic kind, const int bits, const line_group *group,
                                int64_t word, vector words, vector sums)
{
    const int parts = parts_of(kind, bits);
    vector weights[MOST_PARTS], activations[MOST_PARTS];
    UNROLLED
    for (int part = 0; part < parts; part++) {
        weights[part] = part_of(kind, bits, words, part);
        activations[part] = load(group->row + word * parts + part * LANES);
    }
    if (kind == IN_INTEGERS)
        sums -= add_shifted_products(group->format, (vector){0}, weights, parts);
    return add_products(bits, sums, weights, activations, parts);
}

/* Adds `count` words of each line, or a whole vector if that is fewer, to its totals. The lines
 * take turns at each stage, as one line's instructions all wait for each other. */
INLINE void add_words(const arithmetic kind, const int bits, const bool has_zeros,
                      const line_group *group, int64_t word, int64_t count, vector *totals)
{
    const word_format *format = group->format;
    const int float_parts = kind == IN_FLOATS ? parts_of(kind, bits) : 0;
    vector words[LINES_TOGETHER];
    float_vector sums[LINES_TOGETHER];
    UNROLLED
    for (int i = 0; i < LINES_TOGETHER; i++) {
        words[i] =
            load_words(bits, format, group->words + i * group->pitch + word * WORD_BYTES, count);
        if (kind == IN_INTEGERS)
            totals[i] = add_integer_words(kind, bits, group, word, words[i], totals[i]);
        if (kind == IN_ROUNDED)
            words[i] = add_integer_words(kind, bits, group, word, words[i], (vector){0});
    }
    if (kind == IN_INTEGERS)
        return;
    UNROLLED
    for (int i = 0; i < LINES_TOGETHER; i++) {
        sums[i] =
            load_floats(group->row + format->sums + word) *
            -(has_zeros ? of_blocks(group, group->zeros, i, word) : splat_float(format->middle));
        if (kind == IN_ROUNDED)
            sums[i] += to_floats(words[i]) * load_floats(group->row + format->scales + word);
    }
    UNROLLED
    for (int part = 0; part < float_parts; part++) {
        const int place = place_in_half(bits, part);
        UNROLLED
        for (int i = 0; i < LINES_TOGETHER; i++)
            sums[i] += to_floats(words[i] >> (part * bits - place) & ((1U << bits) - 1) << place) *
                       load_floats(group->row + word * float_parts + part * LANES);
    }
    UNROLLED
    for (int i = 0; i < LINES_TOGETHER; i++)
        totals[i] =
            (vector)((float_vector)totals[i] + sums[i] * of_blocks(group, group->scales, i, word));
}

INLINE vector multiply_group(const arithmetic kind, const int bits, const bool has_zeros,
                             const line_group *group)
{
    const int64_t words = group->format->words;
    const char *ahead = group->words + LINES_TOGETHER * group->pitch + LINES_AHEAD_BYTES;
    vector totals[LINES_TOGETHER] = {0};
    for (int64_t i = 0; kind != IN_INTEGERS && i < LINES_TOGETHER * group->format->blocks;
         i += GROUP)
        __builtin_prefetch(row_of(group->scales, LINES_TOGETHER) + SCALES_AHEAD + i);
    int64_t word = 0;
    for (; NEARLY_ALWAYS(word + LANES <= words); word += LANES) {
        UNROLLED
        for (int i = 0; i < LINES_TOGETHER * VECTOR_BYTES; i += CACHE_LINE)
            __builtin_prefetch(ahead + word * LINES_TOGETHER * WORD_BYTES + i);
        add_words(kind, bits, has_zeros, group, word, LANES, totals);
    }
    if (word < words) {
        for (int64_t i = word * WORD_BYTES; i < words * WORD_BYTES;
             i += CACHE_LINE / LINES_TOGETHER)
            __builtin_prefetch(ahead + i * LINES_TOGETHER);
        add_words(kind, bits, has_zeros, group, word, words - word, totals);
    }
    return sum_each(kind != IN_INTEGERS, totals) -
           (kind == IN_INTEGERS ? group->row[group->format->sums] : 0);
}

/* Each of the last lines is a group by itself. */
INLINE void multiply_lines_of(const arithmetic kind, const int bits, const word_format *shared,
                              const word_lines *lines, const scalar *row, scalar *results)
{
    const word_format format = *shared; /* a copy, which no store can change */
    line_group group = {&format, row, lines->data, lines->pitch, lines->scales, lines->zeros};
    const int64_t count = lines->count;
    for (int64_t line = 0, step = LINES_TOGETHER; line < count; line += step) {
        group.words = lines->data + line * lines->pitch;
        if (kind != IN_INTEGERS)
            group.scales.data = row_of(lines->scales, line);
        if (line + LINES_TOGETHER > count) {
            group.pitch = group.scales.pitch = group.zeros.pitch = 0;
            step = 1;
        }
        vector sums;
        if (kind != IN_INTEGERS && lines->zeros.data) {
            group.zeros.data = row_of(lines->zeros, line);
            sums = multiply_group(kind, bits, true, &group);
        } else {
            sums = multiply_group(kind, bits, false, &group);
        }
        memcpy(results + line, &sums, LINES_TOGETHER * sizeof *results);
    }
}

static void multiply_lines(const word_format *format, const word_lines *lines, const void *row,
                           void *results)
{
    WITH_FORMAT(multiply_lines_of, format, lines, row, results);
}
