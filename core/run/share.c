/* A plan whose memory is a workspace's: finding its blocks there, following them when they move,
 * and setting up only what another plan has not left in them. */
#include "compile/translate.h"
#include "run/plan.h"

/* Counted versions never get this far. */
#define HASHED_VERSION (UINT64_C(1) << 63)

static void add_to_hashes(storage_hashes *to, const storage_hashes *from)
{
    to->contents = hash_word(to->contents, from->contents);
    to->recipe = hash_word(to->recipe, from->recipe);
}

static tn_status hash_set_up_step(const compiler *source, const step *from)
{
    if (from->kind == STEP_COPY) {
        add_to_hashes(&from->target->hashes, &storage_owner(from->source)->hashes);
        return TN_OK;
    }
    op_image image;
    TN_TRY(step_translate(source, from, from->device, &image));
    image.op.hints = 0; /* which differ for a session's first plan */
    storage_hashes computed = {hash_offer(from->device, &image.op), image.op.kind};
    for (uint32_t i = 0; i < image.op.input_count; i++)
        if (image.input_storages[i])
            add_to_hashes(&computed, &image.input_storages[i]->hashes);
    for (uint32_t i = 0; i < image.op.output_count; i++) {
        add_to_hashes(&computed, &(storage_hashes){i, i});
        if (image.output_storages[i])
            add_to_hashes(&image.output_storages[i]->hashes, &computed);
    }
    return TN_OK;
}

static tn_status hash_fixed_storages(const compiler *source)
{
    const struct program *program = &source->program;
    for (size_t i = 0; i < program->storages.count; i++) {
        storage *held = program->storages.items[i];
        uint64_t address = (uintptr_t)held->parameter;
        if (held->kind == STORAGE_PARAMETER)
            held->hashes = (storage_hashes){address, address};
        if (held->kind == STORAGE_CONSTANT && held->is_placed)
            held->hashes.contents = hash_bytes(0, held->data, held->bytes);
    }
    for (size_t i = 0; i < program->steps.count && program->steps.items[i]->setup; i++)
        TN_TRY(hash_set_up_step(source, program->steps.items[i]));
    return TN_OK;
}

static tn_status take_block(tn_plan *plan, size_t index, block_use purpose, uint64_t key)
{
    plan_block *block = &plan->blocks.items[index];
    return workspace_take(plan->home.shares, purpose, key, device_space(block->own.device),
                          &block->shared);
}

static tn_status upload_constant(tn_plan *plan, const storage *held)
{
    shared_block *block = plan->blocks.items[held->block].shared;
    if (block->contents)
        return TN_OK;
    TN_TRY(workspace_reserve(plan->home.shares, block, held->bytes));
    TN_TRY(
        memory_write(block->held.device, memory_binding(&block->held, 0), held->data, held->bytes));
    block->contents = block->version = held->hashes.contents | HASHED_VERSION;
    return TN_OK;
}

/* Results with one recipe are told apart by their order, which `seen` counts. */
static tn_status take_set_up(tn_plan *plan, arena *pool, table *seen, const storage *held)
{
    uint64_t *earlier = table_find(seen, held->hashes.recipe, NULL, NULL);
    if (!earlier)
        TRY_ALLOC((earlier = ARENA_NEW(pool, uint64_t, 1)) &&
                  table_add(pool, seen, held->hashes.recipe, earlier));
    plan->blocks.items[held->block].contents = held->hashes.contents | HASHED_VERSION;
    return take_block(plan, held->block, BLOCK_SET_UP,
                      hash_word(held->hashes.recipe + plan->home.depth, (*earlier)++));
}

static tn_status list_set_up_writes(tn_plan *plan, const struct program *program)
{
    for (size_t i = 0; i < program->steps.count && program->steps.items[i]->setup; i++) {
        const step *from = program->steps.items[i];
        for (const use *own = from->uses; own < from->uses + from->use_count; own++) {
            const storage *owner = storage_owner(own->storage);
            if (use_writes(own) && owner->has_own_block)
                TRY_ALLOC(LIST_PUSH(&plan->pool, plan->set_up_writes,
                                    ((set_up_write){i, &plan->blocks.items[owner->block]})));
        }
    }
    return TN_OK;
}

