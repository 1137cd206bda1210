/* Ops that look elements up by index, or put them in place by it. */
#include "onnx/op.h"

/* A negative index counts from the end. One before the start is left for the op to report. */
static tn_node from_start(tn_node index, int64_t length)
{
    tn_node negative = tn_less(index, tn_scalar(index, 0));
    tn_node reaches = tn_greater_equal(index, tn_scalar(index, (double)-length));
    return tn_where(tn_and(negative, reaches), onnx_plus(index, (double)length), index);
}

static tn_node is_below(tn_node index, int64_t length)
{
    return tn_and(tn_greater_equal(index, tn_scalar(index, 0)),
                  tn_less(index, tn_scalar(index, (double)length)));
}

static tn_status check_index_type(tn_node index)
{
    tn_type type = tn_node_type(index);
    REQUIRE(type == TN_I32 || type == TN_I64, "indices are i32 or i64, not %s", tn_type_name(type));
    return TN_OK;
}

static tn_status gather(onnx_call *call)
{
    tn_node x = call->inputs[0], index = call->inputs[1];
    int64_t axis, position = 0;
    TN_TRY(check_index_type(index));
    TN_TRY(onnx_axis(onnx_int(call, "axis", 0), onnx_rank(x), &axis));
    int64_t length = tn_node_shape(x).sizes[axis];
    if (!call->known[1] || onnx_rank(index) > 0)
        return onnx_yield(call, tn_gather(x, from_start(index, length), (int)axis));
    /* One known index is a view. */
    TN_TRY(onnx_input_int(call, 1, &position));
    TN_TRY(onnx_position(position, length, &position));
    return onnx_yield(call, onnx_remove_axis(tn_slice(x, (int)axis, position, 1, 1), axis));
}

static tn_status gather_elements(onnx_call *call)
{
    tn_node x = call->inputs[0];
    int64_t axis;
    TN_TRY(onnx_axis(onnx_int(call, "axis", 0), onnx_rank(x), &axis));
    tn_node index = from_start(call->inputs[1], tn_node_shape(x).sizes[axis]);
    return onnx_yield(call, tn_gather_elements(x, index, (int)axis));
}

/* Tuples of indices as rows of the data, which is seen as a matrix. */
typedef struct rows {
    tn_node index;   /* one for each tuple; -1 if any of its indices is out of range */
    tn_shape matrix; /* of the data */
    tn_shape looked_up;
} rows;

static tn_node row_of_tuples(tn_node tuples, tn_shape data, int64_t batch_axes, int64_t depth)
{
    tn_graph *graph = tn_node_graph(tuples);
    tn_shape shape = tn_node_shape(tuples);
    int64_t batches = onnx_span(data, 0, batch_axes);
    int64_t each = onnx_span(shape, batch_axes, shape.rank - 1);
    tuples = tn_reshape(tuples, TN_SHAPE(batches, each, depth));
    tn_node row = onnx_along(tn_range(graph, TN_I64, batches, 0, 1), 0, 3);
    tn_node valid = tn_fill(graph, TN_BOOL, TN_SHAPE(batches, each, 1), 1);
    for (int64_t i = 0; i < depth; i++) {
        int64_t length = data.sizes[batch_axes + i];
        tn_node index = from_start(tn_slice(tuples, 2, i, 1, 1), length);
        valid = tn_and(valid, is_below(index, length));
        row = tn_add(onnx_times(row, (double)length), index);
    }
    return tn_reshape(tn_where(valid, row, tn_scalar(row, -1)), TN_SHAPE(batches * each));
}

static tn_status find_rows(const onnx_call *call, int64_t batch_axes, rows *found)
{
    tn_shape data = tn_node_shape(call->inputs[0]), tuples = tn_node_shape(call->inputs[1]);
    TN_TRY(check_index_type(call->inputs[1]));
    bool fits = batch_axes >= 0 && batch_axes < tuples.rank &&
                tuples.sizes[tuples.rank - 1] <= data.rank - batch_axes;
    for (int64_t axis = 0; fits && axis < batch_axes; axis++)
        fits = data.sizes[axis] == tuples.sizes[axis];
    REQUIRE(fits, "indices %s do not fit data %s", tn_shape_format(tuples).text,
            tn_shape_format(data).text);
    int64_t depth = tuples.sizes[--tuples.rank], indexed = batch_axes + depth;
    TN_TRY(onnx_check_rank(tuples.rank + data.rank - indexed));
    for (int64_t axis = indexed; axis < data.rank; axis++)
        tuples.sizes[tuples.rank++] = data.sizes[axis];
    *found = (rows){
        .index = row_of_tuples(tn_cast(call->inputs[1], TN_I64), data, batch_axes, depth),
        .matrix = TN_SHAPE(onnx_span(data, 0, indexed), onnx_span(data, indexed, data.rank)),
        .looked_up = tuples,
    };
    return TN_OK;
}

