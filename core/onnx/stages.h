/* A model cut into stages, for a session.
 *
 * A stage is a graph that can be built once the stages before it have run. A step whose operand
 * decides a shape, and is computed from data, belongs to a later stage than that operand. Between
 * the stages come actions: the steps that no graph can hold, such as a loop that ends when its data
 * says so. Their bodies are cut likewise.
 *
 * Only what depends on data passes from one stage to another, in a register. The rest, such as
 * shape arithmetic and what comes from weights, is built again by each stage that needs it.
 */
#pragma once

#include "onnx/builder.h"

#define ONNX_NO_REGISTER SIZE_MAX

/* A value that enters or leaves a stage. */
typedef struct onnx_crossing {
    const onnx_value *value;
    size_t place;       /* its register; a value's own has the value's index */
    bool is_shape_only; /* only its type and shape are wanted */
} onnx_crossing;

typedef struct onnx_stage {
    int64_t number;             /* no other stage or action of the session has had it */
    LIST(onnx_action *) before; /* in the order in which they run */
    LIST(onnx_crossing) inputs, outputs;
} onnx_stage;

/* The model's graph, or a body. */
typedef struct onnx_routine {
    LIST(onnx_stage *) stages;
    size_t *results; /* the register of each output */
} onnx_routine;

struct onnx_action {
    const onnx_step *step;
    int64_t number;
    bool is_needed;
    size_t *operands; /* registers, or ONNX_NO_REGISTER where one is left out */
    size_t *outputs;  /* for all that the op has, even if the node leaves them out */
    size_t spare;     /* the first of one more register for each operand */
    onnx_routine bodies[ONNX_MOST_BODIES];
};

typedef struct onnx_partition {
    arena pool;
    onnx_mark *marks; /* one for each value */
    onnx_routine main;
    size_t register_count;
    bool is_one_graph; /* and will stay so, as it has no loop that could turn out to be long */
} onnx_partition;

/* What a session wants of a model. */
typedef struct onnx_request {
    const tn_onnx *model;
    LIST(const onnx_value *) outputs;
    bool *is_staged; /* for each step, whether it is an action. It starts with the long loops. */
    int64_t numbers_given;
} onnx_request;

/* variation.c: fills in `varies` and `is_container`, and completes request->is_staged. */
void onnx_find_variation(onnx_request *request, onnx_mark *marks);

/* stages.c: the caller frees the pool, also after a failure. */
tn_status onnx_cut(onnx_request *request, onnx_partition *result);
