/* Moving bytes between the host and a device, through memory that the device can reach. */
#pragma once

#include "copier.h"
#include "driver.h"

#define GPU_STAGING_SLOTS 4

/* Pinned memory that ordinary host memory passes through. */
typedef struct gpu_staging_slot {
    gpu_pinned memory; /* allocated when first needed */
    uint64_t ticket;   /* free again once this is done */
} gpu_staging_slot;

typedef struct gpu_transfers {
    gpu_staging_slot slots[GPU_STAGING_SLOTS];
    uint32_t current;             /* the slot being filled */
    uint64_t filled;              /* bytes of it */
    uint64_t grown_bytes;         /* of a slot, once batches have outgrown the usual size */
    gpu_pinned *host_allocations; /* what alloc_host has handed out */
    size_t host_allocation_count;
    gpu_copier copier;
} gpu_transfers;

void gpu_transfers_free(gpu_transfers *transfers, gpu_driver *driver);

extern const tn_buffer_table gpu_buffer_table;
