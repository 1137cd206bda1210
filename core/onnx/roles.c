/* Deciding what a linked model's tensors are for: which ones shapes are computed from, which
 * are statistics that training must leave alone, and which hold a narrow type. */
#include "onnx/op.h"

#include <stdlib.h>

bool onnx_must_know(const onnx_step *step, size_t input)
{
    /* A Loop's count and condition, the condition that its body gives, and an old Scan's lengths.
     */
    if (onnx_is_loop(step))
        return input < step->loop.first_operand ||
               (input == step->operand_count && step->loop.first_result);
    return input < step->operand_count && onnx_has_bit(step->op->known, input);
}

bool onnx_is_folded(const tn_onnx *model, const onnx_mark *marks, const onnx_step *step)
{
    for (size_t i = 0; !step->op->bodies[0] && i < step->output_count; i++)
        if (step->outputs[i] && marks[step->outputs[i] - model->values].is_folded)
            return true;
    return false;
}

bool onnx_is_identity(const onnx_step *step)
{
    return step->op->passes_on && !strcmp(step->op->name, "Identity");
}

/* Goes backwards from the values that have to be known. */
typedef struct search {
    const tn_onnx *model;
    onnx_mark *marks;
    const onnx_value **pending;
    size_t pending_count;
} search;

static void mark_known(search *self, const onnx_value *value)
{
    onnx_mark *mark = value ? &self->marks[value - self->model->values] : NULL;
    if (!mark || mark->is_known)
        return;
    mark->is_known = true;
    mark->is_folded = !mark->varies || (value->step && value->step->op->passes_on);
    if (mark->is_folded)
        self->pending[self->pending_count++] = value;
}

static void mark_sources(search *self, const onnx_value *value)
{
    const onnx_step *step = value->step;
    if (step ? step->op->bodies[0] != NULL : value->source == SOURCE_ARGUMENT) {
        const onnx_value *sources[2];
        onnx_body_sources(value, sources);
        mark_known(self, sources[0]);
        mark_known(self, sources[1]);
        return;
    }
    for (size_t i = 0; step && i < step->input_count; i++)
        if (!onnx_has_bit(step->op->unread, i))
            mark_known(self, step->inputs[i]);
}

tn_status onnx_find_known(const tn_onnx *model, onnx_mark *marks)
{
    search self = {model, marks, .pending = calloc(model->value_count + 1, sizeof(onnx_value *))};
    TRY_ALLOC(self.pending);
    for (const onnx_step *step = model->steps; step < model->steps + model->step_count; step++) {
        /* These are not built if such an operand varies, but run, and then read it themselves. */
        bool is_run = step->op->run && (!step->op->unroll || step->op->variant == ONNX_LOOP);
        for (size_t i = 0; i < step->input_count; i++)
            if (step->inputs[i] && onnx_must_know(step, i) &&
                !(is_run && marks[step->inputs[i] - model->values].varies))
                mark_known(&self, step->inputs[i]);
    }
    while (self.pending_count)
        mark_sources(&self, self.pending[--self.pending_count]);
    free(self.pending);
    return TN_OK;
}

static void mark_varying(const onnx_step *step)
{
    bool varies = step->op->is_random;
    for (size_t i = 0; i < step->input_count; i++)
        if (step->inputs[i] && !onnx_has_bit(step->op->unread, i))
            varies |= step->inputs[i]->varies || step->inputs[i]->source == SOURCE_INPUT;
    for (size_t i = 0; i < step->output_count; i++)
        if (step->outputs[i])
            step->outputs[i]->varies = varies;
}

/* What is computed from the model's inputs is no stored statistic, whatever reads it. */
bool onnx_makes_statistic(const onnx_step *step)
{
    for (size_t i = 0; i < step->output_count; i++)
        if (step->outputs[i] && step->outputs[i]->is_statistic && !step->outputs[i]->varies)
            return true;
    return false;
}

static void mark_statistics(const onnx_step *step)
{
    bool makes_statistic = onnx_makes_statistic(step);
    for (size_t i = 0; i < step->input_count; i++) {
        onnx_value *input = step->inputs[i];
        if (!input || onnx_has_bit(step->op->unread, i))
            continue;
        if (onnx_has_bit(step->op->statistics, i))
            input->role = TN_ROLE_STATISTIC;
        if (makes_statistic || onnx_has_bit(step->op->statistics, i))
            input->is_statistic = true;
        else
            input->has_other_readers = true;
    }
}

tn_status onnx_assign_roles(tn_onnx *model)
{
    TRY_ALLOC(model->marks = ARENA_NEW(&model->memory, onnx_mark, model->value_count));
    TN_TRY(onnx_find_known(model, model->marks));
    for (size_t position = 0; position < model->step_count; position++)
        mark_varying(model->order[position]);
    for (size_t position = model->step_count; position-- > 0;)
        mark_statistics(model->order[position]);
    for (size_t i = 0; i < model->value_count; i++) {
        onnx_value *value = &model->values[i];
        if (model->marks[i].is_known || (value->is_statistic && !value->has_other_readers))
            value->role = TN_ROLE_STATISTIC;
        if (model->marks[i].is_known && value->port)
            value->port->flags |= TN_ONNX_CONSTANT_INPUT;
    }
    return TN_OK;
}

static const onnx_narrow *narrow_input(const onnx_step *step, size_t index)
{
    return index < step->input_count && step->inputs[index] ? step->inputs[index]->narrow : NULL;
}

/* Of the ops that take a narrow type, all others only move its elements. */
static const onnx_narrow *narrow_result(const onnx_step *step)
{
    static const char *const naming_types[] = {"to", "output_dtype"};
    for (size_t i = 0; i < COUNT_OF(naming_types); i++) {
        const Onnx__AttributeProto *named = onnx_node_attribute(step->proto, naming_types[i]);
        if (named && named->i)
            return onnx_find_narrow(named->i);
    }
    const Onnx__AttributeProto *value = onnx_node_attribute(step->proto, "value");
    if (value && value->t)
        return onnx_find_narrow(value->t->data_type);
    return narrow_input(step, step->op->typed_by);
}

void onnx_follow_narrow_types(const tn_onnx *model)
{
    for (size_t position = 0; position < model->step_count; position++) {
        onnx_step *step = model->order[position];
        step->narrow = narrow_result(step);
        for (size_t i = 0; i < step->output_count; i++) {
            if (!step->outputs[i])
                continue;
            const onnx_value *sources[2] = {0};
            if (step->op->bodies[0])
                onnx_body_sources(step->outputs[i], sources);
            step->outputs[i]->narrow = sources[0] ? sources[0]->narrow : step->narrow;
        }
    }
}
