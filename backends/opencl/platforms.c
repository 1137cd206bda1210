/* Finds the usable devices of every OpenCL platform once, and reads what each can do. */
#include "common/loader.h"
#include "context.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 32 };

/* OpenCL has no limit on groups; this one keeps a thread's global position within 32 bits. */
enum { MOST_GROUPS = 1 << 21, MOST_GROUPS_ACROSS = 65535, LARGEST_GROUP = 1024 };

static struct {
    cl_device_id devices[MOST_DEVICES];
    uint32_t count;
    char problem[256]; /* why there may be none */
} found;

/* Defines a function that reads a property of that type, giving 0 if the device has none. */
#define PROPERTY_READER(function, type)                                                            \
    static type function(cl_device_id device, cl_device_info property)                             \
    {                                                                                              \
        type value = 0;                                                                            \
        clGetDeviceInfo(device, property, sizeof value, &value, NULL);                             \
        return value;                                                                              \
    }

PROPERTY_READER(read_uint, cl_uint)
PROPERTY_READER(read_ulong, cl_ulong)
PROPERTY_READER(read_size, size_t)
PROPERTY_READER(read_pointer, void *)

/* Cut to `size`, and empty if it cannot be read. */
static void read_text(cl_device_id device, cl_device_info property, char *text, size_t size)
{
    size_t length = 0;
    clGetDeviceInfo(device, property, 0, NULL, &length);
    char *whole = calloc(length + 1, 1);
    if (whole)
        clGetDeviceInfo(device, property, length, whole, NULL);
    snprintf(text, size, "%s", whole ? whole : "");
    free(whole);
}

static bool has_extension(cl_device_id device, const char *extension)
{
    char extensions[8192];
    read_text(device, CL_DEVICE_EXTENSIONS, extensions, sizeof extensions);
    return strstr(extensions, extension) != NULL;
}

bool ocl_is_nvidia(cl_device_id device)
{
    return read_uint(device, CL_DEVICE_VENDOR_ID) == TN_GPU_VENDOR_NVIDIA &&
           has_extension(device, "cl_nv_compiler_options");
}

/* Some compilers print their warnings. */
#define BUILD_OPTIONS "-cl-std=CL1.2 -w"

const char *ocl_build_options(cl_device_id device)
{
    char platform[128] = "";
    clGetPlatformInfo(read_pointer(device, CL_DEVICE_PLATFORM), CL_PLATFORM_NAME, sizeof platform,
                      platform, NULL);
    return strcmp(platform, "rusticl") == 0 ? BUILD_OPTIONS " -DIS_RUSTICL" : BUILD_OPTIONS;
}

/* An accelerator may be an FPGA or its emulator, which `auto` must not take for a GPU. */
static tn_device_kind kind_of(cl_device_id device)
{
    cl_device_type type = read_ulong(device, CL_DEVICE_TYPE);
    if (type & CL_DEVICE_TYPE_CPU || !(type & CL_DEVICE_TYPE_GPU))
        return TN_DEVICE_SOFTWARE;
    return read_uint(device, CL_DEVICE_HOST_UNIFIED_MEMORY) ? TN_DEVICE_INTEGRATED
                                                            : TN_DEVICE_DISCRETE;
}

/* What the device lacks of the things that every kernel needs, or NULL. */
static const char *missing_requirement(cl_device_id device)
{
    char version[16];
    read_text(device, CL_DEVICE_OPENCL_C_VERSION, version, sizeof version);
    if (strcmp(version, "OpenCL C 1.2") < 0)
        return "OpenCL C 1.2";
    if (!read_uint(device, CL_DEVICE_AVAILABLE))
        return "a working driver";
    return read_uint(device, CL_DEVICE_COMPILER_AVAILABLE) ? NULL : "a compiler";
}

static void consider(cl_device_id device)
{
    const char *missing = missing_requirement(device);
    if (!missing) {
        found.devices[found.count++] = device;
        return;
    }
    char name[128];
    read_text(device, CL_DEVICE_NAME, name, sizeof name);
    snprintf(found.problem, sizeof found.problem, "%s lacks %s", name, missing);
    plugin_host->log(TN_LOG_WARNING, "opencl: %s", found.problem);
}

static void find_devices(void)
{
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint platform_count = 0;
    cl_int error = clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count);
    if (error != CL_SUCCESS || platform_count == 0) {
        snprintf(found.problem, sizeof found.problem,
                 "no OpenCL platform is installed (clGetPlatformIDs gave %d)", error);
        return;
    }
    snprintf(found.problem, sizeof found.problem, "no OpenCL platform has a device");
    cl_device_id devices[MOST_DEVICES];
    cl_uint count = 0;
    for (cl_uint i = 0; i < platform_count && i < MOST_PLATFORMS && count < MOST_DEVICES; i++) {
        cl_uint room = MOST_DEVICES - count, offered = 0;
        if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, room, devices + count, &offered) ==
            CL_SUCCESS)
            count += offered < room ? offered : room;
    }
    for (int kind = TN_DEVICE_DISCRETE; kind >= TN_DEVICE_SOFTWARE; kind--)
        for (cl_uint i = 0; i < count; i++)
            if ((int)kind_of(devices[i]) == kind)
                consider(devices[i]);
}