static tn_status gather_nd(onnx_call *call)
{
    rows found;
    TN_TRY(find_rows(call, onnx_int(call, "batch_dims", 0), &found));
    tn_node gathered = tn_gather(tn_reshape(call->inputs[0], found.matrix), found.index, 0);
    return onnx_yield(call, tn_reshape(gathered, found.looked_up));
}

/* Each value is divided before it is added, so that no sum overflows. Integers round down, and
 * their remainders are added apart. */
static tn_node scatter_mean(tn_node matrix, tn_node index, tn_node updates)
{
    tn_graph *graph = tn_node_graph(matrix);
    tn_type type = tn_node_type(matrix);
    tn_type wide = tn_type_is_float(type) || type == TN_U64 ? tn_type_widen(type) : TN_I64;
    tn_node counts =
        tn_scatter_add(tn_fill(graph, wide, TN_SHAPE(onnx_size(matrix, 0), 1), 1), index,
                       tn_fill(graph, wide, TN_SHAPE(onnx_count(index), 1), 1), 0);
    tn_node shares = tn_gather(counts, index, 0);
    matrix = tn_cast(matrix, wide);
    updates = tn_cast(updates, wide);
    tn_node mean = tn_scatter_add(tn_divide(matrix, counts), index, tn_divide(updates, shares), 0);
    if (!tn_type_is_float(type)) {
        tn_node rests = tn_scatter_add(tn_mod(matrix, counts), index, tn_mod(updates, shares), 0);
        mean = tn_add(mean, tn_floor_divide(rests, counts));
    }
    return tn_cast(mean, type);
}

static tn_node scatter_by(tn_method method, tn_node matrix, tn_node index, tn_node updates)
{
    if (method == TN_METHOD_MEAN)
        return scatter_mean(matrix, index, updates);
    if (method == TN_METHOD_REPLACE || tn_node_type(matrix) != TN_BOOL)
        return tn_scatter(matrix, index, updates, 0, method);
    return tn_cast(tn_scatter(tn_cast(matrix, TN_I32), index, tn_cast(updates, TN_I32), 0, method),
                   TN_BOOL);
}

/* Puts the node's updates, which must have the shape looked up, at those rows of its data. */
static tn_status scatter_rows(onnx_call *call, rows found)
{
    static const char *const reductions[] = {"none", "add", "mul", "min", "max", "mean", NULL};
    static const tn_method methods[] = {TN_METHOD_REPLACE, TN_METHOD_SUM, TN_METHOD_PRODUCT,
                                        TN_METHOD_MIN,     TN_METHOD_MAX, TN_METHOD_MEAN};
    int reduction;
    TN_TRY(onnx_choice(call, "reduction", reductions, &reduction));
    tn_node x = call->inputs[0], updates = call->inputs[2], matrix = tn_reshape(x, found.matrix);
    REQUIRE(tn_shape_equal(tn_node_shape(updates), found.looked_up), "the updates are %s, not %s",
            tn_shape_format(tn_node_shape(updates)).text, tn_shape_format(found.looked_up).text);
    updates = tn_reshape(updates, TN_SHAPE(onnx_count(found.index), found.matrix.sizes[1]));
    matrix = scatter_by(methods[reduction], matrix, found.index, updates);
    return onnx_yield(call, tn_reshape(matrix, tn_node_shape(x)));
}

static tn_status scatter_nd(onnx_call *call)
{
    rows found;
    TN_TRY(find_rows(call, 0, &found));
    return scatter_rows(call, found);
}

/* Each element is a row of its own. */
static tn_status scatter_elements(onnx_call *call)
{
    tn_shape data = tn_node_shape(call->inputs[0]), shape = tn_node_shape(call->inputs[1]);
    int64_t axis;
    TN_TRY(check_index_type(call->inputs[1]));
    TN_TRY(onnx_axis(onnx_int(call, "axis", 0), data.rank, &axis));
    tn_node index = from_start(tn_cast(call->inputs[1], TN_I64), data.sizes[axis]);
    tn_node row = tn_scalar(index, 0);
    for (int64_t i = 0; i < data.rank; i++) {
        REQUIRE(shape.rank == data.rank && (i == axis || shape.sizes[i] <= data.sizes[i]),
                "indices %s do not fit data %s", tn_shape_format(shape).text,
                tn_shape_format(data).text);
        tn_node own = onnx_along(tn_range(call->graph, TN_I64, shape.sizes[i], 0, 1), i, data.rank);
        row = tn_add(onnx_times(row, (double)data.sizes[i]), i == axis ? index : own);
    }
    row = tn_where(is_below(index, data.sizes[axis]), row, tn_scalar(row, -1));
    return scatter_rows(call,
                        (rows){onnx_along(row, 0, 1), TN_SHAPE(tn_shape_elements(data), 1), shape});
}

