/* Adding a model's steps to a graph, and computing on the way what shapes depend on. */
#include "onnx/builder.h"

#include "base/float_mode.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/plan.h>

enum {
    MOST_FIXED_OUTPUTS = 4,   /* an op may fill in this many, whatever the node asks for */
    MOST_EVALUATED = 1 << 22, /* elements in an operand of a step that is run while building */
    MOST_FOLDED_UNASKED = 16, /* elements in a result that no shape needs, such as a scale */
};

tn_status tn_onnx_builder_new(const tn_onnx *model, tn_graph *graph, tn_onnx_builder **builder)
{
    if (builder)
        *builder = NULL;
    REQUIRE(model && builder, "tn_onnx_builder_new: an argument is NULL");
    TN_TRY(tn_graph_status(graph));
    REQUIRE(tn_graph_parameters(graph) == model->set,
            "the graph is not of the parameter set that holds the model's weights");
    tn_onnx_builder *made = calloc(1, sizeof *made);
    TRY_ALLOC(made);
    *made = (tn_onnx_builder){.model = model, .graph = graph, .marks = model->marks};
    made->slots = onnx_pool_alloc(&made->pool, model->value_count, sizeof(onnx_slot));
    made->progress = onnx_pool_alloc(&made->pool, model->step_count, sizeof(onnx_progress));
    made->input_shapes = onnx_pool_alloc(&made->pool, model->input_count, sizeof(tn_shape));
    if (!made->slots || !made->progress || !made->input_shapes) {
        tn_onnx_builder_free(made);
        return out_of_memory();
    }
    for (size_t i = 0; i < model->input_count; i++)
        made->input_shapes[i] = model->inputs[i].shape;
    *builder = made;
    return TN_OK;
}

void tn_onnx_builder_free(tn_onnx_builder *builder)
{
    if (builder)
        arena_free(&builder->pool.memory);
    free(builder);
}

static tn_status new_buffer(tn_onnx_builder *builder, tn_node like, void **data, size_t *bytes)
{
    *bytes = (size_t)onnx_count(like) * tn_type_size(tn_node_type(like));
    TRY_ALLOC(*data = onnx_pool_alloc(&builder->pool, *bytes, 1));
    return TN_OK;
}

static tn_status read_weight(tn_onnx_builder *builder, const onnx_value *weight)
{
    onnx_slot *slot = onnx_slot_of(builder, weight);
    void *data;
    size_t bytes;
    TN_TRY(new_buffer(builder, slot->node, &data, &bytes));
    slot->known = data;
    return tn_parameters_read(builder->model->set, weight->parameter, data, bytes);
}

/* Builds a value that is not the result of a step, unless it is built already. */
static tn_status build_source(tn_onnx_builder *builder, const onnx_value *value)
{
    onnx_slot *slot = onnx_slot_of(builder, value);
    if (slot->node)
        return TN_OK;
    const onnx_tensor *stored = &value->stored;
    if (value->source == SOURCE_INPUT || slot->is_bound) {
        TN_TRY(onnx_build_input(builder, value));
    } else if (value->source == SOURCE_CONSTANT) {
        slot->node = onnx_constant(builder->graph, stored->type, stored->shape, stored->data);
        slot->known = stored->data;
    } else {
        slot->node = onnx_weight_node(builder->graph, value);
        if (onnx_mark_of(builder, value)->is_known && !tn_graph_status(builder->graph))
            TN_TRY(onnx_pool_explain(&builder->pool, read_weight(builder, value)));
    }
    return tn_graph_status(builder->graph);
}

/* A call whose inputs are still to be filled in. */
static tn_status new_call(tn_onnx_builder *builder, const onnx_step *step, tn_graph *graph,
                          onnx_call *call)
{
    size_t inputs = step->input_count, outputs = step->output_count;
    *call = onnx_call_for(step);
    call->graph = graph;
    call->pool = &builder->pool;
    call->input_count = inputs;
    call->output_count = outputs;
    call->inputs = onnx_pool_alloc(&builder->pool, inputs, sizeof(tn_node));
    call->known = onnx_pool_alloc(&builder->pool, inputs, sizeof(void *));
    call->outputs = onnx_pool_alloc(&builder->pool, outputs + MOST_FIXED_OUTPUTS, sizeof(tn_node));
    TRY_ALLOC(call->inputs && call->known && call->outputs);
    for (size_t i = 0; i < inputs; i++) {
        if (!step->inputs[i])
            continue;
        call->known[i] = onnx_slot_of(builder, step->inputs[i])->known;
        if (onnx_has_bit(step->op->known, i))
            TN_TRY(onnx_require_known(call->known[i]));
    }
    return TN_OK;
}

