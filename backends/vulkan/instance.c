/* The Vulkan instance and its usable devices, found once and kept: some drivers crash when they are
 * unloaded. Also what Vulkan's results mean. */
#include "adapter.h"

#include <pthread.h>
#include <stdio.h>

enum { MOST_DEVICES = 32, MOST_QUEUE_FAMILIES = 16 };

static struct {
    VkInstance instance;
    VkPhysicalDevice devices[MOST_DEVICES];
    uint32_t count;
    char problem[384]; /* why there may be none */
} found;

tn_status vk_status(VkResult result)
{
    switch (result) {
    case VK_SUCCESS:
        return TN_OK;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
    case VK_ERROR_MEMORY_MAP_FAILED:
        return TN_OUT_OF_MEMORY;
    case VK_ERROR_DEVICE_LOST:
        return TN_DEVICE_LOST;
    default:
        return TN_LAUNCH_FAILED;
    }
}

tn_status vk_check(VkResult result, const char *function)
{
    return check_call(vk_status(result), function, (int)result);
}

tn_device_kind vk_device_kind(VkPhysicalDevice device)
{
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(device, &properties);
    switch (properties.deviceType) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU:
        return TN_DEVICE_DISCRETE;
    case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU:
    case VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU:
        return TN_DEVICE_INTEGRATED;
    default:
        return TN_DEVICE_SOFTWARE;
    }
}

bool vk_find_queue_family(VkPhysicalDevice device, uint32_t *family, uint32_t *timestamp_bits)
{
    VkQueueFamilyProperties families[MOST_QUEUE_FAMILIES];
    uint32_t count = MOST_QUEUE_FAMILIES;
    vkGetPhysicalDeviceQueueFamilyProperties(device, &count, families);
    bool any = false;
    for (uint32_t i = 0; i < count; i++) {
        VkQueueFlags flags = families[i].queueFlags;
        if (!(flags & VK_QUEUE_COMPUTE_BIT))
            continue;
        any = true;
        *family = i;
        *timestamp_bits = families[i].timestampValidBits;
        if (!(flags & VK_QUEUE_GRAPHICS_BIT))
            break;
    }
    return any;
}

/* What the device lacks of the things that every kernel needs, or NULL. */
static const char *missing_requirement(VkPhysicalDevice device, uint32_t version)
{
    if (version < VK_API_VERSION_1_1)
        return "Vulkan 1.1";
    /* A driver passes over the struct of an extension that it lacks. */
    VkPhysicalDeviceTimelineSemaphoreFeatures timelines = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES};
    VkPhysicalDeviceBufferDeviceAddressFeatures addresses = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES,
        .pNext = &timelines};
    VkPhysicalDeviceFeatures2 core = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                      .pNext = &addresses};
    vkGetPhysicalDeviceFeatures2(device, &core);
    if (!addresses.bufferDeviceAddress)
        return "buffer device addresses";
    if (!timelines.timelineSemaphore)
        return "timeline semaphores";
    uint32_t family, timestamp_bits;
    return vk_find_queue_family(device, &family, &timestamp_bits) ? NULL : "a compute queue";
}

static void consider(VkPhysicalDevice device)
{
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(device, &properties);
    const char *missing = missing_requirement(device, properties.apiVersion);
    if (!missing) {
        found.devices[found.count++] = device;
        return;
    }
    snprintf(found.problem, sizeof found.problem, "%s lacks %s", properties.deviceName, missing);
    plugin_host->log(TN_LOG_WARNING, "vulkan: %s", found.problem);
}

static void find_devices(void)
{
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .pEngineName = "Tenon",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    VkResult result = vkCreateInstance(&info, NULL, &found.instance);
    if (result != VK_SUCCESS) {
        snprintf(found.problem, sizeof found.problem, "%s (vkCreateInstance gave %d)",
                 result == VK_ERROR_INCOMPATIBLE_DRIVER ? "no Vulkan driver is installed"
                                                        : "Vulkan did not start",
                 (int)result);
        return;
    }
    snprintf(found.problem, sizeof found.problem, "no Vulkan driver has a device");
    VkPhysicalDevice devices[MOST_DEVICES];
    uint32_t count = MOST_DEVICES;
    if (vkEnumeratePhysicalDevices(found.instance, &count, devices) < VK_SUCCESS)
        return;
    for (int kind = TN_DEVICE_DISCRETE; kind >= TN_DEVICE_SOFTWARE; kind--)
        for (uint32_t i = 0; i < count; i++)
            if ((int)vk_device_kind(devices[i]) == kind)
                consider(devices[i]);
}

tn_status vk_find_device(uint32_t index, VkInstance *instance, VkPhysicalDevice *device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_devices);
    if (found.count == 0)
        return plugin_host->fail(TN_NOT_FOUND, "%s", found.problem);
    if (index >= found.count)
        return plugin_host->fail(TN_NOT_FOUND, "the last Vulkan device is number %u",
                                 found.count - 1);
    *instance = found.instance;
    *device = found.devices[index];
    return TN_OK;
}
