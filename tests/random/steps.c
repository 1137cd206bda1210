/* The steps of a random graph that move data or reduce, and the choice of step. */
#include "kinks.h"

static int draw_axis(maker *m, tn_node x)
{
    return (int)roll(&m->dice, 0, tn_node_shape(x).rank - 1);
}

static tn_node with_axes(maker *m, tn_node x)
{
    return tn_node_shape(x).rank > 0 ? x : with_rank(m, x, 1);
}

static tn_node permuted(maker *m, tn_node x)
{
    tn_shape axes = {.rank = tn_node_shape(x).rank};
    for (int64_t axis = 0; axis < axes.rank; axis++) {
        int64_t other = roll(&m->dice, 0, axis);
        axes.sizes[axis] = axes.sizes[other];
        axes.sizes[other] = axis;
    }
    return tn_permute(x, axes);
}

static tn_node sliced(maker *m, tn_node x, int axis)
{
    int64_t length = tn_node_shape(x).sizes[axis], step = PICK(&m->dice, 1, 1, 1, 2, -1, -2);
    int64_t start = roll(&m->dice, 0, length / 3);
    int64_t count = (length - 1 - start - roll(&m->dice, 0, length / 3)) / llabs(step) + 1;
    return tn_slice(x, axis, step > 0 ? start : length - 1 - start, count, step);
}

static tn_node view_step(maker *m, tn_node x)
{
    x = with_axes(m, x);
    tn_shape shape = tn_node_shape(x);
    switch (roll(&m->dice, 0, 6)) {
    case 0:
    case 1:
        return permuted(m, x);
    case 2:
    case 3:
        return sliced(m, x, draw_axis(m, x));
    case 4:
        if (shape.rank < 5) {
            memmove(shape.sizes + 1, shape.sizes, shape.rank++ * sizeof *shape.sizes);
            shape.sizes[0] = roll(&m->dice, 1, 3);
        }
        return tn_broadcast(x, shape);
    default:
        return with_rank(m, x, roll(&m->dice, 1, 5));
    }
}

static tn_node concat_step(maker *m, tn_node x)
{
    x = with_axes(m, x);
    int axis = draw_axis(m, x);
    tn_node parts[4];
    int64_t count = roll(&m->dice, 2, 4), own = roll(&m->dice, 0, count - 1);
    for (int64_t i = 0; i < count; i++) {
        tn_shape shape = tn_node_shape(x);
        shape.sizes[axis] = roll(&m->dice, 1, 3);
        if (i == own || chance(&m->dice, 10))
            parts[i] = x;
        else if (chance(&m->dice, 10))
            parts[i] = tn_tanh(tn_slice(x, axis, 0, 0, 1)); /* empty */
        else if (chance(&m->dice, 35))
            parts[i] = with_noise(m, function_step(m, sliced(m, x, axis)));
        else
            parts[i] =
                draw_operand(m, tn_node_type(x), chance(&m->dice, 50) ? shape : tn_node_shape(x));
    }
    return tn_concat(parts, count, axis);
}

static tn_node padded(maker *m, tn_node x, int axis)
{
    tn_shape before = {.rank = tn_node_shape(x).rank}, after = before;
    int64_t length = tn_node_shape(x).sizes[axis], most = length > 2 ? 2 : length - 1;
    before.sizes[axis] = roll(&m->dice, 0, most);
    after.sizes[axis] = roll(&m->dice, length > 3 ? -1 : 0, most);
    return tn_pad(x, before, after, roll(&m->dice, TN_PAD_CONSTANT, TN_PAD_WRAP), 0.5);
}

