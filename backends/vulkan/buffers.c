/* The driver's memory and transfers. Device memory and pinned memory are both a vk_range. */
#include "context.h"

static void release(vk_driver *driver, vk_pool *pool, vk_range *range)
{
    /* The command that zeroed a new buffer may still be queued. */
    uint64_t ticket;
    if (vk_range_is_alone(range) && vk_signal(driver, &ticket) == TN_OK)
        vk_queue_block(&driver->queue, ticket);
    vk_pool_free(pool, range);
}

tn_status vk_alloc(void *device, uint64_t bytes, void **memory)
{
    vk_driver *driver = device;
    vk_range *range;
    TN_TRY(vk_pool_alloc(&driver->device_pool, bytes, &range));
    *memory = range;
    return TN_OK;
}

void vk_free(void *device, void *memory)
{
    vk_driver *driver = device;
    release(driver, &driver->device_pool, memory);
}

tn_status vk_pin(void *device, uint64_t bytes, void **memory, void **pointer)
{
    vk_driver *driver = device;
    vk_range *range;
    TN_TRY(vk_pool_alloc(&driver->host_pool, bytes, &range));
    *memory = range;
    *pointer = range->mapped;
    return TN_OK;
}

void vk_unpin(void *device, void *memory, void *pointer)
{
    vk_driver *driver = device;
    (void)pointer;
    release(driver, &driver->host_pool, memory);
}

tn_status vk_copy(void *device, tn_gpu_address target, tn_gpu_address source, uint64_t bytes)
{
    vk_driver *driver = device;
    const vk_range *to = target.memory, *from = source.memory;
    VkBufferCopy region = {from->offset + source.offset, to->offset + target.offset, bytes};
    VkCommandBuffer commands;
    TN_TRY(vk_queue_add(&driver->queue, VK_COMMAND_TRANSFER, &commands));
    vkCmdCopyBuffer(commands, from->buffer, to->buffer, 1, &region);
    return TN_OK;
}

tn_status vk_upload(void *device, tn_gpu_address target, tn_gpu_host_address source, uint64_t bytes)
{
    return vk_copy(device, target, source.pinned, bytes);
}

tn_status vk_download(void *device, tn_gpu_host_address target, tn_gpu_address source,
                      uint64_t bytes)
{
    return vk_copy(device, target.pinned, source, bytes);
}

/* Vulkan fills only whole words, so the bytes round them are copied from a word of zeros. */
tn_status vk_zero(void *device, tn_gpu_address target, uint64_t bytes)
{
    vk_driver *driver = device;
    const vk_range *range = target.memory;
    tn_gpu_address zeros = {driver->zeros, 0};
    uint64_t head = (4 - target.offset % 4) % 4;
    if (head >= bytes)
        return vk_copy(driver, target, zeros, bytes);
    uint64_t tail = (bytes - head) % 4, words = bytes - head - tail;
    if (head > 0)
        TN_TRY(vk_copy(driver, target, zeros, head));
    target.offset += head;
    if (words > 0) {
        VkCommandBuffer commands;
        TN_TRY(vk_queue_add(&driver->queue, VK_COMMAND_TRANSFER, &commands));
        vkCmdFillBuffer(commands, range->buffer, range->offset + target.offset, words, 0);
    }
    target.offset += words;
    return tail > 0 ? vk_copy(driver, target, zeros, tail) : TN_OK;
}
