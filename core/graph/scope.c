/* The op under way, and the first mistake, which is kept with that op's name, label and shapes. */
#include "graph/build.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { OPERANDS_SHOWN = 5 };

tn_graph *graph_or_missing(tn_graph *graph)
{
    static tn_graph missing = {
        .error = {TN_OUT_OF_MEMORY, "the graph is NULL, as it is when memory has run out"},
        .placeholder = {.graph = &missing, .kind = NODE_FILL, .name = "placeholder"},
    };
    return graph ? graph : &missing;
}

static tn_status check_operands(tn_graph *graph, const tn_node *operands, size_t count,
                                size_t required)
{
    REQUIRE(operands || !count, "the list of operands is NULL");
    for (size_t i = 0; i < count; i++) {
        REQUIRE(operands[i] || i >= required, "operand %zu is NULL", i);
        REQUIRE(!operands[i] || operands[i]->graph != graph_or_missing(NULL),
                "operand %zu was made from NULL or from an empty list", i);
        REQUIRE(!operands[i] || operands[i]->graph == graph, "operand %zu is of another graph", i);
    }
    return TN_OK;
}

op_scope scope_open(tn_graph *graph, const char *name, const tn_node *operands, size_t count,
                    size_t required)
{
    /* A placeholder made without any graph says least, so a real graph is preferred to its. */
    tn_graph *missing = graph_or_missing(NULL);
    for (size_t i = 0; operands && i < count && (!graph || graph == missing); i++)
        graph = operands[i] ? operands[i]->graph : NULL;
    graph = graph_or_missing(graph);
    op_scope scope = {graph, graph->context};
    if (graph_failed(graph))
        return scope;
    graph_context *context = &graph->context;
    if (!context->node_name) {
        context->node_name = name;
        context->first_node = (uint32_t)graph->nodes.count;
    }
    if (!context->call) {
        context->call = name;
        context->operands = operands;
        context->operand_count = operands ? count : 0;
    }
    graph_keep(graph, check_operands(graph, operands, count, required));
    return scope;
}

void scope_close(op_scope *scope)
{
    if (!graph_failed(scope->graph))
        scope->graph->context = scope->outer;
}

void scope_label(op_scope *scope, const char *label)
{
    if (graph_failed(scope->graph) || scope->outer.node_name)
        return;
    scope->graph->context.label = label;
    scope->graph->context.node_name = NULL;
}

static void append_label(const char *label)
{
    if (label)
        tn_fail(TN_OK, "%s \"%.100s\"", tn_last_error(), label);
}

/* Turns the thread's reason into: add "l1" of f32[2, 3] "x", f32[4]: the reason. */
static void describe_context(const graph_context *context)
{
    char reason[REASON_BYTES];
    snprintf(reason, sizeof reason, "%s", tn_last_error());
    tn_fail(TN_OK, "%s", context->call);
    append_label(context->label);
    size_t shown = 0;
    for (size_t i = 0; i < context->operand_count && shown < OPERANDS_SHOWN; i++) {
        tn_node operand = context->operands[i];
        if (!operand)
            continue;
        tn_fail(TN_OK, "%s%s %s%s", tn_last_error(), shown++ ? "," : " of",
                tn_type_name(operand->type), SHAPE_TEXT(operand->shape));
        append_label(operand->label);
    }
    tn_fail(TN_OK, "%s: %s", tn_last_error(), reason);
}

tn_node graph_keep(tn_graph *graph, tn_status status)
{
    if (status != TN_OK && !graph_failed(graph)) {
        if (graph->context.call)
            describe_context(&graph->context);
        else if (graph->context.names)
            tn_fail(status, "in \"%.100s\": %s", graph->context.names->path, tn_last_error());
        keep_error(&graph->error, status);
        graph->context = (graph_context){0};
        graph->placeholder =
            (struct tn_graph_node){.graph = graph, .kind = NODE_FILL, .name = "placeholder"};
    }
    return &graph->placeholder;
}

tn_node tn_graph_fail(tn_graph *graph, tn_status status, const char *format, ...)
{
    char reason[REASON_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    tn_fail(status, "%s", reason);
    return graph_keep(graph_or_missing(graph), status == TN_OK ? TN_BAD_ARGUMENT : status);
}

tn_status tn_graph_status(const tn_graph *graph)
{
    const kept_error *error = graph ? &graph->error : &graph_or_missing(NULL)->error;
    return error->status == TN_OK ? TN_OK : FAIL(error->status, "%s", error->reason);
}

const char *graph_format(tn_graph *graph, const char *format, ...)
{
    if (graph_failed(graph))
        return "";
    va_list arguments;
    va_start(arguments, format);
    char *text = arena_format_list(&graph->pool, format, arguments);
    va_end(arguments);
    if (!text)
        graph_keep(graph, out_of_memory());
    return text ? text : "";
}
