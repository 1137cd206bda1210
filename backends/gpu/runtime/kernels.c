/* The op table: planning an op, and compiling the dispatches of many ops together. */
#include "kernels.h"

#include "launch.h"
#include "ops/list.h"
#include "probe.h"

#include <stdlib.h>
#include <string.h>

/* Code that outlives its kernels, for a plan that is compiled again or an op that is run again. */
enum { IDLE_CODES = 128 };

static gpu_code *use_code(gpu_device *device, const gpu_dispatch *dispatch)
{
    gpu_code **link = &device->codes;
    while (*link && strcmp((*link)->entry, dispatch->entry) != 0)
        link = &(*link)->next;
    gpu_code *code = *link;
    if (code) {
        *link = code->next;
    } else {
        code = calloc(1, sizeof *code);
        if (!code)
            return NULL;
        memcpy(code->entry, dispatch->entry, sizeof code->entry);
    }
    code->next = device->codes;
    device->codes = code;
    code->users++;
    return code;
}

void gpu_forget_codes(gpu_device *device, size_t kept)
{
    size_t idle = 0;
    for (gpu_code **link = &device->codes; *link;) {
        gpu_code *code = *link;
        if (code->users > 0 || ++idle <= kept) {
            link = &code->next;
            continue;
        }
        *link = code->next;
        if (code->compiled)
            gpu_driver_release(device->driver, code->compiled);
        free(code);
    }
}

static void release(void *device, void *state)
{
    gpu_kernel *kernel = state;
    gpu_reports_release(&((gpu_device *)device)->reports, kernel->report_place);
    for (uint32_t i = 0; i < kernel->program.dispatch_count && kernel->codes[i]; i++)
        kernel->codes[i]->users--;
    gpu_program_free(&kernel->program);
    free(kernel);
}

static tn_status prepare(void *handle, const tn_op *op, tn_kernel *kernel)
{
    gpu_device *device = handle;
    if (!kernel)
        return gpu_plan(&device->limits.target, op, NULL);
    GPU_TRY(gpu_probe_layout(device, op));
    gpu_program program;
    GPU_TRY(gpu_plan(&device->limits.target, op, &program));
    gpu_kernel *state = calloc(1, sizeof *state + program.dispatch_count * sizeof(gpu_code *));
    if (!state) {
        gpu_program_free(&program);
        return gpu_no_host_memory();
    }
    state->program = program;
    if (program.checks_indices)
        state->report_place = gpu_reports_claim(&device->reports, op);
    for (uint32_t i = 0; i < program.dispatch_count; i++) {
        state->codes[i] = use_code(device, &program.dispatches[i]);
        if (!state->codes[i]) {
            release(device, state);
            return gpu_no_host_memory();
        }
    }
    kernel->launch = gpu_launch;
    kernel->release = release;
    kernel->state = state;
    kernel->scratch_size = program.scratch_size;
    kernel->name = state->program.name;
    return TN_OK;
}

/* Gives each code that the kernels still lack one of `builds`, and counts them. */
static size_t list_builds(tn_kernel *const *kernels, size_t count, gpu_build *builds)
{
    size_t listed = 0;
    for (size_t i = 0; i < count; i++) {
        const gpu_kernel *kernel = kernels[i]->state;
        for (uint32_t j = 0; j < kernel->program.dispatch_count; j++) {
            gpu_code *code = kernel->codes[j];
            if (code->compiled || code->pending)
                continue;
            builds[listed].dispatch = &kernel->program.dispatches[j];
            code->pending = &builds[listed++];
        }
    }
    return listed;
}

/* Marks the kernels with a dispatch that was not built. A refusal is reported only if nothing worse
 * happened. */
static tn_status judge(tn_kernel *const *kernels, size_t count, bool *refused)
{
    tn_status status = TN_OK;
    for (size_t i = 0; i < count; i++) {
        const gpu_kernel *kernel = kernels[i]->state;
        refused[i] = false;
        for (uint32_t j = 0; j < kernel->program.dispatch_count; j++) {
            const gpu_build *build = kernel->codes[j]->pending;
            if (!build || build->compiled)
                continue;
            refused[i] = true;
            gpu_host->log(TN_LOG_WARNING, "%s: kernel %s was not built: %s", gpu_driver_name,
                          kernel->program.name, build->problem);
            if (status == TN_OK || status == TN_UNSUPPORTED)
                status = gpu_host->fail(build->status, "kernel %s: %s", kernel->program.name,
                                        build->problem);
        }
    }
    return status;
}

tn_status gpu_finish_preparing(void *handle, tn_kernel *const *kernels, size_t count, bool *refused)
{
    gpu_device *device = handle;
    size_t dispatches = 0;
    for (size_t i = 0; i < count; i++)
        dispatches += ((const gpu_kernel *)kernels[i]->state)->program.dispatch_count;
    gpu_build *builds = calloc(dispatches + 1, sizeof *builds);
    if (!builds)
        return gpu_no_host_memory();
    size_t listed = list_builds(kernels, count, builds);
    if (listed > 0)
        gpu_driver_build(device->driver, device->prelude, &device->cache, builds, listed);
    tn_status status = judge(kernels, count, refused);
    for (gpu_code *code = device->codes; code; code = code->next) {
        if (code->pending)
            code->compiled = code->pending->compiled;
        code->pending = NULL;
    }
    free(builds);
    gpu_forget_codes(device, IDLE_CODES);
    return status;
}

#define SLOT(kind, name) .name = prepare,
const tn_op_table gpu_op_table = {.size = sizeof gpu_op_table, EACH_PRIMITIVE(SLOT)};
