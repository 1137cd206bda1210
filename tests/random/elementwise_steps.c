/* The elementwise steps of a random graph. Functions are given arguments inside their domains, so
 * that every value stays finite. */
#include "kinks.h"

static tn_node plus(tn_node x, double amount)
{
    return tn_add(x, tn_scalar(x, amount));
}

static tn_node above_one(tn_node x)
{
    return plus(tn_softplus(x), 1.25);
}

static tn_node below_one(tn_node x)
{
    return tn_multiply(tn_tanh(x), tn_scalar(x, 0.75));
}

/* Of x's shape, or of one that broadcasts to it. */
static tn_node draw_second_operand(maker *m, tn_node x)
{
    tn_shape shape = tn_node_shape(x);
    if (chance(&m->dice, 35))
        for (int64_t axis = 0; axis < shape.rank; axis++)
            if (chance(&m->dice, 55))
                shape.sizes[axis] = 1;
    return draw_operand(m, tn_node_type(x), shape);
}

static tn_node clamp(tn_node x)
{
    return tn_clamp(x, -0.5, 1);
}

static tn_node leaky_relu(tn_node x)
{
    return tn_leaky_relu(x, 0.125);
}

static tn_node elu(tn_node x)
{
    return tn_elu(x, 0.5);
}

tn_node function_step(maker *m, tn_node x)
{
    static unary_fn *const smooth[] = {tn_negate, tn_square,    tn_sin,          tn_cos,
                                       tn_atan,   tn_tanh,      tn_asinh,        tn_erf,
                                       tn_gelu,   tn_gelu_tanh, tn_squared_relu, tn_sigmoid,
                                       tn_silu,   tn_softplus,  tn_stop_gradient};
    static unary_fn *const bent[] = {tn_relu,  tn_relu,   tn_relu, tn_relu,    tn_abs, tn_relu6,
                                     tn_crelu, tn_screlu, clamp,   leaky_relu, elu};
    static unary_fn *const stepped[] = {tn_sign, tn_floor, tn_ceil, tn_round};
    static unary_fn *const on_large[] = {tn_reciprocal, tn_sqrt,  tn_rsqrt,
                                         tn_log,        tn_log1p, tn_acosh};
    static unary_fn *const on_small[] = {tn_exp,  tn_expm1, tn_tan,  tn_asin,
                                         tn_acos, tn_sinh,  tn_cosh, tn_atanh};
    int64_t choice = roll(&m->dice, 0, 15);
    if (choice == 0)
        return PICK_FROM(&m->dice, on_large)(above_one(x));
    if (choice == 1)
        return PICK_FROM(&m->dice, on_small)(below_one(x));
    if (choice == 2)
        return tn_add(x, kinked_function(m, JUMPS, PICK_FROM(&m->dice, stepped), x));
    if (choice == 3)
        return chance(&m->dice, 60) ? tn_dropout(x, 0.25) : tn_abs_power(x, 2.5);
    if (choice <= 8)
        return kinked_function(m, BENDS, PICK_FROM(&m->dice, bent), x);
    return PICK_FROM(&m->dice, smooth)(x);
}

tn_node arithmetic_step(maker *m, tn_node x)
{
    static binary_fn *const smooth[] = {tn_add,      tn_add,      tn_add,    tn_subtract,
                                        tn_multiply, tn_multiply, tn_swiglu, tn_squared_difference};
    static binary_fn *const stepped[] = {tn_mod, tn_floor_mod, tn_floor_divide};
    tn_node y = draw_second_operand(m, x);
    switch (roll(&m->dice, 0, 19)) {
    case 0:
        return tn_divide(x, above_one(y));
    case 1:
        return kinked_pair(m, JUMPS, PICK_FROM(&m->dice, stepped), x, above_one(y));
    case 2:
        return chance(&m->dice, 50) ? tn_pow(above_one(x), below_one(y))
                                    : tn_power_error(tn_tanh(x), below_one(y), 2.5);
    case 3:
        return tn_add_n((tn_node[]){x, y, x}, 3);
    case 4:
    case 5:
        return kinked_pair(m, BENDS, chance(&m->dice, 50) ? tn_minimum : tn_maximum, x, y);
    case 6:
    case 7:
    case 8:
        return PICK_FROM(&m->dice, smooth)(y, x);
    default:
        return PICK_FROM(&m->dice, smooth)(x, y);
    }
}

