/* If, Loop and Scan as actions between a session's stages. unroll.c has them in one graph. */
#include "onnx/loops.h"
#include "onnx/runner.h"

/* ---- If ------------------------------------------------------------------------------------- */

static tn_status run_if(onnx_runner *runner, const onnx_action *action)
{
    int64_t holds;
    TN_TRY(onnx_held_number(onnx_operand(runner, action, 0), "the condition", &holds));
    const onnx_routine *branch = &action->bodies[!holds];
    TN_TRY(onnx_run_routine(runner, branch));
    for (size_t i = 0; i < action->step->output_count; i++)
        onnx_share(runner, action->outputs[i], branch->results[i]);
    return TN_OK;
}

/* ---- What both loops do --------------------------------------------------------------------- */

/* Between iterations the carried values are in the outputs' registers. */
static void start_carrying(onnx_runner *runner, const onnx_action *action)
{
    const onnx_loop *loop = &action->step->loop;
    for (size_t i = 0; i < loop->carried; i++)
        onnx_share(runner, action->outputs[i], action->operands[loop->first_operand + i]);
    for (size_t i = 0; i < loop->stacked; i++)
        onnx_put(runner, action->outputs[loop->carried + i], NULL);
}

/* The arguments that are not carried have been set. */
static tn_status run_iteration(onnx_runner *runner, const onnx_action *action)
{
    const onnx_loop *loop = &action->step->loop;
    for (size_t i = 0; i < loop->carried; i++)
        onnx_share(runner, onnx_argument(runner, action, loop->first_argument + i),
                   action->outputs[i]);
    TN_TRY(onnx_run_routine(runner, action->bodies));
    for (size_t i = 0; i < loop->carried; i++)
        onnx_share(runner, action->outputs[i], action->bodies->results[loop->first_result + i]);
    return TN_OK;
}

static tn_shape without_first(tn_shape shape)
{
    memmove(shape.sizes, shape.sizes + 1, (size_t)--shape.rank * sizeof *shape.sizes);
    return shape;
}

/* Copies an iteration's further result to a row of its stack, which gets `rows` rows if it lacks
 * that one. */
static tn_status stack_result(onnx_runner *runner, const onnx_action *action, size_t index,
                              int64_t row, int64_t rows)
{
    const onnx_loop *loop = &action->step->loop;
    size_t result = loop->first_result + loop->carried + index;
    const char *name = action->step->bodies->outputs[result]->name;
    const onnx_held *part = runner->registers[action->bodies->results[result]];
    onnx_held *whole = runner->registers[action->outputs[loop->carried + index]];
    TN_TRY(onnx_require_kind(part, HELD_TENSOR, name));
    TN_TRY(onnx_check_rank(part->shape.rank + 1));
    REQUIRE(!whole || (whole->type == part->type &&
                       tn_shape_equal(without_first(whole->shape), part->shape)),
            "'%.200s' changes its type or shape from one iteration to the next", name);
    if (!whole || row >= whole->shape.sizes[0]) {
        tn_shape shape = {part->shape.rank + 1, {rows}};
        memcpy(shape.sizes + 1, part->shape.sizes, (size_t)part->shape.rank * sizeof *shape.sizes);
        const onnx_held *smaller = whole;
        TN_TRY(onnx_hold_on_device(&runner->store, part->type, shape, &whole));
        if (smaller)
            TN_TRY(onnx_copy_held(whole, 0, smaller, 0, onnx_held_bytes(smaller)));
        onnx_put(runner, action->outputs[loop->carried + index], whole);
    }
    size_t bytes = onnx_held_bytes(part);
    return onnx_copy_held(whole, (size_t)row * bytes, part, 0, bytes);
}

/* Cuts a stack to the rows that were filled. */
static tn_status close_stack(onnx_runner *runner, const onnx_action *action, size_t index,
                             int64_t rows)
{
    const onnx_loop *loop = &action->step->loop;
    onnx_held **whole = &runner->registers[action->outputs[loop->carried + index]];
    if (*whole) {
        (*whole)->shape.sizes[0] = rows;
        return tn_tensor_resize((*whole)->tensor, (*whole)->type, (*whole)->shape);
    }
    tn_type type;
    tn_shape shape;
    onnx_empty_stack(action->step, loop->first_result + loop->carried + index, &type, &shape);
    return onnx_hold_on_device(&runner->store, type, shape, whole);
}

/* ---- Loop ----------------------------------------------------------------------------------- */

static tn_status set_number(onnx_runner *runner, size_t place, tn_type type, int64_t number)
{
    onnx_put(runner, place, NULL);
    return onnx_hold_number(&runner->store, type, number, &runner->registers[place]);
}

static tn_status run_loop(onnx_runner *runner, const onnx_action *action)
{
    const onnx_loop *loop = &action->step->loop;
    int64_t count = INT64_MAX, goes_on = true, done = 0;
    if (onnx_operand(runner, action, 0))
        TN_TRY(onnx_held_number(onnx_operand(runner, action, 0), "the trip count", &count));
    if (onnx_operand(runner, action, 1))
        TN_TRY(onnx_held_number(onnx_operand(runner, action, 1), "the condition", &goes_on));
    start_carrying(runner, action);
    TN_TRY(set_number(runner, onnx_argument(runner, action, 1), TN_BOOL, true));
    for (; done < count && goes_on; done++) {
        TN_TRY(onnx_count_iteration(&runner->iterations, runner->loop_limit));
        TN_TRY(set_number(runner, onnx_argument(runner, action, 0), TN_I64, done));
        TN_TRY(run_iteration(runner, action));
        for (size_t i = 0; i < loop->stacked; i++)
            TN_TRY(stack_result(runner, action, i, done, done < count / 2 ? 2 * done + 1 : count));
        TN_TRY(onnx_held_number(runner->registers[action->bodies->results[0]],
                                "the body's condition", &goes_on));
    }
    for (size_t i = 0; i < loop->stacked; i++)
        TN_TRY(close_stack(runner, action, i, done));
    return TN_OK;
}

