/* Cutting a model into stages. Each step goes to the earliest that it can, so that cuts which do
 * not depend on each other are made together. Then, from the outputs backwards, each stage and
 * action asks those before it for what it reads. */
#include "onnx/stages.h"

typedef enum demand { NOT_WANTED, SHAPE_WANTED, ALL_WANTED } demand;

/* Stages are counted within the value's own scope. */
typedef struct timing {
    size_t level;               /* the first stage whose graph can have it */
    size_t ready;               /* the first that can find it in a register */
    const onnx_value *original; /* of an Identity */
    demand wanted;
    const onnx_stage *visitor; /* the latest that has been found to need it */
    size_t input;              /* its place among that one's inputs */
} timing;

typedef struct cutter {
    onnx_request *request;
    const tn_onnx *model;
    onnx_partition *result;
    arena scratch;
    timing *timings;
    onnx_action **actions; /* by step; NULL for the others */
    LIST(const onnx_step *) pending;
    const onnx_stage **step_visitors;
    size_t stage_count;
} cutter;

static size_t index_of(const cutter *self, const onnx_value *value)
{
    return (size_t)(value - self->model->values);
}

static bool varies(const cutter *self, const onnx_value *value)
{
    return self->result->marks[index_of(self, value)].varies;
}

static onnx_action *action_of(const cutter *self, const onnx_step *step)
{
    return step ? self->actions[step - self->model->steps] : NULL;
}

/* NULL for a body that is built into its owner's stage. */
static onnx_routine *routine_of(const cutter *self, const onnx_scope *scope)
{
    if (!scope)
        return &self->result->main;
    onnx_action *owner = action_of(self, scope->owner);
    return owner ? &owner->bodies[scope - scope->owner->bodies] : NULL;
}

static tn_status find_stage(cutter *self, const onnx_scope *scope, size_t level, onnx_stage **stage)
{
    onnx_routine *routine = routine_of(self, scope);
    while (routine->stages.count <= level) {
        onnx_stage *added = ARENA_NEW(&self->result->pool, onnx_stage, 1);
        TRY_ALLOC(added && LIST_PUSH(&self->result->pool, routine->stages, added));
        added->number = ++self->request->numbers_given;
    }
    *stage = routine->stages.items[level];
    return TN_OK;
}

/* ---- When each step can be built ------------------------------------------------------------ */

/* A register is never given a mere copy. */
static const onnx_value *original_of(const cutter *self, const onnx_value *value)
{
    const onnx_value *original = self->timings[index_of(self, value)].original;
    return original ? original : value;
}

/* What comes from outside a scope is there from its start. */
static timing timing_in(const cutter *self, const onnx_scope *scope, const onnx_value *value)
{
    return value->scope == scope ? self->timings[index_of(self, value)] : (timing){0};
}

static size_t first_stage_after(const cutter *self, const onnx_scope *scope,
                                const onnx_value *value)
{
    timing found = timing_in(self, scope, value);
    return varies(self, value) ? found.ready : found.level + 1;
}

static size_t earliest_level(const cutter *self, const onnx_step *step)
{
    const onnx_mark *marks = self->result->marks;
    bool is_folded = onnx_is_folded(self->model, marks, step);
    size_t level = 0;
    for (size_t i = 0; i < step->read_count; i++) {
        const onnx_value *read = step->reads[i];
        if (!read)
            continue;
        bool must_know =
            i < step->operand_count &&
            (onnx_must_know(step, i) || (is_folded && !onnx_has_bit(step->op->unread, i)));
        size_t from = timing_in(self, step->scope, read).level;
        if (action_of(self, step))
            from = first_stage_after(self, step->scope, original_of(self, read));
        else if (must_know && varies(self, read) && !marks[index_of(self, read)].is_folded)
            from = first_stage_after(self, step->scope, read);
        level = from > level ? from : level;
    }
    return level;
}

