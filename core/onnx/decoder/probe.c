/* One probe of an exported decoder: building it, running it, and checking its attention. */
#include "onnx/decoder/probe.h"

enum { PROBE_WIDTH = 3 };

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
    while (is_first && hidden < keys - 1 && element_at(p, (build->width - 1) * keys + hidden) == 0)
        *window = keys - ++hidden;
    for (int64_t at = 0, count = tn_shape_elements(p->shape); at < count; at++) {
        int64_t row = at / keys % build->width, column = at % keys;
        if ((element_at(p, at) > 0) != sees(build, *window, row, column) &&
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
            *found = (stand_in){STAND_IN_FILL, .fill = element_at(mask, at)};
        is_alike = element_at(mask, at) == found->fill;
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

decoder_build probe_sizes(onnx_decoder *owner, int probe, int64_t horizon)
{
    const int64_t width = owner->fixed_width ? owner->fixed_width : PROBE_WIDTH;
    const struct {
        int64_t past, width;
    } sizes[PROBES + 1] = {
        {horizon - width, width}, {1, width}, {horizon / 3, width}, {horizon / 2, 1}, {0, horizon}};
    return (decoder_build){owner, .batch = owner->options.batch, .past = sizes[probe].past,
                           .width = sizes[probe].width,
                           .open_size = OPEN_SIZE + (probe == PROBES - 1)};
}

tn_status probe_run(prober *self, int probe)
{
    decoder_build *build = &self->builds[probe];
    *build = probe_sizes(self->owner, probe, self->horizon);
    build->intercept = blank_scores;
    tn_status status = decoder_build_alone(build);
    status = status ? status : evaluate(self, probe);
    decoder_build_free(build);
    return status;
}
