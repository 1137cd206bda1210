/* Calls into an open device: locking, loss, waiting and deferred errors. */
#include "device/device.h"

bool device_is_left_behind(const tn_device *device)
{
    tn_device_kind kind = device->found.info.kind;
    return device->fork_depth != fork_depth() &&
           (device_has(device, TN_FEATURE_LOST_AT_FORK) || kind == TN_DEVICE_INTEGRATED ||
            kind == TN_DEVICE_DISCRETE);
}

bool device_enter(tn_device *device)
{
    if (!device_has(device, TN_FEATURE_THREAD_SAFE))
        mutex_lock(&device->call_lock);
    return !device->lost && !device_is_left_behind(device);
}

void device_leave(tn_device *device)
{
    if (!device_has(device, TN_FEATURE_THREAD_SAFE))
        mutex_unlock(&device->call_lock);
}

tn_status device_failed(tn_device *device, const char *what, tn_status status, uint64_t stamp)
{
    if (status == TN_DEVICE_LOST)
        device->lost = true;
    const char *reason =
        device_is_left_behind(device)
            ? "it was opened before fork, and a GPU driver does not work in the child"
            : reason_since(stamp, status);
    if (status == TN_UNSUPPORTED)
        return FAIL(status, "%s", reason);
    return FAIL(status, "%s: %s: %s", device->found.id, what, reason);
}

static void keep_for_later(tn_device *device, tn_status status)
{
    mutex_lock(&device->state_lock);
    keep_error(&device->deferred, status);
    mutex_unlock(&device->state_lock);
}

tn_status device_defer(tn_device *device, tn_status status)
{
    if (status != TN_BAD_INDEX)
        return status;
    keep_for_later(device, status);
    return TN_OK;
}

tn_status device_take_error(tn_device *device)
{
    mutex_lock(&device->state_lock);
    tn_status status = take_error(&device->deferred);
    mutex_unlock(&device->state_lock);
    return status;
}

tn_status device_finish(tn_device *device)
{
    const tn_device_table *table = device->table;
    tn_status (*finish)(void *) = table->synchronize ? table->synchronize : table->last_error;
    if (!finish)
        return device->lost ? device_failed(device, "queued work", TN_DEVICE_LOST, reason_stamp())
                            : TN_OK;
    return device_defer(device, DEVICE_CALL(device, "queued work", finish(device->handle)));
}

void device_settle(tn_device *device)
{
    if (!device->table->synchronize || device->lost)
        return;
    kept_error earlier = {0};
    keep_error(&earlier, TN_BAD_ARGUMENT);
    keep_for_later(device, device_finish(device));
    take_error(&earlier);
}

tn_status context_finish_host(tn_context *context, const tn_device *except)
{
    for (tn_device *each = context->devices; each < context->devices + context->device_count;
         each++)
        if (each != except && !each->buffers && each->table->synchronize)
            TN_TRY(device_finish(each));
    return TN_OK;
}

tn_status tn_device_synchronize(tn_device *device)
{
    REQUIRE(device, "the device is NULL");
    TN_TRY(device_finish(device));
    return device_take_error(device);
}

const char *tn_device_id(const tn_device *device)
{
    return device->found.id;
}

const tn_device_info *tn_device_get_info(const tn_device *device)
{
    return &device->found.info;
}

const tn_device_traits *tn_device_get_traits(const tn_device *device)
{
    return &device->traits;
}

const tn_plugin *tn_device_get_plugin(const tn_device *device, void **handle)
{
    if (handle)
        *handle = device->handle;
    return device->found.plugin;
}

uint64_t tn_device_take_peak_memory(tn_device *device)
{
    mutex_lock(&device->state_lock);
    uint64_t peak = device->peak_bytes;
    device->peak_bytes = device->held_bytes;
    mutex_unlock(&device->state_lock);
    return peak;
}
