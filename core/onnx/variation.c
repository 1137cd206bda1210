/* Finding what depends on the data of a session's inputs, and so which steps a graph cannot hold.
 */
#include "onnx/stages.h"

/* Each sweep follows a loop's values once more round its body. After so many, all that a body is
 * given counts as data. */
enum { MOST_SWEEPS = 16 };

typedef struct sweep {
    const tn_onnx *model;
    onnx_mark *marks;
    bool *is_staged;
    bool gives_up, has_changed;
} sweep;

static onnx_mark *mark_of(const sweep *self, const onnx_value *value)
{
    return &self->marks[value - self->model->values];
}

static bool is_data(const sweep *self, const onnx_value *value)
{
    return value && mark_of(self, value)->varies;
}

static void raise_flag(sweep *self, bool *flag, bool holds)
{
    if (holds && !*flag)
        self->has_changed = *flag = true;
}

/* Of an argument, or of an output of a step with bodies. */
static bool comes_from_data(const sweep *self, const onnx_value *value)
{
    const onnx_value *sources[2];
    onnx_body_sources(value, sources);
    return is_data(self, sources[0]) || is_data(self, sources[1]);
}

static bool has_container(const sweep *self, onnx_value *const *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] && mark_of(self, values[i])->is_container)
            return true;
    return false;
}

static void visit(sweep *self, const onnx_step *step)
{
    const onnx_op *op = step->op;
    bool reads_data = op->is_random, is_cut = false;
    for (size_t i = 0; i < step->input_count; i++) {
        bool varies = is_data(self, step->inputs[i]);
        reads_data |= varies && i < step->operand_count && !onnx_has_bit(op->unread, i);
        is_cut |= varies && onnx_must_know(step, i);
    }
    bool has_bodies = op->bodies[0], *is_staged = &self->is_staged[step - self->model->steps];
    bool passes_container = (has_bodies || onnx_is_identity(step)) &&
                            (has_container(self, step->inputs, step->input_count) ||
                             has_container(self, step->reads, step->read_count));
    /* An If can be built once its condition has been read. A Loop would need a plan for each count.
     */
    raise_flag(self, is_staged,
               (!op->build && !op->unroll) || (has_bodies && passes_container) ||
                   (is_cut && has_bodies && op->variant == ONNX_LOOP));
    if (step->scope)
        raise_flag(self, &self->is_staged[step->scope->owner - self->model->steps],
                   *is_staged || is_cut);

    for (size_t i = 0; i < step->output_count; i++) {
        const onnx_value *output = step->outputs[i];
        if (!output)
            continue;
        bool varies = has_bodies ? is_cut || comes_from_data(self, output) : reads_data;
        raise_flag(self, &mark_of(self, output)->varies, varies || *is_staged);
        raise_flag(self, &mark_of(self, output)->is_container,
                   op->gives_container || passes_container);
    }
    for (size_t i = 0; has_bodies && i < step->bodies->graph->n_input; i++) {
        const onnx_value *argument = step->bodies->inputs[i];
        raise_flag(self, &mark_of(self, argument)->varies,
                   *is_staged || self->gives_up || comes_from_data(self, argument));
        raise_flag(self, &mark_of(self, argument)->is_container, passes_container);
    }
}

void onnx_find_variation(onnx_request *request, onnx_mark *marks)
{
    const tn_onnx *model = request->model;
    sweep self = {model, marks, request->is_staged, .has_changed = true};
    for (size_t i = 0; i < model->value_count; i++)
        marks[i].varies = model->values[i].source == SOURCE_INPUT;
    for (int sweeps = 0; self.has_changed; sweeps++) {
        self.has_changed = false;
        self.gives_up = sweeps >= MOST_SWEEPS;
        for (size_t position = 0; position < model->step_count; position++)
            visit(&self, model->order[position]);
    }
}
