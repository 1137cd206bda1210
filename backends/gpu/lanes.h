/* For planners whose threads each take one element, or four neighbours: see lanes.kernel. */
#pragma once

#include "builder.h"

static inline int64_t gpu_lanes_for(int64_t extent)
{
    return extent % 4 == 0 ? 4 : 1;
}

/* Defines VALUE and LANES, and includes lanes.kernel. */
static inline void gpu_include_lanes(gpu_builder *builder, tn_type type, int64_t lanes)
{
    gpu_define_type(builder, "VALUE", type);
    gpu_define(builder, "LANES", lanes);
    gpu_include(builder, "lanes.kernel");
}

/* Begins a dispatch of THREADS threads that do not work together. Few threads get small groups, to
 * spread them over more multiprocessors. */
static inline void gpu_begin_lanes(gpu_builder *builder, const gpu_target *target, const char *name,
                                   tn_type type, int64_t elements, int64_t lanes)
{
    int64_t threads = elements / lanes;
    uint32_t group_size = gpu_group_size(target, threads / 256 > target->compute_units ? 256 : 64);
    gpu_begin(builder, name, group_size, gpu_divide_up(threads, group_size));
    gpu_define_size(builder, "THREADS", threads);
    gpu_include_lanes(builder, type, lanes);
}
