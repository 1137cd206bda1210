/* Products, convolutions and attention whose factors are both integers. */
#include "onnx/ops/quantize.h"

/* A left factor may have a scale and a zero for each row. */
static tn_node left_factor(const onnx_call *call, size_t levels, size_t scale, size_t zero)
{
    onnx_quantized x = onnx_quantized_inputs(call, levels, scale, zero);
    return onnx_dequantize(onnx_rank(x.levels) > 1 ? onnx_per_axis(x, onnx_rank(x.levels) - 2) : x);
}

/* Those of a right factor are for each column, and so broadcast as they are. */
static tn_node right_factor(const onnx_call *call, size_t levels, size_t scale, size_t zero)
{
    return onnx_dequantize(onnx_quantized_inputs(call, levels, scale, zero));
}

static tn_node filters(const onnx_call *call, size_t levels, size_t scale, size_t zero)
{
    return onnx_dequantize(onnx_per_axis(onnx_quantized_inputs(call, levels, scale, zero), 0));
}

static tn_status yield_with_bias(onnx_call *call, tn_node y, size_t bias, tn_type type)
{
    if (onnx_optional(call, bias))
        y = tn_add(y, tn_cast(call->inputs[bias], TN_F32));
    return onnx_yield(call, tn_cast(y, type));
}

static tn_status matmul_integer(onnx_call *call)
{
    enum { A, B, A_ZERO, B_ZERO };
    return onnx_yield(call, tn_matmul(left_factor(call, A, ONNX_NO_INPUT, A_ZERO),
                                      right_factor(call, B, ONNX_NO_INPUT, B_ZERO)));
}

static tn_status matmul_integer_to_float(onnx_call *call)
{
    enum { A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS };
    tn_node y =
        tn_matmul(left_factor(call, A, A_SCALE, A_ZERO), right_factor(call, B, B_SCALE, B_ZERO));
    return yield_with_bias(call, y, BIAS, tn_node_type(call->inputs[A_SCALE]));
}

static tn_status dynamic_quantize_matmul(onnx_call *call)
{
    enum { A, B, B_SCALE, B_ZERO, BIAS };
    tn_node y = tn_matmul(onnx_dequantize(onnx_quantize_dynamically(call->inputs[A])),
                          right_factor(call, B, B_SCALE, B_ZERO));
    return yield_with_bias(call, y, BIAS, tn_node_type(call->inputs[A]));
}

/* The inputs that QLinearMatMul, QLinearConv and QGemm start with. */
enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, AFTER_FACTORS };

/* An i32 bias counts in units of the product of the factors' scales. */
static tn_node dequantized_bias(const onnx_call *call, size_t index)
{
    if (!onnx_optional(call, index))
        return NULL;
    tn_node scale = tn_multiply(tn_cast(onnx_uniform_input(call, X_SCALE), TN_F32),
                                tn_cast(onnx_uniform_input(call, W_SCALE), TN_F32));
    return tn_multiply(tn_cast(call->inputs[index], TN_F32), scale);
}

static tn_status linear_matmul(onnx_call *call)
{
    tn_node y =
        tn_matmul(left_factor(call, X, X_SCALE, X_ZERO), right_factor(call, W, W_SCALE, W_ZERO));
    return onnx_yield_quantized(call, y, AFTER_FACTORS, TN_U8);
}

static tn_status quantized_gemm(onnx_call *call)
{
    enum { BIAS = AFTER_FACTORS, Y_SCALE };
    onnx_quantized w = onnx_quantized_inputs(call, W, W_SCALE, W_ZERO);
    tn_node factors[] = {right_factor(call, X, X_SCALE, X_ZERO),
                         onnx_dequantize(onnx_per_axis(w, !onnx_int(call, "transB", 0))),
                         dequantized_bias(call, BIAS)};
    if (factors[2])
        factors[2] = onnx_times(factors[2], onnx_float(call, "alpha", 1));
    TN_TRY(onnx_build_as(call, "Gemm", factors, COUNT_OF(factors)));
    return onnx_optional(call, Y_SCALE)
               ? onnx_yield_quantized(call, call->outputs[0], Y_SCALE, TN_U8)
               : TN_OK;
}

