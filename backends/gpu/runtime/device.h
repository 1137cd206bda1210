/* An open GPU, whichever API it is reached through. */
#pragma once

#include "cache.h"
#include "options.h"
#include "reports.h"
#include "transfer.h"

typedef struct gpu_code gpu_code;

/* What the core holds as a buffer. */
typedef struct gpu_buffer_handle {
    void *memory;
    uint64_t bytes;
    uint64_t staged; /* bytes that have come through staging so far */
} gpu_buffer_handle;

typedef struct gpu_device {
    gpu_driver driver[1];
    gpu_limits limits;
    bool is_open;    /* the driver is to be closed */
    bool spins;      /* waits by polling, which would take a core from a software driver */
    bool has_probed; /* the layout of its cooperative matrices */
    uint64_t allocated;
    gpu_transfers transfers;
    double launched_work; /* by single launches, since one of them last began a submit */

    char *prelude;
    gpu_cache cache;
    gpu_code *codes; /* compiled dispatches, the latest used first */

    gpu_reports reports;
} gpu_device;

tn_status gpu_wait(gpu_device *device, uint64_t ticket);

/* Waits for all work, and leaves its verdict to gpu_reports_take, which must follow. */
tn_status gpu_drain(gpu_device *device);

/* With every slot; tn_gpu_plugin takes out `time` if the driver has none. */
extern const tn_device_table gpu_device_table;
extern tn_gpu_dialect gpu_plugin_dialect;
