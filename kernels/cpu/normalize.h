/* The passes of normalisation and softmax over a tile, for one float type. */
#pragma once

#include "fold.h"
#include "maths.h"

enum { SUM_RUN = 64 * LANES }; /* long sums restart this often, to keep their rounding small */

typedef struct moments {
    vector first, second;
} moments;

INLINE void add_moment(moments *sums, const sets *in, tile other, int64_t row, int64_t column,
                       vector center)
{
    int64_t count = in->width - column;
    vector deviation = load_and_prefetch(row_of(in->values, row) + column, count) - center;
    if (count < LANES)
        deviation = choose(first_lanes(count), deviation, (vector){0});
    vector factor = other.data ? load_and_prefetch(row_of(other, row) + column, count) : deviation;
    sums->first += factor;
    sums->second += factor * deviation;
}

static void add_moments(const sets *in, tile other, const void *centers, void *first, void *second)
{
    const scalar *center = centers;
    scalar *firsts = first, *seconds = second;
    if (in->along) {
        for (int64_t row = 0; row < in->rows; row++) {
            moments sums = {{0}, {0}};
            for (int64_t column = 0; column < in->width; column += LANES)
                add_moment(&sums, in, other, row, column, splat(center[row]));
            firsts[row] += fold_lanes(TN_METHOD_SUM, sums.first)[0];
            seconds[row] += fold_lanes(TN_METHOD_SUM, sums.second)[0];
        }
        return;
    }
    for (int64_t column = 0; column < in->width; column += LANES) {
        int64_t count = in->width - column;
        vector middle = load_part(center + column, count);
        moments sums = {{0}, {0}};
        for (int64_t row = 0; row < in->rows; row++)
            add_moment(&sums, in, other, row, column, middle);
        store_part(firsts + column, load_part(firsts + column, count) + sums.first, count);
        store_part(seconds + column, load_part(seconds + column, count) + sums.second, count);
    }
}

INLINE vector term_of_set(const scalar *terms, int64_t row, int64_t column, int64_t count,
                          const bool along)
{
    if (!terms)
        return (vector){0};
    return along ? splat(terms[row]) : load_part(terms + column, count);
}

INLINE void apply_affine_to(sets in, affine_terms terms, tile target, const bool along)
{
    for (int64_t row = 0; row < in.rows; row++) {
        for (int64_t column = 0; column < in.width; column += LANES) {
            int64_t count = in.width - column;
            vector value = load_part(row_of(in.values, row) + column, count);
            value -= term_of_set(terms.center, row, column, count, along);
            value *= term_of_set(terms.scale, row, column, count, along);
            if (terms.other.data)
                value += load_part(row_of(terms.other, row) + column, count) *
                             term_of_set(terms.other_scale, row, column, count, along) +
                         term_of_set(terms.shift, row, column, count, along);
            store_part(row_of(target, row) + column, value, count);
        }
    }
}

static void apply_affine(const sets *in, const affine_terms *terms, tile target)
{
    if (in->along)
        apply_affine_to(*in, *terms, target, true);
    else
        apply_affine_to(*in, *terms, target, false);
}

/* Unlike a fold it may miss a NaN, which the sum of the exponentials will show. */
INLINE vector find_maximum(const scalar *row, int64_t width)
{
    enum { SPAN = CHAINS * LANES };
    if (width < 2 * SPAN)
        return fold_row(TN_METHOD_MAX, row, width);
    scalar best[SPAN];
    memcpy(best, row + width - SPAN, sizeof best);
    for (int64_t column = 0; column + SPAN < width; column += SPAN) {
        UNROLLED
        for (int chain = 0; chain < SPAN; chain += LANES) {
            VECTORIZED
            for (int i = chain; i < chain + LANES; i++)
                best[i] = row[column + i] > best[i] ? row[column + i] : best[i];
        }
    }
    return fold_row(TN_METHOD_MAX, best, SPAN);
}

static void exponentiate(const sets *in, tile target, void *maxima, void *sums,
                         const char *upcoming)
{
    const int64_t width = in->width;

    for (int64_t row = 0; row < in->rows; row++) {
        const scalar *values = row_of(in->values, row);
        scalar *powers = row_of(target, row);
        vector maximum = find_maximum(values, width), total = {0};
        ((scalar *)maxima)[row] = maximum[0];
        int64_t column = 0;
        while (column + LANES <= width) {
            vector sum = {0};
            for (int64_t end = smaller(column + SUM_RUN, width); column + LANES <= end;
                 column += LANES, upcoming += sizeof(vector) / 2) {
                __builtin_prefetch(upcoming, 0, 2);
                vector power = exponential(load(values + column) - maximum);
                store(powers + column, power);
                sum += power;
            }
            total += sum;
        }
        if (column < width) {
            vector power = exponential(load_part(values + column, width - column) - maximum);
            store_part(powers + column, power, width - column);
            total += choose(first_lanes(width - column), power, (vector){0});
        }
        ((scalar *)sums)[row] = fold_lanes(TN_METHOD_SUM, total)[0];
    }
}

static void score_targets(const void *logits, const void *targets, int64_t width, double maximum,
                          double *total, double *score)
{
    *total = *score = 0;
    for (int64_t start = 0; start < width; start += SUM_RUN) {
        moments sums = {{0}, {0}};
        for (int64_t column = start; column < smaller(start + SUM_RUN, width); column += LANES) {
            vector target = load_part((const scalar *)targets + column, width - column);
            vector logit = load_part((const scalar *)logits + column, width - column);
            sums.first += target;
            sums.second += choose(target == 0, (vector){0}, target * ((scalar)maximum - logit));
        }
        *total += fold_lanes(TN_METHOD_SUM, sums.first)[0];
        *score += fold_lanes(TN_METHOD_SUM, sums.second)[0];
    }
}
