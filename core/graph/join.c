/* Putting tensors together and taking them apart: concat, stack, split, repeat and pad. */
#include "graph/build.h"

#define LARGEST_SIZE (INT64_C(1) << 56)

static void concat_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    int axis = (int)node->as.axis;
    int64_t start = 0;
    for (uint32_t i = 0; i < node->input_count; i++) {
        int64_t size = node->inputs[i]->shape.sizes[axis];
        if (wanted[i])
            gradients[i] = tn_slice(dy[0], axis, start, size, 1);
        start += size;
    }
}

tn_node tn_concat(const tn_node *parts, size_t count, int axis)
{
    BEGIN_SCOPE(NULL, "concat", parts, count, ALL_REQUIRED);
    parts = promote_all(parts, count);
    OP_TRY(check_types(ALL_TYPES, parts, count));
    OP_TRY(resolve_axis(parts[0]->shape.rank, &axis));
    tn_node *filled = ARENA_NEW(&scope.graph->pool, tn_node, count);
    OP_TRY(filled ? TN_OK : out_of_memory());
    size_t filled_count = 0;
    tn_shape shape = shape_with(parts[0]->shape, axis, 0);
    for (size_t i = 0; i < count; i++) {
        tn_shape part = parts[i]->shape;
        OP_REQUIRE(tn_shape_equal(shape_with(part, axis, shape.sizes[axis]), shape),
                   "part %zu is %s, and may differ from the first only on axis %d", i,
                   SHAPE_TEXT(part), axis);
        shape.sizes[axis] += part.sizes[axis];
        OP_TRY(check_shape(shape));
        if (!is_empty(parts[i]))
            filled[filled_count++] = parts[i];
    }
    if (filled_count == 1)
        return filled[0];
    struct tn_graph_node draft = {
        .kind = NODE_CONCAT, .type = parts[0]->type, .shape = shape, .gradient = concat_gradient};
    draft.as.axis = (uint32_t)axis;
    return node_add(scope.graph, draft, filled, filled_count);
}

tn_node tn_stack(const tn_node *parts, size_t count, int axis)
{
    BEGIN_SCOPE(NULL, "stack", parts, count, ALL_REQUIRED);
    tn_shape each = parts[0]->shape, shape = {.rank = each.rank + 1};
    OP_TRY(check_shape(shape));
    OP_TRY(resolve_axis(shape.rank, &axis));
    for (int i = 0; i < shape.rank; i++)
        shape.sizes[i] = i == axis ? 1 : each.sizes[i - (i > axis)];
    tn_node *layers = ARENA_NEW(&scope.graph->pool, tn_node, count);
    OP_TRY(layers ? TN_OK : out_of_memory());
    for (size_t i = 0; i < count; i++) {
        OP_TRY(check_shape_of("every part", parts[i], each));
        layers[i] = tn_reshape(parts[i], shape);
    }
    return tn_concat(layers, count, axis);
}

static tn_status split(tn_node x, int axis, const int64_t *sizes, size_t count, tn_node *parts)
{
    TN_TRY(resolve_axis(x->shape.rank, &axis));
    REQUIRE(parts && count, "there must be at least one part");
    int64_t whole = x->shape.sizes[axis], start = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t size = sizes ? sizes[i] : whole / (int64_t)count;
        REQUIRE(size >= 0 && size <= whole - start, "part %zu does not fit axis %d", i, axis);
        parts[i] = tn_slice(x, axis, start, size, 1);
        start += size;
    }
    REQUIRE(start == whole, "%zu parts cover only %" PRId64 " of axis %d", count, start, axis);
    return TN_OK;
}

void tn_split(tn_node x, int axis, const int64_t *sizes, size_t count, tn_node *parts)
{
    OPEN_SCOPE(NULL, "split", &x, 1, ALL_REQUIRED);
    if (!graph_failed(scope.graph))
        graph_keep(scope.graph, split(x, axis, sizes, count, parts));
    for (size_t i = 0; parts && i < count && graph_failed(scope.graph); i++)
        parts[i] = &scope.graph->placeholder;
}

