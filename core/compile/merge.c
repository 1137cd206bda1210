/* Fusion by joining two steps: a map becomes part of the map or the epilogue that produces its
 * input, small maps of one level share a launch, and a loss is computed with its gradient.
 *
 * Functions here answer TN_UNSUPPORTED when the steps stay apart.
 */
#include "compile/passes.h"
#include "compile/translate.h"
#include "ops/attributes.h"

enum { SMALL_MAP = 4096 }; /* elements up to which the launch costs more than the work */

/* Whether `of` can move to the partner's rank without passing one of its other dependents (if
 * `side` is LATER) or dependencies (if it is EARLIER). */
static bool can_move(const step *of, use_order side, const step *partner)
{
    for (const use *own = of->uses; own < of->uses + of->use_count; own++) {
        if (own->order == side)
            continue;
        if (own->storage->use_counts[side] > MOST_NEIGHBOURS)
            return false;
        for (const use *other = own->storage->uses[side]; other; other = other->next)
            if (other->step != partner && (other->step->rank < partner->rank) == (side == LATER))
                return false;
    }
    return true;
}

/* A rank that the two can share without a cycle. */
static tn_status joint_rank(const step *first, const step *second, size_t *rank)
{
    if (first->kind != STEP_KERNEL || first->device != second->device ||
        first->setup != second->setup)
        return TN_UNSUPPORTED;
    if (can_move(second, EARLIER, first))
        *rank = first->rank;
    else if (can_move(first, LATER, second))
        *rank = second->rank;
    else
        return TN_UNSUPPORTED;
    return TN_OK;
}

/* Makes `fused` stand for both steps, if the device takes it. */
static tn_status join(compiler *self, step *kept, step *absorbed, step *fused)
{
    TN_TRY(step_offer(self, fused, fused->device));
    TN_TRY(signals_add(self, &fused->gives, absorbed->gives));
    TN_TRY(signals_add(self, &fused->awaits, absorbed->awaits));
    step_add_origins(fused, absorbed->origins, absorbed->origin_count);
    step_remove(absorbed);
    return step_replace(self, kept, fused);
}

static bool writes(const step *writer, const storage *written)
{
    for (const use *own = writer->uses; own < writer->uses + writer->use_count; own++)
        if (own->storage == written && use_writes(own))
            return true;
    return false;
}

static bool is_read_only_by(const storage *read, const step *reader)
{
    return read->kind == STORAGE_TEMPORARY && !read->is_output && read->use_counts[LATER] == 1 &&
           read->uses[LATER]->step == reader;
}

/* What the map gets for one of its loads, already moved to the base's shape. */
static tn_status resolve(draft *into, const step *base, const formula *body,
                         const value_id *base_values, const view *load, value_id *result)
{
    if (!load->storage || !writes(base, load->storage)) {
        *result = draft_load(into, load);
        return TN_OK;
    }
    for (uint32_t i = 0; i < body->store_count; i++) {
        if (load->storage->kind == STORAGE_TEMPORARY && view_equal(&body->stores[i], load)) {
            *result = draft_forward(into, base_values[body->stored[i]], load->type);
            return TN_OK;
        }
    }
    return TN_UNSUPPORTED;
}

/* The formula `first`, of one of the base's outputs, followed by the map's. */
static tn_status concatenate(compiler *self, const step *base, const formula *first,
                             const step *map, const coordinate_change *between, formula **result)
{
    const formula *second = map->outputs[0];
    draft *into = &self->draft;
    draft_start(into, &first->shape, first->type);
    value_id loaded[TN_MAX_OPERANDS], values[TN_MAX_INSTRUCTIONS];
    for (uint32_t i = 0; i < first->load_count; i++)
        loaded[i] = draft_load(into, &first->loads[i]);
    draft_splice(into, first, loaded, values);
    for (uint32_t i = 0; i < first->store_count; i++)
        if (!is_read_only_by(first->stores[i].storage, map))
            draft_store(into, &first->stores[i], values[first->stored[i]]);

    view moved;
    for (uint32_t i = 0; i < second->load_count; i++) {
        if (!view_rebase(&second->loads[i], between, &moved))
            return TN_UNSUPPORTED;
        TN_TRY(resolve(into, base, first, values, &moved, &loaded[i]));
    }
    draft_splice(into, second, loaded, values);
    for (uint32_t i = 0; i < second->store_count; i++) {
        if (!view_rebase(&second->stores[i], between, &moved))
            return TN_UNSUPPORTED;
        draft_store(into, &moved, values[second->stored[i]]);
    }
    return draft_finish(into, &self->program.pool, 0, result);
}

