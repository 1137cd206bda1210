/* A compilation: its options, and the passes in their order. */
#include "compile/compile.h"

#include "compile/passes.h"
#include "device/derived.h"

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
    TN_TRY(inline_maps(self, INLINE_INTO_MAPS));
    TN_TRY(order_for_fusion(self, true));
    TN_TRY(inline_maps(self, INLINE_KEPT));
    TN_TRY(order_for_fusion(self, false));
    TN_TRY(inline_maps(self, INLINE_JOINS));
    TN_TRY(rematerialize(self));
    TN_TRY(order_for_fusion(self, true));
    TN_TRY(merge_into_producers(self));
    TN_TRY(inline_maps(self, INLINE_REST));
    TN_TRY(order_for_fusion(self, false));
    return merge_small_maps(self);
}

tn_status compile_program(compiler *self)
{
    TN_TRY(place(self));
    if (!(self->flags & TN_PLAN_NO_FUSION))
        TN_TRY(fuse(self));
    TN_TRY(schedule(self));
    find_packable_weights(self);
    return self->flags & TN_PLAN_NO_REUSE ? TN_OK : compute_in_place(self);
}

static tn_status read_options(compiler *self, const tn_plan_options *options)
{
    if (!options)
        return TN_OK;
    REQUIRE(TN_HAS(options, precision), "the size of the tn_plan_options is not set");
    REQUIRE(!(options->flags & ~(TN_PLAN_NO_FUSION | TN_PLAN_NO_REUSE | TN_PLAN_CHECK_FINITE |
                                 TN_PLAN_VARYING_SIZES | TN_PLAN_PREFER_HOST)),
            "unknown flags %#x in the tn_plan_options", options->flags);
    REQUIRE(tn_precision_name(options->precision), "%d is no precision", options->precision);
    self->flags = options->flags;
    self->precision = options->precision;
    return TN_OK;
}

tn_status compiler_new(const tn_graph *graph, const tn_plan_options *options, bool as_spelled,
                       compiler **result)
{
    compiler *self = *result = calloc(1, sizeof *self);
    TRY_ALLOC(self);
    self->graph.set = graph->set;
    self->graph.derives = graph->derives;
    self->has_autocast = graph->has_autocast;
    self->context = parameters_context(graph->set);
    TN_TRY(read_options(self, options));
    TN_TRY(simplify(self, graph, as_spelled));
    find_recipes(self);
    return TN_OK;
}

void compiler_free(compiler *self)
{
    if (!self)
        return;
    parameters_lock(self->graph.set);
    for (size_t i = 0; i < self->held.count; i++)
        derived_release(self->held.items[i]);
    parameters_unlock(self->graph.set);
    arena_free(&self->program.pool);
    arena_free(&self->graph.pool);
    arena_free(&self->kept);
    free(self);
}
