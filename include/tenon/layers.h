/* Weights with first values, and layers that own theirs.
 *
 * A layer adds its tensors to the graph's set, with PyTorch's names, layouts and first values, and
 * in the type of x, or f32 in a graph with autocast. Tensors that the set already has keep their
 * values, so layers of one name share them, within a graph and between graphs.
 *
 * Calls that take a graph or nodes follow the rules of graph.h. Any thread may make those that take
 * a set.
 */
#ifndef TENON_LAYERS_H
#define TENON_LAYERS_H

#include <tenon/ops.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Seeds the weights drawn from now on, and the random ops of all the set's plans, which start their
 * sequence again. Without it the seed is 0. A weight depends on the seed and its name. A random op
 * depends on the seed, on how many came before it in its graph, and on how many runs have drawn
 * numbers: the i32 state tensors "random.seed" and "random.counter". */
TN_API tn_status tn_parameters_seed(tn_parameters *set, uint32_t seed);

typedef enum tn_distribution {
    TN_UNIFORM = 0,          /* between center - spread and center + spread */
    TN_NORMAL = 1,           /* spread is the standard deviation */
    TN_TRUNCATED_NORMAL = 2, /* the same, drawn again beyond twice the spread */
} tn_distribution;

/* A trained tensor, drawn if the set does not have it yet. A spread of 0 makes it constant. Drawing
 * waits for the first run or read, so a weight that is loaded before that costs nothing. */
TN_API tn_node tn_weight(tn_graph *graph, const char *name, tn_type type, tn_shape shape,
                         tn_distribution distribution, double center, double spread);
/* Draws a tensor that the set has, to give a layer other first values. */
TN_API tn_status tn_parameters_initialize(tn_parameters *set, const char *name,
                                          tn_distribution distribution, double center,
                                          double spread);

/* Whether the dropout and batch norm added from now on train. A new graph is for inference. */
TN_API void tn_graph_set_training(tn_graph *graph, bool training);

enum {
    TN_LAYER_NO_BIAS = 1 << 0,
    TN_LAYER_BIDIRECTIONAL = 1 << 1, /* these two are for recurrent layers */
    TN_LAYER_BATCH_FIRST = 1 << 2,
};

/* [..., I] -> [..., features], through NAME.weight [features, I] and NAME.bias. */
TN_API tn_node tn_linear(tn_node x, const char *name, int64_t features);
TN_API tn_node tn_linear_with(tn_node x, const char *name, int64_t features, uint32_t flags);
/* A linear layer over `rows` inputs, of which index [B, K] lists those that are 1, as in
 * tn_sparse_affine. NAME.weight is [rows, features], the transpose of tn_linear's. */
TN_API tn_node tn_sparse_linear(tn_node index, const char *name, tn_type type, int64_t rows,
                                int64_t features);
/* [...] -> [..., features], through NAME.weight [rows, features]. */
TN_API tn_node tn_embedding(tn_node index, const char *name, tn_type type, int64_t rows,
                            int64_t features);
/* tn_conv through NAME.weight [channels, C/groups, extent...] and NAME.bias. */
TN_API tn_node tn_convolution(tn_node x, const char *name, int64_t channels,
                              const tn_window_options *window, uint32_t flags);

/* Of [N, C, ...], through NAME.weight, .bias, .running_mean and .running_var. Training uses the
 * batch's statistics, and each run moves the running ones towards them by `momentum`. PyTorch's
 * defaults are 1e-5 and 0.1. */
TN_API tn_node tn_batch_norm(tn_node x, const char *name, double epsilon, double momentum);
/* Over the last axis, through NAME.weight and, for layer norm, NAME.bias. */
TN_API tn_node tn_layer_norm(tn_node x, const char *name, double epsilon);
TN_API tn_node tn_rms_norm(tn_node x, const char *name, double epsilon);

/* In training, zeroes each element with that probability and scales up the rest; otherwise x. */
TN_API tn_node tn_dropout(tn_node x, double probability);
/* down(silu(gate(x)) * up(x)), three linear layers without bias: NAME.gate, .up and .down. */
TN_API tn_node tn_swiglu_feed_forward(tn_node x, const char *name, int64_t hidden);

/* Zeros are the defaults. */
typedef struct tn_recurrent_layer_options {
    uint32_t size;
    uint32_t flags;     /* TN_LAYER_NO_BIAS, TN_LAYER_BIDIRECTIONAL, TN_LAYER_BATCH_FIRST */
    int64_t layers;     /* default: 1 */
    int64_t projection; /* the size that an LSTM's hidden state is projected to */
    double dropout;     /* between layers */
    tn_node lengths;    /* as in tn_recurrent, and to the same effect as PyTorch's packing */
} tn_recurrent_layer_options;

/* PyTorch's LSTM, GRU or RNN, with D directions: [T, B, I], options? -> [T, B, D * hidden]. Its
 * tensors are NAME.weight_ih_l0, .weight_hh_l0, .bias_ih_l0, .bias_hh_l0 and .weight_hr_l0, and so
 * on for each layer, with "_reverse" at the end for the second direction. `state`? is as in
 * tn_recurrent, but [layers * D, B, hidden]. */
TN_API tn_node tn_recurrent_layer(tn_node x, const char *name, tn_cell cell, int64_t hidden,
                                  tn_node state[2], const tn_recurrent_layer_options *options);

#ifdef __cplusplus
}
#endif

#endif
