/* Plans a convolution and its two gradients as products in which one factor is a tensor's patches.
 *
 * Groups are the product's batch. To that end images are seen as [N, groups, C, ...] and weights
 * as [groups, K, C, ...]. */
#include "planners.h"
#include "product.h"

#include <stdlib.h>

enum { IMAGE_AXIS = 0, GROUP_AXIS = 1, CHANNEL_AXIS = 2, FIRST_SPATIAL_AXIS = 3 };
enum { WEIGHT_GROUP_AXIS = 0, FILTER_AXIS = 1 };

static gpu_coordinate only(uint32_t axis)
{
    return gpu_axes(1u << axis);
}

static uint32_t spatial_mask(const tn_op *op)
{
    return ((1u << op->window->rank) - 1) << FIRST_SPATIAL_AXIS;
}

static gpu_coordinate pixels(const tn_op *op)
{
    return gpu_axes(1u << IMAGE_AXIS | spatial_mask(op));
}

/* The weights' taps and one of their channel axes, in the order in which the patches count them. */
static gpu_coordinate taps_and(const tn_op *op, uint8_t axis, const gpu_patches *patches)
{
    if (!patches->channels_innermost)
        return gpu_axes(1u << axis | spatial_mask(op));
    gpu_coordinate coordinate = gpu_axes(spatial_mask(op));
    coordinate.axes[coordinate.count++] = axis;
    return coordinate;
}

/* The patches of `images`, one for each pixel of `grid`. */
static gpu_factor patches_of(const tn_op *op, const tn_operand *images, const tn_operand *grid)
{
    bool sums_positions = op->kind == TN_OP_CONV_BACKPROP_WEIGHTS;
    uint32_t outer = 1u << (sums_positions ? CHANNEL_AXIS : IMAGE_AXIS);
    uint32_t depth = (1u << IMAGE_AXIS | 1u << CHANNEL_AXIS | spatial_mask(op)) & ~outer;
    int64_t pixel_step = llabs(gpu_step(images, pixels(op)));
    int64_t channel_step = llabs(images->strides[CHANNEL_AXIS]);
    return (gpu_factor){
        .operand = images,
        .batch = only(GROUP_AXIS),
        .outer = gpu_axes(outer),
        .depth = gpu_axes_by_stride(op, images, depth),
        .patches = {.window = op->window,
                    .positions = grid->shape + FIRST_SPATIAL_AXIS,
                    .transposed = op->kind == TN_OP_CONV_BACKPROP_INPUT,
                    .channels_innermost =
                        images->shape[CHANNEL_AXIS] > 1 && channel_step < pixel_step,
                    .sums_positions = sums_positions},
    };
}

tn_status gpu_plan_convolution(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *images = op->inputs[0], *weights = op->inputs[1], *result = op->outputs[0];
    gpu_split_axis(builder, images, 1, op->window->groups);
    gpu_split_axis(builder, weights, 0, op->window->groups);
    gpu_split_axis(builder, result, 1, op->window->groups);

    bool forward = op->kind == TN_OP_CONV;
    gpu_factor patches = patches_of(op, images, result);
    gpu_product product = {
        .op = op,
        .left = patches,
        .right = {.operand = weights,
                  .batch = only(WEIGHT_GROUP_AXIS),
                  .outer = only(forward ? FILTER_AXIS : CHANNEL_AXIS),
                  .depth = taps_and(op, forward ? CHANNEL_AXIS : FILTER_AXIS, &patches.patches)},
        .result = result,
        .batch = only(GROUP_AXIS),
        .rows = pixels(op),
        .columns = only(CHANNEL_AXIS),
    };
    return gpu_plan_product(builder, target, product);
}

tn_status gpu_plan_convolution_weights(gpu_builder *builder, const gpu_target *target,
                                       const tn_op *op)
{
    const tn_operand *images = op->inputs[0], *gradient = op->inputs[1], *result = op->outputs[0];
    gpu_split_axis(builder, images, 1, op->window->groups);
    gpu_split_axis(builder, gradient, 1, op->window->groups);
    gpu_split_axis(builder, result, 0, op->window->groups);

    gpu_factor patches = patches_of(op, images, gradient);
    gpu_product product = {
        .op = op,
        .left = {.operand = gradient,
                 .batch = only(GROUP_AXIS),
                 .outer = only(CHANNEL_AXIS),
                 .depth = pixels(op)},
        .right = patches,
        .result = result,
        .batch = only(WEIGHT_GROUP_AXIS),
        .rows = only(FILTER_AXIS),
        .columns = taps_and(op, CHANNEL_AXIS, &patches.patches),
    };
    return gpu_plan_product(builder, target, product);
}
