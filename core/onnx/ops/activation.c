/* Activations, clipping and dropout. */
#include "onnx/op.h"

#include <math.h>

static tn_status celu(onnx_call *call)
{
    double alpha = onnx_float(call, "alpha", 1);
    tn_node x = call->inputs[0];
    return onnx_yield(call, onnx_times(tn_elu(tn_divide(x, tn_scalar(x, alpha)), 1), alpha));
}

static tn_status elu(onnx_call *call)
{
    return onnx_yield(call, tn_elu(call->inputs[0], onnx_float(call, "alpha", 1)));
}

static tn_status selu(onnx_call *call)
{
    bool old = call->opset < 6;
    double alpha = onnx_float(call, "alpha", old ? 1.6732 : 1.67326319217681884765625);
    double gamma = onnx_float(call, "gamma", old ? 1.0507 : 1.05070102214813232421875);
    return onnx_yield(call, onnx_times(tn_elu(call->inputs[0], alpha), gamma));
}

static tn_status gelu(onnx_call *call)
{
    int approximate;
    TN_TRY(onnx_choice(call, "approximate", (const char *[]){"none", "tanh", NULL}, &approximate));
    return onnx_yield(call, (approximate ? tn_gelu_tanh : tn_gelu)(call->inputs[0]));
}

static tn_status swish(onnx_call *call)
{
    tn_node x = call->inputs[0];
    double alpha = onnx_float(call, "alpha", 1);
    return onnx_yield(call,
                      alpha == 1 ? tn_silu(x) : tn_multiply(x, tn_sigmoid(onnx_times(x, alpha))));
}

enum { BY_GELU, BY_SWISH };

static tn_status gate(onnx_call *call)
{
    REQUIRE(tn_shape_equal(tn_node_shape(call->inputs[0]), tn_node_shape(call->inputs[1])),
            "its inputs differ in shape");
    TN_TRY((call->op->variant == BY_GELU ? gelu : swish)(call));
    return onnx_yield(call, tn_multiply(call->outputs[0], call->inputs[1]));
}

static tn_status hard_sigmoid(onnx_call *call)
{
    tn_node scaled = onnx_times(call->inputs[0], onnx_float(call, "alpha", 0.2));
    return onnx_yield(call, tn_crelu(onnx_plus(scaled, onnx_float(call, "beta", 0.5))));
}

static tn_node hard_swish(tn_node x)
{
    return tn_multiply(x, tn_crelu(onnx_plus(onnx_times(x, 1.0 / 6), 0.5)));
}

static tn_node mish(tn_node x)
{
    return tn_multiply(x, tn_tanh(tn_softplus(x)));
}

static tn_node softsign(tn_node x)
{
    return tn_divide(x, onnx_plus(tn_abs(x), 1));
}

static tn_status leaky_relu(onnx_call *call)
{
    return onnx_yield(call, tn_leaky_relu(call->inputs[0], onnx_float(call, "alpha", 0.01)));
}

static tn_status prelu(onnx_call *call)
{
    tn_node x = call->inputs[0], slope = call->inputs[1];
    /* Before opset 7 a vector held a slope for each channel. */
    if (call->opset < 7 && onnx_rank(slope) == 1 && onnx_rank(x) > 1)
        slope = onnx_along(slope, 1, onnx_rank(x));
    /* A positive x stays out of the product, or an infinite one would give the slope a NaN
     * gradient. */
    tn_node zero = tn_scalar(x, 0), is_positive = tn_greater(x, zero);
    return onnx_yield(call,
                      tn_where(is_positive, x, tn_multiply(tn_where(is_positive, zero, x), slope)));
}

static tn_status thresholded_relu(onnx_call *call)
{
    tn_node x = call->inputs[0], threshold = tn_scalar(x, onnx_float(call, "alpha", 1));
    return onnx_yield(call, tn_where(tn_greater(x, threshold), x, tn_scalar(x, 0)));
}

/* x - sign * bias, truncated, without passing through a float. */
static tn_node shrink_integers(tn_node x, tn_node sign, double bias)
{
    tn_node shrunk = tn_subtract(x, onnx_times(sign, floor(bias)));
    if (bias == floor(bias))
        return shrunk;
    return tn_where(tn_equal(tn_sign(shrunk), sign), tn_subtract(shrunk, sign), shrunk);
}

