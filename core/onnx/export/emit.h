/* An ONNX graph in the making, and short ways to add nodes to it.
 *
 * Adding never fails on the spot. When memory runs out the sheet remembers it, and every function
 * gives a placeholder. */
#pragma once

#include "base/arena.h"
#include "base/check.h"

#include <tenon/parameters.h>

/* Every op that is written means the same in all opsets from the first to the highest that one
 * needs. */
enum { FIRST_OPSET = 18 };

typedef struct sheet sheet;
typedef struct sheet_node sheet_node;

/* An input, a stored tensor or a node's output. */
typedef struct sheet_value *value;
struct sheet_value {
    sheet *owner;
    tn_type type;
    tn_shape shape;        /* of a stored tensor or a port; -1 for a size that varies */
    uint32_t batch_axes;   /* of a port: bit i is set if size i is the batch size */
    const void *data;      /* of a constant */
    const char *parameter; /* the set's name for a weight */
    sheet_node *producer;
    const char *name; /* a port's is given, and the others' are chosen while writing */
    bool is_read;
    struct sheet_value *replacement; /* what computes a constant from the batch size */
};

/* One of a text, a float, an integer and a list of them. */
typedef struct sheet_attribute {
    const char *name;
    enum { TEXT, REAL, INTEGER, INTEGERS } kind;
    const char *text;
    float real;
    tn_shape integers;
} sheet_attribute;

struct sheet_node {
    const char *op;
    const char *label; /* of the graph's node that it comes from, or NULL */
    value *inputs;
    size_t input_count;
    value outputs[2]; /* the second may be NULL */
    LIST(sheet_attribute) attributes;
};

/* All zero is an empty sheet. */
struct sheet {
    arena pool;
    bool is_out_of_memory;
    int opset; /* that it needs, or 0 */
    const char *label;
    LIST(value) inputs, outputs;
    LIST(sheet_node *) nodes; /* each after those that it reads */
    struct sheet_value placeholder;
};

/* NULL when out of memory, which the sheet then knows. */
void *sheet_copy(sheet *self, const void *data, size_t bytes);
/* Drops the nodes that no output needs, and marks the values that are read. */
void sheet_prune(sheet *self);

value new_value(sheet *self, struct sheet_value model);
/* The data is copied. */
value constant(sheet *self, tn_type type, tn_shape shape, const void *data);
value scalar(value like, double number);
value integer_list(sheet *self, tn_shape items); /* i64 [items.rank] */

/* A list of values as two arguments: the array and its length. */
#define VALUES(...) (const value[]){__VA_ARGS__}, COUNT_OF(((const value[]){__VA_ARGS__}))

value emit_node(sheet *self, const char *op, tn_type type, const value *inputs, size_t count);
/* A node whose output has its first input's type. */
value emit_like(const char *op, const value *inputs, size_t count);
#define EMIT(op, ...) emit_like(op, VALUES(__VA_ARGS__))
/* Another node like the one that gives x, with these inputs. */
value emit_again(value x, const value *inputs, size_t count);
/* Gives the node that gives x a second output, of i64. */
value second_output(value x);
bool is_given_by(value x, const char *op);

/* These add an attribute to the node that gives x, and return x. */
value with_text(value x, const char *name, const char *text);
value with_real(value x, const char *name, double real);
value with_integer(value x, const char *name, int64_t integer);
value with_integers(value x, const char *name, tn_shape integers);

value cast(value x, tn_type type);
value compare(const char *op, value a, value b);
value where(value condition, value if_true, value if_false);
value reshape(value x, tn_shape shape);
value expand(value x, tn_shape shape);
value transpose(value x, tn_shape order);
/* The positions below `ends` from `starts`, on the listed axes. */
value slice(value x, tn_shape starts, tn_shape ends, tn_shape axes, tn_shape steps);
