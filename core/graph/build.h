/* What the files that define ops share: opening an op, refusing it, and making nodes.
 *
 * Once a graph has failed, every function here and every op returns its placeholder, an f32 of rank
 * 0 without inputs. So a composed op checks its own operands and never the steps in between.
 */
#pragma once

#include "base/float_mode.h"
#include "graph/node.h"

#include <inttypes.h>

/* ---- Opening and refusing an op ---- */

/* Restores the graph's context when its block ends. */
typedef struct op_scope {
    tn_graph *graph;
    graph_context outer;
} op_scope;

/* Checks that the first `required` operands exist and that all are of one graph, which is taken
 * from them if `graph` is NULL. Messages and new nodes carry the name of the outermost op. */
op_scope scope_open(tn_graph *graph, const char *name, const tn_node *operands, size_t count,
                    size_t required);
void scope_close(op_scope *scope);
/* Makes an outermost scope a layer: the nodes inside keep their own ops' names, under `label`,
 * which lives as long as the graph. */
void scope_label(op_scope *scope, const char *label);

/* A list of nodes as two arguments: the array and its length. */
#define NODES(...) (const tn_node[]){__VA_ARGS__}, COUNT_OF(((const tn_node[]){__VA_ARGS__}))
#define ALL_REQUIRED SIZE_MAX

/* Declares `scope`, from the arguments of scope_open. */
#define OPEN_SCOPE(...)                                                                            \
    USE_DEFAULT_FLOAT_MODE();                                                                      \
    op_scope scope __attribute__((cleanup(scope_close), unused)) = scope_open(__VA_ARGS__)

/* These start a function that returns a node, and leave it if the graph has failed. */
#define BEGIN_SCOPE(...)                                                                           \
    OPEN_SCOPE(__VA_ARGS__);                                                                       \
    if (graph_failed(scope.graph))                                                                 \
    return &scope.graph->placeholder
#define BEGIN_OP(name, ...) BEGIN_SCOPE(NULL, name, NODES(__VA_ARGS__), ALL_REQUIRED)
#define BEGIN_OP_WITH_OPTIONAL(name, required, ...)                                                \
    BEGIN_SCOPE(NULL, name, NODES(__VA_ARGS__), required)
#define BEGIN_SOURCE(graph, name) BEGIN_SCOPE(graph, name, NULL, 0, 0)

/* Refuses the op unless `condition` holds, or unless `check` gives TN_OK. */
#define OP_REQUIRE(condition, ...)                                                                 \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return tn_graph_fail(scope.graph, TN_BAD_ARGUMENT, __VA_ARGS__);                       \
    } while (0)
#define OP_TRY(check)                                                                              \
    do {                                                                                           \
        tn_status expected_status = (check);                                                       \
        if (expected_status != TN_OK)                                                              \
            return graph_keep(scope.graph, expected_status);                                       \
    } while (0)

static inline bool graph_failed(const tn_graph *graph)
{
    return graph->error.status != TN_OK;
}

/* `graph`, or for NULL one that has run out of memory and is never written. */
tn_graph *graph_or_missing(tn_graph *graph);
/* Keeps a failure, with the op under way before this thread's reason. Gives the placeholder. */
tn_node graph_keep(tn_graph *graph, tn_status status);

/* ---- Checks that many ops make ---- */

typedef enum type_set {
    FLOATS = 1 << 0,
    INDICES = 1 << 1, /* i32 and i64 */
    INTEGERS = INDICES | 1 << 2,
    BOOLS = 1 << 3,
    NUMBERS = FLOATS | INTEGERS,
    BITS = INTEGERS | BOOLS,
    ALL_TYPES = NUMBERS | BOOLS,
} type_set;

bool type_is_in(tn_type type, type_set types);
/* The nodes that are not NULL have one type, out of `types`. */
tn_status check_types(type_set types, const tn_node *nodes, size_t count);
tn_status check_shape(tn_shape shape);
tn_status check_tensor(tn_type type, tn_shape shape);
/* `node` is NULL or has that shape. */
tn_status check_shape_of(const char *what, tn_node node, tn_shape shape);
/* These turn negative axes into ordinary ones; `mask` gets a bit for each. */
tn_status resolve_axis(int64_t rank, int *axis);
tn_status resolve_axes(int64_t rank, tn_shape axes, uint32_t *mask);
/* Stretches `shape` so that `other` broadcasts to it. */
tn_status broadcast_shapes(tn_shape *shape, tn_shape other);

/* ---- Mixed precision ----
 *
 * These change only f32, f16 and bf16 nodes of a graph in which autocast has been on, and pass over
 * NULL. An op calls them before it checks its types. */

/* Casts the operands of a product, a convolution or attention to the autocast type. `c` may be
 * NULL. Inside another op, or while autocast is off, it promotes them instead. */
