/* Batches of commands, their barriers and their submission; and the driver's tickets. */
#include "context.h"

/* After a failure to submit or to wait, work that was accepted is dropped or may still be running.
 * Either way the device's memory cannot be trusted, so it counts as lost, with nothing running. */
static tn_status check_queue(vk_queue *queue, VkResult result, const char *function)
{
    if (result == VK_SUCCESS)
        return TN_OK;
    queue->is_lost = true;
    vkDeviceWaitIdle(queue->device);
    return plugin_host->fail(TN_DEVICE_LOST, "the device was lost (%s gave %d)", function,
                             (int)result);
}

#define QUEUE_TRY(queue, function, ...) TN_TRY(check_queue(queue, function(__VA_ARGS__), #function))

static tn_status allocate_commands(const vk_queue *queue, VkCommandBuffer *commands)
{
    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = queue->pool,
                                        .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                        .commandBufferCount = 1};
    VK_TRY(vkAllocateCommandBuffers, queue->device, &info, commands);
    return TN_OK;
}

tn_status vk_queue_open(vk_queue *queue, VkDevice device, vk_promoted calls, uint32_t family)
{
    *queue = (vk_queue){.device = device, .calls = calls};
    vkGetDeviceQueue(device, family, 0, &queue->handle);
    VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = family};
    VK_TRY(vkCreateCommandPool, device, &pool, NULL, &queue->pool);
    VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                      .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    VkSemaphoreCreateInfo semaphore = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                       .pNext = &type};
    VK_TRY(vkCreateSemaphore, device, &semaphore, NULL, &queue->timeline);
    return TN_OK;
}

void vk_queue_close(vk_queue *queue)
{
    if (!queue->device)
        return;
    vkDestroySemaphore(queue->device, queue->timeline, NULL);
    vkDestroyCommandPool(queue->device, queue->pool, NULL);
}

void vk_barrier_between_dispatches(VkCommandBuffer commands)
{
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                               .dstAccessMask =
                                   VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                         VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
}

static void full_barrier(VkCommandBuffer commands, bool for_host)
{
    VkPipelineStageFlags stages =
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    VkAccessFlags reads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;
    VkMemoryBarrier barrier = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = writes,
        .dstAccessMask = writes | reads | (for_host ? VK_ACCESS_HOST_READ_BIT : 0),
    };
    vkCmdPipelineBarrier(commands, stages, stages | (for_host ? VK_PIPELINE_STAGE_HOST_BIT : 0), 0,
                         1, &barrier, 0, NULL, 0, NULL);
}

static tn_status begin_commands(VkCommandBuffer commands, VkCommandBufferUsageFlags usage)
{
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                     .flags = usage};
    VK_TRY(vkBeginCommandBuffer, commands, &info);
    return TN_OK;
}

tn_status vk_queue_begin_recording(vk_queue *queue, VkCommandBuffer *commands)
{
    TN_TRY(allocate_commands(queue, commands));
    return begin_commands(*commands, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
}

tn_status vk_end_commands(VkCommandBuffer commands)
{
    full_barrier(commands, false);
    VK_TRY(vkEndCommandBuffer, commands);
    return TN_OK;
}

static tn_status begin_batch(vk_queue *queue, vk_batch *batch)
{
    if (batch->commands)
        TN_TRY(vk_queue_block(queue, batch->ticket));
    else
        TN_TRY(allocate_commands(queue, &batch->commands));
    return begin_commands(batch->commands, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
}

tn_status vk_queue_add(vk_queue *queue, vk_command_kind kind, VkCommandBuffer *commands)
{
    if (queue->gathered >= VK_BATCH_COMMANDS)
        TN_TRY(vk_queue_submit(queue, VK_NULL_HANDLE));
    vk_batch *batch = &queue->batches[queue->current];
    if (queue->gathered == 0)
        TN_TRY(begin_batch(queue, batch));
    else if (kind == VK_COMMAND_TRANSFER || queue->after_transfer)
        full_barrier(batch->commands, false);
    else if (kind == VK_COMMAND_DISPATCH)
        vk_barrier_between_dispatches(batch->commands);
    queue->gathered++;
    queue->after_transfer = kind == VK_COMMAND_TRANSFER;
    *commands = batch->commands;
    return TN_OK;
}

tn_status vk_queue_submit(vk_queue *queue, VkCommandBuffer recorded)
{
    if (queue->is_lost)
        return plugin_host->fail(TN_DEVICE_LOST, "the device was lost");
    VkCommandBuffer commands[2];
    uint32_t count = 0;
    vk_batch *batch = queue->gathered > 0 ? &queue->batches[queue->current] : NULL;
    if (batch) {
        queue->gathered = 0;
        full_barrier(batch->commands, true); /* the host may read what a batch copied */
        QUEUE_TRY(queue, vkEndCommandBuffer, batch->commands);
        commands[count++] = batch->commands;
    }
    if (recorded)
        commands[count++] = recorded;
    if (count == 0)
        return TN_OK;

    uint64_t ticket = queue->submitted + 1;
    VkTimelineSemaphoreSubmitInfo value = {.sType =
                                               VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                           .signalSemaphoreValueCount = 1,
                                           .pSignalSemaphoreValues = &ticket};
    VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                           .pNext = &value,
                           .commandBufferCount = count,
                           .pCommandBuffers = commands,
                           .signalSemaphoreCount = 1,
                           .pSignalSemaphores = &queue->timeline};
    QUEUE_TRY(queue, vkQueueSubmit, queue->handle, 1, &submit, VK_NULL_HANDLE);
    queue->submitted = ticket;
    if (batch) {
        batch->ticket = ticket;
        queue->current = (queue->current + 1) % VK_BATCHES;
    }
    return TN_OK;
}

tn_status vk_queue_block(vk_queue *queue, uint64_t ticket)
{
    VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                .semaphoreCount = 1,
                                .pSemaphores = &queue->timeline,
                                .pValues = &ticket};
    return check_queue(queue, queue->calls.vkWaitSemaphores(queue->device, &info, UINT64_MAX),
                       "vkWaitSemaphores");
}

tn_status vk_flush(void *device)
{
    vk_driver *driver = device;
    return vk_queue_submit(&driver->queue, VK_NULL_HANDLE);
}

tn_status vk_signal(void *device, uint64_t *ticket)
{
    vk_driver *driver = device;
    TN_TRY(vk_flush(driver));
    *ticket = driver->queue.submitted;
    return TN_OK;
}

tn_status vk_poll(void *device, uint64_t ticket, bool *done)
{
    vk_queue *queue = &((vk_driver *)device)->queue;
    uint64_t reached = 0;
    VkResult result =
        queue->calls.vkGetSemaphoreCounterValue(queue->device, queue->timeline, &reached);
    TN_TRY(check_queue(queue, result, "vkGetSemaphoreCounterValue"));
    /* Some drivers show a lost device only as a value that nothing signalled. */
    if (reached > queue->submitted)
        return vk_check(VK_ERROR_DEVICE_LOST, "vkGetSemaphoreCounterValue");
    *done = reached >= ticket;
    return TN_OK;
}

tn_status vk_wait_for(void *device, uint64_t ticket)
{
    vk_driver *driver = device;
    bool done;
    TN_TRY(vk_queue_block(&driver->queue, ticket));
    return vk_poll(driver, ticket, &done);
}
