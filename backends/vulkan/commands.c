/* Writes dispatches into command buffers: the queue's batch, or those of a recording. */
#include "context.h"

#include <stdlib.h>
#include <string.h>

typedef struct recording {
    vk_range *tables;       /* one for each command, or NULL if none needs one */
    VkQueryPool timestamps; /* if timed: one before the first command, and one after each */
    size_t count;
    VkCommandBuffer submits[];
} recording;

static uint32_t count_pairs(const tn_gpu_command *command)
{
    return vk_count_pairs(command->buffer_count, command->size_count);
}

static bool needs_table(const vk_driver *driver, const tn_gpu_command *command)
{
    return count_pairs(command) > driver->adapter.push_pairs;
}

/* Arguments that do not fit the push constants go into the `slot`-th of `tables`. */
static void dispatch(const vk_driver *driver, VkCommandBuffer commands,
                     const tn_gpu_command *command, const vk_range *tables, size_t slot)
{
    uint64_t pairs[VK_MOST_PAIRS];
    uint32_t addresses = command->buffer_count, count = count_pairs(command);
    for (uint32_t i = 0; i < addresses; i++)
        pairs[i] =
            ((const vk_range *)command->buffers[i].memory)->address + command->buffers[i].offset;
    memcpy(pairs + addresses, command->sizes, (count - addresses) * sizeof pairs[0]);
    if (tables && needs_table(driver, command)) {
        uint32_t direct = driver->adapter.push_pairs - 1;
        memcpy(tables->mapped + slot * VK_TABLE_BYTES, pairs + direct,
               (count - direct) * sizeof pairs[0]);
        pairs[direct] = tables->address + slot * VK_TABLE_BYTES;
        count = direct + 1;
    }
    const uint32_t *first = command->first_group, *groups = command->group_count;
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                      ((const vk_pipeline *)command->compiled)->handle);
    vkCmdPushConstants(commands, driver->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       count * sizeof pairs[0], pairs);
    vkCmdDispatchBase(commands, first[0], first[1], first[2], groups[0], groups[1], groups[2]);
}

tn_status vk_launch(void *device, const tn_gpu_command *command)
{
    vk_driver *driver = device;
    vk_queue *queue = &driver->queue;
    VkCommandBuffer batch;
    TN_TRY(vk_queue_add(
        queue, command->barrier ? VK_COMMAND_DISPATCH : VK_COMMAND_INDEPENDENT_DISPATCH, &batch));
    dispatch(driver, batch, command, driver->tables,
             queue->current * VK_BATCH_COMMANDS + queue->gathered - 1);
    return TN_OK;
}

static tn_status new_recording(vk_driver *driver, const tn_gpu_command *const *commands,
                               size_t count, recording **result)
{
    size_t submits = 0;
    bool tables = false;
    for (size_t i = 0; i < count; i++) {
        submits += i == 0 || commands[i]->new_submit;
        tables |= needs_table(driver, commands[i]);
    }
    *result = calloc(1, sizeof **result + submits * sizeof(VkCommandBuffer));
    if (!*result)
        return no_host_memory();
    return tables ? vk_pool_alloc(&driver->host_pool, count * VK_TABLE_BYTES, &(*result)->tables)
                  : TN_OK;
}

static void write_timestamp(const recording *recorded, VkCommandBuffer submit, size_t query)
{
    if (recorded->timestamps)
        vkCmdWriteTimestamp(submit, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, recorded->timestamps,
                            (uint32_t)query);
}

