/* Plans softmax and the cross-entropy ops. */
#include "dialect.h"
#include "lanes.h"
#include "planners.h"
#include "sweep.h"

/* A thread can keep REGISTER_STEPS vectors of four values in registers, or fewer in a team of more
 * than LARGE_TEAM threads, which share one register file. It goes over its row up to PASSES times.
 */
enum { REGISTER_STEPS = 20, LARGE_TEAM_REGISTER_STEPS = 12, LARGE_TEAM = 512, PASSES = 4 };

static tn_status check_maths(const gpu_target *target, const tn_operand *operand)
{
    if (operand->type == TN_F64 && (gpu_lacks_f64_function(target, TN_CODE_EXP) ||
                                    gpu_lacks_f64_function(target, TN_CODE_LOG)))
        return gpu_host->fail(TN_UNSUPPORTED, "%s has no exp or log for f64",
                              target->dialect->api_name);
    return TN_OK;
}

/* `targets`, `scale`, `loss` and `y` may each be NULL. */
static tn_status plan_rows(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                           const tn_operand *targets, const tn_operand *scale,
                           const tn_operand *loss, const tn_operand *y)
{
    const tn_operand *x = op->inputs[0];
    GPU_TRY(check_maths(target, x));
    gpu_sweep sweep = gpu_sweep_over(op, x, 1u << 1, true);
    gpu_sweep_divide(&sweep, target, false);
    if (sweep.steps > REGISTER_STEPS)
        gpu_sweep_set_team(&sweep, target,
                           gpu_power_of_two(gpu_divide_up(sweep.reduced, 4 * REGISTER_STEPS)));
    bool in_registers = sweep.steps * (x->type == TN_F64 ? 2 : 1) <=
                        (sweep.team > LARGE_TEAM ? LARGE_TEAM_REGISTER_STEPS : REGISTER_STEPS);
    bool has_labels = targets && !tn_type_is_float(targets->type);

    gpu_sweep_begin(builder, target, in_registers ? "softmax_in_registers" : "softmax", &sweep,
                    PASSES);
    gpu_define(builder, "HELD", in_registers);
    gpu_define(builder, "HAS_LABELS", has_labels);
    gpu_define(builder, "HAS_TARGETS", targets && !has_labels);
    gpu_define(builder, "HAS_SCALE", scale != NULL);
    gpu_define(builder, "HAS_LOSS", loss != NULL);
    gpu_define(builder, "HAS_Y", y != NULL);
    gpu_reader(builder, "x", x, &sweep.view);
    if (has_labels) {
        gpu_define_type(builder, "INDEX", targets->type);
        gpu_checks_indices(builder);
    }
    if (targets)
        gpu_reader(builder, "t", targets, has_labels ? &sweep.kept_view : &sweep.view);
    if (scale)
        gpu_reader(builder, "scale", scale, &sweep.kept_view);
    if (loss)
        gpu_writer(builder, "loss", loss, &sweep.kept_view);
    if (y)
        gpu_writer(builder, "y", y, &sweep.view);
    gpu_include(builder, "softmax.kernel");
    return gpu_end(builder);
}

tn_status gpu_plan_softmax(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    return plan_rows(builder, target, op, NULL, NULL, NULL, op->outputs[0]);
}

tn_status gpu_plan_softmax_crossentropy(gpu_builder *builder, const gpu_target *target,
                                        const tn_op *op)
{
    return plan_rows(builder, target, op, op->inputs[1], op->inputs[2], op->outputs[0],
                     op->outputs[1]);
}

tn_status gpu_plan_crossentropy(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *y = op->outputs[0];
    bool is_gradient = op->kind == TN_OP_BACKPROP_SOFTMAX_CROSSENTROPY;
    if (!is_gradient)
        GPU_TRY(check_maths(target, y));
    gpu_view view = gpu_view_of_axes(1, 0);
    gpu_begin_lanes(builder, target, is_gradient ? "crossentropy_backprop" : "crossentropy",
                    y->type, y->shape[0], gpu_lanes_for(y->shape[0]));
    gpu_define(builder, "IS_GRADIENT", is_gradient);
    gpu_reader(builder, "p", op->inputs[0], &view);
    gpu_reader(builder, "t", op->inputs[1], &view);
    if (is_gradient) {
        gpu_reader(builder, "dy", op->inputs[2], &view);
        gpu_reader(builder, "before", y, &view);
    }
    gpu_writer(builder, "y", y, &view);
    gpu_include(builder, "crossentropy.kernel");
    return gpu_end(builder);
}
