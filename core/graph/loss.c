/* Softmax and the losses. */
#include "graph/build.h"

enum { ALONG_ROWS = 1 << 1 }; /* the mask of axis 1 */

static tn_node as_rows(tn_node x)
{
    return tn_reshape(x, TN_SHAPE(shape_span(x->shape, 0, x->shape.rank - 1), last_size(x)));
}

static tn_node below_maximum(tn_node x, uint32_t axes)
{
    return tn_subtract(x, reduce_axes(x, TN_METHOD_MAX, axes));
}

static void expand_softmax(tn_node node, tn_node *results)
{
    tn_node weights = tn_exp(below_maximum(widen(node->inputs[0]), ALONG_ROWS));
    deliver_result(node, results, 0,
                   tn_divide(weights, reduce_axes(weights, TN_METHOD_SUM, ALONG_ROWS)));
}

static void softmax_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                             tn_node *gradients)
{
    (void)wanted;
    tn_node y = widen(node->as.op->results[0]), wide = widen(dy[0]);
    tn_node expected = reduce_axes(tn_multiply(wide, y), TN_METHOD_SUM, ALONG_ROWS);
    gradients[0] = tn_cast(tn_multiply(y, tn_subtract(wide, expected)), dy[0]->type);
}

tn_node tn_softmax(tn_node x, int axis)
{
    x = autocast_widen(x);
    BEGIN_OP("softmax", x);
    OP_TRY(check_types(FLOATS, &x, 1));
    OP_TRY(resolve_axis(x->shape.rank, &axis));
    if (is_empty(x))
        return x;
    tn_node turned = tn_transpose(x, axis, -1), rows = as_rows(turned);
    op_draft draft = {.op = {.attributes.kind = TN_OP_SOFTMAX, .expand = expand_softmax},
                      .gradient = softmax_gradient};
    tn_node y = node_add_single(draft, x->type, rows->shape, &rows, 1);
    return tn_transpose(tn_reshape(y, turned->shape), axis, -1);
}

static tn_node log_softmax_derivative(derivative_at at)
{
    tn_node total = reduce_axes(at.dy, TN_METHOD_SUM, (uint32_t)at.constants[0]);
    return tn_subtract(at.dy, tn_multiply(tn_exp(at.y), total));
}

tn_node tn_log_softmax(tn_node x, int axis)
{
    x = autocast_widen(x);
    BEGIN_OP("log_softmax", x);
    OP_TRY(check_types(FLOATS, &x, 1));
    OP_TRY(resolve_axis(x->shape.rank, &axis));
    uint32_t axes = 1U << axis;
    tn_node shifted = below_maximum(widen(x), axes);
    tn_node y = tn_subtract(shifted, tn_log(reduce_axes(tn_exp(shifted), TN_METHOD_SUM, axes)));
    return with_derivative(y, x, log_softmax_derivative, (const double[2]){axes});
}

/* The outputs of TN_OP_SOFTMAX_CROSSENTROPY. */
enum { LOSS, LOGITS_GRADIENT };

/* Only the softmax needs a plugin's op. The largest probability is at least 1 / N, so its logarithm
 * gives the logarithms of the others even where those have underflowed. */
static void expand_softmax_crossentropy(tn_node node, tn_node *results)
{
    tn_node x = widen(node->inputs[0]), t = node->inputs[1], p = tn_softmax(x, 1);
    tn_shape column = TN_SHAPE(x->shape.sizes[0], 1);
    tn_node surprise = tn_negate(
        tn_add(below_maximum(x, ALONG_ROWS), tn_log(reduce_axes(p, TN_METHOD_MAX, ALONG_ROWS))));
    tn_node loss, total;
    if (tn_type_is_float(t->type)) {
        t = widen(t);
        total = reduce_axes(t, TN_METHOD_SUM, ALONG_ROWS);
        loss = reduce_axes(zero_where(equals(t, 0), tn_multiply(t, surprise)), TN_METHOD_SUM,
                           ALONG_ROWS);
    } else {
        /* A lookup in ones gives 0 for a bad label, and reports it. */
        tn_node ones = tn_fill(x->graph, x->type, TN_SHAPE(last_size(x)), 1);
        total = tn_reshape(tn_gather(ones, t, 0), column);
        t = tn_one_hot(t, x->type, last_size(x));
        loss = reduce_axes(zero_where(equals(t, 0), surprise), TN_METHOD_SUM, ALONG_ROWS);
        double smoothing = node->as.op->attributes.epsilon;
        if (smoothing != 0) {
            tn_node of_all = reduce_axes(surprise, TN_METHOD_MEAN, ALONG_ROWS);
            loss = tn_add(times(loss, 1 - smoothing), times(of_all, smoothing));
            t = tn_add(times(t, 1 - smoothing), times(total, smoothing / (double)last_size(x)));
        }
        loss = tn_multiply(loss, total);
    }
    tn_node dx = tn_subtract(tn_multiply(p, total), t);
    if (node->inputs[2])
        dx = tn_multiply(dx, tn_reshape(widen(node->inputs[2]), column));
    deliver_result(node, results, LOSS, tn_reshape(loss, TN_SHAPE(column.sizes[0])));
    deliver_result(node, results, LOGITS_GRADIENT, dx);
}

