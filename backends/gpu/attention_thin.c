/* Plans attention's products for one query. */
#include "attention.h"

#include <inttypes.h>

bool gpu_begin_thin_attention(gpu_builder *builder, gpu_attention_pass *pass)
{
    const gpu_target *target = pass->target;
    const gpu_attention_tuning *tuning = target->tuning.attention;
    int64_t lanes = target->subgroup_size,
            group_size = gpu_group_size(target, tuning->thin_group_size);
    if (pass->op->kind != TN_OP_ATTENTION || pass->own[GPU_QK]->shape[1] > 1 || !lanes ||
        group_size < lanes || gpu_side_size(pass, GPU_QK) % 4 != 0 ||
        gpu_side_size(pass, GPU_YV) % 4 != 0)
        return false;
    int64_t all_quads = gpu_largest_size(pass) / 4;
    int64_t across = gpu_min(gpu_power_of_two(gpu_divide_up(all_quads, 2)), lanes);
    int64_t quads = gpu_divide_up(all_quads, across), held = gpu_max(tuning->thin_quads / quads, 1);
    int64_t subgroups = group_size / lanes, parts = subgroups * quads * across;
    if (quads * across > group_size || 16 * (parts + subgroups) > target->shared_bytes)
        return false;

    gpu_attention_tile tile = {1, group_size / across * held, group_size, 1, held};
    gpu_begin_attention(builder, pass, tile, false);
    gpu_name(builder, "one query, %" PRId64 " keys at once, %" PRId64 " splits", tile.columns,
             pass->splits);
    gpu_loops(builder, gpu_attention_visits(pass, tile) * (subgroups + 1));
    gpu_define(builder, "ACROSS", across);
    gpu_define(builder, "QUADS", quads);
    gpu_shared(builder, "float", 4, "cells", subgroups);
    gpu_shared(builder, "float4", 16, "parts", parts);
    gpu_include(builder, "attention_thin.kernel");
    return true;
}
