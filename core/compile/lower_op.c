/* Placing a primitive. A device that refuses it is offered simpler forms before the next device is
 * asked: with row-major operands, and then as the ops it is made of. */
#include "compile/lower.h"

#include <tenon/plan.h>

/* In bytes: a smaller result saves too little for the extra kernels. */
enum { SMALLEST_SPLIT = 256 << 10 };

static bool updates_output(tn_node node)
{
    return node->kind == NODE_OP && op_record_of(node->as.op->attributes.kind)->updates_output;
}

static tn_status plain_input(compiler *self, tn_node input, const view *place, formula **port)
{
    draft_start(&self->draft, &input->shape, input->type);
    return draft_finish(&self->draft, &self->program.pool, draft_load(&self->draft, place), port);
}

static tn_status plain_output(compiler *self, tn_node result, const view *place, formula **port)
{
    draft_start(&self->draft, &result->shape, result->type);
    tn_instruction computed = {.code = TN_CODE_RESULT,
                               .type = (uint8_t)tn_type_widen(result->type)};
    draft_store(&self->draft, place, draft_add(&self->draft, computed));
    return draft_finish(&self->draft, &self->program.pool, 0, port);
}

/* One element of memory, repeated. */
static tn_status store_fill(compiler *self, tn_node input, view *result)
{
    const tn_instruction *fill = value_of(self, input)->fill;
    storage *constant = storage_new(self, STORAGE_CONSTANT, tn_type_size(input->type), true);
    uint64_t *element = ARENA_NEW(&self->program.pool, uint64_t, 1);
    TRY_ALLOC(constant && element);
    tn_convert(element, input->type, &fill->immediate,
               tn_type_is_float(input->type) ? TN_F64 : TN_I64, 1);
    constant->data = element;
    *result = (view){.storage = constant, .type = input->type};
    return TN_OK;
}

static bool needs_packing(const compiler *self, tn_node input, bool plain)
{
    const node_value *value = value_of(self, input);
    return plain || (!value->view.storage && !value->fill);
}

static tn_status input_view(compiler *self, tn_node input, bool plain, view *result)
{
    if (needs_packing(self, input, plain))
        return packed_view(self, input, result);
    if (value_of(self, input)->fill)
        return store_fill(self, input, result);
    *result = value_of(self, input)->view;
    return TN_OK;
}

static layout result_layout(const compiler *self, tn_node node, const tn_device *device)
{
    result_order order = op_record_of(node->as.op->attributes.kind)->order;
    if (order == ORDER_CHANNELS_LAST && device_has(device, TN_FEATURE_CHANNELS_LAST))
        return layout_channels_last(node->inputs[0]->shape.rank);
    if (order != ORDER_OF_INPUT)
        return ROW_MAJOR;
    tn_node like = node->inputs[0] ? node->inputs[0] : node->inputs[1];
    return layout_of(&value_of(self, like)->view, &like->shape);
}

/* The node's step, not yet on a device. With `plain`, over row-major operands only. */
static tn_status new_op_step(compiler *self, tn_node node, const tn_device *device, bool plain,
                             step **result)
{
    const node_op *primitive = node->as.op;
    step *made = *result =
        step_new(self, node->kind == NODE_HOST ? STEP_HOST : STEP_KERNEL,
                 node->input_count - updates_output(node), primitive->attributes.output_count);
    TRY_ALLOC(made);
    made->primitive = primitive;
    TN_TRY(await_inputs(self, made, node));
    view place;
    for (uint32_t i = 0; i < made->input_count; i++) {
        if (!node->inputs[i] || node_bytes(node->inputs[i]) == 0)
            continue;
        TN_TRY(input_view(self, node->inputs[i], plain, &place));
        TN_TRY(plain_input(self, node->inputs[i], &place, &made->inputs[i]));
    }
    for (uint32_t i = 0; i < made->output_count; i++) {
        tn_node output = primitive->results[i];
        if (!output || node_bytes(output) == 0)
            continue;
        layout order = plain || i > 0 ? ROW_MAJOR : result_layout(self, node, device);
        TN_TRY(new_temporary(self, output, order, value_of(self, node)->fixed, &place));
        TN_TRY(plain_output(self, output, &place, &made->outputs[i]));
    }
    return TN_OK;
}