tn_node tn_repeat(tn_node x, tn_shape counts)
{
    BEGIN_OP("repeat", x);
    OP_TRY(check_shape(counts));
    OP_REQUIRE(counts.rank >= x->shape.rank, "%s has no count for some axes", SHAPE_TEXT(counts));
    tn_shape shape = counts;
    int64_t added = counts.rank - x->shape.rank;
    for (int axis = 0; axis < counts.rank; axis++)
        shape.sizes[axis] = axis < added ? 1 : x->shape.sizes[axis - added];
    for (int axis = 0; axis < counts.rank; axis++) {
        if (counts.sizes[axis] == 1)
            continue;
        tn_shape once =
            TN_SHAPE(shape_span(shape, 0, axis), 1, shape_span(shape, axis, shape.rank));
        OP_REQUIRE(
            !__builtin_mul_overflow(shape.sizes[axis], counts.sizes[axis], &shape.sizes[axis]),
            "the result is too large");
        OP_TRY(check_shape(shape));
        x = tn_broadcast(tn_reshape(x, once), shape_with(once, 1, counts.sizes[axis]));
    }
    return tn_reshape(x, shape);
}

tn_node padding_sources(tn_node position, int64_t size, tn_padding mode)
{
    double last = (double)size - 1;
    if (mode == TN_PAD_EDGE)
        return tn_clamp(position, 0, last);
    if (mode == TN_PAD_WRAP)
        return tn_floor_mod(position, tn_scalar(position, last + 1));
    bool repeats_edge = mode == TN_PAD_SYMMETRIC;
    tn_node phase = tn_floor_mod(position, tn_scalar(position, 2 * (last + repeats_edge)));
    return tn_minimum(phase, tn_subtract(tn_scalar(phase, 2 * last + repeats_edge), phase));
}

static tn_node grow_axis(tn_node x, int axis, int64_t before, int64_t after, tn_padding mode,
                         double value)
{
    tn_graph *graph = x->graph;
    if (mode == TN_PAD_CONSTANT)
        return tn_concat(NODES(tn_fill(graph, x->type, shape_with(x->shape, axis, before), value),
                               x,
                               tn_fill(graph, x->type, shape_with(x->shape, axis, after), value)),
                         axis);
    int64_t size = x->shape.sizes[axis], padded = before + size + after;
    tn_node position = tn_range(graph, index_type_for(2 * padded), padded, -(double)before, 1);
    return tn_gather(x, padding_sources(position, size, mode), axis);
}

static int64_t positive_part(int64_t amount)
{
    return amount > 0 ? amount : 0;
}

tn_node tn_pad(tn_node x, tn_shape before, tn_shape after, tn_padding mode, double value)
{
    BEGIN_OP("pad", x);
    OP_REQUIRE(before.rank == x->shape.rank && after.rank == before.rank,
               "%s and %s must each have an amount for every axis", SHAPE_TEXT(before),
               SHAPE_TEXT(after));
    OP_REQUIRE(mode <= TN_PAD_WRAP, "%d is no way to pad", mode);
    tn_shape shape = x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t front = before.sizes[axis], back = after.sizes[axis], size = shape.sizes[axis];
        OP_REQUIRE(front > -LARGEST_SIZE && front < LARGEST_SIZE && back > -LARGEST_SIZE &&
                       back < LARGEST_SIZE && front + size + back >= 0,
                   "%" PRId64 " before and %" PRId64 " after do not fit axis %d", front, back,
                   axis);
        if (front > 0 || back > 0)
            x = grow_axis(x, axis, positive_part(front), positive_part(back), mode, value);
        x = tn_slice(x, axis, positive_part(-front), front + size + back, 1);
    }
    return x;
}
