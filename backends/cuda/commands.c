/* Launches commands on the stream, and captures them as graphs. A graph is one chain: kernels
 * overlap by being launched early, as prelude.cuh describes, which costs less than a
 * graph's branches do. */
#include "device.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_WITH_EARLY_LAUNCH = 90 };

/* A kernel's one parameter, of which it takes a part: its buffers, and right after those its sizes.
 */
typedef struct parameters {
    uint32_t first_group[3];
    uint32_t depends;
    uint64_t words[TN_GPU_MAX_BUFFERS + TN_GPU_MAX_SIZES / 2 + 1];
} parameters;

/* With `is_early` it may start while the kernel before it runs. */
static tn_status launch_kernel(cuda_device *device, const tn_gpu_command *command, bool is_early)
{
    parameters given = {.depends = command->barrier};
    memcpy(given.first_group, command->first_group, sizeof given.first_group);
    for (uint32_t i = 0; i < command->buffer_count; i++)
        given.words[i] = cuda_address(command->buffers[i]);
    memcpy(given.words + command->buffer_count, command->sizes,
           command->size_count * sizeof *command->sizes);

    CUlaunchAttribute early = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    const uint32_t *groups = command->group_count;
    CUlaunchConfig config = {groups[0],
                             groups[1],
                             groups[2],
                             command->group_size,
                             1,
                             1,
                             .hStream = cuda_enqueue(device),
                             .attrs = &early,
                             .numAttrs = is_early};
    const cuda_kernel *kernel = command->compiled;
    return CUDA_CALL(device, cuLaunchKernelEx, &config, kernel->function, (void *[]){&given}, NULL);
}

tn_status cuda_launch(void *handle, const tn_gpu_command *command)
{
    return command->op ? cuda_launch_product(handle, command)
                       : launch_kernel(handle, command, false);
}

/* Only within a recording is it known that no kernel writes another's constants. */
static tn_status launch_all(cuda_device *device, const tn_gpu_command *const *commands,
                            size_t count)
{
    for (size_t i = 0; i < count; i++) {
        bool is_early = device->architecture >= FIRST_WITH_EARLY_LAUNCH && i > 0 &&
                        !commands[i - 1]->op && !commands[i]->op &&
                        commands[i]->group_size < CUDA_LONE_GROUP_SIZE;
        TN_TRY(is_early ? launch_kernel(device, commands[i], true)
                        : cuda_launch(device, commands[i]));
    }
    return TN_OK;
}

tn_status cuda_record(void *handle, const tn_gpu_command *const *commands, size_t count,
                      void **recording)
{
    cuda_device *device = handle;
    /* Relaxed, so that what other threads do with CUDA meanwhile is no error. */
    TN_TRY(CUDA_CALL(device, cuStreamBeginCapture, cuda_enqueue(device),
                     CU_STREAM_CAPTURE_MODE_RELAXED));
    tn_status status = launch_all(device, commands, count);
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CUresult result = CUDA_IN(device, cuStreamEndCapture, cuda_enqueue(device), &graph);
    if (status == TN_OK && result == CUDA_SUCCESS)
        result = CUDA_IN(device, cuGraphInstantiateWithFlags, &executable, graph, 0);
    if (graph)
        CUDA_IN(device, cuGraphDestroy, graph);
    *recording = executable;
    if (status == TN_OK)
        status = cuda_check(result, "capturing a graph");
    /* Another thread that waits for the whole device spoils a capture. */
    return status == TN_LAUNCH_FAILED ? TN_UNSUPPORTED : status;
}

tn_status cuda_replay(void *handle, void *recording)
{
    return CUDA_CALL(handle, cuGraphLaunch, recording, cuda_enqueue(handle));
}

void cuda_discard(void *handle, void *recording)
{
    CUDA_IN(handle, cuGraphExecDestroy, recording);
}

/* `marks` gets an event before the first command, and one after each. */
static tn_status time_between(cuda_device *device, const tn_gpu_command *const *commands,
                              size_t count, CUevent *marks, tn_interval *intervals)
{
    for (size_t i = 0; i <= count; i++)
        TN_TRY(CUDA_CALL(device, cuEventCreate, &marks[i], CU_EVENT_DEFAULT));
    for (size_t i = 0; i <= count; i++) {
        TN_TRY(CUDA_CALL(device, cuEventRecord, marks[i], cuda_enqueue(device)));
        TN_TRY(i < count ? cuda_launch(device, commands[i]) : TN_OK);
    }
    TN_TRY(CUDA_CALL(device, cuEventSynchronize, marks[count]));
    for (size_t i = 0; i < count; i++) {
        float milliseconds;
        TN_TRY(CUDA_CALL(device, cuEventElapsedTime, &milliseconds, marks[0], marks[i + 1]));
        intervals[i] = (tn_interval){i ? intervals[i - 1].end : 0, 1e-3 * milliseconds};
    }
    return TN_OK;
}

tn_status cuda_time(void *handle, const tn_gpu_command *const *commands, size_t count,
                    tn_interval *intervals)
{
    CUevent *marks = (CUevent *)calloc(count + 1, sizeof(CUevent));
    if (!marks)
        return no_host_memory();
    tn_status status = time_between(handle, commands, count, marks, intervals);
    for (size_t i = 0; i <= count && marks[i]; i++)
        CUDA_IN(handle, cuEventDestroy, marks[i]);
    free((void *)marks);
    return status;
}
