/* A plan's inputs and outputs, and the staging slots through which inputs upload. */
#include "base/sized.h"
#include "compile/place.h"
#include "run/plan.h"

#include <inttypes.h>
#include <stdlib.h>

static tn_status bind_port(tn_plan *plan, const program_port *from, port_set *into)
{
    plan_port *port = &into->ports[into->count++];
    port->info = (tn_port_info){.size = sizeof port->info,
                                .type = from->node->type,
                                .name = arena_text(&plan->pool, from->name),
                                .bytes = node_bytes(from->node),
                                .shape = from->node->shape};
    TRY_ALLOC(port->info.name &&
              table_add(&plan->pool, &into->by_name, hash_text(from->name), port));
    storage *held = from->storage;
    if (held && storage_owner(held)->is_placed) {
        port->has_memory = true;
        port->device = held->space == HOST_SPACE ? NULL : space_device(plan->context, held->space);
        TN_TRY(plan_point_at(plan, held, &port->place));
        port->place.offset += from->offset;
    }
    return TN_OK;
}

tn_status plan_bind_ports(tn_plan *plan, const struct program *program)
{
    TRY_ALLOC(plan->inputs.ports = ARENA_NEW(&plan->pool, plan_port, program->inputs.count));
    TRY_ALLOC(plan->outputs.ports = ARENA_NEW(&plan->pool, plan_port, program->outputs.count));
    for (size_t i = 0; i < program->inputs.count; i++)
        TN_TRY(bind_port(plan, &program->inputs.items[i], &plan->inputs));
    for (size_t i = 0; i < program->outputs.count; i++)
        TN_TRY(bind_port(plan, &program->outputs.items[i], &plan->outputs));
    plan->unset_inputs = plan->inputs.count;
    return TN_OK;
}

static bool has_name(const void *port, const void *name)
{
    return strcmp(((const plan_port *)port)->info.name, name) == 0;
}

static tn_status find_port(const port_set *among, const char *what, const char *name,
                           plan_port **port)
{
    REQUIRE(name, "the name of the %s is NULL", what);
    if ((*port = table_find(&among->by_name, hash_text(name), has_name, name)))
        return TN_OK;
    tn_fail(TN_NOT_FOUND, "the plan has no %s \"%.200s\"; it has%s", what, name,
            among->count ? "" : " none");
    for (size_t i = 0; i < among->count && i < 16; i++)
        tn_fail(TN_NOT_FOUND, "%s%s \"%s\"", tn_last_error(), i ? "," : "",
                among->ports[i].info.name);
    return TN_NOT_FOUND;
}

static tn_status find_whole(const port_set *among, const char *what, const char *name,
                            const void *data, size_t bytes, plan_port **port)
{
    TN_TRY(find_port(among, what, name, port));
    const tn_port_info *info = &(*port)->info;
    REQUIRE(bytes == info->bytes, "%s \"%.200s\" is %s%s: %" PRIu64 " bytes, not %zu", what, name,
            tn_type_name(info->type), tn_shape_format(info->shape).text, info->bytes, bytes);
    REQUIRE(data || !bytes, "the data of %s \"%.200s\" is NULL", what, name);
    return TN_OK;
}

static void note_value(tn_plan *plan, plan_port *input)
{
    plan->unset_inputs -= !input->has_value;
    input->has_value = true;
}

static tn_status write_input(tn_plan *plan, plan_port *input, const void *data)
{
    if (input->has_memory) {
        if (!input->device)
            TN_TRY(context_finish_host(plan->context, NULL));
        TN_TRY(memory_write(input->device, input->place, data, input->info.bytes));
    }
    note_value(plan, input);
    return TN_OK;
}

tn_status tn_plan_set(tn_plan *plan, const char *name, const void *data, size_t bytes)
{
    REQUIRE(plan, "the plan is NULL");
    plan_port *input;
    TN_TRY(find_whole(&plan->inputs, "input", name, data, bytes, &input));
    return write_input(plan, input, data);
}

