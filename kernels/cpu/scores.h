/* The passes of attention over a tile of scores, for one float type. The lanes are queries, so no
 * maximum or sum has to cross them. */
#pragma once

#include "fold.h"
#include "maths.h"

enum { KEYS_AHEAD = 16 };

typedef int32_t lane_flags __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

/* exp(x) for an x that is not far above 0. Tiny results are 0, as the products that follow would
 * be slow on subnormal numbers. */
INLINE vector weight_of(vector x)
{
#if SCALAR_BYTES == 4
    /* A minimax fit of 2^r for |r| <= 1/2. */
    static const float power[] = {0.00132647274F, 0.00967151297F, 0.0555073375F,
                                  0.240222421F,   0.693146978F,   1};
    const float rounder = 0x1.8p23F + 127, log2_e = 0x1.715476p0F, lowest = -70;
    vector shifted = x * log2_e + rounder; /* its lowest bits are the exponent's */
    vector result =
        polynomial(power, 6, x * log2_e - (shifted - rounder)) * (vector)((lane_mask)shifted << 23);
    return (vector)((lane_mask)result & ~(x < lowest));
#else
    return exponential(x);
#endif
}

/* What to subtract from a query's scores: their maximum, unless all are hidden. */
INLINE vector center_of(vector maximum)
{
    return choose(maximum == SCALAR_LOWEST, (vector){0}, maximum);
}

/* For queries too few to fill the lanes, these two run along the keys' elements instead. */
static void score_few(const score_tile *out, tile keys, tile queries, int64_t width)
{
    const int64_t whole = width - width % (2 * LANES);
    for (int64_t key = 0, count = out->queries; key < out->keys; key++) {
        const scalar *row = row_of(keys, key);
        vector scores = {0};
        for (int64_t column = 0; column < width; column += CACHE_LINE / SCALAR_BYTES)
            __builtin_prefetch(row + KEYS_AHEAD * keys.pitch + column, 0, 2);
        for (lane_integer i = 0; i < count; i++) {
            const scalar *query = row_of(queries, i);
            vector even = {0}, odd = {0};
            for (int64_t column = 0; column < whole; column += 2 * LANES) {
                even += load(row + column) * load(query + column);
                odd += load(row + column + LANES) * load(query + column + LANES);
            }
            for (int64_t column = whole; column < width; column += LANES)
                even += load_part(row + column, width - column) *
                        load_part(query + column, width - column);
            scores = choose(lane_numbers() == i, fold_lanes(TN_METHOD_SUM, even + odd), scores);
        }
        store(row_of(out->scores, key), scores);
    }
}

/* Handles `vectors` vectors of the values from `column` on, with `count` elements in each. */
INLINE void add_value_vectors(const score_tile *weights, tile values, tile totals, int64_t column,
                              int64_t count, const int vectors)
{
    for (int64_t query = 0; query < weights->queries; query++) {
        vector sums[8];
        UNROLLED
        for (int i = 0; i < vectors; i++)
            sums[i] = (vector){0};
        for (int64_t key = 0; key < weights->keys; key++) {
            const scalar *row = row_of(values, key) + column,
                         weight = row_of(weights->scores, key)[query];
            UNROLLED
            for (int i = 0; i < vectors; i++) {
                if (i * VECTOR_BYTES % CACHE_LINE == 0)
                    __builtin_prefetch(row + KEYS_AHEAD * values.pitch + i * LANES, 0, 2);
                sums[i] += weight * load_part(row + i * LANES, count);
            }
        }
        scalar elements[8 * LANES];
        UNROLLED
        for (int i = 0; i < vectors; i++)
            store(elements + i * LANES, sums[i]);
        for (int64_t i = 0; i < vectors * smaller(count, LANES); i++)
            row_of(totals, column + i)[query] += elements[i];
    }
}

