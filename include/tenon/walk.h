/* Reading what a graph computes, to write it in another form. */
#ifndef TENON_WALK_H
#define TENON_WALK_H

#include <tenon/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each names the fields of tn_node_info that it uses. */
typedef enum tn_node_kind {
    TN_NODE_INPUT = 0,       /* `label` is its name */
    TN_NODE_PARAMETER = 1,   /* likewise */
    TN_NODE_CONSTANT = 2,    /* `data`, row-major */
    TN_NODE_FILL = 3,        /* `data` is the one element that it holds everywhere */
    TN_NODE_INDEX = 4,       /* each element's row-major position */
    TN_NODE_ELEMENTWISE = 5, /* `code` and `immediate`, over inputs of its shape */
    TN_NODE_RESHAPE = 6,
    TN_NODE_PERMUTE = 7,   /* its axis i is the input's axis order[i] */
    TN_NODE_BROADCAST = 8, /* from an input of the same rank */
    TN_NODE_SLICE = 9,     /* from start[i] by step[i] on each axis */
    TN_NODE_CONCAT = 10,   /* along `axis` */
    /* A primitive or a custom op: `op`, without operands. Its inputs are those of plugin.h, and
     * last, if it updates its output, the value that this starts from. It has no value itself. */
    TN_NODE_OP = 11,
    TN_NODE_RESULT = 12,     /* output number `output` of an op */
    TN_NODE_OUTPUT = 13,     /* makes its input the graph's output `label` */
    TN_NODE_ASSIGNMENT = 14, /* gives its input to the parameter `label` */
} tn_node_kind;

/* Valid during the visit only, with all that it points to. */
typedef struct tn_node_info {
    uint32_t size;
    tn_node_kind kind;
    tn_type type;
    uint32_t input_count;
    const int64_t *inputs; /* the numbers of earlier nodes, or -1 for an operand that is absent */
    tn_shape shape;
    const char *name;  /* of the function that made it, such as "relu"; may be NULL */
    const char *label; /* may be NULL */
    const void *data;
    tn_code code; /* a cast goes straight to the node's type */
    uint32_t axis, output;
    uint32_t results; /* of an op: bit i is set if its output i is going to be visited */
    int64_t immediate;
    int64_t order[TN_MAX_RANK], start[TN_MAX_RANK], step[TN_MAX_RANK];
    const tn_op *op;
} tn_node_info;

typedef tn_status tn_visit_node_fn(void *user, const tn_node_info *node);

/* Visits the inputs and all that the outputs and assignments need, each node after its inputs and
 * equal ones once, and then the outputs and assignments. tn_check_finite is taken to pass.
 *
 * The nodes for which `visit` gives TN_OK are numbered from 0. If it gives TN_UNSUPPORTED for a
 * primitive that has a simpler form, the nodes of that form are visited in place of it and its
 * results; some may be unused. Any other failure ends the walk. The graph does not change. */
TN_API tn_status tn_graph_walk(const tn_graph *graph, tn_visit_node_fn *visit, void *user);

#ifdef __cplusplus
}
#endif

#endif
