/* Running sums, products and extremes. The primitive works along the middle axis of [A,N,B]. */
#include "graph/build.h"

static tn_node (*const combiners[])(tn_node, tn_node) = {
    [TN_METHOD_SUM] = tn_add,
    [TN_METHOD_PRODUCT] = tn_multiply,
    [TN_METHOD_MIN] = tn_minimum,
    [TN_METHOD_MAX] = tn_maximum,
};

/* Each round takes in the results that lie `distance` back, and so doubles what a result covers. */
static void expand_scan(tn_node node, tn_node *results)
{
    tn_method method = node->as.op->attributes.method;
    tn_node y = widen(node->inputs[0]);
    for (int64_t distance = 1; distance < y->shape.sizes[1]; distance *= 2)
        y = combiners[method](y, tn_pad(y, TN_SHAPE(0, distance, 0), TN_SHAPE(0, -distance, 0),
                                        TN_PAD_CONSTANT, neutral_value(method, y->type)));
    deliver_result(node, results, 0, y);
}

static tn_node reversed(tn_node x)
{
    return tn_slice(x, 1, x->shape.sizes[1] - 1, x->shape.sizes[1], -1);
}

static tn_node sums_from_the_end(tn_node x)
{
    return reversed(tn_scan(reversed(x), TN_METHOD_SUM, 1));
}

/* Before a line's first zero, a product divided by a factor is that of the others. For that zero it
 * is the product with 1 in its place, and after it every product of others holds the zero. */
static tn_node product_gradient(tn_node x, tn_node dy)
{
    tn_node is_zero = equals(x, 0);
    tn_node zeros = tn_scan(tn_cast(is_zero, index_type_for(x->shape.sizes[1])), TN_METHOD_SUM, 1);
    tn_node is_first_zero = tn_and(is_zero, equals(zeros, 1)), is_before = equals(zeros, 0);
    tn_node products = tn_scan(tn_where(is_first_zero, tn_scalar(x, 1), x), TN_METHOD_PRODUCT, 1);
    tn_node terms = tn_multiply(dy, products);
    tn_node before = tn_divide(sums_from_the_end(zero_unless(is_before, terms)), one_for_zero(x));
    return tn_where(is_before, before, zero_unless(is_first_zero, sums_from_the_end(terms)));
}

/* Each result's gradient goes to the latest element that ties with it. */
static tn_node extreme_gradient(tn_node x, tn_node y, tn_node dy)
{
    int64_t length = x->shape.sizes[1];
    tn_node positions = element_positions(x->graph, index_type_for(length), TN_SHAPE(length, 1));
    tn_node sources = tn_scan(zero_unless(ties_with(x, y), positions), TN_METHOD_MAX, 1);
    return sum_at_elements(x->shape, sources, dy, 1);
}

static void scan_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)wanted;
    tn_method method = node->as.op->attributes.method;
    tn_node x = node->inputs[0], dx;
    if (method == TN_METHOD_SUM)
        dx = sums_from_the_end(dy[0]);
    else if (method == TN_METHOD_PRODUCT)
        dx = product_gradient(widen(x), widen(dy[0]));
    else
        dx = extreme_gradient(x, node->as.op->results[0], widen(dy[0]));
    gradients[0] = tn_cast(dx, x->type);
}

tn_node tn_scan(tn_node x, tn_method method, int axis)
{
    if (method == TN_METHOD_SUM || method == TN_METHOD_PRODUCT)
        x = autocast_widen(x);
    BEGIN_OP("scan", x);
    OP_REQUIRE((size_t)method < COUNT_OF(combiners), "%d is no method of a scan", method);
    OP_TRY(check_types(NUMBERS, &x, 1));
    OP_TRY(resolve_axis(x->shape.rank, &axis));
    if (is_empty(x) || x->shape.sizes[axis] == 1)
        return x;
    tn_shape around = shape_around(x->shape, axis);
    op_draft draft = {
        .op = {.attributes = {.kind = TN_OP_SCAN, .method = method}, .expand = expand_scan},
        .gradient = scan_gradient};
    return tn_reshape(node_add_single(draft, x->type, around, NODES(tn_reshape(x, around))),
                      x->shape);
}

tn_node tn_cumulative_sum(tn_node x, int axis)
{
    x = autocast_widen(x);
    BEGIN_OP("cumulative_sum", x);
    return tn_scan(x, TN_METHOD_SUM, axis);
}
