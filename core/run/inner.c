/* The plans inside a plan that a graph defers to every so many runs. */
#include "run/plan.h"

static void count_resources(tn_plan *plan, const tn_plan *inner)
{
    plan->info.memory += inner->info.memory;
    plan->devices_used |= inner->devices_used;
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
    TN_TRY(plan_list_derived(plan));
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
