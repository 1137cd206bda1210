/* ONNX Runtime's quantised ops without a product. Each is a float op between dequantising and
 * quantising, which the compiler fuses into it. */
#include "onnx/ops/quantize.h"
#include "onnx/parts.h"

enum { PARTS = 3 }; /* the inputs of one operand: its levels, scale and zero */

static tn_status read_operand(const onnx_call *call, size_t first, tn_node *values)
{
    onnx_quantized x = onnx_quantized_inputs(call, first, first + 1, first + 2);
    REQUIRE(x.levels && x.scale, "its input %zu or the scale after it is left out", first);
    *values = onnx_dequantize(x);
    return TN_OK;
}

/* The op of the name after "QLinear". The row's `variant` counts its operands. */
static tn_status linear_op(onnx_call *call)
{
    enum { AXES_ARE_AN_ATTRIBUTE = 13 }; /* an opset, in which softmax is over one axis too */
    size_t count = call->op->variant;
    bool are_last = onnx_int(call, "channels_last", 0);
    tn_node operands[2] = {0};
    for (size_t i = 0; i < count; i++)
        TN_TRY(read_operand(call, PARTS * i, &operands[i]));
    operands[0] = onnx_channels_first(operands[0], are_last);
    call->opset = onnx_int(call, "opset", AXES_ARE_AN_ATTRIBUTE);
    TN_TRY(onnx_build_as(call, call->op->name + strlen("QLinear"), operands, count));
    return onnx_yield_quantized(call, onnx_channels_back(call->outputs[0], are_last), PARTS * count,
                                tn_node_type(call->inputs[0]));
}

static tn_status linear_concat(onnx_call *call)
{
    enum { Y_SCALE, Y_ZERO, OPERANDS };
    size_t count = (call->input_count - OPERANDS) / PARTS;
    REQUIRE(call->input_count == OPERANDS + PARTS * count, "each part needs a scale and a zero");
    tn_node *parts = onnx_pool_alloc(call->pool, count, sizeof(tn_node));
    TRY_ALLOC(parts);
    for (size_t i = 0; i < count; i++) {
        TN_TRY(read_operand(call, OPERANDS + PARTS * i, &parts[i]));
        TN_TRY(onnx_yield_quantized(call, parts[i], Y_SCALE, TN_U8));
        parts[i] = call->outputs[0];
    }
    return onnx_build_as(call, "Concat", parts, count);
}

static tn_status linear_where(onnx_call *call)
{
    enum { CONDITION, IF_TRUE, IF_FALSE = IF_TRUE + PARTS, Y_SCALE = IF_FALSE + PARTS };
    tn_node if_true, if_false;
    TN_TRY(read_operand(call, IF_TRUE, &if_true));
    TN_TRY(read_operand(call, IF_FALSE, &if_false));
    return onnx_yield_quantized(call, tn_where(call->inputs[CONDITION], if_true, if_false), Y_SCALE,
                                TN_U8);
}

static tn_status channels_last_max_pool(onnx_call *call)
{
    tn_node x = onnx_channels_first(call->inputs[0], true);
    TN_TRY(onnx_build_as(call, "MaxPool", &x, 1));
    return onnx_yield(call, onnx_channels_back(call->outputs[0], true));
}

/* Three tables and the norm's two vectors are quantised. Their scales follow, and then their zeros.
 */
static tn_status embed_norm(onnx_call *call)
{
    enum { TENSORS = 2, COUNT = 5, MASK = TENSORS + COUNT, SCALES, ZEROS = SCALES + COUNT };
    tn_node inputs[MASK + 1];
    for (size_t i = 0; i <= MASK; i++)
        inputs[i] = onnx_optional(call, i);
    for (size_t i = 0; i < COUNT; i++) {
        onnx_quantized x = onnx_quantized_inputs(call, TENSORS + i, SCALES + i, ZEROS + i);
        REQUIRE(!x.levels || x.scale, "the scale of its input %zu is left out", TENSORS + i);
        inputs[TENSORS + i] = x.levels ? onnx_dequantize(x) : NULL;
    }
    return onnx_build_in(call, ONNX_MICROSOFT, "EmbedLayerNormalization", inputs, COUNT_OF(inputs));
}

