/* What ONNX Runtime's optimisers fuse, other than attention. Each is taken apart again, and the
 * compiler fuses what suits the device. */
#include "onnx/ops/named.h"

#include <math.h>
#include <stdio.h>

/* x plus an input that may be left out. */
static tn_node plus_input(const onnx_call *call, tn_node x, size_t index)
{
    return onnx_optional(call, index) ? tn_add(x, call->inputs[index]) : x;
}

/* An input that may be left out, or be of a wider type than x. */
static tn_node input_like(const onnx_call *call, size_t index, tn_node x)
{
    return onnx_optional(call, index) ? tn_cast(call->inputs[index], tn_node_type(x)) : NULL;
}

/* ---- Activations ---------------------------------------------------------------------------- */

static tn_status biased_activation(onnx_call *call)
{
    return onnx_yield(call, call->op->unary(plus_input(call, call->inputs[0], 1)));
}

static tn_status quick_gelu(onnx_call *call)
{
    tn_node x = call->inputs[0];
    double alpha = onnx_float(call, "alpha", 1.702);
    return onnx_yield(call,
                      alpha == 1 ? tn_silu(x) : tn_multiply(x, tn_sigmoid(onnx_times(x, alpha))));
}

static tn_status bias_split_gelu(onnx_call *call)
{
    tn_node halves[2];
    tn_split(plus_input(call, call->inputs[0], 1), -1, NULL, 2, halves);
    return onnx_yield(call, tn_multiply(halves[0], tn_gelu(halves[1])));
}

static tn_status bias_add(onnx_call *call)
{
    return onnx_yield(call, tn_add_n(call->inputs, 3));
}

/* The bias repeats over the rows before `axis`: each of its rows in turn, or all of them at once.
 */
static tn_status bias_softmax(onnx_call *call)
{
    tn_shape shape = tn_node_shape(call->inputs[0]);
    int64_t axis;
    TN_TRY(onnx_axis(onnx_int(call, "axis", 1), shape.rank, &axis));
    int64_t width = onnx_span(shape, axis, shape.rank);
    int64_t rows = width ? onnx_count(call->inputs[1]) / width : 0;
    bool is_inner = onnx_int(call, "is_inner_broadcast", 0);
    tn_node x = tn_reshape(call->inputs[0],
                           is_inner ? TN_SHAPE(rows, -1, width) : TN_SHAPE(-1, rows, width));
    tn_node bias =
        tn_reshape(call->inputs[1], is_inner ? TN_SHAPE(rows, 1, width) : TN_SHAPE(rows, width));
    return onnx_yield(call, tn_reshape(tn_softmax(tn_add(x, bias), -1), shape));
}

/* Its parameters are a list, or attributes of their own. */
static tn_status yield_activated(onnx_call *call, tn_node x)
{
    const Onnx__AttributeProto *name = onnx_attribute(call, "activation");
    if (!name || !name->s.len)
        return onnx_yield(call, x);
    named_activation activation;
    TN_TRY(onnx_find_activation(name->s, &activation));
    const Onnx__AttributeProto *list = onnx_attribute(call, "activation_params");
    for (size_t i = 0; i < 2 && activation.parameters[i]; i++) {
        char own_name[32];
        snprintf(own_name, sizeof own_name, "activation_%s", activation.parameters[i]);
        const Onnx__AttributeProto *own = onnx_attribute(call, own_name);
        activation.values[i] = list && i < list->n_floats ? list->floats[i] : own ? own->f : NAN;
    }
    return onnx_yield(call, onnx_activate(call, &activation, x));
}

/* ---- Products ------------------------------------------------------------------------------- */

enum { LAST_IN_IMAGES = 1 << 0, LAST_IN_WEIGHTS = 1 << 1 }; /* where the channels are */

static tn_status fused_conv(onnx_call *call)
{
    int layout = call->op->variant;
    tn_node inputs[] = {onnx_channels_first(call->inputs[0], layout & LAST_IN_IMAGES),
                        onnx_channels_first(call->inputs[1], layout & LAST_IN_WEIGHTS),
                        onnx_optional(call, 2)};
    TN_TRY(onnx_build_as(call, "Conv", inputs, COUNT_OF(inputs)));
    tn_node y = onnx_channels_back(call->outputs[0], layout & LAST_IN_IMAGES);
    return yield_activated(call, plus_input(call, y, 3));
}

static tn_status fused_gemm(onnx_call *call)
{
    TN_TRY(onnx_build_as(call, "Gemm", call->inputs, call->input_count));
    return yield_activated(call, call->outputs[0]);
}

