/* What the attention ops of all domains share. Tensors are [batch, heads, positions, size]. */
#pragma once

#include "onnx/op.h"

/* From [batch, positions, heads * size], and back. A tensor of rank 4 is split already. */
tn_status onnx_split_heads(tn_node x, int64_t heads, tn_node *split);
tn_node onnx_join_heads(tn_node x);

/* `first` plus 0, 1, ... along its last axis. */
tn_node onnx_positions_from(tn_node first, int64_t count);
/* Gathers from the cosines and sines from input `tables` on. `positions` is [batch, tokens], or the
 * first token's alone. */
tn_status onnx_look_up_rotation(const onnx_call *call, size_t tables, tn_node positions,
                                int64_t tokens, tn_node *rotation);
/* Turns pairs among the first `turned` values of each head, by angles whose cosines and sines are
 * [batch, positions, turned / 2] or longer. */
tn_status onnx_rotate(tn_node *x, const tn_node rotation[2], int64_t turned, bool interleaved);

typedef struct attention_parts {
    tn_node query, keys, values;
    tn_node mask;          /* optional: a bool, or a float that is added */
    tn_node length;        /* optional, [batch]: the keys from there on are hidden */
    tn_node sink;          /* optional, [heads]: the score of a further key that has no value */
    bool ends_at_length;   /* the last query stands at the last key within the length */
    int64_t past;          /* otherwise, where the first one stands */
    int64_t behind, ahead; /* how many keys a query sees on each side; negative for all */
    double scale;
    double cap; /* bounds the scores through a tanh, if it is positive */
} attention_parts;

/* With the attribute `scale`, or its default, and all keys in sight. */
attention_parts onnx_attention_of(onnx_call *call, tn_node query, tn_node keys, tn_node values);
/* Hides what either of them hides. The first may be NULL. */
tn_node onnx_join_masks(tn_node mask, tn_node other);

typedef enum score_stage {
    SCORES_SCALED,
    SCORES_CAPPED,
    SCORES_MASKED,
    SCORES_SOFTMAX
} score_stage;

/* Stores no scores, unless there is a cap or a sink. */
tn_status onnx_attend(const attention_parts *parts, tn_node *result);
/* [batch, heads, queries, keys], after onnx_attend has accepted the parts. */
tn_node onnx_scores(const attention_parts *parts, score_stage stage);
