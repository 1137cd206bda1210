/* The steps of a random graph that are elementwise, move data or reduce; and the choice of step.
 * Functions are given arguments inside their domains, so that every value stays finite. */
#include "maker.h"

typedef tn_node unary_fn(tn_node x);
typedef tn_node binary_fn(tn_node a, tn_node b);

static tn_node plus(tn_node x, double amount)
{
    return tn_add(x, tn_scalar(x, amount));
}

static tn_node above_one(tn_node x)
{
    return plus(tn_abs(x), 1.25);
}

static tn_node below_one(tn_node x)
{
    return tn_clamp(x, -0.75, 0.75);
}

static int draw_axis(maker *m, tn_node x)
{
    return (int)roll(&m->dice, 0, tn_node_shape(x).rank - 1);
}

static tn_node with_axes(maker *m, tn_node x)
{
    return tn_node_shape(x).rank > 0 ? x : with_rank(m, x, 1);
}

/* Of x's shape, or of one that broadcasts to it. */
static tn_node draw_partner(maker *m, tn_node x)
{
    tn_shape shape = tn_node_shape(x);
    if (chance(&m->dice, 35))
        for (int64_t axis = 0; axis < shape.rank; axis++)
            if (chance(&m->dice, 55))
                shape.sizes[axis] = 1;
    return draw_operand(m, tn_node_type(x), shape);
}

static tn_node function_step(maker *m, tn_node x)
{
    static unary_fn *const anywhere[] = {
        tn_negate, tn_abs,      tn_square, tn_sin,          tn_cos,          tn_atan,
        tn_tanh,   tn_asinh,    tn_erf,    tn_relu,         tn_relu,         tn_relu,
        tn_relu6,  tn_crelu,    tn_screlu, tn_gelu_tanh,    tn_squared_relu, tn_sigmoid,
        tn_silu,   tn_softplus, tn_gelu,   tn_stop_gradient};
    static unary_fn *const stepped[] = {tn_sign, tn_floor, tn_ceil, tn_round};
    static unary_fn *const on_large[] = {tn_reciprocal, tn_sqrt,  tn_rsqrt,
                                         tn_log,        tn_log1p, tn_acosh};
    static unary_fn *const on_small[] = {tn_exp,  tn_expm1, tn_tan,  tn_asin,
                                         tn_acos, tn_sinh,  tn_cosh, tn_atanh};
    switch (roll(&m->dice, 0, 15)) {
    case 0:
        return PICK_FROM(&m->dice, on_large)(above_one(x));
    case 1:
        return PICK_FROM(&m->dice, on_small)(below_one(x));
    case 2:
        return tn_add(x, PICK_FROM(&m->dice, stepped)(plus(x, 0.3125)));
    case 3:
        return chance(&m->dice, 50) ? tn_leaky_relu(x, 0.125) : tn_elu(x, 0.5);
    case 4:
        return chance(&m->dice, 60) ? tn_dropout(x, 0.25) : tn_abs_power(x, 2.5);
    default:
        return PICK_FROM(&m->dice, anywhere)(x);
    }
}

static tn_node arithmetic_step(maker *m, tn_node x)
{
    static binary_fn *const anywhere[] = {
        tn_add,      tn_add,     tn_add,     tn_subtract, tn_multiply,
        tn_multiply, tn_minimum, tn_maximum, tn_swiglu,   tn_squared_difference};
    static binary_fn *const dividing[] = {tn_divide, tn_divide, tn_mod, tn_floor_mod};
    tn_node y = draw_partner(m, x);
    switch (roll(&m->dice, 0, 11)) {
    case 0:
        return PICK_FROM(&m->dice, dividing)(x, above_one(y));
    case 1:
        return chance(&m->dice, 50) ? tn_pow(above_one(x), below_one(y))
                                    : tn_add_n((tn_node[]){x, y, x}, 3);
    case 2:
    case 3:
        return PICK_FROM(&m->dice, anywhere)(y, x);
    default:
        return PICK_FROM(&m->dice, anywhere)(x, y);
    }
}

static tn_node draw_condition(maker *m, tn_node x)
{
    static binary_fn *const comparisons[] = {tn_less,          tn_less_equal, tn_greater,
                                             tn_greater_equal, tn_equal,      tn_not_equal};
    tn_node y = plus(draw_partner(m, x), 0.1875);
    return PICK_FROM(&m->dice, comparisons)(x, y);
}

static tn_node logic_step(maker *m, tn_node x)
{
    static binary_fn *const connectives[] = {tn_and, tn_or, tn_xor};
    tn_node condition = draw_condition(m, x);
    if (chance(&m->dice, 30)) {
        tn_node other = tn_not(draw_condition(m, x));
        condition = PICK_FROM(&m->dice, connectives)(condition, other);
    }
    maybe_output(m, condition, 15);
    if (chance(&m->dice, 30))
        return tn_multiply(x, tn_cast(condition, tn_node_type(x)));
    return tn_where(condition, x, draw_partner(m, x));
}

