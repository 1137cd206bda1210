/* Turning nodes into steps. Sources and views cost nothing, everything elementwise is a map, and
 * concats, outputs and assignments are maps that copy, which fusion mostly removes again. */
#include "compile/lower.h"

#include "compile/passes.h"

static tn_status lower_source(compiler *self, tn_node node, storage_kind kind)
{
    node_value *value = value_of(self, node);
    value->fixed = kind != STORAGE_INPUT && !state_of(self, node)->assigned && !self->graph.derives;
    storage *source = storage_new(self, kind, node_bytes(node), value->fixed);
    TRY_ALLOC(source);
    value->view = view_dense(source, node->type, &node->shape, ROW_MAJOR);
    if (kind == STORAGE_PARAMETER)
        source->parameter = node->as.parameter;
    if (kind == STORAGE_CONSTANT)
        source->data = node->as.data;
    if (kind == STORAGE_INPUT)
        TRY_ALLOC(LIST_PUSH(&self->program.pool, self->program.inputs,
                            ((program_port){node->label, node, source, 0})));
    return TN_OK;
}

static tn_status lower_reshape(compiler *self, tn_node node)
{
    tn_node input = node->inputs[0];
    node_value *value = value_of(self, node);
    if (view_reshape(&value_of(self, input)->view, &input->shape, &node->shape, &value->view))
        return TN_OK;
    TN_TRY(fill_packed(self, input));
    storage *packed = value_of(self, input)->packed;
    value->view = view_dense(packed, node->type, &node->shape, ROW_MAJOR);
    value->device = packed->device;
    return TN_OK;
}

static tn_status lower_view(compiler *self, tn_node node)
{
    const node_value *input = value_of(self, node->inputs[0]);
    node_value *value = value_of(self, node);
    *value = *input;
    value->packed = NULL;
    if (value->fill)
        return TN_OK;
    if (node->kind == NODE_RESHAPE)
        return lower_reshape(self, node);
    for (int axis = 0; axis < node->shape.rank; axis++) {
        int64_t *stride = &value->view.strides[axis];
        if (node->kind == NODE_PERMUTE)
            *stride = input->view.strides[node->as.order[axis]];
        if (node->kind == NODE_SLICE) {
            value->view.offset += node->as.slice->start[axis] * *stride;
            *stride = node->shape.sizes[axis] == 1 ? 0 : *stride * node->as.slice->step[axis];
        }
    }
    return TN_OK;
}

static tn_status lower_after(compiler *self, tn_node node)
{
    const node_value *earlier = value_of(self, node->inputs[1]);
    node_value *value = value_of(self, node);
    *value = *value_of(self, node->inputs[0]);
    value->packed = NULL;
    value->fixed &= earlier->fixed;
    TN_TRY(signals_add(self, &value->awaits, earlier->awaits));
    storage *computed = earlier->view.storage;
    if (!computed || computed->kind != STORAGE_TEMPORARY)
        return TN_OK;
    return signals_add_written(self, &value->awaits, computed);
}

/* A result lies like its first full input, so that channels stay last from op to op. */
static layout inherited_layout(const compiler *self, tn_node node)
{
    for (uint32_t i = 0; i < node->input_count; i++) {
        const view *input = &value_of(self, node->inputs[i])->view;
        if (input->storage && !view_repeats(input, &node->inputs[i]->shape))
            return layout_of(input, &node->inputs[i]->shape);
    }
    return ROW_MAJOR;
}

/* With `plain`, over row-major operands only. */
static tn_status new_elementwise(compiler *self, tn_node node, bool plain, step **result)
{
    node_value operands[3] = {0};
    for (uint32_t i = 0; i < node->input_count; i++) {
        operands[i] = *value_of(self, node->inputs[i]);
        if (plain && !operands[i].fill)
            TN_TRY(packed_view(self, node->inputs[i], &operands[i].view));
    }
    node_value *value = value_of(self, node);
    TN_TRY(new_temporary(self, node, plain ? ROW_MAJOR : inherited_layout(self, node), value->fixed,
                         &value->view));

    draft *body = &self->draft;
    draft_start(body, &node->shape, node->type);
    value_id arguments[3] = {0};
    for (uint32_t i = 0; i < node->input_count; i++)
        arguments[i] = draft_value(self, &operands[i]);
    tn_instruction instruction = {node->as.instruction.code,
                                  (uint8_t)tn_type_widen(node->type),
                                  arguments[0],
                                  arguments[1],
                                  arguments[2],
                                  node->as.instruction.immediate};
    bool casts = instruction.code == TN_CODE_CAST;
    value_id made = casts && body->code[instruction.a].type == instruction.type
                        ? instruction.a
                        : draft_add(body, instruction);
    draft_store(body, &value->view, casts ? draft_narrow(body, made, node->type) : made);
    TRY_ALLOC(*result = step_new(self, STEP_KERNEL, 0, 1));
    TN_TRY(await_inputs(self, *result, node));
    return draft_finish(body, &self->program.pool, 0, (*result)->outputs);
}

