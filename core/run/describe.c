/* What a plan tells about itself: totals, and a description of each step. */
#include "base/sized.h"
#include "ops/record.h"
#include "run/plan.h"

#include <string.h>

/* Text that is cut short when it gets too long. */
typedef struct line {
    char text[1024];
    size_t length;
} line;

static void append_part(line *to, const char *text, size_t length)
{
    size_t room = sizeof to->text - 1 - to->length;
    length = length < room ? length : room;
    memcpy(to->text + to->length, text, length);
    to->length += length;
    to->text[to->length] = '\0';
}

static void append(line *to, const char *text)
{
    append_part(to, text, strlen(text));
}

/* At most 60 bytes of a label, ending with a whole UTF-8 character. */
static int shown_length(const char *label)
{
    int length = (int)strnlen(label, 60);
    while (length > 0 && (label[length] & 0xc0) == 0x80)
        length--;
    return length;
}

static const char *describe_nodes(arena *pool, const step *from)
{
    line names = {.length = 0};
    const char *label = "", *name = "";
    for (size_t i = 0; i < from->origin_count && i < MOST_ORIGINS; i++) {
        tn_node node = from->origins[i];
        bool new_label = node->label && strcmp(node->label, label) != 0;
        if (!new_label && strcmp(node->name, name) == 0)
            continue;
        name = node->name;
        append(&names, names.length ? ", " : "");
        if (new_label) {
            label = node->label;
            append_part(&names, label, (size_t)shown_length(label));
            append(&names, " ");
        }
        append(&names, name);
    }
    append(&names, from->origin_count > MOST_ORIGINS ? ", ..." : "");
    return arena_text(pool, names.text);
}

static void append_shape(line *to, tn_type type, tn_shape shape, bool first)
{
    append(to, first ? "" : ", ");
    append(to, tn_type_name(type));
    append(to, tn_shape_format(shape).text);
}

static const char *describe_shapes(arena *pool, const step *from)
{
    line shapes = {.length = 0};
    bool first = true;
    for (uint32_t i = 0; i < from->input_count + from->output_count; i++) {
        const formula *port = *step_port(from, i);
        if (i == from->input_count && i > 0) {
            append(&shapes, " -> ");
            first = true;
        }
        if (port)
            append_shape(&shapes, step_is_map(from) ? port->stores->type : port->type, port->shape,
                         first);
        first &= !port;
    }
    return arena_text(pool, shapes.text);
}

static uint64_t operand_bytes(const tn_operand *operand)
{
    uint64_t bytes = operand_has_memory(operand) ? tn_type_size(operand->type) : 0;
    for (uint32_t axis = 0; bytes && axis < operand->rank; axis++)
        bytes *= operand->strides[axis] ? (uint64_t)operand->shape[axis] : 1;
    return bytes;
}

static tn_status describe_needs(arena *pool, const step *from, tn_step_info *info)
{
    LIST(uint32_t) needs = {0};
    for (const use *own = from->uses; own < from->uses + from->use_count; own++) {
        if (own->order != LATER || use_writes(own))
            continue;
        for (const use *writer = own->storage->uses[EARLIER]; writer; writer = writer->next) {
            if (writer->step->listed_by != from->rank + 1)
                TRY_ALLOC(LIST_PUSH(pool, needs, (uint32_t)writer->step->rank));
            writer->step->listed_by = from->rank + 1;
        }
    }
    info->needs = needs.items;
    info->need_count = needs.count;
    return TN_OK;
}

static tn_status describe_task(tn_plan *plan, const step *from, task *to)
{
    tn_step_info *info = &to->info;
    *info = (tn_step_info){.size = sizeof *info,
                           .flags = from->setup ? TN_STEP_SETUP : 0,
                           .nodes = describe_nodes(&plan->pool, from),
                           .shapes = describe_shapes(&plan->pool, from),
                           .device = from->device ? from->device->found.id : "host",
                           .kernel = "",
                           .refusals = arena_text(&plan->pool, from->refusals),
                           .level = from->level};
    TRY_ALLOC(info->nodes && info->shapes && info->refusals);
    if (from->kind == STEP_HOST) {
        info->flags |= TN_STEP_HOST;
        info->op = "host";
    } else if (from->kind == STEP_COPY) {
        info->flags |= TN_STEP_COPY;
        info->op = to->copy.uploads ? "upload" : "download";
        info->bytes = to->copy.bytes;
        plan->info.copied_bytes += from->setup ? 0 : info->bytes;
    } else {
        bool fell_back = from->device != plan->context->devices;
        info->flags |= fell_back ? TN_STEP_FALLBACK : 0;
        info->op = tn_op_name(to->op.kind);
        info->kernel = to->kernel.name ? to->kernel.name : "";
        for (uint32_t i = 0; i < to->op.input_count; i++)
            info->bytes += operand_bytes(to->op.inputs[i]);
        for (uint32_t i = 0; i < to->op.output_count; i++)
            info->bytes += operand_bytes(to->op.outputs[i]);
        plan->info.kernels += !from->setup;
        plan->info.fallback_ops += fell_back;
    }
    return describe_needs(&plan->pool, from, info);
}

/* A parameter that is written in one space is copied to the others that use it before each run. */
static uint64_t refreshed_bytes(const storage *written)
{
    uint64_t bytes = 0;
    for (const storage *replica = written->next_replica; replica != written;
         replica = replica->next_replica)
        bytes += replica->uses[EARLIER] ? replica->bytes : 0;
    return bytes;
}

tn_status plan_describe(tn_plan *plan, const compiler *source)
{
    const struct program *program = &source->program;
    plan->info.size = sizeof plan->info;
    plan->info.precision = device_precision(plan->context->devices, source->precision);
    plan->info.steps = plan->task_count;
    for (size_t at = 0; at < plan->task_count; at++)
        TN_TRY(describe_task(plan, program->steps.items[at], &plan->tasks[at]));
    for (size_t i = 0; i < program->storages.count; i++) {
        const storage *held = program->storages.items[i];
        if (held->kind == STORAGE_PARAMETER && held->uses[LATER])
            plan->info.copied_bytes += refreshed_bytes(held);
    }
    return TN_OK;
}

tn_status tn_plan_get_info(const tn_plan *plan, tn_plan_info *info)
{
    REQUIRE(plan, "the plan is NULL");
    return fill_sized(info, &plan->info);
}

tn_status tn_plan_step(tn_plan *plan, size_t index, tn_step_info *info)
{
    REQUIRE(plan, "the plan is NULL");
    const task *found = plan_task(plan, index);
    if (!found)
        return FAIL(TN_NOT_FOUND, "the plan has no step %zu", index);
    return fill_sized(info, &found->info);
}
