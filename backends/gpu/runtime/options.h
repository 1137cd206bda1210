/* The KEY=VALUE options of a GPU device. docs/gpu.md describes them. */
#pragma once

#include "driver.h"

#define GPU_OPTION_KEYS                                                                            \
    "cache matrices subgroups atomics memory max_allocation shared_memory group_size group_count " \
    "compute_units submit_work"

typedef struct gpu_options {
    const char *cache; /* NULL if not given */
    gpu_matrix_kind matrices;
    bool subgroups, atomics;
    /* Upper limits. */
    uint64_t memory, max_allocation, shared_memory, group_size, group_count;
    /* 0 if not given. */
    uint64_t compute_units, submit_work;
} gpu_options;

tn_status gpu_options_parse(const tn_option *given, size_t count, gpu_options *options);
void gpu_options_apply(const gpu_options *options, gpu_limits *limits);
