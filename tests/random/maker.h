/* Builds a random graph from a seed.
 *
 * The same seed gives the same graph with any noise. Noise multiplies what each step computes, and
 * its gradient, by 1 plus or minus about the error that a device is allowed. How far that moves the
 * results tells a graph that magnifies rounding errors from a result that is wrong.
 */
#pragma once

#include "check/dice.h"
#include "support/test.h"

enum { MOST_VALUES = 256, MOST_LEAVES = 256 };

/* One of the builds of a seed's graph. */
typedef struct recipe {
    uint64_t seed;
    bool for_gpu; /* where compiling a kernel costs most, so graphs are shorter and oftener large */
    bool rounds_products; /* to f16, as the tested devices may */
    bool is_guide;        /* see kinks.h */
    int noise;            /* 0 for none; a number and its negative are opposite patterns */
    struct kinks *kinks;  /* shared by the builds */
} recipe;

typedef struct leaf {
    char name[16];
    tn_node node;
    bool is_parameter;
    tn_type type;
    int64_t elements;
    int64_t low, high; /* of an integer */
} leaf;

typedef enum ending { BY_HAND, BY_OPTIMIZER, ASSIGNMENTS, NOTHING } ending;

typedef struct maker {
    recipe recipe;
    dice dice, noise_dice, stretch_dice;
    tn_graph *graph;
    int64_t longest_axis, most_elements;
    double accuracy; /* of the narrowest type that is computed in */
    bool is_large, uses_other_types;
    bool is_long; /* and mostly elementwise, so that fusion meets the limits of an expression */
    ending ending;
    tn_node values[MOST_VALUES]; /* all f32 and not empty */
    size_t value_count;
    leaf leaves[MOST_LEAVES];
    size_t leaf_count, output_count, kink_count;
} maker;

typedef tn_node unary_fn(tn_node x);
typedef tn_node binary_fn(tn_node a, tn_node b);

/* maker.c */
/* Whether the graph opens with an op that is large enough for the tuned kernels. */
bool is_large(uint64_t seed, bool for_gpu);
void make_forward_part(maker *m, tn_parameters *set, recipe how);
/* The caller frees it. */
void *draw_data(const leaf *source, dice *d);

int64_t elements_of(tn_node x);
int64_t draw_length(maker *m);
/* Mostly a recent value, so that chains grow long, but any may be read again. */
tn_node draw_value(maker *m);
/* An input, a parameter or a constant. */
tn_node draw_leaf(maker *m, tn_type type, tn_shape shape, int parameter_percent);
/* An earlier value in that type and shape, through views if need be, or else a new leaf. */
tn_node draw_operand(maker *m, tn_type type, tn_shape shape);
/* The same in the type of `like`, or NULL. */
tn_node maybe_operand(maker *m, tn_node like, tn_shape shape);
/* A parameter or another leaf, scaled to keep sums of `terms` products near 1. */
tn_node draw_weights(maker *m, tn_type type, tn_shape shape, int64_t terms);
tn_node draw_indices(maker *m, tn_shape shape, int64_t low, int64_t high);
tn_node with_rank(maker *m, tn_node x, int64_t rank);
/* 0 for a NaN, so that a graph that diverges gets its verdict instead of failing a finite check. */
tn_node finite_tanh(tn_node x);
tn_node with_noise(maker *m, tn_node x);
/* Sometimes makes x an output. Returns x. */
tn_node maybe_output(maker *m, tn_node x, int percent);

/* updates.c */
void add_gradients_and_updates(maker *m);

/* large.c */
tn_node draw_large_opening(maker *m, tn_type type);

/* A step makes a value of x's type from x. A new op joins one. */
typedef tn_node step_fn(maker *m, tn_node x);
step_fn take_step, reduction_step;                                /* steps.c */
step_fn function_step, arithmetic_step, logic_step, integer_step; /* elementwise_steps.c */
/* layer_steps.c */
step_fn product_step, convolution_step, pool_step, norm_step, softmax_step, attention_step,
    lookup_step, sparse_step, layer_step;
/* edge_steps.c */
step_fn edge_step;
/* reverser.c */
step_fn reversing_step;
