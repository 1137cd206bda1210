/* Running one stage or helper after another: moving values between the registers and the inner
 * session, and building the graphs that it asks for. */
#include "onnx/runner.h"

#include <stdio.h>

/* An empty input whose shape tells the inner session one stage's plans from another's. */
#define WHICH_INPUT "stage"

typedef struct onnx_stage_port {
    char name[24];
    uint64_t serial; /* of the value that the input has, or 0 */
} onnx_stage_port;

static tn_status find_port(onnx_runner *runner, size_t index, onnx_stage_port **port)
{
    while (runner->ports.count <= index) {
        onnx_stage_port added = {0};
        snprintf(added.name, sizeof added.name, "%zu", runner->ports.count);
        TRY_ALLOC(LIST_PUSH(&runner->pool, runner->ports, added));
    }
    *port = &runner->ports.items[index];
    return TN_OK;
}

/* ---- Building ------------------------------------------------------------------------------- */

/* A value of which only the shape matters travels as a vector: its type, then its sizes. */
static void write_description(int64_t *items, tn_type type, tn_shape shape)
{
    items[0] = type;
    memcpy(items + 1, shape.sizes, (size_t)shape.rank * sizeof *items);
}

static tn_shape described_shape(const int64_t *items, int64_t count)
{
    tn_shape shape = {.rank = count - 1};
    memcpy(shape.sizes, items + 1, (size_t)shape.rank * sizeof *items);
    return shape;
}

static tn_node describe_node(tn_node node)
{
    tn_shape shape = tn_node_shape(node);
    int64_t items[1 + TN_MAX_RANK];
    write_description(items, tn_node_type(node), shape);
    return tn_constant(tn_node_graph(node), TN_I64, TN_SHAPE(1 + shape.rank), items);
}

static tn_node node_like(tn_graph *graph, const int64_t *items, int64_t count)
{
    return tn_fill(graph, (tn_type)items[0], described_shape(items, count), 0);
}

static tn_status bind_crossing(onnx_runner *runner, tn_onnx_builder *builder, size_t index)
{
    const onnx_crossing *input = &runner->stage->inputs.items[index];
    const char *name = runner->ports.items[index].name;
    onnx_slot *slot = onnx_slot_of(builder, input->value);
    tn_port_info given = {.size = sizeof given};
    if (!runner->registers[input->place]) /* it keeps its default */
        return TN_OK;
    TN_TRY(tn_session_input(runner->stages, name, &given));
    slot->is_bound = true;
    const void *data = NULL;
    if (input->is_shape_only || onnx_mark_of(builder, input->value)->is_known)
        TN_TRY(tn_session_input_value(runner->stages, name, &data));
    if (input->is_shape_only) {
        slot->node = node_like(builder->graph, data, given.shape.sizes[0]);
    } else if (data) {
        slot->node = onnx_constant(builder->graph, given.type, given.shape, data);
        slot->known = data;
    } else {
        slot->node = tn_session_input_node(runner->stages, name);
    }
    return TN_OK;
}

static tn_status build_with(onnx_runner *runner, tn_onnx_builder *builder)
{
    const onnx_stage *stage = runner->stage;
    for (size_t i = 0; i < stage->inputs.count; i++)
        TN_TRY(bind_crossing(runner, builder, i));
    for (size_t i = 0; i < stage->outputs.count; i++) {
        const onnx_crossing *output = &stage->outputs.items[i];
        tn_node node;
        onnx_stage_port *port;
        TN_TRY(onnx_build_node(builder, output->value, &node));
        TN_TRY(find_port(runner, i, &port));
        tn_output(output->is_shape_only ? describe_node(node) : node, port->name);
    }
    return TN_OK;
}

tn_status onnx_helper_value(onnx_runner *runner, onnx_call *call, size_t index)
{
    return tn_session_input_value(runner->stages, runner->ports.items[index].name,
                                  &call->known[index]);
}

tn_status onnx_helper_output(onnx_runner *runner, tn_node result)
{
    onnx_stage_port *port;
    TN_TRY(find_port(runner, runner->helper.output_count++, &port));
    tn_output(result, port->name);
    return tn_graph_status(tn_node_graph(result));
}

static tn_status build_helper(onnx_runner *runner, tn_onnx_builder *builder)
{
    onnx_call call = onnx_call_for(runner->helper.step);
    call.graph = builder->graph;
    call.pool = &builder->pool;
    call.input_count = runner->ports_set;
    TRY_ALLOC(call.inputs = onnx_pool_alloc(call.pool, call.input_count, sizeof(tn_node)));
    TRY_ALLOC(call.known = onnx_pool_alloc(call.pool, call.input_count, sizeof(void *)));
    for (size_t i = 0; i < call.input_count; i++)
        call.inputs[i] = tn_session_input_node(runner->stages, runner->ports.items[i].name);
    tn_graph_set_label(call.graph, runner->helper.step->name);
    runner->helper.output_count = 0;
    tn_status status = runner->helper.build(runner, &call, runner->helper.variant);
    TN_TRY(tn_graph_status(call.graph)); /* which would be the cause of any other complaint */
    return onnx_check_attributes(&call, status);
}