void autocast_operands(const op_scope *scope, tn_node *a, tn_node *b, tn_node *c);
/* The operand of an op that autocast runs in f32. Call it before opening the op. */
tn_node autocast_widen(tn_node x);
/* These bring operands of different types to one. */
void promote(tn_node *a, tn_node *b);
const tn_node *promote_all(const tn_node *nodes, size_t count);
tn_node convert_float(tn_node x, tn_type type);
/* y + bias in y's type, though the bias may be f32. */
tn_node add_bias(tn_node y, tn_node bias);
/* The type of the weights that a layer makes for its input. */
tn_type weight_type_for(tn_node x);

/* ---- Shapes ---- */

#define SHAPE_TEXT(shape) (tn_shape_format(shape).text)

/* The product of the sizes from `first` up to, but without, `end`. */
int64_t shape_span(tn_shape shape, int64_t first, int64_t end);
/* [everything before the axis, the axis, everything after it] */
tn_shape shape_around(tn_shape shape, int axis);
tn_shape shape_with(tn_shape shape, int axis, int64_t size);
/* With size 1 on the axes of a mask; and how many elements each remaining one stands for. */
tn_shape shape_reduced(tn_shape shape, uint32_t axes);
int64_t shape_reduced_count(tn_shape shape, uint32_t axes);

static inline bool is_empty(tn_node node)
{
    return tn_shape_elements(node->shape) == 0;
}

static inline int64_t last_size(tn_node node)
{
    return node->shape.rank ? node->shape.sizes[node->shape.rank - 1] : 1;
}

/* The type that counts up to `count`; i32 where it can, as some devices have no i64. */
static inline tn_type index_type_for(int64_t count)
{
    return count <= INT32_MAX ? TN_I32 : TN_I64;
}

/* ---- Making nodes ---- */

/* Adds a copy of `draft` with these inputs. A computed node that is empty becomes a NODE_FILL. */
tn_node node_add(tn_graph *graph, struct tn_graph_node draft, const tn_node *inputs, size_t count);

typedef struct op_draft {
    node_op op; /* without size and results; an output_count of 0 means 1 */
    node_gradient_fn *gradient;
    const tn_type *types; /* of each output */
    const tn_shape *shapes;
} op_draft;

/* Adds a NODE_OP, or a NODE_HOST if the draft has a host function. Nothing may be empty. */
void node_add_op(tn_graph *graph, const op_draft *draft, const tn_node *inputs, size_t count,
                 tn_node *results);
/* The same for an op with one output. */
tn_node node_add_single(op_draft draft, tn_type type, tn_shape shape, const tn_node *inputs,
                        size_t count);
/* For `expand`: hands over output i, in the type of the op's own, if the compiler asks for it. */
void deliver_result(tn_node op, tn_node *results, size_t i, tn_node value);

/* One instruction over operands that broadcast, with constants folded. Types are not checked. */
tn_node node_add_elementwise(struct tn_graph_node draft, const tn_node *operands, size_t count);
/* One instruction over operands of one type out of `types`. */
tn_node unary_op(const char *name, tn_code code, type_set types, node_derivative_fn *derivative,
                 tn_node x);
tn_node binary_op(const char *name, tn_code code, type_set types, node_gradient_fn *gradient,
                  tn_node a, tn_node b);
/* A function of floats that several instructions make up. They run on widened values. */
tn_node composed_op(const char *name, tn_node (*function)(tn_node), node_derivative_fn *derivative,
                    tn_node x);

/* inputs[0], with a gradient that goes straight to the other inputs, past the nodes in between. */
tn_node with_gradient(node_gradient_fn *gradient, const tn_node *inputs, size_t count);
/* The same for y = f(x), element by element; y is cast to x's type. `constants` is NULL or two
 * numbers. The derivative gets and gives widened values. */
tn_node with_derivative(tn_node y, tn_node x, node_derivative_fn *derivative,
                        const double *constants);
/* An ordering edge: x's value, without a copy. What is computed from it runs after `earlier` has
 * been computed, and is not merged with equal nodes that are computed from x itself. */
tn_node node_after(tn_node x, tn_node earlier);
/* Of a primitive whose gradient is that of its simpler form. */
node_gradient_fn gradient_by_parts;
/* Of a node that passes no gradient on. */
node_gradient_fn zero_gradient;
/* Applies a node's `derivative` to its last input. */
node_gradient_fn derivative_gradient;

/* ---- Small pieces of composed ops ---- */

/* Whether every element is known to be one number, and which. */
bool is_filled(tn_node node, double *value);
bool is_filled_with(tn_node node, double value);
tn_node zeros_like(tn_node like);
/* A NODE_FILL of another NODE_FILL's value. */
tn_node refill(tn_node fill, tn_type type, tn_shape shape);
/* Each element's row-major position. */
tn_node element_positions(tn_graph *graph, tn_type type, tn_shape shape);

/* In the type it is computed in, so that constants and sums keep more than 16 bits. */
static inline tn_node widen(tn_node x)
{
    return tn_cast(x, tn_type_widen(x->type));
}

static inline tn_node plus(tn_node x, double value)
{
    return tn_add(x, tn_scalar(x, value));
}

static inline tn_node times(tn_node x, double value)
{
    return tn_multiply(x, tn_scalar(x, value));
}