static tn_status conv_integer(onnx_call *call)
{
    enum { IMAGE, FILTERS, IMAGE_ZERO, FILTER_ZERO };
    enum { MOST_EXACT_TERMS = 256 };
    tn_node factors[] = {right_factor(call, IMAGE, ONNX_NO_INPUT, IMAGE_ZERO),
                         filters(call, FILTERS, ONNX_NO_INPUT, FILTER_ZERO)};
    /* Patches would serve a depthwise convolution badly, and its few terms are exact in f32. */
    tn_shape shape = tn_node_shape(factors[1]);
    bool is_depthwise = onnx_int(call, "group", 1) > 1 && shape.sizes[1] == 1 &&
                        onnx_span(shape, 2, shape.rank) <= MOST_EXACT_TERMS &&
                        tn_graph_autocast(call->graph) == TN_F32;
    for (size_t i = 0; is_depthwise && i < COUNT_OF(factors); i++)
        factors[i] = tn_cast(factors[i], TN_F32);
    TN_TRY(onnx_build_as(call, "Conv", factors, COUNT_OF(factors)));
    return onnx_yield(call, tn_cast(call->outputs[0], TN_I32));
}

static tn_status linear_conv(onnx_call *call)
{
    enum { Y_SCALE = AFTER_FACTORS, Y_ZERO, BIAS };
    bool are_last = onnx_int(call, "channels_last", 0);
    tn_node factors[] = {onnx_channels_first(right_factor(call, X, X_SCALE, X_ZERO), are_last),
                         filters(call, W, W_SCALE, W_ZERO), dequantized_bias(call, BIAS)};
    TN_TRY(onnx_build_as(call, "Conv", factors, COUNT_OF(factors)));
    return onnx_yield_quantized(call, onnx_channels_back(call->outputs[0], are_last), Y_SCALE,
                                TN_U8);
}

static tn_status quantized_attention(onnx_call *call)
{
    enum { TOKENS, WEIGHTS, BIAS, TOKEN_SCALE, WEIGHT_SCALE, MASK, TOKEN_ZERO, WEIGHT_ZERO, PAST };
    tn_type type = tn_node_type(call->inputs[BIAS]);
    tn_node inputs[] = {tn_cast(right_factor(call, TOKENS, TOKEN_SCALE, TOKEN_ZERO), type),
                        tn_cast(right_factor(call, WEIGHTS, WEIGHT_SCALE, WEIGHT_ZERO), type),
                        call->inputs[BIAS], onnx_optional(call, MASK), onnx_optional(call, PAST)};
    return onnx_build_in(call, ONNX_MICROSOFT, "Attention", inputs, COUNT_OF(inputs));
}

#define SCALES (INPUT(X_SCALE) | INPUT(W_SCALE) | INPUT(AFTER_FACTORS))

const onnx_op onnx_quantized_product_ops[] = {
    {"ConvInteger", 1, 2, 4, conv_integer, .filters = 1},
    {"DynamicQuantizeMatMul", 1, 3, 5, dynamic_quantize_matmul, .statistics = INPUT(2), .matrix = 1,
     .domain = ONNX_MICROSOFT},
    {"MatMulInteger", 1, 2, 4, matmul_integer, .matrix = 1},
    {"MatMulIntegerToFloat", 1, 4, 7, matmul_integer_to_float, .statistics = INPUT(2) | INPUT(3),
     .matrix = 1, .domain = ONNX_MICROSOFT},
    {"QAttention", 1, 5, 9, quantized_attention, .extra_outputs = 1,
     .statistics = INPUT(3) | INPUT(4), .matrix = 1, .domain = ONNX_MICROSOFT},
    {"QGemm", 1, 6, 9, quantized_gemm, .statistics = SCALES | INPUT(AFTER_FACTORS + 1), .matrix = W,
     .domain = ONNX_MICROSOFT},
    {"QLinearConv", 1, 8, 9, linear_conv, .statistics = SCALES, .filters = W},
    {"QLinearConv", 1, 8, 9, linear_conv, .statistics = SCALES, .filters = W,
     .domain = ONNX_MICROSOFT},
    {"QLinearMatMul", 1, 8, 8, linear_matmul, .statistics = SCALES, .matrix = W},
    {0},
};
