/* Stretches of a graph whose values are computed again for the gradient, instead of being kept. */
#include "graph/recompute.h"

#include "graph/build.h"
#include "ops/record.h"

void tn_recompute_begin(tn_graph *graph)
{
    OPEN_SCOPE(graph, "recompute_begin", NULL, 0, 0);
    graph = scope.graph;
    if (!graph_failed(graph) &&
        !LIST_PUSH(&graph->pool, graph->open_stretches, (uint32_t)graph->nodes.count))
        graph_keep(graph, out_of_memory());
}

static tn_status end_stretch(tn_graph *graph)
{
    REQUIRE(graph->open_stretches.count > 0, "no tn_recompute_begin is open");
    node_stretch ended = {graph->open_stretches.items[--graph->open_stretches.count],
                          (uint32_t)graph->nodes.count};
    TRY_ALLOC(LIST_PUSH(&graph->pool, graph->stretches, ended));
    return TN_OK;
}

void tn_recompute_end(tn_graph *graph)
{
    OPEN_SCOPE(graph, "recompute_end", NULL, 0, 0);
    if (!graph_failed(scope.graph))
        graph_keep(scope.graph, end_stretch(scope.graph));
}

static bool inputs_are_weights(tn_node node, const bool *from_weights)
{
    for (uint32_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !from_weights[node->inputs[i]->id])
            return false;
    return true;
}

void mark_weights(const tn_graph *graph, uint32_t count, bool *from_weights)
{
    for (uint32_t id = 0; id < count; id++) {
        tn_node node = graph->nodes.items[id];
        from_weights[id] = node->kind != NODE_INPUT && node->kind != NODE_INDEX &&
                           !node_has_results(node) && inputs_are_weights(node, from_weights);
    }
}

/* The application's own code may have effects, so it runs once. */
static bool may_run_again(tn_node node)
{
    tn_node op = node->kind == NODE_RESULT ? node->inputs[0] : node;
    return op->input_count > 0 && op->kind != NODE_HOST &&
           (op->kind != NODE_OP || !op_record_of(op->as.op->attributes.kind)->is_opaque);
}

static tn_status add_copy(tn_node node, const tn_node *inputs, tn_node *result)
{
    tn_graph *graph = node->graph;
    struct tn_graph_node draft = *node;
    if (node->kind == NODE_OP) {
        TRY_ALLOC(draft.as.op = arena_copy(&graph->pool, node->as.op, sizeof *node->as.op));
        TRY_ALLOC(draft.as.op->results =
                      ARENA_NEW(&graph->pool, tn_node, node->as.op->attributes.output_count));
    }
    graph->context = (graph_context){.node_name = graph_format(graph, "%s again", node->name),
                                     .first_node = node->first_of_op};
    *result = node_add(graph, draft, inputs, node->input_count);
    if ((*result)->kind == NODE_RESULT)
        inputs[0]->as.op->results[node->as.output] = *result;
    return tn_graph_status(graph);
}

tn_status recompute(node_stretch stretch, tn_node earlier, const bool *from_weights,
                    tn_node *latest)
{
    tn_graph *graph = earlier->graph;
    size_t first_copy = graph->nodes.count;
    for (uint32_t id = stretch.first; id < stretch.end; id++) {
        tn_node node = graph->nodes.items[id];
        if (from_weights[id] || !may_run_again(node))
            continue;
        tn_node *inputs = ARENA_NEW(&graph->pool, tn_node, node->input_count);
        TRY_ALLOC(inputs);
        /* Weights wait only where nothing else would keep the copy apart from the original. */
        bool weights_wait = inputs_are_weights(node, from_weights);
        for (uint32_t i = 0; i < node->input_count; i++) {
            tn_node input = node->inputs[i];
            inputs[i] = input ? latest[input->id] : NULL;
            if (input && inputs[i]->id < first_copy && (weights_wait || !from_weights[input->id]))
                inputs[i] = node_after(inputs[i], earlier);
        }
        TN_TRY(add_copy(node, inputs, &latest[id]));
    }
    return TN_OK;
}