tn_status onnx_build_stage(onnx_runner *runner, tn_graph *graph)
{
    tn_onnx_builder *builder;
    TN_TRY(tn_onnx_builder_new(runner->request.model, graph, &builder));
    builder->marks = runner->partition.marks;
    builder->session_loop_limit = runner->loop_limit;
    tn_status status = runner->stage ? build_with(runner, builder) : build_helper(runner, builder);
    runner->long_loop = builder->long_loop;
    tn_onnx_builder_free(builder);
    return status;
}

/* ---- Running -------------------------------------------------------------------------------- */

static void unset_port(onnx_runner *runner, onnx_stage_port *port)
{
    tn_session_unset(runner->stages, port->name);
    port->serial = 0;
}

/* What a loop's body reads in every iteration is not copied again. */
static tn_status set_port(onnx_runner *runner, size_t index, const onnx_held *held)
{
    onnx_stage_port *port;
    TN_TRY(find_port(runner, index, &port));
    runner->ports_set = index < runner->ports_set ? runner->ports_set : index + 1;
    if (held && port->serial == held->serial)
        return TN_OK;
    unset_port(runner, port);
    if (!held)
        return TN_OK;
    TN_TRY(held->data
               ? tn_session_set(runner->stages, port->name, held->type, held->shape, held->data)
               : tn_session_set_tensor(runner->stages, port->name, held->tensor));
    port->serial = held->serial;
    return TN_OK;
}

static tn_status set_port_to_shape(onnx_runner *runner, size_t index, const onnx_held *held)
{
    onnx_held *vector;
    TN_TRY(onnx_hold_on_host(&runner->store, TN_I64, TN_SHAPE(1 + held->shape.rank), &vector));
    write_description(vector->data, held->type, held->shape);
    TN_TRY(set_port(runner, index, vector));
    onnx_release(&runner->store, vector);
    return TN_OK;
}

static tn_status run_inner(onnx_runner *runner, int64_t number, int64_t variant, size_t input_count)
{
    for (; runner->ports_set > input_count; runner->ports_set--)
        unset_port(runner, &runner->ports.items[runner->ports_set - 1]);
    TN_TRY(tn_session_set(runner->stages, WHICH_INPUT, TN_U8, TN_SHAPE(0, number, variant), NULL));
    return tn_session_run(runner->stages);
}

static tn_status take(onnx_runner *runner, size_t index, bool to_host, onnx_held **result)
{
    tn_port_info output = {.size = sizeof output};
    TN_TRY(tn_session_output_at(runner->stages, index, &output));
    if (!to_host) {
        TN_TRY(onnx_hold_on_device(&runner->store, output.type, output.shape, result));
        return tn_session_get_tensor(runner->stages, output.name, (*result)->tensor);
    }
    TN_TRY(onnx_hold_on_host(&runner->store, output.type, output.shape, result));
    return tn_session_get(runner->stages, output.name, (*result)->data, output.bytes);
}

tn_status onnx_take_result(onnx_runner *runner, size_t index, onnx_held **result)
{
    return take(runner, index, false, result);
}

tn_status onnx_run_helper(onnx_runner *runner, const onnx_action *action, onnx_helper_fn *build,
                          int64_t variant, onnx_held *const *inputs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        TN_TRY(set_port(runner, i, inputs[i]));
    runner->stage = NULL;
    runner->helper.build = build;
    runner->helper.step = action->step;
    runner->helper.variant = variant;
    return run_inner(runner, action->number, variant, count);
}

/* Leaves a tensor of the shape that the vector describes, without elements. */
static void turn_into_shape(onnx_held *vector)
{
    const int64_t *items = vector->data;
    vector->type = (tn_type)items[0];
    vector->shape = described_shape(items, vector->shape.sizes[0]);
    vector->data = NULL;
}

static tn_status run_stage(onnx_runner *runner, const onnx_stage *stage)
{
    for (size_t i = 0; i < stage->inputs.count; i++) {
        const onnx_crossing *input = &stage->inputs.items[i];
        const onnx_held *held = runner->registers[input->place];
        if (held)
            TN_TRY(onnx_require_kind(held, HELD_TENSOR, input->value->name));
        TN_TRY((held && input->is_shape_only ? set_port_to_shape : set_port)(runner, i, held));
    }
    runner->stage = stage;
    TN_TRY(run_inner(runner, stage->number, 0, stage->inputs.count));
    for (size_t i = 0; i < stage->outputs.count; i++) {
        const onnx_crossing *output = &stage->outputs.items[i];
        const onnx_mark *mark =
            &runner->partition.marks[output->value - runner->request.model->values];
        onnx_held *held;
        onnx_put(runner, output->place, NULL); /* so that its memory can serve again */
        TN_TRY(take(runner, i, output->is_shape_only || mark->is_known, &held));
        if (output->is_shape_only)
            turn_into_shape(held);
        onnx_put(runner, output->place, held);
    }
    return TN_OK;
}

tn_status onnx_run_routine(onnx_runner *runner, const onnx_routine *routine)
{
    for (size_t level = 0; level < routine->stages.count; level++) {
        const onnx_stage *stage = routine->stages.items[level];
        for (size_t i = 0; i < stage->before.count; i++) {
            const onnx_action *action = stage->before.items[i];
            if (action->is_needed)
                TN_TRY(onnx_blame(action->step, action->step->op->run(runner, action)));
        }
        if (stage->outputs.count)
            TN_TRY(run_stage(runner, stage));
    }
    return TN_OK;
}
