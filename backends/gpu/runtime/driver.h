/* The API calls under a GPU plugin. The files of this folder make the plugin's three tables out of
 * these functions, which backends/vulkan and backends/opencl each define.
 *
 * A driver is one queue that behaves as if in order, and is called by one thread at a time.
 */
#pragma once

#include "../program.h"
#include "cache.h"

/* Every allocation starts at a multiple of this and is rounded up to one, so that rows which fill
 * cache lines also start on them. The kernels' vector accesses need at least 16. */
#define GPU_BINDING_ALIGNMENT 256

typedef struct gpu_driver gpu_driver;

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

/* Passes a driver's status on, and keeps the reason for a failure of its `function`. */
static inline tn_status gpu_check_call(tn_status status, const char *function, int code)
{
    const char *meaning = status == TN_OUT_OF_MEMORY ? "out of memory"
                          : status == TN_DEVICE_LOST ? "the device was lost"
                                                     : "the driver failed";
    if (status != TN_OK)
        gpu_host->fail(status, "%s (%s gave %d)", meaning, function, code);
    return status;
}

/* ---- Devices -------------------------------------------------------------------------------- */

extern const char gpu_driver_name[];

/* As in tn_device_table. Real GPUs come first. */
tn_status gpu_driver_enumerate(uint32_t index, tn_device_info *info);

typedef struct gpu_limits {
    gpu_target target;
    uint64_t memory, max_allocation; /* bytes */
    uint64_t submit_work;            /* the most gpu_dispatch.work in one submit */
} gpu_limits;

/* Opens a device that was enumerated, with cooperative matrices no newer than `matrices`. Fills in
 * all limits but submit_work, and gives a hash of whatever else decides what a source compiles to.
 * The driver is to be closed even after a failure, if it is not NULL. */
tn_status gpu_driver_open(uint32_t index, gpu_matrix_kind matrices, gpu_limits *limits,
                          gpu_hash *identity, gpu_driver **driver);
void gpu_driver_close(gpu_driver *driver);

/* Flushing submits the queued work to the device, and so does signalling. A ticket is a fence
 * value: it is done when all work queued before its signal is. Ticket 0 is always done. */
tn_status gpu_driver_flush(gpu_driver *driver);
tn_status gpu_driver_signal(gpu_driver *driver, uint64_t *ticket);
tn_status gpu_driver_poll(gpu_driver *driver, uint64_t ticket, bool *done);
tn_status gpu_driver_block(gpu_driver *driver, uint64_t ticket);

/* ---- Memory --------------------------------------------------------------------------------- */

typedef struct gpu_address {
    void *memory; /* from gpu_driver_alloc */
    uint64_t offset;
} gpu_address;

/* Host memory that the device copies to and from directly. */
typedef struct gpu_pinned {
    void *memory; /* the driver's own handle */
    char *address;
    uint64_t bytes;
} gpu_pinned;

tn_status gpu_driver_alloc(gpu_driver *driver, uint64_t bytes, void **memory); /* zeroed */
void gpu_driver_free(gpu_driver *driver, void *memory);
tn_status gpu_driver_pin(gpu_driver *driver, uint64_t bytes, gpu_pinned *pinned);
void gpu_driver_unpin(gpu_driver *driver, const gpu_pinned *pinned);

/* These only enqueue. `offset` counts from the start of the pinned memory. */
tn_status gpu_driver_zero(gpu_driver *driver, gpu_address target, uint64_t bytes);
tn_status gpu_driver_copy(gpu_driver *driver, gpu_address target, gpu_address source,
                          uint64_t bytes);
tn_status gpu_driver_upload(gpu_driver *driver, gpu_address target, const gpu_pinned *source,
                            uint64_t offset, uint64_t bytes);
tn_status gpu_driver_download(gpu_driver *driver, const gpu_pinned *target, uint64_t offset,
                              gpu_address source, uint64_t bytes);

/* ---- Kernels -------------------------------------------------------------------------------- */

/* One dispatch to compile, and what came of it. */
typedef struct gpu_build {
    char *source;
    char entry[sizeof((gpu_dispatch *)0)->entry];
    uint32_t group_size;
    void *compiled;    /* NULL after a failure */
    tn_status status;  /* TN_UNSUPPORTED if the compiler or a limit turned it down */
    char problem[400]; /* why */
} gpu_build;

/* Compiles different dispatches together. */
void gpu_driver_build(gpu_driver *driver, const char *prelude, const gpu_cache *cache,
                      gpu_build *builds, size_t count);
void gpu_driver_release(gpu_driver *driver, void *compiled);

/* A dispatch, or a box of its groups, with its arguments bound. */
typedef struct gpu_command {
    const gpu_dispatch *dispatch;
    void *compiled;
    uint32_t first_group[3], group_count[3];
    bool barrier;    /* must not start before the commands ahead of it are done */
    bool new_submit; /* those ahead of it are enough work for one submit */
    size_t launch;   /* which of the launches it belongs to */
    gpu_address arguments[GPU_MAX_ARGUMENTS];
} gpu_command;

tn_status gpu_driver_run(gpu_driver *driver, const gpu_command *commands, size_t count);

/* The commands stay valid until the recording is discarded. It is to be discarded even after a
 * failure, if it is not NULL. */
tn_status gpu_driver_record(gpu_driver *driver, const gpu_command *commands, size_t count,
                            void **recording);
tn_status gpu_driver_replay(gpu_driver *driver, void *recording);
void gpu_driver_discard(gpu_driver *driver, void *recording);

/* Runs the commands, waits, and gives each one's interval in seconds from the first one's start. */
tn_status gpu_driver_time(gpu_driver *driver, const gpu_command *commands, size_t count,
                          tn_interval *intervals);