static tn_status place_step(cutter *self, const onnx_step *step)
{
    onnx_action *action = action_of(self, step);
    size_t level = earliest_level(self, step);
    for (size_t i = 0; i < step->output_count; i++)
        if (step->outputs[i])
            self->timings[index_of(self, step->outputs[i])] =
                (timing){.level = level, .ready = action ? level : level + 1};
    if (onnx_is_identity(step) && step->outputs[0])
        self->timings[index_of(self, step->outputs[0])].original =
            original_of(self, step->inputs[0]);
    if (!action)
        return TN_OK;
    onnx_stage *stage;
    TN_TRY(find_stage(self, step->scope, level, &stage));
    TRY_ALLOC(LIST_PUSH(&self->result->pool, stage->before, action));
    return TN_OK;
}

/* ---- What each stage reads and gives -------------------------------------------------------- */

static tn_status add_output(cutter *self, const onnx_scope *scope, const onnx_value *value,
                            size_t place)
{
    onnx_stage *stage;
    TN_TRY(find_stage(self, scope, timing_in(self, scope, value).level, &stage));
    TRY_ALLOC(
        LIST_PUSH(&self->result->pool, stage->outputs, ((onnx_crossing){value, place, false})));
    return TN_OK;
}

/* Has whatever computes a varying value leave it in the value's register. */
static tn_status want(cutter *self, const onnx_value *value, demand wanted)
{
    timing *own = &self->timings[index_of(self, value)];
    bool is_new = own->wanted == NOT_WANTED;
    own->wanted = wanted > own->wanted ? wanted : own->wanted;
    self->result->marks[index_of(self, value)].is_wanted = true;
    onnx_action *action = action_of(self, value->step);
    if (action)
        action->is_needed = true;
    else if (value->step && is_new)
        return add_output(self, value->scope, value, index_of(self, value));
    return TN_OK;
}

/* Finds a register that will hold the value, for an action or as a result of `scope`. */
static tn_status want_register(cutter *self, const onnx_scope *scope, const onnx_value *value,
                               size_t *place)
{
    value = original_of(self, value);
    if (varies(self, value)) {
        *place = index_of(self, value);
        return want(self, value, ALL_WANTED);
    }
    *place = self->result->register_count++;
    return add_output(self, scope, value, *place);
}

static tn_status add_input(cutter *self, onnx_stage *stage, const onnx_value *value, demand wanted)
{
    timing *own = &self->timings[index_of(self, value)];
    if (own->visitor != stage) {
        own->visitor = stage;
        own->input = stage->inputs.count;
        TRY_ALLOC(LIST_PUSH(&self->result->pool, stage->inputs,
                            ((onnx_crossing){value, index_of(self, value), true})));
    }
    stage->inputs.items[own->input].is_shape_only &= wanted == SHAPE_WANTED;
    return want(self, value, wanted);
}

/* Makes the value an input of the stage, or notes that the stage builds its step. */
static tn_status reach(cutter *self, const onnx_scope *scope, size_t level, const onnx_value *value,
                       demand wanted)
{
    onnx_stage *stage = routine_of(self, scope)->stages.items[level];
    bool is_ready =
        timing_in(self, scope, value).ready <= level && original_of(self, value) == value;
    if (varies(self, value) ? is_ready : value->port != NULL)
        return add_input(self, stage, value, wanted);
    if (!value->step || self->step_visitors[value->step - self->model->steps] == stage)
        return TN_OK;
    self->step_visitors[value->step - self->model->steps] = stage;
    TRY_ALLOC(LIST_PUSH(&self->scratch, self->pending, value->step));
    return TN_OK;
}

static tn_status find_inputs(cutter *self, const onnx_scope *scope, size_t level)
{
    onnx_stage *stage = routine_of(self, scope)->stages.items[level];
    self->stage_count += stage->outputs.count > 0;
    for (size_t i = 0; i < stage->outputs.count; i++) {
        onnx_crossing *output = &stage->outputs.items[i];
        output->is_shape_only = output->place == index_of(self, output->value) &&
                                self->timings[output->place].wanted == SHAPE_WANTED;
        TN_TRY(reach(self, scope, level, output->value, ALL_WANTED));
    }
    while (self->pending.count) {
        const onnx_step *step = self->pending.items[--self->pending.count];
        for (size_t i = 0; i <= step->inner_count; i++)
            self->result->is_one_graph &= !onnx_is_loop(step + i);
        for (size_t i = 0; i < step->read_count; i++)
            if (step->reads[i])
                TN_TRY(reach(self, scope, level, step->reads[i],
                             onnx_has_bit(step->op->unread, i) ? SHAPE_WANTED : ALL_WANTED));
    }
    return TN_OK;
}

