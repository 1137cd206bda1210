/* Coordinates: the ways in which kernels group an operand's axes. */
#include "generator.h"

#include <stdlib.h>

gpu_coordinate gpu_axes(uint32_t mask)
{
    gpu_coordinate coordinate = {0};
    for (uint8_t axis = 0; axis < TN_MAX_RANK; axis++)
        if (mask >> axis & 1)
            coordinate.axes[coordinate.count++] = axis;
    return coordinate;
}

/* Broadcast axes count as outermost, as they say nothing about the layout. */
static int64_t distance(const tn_operand *operand, uint32_t axis)
{
    return operand->strides[axis] ? llabs(operand->strides[axis]) : INT64_MAX;
}

gpu_coordinate gpu_axes_by_stride(const tn_op *op, const tn_operand *operand, uint32_t mask)
{
    const tn_operand *dominant = gpu_dominant(op, operand);
    gpu_coordinate coordinate = gpu_axes(mask);
    uint8_t *axes = coordinate.axes;
    for (uint32_t sorted = 1; sorted < coordinate.count; sorted++) {
        uint8_t axis = axes[sorted];
        uint32_t place = sorted;
        for (; place > 0 && distance(dominant, axes[place - 1]) < distance(dominant, axis); place--)
            axes[place] = axes[place - 1];
        axes[place] = axis;
    }
    return coordinate;
}

gpu_view gpu_view_of_axes(uint32_t rank, uint32_t vector)
{
    gpu_view view = {.count = rank, .vector = vector};
    for (uint32_t axis = 0; axis < rank; axis++)
        view.coordinates[axis] = gpu_axes(1u << axis);
    return view;
}

gpu_view gpu_scalar_view(uint32_t rank)
{
    gpu_view view = gpu_view_of_axes(rank, 0);
    view.is_scalar = true;
    return view;
}

int64_t gpu_extent(const tn_operand *operand, gpu_coordinate coordinate)
{
    int64_t extent = 1;
    for (uint32_t i = 0; i < coordinate.count; i++)
        extent *= operand->shape[coordinate.axes[i]];
    return extent;
}

int64_t gpu_footprint(const tn_operand *operand)
{
    int64_t bytes = (int64_t)tn_type_size(operand->type);
    for (uint32_t axis = 0; axis < operand->rank; axis++)
        if (operand->strides[axis] != 0)
            bytes *= operand->shape[axis];
    return bytes;
}

const tn_operand *gpu_dominant(const tn_op *op, const tn_operand *operand)
{
    const tn_operand *dominant = operand;
    int64_t largest = 0;
    /* Stores come last, so they win ties. */
    for (uint32_t i = 0; operand->expr && i < operand->expr->length; i++) {
        const tn_instruction *instruction = &operand->expr->code[i];
        if (instruction->code != TN_CODE_LOAD && instruction->code != TN_CODE_STORE)
            continue;
        const tn_operand *const *list =
            instruction->code == TN_CODE_LOAD ? op->inputs : op->outputs;
        const tn_operand *used = list[instruction->immediate.integer];
        if (gpu_footprint(used) >= largest) {
            largest = gpu_footprint(used);
            dominant = used;
        }
    }
    return dominant;
}

gpu_runs gpu_runs_of(const tn_operand *operand, gpu_coordinate coordinate)
{
    gpu_runs runs = {0};
    for (uint32_t i = coordinate.count; i-- > 0;) {
        int64_t size = operand->shape[coordinate.axes[i]];
        int64_t stride = operand->strides[coordinate.axes[i]];
        if (size == 1)
            continue;
        uint32_t last = runs.count - 1;
        if (runs.count &&
            (uint64_t)stride == (uint64_t)runs.stride[last] * (uint64_t)runs.size[last]) {
            runs.size[last] *= size;
        } else {
            runs.size[runs.count] = size;
            runs.stride[runs.count++] = stride;
        }
    }
    return runs;
}

int64_t gpu_step(const tn_operand *operand, gpu_coordinate coordinate)
{
    return gpu_runs_of(operand, coordinate).stride[0];
}

int64_t gpu_spacing(const tn_operand *operand, gpu_coordinate coordinate)
{
    int64_t step = llabs(gpu_step(operand, coordinate));
    return step ? step : INT64_MAX;
}
