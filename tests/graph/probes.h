/* The probe functions that ops.c runs, by the file that holds them. */
#pragma once

#include "graph/probe.h"

probe_fn unary_functions, activations, binary_functions, logic, integers;   /* elementwise.c */
probe_fn views, joins, reductions, lookups, sparse_lists;                   /* shapes.c */
probe_fn matrix_products, convolutions, pools;                              /* products.c */
probe_fn norms, softmaxes, losses, losses_with_options, rotations;          /* norms.c */
probe_fn attentions, attention_edges, lowest_masks;                         /* attention.c */
probe_fn sorts, scans;                                                      /* order.c */
probe_fn recurrences, recurrent_layers;                                     /* recurrent.c */
probe_fn grid_samples;                                                      /* sampling.c */
probe_fn hard_numbers, special_values, kinks, empty_tensors, narrow_floats; /* edges.c */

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
