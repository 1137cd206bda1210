/* The driver's memory and transfers. Device memory and pinned memory are both a vk_range. */
#include "context.h"

static void release(gpu_driver *driver, vk_pool *pool, vk_range *range)
{
    /* The command that zeroed a new buffer may still be queued. */
    uint64_t ticket;
    if (vk_range_is_alone(range) && gpu_driver_signal(driver, &ticket) == TN_OK)
        vk_queue_block(&driver->queue, ticket);
    vk_pool_free(pool, range);
}

tn_status gpu_driver_alloc(gpu_driver *driver, uint64_t bytes, void **memory)
{
    vk_range *range;
    GPU_TRY(vk_pool_alloc(&driver->device_pool, bytes, &range));
    tn_status status = gpu_driver_zero(driver, (gpu_address){range, 0}, range->bytes);
    if (status == TN_OK)
        *memory = range;
    else
        release(driver, &driver->device_pool, range);
    return status;
}

void gpu_driver_free(gpu_driver *driver, void *memory)
{
    release(driver, &driver->device_pool, memory);
}

tn_status gpu_driver_pin(gpu_driver *driver, uint64_t bytes, gpu_pinned *pinned)
{
    vk_range *range;
    GPU_TRY(vk_pool_alloc(&driver->host_pool, bytes, &range));
    *pinned = (gpu_pinned){range, range->mapped, bytes};
    return TN_OK;
}

void gpu_driver_unpin(gpu_driver *driver, const gpu_pinned *pinned)
{
    release(driver, &driver->host_pool, pinned->memory);
}

tn_status gpu_driver_copy(gpu_driver *driver, gpu_address target, gpu_address source,
                          uint64_t bytes)
{
    const vk_range *to = target.memory, *from = source.memory;
    VkBufferCopy region = {from->offset + source.offset, to->offset + target.offset, bytes};
    VkCommandBuffer commands;
    GPU_TRY(vk_queue_add(&driver->queue, VK_COMMAND_TRANSFER, &commands));
    vkCmdCopyBuffer(commands, from->buffer, to->buffer, 1, &region);
    return TN_OK;
}

tn_status gpu_driver_upload(gpu_driver *driver, gpu_address target, const gpu_pinned *source,
                            uint64_t offset, uint64_t bytes)
{
    return gpu_driver_copy(driver, target, (gpu_address){source->memory, offset}, bytes);
}

tn_status gpu_driver_download(gpu_driver *driver, const gpu_pinned *target, uint64_t offset,
                              gpu_address source, uint64_t bytes)
{
    return gpu_driver_copy(driver, (gpu_address){target->memory, offset}, source, bytes);
}

/* Vulkan fills only whole words, so the bytes round them are copied from a word of zeros. */
tn_status gpu_driver_zero(gpu_driver *driver, gpu_address target, uint64_t bytes)
{
    const vk_range *range = target.memory;
    gpu_address zeros = {driver->zeros, 0};
    uint64_t head = gpu_pad(target.offset, 4) - target.offset;
    if (head >= bytes)
        return gpu_driver_copy(driver, target, zeros, bytes);
    uint64_t tail = (bytes - head) % 4, words = bytes - head - tail;
    if (head > 0)
        GPU_TRY(gpu_driver_copy(driver, target, zeros, head));
    target.offset += head;
    if (words > 0) {
        VkCommandBuffer commands;
        GPU_TRY(vk_queue_add(&driver->queue, VK_COMMAND_TRANSFER, &commands));
        vkCmdFillBuffer(commands, range->buffer, range->offset + target.offset, words, 0);
    }
    target.offset += words;
    return tail > 0 ? gpu_driver_copy(driver, target, zeros, tail) : TN_OK;
}
