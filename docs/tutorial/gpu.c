/* The GPU plugin of the tutorial in docs/plugins.md: the least that the GPU kit needs, on OpenCL.
 *
 *     cc -O2 -shared -fPIC gpu.c $(pkg-config --cflags --libs tenon-gpu OpenCL) -o tenon-mygpu.so
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdlib.h>
#include <tenon/gpu.h>

/* ---- The dialect ---------------------------------------------------------------------------- */

static const char prelude[] =
    "#define GLOBAL global\n"
    "#define SHARED local\n"
    "typedef uchar uint8_t;\n"
    "typedef ushort uint16_t;\n"
    "typedef long int64_t;\n"
    "typedef ulong uint64_t;\n"
    "#define float_bits(x) as_uint((float)(x))\n"
    "#define bits_float(x) as_float((uint)(x))\n"
    "#define double_bits as_long\n"
    "#define bits_double as_double\n"
    "#define group_x() ((uint)get_group_id(0))\n"
    "#define group_y() ((uint)get_group_id(1))\n"
    "#define group_z() ((uint)get_group_id(2))\n"
    "#define thread_index() ((uint)get_local_id(0))\n"
    "#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)\n"
    "#define compare_and_swap(memory, index, expected, wanted)"
    " atomic_cmpxchg((global uint *)(memory) + (index), expected, wanted)\n";

static const tn_gpu_dialect dialect = {
    .size = sizeof dialect,
    .api_name = "OpenCL",
    .prelude = prelude,
    .buffer_pointer = "global uchar *",
    .buffer_offset = "ulong ",
    .entry_before_size = "kernel __attribute__((reqd_work_group_size(",
    .entry_after_size = ", 1, 1))) void ",
    .shared_array = "local ",
    .shared_pointer = "local ",
};

/* ---- The device ----------------------------------------------------------------------------- */

typedef struct gpu {
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
} gpu;

static const tn_host *host;

static tn_status check(cl_int error, const char *doing)
{
    if (error == CL_SUCCESS)
        return TN_OK;
    bool is_full = error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_HOST_MEMORY;
    return host->fail(is_full ? TN_OUT_OF_MEMORY : TN_LAUNCH_FAILED, "OpenCL error %d in %s", error,
                      doing);
}

/* The first device of the first platform that has one, or NULL. */
static cl_device_id find_device(void)
{
    enum { MOST_PLATFORMS = 8 };
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count = 0;
    cl_device_id id;
    clGetPlatformIDs(MOST_PLATFORMS, platforms, &count);
    for (cl_uint i = 0; i < count && i < MOST_PLATFORMS; i++)
        if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &id, NULL) == CL_SUCCESS)
            return id;
    return NULL;
}

/* For a number of 32 or 64 bits, on a little-endian host; 0 if the device does not say. */
static uint64_t ask(cl_device_id id, cl_device_info property)
{
    uint64_t value = 0;
    clGetDeviceInfo(id, property, sizeof value, &value, NULL);
    return value;
}

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    cl_device_id id = index == 0 ? find_device() : NULL;
    if (!id)
        return host->fail(TN_NOT_FOUND, "no OpenCL platform has a device");
    bool is_cpu = ask(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
    info->kind = is_cpu ? TN_DEVICE_SOFTWARE : TN_DEVICE_DISCRETE;
    info->memory = ask(id, CL_DEVICE_GLOBAL_MEM_SIZE);
    clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof info->name, info->name, NULL);
    clGetDeviceInfo(id, CL_DRIVER_VERSION, sizeof info->driver, info->driver, NULL);
    return TN_OK;
}

