/* Opens and closes a Vulkan device. */
#include "context.h"

#include <inttypes.h>
#include <shaderc/shaderc.h>
#include <stdlib.h>
#include <string.h>

static tn_status create_device(vk_driver *driver)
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

static tn_status create_layout(vk_driver *driver)
{
    VkPushConstantRange range = {.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
                                 .size = driver->adapter.push_pairs * sizeof(VkDeviceAddress)};
    VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                       .pushConstantRangeCount = 1,
                                       .pPushConstantRanges = &range};
    VK_TRY(vkCreatePipelineLayout, driver->device, &info, NULL, &driver->layout);
    return TN_OK;
}

/* Vulkan fills only whole words, so zeroing copies from this one. */
static tn_status create_zeros(vk_driver *driver)
{
    TN_TRY(vk_pool_alloc(&driver->device_pool, sizeof(uint32_t), &driver->zeros));
    return vk_zero(driver, (tn_gpu_address){driver->zeros, 0}, driver->zeros->bytes);
}

static void write_identity(vk_driver *driver)
{
    const VkPhysicalDeviceProperties *properties = &driver->adapter.properties;
    uint64_t halves[2];
    memcpy(halves, properties->pipelineCacheUUID, sizeof halves);
    unsigned version, revision;
    shaderc_get_spv_version(&version, &revision);
    snprintf(driver->identity, sizeof driver->identity,
             "%x %x %x %" PRIx64 " %" PRIx64 " %x %x " SHADERC_VERSION, properties->apiVersion,
             properties->driverVersion, properties->deviceID, halves[0], halves[1], version,
             revision);
}

tn_status vk_open(uint32_t index, const tn_gpu_request *request, tn_gpu_limits *limits,
                  void **device)
{
    vk_driver *driver = *device = calloc(1, sizeof *driver);
    if (!driver)
        return no_host_memory();
    vk_adapter *adapter = &driver->adapter;
    TN_TRY(vk_adapter_init(adapter, index, request->matrices));
    if (request->option_count > 0)
        TN_TRY(vk_open_statistics(driver, request->options[request->option_count - 1].value));
    TN_TRY(create_device(driver));
    TN_TRY(create_layout(driver));
    vk_promoted calls = vk_find_promoted(adapter, driver->device);
    TN_TRY(vk_queue_open(&driver->queue, driver->device, calls, adapter->queue_family));
    driver->device_pool =
        (vk_pool){.device = driver->device, .calls = calls, .properties = &adapter->memory};
    driver->host_pool = driver->device_pool;
    driver->host_pool.host = true;

    /* These two also keep a block of each pool, so a short-lived tensor costs no allocation. */
    TN_TRY(create_zeros(driver));
    TN_TRY(vk_pool_alloc(&driver->host_pool, VK_TABLE_BYTES * VK_BATCHES * VK_BATCH_COMMANDS,
                         &driver->tables));

    *limits = adapter->limits;
    write_identity(driver);
    limits->identity = driver->identity;
    return TN_OK;
}

void vk_close(void *device)
{
    vk_driver *driver = device;
    if (driver->device) {
        vkDeviceWaitIdle(driver->device);
        vk_queue_close(&driver->queue);
        vk_pool_destroy(&driver->device_pool);
        vk_pool_destroy(&driver->host_pool);
        vkDestroyPipelineLayout(driver->device, driver->layout, NULL);
        vkDestroyDevice(driver->device, NULL);
    }
    if (driver->statistics)
        fclose(driver->statistics);
    vk_adapter_free(&driver->adapter);
    free(driver);
}
