/* An open Vulkan device. */
#pragma once

#include "memory.h"
#include "queue.h"

/* Room for the addresses of one dispatch that do not fit its push constants. */
#define VK_MOST_PAIRS (GPU_MAX_ARGUMENTS + GPU_MAX_SIZES / 2)
#define VK_TABLE_BYTES (VK_MOST_PAIRS * sizeof(VkDeviceAddress))

struct gpu_driver {
    vk_adapter adapter;
    VkDevice device;
    vk_queue queue;
    vk_pool device_pool, host_pool;
    VkPipelineLayout layout; /* of every kernel: push constants and nothing else */
    vk_range *zeros;         /* a word of them */
    vk_range *tables;        /* one for each command of each batch */
};

/* gpu_build.compiled */
typedef struct vk_pipeline {
    VkPipeline handle;
} vk_pipeline;
