/* Normalisation over any axes, and its gradient. */
#include "graph/build.h"

#include <math.h>

/* The outputs of TN_OP_NORM and of TN_OP_NORM_BACKPROP, which have the same types and shapes. */
enum { NORMALIZED, MEAN, VARIANCE, NORM_OUTPUTS };
enum { DX, SUM_DY, SUM_DY_Y };

static void add_norm_op(op_draft draft, const tn_node *inputs, size_t count, tn_node *results)
{
    tn_node x = inputs[0];
    tn_type wide = tn_type_widen(x->type);
    tn_shape small = shape_reduced(x->shape, draft.op.attributes.axes);
    draft.op.attributes.output_count = NORM_OUTPUTS;
    draft.types = (const tn_type[]){x->type, wide, wide};
    draft.shapes = (const tn_shape[]){x->shape, small, small};
    node_add_op(x->graph, &draft, inputs, count, results);
}

/* The same op once more, for its two small results. */
static void add_statistics_op(tn_node node, tn_node *results)
{
    op_draft draft = {.op = {.attributes = node->as.op->attributes, .expand = node->as.op->expand}};
    add_norm_op(draft, node->inputs, node->input_count, results);
    if (!graph_failed(node->graph))
        results[MEAN]->inputs[0]->as.op->results[NORMALIZED] = NULL;
}

static tn_node apply_statistics(tn_node norm, tn_node mean, tn_node variance)
{
    tn_node scale = tn_rsqrt(plus(variance, norm->as.op->attributes.epsilon));
    return tn_multiply(tn_subtract(widen(norm->inputs[0]), mean), scale);
}

tn_node normalize_again(tn_node y)
{
    tn_node result = under_reshapes(y), norm = primitive_behind(result, TN_OP_NORM);
    if (!norm || result->as.output != NORMALIZED)
        return y;
    const tn_node *results = norm->as.op->results;
    return tn_reshape(tn_cast(apply_statistics(norm, results[MEAN], results[VARIANCE]), y->type),
                      y->shape);
}

static void finish_norm(tn_node node, tn_node mean, tn_node variance, tn_node *results)
{
    deliver_result(node, results, NORMALIZED, apply_statistics(node, mean, variance));
    deliver_result(node, results, MEAN, mean);
    deliver_result(node, results, VARIANCE, variance);
}

static void expand_norm(tn_node node, tn_node *results)
{
    const tn_op *op = &node->as.op->attributes;
    tn_node x = widen(node->inputs[0]), mean = reduce_axes(x, TN_METHOD_MEAN, op->axes);
    if (op->method == TN_METHOD_RMS)
        mean = zeros_like(mean);
    tn_node variance = reduce_axes(tn_square(tn_subtract(x, mean)), TN_METHOD_MEAN, op->axes);
    finish_norm(node, mean, variance, results);
}

static void split_norm(tn_node node, tn_node *results)
{
    tn_node statistics[NORM_OUTPUTS];
    add_statistics_op(node, statistics);
    finish_norm(node, statistics[MEAN], statistics[VARIANCE], results);
}

/* What a TN_OP_NORM_BACKPROP makes the normalised values from: (x - mean) * scale. */
static tn_node centred_input(tn_node backprop)
{
    return tn_subtract(widen(backprop->inputs[0]), backprop->inputs[2]);
}

static tn_node inverse_deviation(tn_node backprop)
{
    return tn_rsqrt(plus(backprop->inputs[3], backprop->as.op->attributes.epsilon));
}

