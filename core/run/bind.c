/* Allocating a plan's memory and pointing its tasks at it. */
#include "compile/translate.h"
#include "run/plan.h"

static tn_status allocate_blocks(tn_plan *plan, compiler *source)
{
    const struct program *program = &source->program;
    TRY_ALLOC(plan->blocks.items = ARENA_NEW(&plan->pool, plan_block, program->blocks.count));
    for (size_t i = 0; i < program->blocks.count; i++) {
        tn_device *device = program->blocks.items[i].device;
        plan_block *block = &plan->blocks.items[plan->blocks.count++];
        block->bytes = memory_within_limit(device, program->blocks.items[i].bytes);
        block->own.device = device;
        plan->info.memory += block->bytes;
        if (!plan->home.shares)
            TN_TRY(memory_alloc(device, block->bytes, &block->own));
    }
    return plan->home.shares ? plan_take_blocks(plan, source) : TN_OK;
}

static tn_status follow_block(tn_plan *plan, storage *held, void **address, uint64_t offset)
{
    const storage *owner = storage_owner(held);
    if (!plan->home.shares || !owner->is_placed)
        return TN_OK;
    block_reference added = {address, plan->blocks.items[owner->block].shared, offset};
    TRY_ALLOC(LIST_PUSH(&plan->pool, plan->references, added));
    return TN_OK;
}

tn_status plan_point_at(tn_plan *plan, storage *held, tn_binding *binding)
{
    *binding = storage_owner(held)->place;
    return follow_block(plan, held, &binding->buffer, 0);
}

static tn_status find_address(tn_plan *plan, storage *held, void **address)
{
    tn_binding place = storage_owner(held)->place;
    /* A shared block has no address yet. */
    *address = place.buffer ? tn_binding_address(place) : NULL;
    return follow_block(plan, held, address, place.offset);
}

static tn_status pin_parameter(tn_plan *plan, storage *held)
{
    pinned_parameter *pinned = ARENA_NEW(&plan->pool, pinned_parameter, 1);
    TRY_ALLOC(pinned && LIST_PUSH(&plan->pool, plan->parameters, pinned));
    *pinned = (pinned_parameter){.tensor = held->parameter,
                                 .space = held->space,
                                 .read = held->uses[EARLIER],
                                 .written = held->uses[LATER]};
    for (const use *reading = held->uses[EARLIER]; reading; reading = reading->next)
        pinned->feeds_setup |= reading->step->setup;
    held->version = &pinned->version;

    parameters_lock(plan->set);
    tn_status status = parameter_pin(held->parameter, held->space, &held->place);
    if (status != TN_OK)
        plan->parameters.count--;
    /* At once, so that the copy it comes from can go before the next is made. Deferred contents
     * wait for the first run, as they may be loaded before it. */
    else if (!parameter_is_deferred(held->parameter))
        status = parameter_refresh(held->parameter, held->space, &pinned->version);
    parameters_unlock(plan->set);
    return status;
}

static tn_status bind_storage(tn_plan *plan, storage *held)
{
    if (held->kind == STORAGE_PARAMETER)
        return held->uses[EARLIER] || held->uses[LATER] ? pin_parameter(plan, held) : TN_OK;
    const storage *owner = storage_owner(held);
    if (!owner->is_placed)
        return TN_OK;
    const plan_block *block = &plan->blocks.items[owner->block];
    held->place = memory_binding(&block->own, owner->offset);
    if (block->shared) {
        held->version = &block->shared->version;
        return TN_OK;
    }
    held->version =
        held->kind == STORAGE_CONSTANT ? &plan->constants_version : &plan->setup_version;
    if (held->kind != STORAGE_CONSTANT)
        return TN_OK;
    return memory_write(block->own.device, held->place, held->data, held->bytes);
}

static bool continues(const step *previous, const step *next)
{
    return previous->kind == STEP_KERNEL && next->kind == STEP_KERNEL &&
           previous->device == next->device && previous->setup == next->setup;
}

