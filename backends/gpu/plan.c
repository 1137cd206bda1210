/* The op table that the GPU plugins share. */
#include "generator.h"
#include "planners.h"

#include <stdlib.h>

const tn_host *gpu_host;

static gpu_planner *const planners[TN_OP_CUSTOM + 1] = {
    [TN_OP_SELECT] = gpu_plan_gather,
    [TN_OP_SELECT_BACKPROP] = gpu_plan_scatter_add,
    [TN_OP_SOFTMAX] = gpu_plan_softmax,
    [TN_OP_CROSSENTROPY] = gpu_plan_crossentropy,
    [TN_OP_BACKPROP_SOFTMAX_CROSSENTROPY] = gpu_plan_crossentropy,
    [TN_OP_SPARSE_TO_DENSE] = gpu_plan_sparse_to_dense,
    [TN_OP_MAP] = gpu_plan_map,
    [TN_OP_REDUCE] = gpu_plan_reduce,
    [TN_OP_POOL] = gpu_plan_pool,
    [TN_OP_POOL_BACKPROP] = gpu_plan_pool_backprop,
    [TN_OP_NORM] = gpu_plan_norm,
    [TN_OP_NORM_BACKPROP] = gpu_plan_norm,
    [TN_OP_GATHER] = gpu_plan_gather,
    [TN_OP_SCATTER_ADD] = gpu_plan_scatter_add,
    [TN_OP_SPARSE_AFFINE] = gpu_plan_sparse_affine,
    [TN_OP_SPARSE_AFFINE_BACKPROP] = gpu_plan_sparse_affine_backprop,
    [TN_OP_SOFTMAX_CROSSENTROPY] = gpu_plan_softmax_crossentropy,
    [TN_OP_MATMUL] = gpu_plan_matmul,
    [TN_OP_CONV] = gpu_plan_convolution,
    [TN_OP_CONV_BACKPROP_INPUT] = gpu_plan_convolution,
    [TN_OP_CONV_BACKPROP_WEIGHTS] = gpu_plan_convolution_weights,
};

tn_status gpu_plan(const gpu_target *target, const tn_op *op, gpu_program *program)
{
    if (program)
        *program = (gpu_program){0};
    if (op->kind > TN_OP_CUSTOM || !planners[op->kind])
        return gpu_host->fail(TN_UNSUPPORTED, "no GPU kernel for this op");

    gpu_builder builder;
    gpu_builder_init(&builder, target, op, program);
    tn_status status = planners[op->kind](&builder, target, &builder.op);
    free(gpu_text_take(&builder.draft.body));
    if (program && status == TN_OK)
        program->scratch_size = builder.scratch_size;
    else if (program)
        gpu_program_free(program);
    return status;
}

void gpu_program_free(gpu_program *program)
{
    for (uint32_t i = 0; i < program->dispatch_count; i++)
        free(program->dispatches[i].source);
    free(program->dispatches);
    *program = (gpu_program){0};
}

uint64_t gpu_features(const gpu_target *target)
{
    uint64_t features = TN_FEATURE_STRIDED_INPUTS | TN_FEATURE_STRIDED_OUTPUTS |
                        TN_FEATURE_ALIASING | TN_FEATURE_PROLOGUES | TN_FEATURE_EPILOGUES |
                        TN_FEATURE_CHECKS_INDICES | TN_FEATURE_CHANNELS_LAST |
                        TN_FEATURE_LOST_AT_FORK;
    if (target->matrices.kind != GPU_MATRICES_NONE)
        features |= TN_FEATURE_SPLIT_PRECISION | TN_FEATURE_HALF_PRECISION;
    return features;
}
