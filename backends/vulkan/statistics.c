/* The option statistics=FILE: what the driver's compiler made of each kernel, a line for each. */
#include "context.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum { MOST_STATISTICS = 64 };

tn_status vk_open_statistics(vk_driver *driver, const char *path)
{
    vk_adapter *adapter = &driver->adapter;
    driver->statistics = fopen(path, "ae");
    if (!driver->statistics)
        return plugin_host->fail(TN_BAD_ARGUMENT, "statistics=%s: %s", path, strerror(errno));
    if (!vk_offers(adapter, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME))
        return TN_OK;
    adapter->features.executables = (VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR){
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
        .pipelineExecutableInfo = VK_TRUE};
    vk_enable(adapter, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME,
              &adapter->features.executables);
    return TN_OK;
}

/* Each driver has counts of its own. Fractions and flags are left out. */
static void write_counts(const vk_driver *driver, VkPipeline pipeline)
{
    PFN_vkGetPipelineExecutableStatisticsKHR list =
        (PFN_vkGetPipelineExecutableStatisticsKHR)vkGetDeviceProcAddr(
            driver->device, "vkGetPipelineExecutableStatisticsKHR");
    VkPipelineExecutableInfoKHR executable = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, .pipeline = pipeline};
    VkPipelineExecutableStatisticKHR all[MOST_STATISTICS] = {0};
    uint32_t count = MOST_STATISTICS;
    for (uint32_t i = 0; i < count; i++)
        all[i].sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR;
    if (!list || list(driver->device, &executable, &count, all) < VK_SUCCESS)
        return;
    for (uint32_t i = 0; i < count; i++)
        if (all[i].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR ||
            all[i].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_INT64_KHR)
            fprintf(driver->statistics, "\t%s=%" PRId64, all[i].name, all[i].value.i64);
}

void vk_write_statistics(const vk_driver *driver, const tn_gpu_build *build, int64_t milliseconds)
{
    FILE *file = driver->statistics;
    flockfile(file);
    fprintf(file, "%s\tThreads=%u\tShared bytes=%u\tMilliseconds=%" PRId64, build->entry,
            build->group_size, build->shared_bytes, milliseconds);
    if (driver->adapter.features.executables.pipelineExecutableInfo)
        write_counts(driver, ((const vk_pipeline *)build->compiled)->handle);
    fputc('\n', file);
    fflush(file);
    funlockfile(file);
}
