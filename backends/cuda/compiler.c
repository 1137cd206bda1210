/* The dialect, and compiling its kernels to machine code with NVRTC. */
#include "device.h"

#include <inttypes.h>
#include <stdlib.h>

static const char prelude[] = {
#include "prelude.cuh.inc"
};
static const char postlude[] = {
#include "postlude.cuh.inc"
};
static const char fragments[] = {
#include "fragments.cuh.inc"
};

/* The entry point's one parameter is laid out as `parameters` in commands.c. */
static void write_kernel(void *device, const tn_gpu_kernel_parts *kernel, FILE *source)
{
    (void)device;
    fprintf(source,
            "struct arguments {\n    launch_place place;\n    MEMORY buffers[%u];\n"
            "    int sizes[%u];\n};\n",
            kernel->buffer_count, kernel->size_count + 1);
    for (uint32_t i = 0; i < kernel->buffer_count; i++)
        fprintf(source, "#define buffer%u launched.buffers[%u]\n", i, i);
    for (uint32_t i = 0; i < kernel->size_count; i++)
        fprintf(source, "#define size%u launched.sizes[%u]\n", i, i);
    fprintf(source,
            "__shared__ uint4 shared_block[%u];\n"
            "struct kernel {\nconst arguments &launched;\n%s\n",
            kernel->shared_bytes / 16 + !kernel->shared_bytes, kernel->body);
    for (uint32_t i = 0; i < kernel->shared_count; i++) {
        const tn_gpu_shared_array *array = kernel->shared[i];
        fprintf(source, "%s *const %s = (%s *)(shared_block + %u);\n", array->type, array->name,
                array->type, array->offset / 16);
    }
    fprintf(source,
            "FUNCTION kernel(const arguments &all) : launched(all) {}\n"
            "FUNCTION void enter()\n{\n%s}\n};\n"
            "extern \"C\" __global__ void __launch_bounds__(%u%s) %s(const arguments given)\n{\n"
            "#if !AWAITS_INPUTS\n    begin_kernel(given.place);\n#endif\n"
            "    kernel(given).enter();\n"
            "    end_kernel(given.place);\n}\n",
            kernel->call, kernel->group_size,
            kernel->group_size >= CUDA_LONE_GROUP_SIZE ? ", 1" : "", kernel->entry);
}

const tn_gpu_dialect cuda_dialect = {
    .size = sizeof cuda_dialect,
    .api_name = "CUDA",
    .prelude = prelude,
    .postlude = postlude,
    .fragments = fragments,
    .write_kernel = write_kernel,
    .shared_memory_multiple = 4,
};

static tn_status fail_with_log(nvrtcProgram program, nvrtcResult result, tn_gpu_build *build)
{
    size_t length = 0;
    if (program)
        nvidia.nvrtcGetProgramLogSize(program, &length);
    char *log = length > 1 ? calloc(length, 1) : NULL;
    if (log)
        nvidia.nvrtcGetProgramLog(program, log);
    snprintf(build->problem, sizeof build->problem, "%s",
             log ? log : nvidia.nvrtcGetErrorString(result));
    free(log);
    return result == NVRTC_ERROR_OUT_OF_MEMORY ? TN_OUT_OF_MEMORY : TN_UNSUPPORTED;
}

static nvrtcResult take_binary(nvrtcProgram program, tn_gpu_build *build)
{
    nvrtcResult result = nvidia.nvrtcGetCUBINSize(program, &build->binary_size);
    if (result != NVRTC_SUCCESS)
        return result;
    build->binary = malloc(build->binary_size);
    return build->binary ? nvidia.nvrtcGetCUBIN(program, build->binary) : NVRTC_ERROR_OUT_OF_MEMORY;
}

tn_status cuda_compile_for(int architecture, tn_gpu_build *build)
{
    char target[32];
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d", architecture);
    /* Quotients and roots are then within two units of the last place, as the kernels expect. */
    const char *const options[] = {target, "--prec-div=false", "--prec-sqrt=false", "-w",
                                   "--no-cache"};
    /* From 12.9 on NVRTC has a cache on disk, which would only repeat ours. */
    int major = 0, minor = 0;
    nvidia.nvrtcVersion(&major, &minor);
    int count = (int)COUNT_OF(options) - (major == 12 && minor < 9);
    nvrtcProgram program = NULL;
    nvrtcResult result = nvidia.nvrtcCreateProgram(&program, build->source, NULL, 0, NULL, NULL);
    if (result == NVRTC_SUCCESS)
        result = nvidia.nvrtcCompileProgram(program, count, options);
    if (result == NVRTC_SUCCESS)
        result = take_binary(program, build);
    tn_status status = result == NVRTC_SUCCESS ? TN_OK : fail_with_log(program, result, build);
    if (program)
        nvidia.nvrtcDestroyProgram(&program);
    return status;
}

tn_status cuda_compile(void *handle, tn_gpu_build *build)
{
    return cuda_compile_for(((const cuda_device *)handle)->architecture, build);
}

tn_status cuda_load(void *handle, tn_gpu_build *build)
{
    cuda_kernel *kernel = calloc(1, sizeof *kernel);
    CUresult result = kernel ? CUDA_IN(handle, cuModuleLoadData, &kernel->module, build->binary)
                             : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS)
        result =
            CUDA_IN(handle, cuModuleGetFunction, &kernel->function, kernel->module, build->entry);
    if (result == CUDA_SUCCESS) {
        build->compiled = kernel;
        return TN_OK;
    }
    if (kernel)
        cuda_release(handle, kernel);
    snprintf(build->problem, sizeof build->problem, "the driver did not load it (CUDA error %d)",
             (int)result);
    return refusal_for(cuda_status(result));
}

void cuda_release(void *handle, void *compiled)
{
    cuda_kernel *kernel = compiled;
    if (kernel->module)
        CUDA_IN(handle, cuModuleUnload, kernel->module);
    free(kernel);
}
