/* Reductions over axes. */
#include "base/types.h"
#include "graph/build.h"

#include <math.h>

/* The product of all the other elements, which y / x is not where x is 0. */
static tn_node product_slopes(tn_node x, uint32_t axes)
{
    tn_node is_zero = equals(x, 0), nonzero = one_for_zero(x);
    tn_node own_zeros = tn_cast(is_zero, TN_I32);
    tn_node alone = tn_equal(reduce_axes(own_zeros, TN_METHOD_SUM, axes), own_zeros);
    return zero_unless(alone, tn_divide(reduce_axes(nonzero, TN_METHOD_PRODUCT, axes), nonzero));
}

static tn_node share_among_extremes(tn_node x, tn_node y, tn_node dy, uint32_t axes)
{
    tn_node is_extreme = ties_with(x, y);
    tn_node count = reduce_axes(tn_cast(is_extreme, dy->type), TN_METHOD_SUM, axes);
    return zero_unless(is_extreme, tn_divide(dy, count));
}

static void reduce_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)wanted;
    const tn_op *op = &node->as.op->attributes;
    tn_node x = node->inputs[0], y = node->as.op->results[0], dx;
    if (op->method == TN_METHOD_SUM)
        dx = tn_broadcast(dy[0], x->shape);
    else if (op->method == TN_METHOD_PRODUCT)
        dx = tn_multiply(widen(dy[0]), product_slopes(widen(x), op->axes));
    else
        dx = share_among_extremes(x, y, widen(dy[0]), op->axes);
    gradients[0] = tn_cast(dx, x->type);
}

double neutral_value(tn_method method, tn_type type)
{
    if (method == TN_METHOD_SUM || method == TN_METHOD_PRODUCT)
        return method == TN_METHOD_PRODUCT;
    return method == TN_METHOD_MAX ? type_records[type].lowest : type_records[type].highest;
}

static tn_node add_reduction(tn_node x, tn_method method, uint32_t axes, tn_type type)
{
    op_draft draft = {.op.attributes = {.kind = TN_OP_REDUCE, .method = method, .axes = axes},
                      .gradient = reduce_gradient};
    return node_add_single(draft, type, shape_reduced(x->shape, axes), &x, 1);
}

static tn_node position_of_extreme(tn_node x, tn_method method, uint32_t axes)
{
    BEGIN_OP(method == TN_METHOD_ARGMAX ? "argmax" : "argmin", x);
    OP_TRY(check_types(NUMBERS, &x, 1));
    OP_REQUIRE(__builtin_popcount(axes) == 1, "it takes one axis");
    int64_t count = shape_reduced_count(x->shape, axes);
    OP_REQUIRE(count > 0, "the axis is empty");
    if (count == 1 || is_empty(x))
        return tn_fill(scope.graph, index_type_for(count), shape_reduced(x->shape, axes), 0);
    return add_reduction(x, method, axes, index_type_for(count));
}

tn_node reduce_axes(tn_node x, tn_method method, uint32_t axes)
{
    static const char *const names[] = {"sum", "product", "min", "max", "argmin", "argmax", "mean"};
    BEGIN_OP(names[method], x);
    axes &= (1U << x->shape.rank) - 1;
    if (method == TN_METHOD_ARGMIN || method == TN_METHOD_ARGMAX)
        return position_of_extreme(x, method, axes);
    bool is_extreme = method == TN_METHOD_MIN || method == TN_METHOD_MAX;
    OP_TRY(check_types(is_extreme ? ALL_TYPES : NUMBERS, &x, 1));
    int64_t count = shape_reduced_count(x->shape, axes);
    tn_shape shape = shape_reduced(x->shape, axes);
    double value;
    if (count == 1)
        return x;
    if (method == TN_METHOD_MEAN) {
        tn_node sum = reduce_axes(widen(x), TN_METHOD_SUM, axes);
        return tn_cast(tn_divide(sum, tn_scalar(sum, (double)count)), x->type);
    }
    if (is_empty(x))
        return tn_fill(scope.graph, x->type, shape, neutral_value(method, x->type));
    if (method == TN_METHOD_SUM && tn_type_is_float(x->type) && is_filled(x, &value))
        return tn_fill(scope.graph, x->type, shape, value * (double)count);
    if (x->type == TN_BOOL)
        return tn_cast(add_reduction(tn_cast(x, TN_I32), method, axes, TN_I32), TN_BOOL);
    return add_reduction(x, method, axes, x->type);
}

static tn_node drop_axes(tn_node x, uint32_t axes)
{
    tn_shape shape = TN_SCALAR;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(axes >> axis & 1))
            shape.sizes[shape.rank++] = x->shape.sizes[axis];
    return tn_reshape(x, shape);
}

static tn_status check_reduction(tn_node x, tn_method method, tn_shape axes, uint32_t *mask)
{
    REQUIRE(method <= TN_METHOD_MEAN, "%d is no method of a reduction", method);
    return resolve_axes(x->shape.rank, axes, mask);
}

tn_node tn_reduce(tn_node x, tn_method method, tn_shape axes, bool keep)
{
    if (method == TN_METHOD_SUM || method == TN_METHOD_PRODUCT || method == TN_METHOD_MEAN)
        x = autocast_widen(x);
    BEGIN_OP("reduce", x);
    uint32_t mask;
    OP_TRY(check_reduction(x, method, axes, &mask));
    scope_label(&scope, scope.outer.label); /* so that the nodes carry the method's name */
    tn_node y = reduce_axes(x, method, mask);
    return keep ? y : drop_axes(y, mask);
}

tn_node tn_sum(tn_node x)
{
    return tn_reshape(reduce_axes(autocast_widen(x), TN_METHOD_SUM, ~0U), TN_SCALAR);
}

tn_node tn_mean(tn_node x)
{
    return tn_reshape(reduce_axes(autocast_widen(x), TN_METHOD_MEAN, ~0U), TN_SCALAR);
}

tn_node tn_log_sum_exp(tn_node x, tn_shape axes, bool keep)
{
    x = autocast_widen(x);
    BEGIN_OP("log_sum_exp", x);
    uint32_t mask;
    OP_TRY(check_types(FLOATS, &x, 1));
    OP_TRY(resolve_axes(x->shape.rank, axes, &mask));
    tn_node wide = widen(x), highest = reduce_axes(wide, TN_METHOD_MAX, mask);
    tn_node shift = tn_stop_gradient(zero_unless(tn_is_finite(highest), highest));
    tn_node sum = reduce_axes(tn_exp(tn_subtract(wide, shift)), TN_METHOD_SUM, mask);
    tn_node y = tn_cast(tn_add(tn_log(sum), shift), x->type);
    return keep ? y : drop_axes(y, mask);
}
