/* Adding nodes to a graph. */
#include "graph/unsigned.h"

#include <string.h>

enum { MOST_NODES = 1 << 20 };

static bool is_computed(node_kind kind)
{
    return kind != NODE_INPUT && kind != NODE_PARAMETER && kind != NODE_FILL;
}

tn_node node_add(tn_graph *graph, struct tn_graph_node draft, const tn_node *inputs, size_t count)
{
    if (graph_failed(graph))
        return &graph->placeholder;
    tn_status status = check_tensor(draft.type, draft.shape);
    if (status != TN_OK)
        return graph_keep(graph, status);
    if (is_computed(draft.kind) && tn_shape_elements(draft.shape) == 0)
        return tn_fill(graph, draft.type, draft.shape, 0);
    if (graph->nodes.count == MOST_NODES)
        return tn_graph_fail(graph, TN_BAD_ARGUMENT, "a graph holds at most %d nodes", MOST_NODES);

    tn_node node = ARENA_NEW(&graph->pool, struct tn_graph_node, 1);
    draft.inputs = arena_copy(&graph->pool, inputs, count * sizeof(tn_node));
    if (!node || !draft.inputs || !LIST_PUSH(&graph->pool, graph->nodes, node))
        return graph_keep(graph, out_of_memory());
    draft.graph = graph;
    draft.id = (uint32_t)graph->nodes.count - 1;
    draft.input_count = (uint32_t)count;
    draft.name = graph->context.node_name ? graph->context.node_name : draft.name;
    draft.first_of_op = graph->context.first_node;
    draft.label = draft.label ? draft.label : graph->context.label;
    for (int64_t axis = draft.shape.rank; axis < TN_MAX_RANK; axis++)
        draft.shape.sizes[axis] = 0;
    *node = draft;
    return node;
}

static tn_node add_op_node(tn_graph *graph, const op_draft *draft, uint32_t output_count,
                           const tn_node *inputs, size_t count)
{
    if (graph_failed(graph))
        return &graph->placeholder;
    node_op *op = arena_copy(&graph->pool, &draft->op, sizeof draft->op);
    tn_node *results = ARENA_NEW(&graph->pool, tn_node, output_count);
    if (!op || !results)
        return graph_keep(graph, out_of_memory());
    op->attributes.size = sizeof op->attributes;
    op->attributes.output_count = output_count;
    op->results = results;
    struct tn_graph_node node = {.kind = op->host ? NODE_HOST : NODE_OP,
                                 .name = tn_op_name(op->attributes.kind),
                                 .gradient = draft->gradient};
    node.as.op = op;
    return node_add(graph, node, inputs, count);
}

void node_add_op(tn_graph *graph, const op_draft *draft, const tn_node *inputs, size_t count,
                 tn_node *results)
{
    if (orders_unsigned(draft, inputs, count)) {
        add_unsigned_order(graph, draft, inputs, count, results);
        return;
    }
    uint32_t listed = draft->op.attributes.output_count, output_count = listed ? listed : 1;
    tn_node op = add_op_node(graph, draft, output_count, inputs, count);
    for (uint32_t i = 0; i < output_count; i++) {
        struct tn_graph_node result = {.kind = NODE_RESULT,
                                       .type = draft->types[i],
                                       .shape = draft->shapes[i],
                                       .name = op->name};
        result.as.output = i;
        results[i] = node_add(graph, result, &op, 1);
        if (!graph_failed(graph))
            op->as.op->results[i] = results[i];
    }
}

tn_node node_add_single(op_draft draft, tn_type type, tn_shape shape, const tn_node *inputs,
                        size_t count)
{
    tn_graph *graph = (inputs[0] ? inputs[0] : inputs[count - 1])->graph;
    tn_node result = &graph->placeholder;
    draft.types = &type;
    draft.shapes = &shape;
    node_add_op(graph, &draft, inputs, count, &result);
    return result;
}

void deliver_result(tn_node op, tn_node *results, size_t i, tn_node value)
{
    if (op->as.op->results[i])
        results[i] = tn_cast(value, op->as.op->results[i]->type);
}

tn_node with_gradient(node_gradient_fn *gradient, const tn_node *inputs, size_t count)
{
    struct tn_graph_node draft = {.kind = NODE_IDENTITY,
                                  .type = inputs[0]->type,
                                  .shape = inputs[0]->shape,
                                  .name = inputs[0]->name,
                                  .gradient = gradient};
    return node_add(inputs[0]->graph, draft, inputs, count);
}

tn_node with_derivative(tn_node y, tn_node x, node_derivative_fn *derivative,
                        const double *constants)
{
    tn_node node = with_gradient(derivative_gradient, NODES(tn_cast(y, x->type), x));
    if (node->kind == NODE_IDENTITY) {
        node->derivative = derivative;
        if (constants)
            memcpy(node->as.constants, constants, sizeof node->as.constants);
    }
    return node;
}

static void after_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)node, (void)wanted;
    gradients[0] = dy[0];
}

tn_node node_after(tn_node x, tn_node earlier)
{
    struct tn_graph_node draft = {.kind = NODE_AFTER,
                                  .type = x->type,
                                  .shape = x->shape,
                                  .name = x->name,
                                  .gradient = after_gradient};
    return node_add(x->graph, draft, NODES(x, earlier));
}

tn_node tn_after(tn_node x, tn_node earlier)
{
    BEGIN_OP("after", x, earlier);
    return node_after(x, earlier);
}

void zero_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)node, (void)dy, (void)wanted, (void)gradients;
}

void derivative_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    uint32_t last = node->input_count - 1;
    tn_node x = node->inputs[last];
    derivative_at at = {widen(x), widen(node), widen(dy[0]), node->as.constants};
    if (wanted[last])
        gradients[last] = tn_cast(node->derivative(at), x->type);
}