/* ---- DynamicQuantizeLSTM: an LSTM on weights that parts of their own dequantise ---------------
 */

#define WEIGHT_PART ONNX_PARTS "weights"

/* [directions, inputs, gates], with a scale for each direction or also for each gate. */
static tn_status lstm_weights(onnx_call *call)
{
    onnx_quantized w = onnx_quantized_inputs(call, 0, 1, 2);
    tn_node *parts[] = {&w.scale, &w.zero};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (onnx_rank(*parts[i]))
            *parts[i] = tn_reshape(*parts[i], TN_SHAPE(onnx_size(*parts[i], 0), 1, -1));
    return onnx_yield(call, tn_transpose(onnx_dequantize(w), 1, 2));
}

static tn_status split_lstm(const Onnx__NodeProto *node, onnx_replacement *place)
{
    char *inputs[] = {"x",       "wq", "rq",      "b",      "lengths", "first_h",
                      "first_c", "p",  "w_scale", "w_zero", "r_scale", "r_zero"};
    char *of_layer[] = {"x", "w", "r", "b", "lengths", "first_h", "first_c", "p"};
    char *of_w[] = {"wq", "w_scale", "w_zero"}, *of_r[] = {"rq", "r_scale", "r_zero"};
    char *outputs[] = {"y", "h", "c"};
    Onnx__NodeProto parts[] = {
        onnx_part(node, WEIGHT_PART, PARTS, of_w, 1, &of_layer[1]),
        onnx_part(node, WEIGHT_PART, PARTS, of_r, 1, &of_layer[2]),
        onnx_part(node, NULL, COUNT_OF(of_layer), of_layer, COUNT_OF(outputs), outputs)};
    parts[2].op_type = "LSTM";
    Onnx__NodeProto *listed[] = {parts, parts + 1, parts + 2};
    Onnx__FunctionProto function = onnx_function(COUNT_OF(listed), listed, COUNT_OF(inputs), inputs,
                                                 COUNT_OF(outputs), outputs);
    return onnx_replace_by(place, &function);
}

/* Their only floats are scales, which training leaves alone. */
#define LAYER(name, least, most, function, operands)                                               \
    {                                                                                              \
        name, 1, least, most, function, .statistics = UINT32_MAX, .variant = (operands),           \
                                        .domain = ONNX_MICROSOFT                                   \
    }

const onnx_op onnx_quantized_layer_ops[] = {
    {"DynamicQuantizeLSTM", 1, 12, 12, .extra_outputs = 2, .domain = ONNX_MICROSOFT,
     .split = split_lstm},
    {"DynamicQuantizeLSTM", 1, 3, 3, lstm_weights, .statistics = UINT32_MAX, .domain = WEIGHT_PART},
    LAYER("NhwcMaxPool", 1, 1, channels_last_max_pool, 1),
    {"QEmbedLayerNormalization", 1, 1, 18, embed_norm, .extra_outputs = 1, .statistics = UINT32_MAX,
     .domain = ONNX_MICROSOFT},
    LAYER("QLinearAdd", 2, 8, linear_op, 2),
    LAYER("QLinearAveragePool", 2, 5, linear_op, 1),
    LAYER("QLinearConcat", 5, ONNX_MANY, linear_concat, 0),
    LAYER("QLinearGlobalAveragePool", 2, 5, linear_op, 1),
    LAYER("QLinearLeakyRelu", 2, 5, linear_op, 1),
    LAYER("QLinearMul", 2, 8, linear_op, 2),
    LAYER("QLinearReduceMean", 2, 5, linear_op, 1),
    LAYER("QLinearSigmoid", 2, 5, linear_op, 1),
    LAYER("QLinearSoftmax", 2, 5, linear_op, 1),
    LAYER("QLinearWhere", 9, 9, linear_where, 2),
    {0},
};
