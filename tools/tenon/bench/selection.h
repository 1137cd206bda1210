/* The workloads that `tenon bench` and `tenon tune` are asked for, and at which sizes. */
#pragma once

#include "workloads.h"

typedef struct selected {
    const workload *workload;
    const char *name; /* the workload's, or the path of a model */
} selected;

typedef struct selection {
    size_t size;
    extents shape; /* a size of 0 leaves the workload's own */
    const char *transpose;
    selected *items; /* the caller frees them */
    size_t count;
} selection;

/* parse_flags, with the flags that change sizes added to the command's own. */
void parse_selection(invocation *call, selection *work, const flag *own, size_t own_count);
/* Fills in the items. Exits with a usage error for an unknown name or a flag without effect. */
void select_workloads(const invocation *call, const char *const *names, size_t count,
                      selection *work);
extents selected_shape(const selection *work, const workload *chosen, tn_device_kind kind);
