/* Inputs on which simple formulas and shader compilers go wrong, and empty tensors. */
#include "graph/probes.h"

void hard_numbers(probe *p)
{
    tn_node far = vector(p, p->type, -100, 0, 100);
    expect_exactly(p, tn_tanh(far), -1, 0, 1);
    expect_vector(p, slope(tn_silu(far), far), 0, 0.5, 1);
    expect_vector(p, tn_softplus(far), 0, M_LN2, 100);
    expect_vector(p, tn_gelu(vector(p, p->type, -13.24, 20.625, 0)), 0, 20.625, 0);
    expect_vector(p, tn_gelu_tanh(vector(p, p->type, -13.24, 20.625, 0)), 0, 20.625, 0);
    tn_node tiny = vector(p, p->type, 0x1p-14, -0x1p-13, 0);
    expect_vector(p, tn_tanh(tiny), tanh(0x1p-14), tanh(-0x1p-13), 0);
    expect_vector(p, tn_asin(tiny), asin(0x1p-14), asin(-0x1p-13), 0);
    expect_vector(p, tn_acos(tiny), acos(0x1p-14), acos(-0x1p-13), M_PI_2);
    expect_vector(p, tn_acos(vector(p, p->type, 1 - 0x1p-20, 1, 1)), acos(1 - 0x1p-20), 0, 0);
    tn_node huge = vector(p, p->type, -0x1p100, 0x1p100, 0);
    expect_vector(p, slope(tn_gelu_tanh(huge), huge), 0, 1, 0.5);
    expect_vector(p, tn_asinh(huge), -101 * M_LN2, 101 * M_LN2, 0);
    expect_vector(p, tn_pow(vector(p, p->type, -2, 0, -4), vector(p, p->type, 3, 0, 1.5)), -8, 1,
                  NAN);
    expect_vector(p, tn_sin(vector(p, p->type, 1000, 0, 0)), sin(1000), 0, 0);
    expect_exactly(p, tn_round(vector(p, p->type, 0.5, 1.5, -2.5)), 0, 2, -2);
    expect_exactly(p, tn_floor_divide(vector(p, p->type, 1, -1, 1), vector(p, p->type, 0.1, 0, -3)),
                   9, -INFINITY, -1);

    tn_node rows = given(p, p->type, TN_SHAPE(3, 3), -INFINITY, 0, 0, -1e4, -1e4, -INFINITY,
                         -INFINITY, -INFINITY, -INFINITY);
    expect(p, tn_softmax(rows, 1), TN_SHAPE(3, 3), 0, 0.5, 0.5, 0.5, 0.5, 0, NAN, NAN, NAN);
    tn_node sure = given(p, p->type, TN_SHAPE(2, 3), 1000, 0, -INFINITY, 0, 0, -INFINITY);
    tn_node loss = tn_softmax_crossentropy(sure, vector(p, TN_I32, 1, 0));
    expect_vector(p, loss, 1000, M_LN2);
    expect(p, slope(loss, sure), TN_SHAPE(2, 3), 1, -1, 0, -0.5, 0.5, 0);

    tn_node offset = vector(p, p->type, 40000, 40001, 40002, 40003);
    double unit = 0.5 / sqrt(1.25 + 1e-5);
    expect_vector(p, tn_normalize(offset, NULL, NULL, TN_METHOD_STANDARD, TN_SHAPE(0), 1e-5, NULL),
                  -3 * unit, -unit, unit, 3 * unit);
}

void special_values(probe *p)
{
    tn_node ones = vector(p, TN_F32, 1, -1);
    const float constants[] = {3e38F, 1e-30F, -0.0F, INFINITY};
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        expect_exactly(p, tn_multiply(ones, tn_scalar(ones, constants[i])), constants[i],
                       -constants[i]);

    tn_node x = vector(p, p->type, NAN, -INFINITY, INFINITY, 0.5), zero = tn_scalar(x, 0);
    expect_vector(p, tn_relu(x), NAN, 0, INFINITY, 0.5);
    expect_vector(p, tn_screlu(x), NAN, 0, 1, 0.25);
    expect_vector(p, tn_minimum(zero, x), NAN, -INFINITY, 0, 0);
    expect_vector(p, tn_multiply(x, zero), NAN, NAN, NAN, 0);
    expect_vector(p, tn_sigmoid(x), NAN, 0, 1, 1 / (1 + exp(-0.5)));
    expect(p, tn_reduce(x, TN_METHOD_MAX, TN_SHAPE(0), false), TN_SCALAR, NAN);
    tn_window_options pairs = tn_square_window(2, 2, 0);
    expect(p, tn_pool(tn_reshape(x, TN_SHAPE(1, 1, 4)), TN_METHOD_MAX, &pairs), TN_SHAPE(1, 1, 2),
           NAN, INFINITY);
    /* An infinite gradient stops at a flat stretch instead of turning into NaN. */
    tn_node steep = tn_multiply(tn_relu(x), tn_scalar(x, INFINITY));
    expect_vector(p, slope(steep, x), INFINITY, 0, INFINITY, INFINITY);

    tn_node chances = vector(p, p->type, 0, 0.5), entropy = tn_crossentropy(chances, chances);
    expect_vector(p, entropy, 0, M_LN2 / 2);
    expect_vector(p, slope(tn_crossentropy(chances, vector(p, p->type, 0, 1)), chances), 0, -2);
}

