/* A device's list of compiled dispatches, and the batches in which they are compiled. */
#include "codes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Code without a kernel: for an op that comes again, perhaps with other sizes. */
enum { IDLE_CODES = 1024 };

gpu_code *gpu_find_code(gpu_device *device, const gpu_dispatch *dispatch)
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
            gpu_slots.release(device->driver->handle, code->compiled);
        free(code);
    }
}

tn_status gpu_batch_add(gpu_device *device, gpu_batch *batch, const gpu_program *program)
{
    for (uint32_t i = 0; i < program->dispatch_count; i++) {
        gpu_code *code = gpu_find_code(device, &program->dispatches[i]);
        if (code && (code->compiled || code->pending))
            continue;
        gpu_build *builds =
            code ? realloc(batch->builds, (batch->count + 1) * sizeof *builds) : NULL;
        if (!builds)
            return gpu_no_host_memory();
        batch->builds = builds;
        GPU_TRY(gpu_start_build(device, &program->dispatches[i], &builds[batch->count]));
        code->pending = ++batch->count;
    }
    return TN_OK;
}

/* Plans the op as if it had `factor` times its work. Planners weigh that against the number of
 * multiprocessors, so a device with fewer of them stands for a larger op. */
static tn_status plan_scaled(const gpu_device *device, const tn_op *op, double factor,
                             gpu_program *program)
{
    gpu_target imagined = device->limits.target;
    imagined.compute_units = (uint32_t)ceil(imagined.compute_units / factor);
    return gpu_plan(&imagined, op, program);
}

static bool is_built(gpu_device *device, const gpu_program *program)
{
    for (uint32_t i = 0; i < program->dispatch_count; i++) {
        const gpu_code *code = gpu_find_code(device, &program->dispatches[i]);
        if (!code || !code->compiled)
            return false;
    }
    return true;
}

tn_status gpu_plan_from_built(gpu_device *device, const tn_op *op, gpu_program *program)
{
    /* Tiles that are too small cost more than tiles that are too large. */
    static const double nearby[] = {1.25, 1 / 1.25, 1.5};
    GPU_TRY(gpu_plan(&device->limits.target, op, program));
    if (!gpu_sizes_vary(op) || is_built(device, program))
        return TN_OK;
    for (size_t i = 0; i < sizeof nearby / sizeof *nearby; i++) {
        gpu_program other;
        if (plan_scaled(device, op, nearby[i], &other) == TN_OK && is_built(device, &other)) {
            gpu_program_free(program);
            *program = other;
            break;
        }
        gpu_program_free(&other);
    }
    return TN_OK;
}

tn_status gpu_batch_foresee(gpu_device *device, gpu_batch *batch, const tn_op *op)
{
    double factor = device->limits.target.tuning.foreseen_factor;
    for (int side = 0; side < 2; side++) {
        gpu_program program;
        tn_status status = plan_scaled(device, op, side ? factor : 1 / factor, &program);
        if (status == TN_OK)
            status = gpu_batch_add(device, batch, &program);
        gpu_program_free(&program);
        if (status != TN_OK && status != TN_UNSUPPORTED)
            return status;
    }
    return TN_OK;
}

void gpu_batch_finish(gpu_device *device, gpu_batch *batch)
{
    if (!batch->builds)
        return;
    for (gpu_code *code = device->codes; code; code = code->next) {
        if (code->pending)
            code->compiled = batch->builds[code->pending - 1].given.compiled;
        code->pending = 0;
    }
    for (size_t i = 0; i < batch->count; i++)
        free(batch->builds[i].source);
    free(batch->builds);
    gpu_forget_codes(device, IDLE_CODES);
}