tn_status probe_elementwise(compiler *self, tn_node node, tn_device *device)
{
    step *map;
    TN_TRY(new_elementwise(self, node, true, &map));
    return step_offer(self, map, device);
}

static tn_status lower_elementwise(compiler *self, tn_node node)
{
    tn_device *stays_on = state_of(self, node)->stays_on;
    search devices = search_start(self, stays_on);
    if (stays_on)
        TN_TRY(search_note(self, &devices, self->context->devices,
                           FAIL(TN_UNSUPPORTED, "passed over to save copies")));
    for (tn_device *device; (device = search_next(self, &devices));) {
        tn_status answer = TN_UNSUPPORTED;
        for (int plain = 0; plain < 2 && answer == TN_UNSUPPORTED; plain++) {
            step *map;
            TN_TRY(new_elementwise(self, node, plain, &map));
            if ((answer = step_offer(self, map, device)) != TN_OK)
                continue;
            for (uint32_t i = 0; plain && i < node->input_count; i++)
                if (!value_of(self, node->inputs[i])->fill)
                    TN_TRY(fill_packed(self, node->inputs[i]));
            map->refusals = devices.refusals;
            value_of(self, node)->device = device;
            return place_step(self, map, device, node);
        }
        TN_TRY(search_note(self, &devices, device, answer));
    }
    return search_fail(&devices, node);
}

/* Later readers of a part find it in the concat, so that its producer need not store it twice. */
static void read_from_concat(compiler *self, tn_node part, const step *copy)
{
    node_value *value = value_of(self, part);
    const view *slice = copy->outputs[0]->stores;
    const storage *held = value->view.storage;
    if (held && held->kind == STORAGE_TEMPORARY && held->bytes == node_bytes(part) &&
        value->device == copy->device && value->fixed == slice->storage->fixed)
        value->view = *slice;
}

static tn_status lower_concat(compiler *self, tn_node node)
{
    node_value *value = value_of(self, node);
    TN_TRY(new_temporary(self, node, inherited_layout(self, node), value->fixed, &value->view));
    step **copies = ARENA_NEW(&self->program.pool, step *, node->input_count);
    TRY_ALLOC(copies);
    size_t count = 0;
    int64_t start = 0;
    for (uint32_t i = 0; i < node->input_count; i++) {
        tn_node part = node->inputs[i];
        int64_t size = part->shape.sizes[node->as.axis];
        view slice = value->view;
        slice.offset = start * slice.strides[node->as.axis];
        slice.strides[node->as.axis] *= size > 1;
        start += size;
        if (size > 0)
            TN_TRY(new_copy(self, part, &slice, &copies[count++]));
    }
    TN_TRY(place_copies(self, copies, count, state_of(self, node)->stays_on, node));
    value->device = value->view.storage->device;
    for (uint32_t i = 0, next = 0; i < node->input_count; i++)
        if (node_bytes(node->inputs[i]) > 0)
            read_from_concat(self, node->inputs[i], copies[next++]);
    return TN_OK;
}

static bool inputs_are_fixed(const compiler *self, tn_node node)
{
    for (uint32_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !value_of(self, node->inputs[i])->fixed)
            return false;
    return node->kind != NODE_HOST;
}

static tn_status lower_node(compiler *self, tn_node node)
{
    if (node->kind == NODE_RESULT)
        return TN_OK;
    node_value *value = value_of(self, node);
    *value = (node_value){.fixed = inputs_are_fixed(self, node)};
    if (node->kind == NODE_OP)
        return lower_op(self, node);
    if (node->kind == NODE_HOST)
        return lower_host(self, node);
    if (node->kind == NODE_INPUT)
        return lower_source(self, node, STORAGE_INPUT);
    if (node_bytes(node) == 0)
        return TN_OK;
    switch (node->kind) {
    case NODE_PARAMETER:
        return lower_source(self, node, STORAGE_PARAMETER);
    case NODE_CONSTANT:
        return lower_source(self, node, STORAGE_CONSTANT);
    case NODE_FILL:
        value->fill = &node->as.instruction;
        return TN_OK;
    case NODE_INDEX:
        value->view = view_dense(NULL, node->type, &node->shape, ROW_MAJOR);
        return TN_OK;
    case NODE_ELEMENTWISE:
        return is_autocast_weight(self, node) ? lower_autocast_weight(self, node)
                                              : lower_elementwise(self, node);
    case NODE_AFTER:
        return lower_after(self, node);
    case NODE_CONCAT:
        return lower_concat(self, node);
    default:
        return lower_view(self, node);
    }
}

