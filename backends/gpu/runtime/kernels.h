/* Prepared ops. */
#pragma once

#include "codes.h"

/* An op's dispatches. Equal ops, as in the layers of a model, share them. */
struct gpu_planned {
    gpu_planned *next;
    gpu_hash key; /* of the op */
    size_t users;
    bool is_foreseen; /* the kernels for its other sizes have been in a batch */
    gpu_program program;
    gpu_code *codes[]; /* one for each dispatch */
};

/* tn_kernel.state */
typedef struct gpu_kernel {
    const tn_op *op;
    gpu_planned *planned;
    uint32_t report_place; /* for a bad index */
} gpu_kernel;

extern const tn_op_table gpu_op_table;

tn_status gpu_finish_preparing(void *device, tn_kernel *const *kernels, size_t count,
                               bool *refused);