static tn_status build_widened(onnx_call *call)
{
    tn_type type = tn_node_type(call->inputs[0]);
    if (!tn_type_is_float(type) || tn_type_widen(type) == type)
        return call->op->build(call);
    for (size_t i = 0; i < call->input_count; i++)
        if (call->inputs[i] && tn_node_type(call->inputs[i]) == type) {
            call->inputs[i] = tn_cast(call->inputs[i], TN_F32);
            call->known[i] = NULL;
        }
    TN_TRY(call->op->build(call));
    for (size_t i = 0; i < call->output_count; i++)
        if (call->outputs[i] && tn_graph_autocast(call->graph) == TN_F32)
            call->outputs[i] = tn_cast(call->outputs[i], type);
    return TN_OK;
}

/* Puts the outputs of an op that `is_counted` in the order in which onnx_trim_op takes them. */
static void add_count(onnx_call *call)
{
    for (size_t i = call->output_count; i-- > ONNX_TRIM_PADDED;)
        call->outputs[i] = call->outputs[i - ONNX_TRIM_PADDED];
    call->outputs[ONNX_TRIM_COUNT] = call->count;
    call->outputs[ONNX_TRIM_AXES] = tn_constant(
        call->graph, TN_I64, TN_SHAPE(COUNT_OF(call->counted_axes)), call->counted_axes);
}

tn_status onnx_make_call(const onnx_step *step, onnx_call *call)
{
    tn_status status = (call->op->widens ? build_widened : call->op->build)(call);
    if (call->op->is_counted)
        add_count(call);
    /* Either of these would be the cause of whatever the op complained about afterwards. */
    TN_TRY(onnx_check_attributes(call, TN_OK));
    TN_TRY(tn_graph_status(call->graph));
    TN_TRY(status);
    for (size_t i = 0; i < call->output_count; i++)
        if (step->outputs[i] && step->outputs[i]->is_read && !call->outputs[i])
            return FAIL(TN_UNSUPPORTED, "not supported: its output %zu", i);
    return TN_OK;
}

/* The graph takes a copy, which counts against the limit too. */
static tn_status set_known(tn_onnx_builder *builder, const onnx_value *value, const void *data)
{
    onnx_slot *slot = onnx_slot_of(builder, value);
    tn_type type = tn_node_type(slot->node);
    TRY_ALLOC(
        onnx_pool_count(&builder->pool, (uint64_t)onnx_count(slot->node), tn_type_size(type)));
    slot->known = data;
    slot->node = onnx_constant(builder->graph, type, tn_node_shape(slot->node), data);
    return TN_OK;
}

static tn_status check_evaluated(tn_node operand)
{
    FAIL_UNLESS(onnx_count(operand) <= MOST_EVALUATED, TN_UNSUPPORTED,
                "not supported: a shape that is computed from %s, over %d elements",
                tn_shape_format(tn_node_shape(operand)).text, MOST_EVALUATED);
    return TN_OK;
}

static tn_status read_results(tn_onnx_builder *builder, const onnx_step *step, tn_plan *plan)
{
    tn_plan_info info = {.size = sizeof info};
    TN_TRY(tn_plan_get_info(plan, &info));
    TRY_ALLOC(onnx_pool_count(&builder->pool, info.memory, 1));
    TN_TRY(tn_plan_run(plan));
    for (size_t i = 0; i < step->output_count; i++) {
        const onnx_value *output = step->outputs[i];
        if (!output || !onnx_slot_of(builder, output)->node)
            continue;
        void *data;
        size_t bytes;
        TN_TRY(new_buffer(builder, onnx_slot_of(builder, output)->node, &data, &bytes));
        TN_TRY(tn_plan_get(plan, output->name, data, bytes));
        TN_TRY(set_known(builder, output, data));
    }
    return TN_OK;
}

/* Builds a step again in a graph of its own, from its inputs' known elements, and runs that. */
static tn_status evaluate_in(tn_graph *graph, tn_onnx_builder *builder, const onnx_step *step)
{
    onnx_call call;
    TN_TRY(new_call(builder, step, graph, &call));
    for (size_t i = 0; i < call.input_count; i++) {
        tn_node original = step->inputs[i] ? onnx_slot_of(builder, step->inputs[i])->node : NULL;
        if (!original)
            continue;
        TN_TRY(check_evaluated(original));
        if (!onnx_has_bit(step->op->unread, i))
            TN_TRY(onnx_require_known(call.known[i]));
        tn_type type = tn_node_type(original);
        tn_shape shape = tn_node_shape(original);
        call.inputs[i] = call.known[i] ? onnx_constant(graph, type, shape, call.known[i])
                                       : tn_fill(graph, type, shape, 0);
    }
    TN_TRY(onnx_make_call(step, &call));
    for (size_t i = 0; i < call.output_count; i++) {
        if (!step->outputs[i] || !call.outputs[i])
            continue;
        TN_TRY(check_evaluated(call.outputs[i]));
        tn_output(call.outputs[i], step->outputs[i]->name);
    }
    tn_plan *plan;
    tn_plan_options options = {.size = sizeof options, .flags = TN_PLAN_PREFER_HOST};
    TN_TRY(tn_compile(graph, &options, &plan));
    tn_status status = read_results(builder, step, plan);
    tn_plan_free(plan);
    return status;
}

