/* Showing that a decoder's results do not change with caches of a fixed capacity.
 *
 * A probe builds the model for one length of its past, and evaluates what it makes of lengths and
 * positions, which takes no token and few weights. In all probes, from the first positions to the
 * last, attention must see the same band of keys and treat them alike. Every other such operand
 * must stay the same, or be the rows at the tokens' positions of what a whole sequence gives. */
#include "onnx/decoder/decoder.h"

#include <math.h>
#include <stdlib.h>

enum {
    PROBES = 4, /* the last has another number of tokens and other further inputs */
    WHOLE = PROBES,
    PROBE_WIDTH = 3,
    LEAST_HORIZON = 8,
    MOST_OFFSET = 2, /* rows that a table of positions keeps before the first */
    GROUPED_LENGTHS = 5,
};

/* A FLOW_POSITIONS operand of a step that reads more than such. */
typedef struct operand {
    const onnx_step *step;
    size_t index;
    onnx_tensor
        seen[PROBES + 1]; /* in each probe, and for the whole sequence; a mask has no data */
    bool is_mask;
} operand;

typedef struct prober {
    onnx_decoder *owner;
    arena pool;
    int64_t horizon; /* the positions that are probed */
    LIST(operand) operands;
    decoder_build builds[PROBES + 1];
} prober;

static stand_in *stand_in_of(const prober *self, const operand *each)
{
    return &change_of(self->owner, each->step)->stand_ins[each->index];
}

static double element(const onnx_tensor *from, int64_t index)
{
    double value;
    tn_convert(&value, TN_F64, (char *)from->data + (size_t)index * tn_type_size(from->type),
               from->type, 1);
    return value;
}

static int64_t size_from_end(tn_shape shape, int place)
{
    return place <= shape.rank ? shape.sizes[shape.rank - place] : 1;
}

/* ---- One probe ------------------------------------------------------------------------------ */

static bool is_scores(const decoder_build *build, tn_node x)
{
    tn_shape shape = tn_node_shape(x);
    return shape.rank >= 3 && size_from_end(shape, 1) == build->past + build->width &&
           size_from_end(shape, 2) == build->width &&
           (shape.rank == 3 ? shape.sizes[0] % build->batch == 0 : shape.sizes[0] == build->batch);
}

/* With scores of zero, a softmax shows which keys its masks let through. */
static tn_status blank_scores(void *user, const onnx_step *step, onnx_call *call)
{
    const decoder_build *build = user;
    TN_TRY(onnx_make_call(step, call));
    tn_node made = call->outputs[0];
    int kind = change_of(build->owner, step)->kind;
    if ((kind == CHANGE_PRODUCT || kind == CHANGE_SOFTMAX) && !is_scores(build, made))
        decoder_obstacle(build->owner, step, "does not give [batch, heads, tokens, keys]");
    if (kind == CHANGE_PRODUCT)
        call->outputs[0] = tn_fill(call->graph, tn_node_type(made), tn_node_shape(made), 0);
    return TN_OK;
}

/* Whether token `row` of a probe sees key `column`. */
static bool sees(const decoder_build *build, int64_t window, int64_t row, int64_t column)
{
    int64_t behind = build->past + row - column;
    return behind >= 0 && (!window || behind < window);
}

static int64_t *window_of(const onnx_decoder *self, const onnx_step *step)
{
    return &change_of(self, flow_of(self, step->outputs[0])->product)->window;
}

/* The first probe, which reaches the horizon, sets the window. The branch with a past of a merged
 * model is meant for one token, and need not hide later ones. */
static bool check_softmax(const decoder_build *build, const onnx_step *step, const onnx_tensor *p,
                          bool is_first)
{
    const int64_t keys = build->past + build->width;
    int64_t *window = window_of(build->owner, step), hidden = 0;
    while (is_first && hidden < keys - 1 && element(p, (build->width - 1) * keys + hidden) == 0)
        *window = keys - ++hidden;
    for (int64_t at = 0, count = tn_shape_elements(p->shape); at < count; at++) {
        int64_t row = at / keys % build->width, column = at % keys;
        if ((element(p, at) > 0) != sees(build, *window, row, column) &&
            !(build->owner->is_merged && column > build->past + row))
            return decoder_obstacle(build->owner, step, "is not causal");
    }
    return true;
}