static tn_node rearranging_step(maker *m, tn_node x)
{
    x = with_axes(m, x);
    tn_shape shape = tn_node_shape(x), counts = {shape.rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    int axis = draw_axis(m, x);
    tn_node parts[2] = {x};
    int64_t choice = roll(&m->dice, 0, 5);
    if (choice == 0 && shape.sizes[axis] % 2 == 0) {
        tn_split(x, axis, NULL, 2, parts);
        return with_noise(m, tn_swiglu(parts[0], parts[1]));
    }
    if (choice == 1 && shape.rank < 5) {
        parts[1] = draw_operand(m, tn_node_type(x), shape);
        return tn_stack(parts, 2, axis);
    }
    if (choice == 2) {
        counts.sizes[axis] = 2;
        return tn_repeat(x, counts);
    }
    if (choice == 3 && shape.sizes[--shape.rank] % 2 == 0) {
        if (chance(&m->dice, 50))
            return with_noise(m, tn_pairwise_product(x));
        tn_node positions = draw_indices(m, shape, 0, 5);
        return with_noise(m, tn_rotary(x, positions, 100, chance(&m->dice, 50)));
    }
    return padded(m, x, axis);
}

/* A sorted value moves no more than its operands do, but its position and its gradient jump. So
 * those are taken only from values that lie far apart. */
static tn_node ordering_step(maker *m, tn_node x, int axis)
{
    enum { RANKS = 13 };
    tn_shape shape = tn_node_shape(x), column = {shape.rank - axis, {1, 1, 1, 1, 1, 1, 1, 1}};
    int64_t length = column.sizes[0] = shape.sizes[axis];
    bool is_spread = length <= RANKS, falls = chance(&m->dice, 50);
    tn_node keys = tn_stop_gradient(x), index;
    if (is_spread) {
        tn_node ranks = tn_range(m->graph, TN_I32, length, 5, (double)roll(&m->dice, 1, RANKS - 1));
        ranks = tn_cast(tn_mod(ranks, tn_scalar(ranks, RANKS)), tn_node_type(x));
        keys = tn_add(tn_reshape(ranks, column), tn_multiply(tn_tanh(x), tn_scalar(x, 0.25)));
        keys = tn_multiply(keys, tn_scalar(x, 0.25));
    }
    int64_t kept = chance(&m->dice, 50) ? length : roll(&m->dice, 1, length < 60 ? length : 60);
    if (chance(&m->dice, 35))
        return tn_add(x, tn_scan(keys, falls ? TN_METHOD_MIN : TN_METHOD_MAX, axis));
    tn_node y = tn_top_k(keys, kept, axis, falls, &index);
    return tn_add(y,
                  is_spread ? tn_gather_elements(x, index, axis) : tn_slice(x, axis, 0, kept, 1));
}

tn_node reduction_step(maker *m, tn_node x)
{
    x = with_axes(m, x);
    tn_shape axes = TN_SHAPE(draw_axis(m, x));
    int64_t choice = roll(&m->dice, 0, 15), length = tn_node_shape(x).sizes[axes.sizes[0]];
    if (choice == 0) {
        tn_method method = PICK(&m->dice, TN_METHOD_ARGMIN, TN_METHOD_ARGMAX);
        tn_node place = maybe_output(m, kinked_reduction(m, x, method, axes, true), 30);
        return tn_gather_elements(x, place, (int)axes.sizes[0]);
    }
    if (choice == 1 && length <= 8)
        return tn_reduce(tn_tanh(x), TN_METHOD_PRODUCT, axes, chance(&m->dice, 50));
    if (choice == 2 && length <= 100)
        return tn_cumulative_sum(x, (int)axes.sizes[0]);
    if (choice == 4 && length <= 8)
        return tn_scan(tn_tanh(x), TN_METHOD_PRODUCT, (int)axes.sizes[0]);
    if (choice >= 5 && choice <= 7 && length > 0)
        return ordering_step(m, x, (int)axes.sizes[0]);
    for (int64_t axis = 0; axis < tn_node_shape(x).rank; axis++)
        if (axis != axes.sizes[0] && chance(&m->dice, 25))
            axes.sizes[axes.rank++] = axis;
    bool keeps = chance(&m->dice, 60);
    tn_method method =
        PICK(&m->dice, TN_METHOD_SUM, TN_METHOD_MEAN, TN_METHOD_MEAN, TN_METHOD_MIN, TN_METHOD_MAX);
    tn_node y = choice == 3 ? tn_log_sum_exp(x, axes, keeps)
                : method == TN_METHOD_MIN || method == TN_METHOD_MAX
                    ? kinked_reduction(m, x, method, axes, keeps)
                    : tn_reduce(x, method, axes, keeps);
    if (!keeps || chance(&m->dice, 40))
        return y;
    return tn_add(x, tn_tanh(with_noise(m, y)));
}

static tn_node application_step(maker *m, tn_node x)
{
    if (chance(&m->dice, 30))
        return tn_check_finite(finite_tanh(x), "a random value");
    return reversing_step(m, x);
}

tn_node take_step(maker *m, tn_node x)
{
    static const struct {
        step_fn *step;
        int percent;
        bool only_moves;
    } steps[] = {
        {function_step, 14, false},  {arithmetic_step, 14, false}, {logic_step, 3, false},
        {integer_step, 3, false},    {view_step, 10, true},        {concat_step, 5, true},
        {rearranging_step, 4, true}, {reduction_step, 8, false},   {application_step, 2, false},
        {product_step, 8, false},    {convolution_step, 4, false}, {pool_step, 3, false},
        {norm_step, 4, false},       {softmax_step, 3, false},     {lookup_step, 3, false},
        {sparse_step, 2, false},     {layer_step, 2, false},       {edge_step, 6, false},
        {attention_step, 2, false},
    };
    if (m->is_long && chance(&m->dice, 30))
        return with_noise(m, tn_sin(tn_add(x, draw_operand(m, tn_node_type(x), tn_node_shape(x)))));
    size_t chosen = 0;
    int64_t most = m->is_long && chance(&m->dice, 90) ? steps[0].percent + steps[1].percent : 100;
    for (int64_t rest = roll(&m->dice, 0, most - 1); rest >= steps[chosen].percent;)
        rest -= steps[chosen++].percent;
    x = steps[chosen].step(m, x);
    return steps[chosen].only_moves ? x : with_noise(m, x);
}