typedef struct loss_form {
    tn_type type; /* of the loss and the scale */
    float smoothing;
} loss_form;

static tn_node add_softmax_crossentropy(tn_node x, tn_node t, tn_node scale, loss_form form,
                                        int output, node_gradient_fn *gradient)
{
    op_draft draft = {
        .op = {.attributes = {.kind = TN_OP_SOFTMAX_CROSSENTROPY,
                              .output_count = 2,
                              .epsilon = form.smoothing},
               .expand = expand_softmax_crossentropy},
        .gradient = gradient,
        .types = (const tn_type[]){form.type, x->type},
        .shapes = (const tn_shape[]){TN_SHAPE(x->shape.sizes[0]), x->shape},
    };
    tn_node results[2];
    node_add_op(x->graph, &draft, NODES(x, t, scale), results);
    return results[output];
}

static void softmax_crossentropy_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                                          tn_node *gradients)
{
    tn_node x = node->inputs[0], scale = dy[LOSS];
    loss_form form = {scale->type, node->as.op->attributes.epsilon};
    if (wanted[0])
        gradients[0] =
            add_softmax_crossentropy(x, node->inputs[1], is_filled_with(scale, 1) ? NULL : scale,
                                     form, LOGITS_GRADIENT, NULL);
    if (!wanted[1])
        return;
    tn_node column = tn_reshape(tn_negate(scale), TN_SHAPE(x->shape.sizes[0], 1));
    gradients[1] = tn_cast(tn_multiply(tn_log_softmax(tn_cast(x, form.type), 1), column), x->type);
}

static tn_shape without_classes(tn_node logits)
{
    tn_shape shape = logits->shape;
    shape.rank--;
    return shape;
}

static tn_status check_targets(tn_node logits, tn_node targets)
{
    bool is_dense = tn_type_is_float(targets->type);
    TN_TRY(
        check_types(FLOATS, NODES(logits, is_dense ? convert_float(targets, logits->type) : NULL)));
    REQUIRE(logits->shape.rank > 0, "the logits need an axis of classes");
    if (is_dense)
        return check_shape_of("the targets", targets, logits->shape);
    TN_TRY(check_types(INDICES, &targets, 1));
    TN_TRY(check_shape_of("the labels", targets, without_classes(logits)));
    REQUIRE(last_size(logits) > 0 || is_empty(targets),
            "there are no classes for the labels to name");
    return TN_OK;
}

static tn_node row_losses(tn_node logits, tn_node targets, loss_form form)
{
    BEGIN_OP("softmax_crossentropy", logits, targets);
    tn_shape shape = without_classes(logits);
    if (is_empty(logits))
        return tn_fill(scope.graph, form.type, shape, 0);
    targets =
        tn_type_is_float(targets->type) ? as_rows(targets) : tn_reshape(targets, TN_SHAPE(-1));
    return tn_reshape(add_softmax_crossentropy(as_rows(logits), targets, NULL, form, LOSS,
                                               softmax_crossentropy_gradient),
                      shape);
}

static tn_node equals_label(tn_node labels, int64_t label)
{
    int32_t narrow = (int32_t)label;
    if (labels->type == TN_I32 && narrow != label)
        return tn_fill(labels->graph, TN_BOOL, labels->shape, 0);
    const void *data = labels->type == TN_I32 ? (const void *)&narrow : &label;
    return tn_equal(labels, tn_constant(labels->graph, labels->type, TN_SCALAR, data));
}

/* Dense targets are smoothed before the op, and in the wide type, as their shares may be tiny. */
static tn_node dense_losses(tn_node logits, tn_node targets, double smoothing)
{
    tn_type wide = tn_type_widen(logits->type);
    if (smoothing != 0 || targets->type != logits->type) {
        logits = widen(logits);
        targets = tn_cast(targets, wide);
    }
    if (smoothing != 0 && !is_empty(logits))
        targets = plus(times(targets, 1 - smoothing), smoothing / (double)last_size(logits));
    return row_losses(logits, targets, (loss_form){.type = wide});
}

tn_node tn_softmax_crossentropy(tn_node logits, tn_node targets)
{
    BEGIN_OP("softmax_crossentropy", logits, targets);
    OP_TRY(check_targets(logits, targets));
    if (scope.graph->has_autocast && tn_type_is_float(targets->type))
        return dense_losses(logits, targets, 0);
    tn_type type = scope.graph->has_autocast ? tn_type_widen(logits->type) : logits->type;
    return row_losses(logits, targets, (loss_form){.type = type});
}

