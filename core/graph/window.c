/* Ops that slide a window: convolution, transposed convolution and pooling. Plugins know two and
 * three axes, so one axis becomes two, the first of size 1. */
#include "graph/recognize.h"

#include <math.h>

static bool within(int64_t value, int64_t least)
{
    return value >= least && value <= INT32_MAX;
}

static tn_status check_window(const tn_window *window, int64_t least_padding)
{
    REQUIRE(within(window->groups, 1), "%" PRId64 " is no number of groups", window->groups);
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        REQUIRE(within(window->extent[axis], 1) && within(window->stride[axis], 1) &&
                    within(window->dilation[axis], 1),
                "the window's extent %" PRId64 ", stride %" PRId64 " and dilation %" PRId64
                " must be from 1 to 2^31 - 1",
                window->extent[axis], window->stride[axis], window->dilation[axis]);
        REQUIRE(within(window->pad_before[axis], least_padding) &&
                    within(window->pad_after[axis], least_padding),
                "the padding %" PRId64 ", %" PRId64 " is negative or too large",
                window->pad_before[axis], window->pad_after[axis]);
    }
    return TN_OK;
}

static int64_t or_default(int64_t value, int64_t fallback)
{
    return value ? value : fallback;
}

/* The window over x with the defaults filled in. A pool has no `weights`. */
static tn_status make_window(tn_node x, tn_node weights, const tn_window_options *options,
                             tn_window **made)
{
    static const tn_window_options defaults = {.size = sizeof defaults};
    options = options ? options : &defaults;
    REQUIRE(TN_HAS(options, groups), "the size of the window's struct is not set");
    REQUIRE(options->flags <= (weights ? 0 : TN_WINDOW_CEIL), "the window has the flags %#x",
            options->flags);
    int rank = (int)x->shape.rank - 2, added = rank == 1;
    REQUIRE(rank >= 1 && rank <= 3, "x must be [N, C, ...] with one to three axes after C");
    REQUIRE(!weights || weights->shape.rank == x->shape.rank, "x and the weights differ in rank");
    tn_window *window = *made = ARENA_NEW(&x->graph->pool, tn_window, 1);
    TRY_ALLOC(window);
    window->size = sizeof *window;
    window->rank = (uint32_t)(rank + added);
    window->groups = weights ? or_default(options->groups, 1) : 1;
    window->extent[0] = window->stride[0] = window->dilation[0] = 1;
    for (int axis = 0; axis < rank; axis++) {
        int64_t extent = weights ? weights->shape.sizes[axis + 2] : options->extent[axis];
        window->extent[axis + added] = extent;
        window->stride[axis + added] = or_default(options->stride[axis], weights ? 1 : extent);
        window->dilation[axis + added] = or_default(options->dilation[axis], 1);
        window->pad_before[axis + added] = options->pad_before[axis];
        window->pad_after[axis + added] = options->pad_after[axis];
    }
    return TN_OK;
}

static tn_shape planar_shape(tn_shape shape)
{
    return shape.rank == 3 ? TN_SHAPE(shape.sizes[0], shape.sizes[1], 1, shape.sizes[2]) : shape;
}

static tn_node planar(tn_node x)
{
    return tn_reshape(x, planar_shape(x->shape));
}

/* Adds the bias and goes back to x's rank. */
static tn_node finish(tn_node y, tn_node bias, tn_node x)
{
    tn_shape shape = y->shape;
    if (bias)
        y = add_bias(y, per_channel(bias, shape.rank));
    if (x->shape.rank == 3)
        return tn_reshape(y, TN_SHAPE(shape.sizes[0], shape.sizes[1], shape.sizes[3]));
    return y;
}

static int64_t window_reach(const tn_window *window, uint32_t axis)
{
    return (window->extent[axis] - 1) * window->dilation[axis] + 1;
}

/* Turns the sizes of an input into the counts of windows over it. */
static tn_status count_windows(const tn_window *window, bool rounds_up, tn_shape *shape)
{
    TN_TRY(check_window(window, 0));
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        int64_t stride = window->stride[axis];
        int64_t end = window->pad_before[axis] + shape->sizes[axis + 2];
        int64_t padded = end + window->pad_after[axis];
        int64_t room = padded - window_reach(window, axis) + stride, count = room / stride;
        /* One more window must start inside the input or the padding before it. */
        if (rounds_up && room > 0 && room % stride && count * stride < end)
            count++;
        REQUIRE(count > 0, "a window that spans %" PRId64 " does not fit a padded size of %" PRId64,
                window_reach(window, axis), padded);
        shape->sizes[axis + 2] = count;
    }
    return check_shape(*shape);
}

