/* OpenCL's devices, and an open one. */
#pragma once

#include "gpu/runtime/driver.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h>

#define OCL_TICKETS 64

struct gpu_driver {
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    bool is_nvidia;
    /* Ticket t is the event at t % OCL_TICKETS, from `finished` + 1 up to `issued`. */
    cl_event markers[OCL_TICKETS];
    uint64_t finished, issued;
    bool unmarked; /* work was enqueued after the latest ticket */
};

/* gpu_build.compiled */
typedef struct ocl_kernel {
    cl_program program; /* shared by the kernels that were built together */
    cl_kernel handle;
} ocl_kernel;

tn_status ocl_status(cl_int error);
/* Also keeps the reason for a failure of `function`. */
tn_status ocl_check(cl_int error, const char *function);

#define OCL_TRY(function, ...) GPU_TRY(ocl_check(function(__VA_ARGS__), #function))

/* The queue, for a call that adds work to it. */
static inline cl_command_queue ocl_enqueue(gpu_driver *driver)
{
    driver->unmarked = true;
    return driver->queue;
}

/* Enumerated devices, in order. */
tn_status ocl_find_device(uint32_t index, cl_device_id *device);
bool ocl_is_nvidia(cl_device_id device);
void ocl_read_limits(cl_device_id device, gpu_limits *limits);
gpu_hash ocl_identity(cl_device_id device);
