/* The application's names for nodes: labels, and the nested scopes that go before them. */
#include "graph/build.h"

#include <stdarg.h>

static const char *scope_path(const tn_graph *graph)
{
    return graph->context.names ? graph->context.names->path : NULL;
}

const char *scoped_name(tn_graph *graph, const char *name)
{
    const char *path = scope_path(graph);
    if (path || graph_failed(graph))
        return graph_format(graph, "%s.%s", path ? path : "", name);
    const char *copy = arena_text(&graph->pool, name);
    if (!copy)
        graph_keep(graph, out_of_memory());
    return copy ? copy : "";
}

static tn_status push_scope(tn_graph *graph, const char *format, va_list arguments)
{
    const char *name = format ? arena_format_list(&graph->pool, format, arguments) : "";
    name_scope *names = ARENA_NEW(&graph->pool, name_scope, 1);
    TRY_ALLOC(name && names);
    REQUIRE(*name, "a scope needs a name");
    graph_context *context = &graph->context;
    *names = (name_scope){scoped_name(graph, name), context->label, context->names};
    context->names = names;
    context->label = names->path;
    return TN_OK;
}

void tn_graph_push_scope(tn_graph *graph, const char *format, ...)
{
    if (!graph || graph_failed(graph))
        return;
    va_list arguments;
    va_start(arguments, format);
    graph_keep(graph, push_scope(graph, format, arguments));
    va_end(arguments);
}

void tn_graph_pop_scope(tn_graph *graph)
{
    if (!graph || graph_failed(graph))
        return;
    const name_scope *names = graph->context.names;
    if (!names) {
        tn_graph_fail(graph, TN_BAD_ARGUMENT, "more scopes are popped than were pushed");
        return;
    }
    graph->context.label = names->outer_label;
    graph->context.names = names->outer;
}

void tn_graph_set_label(tn_graph *graph, const char *label)
{
    if (graph && !graph_failed(graph))
        graph->context.label = label ? scoped_name(graph, label) : scope_path(graph);
}

static bool takes_labels(tn_node node)
{
    return node->kind != NODE_INPUT && node->kind != NODE_PARAMETER;
}

tn_node tn_label(tn_node node, const char *label)
{
    BEGIN_OP("label", node);
    OP_REQUIRE(label, "the label is NULL");
    if (!takes_labels(node))
        return node;
    node->label = scoped_name(scope.graph, label);
    /* These kinds do no work, and a plan's steps name the node that does. */
    tn_node inner = node;
    while (inner->kind == NODE_RESULT || inner->kind == NODE_IDENTITY ||
           inner->kind == NODE_RESHAPE) {
        inner = inner->inputs[0];
        if (inner->label)
            break;
        inner->label = node->label;
    }
    return node;
}