static tn_status write_recording(vk_driver *driver, const tn_gpu_command *const *commands,
                                 size_t count, recording *recorded)
{
    for (size_t i = 0; i < count;) {
        VkCommandBuffer *submit = &recorded->submits[recorded->count++];
        TN_TRY(vk_queue_begin_recording(&driver->queue, submit));
        if (i == 0 && recorded->timestamps) {
            vkCmdResetQueryPool(*submit, recorded->timestamps, 0, (uint32_t)count + 1);
            write_timestamp(recorded, *submit, 0);
        }
        for (size_t first = i; i < count && (i == first || !commands[i]->new_submit); i++) {
            if (i > first && commands[i]->barrier)
                vk_barrier_between_dispatches(*submit);
            dispatch(driver, *submit, commands[i], recorded->tables, i);
            write_timestamp(recorded, *submit, i + 1);
        }
        TN_TRY(vk_end_commands(*submit));
    }
    return TN_OK;
}

tn_status vk_record(void *device, const tn_gpu_command *const *commands, size_t count,
                    void **result)
{
    vk_driver *driver = device;
    recording *recorded;
    tn_status status = new_recording(driver, commands, count, &recorded);
    *result = recorded;
    return status == TN_OK ? write_recording(driver, commands, count, recorded) : status;
}

tn_status vk_replay(void *device, void *handle)
{
    vk_driver *driver = device;
    const recording *recorded = handle;
    for (size_t i = 0; i < recorded->count; i++)
        TN_TRY(vk_queue_submit(&driver->queue, recorded->submits[i]));
    return TN_OK;
}

void vk_discard(void *device, void *handle)
{
    vk_driver *driver = device;
    recording *recorded = handle;
    if (recorded->count > 0)
        vkFreeCommandBuffers(driver->device, driver->queue.pool, (uint32_t)recorded->count,
                             recorded->submits);
    if (recorded->tables)
        vk_unpin(driver, recorded->tables, recorded->tables->mapped);
    vkDestroyQueryPool(driver->device, recorded->timestamps, NULL);
    free(recorded);
}

static tn_status read_timestamps(const vk_driver *driver, VkQueryPool pool, size_t count,
                                 tn_interval *intervals)
{
    uint64_t *ticks = calloc(count + 1, sizeof *ticks);
    if (!ticks)
        return no_host_memory();
    VkResult result = vkGetQueryPoolResults(driver->device, pool, 0, (uint32_t)count + 1,
                                            (count + 1) * sizeof *ticks, ticks, sizeof *ticks,
                                            VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    uint64_t valid = UINT64_MAX >> (64 - driver->adapter.timestamp_bits);
    double tick_seconds = 1e-9 * driver->adapter.properties.limits.timestampPeriod;
    for (size_t i = 0; i < count; i++)
        intervals[i] = (tn_interval){tick_seconds * (double)((ticks[i] - ticks[0]) & valid),
                                     tick_seconds * (double)((ticks[i + 1] - ticks[0]) & valid)};
    free(ticks);
    return vk_check(result, "vkGetQueryPoolResults");
}

static tn_status run_timed(vk_driver *driver, const tn_gpu_command *const *commands, size_t count,
                           recording *recorded, tn_interval *intervals)
{
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)count + 1};
    /* On a queue without a clock the work still runs, and the intervals stay empty. */
    if (driver->adapter.timestamp_bits > 0)
        VK_TRY(vkCreateQueryPool, driver->device, &info, NULL, &recorded->timestamps);
    TN_TRY(write_recording(driver, commands, count, recorded));
    tn_status status = vk_replay(driver, recorded);
    if (status != TN_DEVICE_LOST)
        TN_TRY(vk_wait_for(driver, driver->queue.submitted));
    if (status != TN_OK || !recorded->timestamps)
        return status;
    return read_timestamps(driver, recorded->timestamps, count, intervals);
}

tn_status vk_time(void *device, const tn_gpu_command *const *commands, size_t count,
                  tn_interval *intervals)
{
    vk_driver *driver = device;
    recording *recorded;
    tn_status status = new_recording(driver, commands, count, &recorded);
    if (status == TN_OK)
        status = run_timed(driver, commands, count, recorded, intervals);
    if (recorded)
        vk_discard(driver, recorded);
    return status;
}
