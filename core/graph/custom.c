/* The application's own ops: those a plugin knows by name, and those it computes on the host. */
#include "graph/build.h"

static void custom_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)wanted;
    const node_op *op = node->as.op;
    tn_node *complete = ARENA_NEW(&node->graph->pool, tn_node, op->attributes.output_count);
    if (!complete) {
        graph_keep(node->graph, out_of_memory());
        return;
    }
    for (uint32_t i = 0; i < op->attributes.output_count; i++)
        complete[i] = dy[i] ? dy[i] : zeros_like(op->results[i]);
    op->user_gradient(op->user, node->inputs, op->results, complete, gradients);
}

static tn_status check_custom(const tn_custom_op *op, const tn_node *inputs, size_t input_count)
{
    REQUIRE(op->output_count > 0 && op->output_types && op->output_shapes,
            "it needs the type and the shape of at least one output");
    REQUIRE(op->data || !op->data_size, "its data is NULL");
    for (size_t i = 0; i < input_count; i++)
        REQUIRE(!is_empty(inputs[i]), "input %zu is empty", i);
    for (uint32_t i = 0; i < op->output_count; i++) {
        TN_TRY(check_tensor(op->output_types[i], op->output_shapes[i]));
        REQUIRE(tn_shape_elements(op->output_shapes[i]) > 0, "output %u is empty", i);
    }
    return TN_OK;
}

static tn_status add_custom(tn_graph *graph, const tn_custom_op *op, tn_compute_fn *compute,
                            const tn_node *inputs, size_t input_count, tn_node *outputs)
{
    REQUIRE(op->name && *op->name, "it needs a name");
    const char *name = arena_text(&graph->pool, op->name);
    TRY_ALLOC(name);
    graph->context.call = name;
    const name_scope *names = graph->context.names;
    if (graph->context.label == (names ? names->path : NULL))
        graph->context.label = scoped_name(graph, name);
    TN_TRY(check_custom(op, inputs, input_count));
    REQUIRE(compute || input_count + op->output_count <= TN_MAX_OPERANDS,
            "it has more than %d inputs and outputs", TN_MAX_OPERANDS);
    op_draft draft = {
        .op = {.attributes = {.kind = TN_OP_CUSTOM, .output_count = op->output_count, .name = name},
               .host = compute,
               .user = op->user,
               .user_gradient = op->gradient},
        .gradient = op->gradient ? custom_gradient : NULL,
        .types = op->output_types,
        .shapes = op->output_shapes,
    };
    if (op->data_size) {
        draft.op.attributes.data_size = op->data_size;
        TRY_ALLOC(draft.op.attributes.data = arena_copy(&graph->pool, op->data, op->data_size));
    }
    node_add_op(graph, &draft, inputs, input_count, outputs);
    return TN_OK;
}

static void add_or_refuse(tn_graph *graph, const tn_custom_op *op, tn_compute_fn *compute,
                          const tn_node *inputs, size_t input_count, tn_node *outputs)
{
    OPEN_SCOPE(graph, compute ? "host" : "custom", inputs, input_count, ALL_REQUIRED);
    graph = scope.graph;
    if (!op || !TN_HAS(op, user) || !outputs) {
        tn_graph_fail(graph, TN_BAD_ARGUMENT, "the op or its outputs are NULL, or its size unset");
        return;
    }
    if (!graph_failed(graph))
        graph_keep(graph, add_custom(graph, op, compute, inputs, input_count, outputs));
    for (uint32_t i = 0; i < op->output_count && graph_failed(graph); i++)
        outputs[i] = &graph->placeholder;
}

void tn_custom(tn_graph *graph, const tn_custom_op *op, const tn_node *inputs, size_t input_count,
               tn_node *outputs)
{
    add_or_refuse(graph, op, NULL, inputs, input_count, outputs);
}

void tn_call_host(tn_graph *graph, const tn_custom_op *op, tn_compute_fn *compute,
                  const tn_node *inputs, size_t input_count, tn_node *outputs)
{
    if (!compute)
        tn_graph_fail(graph, TN_BAD_ARGUMENT, "a call on the host needs a function");
    add_or_refuse(graph, op, compute, inputs, input_count, outputs);
}
