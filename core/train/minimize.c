/* Finding the weights that a loss depends on, and the whole step that trains them. */
#include "train/algorithm.h"

#include <stdlib.h>

/* Marks, by id, the nodes that a gradient from the loss can reach. */
static void mark_reached(tn_node loss, bool *reached)
{
    reached[loss->id] = true;
    for (uint32_t id = loss->id + 1; id-- > 0;) {
        tn_node node = loss->graph->nodes.items[id];
        reached[id] &= tn_type_is_float(node->type);
        for (uint32_t i = 0; reached[id] && i < node->input_count; i++)
            if (node->inputs[i] && node->gradient != zero_gradient)
                reached[node->inputs[i]->id] = true;
    }
}

size_t tn_trainable(tn_node loss, tn_node *weights, size_t capacity)
{
    if (!loss || graph_failed(loss->graph))
        return 0;
    bool *reached = calloc(loss->id + 1, sizeof *reached);
    if (!reached) {
        graph_keep(loss->graph, out_of_memory());
        return 0;
    }
    mark_reached(loss, reached);
    size_t count = 0;
    for (uint32_t id = 0; id <= loss->id; id++) {
        tn_node node = loss->graph->nodes.items[id];
        if (!reached[id] || node->kind != NODE_PARAMETER || is_frozen(node) ||
            parameter_describe(node->as.parameter).role != TN_ROLE_WEIGHT)
            continue;
        if (weights && count < capacity)
            weights[count] = node;
        count++;
    }
    free(reached);
    return count;
}

static tn_status list_trainable(tn_node loss, tn_node **weights, size_t *count)
{
    REQUIRE(tn_type_is_float(loss->type), "the loss must be a float");
    size_t capacity = tn_trainable(loss, NULL, 0);
    REQUIRE(capacity > 0, "the loss depends on no weight that is not frozen");
    /* Room for the gradients too. Another thread may freeze or thaw a weight meanwhile. */
    TRY_ALLOC(*weights = ARENA_NEW(&loss->graph->pool, tn_node, 2 * capacity));
    size_t found = tn_trainable(loss, *weights, capacity);
    *count = found < capacity ? found : capacity;
    return TN_OK;
}

void tn_minimize(tn_node loss, const tn_optimizer *optimizer)
{
    OPEN_SCOPE(NULL, "minimize", &loss, 1, ALL_REQUIRED);
    scope_label(&scope, scope.outer.label);
    tn_node *weights = NULL;
    size_t count = 0;
    if (!graph_failed(scope.graph))
        graph_keep(scope.graph, list_trainable(loss, &weights, &count));
    if (count == 0)
        return;
    tn_gradients(tn_scale_loss(loss, optimizer), weights, count, weights + count);
    tn_apply_gradients(weights, weights + count, count, optimizer);
}
