/* Finds the GPUs that NVRTC can compile for, once, and reads what each can do. */
#include "device.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 32, FIRST_WITH_MATRICES = 80 };

static struct {
    CUdevice devices[MOST_DEVICES];
    uint32_t count;
    int driver_version, compiler_major, compiler_minor;
    char problem[400]; /* why there may be none */
} found;

static uint32_t attribute(CUdevice device, CUdevice_attribute which)
{
    int value = 0;
    nvidia.cuDeviceGetAttribute(&value, which, device);
    return (uint32_t)value;
}

static int architecture_of(CUdevice device)
{
    return (int)(10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                 attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
}

/* Only compiling shows that NVRTC is whole and knows the GPU. */
static bool can_compile_for(int architecture)
{
    tn_gpu_build trial = {.size = sizeof trial, .source = "__global__ void trial() {}"};
    tn_status status = cuda_compile_for(architecture, &trial);
    free(trial.binary);
    if (status != TN_OK)
        snprintf(found.problem, sizeof found.problem,
                 "NVRTC %d.%d does not compile for compute capability %d.%d: %.200s",
                 found.compiler_major, found.compiler_minor, architecture / 10, architecture % 10,
                 trial.problem);
    return status == TN_OK;
}

/* The driver's number of GPUs. Where that is 0, `problem` says why. */
static int start_libraries(void)
{
    int count = 0;
    const char *missing = cuda_load_library(CUDA_DRIVER);
    CUresult result = missing ? CUDA_SUCCESS : nvidia.cuInit(0);
    if (!missing && (result != CUDA_SUCCESS || nvidia.cuDeviceGetCount(&count) || count == 0)) {
        snprintf(found.problem, sizeof found.problem, "NVIDIA's driver has no GPU (cuInit gave %d)",
                 (int)result);
        return 0;
    }
    missing = missing ? missing : cuda_load_library(CUDA_COMPILER);
    if (missing) {
        snprintf(found.problem, sizeof found.problem, "%s", missing);
        return 0;
    }
    nvidia.cuDriverGetVersion(&found.driver_version);
    nvidia.nvrtcVersion(&found.compiler_major, &found.compiler_minor);
    if (found.driver_version / 1000 >= found.compiler_major)
        return count;
    snprintf(found.problem, sizeof found.problem,
             "NVIDIA's driver is for CUDA %d, and does not load the code of NVRTC %d",
             found.driver_version / 1000, found.compiler_major);
    return 0;
}

static void find_devices(void)
{
    int count = start_libraries(), tried = 0;
    for (int ordinal = 0; ordinal < count && found.count < MOST_DEVICES; ordinal++) {
        CUdevice device;
        if (nvidia.cuDeviceGet(&device, ordinal) != CUDA_SUCCESS)
            continue;
        int architecture = architecture_of(device);
        if (architecture == tried || can_compile_for(architecture)) {
            tried = architecture;
            found.devices[found.count++] = device;
        }
    }
}

tn_status cuda_describe(uint32_t index, cuda_device *device, tn_gpu_limits *limits)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_devices);
    if (found.count == 0)
        return plugin_host->fail(TN_NOT_FOUND, "%s", found.problem);
    if (index >= found.count)
        return plugin_host->fail(TN_NOT_FOUND, "the last CUDA device is number %u",
                                 found.count - 1);
    CUdevice handle = device->handle = found.devices[index];
    device->architecture = architecture_of(handle);
    snprintf(device->identity, sizeof device->identity, "sm_%d, NVRTC %d.%d", device->architecture,
             found.compiler_major, found.compiler_minor);

    size_t memory = 0;
    nvidia.cuDeviceTotalMem(&memory, handle);
    limits->memory = memory;
    limits->compute_units = attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    limits->max_group_size = attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    limits->max_group_count[0] = 1 << 21; /* keeps a thread's global position within 32 bits */
    limits->shared_bytes = attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
    limits->subgroup_size = 32;
    limits->has_8bit_storage = limits->has_16bit_storage = limits->has_f32_atomic_add = true;
    limits->has_i64 = limits->has_f64 = limits->has_i64_atomics = true;
    limits->identity = device->identity;
    /* fragments.cuh has the order. */
    const uint32_t order = 0x76325410;
    if (device->architecture >= FIRST_WITH_MATRICES)
        limits->matrices = (tn_gpu_matrices){
            TN_GPU_MATRICES_OWN, 16, 16, 16, order, order, .is_spread = true, .has_bf16 = true};
    return TN_OK;
}

tn_status cuda_enumerate(uint32_t index, tn_device_info *info)
{
    cuda_device device = {0};
    tn_gpu_limits limits = {.size = sizeof limits};
    TN_TRY(cuda_describe(index, &device, &limits));
    CUuuid uuid = {0};
    nvidia.cuDeviceGetUuid(&uuid, device.handle);
    memcpy(info->uuid, uuid.bytes, sizeof info->uuid);
    nvidia.cuDeviceGetName(info->name, sizeof info->name, device.handle);
    info->kind = attribute(device.handle, CU_DEVICE_ATTRIBUTE_INTEGRATED) ? TN_DEVICE_INTEGRATED
                                                                          : TN_DEVICE_DISCRETE;
    info->memory = limits.memory;
    /* It has no say in which GPU is chosen, but is the quickest way to this one. */
    info->preference = -1;
    if (TN_HAS(info, preference_for_gpu))
        info->preference_for_gpu = 2;
    const char *missing = cuda_load_library(CUDA_BLAS);
    snprintf(info->driver, sizeof info->driver, "CUDA %d.%d, %s", found.driver_version / 1000,
             found.driver_version % 1000 / 10, device.identity);
    snprintf(info->fast_paths, sizeof info->fast_paths,
             "subgroups of 32, float atomics, %s%s%.170s",
             limits.matrices.kind ? "tensor cores" : "no tensor cores before Ampere",
             missing ? "; " : ", ", missing ? missing : "cuBLASLt");
    return TN_OK;
}
