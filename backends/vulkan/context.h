/* An open Vulkan device. */
#pragma once

#include "memory.h"
#include "queue.h"

extern const tn_gpu_dialect vk_dialect;

/* A kernel's push constants are its buffers' 64-bit addresses in order, and then its sizes. With
 * more pairs of words than push_pairs, the last is the address of a table that holds the rest. */
static inline uint32_t vk_count_pairs(uint32_t addresses, uint32_t sizes)
{
    return addresses + (sizes + 1) / 2;
}

/* Room for the addresses of one dispatch that do not fit its push constants. */
#define VK_MOST_PAIRS (TN_GPU_MAX_BUFFERS + TN_GPU_MAX_SIZES / 2)
#define VK_TABLE_BYTES (VK_MOST_PAIRS * sizeof(VkDeviceAddress))

typedef struct vk_driver {
    vk_adapter adapter;
    VkDevice device;
    vk_queue queue;
    vk_pool device_pool, host_pool;
    VkPipelineLayout layout; /* of every kernel: push constants and nothing else */
    vk_range *zeros;         /* a word of them */
    vk_range *tables;        /* one for each command of each batch */
    FILE *statistics;        /* NULL unless they were asked for */
    char identity[128];
} vk_driver;

/* tn_gpu_build.compiled */
typedef struct vk_pipeline {
    VkPipeline handle;
} vk_pipeline;

/* Before the device is created. */
tn_status vk_open_statistics(vk_driver *driver, const char *path);
void vk_write_statistics(const vk_driver *driver, const tn_gpu_build *build, int64_t milliseconds);

/* The slots of tn_gpu_driver. */
tn_status vk_enumerate(uint32_t index, tn_device_info *info);
tn_status vk_open(uint32_t index, const tn_gpu_request *request, tn_gpu_limits *limits,
                  void **device);
void vk_close(void *device);
tn_status vk_alloc(void *device, uint64_t bytes, void **memory);
void vk_free(void *device, void *memory);
tn_status vk_upload(void *device, tn_gpu_address target, tn_gpu_host_address source,
                    uint64_t bytes);
tn_status vk_download(void *device, tn_gpu_host_address target, tn_gpu_address source,
                      uint64_t bytes);
tn_status vk_copy(void *device, tn_gpu_address target, tn_gpu_address source, uint64_t bytes);
tn_status vk_compile(void *device, tn_gpu_build *build);
void vk_release(void *device, void *compiled);
tn_status vk_launch(void *device, const tn_gpu_command *command);
tn_status vk_load(void *device, tn_gpu_build *build);
tn_status vk_pin(void *device, uint64_t bytes, void **memory, void **pointer);
void vk_unpin(void *device, void *memory, void *pointer);
tn_status vk_zero(void *device, tn_gpu_address target, uint64_t bytes);
tn_status vk_flush(void *device);
tn_status vk_signal(void *device, uint64_t *ticket);
tn_status vk_poll(void *device, uint64_t ticket, bool *done);
tn_status vk_wait_for(void *device, uint64_t ticket);
tn_status vk_record(void *device, const tn_gpu_command *const *commands, size_t count,
                    void **result);
tn_status vk_replay(void *device, void *handle);
void vk_discard(void *device, void *handle);
tn_status vk_time(void *device, const tn_gpu_command *const *commands, size_t count,
                  tn_interval *intervals);
