/* Calls shaderc. It does not optimise: drivers do that themselves, and it would double the time. */
#include "compiler.h"

#include <pthread.h>
#include <shaderc/shaderc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Kept for the life of the process, as releasing the last one discards the tables of built-in
 * functions that the first compilation spends most of its time on. */
static shaderc_compiler_t compiler;

static void start_compiler(void)
{
    compiler = shaderc_compiler_initialize();
}

typedef shaderc_compilation_result_t translation(shaderc_compiler_t, const char *, size_t,
                                                 shaderc_shader_kind, const char *, const char *,
                                                 shaderc_compile_options_t);

/* NULL when out of memory. */
static shaderc_compilation_result_t translate(translation *function, uint32_t vulkan_version,
                                              const char *name, const char *source)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_compiler);
    shaderc_compile_options_t options = compiler ? shaderc_compile_options_initialize() : NULL;
    if (!options)
        return NULL;
    shaderc_env_version version =
        vulkan_version >= VK_API_VERSION_1_3   ? shaderc_env_version_vulkan_1_3
        : vulkan_version >= VK_API_VERSION_1_2 ? shaderc_env_version_vulkan_1_2
                                               : shaderc_env_version_vulkan_1_1;
    shaderc_compile_options_set_target_env(options, shaderc_target_env_vulkan, version);
    shaderc_compile_options_set_suppress_warnings(options);
    shaderc_compilation_result_t result =
        function(compiler, source, strlen(source), shaderc_compute_shader, name, "main", options);
    shaderc_compile_options_release(options);
    return result;
}

static bool succeeded(shaderc_compilation_result_t result)
{
    return result &&
           shaderc_result_get_compilation_status(result) == shaderc_compilation_status_success;
}

bool vk_compiler_knows(const char *extension)
{
    char source[128];
    snprintf(source, sizeof source, "#version 460\n#ifndef %s\n#error\n#endif\n", extension);
    shaderc_compilation_result_t result =
        translate(shaderc_compile_into_preprocessed_text, VK_API_VERSION_1_2, extension, source);
    bool known = succeeded(result);
    shaderc_result_release(result);
    return known;
}

tn_status vk_translate(const vk_adapter *adapter, tn_gpu_build *build, uint32_t **code,
                       size_t *bytes)
{
    shaderc_compilation_result_t result = translate(
        shaderc_compile_into_spv, adapter->properties.apiVersion, build->entry, build->source);
    bool rejected = result && !succeeded(result);
    *code = NULL;
    if (succeeded(result)) {
        *bytes = shaderc_result_get_length(result);
        *code = malloc(*bytes);
    }
    if (*code)
        memcpy(*code, shaderc_result_get_bytes(result), *bytes);
    else
        snprintf(build->problem, sizeof build->problem, "%s",
                 rejected ? shaderc_result_get_error_message(result) : "out of host memory");
    shaderc_result_release(result);
    return *code ? TN_OK : rejected ? TN_UNSUPPORTED : TN_OUT_OF_MEMORY;
}
