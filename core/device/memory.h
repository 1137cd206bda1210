/* Allocations in a device's own memory or the host's, and moving bytes in and out of them. */
#pragma once

#include "device/device.h"

enum { LARGEST_ALIGNMENT = 4096, HOST_SPACE = 0, MOST_SPACES = MOST_DEVICES + 2 };

/* Devices that compute on host memory share one space; every other has its own. */
static inline size_t device_space(const tn_device *device)
{
    return device && device->buffers ? device->position + 1 : HOST_SPACE;
}

/* The device that owns a space, or for the host's the first that computes on it, if any does. */
tn_device *space_device(tn_context *context, size_t space);
/* What every device in the space needs of a binding's offset; at least a cache line. */
uint64_t space_alignment(const tn_context *context, size_t space);

/* All zero is no allocation. */
typedef struct memory {
    tn_device *device; /* whose total counts it; may be NULL for host memory */
    void *buffer;
    uint64_t bytes;
} memory;

/* Zeroed. Zero bytes allocate nothing. */
tn_status memory_alloc(tn_device *device, uint64_t bytes, memory *result);
/* The work on it must be done. */
void memory_free(memory *block);

/* A size for memory that may have to grow again: one of eight in each doubling, so that little is
 * wasted. */
static inline uint64_t memory_size_to_grow_to(uint64_t bytes)
{
    uint64_t step = bytes < 16 ? 1 : UINT64_C(1) << (60 - __builtin_clzll(bytes));
    return (bytes + step - 1) / step * step;
}

/* For a size of which only padding can be above the device's largest allocation. */
static inline uint64_t memory_within_limit(const tn_device *device, uint64_t bytes)
{
    uint64_t limit = device_space(device) ? device->traits.max_allocation : 0;
    return limit && bytes > limit ? limit : bytes;
}

static inline tn_binding memory_binding(const memory *block, uint64_t offset)
{
    return (tn_binding){.buffer = block->buffer, .offset = offset};
}

/* In a device's own memory these take their turn in its queue, and defer a bad index. In host
 * memory, where `device` may be NULL, they act at once: the caller waits for the devices first. */
tn_status memory_write(tn_device *device, tn_binding to, const void *source, uint64_t bytes);
tn_status memory_read(tn_device *device, tn_binding from, void *target, uint64_t bytes);
tn_status memory_zero(tn_device *device, tn_binding to, uint64_t bytes);
tn_status memory_copy(tn_device *target, tn_binding to, tn_device *source, tn_binding from,
                      uint64_t bytes);