static tn_status connect_routine(cutter *self, const onnx_scope *scope,
                                 const onnx_value *const *outputs, size_t count);

static tn_status connect_action(cutter *self, onnx_action *action)
{
    const onnx_step *step = action->step;
    onnx_partition *result = self->result;
    size_t output_count = step->output_count;
    for (const onnx_scope *body = step->bodies; body < step->bodies + ONNX_MOST_BODIES; body++) {
        if (!body->graph)
            break;
        size_t count = body->graph->n_output;
        output_count = count > output_count ? count : output_count;
        TN_TRY(connect_routine(self, body, (const onnx_value *const *)body->outputs, count));
    }
    TRY_ALLOC(action->operands = ARENA_NEW(&result->pool, size_t, step->operand_count));
    TRY_ALLOC(action->outputs = ARENA_NEW(&result->pool, size_t, output_count));
    for (size_t i = 0; i < step->operand_count; i++) {
        action->operands[i] = ONNX_NO_REGISTER;
        if (step->inputs[i])
            TN_TRY(want_register(self, step->scope, step->inputs[i], &action->operands[i]));
    }
    for (size_t i = 0; i < output_count; i++)
        action->outputs[i] = i < step->output_count && step->outputs[i]
                                 ? index_of(self, step->outputs[i])
                                 : result->register_count++;
    action->spare = result->register_count;
    result->register_count += step->operand_count;
    result->is_one_graph = false;
    return TN_OK;
}

/* It recurses as deep as bodies are nested, which parsing limits. */
static tn_status connect_routine(cutter *self, const onnx_scope *scope,
                                 const onnx_value *const *outputs, size_t count)
{
    onnx_routine *routine = routine_of(self, scope);
    TRY_ALLOC(routine->results = ARENA_NEW(&self->result->pool, size_t, count));
    for (size_t i = 0; i < count; i++)
        TN_TRY(want_register(self, scope, outputs[i], &routine->results[i]));
    for (size_t level = routine->stages.count; level-- > 0;) {
        const onnx_stage *stage = routine->stages.items[level];
        TN_TRY(find_inputs(self, scope, level));
        for (size_t i = stage->before.count; i-- > 0;)
            if (stage->before.items[i]->is_needed)
                TN_TRY(connect_action(self, stage->before.items[i]));
    }
    return TN_OK;
}

static tn_status cut(cutter *self)
{
    const tn_onnx *model = self->model;
    onnx_partition *result = self->result;
    TRY_ALLOC(result->marks = ARENA_NEW(&result->pool, onnx_mark, model->value_count));
    TRY_ALLOC(self->timings = ARENA_NEW(&self->scratch, timing, model->value_count));
    TRY_ALLOC(self->actions = ARENA_NEW(&self->scratch, onnx_action *, model->step_count));
    TRY_ALLOC(self->step_visitors =
                  ARENA_NEW(&self->scratch, const onnx_stage *, model->step_count));
    onnx_find_variation(self->request, result->marks);
    TN_TRY(onnx_find_known(model, result->marks));
    for (size_t i = 0; i < model->step_count; i++) {
        if (!self->request->is_staged[i])
            continue;
        onnx_action made = {&model->steps[i], .number = ++self->request->numbers_given};
        TRY_ALLOC(self->actions[i] = arena_copy(&result->pool, &made, sizeof made));
    }
    for (size_t position = 0; position < model->step_count; position++)
        if (routine_of(self, model->order[position]->scope))
            TN_TRY(place_step(self, model->order[position]));
    result->register_count = model->value_count;
    result->is_one_graph = true;
    TN_TRY(connect_routine(self, NULL, self->request->outputs.items, self->request->outputs.count));
    result->is_one_graph &= self->stage_count <= 1;
    return TN_OK;
}

tn_status onnx_cut(onnx_request *request, onnx_partition *result)
{
    *result = (onnx_partition){0};
    cutter self = {request, request->model, .result = result};
    tn_status status = cut(&self);
    arena_free(&self.scratch);
    return status;
}