static tn_status shrink(onnx_call *call)
{
    tn_type type = tn_node_type(call->inputs[0]);
    bool is_float = tn_type_is_float(type);
    tn_node x = tn_cast(call->inputs[0], tn_type_widen(type)), sign = tn_sign(x);
    double bound = onnx_float(call, "lambd", 0.5), bias = onnx_float(call, "bias", 0);
    bound = is_float ? bound : floor(bound);
    tn_node outside = tn_or(tn_greater(x, tn_scalar(x, bound)), tn_less(x, tn_scalar(x, -bound)));
    tn_node shrunk =
        is_float ? tn_subtract(x, onnx_times(sign, bias)) : shrink_integers(x, sign, bias);
    return onnx_yield(call, tn_cast(tn_where(outside, shrunk, tn_scalar(x, 0)), type));
}

static tn_status clip(onnx_call *call)
{
    tn_node x = call->inputs[0], low = onnx_optional(call, 1), high = onnx_optional(call, 2);
    if (call->opset < 11) {
        REQUIRE(!low && !high, "the bounds are attributes before opset 11, not inputs");
        return onnx_yield(call, tn_clamp(x, onnx_float(call, "min", -INFINITY),
                                         onnx_float(call, "max", INFINITY)));
    }
    if (low)
        x = tn_maximum(x, tn_reshape(low, TN_SCALAR));
    if (high)
        x = tn_minimum(x, tn_reshape(high, TN_SCALAR));
    return onnx_yield(call, x);
}

/* Only the input `training_mode`, new in opset 12, makes it drop anything. */
static tn_status dropout(onnx_call *call)
{
    tn_node x = call->inputs[0], kept = tn_fill(call->graph, TN_BOOL, tn_node_shape(x), 1);
    double ratio = 0.5;
    int64_t training = 0;
    TN_TRY(onnx_input_real(call, 1, &ratio));
    TN_TRY(onnx_input_int(call, 2, &training));
    if (training && ratio != 0) {
        REQUIRE(ratio > 0 && ratio < 1, "the ratio is not between 0 and 1");
        tn_node chance = tn_random_uniform(call->graph, TN_F32, tn_node_shape(x));
        kept = tn_greater_equal(chance, tn_scalar(chance, ratio));
        x = tn_where(kept, onnx_times(x, 1 / (1 - ratio)), tn_scalar(x, 0));
    }
    call->outputs[1] = call->opset < 10 ? tn_cast(kept, tn_node_type(x)) : kept;
    return onnx_yield(call, x);
}

const onnx_op onnx_activation_ops[] = {
    {"Celu", 1, 1, 1, .build = celu},
    {"Clip", 1, 1, 3, .build = clip},
    {"Dropout", 1, 1, 3, dropout, .extra_outputs = 1, .known = INPUT(1) | INPUT(2)},
    {"Elu", 1, 1, 1, .build = elu},
    {"GeGLU", 1, 2, 2, gate, .variant = BY_GELU, .widens = true},
    {"Gelu", 1, 1, 1, .build = gelu},
    {"HardSigmoid", 1, 1, 1, .build = hard_sigmoid},
    {"HardSwish", 1, 1, 1, onnx_unary, .unary = hard_swish},
    {"LeakyRelu", 1, 1, 1, .build = leaky_relu},
    {"Mish", 1, 1, 1, onnx_unary, .unary = mish},
    {"PRelu", 1, 2, 2, .build = prelu},
    {"Relu", 1, 1, 1, onnx_unary, .unary = tn_relu},
    {"Selu", 1, 1, 1, .build = selu},
    {"Shrink", 1, 1, 1, .build = shrink},
    {"Sigmoid", 1, 1, 1, onnx_unary, .unary = tn_sigmoid},
    {"Softplus", 1, 1, 1, onnx_unary, .unary = tn_softplus},
    {"Softsign", 1, 1, 1, onnx_unary, .unary = softsign},
    {"SwiGLU", 1, 2, 2, gate, .variant = BY_SWISH, .widens = true},
    {"Swish", 1, 1, 1, .build = swish},
    {"ThresholdedRelu", 1, 1, 1, .build = thresholded_relu},
    {0},
};