tn_status lower_nodes(compiler *self, size_t first, size_t end)
{
    for (size_t id = first; id < end; id++) {
        tn_node node = self->graph.nodes.items[id];
        tn_status status = lower_node(self, node);
        if (status == TN_BAD_ARGUMENT)
            return FAIL(status, "%.100s%s%s: %s", node->label ? node->label : "",
                        node->label ? " " : "", node->name, tn_last_error());
        TN_TRY(status);
        TN_TRY(keep_as_derived(self, node));
    }
    return TN_OK;
}

tn_status copy_to(compiler *self, tn_node source, const view *target, tn_node origin)
{
    step *copy;
    TN_TRY(new_copy(self, source, target, &copy));
    return place_copies(self, &copy, 1, value_of(self, source)->device, origin);
}

/* Moves a node's value into a row-major temporary of its own. */
static tn_status take_snapshot(compiler *self, tn_node node)
{
    node_value *value = value_of(self, node);
    view snapshot;
    TN_TRY(new_temporary(self, node, ROW_MAJOR, value->fixed, &snapshot));
    TN_TRY(copy_to(self, node, &snapshot, node));
    *value =
        (node_value){.view = snapshot, .fixed = value->fixed, .device = snapshot.storage->device};
    return TN_OK;
}

static tn_status lower_output(compiler *self, const graph_output *output)
{
    tn_node node = output->node;
    program_port port = {.name = output->name, .node = node};
    const view *place = &value_of(self, node)->view;
    if (node_bytes(node) > 0) {
        if (!place->storage || storage_owner(place->storage)->kind != STORAGE_TEMPORARY ||
            !view_is_contiguous(place, &node->shape))
            TN_TRY(take_snapshot(self, node));
        port.storage = place->storage;
        port.offset = (uint64_t)place->offset * tn_type_size(node->type);
    }
    if (port.storage)
        port.storage->is_output = true;
    TRY_ALLOC(LIST_PUSH(&self->program.pool, self->program.outputs, port));
    return TN_OK;
}

static tn_status lower_assignment(compiler *self, const graph_assignment *assignment,
                                  const view *target)
{
    const node_value *value = value_of(self, assignment->value);
    if (!target->storage)
        return TN_OK;
    /* Two parameters that take each other's values could not both be written last. */
    if (value->view.storage && value->view.storage->kind == STORAGE_PARAMETER && !value->fixed)
        TN_TRY(take_snapshot(self, assignment->value));
    TN_TRY(copy_to(self, assignment->value, target, assignment->value));
    return assign_autocast_weights(self, assignment->value, target);
}

/* Composites may have parts that none of their wanted results need. */
static void remove_unread_steps(struct program *program)
{
    for (size_t i = program->steps.count; i-- > 0;) {
        step *each = program->steps.items[i];
        bool needed = each->kind == STEP_HOST || step_writes_parameter(each);
        for (const use *used = each->uses; used < each->uses + each->use_count; used++)
            needed |= use_writes(used) && used->storage->kind != STORAGE_SIGNAL &&
                      (used->storage->is_output || used->storage->uses[LATER]);
        if (!needed)
            step_remove(each);
    }
}

static tn_status note_host_calls(compiler *self)
{
    for (size_t id = 0; id < self->simplified_count && !self->program.calls_done; id++)
        if (self->graph.nodes.items[id]->kind == NODE_HOST)
            TRY_ALLOC(self->program.calls_done = storage_new(self, STORAGE_SIGNAL, 0, false));
    return TN_OK;
}

tn_status lower(compiler *self)
{
    const tn_graph *graph = &self->graph;
    arena_free(&self->program.pool);
    self->program = (struct program){0};
    TN_TRY(note_host_calls(self));
    TN_TRY(lower_nodes(self, 0, self->simplified_count));

    /* A snapshot replaces its node's view, so the parameters' own are noted first. */
    view *targets = ARENA_NEW(&self->program.pool, view, graph->assignments.count);
    TRY_ALLOC(targets);
    for (size_t i = 0; i < graph->assignments.count; i++) {
        const node_value *old = value_of(self, graph->assignments.items[i].parameter);
        targets[i] = old->is_updated ? (view){0} : old->view;
    }
    for (size_t i = 0; i < graph->outputs.count; i++)
        TN_TRY(lower_output(self, &graph->outputs.items[i]));
    for (size_t i = 0; i < graph->assignments.count; i++)
        TN_TRY(lower_assignment(self, &graph->assignments.items[i], &targets[i]));
    remove_unread_steps(&self->program);
    return TN_OK;
}