static tn_status open_device(uint32_t index, const tn_gpu_request *request, tn_gpu_limits *limits,
                             void **device)
{
    (void)index, (void)request;
    gpu *self = *device = calloc(1, sizeof *self);
    if (!self)
        return host->fail(TN_OUT_OF_MEMORY, "out of host memory");
    cl_int error;
    self->id = find_device();
    self->context = clCreateContext(NULL, 1, &self->id, NULL, NULL, &error);
    if (self->context)
        self->queue = clCreateCommandQueue(self->context, self->id, 0, &error);

    uint64_t threads = ask(self->id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    limits->max_group_size = threads < 256 ? (uint32_t)threads : 256;
    limits->compute_units = (uint32_t)ask(self->id, CL_DEVICE_MAX_COMPUTE_UNITS);
    limits->shared_bytes = (uint32_t)ask(self->id, CL_DEVICE_LOCAL_MEM_SIZE);
    limits->memory = ask(self->id, CL_DEVICE_GLOBAL_MEM_SIZE);
    limits->max_allocation = ask(self->id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    limits->has_8bit_storage = limits->has_16bit_storage = limits->has_i64 = true;
    limits->has_f64 = ask(self->id, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
    return check(error, "opening");
}

static void close_device(void *device)
{
    gpu *self = device;
    if (self->queue)
        clReleaseCommandQueue(self->queue);
    if (self->context)
        clReleaseContext(self->context);
    free(self);
}

static tn_status wait_for_queue(void *device)
{
    return check(clFinish(((gpu *)device)->queue), "queued work");
}

/* ---- Memory --------------------------------------------------------------------------------- */

static tn_status allocate(void *device, uint64_t bytes, void **memory)
{
    cl_int error;
    *memory = clCreateBuffer(((gpu *)device)->context, CL_MEM_READ_WRITE, bytes, NULL, &error);
    return check(error, "allocating");
}

static void free_memory(void *device, void *memory)
{
    (void)device;
    clReleaseMemObject(memory);
}

static tn_status upload(void *device, tn_gpu_address target, tn_gpu_host_address source,
                        uint64_t bytes)
{
    return check(clEnqueueWriteBuffer(((gpu *)device)->queue, target.memory, CL_FALSE,
                                      target.offset, bytes, source.pointer, 0, NULL, NULL),
                 "uploading");
}

static tn_status download(void *device, tn_gpu_host_address target, tn_gpu_address source,
                          uint64_t bytes)
{
    return check(clEnqueueReadBuffer(((gpu *)device)->queue, source.memory, CL_FALSE, source.offset,
                                     bytes, target.pointer, 0, NULL, NULL),
                 "downloading");
}

static tn_status copy(void *device, tn_gpu_address target, tn_gpu_address source, uint64_t bytes)
{
    return check(clEnqueueCopyBuffer(((gpu *)device)->queue, source.memory, target.memory,
                                     source.offset, target.offset, bytes, 0, NULL, NULL),
                 "copying");
}

/* ---- Kernels -------------------------------------------------------------------------------- */

/* Keeps the start of the compiler's log. */
static void explain(const gpu *self, cl_program program, tn_gpu_build *build)
{
    size_t length = 0;
    clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &length);
    char *log = calloc(length + 1, 1);
    if (log) {
        clGetProgramBuildInfo(program, self->id, CL_PROGRAM_BUILD_LOG, length, log, NULL);
        snprintf(build->problem, sizeof build->problem, "%s", log);
    }
    free(log);
}

static tn_status compile(void *device, tn_gpu_build *build)
{
    gpu *self = device;
    cl_int error;
    cl_program program = clCreateProgramWithSource(self->context, 1, &build->source, NULL, &error);
    if (!program)
        return TN_OUT_OF_MEMORY;
    error = clBuildProgram(program, 1, &self->id, "-cl-std=CL1.2 -w", NULL, NULL);
    for (tn_gpu_build *each = build; each && error == CL_SUCCESS; each = each->next)
        each->compiled = clCreateKernel(program, each->entry, &error);
    if (error != CL_SUCCESS)
        explain(self, program, build);
    clReleaseProgram(program);
    return error == CL_SUCCESS ? TN_OK : TN_UNSUPPORTED;
}

static void release(void *device, void *compiled)
{
    (void)device;
    clReleaseKernel(compiled);
}

static tn_status launch(void *device, const tn_gpu_command *command)
{
    cl_kernel kernel = command->compiled;
    cl_uint count = command->buffer_count;
    for (cl_uint i = 0; i < count; i++) {
        clSetKernelArg(kernel, 2 * i, sizeof(cl_mem), &command->buffers[i].memory);
        clSetKernelArg(kernel, 2 * i + 1, sizeof(cl_ulong), &command->buffers[i].offset);
    }
    if (command->size_count)
        clSetKernelArg(kernel, 2 * count, command->size_count * sizeof(cl_int), command->sizes);
    const uint32_t *groups = command->group_count;
    size_t group[] = {command->group_size, 1, 1};
    size_t threads[] = {groups[0] * group[0], groups[1], groups[2]};
    return check(clEnqueueNDRangeKernel(((gpu *)device)->queue, kernel, 3, NULL, threads, group, 0,
                                        NULL, NULL),
                 command->entry);
}

const tn_plugin *tenon_plugin(const tn_host *given)
{
    static const tn_gpu_driver driver = {
        .size = sizeof driver,
        .flags = TN_GPU_COMPILES_TOGETHER,
        .name = "mygpu",
        .enumerate = enumerate,
        .open = open_device,
        .close = close_device,
        .alloc = allocate,
        .free = free_memory,
        .upload = upload,
        .download = download,
        .copy = copy,
        .compile = compile,
        .release = release,
        .launch = launch,
        .wait = wait_for_queue,
    };
    host = given;
    return tn_gpu_plugin(host, &driver, &dialect);
}
