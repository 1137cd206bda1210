/* Mixed precision: the casts that autocast puts before ops, and promotion between float types.
 *
 * Only an op that the application or a layer calls is given other types. The ops inside a composed
 * op, a gradient or an update have chosen theirs already.
 */
#include "graph/build.h"

void tn_graph_set_autocast(tn_graph *graph, tn_type type)
{
    OPEN_SCOPE(graph_or_missing(graph), "set_autocast", NULL, 0, 0);
    if (graph_failed(scope.graph))
        return;
    if (tn_type_widen(type) != TN_F32) {
        tn_graph_fail(graph, TN_BAD_ARGUMENT, "it takes bf16, f16, or f32 to turn it off");
        return;
    }
    graph->autocast = type;
    graph->has_autocast |= type != TN_F32;
    graph->has_f16_autocast |= type == TN_F16;
}

tn_type tn_graph_autocast(const tn_graph *graph)
{
    return graph ? graph->autocast : TN_F32;
}

static bool may_convert(tn_node x)
{
    return x && x->graph->has_autocast && tn_type_widen(x->type) == TN_F32;
}

tn_node convert_float(tn_node x, tn_type type)
{
    return may_convert(x) && tn_type_widen(type) == TN_F32 ? tn_cast(x, type) : x;
}

/* As in PyTorch, a scalar takes the type of the tensors beside it. */
static tn_type common_type(const tn_node *nodes, size_t count)
{
    bool has_tensor = false;
    for (size_t i = 0; i < count; i++)
        has_tensor |= nodes[i] && nodes[i]->shape.rank > 0;
    tn_node first = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!nodes[i] || (has_tensor && nodes[i]->shape.rank == 0))
            continue;
        first = first ? first : nodes[i];
        if (nodes[i]->type != first->type)
            return TN_F32;
    }
    return first ? first->type : TN_F32;
}

void promote(tn_node *a, tn_node *b)
{
    tn_type type = common_type(NODES(*a, *b));
    *a = convert_float(*a, type);
    *b = convert_float(*b, type);
}

const tn_node *promote_all(const tn_node *nodes, size_t count)
{
    if (count == 0 || !may_convert(nodes[0]))
        return nodes;
    tn_node *promoted = ARENA_NEW(&nodes[0]->graph->pool, tn_node, count);
    if (!promoted) {
        graph_keep(nodes[0]->graph, out_of_memory());
        return nodes;
    }
    tn_type type = common_type(nodes, count);
    for (size_t i = 0; i < count; i++)
        promoted[i] = convert_float(nodes[i], type);
    return promoted;
}

void autocast_operands(const op_scope *scope, tn_node *a, tn_node *b, tn_node *c)
{
    tn_type type = scope->graph->autocast;
    if (type == TN_F32 || scope->outer.node_name)
        type = common_type(NODES(*a, *b, c ? *c : NULL));
    *a = convert_float(*a, type);
    *b = convert_float(*b, type);
    if (c)
        *c = convert_float(*c, type);
}

tn_node autocast_widen(tn_node x)
{
    bool applies = x && x->graph->autocast != TN_F32 && !x->graph->context.node_name;
    return applies ? convert_float(x, TN_F32) : x;
}

tn_type weight_type_for(tn_node x)
{
    return may_convert(x) ? TN_F32 : x->type;
}

tn_node add_bias(tn_node y, tn_node bias)
{
    return convert_float(tn_add(y, bias), y->type);
}
