/* Hands each op to its planner. */
#include "generator.h"
#include "ops/list.h"
#include "planners.h"

#include <stdlib.h>

const tn_host *gpu_host;

#define PLANNER_ROW(kind, planner) [kind] = (planner),
static gpu_planner *const planners[OP_KIND_COUNT] = {EACH_PLANNER(PLANNER_ROW)};

tn_status gpu_run_planner(gpu_planner *planner, const gpu_target *target, const tn_op *op,
                          gpu_program *program)
{
    if (program)
        *program = (gpu_program){0};
    gpu_builder builder;
    gpu_builder_init(&builder, target, op, program);
    tn_status status = planner(&builder, target, &builder.op);
    free(gpu_text_take(&builder.draft.body));
    if (program && status == TN_OK)
        program->scratch_size = builder.scratch_size;
    else if (program)
        gpu_program_free(program);
    return status;
}

static tn_status refuse(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    (void)builder, (void)target, (void)op;
    return gpu_host->fail(TN_UNSUPPORTED, "no GPU kernel for this op");
}

tn_status gpu_plan(const gpu_target *target, const tn_op *op, gpu_program *program)
{
    bool is_listed = (size_t)op->kind < OP_KIND_COUNT && planners[op->kind];
    return gpu_run_planner(is_listed ? planners[op->kind] : refuse, target, op, program);
}

void gpu_program_free(gpu_program *program)
{
    for (uint32_t i = 0; i < program->dispatch_count; i++)
        free(program->dispatches[i].body);
    free(program->dispatches);
    *program = (gpu_program){0};
}

uint64_t gpu_features(const gpu_target *target)
{
    uint64_t features =
        TN_FEATURE_STRIDED_INPUTS | TN_FEATURE_STRIDED_OUTPUTS | TN_FEATURE_ALIASING |
        TN_FEATURE_PROLOGUES | TN_FEATURE_EPILOGUES | TN_FEATURE_CHECKS_INDICES |
        TN_FEATURE_NAMED_OPS | TN_FEATURE_CHANNELS_LAST | TN_FEATURE_LOST_AT_FORK |
        TN_FEATURE_LABEL_SMOOTHING | TN_FEATURE_WIDE_LOSS | TN_FEATURE_OVERWRITES_LOGITS |
        TN_FEATURE_ROW_PROLOGUES | TN_FEATURE_VARYING_SIZES | TN_FEATURE_SHARED_KERNELS;
    if (target->matrices.kind != TN_GPU_MATRICES_NONE)
        features |= TN_FEATURE_SPLIT_PRECISION | TN_FEATURE_HALF_PRECISION;
    return features;
}
