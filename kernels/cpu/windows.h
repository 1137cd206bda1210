/* Sliding windows for one float type: pooling, its gradient and depthwise convolution. A row is a
 * position and the lanes are channels. */
#pragma once

#include "fold.h"
#include "rows.h"
#include "sums.h"

enum {
    COMMON_TAPS = 4,      /* a 2x2 pool gets loops of its own */
    WINDOWS_TOGETHER = 4, /* they share the loads of the weights */
};

/* Returns a tap's offset in the tile, in elements. `listed` holds the offsets ready-made for
 * windows of COMMON_TAPS taps, and is NULL for others. */
INLINE int64_t tap_offset(const window_run *run, const int64_t *listed, tile rows, int64_t tap)
{
    return listed ? listed[tap] : run->taps[tap] * rows.pitch;
}

INLINE const int64_t *list_taps(const window_run *run, const bool common, tile rows,
                                int64_t *offsets)
{
    UNROLLED
    for (int tap = 0; common && tap < COMMON_TAPS; tap++)
        offsets[tap] = run->taps[tap] * rows.pitch;
    return common ? offsets : NULL;
}

INLINE void pool_with(const tn_method method, const bool common, window_run run)
{
    int64_t offsets[COMMON_TAPS];
    const int64_t *listed = list_taps(&run, common, run.x, offsets);
    const int64_t taps = common ? COMMON_TAPS : run.tap_count;
    for (int64_t window = 0; window < run.count; window++) {
        for (int64_t column = 0; column < run.width; column += LANES) {
            const scalar *origin = row_of(run.x, window * run.step) + column;
            int64_t count = run.width - column;
            vector result = identity(method);
            UNROLLED_4
            for (int64_t tap = 0; tap < taps; tap++)
                result = combine(
                    method, result,
                    load_and_prefetch(origin + tap_offset(&run, listed, run.x, tap), count));
            if (method == TN_METHOD_SUM)
                result *= (scalar)run.scale;
            store_part(row_of(run.y.result, window) + column, result, count);
        }
    }
}

static void pool(const window_run *run)
{
    if (!run->maximum)
        pool_with(TN_METHOD_SUM, false, *run);
    else if (run->tap_count == COMMON_TAPS)
        pool_with(TN_METHOD_MAX, true, *run);
    else
        pool_with(TN_METHOD_MAX, false, *run);
}

/* For each lane, the number of the tap with the first maximum or NaN. */
INLINE lane_mask argmax_taps(const window_run *run, const int64_t *listed, int64_t taps,
                             const scalar *origin, int64_t count)
{
    vector best = load_and_prefetch(origin + tap_offset(run, listed, run->x, 0), count);
    vector argmax = {0};
    UNROLLED_4
    for (int64_t tap = 1; tap < taps; tap++) {
        vector value = load_and_prefetch(origin + tap_offset(run, listed, run->x, tap), count);
        lane_mask keep = (value <= best) | is_nan(best);
        best = choose(keep, best, value);
        argmax = choose(keep, argmax, (vector)((lane_mask){0} + (lane_integer)tap));
    }
    return (lane_mask)argmax;
}

INLINE void pool_backprop_with(const bool maximum, const bool common, window_run run)
{
    int64_t offsets[2][COMMON_TAPS];
    const int64_t *in_x = list_taps(&run, common, run.x, offsets[0]);
    const int64_t *in_dx = list_taps(&run, common, run.dx, offsets[1]);
    const int64_t taps = common ? COMMON_TAPS : run.tap_count;
    for (int64_t window = 0; window < run.count; window++) {
        int64_t origin = window * run.step;
        for (int64_t column = 0; column < run.width; column += LANES) {
            int64_t count = run.width - column;
            vector gradient = load_part(row_of(run.y.result, window) + column, count);
            lane_mask argmax = {0};
            if (maximum)
                argmax = argmax_taps(&run, in_x, taps, row_of(run.x, origin) + column, count);
            UNROLLED_4
            for (int64_t tap = 0; tap < taps; tap++) {
                scalar *place =
                    row_of(run.dx, origin) + column + tap_offset(&run, in_dx, run.dx, tap);
                vector share = maximum ? choose(argmax == (lane_integer)tap, gradient, (vector){0})
                                       : gradient * (scalar)run.scale;
                if (common || run.disjoint)
                    store_part(place, share, count);
                else
                    store(place, load(place) + share);
            }
        }
    }
}

static void pool_backprop(const window_run *run)
{
    if (run->tap_count == 0)
        return;
    if (!run->maximum)
        pool_backprop_with(false, false, *run);
    else if (run->disjoint && run->tap_count == COMMON_TAPS)
        pool_backprop_with(true, true, *run);
    else
        pool_backprop_with(true, false, *run);
}

INLINE void convolve_block(const window_run *run, sums_place place, const int rows,
                           const int vectors)
{
    vector sums[WINDOWS_TOGETHER][PANEL_VECTORS];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int i = 0; i < vectors; i++)
            sums[row][i] = (vector){0};
    }
    const scalar *origin = row_of(run->x, place.row * run->step) + place.column;
    for (int64_t tap = 0; tap < run->tap_count; tap++) {
        const scalar *weights = row_of(run->weights, run->tap_numbers[tap]) + place.column;
        const scalar *x = origin + run->taps[tap] * run->x.pitch;
        UNROLLED
        for (int row = 0; row < rows; row++, x += run->step * run->x.pitch) {
            UNROLLED
            for (int i = 0; i < vectors; i++) {
                int64_t count = lanes_in_use(place, i, vectors);
                sums[row][i] +=
                    load_part(x + i * LANES, count) * load_part(weights + i * LANES, count);
            }
        }
    }
    store_sums(&run->y, sums, place, rows, vectors);
}

INLINE void convolve_windows(const window_run *run, int64_t first, const int rows)
{
    int64_t column = 0;
    for (; column + PANEL_WIDTH <= run->width; column += PANEL_WIDTH)
        convolve_block(run, (sums_place){first, rows, column, PANEL_WIDTH}, rows, PANEL_VECTORS);
    for (; PANEL_VECTORS > 2 && column + 2 * LANES <= run->width; column += 2 * LANES)
        convolve_block(run, (sums_place){first, rows, column, 2 * LANES}, rows, 2);
    for (; column < run->width; column += LANES)
        convolve_block(run, (sums_place){first, rows, column, run->width - column}, rows, 1);
}

static void convolve(const window_run *run)
{
    int64_t window = 0;
    for (; window + WINDOWS_TOGETHER <= run->count; window += WINDOWS_TOGETHER)
        convolve_windows(run, window, WINDOWS_TOGETHER);
    for (; window < run->count; window++)
        convolve_windows(run, window, 1);
}

static void add_at(void *target, const int64_t *offsets, tile source, int64_t rows, int64_t width)
{
    for (int64_t row = 0; row < rows; row++)
        add_row((scalar *)target + offsets[row], row_of(source, row), width);
}
