/* Stands between the OpenCL plugin and its loader, to fail each call that can and to count objects.
 * What finds the devices, once for the process, is left out. */
#include "gpu/intercept.h"
#include "turns.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static cl_command_queue queues[2]; /* the device's, and one for timing */

static cl_int fault(const char *function)
{
    if (!fault_strikes(FAULT_DRIVER_LOSS, function))
        return fault_strikes(FAULT_DRIVER_CALL, function) ? CL_OUT_OF_HOST_MEMORY : CL_SUCCESS;
    for (size_t i = 0; i < COUNT_OF(queues) && queues[i]; i++)
        REAL_OPENCL(clFinish)(queues[i]); /* nothing runs on a device that is lost */
    return CL_DEVICE_NOT_AVAILABLE;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `arguments` brings its own. */
/* `made` is how many objects a call makes. */
#define FALLIBLE(function, made, parameters, arguments)                                            \
    cl_int function parameters                                                                     \
    {                                                                                              \
        cl_int error = fault(#function);                                                           \
        error = error ? error : REAL_OPENCL(function) arguments;                                   \
        live_driver_objects += error == CL_SUCCESS && (made);                                      \
        return error;                                                                              \
    }

/* For a function that returns a pointer, and has a parameter `error`. */
#define MAKER(type, function, made, parameters, arguments)                                         \
    type function parameters                                                                       \
    {                                                                                              \
        cl_int failure = fault(#function);                                                         \
        if (failure && error)                                                                      \
            *error = failure;                                                                      \
        type object = failure ? NULL : REAL_OPENCL(function) arguments;                            \
        live_driver_objects += object && (made);                                                   \
        return object;                                                                             \
    }

/* NOLINTEND(bugprone-macro-parentheses) */

#define RELEASER(function, type)                                                                   \
    cl_int function(type object)                                                                   \
    {                                                                                              \
        live_driver_objects--;                                                                     \
        return REAL_OPENCL(function)(object);                                                      \
    }

#define WAITS cl_uint wait_count, const cl_event *waits, cl_event *event
#define PASS_WAITS wait_count, waits, event
#define ANSWER cl_uint property, size_t size, void *value, size_t *written
#define PASS_ANSWER property, size, value, written

/* clang-format off */
RELEASER(clReleaseContext, cl_context)
RELEASER(clReleaseEvent, cl_event)
RELEASER(clReleaseKernel, cl_kernel)
RELEASER(clReleaseMemObject, cl_mem)
RELEASER(clReleaseProgram, cl_program)
MAKER(cl_context, clCreateContext, true,
      (const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
       void (*notify)(const char *, const void *, size_t, void *), void *user, cl_int *error),
      (properties, count, devices, notify, user, error))
MAKER(cl_mem, clCreateBuffer, true,
      (cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error),
      (context, flags, size, host, error))
MAKER(cl_kernel, clCreateKernel, true,
      (cl_program program, const char *name, cl_int *error), (program, name, error))
MAKER(cl_program, clCreateProgramWithSource, true,
      (cl_context context, cl_uint count, const char **texts, const size_t *sizes, cl_int *error),
      (context, count, texts, sizes, error))
MAKER(cl_program, clCreateProgramWithBinary, true,
      (cl_context context, cl_uint count, const cl_device_id *devices, const size_t *sizes,
       const unsigned char **binaries, cl_int *errors, cl_int *error),
      (context, count, devices, sizes, binaries, errors, error))
MAKER(void *, clEnqueueMapBuffer, false,
      (cl_command_queue queue, cl_mem memory, cl_bool blocks, cl_map_flags flags, size_t offset,
       size_t size, WAITS, cl_int *error),
      (queue, memory, blocks, flags, offset, size, PASS_WAITS, error))
FALLIBLE(clBuildProgram, false,
         (cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
          void (*notify)(cl_program, void *), void *user),
         (program, count, devices, options, notify, user))
FALLIBLE(clSetKernelArg, false,
         (cl_kernel kernel, cl_uint index, size_t size, const void *value),
         (kernel, index, size, value))
FALLIBLE(clEnqueueNDRangeKernel, event,
         (cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
          const size_t *threads, const size_t *group, WAITS),
         (queue, kernel, rank, offset, threads, group, PASS_WAITS))
FALLIBLE(clEnqueueMarkerWithWaitList, event, (cl_command_queue queue, WAITS), (queue, PASS_WAITS))
FALLIBLE(clEnqueueFillBuffer, event,
         (cl_command_queue queue, cl_mem memory, const void *pattern, size_t pattern_size,
          size_t offset, size_t size, WAITS),
         (queue, memory, pattern, pattern_size, offset, size, PASS_WAITS))
FALLIBLE(clEnqueueCopyBuffer, event,
         (cl_command_queue queue, cl_mem source, cl_mem target, size_t from, size_t to,
          size_t size, WAITS),
         (queue, source, target, from, to, size, PASS_WAITS))
FALLIBLE(clEnqueueReadBuffer, event,
         (cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t offset, size_t size,
          void *data, WAITS),
         (queue, memory, blocks, offset, size, data, PASS_WAITS))
FALLIBLE(clEnqueueWriteBuffer, event,
         (cl_command_queue queue, cl_mem memory, cl_bool blocks, size_t offset, size_t size,
          const void *data, WAITS),
         (queue, memory, blocks, offset, size, data, PASS_WAITS))
FALLIBLE(clEnqueueUnmapMemObject, event,
         (cl_command_queue queue, cl_mem memory, void *address, WAITS),
         (queue, memory, address, PASS_WAITS))
FALLIBLE(clFlush, false, (cl_command_queue queue), (queue))
FALLIBLE(clFinish, false, (cl_command_queue queue), (queue))
FALLIBLE(clWaitForEvents, false, (cl_uint count, const cl_event *events), (count, events))
FALLIBLE(clGetDeviceInfo, false, (cl_device_id device, ANSWER), (device, PASS_ANSWER))
FALLIBLE(clGetEventInfo, false, (cl_event event, ANSWER), (event, PASS_ANSWER))
FALLIBLE(clGetEventProfilingInfo, false, (cl_event event, ANSWER), (event, PASS_ANSWER))
FALLIBLE(clGetProgramInfo, false, (cl_program program, ANSWER), (program, PASS_ANSWER))
FALLIBLE(clGetKernelWorkGroupInfo, false,
         (cl_kernel kernel, cl_device_id device, ANSWER), (kernel, device, PASS_ANSWER))
/* clang-format on */

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                      cl_command_queue_properties properties, cl_int *error)
{
    *error = fault("clCreateCommandQueue");
    if (*error)
        return NULL;
    live_driver_objects++;
    return queues[queues[0] != NULL] =
               REAL_OPENCL(clCreateCommandQueue)(context, device, properties, error);
}

cl_int clReleaseCommandQueue(cl_command_queue queue)
{
    live_driver_objects--;
    queues[queues[0] != queue] = NULL;
    return REAL_OPENCL(clReleaseCommandQueue)(queue);
}
