/* Vulkan memory. A driver may allow only 4,096 allocations, so small buffers share large blocks. */
#pragma once

#include "adapter.h"

typedef struct vk_block vk_block;

/* A run of bytes in a block. Those of a block form a list in address order. */
typedef struct vk_range {
    VkBuffer buffer; /* spans the whole block */
    uint64_t offset, bytes;
    VkDeviceAddress address; /* of the range's first byte */
    char *mapped;            /* likewise, in a host pool */
    vk_block *block;
    struct vk_range *previous, *next;
    bool used;
} vk_range;

/* All blocks of one kind of memory. */
typedef struct vk_pool {
    VkDevice device;
    vk_promoted calls;
    const VkPhysicalDeviceMemoryProperties *properties;
    bool host; /* mapped and coherent, rather than local to the device */
    vk_block *blocks;
} vk_pool;

/* The range is not zeroed. Its start and size are multiples of TN_GPU_ALIGNMENT. */
tn_status vk_pool_alloc(vk_pool *pool, uint64_t bytes, vk_range **range);

/* Whether freeing this range gives its block back to Vulkan, so that no queued command may refer to
 * the block any more. */
bool vk_range_is_alone(const vk_range *range);
void vk_pool_free(vk_pool *pool, vk_range *range);
void vk_pool_destroy(vk_pool *pool);
