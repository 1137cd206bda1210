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

/* Weights lie with their taps innermost, which suits neither index of the product. When many tiles
 * read them, it pays to copy them first so that the outer index is innermost. */
static tn_status pack_weights(gpu_builder *builder, const gpu_target *target, gpu_factor *weights,
                              int64_t uses)
{
    const tn_operand *given = weights->operand;
    gpu_view view = gpu_factor_view(weights, gpu_runs_along_depth(weights));
    int64_t shape[] = {gpu_extent(given, weights->batch), gpu_extent(given, weights->depth),
                       gpu_extent(given, weights->outer)};
    double work = (double)uses * (double)tn_operand_elements(given);
    if (gpu_has_vectors(given, &view) || shape[2] < 16 || work < 0x1p21 * target->compute_units)
        return TN_OK;

    const tn_operand *packed = gpu_scratch(builder, given->type, 3, shape);
    gpu_factor factor = {.operand = packed, .batch = only(0), .outer = only(2), .depth = only(1)};
    gpu_view packed_view = gpu_factor_view(&factor, false);
    uint32_t group_size = gpu_group_size(target, 256);
    gpu_begin(builder, "pack", group_size, gpu_divide_up(tn_operand_elements(packed), group_size));
    gpu_define(builder, "COUNT", tn_operand_elements(packed));
    gpu_define(builder, "DEPTH", shape[1]);
    gpu_define(builder, "EXTENT", shape[2]);
    gpu_reader(builder, "given", given, &view);
    gpu_writer(builder, "packed", packed, &packed_view);
    gpu_include(builder, "pack.kernel");
    *weights = factor;
    return gpu_end(builder);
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
    GPU_TRY(pack_weights(builder, target, &product.right, gpu_extent(result, product.rows)));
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
