/* Ops that make a tensor from a shape or from a few numbers. */
#include "onnx/op.h"

#include <math.h>
#include <string.h>

static tn_status yield_integers(onnx_call *call, tn_shape shape, const int64_t *items)
{
    size_t count = (size_t)tn_shape_elements(shape);
    int64_t *copy = onnx_pool_alloc(call->pool, count, sizeof *copy);
    TRY_ALLOC(copy);
    call->result = memcpy(copy, items, count * sizeof *copy);
    return onnx_yield(call, onnx_constant(call->graph, TN_I64, shape, copy));
}

static int64_t clamped_axis(int64_t axis, int64_t rank)
{
    if (axis < -rank)
        return 0;
    if (axis < 0)
        return axis + rank;
    return axis < rank ? axis : rank;
}

static tn_status shape_of(onnx_call *call)
{
    tn_shape shape = tn_node_shape(call->inputs[0]);
    int64_t start = clamped_axis(onnx_int(call, "start", 0), shape.rank);
    int64_t end = clamped_axis(onnx_int(call, "end", shape.rank), shape.rank);
    return yield_integers(call, TN_SHAPE(end > start ? end - start : 0), shape.sizes + start);
}

static tn_status size_of(onnx_call *call)
{
    int64_t count = onnx_count(call->inputs[0]);
    return yield_integers(call, TN_SCALAR, &count);
}

static tn_status constant_of_shape(onnx_call *call)
{
    static const float zero = 0;
    onnx_tensor value = {TN_F32, TN_SCALAR, (void *)&zero};
    if (onnx_attribute(call, "value"))
        TN_TRY(onnx_array(call, "value", &value));
    REQUIRE(tn_shape_elements(value.shape) == 1, "'value' must be one number");
    onnx_list sizes;
    tn_shape shape;
    TN_TRY(onnx_input_ints(call, 0, &sizes));
    TN_TRY(onnx_list_shape(sizes, &shape));
    int64_t count = tn_shape_elements(shape);
    REQUIRE(count >= 0, "shape %s is negative or too large", tn_shape_format(shape).text);
    tn_node number = onnx_constant(call->graph, value.type, TN_SCALAR, value.data);
    return onnx_yield(call, tn_broadcast(number, shape));
}

static tn_status integer_range(onnx_call *call, tn_type type)
{
    int64_t start = 0, limit = 0, step = 0;
    TN_TRY(onnx_input_int(call, 0, &start));
    TN_TRY(onnx_input_int(call, 1, &limit));
    TN_TRY(onnx_input_int(call, 2, &step));
    REQUIRE(step != 0, "the range has no end");
    /* The distance between two i64 may need all 64 bits. */
    uint64_t distance =
        step > 0 ? (uint64_t)limit - (uint64_t)start : (uint64_t)start - (uint64_t)limit;
    uint64_t stride = step > 0 ? (uint64_t)step : -(uint64_t)step;
    uint64_t count = (step > 0 ? limit > start : limit < start) ? (distance - 1) / stride + 1 : 0;
    REQUIRE(count <= INT64_MAX, "the range is too long");
    tn_node steps = tn_range(call->graph, tn_type_widen(type), (int64_t)count, 0, 1);
    tn_node values =
        tn_add(tn_multiply(steps, onnx_integer(steps, step)), onnx_integer(steps, start));
    return onnx_yield(call, tn_cast(values, type));
}

/* The length is computed in the inputs' type, where 0.1 to 1.1 by 0.1 has ten values. */
static tn_status range(onnx_call *call)
{
    tn_type type = tn_node_type(call->inputs[0]);
    if (!tn_type_is_float(type))
        return integer_range(call, type);
    double start = 0, limit = 0, step = 0;
    TN_TRY(onnx_input_real(call, 0, &start));
    TN_TRY(onnx_input_real(call, 1, &limit));
    TN_TRY(onnx_input_real(call, 2, &step));
    double count = type == TN_F64 ? ceil((limit - start) / step)
                                  : ceilf(((float)limit - (float)start) / (float)step);
    REQUIRE(step != 0 && count < ONNX_EXACT_IN_DOUBLE, "the range has no end");
    return onnx_yield(call, tn_range(call->graph, type, (int64_t)fmax(count, 0), start, step));
}

/* Whether each element of a matrix is in `relation` to the given diagonal, from its right. */
static tn_node against_diagonal(tn_graph *graph, int64_t rows, int64_t columns, int64_t diagonal,
                                tn_node (*relation)(tn_node a, tn_node b))
{
    tn_type type = rows + columns < INT32_MAX ? TN_I32 : TN_I64;
    double offset = fmin(fmax((double)diagonal, (double)-rows), (double)columns);
    return relation(tn_range(graph, type, columns, 0, 1),
                    onnx_along(tn_range(graph, type, rows, offset, 1), 0, 2));
}

static tn_status eye_like(onnx_call *call)
{
    tn_shape shape = tn_node_shape(call->inputs[0]);
    tn_type type = tn_node_type(call->inputs[0]);
    REQUIRE(shape.rank == 2, "the input must be a matrix, not %s", tn_shape_format(shape).text);
    TN_TRY(onnx_type(call, "dtype", &type));
    tn_node ones = against_diagonal(call->graph, shape.sizes[0], shape.sizes[1],
                                    onnx_int(call, "k", 0), tn_equal);
    return onnx_yield(call, tn_cast(ones, type));
}

static tn_status trilu(onnx_call *call)
{
    tn_node x = call->inputs[0];
    tn_shape shape = tn_node_shape(x);
    REQUIRE(shape.rank >= 2, "the input must hold matrices, not %s", tn_shape_format(shape).text);
    int64_t diagonal = 0;
    TN_TRY(onnx_input_int(call, 1, &diagonal));
    tn_node kept =
        against_diagonal(call->graph, shape.sizes[shape.rank - 2], shape.sizes[shape.rank - 1],
                         diagonal, onnx_int(call, "upper", 1) ? tn_greater_equal : tn_less_equal);
    return onnx_yield(call, tn_where(kept, x, tn_scalar(x, 0)));
}

const onnx_op onnx_generator_ops[] = {
    {"ConstantOfShape", 1, 1, 1, constant_of_shape, .known = INPUT(0)},
    {"EyeLike", 1, 1, 1, eye_like, .unread = INPUT(0)},
    {"Range", 1, 3, 3, range, .known = INPUT(0) | INPUT(1) | INPUT(2)},
    {"Shape", 1, 1, 1, shape_of, .unread = INPUT(0)},
    {"Size", 1, 1, 1, size_of, .unread = INPUT(0)},
    {"Trilu", 1, 1, 2, trilu, .known = INPUT(1)},
    {0},
};
