/* Putting steps on devices, with the copies that bring them their inputs. */
#include "compile/place.h"

#include <tenon/plan.h>

tn_status new_temporary(compiler *self, tn_node node, layout order, bool fixed, view *result)
{
    storage *made = storage_new(self, STORAGE_TEMPORARY, node_bytes(node), fixed);
    TRY_ALLOC(made);
    *result = view_dense(made, node->type, &node->shape, order);
    return TN_OK;
}

static storage *find_replica(storage *contents, size_t space)
{
    storage *each = contents;
    do {
        if (each->space == space)
            return each;
        each = each->next_replica;
    } while (each != contents);
    return NULL;
}

/* The parameter set and the plan fill a parameter's and a constant's copies themselves. */
static bool needs_transfer(const storage *contents)
{
    return contents->kind == STORAGE_TEMPORARY || contents->kind == STORAGE_INPUT;
}

static tn_status add_transfer(compiler *self, storage *source, storage *target)
{
    step *copy = step_new(self, STEP_COPY, 0, 0);
    TRY_ALLOC(copy);
    size_t far_side = source->space == HOST_SPACE ? target->space : source->space;
    copy->device = space_device(self->context, far_side);
    copy->source = source;
    copy->target = target;
    copy->setup = target->fixed;
    return step_add(self, copy);
}

static tn_status add_replica(compiler *self, storage *contents, size_t space, storage **result)
{
    storage_kind kind = needs_transfer(contents) ? STORAGE_TEMPORARY : contents->kind;
    storage *replica = *result = storage_new(self, kind, contents->bytes, contents->fixed);
    TRY_ALLOC(replica);
    replica->space = space;
    replica->parameter = contents->parameter;
    replica->data = contents->data;
    replica->next_replica = contents->next_replica;
    contents->next_replica = replica;
    return needs_transfer(contents) ? add_transfer(self, contents, replica) : TN_OK;
}

tn_status storage_in(compiler *self, storage *contents, size_t space, storage **result)
{
    if (contents->space == NO_SPACE)
        contents->space = space;
    if ((*result = find_replica(contents, space)))
        return TN_OK;
    if (space == HOST_SPACE || !needs_transfer(contents))
        return add_replica(self, contents, space, result);
    storage *on_host = find_replica(contents, HOST_SPACE);
    if (!on_host)
        TN_TRY(add_replica(self, contents, HOST_SPACE, &on_host));
    return add_replica(self, on_host, space, result);
}

tn_status await_inputs(compiler *self, step *reader, tn_node node)
{
    for (uint32_t i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            TN_TRY(signals_add(self, &reader->awaits, value_of(self, node->inputs[i])->awaits));
    return TN_OK;
}

tn_status place_step(compiler *self, step *placed, tn_device *device, tn_node origin)
{
    placed->device = device;
    step_add_origins(placed, &origin, 1);
    for (uint32_t i = 0; i < placed->input_count + placed->output_count; i++) {
        const formula *port = *step_port(placed, i);
        for (uint32_t k = 0; port && k < port->load_count + port->store_count; k++) {
            bool stores = k >= port->load_count;
            view *place = stores ? &port->stores[k - port->load_count] : &port->loads[k];
            if (place->storage)
                TN_TRY(storage_in(self, place->storage, device_space(device), &place->storage));
            if (place->storage && stores) {
                place->storage->device = device;
                placed->setup = place->storage->fixed;
            }
        }
    }
    return step_add(self, placed);
}

search search_start(const compiler *self, tn_device *favourite)
{
    if (!favourite && self->flags & TN_PLAN_PREFER_HOST)
        favourite = space_device(self->context, HOST_SPACE);
    const char *inherited = self->program.composite_refusals;
    return (search){.favourite = favourite, .refusals = inherited ? inherited : ""};
}

tn_device *search_next(const compiler *self, search *devices)
{
    if (devices->next++ == 0 && devices->favourite)
        return devices->favourite;
    size_t position = devices->next - 1 - (devices->favourite != NULL);
    if (devices->favourite && position >= devices->favourite->position)
        position++;
    return tn_context_device(self->context, position);
}

tn_status search_note(compiler *self, search *devices, const tn_device *device, tn_status answer)
{
    if (answer != TN_UNSUPPORTED)
        return answer;
    TRY_ALLOC(devices->refusals =
                  arena_format(&self->program.pool, "%s%s%s: %s", devices->refusals,
                               *devices->refusals ? "\n" : "", device->found.id, tn_last_error()));
    return TN_OK;
}

tn_status search_fail(const search *devices, tn_node node)
{
    tn_node shown = node;
    for (uint32_t i = 0; node->kind == NODE_OP && shown == node; i++)
        shown = node->as.op->results[i] ? node->as.op->results[i] : node;
    const char *op = tn_op_name(node->kind == NODE_OP ? node->as.op->attributes.kind : TN_OP_MAP);
    return FAIL(TN_UNSUPPORTED, "no device of the list runs the op %s for %.100s%s%s, %s%s:\n%s",
                op, node->label ? node->label : "", node->label ? " " : "", node->name,
                tn_type_name(shown->type), tn_shape_format(shown->shape).text, devices->refusals);
}

value_id draft_value(compiler *self, const node_value *value)
{
    return value->fill ? draft_add(&self->draft, *value->fill)
                       : draft_load(&self->draft, &value->view);
}

tn_status new_copy(compiler *self, tn_node source, const view *target, step **result)
{
    TRY_ALLOC(*result = step_new(self, STEP_KERNEL, 0, 1));
    (*result)->awaits = value_of(self, source)->awaits;
    draft_start(&self->draft, &source->shape, source->type);
    draft_store(&self->draft, target, draft_value(self, value_of(self, source)));
    return draft_finish(&self->draft, &self->program.pool, 0, (*result)->outputs);
}

tn_status place_copies(compiler *self, step *const *copies, size_t count, tn_device *favourite,
                       tn_node origin)
{
    search devices = search_start(self, favourite);
    for (tn_device *device; (device = search_next(self, &devices));) {
        tn_status answer = TN_OK;
        for (size_t i = 0; i < count && answer == TN_OK; i++)
            answer = step_offer(self, copies[i], device);
        TN_TRY(search_note(self, &devices, device, answer));
        if (answer != TN_OK)
            continue;
        for (size_t i = 0; i < count; i++) {
            copies[i]->refusals = devices.refusals;
            TN_TRY(place_step(self, copies[i], device, origin));
        }
        return TN_OK;
    }
    return search_fail(&devices, origin);
}

static bool is_packed(const node_value *value, tn_node node)
{
    return value->view.storage && value->view.offset == 0 &&
           view_is_contiguous(&value->view, &node->shape);
}

tn_status packed_view(compiler *self, tn_node node, view *result)
{
    node_value *value = value_of(self, node);
    if (is_packed(value, node)) {
        *result = value->view;
        return TN_OK;
    }
    if (!value->packed)
        TRY_ALLOC(value->packed =
                      storage_new(self, STORAGE_TEMPORARY, node_bytes(node), value->fixed));
    *result = view_dense(value->packed, node->type, &node->shape, ROW_MAJOR);
    return TN_OK;
}

tn_status fill_packed(compiler *self, tn_node node)
{
    view packed;
    TN_TRY(packed_view(self, node, &packed));
    const node_value *value = value_of(self, node);
    if (packed.storage != value->packed || value->packed->space != NO_SPACE)
        return TN_OK;
    step *copy;
    TN_TRY(new_copy(self, node, &packed, &copy));
    return place_copies(self, &copy, 1, value->device, node);
}
