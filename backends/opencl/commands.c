/* Enqueues dispatches. The queue is in order, so it needs no barriers. OpenCL has no recordings:
 * ours is a kernel object for each command, with its arguments already set. */
#include "context.h"

#include <stdlib.h>

typedef struct recording {
    const tn_gpu_command *const *commands;
    size_t count;
    cl_kernel kernels[];
} recording;

static tn_status set_arguments(cl_kernel kernel, const tn_gpu_command *command)
{
    if (command->size_count)
        OCL_TRY(clSetKernelArg, kernel, 2 * command->buffer_count,
                command->size_count * sizeof command->sizes[0], command->sizes);
    for (cl_uint i = 0; i < command->buffer_count; i++) {
        cl_mem memory = command->buffers[i].memory;
        cl_ulong offset = command->buffers[i].offset;
        OCL_TRY(clSetKernelArg, kernel, 2 * i, sizeof(cl_mem), &memory);
        OCL_TRY(clSetKernelArg, kernel, 2 * i + 1, sizeof offset, &offset);
    }
    return TN_OK;
}

static tn_status enqueue(cl_command_queue queue, cl_kernel kernel, const tn_gpu_command *command,
                         cl_event *event)
{
    size_t group[3] = {command->group_size, 1, 1}, first[3], threads[3];
    for (size_t axis = 0; axis < 3; axis++) {
        first[axis] = command->first_group[axis] * group[axis];
        threads[axis] = command->group_count[axis] * group[axis];
    }
    OCL_TRY(clEnqueueNDRangeKernel, queue, kernel, 3, first, threads, group, 0, NULL, event);
    return TN_OK;
}

/* `event` may be NULL. */
static tn_status launch(cl_command_queue queue, const tn_gpu_command *command, cl_event *event)
{
    cl_kernel kernel = ((const ocl_kernel *)command->compiled)->handle;
    TN_TRY(set_arguments(kernel, command));
    return enqueue(queue, kernel, command, event);
}

tn_status ocl_launch(void *device, const tn_gpu_command *command)
{
    return launch(ocl_enqueue(device), command, NULL);
}

tn_status ocl_record(void *device, const tn_gpu_command *const *commands, size_t count,
                     void **result)
{
    (void)device;
    recording *recorded = *result = calloc(1, sizeof *recorded + count * sizeof(cl_kernel));
    if (!recorded)
        return no_host_memory();
    recorded->commands = commands;
    for (size_t i = 0; i < count; i++) {
        const tn_gpu_command *command = commands[i];
        cl_int error;
        cl_kernel kernel = clCreateKernel(((const ocl_kernel *)command->compiled)->program,
                                          command->entry, &error);
        TN_TRY(ocl_check(error, "clCreateKernel"));
        recorded->kernels[recorded->count++] = kernel;
        TN_TRY(set_arguments(kernel, command));
    }
    return TN_OK;
}

tn_status ocl_replay(void *device, void *handle)
{
    ocl_driver *driver = device;
    const recording *recorded = handle;
    for (size_t i = 0; i < recorded->count; i++) {
        if (recorded->commands[i]->new_submit)
            TN_TRY(ocl_flush(driver));
        TN_TRY(enqueue(ocl_enqueue(driver), recorded->kernels[i], recorded->commands[i], NULL));
    }
    return ocl_flush(driver);
}

void ocl_discard(void *device, void *handle)
{
    (void)device;
    recording *recorded = handle;
    for (size_t i = 0; i < recorded->count; i++)
        clReleaseKernel(recorded->kernels[i]);
    free(recorded);
}

static tn_status read_intervals(const cl_event *events, size_t count, tn_interval *intervals)
{
    cl_ulong origin = 0;
    for (size_t i = 0; i < count; i++) {
        cl_ulong start, end;
        OCL_TRY(clGetEventProfilingInfo, events[i], CL_PROFILING_COMMAND_START, sizeof start,
                &start, NULL);
        OCL_TRY(clGetEventProfilingInfo, events[i], CL_PROFILING_COMMAND_END, sizeof end, &end,
                NULL);
        origin = i == 0 ? start : origin;
        intervals[i] =
            (tn_interval){1e-9 * (double)(start - origin), 1e-9 * (double)(end - origin)};
    }
    return TN_OK;
}

static tn_status run_timed(cl_command_queue queue, const tn_gpu_command *const *commands,
                           size_t count, cl_event *events)
{
    for (size_t i = 0; i < count; i++) {
        if (commands[i]->new_submit)
            OCL_TRY(clFlush, queue);
        TN_TRY(launch(queue, commands[i], &events[i]));
    }
    return TN_OK;
}

/* Profiling slows every launch of a queue, so timed work gets a queue of its own. */
tn_status ocl_time(void *device, const tn_gpu_command *const *commands, size_t count,
                   tn_interval *intervals)
{
    ocl_driver *driver = device;
    OCL_TRY(clFinish, driver->queue);
    cl_int error;
    cl_command_queue queue =
        clCreateCommandQueue(driver->context, driver->device, CL_QUEUE_PROFILING_ENABLE, &error);
    TN_TRY(ocl_check(error, "clCreateCommandQueue"));
    cl_event *events = calloc(count, sizeof(cl_event));
    tn_status status = events ? run_timed(queue, commands, count, events) : no_host_memory();
    error = clFinish(queue);
    if (status == TN_OK)
        status = ocl_check(error, "clFinish");
    if (status == TN_OK)
        status = read_intervals(events, count, intervals);
    for (size_t i = 0; events && i < count && events[i]; i++)
        clReleaseEvent(events[i]);
    free(events);
    clReleaseCommandQueue(queue);
    return status;
}
