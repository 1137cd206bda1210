/* Plans normalisation and its gradient. Both find two statistics for each kept position and then
 * apply them to every element, in the dispatches that norm.kernel describes. */
#include "planners.h"
#include "sweep.h"

enum { MEASURES = 1, MERGES = 2, APPLIES = 4 };

/* Short parts give an applying dispatch many groups, so that all end at about the same time. */
enum { APPLYING_STEPS = 4 };

/* Two statistics, either of which may be NULL. */
typedef struct statistics {
    const tn_operand *operands[2];
    gpu_view views[2];
} statistics;

typedef struct normalising {
    gpu_builder *builder;
    const gpu_target *target;
    const tn_op *op;
    gpu_sweep whole; /* over x */
} normalising;

static void bind_elements(const normalising *plan, const gpu_sweep *sweep, int stages)
{
    gpu_builder *builder = plan->builder;
    const tn_op *op = plan->op;
    gpu_reader(builder, "x", op->inputs[0], &sweep->view);
    if (op->kind == TN_OP_NORM_BACKPROP) {
        gpu_reader(builder, "dy", op->inputs[1], &sweep->view);
        if (op->method != TN_METHOD_RMS)
            gpu_reader(builder, "mean", op->inputs[2], &sweep->kept_view);
        gpu_reader(builder, "variance", op->inputs[3], &sweep->kept_view);
    }
    if (stages & APPLIES)
        gpu_writer(builder, "y", op->outputs[0], &sweep->view);
}

static tn_status dispatch(const normalising *plan, const gpu_sweep *sweep, int stages,
                          const statistics *read, const statistics *written)
{
    static const char *const sources[] = {"first", "second"};
    static const char *const results[] = {"first_result", "second_result"};
    static const char *const switches[] = {"STORES_FIRST", "STORES_SECOND"};
    gpu_builder *builder = plan->builder;
    bool is_gradient = plan->op->kind == TN_OP_NORM_BACKPROP;
    gpu_sweep_begin(builder, plan->target, is_gradient ? "norm_backprop" : "norm", sweep, 2);
    gpu_define(builder, "MEASURES", (stages & MEASURES) != 0);
    gpu_define(builder, "MERGES", (stages & MERGES) != 0);
    gpu_define(builder, "APPLIES", (stages & APPLIES) != 0);
    gpu_define(builder, "CENTRES", plan->op->method != TN_METHOD_RMS);
    gpu_define_size(builder, "POPULATION", plan->whole.reduced);
    gpu_define_size(builder, "MEASURED_PART", gpu_sweep_part_length(&plan->whole));
    gpu_define_float(builder, "EPSILON", plan->op->epsilon);
    if (stages != MERGES)
        bind_elements(plan, sweep, stages);
    for (size_t i = 0; i < 2; i++) {
        bool stores = written && written->operands[i];
        gpu_define(builder, switches[i], stores);
        if (stores)
            gpu_writer(builder, results[i], written->operands[i], &written->views[i]);
        if (read)
            gpu_reader(builder, sources[i], read->operands[i],
                       stages == MERGES ? &sweep->view : &read->views[i]);
    }
    gpu_include(builder, is_gradient ? "norm_backprop.kernel" : "norm.kernel");
    return gpu_end(builder);
}

/* Puts the statistics that have no operand yet into scratch memory. */
static void complete(const normalising *plan, statistics *both, int64_t parts)
{
    for (size_t i = 0; i < 2; i++) {
        if (both->operands[i])
            continue;
        both->operands[i] =
            gpu_sweep_partials(plan->builder, &plan->whole, plan->whole.type, parts);
        both->views[i] = gpu_partials_view();
    }
}

tn_status gpu_plan_norm(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    normalising plan = {builder, target, op, gpu_sweep_over(op, op->inputs[0], op->axes, false)};
    gpu_sweep_divide(&plan.whole, target, true);
    bool applies = op->outputs[0] != NULL;
    statistics results = {{op->outputs[1], op->outputs[2]},
                          {plan.whole.kept_view, plan.whole.kept_view}};
    if (plan.whole.parts == 1)
        return dispatch(&plan, &plan.whole, MEASURES | (applies ? APPLIES : 0), NULL, &results);

    statistics partials = {0};
    complete(&plan, &partials, plan.whole.parts);
    GPU_TRY(dispatch(&plan, &plan.whole, MEASURES, NULL, &partials));
    if (applies)
        complete(&plan, &results, 1);
    gpu_sweep merging = gpu_sweep_merging(&plan.whole, target, op, partials.operands[0]);
    GPU_TRY(dispatch(&plan, &merging, MERGES, &partials, &results));
    if (!applies)
        return TN_OK;
    gpu_sweep applying = plan.whole;
    gpu_sweep_set_steps(&applying, APPLYING_STEPS);
    return dispatch(&plan, &applying, APPLIES, &results, NULL);
}
