/* Reads a physical device's limits, chooses the features to enable, and describes it. */
#include "common/loader.h"
#include "context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool vk_offers(const vk_adapter *adapter, const char *extension)
{
    for (uint32_t i = 0; i < adapter->offered_count; i++)
        if (strcmp(adapter->offered[i].extensionName, extension) == 0)
            return true;
    return false;
}

void vk_query_features(const vk_adapter *adapter, void *features)
{
    VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                     .pNext = features};
    vkGetPhysicalDeviceFeatures2(adapter->handle, &all);
}

void vk_query_properties(const vk_adapter *adapter, void *properties)
{
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = properties};
    vkGetPhysicalDeviceProperties2(adapter->handle, &all);
}

void vk_enable(vk_adapter *adapter, const char *extension, void *features)
{
    vk_features *enabled = &adapter->features;
    if (extension)
        enabled->extensions[enabled->extension_count++] = extension;
    if (!features)
        return;
    memcpy((char *)features + offsetof(VkBaseOutStructure, pNext), &enabled->core.pNext,
           sizeof enabled->core.pNext);
    enabled->core.pNext = features;
}

static bool has_vulkan12(const vk_adapter *adapter)
{
    return adapter->properties.apiVersion >= VK_API_VERSION_1_2;
}

static bool has_vulkan13(const vk_adapter *adapter)
{
    return adapter->properties.apiVersion >= VK_API_VERSION_1_3;
}

static tn_status read_properties(vk_adapter *adapter)
{
    VkPhysicalDevice handle = adapter->handle;
    uint32_t count;
    VK_TRY(vkEnumerateDeviceExtensionProperties, handle, NULL, &count, NULL);
    adapter->offered = calloc(count + 1, sizeof *adapter->offered);
    if (!adapter->offered)
        return no_host_memory();
    VK_TRY(vkEnumerateDeviceExtensionProperties, handle, NULL, &count, adapter->offered);
    adapter->offered_count = count;
    vkGetPhysicalDeviceProperties(handle, &adapter->properties);
    vkGetPhysicalDeviceMemoryProperties(handle, &adapter->memory);
    vk_find_queue_family(handle, &adapter->queue_family, &adapter->timestamp_bits);
    if (!has_vulkan12(adapter)) {
        vk11_read_properties(adapter);
        return TN_OK;
    }
    adapter->properties11.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES;
    adapter->properties12.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES;
    adapter->properties13.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES;
    vk_query_properties(adapter, &adapter->properties11);
    vk_query_properties(adapter, &adapter->properties12);
    if (has_vulkan13(adapter))
        vk_query_properties(adapter, &adapter->properties13);
    return TN_OK;
}

/* Only what kernels use is enabled: robust buffer access, for one, would slow them. */
static void choose_core_features(vk_adapter *adapter)
{
    VkPhysicalDeviceFeatures core;
    vkGetPhysicalDeviceFeatures(adapter->handle, &core);
    vk_features *enabled = &adapter->features;
    enabled->core = (VkPhysicalDeviceFeatures2){
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
        .features = {.shaderInt16 = core.shaderInt16,
                     .shaderInt64 = core.shaderInt64,
                     .shaderFloat64 = core.shaderFloat64},
    };
    if (!has_vulkan12(adapter)) {
        vk11_choose_features(adapter);
        return;
    }

    VkPhysicalDeviceVulkan11Features core11 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
    VkPhysicalDeviceVulkan12Features core12 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    vk_query_features(adapter, &core11);
    vk_query_features(adapter, &core12);
    enabled->core11 = (VkPhysicalDeviceVulkan11Features){
        .sType = core11.sType, .storageBuffer16BitAccess = core11.storageBuffer16BitAccess};
    enabled->core12 = (VkPhysicalDeviceVulkan12Features){
        .sType = core12.sType,
        .bufferDeviceAddress = VK_TRUE,
        .timelineSemaphore = VK_TRUE,
        .storageBuffer8BitAccess = core12.storageBuffer8BitAccess,
        .shaderBufferInt64Atomics = core12.shaderBufferInt64Atomics,
        .shaderFloat16 = core12.shaderFloat16,
        .shaderInt8 = core12.shaderInt8,
        .scalarBlockLayout = core12.scalarBlockLayout,
        .shaderSubgroupExtendedTypes = core12.shaderSubgroupExtendedTypes,
        .vulkanMemoryModel = core12.vulkanMemoryModel,
        .vulkanMemoryModelDeviceScope = core12.vulkanMemoryModelDeviceScope,
    };
    vk_enable(adapter, NULL, &enabled->core11);
    vk_enable(adapter, NULL, &enabled->core12);
    if (!has_vulkan13(adapter))
        return;
    /* Every Vulkan 1.3 device has these three features. */
    enabled->core13 = (VkPhysicalDeviceVulkan13Features){
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
        .subgroupSizeControl = VK_TRUE,
        .computeFullSubgroups = VK_TRUE,
        .maintenance4 = VK_TRUE,
    };
    vk_enable(adapter, NULL, &enabled->core13);
}

