/* An open device and a context of them: the one place through which the core calls a plugin. */
#pragma once

#include "base/error.h"
#include "base/float_mode.h"
#include "base/mutex.h"
#include "device/discover.h"

#include <stdatomic.h>
#include <tenon/device.h>

struct tn_device {
    found_device found;
    const tn_device_table *table;
    const tn_buffer_table *buffers; /* NULL: it computes on host memory */
    void *handle;
    tn_device_traits traits;
    size_t position;     /* in its context */
    unsigned fork_depth; /* of the process that opened it */
    mutex call_lock;
    atomic_bool lost;
    mutex state_lock; /* guards the rest */
    kept_error deferred;
    uint64_t held_bytes, peak_bytes;
};

struct tn_context {
    size_t device_count;
    tn_device devices[MOST_DEVICES + 1];
};

static inline bool device_has(const tn_device *device, uint64_t features)
{
    return (device->traits.features & features) == features;
}

/* Whether it runs one kernel at a time. One that finishes each call can do nothing else. */
static inline bool device_is_serial(const tn_device *device)
{
    return device_has(device, TN_FEATURE_SERIAL) || !device->table->synchronize;
}

/* Makes a call into the plugin: alone unless the device is thread-safe, and not at all once it is
 * lost. The reason for a failure gains the device's id and `what`. */
#define DEVICE_CALL(device, what, call)                                                            \
    __extension__({                                                                                \
        USE_DEFAULT_FLOAT_MODE();                                                                  \
        uint64_t call_stamp = reason_stamp();                                                      \
        tn_status call_status = device_enter(device) ? (call) : TN_DEVICE_LOST;                    \
        device_leave(device);                                                                      \
        call_status == TN_OK ? TN_OK : device_failed(device, what, call_status, call_stamp);       \
    })

/* Makes a call that releases, frees or closes. A lost device gets it too, unless a fork lost it. */
#define DEVICE_FREE(device, call)                                                                  \
    do {                                                                                           \
        USE_DEFAULT_FLOAT_MODE();                                                                  \
        device_enter(device);                                                                      \
        if (!device_is_left_behind(device))                                                        \
            (call);                                                                                \
        device_leave(device);                                                                      \
    } while (0)

/* Whether this process is the child of a fork, and the device's driver stayed with the parent. */
bool device_is_left_behind(const tn_device *device);

/* Takes the lock; false if the device is lost, when only releasing and freeing are allowed. */
bool device_enter(tn_device *device);
void device_leave(tn_device *device);
tn_status device_failed(tn_device *device, const char *what, tn_status status, uint64_t stamp);

/* Keeps a bad index for device_take_error and gives TN_OK; passes any other status through. */
tn_status device_defer(tn_device *device, tn_status status);
tn_status device_take_error(tn_device *device);

/* Waits for the queue. A bad index is deferred. */
tn_status device_finish(tn_device *device);
/* The same before freeing: any failure is deferred, and the thread's reason stays as it is. */
void device_settle(tn_device *device);

/* Waits for every device that may be working on host memory; `except` may be NULL. */
tn_status context_finish_host(tn_context *context, const tn_device *except);

/* Offers a valid op if it uses only declared features; prepares `kernel` unless that is NULL. The
 * reason for TN_UNSUPPORTED is the plugin's own, without the device's id. */
tn_status device_offer(tn_device *device, const tn_op *op, tn_kernel *kernel);
tn_status device_finish_preparing(tn_device *device, tn_kernel *const *kernels, size_t count,
                                  bool *refused);
void device_release(tn_device *device, tn_kernel *kernel);
/* What the device makes of the precision that is asked for. */
tn_precision device_precision(const tn_device *device, tn_precision wanted);
/* Gives an op that precision, and takes away the hints that the device has not asked for. */
void device_adapt(const tn_device *device, tn_op *op);

/* Whether the core has to read the op's indices before each launch. */
bool device_needs_index_check(const tn_device *device, const tn_op *op);
/* TN_BAD_INDEX comes back to the caller. */
tn_status device_launch(tn_device *device, const tn_launch *launch);
