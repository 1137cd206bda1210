/* A graph's life, and its named ends: inputs, parameters, outputs and assignments. */
#include "device/parameters.h"
#include "graph/build.h"

#include <stdlib.h>
#include <string.h>

tn_graph *tn_graph_new(tn_parameters *set)
{
    tn_graph *graph = calloc(1, sizeof *graph);
    if (!graph)
        return NULL;
    graph->set = set;
    if (!set)
        tn_graph_fail(graph, TN_BAD_ARGUMENT, "the graph's parameter set is NULL");
    return graph;
}

void tn_graph_free(tn_graph *graph)
{
    if (!graph || graph == graph_or_missing(NULL))
        return;
    for (size_t i = 0; i < graph->periodic.count; i++)
        tn_graph_free(graph->periodic.items[i].graph);
    arena_free(&graph->pool);
    free(graph);
}

tn_status graph_add_periodic(tn_graph *graph, const char *counter, int32_t period, tn_graph **inner)
{
    for (size_t i = 0; i < graph->periodic.count; i++)
        REQUIRE(strcmp(graph->periodic.items[i].counter, counter) != 0,
                "\"%.200s\" is assigned twice", counter);
    TN_TRY(tn_parameters_add(graph->set, counter, TN_ROLE_STATE, TN_I32, TN_SCALAR, &(int32_t){0}));
    periodic_graph added = {NULL, parameter_describe(parameters_find(graph->set, counter)).name,
                            period};
    TRY_ALLOC(LIST_PUSH(&graph->pool, graph->periodic, added));
    TRY_ALLOC(*inner = tn_graph_new(graph->set));
    graph->periodic.items[graph->periodic.count - 1].graph = *inner;
    (*inner)->has_autocast = graph->has_autocast;
    return TN_OK;
}

tn_parameters *tn_graph_parameters(const tn_graph *graph)
{
    return graph ? graph->set : NULL;
}

tn_graph *tn_node_graph(tn_node node)
{
    return node ? node->graph : NULL;
}

tn_type tn_node_type(tn_node node)
{
    return node ? node->type : TN_F32;
}

tn_shape tn_node_shape(tn_node node)
{
    return node ? node->shape : TN_SCALAR;
}

const char *tn_node_label(tn_node node)
{
    return node ? node->label : NULL;
}

static bool is_same_text(const void *text, const void *other)
{
    return strcmp(text, other) == 0;
}

/* Replaces `name` by the graph's copy, unless it is taken. */
static tn_status claim_name(tn_graph *graph, table *names, const char **name)
{
    REQUIRE(*name && **name, "it needs a name");
    uint64_t hash = hash_text(*name);
    REQUIRE(!table_find(names, hash, is_same_text, *name), "the name \"%.200s\" is used twice",
            *name);
    char *copy = arena_text(&graph->pool, *name);
    TRY_ALLOC(copy && table_add(&graph->pool, names, hash, copy));
    *name = copy;
    return TN_OK;
}

tn_node tn_input(tn_graph *graph, const char *name, tn_type type, tn_shape shape)
{
    BEGIN_SOURCE(graph, "input");
    OP_TRY(claim_name(graph, &graph->inputs_by_name, &name));
    graph->context.label = name;
    return node_add(graph, (struct tn_graph_node){.kind = NODE_INPUT, .type = type, .shape = shape},
                    NULL, 0);
}

static tn_node node_of(const tn_graph *graph, const parameter *tensor)
{
    return table_find(&graph->parameter_nodes, hash_word(0, (uintptr_t)tensor), NULL, NULL);
}

bool graph_reads(const tn_graph *graph, const char *name)
{
    return node_of(graph, parameters_find(graph->set, name));
}

tn_node graph_parameter(tn_graph *graph, parameter *tensor)
{
    BEGIN_SOURCE(graph, "parameter");
    tn_node node = node_of(graph, tensor);
    if (node)
        return node;
    tn_parameter_info info = parameter_describe(tensor);
    struct tn_graph_node draft = {
        .kind = NODE_PARAMETER, .type = info.type, .shape = info.shape, .label = info.name};
    draft.as.parameter = tensor;
    node = node_add(graph, draft, NULL, 0);
    if (!graph_failed(graph) &&
        !table_add(&graph->pool, &graph->parameter_nodes, hash_word(0, (uintptr_t)tensor), node))
        return graph_keep(graph, out_of_memory());
    return node;
}

tn_node tn_parameter(tn_graph *graph, const char *name)
{
    BEGIN_SOURCE(graph, "parameter");
    OP_REQUIRE(name, "it needs a name");
    parameter *tensor = parameters_find(graph->set, name);
    OP_TRY(tensor ? TN_OK : TN_NOT_FOUND);
    return graph_parameter(graph, tensor);
}

tn_node graph_tensor(tn_graph *graph, const char *name, tn_role role, tn_type type, tn_shape shape,
                     const void *data)
{
    BEGIN_SOURCE(graph, "parameter");
    OP_TRY(tn_parameters_add(graph->set, name, role, type, shape, data));
    return tn_parameter(graph, name);
}

static tn_status add_output(tn_graph *graph, tn_node node, const char *name)
{
    TN_TRY(claim_name(graph, &graph->outputs_by_name, &name));
    TRY_ALLOC(LIST_PUSH(&graph->pool, graph->outputs, ((graph_output){name, node})));
    return TN_OK;
}

void tn_output(tn_node node, const char *name)
{
    OPEN_SCOPE(NULL, "output", &node, 1, ALL_REQUIRED);
    if (!graph_failed(scope.graph))
        graph_keep(scope.graph, add_output(scope.graph, node, name));
}

static graph_assignment *find_assignment(tn_node target)
{
    tn_graph *graph = target->graph;
    const size_t *place = table_find(&graph->assignment_places, target->id, NULL, NULL);
    return place && !graph_failed(graph) ? &graph->assignments.items[*place] : NULL;
}

static tn_status add_assignment(tn_graph *graph, tn_node target, tn_node value, bool replaces)
{
    REQUIRE(target->kind == NODE_PARAMETER, "only a parameter can be assigned");
    value = convert_float(value, target->type);
    TN_TRY(check_types(ALL_TYPES, NODES(target, value)));
    TN_TRY(check_shape_of("the value", value, target->shape));
    graph_assignment *earlier = find_assignment(target);
    if (earlier) {
        REQUIRE(replaces, "\"%.200s\" is assigned twice", target->label);
        earlier->value = value;
        return TN_OK;
    }
    size_t *place = arena_copy(&graph->pool, &graph->assignments.count, sizeof *place);
    TRY_ALLOC(place &&
              LIST_PUSH(&graph->pool, graph->assignments, ((graph_assignment){target, value})) &&
              table_add(&graph->pool, &graph->assignment_places, target->id, place));
    return TN_OK;
}

static void assign(tn_node target, tn_node value, bool replaces)
{
    OPEN_SCOPE(NULL, "assign", NODES(target, value), ALL_REQUIRED);
    if (!graph_failed(scope.graph))
        graph_keep(scope.graph, add_assignment(scope.graph, target, value, replaces));
}

void tn_assign(tn_node target, tn_node value)
{
    assign(target, value, false);
}

void assign_again(tn_node target, tn_node value)
{
    assign(target, value, true);
}

tn_node latest_value(tn_node target)
{
    const graph_assignment *assignment = find_assignment(target);
    return assignment ? assignment->value : target;
}