static tn_node integer_step(maker *m, tn_node x)
{
    static binary_fn *const operations[] = {tn_add,       tn_multiply,   tn_divide, tn_floor_divide,
                                            tn_floor_mod, tn_shift_left, tn_xor,    tn_maximum};
    tn_type type = PICK(&m->dice, TN_I32, TN_I32, TN_I32, TN_U8, TN_I64, TN_I8);
    tn_node a = tn_cast(plus(tn_clamp(x, -4, 4), 4.3125), type);
    tn_node b = tn_cast(draw_indices(m, tn_node_shape(x), 0, 2), type);
    tn_node result = maybe_output(m, PICK_FROM(&m->dice, operations)(a, b), 20);
    if (chance(&m->dice, 25))
        result = tn_add(
            result, tn_reshape(tn_range(m->graph, type, elements_of(x), 0, 1), tn_node_shape(x)));
    return tn_add(x, tn_cast(tn_and(result, tn_scalar(result, 1)), tn_node_type(x)));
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

static tn_node reduction_step(maker *m, tn_node x)
{
    x = with_axes(m, x);
    tn_shape axes = TN_SHAPE(draw_axis(m, x));
    int64_t choice = roll(&m->dice, 0, 11), length = tn_node_shape(x).sizes[axes.sizes[0]];
    if (choice == 0) {
        tn_method method = PICK(&m->dice, TN_METHOD_ARGMIN, TN_METHOD_ARGMAX);
        tn_node place = maybe_output(m, tn_reduce(x, method, axes, true), 30);
        return tn_gather_elements(x, place, (int)axes.sizes[0]);
    }
    if (choice == 1 && length <= 8)
        return tn_reduce(tn_tanh(x), TN_METHOD_PRODUCT, axes, chance(&m->dice, 50));
    if (choice == 2 && length <= 100)
        return tn_cumulative_sum(x, (int)axes.sizes[0]);
    for (int64_t axis = 0; axis < tn_node_shape(x).rank; axis++)
        if (axis != axes.sizes[0] && chance(&m->dice, 25))
            axes.sizes[axes.rank++] = axis;
    bool keeps = chance(&m->dice, 60);
    tn_method method =
        PICK(&m->dice, TN_METHOD_SUM, TN_METHOD_MEAN, TN_METHOD_MEAN, TN_METHOD_MIN, TN_METHOD_MAX);
    tn_node y = choice == 3 ? tn_log_sum_exp(x, axes, keeps) : tn_reduce(x, method, axes, keeps);
    if (!keeps || chance(&m->dice, 40))
        return y;
    return tn_add(x, tn_tanh(with_noise(m, y)));
}

/* The second input is the number of elements. */
static tn_status reverse_floats(void *user, const void *const *inputs, void *const *outputs)
{
    (void)user;
    const float *x = inputs[0];
    float *y = outputs[0];
    int32_t count = *(const int32_t *)inputs[1];
    for (int32_t i = 0; i < count; i++)
        y[i] = x[count - 1 - i];
    return TN_OK;
}

static tn_node host_step(maker *m, tn_node x)
{
    if (chance(&m->dice, 30))
        return tn_check_finite(tn_tanh(x), "a random value");
    tn_shape shape = tn_node_shape(x);
    tn_custom_op op = {sizeof op, 1, "reverse", (tn_type[]){TN_F32}, .output_shapes = &shape};
    tn_node count = tn_fill(m->graph, TN_I32, TN_SCALAR, (double)elements_of(x)), output;
    tn_call_host(m->graph, &op, reverse_floats, (tn_node[]){tn_cast(x, TN_F32), count}, 2, &output);
    return tn_add(x, tn_cast(tn_stop_gradient(output), tn_node_type(x)));
}

tn_node take_step(maker *m, tn_node x)
{
    static const struct {
        step_fn *step;
        int percent;
        bool only_moves;
    } steps[] = {
        {function_step, 18, false},  {arithmetic_step, 17, false}, {logic_step, 3, false},
        {integer_step, 2, false},    {view_step, 14, true},        {concat_step, 5, true},
        {rearranging_step, 4, true}, {reduction_step, 8, false},   {host_step, 1, false},
        {product_step, 9, false},    {convolution_step, 4, false}, {pool_step, 3, false},
        {norm_step, 4, false},       {softmax_step, 3, false},     {lookup_step, 3, false},
        {sparse_step, 2, false},
    };
    if (m->is_long && chance(&m->dice, 30))
        return with_noise(m, tn_sin(tn_add(x, draw_partner(m, x))));
    size_t chosen = 0;
    int64_t most = m->is_long && chance(&m->dice, 90) ? steps[0].percent + steps[1].percent : 100;
    for (int64_t rest = roll(&m->dice, 0, most - 1); rest >= steps[chosen].percent;)
        rest -= steps[chosen++].percent;
    x = steps[chosen].step(m, x);
    return steps[chosen].only_moves ? x : with_noise(m, x);
}
