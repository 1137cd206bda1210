/* Fusion by recomputing: a map's formula replaces every load of its result, and the map goes. */
#include "compile/passes.h"
#include "compile/translate.h"

enum {
    MOST_READERS = 8,
    MOST_ROWS = 8,     /* of a product that is offered a prologue */
    LIGHT_WORK = 8,    /* instructions that are worth repeating to save a pass over memory */
    TRIVIAL_WORK = 2,  /* ... and worth repeating for every element that they are broadcast to */
    COSTLY_CODE = 100, /* what a maths function counts for */
    /* ... and worth repeating to save storing a result: an activation and its derivative */
    MODERATE_WORK = 2 * COSTLY_CODE + 2 * LIGHT_WORK,
};

typedef struct cost {
    int work;
    int loads, full_loads; /* of memory; full ones do not repeat elements */
} cost;

static cost cost_of(const formula *body)
{
    cost total = {0};
    for (uint32_t i = 0; i < body->length; i++) {
        tn_code code = body->code[i].code;
        if (code == TN_CODE_RANDOM || code == TN_CODE_DIVIDE || code == TN_CODE_REMAINDER ||
            (code >= TN_CODE_POW && code < TN_CODE_FLOOR))
            total.work += COSTLY_CODE;
        else
            total.work += tn_code_arity(code) > 0;
    }
    for (uint32_t i = 0; i < body->load_count; i++) {
        total.loads += body->loads[i].storage != NULL;
        total.full_loads += body->loads[i].storage && !view_repeats(&body->loads[i], &body->shape);
    }
    return total;
}

static uint32_t count_loads(const formula *port, const storage *loaded)
{
    uint32_t count = 0;
    for (uint32_t i = 0; port && i < port->load_count; i++)
        count += port->loads[i].storage == loaded;
    return count;
}

/* How the readers of a map's result use it. */
typedef struct demand {
    double passes;   /* elements that they read, for each that it computes */
    bool broadcast;  /* one of them has a larger shape */
    bool rereads;    /* one of them may evaluate its prologue more than once */
    bool runs_often; /* the map is set-up, but a reader is not */
    bool is_kept;    /* one of them is no map, or waits for more, so it could not join the map */
    bool is_late;    /* one of them runs so much later that the result will have left the cache */
    size_t products; /* those among them that are */
} demand;

static bool takes_prologue(const step *reader, uint32_t input, inlining stage)
{
    const op_record *record = step_record(reader);
    if (!(record->prologues >> input & 1))
        return false;
    const tn_shape *shape = &reader->inputs[input]->shape;
    return !record->is_product ||
           (stage >= INLINE_JOINS && device_has(reader->device, TN_FEATURE_ROW_PROLOGUES) &&
            tn_shape_elements(*shape) / shape->sizes[shape->rank - 1] <= MOST_ROWS);
}

/* False if a reader cannot take an expression where it loads the result. */
static bool add_demand(demand *total, const step *map, const formula *body, const step *reader,
                       inlining stage)
{
    const storage *result = body->stores[0].storage;
    if (reader->kind != STEP_KERNEL || reader->device != map->device || reader->source == result)
        return false;
    /* An assignment is merged into its producer instead, which keeps the writers in order. */
    if ((stage != INLINE_REST && step_writes_parameter(reader)) ||
        (stage == INLINE_INTO_MAPS && !step_is_map(reader)))
        return false;
    total->is_kept |= !step_is_map(reader) || reader->level > map->level + 1;
    total->is_late |= reader->level > map->level + 2;
    total->runs_often |= map->setup && !reader->setup;
    for (uint32_t i = 0; i < reader->input_count + reader->output_count; i++) {
        const formula *port = *step_port(reader, i);
        uint32_t loads = count_loads(port, result);
        if (loads == 0)
            continue;
        if (i < reader->input_count) {
            if (!takes_prologue(reader, i, stage))
                return false;
            total->products += step_record(reader)->is_product;
            total->rereads |= !step_record(reader)->reads_once;
        }
        double share =
            (double)tn_shape_elements(port->shape) / (double)tn_shape_elements(body->shape);
        total->passes += loads * share;
        total->broadcast |= share > 1;
    }
    return true;
}

/* Whether recomputing the map moves fewer bytes than storing its result would, even from the
 * epilogue of the step that computes one of its operands. */
