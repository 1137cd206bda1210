/* An exported decoder: what its inputs are for, and how its graph is fitted to a tn_decoder.
 *
 * Such a graph takes caches that end where its tokens start. To run on caches of a fixed capacity,
 * it is built as if they were full, and changed in three ways. Its concatenations become writes to
 * the caches. Its attention gets the piece's mask in place of its own. And what else it computes
 * from positions and lengths is looked up in tables. flow.c finds those places, and probes
 * evaluate the model there to show that the changes keep its results. */
#pragma once

#include "onnx/builder.h"

#include <tenon/decoder.h>

/* Among GroupQueryAttention's inputs. */
enum {
    GROUPED_PAST = 3,
    GROUPED_LAST_POSITIONS = 5,
    GROUPED_TOTAL,
    GROUPED_ANGLES,
    GROUPED_BIAS = 10
};

enum { OPEN_SIZE = 7 }; /* for axes that a file leaves open, where any size but 1 will do */

typedef enum input_role {
    ROLE_FURTHER, /* the application's to set */
    ROLE_TOKENS,
    ROLE_MASK,          /* ones, for the past and the tokens */
    ROLE_POSITIONS,     /* of each token */
    ROLE_LAST_POSITION, /* of each sequence */
    ROLE_TOTAL,         /* the length of the past and the tokens */
    ROLE_BRANCH,        /* whether a merged model has a past */
    ROLE_KEPT_LOGITS,   /* how many tokens' logits to give, where 0 is all */
    ROLE_PAST,
    ROLE_CROSS, /* keys or values that a merged model's other branch makes of the further inputs */
} input_role;

typedef struct decoder_input {
    input_role role;
    const onnx_value *value;
    /* Of a cache: the output that follows it, and its shape for one token of one sequence. */
    const onnx_value *present;
    tn_shape shape;
    int batch_axis, token_axis;
} decoder_input;

/* What a value is made from. A step's result is at least the last of its operands' in this list. */
typedef enum flow {
    FLOW_WEIGHTS,   /* and constants */
    FLOW_POSITIONS, /* also lengths, positions and the mask */
    FLOW_DATA,      /* also tokens or further inputs; its shape does not depend on the past */
    FLOW_PAST,
    FLOW_MEMORY, /* the keys or values of the past and the tokens */
    FLOW_SCORES, /* their product with queries */
    FLOW_PROBABILITIES,
    FLOW_PRESENT, /* a cache after GroupQueryAttention */
} flow;

typedef struct value_flow {
    flow from;
    const onnx_step *product; /* that made the scores */
} value_flow;

/* What takes the place of a FLOW_POSITIONS operand of a step that reads more than such. */
typedef struct stand_in {
    enum { STAND_IN_NONE, STAND_IN_FILL, STAND_IN_TABLE } kind;
    double fill;       /* what a mask holds where a token may see a key */
    onnx_tensor table; /* [positions, the rest] */
    int token_axis;    /* of the operand */
    int64_t rank;      /* at which its first axis is the batch's */
} stand_in;

typedef struct step_change {
    enum {
        CHANGE_NONE,
        CHANGE_CONCAT,
        CHANGE_PRODUCT, /* of queries and keys; only in a probe */
        CHANGE_SOFTMAX,
        CHANGE_GROUPED,
    } kind;
    int64_t window;      /* of a product */
    stand_in *stand_ins; /* for each input, or NULL if none is FLOW_POSITIONS */
} step_change;

typedef struct onnx_decoder {
    arena pool;
    const tn_onnx *model;
    tn_decoder_options options;
    decoder_input *inputs; /* one for each of the model's that has no default */
    size_t input_count;
    const onnx_value *logits;
    int64_t vocabulary;
    int64_t fixed_width; /* the number of tokens, if the file leaves no choice; else 0 */
    bool is_merged, has_caches;
    uint32_t flags; /* TN_DECODER_ flags */

    value_flow *flows;    /* one for each value */
    step_change *changes; /* one for each step */
    const char *obstacle; /* to caches of a fixed capacity; NULL while none has been found */
} onnx_decoder;

/* The model in one graph, for one choice of sizes. */
typedef struct decoder_build {
    onnx_decoder *owner;
    const tn_piece *piece; /* NULL where only shapes and FLOW_POSITIONS matter */
    int64_t batch, past, width;
    int64_t open_size; /* without a piece: of the further inputs' axes that the file leaves open */
    bool lacks_past;   /* a merged model takes that branch */
    onnx_intercept_fn *intercept;
    tn_onnx_builder *builder;
    tn_node logits;
} decoder_build;

static inline value_flow *flow_of(const onnx_decoder *self, const onnx_value *value)
{
    return &self->flows[value - self->model->values];
}

static inline step_change *change_of(const onnx_decoder *self, const onnx_step *step)
{
    return &self->changes[step - self->model->steps];
}

static inline tn_node built_node(const decoder_build *build, const onnx_value *value)
{
    return value ? onnx_slot_of(build->builder, value)->node : NULL;
}

/* ports.c: fills in all that comes before `flows`. */
tn_status decoder_find_ports(onnx_decoder *self);

/* build.c: builds the logits and the caches that follow. The first does so without a piece, in a
 * graph of its own, which the caller frees with the second, also after a failure. */
tn_status decoder_build_alone(decoder_build *build);
void decoder_build_free(decoder_build *build);
tn_decoder_build_fn decoder_build_piece;

/* flow.c: fills in `flows` and the kinds of `changes` from a build with a past, or an obstacle. */
tn_status decoder_trace(const decoder_build *build);
/* Keeps the first obstacle, and gives false. */
bool decoder_obstacle(onnx_decoder *self, const onnx_step *step, const char *what);

/* survey.c: lowers the capacity to the positions that the model has, and completes `changes` or
 * finds an obstacle. */
tn_status decoder_survey(onnx_decoder *self);