tn_status plan_take_blocks(tn_plan *plan, compiler *source)
{
    struct program *program = &source->program;
    TN_TRY(hash_fixed_storages(source));
    for (size_t i = 0; i < program->inputs.count; i++) {
        const program_port *input = &program->inputs.items[i];
        if (input->storage->is_placed)
            TN_TRY(take_block(plan, input->storage->block, BLOCK_INPUT, hash_text(input->name)));
    }
    table seen = {0};
    for (size_t i = 0; i < program->storages.count; i++) {
        storage *held = program->storages.items[i];
        if (held->has_own_block && held->kind == STORAGE_CONSTANT)
            TN_TRY(take_block(plan, held->block, BLOCK_CONSTANT, held->hashes.contents));
        if (held->has_own_block && held->kind == STORAGE_TEMPORARY)
            TN_TRY(take_set_up(plan, &program->pool, &seen, held));
    }
    /* A space has several such blocks only where allocations are limited. An inner plan runs while
     * its owner's outputs are needed, so it has others. */
    uint64_t taken[MOST_SPACES] = {0};
    for (size_t i = 0; i < plan->blocks.count; i++) {
        size_t space = device_space(plan->blocks.items[i].own.device);
        if (!plan->blocks.items[i].shared)
            TN_TRY(take_block(plan, i, BLOCK_TEMPORARIES,
                              hash_word(plan->home.depth, taken[space]++)));
    }
    if (plan->home.make_room)
        plan->home.make_room(plan->home.user, plan);
    for (size_t i = 0; i < program->storages.count; i++) {
        const storage *held = program->storages.items[i];
        if (held->has_own_block && held->kind == STORAGE_CONSTANT)
            TN_TRY(upload_constant(plan, held));
    }
    return list_set_up_writes(plan, program);
}

tn_status plan_follow_blocks(tn_plan *plan)
{
    bool has_moved = false;
    for (plan_block *each = plan->blocks.items; each < plan->blocks.items + plan->blocks.count;
         each++) {
        TN_TRY(workspace_reserve(plan->home.shares, each->shared, each->bytes));
        has_moved |= each->allocation != each->shared->allocation;
    }
    if (!has_moved)
        return TN_OK;
    /* A block moves only after its device has finished, but the plan may also run on others. */
    for (size_t i = 0; i < plan->segments.count; i++) {
        segment *part = &plan->segments.items[i];
        if (part->recorded)
            TN_TRY(device_finish(part->tasks->device));
        segment_discard(part);
    }
    for (size_t i = 0; i < plan->blocks.count; i++)
        plan->blocks.items[i].allocation = plan->blocks.items[i].shared->allocation;
    for (size_t i = 0; i < plan->references.count; i++) {
        const block_reference *each = &plan->references.items[i];
        *each->address = (char *)each->block->held.buffer + each->offset;
    }
    return TN_OK;
}

static uint64_t newest_source(const tn_plan *plan)
{
    uint64_t newest = 0;
    for (size_t i = 0; i < plan->parameters.count; i++) {
        const pinned_parameter *pinned = plan->parameters.items[i];
        if (pinned->feeds_setup && pinned->version > newest)
            newest = pinned->version;
    }
    return newest;
}

/* Marks the tasks that write blocks without contents, and all that those read from. A marked task
 * may spoil a further block, of which it computes a part. */
static void mark_due_tasks(tn_plan *plan)
{
    for (bool has_spoilt = true; has_spoilt;) {
        has_spoilt = false;
        for (size_t i = 0; i < plan->set_up_writes.count; i++) {
            const set_up_write *write = &plan->set_up_writes.items[i];
            plan->tasks[write->task].is_skipped &= write->block->shared->contents != 0;
        }
        for (size_t at = plan->setup_tasks; at-- > 0;) {
            const task *each = &plan->tasks[at];
            for (size_t i = 0; !each->is_skipped && i < each->info.need_count; i++)
                plan->tasks[each->info.needs[i] - plan->first_step].is_skipped = false;
        }
        for (size_t i = 0; i < plan->set_up_writes.count; i++) {
            const set_up_write *write = &plan->set_up_writes.items[i];
            if (!plan->tasks[write->task].is_skipped && write->block->shared->contents) {
                write->block->shared->contents = 0;
                has_spoilt = true;
            }
        }
    }
}

bool plan_find_due_set_up(tn_plan *plan)
{
    uint64_t newest = plan->set_up_writes.count ? newest_source(plan) : 0;
    bool is_due = false;
    for (size_t i = 0; i < plan->set_up_writes.count; i++) {
        const plan_block *block = plan->set_up_writes.items[i].block;
        if (block->shared->contents != block->contents || block->shared->newest_source < newest) {
            block->shared->contents = 0;
            is_due = true;
        }
    }
    if (!is_due)
        return false;
    for (size_t at = 0; at < plan->setup_tasks; at++)
        plan->tasks[at].is_skipped = true;
    mark_due_tasks(plan);
    return true;
}

void plan_note_set_up(tn_plan *plan)
{
    uint64_t newest = plan->set_up_writes.count ? newest_source(plan) : 0;
    for (size_t i = 0; i < plan->set_up_writes.count; i++) {
        const plan_block *block = plan->set_up_writes.items[i].block;
        if (block->shared->contents)
            continue;
        block->shared->contents = block->contents;
        block->shared->newest_source = newest;
        block->shared->version = hash_word(block->contents, newest) | HASHED_VERSION;
    }
}