static inline tn_node one_minus(tn_node x)
{
    return tn_subtract(tn_scalar(x, 1), x);
}

static inline tn_node zero_where(tn_node condition, tn_node x)
{
    return tn_where(condition, tn_scalar(x, 0), x);
}

static inline tn_node zero_unless(tn_node condition, tn_node x)
{
    return tn_where(condition, x, tn_scalar(x, 0));
}

static inline tn_node equals(tn_node x, double value)
{
    return tn_equal(x, tn_scalar(x, value));
}

static inline tn_node one_for_zero(tn_node x)
{
    return tn_where(equals(x, 0), tn_scalar(x, 1), x);
}

/* Whether x is among the values that gave `extreme`, their minimum or maximum. A NaN always is. */
static inline tn_node ties_with(tn_node x, tn_node extreme)
{
    return tn_or(tn_equal(x, extreme), tn_is_nan(x));
}

/* tn_reduce over the axes of a mask, which stay with size 1. */
tn_node reduce_axes(tn_node x, tn_method method, uint32_t axes);
/* The sums of x along the axes on which a shape of its rank was broadcast to it. */
tn_node sum_to_shape(tn_node x, tn_shape shape);
/* What a reduction of no elements gives. */
double neutral_value(tn_method method, tn_type type);
/* Zeros of `shape` with each value added where tn_gather_elements would have read it. */
tn_node sum_at_elements(tn_shape shape, tn_node index, tn_node values, int axis);
/* A vector [C] as [C, 1, ...], to broadcast along axis 1 of a tensor of that rank. */
tn_node per_channel(tn_node vector, int64_t rank);
/* For each position, which may lie outside an axis of that size, the one whose value it takes. */
tn_node padding_sources(tn_node position, int64_t size, tn_padding mode);
/* How many gates have rows in a cell's weights. */
int64_t gate_count(tn_cell cell);
/* 32 new random bits for each element, as i32. */
tn_node random_bits(tn_graph *graph, tn_shape shape);

/* tn_dequantize to any float type. */
tn_node dequantize_to(tn_type type, tn_node weights, tn_node scales, tn_node zeros, int bits);
/* If x holds unpacked weights, with those of one byte on its last axis, the bytes. Otherwise NULL.
 */
tn_node packed_source(tn_node x);

/* [N, C, ...] as [N, ..., C]; and such elements, in any shape, as `shape` with the channels second.
 */
tn_node channels_last(tn_node x);
tn_node from_pixel_rows(tn_node rows, tn_shape shape);
/* A row for each sample and position of `result`: the channels under each tap of its window. */
tn_node window_patches(tn_node x, tn_node padding, const tn_window *window, tn_shape result);
tn_node conv_by_patches(tn_node x, tn_node weights, const tn_window *window, tn_shape result);

/* A NODE_SLICE and the gradient by it. */
typedef struct slice_gradient {
    tn_node slice, gradient;
} slice_gradient;

/* The gradient by a node from those by slices of it, which it reorders. */
tn_node join_slice_gradients(slice_gradient *slices, size_t count);

/* The op under any reshapes of `gradient` if that adds rows into zeros, as the gradients of a
 * gather and a select do. Otherwise NULL. */
tn_node as_sparse_gradient(tn_node gradient);
/* The sum of `dense`, which may be NULL, and such gradients by one node. It reorders those, and
 * makes one scatter for each way in which they see the node as a table. */
tn_node join_sparse_gradients(tn_node dense, tn_node *gradients, size_t count);
/* If y is the result of a normalisation, the same values from its input and statistics. Those are
 * kept for its gradient anyway, so y need not be. Otherwise y. */
tn_node normalize_again(tn_node y);
/* Applies a derivative that reads only y and dy. Where dy comes straight from a max-pool of y, it
 * is 0 but at the maxima, so the derivative is applied to the smaller, pooled tensors. */
tn_node derive_at_maxima(node_derivative_fn *derivative, derivative_at at);

/* ---- Parameters ---- */

/* Formats a name in the graph's memory. Out of memory, it fails the graph and gives "". */
const char *graph_format(tn_graph *graph, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* The same for `name` inside the scopes that the application has pushed. */
const char *scoped_name(tn_graph *graph, const char *name);
/* tn_parameter for a tensor that has been found, or that the set does not list. */
tn_node graph_parameter(tn_graph *graph, struct parameter *tensor);
/* tn_parameters_add, then tn_parameter. */
tn_node graph_tensor(tn_graph *graph, const char *name, tn_role role, tn_type type, tn_shape shape,
                     const void *data);
/* Whether the graph has a node for the parameter of that name. */
bool graph_reads(const tn_graph *graph, const char *name);
/* Adds an empty periodic_graph, and its counter to the set. */
tn_status graph_add_periodic(tn_graph *graph, const char *counter, int32_t period,
                             tn_graph **inner);
/* The value that a parameter has been assigned so far, or itself; and an assignment that may
 * replace an earlier one. */
tn_node latest_value(tn_node target);
void assign_again(tn_node target, tn_node value);
