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

/* A command with the addresses that it will point to, once it no longer moves. */
typedef struct gpu_command {
    tn_gpu_command given;
    size_t launch; /* which of the launches it belongs to */
    tn_gpu_address addresses[GPU_MAX_ARGUMENTS];
} gpu_command;

typedef struct sequence {
    gpu_command *commands;
    size_t count, capacity;
    const tn_gpu_command **listed; /* for the driver's slots that take many */
    double work;                   /* in the latest submit */
    bool checks_indices;           /* some command may report a bad index */
    bool is_recorded;              /* by the driver */
    void *recording;
} sequence;

tn_gpu_command gpu_command_for(const gpu_dispatch *dispatch, void *compiled)
{
    tn_gpu_command command = {.size = sizeof command,
                              .compiled = compiled,
                              .entry = dispatch->entry,
                              .group_size = dispatch->group_size,
                              .shared_bytes = dispatch->shared_bytes,
                              .buffer_count = dispatch->argument_count,
                              .size_count = dispatch->size_count,
                              .sizes = dispatch->sizes};
    memcpy(command.group_count, dispatch->group_count, sizeof command.group_count);
    return command;
}

static const tn_gpu_command *settle(gpu_command *command)
{
    tn_gpu_command *given = &command->given;
    if (given->op) {
        given->inputs = command->addresses;
        given->outputs = command->addresses + given->op->input_count;
    } else {
        given->buffers = command->addresses;
    }
    return given;
}

static tn_gpu_address address_of(tn_binding binding)
{
    const gpu_buffer_handle *buffer = binding.buffer;
    return (tn_gpu_address){buffer ? buffer->memory : NULL, binding.offset};
}

static tn_gpu_address bind(const gpu_device *device, const tn_launch *launch, gpu_argument argument)
{
    const gpu_kernel *kernel = launch->kernel->state;
    if (argument.source == GPU_FROM_ERROR)
        return gpu_reports_address(&device->reports, kernel->report_place);
    if (argument.source == GPU_FROM_SCRATCH)
        return address_of(launch->scratch);
    return address_of(
        (argument.source == GPU_FROM_INPUT ? launch->inputs : launch->outputs)[argument.index]);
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
    bool is_full = list->count > 0 && list->work + work > (double)device->limits.submit_work;
    command->given.new_submit = is_full;
    list->work = is_full ? work : list->work + work;
    list->commands[list->count++] = *command;
    return TN_OK;
}

/* Slices the grid along its longest axis. */
static tn_status append_slices(const gpu_device *device, sequence *list,
                               const gpu_dispatch *dispatch, gpu_command *command)
{
    if (!(gpu_slots.flags & TN_GPU_LAUNCHES_SLICES))
        return append(device, list, command, dispatch->work);
    size_t axis = 0;
    for (size_t other = 1; other < 3; other++)
        if (dispatch->group_count[other] > dispatch->group_count[axis])
            axis = other;
    uint32_t extent = dispatch->group_count[axis];
    double slice_work = fmax(dispatch->work, 1) / extent;
    uint32_t step =
        (uint32_t)fmin(fmax((double)device->limits.submit_work / slice_work, 1), extent);
    tn_gpu_command *given = &command->given;
    for (uint32_t first = 0; first < extent; first += given->group_count[axis]) {
        given->first_group[axis] = first;
        given->group_count[axis] = extent - first < step ? extent - first : step;
        GPU_TRY(append(device, list, command, slice_work * given->group_count[axis]));
        given->barrier = false;
    }
    return TN_OK;
}

static tn_status append_call(const gpu_device *device, sequence *list, const tn_launch *launch,
                             size_t position, bool barrier)
{
    const gpu_kernel *kernel = launch->kernel->state;
    const tn_op *op = kernel->op;
    gpu_command command = {.given = {.size = sizeof command.given,
                                     .barrier = barrier,
                                     .op = op,
                                     .state = kernel->call.state,
                                     .scratch = address_of(launch->scratch)},
                           .launch = position};
    double work = 0;
    for (uint32_t i = 0; i < op->input_count; i++) {
        command.addresses[i] = address_of(launch->inputs[i]);
        work += op->inputs[i] ? (double)tn_operand_elements(op->inputs[i]) : 0;
    }
    for (uint32_t i = 0; i < op->output_count; i++)
        command.addresses[op->input_count + i] = address_of(launch->outputs[i]);
    return append(device, list, &command, work);
}

/* Appends the dispatches of one launch that lie after `stage` of its own barriers. The first takes
 * `*barrier`, and clears it. */
