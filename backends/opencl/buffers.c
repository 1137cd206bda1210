/* The driver's memory and transfers. Device memory is a cl_mem. Pinned memory is a cl_mem that
 * stays mapped, whose address drivers recognise in a read or a write. */
#include "context.h"

/* While allocating, running out of resources means running out of memory. */
static tn_status check_allocation(cl_int error, const char *function)
{
    return ocl_check(error == CL_OUT_OF_RESOURCES ? CL_MEM_OBJECT_ALLOCATION_FAILURE : error,
                     function);
}

static cl_int fill(gpu_driver *driver, cl_mem memory, uint64_t offset, uint64_t bytes)
{
    static const cl_uint zero = 0;
    size_t pattern_bytes = (offset | bytes) % sizeof zero == 0 ? sizeof zero : 1;
    return clEnqueueFillBuffer(ocl_enqueue(driver), memory, &zero, pattern_bytes, offset, bytes, 0,
                               NULL, NULL);
}

tn_status gpu_driver_alloc(gpu_driver *driver, uint64_t bytes, void **result)
{
    cl_int error;
    bytes = gpu_pad(bytes, GPU_BINDING_ALIGNMENT);
    cl_mem memory = clCreateBuffer(driver->context, CL_MEM_READ_WRITE, bytes, NULL, &error);
    GPU_TRY(check_allocation(error, "clCreateBuffer"));
    /* A driver may find the memory only now, at its first use. */
    error = fill(driver, memory, 0, bytes);
    if (error == CL_SUCCESS)
        *result = memory;
    else
        clReleaseMemObject(memory);
    return check_allocation(error, "clEnqueueFillBuffer");
}

void gpu_driver_free(gpu_driver *driver, void *memory)
{
    (void)driver;
    clReleaseMemObject(memory);
}

tn_status gpu_driver_pin(gpu_driver *driver, uint64_t bytes, gpu_pinned *pinned)
{
    cl_int error;
    cl_mem memory = clCreateBuffer(driver->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                                   bytes, NULL, &error);
    GPU_TRY(check_allocation(error, "clCreateBuffer"));
    void *address = clEnqueueMapBuffer(driver->queue, memory, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                                       0, bytes, 0, NULL, NULL, &error);
    if (error == CL_SUCCESS)
        *pinned = (gpu_pinned){memory, address, bytes};
    else
        clReleaseMemObject(memory);
    return check_allocation(error, "clEnqueueMapBuffer");
}

void gpu_driver_unpin(gpu_driver *driver, const gpu_pinned *pinned)
{
    clEnqueueUnmapMemObject(ocl_enqueue(driver), pinned->memory, pinned->address, 0, NULL, NULL);
    clReleaseMemObject(pinned->memory);
}

tn_status gpu_driver_zero(gpu_driver *driver, gpu_address target, uint64_t bytes)
{
    return ocl_check(fill(driver, target.memory, target.offset, bytes), "clEnqueueFillBuffer");
}

tn_status gpu_driver_copy(gpu_driver *driver, gpu_address target, gpu_address source,
                          uint64_t bytes)
{
    OCL_TRY(clEnqueueCopyBuffer, ocl_enqueue(driver), source.memory, target.memory, source.offset,
            target.offset, bytes, 0, NULL, NULL);
    return TN_OK;
}

tn_status gpu_driver_upload(gpu_driver *driver, gpu_address target, const gpu_pinned *source,
                            uint64_t offset, uint64_t bytes)
{
    OCL_TRY(clEnqueueWriteBuffer, ocl_enqueue(driver), target.memory, CL_FALSE, target.offset,
            bytes, source->address + offset, 0, NULL, NULL);
    return TN_OK;
}

tn_status gpu_driver_download(gpu_driver *driver, const gpu_pinned *target, uint64_t offset,
                              gpu_address source, uint64_t bytes)
{
    OCL_TRY(clEnqueueReadBuffer, ocl_enqueue(driver), source.memory, CL_FALSE, source.offset, bytes,
            target->address + offset, 0, NULL, NULL);
    return TN_OK;
}
