/* The process's Vulkan instance, and what each of its physical devices can do. */
#pragma once

#include "common/driver.h"

#include <vulkan/vulkan.h>

tn_status vk_status(VkResult result);
/* Also keeps the reason for a failure of `function`. */
tn_status vk_check(VkResult result, const char *function);

#define VK_TRY(function, ...) TN_TRY(vk_check(function(__VA_ARGS__), #function))

#define VK_MOST_EXTENSIONS 12

/* The extensions to enable, and the chain of all features. It points into itself. */
typedef struct vk_features {
    const char *extensions[VK_MOST_EXTENSIONS];
    uint32_t extension_count;
    VkPhysicalDeviceFeatures2 core;
    VkPhysicalDeviceVulkan11Features core11;
    VkPhysicalDeviceVulkan12Features core12;
    VkPhysicalDeviceVulkan13Features core13;
    /* Vulkan 1.1 has these five in place of the three above. */
    VkPhysicalDeviceBufferDeviceAddressFeatures addresses;
    VkPhysicalDeviceTimelineSemaphoreFeatures timelines;
    VkPhysicalDevice16BitStorageFeatures storage16;
    VkPhysicalDevice8BitStorageFeatures storage8;
    VkPhysicalDeviceShaderAtomicInt64Features atomics64;
    VkPhysicalDeviceShaderAtomicFloatFeaturesEXT atomics;
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR executables;
    VkPhysicalDeviceCooperativeMatrixFeaturesNV matrices_nv;
#ifdef VK_KHR_cooperative_matrix
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices_khr;
#endif
#ifdef VK_KHR_shader_bfloat16
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bfloat16;
#endif
} vk_features;

/* A physical device, as Tenon would use it. */
typedef struct vk_adapter {
    VkInstance instance;
    VkPhysicalDevice handle;
    VkExtensionProperties *offered;
    uint32_t offered_count;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceVulkan11Properties properties11;
    VkPhysicalDeviceVulkan12Properties properties12;
    VkPhysicalDeviceVulkan13Properties properties13; /* zeros before Vulkan 1.3 */
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t queue_family, timestamp_bits;
    bool pins_subgroups; /* a pipeline that uses subgroups must ask for the limits' size */
    vk_features features;
    uint32_t push_pairs; /* of 32-bit words, that its push constants hold */
    tn_gpu_limits limits;
    char heading[128];
} vk_adapter;

/* Describes an enumerated device. Free the adapter even after a failure. */
tn_status vk_adapter_init(vk_adapter *adapter, uint32_t index, tn_gpu_matrix_kind matrices);
void vk_adapter_free(vk_adapter *adapter);

bool vk_offers(const vk_adapter *adapter, const char *extension);
/* Fills in one struct of features, whose sType is set, with what the device has. */
void vk_query_features(const vk_adapter *adapter, void *features);
void vk_query_properties(const vk_adapter *adapter, void *properties); /* likewise */
/* Enables an extension, and a struct of the adapter's features as it stands. Either may be NULL. */
void vk_enable(vk_adapter *adapter, const char *extension, void *features);

/* For a device that has only Vulkan 1.1. */
void vk11_read_properties(vk_adapter *adapter);
void vk11_choose_features(vk_adapter *adapter);

/* The functions that have other names before Vulkan 1.2. */
typedef struct vk_promoted {
    PFN_vkGetBufferDeviceAddress vkGetBufferDeviceAddress;
    PFN_vkGetSemaphoreCounterValue vkGetSemaphoreCounterValue;
    PFN_vkWaitSemaphores vkWaitSemaphores;
} vk_promoted;

vk_promoted vk_find_promoted(const vk_adapter *adapter, VkDevice device);

/* Enables the best cooperative matrices up to `most`, and enters them in the limits. */
void vk_choose_matrices(vk_adapter *adapter, tn_gpu_matrix_kind most);
/* For people: which are in use, and what would unlock better ones. */
void vk_describe_matrices(const vk_adapter *adapter, char *text, size_t size);

/* Enumerated devices, in order. The instance lives as long as the process. */
tn_status vk_find_device(uint32_t index, VkInstance *instance, VkPhysicalDevice *device);
tn_device_kind vk_device_kind(VkPhysicalDevice device);
/* A family of queues that compute, or false. One without graphics is best: its barriers cost less,
 * and it does not hold up the desktop. */
bool vk_find_queue_family(VkPhysicalDevice device, uint32_t *family, uint32_t *timestamp_bits);
