/* What a builder knows about each value of its model. */
#pragma once

#include "op.h"

typedef struct onnx_slot {
    tn_node node;      /* NULL until it is built */
    const void *known; /* its elements, if they are known while building */
    bool wanted;       /* by the call in progress */
} onnx_slot;

struct tn_onnx_builder {
    const tn_onnx *model;
    tn_graph *graph;
    onnx_pool pool;
    onnx_slot *slots;       /* one for each value */
    tn_shape *input_shapes; /* one for each input; -1 where still open */
    const onnx_step *failed_step;
};

static inline onnx_slot *onnx_slot_of(const tn_onnx_builder *builder, const onnx_value *value)
{
    return &builder->slots[value - builder->model->values];
}

/* bind.c: adds an input to the graph, or says what has not been bound. */
tn_status onnx_build_input(tn_onnx_builder *builder, const onnx_value *input);
