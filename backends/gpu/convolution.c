/* Plans a convolution and its two gradients as products in which one factor is a tensor's patches.
 *
 * Groups are the product's batch. To that end images are seen as [N, groups, C, ...] and weights
 * as [groups, K, C, ...]. */
#include "fragments.h"
#include "planners.h"
#include "product.h"
#include "winograd.h"

#include <stdlib.h>

enum { IMAGE_AXIS = 0, GROUP_AXIS = 1, CHANNEL_AXIS = 2, FIRST_SPATIAL_AXIS = 3 };
enum { WEIGHT_GROUP_AXIS = 0, FILTER_AXIS = 1 };
/* This many f32 channels fill 32 bytes, the least that a GPU fetches from memory. */
enum { CHANNEL_RUN = 8 };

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
    bool channels_innermost = images->shape[CHANNEL_AXIS] > 1 && channel_step < pixel_step;
    return (gpu_factor){
        .operand = images,
        .batch = only(GROUP_AXIS),
        .outer = gpu_axes(outer),
        .depth = gpu_axes_by_stride(op, images, depth),
        .patches = {.window = op->window,
                    .positions = grid->shape + FIRST_SPATIAL_AXIS,
                    .transposed = op->kind == TN_OP_CONV_BACKPROP_INPUT,
                    .channels_innermost = channels_innermost,
                    .sums_positions = sums_positions,
                    .channel_run = channels_innermost ? images->shape[CHANNEL_AXIS] : 1},
    };
}

/* Weights usually have their taps innermost, and images their channels. Counting all channels under
 * one tap would then fetch every line of the weights once for each tap. Unless the weights will be
 * packed, the product therefore takes a few channels through all taps at a time. */
static void interleave_taps(gpu_builder *builder, const gpu_target *target, gpu_product *product)
{
    const tn_op *op = product->op;
    const tn_operand *weights = product->right.operand;
    gpu_patches *patches = &product->left.patches;
    int64_t rows = gpu_extent(product->result, product->rows), channels = patches->channel_run;
    int64_t depth = gpu_extent(weights, product->right.depth);
    double work = (double)tn_operand_elements(product->result) * (double)depth;
    if (channels <= 4 * CHANNEL_RUN || channels % CHANNEL_RUN != 0 || depth == channels ||
        gpu_step(weights, gpu_axes(spatial_mask(op))) != 1 ||
        gpu_pays_to_pack(target, product->result->shape[CHANNEL_AXIS], rows, work))
        return;
    uint8_t summed = op->kind == TN_OP_CONV ? CHANNEL_AXIS : FILTER_AXIS;
    patches->channel_run = CHANNEL_RUN;
    gpu_split_axis(builder, weights, summed, channels / CHANNEL_RUN);
    product->right.outer = only(summed == CHANNEL_AXIS ? FILTER_AXIS : CHANNEL_AXIS + 1);
    product->right.depth = gpu_axes(1u << summed | spatial_mask(op) << 1);
    product->right.depth.axes[product->right.depth.count++] = summed + 1;
}

static tn_status plan_as_product(gpu_builder *builder, const gpu_target *target, const tn_op *op)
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
                  .depth = taps_and(op, forward ? CHANNEL_AXIS : FILTER_AXIS, &patches.patches),
                  .is_filters = true},
        .result = result,
        .batch = only(GROUP_AXIS),
        .rows = pixels(op),
        .columns = only(CHANNEL_AXIS),
    };
    interleave_taps(builder, target, &product);
    return gpu_plan_product(builder, target, product);
}

/* In a transposed convolution of stride s, a result meets only every s-th tap, and the others would
 * multiply zeros. The results that meet the same taps are a phase, which is a convolution of stride
 * 1. Gives 1 where cutting into phases does not pay. */
static int64_t count_phases(const gpu_target *target, const tn_op *op)
{
    const gpu_product_tuning *tuning = target->tuning.product;
    const tn_operand *weights = op->inputs[1], *result = op->outputs[0];
    const tn_window *window = op->window;
    double phases = 1, depth = (double)tn_operand_elements(weights) / (double)result->shape[1];
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        if (window->dilation[axis] != 1 || window->pad_before[axis] < 0 ||
            result->shape[2 + axis] < window->stride[axis])
            return 1;
        phases *= (double)window->stride[axis];
    }
    double work = (double)tn_operand_elements(result) * depth;
    double least = gpu_has_matrices_for(target, result->type, op->precision)
                       ? tuning->cooperative_phase_least_work
                       : tuning->phase_least_work;
    bool pays = phases <= (double)tuning->most_phases &&
                work * (1 - 1 / phases) >= phases * least * target->compute_units;
    return op->kind == TN_OP_CONV_BACKPROP_INPUT && pays ? (int64_t)phases : 1;
}

static tn_status plan_phase(gpu_builder *builder, const gpu_target *target, const tn_op *whole,
                            int64_t phase)
{
    const tn_operand *images = whole->inputs[0], *weights = whole->inputs[1],
                     *result = whole->outputs[0];
    tn_window window = *whole->window;
    tn_op op = *whole;
    op.window = &window;
    bool meets_taps = true;
    for (uint32_t i = 0, axis = 2; i < window.rank; i++, axis++) {
        int64_t stride = window.stride[i], first = phase % stride,
                reach = first + window.pad_before[i];
        int64_t taps = gpu_divide_up(window.extent[i] - reach % stride, stride);
        phase /= stride;
        meets_taps &= taps > 0;
        window.stride[i] = 1;
        window.extent[i] = gpu_max(taps, 1);
        /* Without a tap, one that lies wholly in the padding gives the zeros. */
        window.pad_before[i] = taps > 0 ? reach / stride : images->shape[axis];
        gpu_slice_axis(builder, weights, axis, taps > 0 ? reach % stride : 0, window.extent[i],
                       stride);
        gpu_slice_axis(builder, result, axis, first,
                       gpu_divide_up(result->shape[axis] - first, stride), stride);
    }
    if (!meets_taps) { /* and one channel of each group is enough for that */
        gpu_slice_axis(builder, images, 1, 0, window.groups, 1);
        gpu_slice_axis(builder, weights, 0, 0, window.groups, weights->shape[0] / window.groups);
    }
    return plan_as_product(builder, target, &op);
}

tn_status gpu_plan_convolution(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    if (gpu_suits_winograd(target, op))
        return gpu_plan_winograd(builder, target, op);
    int64_t phases = count_phases(target, op);
    if (phases == 1)
        return plan_as_product(builder, target, op);
    for (int64_t phase = 0; phase < phases; phase++) {
        GPU_TRY(plan_phase(builder, target, op, phase));
        gpu_next_part(builder);
    }
    gpu_prefix_name(builder, "phases");
    return TN_OK;
}

tn_status gpu_plan_convolution_weights(gpu_builder *builder, const gpu_target *target,
                                       const tn_op *op)
{
    if (gpu_suits_winograd(target, op))
        return gpu_plan_winograd(builder, target, op);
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
