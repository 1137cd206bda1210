/* The standard's transformer ops: Attention and RotaryEmbedding. */
#include "onnx/ops/attend.h"

#include <math.h>

/* Its heads are side by side again if those of the first input were. */
static tn_status yield_heads(onnx_call *call, tn_node x)
{
    return onnx_yield(call, onnx_rank(call->inputs[0]) == 4 ? x : onnx_join_heads(x));
}

/* A mask that is too short hides the keys past its end. */
static tn_node mask_for(tn_node mask, const attention_parts *parts)
{
    tn_type type = tn_node_type(mask);
    if (type != TN_BOOL && !tn_type_is_float(type))
        mask = tn_cast(mask, tn_type_widen(tn_node_type(parts->query)));
    tn_shape before = {.rank = onnx_rank(mask)}, after = before;
    int64_t given = before.rank ? onnx_size(mask, before.rank - 1) : 1;
    if (given == 1 || given >= onnx_size(parts->keys, 2))
        return mask;
    after.sizes[after.rank - 1] = onnx_size(parts->keys, 2) - given;
    return tn_pad(mask, before, after, TN_PAD_CONSTANT, type == TN_BOOL ? 0 : -INFINITY);
}

static tn_status attention(onnx_call *call)
{
    enum { MASK = 3, PAST, LENGTH = PAST + 2 };
    tn_node query, memory[2], y; /* keys and values */
    TN_TRY(onnx_split_heads(call->inputs[0], onnx_int(call, "q_num_heads", 0), &query));
    for (size_t i = 0; i < 2; i++) {
        TN_TRY(
            onnx_split_heads(call->inputs[1 + i], onnx_int(call, "kv_num_heads", 0), &memory[i]));
        if (onnx_optional(call, PAST + i))
            memory[i] = tn_concat((tn_node[]){call->inputs[PAST + i], memory[i]}, 2, 2);
        call->outputs[1 + i] = memory[i];
    }
    attention_parts parts = onnx_attention_of(call, query, memory[0], memory[1]);
    parts.mask = onnx_optional(call, MASK) ? mask_for(call->inputs[MASK], &parts) : NULL;
    parts.past = onnx_optional(call, PAST) ? onnx_size(call->inputs[PAST], 2) : 0;
    parts.length = onnx_optional(call, LENGTH);
    parts.ends_at_length = parts.length && !onnx_optional(call, PAST);
    parts.behind = onnx_int(call, "left_window_size", -1);
    parts.ahead = onnx_int(call, "is_causal", 0) ? 0 : onnx_int(call, "right_window_size", -1);
    TN_TRY(onnx_attend(&parts, &y));
    int64_t stage = onnx_int(call, "qk_matmul_output_mode", SCORES_SCALED);
    REQUIRE(stage >= SCORES_SCALED && stage <= SCORES_SOFTMAX,
            "'qk_matmul_output_mode' must be from 0 to 3");
    if (call->output_count > 3)
        call->outputs[3] = onnx_scores(&parts, (score_stage)stage);
    return yield_heads(call, y);
}

static tn_status rotary_embedding(onnx_call *call)
{
    tn_node x, rotation[2];
    TN_TRY(onnx_split_heads(call->inputs[0], onnx_int(call, "num_heads", 0), &x));
    for (size_t i = 0; i < 2; i++)
        rotation[i] = onnx_optional(call, 3) ? tn_gather(call->inputs[1 + i], call->inputs[3], 0)
                                             : call->inputs[1 + i];
    int64_t turned = onnx_int(call, "rotary_embedding_dim", 0);
    TN_TRY(onnx_rotate(&x, rotation, turned ? turned : onnx_size(x, 3),
                       onnx_int(call, "interleaved", 0)));
    return yield_heads(call, x);
}

const onnx_op onnx_attention_ops[] = {
    {"Attention", 23, 3, 7, attention, .extra_outputs = 3},
    {"RotaryEmbedding", 23, 3, 4, .build = rotary_embedding},
    {0},
};
