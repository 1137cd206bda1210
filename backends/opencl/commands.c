/* Enqueues dispatches. The queue is in order, so it needs no barriers. OpenCL has no recordings:
 * ours is a kernel object for each command, with its arguments already set. */
#include "context.h"

#include <stdlib.h>

typedef struct recording {
    const gpu_command *commands;
    size_t count;
    cl_kernel kernels[];
} recording;

static tn_status set_arguments(cl_kernel kernel, const gpu_command *command)
{
    const gpu_dispatch *dispatch = command->dispatch;
    if (dispatch->size_count)
        OCL_TRY(clSetKernelArg, kernel, 2 * dispatch->argument_count,
                dispatch->size_count * sizeof dispatch->sizes[0], dispatch->sizes);
    for (cl_uint i = 0; i < dispatch->argument_count; i++) {
        cl_mem memory = command->arguments[i].memory;
        cl_ulong offset = command->arguments[i].offset;
        OCL_TRY(clSetKernelArg, kernel, 2 * i, sizeof(cl_mem), &memory);
        OCL_TRY(clSetKernelArg, kernel, 2 * i + 1, sizeof offset, &offset);
    }
    return TN_OK;
}

static tn_status enqueue(cl_command_queue queue, cl_kernel kernel, const gpu_command *command,
                         cl_event *event)
{
    size_t group[3] = {command->dispatch->group_size, 1, 1}, first[3], threads[3];
    for (size_t axis = 0; axis < 3; axis++) {
        first[axis] = command->first_group[axis] * group[axis];
        threads[axis] = command->group_count[axis] * group[axis];
    }
    if (command->new_submit)
        OCL_TRY(clFlush, queue);
    OCL_TRY(clEnqueueNDRangeKernel, queue, kernel, 3, first, threads, group, 0, NULL, event);
    return TN_OK;
}

/* `events` may be NULL. */
static tn_status run(cl_command_queue queue, const gpu_command *commands, size_t count,
                     cl_event *events)
{
    for (size_t i = 0; i < count; i++) {
        cl_kernel kernel = ((const ocl_kernel *)commands[i].compiled)->handle;
        GPU_TRY(set_arguments(kernel, &commands[i]));
        GPU_TRY(enqueue(queue, kernel, &commands[i], events ? &events[i] : NULL));
    }
    return TN_OK;
}

tn_status gpu_driver_run(gpu_driver *driver, const gpu_command *commands, size_t count)
{
    return run(ocl_enqueue(driver), commands, count, NULL);
}

tn_status gpu_driver_record(gpu_driver *driver, const gpu_command *commands, size_t count,
                            void **result)
{
    (void)driver;
    recording *recorded = *result = calloc(1, sizeof *recorded + count * sizeof(cl_kernel));
    if (!recorded)
        return gpu_no_host_memory();
    recorded->commands = commands;
    for (const gpu_command *command = commands; command < commands + count; command++) {
        cl_int error;
        cl_kernel kernel = clCreateKernel(((const ocl_kernel *)command->compiled)->program,
                                          command->dispatch->entry, &error);
        GPU_TRY(ocl_check(error, "clCreateKernel"));
        recorded->kernels[recorded->count++] = kernel;
        GPU_TRY(set_arguments(kernel, command));
    }
    return TN_OK;
}

tn_status gpu_driver_replay(gpu_driver *driver, void *handle)
{
    const recording *recorded = handle;
    for (size_t i = 0; i < recorded->count; i++)
        GPU_TRY(enqueue(ocl_enqueue(driver), recorded->kernels[i], &recorded->commands[i], NULL));
    return gpu_driver_flush(driver);
}

void gpu_driver_discard(gpu_driver *driver, void *handle)
{
    (void)driver;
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

/* Profiling slows every launch of a queue, so timed work gets a queue of its own. */
tn_status gpu_driver_time(gpu_driver *driver, const gpu_command *commands, size_t count,
                          tn_interval *intervals)
{
    OCL_TRY(clFinish, driver->queue);
    cl_int error;
    cl_command_queue queue =
        clCreateCommandQueue(driver->context, driver->device, CL_QUEUE_PROFILING_ENABLE, &error);
    GPU_TRY(ocl_check(error, "clCreateCommandQueue"));
    cl_event *events = calloc(count, sizeof(cl_event));
    tn_status status = events ? run(queue, commands, count, events) : gpu_no_host_memory();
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