tn_status tn_plan_get(tn_plan *plan, const char *name, void *data, size_t bytes)
{
    REQUIRE(plan, "the plan is NULL");
    plan_port *output;
    TN_TRY(find_whole(&plan->outputs, "output", name, data, bytes, &output));
    REQUIRE(plan->has_run, "output \"%.200s\" has no value before a run has succeeded", name);
    TN_TRY(plan_finish(plan, output->device)); /* reading waits for that one */
    TN_TRY(memory_read(output->device, output->place, data, bytes));
    return plan_take_error(plan);
}

static tn_status describe_port(const port_set *among, size_t index, tn_port_info *info)
{
    if (index >= among->count)
        return FAIL(TN_NOT_FOUND, "there is no number %zu among %zu", index, among->count);
    return fill_sized(info, &among->ports[index].info);
}

tn_status tn_plan_input(const tn_plan *plan, size_t index, tn_port_info *info)
{
    REQUIRE(plan, "the plan is NULL");
    return describe_port(&plan->inputs, index, info);
}

tn_status tn_plan_output(const tn_plan *plan, size_t index, tn_port_info *info)
{
    REQUIRE(plan, "the plan is NULL");
    return describe_port(&plan->outputs, index, info);
}

struct tn_slot {
    tn_plan *plan;
    plan_port *input;
    void *data;
    bool pinned;
    bool uploading; /* until the device reaches `ticket` */
    uint64_t ticket;
};

tn_status tn_slot_new(tn_plan *plan, const char *name, tn_slot **result)
{
    REQUIRE(plan && result, "tn_slot_new needs a plan and a place for the slot");
    *result = NULL;
    plan_port *input;
    TN_TRY(find_port(&plan->inputs, "input", name, &input));
    tn_slot *slot = malloc(sizeof *slot);
    TRY_ALLOC(slot);
    tn_device *device = input->device;
    *slot =
        (tn_slot){.plan = plan, .input = input, .pinned = device && device->buffers->alloc_host};
    tn_status status = TN_OK;
    if (slot->pinned)
        status = DEVICE_CALL(
            device, "allocating a staging slot",
            device->buffers->alloc_host(device->handle, input->info.bytes, &slot->data));
    else if (!(slot->data = malloc(input->info.bytes + 1)))
        status = out_of_memory();
    if (status == TN_OK)
        *result = slot;
    else
        free(slot);
    return status;
}

void tn_slot_free(tn_slot *slot)
{
    if (!slot)
        return;
    tn_device *device = slot->input->device;
    if (slot->uploading)
        device_settle(device);
    if (slot->pinned)
        DEVICE_FREE(device, device->buffers->free_host(device->handle, slot->data));
    else
        free(slot->data);
    free(slot);
}

tn_status tn_slot_acquire(tn_slot *slot, void **data)
{
    REQUIRE(slot && data, "tn_slot_acquire needs a slot and a place for its address");
    tn_device *device = slot->input->device;
    /* The child of a fork may not even have a driver's host memory mapped. */
    if (slot->pinned && device_is_left_behind(device))
        return device_failed(device, "staging", TN_DEVICE_LOST, reason_stamp());
    if (slot->uploading)
        TN_TRY(
            device_defer(device, DEVICE_CALL(device, "waiting for an upload",
                                             device->table->wait(device->handle, slot->ticket))));
    slot->uploading = false;
    *data = slot->data;
    return TN_OK;
}

tn_status tn_slot_submit(tn_slot *slot)
{
    REQUIRE(slot, "the slot is NULL");
    plan_port *input = slot->input;
    tn_device *device = input->device;
    if (!device || !device->buffers->load_from_host_async || !device->table->signal)
        return write_input(slot->plan, input, slot->data);
    TN_TRY(DEVICE_CALL(device, "uploading",
                       device->buffers->load_from_host_async(device->handle, input->place.buffer,
                                                             input->place.offset, slot->data,
                                                             input->info.bytes)));
    tn_status status =
        DEVICE_CALL(device, "uploading", device->table->signal(device->handle, &slot->ticket));
    if (status != TN_OK) {
        device_settle(device);
        return status;
    }
    slot->uploading = true;
    note_value(slot->plan, input);
    return TN_OK;
}
