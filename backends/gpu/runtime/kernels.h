/* Prepared ops. Equal dispatches are compiled once for a device, whichever ops they belong to. */
#pragma once

#include "device.h"

struct gpu_code {
    gpu_code *next;
    char entry[sizeof((gpu_dispatch *)0)->entry];
    void *compiled; /* NULL until it has been built */
    size_t users;
    size_t pending; /* during gpu_finish_preparing: the number of its build, from 1 */
};

/* tn_kernel.state */
typedef struct gpu_kernel {
    const tn_op *op;
    gpu_program program;
    uint32_t report_place; /* for a bad index */
    gpu_code *codes[];     /* one for each dispatch */
} gpu_kernel;

extern const tn_op_table gpu_op_table;

tn_status gpu_finish_preparing(void *device, tn_kernel *const *kernels, size_t count,
                               bool *refused);

/* Frees compiled code that no kernel uses, but for the latest `kept`. */
void gpu_forget_codes(gpu_device *device, size_t kept);
