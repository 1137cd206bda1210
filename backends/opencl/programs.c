/* Builds many kernels as one program, since a compiler's start costs more than a kernel does. An
 * entry of the kernel cache is such a program's binary, or for one kernel the key of its program,
 * so that a kernel is found whichever others are wanted with it. */
#include "context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Some compilers print their warnings. */
static const char build_options[] = "-cl-std=CL1.2 -w";

typedef struct batch {
    const gpu_driver *driver;
    const char *prelude;
    const gpu_cache *cache;
    gpu_build **builds;
    size_t count;
} batch;

static gpu_hash key_of_kernel(const gpu_build *build)
{
    return gpu_hash_text(gpu_hash_text((gpu_hash){0}, build_options), build->source);
}

static gpu_hash key_of_program(const batch *sources)
{
    gpu_hash key = {0};
    for (size_t i = 0; i < sources->count; i++) {
        gpu_hash kernel = key_of_kernel(sources->builds[i]);
        key = gpu_hash_bytes(key, &kernel, sizeof kernel);
    }
    return key;
}

static cl_int compile(const gpu_driver *driver, cl_program program)
{
    return clBuildProgram(program, 1, &driver->device, build_options, NULL, NULL);
}

static cl_program load(const batch *sources, gpu_hash key)
{
    const gpu_driver *driver = sources->driver;
    size_t bytes;
    unsigned char *binary = gpu_cache_load(sources->cache, key, &bytes);
    if (!binary)
        return NULL;
    cl_program program = clCreateProgramWithBinary(driver->context, 1, &driver->device, &bytes,
                                                   (const unsigned char **)&binary, NULL, NULL);
    free(binary);
    if (!program || compile(driver, program) == CL_SUCCESS)
        return program;
    clReleaseProgram(program);
    return NULL;
}

static void store_in_cache(const batch *sources, cl_program program)
{
    size_t bytes = 0;
    if (sources->cache->folder)
        clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    unsigned char *binary = bytes > 0 ? malloc(bytes) : NULL;
    if (binary && clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL) ==
                      CL_SUCCESS) {
        gpu_hash key = key_of_program(sources);
        gpu_cache_store(sources->cache, key, binary, bytes);
        for (size_t i = 0; i < sources->count; i++)
            gpu_cache_store(sources->cache, key_of_kernel(sources->builds[i]), &key, sizeof key);
    }
    free(binary);
}

static cl_int create_from_sources(const batch *sources, cl_program *program)
{
    const char **texts = malloc((sources->count + 1) * sizeof *texts);
    if (!texts)
        return CL_OUT_OF_HOST_MEMORY;
    texts[0] = sources->prelude;
    for (size_t i = 0; i < sources->count; i++)
        texts[i + 1] = sources->builds[i]->source;
    cl_int error;
    *program = clCreateProgramWithSource(sources->driver->context, (cl_uint)sources->count + 1,
                                         texts, NULL, &error);
    free((void *)texts);
    return error;
}

static void fail(gpu_build *build, cl_int error, const char *detail)
{
    build->status = ocl_status(error) == TN_LAUNCH_FAILED ? TN_UNSUPPORTED : ocl_status(error);
    snprintf(build->problem, sizeof build->problem, "OpenCL error %d: %s", error, detail);
}

static void fail_with_log(const gpu_driver *driver, cl_program program, gpu_build *build,
                          cl_int error)
{
    size_t length = 0;
    if (program)
        clGetProgramBuildInfo(program, driver->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &length);
    char *log = calloc(length + 1, 1);
    if (log && length > 0)
        clGetProgramBuildInfo(program, driver->device, CL_PROGRAM_BUILD_LOG, length, log, NULL);
    fail(build, error, log ? log : "");
    free(log);
}

/* Whether the driver can run the kernel's group size. NVIDIA's answer is ignored: it reports 256
 * threads for every kernel, but allocates registers to fit the size that the kernel requires. */