static tn_status evaluate(tn_onnx_builder *builder, const onnx_step *step)
{
    tn_graph *graph = tn_graph_new(builder->model->set);
    TRY_ALLOC(graph);
    tn_status status = evaluate_in(graph, builder, step);
    tn_graph_free(graph);
    return status;
}

static bool has_known_operands(const onnx_call *call)
{
    for (size_t i = 0; i < call->input_count; i++)
        if (call->inputs[i] && !call->known[i] && !onnx_has_bit(call->op->unread, i))
            return false;
    return true;
}

/* Finds the outputs' elements without a plan, or answers TN_UNSUPPORTED. */
static tn_status fold(tn_onnx_builder *builder, const onnx_step *step, int64_t most_elements)
{
    for (size_t i = 0; i < step->output_count; i++) {
        tn_node node = step->outputs[i] ? onnx_slot_of(builder, step->outputs[i])->node : NULL;
        if (!node)
            continue;
        if (onnx_count(node) > most_elements)
            return TN_UNSUPPORTED;
        void *data;
        size_t bytes;
        TN_TRY(new_buffer(builder, node, &data, &bytes));
        TN_TRY(tn_node_evaluate(node, data, bytes));
        TN_TRY(set_known(builder, step->outputs[i], data));
    }
    return TN_OK;
}

static tn_node operand_of(const tn_onnx_builder *builder, const onnx_step *step,
                          const onnx_value *input)
{
    const onnx_slot *slot = onnx_slot_of(builder, input);
    if (slot->node && !slot->is_bound && onnx_doubles_as_statistic(input) &&
        onnx_makes_statistic(step))
        return onnx_constant(builder->graph, input->stored.type, input->stored.shape,
                             input->stored.data);
    return slot->node;
}

static tn_status build_step(tn_onnx_builder *builder, const onnx_step *step, bool is_folded)
{
    if (step->op->unroll) {
        tn_status status = step->op->unroll(builder, step);
        TN_TRY(tn_graph_status(builder->graph));
        return status;
    }
    FAIL_UNLESS(step->op->build, TN_UNSUPPORTED,
                "not supported in one graph: sequences and optionals; a session runs them");
    onnx_call call;
    TN_TRY(new_call(builder, step, builder->graph, &call));
    for (size_t i = 0; i < call.input_count; i++)
        if (step->inputs[i])
            call.inputs[i] = operand_of(builder, step, step->inputs[i]);
    TN_TRY(builder->intercept ? builder->intercept(builder->interceptor, step, &call)
                              : onnx_make_call(step, &call));
    for (size_t i = 0; i < call.output_count; i++)
        if (step->outputs[i])
            onnx_slot_of(builder, step->outputs[i])->node = call.outputs[i];
    if (call.result && step->outputs[0]) {
        onnx_slot_of(builder, step->outputs[0])->known = call.result;
        return TN_OK;
    }
    if (!is_folded && !has_known_operands(&call))
        return TN_OK;
    tn_status status = fold(builder, step, is_folded ? ONNX_SMALL : MOST_FOLDED_UNASKED);
    if (status == TN_UNSUPPORTED)
        status = is_folded ? evaluate(builder, step) : TN_OK;
    return status == TN_OK ? tn_graph_status(builder->graph) : status;
}

/* The branch that an If does not take may not even fit the shapes, so it is never built. */
static bool is_needed(const tn_onnx_builder *builder, const onnx_step *step, size_t input)
{
    if (input < step->operand_count || onnx_is_loop(step))
        return step->reads[input];
    const onnx_slot *condition = onnx_slot_of(builder, step->inputs[0]);
    bool holds = onnx_count(condition->node) && condition->known && *(const char *)condition->known;
    return holds == (input <= step->output_count);
}

static tn_status build_labelled(tn_onnx_builder *builder, const onnx_step *step)
{
    tn_type autocast = tn_graph_autocast(builder->graph);
    bool is_folded = onnx_is_folded(builder->model, builder->marks, step);
    if (is_folded) /* a size must not be rounded to 16 bits, and leaves no node to label */
        tn_graph_set_autocast(builder->graph, TN_F32);
    else
        tn_graph_set_label(builder->graph, step->name);
    tn_status status = onnx_pool_explain(&builder->pool, build_step(builder, step, is_folded));
    tn_graph_set_autocast(builder->graph, autocast);
    tn_graph_set_label(builder->graph, NULL);
    builder->failed_step = status ? step : NULL;
    return onnx_blame(step, onnx_mention_unequal_sizes(builder, status));
}

