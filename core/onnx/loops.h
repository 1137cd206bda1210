/* What unrolling a loop and running it as an action have in common. */
#pragma once

#include "onnx/builder.h"

/* How a Scan goes through one of its inputs or outputs. */
typedef struct onnx_scan_order {
    int64_t axis;
    bool is_reversed;
} onnx_scan_order;

/* loops.c: `index` counts among those that are scanned or stacked. `rank` includes the axis. Any
 * other loop goes forwards along the first. */
tn_status onnx_scan_order_of(onnx_call *call, bool is_output, size_t index, int64_t rank,
                             onnx_scan_order *order);
/* The stack of no results, by what the body declares of its output `index`. */
void onnx_empty_stack(const onnx_step *step, size_t index, tn_type *type, tn_shape *shape);
/* Counts one more iteration of a Loop. */
tn_status onnx_count_iteration(int64_t *iterations, int64_t limit);

/* unroll.c */
onnx_unroll_fn onnx_take_branch, onnx_unroll_loop, onnx_unroll_scan;
