/* Computing a map a second time instead of keeping its result. An activation is read by the next
 * product, and much later by that product's gradient. The map of its derivative reads the same
 * operand at that time, so one more store there lets the first result go at once.
 *
 * Functions here answer TN_UNSUPPORTED when the result is kept.
 */
#include "compile/passes.h"
#include "compile/translate.h"

enum {
    SMALLEST_RESULT = 8 << 20, /* in bytes: a smaller one is not worth the store */
    LEAST_GAP = 3,             /* levels for which a result must otherwise lie unread */
    MOST_ADDED = 8,            /* instructions, beyond those that the later map has anyway */
};

static const view *find_load(const step *map, const storage *loaded)
{
    const formula *body = map->outputs[0];
    for (const view *load = body->loads; load < body->loads + body->load_count; load++)
        if (load->storage == loaded)
            return load;
    return NULL;
}

/* Whether reading it again later would hold on to a tensor of the map's size. */
static bool is_full_temporary(const view *load, const formula *body)
{
    return load->storage && load->storage->kind == STORAGE_TEMPORARY && !load->storage->fixed &&
           !view_repeats(load, &body->shape);
}

static bool loads_all_of(const step *host, const formula *body)
{
    for (const view *load = body->loads; load < body->loads + body->load_count; load++)
        if (is_full_temporary(load, body) && !find_load(host, load->storage))
            return false;
    return !find_load(host, body->stores->storage);
}

/* Whether a product or its like reads the map's result, so that it will not become a prologue. */
static bool is_stored(const step *map)
{
    size_t seen = 0;
    for (const use *reading = map->outputs[0]->stores->storage->uses[LATER];
         reading && seen++ < MOST_NEIGHBOURS; reading = reading->next) {
        const op_record *record = step_record(reading->step);
        if (!step_is_map(reading->step) && (!record->prologues || record->is_product))
            return true;
    }
    return false;
}

/* A step of the level before the host can still wait for it, unless that closes a cycle. This needs
 * only the host's direct dependencies, as every other one lies further back. */
static bool may_wait_for(const step *reader, const step *host)
{
    if (reader->level >= host->level)
        return true;
    for (const use *own = host->uses; own < host->uses + host->use_count; own++) {
        if (own->order != LATER)
            continue;
        if (own->storage->use_counts[EARLIER] > MOST_NEIGHBOURS)
            return false;
        for (const use *before = own->storage->uses[EARLIER]; before; before = before->next)
            if (before->step == reader || before->step->was_held_back)
                return false;
    }
    return !step_is_map(reader);
}

/* Lists the readers that would take the result from the host. All others must be long done. */
static tn_status find_late_readers(const storage *result, const step *host, step **late,
                                   size_t *count)
{
    *count = 0;
    for (const use *reading = result->uses[LATER]; reading; reading = reading->next) {
        step *reader = reading->step;
        if (reader->level + LEAST_GAP <= host->level)
            continue;
        if (reader->level + 1 < host->level || reader->kind != STEP_KERNEL ||
            reader->source == result || !may_wait_for(reader, host))
            return TN_UNSUPPORTED;
        late[(*count)++] = reader;
    }
    return *count > 0 && *count < result->use_counts[LATER] ? TN_OK : TN_UNSUPPORTED;
}

/* A clone of the step that uses `to` wherever it used `from`. */
static tn_status redirect(compiler *self, const step *user, const storage *from, storage *to,
                          step **result)
{
    arena *pool = &self->program.pool;
    step *clone = *result = step_clone(self, user);
    TRY_ALLOC(clone);
    for (uint32_t i = 0; i < clone->input_count + clone->output_count; i++) {
        formula **port = step_port(clone, i);
        if (!*port)
            continue;
        size_t count = (*port)->load_count + (*port)->store_count;
        view *views = arena_copy(pool, (*port)->loads, count * sizeof *views);
        TRY_ALLOC(views && (*port = arena_copy(pool, *port, sizeof **port)));
        (*port)->loads = views;
        (*port)->stores = views + (*port)->load_count;
        for (view *place = views; place < views + count; place++)
            place->storage = place->storage == from ? to : place->storage;
    }
    return TN_OK;
}

/* `shared` is one of the map's loads. */
static tn_status repeat_in(compiler *self, const step *map, const view *shared, step *host)
{
    const formula *body = map->outputs[0];
    const storage *result = body->stores->storage;
    step *late[MOST_NEIGHBOURS], *changed;
    size_t count;
    if (!step_is_map(host) || host->device != map->device || step_writes_parameter(host) ||
        tn_shape_elements(host->outputs[0]->shape) != tn_shape_elements(body->shape) ||
        !loads_all_of(host, body) || !is_stored(host))
        return TN_UNSUPPORTED;
    TN_TRY(find_late_readers(result, host, late, &count));

    storage *again = storage_new(self, STORAGE_TEMPORARY, result->bytes, false);
    TRY_ALLOC(again);
    again->space = result->space;
    again->device = result->device;
    TN_TRY(redirect(self, map, result, again, &changed));
    TN_TRY(append_map(self, host, 0, changed, shared, find_load(host, shared->storage), &changed));
    if (changed->outputs[0]->length > host->outputs[0]->length + MOST_ADDED)
        return TN_UNSUPPORTED;
    TN_TRY(step_offer(self, changed, changed->device));
    TN_TRY(step_replace(self, host, changed));
    for (size_t i = 0; i < count; i++) {
        TN_TRY(redirect(self, late[i], result, again, &changed));
        changed->fused = late[i]->fused;
        changed->was_held_back |= changed->level < host->level;
        TN_TRY(step_replace(self, late[i], changed));
    }
    return TN_OK;
}

static tn_status repeat_map(compiler *self, const step *map)
{
    const formula *body = map->outputs[0];
    const storage *result = body->stores->storage;
    const view *shared = body->loads;
    while (shared < body->loads + body->load_count && !is_full_temporary(shared, body))
        shared++;
    if (shared == body->loads + body->load_count || body->store_count > 1 ||
        result->kind != STORAGE_TEMPORARY || result->is_output || result->bytes < SMALLEST_RESULT ||
        result->use_counts[EARLIER] > 1 || result->use_counts[LATER] > MOST_NEIGHBOURS ||
        shared->storage->use_counts[LATER] > MOST_NEIGHBOURS)
        return TN_UNSUPPORTED;
    for (const use *reading = shared->storage->uses[LATER]; reading; reading = reading->next) {
        tn_status status = repeat_in(self, map, shared, reading->step);
        if (status != TN_UNSUPPORTED)
            return status;
    }
    return TN_UNSUPPORTED;
}

tn_status rematerialize(compiler *self)
{
    for (size_t i = 0; i < self->program.steps.count; i++) {
        const step *map = self->program.steps.items[i];
        if (step_is_map(map) && device_may_fuse(self, map->device))
            TN_TRY(ignore_refusal(repeat_map(self, map)));
    }
    return TN_OK;
}