/* Whether one node reads `node`, and likewise all that it is a reshape of. */
static bool has_one_reader(const compiler *self, tn_node node)
{
    while (state_of(self, node)->reader_count == 1 && node->kind == NODE_RESHAPE)
        node = node->inputs[0];
    return state_of(self, node)->reader_count == 1;
}

/* Whether the op updates a parameter that is assigned its result, and can follow all readers of the
 * old value and all calls of the host. So it can if it is the only such reader, as with a cache of
 * keys, or if nothing but the assignment follows it, as with a sparse update. */
static bool updates_in_place(const compiler *self, tn_node node)
{
    tn_node start = node->inputs[node->input_count - 1];
    tn_node assigned = state_of(self, under_reshapes(start))->assigned;
    if (!assigned || under_reshapes(assigned) != node->as.op->results[0])
        return false;
    if (has_one_reader(self, start) && !self->program.calls_done)
        return true;
    for (uint32_t i = 0; i + 1 < node->input_count; i++) {
        const storage *read = value_of(self, node->inputs[i])->view.storage;
        if (read && read->kind == STORAGE_PARAMETER && !read->fixed)
            return false;
    }
    return has_one_reader(self, assigned);
}

/* Fills the output of an op that updates it. */
static tn_status fill_start(compiler *self, tn_node node, step *updater, tn_device *device)
{
    tn_node start = node->inputs[node->input_count - 1];
    view *output = updater->outputs[0]->stores, filled;
    if (updates_in_place(self, node)) {
        node_value *old = value_of(self, under_reshapes(start));
        old->is_updated = true;
        TN_TRY(storage_in(self, old->view.storage, device_space(device), &updater->target));
        output->storage->alias_of = updater->target;
        return TN_OK;
    }
    step *copy;
    TN_TRY(new_temporary(self, start, ROW_MAJOR, output->storage->fixed, &filled));
    TN_TRY(new_copy(self, start, &filled, &copy));
    TN_TRY(place_copies(self, &copy, 1, device, node));
    TN_TRY(storage_in(self, filled.storage, device_space(device), &updater->source));
    output->storage->alias_of = updater->source;
    return TN_OK;
}

static tn_status commit(compiler *self, tn_node node, step *made, tn_device *device, bool plain)
{
    for (uint32_t i = 0; i < made->input_count; i++)
        if (made->inputs[i] && needs_packing(self, node->inputs[i], plain))
            TN_TRY(fill_packed(self, node->inputs[i]));
    if (updates_output(node))
        TN_TRY(fill_start(self, node, made, device));
    TN_TRY(place_step(self, made, device, node));
    node_value *own = value_of(self, node);
    own->device = device;
    for (uint32_t i = 0; i < made->output_count; i++) {
        if (!node->as.op->results[i])
            continue;
        node_value *value = value_of(self, node->as.op->results[i]);
        *value = *own;
        if (made->outputs[i])
            value->view = made->outputs[i]->stores[0];
    }
    return TN_OK;
}

tn_status lower_host(compiler *self, tn_node node)
{
    step *call;
    TN_TRY(new_op_step(self, node, NULL, true, &call));
    return commit(self, node, call, NULL, true);
}

/* Statistics over the first axis, as in a batch norm, need a pass of their own before the result
 * is made. As a map that second pass can be recomputed by its readers or run in place. It waits
 * for a small kernel in between, which would cost a device that overlaps launches a barrier. */
static bool is_worth_splitting(const compiler *self, tn_node node)
{
    const node_op *primitive = node->as.op;
    const tn_device *first = self->context->devices;
    return primitive->split && primitive->attributes.axes & 1 && primitive->results[0] &&
           node_bytes(primitive->results[0]) >= SMALLEST_SPLIT &&
           !(self->flags & TN_PLAN_NO_FUSION) && device_is_serial(first) &&
           device_has(first, TN_FEATURE_ALIASING);
}