static bool check_mask(const prober *self, const decoder_build *build, const operand *each,
                       const onnx_tensor *mask)
{
    stand_in *found = stand_in_of(self, each);
    const int64_t keys = build->past + build->width, rows = size_from_end(mask->shape, 2);
    bool is_alike = size_from_end(mask->shape, 1) == keys;
    for (int64_t at = 0, count = tn_shape_elements(mask->shape); is_alike && at < count; at++) {
        int64_t column = at % keys, own = column > build->past ? column - build->past : 0;
        if (!sees(build, *window_of(self->owner, each->step), rows > 1 ? at / keys % rows : own,
                  column))
            continue;
        if (found->kind == STAND_IN_NONE)
            *found = (stand_in){STAND_IN_FILL, .fill = element(mask, at)};
        is_alike = element(mask, at) == found->fill;
    }
    return is_alike || decoder_obstacle(self->owner, each->step, "weighs keys by their positions");
}

typedef struct port_name {
    char text[32];
} port_name;

static port_name name_of(const decoder_build *build, const onnx_value *value)
{
    port_name name;
    snprintf(name.text, sizeof name.text, "%td", value - build->owner->model->values);
    return name;
}

static tn_status ask_for(const decoder_build *build, const onnx_value *value)
{
    onnx_slot *slot = onnx_slot_of(build->builder, value);
    FAIL_UNLESS(slot->node, TN_UNSUPPORTED, "'%.200s' is computed only for some lengths",
                value->name);
    if (!slot->known && !slot->is_output)
        tn_output(slot->node, name_of(build, value).text);
    slot->is_output = true;
    return TN_OK;
}

static tn_status fetch(const decoder_build *build, tn_plan *plan, const onnx_value *value,
                       arena *pool, onnx_tensor *to)
{
    const onnx_slot *slot = onnx_slot_of(build->builder, value);
    *to = (onnx_tensor){tn_node_type(slot->node), .shape = tn_node_shape(slot->node)};
    TRY_ALLOC(to->data = arena_alloc(pool, 1, onnx_tensor_bytes(to)));
    if (!slot->known)
        return tn_plan_get(plan, name_of(build, value).text, to->data, onnx_tensor_bytes(to));
    memcpy(to->data, slot->known, onnx_tensor_bytes(to));
    return TN_OK;
}

static bool is_wanted(const prober *self, const operand *each, int probe)
{
    return probe < WHOLE || stand_in_of(self, each)->kind == STAND_IN_TABLE;
}

/* What has the size of the scores is checked at once, as it may be large. */
static tn_status read_results(prober *self, int probe, tn_plan *plan)
{
    const decoder_build *build = &self->builds[probe];
    const tn_onnx *model = self->owner->model;
    tn_status status = TN_OK;
    for (const onnx_step *step = model->steps; step < model->steps + model->step_count; step++) {
        if (status || probe == WHOLE || self->owner->obstacle ||
            change_of(self->owner, step)->kind != CHANGE_SOFTMAX)
            continue;
        arena brief = {0};
        onnx_tensor probabilities;
        if ((status = fetch(build, plan, step->outputs[0], &brief, &probabilities)) == TN_OK)
            check_softmax(build, step, &probabilities, probe == 0);
        arena_free(&brief);
    }
    for (size_t i = 0; status == TN_OK && i < self->operands.count; i++) {
        operand *each = &self->operands.items[i];
        if (!is_wanted(self, each, probe))
            continue;
        arena brief = {0};
        status = fetch(build, plan, each->step->inputs[each->index],
                       each->is_mask ? &brief : &self->pool, &each->seen[probe]);
        if (status == TN_OK && each->is_mask && !self->owner->obstacle)
            check_mask(self, build, each, &each->seen[probe]);
        arena_free(&brief);
    }
    return status;
}

static tn_status evaluate(prober *self, int probe)
{
    const decoder_build *build = &self->builds[probe];
    const tn_onnx *model = self->owner->model;
    for (const onnx_step *step = model->steps; step < model->steps + model->step_count; step++)
        if (probe < WHOLE && !self->owner->obstacle &&
            change_of(self->owner, step)->kind == CHANGE_SOFTMAX)
            TN_TRY(ask_for(build, step->outputs[0]));
    for (size_t i = 0; i < self->operands.count; i++) {
        const operand *each = &self->operands.items[i];
        if (is_wanted(self, each, probe))
            TN_TRY(ask_for(build, each->step->inputs[each->index]));
    }
    tn_plan *plan;
    tn_plan_options options = {sizeof options,
                               .flags = TN_PLAN_PREFER_HOST | TN_PLAN_VARYING_SIZES};
    TN_TRY(tn_compile(build->builder->graph, &options, &plan));
    tn_status status = tn_plan_run(plan);
    status = status ? status : tn_plan_wait(plan);
    status = status ? status : read_results(self, probe, plan);
    tn_plan_free(plan);
    return status;
}