static void finish_norm_backprop(tn_node node, tn_node sum_dy, tn_node sum_dy_y, tn_node *results)
{
    const tn_op *op = &node->as.op->attributes;
    double share = 1 / (double)shape_reduced_count(node->inputs[0]->shape, op->axes);
    tn_node scale = inverse_deviation(node), slope = tn_multiply(times(sum_dy_y, share), scale);
    tn_node dx = tn_subtract(widen(node->inputs[1]), tn_multiply(centred_input(node), slope));
    if (op->method == TN_METHOD_STANDARD)
        dx = tn_subtract(dx, times(sum_dy, share));
    deliver_result(node, results, DX, tn_multiply(dx, scale));
    deliver_result(node, results, SUM_DY, sum_dy);
    deliver_result(node, results, SUM_DY_Y, sum_dy_y);
}

static void expand_norm_backprop(tn_node node, tn_node *results)
{
    uint32_t axes = node->as.op->attributes.axes;
    tn_node dy = widen(node->inputs[1]),
            y = tn_multiply(centred_input(node), inverse_deviation(node));
    finish_norm_backprop(node, reduce_axes(dy, TN_METHOD_SUM, axes),
                         reduce_axes(tn_multiply(dy, y), TN_METHOD_SUM, axes), results);
}

static void split_norm_backprop(tn_node node, tn_node *results)
{
    tn_node sums[NORM_OUTPUTS];
    add_statistics_op(node, sums);
    finish_norm_backprop(node, sums[SUM_DY], sums[SUM_DY_Y], results);
}

static void add_backprop(tn_node norm, tn_node dy, tn_node *results)
{
    const tn_node *forward = norm->as.op->results;
    op_draft draft = {.op = {.attributes = norm->as.op->attributes,
                             .expand = expand_norm_backprop,
                             .split = split_norm_backprop},
                      .gradient = gradient_by_parts};
    draft.op.attributes.kind = TN_OP_NORM_BACKPROP;
    add_norm_op(draft, NODES(norm->inputs[0], dy, forward[MEAN], forward[VARIANCE]), results);
}

static void norm_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)wanted;
    const tn_op *op = &node->as.op->attributes;
    tn_node x = node->inputs[0], results[NORM_OUTPUTS] = {zeros_like(x)};
    if (dy[NORMALIZED])
        add_backprop(node, dy[NORMALIZED], results);
    double share = 1 / (double)shape_reduced_count(x->shape, op->axes);
    tn_node dx = results[DX];
    if (dy[MEAN] && op->method == TN_METHOD_STANDARD)
        dx = tn_add(dx, tn_cast(times(dy[MEAN], share), x->type));
    if (dy[VARIANCE]) {
        tn_node centred = tn_subtract(widen(x), node->as.op->results[MEAN]);
        dx = tn_add(dx, tn_cast(tn_multiply(centred, times(dy[VARIANCE], 2 * share)), x->type));
    }
    gradients[0] = dx;
}

/* The inputs of the node that holds a batch norm's gradient. */
enum { VALUE, X, SCALE, SHIFT, ITS_MEAN };

/* Where scale and shift are constant along the axes, the sums that the gradient by x needs are also
 * their gradients, so one op gives all three. */
static void channel_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                             tn_node *gradients)
{
    (void)wanted;
    tn_node results[NORM_OUTPUTS];
    add_backprop(node->inputs[ITS_MEAN]->inputs[0], dy[0], results);
    gradients[X] = tn_cast(tn_multiply(results[DX], node->inputs[SCALE]), node->type);
    gradients[SCALE] = tn_cast(results[SUM_DY_Y], node->inputs[SCALE]->type);
    gradients[SHIFT] = tn_cast(results[SUM_DY], node->inputs[SHIFT]->type);
}

static bool broadcasts_to(tn_node node, tn_shape shape)
{
    tn_shape joint = shape;
    return broadcast_shapes(&joint, node->shape) == TN_OK && tn_shape_equal(joint, shape);
}

