/* OpenCL's devices, and an open one. */
#pragma once

#include "common/driver.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_ext.h>

#define OCL_TICKETS 64

typedef struct ocl_driver {
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
    bool is_nvidia;
    /* Ticket t is the event at t % OCL_TICKETS, from `finished` + 1 up to `issued`. */
    cl_event markers[OCL_TICKETS];
    uint64_t finished, issued;
    bool unmarked; /* work was enqueued after the latest ticket */
    char identity[320];
} ocl_driver;

/* tn_gpu_build.compiled */
typedef struct ocl_kernel {
    cl_program program; /* shared by the kernels that were built together */
    cl_kernel handle;
} ocl_kernel;

tn_status ocl_status(cl_int error);
/* Also keeps the reason for a failure of `function`. */
tn_status ocl_check(cl_int error, const char *function);

#define OCL_TRY(function, ...) TN_TRY(ocl_check(function(__VA_ARGS__), #function))

/* The queue, for a call that adds work to it. */
static inline cl_command_queue ocl_enqueue(ocl_driver *driver)
{
    driver->unmarked = true;
    return driver->queue;
}

/* Enumerated devices, in order. */
tn_status ocl_find_device(uint32_t index, cl_device_id *device);
bool ocl_is_nvidia(cl_device_id device);
const char *ocl_build_options(cl_device_id device);
void ocl_read_limits(cl_device_id device, tn_gpu_limits *limits);
void ocl_read_identity(cl_device_id device, char *text, size_t size);

/* The slots of tn_gpu_driver. */
tn_status ocl_enumerate(uint32_t index, tn_device_info *info);
tn_status ocl_open(uint32_t index, const tn_gpu_request *request, tn_gpu_limits *limits,
                   void **device);
void ocl_close(void *device);
tn_status ocl_alloc(void *device, uint64_t bytes, void **memory);
void ocl_free(void *device, void *memory);
tn_status ocl_upload(void *device, tn_gpu_address target, tn_gpu_host_address source,
                     uint64_t bytes);
tn_status ocl_download(void *device, tn_gpu_host_address target, tn_gpu_address source,
                       uint64_t bytes);
tn_status ocl_copy(void *device, tn_gpu_address target, tn_gpu_address source, uint64_t bytes);
tn_status ocl_compile(void *device, tn_gpu_build *build);
void ocl_release(void *device, void *compiled);
tn_status ocl_launch(void *device, const tn_gpu_command *command);
tn_status ocl_load(void *device, tn_gpu_build *build);
tn_status ocl_pin(void *device, uint64_t bytes, void **pinned, void **pointer);
void ocl_unpin(void *device, void *memory, void *pointer);
tn_status ocl_zero(void *device, tn_gpu_address target, uint64_t bytes);
tn_status ocl_flush(void *device);
tn_status ocl_signal(void *device, uint64_t *ticket);
tn_status ocl_poll(void *device, uint64_t ticket, bool *done);
tn_status ocl_block(void *device, uint64_t ticket);
tn_status ocl_record(void *device, const tn_gpu_command *const *commands, size_t count,
                     void **result);
tn_status ocl_replay(void *device, void *handle);
void ocl_discard(void *device, void *handle);
tn_status ocl_time(void *device, const tn_gpu_command *const *commands, size_t count,
                   tn_interval *intervals);
