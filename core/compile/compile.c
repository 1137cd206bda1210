/* tn_compile: the passes in order, and again whenever a device takes a step back while preparing.
 */
#include "compile/passes.h"
#include "compile/translate.h"
#include "run/plan.h"

#include <stdlib.h>

static tn_status place(compiler *self)
{
    bool changed = false;
    TN_TRY(lower(self));
    if (self->context->device_count > 1)
        TN_TRY(keep_cheap_nodes(self, &changed));
    return changed ? lower(self) : TN_OK;
}

static tn_status fuse(compiler *self)
{
    TN_TRY(order_for_fusion(self, true));
    TN_TRY(inline_maps(self, false));
    TN_TRY(order_for_fusion(self, true));
    TN_TRY(merge_into_producers(self));
    TN_TRY(inline_maps(self, true));
    TN_TRY(order_for_fusion(self, false));
    return merge_small_maps(self);
}

/* Leaves *plan NULL if a device refused while preparing, which the next attempt will avoid. */
static tn_status attempt(compiler *self, tn_plan **result)
{
    TN_TRY(place(self));
    if (!(self->flags & TN_PLAN_NO_FUSION))
        TN_TRY(fuse(self));
    TN_TRY(schedule(self));
    if (!(self->flags & TN_PLAN_NO_REUSE))
        TN_TRY(compute_in_place(self));

    tn_plan *plan = NULL;
    tn_status status = plan_prepare(self, &plan);
    if (status == TN_OK)
        status = allocate(self);
    if (status == TN_OK)
        status = plan_bind(plan, self);
    if (status == TN_OK)
        *result = plan;
    else
        tn_plan_free(plan);
    return ignore_refusal(status);
}

static tn_status read_options(compiler *self, const tn_plan_options *options)
{
    if (!options)
        return TN_OK;
    REQUIRE(TN_HAS(options, precision), "the size of the tn_plan_options is not set");
    REQUIRE(!(options->flags & ~(TN_PLAN_NO_FUSION | TN_PLAN_NO_REUSE)),
            "unknown flags %#x in the tn_plan_options", options->flags);
    REQUIRE(tn_precision_name(options->precision), "%d is no precision", options->precision);
    self->flags = options->flags;
    self->precision = options->precision;
    return TN_OK;
}

tn_status tn_compile(const tn_graph *graph, const tn_plan_options *options, tn_plan **plan)
{
    REQUIRE(plan, "tn_compile needs a place for the plan");
    *plan = NULL;
    TN_TRY(tn_graph_status(graph));
    USE_DEFAULT_FLOAT_MODE();
    compiler *self = calloc(1, sizeof *self);
    TRY_ALLOC(self);
    self->graph.set = graph->set;
    self->context = parameters_context(graph->set);
    tn_status status = read_options(self, options);
    if (status == TN_OK)
        status = simplify(self, graph);
    while (status == TN_OK && !*plan)
        status = attempt(self, plan);
    arena_free(&self->program.pool);
    arena_free(&self->graph.pool);
    free(self);
    return status;
}
