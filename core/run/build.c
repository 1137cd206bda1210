/* tn_compile: from a graph to a plan, and again whenever a device refuses a step while preparing.
 */
#include "compile/compile.h"
#include "compile/translate.h"
#include "run/plan.h"

/* Leaves *result NULL if a device refused while preparing, which the next attempt will avoid. */
static tn_status attempt(compiler *source, plan_home home, tn_plan **result)
{
    TN_TRY(compile_program(source));
    tn_plan *plan = NULL;
    tn_status status = plan_prepare(source, &plan);
    if (status == TN_OK) {
        plan->home = home;
        status = allocate(source, home.shares);
    }
    if (status == TN_OK)
        status = plan_bind(plan, source);
    if (status != TN_OK) {
        tn_plan_free(plan);
        return ignore_refusal(status);
    }
    plan->from_compiler = source->kept;
    source->kept = (arena){0};
    *result = plan;
    return TN_OK;
}

static tn_status make_plan(const tn_graph *graph, const tn_plan_options *options, bool as_spelled,
                           plan_home home, tn_plan **plan)
{
    compiler *source;
    tn_status status = compiler_new(graph, options, as_spelled, &source);
    while (status == TN_OK && !*plan)
        status = attempt(source, home, plan);
    compiler_free(source);
    return status;
}

tn_status plan_compile(const tn_graph *graph, const tn_plan_options *options, plan_home home,
                       tn_plan **plan)
{
    REQUIRE(plan, "tn_compile needs a place for the plan");
    *plan = NULL;
    TN_TRY(tn_graph_status(graph));
    REQUIRE(graph->open_stretches.count == 0, "a tn_recompute_begin has no tn_recompute_end");
    USE_DEFAULT_FLOAT_MODE();
    tn_status status = make_plan(graph, options, false, home, plan);
    /* A strict list may have the ops that the application wrote, but not those put in their place.
     */
    if (status == TN_UNSUPPORTED && graph->has_recognized)
        status = make_plan(graph, options, true, home, plan);
    if (status == TN_OK && (status = plan_add_inner(*plan, graph, options)) != TN_OK) {
        tn_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}

tn_status tn_compile(const tn_graph *graph, const tn_plan_options *options, tn_plan **plan)
{
    return plan_compile(graph, options, (plan_home){0}, plan);
}