static bool saves_traffic(const formula *body, demand readers)
{
    size_t loaded = 0, in_epilogue = 0, never_stored = 0; /* bytes for each element */
    for (const view *load = body->loads; load < body->loads + body->load_count; load++) {
        if (!load->storage || view_repeats(load, &body->shape))
            continue;
        size_t size = tn_type_size(load->type);
        loaded += size;
        if (load->storage->kind != STORAGE_TEMPORARY)
            continue;
        in_epilogue = size > in_epilogue ? size : in_epilogue;
        if (load->storage->use_counts[LATER] == 1 && size > never_stored)
            never_stored = size;
    }
    double stored = (double)tn_type_size(body->stores->type) * (1 + readers.passes);
    return readers.passes * (double)loaded + (double)never_stored <
           stored + (double)(loaded - in_epilogue);
}

/* The latest ops whose results a map reads, also through up to `depth` other maps. */
typedef struct latest_ops {
    const step *first;
    bool are_several;
} latest_ops;

static void find_latest_ops(const step *map, int depth, latest_ops *found)
{
    for (const use *own = map->uses; own < map->uses + map->use_count; own++) {
        const use *writing = own->order == LATER ? own->storage->uses[EARLIER] : NULL;
        const step *writer = writing && !writing->step->setup ? writing->step : NULL;
        if (writer && step_is_map(writer) && depth > 0)
            find_latest_ops(writer, depth - 1, found);
        if (!writer || step_is_map(writer))
            continue;
        if (!found->first || writer->level > found->first->level)
            *found = (latest_ops){writer, false};
        found->are_several |= writer != found->first && writer->level == found->first->level;
    }
}

/* Whether the map reads the results of two ops that would otherwise run side by side. */
static bool joins_two_ops(const step *map)
{
    latest_ops found = {0};
    find_latest_ops(map, 1, &found);
    return found.are_several;
}

static bool is_worth_it(const formula *map, demand readers, inlining stage)
{
    cost body = cost_of(map);
    if (readers.runs_often)
        return body.loads == 0 && body.work <= LIGHT_WORK;
    if (readers.broadcast)
        return body.loads <= 1 && body.work <= TRIVIAL_WORK;
    /* Beside reading its matrix, a product of a few rows hardly notices any work on those. */
    if (readers.products == map->stores->storage->use_counts[LATER])
        return true;
    if (stage == INLINE_KEPT)
        return readers.is_kept && saves_traffic(map, readers) &&
               body.work <= (readers.is_late && !readers.rereads ? MODERATE_WORK : LIGHT_WORK);
    if (readers.passes <= 1 && !readers.rereads)
        return true;
    /* With two full loads it pays only once it is known that no epilogue will take the map. */
    return body.work <= LIGHT_WORK &&
           body.full_loads <= (stage == INLINE_REST && readers.passes <= 2 ? 2 : 1);
}

/* Whether the reader still comes before whatever overwrites the parameters that the map loads. */
static bool reads_in_time(const step *map, const step *reader)
{
    for (const use *used = map->uses; used < map->uses + map->use_count; used++) {
        const use *writer = used->storage->uses[LATER];
        if (!use_writes(used) && used->order == EARLIER && writer &&
            writer->step->rank < reader->rank)
            return false;
    }
    return true;
}

static bool has_row_means(const formula *body)
{
    for (uint32_t i = 0; i < body->length; i++)
        if (body->code[i].code == TN_CODE_ROW_MEAN)
            return true;
    return false;
}

/* Computes, in the draft, what `port` gets through its load `through` of the body's result. */
static bool recompute(draft *into, const formula *body, const formula *port, const view *through,
                      value_id *result)
{
    if (has_row_means(body) && !rows_coincide(body, port, through))
        return false;
    coordinate_change between = {&body->shape, &port->shape, body->stores, through};
    value_id loaded[TN_MAX_OPERANDS], values[TN_MAX_INSTRUCTIONS];
    for (uint32_t i = 0; i < body->load_count; i++) {
        view moved;
        if (!view_rebase(&body->loads[i], &between, &moved))
            return false;
        loaded[i] = draft_load(into, &moved);
    }
    draft_splice(into, body, loaded, values);
    *result = draft_forward(into, values[body->stored[0]], through->type);
    return true;
}

static tn_status substitute(compiler *self, const formula *body, formula **port)
{
    const formula *old = *port;
    draft *into = &self->draft;
    draft_start(into, &old->shape, old->type);
    value_id loaded[TN_MAX_OPERANDS], values[TN_MAX_INSTRUCTIONS];
    for (uint32_t i = 0; i < old->load_count; i++) {
        if (old->loads[i].storage != body->stores[0].storage)
            loaded[i] = draft_load(into, &old->loads[i]);
        else if (!recompute(into, body, old, &old->loads[i], &loaded[i]))
            return TN_UNSUPPORTED;
    }
    draft_splice(into, old, loaded, values);
    for (uint32_t i = 0; i < old->store_count; i++)
        draft_store(into, &old->stores[i], values[old->stored[i]]);
    return draft_finish(into, &self->program.pool, values[old->length - 1], port);
}