/* ---- Scan ----------------------------------------------------------------------------------- */

/* The variant is one axis to move from, times TN_MAX_RANK, plus one to move to. */
static tn_status build_move(onnx_runner *runner, onnx_call *call, int64_t variant)
{
    return onnx_helper_output(
        runner, onnx_move_axis(call->inputs[0], variant / TN_MAX_RANK, variant % TN_MAX_RANK));
}

static tn_status move_axis(onnx_runner *runner, const onnx_action *action, size_t place,
                           int64_t from, int64_t to)
{
    if (from == to)
        return TN_OK;
    TN_TRY(onnx_run_helper(runner, action, build_move, from * TN_MAX_RANK + to,
                           &runner->registers[place], 1));
    onnx_put(runner, place, NULL);
    return onnx_take_result(runner, 0, &runner->registers[place]);
}

/* Puts each scanned input in a spare register, with the axis to scan first. */
static tn_status line_up_inputs(onnx_runner *runner, const onnx_action *action, onnx_call *call,
                                int64_t *length)
{
    const onnx_loop *loop = &action->step->loop;
    for (size_t i = 0; i < loop->scanned; i++) {
        const onnx_held *whole = onnx_operand(runner, action, loop->carried + i);
        onnx_scan_order order;
        TN_TRY(onnx_require_kind(whole, HELD_TENSOR, "an input that it scans"));
        TN_TRY(onnx_scan_order_of(call, false, i, whole->shape.rank, &order));
        REQUIRE(i == 0 || whole->shape.sizes[order.axis] == *length,
                "the inputs that it scans differ in length");
        *length = whole->shape.sizes[order.axis];
        onnx_share(runner, action->spare + i, action->operands[loop->carried + i]);
        TN_TRY(move_axis(runner, action, action->spare + i, order.axis, 0));
    }
    return TN_OK;
}

static tn_status scan_position(onnx_runner *runner, const onnx_action *action, onnx_call *call,
                               int64_t at, int64_t length)
{
    const onnx_loop *loop = &action->step->loop;
    onnx_scan_order order;
    for (size_t i = 0; i < loop->scanned; i++) {
        const onnx_held *whole = runner->registers[action->spare + i];
        size_t place = onnx_argument(runner, action, loop->carried + i);
        TN_TRY(onnx_scan_order_of(call, false, i, whole->shape.rank, &order));
        onnx_put(runner, place, NULL);
        onnx_held **part = &runner->registers[place];
        TN_TRY(onnx_hold_on_device(&runner->store, whole->type, without_first(whole->shape), part));
        size_t bytes = onnx_held_bytes(*part);
        size_t row = (size_t)(order.is_reversed ? length - 1 - at : at);
        TN_TRY(onnx_copy_held(*part, 0, whole, row * bytes, bytes));
    }
    TN_TRY(run_iteration(runner, action));
    for (size_t i = 0; i < loop->stacked; i++) {
        TN_TRY(onnx_scan_order_of(call, true, i, TN_MAX_RANK, &order));
        TN_TRY(stack_result(runner, action, i, order.is_reversed ? length - 1 - at : at, length));
    }
    return TN_OK;
}

static tn_status run_scan(onnx_runner *runner, const onnx_action *action)
{
    const onnx_loop *loop = &action->step->loop;
    FAIL_UNLESS(
        !loop->first_operand, TN_UNSUPPORTED,
        "not supported: before opset 9, a Scan that is long or whose shapes depend on data");
    onnx_call call = onnx_call_for(action->step);
    int64_t length = 0;
    TN_TRY(line_up_inputs(runner, action, &call, &length));
    /* Its length is bounded by the memory of its input, unless that is empty. */
    bool is_bounded = onnx_held_bytes(runner->registers[action->spare]) > 0;
    start_carrying(runner, action);
    for (int64_t at = 0; at < length; at++) {
        if (!is_bounded)
            TN_TRY(onnx_count_iteration(&runner->iterations, runner->loop_limit));
        TN_TRY(scan_position(runner, action, &call, at, length));
    }
    for (size_t i = 0; i < loop->stacked; i++) {
        size_t place = action->outputs[loop->carried + i];
        onnx_scan_order order;
        TN_TRY(close_stack(runner, action, i, length));
        TN_TRY(onnx_scan_order_of(&call, true, i, runner->registers[place]->shape.rank, &order));
        TN_TRY(move_axis(runner, action, place, 0, order.axis));
    }
    return onnx_check_attributes(&call, TN_OK);
}

const onnx_op onnx_control_ops[] = {
    {"If", 1, 1, 1, .extra_outputs = ONNX_MANY, .known = INPUT(0), .variant = ONNX_IF,
     .bodies = {"then_branch", "else_branch"}, .unroll = onnx_take_branch, .run = run_if},
    {"Loop", 1, 2, ONNX_MANY, .extra_outputs = ONNX_MANY, .variant = ONNX_LOOP, .bodies = {"body"},
     .unroll = onnx_unroll_loop, .run = run_loop},
    {"Scan", 8, 1, ONNX_MANY, .extra_outputs = ONNX_MANY, .variant = ONNX_SCAN, .bodies = {"body"},
     .unroll = onnx_unroll_scan, .run = run_scan},
    {0},
};
