/* The KEY=VALUE options of a GPU device. docs/gpu.md describes them. */
#pragma once

#include "driver.h"

#define GPU_OPTION_KEYS                                                                            \
    "cache matrices subgroups atomics memory max_allocation shared_memory group_size group_count " \
    "compute_units submit_work tiles"

typedef struct gpu_limits {
    gpu_target target;
    uint64_t memory, max_allocation; /* bytes */
    uint64_t submit_work;            /* the most gpu_dispatch.work in one submit */
} gpu_limits;

typedef struct gpu_options {
    const char *cache; /* NULL if not given */
    tn_gpu_matrix_kind matrices;
    gpu_family tiles; /* GPU_FAMILY_COUNT if not given */
    bool subgroups, atomics;
    /* Upper limits. */
    uint64_t memory, max_allocation, shared_memory, group_size, group_count;
    /* 0 if not given. */
    uint64_t compute_units, submit_work;
} gpu_options;

/* Whether a list that is separated by spaces, or NULL, has that key. */
bool gpu_lists_key(const char *keys, const char *key);
/* Passes over the driver's own keys. */
tn_status gpu_options_parse(const tn_option *given, size_t count, const char *own_keys,
                            gpu_options *options);
void gpu_options_apply(const gpu_options *options, gpu_limits *limits);
