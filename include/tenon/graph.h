/* Building a graph: its sources, its results and its gradients. The ops are in ops.h.
 *
 * Building never fails on the spot. The first mistake is kept, every later call returns a
 * placeholder, and tn_compile reports it. One thread builds a graph at a time.
 */
#ifndef TENON_GRAPH_H
#define TENON_GRAPH_H

#include <tenon/parameters.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_graph tn_graph;
/* A tensor in a graph, valid until the graph is freed. */
typedef struct tn_graph_node *tn_node;

/* NULL when out of memory, which tn_compile reports. The set must outlive the graph. */
TN_API tn_graph *tn_graph_new(tn_parameters *set);
/* Frees its nodes too. Its plans stay valid. */
TN_API void tn_graph_free(tn_graph *graph);
/* The first mistake so far, with its reason in tn_last_error(). */
TN_API tn_status tn_graph_status(const tn_graph *graph);
/* Keeps a mistake that the application has found, and returns a placeholder. */
TN_API tn_node tn_graph_fail(tn_graph *graph, tn_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
TN_API tn_parameters *tn_graph_parameters(const tn_graph *graph);

TN_API tn_graph *tn_node_graph(tn_node node);
TN_API tn_type tn_node_type(tn_node node);
TN_API tn_shape tn_node_shape(tn_node node);
/* The row-major elements of a small node that is made from constants by arithmetic, comparisons,
 * casts, views, concats, gathers and reductions of integers, as shapes are. It needs no plan, and
 * answers TN_UNSUPPORTED for any other node. */
TN_API tn_status tn_node_evaluate(tn_node node, void *data, size_t bytes);
/* An input's or a parameter's name, another node's label, or NULL. Owned by the graph. */
TN_API const char *tn_node_label(tn_node node);

/* Labels appear in messages and in a plan's steps, and are copied. The first call labels every node
 * made from now on, until it is given NULL; the second labels one node and returns it. */
TN_API void tn_graph_set_label(tn_graph *graph, const char *label);
TN_API tn_node tn_label(tn_node node, const char *label);

/* Scopes nest, and their names are joined with dots as those of PyTorch's modules are: inside "h"
 * and "3", the layer "fc" owns "h.3.fc.weight", and its nodes have the label "h.3.fc".
 *
 * The scope goes before the name given to a layer or to tn_weight, and before every label; a node
 * with no label of its own gets the scope's name. All other names are taken as they are: those of
 * inputs, outputs, optimisers and an imported model's weights, and those given to tn_parameter and
 * the tn_parameters_ functions. So tn_parameter(graph, "wte.weight") ties a weight from any scope.
 *
 * The name is formatted as by printf. Popping brings back the label that held before the push. */
TN_API void tn_graph_push_scope(tn_graph *graph, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
TN_API void tn_graph_pop_scope(tn_graph *graph);

/* Mixed precision, as PyTorch's autocast. With TN_BF16 or TN_F16, the products, convolutions and
 * attention added from now on cast their float operands to that type, and give it. Softmax, sums,
 * losses and normalisations other than batch norm give f32, and layers make f32 weights. TN_F32
 * turns it off. Once it has been on, ops of the graph take a mix of f32 and 16-bit floats, and
 * promote them. docs/training.md lists the ops. */
TN_API void tn_graph_set_autocast(tn_graph *graph, tn_type type);
TN_API tn_type tn_graph_autocast(const tn_graph *graph);

/* Names are copied, as is a constant's row-major data. */
TN_API tn_node tn_input(tn_graph *graph, const char *name, tn_type type, tn_shape shape);
TN_API tn_node tn_constant(tn_graph *graph, tn_type type, tn_shape shape, const void *data);
/* A tensor of the graph's set, with the value it has when a run starts. One node for each name. */
TN_API tn_node tn_parameter(tn_graph *graph, const char *name);

/* Makes a node readable with tn_plan_get. */
TN_API void tn_output(tn_node node, const char *name);
/* Gives a parameter its value for the next run; once for each parameter. If that is a tn_scatter
 * into the parameter, and nothing else reads the old value, only the named rows are written. */
TN_API void tn_assign(tn_node target, tn_node value);

/* Fills in the gradient of the sum of `loss` by each of `nodes`; zeros for one it does not depend
 * on. The nodes are floats, and not from tn_fill or tn_scalar, whose values are folded away. */
TN_API void tn_gradients(tn_node loss, const tn_node *nodes, size_t count, tn_node *gradients);

/* Trades time for memory, as PyTorch's checkpoint does: what is built between the two calls is not
 * kept for the gradients, but computed again, from the nodes before it, when they get there. The
 * gradients stay the same: dropout draws the same numbers, and batch norm's statistics move once.
 * Custom and host ops are not run again, so what they read and give is kept.
 *
 * Put each block of a model in a stretch of its own. Stretches may nest. One that holds the loss
 * has no effect, and one that is left open is a mistake. */
TN_API void tn_recompute_begin(tn_graph *graph);
TN_API void tn_recompute_end(tn_graph *graph);

#ifdef __cplusplus
}
#endif

#endif