static tn_node normalize(tn_node x, tn_op op, tn_shape axes, tn_node scale, tn_node shift,
                         tn_node *results)
{
    BEGIN_OP_WITH_OPTIONAL("normalize", 1, x, scale, shift);
    OP_TRY(check_types(FLOATS,
                       NODES(x, convert_float(scale, x->type), convert_float(shift, x->type))));
    OP_TRY(resolve_axes(x->shape.rank, axes, &op.axes));
    OP_REQUIRE(op.method == TN_METHOD_STANDARD || op.method == TN_METHOD_RMS,
               "%d is no method of a normalisation", op.method);
    OP_REQUIRE(op.epsilon >= 0, "epsilon must not be negative");
    scale = scale ? scale : tn_scalar(x, 1);
    shift = shift ? shift : tn_scalar(x, 0);
    OP_REQUIRE(broadcasts_to(scale, x->shape) && broadcasts_to(shift, x->shape),
               "the scale and the shift must broadcast to x");
    tn_shape small = shape_reduced(x->shape, op.axes);
    if (is_empty(x)) {
        results[MEAN] = results[VARIANCE] = tn_fill(x->graph, tn_type_widen(x->type), small, NAN);
        return x;
    }
    op_draft draft = {.op = {.attributes = op, .expand = expand_norm, .split = split_norm},
                      .gradient = norm_gradient};
    add_norm_op(draft, &x, 1, results);
    tn_node y = tn_add(tn_multiply(results[NORMALIZED], scale), shift);
    y = convert_float(y, x->type);
    if (!broadcasts_to(scale, small) || !broadcasts_to(shift, small))
        return y;
    return with_gradient(channel_gradient, NODES(y, x, tn_broadcast(scale, small),
                                                 tn_broadcast(shift, small), results[MEAN]));
}

/* Whether the statistics are taken over the batch, for each channel. */
static bool is_batch_norm(tn_node x, tn_shape axes)
{
    uint32_t mask;
    return x && x->shape.rank > 1 && resolve_axes(x->shape.rank, axes, &mask) == TN_OK &&
           mask & 1 && axes.rank < x->shape.rank;
}

tn_node tn_normalize(tn_node x, tn_node scale, tn_node shift, tn_method method, tn_shape axes,
                     double epsilon, tn_node statistics[2])
{
    x = is_batch_norm(x, axes) ? x : autocast_widen(x);
    tn_op op = {.kind = TN_OP_NORM, .method = method, .epsilon = (float)epsilon};
    tn_node results[NORM_OUTPUTS] = {NULL}, y = normalize(x, op, axes, scale, shift, results);
    for (int i = 0; statistics && i < 2; i++)
        statistics[i] = graph_failed(y->graph) ? y : results[MEAN + i];
    return y;
}

/* x * a + b, where a and b are as small as the statistics and change only when those do. */
tn_node tn_normalize_channels(tn_node x, tn_node mean, tn_node variance, tn_node scale,
                              tn_node shift, double epsilon)
{
    BEGIN_OP_WITH_OPTIONAL("normalize_channels", 3, x, mean, variance, scale, shift);
    OP_TRY(check_types(FLOATS, &x, 1));
    OP_REQUIRE(x->shape.rank >= 2, "x must be [N, C, ...]");
    const tn_node given[] = {mean, variance, scale, shift};
    for (size_t i = 0; i < COUNT_OF(given); i++) {
        OP_TRY(check_types(FLOATS, &given[i], 1));
        OP_TRY(
            check_shape_of("what it has for each channel", given[i], TN_SHAPE(x->shape.sizes[1])));
    }
    tn_node wide = widen(x), a = tn_rsqrt(plus(tn_cast(variance, wide->type), epsilon));
    if (scale)
        a = tn_multiply(a, tn_cast(scale, wide->type));
    tn_node b = tn_subtract(shift ? tn_cast(shift, wide->type) : tn_scalar(wide, 0),
                            tn_multiply(tn_cast(mean, wide->type), a));
    int64_t rank = x->shape.rank;
    return tn_cast(tn_add(tn_multiply(wide, per_channel(a, rank)), per_channel(b, rank)), x->type);
}
