/* Surveying an exported decoder: how many positions it has, and what the probes must look at. */
#include "onnx/decoder/probe.h"

enum {
    LEAST_HORIZON = 8,
    MOST_OFFSET = 2, /* rows that a table of positions keeps before the first */
};

/* Whether a failure is the model's at those sizes, and not the machine's. */
static bool is_misfit(tn_status status)
{
    return status == TN_BAD_INDEX || status == TN_BAD_ARGUMENT || status == TN_UNSUPPORTED;
}

/* The rows of the table of angles that a step looks its positions up in, or INT64_MAX. */
static int64_t rotation_rows(const decoder_build *build, const onnx_step *step)
{
    bool is_grouped = !strcmp(step->op->name, "GroupQueryAttention");
    size_t index = is_grouped ? GROUPED_ANGLES : 2;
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
    tn_status status = probe_run(self, 0);
    int64_t rows = longest_table(traced, self->horizon + MOST_OFFSET - 1);
    for (; is_misfit(status) && rows >= LEAST_HORIZON + MOST_OFFSET;
         rows = longest_table(traced, rows - 1))
        for (int offset = 0; is_misfit(status) && offset <= MOST_OFFSET; offset++) {
            self->horizon = rows - offset;
            status = probe_run(self, 0);
        }
    if (status == TN_OK && self->horizon < *capacity)
        *capacity = self->horizon;
    return status;
}

static tn_status list_operands(prober *self, const decoder_build *traced, const onnx_step *step)
{
    const onnx_decoder *owner = self->owner;
    FAIL_UNLESS(built_node(traced, step->outputs[0]), TN_UNSUPPORTED,
                "node '%.200s' has no first output", step->name);
    for (size_t i = 0; i < step->operand_count; i++) {
        if (!step->inputs[i] || flow_of(owner, step->inputs[i])->from != FLOW_POSITIONS ||
            onnx_has_bit(step->op->unread, i))
            continue;
        operand found = {step, i, .result_rank = onnx_rank(built_node(traced, step->outputs[0]))};
        found.is_mask = !onnx_must_know(step, i) &&
                        flow_of(owner, step->outputs[0])->from == FLOW_SCORES &&
                        size_from_end(tn_node_shape(built_node(traced, step->inputs[i])), 1) > 1;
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
    const tn_onnx *model = self->owner->model;
    for (const onnx_step *step = model->steps; step < model->steps + model->step_count; step++)
        if (change_of(self->owner, step)->stand_ins)
            TN_TRY(list_operands(self, traced, step));
    TN_TRY(find_horizon(self, traced));
    return self->owner->obstacle ? TN_OK : probe_compare(self);
}

tn_status decoder_survey(onnx_decoder *owner)
{
    prober self = {.owner = owner};
    decoder_build traced = probe_sizes(owner, 1, LEAST_HORIZON);
    tn_status status = probe_all(&self, &traced);
    if (is_misfit(status) && !owner->obstacle)
        status =
            (owner->obstacle = arena_text(&owner->pool, tn_last_error())) ? TN_OK : out_of_memory();
    decoder_build_free(&traced);
    arena_free(&self.pool);
    return is_misfit(status) ? TN_OK : status;
}
