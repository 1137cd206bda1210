/* Ops whose results are as long as their data says: NonZero, Compress and Unique. Each builds them
 * at their greatest length, and says in `call->count` how much of that is meant. */
#include "onnx/op.h"

static tn_node positions_up_to(tn_graph *graph, int64_t count)
{
    return tn_range(graph, count <= INT32_MAX ? TN_I32 : TN_I64, count, 0, 1);
}

/* All positions of a vector of bools, the true ones first and in their order. The others have
 * places of their own too, so that the scatter has no repeats to settle. */
static tn_node true_first(onnx_call *call, tn_node flags)
{
    int64_t length = onnx_count(flags);
    tn_node positions = positions_up_to(call->graph, length);
    tn_node so_far = tn_cumulative_sum(tn_cast(flags, tn_node_type(positions)), 0);
    tn_node count = length ? tn_slice(so_far, 0, length - 1, 1, 1) : tn_scalar(so_far, 0);
    tn_node places =
        tn_where(flags, onnx_plus(so_far, -1), tn_add(count, tn_subtract(positions, so_far)));
    call->count = tn_cast(tn_reshape(count, TN_SCALAR), TN_I64);
    return tn_scatter(tn_fill(call->graph, tn_node_type(positions), TN_SHAPE(length), 0), places,
                      positions, 0, TN_METHOD_REPLACE);
}

static tn_status non_zero(onnx_call *call)
{
    tn_node x = call->inputs[0], coordinates[TN_MAX_RANK];
    tn_shape shape = onnx_rank(x) ? tn_node_shape(x) : TN_SHAPE(1);
    tn_node rest = true_first(call, onnx_along(tn_cast(x, TN_BOOL), 0, 1));
    for (int64_t axis = shape.rank; axis-- > 0;) {
        tn_node size = tn_scalar(rest, (double)shape.sizes[axis]);
        coordinates[axis] = tn_cast(axis ? tn_mod(rest, size) : rest, TN_I64);
        rest = tn_divide(rest, size);
    }
    call->counted_axes[0] = 1;
    return onnx_yield(call, tn_stack(coordinates, (size_t)shape.rank, 0));
}

/* Without an axis, the input is taken as one list. */
static tn_status read_axis(onnx_call *call, tn_node *x, int64_t *axis)
{
    *x = onnx_attribute(call, "axis") ? call->inputs[0] : onnx_along(call->inputs[0], 0, 1);
    TN_TRY(onnx_axis(onnx_int(call, "axis", 0), onnx_rank(*x), axis));
    call->counted_axes[0] = *axis;
    return TN_OK;
}

static tn_status compress(onnx_call *call)
{
    tn_node x, condition = onnx_along(tn_cast(call->inputs[1], TN_BOOL), 0, 1);
    int64_t axis;
    TN_TRY(read_axis(call, &x, &axis));
    if (onnx_count(condition) > onnx_size(x, axis))
        condition = tn_slice(condition, 0, 0, onnx_size(x, axis), 1);
    return onnx_yield(call, tn_gather(x, true_first(call, condition), (int)axis));
}

static tn_node sorting_order(tn_node x)
{
    tn_node order;
    tn_sort(x, 0, false, &order);
    return order;
}

/* For each element of a matrix, how many distinct smaller values its column has. All NaNs are one.
 */
static tn_node ranks_in_columns(tn_node x)
{
    tn_node order, sorted = tn_sort(x, 0, false, &order);
    tn_node before = tn_pad(sorted, TN_SHAPE(1, 0), TN_SHAPE(0, 0), TN_PAD_EDGE, 0);
    before = tn_slice(before, 0, 0, onnx_size(x, 0), 1);
    tn_node is_new = tn_not(tn_or(tn_equal(sorted, before), tn_is_nan(before)));
    tn_node ranks = tn_cumulative_sum(tn_cast(is_new, tn_node_type(order)), 0);
    return tn_gather_elements(ranks, sorting_order(order), 0);
}

