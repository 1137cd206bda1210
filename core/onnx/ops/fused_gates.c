/* ONNX Runtime's ops for decoders with gates: mixtures of experts, and the layers round linear
 * attention. */
#include "onnx/ops/quantize.h"

#include <math.h>

static tn_status gated_add(onnx_call *call)
{
    tn_node gate = call->inputs[2];
    if (onnx_optional(call, 3))
        gate = tn_sigmoid(tn_matmul(gate, call->inputs[3]));
    return onnx_yield(call, tn_add(call->inputs[0], tn_multiply(call->inputs[1], gate)));
}

/* Each run of values that is as long as the scale is normalised by itself. */
static tn_status gated_norm(onnx_call *call)
{
    static const char *const activations[] = {"silu", "swish", "sigmoid", NULL};
    int activation;
    TN_TRY(onnx_choice(call, "activation", activations, &activation));
    tn_node x = call->inputs[0], scale = call->inputs[1];
    tn_node y = tn_normalize(tn_reshape(x, TN_SHAPE(-1, onnx_count(scale))), scale, NULL,
                             TN_METHOD_RMS, TN_SHAPE(1), onnx_float(call, "epsilon", 1e-5), NULL);
    tn_node gate = (activation == 2 ? tn_sigmoid : tn_silu)(call->inputs[2]);
    return onnx_yield(call, tn_multiply(tn_reshape(y, tn_node_shape(x)), gate));
}

static tn_status decay_and_rate(onnx_call *call)
{
    call->outputs[1] = onnx_optional(call, 3) ? tn_sigmoid(call->inputs[3]) : NULL;
    tn_node step = tn_softplus(tn_add(call->inputs[0], call->inputs[1]));
    return onnx_yield(call, tn_multiply(call->inputs[2], step));
}

/* The standard's op, without what ONNX Runtime has added to it. */
static tn_status with_standard_state(onnx_call *call)
{
    static const char *const additions[] = {"state_window", "channels_last", "state_length",
                                            "input_channels", "input_channel_offset"};
    for (size_t i = 0; i < COUNT_OF(additions); i++)
        TN_TRY(onnx_refuse_attribute(call, additions[i]));
    return onnx_as_standard(call);
}

/* ---- MoE ------------------------------------------------------------------------------------ */

enum { TOKENS, ROUTER, FIRST_LAYER, FIRST_ZEROS = 11, ROUTER_WEIGHTS = 14 };
enum { UP, DOWN, LINEAR };
/* The `variant`: a layer's inputs are its weights, any scales, and its bias. */
enum { FLOAT_EXPERTS = 2, QUANTIZED_EXPERTS = 3 };

static tn_node layer_input(const onnx_call *call, size_t layer, size_t index)
{
    return onnx_optional(call, FIRST_LAYER + layer * call->op->variant + index);
}

static tn_node of_expert(tn_node all, int64_t expert)
{
    return all && onnx_rank(all) == 3 ? onnx_remove_axis(tn_slice(all, 0, expert, 1, 1), 0) : all;
}

static tn_node through_quantized(const onnx_call *call, tn_node x, size_t layer)
{
    tn_node weights = layer_input(call, layer, 0), scales = layer_input(call, layer, 1);
    tn_node zeros = onnx_optional(call, FIRST_ZEROS + layer);
    int64_t experts = onnx_size(weights, 0), depth = onnx_size(x, onnx_rank(x) - 1);
    if (!scales || onnx_rank(weights) != 3 || !onnx_count(weights) || !depth)
        return tn_graph_fail(call->graph, TN_BAD_ARGUMENT,
                             "a layer needs weights [experts, outputs, bytes] and their scales");
    tn_shape blocks = TN_SHAPE(experts, onnx_size(weights, 1), -1);
    if (zeros)
        zeros = tn_reshape(onnx_unpacked(zeros, (int)(8 * onnx_size(weights, 2) / depth),
                                         onnx_size(scales, onnx_rank(scales) - 1)),
                           blocks);
    scales = tn_reshape(scales, blocks);
    tn_node *results = onnx_pool_alloc(call->pool, (uint64_t)experts, sizeof(tn_node));
    if (!results)
        return tn_graph_fail(call->graph, TN_OUT_OF_MEMORY, "no memory for its experts");
    for (int64_t i = 0; i < experts; i++)
        results[i] = tn_matmul_quantized(of_expert(x, i), of_expert(weights, i),
                                         of_expert(scales, i), of_expert(zeros, i));
    return tn_stack(results, (size_t)experts, 0);
}

/* [tokens, in] or [experts, tokens, in], through each expert's matrix and bias. */
static tn_node through_experts(const onnx_call *call, tn_node x, size_t layer)
{
    tn_node y = call->op->variant == QUANTIZED_EXPERTS
                    ? through_quantized(call, x, layer)
                    : tn_matmul(x, tn_transpose(layer_input(call, layer, 0), -1, -2));
    tn_node bias = layer_input(call, layer, call->op->variant - 1);
    return bias ? tn_add(y, onnx_insert_axis(bias, 1)) : y;
}

