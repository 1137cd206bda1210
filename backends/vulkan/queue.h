/* One Vulkan queue that behaves as if in order.
 *
 * Commands gather in a batch until something needs them submitted. Every command buffer ends with a
 * full barrier, so the next starts clean, and every submit advances one timeline semaphore, whose
 * values are the tickets.
 */
#pragma once

#include "adapter.h"

#define VK_BATCHES 16
/* A batch this long is submitted, so that the device need not wait for the host to finish. */
#define VK_BATCH_COMMANDS 128

typedef struct vk_batch {
    VkCommandBuffer commands;
    uint64_t ticket; /* may be recorded again once this is done */
} vk_batch;

typedef struct vk_queue {
    VkDevice device;
    vk_promoted calls;
    VkQueue handle;
    VkCommandPool pool;
    VkSemaphore timeline;
    uint64_t submitted; /* the latest ticket */
    vk_batch batches[VK_BATCHES];
    uint32_t current;    /* the batch that takes new commands */
    uint32_t gathered;   /* commands in it */
    bool after_transfer; /* the latest command is a transfer */
    bool is_lost;
} vk_queue;

tn_status vk_queue_open(vk_queue *queue, VkDevice device, vk_promoted calls, uint32_t family);
void vk_queue_close(vk_queue *queue); /* also after a failed open */

typedef enum vk_command_kind {
    VK_COMMAND_TRANSFER,
    VK_COMMAND_DISPATCH,
    VK_COMMAND_INDEPENDENT_DISPATCH, /* may overlap the dispatches since the last barrier */
} vk_command_kind;

/* Gives the command buffer for one more command, after the barrier that the command needs. */
tn_status vk_queue_add(vk_queue *queue, vk_command_kind kind, VkCommandBuffer *commands);

/* Submits what has gathered, then `recorded` unless that is VK_NULL_HANDLE. */
tn_status vk_queue_submit(vk_queue *queue, VkCommandBuffer recorded);
tn_status vk_queue_block(vk_queue *queue, uint64_t ticket);

/* For command buffers that are kept and submitted many times. The caller frees one with
 * vkFreeCommandBuffers, even after a failure. */
tn_status vk_queue_begin_recording(vk_queue *queue, VkCommandBuffer *commands);
tn_status vk_end_commands(VkCommandBuffer commands);
void vk_barrier_between_dispatches(VkCommandBuffer commands);
