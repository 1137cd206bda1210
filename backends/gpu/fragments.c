/* The spelling of cooperative matrices, and finding out which thread holds which of their elements.
 */
#include "fragments.h"

#include "generator.h"

#include <stdlib.h>

/* An order has a digit for each of a thread's values. */
enum { MOST_LANE_VALUES = 8 };

bool gpu_has_matrices_for(const gpu_target *target, tn_type type, tn_precision precision)
{
    return target->matrices.kind != TN_GPU_MATRICES_NONE &&
           (type == TN_F16 || (type == TN_BF16 && target->matrices.has_bf16) ||
            (type == TN_F32 && precision != TN_PRECISION_FULL));
}

void gpu_emit_fragments(gpu_builder *builder, const gpu_target *target, tn_type type, bool octets,
                        int64_t shared_bytes)
{
    const tn_gpu_matrices *matrices = &target->matrices;
    int64_t chunk_bytes = octets ? 16 : 8;
    gpu_define(builder, "NV_MATRICES", matrices->kind == TN_GPU_MATRICES_NV);
    gpu_define(builder, "BF16", type == TN_BF16);
    gpu_define(builder, "CHUNK", chunk_bytes / 2);
    gpu_define(builder, "PADDING", GPU_FRAGMENT_PADDING);
    gpu_define(builder, "FRAGMENT_M", matrices->m);
    gpu_define(builder, "FRAGMENT_N", matrices->n);
    gpu_define(builder, "FRAGMENT_K", matrices->k);
    if (matrices->kind == TN_GPU_MATRICES_OWN)
        gpu_emit(builder, "%s", target->dialect->fragments);
    else
        gpu_include(builder, "fragments.glsl");
    gpu_shared(builder, octets ? "uint4" : "uint2", (size_t)chunk_bytes, "tiles",
               shared_bytes / chunk_bytes);
    gpu_include(builder, "fragments.kernel");
}

bool gpu_can_open_fragments(const gpu_target *target)
{
    const tn_gpu_matrices *matrices = &target->matrices;
    return matrices->kind != TN_GPU_MATRICES_NONE && matrices->n == matrices->k &&
           target->subgroup_size >= GPU_ROW_LANES &&
           matrices->m * GPU_ROW_LANES % target->subgroup_size == 0;
}

int64_t gpu_passage_chunks(const gpu_target *target)
{
    return (int64_t)target->matrices.m * (target->matrices.n / 4 + 1);
}

void gpu_emit_fragment_values(gpu_builder *builder, const gpu_target *target,
                              int64_t passages_start)
{
    if (target->matrices.sum_order)
        gpu_emit(builder, "#define SUM_ORDER %#xu\n#define LEFT_ORDER %#xu\n",
                 target->matrices.sum_order, target->matrices.left_order);
    gpu_define(builder, "ROW_LANES", GPU_ROW_LANES);
    gpu_define(builder, "PASSAGES_START", passages_start);
    gpu_include(builder, "fragment_values.kernel");
}

/* ---- The layout ----------------------------------------------------------------------------- */

static uint32_t lane_values(const gpu_target *target)
{
    return target->matrices.m * target->matrices.n / target->subgroup_size;
}

bool gpu_gains_from_layout(const gpu_target *target, const tn_op *op)
{
    return !target->matrices.sum_order &&
           (op->kind == TN_OP_ATTENTION || op->kind == TN_OP_ATTENTION_BACKPROP) &&
           gpu_suits_cooperative_attention(target, op) && lane_values(target) <= MOST_LANE_VALUES;
}

static tn_status plan_probe(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    (void)op;
    const int64_t shape[] = {2, target->subgroup_size, lane_values(target)};
    const tn_operand *found = gpu_scratch(builder, TN_I32, 3, shape);
    gpu_view view = gpu_view_of_axes(3, 2);
    gpu_begin(builder, "fragment_layout", target->subgroup_size, 1);
    gpu_writer(builder, "found", found, &view);
    gpu_emit_fragments(builder, target, TN_F16, true, 16 * gpu_passage_chunks(target));
    gpu_emit_fragment_values(builder, target, 0);
    gpu_include(builder, "fragment_layout.glsl");
    return gpu_end(builder);
}

tn_status gpu_plan_layout_probe(const gpu_target *target, gpu_program *program)
{
    return gpu_run_planner(plan_probe, target, &(tn_op){0}, program);
}

/* 0 unless every thread got its own values back, all in one order. */
static uint32_t order_of(const gpu_target *target, const int32_t *found)
{
    uint32_t count = lane_values(target), order = 0, seen = 0;
    for (uint32_t i = 0; i < count * target->subgroup_size; i++) {
        uint32_t element = i % count, value = (uint32_t)found[i] - (i - element);
        if (value >= count || value != (uint32_t)found[element])
            return 0;
        order |= element << 4 * value;
        seen |= 1u << value;
    }
    return seen + 1 == 1u << count ? order : 0;
}

void gpu_learn_layout(gpu_target *target, const int32_t *found)
{
    uint32_t sum = order_of(target, found);
    uint32_t left = order_of(target, found + (size_t)lane_values(target) * target->subgroup_size);
    target->matrices.sum_order = left ? sum : 0;
    target->matrices.left_order = left;
}