static bool choose_float_atomics(vk_adapter *adapter)
{
    VkPhysicalDeviceShaderAtomicFloatFeaturesEXT *atomics = &adapter->features.atomics;
    if (!vk_offers(adapter, VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME))
        return false;
    atomics->sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_ATOMIC_FLOAT_FEATURES_EXT;
    vk_query_features(adapter, atomics);
    vk_enable(adapter, VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, atomics);
    return atomics->shaderBufferFloat32AtomicAdd;
}

/* Before Vulkan 1.3 a driver may run a pipeline with other subgroups than it reports. */
static uint32_t choose_subgroup_size(vk_adapter *adapter)
{
    const VkSubgroupFeatureFlags needed =
        VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    const VkPhysicalDeviceVulkan13Properties *sizes = &adapter->properties13;
    if (!has_vulkan13(adapter) ||
        (adapter->properties11.subgroupSupportedOperations & needed) != needed ||
        !adapter->features.core12.shaderSubgroupExtendedTypes)
        return 0;
    if (sizes->minSubgroupSize == sizes->maxSubgroupSize)
        return sizes->maxSubgroupSize;
    if (!(sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT))
        return 0;
    adapter->pins_subgroups = true;
    /* Intel's threads share their subgroup's registers, so the narrowest leaves each the most. */
    return adapter->properties.vendorID == TN_GPU_VENDOR_INTEL ? sizes->minSubgroupSize
                                                               : adapter->properties11.subgroupSize;
}

