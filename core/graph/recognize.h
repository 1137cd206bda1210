/* Recognising a primitive that the application, or an imported model, has spelled out in simpler
 * ops. The op that would complete it looks back along its operands, and on a match hands out the
 * primitive's result in place of its own. The spelled-out nodes stay in the graph, and are computed
 * only if something else reads them. */
#pragma once

#include "graph/build.h"

/* These take the result of a product, or of a multiplication or division, and give the node to use
 * for it. So that a simpler form stays simple, the first must not be called inside another op, and
 * the second changes nothing there. */
tn_node recognize_attention(tn_node product);
tn_node recognize_norm(tn_node y);
/* The same for a sum, x * cos + concat(-second half, first half) * sin, which becomes one map. */
tn_node recognize_rotation(tn_node sum);
/* Likewise for the result y of a product, a convolution, or a lookup on the first axis. */
tn_node recognize_quantized_product(tn_node y);
tn_node recognize_integer_conv(tn_node x, tn_node filters, const tn_window *window, tn_node y);
tn_node recognize_quantized_rows(tn_node x, tn_node index, tn_node y);
/* Filters that, if they are large and dequantised, are so in each run, when x has been computed. */
tn_node dequantized_for(tn_node filters, tn_node x);

/* The inputs of the NODE_IDENTITY that stands for a match. SAVED is the tensor that the primitive
 * is there to avoid, or NULL. The bypassed nodes follow them. */
enum { RECOGNIZED, SPELLED_OUT, SAVED, FIRST_BYPASSED };
/* A gradient by a bypassed node exists only along the spelled-out way, so the backward pass chooses
 * which of the first two inputs is wanted. */
node_gradient_fn recognized_gradient;

/* NULL also for a node that is no match. */
static inline tn_node saved_by_match(tn_node node)
{
    return node->gradient == recognized_gradient ? node->inputs[SAVED] : NULL;
}

/* ---- recognize.c: what every match needs ---- */

enum { MOST_BYPASSED = 256, MOST_STEPS = 1024 };

/* The nodes that a match has looked through, and that the primitive will not read. A search that
 * turns back resets `count`. */
typedef struct trail {
    size_t count, steps;
    tn_node nodes[MOST_BYPASSED];
} trail;

/* Adds a node. False once the search has gone on for too long, which bounds its time and depth. */
bool bypass(trail *path, tn_node x);
tn_node replace_spelled_out(const trail *path, tn_node spelled_out, tn_node recognized,
                            tn_node saved);

static inline bool is_instruction(tn_node x, tn_code code)
{
    return x->kind == NODE_ELEMENTWISE && x->as.instruction.code == code;
}

/* Whether one float type has every value of another. */
bool holds_type(tn_type wide, tn_type narrow);
/* Whether x is a cast between floats that rounds no more than a result of that type is rounded. */
bool is_harmless_cast(tn_node x, tn_type type);
/* Looks through broadcasts, added leading axes, and casts between floats that lose nothing. The
 * result broadcasts to x's shape, and has x's values. */
tn_node look_through(trail *path, tn_node x);
/* If x is another node times or over a number that is finite and not 0, multiplies `factor` by that
 * and gives the node. Otherwise NULL. */
tn_node unscaled(trail *path, tn_node x, double *factor);

/* ---- recognize_values.c: values that are known while building ---- */

/* Whether every element is one number that follows from constants. */
bool find_number(trail *path, tn_node x, double *value);
bool is_number(trail *path, tn_node x, double wanted);

/* The elements (i, j) of a matrix with first <= j - i <= last. */
typedef struct band {
    int64_t first, last;
} band;

/* Whether x, broadcast to matrices of that size, is `inside` on a band that is not empty, and has
 * one value everywhere else. `outside` gets that value, or `inside` if the band is everything. */
bool find_band(trail *path, tn_node x, int64_t rows, int64_t columns, double inside, band *found,
               double *outside);

/* ---- recognize_masks.c: the masks of attention ---- */

/* One step between the product of queries and keys and their softmax. */
typedef struct score_mask {
    tn_shape shape; /* of the scores there */
    tn_node node;   /* what is added to them; or the condition on which they are kept */
    bool overwrites, keeps_if;
    double value; /* the factor on what is added; or what a score is overwritten with */
    tn_type type;
} score_mask;

/* What tn_attention needs in their place. */
typedef struct joined_masks {
    tn_attention_options options; /* `flags`, `window` and `length` */
    tn_node mask;                 /* or NULL */
    tn_node has_scores;           /* NULL, or false for the rows whose scores are all overwritten */
} joined_masks;

/* bool [B, 1, rows, columns]: what the primitive sees with `length` [B], that window,
 * TN_ATTENTION_CAUSAL and TN_ATTENTION_ALIGN_END. A match gives it those in place of the mask. */
tn_node mask_up_to(tn_node length, int64_t rows, int64_t columns, int64_t window);
/* Whether a score of that value has no share of a softmax beside any ordinary one. */
bool hides_score(double value, tn_type type);
/* `masks` start with the one that is applied last, and the results broadcast to `shape`. */
joined_masks join_masks(trail *path, const score_mask *masks, size_t count, tn_shape shape);
