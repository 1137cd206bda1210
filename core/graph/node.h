/* What a graph is made of: the contract between the builder and the compiler. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/table.h"

#include <tenon/ops.h>

typedef enum node_kind {
    NODE_INPUT,       /* `label` is its name */
    NODE_PARAMETER,   /* as.parameter */
    NODE_CONSTANT,    /* as.data, row-major */
    NODE_FILL,        /* as.instruction, a TN_CODE_CONSTANT exact in the node's type, everywhere */
    NODE_INDEX,       /* each element's row-major position; i32 or i64 */
    NODE_ELEMENTWISE, /* as.instruction's code and immediate, over inputs of the node's shape. A
                         TN_CODE_CAST goes to the node's type, which may be a narrow one. */
    NODE_IDENTITY,    /* inputs[0]; further inputs exist only for `gradient` */
    NODE_AFTER,       /* inputs[0], for readers that wait until inputs[1] has been computed */
    NODE_RESHAPE,
    NODE_PERMUTE,   /* axis i is the input's axis as.order[i] */
    NODE_BROADCAST, /* from an input of the same rank, stretching axes of size 1 */
    NODE_SLICE,     /* as.slice, on every axis; a step may be negative */
    NODE_CONCAT,    /* along as.axis */
    NODE_OP,        /* as.op; has no value itself, but a NODE_RESULT for each output */
    NODE_HOST,      /* as.op, likewise, computed by the application */
    NODE_RESULT,    /* output as.output of inputs[0] */
} node_kind;

/* A primitive. Its node's inputs are those that plugin.h lists for the kind, in that order and
 * with those ranks, NULL where absent. A kind that updates its output has one more input at the
 * end: the value that it starts from. */
typedef struct node_op {
    tn_op attributes; /* without operands and expression; output_count is set */
    tn_node *results; /* one for each output; the compiler drops the optional ones nobody reads */
    /* Optional: builds the results from simpler nodes, for devices that refuse the op. It leaves
     * alone those results[i] that are NULL in op->as.op->results. */
    void (*expand)(tn_node op, tn_node *results);
    /* Optional, and like `expand`: this op for the statistics alone, and elementwise nodes that
     * make the first result from them. */
    void (*split)(tn_node op, tn_node *results);
    tn_compute_fn *host; /* of a NODE_HOST */
    bool always_runs;    /* the host function, even if nothing reads its results */
    void *user;
    tn_gradient_fn *user_gradient; /* of a custom op or a NODE_HOST */
} node_op;

/* Builds gradients[i] for each input i with wanted[i], from the gradient of each of the node's
 * outputs (NULL for one that has none). A gradient left NULL is zero. */
typedef void node_gradient_fn(tn_node node, const tn_node *output_gradients, const bool *wanted,
                              tn_node *gradients);

/* For y = f(x), taken element by element: the gradient by x from the one by y. */
typedef struct derivative_at {
    tn_node x, y, dy;
    const double *constants; /* of f */
} derivative_at;
typedef tn_node node_derivative_fn(derivative_at at);

struct node_slice {
    int64_t start[TN_MAX_RANK], step[TN_MAX_RANK];
};

struct tn_graph_node {
    tn_graph *graph;
    uint32_t id; /* its place in graph->nodes, which is after all its inputs */
    node_kind kind;
    tn_type type;
    uint32_t input_count;
    tn_node *inputs;
    tn_shape shape;
    const char *name;               /* the op as users know it, such as "relu" */
    const char *label;              /* the application's name for the node or its layer, or NULL */
    uint32_t first_of_op;           /* an id; with `name`, tells apart the calls of one op */
    node_gradient_fn *gradient;     /* NULL: the op has none */
    node_derivative_fn *derivative; /* what `gradient` applies, for a function of one tensor */
    /* Of a cast: it is made where its input is computed, never later from the rounded value. */
    bool joins_producer;
    /* Equal nodes are found by these bytes, so the unused ones are zero. */
    union {
        struct parameter *parameter;
        const void *data;
        tn_instruction instruction;
        uint8_t order[TN_MAX_RANK];
        const struct node_slice *slice;
        uint32_t axis;
        node_op *op;
        uint32_t output;
        double constants[2]; /* of a NODE_IDENTITY, for `derivative` */
    } as;
};

