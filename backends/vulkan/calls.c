/* The functions of the Vulkan loader that this plugin calls. */
#include "common/loader.h"

/* clang-format off */
#define EACH_CALL(X) \
    X(vkAllocateCommandBuffers) X(vkAllocateMemory) X(vkBeginCommandBuffer) \
    X(vkBindBufferMemory) X(vkCmdBindPipeline) X(vkCmdCopyBuffer) X(vkCmdDispatchBase) \
    X(vkCmdFillBuffer) X(vkCmdPipelineBarrier) X(vkCmdPushConstants) X(vkCmdResetQueryPool) \
    X(vkCmdWriteTimestamp) X(vkCreateBuffer) X(vkCreateCommandPool) X(vkCreateComputePipelines) \
    X(vkCreateDevice) X(vkCreateInstance) X(vkCreatePipelineCache) X(vkCreatePipelineLayout) \
    X(vkCreateQueryPool) X(vkCreateSemaphore) X(vkCreateShaderModule) X(vkDestroyBuffer) \
    X(vkDestroyCommandPool) X(vkDestroyDevice) X(vkDestroyPipeline) X(vkDestroyPipelineCache) \
    X(vkDestroyPipelineLayout) X(vkDestroyQueryPool) X(vkDestroySemaphore) \
    X(vkDestroyShaderModule) X(vkDeviceWaitIdle) X(vkEndCommandBuffer) \
    X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices) \
    X(vkFreeCommandBuffers) X(vkFreeMemory) X(vkGetBufferDeviceAddress) \
    X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) X(vkGetInstanceProcAddr) \
    X(vkGetPhysicalDeviceFeatures) X(vkGetPhysicalDeviceFeatures2) \
    X(vkGetPhysicalDeviceMemoryProperties) X(vkGetPhysicalDeviceProperties) \
    X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceQueueFamilyProperties) \
    X(vkGetPipelineCacheData) X(vkGetQueryPoolResults) X(vkGetSemaphoreCounterValue) \
    X(vkGetDeviceProcAddr) X(vkMapMemory) X(vkQueueSubmit) X(vkWaitSemaphores)
/* clang-format on */

LOADER("libvulkan.so.1", EACH_CALL);
