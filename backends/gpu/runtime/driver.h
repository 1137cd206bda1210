/* The plugin's driver, with the kit's defaults in place of the slots that it leaves empty.
 * tn_gpu_driver says what each does. */
#pragma once

#include "../program.h"

/* A copy with every field. Set by tn_gpu_plugin. */
extern tn_gpu_driver gpu_slots;

/* Host memory that the device copies to and from, directly if the driver can pin it. */
typedef struct gpu_pinned {
    void *memory; /* the driver's own handle */
    char *address;
    uint64_t bytes;
} gpu_pinned;

typedef struct gpu_driver {
    void *handle;              /* from `open` */
    uint64_t issued, finished; /* tickets, if the driver has none */
    gpu_pinned zeros;          /* for uploading, if it cannot zero */
} gpu_driver;

static inline uint64_t gpu_pad(uint64_t bytes, uint64_t multiple)
{
    return (bytes + multiple - 1) / multiple * multiple;
}

static inline uint64_t gpu_least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline tn_status gpu_no_host_memory(void)
{
    gpu_host->fail(TN_OUT_OF_MEMORY, "out of host memory");
    return TN_OUT_OF_MEMORY;
}

/* Its work must be done. */
void gpu_driver_close(gpu_driver *driver);

tn_status gpu_driver_flush(gpu_driver *driver);
tn_status gpu_driver_signal(gpu_driver *driver, uint64_t *ticket);
tn_status gpu_driver_poll(gpu_driver *driver, uint64_t ticket, bool *done);
tn_status gpu_driver_block(gpu_driver *driver, uint64_t ticket);

/* Zeroed, and rounded up to TN_GPU_ALIGNMENT, since kernels may touch the rest of a word. */
tn_status gpu_driver_alloc(gpu_driver *driver, uint64_t bytes, void **memory);
void gpu_driver_free(gpu_driver *driver, void *memory);
tn_status gpu_driver_pin(gpu_driver *driver, uint64_t bytes, gpu_pinned *pinned);
void gpu_driver_unpin(gpu_driver *driver, const gpu_pinned *pinned);

/* These only enqueue. `offset` counts from the start of the pinned memory. */
tn_status gpu_driver_zero(gpu_driver *driver, tn_gpu_address target, uint64_t bytes);
tn_status gpu_driver_upload(gpu_driver *driver, tn_gpu_address target, const gpu_pinned *source,
                            uint64_t offset, uint64_t bytes);
tn_status gpu_driver_download(gpu_driver *driver, const gpu_pinned *target, uint64_t offset,
                              tn_gpu_address source, uint64_t bytes);
