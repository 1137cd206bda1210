/* Reductions, running sums and products, and the largest few. */
#include "onnx/op.h"

#include <math.h>

enum reduction { SUM, MEAN, PRODUCT, MIN, MAX, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

static tn_node reduce_by(enum reduction kind, tn_node x, tn_shape axes, bool keep)
{
    switch (kind) {
    case MEAN:
        return tn_reduce(x, TN_METHOD_MEAN, axes, keep);
    case PRODUCT:
        return tn_reduce(x, TN_METHOD_PRODUCT, axes, keep);
    case MIN:
        return tn_reduce(x, TN_METHOD_MIN, axes, keep);
    case MAX:
        return tn_reduce(x, TN_METHOD_MAX, axes, keep);
    case L1:
        return reduce_by(SUM, tn_abs(x), axes, keep);
    case L2:
        return onnx_root(reduce_by(SUM_SQUARE, x, axes, keep), 2);
    case SUM_SQUARE:
        return reduce_by(SUM, tn_square(x), axes, keep);
    case LOG_SUM:
        return tn_log(reduce_by(SUM, x, axes, keep));
    case LOG_SUM_EXP:
        return tn_log_sum_exp(x, axes, keep);
    default:
        return tn_reduce(x, TN_METHOD_SUM, axes, keep);
    }
}

static tn_type working_type(enum reduction kind, tn_type type)
{
    if (kind == L2 || kind == LOG_SUM || kind == LOG_SUM_EXP)
        return tn_type_is_float(type) ? tn_type_widen(type) : TN_F64;
    return type == TN_BOOL ? TN_U8 : type;
}

static tn_status reduce(onnx_call *call)
{
    enum reduction kind = call->op->variant;
    tn_node x = call->inputs[0];
    tn_type type = tn_node_type(x);
    onnx_list given;
    tn_shape axes;
    TN_TRY(onnx_moved_ints(call, "axes", 1, kind == SUM ? 13 : 18, &given));
    TN_TRY(onnx_axes(given, onnx_rank(x), &axes));
    if (!axes.rank && !onnx_int(call, "noop_with_empty_axes", 0))
        axes = onnx_axis_range(0, onnx_rank(x));
    x = reduce_by(kind, tn_cast(x, working_type(kind, type)), axes, onnx_int(call, "keepdims", 1));
    return onnx_yield(call, tn_cast(x, type));
}

static tn_node reversed(tn_node x, int64_t axis)
{
    int64_t length = tn_node_shape(x).sizes[axis];
    return length > 1 ? tn_slice(x, (int)axis, length - 1, length, -1) : x;
}

static tn_status find_extreme(onnx_call *call)
{
    tn_node x = call->inputs[0];
    int64_t axis;
    TN_TRY(onnx_axis(onnx_int(call, "axis", 0), onnx_rank(x), &axis));
    bool last = onnx_int(call, "select_last_index", 0);
    tn_node index = tn_reduce(last ? reversed(x, axis) : x, (tn_method)call->op->variant,
                              TN_SHAPE(axis), onnx_int(call, "keepdims", 1));
    if (last)
        index = tn_subtract(tn_scalar(index, (double)(tn_node_shape(x).sizes[axis] - 1)), index);
    return onnx_yield(call, tn_cast(index, TN_I64));
}

static tn_node shifted(tn_node x, int64_t axis, int64_t distance, double filler)
{
    tn_shape before = {.rank = onnx_rank(x)}, after = before;
    before.sizes[axis] = distance;
    after.sizes[axis] = -distance;
    return onnx_count(x) ? tn_pad(x, before, after, TN_PAD_CONSTANT, filler) : x;
}

static tn_status accumulate(onnx_call *call)
{
    tn_node x = call->inputs[0];
    int64_t axis = 0;
    TN_TRY(onnx_input_int(call, 1, &axis));
    TN_TRY(onnx_axis(axis, onnx_rank(x), &axis));
    bool reverse = onnx_int(call, "reverse", 0);
    if (reverse)
        x = reversed(x, axis);
    tn_method method = (tn_method)call->op->variant;
    if (onnx_int(call, "exclusive", 0))
        x = shifted(x, axis, 1, method == TN_METHOD_PRODUCT);
    x = tn_scan(x, method, (int)axis);
    return onnx_yield(call, reverse ? reversed(x, axis) : x);
}

static tn_node log_add_exp(tn_node a, tn_node b)
{
    tn_node high = tn_maximum(a, b), gap = tn_subtract(tn_minimum(a, b), high);
    gap = tn_where(tn_is_finite(high), gap, tn_scalar(gap, 0));
    return tn_add(high, tn_log1p(tn_exp(gap)));
}

/* One shift for a whole line would lose its small prefixes, so each round doubles what a result
 * covers. */
static tn_status log_cumulative_sum_exp(onnx_call *call)
{
    tn_node x = call->inputs[0];
    int64_t axis;
    TN_TRY(onnx_axis(onnx_int(call, "axis", 0), onnx_rank(x), &axis));
    for (int64_t distance = 1; distance < onnx_size(x, axis); distance *= 2)
        x = log_add_exp(x, shifted(x, axis, distance, -INFINITY));
    return onnx_yield(call, x);
}

static tn_status top_k(onnx_call *call)
{
    tn_node x = call->inputs[0], places;
    int64_t axis, k = onnx_int(call, "k", -1);
    TN_TRY(onnx_axis(onnx_int(call, "axis", -1), onnx_rank(x), &axis));
    REQUIRE((call->opset >= 10) == (onnx_optional(call, 1) != NULL),
            "'k' is an input from opset 10, and an attribute before");
    TN_TRY(onnx_input_int(call, 1, &k));
    call->outputs[0] = tn_top_k(x, k, (int)axis, onnx_int(call, "largest", 1), &places);
    call->outputs[1] = tn_cast(places, TN_I64);
    return TN_OK;
}

const onnx_op onnx_reduce_ops[] = {
    {"ArgMax", 1, 1, 1, find_extreme, .variant = TN_METHOD_ARGMAX},
    {"ArgMin", 1, 1, 1, find_extreme, .variant = TN_METHOD_ARGMIN},
    {"CumProd", 1, 2, 2, accumulate, .known = INPUT(1), .variant = TN_METHOD_PRODUCT},
    {"CumSum", 1, 2, 2, accumulate, .known = INPUT(1), .variant = TN_METHOD_SUM},
    {"LogCumSumExp", 1, 1, 1, log_cumulative_sum_exp, .widens = true},
    {"ReduceL1", 1, 1, 2, reduce, .known = INPUT(1), .variant = L1},
    {"ReduceL2", 1, 1, 2, reduce, .known = INPUT(1), .variant = L2},
    {"ReduceLogSum", 1, 1, 2, reduce, .known = INPUT(1), .variant = LOG_SUM},
    {"ReduceLogSumExp", 1, 1, 2, reduce, .known = INPUT(1), .variant = LOG_SUM_EXP},
    {"ReduceMax", 1, 1, 2, reduce, .known = INPUT(1), .variant = MAX},
    {"ReduceMean", 1, 1, 2, reduce, .known = INPUT(1), .variant = MEAN},
    {"ReduceMin", 1, 1, 2, reduce, .known = INPUT(1), .variant = MIN},
    {"ReduceProd", 1, 1, 2, reduce, .known = INPUT(1), .variant = PRODUCT},
    {"ReduceSum", 1, 1, 2, reduce, .known = INPUT(1), .variant = SUM},
    {"ReduceSumSquare", 1, 1, 2, reduce, .known = INPUT(1), .widens = true, .variant = SUM_SQUARE},
    {"TopK", 1, 1, 2, top_k, .extra_outputs = 1, .known = INPUT(1)},
    {0},
};
