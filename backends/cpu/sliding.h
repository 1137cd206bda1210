/* The geometry of a sliding window, always over three axes. */
#pragma once

#include "matrix.h"

enum { SLIDING_AXES = 3 };

typedef struct sliding_axis {
    int64_t inputs, outputs, taps, stride, dilation, pad_before, pad_after;
} sliding_axis;

typedef struct interval {
    int64_t first, end;
} interval;

/* Which of the three an axis of an operand is. A window of two axes gets a third of size 1 between
 * them. */
static inline uint32_t sliding_index(uint32_t rank, uint32_t axis)
{
    return axis + 1 == rank ? SLIDING_AXES - 1 : axis - 2;
}

static inline void describe_sliding(sliding_axis *axes, const tn_window *window,
                                    const tn_operand *x, const tn_operand *y)
{
    axes[1] = (sliding_axis){1, 1, 1, 1, 1, 0, 0};
    for (uint32_t i = 0; i < window->rank; i++)
        axes[sliding_index(x->rank, 2 + i)] = (sliding_axis){
            x->shape[2 + i],     y->shape[2 + i],       window->extent[i],   window->stride[i],
            window->dilation[i], window->pad_before[i], window->pad_after[i]};
}

static inline int64_t input_position(const sliding_axis *axis, int64_t output, int64_t tap)
{
    return output * axis->stride + tap * axis->dilation - axis->pad_before;
}

/* From a window's first tap to its last, both included. */
static inline int64_t window_span(const sliding_axis *axis)
{
    return (axis->taps - 1) * axis->dilation + 1;
}

/* From the first window's first tap to the last one's last. */
static inline int64_t padded_size(const sliding_axis *axis)
{
    return (axis->outputs - 1) * axis->stride + window_span(axis);
}

/* The i below `count` for which origin + i * step lies in [0, limit). */
static inline interval steps_inside(int64_t origin, int64_t step, int64_t count, int64_t limit)
{
    int64_t end = origin < limit ? smaller(count, divide_up(limit - origin, step)) : 0;
    return (interval){origin < 0 ? smaller(end, divide_up(-origin, step)) : 0, end};
}

static inline int64_t input_count(const sliding_axis *axes)
{
    return axes[0].inputs * axes[1].inputs * axes[2].inputs;
}

static inline int64_t output_count(const sliding_axis *axes)
{
    return axes[0].outputs * axes[1].outputs * axes[2].outputs;
}

/* A weight as [taps and channels, filters]. */
static inline cpu_walk walk_weights(uint32_t rank)
{
    cpu_walk order = {rank, rank - 1, {2, 3, 4}};
    order.axes[rank - 2] = 1;
    order.axes[rank - 1] = 0;
    return order;
}

/* Whether every channel has one filter of its own. */
static inline bool is_depthwise(const tn_window *window, const tn_operand *weights)
{
    return window->groups > 1 && weights->shape[1] == 1 && weights->shape[0] == window->groups;
}
