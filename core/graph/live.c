/* Which nodes a run computes, and which recognised primitives would save it nothing. */
#include "graph/live.h"

#include "graph/recognize.h"
#include "ops/record.h"

enum {
    FEW_QUERIES = 8,    /* times fewer than a value has elements */
    MANY_SCORES = 8192, /* with fewer, it matters more that the primitive is a single step */
};

tn_node value_of_identity(tn_node node, const bool *spelled)
{
    return node
        ->inputs[spelled[node->id] && node->gradient == recognized_gradient ? SPELLED_OUT : 0];
}

/* An op has to be given every output that is not optional. */
static void keep_required_results(tn_node op, bool *live)
{
    const tn_op *attributes = &op->as.op->attributes;
    const op_record *record = op->kind == NODE_OP ? op_record_of(attributes->kind) : NULL;
    for (uint32_t i = 0; i < attributes->output_count; i++)
        if (!record || i >= record->outputs || !record_is_optional(record, record->inputs + i))
            live[op->as.op->results[i]->id] = true;
}

void mark_live(const tn_graph *graph, const bool *spelled, bool *live)
{
    for (size_t i = 0; i < graph->outputs.count; i++)
        live[graph->outputs.items[i].node->id] = true;
    for (size_t i = 0; i < graph->assignments.count; i++) {
        live[graph->assignments.items[i].parameter->id] = true;
        live[graph->assignments.items[i].value->id] = true;
    }
    for (size_t id = graph->nodes.count; id-- > 0;) {
        tn_node node = graph->nodes.items[id];
        live[id] |=
            node->kind == NODE_INPUT || (node->kind == NODE_HOST && node->as.op->always_runs);
        if (!live[id])
            continue;
        if (node->kind == NODE_IDENTITY)
            live[value_of_identity(node, spelled)->id] = true;
        for (uint32_t i = 0; node->kind != NODE_IDENTITY && i < node->input_count; i++)
            if (node->inputs[i])
                live[node->inputs[i]->id] = true;
        if (node_has_results(node))
            keep_required_results(node, live);
    }
}

/* With few queries for each matrix, as in pooling, the scores are small beside the keys and values,
 * which the primitive's gradient would read twice. */
static bool has_cheap_scores(tn_node match)
{
    tn_shape y = match->shape;
    int64_t queries = y.rank > 1 ? y.sizes[y.rank - 2] : 1;
    return y.rank > 0 && queries <= last_size(match) / FEW_QUERIES &&
           tn_shape_elements(saved_by_match(match)->shape) >= MANY_SCORES;
}

tn_status find_idle_matches(const tn_graph *graph, tn_node loss, arena *pool, bool *spelled)
{
    if (!graph->has_recognized)
        return TN_OK;
    bool *live = ARENA_NEW(pool, bool, graph->nodes.count);
    TRY_ALLOC(live);
    if (loss)
        live[loss->id] = true;
    mark_live(graph, spelled, live);
    for (size_t id = 0; id < graph->nodes.count; id++) {
        tn_node node = graph->nodes.items[id], saved = saved_by_match(node);
        spelled[id] = saved && (live[saved->id] || (loss && has_cheap_scores(node)));
    }
    return TN_OK;
}
