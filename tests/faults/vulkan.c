/* Stands between the Vulkan plugin and its loader, to fail each call that can and to count objects.
 * What finds the devices, once for the process, is left out. */
#include "gpu/intercept.h"
#include "turns.h"

#include <vulkan/vulkan.h>

static VkDevice open_device;

static VkResult fault(const char *function)
{
    if (!fault_strikes(FAULT_DRIVER_LOSS, function))
        return fault_strikes(FAULT_DRIVER_CALL, function) ? VK_ERROR_OUT_OF_HOST_MEMORY
                                                          : VK_SUCCESS;
    if (open_device)
        REAL_VULKAN(vkDeviceWaitIdle)(open_device); /* nothing runs on a device that is lost */
    return VK_ERROR_DEVICE_LOST;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `arguments` brings its own. */
/* `made` is how many objects a call makes. */
#define FALLIBLE(function, made, parameters, arguments)                                            \
    VkResult function parameters                                                                   \
    {                                                                                              \
        VkResult result = fault(#function);                                                        \
        result = result ? result : REAL_VULKAN(function) arguments;                                \
        live_driver_objects += result == VK_SUCCESS ? (made) : 0;                                  \
        return result;                                                                             \
    }

/* NOLINTEND(bugprone-macro-parentheses) */

#define DESTROYER(function, type)                                                                  \
    void function(VkDevice device, type object, const VkAllocationCallbacks *allocator)            \
    {                                                                                              \
        live_driver_objects -= object != VK_NULL_HANDLE;                                           \
        REAL_VULKAN(function)(device, object, allocator);                                          \
    }

#define OBJECT(name)                                                                               \
    FALLIBLE(vkCreate##name, 1,                                                                    \
             (VkDevice device, const Vk##name##CreateInfo *info,                                   \
              const VkAllocationCallbacks *allocator, Vk##name *object),                           \
             (device, info, allocator, object))                                                    \
    DESTROYER(vkDestroy##name, Vk##name)

/* clang-format off */
OBJECT(Buffer)
OBJECT(CommandPool)
OBJECT(PipelineCache)
OBJECT(PipelineLayout)
OBJECT(QueryPool)
OBJECT(Semaphore)
OBJECT(ShaderModule)
DESTROYER(vkDestroyPipeline, VkPipeline)
DESTROYER(vkFreeMemory, VkDeviceMemory)
FALLIBLE(vkCreateComputePipelines, count,
         (VkDevice device, VkPipelineCache cache, uint32_t count,
          const VkComputePipelineCreateInfo *infos, const VkAllocationCallbacks *allocator,
          VkPipeline *pipelines),
         (device, cache, count, infos, allocator, pipelines))
FALLIBLE(vkAllocateMemory, 1,
         (VkDevice device, const VkMemoryAllocateInfo *info,
          const VkAllocationCallbacks *allocator, VkDeviceMemory *memory),
         (device, info, allocator, memory))
FALLIBLE(vkAllocateCommandBuffers, 0,
         (VkDevice device, const VkCommandBufferAllocateInfo *info, VkCommandBuffer *commands),
         (device, info, commands))
FALLIBLE(vkBindBufferMemory, 0,
         (VkDevice device, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize offset),
         (device, buffer, memory, offset))
FALLIBLE(vkMapMemory, 0,
         (VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
          VkMemoryMapFlags flags, void **address),
         (device, memory, offset, size, flags, address))
FALLIBLE(vkBeginCommandBuffer, 0,
         (VkCommandBuffer commands, const VkCommandBufferBeginInfo *info), (commands, info))
FALLIBLE(vkEndCommandBuffer, 0, (VkCommandBuffer commands), (commands))
FALLIBLE(vkQueueSubmit, 0,
         (VkQueue queue, uint32_t count, const VkSubmitInfo *submits, VkFence fence),
         (queue, count, submits, fence))
FALLIBLE(vkWaitSemaphores, 0,
         (VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout),
         (device, info, timeout))
FALLIBLE(vkGetSemaphoreCounterValue, 0,
         (VkDevice device, VkSemaphore semaphore, uint64_t *value), (device, semaphore, value))
FALLIBLE(vkGetPipelineCacheData, 0,
         (VkDevice device, VkPipelineCache cache, size_t *size, void *data),
         (device, cache, size, data))
FALLIBLE(vkGetQueryPoolResults, 0,
         (VkDevice device, VkQueryPool pool, uint32_t first, uint32_t count, size_t size,
          void *data, VkDeviceSize stride, VkQueryResultFlags flags),
         (device, pool, first, count, size, data, stride, flags))
FALLIBLE(vkEnumerateDeviceExtensionProperties, 0,
         (VkPhysicalDevice device, const char *layer, uint32_t *count,
          VkExtensionProperties *extensions),
         (device, layer, count, extensions))
/* clang-format on */

VkResult vkCreateDevice(VkPhysicalDevice adapter, const VkDeviceCreateInfo *info,
                        const VkAllocationCallbacks *allocator, VkDevice *device)
{
    VkResult result = fault("vkCreateDevice");
    result = result ? result : REAL_VULKAN(vkCreateDevice)(adapter, info, allocator, device);
    open_device = result ? VK_NULL_HANDLE : *device;
    live_driver_objects += !result;
    return result;
}

void vkDestroyDevice(VkDevice device, const VkAllocationCallbacks *allocator)
{
    open_device = VK_NULL_HANDLE;
    live_driver_objects--;
    REAL_VULKAN(vkDestroyDevice)(device, allocator);
}
