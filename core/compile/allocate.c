/* Planning memory: a sweep over the schedule that gives each storage the tightest gap which
 * storages no longer needed have left, in one block for each space where that is allowed. */
#include "compile/passes.h"

#include <string.h>
#include <tenon/plan.h>

typedef struct gap {
    size_t block;
    uint64_t start, end;
} gap;

typedef struct heap {
    tn_device *device;
    uint64_t alignment, limit;
    size_t growing; /* 1 + the block that is being extended */
    LIST(gap) gaps; /* sorted, and never adjacent */
} heap;

typedef LIST(storage *) storage_list;

static void remove_gap(heap *space, gap *removed)
{
    gap *end = space->gaps.items + --space->gaps.count;
    memmove(removed, removed + 1, (size_t)(end - removed) * sizeof *removed);
}

static tn_status extend(struct program *program, heap *space, storage *held)
{
    uint64_t size = held->padded, start = 0;
    gap *tail = space->gaps.count ? &space->gaps.items[space->gaps.count - 1] : NULL;
    if (space->growing) {
        start = program->blocks.items[space->growing - 1].bytes;
        if (tail && tail->block == space->growing - 1 && tail->end == start)
            start = tail->start;
        else
            tail = NULL;
    }
    if (!space->growing || (space->limit && start + size > space->limit)) {
        TRY_ALLOC(LIST_PUSH(&program->pool, program->blocks, ((memory){.device = space->device})));
        space->growing = program->blocks.count;
        start = 0;
    } else if (tail) {
        remove_gap(space, tail);
    }
    held->block = space->growing - 1;
    held->offset = start;
    program->blocks.items[held->block].bytes = start + size;
    return TN_OK;
}

static tn_status take(struct program *program, heap *space, storage *held)
{
    uint64_t size = (held->bytes + space->alignment - 1) / space->alignment * space->alignment;
    held->padded = size;
    gap *best = NULL;
    for (size_t i = 0; i < space->gaps.count; i++) {
        gap *each = &space->gaps.items[i];
        uint64_t room = each->end - each->start;
        if (room >= size && (!best || room < best->end - best->start))
            best = each;
        if (room == size)
            break;
    }
    if (!best)
        return extend(program, space, held);
    held->block = best->block;
    held->offset = best->start;
    if ((best->start += size) == best->end)
        remove_gap(space, best);
    return TN_OK;
}

static tn_status give_back(struct program *program, heap *space, const storage *held)
{
    gap freed = {held->block, held->offset, held->offset + held->padded};
    TRY_ALLOC(LIST_PUSH(&program->pool, space->gaps, freed));
    gap *first = space->gaps.items, *at = first + space->gaps.count - 1;
    for (; at > first &&
           (at[-1].block != freed.block ? at[-1].block > freed.block : at[-1].start > freed.start);
         at--)
        at[0] = at[-1];
    *at = freed;
    if (at + 1 < first + space->gaps.count && at[1].block == at->block && at[1].start == at->end) {
        at->end = at[1].end;
        remove_gap(space, at + 1);
    }
    if (at > first && at[-1].block == at->block && at[-1].end == at->start) {
        at[-1].end = at->end;
        remove_gap(space, at);
    }
    return TN_OK;
}

static void need_between(storage *held, size_t first, size_t last)
{
    held = storage_owner(held);
    held->first = !held->is_placed || first < held->first ? first : held->first;
    held->is_placed = true;
    held->last = last > held->last ? last : held->last;
}

static void note_uses(const step *user, size_t first, size_t last)
{
    for (const use *own = user->uses; own < user->uses + user->use_count; own++) {
        storage *held = own->storage;
        if (storage_owner(held)->kind == STORAGE_PARAMETER || held->kind == STORAGE_SIGNAL)
            continue;
        bool is_kept =
            held->kind != STORAGE_TEMPORARY || (held->fixed && (held->is_output || !user->setup));
        need_between(held, is_kept ? 0 : first, is_kept || held->is_output ? FOR_EVER : last);
    }
    if (user->scratch)
        need_between(user->scratch, first, last);
}

static void find_lifetimes(struct program *program)
{
    step *const *steps = program->steps.items;
    for (size_t start = 0, end = 0; start < program->steps.count; start = end) {
        while (end < program->steps.count && steps[end]->level == steps[start]->level)
            end++;
        for (size_t i = start; i < end; i++) {
            bool overlaps = step_may_overlap(steps[i]);
            note_uses(steps[i], overlaps ? start : i, overlaps ? end - 1 : i);
        }
    }
}

static bool outlives_runs(const storage *held)
{
    return held->kind != STORAGE_TEMPORARY || (held->fixed && held->last == FOR_EVER);
}

static tn_status give_own_block(compiler *self, storage *held)
{
    struct program *program = &self->program;
    held->has_own_block = true;
    held->block = program->blocks.count;
    memory block = {.device = space_device(self->context, held->space), .bytes = held->bytes};
    TRY_ALLOC(LIST_PUSH(&program->pool, program->blocks, block));
    return TN_OK;
}

tn_status allocate(compiler *self, bool is_shared)
{
    struct program *program = &self->program;
    size_t count = program->steps.count;
    storage_list *starting = ARENA_NEW(&program->pool, storage_list, count);
    storage_list *ending = ARENA_NEW(&program->pool, storage_list, count);
    TRY_ALLOC(starting && ending);
    find_lifetimes(program);
    for (size_t i = 0; i < program->storages.count; i++) {
        storage *held = program->storages.items[i];
        if (held->is_placed && is_shared && outlives_runs(held))
            TN_TRY(give_own_block(self, held));
        else if (held->is_placed)
            TRY_ALLOC(LIST_PUSH(&program->pool, starting[held->first], held));
        if (held->is_placed && held->last != FOR_EVER && !(self->flags & TN_PLAN_NO_REUSE))
            TRY_ALLOC(LIST_PUSH(&program->pool, ending[held->last], held));
    }

    heap spaces[MOST_SPACES] = {0};
    for (size_t i = 0; i <= self->context->device_count; i++) {
        tn_device *device = space_device(self->context, i);
        spaces[i] = (heap){.device = device,
                           .alignment = space_alignment(self->context, i),
                           .limit = device ? device->traits.max_allocation : 0};
    }
    for (size_t at = 0; at < count; at++) {
        for (size_t i = 0; i < starting[at].count; i++)
            TN_TRY(take(program, &spaces[starting[at].items[i]->space], starting[at].items[i]));
        for (size_t i = 0; i < ending[at].count; i++)
            TN_TRY(give_back(program, &spaces[ending[at].items[i]->space], ending[at].items[i]));
    }
    return self->flags & TN_PLAN_NO_REUSE ? TN_OK : repack(self);
}
