/* Memory and transfers. The handle of device memory is its address, and so is that of pinned. */
#include "device.h"

tn_status cuda_alloc(void *handle, uint64_t bytes, void **memory)
{
    CUdeviceptr address;
    TN_TRY(CUDA_CALL(handle, cuMemAlloc, &address, bytes));
    *memory = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): never dereferenced
    return TN_OK;
}

/* The driver waits for the work that is queued. */
void cuda_free(void *handle, void *memory)
{
    CUDA_IN(handle, cuMemFree, cuda_address((tn_gpu_address){memory, 0}));
}

tn_status cuda_pin(void *handle, uint64_t bytes, void **memory, void **pointer)
{
    TN_TRY(CUDA_CALL(handle, cuMemHostAlloc, pointer, bytes, 0));
    *memory = *pointer;
    return TN_OK;
}

void cuda_unpin(void *handle, void *memory, void *pointer)
{
    (void)memory;
    CUDA_IN(handle, cuMemFreeHost, pointer);
}

tn_status cuda_zero(void *handle, tn_gpu_address target, uint64_t bytes)
{
    return CUDA_CALL(handle, cuMemsetD8Async, cuda_address(target), 0, bytes, cuda_enqueue(handle));
}

tn_status cuda_copy(void *handle, tn_gpu_address target, tn_gpu_address source, uint64_t bytes)
{
    return CUDA_CALL(handle, cuMemcpyDtoDAsync, cuda_address(target), cuda_address(source), bytes,
                     cuda_enqueue(handle));
}

tn_status cuda_upload(void *handle, tn_gpu_address target, tn_gpu_host_address source,
                      uint64_t bytes)
{
    return CUDA_CALL(handle, cuMemcpyHtoDAsync, cuda_address(target), source.pointer, bytes,
                     cuda_enqueue(handle));
}

tn_status cuda_download(void *handle, tn_gpu_host_address target, tn_gpu_address source,
                        uint64_t bytes)
{
    return CUDA_CALL(handle, cuMemcpyDtoHAsync, target.pointer, cuda_address(source), bytes,
                     cuda_enqueue(handle));
}
