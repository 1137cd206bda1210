/* Giving each kernel step an op of its own and having its device prepare it; freeing a plan. */
#include "compile/translate.h"
#include "ops/attributes.h"
#include "run/plan.h"

#include <string.h>

static tn_status keep_expr(arena *pool, const tn_expr **expr)
{
    if (!*expr)
        return TN_OK;
    tn_expr *copy = arena_copy(pool, *expr, sizeof **expr);
    TRY_ALLOC(copy &&
              (copy->code = arena_copy(pool, copy->code, copy->length * sizeof *copy->code)));
    *expr = copy;
    return TN_OK;
}

static tn_status keep_operands(arena *pool, const tn_operand *const **operands, uint32_t count)
{
    const tn_operand **copies = ARENA_NEW(pool, const tn_operand *, count);
    TRY_ALLOC(copies);
    for (uint32_t i = 0; i < count; i++) {
        if (!(*operands)[i])
            continue;
        tn_operand *copy = arena_copy(pool, (*operands)[i], sizeof *copy);
        TRY_ALLOC(copies[i] = copy);
        TN_TRY(keep_expr(pool, &copy->expr));
    }
    *operands = copies;
    return TN_OK;
}

/* Moves everything that the op points to into `pool`. */
static tn_status keep_op(arena *pool, tn_op *op)
{
    TN_TRY(keep_operands(pool, &op->inputs, op->input_count));
    TN_TRY(keep_operands(pool, &op->outputs, op->output_count));
    TN_TRY(attributes_keep(pool, op));
    return keep_expr(pool, &op->expr);
}

/* A device that replays or queues its launches is the only one to know which met a bad index. */
static tn_status name_op(arena *pool, const step *from, tn_op *op)
{
    if (!step_record(from)->indices || !device_has(from->device, TN_FEATURE_NAMED_OPS))
        return TN_OK;
    tn_node *result = from->primitive->results;
    while (!*result)
        result++;
    const char *name = (*result)->name, *label = (*result)->label;
    TRY_ALLOC(op->name = label ? arena_format(pool, "%s \"%.200s\"", name, label)
                               : arena_text(pool, name));
    return TN_OK;
}

static bool same_expr(const tn_expr *a, const tn_expr *b)
{
    return a && b ? a->length == b->length && !memcmp(a->code, b->code, a->length * sizeof *a->code)
                  : a == b;
}

static bool same_operands(const tn_operand *const *ours, const tn_operand *const *theirs,
                          uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        const tn_operand *a = ours[i], *b = theirs[i];
        if (a && b ? memcmp(a, b, offsetof(tn_operand, expr)) != 0 || !same_expr(a->expr, b->expr)
                   : a != b)
            return false;
    }
    return true;
}

static bool has_op(const void *prepared, const void *op)
{
    const tn_op *a = &((const task *)prepared)->op, *b = op;
    return a->kind == b->kind && a->input_count == b->input_count &&
           a->output_count == b->output_count && attributes_equal(a, b) &&
           same_expr(a->expr, b->expr) && same_operands(a->inputs, b->inputs, a->input_count) &&
           same_operands(a->outputs, b->outputs, a->output_count);
}

/* A model's layers are mostly alike. `distinct` has the device's tasks that may be twins. */
static tn_status prepare_task(tn_plan *plan, compiler *source, table *distinct, const step *from,
                              task *to)
{
    op_image image;
    TN_TRY(step_translate(source, from, from->device, &image));
    TN_TRY(name_op(&plan->pool, from, &image.op));
    bool may_share = device_has(from->device, TN_FEATURE_SHARED_KERNELS) && !image.op.name;
    uint64_t hash = may_share ? hash_offer(from->device, &image.op) : 0;
    if (may_share && (to->twin = table_find(distinct, hash, has_op, &image.op))) {
        to->op = to->twin->op;
        return TN_OK;
    }
    to->op = image.op;
    TN_TRY(keep_op(&plan->pool, &to->op));
    TN_TRY(device_offer(from->device, &to->op, &to->kernel));
    TRY_ALLOC(!may_share || table_add(&source->program.pool, distinct, hash, to));
    return TN_OK;
}

typedef struct batch {
    size_t count;
    size_t *positions;
    tn_kernel **kernels;
    bool *refused;
} batch;

static tn_status finish_batch(tn_plan *plan, compiler *source, tn_device *device, batch *prepared)
{
    memset(prepared->refused, 0, prepared->count * sizeof *prepared->refused);
    tn_status status =
        device_finish_preparing(device, prepared->kernels, prepared->count, prepared->refused);
    if (status != TN_UNSUPPORTED)
        return status;
    bool names_any = memchr(prepared->refused, true, prepared->count);
    for (size_t i = 0; i < prepared->count; i++) {
        size_t at = prepared->positions[i];
        if (prepared->refused[i] || !names_any)
            TN_TRY(note_refusal(source, source->program.steps.items[at], &plan->tasks[at].op));
    }
    return TN_UNSUPPORTED;
}

