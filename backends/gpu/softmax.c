/* Plans softmax and the cross-entropy ops. */
#include "dialect.h"
#include "lanes.h"
#include "planners.h"
#include "sweep.h"

enum {
    /* A team of more than LARGE_TEAM threads shares one register file, so each keeps at most this
     * many vectors of four values. */
    LARGE_TEAM_REGISTER_STEPS = 12,
    LARGE_TEAM = 512,
    BATCH = 4,  /* steps that are not held, and whose loads are in flight together */
    PASSES = 4, /* the most times that a thread goes over its row */
    /* Shorter rows that are not aligned are read element by element, as their edges would weigh. */
    SHORTEST_SHIFTED = 256,
    EDGE_ELEMENTS = 6, /* of a row, outside its aligned vectors */
};

/* The operands of softmax.kernel. All but x may be NULL. */
typedef struct row_operands {
    const tn_operand *x, *targets, *scale, *loss, *y;
} row_operands;

static tn_status check_maths(const gpu_target *target, const tn_operand *operand)
{
    if (operand->type == TN_F64 && (gpu_lacks_f64_function(target, TN_CODE_EXP) ||
                                    gpu_lacks_f64_function(target, TN_CODE_LOG)))
        return gpu_host->fail(TN_UNSUPPORTED, "%s has no exp or log for f64",
                              target->dialect->api_name);
    return TN_OK;
}

static bool is_aligned_like(const tn_operand *operand, const tn_operand *x)
{
    return !operand->expr && operand->strides[1] == 1 && operand->strides[0] >= 0 &&
           (operand->strides[0] - x->strides[0]) % 4 == 0 && (operand->offset - x->offset) % 4 == 0;
}

/* Whether rows that are no whole, aligned vectors can be read and written as such, but for their
 * edges. */
static bool can_shift(const gpu_target *target, row_operands rows)
{
    const tn_operand *x = rows.x;
    return x->shape[1] >= SHORTEST_SHIFTED && x->type != TN_F64 &&
           gpu_group_size(target, SHORTEST_SHIFTED) >= EDGE_ELEMENTS && is_aligned_like(x, x) &&
           (!rows.y || is_aligned_like(rows.y, x)) &&
           !(rows.targets && tn_type_is_float(rows.targets->type));
}

/* All the memory that a matrix spans, as one vector. */
static const tn_operand *span_of(gpu_builder *builder, const tn_operand *matrix)
{
    tn_operand *all = gpu_alias(builder, matrix);
    all->rank = 1;
    all->shape[0] = matrix->offset + (matrix->shape[0] - 1) * matrix->strides[0] + matrix->shape[1];
    all->strides[0] = 1;
    all->offset = 0;
    return all;
}

static void define_spans(gpu_builder *builder, row_operands rows)
{
    gpu_view line = gpu_view_of_axes(1, 0);
    gpu_define_size(builder, "X_OFFSET", rows.x->offset);
    gpu_define_size(builder, "X_STRIDE", rows.x->strides[0]);
    gpu_reader(builder, "all_x", span_of(builder, rows.x), &line);
    if (!rows.y)
        return;
    gpu_define_size(builder, "Y_OFFSET", rows.y->offset);
    gpu_define_size(builder, "Y_STRIDE", rows.y->strides[0]);
    gpu_writer(builder, "all_y", span_of(builder, rows.y), &line);
}

/* The steps that do not fit in registers, in whole batches. Streaming takes a step's worth too. */
static int64_t count_streamed(const gpu_sweep *sweep, int64_t room)
{
    if (sweep->team > LARGE_TEAM)
        room = gpu_min(room, LARGE_TEAM_REGISTER_STEPS);
    room = gpu_max(room / (sweep->type == TN_F64 ? 2 : 1), BATCH + 1);
    return sweep->steps <= room ? 0 : gpu_round_up(sweep->steps - (room - 1), BATCH);
}

/* The same for sizes that vary. It adds steps past the edge, so that one of a few counts is held.
 */
static int64_t pad_and_count_streamed(gpu_sweep *sweep)
{
    int64_t held = sweep->steps == 1 ? 1 : sweep->steps <= BATCH ? BATCH : 2 * BATCH;
    int64_t streamed = gpu_round_up(gpu_max(sweep->steps - held, 0), BATCH);
    sweep->steps = streamed + held;
    return streamed;
}