tn_status ocl_find_device(uint32_t index, cl_device_id *device)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_devices);
    if (found.count == 0)
        return plugin_host->fail(TN_NOT_FOUND, "%s", found.problem);
    if (index >= found.count)
        return plugin_host->fail(TN_NOT_FOUND, "the last OpenCL device is number %u",
                                 found.count - 1);
    *device = found.devices[index];
    return TN_OK;
}

static uint32_t largest_group(cl_device_id device)
{
    size_t along[16] = {0};
    clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof along, along, NULL);
    size_t size = read_size(device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    size = along[0] && along[0] < size ? along[0] : size;
    return size < LARGEST_GROUP ? (uint32_t)size : LARGEST_GROUP;
}

void ocl_read_limits(cl_device_id device, tn_gpu_limits *limits)
{
    char profile[32], name[sizeof "llvmpipe"];
    read_text(device, CL_DEVICE_NAME, name, sizeof name);
    read_text(device, CL_DEVICE_PROFILE, profile, sizeof profile);
    *limits = (tn_gpu_limits){
        .size = sizeof *limits,
        .memory = read_ulong(device, CL_DEVICE_GLOBAL_MEM_SIZE),
        .max_allocation = read_ulong(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        .compute_units = read_uint(device, CL_DEVICE_MAX_COMPUTE_UNITS),
        .max_group_size = largest_group(device),
        .max_group_count = {MOST_GROUPS, MOST_GROUPS_ACROSS, MOST_GROUPS_ACROSS},
        .shared_bytes = (uint32_t)read_ulong(device, CL_DEVICE_LOCAL_MEM_SIZE),
        .max_loop_iterations = strcmp(name, "llvmpipe") == 0 ? LLVMPIPE_LOOP_ITERATIONS : 0,
        .subgroup_size = ocl_is_nvidia(device) ? read_uint(device, CL_DEVICE_WARP_SIZE_NV) : 0,
        .has_8bit_storage = true,
        .has_16bit_storage = true,
        .has_i64 = strcmp(profile, "FULL_PROFILE") == 0 || has_extension(device, "cles_khr_int64"),
        .has_f64 = has_extension(device, "cl_khr_fp64"),
        .has_i64_atomics = has_extension(device, "cl_khr_int64_base_atomics"),
        .has_f32_atomic_add = ocl_is_nvidia(device),
        .vendor = read_uint(device, CL_DEVICE_VENDOR_ID),
    };
}

void ocl_read_identity(cl_device_id device, char *text, size_t size)
{
    char version[256];
    read_text(device, CL_DEVICE_VERSION, version, sizeof version);
    snprintf(text, size, "%x %s %s", read_uint(device, CL_DEVICE_VENDOR_ID), version,
             ocl_build_options(device));
}

/* Under Vulkan, an AMD GPU's UUID is its place on the PCI bus. ROCm gives only that place. */
static void read_uuid(cl_device_id device, tn_device_info *info)
{
    struct {
        cl_uint type;
        cl_uchar unused[17], bus, device, function;
    } place = {0};
    if (has_extension(device, "cl_amd_device_attribute_query") &&
        clGetDeviceInfo(device, CL_DEVICE_TOPOLOGY_AMD, sizeof place, &place, NULL) == CL_SUCCESS)
        memcpy(info->uuid, (uint32_t[]){0, place.bus, place.device, place.function},
               sizeof info->uuid);
    else if (has_extension(device, "cl_khr_device_uuid"))
        clGetDeviceInfo(device, CL_DEVICE_UUID_KHR, sizeof info->uuid, info->uuid, NULL);
}

tn_status ocl_enumerate(uint32_t index, tn_device_info *info)
{
    cl_device_id device = NULL;
    TN_TRY(loader_open());
    TN_TRY(ocl_find_device(index, &device));
    tn_gpu_limits limits;
    ocl_read_limits(device, &limits);
    info->kind = kind_of(device);
    info->memory = limits.memory;
    read_uuid(device, info);
    read_text(device, CL_DEVICE_NAME, info->name, sizeof info->name);
    char version[40], driver[80];
    read_text(device, CL_DEVICE_VERSION, version, sizeof version);
    read_text(device, CL_DRIVER_VERSION, driver, sizeof driver);
    snprintf(info->driver, sizeof info->driver, "%s, %s", version, driver);
    snprintf(info->fast_paths, sizeof info->fast_paths, "%s%s",
             limits.has_f32_atomic_add ? "subgroups of 32, float atomics, " : "",
             info->kind == TN_DEVICE_SOFTWARE ? "no cooperative matrices"
                                              : "no cooperative matrices; they need Vulkan");
    return TN_OK;
}
