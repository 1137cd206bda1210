/* ONNX Runtime's Attention and MultiHeadAttention, and its rotary embeddings. */
#include "onnx/ops/attend.h"
#include "onnx/ops/named.h"

enum { QUERY, KEYS, VALUES };

/* ---- Attention and MultiHeadAttention ------------------------------------------------------- */

/* Which keys a mask of integers shows. A vector holds each sample's end, and then its start. */
static tn_node shown_keys(tn_node mask, const attention_parts *parts)
{
    int64_t batch = onnx_size(parts->query, 0), keys = onnx_size(parts->keys, 2);
    if (onnx_rank(mask) == 1) {
        tn_node key = tn_range(tn_node_graph(mask), tn_node_type(mask), keys, 0, 1);
        tn_node shown = tn_less(key, onnx_along(tn_slice(mask, 0, 0, batch, 1), 0, 4));
        if (onnx_count(mask) != 2 * batch)
            return shown;
        tn_node start = onnx_along(tn_slice(mask, 0, batch, batch, 1), 0, 4);
        return tn_and(shown, tn_greater_equal(key, start));
    }
    if (onnx_rank(mask) == 4) /* a square for all positions that there can be */
        mask =
            tn_slice(tn_slice(mask, 2, parts->past, onnx_size(parts->query, 2), 1), 3, 0, keys, 1);
    while (onnx_rank(mask) == 2 || onnx_rank(mask) == 3)
        mask = onnx_insert_axis(mask, 1);
    return tn_greater(mask, tn_scalar(mask, 0));
}

/* A hidden key's score is only lowered, so a sample that is all padding still attends. */
static tn_status attend_masked(onnx_call *call, attention_parts *parts, tn_node mask, tn_node bias)
{
    TN_TRY(tn_graph_status(call->graph));
    if (mask) {
        tn_node lowered = tn_fill(call->graph, tn_type_widen(tn_node_type(parts->query)), TN_SCALAR,
                                  onnx_float(call, "mask_filter_value", -10000));
        parts->mask = tn_where(shown_keys(mask, parts), tn_scalar(lowered, 0), lowered);
    }
    parts->mask = bias ? onnx_join_masks(parts->mask, bias) : parts->mask;
    bool is_causal = onnx_int(call, "unidirectional", 0) && onnx_size(parts->query, 2) > 1;
    parts->ahead = is_causal ? 0 : -1;
    tn_node y;
    TN_TRY(onnx_attend(parts, &y));
    return onnx_yield(call, onnx_join_heads(y));
}

