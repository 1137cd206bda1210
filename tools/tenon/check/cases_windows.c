/* Cases for convolution, pooling and their gradients. */
#include "case.h"

#include <math.h>

/* Every other large case is the commonest layer of its kind, on which backends spend most care. */
static bool is_commonest(const check_case *c)
{
    return c->size == SIZE_LARGE && c->number / 4 % 2 == 0;
}

/* Returns the number of taps. Most windows are square and of the kinds that networks use, since
 * those have kernels of their own. */
static int64_t draw_window(check_case *c, bool is_pool)
{
    dice *d = &c->dice;
    tn_window *window = &c->window;
    *window = (tn_window){.size = sizeof *window, .rank = 2, .groups = 1};
    c->op.window = window;
    bool irregular = false;
    int64_t extent = is_pool ? 2 : 3, stride = is_pool ? 2 : 1, taps = 1;
    if (!is_commonest(c)) {
        irregular = sometimes(c, 40);
        window->rank += sometimes(c, 12);
        extent = is_pool ? roll(d, 2, 3) : PICK(d, 1, 3, 3, window->rank == 2 ? 5 : 2);
        stride = is_pool ? PICK(d, extent, extent, 2, 1) : PICK(d, 1, 1, 2);
    }
    int64_t padding = chance(d, is_pool ? 25 : 70) ? extent / 2 : 0;
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        window->extent[axis] = irregular ? PICK(d, 1, 2, 3, 4, window->rank == 2 ? 7 : 2) : extent;
        window->stride[axis] = irregular ? PICK(d, 1, 1, 2, 3) : stride;
        window->dilation[axis] = irregular ? PICK(d, 1, 1, 2, 3) : 1;
        window->pad_before[axis] = irregular ? roll(d, 0, 3) : padding;
        window->pad_after[axis] = irregular ? roll(d, 0, 3) : padding;
        taps *= window->extent[axis];
    }
    return taps;
}

/* Fills in the axes after the channels, for about `positions` in a plane of x. With `overhangs`
 * the last window may reach past the padding. */
static void draw_planes(check_case *c, int64_t positions, bool overhangs, tn_shape *x, tn_shape *y)
{
    const tn_window *window = &c->window;
    x->rank = y->rank = 2 + window->rank;
    draw_sizes(c, x->sizes + 2, window->rank, positions);
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        int64_t *length = &x->sizes[2 + axis], stride = window->stride[axis];
        int64_t reach = (window->extent[axis] - 1) * window->dilation[axis] + 1;
        int64_t padding = window->pad_before[axis] + window->pad_after[axis];
        if (*length + padding < reach)
            *length = reach - padding + roll(&c->dice, 0, 2);
        int64_t windows = (*length + padding - reach) / stride + 1;
        bool is_ragged = (*length + padding - reach) % stride != 0;
        bool starts_inside = windows * stride < *length + window->pad_before[axis];
        y->sizes[2 + axis] = windows + (overhangs && is_ragged && starts_inside);
    }
}

/* The channels and filters of a group, and the positions in all samples. Many larger cases
 * have the channel counts of real networks. */
static void draw_conv_sizes(check_case *c, int64_t budget, int64_t *sizes)
{
    if (c->window.groups > 1 || budget < 20000 || !(is_commonest(c) || sometimes(c, 50))) {
        draw_sizes(c, sizes, 3, budget);
        sizes[2] += budget / 4096 % 64 + 8;
        return;
    }
    int64_t widest = budget > 1 << 20 ? 128 : 32;
    sizes[0] = PICK(&c->dice, 1, 3, 16, 32, 32, 32, 48, 64, widest, widest / 2);
    sizes[1] = PICK(&c->dice, 6, 16, 32, 32, 48, 64, widest, widest / 2);
    int64_t positions = budget / (sizes[0] * sizes[1]) + 1;
    int64_t most = element_budget(c) / (sizes[0] > sizes[1] ? sizes[0] : sizes[1]);
    sizes[2] = positions < most ? positions : most;
}

static void draw_conv_shapes(check_case *c, int64_t taps, tn_shape *x, tn_shape *w, tn_shape *y)
{
    int64_t most = element_budget(c) + 50 * taps, groups = c->window.groups;
    bool depthwise = groups > 1 && chance(&c->dice, 50);
    for (int64_t budget = work_budget(c) / taps / groups + 1;; budget -= budget / 4) {
        int64_t sizes[3];
        draw_conv_sizes(c, budget, sizes);
        int64_t depth = depthwise ? 1 : sizes[0], positions = sizes[2];
        int64_t samples = roll(&c->dice, 1, (int64_t)cbrt((double)positions));
        *x = TN_SHAPE(samples, depth * groups);
        *y = TN_SHAPE(samples, (depthwise && chance(&c->dice, 75) ? 1 : sizes[1]) * groups);
        draw_planes(c, positions / samples, false, x, y);
        *w = (tn_shape){x->rank, {y->sizes[1], depth}};
        for (uint32_t axis = 0; axis < c->window.rank; axis++)
            w->sizes[2 + axis] = c->window.extent[axis];
        int64_t elements = tn_shape_elements(*y);
        if (budget < 4 || (tn_shape_elements(*x) <= most && tn_shape_elements(*w) <= most &&
                           elements <= most && elements * depth * taps <= 2 * work_budget(c)))
            return;
    }
}

