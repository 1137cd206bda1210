/* The shapes and types in which nodes are held, and the nodes that only move elements. */
#include "base/types.h"
#include "onnx/export/export.h"

void hold(source *node, value held, tn_shape shape)
{
    node->held = cast(held, node->info.type == TN_BF16 ? TN_F32 : node->info.type);
    node->held_shape = shape;
}

static bool holds_all(const source *node)
{
    return tn_shape_elements(node->held_shape) == tn_shape_elements(node->info.shape);
}

value whole(source *node)
{
    if (tn_shape_equal(node->held_shape, node->info.shape))
        return node->held;
    if (!node->whole)
        node->whole = (holds_all(node) ? reshape : expand)(node->held, node->info.shape);
    return node->whole;
}

static bool ends_with(tn_shape shape, tn_shape end)
{
    bool ends = end.rank <= shape.rank;
    for (int64_t i = 1; ends && i <= end.rank; i++)
        ends = shape.sizes[shape.rank - i] == end.sizes[end.rank - i];
    return ends;
}

value compact(source *node, tn_shape *shape)
{
    bool broadcasts = !holds_all(node) || ends_with(node->info.shape, node->held_shape);
    *shape = broadcasts ? node->held_shape : node->info.shape;
    return broadcasts ? node->held : whole(node);
}

/* A value with all of the node's elements. */
static value all_elements(source *node, tn_shape *shape)
{
    *shape = holds_all(node) ? node->held_shape : node->info.shape;
    return holds_all(node) ? node->held : whole(node);
}

value reshaped(source *node, tn_shape shape)
{
    tn_shape held;
    value x = all_elements(node, &held);
    return tn_shape_equal(held, shape) ? x : reshape(x, shape);
}

value widened(value x)
{
    return tn_type_is_float(x->type) ? x : cast(x, signed_twin(tn_type_widen(x->type)));
}

value around_axis(source *node, tn_shape *shape, int64_t *axis)
{
    const int64_t *sizes = node->info.shape.sizes;
    value x = all_elements(node, shape);
    int64_t before = 1;
    for (*axis = 0; *axis < shape->rank; before *= shape->sizes[(*axis)++])
        if (before == sizes[0] && shape->sizes[*axis] == sizes[1])
            return x;
    *shape = node->info.shape;
    *axis = 1;
    return whole(node);
}

static value emit_permute(source *node)
{
    source *x = node->inputs[0];
    const bool follows_another = x->info.kind == TN_NODE_PERMUTE;
    tn_shape order = {.rank = node->info.shape.rank};
    bool moves = false;
    for (int64_t axis = 0; axis < order.rank; axis++) {
        order.sizes[axis] = x->info.order[node->info.order[axis]];
        moves |= order.sizes[axis] != axis;
    }
    value before = whole(follows_another ? x->inputs[0] : x);
    return moves ? transpose(before, order) : before;
}

/* A slice that runs to an end of its axis says so, which holds for any size of that axis. */
static value emit_slice(source *node)
{
    tn_shape starts = TN_SCALAR, ends = TN_SCALAR, axes = TN_SCALAR, steps = TN_SCALAR;
    for (int64_t axis = 0; axis < node->info.shape.rank; axis++) {
        int64_t size = node->inputs[0]->info.shape.sizes[axis], step = node->info.step[axis];
        int64_t count = node->info.shape.sizes[axis], end = node->info.start[axis] + count * step;
        if (count == size && step == 1)
            continue;
        starts.sizes[starts.rank++] = node->info.start[axis];
        ends.sizes[ends.rank++] = end < 0 ? INT64_MIN : end >= size ? INT64_MAX : end;
        axes.sizes[axes.rank++] = axis;
        steps.sizes[steps.rank++] = step;
    }
    return slice(whole(node->inputs[0]), starts, ends, axes, steps);
}

static value emit_concat(source *node)
{
    sheet *target = node->inputs[0]->held->owner;
    value *parts = ARENA_NEW(&target->pool, value, node->info.input_count);
    if (!parts) {
        target->is_out_of_memory = true;
        return node->inputs[0]->held;
    }
    for (uint32_t i = 0; i < node->info.input_count; i++)
        parts[i] = whole(node->inputs[i]);
    return with_integer(emit_like("Concat", parts, node->info.input_count), "axis",
                        node->info.axis);
}

void emit_view(source *node)
{
    tn_shape shape = node->info.shape;
    value y;
    if (node->info.kind == TN_NODE_RESHAPE)
        y = all_elements(node->inputs[0], &shape);
    else if (node->info.kind == TN_NODE_BROADCAST)
        y = compact(node->inputs[0], &shape);
    else if (node->info.kind == TN_NODE_PERMUTE)
        y = emit_permute(node);
    else
        y = node->info.kind == TN_NODE_SLICE ? emit_slice(node) : emit_concat(node);
    hold(node, y, shape);
}