tn_status append_map(compiler *self, const step *base, uint32_t output, const step *map,
                     const view *map_side, const view *base_side, step **result)
{
    coordinate_change between = {&map->outputs[0]->shape, &base->outputs[output]->shape, map_side,
                                 base_side};
    formula *body;
    TN_TRY(concatenate(self, base, base->outputs[output], map, &between, &body));
    TRY_ALLOC(*result = step_clone(self, base));
    (*result)->outputs[output] = body;
    return TN_OK;
}

static tn_status absorb(compiler *self, step *base, uint32_t output, step *map,
                        const view *map_side, const view *base_side, size_t rank)
{
    step *fused;
    TN_TRY(append_map(self, base, output, map, map_side, base_side, &fused));
    fused->rank = rank;
    return join(self, base, map, fused);
}

static bool same_size(const formula *a, const formula *b)
{
    return tn_shape_elements(a->shape) == tn_shape_elements(b->shape);
}

/* Only the first output may have an epilogue. A device refuses any other that is no longer plain,
 * which leaves copies: the op then writes straight to where they would. */
static tn_status merge_through(compiler *self, step *map, const view *load, step *producer)
{
    if (producer->kind != STEP_KERNEL ||
        !(step_is_map(producer) || record_takes_epilogue(step_record(producer))))
        return TN_UNSUPPORTED;
    size_t rank;
    TN_TRY(joint_rank(producer, map, &rank));
    for (uint32_t output = 0; output < producer->output_count; output++) {
        const formula *body = producer->outputs[output];
        for (uint32_t i = 0; body && i < body->store_count; i++)
            if (body->stores[i].storage == load->storage && same_size(body, map->outputs[0]))
                return absorb(self, producer, output, map, load, &body->stores[i], rank);
    }
    return TN_UNSUPPORTED;
}

/* For maps of as many elements, neither of which reads the other's result. */
static tn_status merge_siblings(compiler *self, step *base, step *map, size_t rank)
{
    view base_side = view_dense(NULL, TN_F32, &base->outputs[0]->shape, ROW_MAJOR);
    view map_side = view_dense(NULL, TN_F32, &map->outputs[0]->shape, ROW_MAJOR);
    return absorb(self, base, 0, map, &map_side, &base_side, rank);
}

/* A map that advances a parameter, such as a counter, joins the one map that reads its old value.
 */
static tn_status merge_with_reader(compiler *self, step *map)
{
    const storage *written = map->outputs[0]->stores->storage;
    if (written->kind != STORAGE_PARAMETER || written->use_counts[EARLIER] != 1)
        return TN_UNSUPPORTED;
    step *reader = written->uses[EARLIER]->step;
    if (!step_is_map(reader) || !same_size(reader->outputs[0], map->outputs[0]))
        return TN_UNSUPPORTED;
    size_t rank;
    TN_TRY(joint_rank(reader, map, &rank));
    return merge_siblings(self, reader, map, rank);
}

static step *only_writer(const view *load)
{
    const storage *read = load->storage;
    bool has_one = read && read->kind == STORAGE_TEMPORARY && read->use_counts[EARLIER] == 1;
    return has_one ? read->uses[EARLIER]->step : NULL;
}

/* Tries the map's producers from the latest, which delays least. */
static tn_status merge_map(compiler *self, step *map, step **merged)
{
    const formula *body = map->outputs[0];
    for (size_t below = map->rank;;) {
        const view *latest = NULL;
        for (const view *load = body->loads; load < body->loads + body->load_count; load++) {
            const step *writer = only_writer(load);
            if (writer && writer->rank < below &&
                (!latest || writer->rank > only_writer(latest)->rank))
                latest = load;
        }
        if (!latest)
            return TN_UNSUPPORTED;
        step *producer = only_writer(latest);
        below = producer->rank;
        tn_status status = merge_through(self, map, latest, producer);
        if (status == TN_OK)
            *merged = producer;
        if (status != TN_UNSUPPORTED)
            return status;
    }
}

