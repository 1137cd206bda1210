/* For loops whose lanes run along lines of weights, of which LINES_TOGETHER go side by side. */
#pragma once

#include "vector.h"

enum { LINES_AHEAD_BYTES = 4096 };

INLINE vector add_as(const bool floats, vector a, vector b)
{
    typedef float reals __attribute__((vector_size(VECTOR_BYTES)));
    return floats ? (vector)((reals)a + (reals)b) : a + b;
}

/* Each four lanes get the sums of two pairs of `a` there, and of two pairs of `b`. */
INLINE vector add_neighbours(const bool floats, vector a, vector b)
{
    const lane_mask lane = lane_numbers();
    const lane_mask even = (lane & ~3) + (lane & 1) * 2 + (lane >> 1 & 1) * LANES;
    return add_as(floats, shuffle(a, b, even), shuffle(a, b, even + 1));
}

/* The sum of each of four vectors' lanes, in the first four. */
INLINE vector sum_each(const bool floats, const vector *totals)
{
    vector sums = add_neighbours(floats, add_neighbours(floats, totals[0], totals[1]),
                                 add_neighbours(floats, totals[2], totals[3]));
    UNROLLED
    for (int distance = LANES / 2; distance >= LINES_TOGETHER; distance /= 2)
        sums = add_as(floats, sums, shuffle(sums, sums, lane_numbers() ^ distance));
    return sums;
}
