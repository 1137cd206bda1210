/* The faulty device's memory: the wrapped plugin's buffers, or host memory if it has none. */
#include "faulty.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Before pinned memory lies its size. */
enum { HOST_HEADER = 64 };

tn_status wait_for_inner(const device *self)
{
    const tn_device_table *table = self->inner->device;
    return table->synchronize ? table->synchronize(self->handle) : TN_OK;
}

static tn_status read_inner(const device *self, tn_binding from, void *target, uint64_t bytes)
{
    void *inner = ((block *)from.buffer)->inner;
    if (self->inner->buffer)
        return self->inner->buffer->write_to_host(self->handle, inner, from.offset, target, bytes);
    memcpy(target, (char *)inner + from.offset, bytes);
    return TN_OK;
}

static tn_status write_inner(const device *self, tn_binding to, const void *source, uint64_t bytes)
{
    void *inner = ((block *)to.buffer)->inner;
    if (self->inner->buffer) {
        TRY(self->inner->buffer->load_from_host(self->handle, inner, to.offset, source, bytes));
        return wait_for_inner(self);
    }
    memcpy((char *)inner + to.offset, source, bytes);
    return TN_OK;
}

static tn_binding inner_binding(tn_binding outer)
{
    outer.buffer = ((block *)outer.buffer)->inner;
    return outer;
}

static tn_status change_layout(const device *self, const work *item)
{
    const tn_device_table *table = self->inner->device;
    const tn_binding source = inner_binding(item->source), target = inner_binding(item->target);
    TRY(item->action == DO_PACK ? table->pack(self->handle, &item->layout, source, target, 0)
                                : table->unpack(self->handle, &item->layout, target, source));
    return wait_for_inner(self);
}

static tn_status enqueue_with_layout(device *self, work item, const tn_layout *layout,
                                     tn_binding packed)
{
    if (!(self->traits.features & TN_FEATURE_LAYOUTS) ||
        packed.offset + layout->bytes > ((block *)packed.buffer)->bytes)
        return host->fail(TN_BAD_ARGUMENT, "it has no such layout, or the buffer is too small");
    if (!(item.taken = malloc(layout->data_size + 1)))
        return host->fail(TN_OUT_OF_MEMORY, "no host memory for a layout");
    if (layout->data_size)
        memcpy(item.taken, layout->data, layout->data_size);
    item.layout =
        (tn_layout){sizeof *layout, layout->flags, layout->bytes, item.taken, layout->data_size};
    enqueue(self, &item);
    return TN_OK;
}

tn_status pack(void *handle, const tn_layout *layout, tn_binding plain, tn_binding packed,
               uint32_t flags)
{
    (void)flags; /* its waits can still fail, so it must not destroy the plain form */
    TRY(count_call(handle, "pack", TN_LAUNCH_FAILED));
    return enqueue_with_layout(handle, (work){DO_PACK, .source = plain, .target = packed}, layout,
                               packed);
}

tn_status unpack(void *handle, const tn_layout *layout, tn_binding plain, tn_binding packed)
{
    TRY(count_call(handle, "unpack", TN_LAUNCH_FAILED));
    if (!(layout->flags & TN_LAYOUT_LOSSLESS))
        return host->fail(TN_BAD_ARGUMENT, "a layout that loses something cannot be unpacked");
    return enqueue_with_layout(handle, (work){DO_UNPACK, .source = packed, .target = plain}, layout,
                               packed);
}

tn_status transfer(const device *self, const work *item)
{
    if (item->action == DO_PACK || item->action == DO_UNPACK)
        return change_layout(self, item);
    if (item->action == DO_COPY)
        TRY(read_inner(self, item->source, item->taken, item->bytes));
    return write_inner(self, item->target, item->taken ? item->taken : item->host_source,
                       item->bytes);
}

static tn_status allocate_inner(const device *self, block *made)
{
    if (made->bytes == 0 || (self->settings.limit && made->bytes > self->settings.limit))
        return host->fail(TN_BAD_ARGUMENT, "a buffer is empty or above the largest allocation");
    if (self->inner->buffer)
        return self->inner->buffer->alloc(self->handle, made->bytes, &made->inner);
    uint64_t in_machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    if (made->bytes > in_machine || made->bytes > PTRDIFF_MAX ||
        posix_memalign(&made->inner, self->traits.alignment, made->bytes) != 0)
        return host->fail(TN_OUT_OF_MEMORY, "no host memory for %" PRIu64 " bytes", made->bytes);
    memset(made->inner, 0, made->bytes);
    return TN_OK;
}

