/* Compiled dispatches. Equal ones are compiled once for a device, whichever ops they belong to. */
#pragma once

#include "build.h"

struct gpu_code {
    gpu_code *next;
    char entry[sizeof((gpu_dispatch *)0)->entry];
    void *compiled; /* NULL until it has been built */
    size_t users;
    size_t pending; /* while it is in a batch: the number of its build, from 1 */
};

/* The dispatch's code, which is added if it is new. NULL without memory. */
gpu_code *gpu_find_code(gpu_device *device, const gpu_dispatch *dispatch);
/* Frees code that no kernel uses, but for the latest `kept`. */
void gpu_forget_codes(gpu_device *device, size_t kept);

/* gpu_plan, except that an op of varying sizes takes the dispatches of a nearby size where only
 * those have been built. They may add in another order, which changes a result's last bits. */
tn_status gpu_plan_from_built(gpu_device *device, const tn_op *op, gpu_program *program);

/* Dispatches that are compiled together. All zero is empty. */
typedef struct gpu_batch {
    gpu_build *builds;
    size_t count;
} gpu_batch;

/* Adds those of the program's dispatches that have not been built. */
tn_status gpu_batch_add(gpu_device *device, gpu_batch *batch, const gpu_program *program);
/* The same for the dispatches that an op of varying sizes will get at its other sizes. */
tn_status gpu_batch_foresee(gpu_device *device, gpu_batch *batch, const tn_op *op);
/* Gives the codes what the driver has built of the batch, and frees it. */
void gpu_batch_finish(gpu_device *device, gpu_batch *batch);
