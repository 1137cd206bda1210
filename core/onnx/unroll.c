/* If, Loop and Scan inside one graph: a body is built once each time that it would run. */
#include "onnx/loops.h"

/* ONNX nodes that the loops of one graph may unroll to. A session has a quicker way to run more. */
enum { MOST_UNROLLED = 1 << 18, MOST_UNROLLED_IN_SESSION = 1 << 12 };

typedef LIST(onnx_slot) slot_list;

typedef struct unrolling {
    tn_onnx_builder *builder;
    const onnx_step *step;
    onnx_call call;     /* for the attributes */
    onnx_slot *carried; /* into the next iteration */
    slot_list *stacked; /* each iteration's further results */
} unrolling;

static onnx_slot operand_of(const unrolling *self, size_t index)
{
    const onnx_value *value = self->step->inputs[index];
    return value ? *onnx_slot_of(self->builder, value) : (onnx_slot){0};
}

static tn_status start(tn_onnx_builder *builder, const onnx_step *step, unrolling *self)
{
    *self = (unrolling){builder, step, onnx_call_for(step),
                        onnx_pool_alloc(&builder->pool, step->loop.carried, sizeof(onnx_slot)),
                        onnx_pool_alloc(&builder->pool, step->loop.stacked, sizeof(slot_list))};
    TRY_ALLOC(self->carried && self->stacked);
    for (size_t i = 0; i < step->loop.carried; i++)
        self->carried[i] = operand_of(self, step->loop.first_operand + i);
    return TN_OK;
}

static tn_status refuse_as_long(const unrolling *self)
{
    self->builder->long_loop = self->step;
    return FAIL(TN_UNSUPPORTED,
                "not supported: loops that unroll to over %d nodes; a session runs them",
                MOST_UNROLLED);
}

static void set_argument(const unrolling *self, size_t index, onnx_slot given)
{
    *onnx_slot_of(self->builder, self->step->bodies->inputs[index]) =
        (onnx_slot){.node = given.node, .known = given.known};
}

static tn_status build_result(const unrolling *self, size_t index, onnx_slot *result)
{
    const onnx_value *value = self->step->bodies->outputs[index];
    TN_TRY(onnx_build_node(self->builder, value, &result->node));
    result->known = onnx_slot_of(self->builder, value)->known;
    return TN_OK;
}

/* The arguments that are not carried have been set. */
static tn_status build_iteration(unrolling *self)
{
    tn_onnx_builder *builder = self->builder;
    const onnx_step *step = self->step;
    const onnx_loop *loop = &step->loop;
    builder->unrolled += 1 + step->inner_count + step->input_count;
    if (builder->unrolled >
        (builder->session_loop_limit ? MOST_UNROLLED_IN_SESSION : MOST_UNROLLED))
        return refuse_as_long(self);
    for (const onnx_step *inner = step + 1; inner <= step + step->inner_count; inner++)
        for (size_t i = 0; i < inner->output_count; i++)
            if (inner->outputs[i])
                *onnx_slot_of(builder, inner->outputs[i]) = (onnx_slot){0};
    for (size_t i = 0; i < loop->carried; i++)
        set_argument(self, loop->first_argument + i, self->carried[i]);
    for (size_t i = 0; i < loop->carried; i++)
        TN_TRY(build_result(self, loop->first_result + i, &self->carried[i]));
    for (size_t i = 0; i < loop->stacked; i++) {
        onnx_slot result = {0};
        TN_TRY(build_result(self, loop->first_result + loop->carried + i, &result));
        TRY_ALLOC(LIST_PUSH(&builder->pool.memory, self->stacked[i], result));
    }
    return TN_OK;
}

/* Joins at least one part along a new axis. The elements stay known along the first. */
static tn_status stack(onnx_pool *pool, const onnx_slot *parts, size_t count, onnx_scan_order order,
                       onnx_slot *result)
{
    tn_node *nodes = onnx_pool_alloc(pool, count, sizeof(tn_node));
    TRY_ALLOC(nodes);
    bool is_known = order.axis == 0;
    for (size_t i = 0; i < count; i++) {
        nodes[order.is_reversed ? count - 1 - i : i] = onnx_insert_axis(parts[i].node, order.axis);
        is_known &= parts[i].known != NULL;
    }
    *result = (onnx_slot){.node = tn_concat(nodes, count, (int)order.axis)};
    TN_TRY(tn_graph_status(tn_node_graph(result->node)));
    if (!is_known)
        return TN_OK;
    size_t bytes = (size_t)onnx_count(parts->node) * tn_type_size(tn_node_type(parts->node));
    char *data = onnx_pool_alloc(pool, bytes, count);
    TRY_ALLOC(result->known = data);
    for (size_t i = 0; i < count; i++)
        memcpy(data + (order.is_reversed ? count - 1 - i : i) * bytes, parts[i].known, bytes);
    return TN_OK;
}

