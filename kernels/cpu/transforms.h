/* The transforms of Winograd's F(4x4, 3x3), for f32. The lanes are channels.
 *
 * Polynomials are evaluated at 0, +-NEAR, +-FAR and infinity. These lose less to
 * rounding than the usual 1 and 2. */
#pragma once

#include "fold.h"

#define NEAR 0.625
#define FAR 1.5
#define SQUARE(x) ((x) * (x))

/* The powers of each point, and the factor that interpolation gives it. */
#define POWERS(p) 1, (p), SQUARE(p), SQUARE(p) * (p)
#define WEIGHT(p, other) (1 / (2 * SQUARE(p) * (SQUARE(p) - SQUARE(other))))
#define WEIGHTED_POWERS(p, other)                                                                  \
    WEIGHT(p, other), WEIGHT(p, other) * (p), WEIGHT(p, other) * SQUARE(p)
/* The coefficients of the polynomial that is 0 at every finite point but p. */
#define ROOTS_EXCEPT(p, other) 0, -(p)*SQUARE(other), -SQUARE(other), (p), 1, 0
#define ROOTS_EXCEPT_ZERO SQUARE(NEAR) * SQUARE(FAR), 0, -SQUARE(NEAR) - SQUARE(FAR), 0, 1

static const float patch_matrix[PATCH_SIDE][PATCH_SIDE] = {
    {ROOTS_EXCEPT_ZERO, 0},    {ROOTS_EXCEPT(NEAR, FAR)},  {ROOTS_EXCEPT(-NEAR, FAR)},
    {ROOTS_EXCEPT(FAR, NEAR)}, {ROOTS_EXCEPT(-FAR, NEAR)}, {0, ROOTS_EXCEPT_ZERO},
};
static const float filter_matrix[PATCH_SIDE][PATCH_SIDE] = {
    {1 / (SQUARE(NEAR) * SQUARE(FAR))}, {WEIGHTED_POWERS(NEAR, FAR)},
    {WEIGHTED_POWERS(-NEAR, FAR)},      {WEIGHTED_POWERS(FAR, NEAR)},
    {WEIGHTED_POWERS(-FAR, NEAR)},      {0, 0, 1},
};
static const float block_matrix[PATCH_SIDE][PATCH_SIDE] = {
    {1}, {POWERS(NEAR)}, {POWERS(-NEAR)}, {POWERS(FAR)}, {POWERS(-FAR)}, {0, 0, 0, 1},
};

/* One row of the matrix, or of its transpose, times `terms`. Zeros cost nothing. */
INLINE vector row_times(const float (*matrix)[PATCH_SIDE], const bool transposed, const int row,
                        const vector *terms, const int count)
{
    vector sum = {0};
    bool started = false;
    UNROLLED
    for (int i = count - 1; i >= 0; i--) {
        const float factor = transposed ? matrix[i][row] : matrix[row][i];
        if (factor != 0)
            sum = started ? sum + terms[i] * factor : terms[i] * factor;
        started |= factor != 0;
    }
    return sum;
}

/* One vector of channels: targets = M * sources * transpose(M). Gives 0 where all results are
 * finite, if they are a block's. */
INLINE vector transform_vector(const float (*matrix)[PATCH_SIDE], const int side, const bool back,
                               const square_series *squares, int64_t source, int64_t target)
{
    const int inputs = back ? PATCH_SIDE : side, outputs = back ? side : PATCH_SIDE;
    vector half[PATCH_SIDE][PATCH_SIDE], line[PATCH_SIDE], poison = {0};
    UNROLLED
    for (int i = 0; i < inputs; i++) {
        UNROLLED
        for (int j = 0; j < inputs; j++)
            line[j] = load(squares->sources[i * inputs + j] + source);
        UNROLLED
        for (int j = 0; j < outputs; j++)
            half[j][i] = row_times(matrix, back, j, line, inputs);
    }
    UNROLLED
    for (int j = 0; j < outputs; j++) {
        UNROLLED
        for (int i = 0; i < outputs; i++) {
            vector result = row_times(matrix, back, i, half[j], inputs);
            store(squares->targets[i * outputs + j] + target, result);
            if (back && side == BLOCK_SIDE)
                poison += result * 0;
        }
    }
    return poison;
}

INLINE bool transform_with(const float (*matrix)[PATCH_SIDE], const int side, const bool back,
                           square_series squares)
{
    vector poison = {0};
    for (int64_t i = 0; i < squares.count; i++)
        for (int64_t column = 0; column < squares.width; column += LANES)
            poison +=
                transform_vector(matrix, side, back, &squares, i * squares.source_step + column,
                                 i * squares.target_step + column);
    return fold_lanes(TN_METHOD_SUM, poison)[0] == 0;
}

static bool transform(transform_kind kind, const square_series *squares)
{
    switch (kind) {
    case FROM_PATCH:
        return transform_with(patch_matrix, PATCH_SIDE, false, *squares);
    case FROM_FILTER:
        return transform_with(filter_matrix, FILTER_SIDE, false, *squares);
    case FROM_BLOCK:
        return transform_with(block_matrix, BLOCK_SIDE, false, *squares);
    case TO_FILTER:
        return transform_with(filter_matrix, FILTER_SIDE, true, *squares);
    default:
        return transform_with(block_matrix, BLOCK_SIDE, true, *squares);
    }
}

/* Gives a vector that is 0 where all that it has stored is finite. */
INLINE vector mix_vector(const mixing *by, const float *const *sources, float *const *targets,
                         int64_t at, int64_t lanes, const int count)
{
    vector values[MOST_MIXED], total = {0};
    UNROLLED
    for (int i = 0; i < count; i++)
        values[i] = load(sources[i] + at);
    for (int64_t target = 0, end = by->targets; target < end; target++) {
        vector sum = by->factors[target][0] * values[0];
        UNROLLED
        for (int i = 1; i < count; i++)
            sum += by->factors[target][i] * values[i];
        store_part(targets[target] + at, sum, lanes);
        total += sum;
    }
    return choose(first_lanes(lanes), total * 0, (vector){0});
}

INLINE bool mix_sources(const mixing *by, const float *const *sources, float *const *targets,
                        int64_t width, const int count)
{
    vector spoilt = {0};
    int64_t at = 0;
    for (; at + LANES <= width; at += LANES)
        spoilt += mix_vector(by, sources, targets, at, LANES, count);
    if (at < width)
        spoilt += mix_vector(by, sources, targets, at, width - at, count);
    bool is_finite = true;
    for (int lane = 0; lane < LANES; lane++)
        is_finite &= spoilt[lane] == 0;
    return is_finite;
}

static bool mix_rows(const mixing *by, const float *const *sources, float *const *targets,
                     int64_t width)
{
    switch (by->sources) {
    case 3:
        return mix_sources(by, sources, targets, width, 3);
    case 4:
        return mix_sources(by, sources, targets, width, 4);
    case 5:
        return mix_sources(by, sources, targets, width, 5);
    case 6:
        return mix_sources(by, sources, targets, width, 6);
    case 7:
        return mix_sources(by, sources, targets, width, 7);
    default:
        return mix_sources(by, sources, targets, width, MOST_MIXED);
    }
}
