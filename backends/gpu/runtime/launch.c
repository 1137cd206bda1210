/* Turns launches into the driver's commands.
 *
 * Launches that are independent of each other form a level. Within one, all first dispatches go
 * together, then one barrier, then all second dispatches, so ops of several dispatches overlap too.
 * A desktop driver resets a GPU that spends about two seconds in one submit, so the commands are
 * divided among submits by their work, and so is a dispatch that is too much for one.
 */
#include "launch.h"
#include "kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct sequence {
    gpu_command *commands;
    size_t count, capacity;
    double work;         /* in the latest submit */
    bool checks_indices; /* some command may report a bad index */
    void *recording;     /* the driver's */
} sequence;

static gpu_address bind(const gpu_device *device, const tn_launch *launch, gpu_argument argument)
{
    const gpu_kernel *kernel = launch->kernel->state;
    if (argument.source == GPU_FROM_ERROR)
        return gpu_reports_address(&device->reports, kernel->report_place);
    tn_binding binding = launch->scratch;
    if (argument.source != GPU_FROM_SCRATCH)
        binding =
            (argument.source == GPU_FROM_INPUT ? launch->inputs : launch->outputs)[argument.index];
    return (gpu_address){((gpu_buffer_handle *)binding.buffer)->memory, binding.offset};
}

static tn_status append(const gpu_device *device, sequence *list, gpu_command *command, double work)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 2;
        gpu_command *commands = realloc(list->commands, capacity * sizeof *commands);
        if (!commands)
            return gpu_no_host_memory();
        list->commands = commands;
        list->capacity = capacity;
    }
    command->new_submit = list->count > 0 && list->work + work > (double)device->limits.submit_work;
    list->work = command->new_submit ? work : list->work + work;
    list->commands[list->count++] = *command;
    return TN_OK;
}

/* Slices the grid along its longest axis. */
static tn_status append_slices(const gpu_device *device, sequence *list, gpu_command command)
{
    const gpu_dispatch *dispatch = command.dispatch;
    size_t axis = 0;
    for (size_t other = 1; other < 3; other++)
        if (dispatch->group_count[other] > dispatch->group_count[axis])
            axis = other;
    uint32_t extent = dispatch->group_count[axis];
    double slice_work = fmax(dispatch->work, 1) / extent;
    uint32_t step =
        (uint32_t)fmin(fmax((double)device->limits.submit_work / slice_work, 1), extent);
    memcpy(command.group_count, dispatch->group_count, sizeof command.group_count);
    for (uint32_t first = 0; first < extent; first += command.group_count[axis]) {
        command.first_group[axis] = first;
        command.group_count[axis] = extent - first < step ? extent - first : step;
        GPU_TRY(append(device, list, &command, slice_work * command.group_count[axis]));
        command.barrier = false;
    }
    return TN_OK;
}

/* Appends the dispatches of one launch that lie after `stage` of its own barriers. The first takes
 * `*barrier`, and clears it. */
static tn_status append_stage(const gpu_device *device, sequence *list, const tn_launch *launch,
                              size_t position, uint32_t stage, bool *barrier)
{
    const gpu_kernel *kernel = launch->kernel->state;
    uint32_t barriers = 0;
    for (uint32_t i = 0; i < kernel->program.dispatch_count; i++) {
        const gpu_dispatch *dispatch = &kernel->program.dispatches[i];
        barriers += i > 0 && !dispatch->independent;
        if (barriers != stage)
            continue;
        gpu_command command = {.dispatch = dispatch,
                               .compiled = kernel->codes[i]->compiled,
                               .barrier = *barrier,
                               .launch = position};
        if (!command.compiled)
            return gpu_host->fail(TN_LAUNCH_FAILED, "kernel %s has not been built",
                                  kernel->program.name);
        for (uint32_t j = 0; j < dispatch->argument_count; j++)
            command.arguments[j] = bind(device, launch, dispatch->arguments[j]);
        list->checks_indices |= kernel->program.checks_indices;
        GPU_TRY(append_slices(device, list, command));
        *barrier = false;
    }
    return TN_OK;
}

static tn_status append_level(const gpu_device *device, sequence *list,
                              const tn_launch *const *launches, size_t first, size_t end)
{
    for (uint32_t stage = 0;; stage++) {
        bool barrier = true;
        for (size_t i = first; i < end; i++)
            GPU_TRY(append_stage(device, list, launches[i], i, stage, &barrier));
        if (barrier)
            return TN_OK; /* no launch has this many stages */
    }
}

static tn_status append_launches(const gpu_device *device, sequence *list,
                                 const tn_launch *const *launches, size_t count, bool overlap)
{
    for (size_t first = 0, end; first < count; first = end) {
        end = first + 1;
        while (overlap && end < count && (launches[end]->flags & TN_LAUNCH_INDEPENDENT))
            end++;
        GPU_TRY(append_level(device, list, launches, first, end));
    }
    return TN_OK;
}

tn_status gpu_launch(void *handle, const tn_launch *launch)
{
    gpu_device *device = handle;
    sequence list = {0};
    tn_status status = append_launches(device, &list, &launch, 1, false);
    if (status == TN_OK && list.count > 0) {
        list.commands[0].barrier = !(launch->flags & TN_LAUNCH_INDEPENDENT);
        device->launched_work += list.work;
        if (device->launched_work > (double)device->limits.submit_work) {
            list.commands[0].new_submit = true;
            device->launched_work = list.work;
        }
        device->reports.may_be_written |= list.checks_indices;
        status = gpu_driver_run(device->driver, list.commands, list.count);
    }
    free(list.commands);
    return status;
}

tn_status gpu_record(void *handle, const tn_launch *const *launches, size_t count, void **recording)
{
    gpu_device *device = handle;
    sequence *list = calloc(1, sizeof *list);
    if (!list)
        return gpu_no_host_memory();
    tn_status status = append_launches(device, list, launches, count, true);
    if (status == TN_OK)
        status = gpu_driver_record(device->driver, list->commands, list->count, &list->recording);
    if (status == TN_OK)
        *recording = list;
    else
        gpu_discard(device, list);
    return status;
}

tn_status gpu_replay(void *handle, void *recording)
{
    gpu_device *device = handle;
    const sequence *list = recording;
    device->reports.may_be_written |= list->checks_indices;
    return gpu_driver_replay(device->driver, list->recording);
}

void gpu_discard(void *handle, void *recording)
{
    gpu_device *device = handle;
    sequence *list = recording;
    if (list->recording)
        gpu_driver_discard(device->driver, list->recording);
    free(list->commands);
    free(list);
}

static tn_status time_commands(gpu_device *device, const sequence *list, tn_interval *intervals)
{
    tn_interval *own = calloc(list->count, sizeof *own);
    if (!own)
        return gpu_no_host_memory();
    device->reports.may_be_written |= list->checks_indices;
    tn_status status = gpu_driver_time(device->driver, list->commands, list->count, own);
    for (size_t i = 0; status == TN_OK && i < list->count; i++) {
        size_t launch = list->commands[i].launch;
        if (i == 0 || list->commands[i - 1].launch != launch)
            intervals[launch].start = own[i].start;
        intervals[launch].end = own[i].end;
    }
    free(own);
    return status;
}

/* The launches run one after another, so that each interval is one launch's own. */
tn_status gpu_time(void *handle, const tn_launch *const *launches, size_t count,
                   tn_interval *intervals)
{
    sequence list = {0};
    tn_status status = append_launches(handle, &list, launches, count, false);
    if (status == TN_OK && list.count > 0)
        status = time_commands(handle, &list, intervals);
    free(list.commands);
    return status;
}