static tn_status find_output(unrolling *self, size_t index, onnx_slot *output)
{
    const onnx_loop *loop = &self->step->loop;
    if (index < loop->carried) {
        *output = (onnx_slot){self->carried[index].node, .known = self->carried[index].known};
        return TN_OK;
    }
    const slot_list *parts = &self->stacked[index - loop->carried];
    tn_type type;
    tn_shape empty;
    onnx_empty_stack(self->step, loop->first_result + index, &type, &empty);
    onnx_scan_order order;
    TN_TRY(onnx_scan_order_of(&self->call, true, index - loop->carried,
                              parts->count ? onnx_rank(parts->items->node) + 1 : empty.rank,
                              &order));
    if (parts->count)
        return stack(&self->builder->pool, parts->items, parts->count, order, output);
    tn_node none = tn_fill(self->builder->graph, type, empty, 0);
    *output = (onnx_slot){onnx_move_axis(none, 0, order.axis), .known = ""};
    return TN_OK;
}

static tn_status finish(unrolling *self)
{
    for (size_t i = 0; i < self->step->output_count; i++)
        if (self->step->outputs[i])
            TN_TRY(find_output(self, i, onnx_slot_of(self->builder, self->step->outputs[i])));
    return onnx_check_attributes(&self->call, TN_OK);
}

/* ---- If and Loop ----------------------------------------------------------------------------- */

/* Leaves `number` alone if the operand is left out. */
static tn_status read_number(onnx_slot slot, const char *what, int64_t *number)
{
    if (!slot.node)
        return TN_OK;
    REQUIRE(onnx_count(slot.node) == 1 && !tn_type_is_float(tn_node_type(slot.node)),
            "%s must be one integer or bool", what);
    TN_TRY(onnx_require_known(slot.known));
    tn_convert(number, TN_I64, slot.known, tn_node_type(slot.node), 1);
    return TN_OK;
}

static tn_status set_number(const unrolling *self, size_t index, tn_type type, int64_t number)
{
    void *data = onnx_pool_alloc(&self->builder->pool, 1, sizeof number);
    TRY_ALLOC(data);
    tn_convert(data, type, &number, TN_I64, 1);
    tn_node node = onnx_constant(self->builder->graph, type, TN_SCALAR, data);
    set_argument(self, index, (onnx_slot){node, .known = data});
    return TN_OK;
}

/* The builder has built the branch that is taken. */
tn_status onnx_take_branch(tn_onnx_builder *builder, const onnx_step *step)
{
    onnx_slot condition = *onnx_slot_of(builder, step->inputs[0]);
    int64_t holds = 0;
    REQUIRE(tn_node_type(condition.node) == TN_BOOL, "the condition is not a bool");
    TN_TRY(read_number(condition, "the condition", &holds));
    for (size_t i = 0; i < step->output_count; i++) {
        const onnx_slot *result = onnx_slot_of(builder, step->bodies[!holds].outputs[i]);
        if (step->outputs[i])
            *onnx_slot_of(builder, step->outputs[i]) =
                (onnx_slot){result->node, .known = result->known};
    }
    return TN_OK;
}

tn_status onnx_unroll_loop(tn_onnx_builder *builder, const onnx_step *step)
{
    unrolling self;
    TN_TRY(start(builder, step, &self));
    int64_t count = INT64_MAX, goes_on = true;
    TN_TRY(read_number(operand_of(&self, 0), "the trip count", &count));
    TN_TRY(read_number(operand_of(&self, 1), "the condition", &goes_on));
    for (int64_t i = 0; i < count && goes_on; i++) {
        if (builder->session_loop_limit && i == builder->session_loop_limit)
            return refuse_as_long(&self);
        TN_TRY(set_number(&self, 0, TN_I64, i));
        TN_TRY(set_number(&self, 1, TN_BOOL, true));
        TN_TRY(build_iteration(&self));
        onnx_slot condition = {0};
        TN_TRY(build_result(&self, 0, &condition));
        TN_TRY(read_number(condition, "the body's condition", &goes_on));
    }
    return finish(&self);
}

/* ---- Scan ----------------------------------------------------------------------------------- */

static onnx_slot part_of(onnx_slot whole, int64_t axis, int64_t position)
{
    tn_node part = onnx_remove_axis(tn_slice(whole.node, (int)axis, position, 1, 1), axis);
    size_t bytes = (size_t)onnx_count(part) * tn_type_size(tn_node_type(part));
    return (onnx_slot){part, .known = whole.known && axis == 0
                                          ? (const char *)whole.known + position * bytes
                                          : NULL};
}