void kinks(probe *p)
{
    tn_node x = vector(p, p->type, -1, 0, 0.5, 1, 6), one = tn_scalar(x, 1);
    expect_vector(p, slope(tn_relu(x), x), 0, 0, 1, 1, 1);
    expect_vector(p, slope(tn_crelu(x), x), 0, 0, 1, 0, 0);
    expect_vector(p, slope(tn_screlu(x), x), 0, 0, 1, 0, 0);
    expect_vector(p, slope(tn_relu6(x), x), 0, 0, 1, 1, 0);
    expect_vector(p, slope(tn_abs(x), x), -1, 0, 1, 1, 1);
    expect_vector(p, slope(tn_abs_power(x, 0.5), x), -0.5, 0, M_SQRT1_2, 0.5, 0.5 / sqrt(6));
    expect_vector(p, slope(tn_maximum(x, one), x), 0, 0, 0, 0.5, 1);
    expect_vector(p, slope(tn_pow(x, tn_scalar(x, 0)), x), 0, 0, 0, 0, 0);
    expect_vector(p, slope(tn_pow(tn_scalar(x, 0), tn_abs(x)), x), 0, 0, 0, 0, 0);
    tn_node tied = vector(p, p->type, 3, 1, 3);
    expect_vector(p, slope(tn_reduce(tied, TN_METHOD_MAX, TN_SHAPE(0), false), tied), 0.5, 0, 0.5);
    expect_vector(p, tn_reduce(tied, TN_METHOD_ARGMAX, TN_SHAPE(0), true), 0);
}

#define expect_empty(p, node, shape) expect_array(p, node, shape, NULL)

void empty_tensors(probe *p)
{
    tn_node wide = drawn(p, TN_SHAPE(2, 0), 0, 1), tall = drawn(p, TN_SHAPE(0, 3), 0, 1);
    tn_node x = given(p, p->type, TN_SHAPE(2, 1), 1, 2);
    tn_node nobody = given_values(p, TN_I32, TN_SHAPE(0), NULL, 0);
    expect(p, tn_matmul(wide, tall), TN_SHAPE(2, 3), 0, 0, 0, 0, 0, 0);
    expect(p, tn_sum(wide), TN_SCALAR, 0);
    expect(p, tn_mean(wide), TN_SCALAR, NAN);
    expect_vector(p, tn_reduce(wide, TN_METHOD_PRODUCT, TN_SHAPE(1), false), 1, 1);
    expect_vector(p, tn_log_sum_exp(wide, TN_SHAPE(1), false), -INFINITY, -INFINITY);
    expect(p, tn_concat(LIST_OF(tn_node, wide, x, wide), 1), TN_SHAPE(2, 1), 1, 2);
    expect(p, tn_pad(wide, TN_SHAPE(0, 1), TN_SHAPE(0, 0), TN_PAD_CONSTANT, 7), TN_SHAPE(2, 1), 7,
           7);
    expect(p, slope(tn_multiply(x, wide), x), TN_SHAPE(2, 1), 0, 0);
    expect(p, tn_scatter_add(x, nobody, tn_gather(x, nobody, 0), 0), TN_SHAPE(2, 1), 1, 2);
    expect(p, tn_sparse_affine(x, tn_cast(wide, TN_I32), NULL, vector(p, p->type, 5)),
           TN_SHAPE(2, 1), 5, 5);
    tn_node no_channels = drawn(p, TN_SHAPE(1, 0, 2), 0, 1);
    expect(p, tn_conv(no_channels, no_channels, vector(p, p->type, 4), NULL), TN_SHAPE(1, 1, 1), 4);

    expect_empty(p, tn_softmax(tn_exp(tall), 1), TN_SHAPE(0, 3));
    expect_empty(p, tn_softmax_crossentropy(tall, nobody), TN_SHAPE(0));
    expect_empty(p, tn_normalize(tall, NULL, NULL, TN_METHOD_RMS, TN_SHAPE(1), 0, NULL),
                 TN_SHAPE(0, 3));
    expect_empty(p, tn_select(tall, nobody, 1), TN_SHAPE(0, 1));
    expect_empty(p, slope(tn_matmul(wide, tall), tall), TN_SHAPE(0, 3));
}

void narrow_floats(probe *p)
{
    expect_exactly(p, tn_swiglu(vector(p, TN_F16, 12), vector(p, TN_F16, 2)), 24);
    tn_node fine = vector(p, TN_F32, 2049, 1 + 0x1p-9, 1e5);
    expect_exactly(p, tn_cast(tn_cast(fine, TN_F16), TN_F32), 2048, 1 + 0x1p-9, INFINITY);
    expect_exactly(p, tn_cast(tn_cast(fine, TN_BF16), TN_F32), 2048, 1, 99840);
    /* The sum is beyond f16, the mean is not. */
    tn_node large = tn_broadcast(vector(p, TN_F16, 1000), TN_SHAPE(100));
    expect_exactly(p, tn_reduce(large, TN_METHOD_MEAN, TN_SHAPE(0), true), 1000);
}