/* Builds the op's parts, once. `parts` stays NULL for an op that has none. */
static tn_status build_parts(compiler *self, tn_node node)
{
    node_state *state = state_of(self, node);
    const node_op *primitive = node->as.op;
    if (state->parts || !primitive->expand)
        return TN_OK;
    tn_graph *graph = &self->graph;
    TRY_ALLOC(state->parts = ARENA_NEW(&graph->pool, tn_node, primitive->attributes.output_count));
    state->first_part = graph->nodes.count;
    graph->context = (graph_context){.label = node->label, .node_name = node->name};
    if (is_worth_splitting(self, node))
        primitive->split(node, state->parts);
    else
        primitive->expand(node, state->parts);
    state->end_part = graph->nodes.count;
    TN_TRY(take_error(&graph->error));
    return add_node_states(self);
}

/* Asks about the plainest form of an op whose inputs have not been lowered. */
static tn_status probe(compiler *self, tn_node node, tn_device *device)
{
    step *made;
    TN_TRY(new_op_step(self, node, device, true, &made));
    return step_offer(self, made, device);
}

/* TN_OK if the device takes some primitive among the op's parts, or among theirs. Maps count only
 * where there is nothing else. */
static tn_status offer_parts(compiler *self, tn_node node, tn_device *device)
{
    TN_TRY(build_parts(self, node));
    const node_state *state = state_of(self, node);
    tn_status answer = TN_UNSUPPORTED;
    tn_node map = NULL;
    bool has_other_primitives = false;
    for (size_t id = state->first_part; id < state->end_part && answer == TN_UNSUPPORTED; id++) {
        tn_node part = self->graph.nodes.items[id];
        map = part->kind == NODE_ELEMENTWISE ? part : map;
        has_other_primitives |= part->kind == NODE_OP;
        *value_of(self, part) = (node_value){0}; /* an earlier attempt's is stale */
        if (part->kind == NODE_OP && (answer = probe(self, part, device)) == TN_UNSUPPORTED)
            answer = offer_parts(self, part, device);
    }
    return map && !has_other_primitives ? probe_elementwise(self, map, device) : answer;
}

static tn_status lower_parts(compiler *self, tn_node node, const char *refusals)
{
    const node_state *state = state_of(self, node);
    const char *outer_refusals = self->program.composite_refusals;
    self->program.composite_refusals = refusals;
    tn_status status = lower_nodes(self, state->first_part, state->end_part);
    self->program.composite_refusals = outer_refusals;
    TN_TRY(status);
    for (uint32_t i = 0; i < node->as.op->attributes.output_count; i++) {
        if (!node->as.op->results[i])
            continue;
        *value_of(self, node->as.op->results[i]) = *value_of(self, state->parts[i]);
        value_of(self, node)->device = value_of(self, state->parts[i])->device;
    }
    return TN_OK;
}

tn_status lower_op(compiler *self, tn_node node)
{
    search devices = search_start(self, NULL);
    if (is_worth_splitting(self, node)) {
        TN_TRY(build_parts(self, node));
        return lower_parts(self, node, devices.refusals);
    }
    for (tn_device *device; (device = search_next(self, &devices));) {
        tn_status answer = TN_UNSUPPORTED;
        for (int plain = 0; plain < 2 && answer == TN_UNSUPPORTED; plain++) {
            step *made;
            TN_TRY(new_op_step(self, node, device, plain, &made));
            made->refusals = devices.refusals;
            if ((answer = step_offer(self, made, device)) == TN_OK)
                return commit(self, node, made, device, plain);
        }
        TN_TRY(search_note(self, &devices, device, answer));
        if ((answer = offer_parts(self, node, device)) == TN_OK)
            break;
        TN_TRY(ignore_refusal(answer));
    }
    tn_status status =
        state_of(self, node)->parts ? lower_parts(self, node, devices.refusals) : TN_UNSUPPORTED;
    return status == TN_UNSUPPORTED ? search_fail(&devices, node) : status;
}
