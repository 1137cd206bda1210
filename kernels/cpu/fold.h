/* Sums, products and extremes of the rows or columns of a tile, for one value type. */
#pragma once

#include "vector.h"

enum { CHAINS = 4 }; /* independent accumulators, to cover the latency of an addition */

INLINE lane_mask is_nan(vector value)
{
    vector same = value;
    return value != same;
}

INLINE vector identity(const tn_method method)
{
    if (method == TN_METHOD_SUM || method == TN_METHOD_PRODUCT)
        return splat(method == TN_METHOD_PRODUCT);
    return splat(method == TN_METHOD_MIN ? SCALAR_HIGHEST : SCALAR_LOWEST);
}

INLINE vector combine(const tn_method method, vector a, vector b)
{
    if (method == TN_METHOD_SUM)
        return a + b;
    if (method == TN_METHOD_PRODUCT)
        return a * b;
    return choose(is_nan(b), b, choose(method == TN_METHOD_MIN ? b < a : b > a, b, a));
}

/* The result is in every lane. */
INLINE vector fold_lanes(const tn_method method, vector value)
{
    UNROLLED
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = combine(method, value, shuffle(value, value, lane_numbers() ^ distance));
    return value;
}

INLINE vector fold_chains(const tn_method method, const vector *chains)
{
    return combine(method, combine(method, chains[0], chains[1]),
                   combine(method, chains[2], chains[3]));
}

INLINE vector fold_row(const tn_method method, const scalar *row, int64_t width)
{
    vector result = identity(method);
    int64_t column = 0;
    if (width >= CHAINS * LANES) {
        vector chains[CHAINS] = {result, result, result, result};
        for (; column + CHAINS * LANES <= width; column += CHAINS * LANES) {
            UNROLLED
            for (int i = 0; i < CHAINS; i++)
                chains[i] = combine(method, chains[i], load(row + column + i * LANES));
        }
        result = fold_chains(method, chains);
    }
    for (; column < width; column += LANES)
        result = choose(first_lanes(width - column),
                        combine(method, result, load_part(row + column, width - column)), result);
    return fold_lanes(method, result);
}

INLINE vector fold_columns(const tn_method method, const sets *in, int64_t column)
{
    vector start = identity(method), chains[CHAINS] = {start, start, start, start};
    int64_t row = 0, count = in->width - column;
    for (; row + CHAINS <= in->rows; row += CHAINS) {
        UNROLLED
        for (int i = 0; i < CHAINS; i++)
            chains[i] = combine(method, chains[i],
                                load_and_prefetch(row_of(in->values, row + i) + column, count));
    }
    for (; row < in->rows; row++)
        chains[0] = combine(method, chains[0], load_part(row_of(in->values, row) + column, count));
    return fold_chains(method, chains);
}

INLINE void fold_with(const tn_method method, const sets *in, scalar *results, bool merge)
{
    if (in->along) {
        for (int64_t row = 0; row < in->rows; row++) {
            vector result = fold_row(method, row_of(in->values, row), in->width);
            results[row] = (merge ? combine(method, splat(results[row]), result) : result)[0];
        }
        return;
    }
    for (int64_t column = 0; column < in->width; column += LANES) {
        int64_t count = in->width - column;
        vector result = fold_columns(method, in, column);
        if (merge)
            result = combine(method, load_part(results + column, count), result);
        store_part(results + column, result, count);
    }
}

static void fold(tn_method method, const sets *in, void *results, bool merge)
{
    if (method == TN_METHOD_SUM)
        fold_with(TN_METHOD_SUM, in, results, merge);
    else if (method == TN_METHOD_PRODUCT)
        fold_with(TN_METHOD_PRODUCT, in, results, merge);
    else if (method == TN_METHOD_MIN)
        fold_with(TN_METHOD_MIN, in, results, merge);
    else
        fold_with(TN_METHOD_MAX, in, results, merge);
}

/* Whether `value` replaces `best`. A NaN replaces anything but an earlier NaN. */
INLINE bool is_better(bool largest, scalar value, scalar best)
{
    return !__builtin_isnan((double)best) && !(largest ? value <= best : value >= best);
}

static void find_extremes(bool largest, const sets *in, int64_t first, void *extremes,
                          int64_t *positions)
{
    scalar *best = extremes;
    for (int64_t row = 0; row < in->rows; row++) {
        const scalar *values = row_of(in->values, row);
        if (in->along) {
            scalar extreme;
            sets one = {{row_of(in->values, row), 0}, 1, in->width, true};
            fold(largest ? TN_METHOD_MAX : TN_METHOD_MIN, &one, &extreme, false);
            if (first > 0 && !is_better(largest, extreme, best[row]))
                continue;
            int64_t column = 0;
            while (is_better(largest, extreme, values[column]))
                column++;
            best[row] = extreme;
            positions[row] = first + column;
            continue;
        }
        for (int64_t column = 0; column < in->width; column++) {
            if (first + row == 0 || is_better(largest, values[column], best[column])) {
                best[column] = values[column];
                positions[column] = first + row;
            }
        }
    }
}