/* Writes each sample's new rows into its cache, from a position of its own. */
static tn_status tensor_scatter(onnx_call *call)
{
    tn_node cache = call->inputs[0], update = call->inputs[1], starts = onnx_optional(call, 2);
    tn_shape shape = tn_node_shape(cache), part = shape;
    int circular;
    int64_t axis;
    TN_TRY(onnx_choice(call, "mode", (const char *[]){"linear", "circular", NULL}, &circular));
    TN_TRY(onnx_axis(onnx_int(call, "axis", -2), shape.rank, &axis));
    int64_t batch = shape.sizes[0], length = shape.sizes[axis],
            count = part.sizes[axis] = onnx_size(update, axis);
    REQUIRE(axis > 0 && count <= length && tn_shape_equal(tn_node_shape(update), part),
            "the update %s does not fit the cache %s along its axis",
            tn_shape_format(tn_node_shape(update)).text, tn_shape_format(shape).text);
    tn_node places = tn_range(call->graph, TN_I64, count, 0, 1);
    if (starts)
        places = tn_add(places, tn_reshape(tn_cast(starts, TN_I64), TN_SHAPE(batch, 1, 1)));
    if (circular)
        places = tn_floor_mod(places, onnx_integer(places, length));
    int64_t lines = onnx_span(shape, 1, axis), width = onnx_span(shape, axis + 1, shape.rank);
    tn_node firsts = tn_reshape(tn_range(call->graph, TN_I64, batch * lines, 0, (double)length),
                                TN_SHAPE(batch, lines, 1));
    places = tn_where(is_below(places, length), tn_add(firsts, places), tn_scalar(places, -1));
    cache =
        tn_scatter(tn_reshape(cache, TN_SHAPE(batch * lines * length, width)), places,
                   tn_reshape(update, TN_SHAPE(batch, lines, count, width)), 0, TN_METHOD_REPLACE);
    return onnx_yield(call, tn_reshape(cache, shape));
}

static tn_status reverse_sequence(onnx_call *call)
{
    tn_node x = call->inputs[0], lengths = tn_cast(call->inputs[1], TN_I64);
    int64_t time = onnx_int(call, "time_axis", 0), batch = onnx_int(call, "batch_axis", 1),
            rank = onnx_rank(x);
    REQUIRE(rank >= 2 && (time == 0 || time == 1) && batch == 1 - time &&
                onnx_count(lengths) == onnx_size(x, batch),
            "time and batch must be the first two axes, with a length for each sample");
    lengths = onnx_along(lengths, batch, rank);
    tn_node steps = onnx_along(tn_range(call->graph, TN_I64, onnx_size(x, time), 0, 1), time, rank);
    tn_node sources =
        tn_where(tn_less(steps, lengths), tn_subtract(onnx_plus(lengths, -1), steps), steps);
    return onnx_yield(call,
                      tn_gather_elements(x, tn_broadcast(sources, tn_node_shape(x)), (int)time));
}

static tn_status one_hot(onnx_call *call)
{
    tn_node index = call->inputs[0], values = tn_reshape(call->inputs[2], TN_SHAPE(2));
    int64_t rank = onnx_rank(index) + 1, depth = 0, axis;
    TN_TRY(onnx_check_rank(rank));
    TN_TRY(onnx_input_int(call, 1, &depth));
    TN_TRY(onnx_axis(onnx_int(call, "axis", -1), rank, &axis));
    if (tn_node_type(index) != TN_I32)
        index = tn_cast(index, TN_I64);
    if (call->opset >= 11)
        index = from_start(index, depth);
    tn_node classes = tn_range(call->graph, tn_node_type(index), depth, 0, 1);
    tn_node hot = tn_equal(onnx_insert_axis(index, axis), onnx_along(classes, axis, rank));
    return onnx_yield(call,
                      tn_where(hot, tn_slice(values, 0, 1, 1, 1), tn_slice(values, 0, 0, 1, 1)));
}

const onnx_op onnx_index_ops[] = {
    {"Gather", 1, 2, 2, .build = gather},
    {"GatherElements", 1, 2, 2, .build = gather_elements},
    {"GatherND", 1, 2, 2, .build = gather_nd},
    {"OneHot", 1, 3, 3, one_hot, .known = INPUT(1)},
    {"ReverseSequence", 1, 2, 2, .build = reverse_sequence},
    {"Scatter", 1, 3, 3, .build = scatter_elements},
    {"ScatterElements", 1, 3, 3, .build = scatter_elements},
    {"ScatterND", 1, 3, 3, .build = scatter_nd},
    {"TensorScatter", 1, 2, 3, .build = tensor_scatter},
    {0},
};
