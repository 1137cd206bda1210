/* Sorting steps into levels, within which none depends on another. */
#include "compile/passes.h"

#include <stdlib.h>

enum { MOST_SHRINKING = 64 }; /* from a kernel's operands to its results, if it is to be delayed */

static void forget_removed(struct program *program)
{
    size_t kept = 0;
    for (size_t i = 0; i < program->steps.count; i++)
        if (!program->steps.items[i]->removed)
            program->steps.items[kept++] = program->steps.items[i];
    program->steps.count = kept;
}

typedef struct ready_queue {
    step **steps;
    size_t count;
} ready_queue;

/* Set-up steps and the others count their levels apart. */
static void finish_use(const use *done, ready_queue *queue)
{
    storage *met = done->storage;
    if (done->step->level + 1 > met->ready_level)
        met->ready_level = done->step->level + 1;
    if (--met->pending > 0)
        return;
    for (const use *later = met->uses[LATER]; later; later = later->next) {
        step *waiter = later->step;
        if (waiter->setup == done->step->setup && met->ready_level > waiter->level)
            waiter->level = met->ready_level;
        if (--waiter->waiting == 0)
            queue->steps[queue->count++] = waiter;
    }
}

/* Gives each step the earliest level that it can have. */
static tn_status find_levels(struct program *program)
{
    forget_removed(program);
    ready_queue queue = {ARENA_NEW(&program->pool, step *, program->steps.count), 0};
    TRY_ALLOC(queue.steps);
    for (size_t i = 0; i < program->storages.count; i++) {
        storage *each = program->storages.items[i];
        each->pending = each->use_counts[EARLIER];
        each->ready_level = 0;
    }
    for (size_t i = 0; i < program->steps.count; i++) {
        step *each = program->steps.items[i];
        each->level = each->waiting = 0;
        for (const use *own = each->uses; own < each->uses + each->use_count; own++)
            each->waiting += own->order == LATER && own->storage->pending > 0;
        if (each->waiting == 0)
            queue.steps[queue.count++] = each;
    }
    for (size_t i = 0; i < queue.count; i++)
        for (size_t k = 0; k < queue.steps[i]->use_count; k++)
            if (queue.steps[i]->uses[k].order == EARLIER)
                finish_use(&queue.steps[i]->uses[k], &queue);
    REQUIRE(queue.count == program->steps.count, "the plan's steps form a cycle");
    return TN_OK;
}

/* Within a level, `rank` holds the key that comes before the id. */
static int by_level(const void *first, const void *second)
{
    const step *a = *(step *const *)first, *b = *(step *const *)second;
    if (a->setup != b->setup)
        return a->setup ? -1 : 1;
    if (a->level != b->level)
        return a->level < b->level ? -1 : 1;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return a->id < b->id ? -1 : 1;
}

static void sort_by_level(struct program *program)
{
    if (program->steps.count > 1)
        qsort(program->steps.items, program->steps.count, sizeof(step *), by_level);
    for (size_t i = 0; i < program->steps.count; i++)
        program->steps.items[i]->rank = i;
}

static bool has_followers(const step *which)
{
    for (const use *own = which->uses; own < which->uses + which->use_count; own++)
        if (own->order == EARLIER && own->storage->uses[LATER])
            return true;
    return false;
}

tn_status order_for_fusion(compiler *self, bool assignments_last)
{
    struct program *program = &self->program;
    TN_TRY(find_levels(program));
    for (size_t i = 0; i < program->steps.count; i++) {
        step *each = program->steps.items[i];
        each->rank = 0;
        /* The smallest come very last: they are counters that the others' producers read. */
        if (assignments_last && step_writes_parameter(each) && !has_followers(each)) {
            each->level = SIZE_MAX;
            each->rank = SIZE_MAX - each->uses[0].storage->bytes;
        }
    }
    sort_by_level(program);
    return TN_OK;
}

/* Keeps, for each storage, the first and the last level of its LATER uses. */
static void note_level(const step *user, bool is_final)
{
    for (const use *own = user->uses; own < user->uses + user->use_count; own++) {
        storage *used = own->storage;
        if (own->order == LATER && is_final && user->level < used->ready_level)
            used->ready_level = user->level;
        if (own->order == LATER && user->level > used->last_level)
            used->last_level = user->level;
    }
}

/* The level just before the step's results are needed, if they take at least the memory of the
 * operands that would be held for it until then. Otherwise its own, as also where they are so much
 * smaller than its operands that reading those from cache is worth more. */
static size_t delayed_level(const step *which)
{
    const use *end = which->uses + which->use_count;
    size_t needed_at = SIZE_MAX;
    for (const use *own = which->uses; own < end; own++)
        if (own->order == EARLIER && own->storage->ready_level < needed_at)
            needed_at = own->storage->ready_level;
    uint64_t made = 0, read = 0, held = 0;
    for (const use *own = which->uses; own < end; own++) {
        const storage *used = own->storage;
        if (used->kind != STORAGE_TEMPORARY || used->fixed || used->is_output)
            continue;
        if (use_writes(own)) {
            made += used->use_counts[EARLIER] == 1 && !used->alias_of ? used->bytes : 0;
        } else {
            read += used->bytes;
            held += used->last_level + 1 < needed_at ? used->bytes : 0;
        }
    }
    bool saves = held <= made && read / MOST_SHRINKING <= made;
    return needed_at != SIZE_MAX && saves ? needed_at - 1 : which->level;
}

/* A kernel whose results are needed much later, as by a gradient, waits if that saves memory. A
 * download or a call to the application starts as early as it can. */
static void delay_kernels(struct program *program)
{
    sort_by_level(program);
    for (size_t i = 0; i < program->storages.count; i++) {
        program->storages.items[i]->ready_level = SIZE_MAX;
        program->storages.items[i]->last_level = 0;
    }
    for (size_t i = 0; i < program->steps.count; i++)
        if (!program->steps.items[i]->setup)
            note_level(program->steps.items[i], false);
    for (size_t i = program->steps.count; i-- > 0 && !program->steps.items[i]->setup;) {
        step *each = program->steps.items[i];
        if (each->kind == STEP_KERNEL)
            each->level = delayed_level(each);
        note_level(each, true);
    }
}

tn_status schedule(compiler *self)
{
    struct program *program = &self->program;
    TN_TRY(find_levels(program));
    delay_kernels(program);
    size_t setup_levels = 0;
    for (size_t i = 0; i < program->steps.count; i++) {
        step *each = program->steps.items[i];
        /* Kernels of one device lie together, and are enqueued before anything waits. */
        each->rank = each->kind == STEP_KERNEL ? each->device->position : MOST_SPACES + each->kind;
        if (each->setup && each->level >= setup_levels)
            setup_levels = each->level + 1;
    }
    for (size_t i = 0; i < program->steps.count; i++)
        program->steps.items[i]->level += program->steps.items[i]->setup ? 0 : setup_levels;
    sort_by_level(program);
    return TN_OK;
}
