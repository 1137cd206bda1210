/* Vulkan 1.1 has as extensions what 1.2 has in its core. This reads and enables them, and leaves
 * the adapter's structs as they would be under 1.2. */
#include "adapter.h"

#include <string.h>

#define STRUCTURE(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name

void vk11_read_properties(vk_adapter *adapter)
{
    VkPhysicalDeviceIDProperties identity = {.sType = STRUCTURE(ID_PROPERTIES)};
    VkPhysicalDeviceMaintenance3Properties sizes = {.sType = STRUCTURE(MAINTENANCE_3_PROPERTIES)};
    VkPhysicalDeviceDriverProperties driver = {.sType = STRUCTURE(DRIVER_PROPERTIES),
                                               .driverName = "Vulkan 1.1"};
    VkPhysicalDeviceFloatControlsProperties floats = {.sType =
                                                          STRUCTURE(FLOAT_CONTROLS_PROPERTIES)};
    vk_query_properties(adapter, &identity);
    vk_query_properties(adapter, &sizes);
    if (vk_offers(adapter, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME))
        vk_query_properties(adapter, &driver);
    if (vk_offers(adapter, VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME)) {
        vk_query_properties(adapter, &floats);
        vk_enable(adapter, VK_KHR_SHADER_FLOAT_CONTROLS_EXTENSION_NAME, NULL);
    }

    memcpy(adapter->properties11.deviceUUID, identity.deviceUUID, sizeof identity.deviceUUID);
    adapter->properties11.maxMemoryAllocationSize = sizes.maxMemoryAllocationSize;
    VkPhysicalDeviceVulkan12Properties *later = &adapter->properties12;
    later->driverID = driver.driverID;
    memcpy(later->driverName, driver.driverName, sizeof driver.driverName);
    memcpy(later->driverInfo, driver.driverInfo, sizeof driver.driverInfo);
    later->shaderSignedZeroInfNanPreserveFloat32 = floats.shaderSignedZeroInfNanPreserveFloat32;
}

/* Enables all that the device has of one struct of features. Vulkan 1.1's own need no extension. */
static void take(vk_adapter *adapter, const char *extension, VkStructureType type, void *features)
{
    if (extension && !vk_offers(adapter, extension))
        return;
    memcpy(features, &type, sizeof type);
    vk_query_features(adapter, features);
    vk_enable(adapter, extension, features);
}

void vk11_choose_features(vk_adapter *adapter)
{
    vk_features *all = &adapter->features;
    take(adapter, VK_KHR_BUFFER_DEVICE_ADDRESS_EXTENSION_NAME,
         STRUCTURE(BUFFER_DEVICE_ADDRESS_FEATURES), &all->addresses);
    all->addresses.bufferDeviceAddressCaptureReplay = VK_FALSE;
    all->addresses.bufferDeviceAddressMultiDevice = VK_FALSE;
    take(adapter, VK_KHR_TIMELINE_SEMAPHORE_EXTENSION_NAME, STRUCTURE(TIMELINE_SEMAPHORE_FEATURES),
         &all->timelines);
    take(adapter, NULL, STRUCTURE(16BIT_STORAGE_FEATURES), &all->storage16);
    take(adapter, VK_KHR_8BIT_STORAGE_EXTENSION_NAME, STRUCTURE(8BIT_STORAGE_FEATURES),
         &all->storage8);
    take(adapter, VK_KHR_SHADER_ATOMIC_INT64_EXTENSION_NAME,
         STRUCTURE(SHADER_ATOMIC_INT64_FEATURES), &all->atomics64);

    all->core11.storageBuffer16BitAccess = all->storage16.storageBuffer16BitAccess;
    all->core12.storageBuffer8BitAccess = all->storage8.storageBuffer8BitAccess;
    all->core12.shaderBufferInt64Atomics = all->atomics64.shaderBufferInt64Atomics;
}

vk_promoted vk_find_promoted(const vk_adapter *adapter, VkDevice device)
{
    if (adapter->properties.apiVersion >= VK_API_VERSION_1_2)
        return (vk_promoted){vkGetBufferDeviceAddress, vkGetSemaphoreCounterValue,
                             vkWaitSemaphores};
#define FROM_EXTENSION(name) (PFN_##name) vkGetDeviceProcAddr(device, #name "KHR")
    return (vk_promoted){FROM_EXTENSION(vkGetBufferDeviceAddress),
                         FROM_EXTENSION(vkGetSemaphoreCounterValue),
                         FROM_EXTENSION(vkWaitSemaphores)};
}
