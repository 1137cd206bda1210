/* Walking a graph, and turning the nodes that its outputs need into ONNX's. */
#include "onnx/export/export.h"

#include <string.h>

/* ONNX's generators need no such state. */
static const char random_counter[] = "random.counter";

typedef struct translation {
    sheet *target;
    LIST(source *) nodes; /* by their numbers */
    LIST(source *) draws; /* the random ones so far */
} translation;

static const char *copy_text(sheet *target, const char *text)
{
    return text ? sheet_copy(target, text, strlen(text) + 1) : NULL;
}

static tn_status check_op(const translation *self, const tn_node_info *info)
{
    const char *label = info->label ? info->label : "";
    FAIL_UNLESS(info->op->kind != TN_OP_CUSTOM, TN_UNSUPPORTED,
                "ONNX has no form for the application's own op \"%.200s\"", info->op->name);
    const primitive_form *form = find_form(info->op->kind);
    FAIL_UNLESS(form && (!form->serves || form->serves(info, self->nodes.items[info->inputs[0]])),
                TN_UNSUPPORTED, "ONNX has no form for the op %s %.200s", tn_op_name(info->op->kind),
                label);
    return TN_OK;
}

/* Sources without inputs get their values at once, while their data is there. */
static void take_data(sheet *target, source *node)
{
    tn_node_info *info = &node->info;
    struct sheet_value named = {.type = info->type, .shape = info->shape};
    info->label = copy_text(target, info->label);
    if (info->kind == TN_NODE_INPUT || info->kind == TN_NODE_PARAMETER) {
        *(info->kind == TN_NODE_INPUT ? &named.name : &named.parameter) = info->label;
        node->held = new_value(target, named);
    } else if (info->kind == TN_NODE_CONSTANT || info->kind == TN_NODE_FILL) {
        node->held = constant(target, info->type,
                              info->kind == TN_NODE_FILL ? TN_SCALAR : info->shape, info->data);
        info->data = node->held->data;
    } else if (info->kind == TN_NODE_OP) {
        tn_op op = {.kind = info->op->kind,
                    .method = info->op->method,
                    .axes = info->op->axes,
                    .epsilon = info->op->epsilon};
        op.window =
            info->op->window ? sheet_copy(target, info->op->window, sizeof *op.window) : NULL;
        info->op = sheet_copy(target, &op, sizeof op);
    }
}

static tn_status record(void *user, const tn_node_info *info)
{
    translation *self = user;
    arena *pool = &self->target->pool;
    if (info->kind == TN_NODE_OP)
        TN_TRY(check_op(self, info));
    FAIL_UNLESS(info->kind != TN_NODE_ASSIGNMENT || !strcmp(info->label, random_counter),
                TN_UNSUPPORTED,
                "the graph assigns to \"%.200s\", and an ONNX model changes no weights: export one "
                "that is built without an optimiser, and not for training",
                info->label);
    source *node = ARENA_NEW(pool, source, 1);
    TRY_ALLOC(node && LIST_PUSH(pool, self->nodes, node));
    *node = (source){.info = *info, .inputs = ARENA_NEW(pool, source *, info->input_count)};
    TRY_ALLOC(node->inputs);
    for (uint32_t i = 0; i < info->input_count; i++)
        node->inputs[i] = info->inputs[i] < 0 ? NULL : self->nodes.items[info->inputs[i]];
    if (info->kind == TN_NODE_RESULT && info->output < COUNT_OF(node->results))
        self->nodes.items[info->inputs[0]]->results[info->output] = node;
    take_data(self->target, node);
    if (info->kind == TN_NODE_INPUT)
        TRY_ALLOC(LIST_PUSH(pool, self->target->inputs, node->held));
    TRY_ALLOC(!self->target->is_out_of_memory);
    return TN_OK;
}

static bool is_needed(const source *node)
{
    return node->readers || node->info.kind == TN_NODE_OUTPUT;
}

static void count_readers(const translation *self)
{
    for (size_t number = self->nodes.count; number-- > 0;) {
        const source *node = self->nodes.items[number];
        for (uint32_t i = 0; is_needed(node) && i < node->info.input_count; i++)
            if (node->inputs[i])
                node->inputs[i]->readers++;
    }
}

/* A stretch that is computed again draws the same numbers again. */
static tn_status emit_draw(translation *self, source *node)
{
    for (size_t i = 0; i < self->draws.count; i++)
        if (self->draws.items[i]->info.immediate == node->info.immediate) {
            hold(node, self->draws.items[i]->held, self->draws.items[i]->held_shape);
            return TN_OK;
        }
    emit_elementwise(node);
    TRY_ALLOC(LIST_PUSH(&self->target->pool, self->draws, node));
    return TN_OK;
}

/* An output may be the input of its name. Otherwise the two would be one name for two values. */
static tn_status emit_output(sheet *target, source *node)
{
    const source *given = node->inputs[0];
    const char *name = node->info.label;
    value y = NULL;
    for (size_t i = 0; i < target->inputs.count; i++)
        y = strcmp(target->inputs.items[i]->name, name) ? y : target->inputs.items[i];
    FAIL_UNLESS(!y || (given->info.kind == TN_NODE_INPUT && !strcmp(given->info.label, name)),
                TN_UNSUPPORTED, "ONNX cannot have both an input and an output called \"%.200s\"",
                name);
    if (!y) {
        y = cast(whole(node->inputs[0]), node->info.type);
        y = y->producer && !y->name ? y : EMIT("Identity", y);
        y->name = name;
        y->shape = node->info.shape;
    }
    TRY_ALLOC(LIST_PUSH(&target->pool, target->outputs, y));
    return TN_OK;
}

static void emit_positions(sheet *target, source *node)
{
    const int64_t count = tn_shape_elements(node->info.shape);
    value end = cast(constant(target, TN_I64, TN_SCALAR, &count), node->info.type);
    hold(node, EMIT("Range", scalar(end, 0), end, scalar(end, 1)), TN_SHAPE(count));
}

static tn_status emit_source(translation *self, source *node)
{
    switch (node->info.kind) {
    case TN_NODE_INPUT:
    case TN_NODE_PARAMETER:
    case TN_NODE_CONSTANT:
    case TN_NODE_FILL:
        hold(node, node->held, node->held->shape);
        break;
    case TN_NODE_INDEX:
        emit_positions(self->target, node);
        break;
    case TN_NODE_ELEMENTWISE:
        if (node->info.code == TN_CODE_RANDOM)
            return emit_draw(self, node);
        if (!emit_natural_op(node))
            emit_elementwise(node);
        break;
    case TN_NODE_OP:
        find_form(node->info.op->kind)->emit(node);
        break;
    case TN_NODE_RESULT:
        break;
    case TN_NODE_OUTPUT:
        return emit_output(self->target, node);
    default:
        emit_view(node);
    }
    return TN_OK;
}

tn_status translate_graph(const tn_graph *graph, sheet *target)
{
    translation self = {.target = target};
    TN_TRY(tn_graph_walk(graph, record, &self));
    count_readers(&self);
    for (size_t number = 0; number < self.nodes.count; number++) {
        target->label = self.nodes.items[number]->info.label;
        if (is_needed(self.nodes.items[number]))
            TN_TRY(emit_source(&self, self.nodes.items[number]));
        TRY_ALLOC(!target->is_out_of_memory);
    }
    REQUIRE(target->outputs.count, "the graph has no output");
    sheet_prune(target);
    return TN_OK;
}