/* The op sees an ignored label as 0. Its loss is dropped, so the scale of its gradient is 0. */
tn_node tn_softmax_crossentropy_with(tn_node logits, tn_node targets, int64_t ignored_label,
                                     double smoothing, tn_loss_reduction reduction)
{
    BEGIN_OP("softmax_crossentropy", logits, targets);
    OP_TRY(check_targets(logits, targets));
    OP_REQUIRE(smoothing >= 0 && smoothing <= 1, "the smoothing must be from 0 to 1");
    OP_REQUIRE((uint32_t)reduction <= TN_LOSS_EACH, "%d is no reduction of a loss", reduction);
    tn_node losses, counted;
    if (tn_type_is_float(targets->type)) {
        losses = dense_losses(logits, targets, smoothing);
        counted = tn_fill(scope.graph, TN_BOOL, losses->shape, 1);
    } else {
        counted = tn_not(equals_label(targets, ignored_label));
        loss_form form = {tn_type_widen(logits->type), (float)smoothing};
        losses = zero_unless(counted, row_losses(logits, zero_unless(counted, targets), form));
    }
    if (reduction == TN_LOSS_MEAN)
        return tn_divide(tn_sum(losses), tn_sum(tn_cast(counted, losses->type)));
    return reduction == TN_LOSS_SUM ? tn_sum(losses) : losses;
}

/* A primitive that takes up to four vectors of one length, over operands that broadcast. */
static tn_node add_over_elements(op_draft draft, const tn_node *operands, size_t count)
{
    BEGIN_SCOPE(NULL, tn_op_name(draft.op.attributes.kind), operands, count, ALL_REQUIRED);
    operands = promote_all(operands, count);
    OP_TRY(check_types(FLOATS, operands, count));
    tn_shape shape = TN_SCALAR;
    for (size_t i = 0; i < count; i++)
        OP_TRY(broadcast_shapes(&shape, operands[i]->shape));
    tn_shape line = TN_SHAPE(tn_shape_elements(shape));
    if (line.sizes[0] == 0)
        return tn_fill(scope.graph, operands[0]->type, shape, 0);
    tn_node inputs[4];
    for (size_t i = 0; i < count; i++)
        inputs[i] = tn_reshape(tn_broadcast(operands[i], shape), line);
    return tn_reshape(node_add_single(draft, operands[0]->type, line, inputs, count), shape);
}

static void expand_crossentropy(tn_node node, tn_node *results)
{
    tn_node p = node->inputs[0], t = node->inputs[1];
    deliver_result(node, results, 0,
                   zero_where(equals(t, 0), tn_multiply(tn_negate(t), tn_log(p))));
}

static void crossentropy_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                                  tn_node *gradients)
{
    tn_node p = node->inputs[0], t = node->inputs[1], opposite = tn_negate(dy[0]);
    if (wanted[0])
        gradients[0] = zero_where(equals(t, 0), tn_multiply(opposite, tn_divide(t, p)));
    if (wanted[1])
        gradients[1] = tn_multiply(opposite, tn_log(p));
}

tn_node tn_crossentropy(tn_node p, tn_node t)
{
    op_draft draft = {.op = {.attributes.kind = TN_OP_CROSSENTROPY, .expand = expand_crossentropy},
                      .gradient = crossentropy_gradient};
    return add_over_elements(draft, NODES(autocast_widen(p), autocast_widen(t)));
}

static void expand_backprop(tn_node node, tn_node *results)
{
    const tn_node *in = node->inputs;
    deliver_result(node, results, 0, tn_add(in[3], tn_multiply(tn_subtract(in[0], in[1]), in[2])));
}

static void backprop_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                              tn_node *gradients)
{
    (void)wanted;
    const tn_node *in = node->inputs;
    gradients[0] = tn_multiply(dy[0], in[2]);
    gradients[1] = tn_negate(gradients[0]);
    gradients[2] = tn_multiply(dy[0], tn_subtract(in[0], in[1]));
    gradients[3] = dy[0];
}

tn_node tn_backprop_softmax_crossentropy(tn_node dx, tn_node p, tn_node t, tn_node dy)
{
    op_draft draft = {
        .op = {.attributes.kind = TN_OP_BACKPROP_SOFTMAX_CROSSENTROPY, .expand = expand_backprop},
        .gradient = backprop_gradient};
    return add_over_elements(draft, NODES(p, t, dy, dx ? dx : tn_scalar(p, 0)));
}

/* 0 at 0, where a power below 1 has an infinite slope to either side. */
static tn_node abs_power_derivative(derivative_at at)
{
    double power = at.constants[0];
    tn_node slope = tn_multiply(tn_sign(at.x), tn_pow(tn_abs(at.x), tn_scalar(at.x, power - 1)));
    return zero_where(equals(at.x, 0), tn_multiply(times(at.dy, power), slope));
}

tn_node tn_abs_power(tn_node x, double power)
{
    x = autocast_widen(x);
    BEGIN_OP("abs_power", x);
    OP_TRY(check_types(FLOATS, &x, 1));
    if (power == 2)
        return tn_square(x);
    tn_node size = tn_abs(widen(x));
    return with_derivative(tn_pow(size, tn_scalar(size, power)), x, abs_power_derivative,
                           (const double[2]){power});
}

tn_node tn_power_error(tn_node a, tn_node b, double power)
{
    a = autocast_widen(a);
    b = autocast_widen(b);
    BEGIN_OP("power_error", a, b);
    promote(&a, &b);
    OP_TRY(check_types(FLOATS, NODES(a, b)));
    return tn_cast(tn_abs_power(tn_subtract(widen(a), widen(b)), power), a->type);
}