static tn_status projected_attention(onnx_call *call)
{
    enum { TOKENS, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
    TN_TRY(onnx_refuse_attribute(call, "past_present_share_buffer"));
    TN_TRY(onnx_refuse_attribute(call, "do_rotary"));
    onnx_list sizes = onnx_ints(call, "qkv_hidden_sizes");
    REQUIRE(sizes.count == 0 || sizes.count == 3, "'qkv_hidden_sizes' must hold three sizes");
    REQUIRE(onnx_rank(call->inputs[TOKENS]) == 3, "its input must be [batch, tokens, size]");
    tn_node all = tn_matmul(call->inputs[TOKENS], call->inputs[WEIGHTS]), heads[3];
    all = onnx_optional(call, BIAS) ? tn_add(all, call->inputs[BIAS]) : all;
    tn_split(all, 2, sizes.count ? sizes.items : NULL, 3, heads);
    tn_node past = onnx_optional(call, PAST);
    for (int i = QUERY; i <= VALUES; i++) {
        TN_TRY(onnx_split_heads(heads[i], onnx_int(call, "num_heads", 0), &heads[i]));
        if (past && i != QUERY) {
            tn_node earlier = onnx_remove_axis(tn_slice(past, 0, i - KEYS, 1, 1), 0);
            heads[i] = tn_concat((tn_node[]){earlier, heads[i]}, 2, 2);
        }
    }
    if (call->output_count > 1 && *call->proto->output[1])
        call->outputs[1] = tn_stack(&heads[KEYS], 2, 0);
    attention_parts parts = onnx_attention_of(call, heads[QUERY], heads[KEYS], heads[VALUES]);
    parts.past = past ? onnx_size(past, 3) : 0;
    return attend_masked(call, &parts, onnx_optional(call, MASK), onnx_optional(call, SCORE_BIAS));
}

/* An input of rank 5, [batch, tokens, heads, parts, size], holds those after it too. */
static tn_status unpack_inputs(const onnx_call *call, tn_node *inputs)
{
    for (size_t i = QUERY; i <= VALUES; i++)
        inputs[i] = onnx_optional(call, i);
    for (size_t i = QUERY; i <= VALUES; i++) {
        REQUIRE(inputs[i], "its keys or values are left out");
        tn_shape shape = tn_node_shape(inputs[i]);
        if (shape.rank != 5)
            continue;
        tn_split(inputs[i], 3, NULL, 3 - i, &inputs[i]);
        for (size_t part = i; part <= VALUES; part++)
            inputs[part] = tn_reshape(inputs[part], TN_SHAPE(shape.sizes[0], shape.sizes[1],
                                                             shape.sizes[2] * shape.sizes[4]));
    }
    REQUIRE(onnx_rank(inputs[QUERY]) == 3, "its queries must be [batch, tokens, size]");
    return TN_OK;
}

static tn_status multi_head_attention(onnx_call *call)
{
    enum { BIAS = VALUES + 1, MASK, SCORE_BIAS, PAST_KEYS, PAST_VALUES, PAST_LENGTH, BEAMS };
    TN_TRY(onnx_refuse_input(call, PAST_LENGTH, "past_sequence_length"));
    TN_TRY(onnx_refuse_input(call, BEAMS, "cache_indirection"));
    tn_node heads[3], bias = onnx_optional(call, BIAS);
    TN_TRY(unpack_inputs(call, heads));
    int64_t width = onnx_size(heads[QUERY], 2);
    for (int i = QUERY; i <= VALUES; i++) {
        /* What comes split into heads has had its bias. */
        if (bias && onnx_rank(heads[i]) == 3)
            heads[i] = tn_add(heads[i], tn_slice(bias, 0, i * width, onnx_size(heads[i], 2), 1));
        TN_TRY(onnx_split_heads(heads[i], onnx_int(call, "num_heads", 0), &heads[i]));
        tn_node past = i == QUERY ? NULL : onnx_optional(call, (size_t)(PAST_KEYS + i - KEYS));
        call->outputs[i] = heads[i] =
            past ? tn_concat((tn_node[]){past, heads[i]}, 2, 2) : heads[i];
    }
    attention_parts parts = onnx_attention_of(call, heads[QUERY], heads[KEYS], heads[VALUES]);
    parts.past = onnx_optional(call, PAST_KEYS) ? onnx_size(call->inputs[PAST_KEYS], 2) : 0;
    TN_TRY(attend_masked(call, &parts, onnx_optional(call, MASK), onnx_optional(call, SCORE_BIAS)));
    if (call->output_count > 3)
        call->outputs[3] = onnx_scores(&parts, SCORES_MASKED);
    return TN_OK;
}

/* ---- RotaryEmbedding ------------------------------------------------------------------------ */

/* Each pair turns by one of a token's three positions: in time, down or across. */
static tn_status multimodal_rotation(onnx_call *call, tn_node *rotation)
{
    onnx_list sections = onnx_ints(call, "mrope_section");
    REQUIRE(sections.count == 3, "'mrope_section' must hold three sizes");
    tn_node pair = tn_range(call->graph, TN_I32, onnx_size(call->inputs[2], 1), 0, 1), takes[3];
    double start = 0;
    for (int axis = 0; axis < 3; start += (double)sections.items[axis++])
        takes[axis] =
            onnx_int(call, "mrope_layout", 0)
                ? tn_and(tn_equal(tn_mod(pair, tn_scalar(pair, 3)), tn_scalar(pair, axis)),
                         tn_less(pair, tn_scalar(pair, 3 * (double)sections.items[axis])))
                : tn_greater_equal(pair, tn_scalar(pair, start));
    for (size_t i = 0; i < 2; i++) {
        tn_node by_axis[3];
        tn_split(tn_gather(call->inputs[2 + i], call->inputs[1], 0), 0, NULL, 3, by_axis);
        tn_node chosen = tn_where(takes[2], by_axis[2], tn_where(takes[1], by_axis[1], by_axis[0]));
        rotation[i] = onnx_times(onnx_remove_axis(chosen, 0), onnx_float(call, "scale", 1));
    }
    return TN_OK;
}

enum { ONE_POSITION, THREE_POSITIONS };

static tn_status rotary_embedding(onnx_call *call)
{
    tn_node x = call->inputs[0], rotation[2];
    int64_t heads = onnx_int(call, "num_heads", 0), pairs = onnx_size(call->inputs[2], 1);
    TN_TRY(onnx_split_heads(x, heads || !pairs ? heads : onnx_size(x, 2) / (2 * pairs), &x));
    if (call->op->variant == THREE_POSITIONS)
        TN_TRY(multimodal_rotation(call, rotation));
    else
        TN_TRY(onnx_look_up_rotation(call, 2, call->inputs[1], onnx_size(x, 2), rotation));
    int64_t turned = onnx_int(call, "rotary_embedding_dim", 0);
    TN_TRY(
        onnx_rotate(&x, rotation, turned ? turned : 2 * pairs, onnx_int(call, "interleaved", 0)));
    return onnx_yield(call, onnx_rank(call->inputs[0]) == 4 ? x : onnx_join_heads(x));
}

const onnx_op onnx_fused_attention_ops[] = {
    {"Attention", 1, 2, 7, projected_attention, .extra_outputs = 1, .matrix = 1,
     .domain = ONNX_MICROSOFT},
    {"MRotaryEmbedding", 1, 4, 4, rotary_embedding, .statistics = INPUT(2) | INPUT(3),
     .variant = THREE_POSITIONS, .domain = ONNX_MICROSOFT},
    {"MultiHeadAttention", 1, 1, 10, multi_head_attention, .extra_outputs = 3,
     .domain = ONNX_MICROSOFT},
    {"RotaryEmbedding", 1, 4, 4, rotary_embedding, .statistics = INPUT(2) | INPUT(3),
     .domain = ONNX_MICROSOFT},
    {0},
};