/* Gives a scatter's plain x the body's last axes in place of its own last one, so that strides can
 * say what the body does within a row, as a rotation swaps its halves. */
static tn_status split_rows(compiler *self, const formula *body, formula **port)
{
    const formula *old = *port;
    tn_shape shape = old->shape;
    int64_t first = body->shape.rank;
    for (int64_t size = 1; first > 0 && size < old->shape.sizes[2];)
        size *= body->shape.sizes[--first];
    if (!formula_is_plain(old) || body->shape.rank - first < 2 ||
        body->shape.rank - first > TN_MAX_RANK - 2)
        return TN_OK;
    for (shape.rank = 2; first < body->shape.rank; first++)
        shape.sizes[shape.rank++] = body->shape.sizes[first];
    view split;
    if (tn_shape_elements(shape) != tn_shape_elements(old->shape) ||
        !view_reshape(old->loads, &old->shape, &shape, &split))
        return TN_OK;
    draft_start(&self->draft, &shape, old->type);
    return draft_finish(&self->draft, &self->program.pool, draft_load(&self->draft, &split), port);
}

/* TN_UNSUPPORTED if the reader cannot take the map in. */
static tn_status fuse_reader(compiler *self, const step *map, const formula *body,
                             const step *reader, step **result)
{
    step *fused = *result = step_clone(self, reader);
    TRY_ALLOC(fused);
    TN_TRY(signals_add(self, &fused->awaits, map->awaits));
    if (step_op_kind(fused) == TN_OP_SCATTER)
        TN_TRY(split_rows(self, body, &fused->inputs[1]));
    for (uint32_t i = 0; i < fused->input_count + fused->output_count; i++)
        if (count_loads(*step_port(fused, i), body->stores[0].storage) > 0)
            TN_TRY(substitute(self, body, step_port(fused, i)));
    if (step_is_map(reader)) {
        fused->origin_count = 0;
        step_add_origins(fused, map->origins, map->origin_count);
        step_add_origins(fused, reader->origins, reader->origin_count);
    } else {
        step_add_origins(fused, map->origins, map->origin_count);
    }
    return step_offer(self, fused, fused->device);
}

/* `body` is the formula of the map, or of the normalisation that stands for one. */
static tn_status inline_map(compiler *self, step *map, const formula *body, inlining stage)
{
    const storage *result = body->stores[0].storage;
    if (body->store_count > 1 || result->kind != STORAGE_TEMPORARY || result->is_output ||
        map->gives || map->origins[0]->joins_producer || result->use_counts[EARLIER] > 1 ||
        result->use_counts[LATER] > MOST_READERS)
        return TN_UNSUPPORTED;
    step *readers[MOST_READERS], *fused[MOST_READERS];
    size_t count = 0;
    demand total = {0};
    for (const use *reading = result->uses[LATER]; reading; reading = reading->next) {
        readers[count++] = reading->step;
        if (!add_demand(&total, map, body, reading->step, stage) ||
            !reads_in_time(map, reading->step))
            return TN_UNSUPPORTED;
    }
    bool needs_products = stage == INLINE_JOINS || !step_is_map(map);
    if ((needs_products && total.products != count) || !is_worth_it(body, total, stage))
        return TN_UNSUPPORTED;
    for (size_t i = 0; i < count; i++)
        TN_TRY(fuse_reader(self, map, body, readers[i], &fused[i]));
    for (size_t i = 0; i < count; i++)
        TN_TRY(step_replace(self, readers[i], fused[i]));
    step_remove(map);
    return TN_OK;
}

static tn_status inline_step(compiler *self, step *which, inlining stage)
{
    formula *body = which->outputs[0];
    bool has_rows = device_has(which->device, TN_FEATURE_ROW_PROLOGUES);
    if (step_is_map(which) && (stage != INLINE_JOINS || (has_rows && joins_two_ops(which))))
        return inline_map(self, which, body, stage);
    if (stage != INLINE_REST || !has_rows)
        return TN_UNSUPPORTED;
    TN_TRY(norm_as_formula(self, which, &body));
    return inline_map(self, which, body, stage);
}

tn_status inline_maps(compiler *self, inlining stage)
{
    for (size_t i = 0; i < self->program.steps.count; i++) {
        step *each = self->program.steps.items[i];
        if (!each->removed && each->kind == STEP_KERNEL && device_may_fuse(self, each->device))
            TN_TRY(ignore_refusal(inline_step(self, each, stage)));
    }
    return TN_OK;
}