static tn_node swiglu(onnx_call *call, tn_node gate, tn_node linear)
{
    double limit = onnx_float(call, "swiglu_limit", INFINITY);
    gate = tn_clamp(gate, -INFINITY, limit);
    gate = tn_multiply(gate, tn_sigmoid(onnx_times(gate, onnx_float(call, "activation_alpha", 1))));
    linear = onnx_plus(tn_clamp(linear, -limit, limit), onnx_float(call, "activation_beta", 0));
    return tn_multiply(gate, linear);
}

static tn_status hidden_units(onnx_call *call, tn_node x, tn_node *hidden)
{
    enum { RELU, GELU, SILU, IDENTITY, SWIGLU };
    static const char *const names[] = {"relu", "gelu", "silu", "identity", "swiglu", NULL};
    static tn_node (*const functions[])(tn_node) = {tn_relu, tn_gelu_tanh, tn_silu};
    int activation;
    TN_TRY(onnx_choice(call, "activation_type", names, &activation));
    tn_node up = through_experts(call, x, UP);
    tn_node linear = layer_input(call, LINEAR, 0) ? through_experts(call, x, LINEAR) : NULL;
    if (activation != SWIGLU) {
        up = activation == IDENTITY ? up : functions[activation](up);
        *hidden = linear ? tn_multiply(up, linear) : up;
    } else if (linear) {
        *hidden = swiglu(call, up, linear);
    } else {
        int64_t half = onnx_size(up, 2) / 2, step = onnx_int(call, "swiglu_fusion", 0) == 2 ? 1 : 2;
        *hidden = swiglu(call, tn_slice(up, 2, 0, half, step),
                         tn_slice(up, 2, step == 1 ? half : 1, half, step));
    }
    return TN_OK;
}

/* Every expert computes for every token, which keeps the shapes fixed. */
static tn_status mixture_of_experts(onnx_call *call)
{
    TN_TRY(onnx_refuse_attribute(call, "use_sparse_mixer"));
    TN_TRY(onnx_refuse_attribute(call, "swiglu_limit_after_activation"));
    tn_node router = call->inputs[ROUTER], chosen, hidden;
    REQUIRE(onnx_rank(router) == 2 && layer_input(call, DOWN, 0),
            "it needs a router of [tokens, experts] and a second layer");
    tn_shape shape = tn_node_shape(call->inputs[TOKENS]);
    TN_TRY(hidden_units(call, tn_reshape(call->inputs[TOKENS], TN_SHAPE(onnx_size(router, 0), -1)),
                        &hidden));
    tn_node shares = tn_softmax(router, 1);
    tn_node best = tn_top_k(shares, onnx_int(call, "k", 1), 1, true, &chosen);
    if (onnx_int(call, "normalize_routing_weights", 0))
        shares = tn_divide(shares, tn_reduce(best, TN_METHOD_SUM, TN_SHAPE(1), true));
    tn_node picks = tn_reduce(tn_one_hot(chosen, TN_I32, onnx_size(router, 1)), TN_METHOD_SUM,
                              TN_SHAPE(1), false);
    tn_node is_chosen = onnx_insert_axis(tn_transpose(tn_cast(picks, TN_BOOL), 0, 1), 2);
    tn_node terms = tn_multiply(through_experts(call, hidden, DOWN),
                                onnx_insert_axis(tn_transpose(shares, 0, 1), 2));
    terms = tn_where(is_chosen, terms, tn_scalar(terms, 0));
    return onnx_yield(call, tn_reshape(tn_reduce(terms, TN_METHOD_SUM, TN_SHAPE(0), false), shape));
}

static tn_status quantized_mixture(onnx_call *call)
{
    int kind;
    TN_TRY(onnx_choice(call, "quant_type", (const char *[]){"int", NULL}, &kind));
    FAIL_UNLESS(onnx_int(call, "weights_prepacked", 0) <= 0, TN_UNSUPPORTED,
                "not supported: its attribute weights_prepacked");
    TN_TRY(onnx_refuse_input(call, ROUTER_WEIGHTS, "router_weights"));
    return mixture_of_experts(call);
}

const onnx_op onnx_fused_gate_ops[] = {
    {"CausalConvWithState", 1, 2, 4, with_standard_state, .extra_outputs = 1,
     .domain = ONNX_MICROSOFT},
    {"GatedAdd", 1, 3, 4, gated_add, .domain = ONNX_MICROSOFT},
    {"GatedRMSNorm", 1, 3, 3, gated_norm, .widens = true, .domain = ONNX_MICROSOFT},
    {"LinearAttention", 1, 3, 6, with_standard_state, .extra_outputs = 1, .domain = ONNX_MICROSOFT},
    {"LinearAttentionGate", 1, 3, 4, decay_and_rate, .extra_outputs = 1, .widens = true,
     .domain = ONNX_MICROSOFT},
    {"MoE", 1, 3, 8, mixture_of_experts, .variant = FLOAT_EXPERTS, .domain = ONNX_MICROSOFT},
    {"QMoE", 1, 3, 21, quantized_mixture, .statistics = INPUT(3) | INPUT(6) | INPUT(9),
     .variant = QUANTIZED_EXPERTS, .domain = ONNX_MICROSOFT},
    {0},
};
