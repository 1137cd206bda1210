/* Other views of a tensor's elements: reshape, permute, broadcast and slice. */
#include "graph/build.h"

#include <stdlib.h>

static tn_node add_view(struct tn_graph_node draft, tn_node x)
{
    draft.type = x->type;
    if (x->kind == NODE_FILL)
        return refill(x, x->type, draft.shape);
    return node_add(x->graph, draft, &x, 1);
}

static void reshape_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                             tn_node *gradients)
{
    (void)wanted;
    tn_node source = dy[0]->kind == NODE_RESHAPE ? dy[0]->inputs[0] : dy[0];
    gradients[0] = tn_reshape(source, node->inputs[0]->shape);
}

static tn_status infer_size(tn_shape *shape, int64_t elements)
{
    tn_shape given = *shape;
    for (int axis = 0; axis < given.rank && axis < TN_MAX_RANK; axis++) {
        int64_t others = tn_shape_elements(shape_with(given, axis, 1));
        if (given.sizes[axis] == -1 && others > 0)
            shape->sizes[axis] = elements / others;
    }
    TN_TRY(check_shape(*shape));
    REQUIRE(tn_shape_elements(*shape) == elements, "its elements do not fill %s",
            SHAPE_TEXT(given));
    return TN_OK;
}

tn_node tn_reshape(tn_node x, tn_shape shape)
{
    BEGIN_OP("reshape", x);
    OP_TRY(infer_size(&shape, tn_shape_elements(x->shape)));
    if (tn_shape_equal(shape, x->shape))
        return x;
    return add_view(
        (struct tn_graph_node){.kind = NODE_RESHAPE, .shape = shape, .gradient = reshape_gradient},
        x);
}

tn_node per_channel(tn_node vector, int64_t rank)
{
    tn_shape shape = {rank - 1, {last_size(vector), 1, 1, 1, 1, 1, 1, 1}};
    return tn_reshape(vector, shape);
}

static void permute_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                             tn_node *gradients)
{
    (void)wanted;
    /* A product's gradient comes permuted like its operand, and then the two cancel. */
    bool is_permuted = dy[0]->kind == NODE_PERMUTE;
    tn_shape inverse = {.rank = node->shape.rank};
    for (int axis = 0; axis < inverse.rank; axis++)
        inverse.sizes[node->as.order[axis]] = is_permuted ? dy[0]->as.order[axis] : axis;
    gradients[0] = tn_permute(is_permuted ? dy[0]->inputs[0] : dy[0], inverse);
}

tn_node tn_permute(tn_node x, tn_shape axes)
{
    BEGIN_OP("permute", x);
    uint32_t listed;
    OP_TRY(resolve_axes(x->shape.rank, axes, &listed));
    OP_REQUIRE(axes.rank == x->shape.rank, "%s does not list every axis", SHAPE_TEXT(axes));
    struct tn_graph_node draft = {
        .kind = NODE_PERMUTE, .shape = x->shape, .gradient = permute_gradient};
    bool moves = false;
    for (int axis = 0; axis < axes.rank; axis++) {
        int64_t source = axes.sizes[axis] + (axes.sizes[axis] < 0 ? axes.rank : 0);
        draft.as.order[axis] = (uint8_t)source;
        draft.shape.sizes[axis] = x->shape.sizes[source];
        moves |= source != axis;
    }
    return moves ? add_view(draft, x) : x;
}

tn_node tn_transpose(tn_node x, int first_axis, int second_axis)
{
    BEGIN_OP("transpose", x);
    OP_TRY(resolve_axis(x->shape.rank, &first_axis));
    OP_TRY(resolve_axis(x->shape.rank, &second_axis));
    tn_shape axes = {x->shape.rank, {0, 1, 2, 3, 4, 5, 6, 7}};
    axes.sizes[first_axis] = second_axis;
    axes.sizes[second_axis] = first_axis;
    return tn_permute(x, axes);
}

tn_node sum_to_shape(tn_node x, tn_shape shape)
{
    uint32_t stretched = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.sizes[axis] == 1)
            stretched |= 1U << axis;
    return reduce_axes(x, TN_METHOD_SUM, stretched);
}

static void broadcast_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                               tn_node *gradients)
{
    (void)wanted;
    gradients[0] = sum_to_shape(dy[0], node->inputs[0]->shape);
}

tn_node tn_broadcast(tn_node x, tn_shape shape)
{
    BEGIN_OP("broadcast", x);
    if (tn_shape_equal(x->shape, shape))
        return x;
    OP_TRY(check_shape(shape));
    tn_shape joint = shape;
    OP_REQUIRE(broadcast_shapes(&joint, x->shape) == TN_OK && tn_shape_equal(joint, shape),
               "%s does not broadcast to %s", SHAPE_TEXT(x->shape), SHAPE_TEXT(shape));
    struct tn_graph_node draft = {
        .kind = NODE_BROADCAST, .shape = shape, .gradient = broadcast_gradient};
    if (x->kind == NODE_FILL)
        return add_view(draft, x);
    tn_shape aligned = shape;
    int64_t added = shape.rank - x->shape.rank;
    for (int axis = 0; axis < shape.rank; axis++)
        aligned.sizes[axis] = axis < added ? 1 : x->shape.sizes[axis - added];
    x = tn_reshape(x, aligned);
    return tn_shape_equal(aligned, shape) ? x : add_view(draft, x);
}