static tn_status add_scratch(compiler *source, step *user, const task *prepared)
{
    uint64_t bytes = prepared->kernel.scratch_size, limit = user->device->traits.max_allocation;
    if (bytes == 0)
        return TN_OK;
    if (limit && bytes > limit) {
        tn_fail(TN_UNSUPPORTED, "its scratch memory is above its largest allocation");
        TN_TRY(note_refusal(source, user, &prepared->op));
        return TN_UNSUPPORTED;
    }
    TRY_ALLOC(user->scratch = storage_new(source, STORAGE_TEMPORARY, bytes, false));
    user->scratch->space = device_space(user->device);
    return TN_OK;
}

static tn_status prepare_device(tn_plan *plan, compiler *source, tn_device *device, batch *prepared)
{
    bool refused = false;
    table distinct = {0};
    prepared->count = 0;
    for (size_t at = 0; at < source->program.steps.count; at++) {
        const step *from = source->program.steps.items[at];
        if (from->kind != STEP_KERNEL || from->device != device)
            continue;
        tn_status status = prepare_task(plan, source, &distinct, from, &plan->tasks[at]);
        if (status == TN_UNSUPPORTED) {
            TN_TRY(note_refusal(source, from, &plan->tasks[at].op));
            refused = true;
            continue;
        }
        TN_TRY(status);
        if (plan->tasks[at].twin)
            continue;
        prepared->positions[prepared->count] = at;
        prepared->kernels[prepared->count++] = &plan->tasks[at].kernel;
    }
    if (refused)
        return TN_UNSUPPORTED;
    TN_TRY(finish_batch(plan, source, device, prepared));
    for (size_t at = 0; at < plan->task_count; at++) {
        task *each = &plan->tasks[at];
        if (each->kind != STEP_KERNEL || each->device != device)
            continue;
        if (each->twin)
            each->kernel = each->twin->kernel;
        TN_TRY(add_scratch(source, source->program.steps.items[at], each));
        TN_TRY(read_packed_inputs(source, source->program.steps.items[at], each));
    }
    return TN_OK;
}

tn_status plan_prepare(compiler *source, tn_plan **result)
{
    struct program *program = &source->program;
    size_t count = program->steps.count;
    arena pool = {0};
    tn_plan *plan = *result = ARENA_NEW(&pool, tn_plan, 1);
    TRY_ALLOC(plan);
    *plan = (tn_plan){.pool = pool, .context = source->context, .set = source->graph.set};
    batch prepared = {.positions = ARENA_NEW(&program->pool, size_t, count),
                      .kernels = ARENA_NEW(&program->pool, tn_kernel *, count),
                      .refused = ARENA_NEW(&program->pool, bool, count)};
    TRY_ALLOC(prepared.positions && prepared.kernels && prepared.refused);
    TRY_ALLOC(plan->tasks = ARENA_NEW(&plan->pool, task, count));
    plan->task_count = count;
    for (size_t at = 0; at < count; at++) {
        task *each = &plan->tasks[at];
        each->kind = program->steps.items[at]->kind;
        each->device = program->steps.items[at]->device;
        if (each->device)
            plan->devices_used |= UINT32_C(1) << each->device->position;
    }
    for (size_t i = 0; i < plan->context->device_count; i++)
        TN_TRY(prepare_device(plan, source, &plan->context->devices[i], &prepared));
    return TN_OK;
}

void tn_plan_free(tn_plan *plan)
{
    if (!plan)
        return;
    for (size_t i = 0; i < plan->context->device_count; i++)
        if (plan_uses_device(plan, i))
            device_settle(&plan->context->devices[i]);
    tn_plan_free(plan->deriving);
    for (size_t i = 0; i < plan->periodic.count; i++)
        tn_plan_free(plan->periodic.items[i].plan);
    for (size_t i = 0; i < plan->segments.count; i++)
        segment_discard(&plan->segments.items[i]);
    for (size_t i = 0; i < plan->task_count; i++)
        if (plan->tasks[i].kind == STEP_KERNEL && !plan->tasks[i].twin)
            device_release(plan->tasks[i].device, &plan->tasks[i].kernel);
    for (size_t i = 0; i < plan->blocks.count; i++) {
        memory_free(&plan->blocks.items[i].own);
        workspace_drop(plan->home.shares, plan->blocks.items[i].shared);
    }
    parameters_lock(plan->set);
    for (size_t i = 0; i < plan->parameters.count; i++)
        parameter_unpin(plan->parameters.items[i]->tensor, plan->parameters.items[i]->space);
    parameters_unlock(plan->set);
    arena_free(&plan->from_compiler);
    arena pool = plan->pool;
    arena_free(&pool);
}
