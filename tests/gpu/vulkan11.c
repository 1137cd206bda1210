/* A library to preload that limits every device to Vulkan 1.1, as on many phones and boards. The
 * driver and the validation layer then offer what came later only as extensions. */
#include "intercept.h"

#include <vulkan/vulkan.h>

VkResult vkCreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                          VkInstance *instance)
{
    VkApplicationInfo application = *info->pApplicationInfo;
    VkInstanceCreateInfo older = *info;
    application.apiVersion = VK_API_VERSION_1_1;
    older.pApplicationInfo = &application;
    return REAL_VULKAN(vkCreateInstance)(&older, allocator, instance);
}

void vkGetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties)
{
    REAL_VULKAN(vkGetPhysicalDeviceProperties)(device, properties);
    properties->apiVersion = VK_API_VERSION_1_1;
}