static bool slice_fits(int64_t size, int64_t start, int64_t count, int64_t step)
{
    int64_t reach;
    return count == 0 || (count > 0 && start >= 0 && start < size &&
                          !__builtin_mul_overflow(count - 1, step, &reach) && reach >= -start &&
                          reach < size - start);
}

/* A slice cuts one axis. Its gradient comes from join_slice_gradients. */
tn_node tn_slice(tn_node x, int axis, int64_t start, int64_t count, int64_t step)
{
    BEGIN_OP("slice", x);
    OP_TRY(resolve_axis(x->shape.rank, &axis));
    OP_REQUIRE(step != 0, "the step is 0");
    OP_REQUIRE(slice_fits(x->shape.sizes[axis], start, count, step),
               "%" PRId64 " positions from %" PRId64 " in steps of %" PRId64 " do not fit axis %d",
               count, start, step, axis);
    step = count > 1 ? step : 1;
    if (count == x->shape.sizes[axis] && step == 1)
        return x;
    struct node_slice *slice = ARENA_NEW(&scope.graph->pool, struct node_slice, 1);
    OP_TRY(slice ? TN_OK : out_of_memory());
    for (int other = 0; other < x->shape.rank; other++)
        slice->step[other] = 1;
    slice->start[axis] = start;
    slice->step[axis] = step;
    struct tn_graph_node draft = {.kind = NODE_SLICE, .shape = shape_with(x->shape, axis, count)};
    draft.as.slice = slice;
    return add_view(draft, x);
}

/* The span of its input from a slice's lowest position to its highest. */
typedef struct slice_span {
    int axis;
    int64_t first, length, step;
} slice_span;

static slice_span span_of(tn_node slice)
{
    int axis = 0;
    while (slice->shape.sizes[axis] == slice->inputs[0]->shape.sizes[axis] &&
           slice->as.slice->step[axis] == 1)
        axis++;
    int64_t step = slice->as.slice->step[axis], reach = (slice->shape.sizes[axis] - 1) * step;
    return (slice_span){axis, slice->as.slice->start[axis] + (step < 0 ? reach : 0),
                        imaxabs(reach) + 1, step};
}

static int compare_slices(const void *left, const void *right)
{
    tn_node a = ((const slice_gradient *)left)->slice, b = ((const slice_gradient *)right)->slice;
    slice_span of_a = span_of(a), of_b = span_of(b);
    if (of_a.axis != of_b.axis)
        return of_a.axis - of_b.axis;
    if (of_a.first != of_b.first)
        return of_a.first < of_b.first ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

/* A slice's gradient over its whole span: in rising order, with zeros where it skipped. */
static tn_node spread(slice_gradient piece, slice_span span)
{
    tn_shape shape = piece.slice->shape, around = shape_around(shape, span.axis);
    int64_t count = shape.sizes[span.axis], step = imaxabs(span.step);
    tn_node rising = piece.gradient;
    if (span.step < 0)
        rising = tn_slice(rising, span.axis, count - 1, count, -1);
    if (step == 1)
        return rising;
    tn_node rows = tn_reshape(rising, TN_SHAPE(around.sizes[0], count, 1, around.sizes[2]));
    rows = tn_pad(rows, TN_SHAPE(0, 0, 0, 0), TN_SHAPE(0, 0, step - 1, 0), TN_PAD_CONSTANT, 0);
    rows = tn_reshape(rows, shape_with(shape, span.axis, count * step));
    return tn_slice(rows, span.axis, 0, span.length, 1);
}

static tn_node zeros_along(tn_node source, int axis, int64_t length)
{
    return tn_fill(source->graph, source->type, shape_with(source->shape, axis, length), 0);
}

/* Slices that follow each other on one axis make one concat, with zeros in the gaps. */
tn_node join_slice_gradients(slice_gradient *slices, size_t count)
{
    tn_node source = slices[0].slice->inputs[0], sum = zeros_like(source);
    tn_node *parts = ARENA_NEW(&source->graph->pool, tn_node, 2 * count + 1);
    if (!parts)
        return graph_keep(source->graph, out_of_memory());
    qsort(slices, count, sizeof *slices, compare_slices);
    for (size_t next = 0; next < count;) {
        int axis = span_of(slices[next].slice).axis;
        int64_t covered = 0;
        size_t used = 0;
        for (; next < count; next++) {
            slice_span span = span_of(slices[next].slice);
            if (span.axis != axis || span.first < covered)
                break;
            parts[used++] = zeros_along(source, axis, span.first - covered);
            parts[used++] = spread(slices[next], span);
            covered = span.first + span.length;
        }
        parts[used++] = zeros_along(source, axis, source->shape.sizes[axis] - covered);
        sum = tn_add(sum, tn_concat(parts, used, axis));
    }
    return sum;
}
