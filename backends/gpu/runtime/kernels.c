/* The op table: planning an op, and compiling the dispatches of many ops together. */
#include "kernels.h"

#include "launch.h"
#include "ops/list.h"
#include "probe.h"

#include <stdlib.h>
#include <string.h>

static gpu_hash hash_expr(gpu_hash hash, const tn_expr *expr)
{
    return gpu_hash_bytes(hash, expr ? expr->code : NULL,
                          expr ? expr->length * sizeof *expr->code : 0);
}

static gpu_hash hash_operands(gpu_hash hash, const tn_operand *const *operands, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        hash = gpu_hash_bytes(hash, operands[i], operands[i] ? offsetof(tn_operand, expr) : 0);
        hash = hash_expr(hash, operands[i] ? operands[i]->expr : NULL);
    }
    return hash;
}

/* Of all that a planner reads. */
static gpu_hash hash_op(const tn_op *op)
{
    const tn_attention_settings *attention = TN_HAS(op, attention) ? op->attention : NULL;
    const double numbers[] = {op->kind,      op->input_count, op->method,        op->axes,
                              op->precision, op->epsilon,     gpu_sizes_vary(op)};
    gpu_hash hash = gpu_hash_bytes((gpu_hash){0}, numbers, sizeof numbers);
    hash = gpu_hash_bytes(hash, op->window, op->window ? sizeof *op->window : 0);
    hash = gpu_hash_bytes(hash, attention, attention ? sizeof *attention : 0);
    hash = hash_operands(hash_expr(hash, op->expr), op->inputs, op->input_count);
    return hash_operands(hash, op->outputs, op->output_count);
}

static void free_planned(gpu_planned *planned)
{
    for (uint32_t i = 0; i < planned->program.dispatch_count && planned->codes[i]; i++)
        planned->codes[i]->users--;
    gpu_program_free(&planned->program);
    free(planned);
}

static tn_status plan(gpu_device *device, const tn_op *op, gpu_planned **result)
{
    GPU_TRY(gpu_probe_layout(device, op));
    gpu_program program;
    GPU_TRY(gpu_plan_from_built(device, op, &program));
    gpu_planned *planned = calloc(1, sizeof *planned + program.dispatch_count * sizeof(gpu_code *));
    if (!planned) {
        gpu_program_free(&program);
        return gpu_no_host_memory();
    }
    planned->program = program;
    for (uint32_t i = 0; i < program.dispatch_count; i++) {
        planned->codes[i] = gpu_find_code(device, &program.dispatches[i]);
        if (!planned->codes[i]) {
            free_planned(planned);
            return gpu_no_host_memory();
        }
        planned->codes[i]->users++;
    }
    *result = planned;
    return TN_OK;
}

/* Where the device's table has the key, or would get it. */
static gpu_planned **link_to(gpu_device *device, gpu_hash key)
{
    gpu_planned **link = &device->planned[key.low % GPU_OP_SLOTS];
    while (*link && !gpu_hash_equal((*link)->key, key))
        link = &(*link)->next;
    return link;
}

static void release(void *handle, void *state)
{
    gpu_device *device = handle;
    gpu_kernel *kernel = state;
    gpu_planned *planned = kernel->planned;
    gpu_reports_release(&device->reports, kernel->report_place);
    free(kernel);
    if (--planned->users > 0)
        return;
    *link_to(device, planned->key) = planned->next;
    free_planned(planned);
}

/* Fusion asks about the same op in each layer of a model. */
static tn_status answer(gpu_device *device, const tn_op *op, gpu_hash key)
{
    gpu_hash *accepted = &device->accepted[key.low % GPU_OP_SLOTS];
    if (!gpu_hash_equal(*accepted, key))
        GPU_TRY(gpu_plan(&device->limits.target, op, NULL));
    *accepted = key;
    return TN_OK;
}

static tn_status prepare(void *handle, const tn_op *op, tn_kernel *kernel)
{
    gpu_device *device = handle;
    gpu_hash key = hash_op(op);
    if (!kernel)
        return answer(device, op, key);
    gpu_kernel *state = malloc(sizeof *state);
    if (!state)
        return gpu_no_host_memory();
    gpu_planned **link = link_to(device, key);
    tn_status status = *link ? TN_OK : plan(device, op, link);
    if (status != TN_OK) {
        free(state);
        return status;
    }
    gpu_planned *planned = *link;
    planned->key = key;
    planned->users++;
    *state = (gpu_kernel){.op = op, .planned = planned};
    if (planned->program.checks_indices)
        state->report_place = gpu_reports_claim(&device->reports, op);
    kernel->launch = gpu_launch;
    kernel->release = release;
    kernel->state = state;
    kernel->scratch_size = planned->program.scratch_size;
    kernel->name = planned->program.name;
    return TN_OK;
}

static const gpu_planned *planned_of(const tn_kernel *kernel)
{
    return ((const gpu_kernel *)kernel->state)->planned;
}

/* Marks the kernels with a dispatch that was not built. A refusal is reported only if nothing worse
 * happened. */
static tn_status judge(const gpu_batch *batch, tn_kernel *const *kernels, size_t count,
                       bool *refused)
{
    tn_status status = TN_OK;
    for (size_t i = 0; i < count; i++) {
        const gpu_planned *planned = planned_of(kernels[i]);
        refused[i] = false;
        for (uint32_t j = 0; j < planned->program.dispatch_count; j++) {
            size_t number = planned->codes[j]->pending;
            if (!number || batch->builds[number - 1].compiled)
                continue;
            const gpu_build *build = &batch->builds[number - 1];
            refused[i] = true;
            gpu_host->log(TN_LOG_WARNING, "%s: kernel %s was not built: %s", gpu_driver_name,
                          planned->program.name, build->problem);
            if (status == TN_OK || status == TN_UNSUPPORTED)
                status = gpu_host->fail(build->status, "kernel %s: %s", planned->program.name,
                                        build->problem);
        }
    }
    return status;
}

/* A caller who has to wait for one kernel also gets those that other sizes will need. */
static tn_status fill(gpu_device *device, gpu_batch *batch, tn_kernel *const *kernels, size_t count)
{
    for (size_t i = 0; i < count; i++)
        GPU_TRY(gpu_batch_add(device, batch, &planned_of(kernels[i])->program));
    for (size_t i = 0; i < count && batch->count > 0; i++) {
        const gpu_kernel *kernel = kernels[i]->state;
        if (gpu_sizes_vary(kernel->op) && !kernel->planned->is_foreseen)
            GPU_TRY(gpu_batch_foresee(device, batch, kernel->op));
        kernel->planned->is_foreseen = true;
    }
    return TN_OK;
}

tn_status gpu_finish_preparing(void *handle, tn_kernel *const *kernels, size_t count, bool *refused)
{
    gpu_device *device = handle;
    gpu_batch batch = {0};
    tn_status status = fill(device, &batch, kernels, count);
    if (status == TN_OK && batch.count > 0) {
        gpu_host->log(TN_LOG_DEBUG, "%s: building %zu kernels", gpu_driver_name, batch.count);
        gpu_driver_build(device->driver, device->prelude, &device->cache, batch.builds,
                         batch.count);
        status = judge(&batch, kernels, count, refused);
    }
    gpu_batch_finish(device, &batch);
    return status;
}

#define SLOT(kind, name) .name = prepare,
const tn_op_table gpu_op_table = {.size = sizeof gpu_op_table, EACH_PRIMITIVE(SLOT)};
