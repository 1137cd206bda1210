/* Plans large 3x3 convolutions and their gradients by Winograd's F(4x4, 3x3). Both factors are
 * transformed into 36 matrices, a batched product multiplies those with a quarter of the
 * arithmetic, and a last transform gives the result. */
#include "winograd.h"
#include "lanes.h"
#include "product.h"

enum { FILTER = 3, BLOCK = 4, PATCH = 6, POINTS = PATCH * PATCH }; /* sides of squares */
enum { MOST_SCRATCH_BYTES = 512 << 20 };

/* A tensor [images, channels, height, width] cut into squares that start BLOCK apart. Filters are
 * images of one square. */
typedef struct squares {
    const tn_operand *tensor;
    int64_t side, down, across, pad_top, pad_left;
} squares;

static squares blocks_of(const tn_operand *images)
{
    return (squares){.tensor = images,
                     .side = BLOCK,
                     .down = gpu_divide_up(images->shape[2], BLOCK),
                     .across = gpu_divide_up(images->shape[3], BLOCK)};
}

static squares filters_of(const tn_operand *weights)
{
    return (squares){.tensor = weights, .side = FILTER, .down = 1, .across = 1};
}

/* The patches of the op's first input, one for each of the blocks. */
static squares patches_under(const tn_op *op, squares blocks)
{
    const int64_t *pads = op->window->pad_before;
    bool flipped = op->kind == TN_OP_CONV_BACKPROP_INPUT;
    return (squares){.tensor = op->inputs[0],
                     .side = PATCH,
                     .down = blocks.down,
                     .across = blocks.across,
                     .pad_top = flipped ? FILTER - 1 - pads[0] : pads[0],
                     .pad_left = flipped ? FILTER - 1 - pads[1] : pads[1]};
}

static int64_t count_of(squares cut)
{
    return cut.tensor->shape[0] * cut.down * cut.across;
}

/* ---- The choice ----------------------------------------------------------------------------- */

static const tn_operand *blocked_operand(const tn_op *op)
{
    return op->kind == TN_OP_CONV_BACKPROP_WEIGHTS ? op->inputs[1] : op->outputs[0];
}

static bool has_plain_window(const tn_window *window)
{
    bool plain = window->rank == 2 && window->groups == 1;
    for (uint32_t axis = 0; plain && axis < 2; axis++)
        plain = window->extent[axis] == FILTER && window->stride[axis] == 1 &&
                window->dilation[axis] == 1;
    return plain;
}

bool gpu_suits_winograd(const gpu_target *target, const tn_op *op)
{
    const tn_operand *source = op->inputs[0], *blocked = blocked_operand(op);
    bool is_rounded = source->type != TN_F32 || op->precision == TN_PRECISION_HALF;
    if (!target->tuning.uses_winograd || !has_plain_window(op->window) || source->type == TN_F64 ||
        source->strides[1] != 1 || (is_rounded && target->matrices.kind != TN_GPU_MATRICES_NONE))
        return false;
    double depth = (double)source->shape[1], width = (double)blocked->shape[1];
    double blocks = (double)count_of(blocks_of(blocked));
    double points = POINTS * (blocks * (depth + width) + depth * width);
    /* The longest loop is the one that recomputes a block directly if it is not finite. */
    double loops = BLOCK * BLOCK * FILTER * FILTER * (depth + 4);
    if (points * sizeof(float) > MOST_SCRATCH_BYTES ||
        (target->max_loop_iterations && loops >= target->max_loop_iterations))
        return false;
    /* The cost is in multiply-adds. Its terms are the product, which is slowed by its short sums,
     * writing and reading the transformed points, and starting two more dispatches. */
    double cost = 1.3 * POINTS * blocks * depth * width + 32 * points + 1e6 * target->compute_units;
    return cost < FILTER * FILTER * depth * (double)tn_operand_elements(blocked);
}

/* ---- The dispatches ------------------------------------------------------------------------- */

static const tn_operand *points_of(gpu_builder *builder, squares cut)
{
    int64_t shape[] = {POINTS, count_of(cut), cut.tensor->shape[1]};
    return gpu_scratch(builder, TN_F32, 3, shape);
}

static void begin_transform(gpu_builder *builder, const gpu_target *target, const char *name,
                            squares cut)
{
    const int64_t *shape = cut.tensor->shape;
    gpu_begin_lanes(builder, target, name, TN_F32, count_of(cut) * shape[1], 1);
    gpu_define(builder, "SQUARE", cut.side);
    gpu_define_size(builder, "SQUARES_DOWN", cut.down);
    gpu_define_size(builder, "SQUARES_ACROSS", cut.across);
    gpu_define(builder, "PAD_TOP", cut.pad_top);
    gpu_define(builder, "PAD_LEFT", cut.pad_left);
    gpu_define_size(builder, "CHANNELS", shape[1]);
    gpu_define_size(builder, "HEIGHT", shape[2]);
    gpu_define_size(builder, "WIDTH", shape[3]);
    gpu_include(builder, "winograd.kernel");
}

