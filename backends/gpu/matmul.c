/* Plans `matmul` and `matmul_quantized` as products. */
#include "ops/quantized.h"
#include "planners.h"
#include "product.h"

tn_status gpu_plan_matmul(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    uint32_t rank = op->outputs[0]->rank;
    gpu_coordinate batch = gpu_axes((1u << (rank - 2)) - 1);
    gpu_coordinate rows = gpu_axes(1u << (rank - 2)), columns = gpu_axes(1u << (rank - 1));
    gpu_product product = {
        .op = op,
        .left = {.operand = op->inputs[0], .batch = batch, .outer = rows, .depth = columns},
        .right = {.operand = op->inputs[1], .batch = batch, .outer = columns, .depth = rows},
        .result = op->outputs[0],
        .batch = batch,
        .rows = rows,
        .columns = columns,
    };
    return gpu_plan_product(builder, target, product);
}

tn_status gpu_plan_matmul_quantized(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    gpu_coordinate first = gpu_axes(1), second = gpu_axes(2);
    gpu_product product = {
        .op = op,
        .left = {.operand = op->inputs[QUANTIZED_A], .outer = first, .depth = second},
        .right = {.operand = op->inputs[QUANTIZED_W],
                  .outer = first,
                  .depth = second,
                  .quantized = op->inputs[QUANTIZED_SCALE] ? op : NULL},
        .result = op->outputs[0],
        .rows = first,
        .columns = second,
    };
    return gpu_plan_product(builder, target, product);
}