static inline bool node_has_results(const struct tn_graph_node *node)
{
    return node->kind == NODE_OP || node->kind == NODE_HOST;
}

/* Its first inputs, without one that it only waits for. */
static inline uint32_t count_value_inputs(const struct tn_graph_node *node)
{
    return node->kind == NODE_AFTER ? 1 : node->input_count;
}

/* Whether it only addresses its input's elements in another way. */
static inline bool node_is_view(const struct tn_graph_node *node)
{
    return node->kind == NODE_RESHAPE || node->kind == NODE_PERMUTE ||
           node->kind == NODE_BROADCAST || node->kind == NODE_SLICE;
}

static inline tn_node under_reshapes(tn_node node)
{
    while (node->kind == NODE_RESHAPE)
        node = node->inputs[0];
    return node;
}

/* The NODE_OP of that kind whose result x is, or NULL. */
static inline tn_node primitive_behind(tn_node x, tn_op_kind kind)
{
    tn_node op = x->kind == NODE_RESULT ? x->inputs[0] : x;
    return op->kind == NODE_OP && op->as.op->attributes.kind == kind ? op : NULL;
}

/* What a cast converts; NULL for any other node. */
static inline tn_node cast_source(tn_node node)
{
    bool is_cast = node->kind == NODE_ELEMENTWISE && node->as.instruction.code == TN_CODE_CAST;
    return is_cast ? node->inputs[0] : NULL;
}

typedef struct graph_output {
    const char *name;
    tn_node node;
} graph_output;

typedef struct graph_assignment {
    tn_node parameter, value; /* of one type and shape */
} graph_assignment;

/* The nodes with ids from `first` up to `end`. */
typedef struct node_stretch {
    uint32_t first, end;
} node_stretch;

/* One level of tn_graph_push_scope. */
typedef struct name_scope {
    const char *path; /* with the names of the outer ones */
    const char *outer_label;
    const struct name_scope *outer;
} name_scope;

/* Assignments that are made after every `period`-th run, from the values that this run leaves. */
typedef struct periodic_graph {
    tn_graph *graph;     /* has no inputs or outputs */
    const char *counter; /* the set's name for the i32 count of runs since it last ran */
    int32_t period;
} periodic_graph;

/* What is being built, for the names of new nodes and for messages. */
typedef struct graph_context {
    const name_scope *names; /* the innermost, or NULL */
    const char *label;
    const char *node_name; /* the outermost op under way */
    uint32_t first_node;   /* that it has made, or will make */
    const char *call;      /* the outermost op or layer under way, with its operands */
    const tn_node *operands;
    size_t operand_count;
} graph_context;

/* All zero but for `set` is a valid empty graph; the compiler builds in one of its own. */
struct tn_graph {
    arena pool;
    tn_parameters *set;
    kept_error error; /* the first mistake */
    LIST(tn_node) nodes;
    LIST(graph_output) outputs;
    LIST(graph_assignment) assignments;
    LIST(periodic_graph) periodic; /* which it owns */
    LIST(uint32_t) open_stretches; /* the first id of each; none may be left for the compiler */

    bool derives; /* it runs only after its parameters have changed, so set-up would save nothing */
    bool ignores_memory; /* its simpler forms are for export, and are not cut into slices */
    bool has_autocast;   /* it has been on, so float types mix */

    /* The rest is the builder's own. */
    graph_context context;
    struct tn_graph_node placeholder;
    table inputs_by_name, outputs_by_name;
    table parameter_nodes;        /* by the address of the tensor */
    table assignment_places;      /* a size_t index into `assignments`, by the parameter's id */
    LIST(node_stretch) stretches; /* to recompute, in the order in which they ended */
    uint32_t random_ops;          /* since it has had its key */
    tn_node random_seed, random_counter; /* NULL until a random op or the application sets them */
    bool training;
    bool has_recognized; /* a primitive stands for nodes that spell it out */
    tn_type autocast;    /* TN_F32 while it is off */
    bool has_f16_autocast;
    bool scales_loss;
};
