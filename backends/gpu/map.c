/* Plans `map`: the op's expression is the epilogue of a kernel that computes nothing. */
#include "planners.h"

#include <stdlib.h>

enum { PATCH_ROWS = 8, PATCH_COLUMNS = 16 }; /* what 32 threads cover when transposing */

/* The axis along which an operand's elements lie closest, or -1 if it has one element. */
static int closest_axis(const tn_operand *operand)
{
    int closest = -1;
    for (int axis = 0; axis < (int)operand->rank; axis++)
        if (operand->shape[axis] > 1 && operand->strides[axis] != 0 &&
            (closest < 0 || llabs(operand->strides[axis]) < llabs(operand->strides[closest])))
            closest = axis;
    return closest;
}

/* The closest axis of a large input that is laid out across `dominant`, or -1. */
static int transposed_axis(const tn_op *op, const tn_operand *dominant)
{
    for (uint32_t i = 0; i < op->input_count; i++) {
        const tn_operand *input = op->inputs[i];
        if (!input || (input->flags & TN_OPERAND_INDEX) ||
            gpu_footprint(input) * 8 < gpu_footprint(dominant))
            continue;
        int axis = closest_axis(input);
        if (axis >= 0 && input->shape[axis] >= PATCH_ROWS &&
            llabs(dominant->strides[axis]) >= PATCH_COLUMNS)
            return axis;
    }
    return -1;
}

static tn_status plan_threads(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                              const tn_operand *result)
{
    const tn_operand *dominant = gpu_dominant(op, result);
    uint32_t all = (1u << result->rank) - 1, inner = all, across = 0;
    int axis = transposed_axis(op, dominant);
    if (axis >= 0) {
        across = 1u << axis;
        for (uint32_t other = 0; other < result->rank; other++)
            if (llabs(dominant->strides[other]) >= llabs(dominant->strides[axis]))
                inner &= ~(1u << other);
    }
    gpu_view view = {.count = 3,
                     .vector = 2,
                     .coordinates = {gpu_axes_by_stride(op, result, all & ~inner & ~across),
                                     gpu_axes(across), gpu_axes_by_stride(op, result, inner)}};
    int64_t layers = gpu_extent(result, view.coordinates[0]);
    int64_t rows = gpu_extent(result, view.coordinates[1]);
    int64_t columns = gpu_extent(result, view.coordinates[2]);
    int64_t patch_rows = across ? PATCH_ROWS : 1;
    int64_t threads = layers * gpu_round_up(rows, patch_rows) * gpu_divide_up(columns, 4);
    uint32_t group_size = gpu_group_size(target, threads / 256 >= target->compute_units ? 256 : 64);

    gpu_begin(builder, across ? "map_transposing" : "map", group_size,
              gpu_divide_up(threads, group_size));
    gpu_define_size(builder, "THREADS", threads);
    gpu_define_size(builder, "ROWS", rows);
    gpu_define_size(builder, "COLUMNS", columns);
    gpu_define(builder, "PATCH_ROWS", patch_rows);
    gpu_writer(builder, "y", result, &view);
    gpu_include(builder, "map.kernel");
    return gpu_end(builder);
}

tn_status gpu_plan_map(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_expr *expr = op->expr;
    tn_operand result = *op->outputs[expr->code[expr->length - 1].immediate.integer];
    result.type = TN_F32;
    result.expr = expr;
    return plan_threads(builder, target, op, &result);
}
