/* The op table: planning an op, and compiling the dispatches of many ops together. */
#include "kernels.h"

#include "launch.h"
#include "ops/list.h"
#include "probe.h"

#include <stdlib.h>

static void release(void *device, void *state)
{
    gpu_kernel *kernel = state;
    gpu_reports_release(&((gpu_device *)device)->reports, kernel->report_place);
    for (uint32_t i = 0; i < kernel->program.dispatch_count && kernel->codes[i]; i++)
        kernel->codes[i]->users--;
    gpu_program_free(&kernel->program);
    free(kernel);
}

static void release_call(void *device, void *state)
{
    gpu_kernel *kernel = state;
    if (gpu_slots.release_call)
        gpu_slots.release_call(((gpu_device *)device)->driver->handle, kernel->call.state);
    free(kernel);
}

static tn_status prepare_call(gpu_device *device, const tn_op *op, tn_kernel *kernel)
{
    if (!kernel)
        return gpu_slots.prepare_call(device->driver->handle, op, NULL);
    gpu_kernel *state = calloc(1, sizeof *state);
    if (!state)
        return gpu_no_host_memory();
    state->op = op;
    state->call.size = sizeof state->call;
    tn_status status = gpu_slots.prepare_call(device->driver->handle, op, &state->call);
    if (status != TN_OK) {
        free(state);
        return status;
    }
    state->call.size = sizeof state->call; /* the driver may have assigned the whole struct */
    kernel->launch = gpu_launch;
    kernel->release = release_call;
    kernel->state = state;
    kernel->scratch_size = state->call.scratch_size;
    kernel->name = state->call.name;
    return TN_OK;
}

static tn_status prepare(void *handle, const tn_op *op, tn_kernel *kernel)
{
    gpu_device *device = handle;
    tn_status answer = gpu_slots.prepare_call ? prepare_call(device, op, kernel) : TN_NOT_FOUND;
    if (answer != TN_NOT_FOUND)
        return answer;
    if (!kernel)
        return gpu_plan(&device->limits.target, op, NULL);
    GPU_TRY(gpu_probe_layout(device, op));
    gpu_program program;
    GPU_TRY(gpu_plan_from_built(device, op, &program));
    gpu_kernel *state = calloc(1, sizeof *state + program.dispatch_count * sizeof(gpu_code *));
    if (!state) {
        gpu_program_free(&program);
        return gpu_no_host_memory();
    }
    state->op = op;
    state->program = program;
    if (program.checks_indices)
        state->report_place = gpu_reports_claim(&device->reports, op);
    for (uint32_t i = 0; i < program.dispatch_count; i++) {
        state->codes[i] = gpu_find_code(device, &program.dispatches[i]);
        if (!state->codes[i]) {
            release(device, state);
            return gpu_no_host_memory();
        }
        state->codes[i]->users++;
    }
    kernel->launch = gpu_launch;
    kernel->release = release;
    kernel->state = state;
    kernel->scratch_size = program.scratch_size;
    kernel->name = state->program.name;
    return TN_OK;
}

/* Marks the kernels with a dispatch that was not built. A refusal is reported only if nothing worse
 * happened. */
static tn_status judge(const gpu_batch *batch, tn_kernel *const *kernels, size_t count,
                       bool *refused)
{
    tn_status status = TN_OK;
    for (size_t i = 0; i < count; i++) {
        const gpu_kernel *kernel = kernels[i]->state;
        refused[i] = false;
        for (uint32_t j = 0; j < kernel->program.dispatch_count; j++) {
            size_t number = kernel->codes[j]->pending;
            if (!number || batch->builds[number - 1].given.compiled)
                continue;
            const tn_gpu_build *build = &batch->builds[number - 1].given;
            refused[i] = true;
            gpu_host->log(TN_LOG_WARNING, "%s: kernel %s was not built: %s", gpu_slots.name,
                          kernel->program.name, build->problem);
            if (status == TN_OK || status == TN_UNSUPPORTED)
                status = gpu_host->fail(build->status, "kernel %s: %s", kernel->program.name,
                                        build->problem);
        }
    }
    return status;
}

/* A caller who has to wait for one kernel also gets those that other sizes will need. */
static tn_status fill(gpu_device *device, gpu_batch *batch, tn_kernel *const *kernels, size_t count)
{
    for (size_t i = 0; i < count; i++)
        GPU_TRY(gpu_batch_add(device, batch, &((const gpu_kernel *)kernels[i]->state)->program));
    for (size_t i = 0; i < count && batch->count > 0; i++) {
        const gpu_kernel *kernel = kernels[i]->state;
        if (!kernel->call.size && gpu_sizes_vary(kernel->op))
            GPU_TRY(gpu_batch_foresee(device, batch, kernel->op));
    }
    return TN_OK;
}

tn_status gpu_finish_preparing(void *handle, tn_kernel *const *kernels, size_t count, bool *refused)
{
    gpu_device *device = handle;
    gpu_batch batch = {0};
    tn_status status = fill(device, &batch, kernels, count);
    if (status == TN_OK && batch.count > 0) {
        gpu_host->log(TN_LOG_DEBUG, "%s: building %zu kernels", gpu_slots.name, batch.count);
        gpu_build_all(device, batch.builds, batch.count);
        status = judge(&batch, kernels, count, refused);
    }
    gpu_batch_finish(device, &batch);
    return status;
}

#define SLOT(kind, name) .name = prepare,
const tn_op_table gpu_op_table = {.size = sizeof gpu_op_table, EACH_OP_KIND(SLOT)};
