/* Builds many kernels as one program, since a compiler's start costs more than a kernel does. */
#include "context.h"

#include <stdlib.h>

static void fail(tn_gpu_build *build, cl_int error, const char *detail)
{
    build->status = refusal_for(ocl_status(error));
    snprintf(build->problem, sizeof build->problem, "OpenCL error %d: %s", error, detail);
}

static void fail_with_log(const ocl_driver *driver, cl_program program, tn_gpu_build *build,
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
static bool fits(const ocl_driver *driver, cl_kernel kernel, tn_gpu_build *build)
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

static void extract(const ocl_driver *driver, cl_program program, tn_gpu_build *build)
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

static void give_binary(cl_program program, tn_gpu_build *build)
{
    size_t bytes = 0;
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, NULL);
    void *binary = bytes > 0 ? malloc(bytes) : NULL;
    if (binary && clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, (void *)&binary,
                                   NULL) == CL_SUCCESS) {
        build->binary = binary;
        build->binary_size = bytes;
    } else {
        free(binary);
    }
}

/* Takes a program whose creation gave `error`. */
static tn_status finish(const ocl_driver *driver, cl_program program, cl_int error,
                        tn_gpu_build *first)
{
    if (error == CL_SUCCESS)
        error = clBuildProgram(program, 1, &driver->device, ocl_build_options(driver->device), NULL,
                               NULL);
    if (error != CL_SUCCESS)
        fail_with_log(driver, program, first, error);
    else if (first->is_cached && !first->binary)
        give_binary(program, first);
    for (tn_gpu_build *build = first; error == CL_SUCCESS && build; build = build->next)
        extract(driver, program, build);
    if (program)
        clReleaseProgram(program);
    return error == CL_SUCCESS ? TN_OK : first->status;
}

tn_status ocl_compile(void *device, tn_gpu_build *build)
{
    const ocl_driver *driver = device;
    cl_int error;
    cl_program program =
        clCreateProgramWithSource(driver->context, 1, &build->source, NULL, &error);
    return finish(driver, program, error, build);
}

tn_status ocl_load(void *device, tn_gpu_build *build)
{
    const ocl_driver *driver = device;
    const unsigned char *binary = build->binary;
    cl_int error;
    cl_program program = clCreateProgramWithBinary(driver->context, 1, &driver->device,
                                                   &build->binary_size, &binary, NULL, &error);
    return finish(driver, program, error, build);
}

void ocl_release(void *device, void *compiled)
{
    (void)device;
    clReleaseKernel(((ocl_kernel *)compiled)->handle);
    free(compiled);
}
