/* What a builder knows about each value of its model. */
#pragma once

#include "onnx/op.h"

typedef struct onnx_slot {
    tn_node node;      /* NULL until it is built */
    const void *known; /* its elements, if they are known while building */
    bool is_bound;     /* the application has given this input a shape or a node */
    bool is_output;    /* of the graph */
} onnx_slot;

/* How far building has got with the inputs of one step. */
typedef struct onnx_progress {
    size_t next_input;
    const onnx_step *reader; /* to go back to */
} onnx_progress;

/* Builds a step in place of onnx_make_call, which it may call with other inputs. */
typedef tn_status onnx_intercept_fn(void *user, const onnx_step *step, onnx_call *call);

struct tn_onnx_builder {
    const tn_onnx *model;
    tn_graph *graph;
    onnx_pool pool;
    onnx_slot *slots;        /* one for each value */
    onnx_progress *progress; /* one for each step */
    tn_shape *input_shapes;  /* one for each input; -1 where still open */
    const onnx_mark *marks;  /* the model's, or a session's */
    const onnx_step *failed_step;
    size_t unrolled;              /* ONNX nodes so far */
    int64_t session_loop_limit;   /* 0 unless a session can run the loops that are too long */
    const onnx_step *long_loop;   /* that building has failed at */
    onnx_intercept_fn *intercept; /* optional; gets `interceptor`, and no step with bodies */
    void *interceptor;
};

static inline onnx_slot *onnx_slot_of(const tn_onnx_builder *builder, const onnx_value *value)
{
    return &builder->slots[value - builder->model->values];
}

static inline const onnx_mark *onnx_mark_of(const tn_onnx_builder *builder, const onnx_value *value)
{
    return &builder->marks[value - builder->model->values];
}

/* The marks make sure of it, except across a Scan along another axis than the first. */
static inline tn_status onnx_require_known(const void *elements)
{
    FAIL_UNLESS(elements, TN_UNSUPPORTED,
                "not supported: a shape that is computed from what cannot be known while building");
    return TN_OK;
}

/* builder.c: builds a value and no more than it needs, unless it is built already. */
tn_status onnx_build_node(tn_onnx_builder *builder, const onnx_value *value, tn_node *node);
/* Has the step's op fill in the outputs of a call. */
tn_status onnx_make_call(const onnx_step *step, onnx_call *call);
tn_status onnx_check_declared(const tn_onnx_port *output, tn_type computed);

/* Autocast changes the types inside a model, but not those of its inputs and outputs. */
static inline tn_node onnx_as_declared(tn_node node, tn_type declared)
{
    bool converts = tn_graph_autocast(tn_node_graph(node)) != TN_F32 &&
                    tn_type_is_float(tn_node_type(node)) && tn_type_is_float(declared);
    return converts ? tn_cast(node, declared) : node;
}

/* bind.c: whether the model has such an input. */
tn_status onnx_check_input(const tn_onnx *model, const char *name, tn_type type, tn_shape shape);
/* Adds an input to the graph, or says what has not been bound. */
tn_status onnx_build_input(tn_onnx_builder *builder, const onnx_value *input);
/* Adds to a failure's reason that two sizes of one name are bound differently, if any are. */
tn_status onnx_mention_unequal_sizes(const tn_onnx_builder *builder, tn_status status);