static tn_status append_stage(const gpu_device *device, sequence *list, const tn_launch *launch,
                              size_t position, uint32_t stage, bool *barrier)
{
    const gpu_kernel *kernel = launch->kernel->state;
    if (kernel->call.size && stage == 0) {
        GPU_TRY(append_call(device, list, launch, position, *barrier));
        *barrier = false;
    }
    uint32_t barriers = 0;
    for (uint32_t i = 0; i < kernel->program.dispatch_count; i++) {
        const gpu_dispatch *dispatch = &kernel->program.dispatches[i];
        barriers += i > 0 && !dispatch->independent;
        if (barriers != stage)
            continue;
        gpu_command command = {.given = gpu_command_for(dispatch, kernel->codes[i]->compiled),
                               .launch = position};
        command.given.barrier = *barrier;
        if (!command.given.compiled)
            return gpu_host->fail(TN_LAUNCH_FAILED, "kernel %s has not been built",
                                  kernel->program.name);
        for (uint32_t j = 0; j < dispatch->argument_count; j++)
            command.addresses[j] = bind(device, launch, dispatch->arguments[j]);
        list->checks_indices |= kernel->program.checks_indices;
        GPU_TRY(append_slices(device, list, dispatch, &command));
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

static tn_status list_commands(sequence *list)
{
    list->listed = (const tn_gpu_command **)calloc(list->count + 1, sizeof(tn_gpu_command *));
    if (!list->listed)
        return gpu_no_host_memory();
    for (size_t i = 0; i < list->count; i++)
        list->listed[i] = settle(&list->commands[i]);
    return TN_OK;
}

static void free_commands(sequence *list)
{
    free(list->commands);
    free((void *)list->listed);
}

static tn_status run_commands(gpu_device *device, sequence *list)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->commands[i].given.new_submit)
            GPU_TRY(gpu_driver_flush(device->driver));
        GPU_TRY(gpu_slots.launch(device->driver->handle, settle(&list->commands[i])));
    }
    return TN_OK;
}

tn_status gpu_launch(void *handle, const tn_launch *launch)
{
    gpu_device *device = handle;
    sequence list = {0};
    tn_status status = append_launches(device, &list, &launch, 1, false);
    if (status == TN_OK && list.count > 0) {
        list.commands[0].given.barrier = !(launch->flags & TN_LAUNCH_INDEPENDENT);
        device->launched_work += list.work;
        if (device->launched_work > (double)device->limits.submit_work) {
            list.commands[0].given.new_submit = true;
            device->launched_work = list.work;
        }
        device->reports.may_be_written |= list.checks_indices;
        status = run_commands(device, &list);
    }
    free_commands(&list);
    return status;
}

static tn_status offer_to_record(gpu_device *device, sequence *list)
{
    GPU_TRY(list_commands(list));
    tn_status status =
        gpu_slots.record(device->driver->handle, list->listed, list->count, &list->recording);
    list->is_recorded = status == TN_OK;
    return status == TN_UNSUPPORTED ? TN_OK : status;
}

tn_status gpu_record(void *handle, const tn_launch *const *launches, size_t count, void **recording)
{
    gpu_device *device = handle;
    sequence *list = calloc(1, sizeof *list);
    if (!list)
        return gpu_no_host_memory();
    tn_status status = append_launches(device, list, launches, count, true);
    if (status == TN_OK && gpu_slots.record)
        status = offer_to_record(device, list);
    if (status == TN_OK)
        *recording = list;
    else
        gpu_discard(device, list);
    return status;
}

tn_status gpu_replay(void *handle, void *recording)
{
    gpu_device *device = handle;
    sequence *list = recording;
    device->reports.may_be_written |= list->checks_indices;
    if (list->is_recorded)
        return gpu_slots.replay(device->driver->handle, list->recording);
    GPU_TRY(run_commands(device, list));
    return gpu_driver_flush(device->driver);
}

void gpu_discard(void *handle, void *recording)
{
    gpu_device *device = handle;
    sequence *list = recording;
    if (list->is_recorded || list->recording)
        gpu_slots.discard(device->driver->handle, list->recording);
    free_commands(list);
    free(list);
}

static tn_status time_commands(gpu_device *device, sequence *list, tn_interval *intervals)
{
    GPU_TRY(list_commands(list));
    tn_interval *own = calloc(list->count, sizeof *own);
    if (!own)
        return gpu_no_host_memory();
    device->reports.may_be_written |= list->checks_indices;
    tn_status status = gpu_slots.time(device->driver->handle, list->listed, list->count, own);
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
    free_commands(&list);
    return status;
}
