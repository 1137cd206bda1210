/* Listing, naming and copying the nodes of a recipe. */
#include "compile/recipe.h"

#include "compile/passes.h"
#include "ops/attributes.h"

static const size_t *position_of(const recipe_nodes *listed, tn_node node)
{
    return table_find(&listed->positions, hash_word(0, node->id), NULL, NULL);
}

tn_status recipe_list(arena *pool, tn_node result, recipe_nodes *listed)
{
    *listed = (recipe_nodes){0};
    LIST(tn_node) pending = {0};
    TRY_ALLOC(LIST_PUSH(pool, pending, result));
    while (pending.count > 0) {
        const size_t depth = pending.count;
        tn_node node = pending.items[depth - 1];
        const bool is_listed = position_of(listed, node);
        for (uint32_t i = node->input_count; !is_listed && i-- > 0;)
            if (node->inputs[i] && !position_of(listed, node->inputs[i]))
                TRY_ALLOC(LIST_PUSH(pool, pending, node->inputs[i]));
        if (pending.count > depth)
            continue;
        pending.count--;
        if (is_listed)
            continue;
        size_t *position = arena_copy(pool, &listed->nodes.count, sizeof *position);
        TRY_ALLOC(position && LIST_PUSH(pool, listed->nodes, node) &&
                  table_add(pool, &listed->positions, hash_word(0, node->id), position));
    }
    return TN_OK;
}

uint64_t recipe_hash(const recipe_nodes *listed)
{
    uint64_t hash = 0;
    for (size_t at = 0; at < listed->nodes.count; at++) {
        tn_node node = listed->nodes.items[at];
        hash = hash_word(hash, node_hash_without_inputs(node));
        for (uint32_t i = 0; i < node->input_count; i++)
            hash = hash_word(hash, node->inputs[i] ? *position_of(listed, node->inputs[i]) + 1 : 0);
    }
    return hash;
}

static tn_status copy_payload(arena *pool, tn_node node)
{
    if (node->kind == NODE_CONSTANT) {
        const size_t bytes = (size_t)tn_shape_elements(node->shape) * tn_type_size(node->type);
        TRY_ALLOC(node->as.data = arena_copy(pool, node->as.data, bytes));
    } else if (node->kind == NODE_SLICE) {
        TRY_ALLOC(node->as.slice = arena_copy(pool, node->as.slice, sizeof *node->as.slice));
    } else if (node->kind == NODE_OP) {
        TN_TRY(attributes_keep(pool, &node->as.op->attributes));
    }
    return TN_OK;
}

tn_status recipe_copy(tn_graph *graph, const recipe_nodes *listed, tn_node *result)
{
    const size_t first = graph->nodes.count;
    for (size_t at = 0; at < listed->nodes.count; at++) {
        const struct tn_graph_node *original = listed->nodes.items[at];
        struct tn_graph_node model = *original;
        model.name = "derived weight";
        model.label = NULL;
        TRY_ALLOC(model.inputs = ARENA_NEW(&graph->pool, tn_node, model.input_count));
        for (uint32_t i = 0; i < model.input_count; i++)
            if (original->inputs[i])
                model.inputs[i] =
                    graph->nodes.items[first + *position_of(listed, original->inputs[i])];
        TN_TRY(append_node(graph, &model, result));
        TN_TRY(copy_payload(&graph->pool, *result));
    }
    return TN_OK;
}
