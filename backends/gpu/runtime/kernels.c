/* The op table: planning an op, and compiling the dispatches of many ops together. */
#include "kernels.h"

#include "../tuning.h"
#include "launch.h"
#include "ops/list.h"
#include "probe.h"

#include <stdlib.h>
#include <string.h>

/* Code without a kernel: for an op that comes again, perhaps with other sizes. */
enum { IDLE_CODES = 1024 };

/* Moves the dispatch's code to the front of the list, or adds it there. NULL without memory. */
static gpu_code *find_code(gpu_device *device, const gpu_dispatch *dispatch)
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
    state->op = op;
    state->program = program;
    if (program.checks_indices)
        state->report_place = gpu_reports_claim(&device->reports, op);
    for (uint32_t i = 0; i < program.dispatch_count; i++) {
        state->codes[i] = find_code(device, &program.dispatches[i]);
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

/* The dispatches that are compiled together. */
typedef struct batch {
    gpu_build *builds;
    size_t count;
} batch;

/* Adds a copy of the dispatch, if its code has yet to be built. */
static tn_status add_build(batch *wanted, gpu_code *code, const gpu_dispatch *dispatch)
{
    if (code->compiled || code->pending)
        return TN_OK;
    gpu_build *builds = realloc(wanted->builds, (wanted->count + 1) * sizeof *builds);
    if (!builds)
        return gpu_no_host_memory();
    wanted->builds = builds;
    builds[wanted->count] = (gpu_build){.dispatch = *dispatch};
    builds[wanted->count].dispatch.source = strdup(dispatch->source);
    if (!builds[wanted->count].dispatch.source)
        return gpu_no_host_memory();
    code->pending = ++wanted->count;
    return TN_OK;
}

static tn_status add_program(gpu_device *device, batch *wanted, const gpu_program *program)
{
    for (uint32_t i = 0; i < program->dispatch_count; i++) {
        gpu_code *code = find_code(device, &program->dispatches[i]);
        if (!code)
            return gpu_no_host_memory();
        GPU_TRY(add_build(wanted, code, &program->dispatches[i]));
    }
    return TN_OK;
}

/* Adds the kernels that the op will get at other sizes. Planners weigh an op's work against the
 * number of multiprocessors, so fewer of those stand for a larger op, and more for a smaller. */
static tn_status foresee(gpu_device *device, batch *wanted, const tn_op *op)
{
    gpu_target imagined = device->limits.target;
    uint32_t units = imagined.compute_units, range = gpu_tuning_for(&imagined)->foreseen_range;
    for (imagined.compute_units = (units + range - 1) / range;
         imagined.compute_units <= units * range; imagined.compute_units *= 2) {
        gpu_program program;
        tn_status status = gpu_plan(&imagined, op, &program);
        if (status == TN_OK)
            status = add_program(device, wanted, &program);
        gpu_program_free(&program);
        if (status != TN_OK && status != TN_UNSUPPORTED)
            return status;
    }
    return TN_OK;
}

static tn_status list_builds(gpu_device *device, batch *wanted, const gpu_kernel *kernel)
{
    size_t before = wanted->count;
    GPU_TRY(add_program(device, wanted, &kernel->program));
    return wanted->count > before && gpu_sizes_vary(kernel->op)
               ? foresee(device, wanted, kernel->op)
               : TN_OK;
}

/* Marks the kernels with a dispatch that was not built. A refusal is reported only if nothing worse
 * happened. */
static tn_status judge(const batch *built, tn_kernel *const *kernels, size_t count, bool *refused)
{
    tn_status status = TN_OK;
    for (size_t i = 0; i < count; i++) {
        const gpu_kernel *kernel = kernels[i]->state;
        refused[i] = false;
        for (uint32_t j = 0; j < kernel->program.dispatch_count; j++) {
            size_t number = kernel->codes[j]->pending;
            const gpu_build *build = number ? &built->builds[number - 1] : NULL;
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

static bool is_built(const gpu_kernel *kernel)
{
    for (uint32_t i = 0; i < kernel->program.dispatch_count; i++)
        if (!kernel->codes[i]->compiled)
            return false;
    return true;
}

tn_status gpu_finish_preparing(void *handle, tn_kernel *const *kernels, size_t count, bool *refused)
{
    gpu_device *device = handle;
    batch wanted = {0};
    tn_status status = TN_OK;
    for (size_t i = 0; i < count && status == TN_OK; i++) {
        const gpu_kernel *kernel = kernels[i]->state;
        if (!is_built(kernel))
            status = list_builds(device, &wanted, kernel);
    }
    if (status == TN_OK && wanted.count > 0) {
        gpu_host->log(TN_LOG_DEBUG, "%s: building %zu kernels", gpu_driver_name, wanted.count);
        gpu_driver_build(device->driver, device->prelude, &device->cache, wanted.builds,
                         wanted.count);
    }
    if (status == TN_OK)
        status = judge(&wanted, kernels, count, refused);
    for (gpu_code *code = device->codes; code && wanted.count > 0; code = code->next) {
        if (code->pending)
            code->compiled = wanted.builds[code->pending - 1].compiled;
        code->pending = 0;
    }
    for (size_t i = 0; i < wanted.count; i++)
        free(wanted.builds[i].dispatch.source);
    free(wanted.builds);
    gpu_forget_codes(device, IDLE_CODES);
    return status;
}

#define SLOT(kind, name) .name = prepare,
const tn_op_table gpu_op_table = {.size = sizeof gpu_op_table, EACH_PRIMITIVE(SLOT)};