static bool fits(const gpu_driver *driver, cl_kernel kernel, gpu_build *build)
{
    size_t largest = 0;
    clGetKernelWorkGroupInfo(kernel, driver->device, CL_KERNEL_WORK_GROUP_SIZE, sizeof largest,
                             &largest, NULL);
    if (driver->is_nvidia || build->group_size <= largest)
        return true;
    build->status = TN_UNSUPPORTED;
    snprintf(build->problem, sizeof build->problem,
             "the driver runs it in groups of at most %zu, not %u; try the option group_size=%zu",
             largest, build->group_size, largest);
    return false;
}

static void extract(const gpu_driver *driver, cl_program program, gpu_build *build)
{
    cl_int error = CL_OUT_OF_HOST_MEMORY;
    ocl_kernel *kernel = malloc(sizeof *kernel);
    cl_kernel handle = kernel ? clCreateKernel(program, build->entry, &error) : NULL;
    if (handle && fits(driver, handle, build)) {
        *kernel = (ocl_kernel){program, handle}; /* a kernel keeps its program alive */
        build->compiled = kernel;
        return;
    }
    if (handle)
        clReleaseKernel(handle);
    else
        fail(build, error, "the kernel could not be created");
    free(kernel);
}

/* False if the sources do not compile together. The first build then holds the reason. */
static bool build_together(const batch *sources)
{
    cl_program program = NULL;
    cl_int error = create_from_sources(sources, &program);
    if (error == CL_SUCCESS)
        error = compile(sources->driver, program);
    if (error == CL_SUCCESS)
        store_in_cache(sources, program);
    else
        fail_with_log(sources->driver, program, sources->builds[0], error);
    for (size_t i = 0; error == CL_SUCCESS && i < sources->count; i++)
        extract(sources->driver, program, sources->builds[i]);
    if (program)
        clReleaseProgram(program);
    return error == CL_SUCCESS;
}

/* A program that the cache has named, or NULL if it could not be loaded. */
typedef struct kept_program {
    gpu_hash key;
    cl_program program;
} kept_program;

/* `kept` has room for one more. */
static void find_in_cache(const batch *sources, gpu_build *build, kept_program *kept, size_t *count)
{
    size_t bytes, at = 0;
    gpu_hash *key = gpu_cache_load(sources->cache, key_of_kernel(build), &bytes);
    if (key && bytes == sizeof *key) {
        while (at < *count && !gpu_hash_equal(kept[at].key, *key))
            at++;
        if (at == *count)
            kept[(*count)++] = (kept_program){*key, load(sources, *key)};
        if (kept[at].program)
            extract(sources->driver, kept[at].program, build);
    }
    free(key);
}

void gpu_driver_build(gpu_driver *driver, const char *prelude, const gpu_cache *cache,
                      gpu_build *builds, size_t count)
{
    batch missing = {driver, prelude, cache, (gpu_build **)calloc(count, sizeof(gpu_build *)), 0};
    kept_program *kept = calloc(count, sizeof *kept);
    size_t kept_count = 0;
    for (gpu_build *build = builds; build < builds + count; build++) {
        if (!kept || !missing.builds) {
            fail(build, CL_OUT_OF_HOST_MEMORY, "out of host memory");
            continue;
        }
        find_in_cache(&missing, build, kept, &kept_count);
        if (!build->compiled && build->status == TN_OK)
            missing.builds[missing.count++] = build;
    }
    for (size_t i = 0; i < kept_count; i++)
        if (kept[i].program)
            clReleaseProgram(kept[i].program);
    /* After a failure the kernels are built one by one, so that only those at fault are refused. */
    if (missing.count > 0 && !build_together(&missing) && missing.count > 1)
        for (size_t i = 0; i < missing.count; i++)
            build_together(&(batch){driver, prelude, cache, &missing.builds[i], 1});
    free(kept);
    free((void *)missing.builds);
}

void gpu_driver_release(gpu_driver *driver, void *compiled)
{
    (void)driver;
    clReleaseKernel(((ocl_kernel *)compiled)->handle);
    free(compiled);
}