/* The same for whole rows in dictionary order. Each round ranks pairs of neighbouring columns. */
static tn_node ranks_of_rows(tn_node x)
{
    tn_node ranks = ranks_in_columns(x);
    for (int64_t width = onnx_size(x, 1); width > 1;) {
        ranks = tn_pad(tn_cast(ranks, TN_I64), TN_SHAPE(0, 0), TN_SHAPE(0, width % 2),
                       TN_PAD_CONSTANT, 0);
        width = (width + 1) / 2;
        tn_node high = onnx_times(tn_slice(ranks, 1, 0, width, 2), (double)onnx_size(x, 0));
        ranks = ranks_in_columns(tn_add(high, tn_slice(ranks, 1, 1, width, 2)));
    }
    return onnx_along(ranks, 0, 1);
}

static tn_status unique(onnx_call *call)
{
    tn_node x;
    int64_t axis;
    TN_TRY(read_axis(call, &x, &axis));
    int64_t length = onnx_size(x, axis);
    tn_node positions = positions_up_to(call->graph, length);
    tn_node zeros = tn_fill(call->graph, tn_node_type(positions), TN_SHAPE(length), 0);
    tn_node groups = zeros;
    if (onnx_count(x)) {
        tn_shape order = onnx_axis_range(-1, axis);
        for (order.sizes[0] = axis; order.rank < onnx_rank(x); order.rank++)
            order.sizes[order.rank] = order.rank;
        tn_node rows = tn_reshape(tn_permute(x, order), TN_SHAPE(length, -1));
        groups = ranks_of_rows(tn_node_type(x) == TN_BOOL ? tn_cast(rows, TN_I32) : rows);
    }
    /* A group without members keeps the last position, and so stays behind all others. */
    tn_node firsts =
        tn_scatter(onnx_plus(zeros, (double)(length - 1)), groups, positions, 0, TN_METHOD_MIN);
    tn_node sizes = tn_scatter_add(zeros, groups, onnx_plus(zeros, 1), 0);
    call->count = tn_sum(tn_cast(tn_cast(sizes, TN_BOOL), TN_I64));
    if (!onnx_int(call, "sorted", 1)) {
        tn_node order;
        firsts = tn_sort(firsts, 0, false, &order);
        sizes = tn_gather(sizes, order, 0);
        groups = tn_gather(sorting_order(order), groups, 0);
    }
    call->outputs[1] = tn_cast(firsts, TN_I64);
    call->outputs[2] = tn_cast(groups, TN_I64);
    call->outputs[3] = tn_cast(sizes, TN_I64);
    call->counted_axes[2] = ONNX_NO_AXIS;
    return onnx_yield(call, tn_gather(x, firsts, (int)axis));
}

static tn_status trim(onnx_call *call)
{
    int64_t count = 0;
    onnx_list axes;
    TN_TRY(onnx_input_int(call, ONNX_TRIM_COUNT, &count));
    TN_TRY(onnx_input_ints(call, ONNX_TRIM_AXES, &axes));
    for (size_t i = 0; i < call->output_count; i++) {
        tn_node padded = call->inputs[ONNX_TRIM_PADDED + i];
        call->outputs[i] = axes.items[i] == ONNX_NO_AXIS
                               ? padded
                               : tn_slice(padded, (int)axes.items[i], 0, count, 1);
    }
    return TN_OK;
}

const onnx_op onnx_trim_op = {"Trim", .build = trim,
                              .known = INPUT(ONNX_TRIM_COUNT) | INPUT(ONNX_TRIM_AXES)};

const onnx_op onnx_select_ops[] = {
    {"Compress", 1, 2, 2, .build = compress, .is_counted = true},
    {"NonMaxSuppression", 1, 2, 5, onnx_suppress_overlaps, .known = INPUT(2), .is_counted = true},
    {"NonZero", 1, 1, 1, .build = non_zero, .is_counted = true},
    {"Unique", 1, 1, 1, unique, .extra_outputs = 3, .is_counted = true},
    {0},
};
