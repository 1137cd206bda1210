/* Blocks of Vulkan memory, divided first-fit. A large request gets a block of its own. */
#include "memory.h"

#include <stdlib.h>

enum { DEVICE_BLOCK_BYTES = 32 << 20, HOST_BLOCK_BYTES = 8 << 20 };

struct vk_block {
    vk_block *next;
    VkDeviceMemory memory;
    VkBuffer buffer;
    uint64_t bytes, used;
    vk_range *first;
};

/* Types are listed so that the first with some flags is the plainest one that has them. */
static int find_type(const vk_pool *pool, uint32_t allowed, VkMemoryPropertyFlags flags)
{
    for (uint32_t i = 0; i < pool->properties->memoryTypeCount; i++)
        if ((allowed >> i & 1) && (pool->properties->memoryTypes[i].propertyFlags & flags) == flags)
            return (int)i;
    return -1;
}

/* Vulkan promises every buffer a local type and a coherent one. Cached memory reads far faster. */
static uint32_t choose_type(const vk_pool *pool, uint32_t allowed)
{
    if (!pool->host)
        return (uint32_t)find_type(pool, allowed, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    VkMemoryPropertyFlags coherent =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    int cached = find_type(pool, allowed, coherent | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    return (uint32_t)(cached >= 0 ? cached : find_type(pool, allowed, coherent));
}

static tn_status allocate_block_memory(const vk_pool *pool, vk_block *block)
{
    VkBufferCreateInfo buffer = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = block->bytes,
        .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT,
    };
    VK_TRY(vkCreateBuffer, pool->device, &buffer, NULL, &block->buffer);
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(pool->device, block->buffer, &needs);
    VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                       .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkMemoryAllocateInfo memory = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                   .pNext = &flags,
                                   .allocationSize = needs.size,
                                   .memoryTypeIndex = choose_type(pool, needs.memoryTypeBits)};
    VK_TRY(vkAllocateMemory, pool->device, &memory, NULL, &block->memory);
    VK_TRY(vkBindBufferMemory, pool->device, block->buffer, block->memory, 0);

    void *mapped = NULL;
    if (pool->host)
        VK_TRY(vkMapMemory, pool->device, block->memory, 0, VK_WHOLE_SIZE, 0, &mapped);
    block->first = malloc(sizeof *block->first);
    if (!block->first)
        return no_host_memory();
    VkBufferDeviceAddressInfo address = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                         .buffer = block->buffer};
    *block->first =
        (vk_range){.buffer = block->buffer,
                   .bytes = block->bytes,
                   .address = pool->calls.vkGetBufferDeviceAddress(pool->device, &address),
                   .mapped = mapped,
                   .block = block};
    return TN_OK;
}

static void destroy_block(const vk_pool *pool, vk_block *block)
{
    for (vk_range *range = block->first, *next; range; range = next) {
        next = range->next;
        free(range);
    }
    vkDestroyBuffer(pool->device, block->buffer, NULL);
    vkFreeMemory(pool->device, block->memory, NULL);
    free(block);
}

static tn_status add_block(vk_pool *pool, uint64_t bytes)
{
    vk_block *block = calloc(1, sizeof *block);
    if (!block)
        return no_host_memory();
    block->bytes = bytes;
    tn_status status = allocate_block_memory(pool, block);
    if (status != TN_OK) {
        destroy_block(pool, block);
        return status;
    }
    block->next = pool->blocks;
    pool->blocks = block;
    return TN_OK;
}

static vk_range *find_gap(const vk_pool *pool, uint64_t bytes)
{
    for (const vk_block *block = pool->blocks; block; block = block->next) {
        if (block->bytes - block->used < bytes)
            continue;
        for (vk_range *range = block->first; range; range = range->next)
            if (!range->used && range->bytes >= bytes)
                return range;
    }
    return NULL;
}

/* Takes the end of the gap, so that a block's unused part stays at the head of its list. */
static tn_status take(vk_range *gap, uint64_t bytes, vk_range **result)
{
    vk_range *taken = gap;
    if (gap->bytes > bytes) {
        taken = malloc(sizeof *taken);
        if (!taken)
            return no_host_memory();
        gap->bytes -= bytes;
        *taken = *gap;
        taken->bytes = bytes;
        taken->offset += gap->bytes;
        taken->address += gap->bytes;
        taken->mapped = gap->mapped ? gap->mapped + gap->bytes : NULL;
        taken->previous = gap;
        if (gap->next)
            gap->next->previous = taken;
        gap->next = taken;
    }
    taken->used = true;
    taken->block->used += bytes;
    *result = taken;
    return TN_OK;
}

tn_status vk_pool_alloc(vk_pool *pool, uint64_t bytes, vk_range **range)
{
    bytes = (bytes + TN_GPU_ALIGNMENT - 1) / TN_GPU_ALIGNMENT * TN_GPU_ALIGNMENT;
    vk_range *gap = find_gap(pool, bytes);
    if (gap)
        return take(gap, bytes, range);
    /* With too little memory left for a shared block, there may be enough for this request. */
    uint64_t shared = pool->host ? HOST_BLOCK_BYTES : DEVICE_BLOCK_BYTES;
    tn_status status = bytes <= shared / 2 ? add_block(pool, shared) : TN_OUT_OF_MEMORY;
    if (status == TN_OUT_OF_MEMORY)
        status = add_block(pool, bytes);
    return status == TN_OK ? take(pool->blocks->first, bytes, range) : status;
}

static void merge_with_next(vk_range *range)
{
    vk_range *next = range->next;
    range->bytes += next->bytes;
    range->next = next->next;
    if (range->next)
        range->next->previous = range;
    free(next);
}

bool vk_range_is_alone(const vk_range *range)
{
    return range->block->used == range->bytes;
}

void vk_pool_free(vk_pool *pool, vk_range *range)
{
    vk_block *block = range->block;
    if (vk_range_is_alone(range)) {
        vk_block **link = &pool->blocks;
        while (*link != block)
            link = &(*link)->next;
        *link = block->next;
        destroy_block(pool, block);
        return;
    }
    block->used -= range->bytes;
    range->used = false;
    if (range->next && !range->next->used)
        merge_with_next(range);
    if (range->previous && !range->previous->used)
        merge_with_next(range->previous);
}

void vk_pool_destroy(vk_pool *pool)
{
    while (pool->blocks) {
        vk_block *block = pool->blocks;
        pool->blocks = block->next;
        destroy_block(pool, block);
    }
}
