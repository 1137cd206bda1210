/* An open CUDA device, and the parts of the plugin. */
#pragma once

#include "base/check.h"
#include "common/driver.h"
#include "libraries.h"

enum { CUDA_TICKETS = 64 };

/* The kit plans groups this large for one to a multiprocessor. So they may take all its registers,
 * and are not launched early, when two would share the first multiprocessor that is free. */
enum { CUDA_LONE_GROUP_SIZE = 1024 };

typedef struct cuda_device {
    CUdevice handle;
    int architecture;  /* 90 for compute capability 9.0 */
    CUcontext context; /* the primary one, which other libraries in the process share */
    CUstream stream;
    /* Ticket t is the event at t % CUDA_TICKETS, from `finished` + 1 up to `issued`. */
    CUevent events[CUDA_TICKETS];
    uint64_t finished, issued;
    bool unmarked;       /* work was enqueued after the latest ticket */
    bool uses_libraries; /* the option `libraries` */
    bool has_matrices;
    cublasLtHandle_t blas; /* NULL until a product needs it */
    char identity[96];
} cuda_device;

/* ---- Calls of the driver (device.c) --------------------------------------------------------- */

tn_status cuda_status(CUresult result);
/* Also keeps the reason for a failure of `function`. */
tn_status cuda_check(CUresult result, const char *function);
/* Makes the device's context the thread's until cuda_leave, which passes a result on. */
void cuda_enter(const cuda_device *device);
CUresult cuda_leave(CUresult result);

#define CUDA_IN(device, function, ...)                                                             \
    (cuda_enter(device), cuda_leave(nvidia.function(__VA_ARGS__)))
#define CUDA_CALL(device, function, ...)                                                           \
    cuda_check(CUDA_IN(device, function, __VA_ARGS__), #function)

/* The stream, for a call that adds work to it. */
static inline CUstream cuda_enqueue(cuda_device *device)
{
    device->unmarked = true;
    return device->stream;
}

static inline CUdeviceptr cuda_address(tn_gpu_address address)
{
    return address.memory ? (CUdeviceptr)(uintptr_t)address.memory + address.offset : 0;
}

/* ---- The driver's slots --------------------------------------------------------------------- */

/* devices.c */
tn_status cuda_enumerate(uint32_t index, tn_device_info *info);
/* Sets the handle and the architecture of an enumerated device, and reads its limits. */
tn_status cuda_describe(uint32_t index, cuda_device *device, tn_gpu_limits *limits);

/* device.c */
tn_status cuda_open(uint32_t index, const tn_gpu_request *request, tn_gpu_limits *limits,
                    void **result);
void cuda_close(void *handle);
tn_status cuda_signal(void *handle, uint64_t *ticket);
tn_status cuda_poll(void *handle, uint64_t ticket, bool *done);
tn_status cuda_block(void *handle, uint64_t ticket);

/* buffers.c */
tn_status cuda_alloc(void *handle, uint64_t bytes, void **memory);
void cuda_free(void *handle, void *memory);
tn_status cuda_pin(void *handle, uint64_t bytes, void **memory, void **pointer);
void cuda_unpin(void *handle, void *memory, void *pointer);
tn_status cuda_zero(void *handle, tn_gpu_address target, uint64_t bytes);
tn_status cuda_copy(void *handle, tn_gpu_address target, tn_gpu_address source, uint64_t bytes);
tn_status cuda_upload(void *handle, tn_gpu_address target, tn_gpu_host_address source,
                      uint64_t bytes);
tn_status cuda_download(void *handle, tn_gpu_host_address target, tn_gpu_address source,
                        uint64_t bytes);

/* compiler.c */
typedef struct cuda_kernel {
    CUmodule module;
    CUfunction function;
} cuda_kernel;

extern const tn_gpu_dialect cuda_dialect;
/* Sets the build's binary, or its problem. */
tn_status cuda_compile_for(int architecture, tn_gpu_build *build);
tn_status cuda_compile(void *handle, tn_gpu_build *build);
tn_status cuda_load(void *handle, tn_gpu_build *build);
void cuda_release(void *handle, void *compiled);

/* commands.c */
tn_status cuda_launch(void *handle, const tn_gpu_command *command);
tn_status cuda_record(void *handle, const tn_gpu_command *const *commands, size_t count,
                      void **recording);
tn_status cuda_replay(void *handle, void *recording);
void cuda_discard(void *handle, void *recording);
tn_status cuda_time(void *handle, const tn_gpu_command *const *commands, size_t count,
                    tn_interval *intervals);

/* products.c */
tn_status cuda_prepare_product(void *handle, const tn_op *op, tn_gpu_call *call);
void cuda_release_product(void *handle, void *state);
tn_status cuda_launch_product(cuda_device *device, const tn_gpu_command *command);