/* Gives the points as a factor whose k is the squares if `sums_squares`, and else the channels. */
static gpu_factor plan_to_points(gpu_builder *builder, const gpu_target *target, squares cut,
                                 bool sums_squares)
{
    const tn_operand *points = points_of(builder, cut);
    gpu_view tensor_view = gpu_scalar_view(4), points_view = gpu_scalar_view(3);
    begin_transform(builder, target, "winograd_to_points", cut);
    /* The patches are transformed first, and the other factor need not wait for them. */
    if (cut.side != PATCH)
        gpu_independent(builder);
    gpu_reader(builder, "tensor", cut.tensor, &tensor_view);
    gpu_writer(builder, "points", points, &points_view);
    gpu_include(builder, "winograd_to_points.kernel");
    gpu_end(builder);
    return (gpu_factor){.operand = points,
                        .batch = gpu_axes(1),
                        .outer = gpu_axes(sums_squares ? 4 : 2),
                        .depth = gpu_axes(sums_squares ? 2 : 4)};
}

/* Multiplies the factors, and begins the dispatch that turns their product into `cut`. */
static void begin_result(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                         gpu_factor left, gpu_factor right, squares cut)
{
    tn_op exact = *op;
    exact.precision = TN_PRECISION_FULL;
    const tn_operand *points = points_of(builder, cut);
    gpu_plan_product(builder, target,
                     (gpu_product){.op = &exact,
                                   .left = left,
                                   .right = right,
                                   .result = points,
                                   .batch = gpu_axes(1),
                                   .rows = gpu_axes(2),
                                   .columns = gpu_axes(4)});
    gpu_prefix_name(builder, "Winograd");

    gpu_view tensor_view = gpu_scalar_view(4), points_view = gpu_scalar_view(3);
    begin_transform(builder, target, "winograd_from_points", cut);
    gpu_reader(builder, "points", points, &points_view);
    gpu_writer(builder, "tensor", cut.tensor, &tensor_view);
}

/* The weights as [channels summed, channels of the result, 3, 3]. The input's gradient is a
 * convolution with the filters flipped. */
static const tn_operand *filters_to_apply(gpu_builder *builder, const tn_op *op)
{
    const tn_operand *weights = op->inputs[1];
    tn_operand *filters = gpu_alias(builder, weights);
    for (uint32_t axis = 0; axis < 2; axis++) {
        if (op->kind == TN_OP_CONV) {
            filters->shape[axis] = weights->shape[1 - axis];
            filters->strides[axis] = weights->strides[1 - axis];
        } else {
            filters->offset += (FILTER - 1) * weights->strides[2 + axis];
            filters->strides[2 + axis] = -weights->strides[2 + axis];
        }
    }
    return filters;
}

tn_status gpu_plan_winograd(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    bool for_weights = op->kind == TN_OP_CONV_BACKPROP_WEIGHTS;
    squares blocks = blocks_of(blocked_operand(op)), patches = patches_under(op, blocks);
    gpu_factor source = plan_to_points(builder, target, patches, for_weights);
    if (for_weights) {
        gpu_factor gradient = plan_to_points(builder, target, blocks, true);
        begin_result(builder, target, op, gradient, source, filters_of(op->outputs[0]));
    } else {
        const tn_operand *filters = filters_to_apply(builder, op);
        gpu_factor weights = plan_to_points(builder, target, filters_of(filters), true);
        gpu_view view = gpu_scalar_view(4);
        begin_result(builder, target, op, source, weights, blocks);
        gpu_work(builder, (double)tn_operand_elements(blocks.tensor) * FILTER * FILTER *
                              (double)filters->shape[0]);
        gpu_define_size(builder, "DEPTH", filters->shape[0]);
        gpu_define_size(builder, "SOURCE_HEIGHT", patches.tensor->shape[2]);
        gpu_define_size(builder, "SOURCE_WIDTH", patches.tensor->shape[3]);
        gpu_define(builder, "SOURCE_PAD_TOP", patches.pad_top);
        gpu_define(builder, "SOURCE_PAD_LEFT", patches.pad_left);
        gpu_reader(builder, "source", patches.tensor, &view);
        gpu_reader(builder, "filters", filters, &view);
    }
    gpu_include(builder, "winograd_from_points.kernel");
    return gpu_end(builder);
}