static tn_node factor(onnx_call *call, size_t index, const char *flips, const char *rows_first)
{
    tn_node x = call->inputs[index];
    if (onnx_int(call, rows_first, 0) && onnx_rank(x) > 2)
        x = onnx_move_axis(x, 0, onnx_rank(x) - 2);
    return onnx_int(call, flips, 0) && onnx_rank(x) > 1 ? tn_transpose(x, -1, -2) : x;
}

static tn_status fused_matmul(onnx_call *call)
{
    tn_node a = factor(call, 0, "transA", "transBatchA");
    tn_node b = factor(call, 1, "transB", "transBatchB");
    return yield_activated(call, tn_gemm(a, b, NULL, onnx_float(call, "alpha", 1), 0, 0));
}

static tn_status gemm_fast_gelu(onnx_call *call)
{
    tn_node product = tn_matmul(call->inputs[0], call->inputs[1]);
    return onnx_yield(call, tn_gelu_tanh(plus_input(call, product, 2)));
}

/* ---- Normalisations ------------------------------------------------------------------------- */

static tn_node last_axis_norm(onnx_call *call, tn_node x, tn_method method, size_t scale,
                              tn_node *statistics)
{
    tn_node shift = method == TN_METHOD_STANDARD ? input_like(call, scale + 1, x) : NULL;
    return tn_normalize(x, input_like(call, scale, x), shift, method, TN_SHAPE(-1),
                        onnx_float(call, "epsilon", 1e-12), statistics);
}

static tn_status skip_norm(onnx_call *call)
{
    tn_method method = (tn_method)call->op->variant;
    tn_node x = plus_input(call, call->inputs[0], method == TN_METHOD_RMS ? 3 : 4), statistics[2];
    call->outputs[3] = tn_add(x, call->inputs[1]);
    call->outputs[0] = last_axis_norm(call, call->outputs[3], method, 2, statistics);
    call->outputs[1] = tn_cast(statistics[0], TN_F32);
    tn_node spread = onnx_plus(statistics[1], onnx_float(call, "epsilon", 1e-12));
    call->outputs[2] = tn_cast(tn_rsqrt(spread), TN_F32);
    return TN_OK;
}

static tn_status simplified_norm(onnx_call *call)
{
    tn_node x = call->inputs[0], statistics[2];
    tn_type stash = TN_F32;
    int64_t first;
    TN_TRY(onnx_axis(onnx_int(call, "axis", -1), onnx_rank(x), &first));
    TN_TRY(onnx_type(call, "stash_type", &stash));
    double epsilon = onnx_float(call, "epsilon", 1e-5);
    tn_node y = tn_normalize(x, input_like(call, 1, x), NULL, TN_METHOD_RMS,
                             onnx_axis_range(first, onnx_rank(x)), epsilon, statistics);
    call->outputs[1] = tn_cast(tn_rsqrt(onnx_plus(statistics[1], epsilon)), stash);
    return onnx_yield(call, tn_cast(y, tn_node_type(call->inputs[1])));
}

static tn_status embed_norm(onnx_call *call)
{
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, SCALE, SHIFT, MASK, POSITION_IDS };
    tn_node *inputs = call->inputs, mask = onnx_optional(call, MASK);
    REQUIRE(onnx_optional(call, WORDS) && onnx_optional(call, POSITIONS),
            "its table of words or of positions is left out");
    REQUIRE(onnx_rank(inputs[IDS]) == 2, "its ids must be [batch, tokens]");
    REQUIRE(!inputs[SEGMENT_IDS] == !onnx_optional(call, SEGMENTS),
            "it has only one of the segments' ids and their table");
    tn_shape shape = tn_node_shape(inputs[IDS]);
    tn_node positions = onnx_optional(call, POSITION_IDS)
                            ? tn_gather(inputs[POSITIONS], inputs[POSITION_IDS], 0)
                            : tn_slice(inputs[POSITIONS], 0, 0, shape.sizes[1], 1);
    tn_node sum = tn_add(tn_gather(inputs[WORDS], inputs[IDS], 0), positions);
    if (inputs[SEGMENT_IDS])
        sum = tn_add(sum, tn_gather(inputs[SEGMENTS], inputs[SEGMENT_IDS], 0));
    call->outputs[1] = mask ? tn_reduce(tn_cast(tn_equal(mask, tn_scalar(mask, 1)), TN_I32),
                                        TN_METHOD_SUM, TN_SHAPE(1), false)
                            : tn_fill(call->graph, TN_I32, TN_SHAPE(shape.sizes[0]), 0);
    call->outputs[2] = sum;
    return onnx_yield(call, last_axis_norm(call, sum, TN_METHOD_STANDARD, SCALE, NULL));
}