static tn_node draw_condition(maker *m, tn_node x)
{
    static binary_fn *const orders[] = {tn_less, tn_less_equal, tn_greater, tn_greater_equal};
    if (chance(&m->dice, 60)) {
        tn_node y = draw_second_operand(m, x);
        return kinked_pair(m, JUMPS, PICK_FROM(&m->dice, orders), x, y);
    }
    /* Any rounding error can change an equality, so only whole numbers are compared. */
    tn_node whole = tn_cast(draw_indices(m, tn_node_shape(x), -1, 1), tn_node_type(x));
    if (chance(&m->dice, 50))
        return (chance(&m->dice, 50) ? tn_is_nan : tn_is_finite)(tn_log(whole));
    return (chance(&m->dice, 50) ? tn_equal : tn_not_equal)(whole,
                                                            kinked_function(m, JUMPS, tn_round, x));
}

tn_node logic_step(maker *m, tn_node x)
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
    return tn_where(condition, x, draw_second_operand(m, x));
}

static tn_node truncated(tn_node x)
{
    return tn_cast(plus(tn_clamp(x, -4, 4), 4), TN_I32);
}

/* Returns a tensor of a's shape, made by an integer op that is not elementwise. */
static tn_node gather_integers(maker *m, tn_node a)
{
    tn_shape shape = tn_node_shape(a);
    if (shape.rank < 2 || shape.sizes[shape.rank - 1] > 100)
        return tn_add(a, tn_sum(a));
    int64_t width = shape.sizes[shape.rank - 1];
    if (chance(&m->dice, 30))
        return tn_scatter(
            a, draw_indices(m, TN_SHAPE(width), 0, width - 1), tn_not(a), -1,
            PICK(&m->dice, TN_METHOD_REPLACE, TN_METHOD_MIN, TN_METHOD_MAX, TN_METHOD_PRODUCT));
    if (chance(&m->dice, 50))
        return tn_matmul(a,
                         tn_cast(draw_indices(m, TN_SHAPE(width, width), 0, 2), tn_node_type(a)));
    return tn_subtract(a, tn_reduce(a, PICK(&m->dice, TN_METHOD_SUM, TN_METHOD_MIN, TN_METHOD_MAX),
                                    TN_SHAPE(-1), true));
}

tn_node integer_step(maker *m, tn_node x)
{
    static binary_fn *const operations[] = {
        tn_add,         tn_subtract,  tn_multiply, tn_divide, tn_floor_divide,
        tn_mod,         tn_floor_mod, tn_or,       tn_xor,    tn_shift_left,
        tn_shift_right, tn_minimum,   tn_maximum};
    tn_type type = PICK(&m->dice, TN_I32, TN_I32, TN_I32, TN_U8, TN_I64, TN_I8, TN_I16);
    tn_node a = tn_cast(kinked_function(m, JUMPS, truncated, x), type);
    tn_node b = tn_cast(draw_indices(m, tn_node_shape(x), 0, 2), type);
    if (chance(&m->dice, 20))
        a = tn_not(a);
    tn_node result = PICK_FROM(&m->dice, operations)(a, b);
    if (chance(&m->dice, 30))
        result = gather_integers(m, result);
    maybe_output(m, result, 20);
    if (chance(&m->dice, 25))
        result = tn_add(
            result, tn_reshape(tn_range(m->graph, type, elements_of(x), 0, 1), tn_node_shape(x)));
    return tn_add(x, tn_cast(tn_and(result, tn_scalar(result, 1)), tn_node_type(x)));
}
