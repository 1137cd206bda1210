/* Prepared ops. */
#pragma once

#include "codes.h"

/* tn_kernel.state */
typedef struct gpu_kernel {
    const tn_op *op;
    tn_gpu_call call; /* its size is 0 unless the driver took the op; the program is then empty */
    gpu_program program;
    uint32_t report_place; /* for a bad index */
    gpu_code *codes[];     /* one for each dispatch */
} gpu_kernel;

extern const tn_op_table gpu_op_table;

tn_status gpu_finish_preparing(void *device, tn_kernel *const *kernels, size_t count,
                               bool *refused);
