/* Builds a random graph from a seed.
 *
 * The same seed gives the same graph with any noise. Noise multiplies what each step computes, and
 * its gradient, by 1 plus or minus about the error that a device is allowed. How far that moves the
 * results tells a graph that lies on a kink, or cancels, from a result that is wrong.
 */
#pragma once

#include "check/dice.h"
#include "support/test.h"

enum { MOST_VALUES = 256, MOST_LEAVES = 256 };

typedef struct leaf {
    char name[16];
    tn_node node;
    bool is_parameter;
    tn_type type;
    int64_t elements;
    int64_t low, high; /* of an integer */
} leaf;

typedef struct maker {
    dice dice;
    int noise; /* 0 for none; a number and its negative are opposite patterns */
    dice noise_dice;
    tn_graph *graph;
    int64_t longest_axis, most_elements;
    double accuracy; /* of the narrowest type that is computed in */
    bool uses_narrow_types;
    bool is_long; /* and mostly elementwise, so that fusion meets the limits of an expression */
    tn_node values[MOST_VALUES]; /* all f32 and not empty */
    size_t value_count;
    leaf leaves[MOST_LEAVES];
    size_t leaf_count, output_count;
} maker;

/* maker.c */
void make_forward_part(maker *m, tn_parameters *set, uint64_t seed, int noise);
void add_gradients_and_updates(maker *m);
/* The caller frees it. */
void *draw_data(const leaf *source, dice *d);

int64_t elements_of(tn_node x);
int64_t draw_length(maker *m);
/* An earlier value in that type and shape, through views if need be, or else a new leaf. */
tn_node draw_operand(maker *m, tn_type type, tn_shape shape);
/* A parameter or another leaf, scaled to keep sums of `terms` products near 1. */
tn_node draw_weights(maker *m, tn_type type, tn_shape shape, int64_t terms);
tn_node draw_indices(maker *m, tn_shape shape, int64_t low, int64_t high);
tn_node with_rank(maker *m, tn_node x, int64_t rank);
tn_node with_noise(maker *m, tn_node x);
/* Sometimes makes x an output. Returns x. */
tn_node maybe_output(maker *m, tn_node x, int percent);

/* steps.c and layer_steps.c. A step makes a value of x's type from x. A new op joins one. */
typedef tn_node step_fn(maker *m, tn_node x);
step_fn take_step;
step_fn product_step, convolution_step, pool_step, norm_step, softmax_step, lookup_step,
    sparse_step;
