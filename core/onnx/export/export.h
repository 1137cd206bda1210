/* Exporting a graph: its nodes as the walk gave them, and the stages that make a file of them. */
#pragma once

#include "onnx/export/emit.h"

#include <tenon/walk.h>

/* A node of the graph, and the value that holds it.
 *
 * Reshapes and broadcasts are put off until a reader needs them: `held` has either the node's
 * elements in any shape, or fewer in a shape that broadcasts. It has the node's type, but f32 for
 * bf16, which few runtimes compute in. */
typedef struct source {
    tn_node_info info; /* with copies of what it points to, but for `inputs` */
    struct source **inputs;
    struct source *results[2]; /* of an op, where they are visited */
    size_t readers;            /* among the nodes that the outputs need */
    value held;
    tn_shape held_shape;
    value whole; /* in the node's own shape, once something has needed that */
} source;

/* The ONNX form of a primitive. */
typedef struct primitive_form {
    void (*emit)(const source *op);
    /* NULL if it serves every such op. The others are exported as their simpler forms. */
    bool (*serves)(const tn_node_info *op, const source *first_input);
} primitive_form;

/* translate.c: fills an empty sheet, and prunes it. */
tn_status translate_graph(const tn_graph *graph, sheet *target);

/* views.c */
void hold(source *node, value held, tn_shape shape);
value whole(source *node);
/* In a shape that broadcasts to the node's. */
value compact(source *node, tn_shape *shape);
/* The node's elements in another shape. */
value reshaped(source *node, tn_shape shape);
/* In a type that runtimes have arithmetic for: narrow integers are i32, and none is unsigned. */
value widened(value x);
/* A node [A, N, B] in the shape in which it is held, if one `axis` of that is the middle one. */
value around_axis(source *node, tn_shape *shape, int64_t *axis);
void emit_view(source *node);

/* elementwise.c */
void emit_elementwise(source *node);

/* natural.c: if an elementwise node completes what ONNX has one op for, emits that. */
bool emit_natural_op(source *node);

/* primitives.c: NULL for a kind that has none. */
const primitive_form *find_form(tn_op_kind kind);
/* Holds the only result of an op, which has that result's shape. */
void give(const source *op, value y);
/* ScatterElements, in a type for which runtimes have every reduction. */
value scatter(value table, value index, value updates, int64_t axis, tn_method method);

/* windows.c */
void emit_conv(const source *op);
void emit_conv_backprop_input(const source *op);
void emit_conv_backprop_weights(const source *op);
void emit_pool(const source *op);
void emit_pool_backprop(const source *op);

/* batch.c: makes the first sheet serve any batch size, from one for each of these sizes. */
enum { SAMPLED_BATCHES = 4 };
tn_status open_batch_size(sheet *sheets, const int64_t *batch_sizes);

/* write.c */
tn_status write_sheet(sheet *self, tn_parameters *set, const char *path, bool wants_data_file);
