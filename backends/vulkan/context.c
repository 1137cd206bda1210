/* Opens and closes a Vulkan device. */
#include "context.h"
#include "compiler.h"

#include <stdlib.h>

static tn_status create_device(gpu_driver *driver)
{
    const vk_features *features = &driver->adapter.features;
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = driver->adapter.queue_family,
                                     .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &features->core,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = features->extension_count,
                               .ppEnabledExtensionNames = features->extensions};
    VkDevice device;
    VK_TRY(vkCreateDevice, driver->adapter.handle, &info, NULL, &device);
    driver->device = device;
    return TN_OK;
}

static tn_status create_layout(gpu_driver *driver)
{
    VkPushConstantRange range = {.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
                                 .size = driver->adapter.limits.target.push_pairs *
                                         sizeof(VkDeviceAddress)};
    VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .pushConstantRangeCount = 1,
                                       .pPushConstantRanges = &range};
    VK_TRY(vkCreatePipelineLayout, driver->device, &info, NULL, &driver->layout);
    return TN_OK;
}

tn_status gpu_driver_open(uint32_t index, gpu_matrix_kind matrices, gpu_limits *limits,
                          gpu_hash *identity, gpu_driver **result)
{
    gpu_driver *driver = *result = calloc(1, sizeof *driver);
    if (!driver)
        return gpu_no_host_memory();
    vk_adapter *adapter = &driver->adapter;
    GPU_TRY(vk_adapter_init(adapter, index, matrices));
    GPU_TRY(create_device(driver));
    GPU_TRY(create_layout(driver));
    GPU_TRY(vk_queue_open(&driver->queue, driver->device, adapter->queue_family));
    driver->device_pool = (vk_pool){.device = driver->device, .properties = &adapter->memory};
    driver->host_pool = driver->device_pool;
    driver->host_pool.host = true;

    /* These two also keep a block of each pool, so a short-lived tensor costs no allocation. */
    void *zeros;
    GPU_TRY(gpu_driver_alloc(driver, sizeof(uint32_t), &zeros));
    driver->zeros = zeros;
    GPU_TRY(vk_pool_alloc(&driver->host_pool, VK_TABLE_BYTES * VK_BATCHES * VK_BATCH_COMMANDS,
                          &driver->tables));

    *limits = adapter->limits;
    *identity = vk_compiler_identity(
        gpu_hash_bytes((gpu_hash){adapter->properties.driverVersion, adapter->properties.deviceID},
                       adapter->properties.pipelineCacheUUID, VK_UUID_SIZE));
    return TN_OK;
}

void gpu_driver_close(gpu_driver *driver)
{
    if (driver->device) {
        vkDeviceWaitIdle(driver->device);
        vk_queue_close(&driver->queue);
        vk_pool_destroy(&driver->device_pool);
        vk_pool_destroy(&driver->host_pool);
        vkDestroyPipelineLayout(driver->device, driver->layout, NULL);
        vkDestroyDevice(driver->device, NULL);
    }
    vk_adapter_free(&driver->adapter);
    free(driver);
}
