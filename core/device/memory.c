/* Allocations in a device's own memory or the host's, and moving bytes in and out of them. */
#include "device/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

enum {
    CACHE_LINE = 64,
    SMALLEST_MAPPING = 1 << 20, /* from here on pages come zeroed, and only when touched */
    RELAY_BYTES = 4 << 20,      /* of the host buffer through which two devices exchange data */
};

tn_device *space_device(tn_context *context, size_t space)
{
    for (size_t i = 0; i < context->device_count; i++)
        if (device_space(&context->devices[i]) == space)
            return &context->devices[i];
    return NULL;
}

uint64_t space_alignment(const tn_context *context, size_t space)
{
    uint64_t alignment = CACHE_LINE;
    for (size_t i = 0; i < context->device_count; i++) {
        const tn_device *device = &context->devices[i];
        if (device_space(device) == space && device->traits.alignment > alignment)
            alignment = device->traits.alignment;
    }
    return alignment;
}

static void count_bytes(tn_device *device, uint64_t added)
{
    if (!device)
        return;
    mutex_lock(&device->state_lock);
    device->held_bytes += added;
    if (device->held_bytes > device->peak_bytes)
        device->peak_bytes = device->held_bytes;
    mutex_unlock(&device->state_lock);
}

/* Where Linux is set to overcommit, it maps any amount, and kills the process that touches it. A
 * 32-bit machine may have more memory than a pointer reaches. */
static bool machine_has(uint64_t bytes)
{
    if (bytes > PTRDIFF_MAX)
        return false;
    struct sysinfo machine;
    return sysinfo(&machine) != 0 ||
           bytes / machine.mem_unit <= (uint64_t)machine.totalram + machine.totalswap;
}

static tn_status alloc_on_host(uint64_t bytes, void **buffer)
{
    if (bytes >= SMALLEST_MAPPING) {
        *buffer = machine_has(bytes) ? mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                                     : MAP_FAILED;
        if (*buffer != MAP_FAILED) {
            madvise(*buffer, bytes, MADV_HUGEPAGE);
            return TN_OK;
        }
    } else if (posix_memalign(buffer, CACHE_LINE, bytes) == 0) {
        memset(*buffer, 0, bytes);
        return TN_OK;
    }
    return FAIL(TN_OUT_OF_MEMORY, "out of host memory for %" PRIu64 " bytes", bytes);
}

tn_status memory_alloc(tn_device *device, uint64_t bytes, memory *result)
{
    *result = (memory){0};
    if (bytes == 0)
        return TN_OK;
    void *buffer = NULL;
    if (device_space(device) == HOST_SPACE) {
        TN_TRY(alloc_on_host(bytes, &buffer));
    } else {
        uint64_t limit = device->traits.max_allocation;
        if (limit && bytes > limit)
            return FAIL(TN_OUT_OF_MEMORY,
                        "%s: %" PRIu64 " bytes are more than its largest allocation, %" PRIu64,
                        device->found.id, bytes, limit);
        TN_TRY(DEVICE_CALL(device, "allocating",
                           device->buffers->alloc(device->handle, bytes, &buffer)));
    }
    *result = (memory){device, buffer, bytes};
    count_bytes(device, bytes);
    return TN_OK;
}

void memory_free(memory *block)
{
    tn_device *device = block->device;
    if (block->bytes == 0)
        return;
    if (device_space(device) != HOST_SPACE) {
        DEVICE_FREE(device, device->buffers->free(device->handle, block->buffer));
    } else if (block->bytes >= SMALLEST_MAPPING) {
        munmap(block->buffer, block->bytes);
    } else {
        free(block->buffer);
    }
    count_bytes(device, -block->bytes);
    *block = (memory){0};
}

tn_status memory_write(tn_device *device, tn_binding to, const void *source, uint64_t bytes)
{
    if (bytes == 0)
        return TN_OK;
    if (device_space(device) == HOST_SPACE) {
        memcpy(tn_binding_address(to), source, bytes);
        return TN_OK;
    }
    return device_defer(device,
                        DEVICE_CALL(device, "uploading",
                                    device->buffers->load_from_host(device->handle, to.buffer,
                                                                    to.offset, source, bytes)));
}

tn_status memory_read(tn_device *device, tn_binding from, void *target, uint64_t bytes)
{
    if (bytes == 0)
        return TN_OK;
    if (device_space(device) == HOST_SPACE) {
        memcpy(target, tn_binding_address(from), bytes);
        return TN_OK;
    }
    return device_defer(device,
                        DEVICE_CALL(device, "reading",
                                    device->buffers->write_to_host(device->handle, from.buffer,
                                                                   from.offset, target, bytes)));
}

/* Fills `to` chunk by chunk through host memory: from `source`, or with zeros if that is NULL. */
static tn_status relay(tn_device *target, tn_binding to, tn_device *source, tn_binding from,
                       uint64_t bytes)
{
    void *chunk = calloc(1, bytes < RELAY_BYTES ? bytes : RELAY_BYTES);
    TRY_ALLOC(chunk);
    tn_status status = TN_OK;
    while (bytes > 0 && status == TN_OK) {
        uint64_t count = bytes < RELAY_BYTES ? bytes : RELAY_BYTES;
        if (source)
            status = memory_read(source, from, chunk, count);
        if (status == TN_OK)
            status = memory_write(target, to, chunk, count);
        from.offset += count;
        to.offset += count;
        bytes -= count;
    }
    free(chunk);
    return status;
}

tn_status memory_zero(tn_device *device, tn_binding to, uint64_t bytes)
{
    if (bytes == 0)
        return TN_OK;
    if (device_space(device) == HOST_SPACE) {
        memset(tn_binding_address(to), 0, bytes);
        return TN_OK;
    }
    if (!device->buffers->set_zero)
        return relay(device, to, NULL, to, bytes);
    return DEVICE_CALL(device, "zeroing",
                       device->buffers->set_zero(device->handle, to.buffer, to.offset, bytes));
}

tn_status memory_copy(tn_device *target, tn_binding to, tn_device *source, tn_binding from,
                      uint64_t bytes)
{
    if (bytes == 0)
        return TN_OK;
    if (device_space(source) == HOST_SPACE)
        return memory_write(target, to, tn_binding_address(from), bytes);
    if (device_space(target) == HOST_SPACE)
        return memory_read(source, from, tn_binding_address(to), bytes);
    if (target != source || !target->buffers->load_from_device)
        return relay(target, to, source, from, bytes);
    return DEVICE_CALL(target, "copying",
                       target->buffers->load_from_device(target->handle, to.buffer, to.offset,
                                                         from.buffer, from.offset, bytes));
}