static void define_labels(gpu_builder *builder, const tn_op *op)
{
    gpu_define_type(builder, "INDEX", op->inputs[1]->type);
    gpu_checks_indices(builder);
    gpu_define(builder, "SMOOTHS", op->epsilon != 0);
    gpu_define_float(builder, "SMOOTHING", op->epsilon);
}

static tn_status plan_rows(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                           row_operands rows)
{
    GPU_TRY(check_maths(target, rows.x));
    gpu_sweep sweep = gpu_sweep_over(op, rows.x, 1u << 1, true);
    /* A length that varies is aligned only by chance. */
    if (sweep.sizes_vary && (rows.x->shape[1] < SHORTEST_SHIFTED || can_shift(target, rows))) {
        sweep.vectors = false;
        sweep.view.is_scalar = true;
    }
    bool is_shifted = !sweep.vectors && can_shift(target, rows);
    if (is_shifted) {
        sweep.vectors = true;
        sweep.reduced -= sweep.reduced % 4;
    }
    gpu_sweep_divide(&sweep, target, false);
    int64_t room = target->tuning.softmax_held_quads;
    if (sweep.steps > room)
        gpu_sweep_set_team(&sweep, target,
                           gpu_power_of_two(gpu_divide_up(sweep.reduced, 4 * room)));
    int64_t streamed =
        sweep.sizes_vary ? pad_and_count_streamed(&sweep) : count_streamed(&sweep, room);
    bool has_labels = rows.targets && !tn_type_is_float(rows.targets->type);

    gpu_sweep_begin(builder, target, streamed ? "softmax_streamed" : "softmax_in_registers", &sweep,
                    PASSES);
    gpu_name(builder, "%s, %d threads a row, %d values held",
             streamed ? "softmax_streamed" : "softmax_in_registers", (int)sweep.team,
             (int)(sweep.steps - streamed) * (sweep.vectors ? 4 : 1));
    gpu_define_size(builder, "COLUMNS", rows.x->shape[1]);
    gpu_define(builder, "STREAMS", streamed > 0);
    (streamed ? gpu_define_size : gpu_define)(builder, "STREAMED", streamed);
    gpu_define(builder, "HELD", sweep.steps - streamed);
    gpu_define(builder, "BATCH", BATCH);
    gpu_define(builder, "SHIFTED", is_shifted);
    gpu_define(builder, "HAS_LABELS", has_labels);
    gpu_define(builder, "HAS_TARGETS", rows.targets && !has_labels);
    gpu_define(builder, "HAS_SCALE", rows.scale != NULL);
    gpu_define(builder, "HAS_LOSS", rows.loss != NULL);
    gpu_define(builder, "HAS_Y", rows.y != NULL);
    gpu_define(builder, "OVERWRITES", gpu_is_overwritten(builder, rows.x));
    gpu_reader(builder, "x", rows.x, &sweep.view);
    if (is_shifted)
        define_spans(builder, rows);
    if (has_labels)
        define_labels(builder, op);
    if (rows.targets)
        gpu_reader(builder, "t", rows.targets, has_labels ? &sweep.kept_view : &sweep.view);
    if (rows.scale)
        gpu_reader(builder, "scale", rows.scale, &sweep.kept_view);
    if (rows.loss)
        gpu_writer(builder, "loss", rows.loss, &sweep.kept_view);
    if (rows.y)
        gpu_writer(builder, "y", rows.y, &sweep.view);
    gpu_include(builder, "softmax.kernel");
    return gpu_end(builder);
}

tn_status gpu_plan_softmax(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    return plan_rows(builder, target, op, (row_operands){.x = op->inputs[0], .y = op->outputs[0]});
}

tn_status gpu_plan_softmax_crossentropy(gpu_builder *builder, const gpu_target *target,
                                        const tn_op *op)
{
    row_operands rows = {op->inputs[0], op->inputs[1], op->inputs[2], op->outputs[0],
                         op->outputs[1]};
    return plan_rows(builder, target, op, rows);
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