/* Also with a skip, which may be one vector for each image, and its bias. */
static tn_status group_norm(onnx_call *call)
{
    bool are_last = onnx_int(call, "channels_last", 1);
    tn_node x = onnx_channels_first(call->inputs[0], are_last), skip = onnx_optional(call, 3);
    tn_shape shape = tn_node_shape(x);
    int64_t groups = onnx_int(call, "groups", 0), channels = shape.sizes[1];
    REQUIRE(shape.rank == 4 && groups > 0 && channels % groups == 0,
            "it takes images whose channels make %" PRId64 " groups", groups);
    if (skip)
        x = tn_add(x, onnx_rank(skip) == 2 ? tn_reshape(skip, TN_SHAPE(-1, channels, 1, 1))
                                           : onnx_channels_first(skip, are_last));
    if (onnx_optional(call, 4))
        x = tn_add(x, onnx_along(call->inputs[4], 1, 4));
    call->outputs[1] = onnx_channels_back(x, are_last);
    tn_shape affine = TN_SHAPE(groups, channels / groups, 1, 1);
    x = tn_reshape(
        x, TN_SHAPE(shape.sizes[0], groups, channels / groups, shape.sizes[2], shape.sizes[3]));
    x = tn_normalize(x, tn_reshape(input_like(call, 1, x), affine),
                     tn_reshape(input_like(call, 2, x), affine), TN_METHOD_STANDARD,
                     TN_SHAPE(2, 3, 4), onnx_float(call, "epsilon", 1e-5), NULL);
    x = onnx_channels_back(tn_reshape(x, shape), are_last);
    return onnx_yield(call, onnx_int(call, "activation", 0) ? tn_silu(x) : x);
}

const onnx_op onnx_fused_ops[] = {
    {"BiasAdd", 1, 3, 3, bias_add, .domain = ONNX_MICROSOFT},
    {"BiasGelu", 1, 2, 2, biased_activation, .unary = tn_gelu, .domain = ONNX_MICROSOFT},
    {"BiasSoftmax", 1, 2, 2, bias_softmax, .domain = ONNX_MICROSOFT},
    {"BiasSplitGelu", 1, 2, 2, bias_split_gelu, .domain = ONNX_MICROSOFT},
    {"EmbedLayerNormalization", 1, 1, 9, embed_norm, .extra_outputs = 2, .domain = ONNX_MICROSOFT},
    {"FastGelu", 1, 1, 2, biased_activation, .unary = tn_gelu_tanh, .domain = ONNX_MICROSOFT},
    {"FusedConv", 1, 2, 4, fused_conv, .domain = ONNX_MICROSOFT},
    {"FusedGemm", 1, 2, 3, fused_gemm, .matrix = 1, .domain = ONNX_MICROSOFT},
    {"FusedMatMul", 1, 2, 2, fused_matmul, .matrix = 1, .domain = ONNX_MICROSOFT},
    {"FusedMatMulActivation", 1, 2, 2, fused_matmul, .matrix = 1, .domain = ONNX_MICROSOFT},
    {"Gelu", 1, 1, 1, onnx_unary, .unary = tn_gelu, .domain = ONNX_MICROSOFT},
    {"GemmFastGelu", 1, 2, 3, gemm_fast_gelu, .matrix = 1, .domain = ONNX_MICROSOFT},
    {"GridSample", 1, 2, 2, onnx_as_standard, .domain = ONNX_MICROSOFT},
    {"GroupNorm", 1, 3, 3, group_norm, .domain = ONNX_MICROSOFT},
    {"NhwcConv", 1, 2, 3, fused_conv, .variant = LAST_IN_IMAGES | LAST_IN_WEIGHTS,
     .domain = ONNX_MICROSOFT},
    {"NhwcFusedConv", 1, 2, 4, fused_conv, .variant = LAST_IN_IMAGES, .domain = ONNX_MICROSOFT},
    {"QuickGelu", 1, 1, 1, quick_gelu, .domain = ONNX_MICROSOFT},
    {"SimplifiedLayerNormalization", 1, 2, 2, simplified_norm, .extra_outputs = 1},
    {"SkipGroupNorm", 1, 4, 5, group_norm, .extra_outputs = 1, .domain = ONNX_MICROSOFT},
    {"SkipLayerNormalization", 1, 3, 5, skip_norm, .extra_outputs = 3,
     .variant = TN_METHOD_STANDARD, .domain = ONNX_MICROSOFT},
    {"SkipSimplifiedLayerNormalization", 1, 3, 4, skip_norm, .extra_outputs = 3,
     .variant = TN_METHOD_RMS, .domain = ONNX_MICROSOFT},
    {"TransposeMatMul", 1, 2, 2, fused_matmul, .matrix = 1, .domain = ONNX_MICROSOFT},
    {"Trilu", 1, 1, 2, onnx_as_standard, .known = INPUT(1), .domain = ONNX_MICROSOFT},
    {0},
};
