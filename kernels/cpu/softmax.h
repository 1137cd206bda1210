/* The passes of softmax over a tile, for one float type. */
#pragma once

#include "fold.h"
#include "maths.h"

enum {
    SUM_RUN = 64 * LANES, /* long sums restart this often, to keep their rounding small */
    TARGET_AHEAD = 4096 / SCALAR_BYTES,
};

/* This may miss a NaN, which is harmless: the sum of the exponentials will be NaN anyway. */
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
                 column += LANES, upcoming += sizeof(vector)) {
                __builtin_prefetch(upcoming, 0, 2);
                __builtin_prefetch(powers + column + TARGET_AHEAD, 0, 2);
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

static void scale_rows(const sets *in, const void *scales, const void *shifts, tile target)
{
    const int64_t width = in->width;
    for (int64_t row = 0; row < in->rows; row++) {
        const scalar *values = row_of(in->values, row), scale = ((const scalar *)scales)[row];
        const scalar shift = ((const scalar *)shifts)[row];
        scalar *scaled = row_of(target, row);
        int64_t column = 0;
        for (; column + LANES <= width; column += LANES)
            store(scaled + column, load(values + column) * scale + shift);
        if (column < width)
            store_part(scaled + column, load_part(values + column, width - column) * scale + shift,
                       width - column);
    }
}

static double sum_below(const void *values, int64_t width, double top)
{
    const scalar *row = values;
    double total = 0;
    int64_t column = 0;
    while (column + LANES <= width) {
        vector sum = {0};
        for (int64_t end = smaller(column + SUM_RUN, width); column + LANES <= end; column += LANES)
            sum += (scalar)top - load(row + column);
        total += fold_lanes(TN_METHOD_SUM, sum)[0];
    }
    for (; column < width; column++)
        total += top - row[column];
    return total;
}

static void score_targets(const void *logits, const void *targets, int64_t width, double maximum,
                          double *total, double *score)
{
    *total = *score = 0;
    for (int64_t start = 0; start < width; start += SUM_RUN) {
        vector totals = {0}, scores = {0};
        for (int64_t column = start; column < smaller(start + SUM_RUN, width); column += LANES) {
            vector target = load_part((const scalar *)targets + column, width - column);
            vector logit = load_part((const scalar *)logits + column, width - column);
            totals += target;
            scores += choose(target == 0, (vector){0}, target * ((scalar)maximum - logit));
        }
        *total += fold_lanes(TN_METHOD_SUM, totals)[0];
        *score += fold_lanes(TN_METHOD_SUM, scores)[0];
    }
}