static decoder_build sizes_of_probe(onnx_decoder *owner, int probe, int64_t horizon)
{
    const int64_t width = owner->fixed_width ? owner->fixed_width : PROBE_WIDTH;
    const int64_t sizes[PROBES + 1][2] = {
        {horizon - width, width}, {1, width}, {horizon / 3, width}, {horizon / 2, 1}, {0, horizon}};
    return (decoder_build){owner, .batch = owner->options.batch, .past = sizes[probe][0],
                           .width = sizes[probe][1], .open_size = probe == PROBES - 1 ? 9 : 7};
}

static tn_status run_probe(prober *self, int probe)
{
    decoder_build *build = &self->builds[probe];
    *build = sizes_of_probe(self->owner, probe, self->horizon);
    build->intercept = blank_scores;
    tn_status status = decoder_build_alone(build);
    status = status ? status : evaluate(self, probe);
    decoder_build_free(build);
    return status;
}

/* Whether a failure is the model's at those sizes, and not the machine's. */
static bool is_misfit(tn_status status)
{
    return status == TN_BAD_INDEX || status == TN_BAD_ARGUMENT || status == TN_UNSUPPORTED;
}

/* ---- Comparing the probes ------------------------------------------------------------------- */

static bool is_same_until(const operand *each, int end)
{
    const onnx_tensor *first = each->seen;
    for (const onnx_tensor *other = first + 1; other < first + end; other++)
        if (!tn_shape_equal(first->shape, other->shape) ||
            memcmp(first->data, other->data, onnx_tensor_bytes(first)) != 0)
            return false;
    return true;
}

/* Whether it holds only `value`, plus the length of the past and the tokens if `adds_total`. */
static bool is_everywhere(const prober *self, const operand *each, double value, bool adds_total)
{
    for (int probe = 0; probe < PROBES; probe++) {
        const decoder_build *build = &self->builds[probe];
        double wanted = value + (adds_total ? (double)(build->past + build->width) : 0);
        for (int64_t at = tn_shape_elements(each->seen[probe].shape); at-- > 0;)
            if (element(&each->seen[probe], at) != wanted)
                return false;
    }
    return true;
}

/* Whether the step can have the operand as it is built for a full cache. */
static bool may_stay(const prober *self, const operand *each)
{
    const onnx_step *step = each->step;
    bool is_grouped = change_of(self->owner, step)->kind == CHANGE_GROUPED;
    if (is_grouped && each->index == GROUPED_LENGTHS)
        return is_everywhere(self, each, -1, true);
    if (is_grouped && each->index == GROUPED_LENGTHS + 1)
        return is_everywhere(self, each, 0, true);
    if (onnx_must_know(step, each->index) && !step->op->bodies[0])
        return flow_of(self->owner, step->outputs[0])->from > FLOW_DATA ||
               is_same_until(each, PROBES - 1);
    return is_same_until(each, PROBES) ||
           (tn_shape_equal(each->seen[0].shape, each->seen[1].shape) &&
            tn_shape_elements(each->seen->shape) &&
            is_everywhere(self, each, element(each->seen, 0), false));
}

/* The one axis on which two shapes differ, or -1. */
static int differing_axis(tn_shape a, tn_shape b)
{
    int found = -1, count = 0;
    for (int axis = 0; axis < a.rank && a.rank == b.rank; axis++)
        if (a.sizes[axis] != b.sizes[axis])
            found = axis, count++;
    return count == 1 ? found : -1;
}

static bool is_in_table(const operand *each, int axis, int probe, int64_t past)
{
    const onnx_tensor *whole = &each->seen[WHOLE], *part = &each->seen[probe];
    const int64_t inner = onnx_span(whole->shape, axis + 1, whole->shape.rank);
    const int64_t width = part->shape.sizes[axis], horizon = whole->shape.sizes[axis];
    /* Kernels for different sizes may round differently. */
    const double slack = !tn_type_is_float(whole->type)  ? 0
                         : tn_type_size(whole->type) < 4 ? 1e-2
                                                         : 1e-6;
    for (int64_t at = tn_shape_elements(part->shape); at-- > 0;) {
        int64_t row = at / inner / width * horizon + past + at / inner % width;
        double a = element(part, at), b = element(whole, row * inner + at % inner);
        if (a != b && !(fabs(a - b) <= slack * fmax(fabs(b), 1)))
            return false;
    }
    return true;
}

