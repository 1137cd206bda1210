/* The plans inside a plan: one that makes its derived weights, and those that a graph defers to
 * every so many runs. */
#include "graph/build.h"
#include "run/plan.h"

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

/* A parameter is pinned once in each space, and assigned once. */
static tn_status assign_derived(tn_graph *graph, const tn_plan *plan)
{
    table assigned = {0};
    for (size_t i = 0; i < plan->parameters.count; i++) {
        const pinned_parameter *pinned = plan->parameters.items[i];
        parameter *source = parameter_source(pinned->tensor);
        uint64_t hash = hash_word(0, (uintptr_t)pinned->tensor);
        if (!source || !pinned->read || table_find(&assigned, hash, NULL, NULL))
            continue;
        TRY_ALLOC(table_add(&graph->pool, &assigned, hash, pinned->tensor));
        tn_node derived = node_of(graph, pinned->tensor);
        tn_assign(derived, tn_cast(node_of(graph, source), derived->type));
    }
    return tn_graph_status(graph);
}

static void count_resources(tn_plan *plan, const tn_plan *inner)
{
    plan->info.memory += inner->info.memory;
    plan->devices_used |= inner->devices_used;
}

static tn_status add_deriving(tn_plan *plan)
{
    tn_graph graph = {.set = plan->set, .derives = true};
    tn_status status = assign_derived(&graph, plan);
    if (status == TN_OK && graph.assignments.count > 0)
        status = tn_compile(&graph, NULL, &plan->deriving);
    arena_free(&graph.pool);
    if (plan->deriving)
        count_resources(plan, plan->deriving);
    return status;
}

/* Numbers the steps of a periodic plan on from those that its owner has so far. */
static void list_steps(tn_plan *plan, tn_plan *inner)
{
    tn_step_info last = {.size = sizeof last};
    uint64_t first = plan->info.steps;
    uint64_t first_level =
        first && tn_plan_step(plan, first - 1, &last) == TN_OK ? last.level + 1 : 0;
    for (task *each = inner->tasks; each < inner->tasks + inner->task_count; each++) {
        each->info.flags |= TN_STEP_PERIODIC;
        each->info.level += first_level;
        for (size_t i = 0; i < each->info.need_count; i++)
            ((uint32_t *)each->info.needs)[i] += (uint32_t)first;
    }
    inner->first_step = first;
    plan->info.steps += inner->info.steps;
    plan->info.fallback_ops += inner->info.fallback_ops;
}

tn_status plan_add_inner(tn_plan *plan, const tn_graph *graph, const tn_plan_options *options)
{
    TN_TRY(add_deriving(plan));
    TRY_ALLOC(plan->periodic.items = ARENA_NEW(&plan->pool, periodic_plan, graph->periodic.count));
    for (size_t i = 0; i < graph->periodic.count; i++) {
        const periodic_graph *from = &graph->periodic.items[i];
        periodic_plan *to = &plan->periodic.items[i];
        *to = (periodic_plan){.counter = from->counter, .period = from->period};
        plan_home inside = {plan->home.shares, .depth = plan->home.depth + 1};
        TN_TRY(plan_compile(from->graph, options, inside, &to->plan));
        plan->periodic.count++;
        list_steps(plan, to->plan);
        count_resources(plan, to->plan);
    }
    return TN_OK;
}

task *plan_task(tn_plan *plan, size_t index)
{
    tn_plan *owner = plan;
    for (size_t i = 0; index >= owner->task_count; i++) {
        if (i == plan->periodic.count)
            return NULL;
        index -= owner->task_count;
        owner = plan->periodic.items[i].plan;
    }
    return &owner->tasks[index];
}