static uint32_t count_compute_units(const vk_adapter *adapter)
{
    if (vk_offers(adapter, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
        VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {
            .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
        vk_query_properties(adapter, &nvidia);
        return nvidia.shaderSMCount;
    }
    if (vk_offers(adapter, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) {
        VkPhysicalDeviceShaderCoreProperties2AMD amd = {
            .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
        vk_query_properties(adapter, &amd);
        return amd.activeComputeUnitCount;
    }
    tn_device_kind kind = vk_device_kind(adapter->handle);
    return kind == TN_DEVICE_DISCRETE ? 32 : kind == TN_DEVICE_INTEGRATED ? 8 : 4;
}

static uint64_t local_memory(const VkPhysicalDeviceMemoryProperties *memory)
{
    for (uint32_t i = 0; i < memory->memoryTypeCount; i++)
        if (memory->memoryTypes[i].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT)
            return memory->memoryHeaps[memory->memoryTypes[i].heapIndex].size;
    return 0;
}

/* Vulkan promises neither that fma rounds once nor that a conversion to f16 rounds to nearest, and
 * cannot be asked. NVIDIA's GPUs do both; AMD's lack the first before RDNA 2, and the second. */
static void write_heading(vk_adapter *adapter)
{
    snprintf(adapter->heading, sizeof adapter->heading, "#version 460\n#define KEEPS_SPECIALS %d%s",
             adapter->properties12.shaderSignedZeroInfNanPreserveFloat32 != 0,
             adapter->properties.vendorID == TN_GPU_VENDOR_NVIDIA
                 ? ""
                 : "\n#define FMA_MAY_ROUND_TWICE\n#define F16_MAY_TRUNCATE");
}

static void read_limits(vk_adapter *adapter)
{
    const VkPhysicalDeviceLimits *limits = &adapter->properties.limits;
    const vk_features *features = &adapter->features;
    bool lavapipe = adapter->properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
    adapter->push_pairs =
        (uint32_t)lesser(limits->maxPushConstantsSize / sizeof(uint64_t), TN_GPU_MAX_BUFFERS);
    tn_gpu_limits *target = &adapter->limits;
    *target = (tn_gpu_limits){
        .size = sizeof *target,
        .compute_units = count_compute_units(adapter),
        .max_group_size = (uint32_t)lesser(limits->maxComputeWorkGroupSize[0],
                                           limits->maxComputeWorkGroupInvocations),
        .shared_bytes = limits->maxComputeSharedMemorySize,
        .max_loop_iterations = lavapipe ? LLVMPIPE_LOOP_ITERATIONS : 0,
        .has_8bit_storage = features->core12.storageBuffer8BitAccess,
        .has_16bit_storage = features->core11.storageBuffer16BitAccess,
        .has_i64 = features->core.features.shaderInt64,
        .has_f64 = features->core.features.shaderFloat64,
        .has_i64_atomics = features->core12.shaderBufferInt64Atomics,
        .heading = adapter->heading,
        .vendor = adapter->properties.vendorID,
    };
    write_heading(adapter);
    memcpy(target->max_group_count, limits->maxComputeWorkGroupCount,
           sizeof target->max_group_count);
    target->has_f32_atomic_add = choose_float_atomics(adapter);
    target->subgroup_size = choose_subgroup_size(adapter);
    if (adapter->pins_subgroups)
        target->max_group_size = (uint32_t)lesser(
            target->max_group_size,
            (uint64_t)target->subgroup_size * adapter->properties13.maxComputeWorkgroupSubgroups);

    adapter->limits.memory = local_memory(&adapter->memory);
    uint64_t largest =
        lesser(adapter->limits.memory, adapter->properties11.maxMemoryAllocationSize);
    if (has_vulkan13(adapter))
        largest = lesser(largest, adapter->properties13.maxBufferSize);
    adapter->limits.max_allocation = largest;
}

tn_status vk_adapter_init(vk_adapter *adapter, uint32_t index, tn_gpu_matrix_kind matrices)
{
    *adapter = (vk_adapter){0};
    TN_TRY(vk_find_device(index, &adapter->instance, &adapter->handle));
    TN_TRY(read_properties(adapter));
    choose_core_features(adapter);
    read_limits(adapter);
    vk_choose_matrices(adapter, matrices);
    return TN_OK;
}

void vk_adapter_free(vk_adapter *adapter)
{
    free(adapter->offered);
}

static void describe(const vk_adapter *adapter, tn_device_info *info)
{
    const tn_gpu_limits *target = &adapter->limits;
    info->kind = vk_device_kind(adapter->handle);
    info->memory = adapter->limits.memory;
    info->preference = 1; /* over OpenCL, for its recordings and cooperative matrices */
    if (info->kind != TN_DEVICE_SOFTWARE)
        memcpy(info->uuid, adapter->properties11.deviceUUID, sizeof info->uuid);
    snprintf(info->name, sizeof info->name, "%.127s", adapter->properties.deviceName);
    snprintf(info->driver, sizeof info->driver, "%.40s %.86s", adapter->properties12.driverName,
             adapter->properties12.driverInfo);
    char subgroups[32] = "", matrices[192];
    if (target->subgroup_size)
        snprintf(subgroups, sizeof subgroups, "subgroups of %u, ", target->subgroup_size);
    vk_describe_matrices(adapter, matrices, sizeof matrices);
    snprintf(info->fast_paths, sizeof info->fast_paths, "%s%s%s", subgroups,
             target->has_f32_atomic_add ? "float atomics, " : "", matrices);
}

tn_status vk_enumerate(uint32_t index, tn_device_info *info)
{
    TN_TRY(loader_open());
    vk_adapter adapter;
    tn_status status = vk_adapter_init(&adapter, index, TN_GPU_MATRICES_KHR);
    if (status == TN_OK)
        describe(&adapter, info);
    vk_adapter_free(&adapter);
    return status;
}
