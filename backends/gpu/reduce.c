/* Plans `reduce`: one sweep, and a second over its parts if it has several. */
#include "planners.h"
#include "sweep.h"

static void begin(gpu_builder *builder, const gpu_target *target, const gpu_sweep *sweep,
                  tn_method method, const tn_operand *x)
{
    gpu_sweep_begin(builder, target, sweep->along_rows ? "reduce_rows" : "reduce_columns", sweep,
                    1);
    gpu_define(builder, "IS_FLOAT", tn_type_is_float(x->type));
    gpu_define(builder, "IS_SUM", method == TN_METHOD_SUM);
    gpu_define(builder, "IS_PRODUCT", method == TN_METHOD_PRODUCT);
    gpu_define(builder, "IS_MAXIMUM", method == TN_METHOD_MAX || method == TN_METHOD_ARGMAX);
    gpu_define(builder, "FINDS_POSITION", sweep->finds_position);
    gpu_reader(builder, "x", x, &sweep->view);
}

/* `found` holds the position that each part of an earlier sweep found, or is NULL. */
static tn_status end(gpu_builder *builder, const gpu_sweep *sweep, const tn_operand *y,
                     const gpu_view *view, const tn_operand *found)
{
    gpu_writer(builder, "y", y, view);
    gpu_include(builder, "reduce.kernel");
    if (sweep->finds_position) {
        gpu_define_type(builder, "POSITION", y->type);
        gpu_define(builder, "MERGES_PARTS", found != NULL);
        if (found)
            gpu_reader(builder, "found", found, &sweep->view);
        gpu_include(builder, "extreme_position.kernel");
    }
    return gpu_end(builder);
}

tn_status gpu_reduce_sweep(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                           gpu_sweep sweep, tn_method method, const tn_operand *x,
                           const tn_operand *y)
{
    sweep.finds_position = method == TN_METHOD_ARGMIN || method == TN_METHOD_ARGMAX;
    gpu_sweep_divide(&sweep, target, true);
    begin(builder, target, &sweep, method, x);
    if (sweep.parts == 1)
        return end(builder, &sweep, y, &sweep.kept_view, NULL);

    gpu_view view = gpu_partials_view();
    const tn_operand *partials = gpu_sweep_partials(builder, &sweep, x->type, sweep.parts);
    const tn_operand *found = NULL;
    if (sweep.finds_position) {
        found = gpu_sweep_partials(builder, &sweep, TN_I32, sweep.parts);
        gpu_writer(builder, "extreme", partials, &view);
    }
    GPU_TRY(end(builder, &sweep, found ? found : partials, &view, NULL));

    gpu_sweep merging = gpu_sweep_merging(&sweep, target, op, partials);
    begin(builder, target, &merging, method, partials);
    return end(builder, &merging, y, &merging.kept_view, found);
}

tn_status gpu_plan_reduce(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *x = op->inputs[0];
    return gpu_reduce_sweep(builder, target, op, gpu_sweep_over(op, x, op->axes, false), op->method,
                            x, op->outputs[0]);
}