static node_gradient_fn conv_gradient;

/* Any of the three products that a convolution's x, w and y have with each other. */
static tn_node conv_product(tn_op_kind kind, tn_node first, tn_node second, const tn_window *window,
                            tn_shape shape)
{
    if (is_empty(first) || is_empty(second) || tn_shape_elements(shape) == 0)
        return tn_fill(first->graph, first->type, shape, 0);
    op_draft draft = {.op.attributes = {.kind = kind, .window = window}, .gradient = conv_gradient};
    return node_add_single(draft, first->type, shape, NODES(first, second));
}

/* The gradient by one operand is another of the three products, with dy in the output's place. */
static void conv_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    const tn_op *op = &node->as.op->attributes;
    tn_node x = node->inputs[0], w = node->inputs[1], y = dy[0];
    tn_op_kind makes[2] = {TN_OP_CONV_BACKPROP_INPUT, TN_OP_CONV_BACKPROP_WEIGHTS};
    if (op->kind == TN_OP_CONV_BACKPROP_INPUT) {
        x = dy[0];
        y = node->inputs[0];
        makes[0] = TN_OP_CONV;
    } else if (op->kind == TN_OP_CONV_BACKPROP_WEIGHTS) {
        w = dy[0];
        y = node->inputs[1];
        makes[1] = TN_OP_CONV;
    }
    for (int i = 0; i < 2; i++)
        if (wanted[i])
            gradients[i] = conv_product(makes[i], makes[i] == TN_OP_CONV_BACKPROP_INPUT ? y : x,
                                        makes[i] == TN_OP_CONV_BACKPROP_WEIGHTS ? y : w, op->window,
                                        node->inputs[i]->shape);
}

static tn_status settle_types(const op_scope *scope, type_set types, tn_node *x, tn_node *weights,
                              tn_node bias)
{
    autocast_operands(scope, x, weights, NULL);
    return check_types(types, NODES(*x, *weights, convert_float(bias, (*x)->type)));
}

tn_node tn_conv(tn_node x, tn_node weights, tn_node bias, const tn_window_options *options)
{
    BEGIN_OP_WITH_OPTIONAL("conv", 2, x, weights, bias);
    OP_TRY(settle_types(&scope, x->type == TN_I32 ? INDICES : FLOATS, &x, &weights, bias));
    tn_window *window;
    OP_TRY(make_window(x, weights, options, &window));
    int64_t channels = x->shape.sizes[1], filters = weights->shape.sizes[0];
    tn_shape shape = shape_with(planar_shape(x->shape), 1, filters);
    OP_TRY(count_windows(window, false, &shape));
    int64_t groups = window->groups;
    OP_REQUIRE(filters % groups == 0 && channels % groups == 0 &&
                   channels / groups == weights->shape.sizes[1],
               "the weights do not fit %" PRId64 " channels in %" PRId64 " groups", channels,
               groups);
    OP_TRY(check_shape_of("the bias", bias, TN_SHAPE(filters)));
    tn_node image = planar(x), kernel = planar(weights);
    tn_node y = x->type == TN_I32
                    ? conv_by_patches(image, kernel, window, shape)
                    : conv_product(TN_OP_CONV, image, dequantized_for(kernel, x), window, shape);
    return finish(recognize_integer_conv(image, kernel, window, y), bias, x);
}

/* Turns the sizes of a transposed convolution's input into those of its result. Negative padding
 * leaves the window: what a stride skips at the end comes for free, and the rest goes to `before`
 * and `after`, to be filled with zeros. */
static tn_status spread_windows(tn_window *window, tn_shape *shape, tn_shape *before,
                                tn_shape *after)
{
    TN_TRY(check_window(window, -INT32_MAX));
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        int64_t *size = &shape->sizes[axis + 2], stride = window->stride[axis], skipped = 0;
        REQUIRE(within(*size, 1), "an axis after the channels is empty or too long");
        if (window->pad_before[axis] < 0) {
            before->sizes[axis + 2] = -window->pad_before[axis];
            window->pad_before[axis] = 0;
        }
        if (window->pad_after[axis] < 0) {
            skipped = -window->pad_after[axis] < stride ? -window->pad_after[axis] : 0;
            after->sizes[axis + 2] = -window->pad_after[axis] - skipped;
            window->pad_after[axis] = 0;
        }
        *size = (*size - 1) * stride + window_reach(window, axis) - window->pad_before[axis] -
                window->pad_after[axis] + skipped;
        REQUIRE(*size >= 0, "the padding cuts more than there is");
    }
    return check_shape(*shape);
}