static void add_values_of_few(const score_tile *weights, tile values, tile totals, int64_t width)
{
    int64_t column = 0;
    for (; column + 8 * LANES <= width; column += 8 * LANES)
        add_value_vectors(weights, values, totals, column, LANES, 8);
    for (; column + 4 * LANES <= width; column += 4 * LANES)
        add_value_vectors(weights, values, totals, column, LANES, 4);
    for (; column < width; column += LANES)
        add_value_vectors(weights, values, totals, column, width - column, 1);
}

static void hide_scores(const score_tile *in, const score_limits *limits)
{
    const vector hidden = splat(SCALAR_LOWEST);
    const tile scores = in->scores, mask = limits->mask;
    for (int64_t column = 0; column < in->queries; column += LANES) {
        const vector first = load((const scalar *)limits->firsts + column);
        const vector end = load((const scalar *)limits->ends + column);
        vector position = {0};
        for (int64_t key = 0, keys = in->keys; key < keys; key++, position += 1) {
            vector score = load(row_of(scores, key) + column);
            lane_mask is_seen = (position >= first) & (position < end);
            if (mask.data && limits->mask_is_bool) {
                const int32_t *flags = (const int32_t *)mask.data + key * mask.pitch + column;
                is_seen &= __builtin_convertvector(*(const lane_flags *)flags, lane_mask) != 0;
            } else if (mask.data) {
                score += load(row_of(mask, key) + column);
            }
            store(row_of(scores, key) + column, choose(is_seen, score, hidden));
        }
    }
}

/* This misses a NaN, which still reaches the sum. */
INLINE vector column_maximum(const scalar *scores, int64_t pitch, int64_t keys, vector start)
{
    vector best[CHAINS] = {start, start, start, start};
    for (; keys >= CHAINS; keys -= CHAINS) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++, scores += pitch)
            best[i] = at_least(best[i], load(scores));
    }
    for (; keys > 0; keys--, scores += pitch)
        best[0] = at_least(best[0], load(scores));
    return fold_chains(TN_METHOD_MAX, best);
}

static void weigh_scores(const score_tile *in, tile totals, int64_t width)
{
    const int64_t keys = in->keys, pitch = in->scores.pitch;
    for (int64_t column = 0; column < in->queries; column += LANES) {
        scalar *scores = (scalar *)in->scores.data + column;
        scalar *maxima = row_of(totals, width + TOTAL_MAXIMUM) + column;
        const vector before = load(maxima), maximum = column_maximum(scores, pitch, keys, before);
        const vector center = center_of(maximum), decay = weight_of(before - center);
        vector sum = {0};
        UNROLLED_4
        for (int64_t key = 0; key < keys; key++) {
            vector weight = weight_of(load(scores + key * pitch) - center);
            store(scores + key * pitch, weight);
            sum += weight;
        }
        scalar *total = (scalar *)totals.data + column;
        UNROLLED_4
        for (int64_t row = 0; row < width; row++, total += totals.pitch)
            store(total, load(total) * decay);
        store(total, load(total) * decay + sum);
        store(maxima, maximum);
    }
}

static void differentiate_scores(const score_tile *in, tile gradients, tile statistics,
                                 double scale)
{
    const int64_t keys = in->keys;
    for (int64_t column = 0; column < in->queries; column += LANES) {
        const vector sum = load(row_of(statistics, TOTAL_SUM) + column);
        const vector center = center_of(load(row_of(statistics, TOTAL_MAXIMUM) + column));
        const vector dot = load(row_of(statistics, TOTAL_DOT) + column), share = 1 / sum;
        scalar *score = (scalar *)in->scores.data + column;
        scalar *gradient = (scalar *)gradients.data + column;
        for (int64_t key = 0, pitch = in->scores.pitch; key < keys;
             key++, score += pitch, gradient += gradients.pitch) {
            vector p = (vector)((lane_mask)(weight_of(load(score) - center) * share) & (sum != 0));
            store(score, p);
            store(gradient,
                  (vector)((lane_mask)(p * (scalar)scale * (load(gradient) - dot)) & (p != 0)));
        }
    }
}
