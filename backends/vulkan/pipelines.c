/* Builds compute pipelines, on as many threads as the process may run at once.
 *
 * An entry of the kernel cache is the size of the SPIR-V, the SPIR-V, and the driver's own cache of
 * that one pipeline, so a hit skips both compilers. */
#include "base/parallel.h"
#include "compiler.h"
#include "context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct build_job {
    const gpu_driver *driver;
    const char *prelude;
    const gpu_cache *cache;
    gpu_build *builds;
} build_job;

typedef struct shader {
    const uint32_t *code;
    size_t code_bytes;
    const void *driver_data;
    size_t driver_bytes;
} shader;

static VkResult create_from_module(const gpu_driver *driver, uint32_t group_size,
                                   VkShaderModule module, VkPipelineCache cache,
                                   VkPipeline *pipeline)
{
    const vk_adapter *adapter = &driver->adapter;
    VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = adapter->limits.target.subgroup_size};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .pNext = adapter->pins_subgroups ? &subgroups : NULL,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main"},
        .layout = driver->layout,
    };
    if (subgroups.requiredSubgroupSize && group_size % subgroups.requiredSubgroupSize == 0)
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    return vkCreateComputePipelines(driver->device, cache, 1, &info, NULL, pipeline);
}

static void store_in_cache(const build_job *job, gpu_hash key, const shader *made,
                           VkPipelineCache cache)
{
    VkDevice device = job->driver->device;
    uint64_t code_bytes = made->code_bytes;
    size_t head = sizeof code_bytes + code_bytes, driver_bytes;
    if (!job->cache->folder ||
        vkGetPipelineCacheData(device, cache, &driver_bytes, NULL) != VK_SUCCESS)
        return;
    char *entry = malloc(head + driver_bytes);
    if (entry && vkGetPipelineCacheData(device, cache, &driver_bytes, entry + head) == VK_SUCCESS) {
        memcpy(entry, &code_bytes, sizeof code_bytes);
        memcpy(entry + sizeof code_bytes, made->code, code_bytes);
        gpu_cache_store(job->cache, key, entry, head + driver_bytes);
    }
    free(entry);
}

/* A shader that did not come from the kernel cache goes into it. */
static void create(const build_job *job, gpu_build *build, gpu_hash key, const shader *made)
{
    VkDevice device = job->driver->device;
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
            create_from_module(job->driver, build->group_size, module, cache, &pipeline->handle);
    if (result == VK_SUCCESS) {
        build->compiled = pipeline;
        if (!made->driver_data)
            store_in_cache(job, key, made, cache);
    } else {
        free(pipeline);
        build->status = vk_status(result) == TN_LAUNCH_FAILED ? TN_UNSUPPORTED : vk_status(result);
        snprintf(build->problem, sizeof build->problem,
                 "the driver made no pipeline of it (Vulkan error %d)", (int)result);
    }
    vkDestroyPipelineCache(device, cache, NULL);
    vkDestroyShaderModule(device, module, NULL);
}

static void create_from_cache(const build_job *job, gpu_build *build, gpu_hash key)
{
    size_t bytes;
    uint64_t *entry = gpu_cache_load(job->cache, key, &bytes);
    if (entry && bytes > sizeof *entry && entry[0] <= bytes - sizeof *entry) {
        const void *code = entry + 1;
        shader kept = {code, entry[0], (const char *)code + entry[0],
                       bytes - sizeof *entry - entry[0]};
        create(job, build, key, &kept);
    }
    free(entry);
}

static void build_one(void *context, size_t index)
{
    const build_job *job = context;
    gpu_build *build = &job->builds[index];
    gpu_hash key = gpu_hash_text((gpu_hash){0}, build->source);
    create_from_cache(job, build, key);
    if (build->compiled)
        return;
    size_t bytes;
    uint32_t *code = vk_compile(&job->driver->adapter, job->prelude, build, &bytes);
    if (code)
        create(job, build, key, &(shader){.code = code, .code_bytes = bytes});
    free(code);
}

void gpu_driver_build(gpu_driver *driver, const char *prelude, const gpu_cache *cache,
                      gpu_build *builds, size_t count)
{
    in_parallel(build_one, &(build_job){driver, prelude, cache, builds}, count);
}

void gpu_driver_release(gpu_driver *driver, void *compiled)
{
    vk_pipeline *pipeline = compiled;
    vkDestroyPipeline(driver->device, pipeline->handle, NULL);
    free(pipeline);
}