static void build_conv(check_case *c)
{
    tn_type type = float_type(c);
    choose_precision(c);
    int64_t taps = draw_window(c, false);
    if (!is_commonest(c) && sometimes(c, 30))
        c->window.groups = PICK(&c->dice, 2, 3, 4, 8, c->size == SIZE_TINY ? 5 : 32);
    tn_shape x, w, y;
    draw_conv_shapes(c, taps, &x, &w, &y);

    tn_op_kind kind = c->op.kind;
    add_input(c, type, kind == TN_OP_CONV_BACKPROP_INPUT ? y : x);
    operand *second = add_input(c, type, kind == TN_OP_CONV_BACKPROP_WEIGHTS ? y : w);
    tn_shape result = kind == TN_OP_CONV ? y : kind == TN_OP_CONV_BACKPROP_INPUT ? x : w;
    double work = (double)(tn_shape_elements(y) * w.sizes[1] * taps);
    second->data.spread /= sqrt(fmax(1, work / (double)tn_shape_elements(result)));
    if (kind != TN_OP_CONV_BACKPROP_WEIGHTS)
        maybe_constant(c, second);
    maybe_epilogue(c, add_output(c, type, result, 1), 60);
}

/* Whether some window may lie wholly in the padding, and so give -infinity. */
static bool may_be_empty(const tn_window *window)
{
    for (uint32_t axis = 0; axis < window->rank; axis++)
        if (window->dilation[axis] > 1 || window->pad_before[axis] >= window->extent[axis] ||
            window->pad_after[axis] >= window->extent[axis])
            return true;
    return false;
}

/* Returns whether it has special values. */
static bool fill_for_maximum(check_case *c, operand *x)
{
    if (chance(&c->dice, 40))
        x->data.filling = FILL_TIES;
    return maybe_specials(c, x, SPECIAL_ANY);
}

static void add_pool_operands(check_case *c, tn_shape x_shape, tn_shape y_shape)
{
    bool is_max = c->op.method == TN_METHOD_MAX;
    operand *x = add_input(c, c->type, x_shape), *y = add_output(c, c->type, y_shape, 1);
    y->exact = is_max;
    if (is_max && fill_for_maximum(c, x))
        return;
    if (!maybe_prologue(c, x, is_max) && !is_max)
        y->scale *= maybe_huge(c, x);
    if (!is_max || !may_be_empty(&c->window))
        maybe_epilogue(c, y, 25);
}

static void add_pool_backprop_operands(check_case *c, tn_shape x_shape, tn_shape y_shape)
{
    operand *x = NULL;
    if (c->op.method == TN_METHOD_MAX)
        x = add_input(c, c->type, x_shape);
    else
        skip_input(c);
    operand *dy = add_input(c, c->type, y_shape), *dx = add_output(c, c->type, x_shape, 1);
    if (x && !fill_for_maximum(c, x))
        maybe_prologue(c, x, true);
    maybe_prologue(c, dy, false);
    maybe_epilogue(c, dx, 35);
}

static void build_pool(check_case *c)
{
    float_type(c);
    c->op.method =
        sometimes(c, 45) ? PICK(&c->dice, TN_METHOD_MEAN, TN_METHOD_MEAN_PADDED) : TN_METHOD_MAX;
    int64_t taps = draw_window(c, true), sizes[2]; /* planes, and positions in one */
    draw_sizes(c, sizes, 2, element_budget(c) / (taps / 9 + 1) / 16 + 1);
    int64_t samples = roll(&c->dice, 1, (int64_t)cbrt((double)sizes[0]) + 1), channels;
    draw_sizes(c, &channels, 1, sizes[0] / samples + 2);
    tn_shape x = TN_SHAPE(samples, channels), y = x;
    draw_planes(c, 16 * sizes[1], sometimes(c, 30), &x, &y);
    if (c->op.kind == TN_OP_POOL)
        add_pool_operands(c, x, y);
    else
        add_pool_backprop_operands(c, x, y);
}

const op_cases conv_cases = {build_conv, 42};
const op_cases conv_backprop_input_cases = {build_conv, 42};
const op_cases conv_backprop_weights_cases = {build_conv, 42};
const op_cases pool_cases = {build_pool, 30};
const op_cases pool_backprop_cases = {build_pool, 30};
