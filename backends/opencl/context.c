/* Opens and closes an OpenCL device, and keeps its tickets. Also what OpenCL's errors mean. */
#include "context.h"

#include <stdlib.h>

tn_status ocl_status(cl_int error)
{
    switch (error) {
    case CL_SUCCESS:
        return TN_OK;
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_INVALID_BUFFER_SIZE:
    case CL_MAP_FAILURE:
        return TN_OUT_OF_MEMORY;
    /* OpenCL has no error for a lost device. Drivers use these, as the queue is ours and valid. */
    case CL_DEVICE_NOT_AVAILABLE:
    case CL_INVALID_COMMAND_QUEUE:
    case CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST:
        return TN_DEVICE_LOST;
    default:
        return TN_LAUNCH_FAILED;
    }
}

tn_status ocl_check(cl_int error, const char *function)
{
    return check_call(ocl_status(error), function, error);
}

tn_status ocl_open(uint32_t index, const tn_gpu_request *request, tn_gpu_limits *limits,
                   void **device)
{
    (void)request;
    ocl_driver *driver = *device = calloc(1, sizeof *driver);
    if (!driver)
        return no_host_memory();
    TN_TRY(ocl_find_device(index, &driver->device));
    cl_platform_id platform;
    OCL_TRY(clGetDeviceInfo, driver->device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform,
            NULL);
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    cl_int error;
    driver->context = clCreateContext(properties, 1, &driver->device, NULL, NULL, &error);
    TN_TRY(ocl_check(error, "clCreateContext"));
    driver->queue = clCreateCommandQueue(driver->context, driver->device, 0, &error);
    TN_TRY(ocl_check(error, "clCreateCommandQueue"));
    driver->is_nvidia = ocl_is_nvidia(driver->device);
    ocl_read_limits(driver->device, limits);
    if (!limits->memory || !limits->max_allocation || !limits->compute_units ||
        !limits->max_group_size)
        return plugin_host->fail(TN_OUT_OF_MEMORY, "the driver failed to give the device's limits");
    ocl_read_identity(driver->device, driver->identity, sizeof driver->identity);
    limits->identity = driver->identity;
    return TN_OK;
}

static void retire(ocl_driver *driver, uint64_t ticket)
{
    while (driver->finished < ticket)
        clReleaseEvent(driver->markers[++driver->finished % OCL_TICKETS]);
}

void ocl_close(void *device)
{
    ocl_driver *driver = device;
    if (driver->queue) {
        clFinish(driver->queue);
        retire(driver, driver->issued);
        clReleaseCommandQueue(driver->queue);
    }
    if (driver->context)
        clReleaseContext(driver->context);
    free(driver);
}

tn_status ocl_flush(void *device)
{
    ocl_driver *driver = device;
    OCL_TRY(clFlush, driver->queue);
    return TN_OK;
}

tn_status ocl_signal(void *device, uint64_t *ticket)
{
    ocl_driver *driver = device;
    if (driver->unmarked) {
        if (driver->issued - driver->finished == OCL_TICKETS)
            TN_TRY(ocl_block(driver, driver->finished + 1));
        OCL_TRY(clEnqueueMarkerWithWaitList, driver->queue, 0, NULL,
                &driver->markers[(driver->issued + 1) % OCL_TICKETS]);
        driver->issued++;
        driver->unmarked = false;
        TN_TRY(ocl_flush(driver));
    }
    *ticket = driver->issued;
    return TN_OK;
}

tn_status ocl_poll(void *device, uint64_t ticket, bool *done)
{
    ocl_driver *driver = device;
    *done = ticket <= driver->finished;
    if (*done)
        return TN_OK;
    cl_int state;
    OCL_TRY(clGetEventInfo, driver->markers[ticket % OCL_TICKETS],
            CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    if (state < 0)
        return plugin_host->fail(TN_DEVICE_LOST, "the device was lost (queued work ended with %d)",
                                 state);
    *done = state == CL_COMPLETE;
    if (*done)
        retire(driver, ticket);
    return TN_OK;
}

tn_status ocl_block(void *device, uint64_t ticket)
{
    ocl_driver *driver = device;
    if (ticket <= driver->finished)
        return TN_OK;
    /* After a failure of queued work, OpenCL leaves the whole context undefined. */
    cl_int error = clWaitForEvents(1, &driver->markers[ticket % OCL_TICKETS]);
    if (error != CL_SUCCESS)
        return plugin_host->fail(TN_DEVICE_LOST, "the device was lost (clWaitForEvents gave %d)",
                                 error);
    retire(driver, ticket);
    return TN_OK;
}