/* Keeps the first sequence's part of the whole, with the positions first. */
static tn_status keep_table(prober *self, const operand *each, bool is_batched)
{
    stand_in *made = stand_in_of(self, each);
    const onnx_tensor *whole = &each->seen[WHOLE];
    const int64_t outer = onnx_span(whole->shape, is_batched, made->token_axis);
    const int64_t inner = onnx_span(whole->shape, made->token_axis + 1, whole->shape.rank);
    made->table = (onnx_tensor){whole->type, .shape = TN_SHAPE(self->horizon, outer * inner)};
    const size_t bytes = onnx_tensor_bytes(&made->table),
                 run = (size_t)inner * tn_type_size(whole->type);
    char *rows = arena_alloc(&self->pool, 1, bytes);
    TRY_ALLOC(rows);
    for (int64_t at = 0; at < outer * self->horizon; at++)
        memcpy(rows + (size_t)(at % self->horizon * outer + at / self->horizon) * run,
               (char *)whole->data + (size_t)at * run, run);
    /* Every layer may compute the same one. */
    for (const operand *other = self->operands.items; other < each; other++) {
        const onnx_tensor *kept = &stand_in_of(self, other)->table;
        if (kept->data && onnx_tensor_bytes(kept) == bytes && !memcmp(kept->data, rows, bytes))
            return made->table.data = kept->data, TN_OK;
    }
    TRY_ALLOC(made->table.data = arena_copy(&self->owner->pool, rows, bytes));
    return TN_OK;
}

static tn_status make_table(prober *self, const operand *each)
{
    stand_in *made = stand_in_of(self, each);
    const tn_shape whole = each->seen[WHOLE].shape;
    const int64_t batch = self->builds->batch, result_rank = made->rank;
    const int axis = made->token_axis = differing_axis(whole, each->seen->shape);
    bool fits = axis >= 0 && whole.sizes[axis] == self->horizon;
    for (int probe = 0; fits && probe < PROBES; probe++)
        fits = differing_axis(whole, each->seen[probe].shape) == axis &&
               each->seen[probe].shape.sizes[axis] == self->builds[probe].width &&
               is_in_table(each, axis, probe, self->builds[probe].past);
    /* Sequences differ in their positions, so what they shared needs an axis for them. */
    bool is_batched = axis > 0 && whole.sizes[0] == batch &&
                      (whole.rank >= result_rank || !each->step->op->binary);
    made->rank = is_batched || batch == 1 ? whole.rank : result_rank;
    fits = fits && (is_batched || batch == 1 ||
                    (each->step->op->binary &&
                     (whole.rank < result_rank || (axis > 0 && whole.sizes[0] == 1))));
    if (fits)
        return keep_table(self, each, is_batched);
    decoder_obstacle(self->owner, each->step, "reads what depends on the length of the past");
    return TN_OK;
}

static tn_status compare_probes(prober *self)
{
    for (int probe = 1; probe < PROBES; probe++)
        TN_TRY(run_probe(self, probe));
    bool has_tables = false;
    for (operand *each = self->operands.items; each < self->operands.items + self->operands.count;
         each++) {
        if (each->is_mask || may_stay(self, each))
            continue;
        if (onnx_must_know(each->step, each->index) ||
            flow_of(self->owner, each->step->outputs[0])->from > FLOW_DATA)
            decoder_obstacle(self->owner, each->step, "depends on the length of the past");
        stand_in_of(self, each)->kind = STAND_IN_TABLE;
        has_tables = true;
    }
    if (!has_tables || self->owner->obstacle)
        return TN_OK;
    TN_TRY(run_probe(self, WHOLE));
    for (size_t i = 0; i < self->operands.count; i++)
        if (stand_in_of(self, &self->operands.items[i])->kind == STAND_IN_TABLE)
            TN_TRY(make_table(self, &self->operands.items[i]));
    return TN_OK;
}

/* ---- The horizon ---------------------------------------------------------------------------- */

/* The rows of the table of angles that a step looks its positions up in, or INT64_MAX. */
static int64_t rotation_rows(const decoder_build *build, const onnx_step *step)
{
    bool is_grouped = !strcmp(step->op->name, "GroupQueryAttention");
    size_t index = is_grouped ? GROUPED_LENGTHS + 2 : 2;
    tn_node table = index < step->input_count ? built_node(build, step->inputs[index]) : NULL;
    return table && (is_grouped || !strcmp(step->op->name, "RotaryEmbedding")) &&
                   onnx_rank(table) == 2 &&
                   flow_of(build->owner, step->inputs[index])->from == FLOW_WEIGHTS
               ? onnx_size(table, 0)
               : INT64_MAX;
}

