/* A device reached through its plugin's tables, so that the core hides none of its faults. */
#include "check.h"

#include <string.h>

tn_status open_target(const char *name, target *t)
{
    tn_open_options options = {.size = sizeof options, .flags = TN_OPEN_STRICT};
    *t = (target){0};
    TN_TRY(tn_open_with(name, &options, &t->context));
    t->device = tn_context_device(t->context, 0);
    t->plugin = tn_device_get_plugin(t->device, &t->handle);
    const tn_device_traits *traits = tn_device_get_traits(t->device);
    t->profile = (profile){traits->features, traits->alignment,
                           tn_device_get_info(t->device)->kind >= TN_DEVICE_INTEGRATED};
    return TN_OK;
}

tn_status called(const char *name, tn_status status)
{
    if (status == TN_OK)
        return TN_OK;
    return tn_fail(status == TN_UNSUPPORTED ? TN_LAUNCH_FAILED : status, "%s answered %s: %s", name,
                   tn_status_name(status), tn_last_error());
}

tn_status target_synchronize(const target *t)
{
    const tn_device_table *table = t->plugin->device;
    return table->synchronize ? called("synchronize", table->synchronize(t->handle)) : TN_OK;
}

tn_status target_alloc(const target *t, int64_t bytes, void **buffer)
{
    uint64_t most = tn_device_get_traits(t->device)->max_allocation;
    *buffer = NULL;
    if (most && (uint64_t)bytes > most)
        return tn_fail(TN_UNSUPPORTED, "it needs more than the device's largest allocation");
    if (t->plugin->buffer)
        return called("alloc", t->plugin->buffer->alloc(t->handle, bytes, buffer));
    *buffer = allocated(aligned_alloc(4096, (bytes + 4095) / 4096 * 4096));
    memset(*buffer, 0, bytes);
    return TN_OK;
}

void target_free(const target *t, void *buffer)
{
    if (!t->plugin->buffer)
        free(buffer);
    else if (buffer)
        t->plugin->buffer->free(t->handle, buffer);
}

tn_status target_write(const target *t, void *buffer, const void *source, int64_t bytes)
{
    const tn_buffer_table *table = t->plugin->buffer;
    if (table)
        return called("load_from_host", table->load_from_host(t->handle, buffer, 0, source, bytes));
    TN_TRY(target_synchronize(t));
    memcpy(buffer, source, bytes);
    return TN_OK;
}

tn_status target_read(const target *t, void *buffer, void *destination, int64_t bytes)
{
    const tn_buffer_table *table = t->plugin->buffer;
    if (table)
        return called("write_to_host",
                      table->write_to_host(t->handle, buffer, 0, destination, bytes));
    tn_status status = target_synchronize(t);
    memcpy(destination, buffer, bytes);
    return status;
}

tn_status target_prepare(const target *t, const tn_op *op, tn_kernel *kernel)
{
    *kernel = (tn_kernel){.size = sizeof *kernel};
    TN_TRY(tn_device_supports(t->device, op));
    tn_op_fn *slot;
    memcpy(&slot,
           (const char *)t->plugin->ops + offsetof(tn_op_table, select) + op->kind * sizeof slot,
           sizeof slot);
    tn_status status = slot(t->handle, op, kernel);
    if (status != TN_OK) {
        *kernel = (tn_kernel){0};
        return status == TN_UNSUPPORTED ? status : called("preparing", status);
    }
    CASE_REQUIRE(kernel->launch, "the prepared kernel has no launch function");
    return TN_OK;
}

tn_status target_finish_preparing(const target *t, tn_kernel *const *kernels, size_t count,
                                  bool *refused)
{
    const tn_device_table *table = t->plugin->device;
    if (!table->finish_preparing || count == 0)
        return TN_OK;
    tn_status status = table->finish_preparing(t->handle, kernels, count, refused);
    if (status != TN_OK && status != TN_UNSUPPORTED)
        return called("finish_preparing", status);
    bool any_refused = memchr(refused, true, count) != NULL;
    CASE_REQUIRE(any_refused == (status == TN_UNSUPPORTED),
                 "finish_preparing answered %s but refused %s", tn_status_name(status),
                 any_refused ? "a kernel" : "no kernel");
    return TN_OK;
}

tn_status target_record(const target *t, const tn_launch *const *launches, size_t count,
                        void **recording, bool *is_recorded)
{
    const tn_device_table *table = t->plugin->device;
    tn_status status =
        table->record ? table->record(t->handle, launches, count, recording) : TN_UNSUPPORTED;
    *is_recorded = status == TN_OK;
    return status == TN_UNSUPPORTED ? TN_OK : called("record", status);
}

void target_release(const target *t, tn_kernel *kernel)
{
    if (kernel->release)
        kernel->release(t->handle, kernel->state);
    *kernel = (tn_kernel){0};
}

void target_settle(const target *t)
{
    char *reason = format_text("%s", tn_last_error());
    target_synchronize(t);
    tn_fail(TN_LAUNCH_FAILED, "%s", reason);
    free(reason);
}