static bool same_input(const formula *a, const formula *b)
{
    return tn_shape_equal(a->shape, b->shape) && view_equal(a->loads, b->loads);
}

static bool is_cross_entropy(const step *which, uint32_t output)
{
    return which->kind == STEP_KERNEL && step_op_kind(which) == TN_OP_SOFTMAX_CROSSENTROPY &&
           which->outputs[output] && !which->outputs[1 - output];
}

/* The loss costs nothing more in the pass over the logits that finds their gradient. */
static tn_status merge_loss(compiler *self, step *gradient)
{
    const storage *logits = gradient->inputs[0]->loads->storage;
    use_order side = reading_order(logits);
    for (const use *other = logits->uses[side]; other; other = other->next) {
        step *loss = other->step;
        if (!is_cross_entropy(loss, 0) || logits->use_counts[side] > MOST_NEIGHBOURS ||
            !attributes_equal(&loss->primitive->attributes, &gradient->primitive->attributes) ||
            !same_input(loss->inputs[0], gradient->inputs[0]) ||
            !same_input(loss->inputs[1], gradient->inputs[1]) ||
            (gradient->inputs[2] && writes(loss, gradient->inputs[2]->loads->storage)))
            continue;
        step *fused = step_clone(self, gradient);
        TRY_ALLOC(fused);
        bool loss_first = loss->rank < gradient->rank;
        TN_TRY(
            joint_rank(loss_first ? loss : gradient, loss_first ? gradient : loss, &fused->rank));
        fused->outputs[0] = loss->outputs[0];
        return join(self, gradient, loss, fused);
    }
    return TN_UNSUPPORTED;
}

tn_status merge_into_producers(compiler *self)
{
    const struct program *program = &self->program;
    for (size_t i = 0; i < program->steps.count; i++) {
        step *each = program->steps.items[i];
        if (!each->removed && is_cross_entropy(each, 1) && device_may_fuse(self, each->device))
            TN_TRY(ignore_refusal(merge_loss(self, each)));
    }
    for (size_t i = 0; i < program->steps.count; i++) {
        step *each = program->steps.items[i];
        /* A map that has grown may now fit into a producer of its own. */
        tn_status status = TN_OK;
        while (status == TN_OK && !each->removed && step_is_map(each) &&
               device_may_fuse(self, each->device))
            status = merge_map(self, each, &each);
        if (status == TN_UNSUPPORTED)
            status = merge_with_reader(self, each);
        TN_TRY(ignore_refusal(status));
    }
    return TN_OK;
}

/* The maps that may share a launch, and the one that is taking them in. */
typedef struct group {
    struct {
        size_t level, device, setup, elements;
    } key;
    step *base;
} group;

static bool same_group(const void *first, const void *second)
{
    const group *a = first, *b = second;
    return a->key.level == b->key.level && a->key.device == b->key.device &&
           a->key.setup == b->key.setup && a->key.elements == b->key.elements;
}

tn_status merge_small_maps(compiler *self)
{
    arena *pool = &self->program.pool;
    table groups = {0};
    for (size_t i = 0; i < self->program.steps.count; i++) {
        step *map = self->program.steps.items[i];
        if (map->removed || !step_is_map(map) || !device_may_fuse(self, map->device))
            continue;
        size_t elements = (size_t)tn_shape_elements(map->outputs[0]->shape);
        if (elements > SMALL_MAP)
            continue;
        group wanted = {{map->level, map->device->position, map->setup, elements}, map};
        uint64_t hash = hash_bytes(0, &wanted.key, sizeof wanted.key);
        group *found = table_find(&groups, hash, same_group, &wanted);
        if (!found) {
            TRY_ALLOC(found = arena_copy(pool, &wanted, sizeof wanted));
            TRY_ALLOC(table_add(pool, &groups, hash, found));
            continue;
        }
        tn_status status = merge_siblings(self, found->base, map, found->base->rank);
        if (status == TN_UNSUPPORTED)
            found->base = map;
        TN_TRY(ignore_refusal(status));
    }
    return TN_OK;
}
