/* Computing the derived weights that a plan reads, with a plan of their own. That is compiled only
 * when one is stale, and kept only once they have gone stale between two runs. */
#include "compile/recipe.h"
#include "device/derived.h"
#include "graph/build.h"
#include "run/plan.h"

tn_status plan_list_derived(tn_plan *plan)
{
    table listed = {0};
    for (size_t i = 0; i < plan->parameters.count; i++) {
        const pinned_parameter *pinned = plan->parameters.items[i];
        parameter *derived = derived_to_compute(pinned->tensor);
        uint64_t hash = hash_word(0, (uintptr_t)derived);
        if (derived && pinned->read && !table_find(&listed, hash, NULL, NULL))
            TRY_ALLOC(table_add(&plan->pool, &listed, hash, derived) &&
                      LIST_PUSH(&plan->pool, plan->derived, derived));
    }
    return TN_OK;
}

static tn_node node_of(tn_graph *graph, parameter *tensor)
{
    tn_parameter_info info = parameter_describe(tensor);
    struct tn_graph_node source = {.kind = NODE_PARAMETER,
                                   .type = info.type,
                                   .shape = info.shape,
                                   .name = "parameter",
                                   .label = info.name};
    source.as.parameter = tensor;
    return node_add(graph, source, NULL, 0);
}

static tn_status assign_derived(tn_graph *graph, parameter *derived)
{
    tn_node target = node_of(graph, derived), value = (tn_node)derived_recipe(derived);
    if (value) {
        recipe_nodes listed;
        TN_TRY(recipe_list(&graph->pool, value, &listed));
        TN_TRY(recipe_copy(graph, &listed, &value));
    } else {
        value = tn_cast(node_of(graph, derived_source(derived)), target->type);
    }
    tn_assign(target, value);
    return tn_graph_status(graph);
}

static bool any_is_stale(tn_parameters *set, parameter *const *derived, size_t count)
{
    bool found = false;
    parameters_lock(set);
    for (size_t i = 0; i < count && !found; i++)
        found = derived_is_stale(derived[i]);
    parameters_unlock(set);
    return found;
}

/* A plan that lasts makes them all. Leaves *deriving NULL if there is nothing to make. */
static tn_status compile_deriving(const tn_plan *plan, bool lasts, tn_plan **deriving)
{
    tn_graph graph = {.set = plan->set, .derives = true};
    tn_status status = TN_OK;
    for (size_t i = 0; i < plan->derived.count && status == TN_OK; i++)
        if (lasts || any_is_stale(plan->set, &plan->derived.items[i], 1))
            status = assign_derived(&graph, plan->derived.items[i]);
    if (status == TN_OK && graph.assignments.count > 0)
        status = tn_compile(&graph, NULL, deriving);
    arena_free(&graph.pool);
    return status;
}

tn_status plan_derive(tn_plan *plan)
{
    if (!plan->derived.count || !any_is_stale(plan->set, plan->derived.items, plan->derived.count))
        return TN_OK;
    const bool lasts = plan->deriving || plan->has_run;
    if (!plan->deriving)
        TN_TRY(compile_deriving(plan, lasts, &plan->deriving));
    if (!plan->deriving)
        return TN_OK;
    plan->devices_used |= plan->deriving->devices_used;
    tn_status status = plan_run_deriving(plan->deriving);
    if (!lasts) {
        tn_plan_free(plan->deriving);
        plan->deriving = NULL;
    }
    return status;
}