/* Depth first without recursion, as a chain may be as long as the file. */
static tn_status build_value(tn_onnx_builder *builder, const onnx_value *value)
{
    const onnx_step *steps = builder->model->steps, *step = value->step;
    if (!step || onnx_slot_of(builder, value)->node)
        return build_source(builder, value);
    builder->progress[step - steps] = (onnx_progress){0};
    while (step) {
        onnx_progress *at = &builder->progress[step - steps];
        /* A loop builds its body itself, once all that it captures is there. */
        bool is_loop = onnx_is_loop(step);
        if (at->next_input == (is_loop ? step->read_count : step->input_count)) {
            TN_TRY(build_labelled(builder, step));
            step = at->reader;
            continue;
        }
        size_t index = at->next_input++;
        if (!is_needed(builder, step, index))
            continue;
        const onnx_value *input = (is_loop ? step->reads : step->inputs)[index];
        if (input->step && !onnx_slot_of(builder, input)->node) {
            builder->progress[input->step - steps] = (onnx_progress){.reader = step};
            step = input->step;
        } else {
            TN_TRY(build_source(builder, input));
        }
    }
    return TN_OK;
}

tn_status onnx_build_node(tn_onnx_builder *builder, const onnx_value *value, tn_node *node)
{
    TN_TRY(build_value(builder, value));
    *node = onnx_slot_of(builder, value)->node;
    FAIL_UNLESS(*node, TN_UNSUPPORTED, "not supported: the output '%.200s' of its %s", value->name,
                value->step->op->name);
    return TN_OK;
}

/* After a step has failed, its results may be half made. */
static tn_status begin(tn_onnx_builder *builder)
{
    REQUIRE(builder, "the builder is NULL");
    REQUIRE(!builder->failed_step, "the builder has failed already, at a %s node",
            builder->failed_step->op->name);
    return tn_graph_status(builder->graph);
}

static const onnx_value *find_named(const tn_onnx *model, const char *name)
{
    const onnx_value *value = onnx_find_value(model, name);
    for (size_t i = 0; !value && *name && i < model->step_count; i++)
        if (!model->steps[i].scope && !model->steps[i].op->is_counted &&
            !strcmp(onnx_text(model->steps[i].proto->name), name))
            value = model->steps[i].outputs[0];
    return value;
}

tn_status tn_onnx_node(tn_onnx_builder *builder, const char *name, tn_node *node)
{
    TN_TRY(begin(builder));
    REQUIRE(name && node, "tn_onnx_node: an argument is NULL");
    const onnx_value *value = find_named(builder->model, name);
    if (!value)
        return FAIL(TN_NOT_FOUND, "the model has no tensor or node called '%.200s'", name);
    USE_DEFAULT_FLOAT_MODE();
    TN_TRY(onnx_build_node(builder, value, node));
    FAIL_UNLESS(onnx_may_show(builder->model, tn_node_type(*node)), TN_UNSUPPORTED,
                "not supported: the unsigned tensor '%.200s' without TN_ONNX_KEEP_UNSIGNED", name);
    return TN_OK;
}

tn_status onnx_check_declared(const tn_onnx_port *output, tn_type computed)
{
    FILE_REQUIRE(computed == output->type, "output '%.200s' is declared %s but computed as %s",
                 output->name, tn_type_name(output->type), tn_type_name(computed));
    return TN_OK;
}

static tn_status add_output(tn_onnx_builder *builder, const tn_onnx_port *port)
{
    const onnx_value *value = onnx_find_value(builder->model, port->name);
    TN_TRY(build_value(builder, value));
    onnx_slot *slot = onnx_slot_of(builder, value);
    tn_node node = onnx_as_declared(slot->node, port->type);
    TN_TRY(onnx_check_declared(port, tn_node_type(node)));
    if (!slot->is_output) /* a file may list one twice */
        tn_output(node, port->name);
    slot->is_output = true;
    return tn_graph_status(builder->graph);
}

tn_status tn_onnx_build(tn_onnx_builder *builder)
{
    TN_TRY(begin(builder));
    const tn_onnx *model = builder->model;
    USE_DEFAULT_FLOAT_MODE();
    for (size_t i = 0; i < model->input_count; i++) {
        const onnx_value *input = onnx_find_value(model, model->inputs[i].name);
        if (i < model->required_input_count || onnx_slot_of(builder, input)->is_bound)
            TN_TRY(build_source(builder, input));
    }
    for (size_t i = 0; i < model->output_count; i++)
        TN_TRY(add_output(builder, &model->outputs[i]));
    return TN_OK;
}
