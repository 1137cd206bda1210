/* Compiles plans, and explains, traces and draws them, by the common flags. */
#include "cli.h"

#include <stdio.h>
#include <tenon/explain.h>

tn_plan_options plan_options(const invocation *call)
{
    return (tn_plan_options){.size = sizeof(tn_plan_options),
                             .flags = call->check_finite ? TN_PLAN_CHECK_FINITE : 0,
                             .precision = call->precision};
}

tn_status compile_plan(const invocation *call, const tn_graph *graph, tn_plan **plan)
{
    tn_plan_options options = plan_options(call);
    return tn_compile(graph, &options, plan);
}

static tn_status explain_as_json(tn_plan *plan, tn_explain_format format, const char *title,
                                 json_t **value)
{
    char *text;
    TN_TRY(tn_plan_explain(plan, format, title, &text));
    *value = allocated(json_loads(text, 0, NULL));
    free(text);
    return TN_OK;
}

static json_t *gathered(json_t **array)
{
    if (!*array)
        *array = allocated(json_array());
    return *array;
}

static tn_status add_explanation(invocation *call, tn_plan *plan, const char *title)
{
    char *text;
    TN_TRY(tn_plan_explain(plan, TN_EXPLAIN_TEXT, title, &text));
    fprintf(call->output_is_data ? stderr : stdout, "%s\n", text);
    free(text);
    if (!call->json)
        return TN_OK;
    json_t *explanation;
    TN_TRY(explain_as_json(plan, TN_EXPLAIN_JSON, title, &explanation));
    json_array_append_new(gathered(&call->plans), explanation);
    return TN_OK;
}

/* Each plan becomes a process of the one trace. */
static tn_status add_trace(invocation *call, tn_plan *plan, const char *title)
{
    json_t *trace, *event, *events = gathered(&call->trace_events);
    TN_TRY(explain_as_json(plan, TN_EXPLAIN_TRACE, title, &trace));
    json_t *previous = json_array_get(events, json_array_size(events) - 1);
    json_int_t process = json_integer_value(json_object_get(previous, "pid")) + 1;
    size_t index;
    json_array_foreach (json_object_get(trace, "traceEvents"), index, event) {
        json_object_set_new(event, "pid", json_integer(process));
        json_array_append(events, event);
    }
    json_object_set(trace, "traceEvents", events);
    char *text = allocated(json_dumps(trace, JSON_COMPACT | JSON_REAL_PRECISION(9)));
    json_decref(trace);
    tn_status status = write_text_file(call->trace, text);
    free(text);
    return status;
}

/* A Graphviz file may hold one graph after another. */
static tn_status add_drawing(invocation *call, tn_plan *plan, const char *title)
{
    char *drawing;
    TN_TRY(tn_plan_explain(plan, TN_EXPLAIN_GRAPHVIZ, title, &drawing));
    char *all = format_text("%s%s", call->drawings ? call->drawings : "", drawing);
    free(drawing);
    free(call->drawings);
    call->drawings = all;
    return write_text_file(call->graphviz, all);
}

static bool is_explained(const invocation *call)
{
    return call->explain || call->trace || call->graphviz;
}

static tn_status report_plan(invocation *call, tn_plan *plan, const char *title)
{
    if (call->explain)
        TN_TRY(add_explanation(call, plan, title));
    if (call->trace)
        TN_TRY(add_trace(call, plan, title));
    return call->graphviz ? add_drawing(call, plan, title) : TN_OK;
}

tn_status run_explained(invocation *call, tn_plan *plan, const char *title)
{
    if (!is_explained(call))
        return tn_plan_run(plan);
    TN_TRY(tn_plan_profile(plan));
    return report_plan(call, plan, title);
}

tn_status explain_session(invocation *call, tn_session *session, const char *title)
{
    if (!is_explained(call))
        return TN_OK;
    TN_TRY(tn_session_profile(session));
    tn_plan *plan;
    bool has_stages = tn_session_plan(session, 1, &plan) == TN_OK;
    tn_status status = TN_OK;
    for (size_t i = 0; status == TN_OK && tn_session_plan(session, i, &plan) == TN_OK; i++) {
        char *numbered = format_text("%s, stage %zu", title, i + 1);
        status = report_plan(call, plan, has_stages ? numbered : title);
        free(numbered);
    }
    return status;
}

tn_status explain_decoder(invocation *call, tn_decoder *decoder, const char *title)
{
    if (!is_explained(call))
        return TN_OK;
    tn_plan *plan;
    TN_TRY(tn_decoder_profile(decoder));
    TN_TRY(tn_decoder_plan(decoder, &plan));
    return report_plan(call, plan, title);
}

tn_plan_info session_totals(tn_session *session)
{
    tn_plan_info totals = {.size = sizeof totals}, each = totals;
    tn_plan *plan;
    for (size_t i = 0; tn_session_plan(session, i, &plan) == TN_OK; i++) {
        tn_plan_get_info(plan, &each);
        totals.precision = each.precision;
        totals.kernels += each.kernels;
        totals.fallback_ops += each.fallback_ops;
    }
    return totals;
}
