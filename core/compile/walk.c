/* Showing a simplified graph to the application, with simpler forms in place of what it refuses. */
#include "base/float_mode.h"
#include "compile/passes.h"

#include <stdlib.h>
#include <tenon/walk.h>

enum { NO_NUMBER = -1 };

typedef struct walk {
    compiler *compiler;
    tn_visit_node_fn *visit;
    void *user;
    LIST(int64_t) numbers; /* by the node's id */
    int64_t accepted;
} walk;

static tn_status offer(walk *self, tn_node_info *info, int64_t *number)
{
    info->size = sizeof *info;
    TN_TRY(self->visit(self->user, info));
    *number = self->accepted++;
    return TN_OK;
}

static void describe_op(const node_op *op, tn_node_info *info)
{
    info->kind = TN_NODE_OP;
    info->op = &op->attributes;
    for (uint32_t i = 0; i < op->attributes.output_count && i < TN_MAX_OPERANDS; i++)
        info->results |= (uint32_t)(op->results[i] != NULL) << i;
}

/* `element` is room for a fill's value. */
static void describe(tn_node node, tn_node_info *info, uint64_t *element)
{
    static const tn_node_kind kinds[] = {
        [NODE_INPUT] = TN_NODE_INPUT,         [NODE_PARAMETER] = TN_NODE_PARAMETER,
        [NODE_CONSTANT] = TN_NODE_CONSTANT,   [NODE_FILL] = TN_NODE_FILL,
        [NODE_INDEX] = TN_NODE_INDEX,         [NODE_ELEMENTWISE] = TN_NODE_ELEMENTWISE,
        [NODE_RESHAPE] = TN_NODE_RESHAPE,     [NODE_PERMUTE] = TN_NODE_PERMUTE,
        [NODE_BROADCAST] = TN_NODE_BROADCAST, [NODE_SLICE] = TN_NODE_SLICE,
        [NODE_CONCAT] = TN_NODE_CONCAT,       [NODE_RESULT] = TN_NODE_RESULT};
    info->kind = kinds[node->kind];
    if (node_has_results(node)) {
        describe_op(node->as.op, info);
    } else if (node->kind == NODE_CONSTANT) {
        info->data = node->as.data;
    } else if (node->kind == NODE_FILL) {
        tn_convert(element, node->type, &node->as.instruction.immediate,
                   tn_type_is_float(node->type) ? TN_F64 : TN_I64, 1);
        info->data = element;
    } else if (node->kind == NODE_ELEMENTWISE) {
        info->code = node->as.instruction.code;
        info->immediate = node->as.instruction.immediate.integer;
    }
    info->axis = node->kind == NODE_CONCAT ? node->as.axis : 0;
    info->output = node->kind == NODE_RESULT ? node->as.output : 0;
    for (int64_t axis = 0; axis < node->shape.rank; axis++) {
        info->order[axis] = node->kind == NODE_PERMUTE ? node->as.order[axis] : axis;
        info->start[axis] = node->kind == NODE_SLICE ? node->as.slice->start[axis] : 0;
        info->step[axis] = node->kind == NODE_SLICE ? node->as.slice->step[axis] : 1;
    }
}

static bool is_check(tn_node node)
{
    return node->kind == NODE_HOST && node->as.op->always_runs;
}

static tn_status offer_node(walk *self, tn_node node)
{
    tn_node_info info = {
        .type = node->type, .shape = node->shape, .name = node->name, .label = node->label};
    uint64_t element = 1;
    if (node->kind == NODE_RESULT && is_check(node->inputs[0])) {
        info.kind = TN_NODE_FILL;
        info.data = &element;
        return offer(self, &info, &self->numbers.items[node->id]);
    }
    int64_t *inputs = ARENA_NEW(&self->compiler->graph.pool, int64_t, node->input_count);
    TRY_ALLOC(inputs);
    for (uint32_t i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? self->numbers.items[node->inputs[i]->id] : NO_NUMBER;
    info.inputs = inputs;
    info.input_count = node->input_count;
    describe(node, &info, &element);
    return offer(self, &info, &self->numbers.items[node->id]);
}

static tn_status visit_from(walk *self, size_t first);

static tn_status visit_parts(walk *self, tn_node node)
{
    tn_graph *graph = &self->compiler->graph;
    const node_op *op = node->as.op;
    const size_t first = graph->nodes.count;
    tn_node *parts = ARENA_NEW(&graph->pool, tn_node, op->attributes.output_count);
    TRY_ALLOC(parts);
    graph->context = (graph_context){.label = node->label, .node_name = node->name};
    op->expand(node, parts);
    TN_TRY(take_error(&graph->error));
    TN_TRY(visit_from(self, first));
    for (uint32_t i = 0; i < op->attributes.output_count; i++)
        if (op->results[i])
            self->numbers.items[op->results[i]->id] = self->numbers.items[parts[i]->id];
    return TN_OK;
}

/* It recurses only into simpler forms, which nest a few deep. */
static tn_status visit_from(walk *self, size_t first)
{
    tn_graph *graph = &self->compiler->graph;
    const size_t end = graph->nodes.count;
    while (self->numbers.count < end)
        TRY_ALLOC(LIST_PUSH(&graph->pool, self->numbers, NO_NUMBER));
    for (size_t id = first; id < end; id++) {
        tn_node node = graph->nodes.items[id];
        if (node->kind == NODE_IDENTITY || node->kind == NODE_AFTER)
            self->numbers.items[id] = self->numbers.items[node->inputs[0]->id];
        if (self->numbers.items[id] != NO_NUMBER || is_check(node))
            continue;
        tn_status status = offer_node(self, node);
        bool has_parts = node->kind == NODE_OP && node->as.op->expand;
        TN_TRY(status == TN_UNSUPPORTED && has_parts ? visit_parts(self, node) : status);
    }
    return TN_OK;
}

static tn_status offer_end(walk *self, tn_node_kind kind, const char *name, tn_node value)
{
    tn_node_info info = {.kind = kind,
                         .type = value->type,
                         .input_count = 1,
                         .inputs = &self->numbers.items[value->id],
                         .shape = value->shape,
                         .label = name};
    return offer(self, &info, &(int64_t){0});
}

static tn_status visit_all(walk *self)
{
    tn_graph *graph = &self->compiler->graph;
    graph->ignores_memory = true;
    TN_TRY(visit_from(self, 0));
    for (size_t i = 0; i < graph->outputs.count; i++)
        TN_TRY(offer_end(self, TN_NODE_OUTPUT, graph->outputs.items[i].name,
                         graph->outputs.items[i].node));
    for (size_t i = 0; i < graph->assignments.count; i++)
        TN_TRY(offer_end(self, TN_NODE_ASSIGNMENT, graph->assignments.items[i].parameter->label,
                         graph->assignments.items[i].value));
    return TN_OK;
}

tn_status tn_graph_walk(const tn_graph *graph, tn_visit_node_fn *visit, void *user)
{
    TN_TRY(tn_graph_status(graph));
    REQUIRE(visit, "tn_graph_walk needs a callback");
    USE_DEFAULT_FLOAT_MODE();
    walk self = {.visit = visit, .user = user};
    tn_status status = compiler_new(graph, NULL, false, &self.compiler);
    if (status == TN_OK)
        status = visit_all(&self);
    compiler_free(self.compiler);
    return status;
}