static tn_status allocate(void *handle, uint64_t bytes, void **buffer)
{
    TRY(count_call(handle, "alloc", TN_OUT_OF_MEMORY));
    block *made = malloc(sizeof *made);
    if (!made)
        return host->fail(TN_OUT_OF_MEMORY, "no host memory for a buffer");
    made->bytes = bytes;
    tn_status status = allocate_inner(handle, made);
    if (status == TN_OK)
        *buffer = made;
    else
        free(made);
    return status;
}

static void free_buffer(void *handle, void *buffer)
{
    device *self = handle;
    block *freed = buffer;
    expect_unused(self, freed, 0);
    if (self->inner->buffer)
        self->inner->buffer->free(self->handle, freed->inner);
    else
        free(freed->inner);
    free(freed);
}

static tn_status check_range(tn_binding at, uint64_t bytes)
{
    uint64_t size = ((block *)at.buffer)->bytes;
    if (bytes == 0 || at.offset > size || bytes > size - at.offset)
        return host->fail(TN_BAD_ARGUMENT, "a transfer is empty or out of range");
    return TN_OK;
}

/* Without a host source the work gets zeroed memory of its own, filled from `taken` if given. */
static tn_status enqueue_transfer(device *self, const char *name, work *item, const void *taken)
{
    TRY(count_call(self, name, TN_LAUNCH_FAILED));
    TRY(check_range(item->target, item->bytes));
    if (!item->host_source) {
        item->taken = calloc(item->bytes, 1);
        if (!item->taken)
            return host->fail(TN_OUT_OF_MEMORY, "no host memory for a transfer");
        if (taken)
            memcpy(item->taken, taken, item->bytes);
    }
    enqueue(self, item);
    return TN_OK;
}

static tn_status load_from_host(void *handle, void *buffer, uint64_t offset, const void *source,
                                uint64_t bytes)
{
    work item = {DO_LOAD, .target = {buffer, offset, 0}, .bytes = bytes};
    return enqueue_transfer(handle, "load_from_host", &item, source);
}

static tn_status load_from_host_async(void *handle, void *buffer, uint64_t offset,
                                      const void *source, uint64_t bytes)
{
    work item = {DO_LOAD, .target = {buffer, offset, 0}, .host_source = source, .bytes = bytes};
    return enqueue_transfer(handle, "load_from_host_async", &item, NULL);
}

static tn_status set_zero(void *handle, void *buffer, uint64_t offset, uint64_t bytes)
{
    work item = {DO_LOAD, .target = {buffer, offset, 0}, .bytes = bytes};
    return enqueue_transfer(handle, "set_zero", &item, NULL);
}

static tn_status load_from_device(void *handle, void *buffer, uint64_t offset, void *source,
                                  uint64_t source_offset, uint64_t bytes)
{
    work item = {DO_COPY, .target = {buffer, offset, 0}, .source = {source, source_offset, 0},
                 .bytes = bytes};
    TRY(check_range(item.source, bytes));
    return enqueue_transfer(handle, "load_from_device", &item, NULL);
}

static tn_status write_to_host(void *handle, void *buffer, uint64_t offset, void *target,
                               uint64_t bytes)
{
    device *self = handle;
    tn_binding from = {buffer, offset, 0};
    drain(self, self->queued);
    TRY(count_call(self, "write_to_host", TN_LAUNCH_FAILED));
    TRY(check_range(from, bytes));
    TRY(read_inner(self, from, target, bytes));
    return take_deferred(self);
}

static tn_status alloc_host(void *handle, uint64_t bytes, void **memory)
{
    TRY(count_call(handle, "alloc_host", TN_OUT_OF_MEMORY));
    void *header;
    if (posix_memalign(&header, HOST_HEADER, HOST_HEADER + bytes) != 0)
        return host->fail(TN_OUT_OF_MEMORY, "no host memory");
    memcpy(header, &bytes, sizeof bytes);
    *memory = (char *)header + HOST_HEADER;
    return TN_OK;
}

static void free_host(void *handle, void *memory)
{
    char *header = (char *)memory - HOST_HEADER;
    uint64_t bytes;
    memcpy(&bytes, header, sizeof bytes);
    expect_unused(handle, memory, bytes);
    free(header);
}

const tn_buffer_table buffer_table = {
    .size = sizeof buffer_table,
    .alloc = allocate,
    .free = free_buffer,
    .load_from_host = load_from_host,
    .write_to_host = write_to_host,
    .set_zero = set_zero,
    .load_from_device = load_from_device,
    .load_from_host_async = load_from_host_async,
    .alloc_host = alloc_host,
    .free_host = free_host,
};
