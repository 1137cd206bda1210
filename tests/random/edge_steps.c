/* Steps at the edges of the number types. The reference runs the same composed ops as the device,
 * so where both could go wrong alike, tn_check_finite states what must hold. */
#include "kinks.h"

#include <math.h>

/* A 64-bit integer against a constant. Compilers narrow those that they can see came from 32 bits.
 */
static tn_node long_integer_step(maker *m, tn_node x)
{
    static binary_fn *const operations[] = {tn_less,          tn_less_equal, tn_greater,
                                            tn_greater_equal, tn_equal,      tn_divide,
                                            tn_floor_mod,     tn_minimum,    tn_maximum};
    static const double constants[] = {-0x1p40, -0x1p31, -3, -1, 0, 1, 2, 5, 0x1p31, 0x1p60};
    tn_shape shape = tn_node_shape(x);
    tn_node value = chance(&m->dice, 50)
                        ? tn_cast(draw_indices(m, shape, -6, 6), TN_I64)
                        : tn_reshape(tn_range(m->graph, TN_I64, elements_of(x), 0, 1), shape);
    tn_node constant = tn_scalar(value, PICK_FROM(&m->dice, constants));
    binary_fn *operation = PICK_FROM(&m->dice, operations);
    tn_node result = chance(&m->dice, 70) ? operation(value, constant) : operation(constant, value);
    result = tn_cast(maybe_output(m, result, 30), TN_I64);
    return tn_add(x, tn_cast(tn_and(result, tn_scalar(result, 1)), tn_node_type(x)));
}

/* A result that fits f16, from terms whose sum or squares do not. */
static tn_node overflowing_step(maker *m, tn_node x)
{
    const double size = 32768;
    tn_node near_one = tn_cast(finite_tanh(tn_stop_gradient(with_rank(m, x, 2))), TN_F32);
    near_one = tn_add(tn_multiply(near_one, tn_scalar(near_one, 0.25)), tn_scalar(near_one, 1.5));
    tn_node large =
        with_noise(m, tn_cast(tn_multiply(near_one, tn_scalar(near_one, size)), TN_F16));
    tn_node y;
    double scale = 1 / size;
    switch (roll(&m->dice, 0, 3)) {
    case 0:
        y = tn_reduce(large, TN_METHOD_MEAN, TN_SHAPE(roll(&m->dice, 0, 1)), true);
        break;
    case 1:
        y = tn_add_n((tn_node[]){large, large, tn_negate(large)}, 3);
        break;
    case 2:
        y = tn_normalize(large, NULL, NULL, TN_METHOD_RMS, TN_SHAPE(1), 1e-5, NULL);
        scale = 1;
        break;
    default:
        y = tn_power_error(large, tn_negate(large), 0.5);
        scale = 1.0 / 256;
    }
    y = tn_cast(tn_check_finite(with_noise(m, y), "a result from large f16 terms"), TN_F32);
    y = tn_broadcast(tn_multiply(y, tn_scalar(y, scale)), tn_node_shape(large));
    return tn_add(x, tn_cast(tn_reshape(y, tn_node_shape(x)), tn_node_type(x)));
}

/* One table, read several times and at repeated indices. */
static tn_node rereading_step(maker *m, tn_node x)
{
    x = with_rank(m, x, 2);
    tn_shape shape = tn_node_shape(x);
    tn_node sum = x;
    for (int64_t reads = roll(&m->dice, 2, 4); reads > 0; reads--) {
        int axis = chance(&m->dice, 25);
        int64_t last = shape.sizes[axis] - 1, first = chance(&m->dice, 50) ? last - (last > 0) : 0;
        if (axis == 1 && chance(&m->dice, 50))
            sum = tn_add(sum,
                         tn_select(x, draw_indices(m, TN_SHAPE(shape.sizes[0]), first, last), 1));
        else
            sum = tn_add(
                sum, tn_gather(x, draw_indices(m, TN_SHAPE(shape.sizes[axis]), first, last), axis));
    }
    return tn_multiply(sum, tn_scalar(sum, 0.25));
}

/* Some elements become 0 or minus infinity, though never the first of a row. */
static tn_node masking_step(maker *m, tn_node x)
{
    tn_node bounded = finite_tanh(with_rank(m, x, 2)), y, gradient;
    tn_shape shape = tn_node_shape(bounded);
    tn_node is_later = tn_cast(tn_range(m->graph, TN_I32, shape.sizes[1], 0, 1), TN_BOOL);
    tn_node is_masked = tn_and(is_later, tn_cast(draw_indices(m, shape, 0, 1), TN_BOOL));
    tn_node zeroed = tn_multiply(bounded, tn_cast(tn_not(is_masked), tn_node_type(x)));
    tn_node sunk = tn_add(bounded, tn_where(is_masked, tn_scalar(x, -INFINITY), tn_scalar(x, 0)));
    switch (roll(&m->dice, 0, 5)) {
    case 0:
        y = tn_softmax(sunk, 1);
        break;
    case 1:
        y = tn_log_sum_exp(sunk, TN_SHAPE(1), true);
        break;
    case 2:
        y = tn_exp(tn_log_softmax(sunk, 1));
        break;
    case 3:
        y = tn_add(tn_softplus(sunk), tn_sigmoid(sunk));
        break;
    case 4:
        y = tn_reduce(zeroed, TN_METHOD_PRODUCT, TN_SHAPE(1), true);
        break;
    default:
        y = tn_abs_power(zeroed, 2.5);
    }
    tn_gradients(tn_square(y), &bounded, 1, &gradient);
    tn_check_finite(gradient, "a gradient at zeros or infinities");
    return tn_reshape(tn_add(bounded, y), tn_node_shape(x));
}

tn_node edge_step(maker *m, tn_node x)
{
    static step_fn *const steps[] = {long_integer_step, long_integer_step, rereading_step,
                                     masking_step};
    if (m->uses_other_types && chance(&m->dice, 60))
        return overflowing_step(m, x);
    return PICK_FROM(&m->dice, steps)(m, x);
}
