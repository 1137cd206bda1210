/* The probe functions that ops.c runs, by the file that holds them. */
#pragma once

#include "graph/probe.h"

probe_fn unary_functions, activations, binary_functions, logic, integers;   /* elementwise.c */
probe_fn views, joins, reductions, lookups, sparse_lists;                   /* shapes.c */
probe_fn matrix_products, convolutions, pools;                              /* products.c */
probe_fn quantized_products, integer_products;                              /* quantized.c */
probe_fn norms, softmaxes, losses, losses_with_options, rotations;          /* norms.c */
probe_fn attentions, attention_edges, lowest_masks;                         /* attention.c */
probe_fn sorts, scans;                                                      /* order.c */
probe_fn recurrences, recurrent_layers;                                     /* recurrent.c */
probe_fn grid_samples;                                                      /* sampling.c */
probe_fn hard_numbers, special_values, kinks, empty_tensors, narrow_floats; /* edges.c */

enum {
    WIDE_ONLY = 1 << 0, /* its numbers do not fit 16 bits */
    /* On a software driver, where each kernel takes long to compile, only these run unless
     * TENON_TEST_FULL is set. `tenon check` covers the kernels themselves. */
    SAMPLED = 1 << 1,
};

typedef struct probe_case {
    const char *name;
    probe_fn *build;
    int flags;
} probe_case;

#define CASE(build, flags)                                                                         \
    {                                                                                              \
#build, build, flags                                                                       \
    }

static const probe_case probe_cases[] = {
    CASE(unary_functions, 0),
    CASE(activations, 0),
    CASE(binary_functions, 0),
    CASE(logic, 0),
    CASE(integers, SAMPLED),
    CASE(views, 0),
    CASE(joins, 0),
    CASE(reductions, 0),
    CASE(sorts, 0),
    CASE(scans, 0),
    CASE(lookups, 0),
    CASE(sparse_lists, 0),
    CASE(matrix_products, 0),
    CASE(quantized_products, 0),
    CASE(integer_products, 0),
    CASE(convolutions, 0),
    CASE(pools, 0),
    CASE(norms, 0),
    CASE(softmaxes, 0),
    CASE(losses, 0),
    CASE(losses_with_options, 0),
    CASE(rotations, 0),
    CASE(attentions, 0),
    CASE(attention_edges, SAMPLED),
    CASE(lowest_masks, SAMPLED | WIDE_ONLY),
    CASE(recurrences, 0),
    CASE(recurrent_layers, 0),
    CASE(grid_samples, 0),
    CASE(hard_numbers, SAMPLED | WIDE_ONLY),
    CASE(special_values, SAMPLED),
    CASE(kinks, SAMPLED),
    CASE(empty_tensors, SAMPLED),
    CASE(narrow_floats, SAMPLED),
};

/* The devices of the running tests. */
typedef struct devices {
    const char *name;
    tn_context *context, *reference;
} devices;

/* runs.c: tests that need more than one run; `state` points to the devices. */
void bad_indices_fail_once(void **state);
void updates_leave_old_weights_to_gradients(void **state);
void random_bits_agree(void **state);
void check_finite_names_the_tensor(void **state);