static tn_status find_segments(tn_plan *plan, step *const *steps)
{
    const tn_launch **launches = ARENA_NEW(&plan->pool, const tn_launch *, plan->task_count);
    TRY_ALLOC(launches);
    segment *part = NULL;
    for (size_t at = 0; at < plan->task_count; at++) {
        const step *next = steps[at];
        if (!part || !continues(steps[at - 1], next)) {
            segment started = {.tasks = &plan->tasks[at],
                               .launches = &launches[at],
                               .replays = next->kind == STEP_KERNEL && !next->setup &&
                                          next->device->table->record};
            TRY_ALLOC(LIST_PUSH(&plan->pool, plan->segments, started));
            part = &plan->segments.items[plan->segments.count - 1];
            plan->setup_segments += next->setup;
        }
        part->count++;
        plan->setup_tasks += next->setup;
        if (next->kind == STEP_KERNEL) {
            launches[at] = &plan->tasks[at].launch;
            part->checks_indices |= device_needs_index_check(next->device, &plan->tasks[at].op);
            part->replays &= !part->checks_indices;
        }
    }
    return TN_OK;
}

static tn_status bind_kernel(tn_plan *plan, const compiler *source, const step *from, segment *part,
                             task *to)
{
    op_image image;
    TN_TRY(step_translate(source, from, from->device, &image));
    uint32_t inputs = to->op.input_count, count = inputs + to->op.output_count;
    tn_binding *bindings = ARENA_NEW(&plan->pool, tn_binding, count);
    TRY_ALLOC(bindings);
    for (uint32_t i = 0; i < count; i++) {
        storage *held = i < inputs ? image.input_storages[i] : image.output_storages[i - inputs];
        if (!held)
            continue;
        TN_TRY(plan_point_at(plan, held, &bindings[i]));
        if (i < inputs && to->op.inputs[i]->flags & TN_OPERAND_CONSTANT)
            TRY_ALLOC(LIST_PUSH(&plan->pool, plan->constants,
                                ((constant_binding){&bindings[i], held->version, part})));
    }
    bool independent = to > part->tasks && step_may_overlap(from) &&
                       source->program.steps.items[from->rank - 1]->level == from->level;
    to->launch = (tn_launch){.size = sizeof to->launch,
                             .flags = independent ? TN_LAUNCH_INDEPENDENT : 0,
                             .op = to->twin ? &to->twin->op : &to->op,
                             .kernel = to->twin ? &to->twin->kernel : &to->kernel,
                             .inputs = bindings,
                             .outputs = bindings + inputs};
    return from->scratch ? plan_point_at(plan, from->scratch, &to->launch.scratch) : TN_OK;
}

static tn_status bind_call(tn_plan *plan, const step *from, task *to)
{
    to->call.function = from->primitive->host;
    to->call.user = from->primitive->user;
    TRY_ALLOC(to->call.inputs = ARENA_NEW(&plan->pool, const void *, from->input_count));
    TRY_ALLOC(to->call.outputs = ARENA_NEW(&plan->pool, void *, from->output_count));
    for (uint32_t i = 0; i < from->input_count; i++)
        if (from->inputs[i])
            TN_TRY(
                find_address(plan, from->inputs[i]->loads->storage, (void **)&to->call.inputs[i]));
    for (uint32_t i = 0; i < from->output_count; i++)
        if (from->outputs[i])
            TN_TRY(find_address(plan, from->outputs[i]->stores->storage, &to->call.outputs[i]));
    return TN_OK;
}

static tn_status bind_segment(tn_plan *plan, const compiler *source, segment *part)
{
    for (task *to = part->tasks; to < part->tasks + part->count; to++) {
        const step *from = source->program.steps.items[to - plan->tasks];
        if (from->kind == STEP_KERNEL) {
            TN_TRY(bind_kernel(plan, source, from, part, to));
        } else if (from->kind == STEP_HOST) {
            TN_TRY(bind_call(plan, from, to));
        } else {
            to->copy.uploads = from->source->space == HOST_SPACE;
            TN_TRY(plan_point_at(plan, from->source, &to->copy.from));
            TN_TRY(plan_point_at(plan, from->target, &to->copy.to));
            to->copy.bytes = from->source->bytes;
        }
    }
    return TN_OK;
}

tn_status plan_bind(tn_plan *plan, compiler *source)
{
    const struct program *program = &source->program;
    plan->constants_version = fresh_version();
    TN_TRY(allocate_blocks(plan, source));
    for (size_t i = 0; i < program->storages.count; i++)
        TN_TRY(bind_storage(plan, program->storages.items[i]));
    TN_TRY(find_segments(plan, program->steps.items));
    for (size_t i = 0; i < plan->segments.count; i++)
        TN_TRY(bind_segment(plan, source, &plan->segments.items[i]));
    TN_TRY(plan_bind_ports(plan, program));
    return plan_describe(plan, source);
}
