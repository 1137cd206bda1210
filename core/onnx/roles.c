/* Deciding what a linked model's tensors are for: which ones shapes are computed from, and which
 * are statistics that training must leave alone. */
#include "onnx/op.h"

bool onnx_decides_shape(const onnx_step *step)
{
    for (size_t i = 0; i < step->output_count; i++)
        if (step->outputs[i] && step->outputs[i]->decides_shape)
            return true;
    return false;
}

static void mark_shape_sources(const onnx_step *step)
{
    bool folded = onnx_decides_shape(step);
    for (size_t i = 0; i < step->input_count; i++) {
        onnx_value *input = step->inputs[i];
        bool read = folded && !onnx_has_bit(step->op->unread, i);
        if (!input || !(read || onnx_has_bit(step->op->known, i)))
            continue;
        input->decides_shape = true;
        input->role = TN_ROLE_STATISTIC;
        if (input->port)
            input->port->flags |= TN_ONNX_CONSTANT_INPUT;
    }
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

void onnx_assign_roles(tn_onnx *model)
{
    for (size_t position = 0; position < model->step_count; position++)
        mark_varying(model->order[position]);
    for (size_t position = model->step_count; position-- > 0;) {
        mark_shape_sources(model->order[position]);
        mark_statistics(model->order[position]);
    }
    for (onnx_value *value = model->values; value < model->values + model->value_count; value++)
        if (value->is_statistic && !value->has_other_readers)
            value->role = TN_ROLE_STATISTIC;
}
