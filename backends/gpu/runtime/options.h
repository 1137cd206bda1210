/* The KEY=VALUE options of a GPU device. docs/gpu.md describes them. */
#pragma once

#include "driver.h"

#define GPU_CHOICE_KEY(name, key, ...) " " key
#define GPU_OPTION_KEYS                                                                            \
    "cache matrices subgroups atomics memory max_allocation shared_memory group_size group_count " \
    "compute_units submit_work cache_size tiles tuning" GPU_EACH_CHOICE(GPU_CHOICE_KEY)

extern const gpu_choice gpu_choice_rows[GPU_CHOICE_COUNT];
extern const char *const gpu_family_names[GPU_FAMILY_COUNT + 1];

/* What to do with the choices that were kept for the device. */
typedef enum gpu_tuning_use {
    GPU_TUNING_ON,
    GPU_TUNING_OFF,
    GPU_TUNING_KEEP, /* use them, and add those that are given */
    GPU_TUNING_RESET,
} gpu_tuning_use;

typedef struct gpu_limits {
    gpu_target target;
    uint64_t memory, max_allocation; /* bytes */
    uint64_t submit_work;            /* the most gpu_dispatch.work in one submit */
} gpu_limits;

typedef struct gpu_options {
    const char *cache; /* NULL if not given */
    tn_gpu_matrix_kind matrices;
    gpu_family tiles; /* GPU_FAMILY_COUNT if not given */
    gpu_choices choices;
    gpu_tuning_use tuning;
    bool subgroups, atomics;
    /* Upper limits. */
    uint64_t memory, max_allocation, shared_memory, group_size, group_count;
    /* 0 if not given. */
    uint64_t compute_units, submit_work, cache_size;
} gpu_options;

/* Whether a list that is separated by spaces, or NULL, has that key. */
bool gpu_lists_key(const char *keys, const char *key);
/* Passes over the driver's own keys. */
tn_status gpu_options_parse(const tn_option *given, size_t count, const char *own_keys,
                            gpu_options *options);
tn_status gpu_parse_choice(const tn_option *option, gpu_choices *choices);
void gpu_options_apply(const gpu_options *options, gpu_limits *limits);
