/* Builds compute pipelines. Any thread may do so.
 *
 * A kernel's binary is the size of the SPIR-V, the SPIR-V, and the driver's own cache of that one
 * pipeline, so loading it skips both compilers. */
#include "compiler.h"
#include "context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct shader {
    const uint32_t *code;
    size_t code_bytes;
    const void *driver_data;
    size_t driver_bytes;
} shader;

/* A module's capabilities come first, and name only what its entry point reaches. */
static bool uses_subgroups(const shader *made)
{
    enum { HEADER_WORDS = 5, OP_CAPABILITY = 2 << 16 | 17 };
    enum { GROUP_NON_UNIFORM = 61, NV_MATRICES = 5357, KHR_MATRICES = 6022 };
    size_t words = made->code_bytes / sizeof *made->code;
    for (size_t at = HEADER_WORDS; at + 1 < words && made->code[at] == OP_CAPABILITY; at += 2)
        if (made->code[at + 1] == GROUP_NON_UNIFORM || made->code[at + 1] == NV_MATRICES ||
            made->code[at + 1] == KHR_MATRICES)
            return true;
    return false;
}

static VkResult create_from_module(const vk_driver *driver, uint32_t group_size, const shader *made,
                                   VkShaderModule module, VkPipelineCache cache,
                                   VkPipeline *pipeline)
{
    const vk_adapter *adapter = &driver->adapter;
    /* Where sizes vary, the compiler knows best which suits a kernel that does not depend on it. */
    bool is_free = adapter->pins_subgroups && !uses_subgroups(made);
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = is_free ? 0 : adapter->limits.subgroup_size};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .pNext = adapter->pins_subgroups && !is_free ? &subgroups : NULL,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main"},
        .layout = driver->layout,
    };
    if (subgroups.requiredSubgroupSize && group_size % subgroups.requiredSubgroupSize == 0)
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    if (adapter->features.executables.pipelineExecutableInfo)
        info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    return vkCreateComputePipelines(driver->device, cache, 1, &info, NULL, pipeline);
}

static void give_binary(VkDevice device, tn_gpu_build *build, const shader *made,
                        VkPipelineCache cache)
{
    uint64_t code_bytes = made->code_bytes;
    size_t head = sizeof code_bytes + code_bytes, driver_bytes;
    if (vkGetPipelineCacheData(device, cache, &driver_bytes, NULL) != VK_SUCCESS)
        return;
    char *binary = malloc(head + driver_bytes);
    if (!binary ||
        vkGetPipelineCacheData(device, cache, &driver_bytes, binary + head) != VK_SUCCESS) {
        free(binary);
        return;
    }
    memcpy(binary, &code_bytes, sizeof code_bytes);
    memcpy(binary + sizeof code_bytes, made->code, code_bytes);
    build->binary = binary;
    build->binary_size = head + driver_bytes;
}

static tn_status create(const vk_driver *driver, tn_gpu_build *build, const shader *made)
{
    VkDevice device = driver->device;
    VkShaderModuleCreateInfo module_info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                            .codeSize = made->code_bytes,
                                            .pCode = made->code};
    VkPipelineCacheCreateInfo cache_info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                            .initialDataSize = made->driver_bytes,
                                            .pInitialData = made->driver_data};
    VkShaderModule module = VK_NULL_HANDLE;
    VkPipelineCache cache = VK_NULL_HANDLE;
    vk_pipeline *pipeline = malloc(sizeof *pipeline);
    VkResult result = pipeline ? vkCreateShaderModule(device, &module_info, NULL, &module)
                               : VK_ERROR_OUT_OF_HOST_MEMORY;
    if (result == VK_SUCCESS)
        result = vkCreatePipelineCache(device, &cache_info, NULL, &cache);
    if (result == VK_SUCCESS)
        result =
            create_from_module(driver, build->group_size, made, module, cache, &pipeline->handle);
    if (result == VK_SUCCESS) {
        build->compiled = pipeline;
        if (build->is_cached && !build->binary)
            give_binary(device, build, made, cache);
    } else {
        free(pipeline);
        snprintf(build->problem, sizeof build->problem,
                 "the driver made no pipeline of it (Vulkan error %d)", (int)result);
    }
    vkDestroyPipelineCache(device, cache, NULL);
    vkDestroyShaderModule(device, module, NULL);
    return refusal_for(vk_status(result));
}

tn_status vk_load(void *device, tn_gpu_build *build)
{
    const uint64_t *head = build->binary;
    size_t bytes = build->binary_size;
    if (bytes <= sizeof *head || *head > bytes - sizeof *head)
        return TN_BAD_FILE;
    const void *code = head + 1;
    shader kept = {code, *head, (const char *)code + *head, bytes - sizeof *head - *head};
    return create(device, build, &kept);
}

/* Processor time, as kernels that compile side by side wait for one another. */
static int64_t thread_milliseconds(void)
{
    struct timespec used = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (int64_t)used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

tn_status vk_compile(void *device, tn_gpu_build *build)
{
    const vk_driver *driver = device;
    uint32_t *code;
    size_t bytes;
    int64_t start = thread_milliseconds();
    TN_TRY(vk_translate(&driver->adapter, build, &code, &bytes));
    tn_status status = create(driver, build, &(shader){.code = code, .code_bytes = bytes});
    free(code);
    if (status == TN_OK && driver->statistics)
        vk_write_statistics(driver, build, thread_milliseconds() - start);
    return status;
}

void vk_release(void *device, void *compiled)
{
    vk_driver *driver = device;
    vk_pipeline *pipeline = compiled;
    vkDestroyPipeline(driver->device, pipeline->handle, NULL);
    free(pipeline);
}