/* Goes through the first `count` positions of the inputs, or through all for -1. */
static tn_status scan(unrolling *self, const onnx_slot *inputs, int64_t count)
{
    const onnx_loop *loop = &self->step->loop;
    onnx_scan_order *orders = onnx_pool_alloc(&self->builder->pool, loop->scanned, sizeof *orders);
    TRY_ALLOC(orders);
    for (size_t i = 0; i < loop->scanned; i++) {
        TN_TRY(onnx_scan_order_of(&self->call, false, i, onnx_rank(inputs[i].node), &orders[i]));
        REQUIRE(onnx_size(inputs[i].node, orders[i].axis) == onnx_size(inputs->node, orders->axis),
                "the inputs that it scans differ in length");
    }
    count = count < 0 ? onnx_size(inputs->node, orders->axis) : count;
    /* As an action, one plan serves for every length. */
    if (self->builder->session_loop_limit && count > 1 && self->call.opset >= 9)
        return refuse_as_long(self);
    for (int64_t at = 0; at < count; at++) {
        for (size_t i = 0; i < loop->scanned; i++)
            set_argument(
                self, loop->carried + i,
                part_of(inputs[i], orders[i].axis, orders[i].is_reversed ? count - 1 - at : at));
        TN_TRY(build_iteration(self));
    }
    return TN_OK;
}

/* One entry of the batch that Scan had before opset 9. Results past its length are zeros. */
static tn_status scan_entry(unrolling *self, onnx_slot *inputs, int64_t entry)
{
    const onnx_loop *loop = &self->step->loop;
    for (size_t i = 0; i < loop->carried + loop->scanned; i++)
        *(i < loop->carried ? &self->carried[i] : &inputs[i - loop->carried]) =
            part_of(operand_of(self, 1 + i), 0, entry);
    TN_TRY(tn_graph_status(self->builder->graph));
    int64_t whole = onnx_size(inputs->node, 0), length = whole;
    if (self->step->inputs[0])
        TN_TRY(read_number(part_of(operand_of(self, 0), 0, entry), "a length", &length));
    TN_TRY(tn_graph_status(self->builder->graph));
    REQUIRE(length > 0 && length <= whole, "a length of %" PRId64 " is out of range", length);
    for (size_t i = 0; i < loop->stacked; i++)
        self->stacked[i].count = 0;
    TN_TRY(scan(self, inputs, length));
    for (size_t i = 0; i < loop->stacked; i++) {
        tn_node first = self->stacked[i].items->node;
        onnx_slot zeros = {
            .node = tn_fill(self->builder->graph, tn_node_type(first), tn_node_shape(first), 0)};
        TRY_ALLOC(onnx_pool_count(&self->builder->pool, (uint64_t)whole, 16 * sizeof zeros));
        for (int64_t at = length; at < whole; at++)
            TRY_ALLOC(LIST_PUSH(&self->builder->pool.memory, self->stacked[i], zeros));
    }
    return TN_OK;
}

static tn_status scan_batch(unrolling *self, onnx_slot *inputs)
{
    const onnx_step *step = self->step;
    onnx_pool *pool = &self->builder->pool;
    size_t batch = (size_t)onnx_size(operand_of(self, 1).node, 0);
    REQUIRE(batch > 0, "its batch is empty");
    onnx_slot *entries = onnx_pool_alloc(pool, batch, step->output_count * sizeof *entries);
    TRY_ALLOC(entries);
    for (size_t entry = 0; entry < batch; entry++) {
        TN_TRY(scan_entry(self, inputs, (int64_t)entry));
        for (size_t i = 0; i < step->output_count; i++)
            TN_TRY(find_output(self, i, &entries[i * batch + entry]));
    }
    for (size_t i = 0; i < step->output_count; i++)
        if (step->outputs[i])
            TN_TRY(stack(pool, &entries[i * batch], batch, (onnx_scan_order){0},
                         onnx_slot_of(self->builder, step->outputs[i])));
    return onnx_check_attributes(&self->call, TN_OK);
}

tn_status onnx_unroll_scan(tn_onnx_builder *builder, const onnx_step *step)
{
    unrolling self;
    TN_TRY(start(builder, step, &self));
    onnx_slot *inputs = onnx_pool_alloc(&builder->pool, step->loop.scanned, sizeof *inputs);
    TRY_ALLOC(inputs);
    if (step->loop.first_operand)
        return scan_batch(&self, inputs);
    for (size_t i = 0; i < step->loop.scanned; i++)
        inputs[i] = operand_of(&self, step->loop.carried + i);
    TN_TRY(scan(&self, inputs, -1));
    return finish(&self);
}
