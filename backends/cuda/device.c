/* Opens and closes a device, and keeps its tickets. Also what the driver's errors mean. */
#include "device.h"

#include <stdlib.h>
#include <strings.h>

tn_status cuda_status(CUresult result)
{
    switch (result) {
    case CUDA_SUCCESS:
        return TN_OK;
    case CUDA_ERROR_OUT_OF_MEMORY:
        return TN_OUT_OF_MEMORY;
    /* After these every call in the context fails. */
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_UNKNOWN:
        return TN_DEVICE_LOST;
    default:
        return TN_LAUNCH_FAILED;
    }
}

tn_status cuda_check(CUresult result, const char *function)
{
    return check_call(cuda_status(result), function, (int)result);
}

/* If this fails, so does the call that follows. */
void cuda_enter(const cuda_device *device)
{
    nvidia.cuCtxPushCurrent(device->context);
}

CUresult cuda_leave(CUresult result)
{
    CUcontext left;
    nvidia.cuCtxPopCurrent(&left);
    return result;
}

static tn_status read_options(const tn_gpu_request *request, cuda_device *device)
{
    device->uses_libraries = true;
    for (size_t i = 0; i < request->option_count; i++) {
        const tn_option *option = &request->options[i];
        device->uses_libraries = strcasecmp(option->value, "on") == 0;
        if (!device->uses_libraries && strcasecmp(option->value, "off") != 0)
            return plugin_host->fail(TN_BAD_ARGUMENT, "%s=%s: expected on or off", option->key,
                                     option->value);
    }
    return TN_OK;
}

tn_status cuda_open(uint32_t index, const tn_gpu_request *request, tn_gpu_limits *limits,
                    void **result)
{
    cuda_device *device = *result = calloc(1, sizeof *device);
    if (!device)
        return no_host_memory();
    TN_TRY(read_options(request, device));
    TN_TRY(cuda_describe(index, device, limits));
    if (request->matrices < TN_GPU_MATRICES_OWN)
        limits->matrices = (tn_gpu_matrices){.kind = TN_GPU_MATRICES_NONE};
    device->has_matrices = limits->matrices.kind != TN_GPU_MATRICES_NONE;

    CUcontext context;
    TN_TRY(cuda_check(nvidia.cuDevicePrimaryCtxRetain(&context, device->handle),
                      "cuDevicePrimaryCtxRetain"));
    device->context = context;
    TN_TRY(CUDA_CALL(device, cuStreamCreate, &device->stream, CU_STREAM_NON_BLOCKING));
    for (size_t i = 0; i < CUDA_TICKETS; i++)
        TN_TRY(CUDA_CALL(device, cuEventCreate, &device->events[i],
                         CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC));
    return TN_OK;
}

void cuda_close(void *handle)
{
    cuda_device *device = handle;
    if (device->context) {
        cuda_enter(device);
        if (device->stream) {
            nvidia.cuStreamSynchronize(device->stream);
            nvidia.cuStreamDestroy(device->stream);
        }
        if (device->blas)
            nvidia.cublasLtDestroy(device->blas);
        for (size_t i = 0; i < CUDA_TICKETS && device->events[i]; i++)
            nvidia.cuEventDestroy(device->events[i]);
        cuda_leave(CUDA_SUCCESS);
        nvidia.cuDevicePrimaryCtxRelease(device->handle);
    }
    free(device);
}

tn_status cuda_signal(void *handle, uint64_t *ticket)
{
    cuda_device *device = handle;
    if (device->unmarked) {
        if (device->issued - device->finished == CUDA_TICKETS)
            TN_TRY(cuda_block(device, device->finished + 1));
        TN_TRY(CUDA_CALL(device, cuEventRecord, device->events[(device->issued + 1) % CUDA_TICKETS],
                         cuda_enqueue(device)));
        device->issued++;
        device->unmarked = false;
    }
    *ticket = device->issued;
    return TN_OK;
}

tn_status cuda_poll(void *handle, uint64_t ticket, bool *done)
{
    cuda_device *device = handle;
    if (ticket > device->finished) {
        CUresult result = CUDA_IN(device, cuEventQuery, device->events[ticket % CUDA_TICKETS]);
        if (result != CUDA_ERROR_NOT_READY) {
            TN_TRY(cuda_check(result, "cuEventQuery"));
            device->finished = ticket;
        }
    }
    *done = ticket <= device->finished;
    return TN_OK;
}

tn_status cuda_block(void *handle, uint64_t ticket)
{
    cuda_device *device = handle;
    if (ticket > device->finished) {
        TN_TRY(CUDA_CALL(device, cuEventSynchronize, device->events[ticket % CUDA_TICKETS]));
        device->finished = ticket;
    }
    return TN_OK;
}
