/* Prepares a row of activations, in the order in which the parts of words hold their weights. */
#pragma once

#include "dot.h"

/* A float is multiplied by its weight where that lies in half a word, which saves a shift. */
INLINE int place_in_half(const int bits, const int part)
{
    return part * bits % 16;
}

/* Replaces each block's floats by integers from -127 to 127. A NaN ends up in the scale. */
static void round_blocks(const word_format *format, scalar *values, float *row)
{
    const int64_t length = format->block_words * (32 / format->bits);
    const float rounder = 0x1.8p23F;
    float *sums = row + format->sums, *scales = row + format->scales;
    memset(sums, 0, 2 * (scales - sums) * sizeof *sums);
    for (int64_t word = 0; word < format->words; word += format->block_words, values += length) {
        vector largest = {0}, sum = {0};
        for (int64_t i = 0; i < length; i += LANES) {
            const vector magnitude = load_part(values + i, length - i) & INT32_MAX;
            largest = choose((lane_mask)magnitude > (lane_mask)largest, magnitude, largest);
        }
        const float top = ((float_vector)fold_integers(true, largest))[0];
        const float factor = top < 0x1p-120F ? 0 : INT8_MAX / top;
        for (int64_t i = 0; i < length; i += LANES) {
            const float_vector value = (float_vector)load_part(values + i, length - i);
            const vector level = (vector)(value * factor + rounder) - (vector)splat_float(rounder);
            store_part(values + i, level, length - i);
            sum += level;
        }
        const float scale = top * (1.0F / INT8_MAX);
        sums[word] = to_floats(fold_integers(false, sum))[0] * scale;
        for (int64_t i = 0; i < format->block_words; i++)
            scales[word + i] = scale;
    }
}

/* Afterwards vector i has every `count`th element, from element i on. */
INLINE void deal_out(vector *vectors, const int count)
{
    UNROLLED
    for (int round = 1; round < count; round *= 2) {
        vector dealt[MOST_PARTS];
        UNROLLED
        for (int i = 0; i < count; i++)
            dealt[i / 2 + i % 2 * count / 2] =
                shuffle(vectors[i & ~1], vectors[i | 1], 2 * lane_numbers() + i % 2);
        UNROLLED
        for (int i = 0; i < count; i++)
            vectors[i] = dealt[i];
    }
}

INLINE void arrange(const arithmetic kind, const int bits, const word_format *format,
                    const scalar *values, scalar *row)
{
    const int in_word = 32 / bits, fields = fields_of(kind, bits), parts = parts_of(kind, bits);
    for (int64_t word = 0; word < format->words; word += LANES) {
        vector dealt[MOST_PARTS];
        UNROLLED
        for (int i = 0; i < in_word; i++)
            dealt[i] = load(values + word * in_word + i * LANES);
        deal_out(dealt, in_word);
        float_vector sum = {0};
        UNROLLED
        for (int part = 0; part < parts; part++) {
            vector joined = {0};
            UNROLLED
            for (int field = 0; field < fields; field++)
                joined |= (dealt[field * parts + part] & UINT32_MAX >> (32 - 32 / fields))
                          << field * 32 / fields;
            if (kind == IN_FLOATS) {
                sum += (float_vector)joined;
                joined = (vector)((float_vector)joined / (float)(1 << place_in_half(bits, part)));
            }
            store(row + word * parts + part * LANES, joined);
        }
        if (kind == IN_FLOATS)
            store(row + format->sums + word, (vector)sum);
    }
}

static void prepare_floats(const word_format *format, float *values, void *row)
{
    if (format->arithmetic == IN_ROUNDED)
        round_blocks(format, (scalar *)values, row);
    WITH_SCALED_FORMAT(arrange, format, (scalar *)values, row);
}

static void prepare_bytes(const word_format *format, const char *bytes, int64_t count, void *row)
{
    enum { PARTS = 4 / FIELDS_OF_8_BITS };
    const vector ones[] = {in_each_field(FIELDS_OF_8_BITS, 1), in_each_field(FIELDS_OF_8_BITS, 1)};
    const int32_t shift = format->activation_shift;
    scalar *target = row;
    vector sums = {0}, pairs = {0};
    int64_t done = 0;
    for (; done < count; done += VECTOR_BYTES, target += PARTS * LANES) {
        vector words, in_use = splat(UINT32_MAX);
        if (count - done >= VECTOR_BYTES) {
            words = load((const scalar *)(bytes + done));
        } else {
            scalar rest[LANES] = {0};
            words = load(memcpy(rest, bytes + done, count - done));
            in_use = (vector)first_lanes(format->words - done / WORD_BYTES);
        }
        words = shift_bytes(words, shift);
        const vector parts[] = {PARTS == 1 ? words : (vector)((short_vector)(words << 8) >> 8),
                                (vector)((short_vector)words >> 8)};
        UNROLLED
        for (int part = 0; part < PARTS; part++)
            store(target + part * LANES, parts[part]);
        sums = add_products(8, sums, ones, parts, PARTS);
        if (PAIRS_PARTS)
            pairs = add_products(8, pairs, parts, (const vector[]){parts[1] & in_use}, 1);
    }
    const scalar sum = fold_integers(false, sums)[0] + (scalar)(done * shift);
    scalar *excess = (scalar *)row + format->sums;
    excess[0] = sum * (scalar)format->weight_shift;
    excess[1] = excess[0] + fold_integers(false, pairs)[0];
}
