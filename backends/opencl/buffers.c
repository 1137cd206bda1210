/* The driver's memory and transfers. Device memory is a cl_mem. Pinned memory is a cl_mem that
 * stays mapped, whose address drivers recognise in a read or a write. */
#include "context.h"

/* While allocating, running out of resources means running out of memory. */
static tn_status check_allocation(cl_int error, const char *function)
{
    return ocl_check(error == CL_OUT_OF_RESOURCES ? CL_MEM_OBJECT_ALLOCATION_FAILURE : error,
                     function);
}

tn_status ocl_alloc(void *device, uint64_t bytes, void **memory)
{
    ocl_driver *driver = device;
    cl_int error;
    *memory = clCreateBuffer(driver->context, CL_MEM_READ_WRITE, bytes, NULL, &error);
    return check_allocation(error, "clCreateBuffer");
}

void ocl_free(void *device, void *memory)
{
    (void)device;
    clReleaseMemObject(memory);
}

tn_status ocl_pin(void *device, uint64_t bytes, void **pinned, void **pointer)
{
    ocl_driver *driver = device;
    cl_int error;
    cl_mem memory = clCreateBuffer(driver->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                                   bytes, NULL, &error);
    TN_TRY(check_allocation(error, "clCreateBuffer"));
    *pointer = clEnqueueMapBuffer(driver->queue, memory, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                  bytes, 0, NULL, NULL, &error);
    if (error == CL_SUCCESS)
        *pinned = memory;
    else
        clReleaseMemObject(memory);
    return check_allocation(error, "clEnqueueMapBuffer");
}

void ocl_unpin(void *device, void *memory, void *pointer)
{
    ocl_driver *driver = device;
    clEnqueueUnmapMemObject(ocl_enqueue(driver), memory, pointer, 0, NULL, NULL);
    clReleaseMemObject(memory);
}

/* A driver may find a new buffer's memory only now, at its first use. */
tn_status ocl_zero(void *device, tn_gpu_address target, uint64_t bytes)
{
    ocl_driver *driver = device;
    static const cl_uint zero = 0;
    size_t pattern_bytes = (target.offset | bytes) % sizeof zero == 0 ? sizeof zero : 1;
    return check_allocation(clEnqueueFillBuffer(ocl_enqueue(driver), target.memory, &zero,
                                                pattern_bytes, target.offset, bytes, 0, NULL, NULL),
                            "clEnqueueFillBuffer");
}

tn_status ocl_copy(void *device, tn_gpu_address target, tn_gpu_address source, uint64_t bytes)
{
    ocl_driver *driver = device;
    OCL_TRY(clEnqueueCopyBuffer, ocl_enqueue(driver), source.memory, target.memory, source.offset,
            target.offset, bytes, 0, NULL, NULL);
    return TN_OK;
}

tn_status ocl_upload(void *device, tn_gpu_address target, tn_gpu_host_address source,
                     uint64_t bytes)
{
    ocl_driver *driver = device;
    OCL_TRY(clEnqueueWriteBuffer, ocl_enqueue(driver), target.memory, CL_FALSE, target.offset,
            bytes, source.pointer, 0, NULL, NULL);
    return TN_OK;
}

tn_status ocl_download(void *device, tn_gpu_host_address target, tn_gpu_address source,
                       uint64_t bytes)
{
    ocl_driver *driver = device;
    OCL_TRY(clEnqueueReadBuffer, ocl_enqueue(driver), source.memory, CL_FALSE, source.offset, bytes,
            target.pointer, 0, NULL, NULL);
    return TN_OK;
}