tn_node tn_conv_transpose(tn_node x, tn_node weights, tn_node bias,
                          const tn_window_options *options)
{
    BEGIN_OP_WITH_OPTIONAL("conv_transpose", 2, x, weights, bias);
    OP_TRY(settle_types(&scope, FLOATS, &x, &weights, bias));
    tn_window *window;
    OP_TRY(make_window(x, weights, options, &window));
    tn_shape shape = planar_shape(x->shape), before = {.rank = shape.rank}, after = before;
    OP_TRY(spread_windows(window, &shape, &before, &after));
    int64_t channels = x->shape.sizes[1], groups = window->groups;
    OP_REQUIRE(weights->shape.sizes[0] == channels && channels % groups == 0 &&
                   !__builtin_mul_overflow(weights->shape.sizes[1], groups, &shape.sizes[1]),
               "the weights do not fit %" PRId64 " channels in %" PRId64 " groups", channels,
               groups);
    OP_TRY(check_shape_of("the bias", bias, TN_SHAPE(shape.sizes[1])));
    tn_node y = conv_product(TN_OP_CONV_BACKPROP_INPUT, planar(x), planar(weights), window, shape);
    return finish(tn_pad(y, before, after, TN_PAD_CONSTANT, 0), bias, x);
}

static void pool_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)wanted;
    tn_node x = node->inputs[0];
    op_draft draft = {.op.attributes = node->as.op->attributes};
    draft.op.attributes.kind = TN_OP_POOL_BACKPROP;
    bool reads_x = draft.op.attributes.method == TN_METHOD_MAX;
    gradients[0] = node_add_single(draft, x->type, x->shape, NODES(reads_x ? x : NULL, dy[0]));
}

tn_node derive_at_maxima(node_derivative_fn *derivative, derivative_at at)
{
    /* In 16 bits both have been widened. */
    bool is_widened = cast_source(at.y) && cast_source(at.dy);
    tn_node y = is_widened ? cast_source(at.y) : at.y, dy = is_widened ? cast_source(at.dy) : at.dy;
    tn_node op = primitive_behind(dy, TN_OP_POOL_BACKPROP);
    if (!op || op->inputs[0] != y)
        return derivative(at);
    op_draft backward = {.op.attributes = op->as.op->attributes}, forward = backward;
    forward.op.attributes.kind = TN_OP_POOL;
    derivative_at pooled = {.dy = widen(op->inputs[1]), .constants = at.constants};
    pooled.y = widen(node_add_single(forward, y->type, pooled.dy->shape, &y, 1));
    return node_add_single(backward, y->type, y->shape,
                           NODES(y, tn_cast(derivative(pooled), y->type)));
}

tn_node tn_pool(tn_node x, tn_method method, const tn_window_options *options)
{
    BEGIN_OP(method == TN_METHOD_MAX ? "max_pool" : "mean_pool", x);
    OP_TRY(check_types(FLOATS, &x, 1));
    OP_REQUIRE(method == TN_METHOD_MAX || method == TN_METHOD_MEAN ||
                   method == TN_METHOD_MEAN_PADDED,
               "%d is no method of a pool", method);
    OP_REQUIRE(options, "it needs a window");
    tn_window *window;
    OP_TRY(make_window(x, NULL, options, &window));
    tn_shape shape = planar_shape(x->shape);
    OP_TRY(count_windows(window, options->flags & TN_WINDOW_CEIL, &shape));
    if (is_empty(x))
        return finish(tn_fill(scope.graph, x->type, shape, method == TN_METHOD_MAX ? -INFINITY : 0),
                      NULL, x);
    op_draft draft = {.op.attributes = {.kind = TN_OP_POOL, .method = method, .window = window},
                      .gradient = pool_gradient};
    return finish(node_add_single(draft, x->type, shape, NODES(planar(x))), NULL, x);
}
