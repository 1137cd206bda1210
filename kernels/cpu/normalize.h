/* The passes of normalisation over a tile, for one float type. */
#pragma once

#include "fold.h"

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

INLINE void apply_to_vector(sets in, affine_terms terms, tile target, int64_t row, int64_t column,
                            int64_t count, const bool along)
{
    vector value = load_part(row_of(in.values, row) + column, count);
    value -= term_of_set(terms.center, row, column, count, along);
    value *= term_of_set(terms.scale, row, column, count, along);
    if (terms.other.data)
        value += load_part(row_of(terms.other, row) + column, count) *
                     term_of_set(terms.other_scale, row, column, count, along) +
                 term_of_set(terms.shift, row, column, count, along);
    store_part(row_of(target, row) + column, value, count);
}

INLINE void apply_affine_to(sets in, affine_terms terms, tile target, const bool along)
{
    for (int64_t row = 0; row < in.rows; row++) {
        int64_t column = 0;
        for (; column + LANES <= in.width; column += LANES)
            apply_to_vector(in, terms, target, row, column, LANES, along);
        if (column < in.width)
            apply_to_vector(in, terms, target, row, column, in.width - column, along);
    }
}

static void apply_affine(const sets *in, const affine_terms *terms, tile target)
{
    if (in->along)
        apply_affine_to(*in, *terms, target, true);
    else
        apply_affine_to(*in, *terms, target, false);
}
