/* Pooling and its gradient, for one float type. A row is a position and the lanes are channels. */
#pragma once

#include "fold.h"

INLINE void pool_with(const tn_method method, window_run run)
{
    for (int64_t window = 0; window < run.count; window++) {
        const scalar *origin = row_of(run.x, window * run.step);
        for (int64_t column = 0; column < run.width; column += LANES) {
            int64_t count = run.width - column;
            vector result = identity(method);
            for (int64_t tap = 0; tap < run.tap_count; tap++)
                result = combine(
                    method, result,
                    load_and_prefetch(origin + run.taps[tap] * run.x.pitch + column, count));
            if (method == TN_METHOD_SUM)
                result *= (scalar)run.scale;
            store_part(row_of(run.y, window) + column, result, count);
        }
    }
}

static void pool(const window_run *run)
{
    if (run->maximum)
        pool_with(TN_METHOD_MAX, *run);
    else
        pool_with(TN_METHOD_SUM, *run);
}

/* For each lane, the number of the tap with the first maximum or NaN. */
INLINE lane_mask find_winners(const window_run *run, const scalar *origin, int64_t count)
{
    vector best = load_and_prefetch(origin + run->taps[0] * run->x.pitch, count), winners = {0};
    for (int64_t tap = 1; tap < run->tap_count; tap++) {
        vector value = load_and_prefetch(origin + run->taps[tap] * run->x.pitch, count);
        lane_mask keep = (value <= best) | is_nan(best);
        best = choose(keep, best, value);
        winners = choose(keep, winners, (vector)((lane_mask){0} + (lane_integer)tap));
    }
    return (lane_mask)winners;
}

/* The rows of dx are whole vectors long. */
INLINE void pool_backprop_with(const bool maximum, window_run run)
{
    for (int64_t window = 0; window < run.count; window++) {
        int64_t origin = window * run.step;
        for (int64_t column = 0; column < run.width; column += LANES) {
            int64_t count = run.width - column;
            vector gradient = load_part(row_of(run.y, window) + column, count);
            lane_mask winners = {0};
            if (maximum)
                winners = find_winners(&run, row_of(run.x, origin) + column, count);
            for (int64_t tap = 0; tap < run.tap_count; tap++) {
                scalar *place = row_of(run.dx, origin + run.taps[tap]) + column;
                vector share = maximum ? choose(winners == (lane_integer)tap, gradient, (vector){0})
                                       : gradient * (scalar)run.scale;
                store(place, load(place) + share);
            }
        }
    }
}

static void pool_backprop(const window_run *run)
{
    if (run->tap_count == 0)
        return;
    if (run->maximum)
        pool_backprop_with(true, *run);
    else
        pool_backprop_with(false, *run);
}