/* The longest axis of at most `bound`, among the weights that meet positions; or 0. */
static int64_t longest_table(const decoder_build *build, int64_t bound)
{
    const tn_onnx *model = build->owner->model;
    int64_t longest = 0;
    for (const onnx_step *step = model->steps; step < model->steps + model->step_count; step++) {
        tn_node table = step->operand_count ? built_node(build, step->inputs[0]) : NULL;
        if (!table || !step->outputs[0] ||
            flow_of(build->owner, step->outputs[0])->from != FLOW_POSITIONS ||
            flow_of(build->owner, step->inputs[0])->from != FLOW_WEIGHTS)
            continue;
        for (int axis = 0; axis < onnx_rank(table); axis++)
            if (onnx_size(table, axis) <= bound && onnx_size(table, axis) > longest)
                longest = onnx_size(table, axis);
    }
    return longest;
}

/* Runs the first probe as far out as the model has positions. */
static tn_status find_horizon(prober *self, const decoder_build *traced)
{
    const tn_onnx *model = self->owner->model;
    int64_t *capacity = &self->owner->options.capacity;
    for (const onnx_step *step = model->steps; step < model->steps + model->step_count; step++)
        *capacity =
            rotation_rows(traced, step) < *capacity ? rotation_rows(traced, step) : *capacity;
    self->horizon = *capacity > LEAST_HORIZON ? *capacity : LEAST_HORIZON;
    tn_status status = run_probe(self, 0);
    int64_t rows = longest_table(traced, self->horizon + MOST_OFFSET - 1);
    for (; is_misfit(status) && rows >= LEAST_HORIZON + MOST_OFFSET;
         rows = longest_table(traced, rows - 1))
        for (int offset = 0; is_misfit(status) && offset <= MOST_OFFSET; offset++) {
            self->horizon = rows - offset;
            status = run_probe(self, 0);
        }
    if (status == TN_OK && self->horizon < *capacity)
        *capacity = self->horizon;
    return status;
}

static tn_status list_operands(prober *self, const decoder_build *traced)
{
    const onnx_decoder *owner = self->owner;
    const tn_onnx *model = owner->model;
    for (const onnx_step *step = model->steps; step < model->steps + model->step_count; step++)
        for (size_t i = 0; change_of(owner, step)->stand_ins && i < step->operand_count; i++) {
            if (!step->inputs[i] || flow_of(owner, step->inputs[i])->from != FLOW_POSITIONS ||
                onnx_has_bit(step->op->unread, i))
                continue;
            tn_shape shape = tn_node_shape(built_node(traced, step->inputs[i]));
            operand found = {step, i,
                             .is_mask = step->outputs[0] && !onnx_must_know(step, i) &&
                                        flow_of(owner, step->outputs[0])->from == FLOW_SCORES &&
                                        size_from_end(shape, 1) > 1};
            if (!step->outputs[0])
                return decoder_obstacle(self->owner, step, "has no first output"), TN_OK;
            stand_in_of(self, &found)->rank = onnx_rank(built_node(traced, step->outputs[0]));
            TRY_ALLOC(LIST_PUSH(&self->pool, self->operands, found));
        }
    return TN_OK;
}

static tn_status probe_all(prober *self, decoder_build *traced)
{
    TN_TRY(decoder_build_alone(traced));
    TN_TRY(decoder_trace(traced));
    if (onnx_count(traced->logits) != traced->batch * traced->width * self->owner->vocabulary)
        self->owner->flags |= TN_DECODER_UNPADDED; /* it picks the last token itself */
    TN_TRY(list_operands(self, traced));
    TN_TRY(find_horizon(self, traced));
    return self->owner->obstacle ? TN_OK : compare_probes(self);
}

tn_status decoder_probe(onnx_decoder *owner)
{
    prober self = {.owner = owner};
    decoder_build traced = sizes_of_probe(owner, 1, LEAST_HORIZON);
    tn_status status = probe_all(&self, &traced);
    if (is_misfit(status) && !owner->obstacle)
        status =
            (owner->obstacle = arena_text(&owner->pool, tn_last_error())) ? TN_OK : out_of_memory();
    decoder_build_free(&traced);
    arena_free(&self.pool);
    return is_misfit(status) ? TN_OK : status;
}
