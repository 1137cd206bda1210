/* The primitives that ONNX has an op for, or that have no simpler form. */
#include "base/types.h"
#include "onnx/export/export.h"

/* Holds an op's first result, if that is read, in any shape of all its elements. */
static void give_shaped(const source *op, value y, tn_shape shape)
{
    if (op->results[0])
        hold(op->results[0], y, shape);
}

void give(const source *op, value y)
{
    give_shaped(op, y, op->results[0]->info.shape);
}

static void emit_softmax(const source *op)
{
    source *x = op->inputs[0];
    tn_shape shape = x->held_shape;
    bool keeps_rows = shape.rank > 0 && shape.sizes[shape.rank - 1] == x->info.shape.sizes[1] &&
                      tn_shape_elements(shape) == tn_shape_elements(x->info.shape);
    shape = keeps_rows ? shape : x->info.shape;
    give_shaped(op, EMIT("Softmax", reshaped(x, shape)), shape);
}

static void emit_reduce(const source *op)
{
    static const char *const names[] = {
        [TN_METHOD_SUM] = "ReduceSum", [TN_METHOD_PRODUCT] = "ReduceProd",
        [TN_METHOD_MIN] = "ReduceMin", [TN_METHOD_MAX] = "ReduceMax",
        [TN_METHOD_ARGMIN] = "ArgMin", [TN_METHOD_ARGMAX] = "ArgMax"};
    const tn_method method = op->info.op->method;
    value x = widened(whole(op->inputs[0]));
    tn_shape axes = TN_SCALAR;
    for (int64_t axis = 0; axis < TN_MAX_RANK; axis++)
        if (op->info.op->axes >> axis & 1)
            axes.sizes[axes.rank++] = axis;
    if (method == TN_METHOD_ARGMIN || method == TN_METHOD_ARGMAX)
        give(op, with_integer(emit_node(x->owner, names[method], TN_I64, &x, 1), "axis",
                              axes.sizes[0]));
    else
        give(op, EMIT(names[method], x, integer_list(x->owner, axes)));
}

static void emit_matmul(const source *op)
{
    value factors[2];
    bool is_flipped[2];
    const bool is_gemm =
        op->inputs[0]->info.shape.rank == 2 && tn_type_is_float(op->inputs[0]->info.type);
    for (int i = 0; i < 2; i++) {
        is_flipped[i] = is_gemm && op->inputs[i]->info.kind == TN_NODE_PERMUTE;
        factors[i] = widened(whole(is_flipped[i] ? op->inputs[i]->inputs[0] : op->inputs[i]));
    }
    value y = emit_like(is_gemm ? "Gemm" : "MatMul", factors, 2);
    y = is_flipped[0] ? with_integer(y, "transA", 1) : y;
    give(op, is_flipped[1] ? with_integer(y, "transB", 1) : y);
}

/* ONNX's op works on the last axes, in f32, and its statistics are not these. */
static bool is_layer_norm(const tn_node_info *op, const source *x)
{
    const uint32_t axes = op->op->axes;
    return op->op->method == TN_METHOD_STANDARD && op->results == 1 && x->info.type != TN_F64 &&
           axes && axes + (axes & -axes) == 1U << x->info.shape.rank;
}

/* natural.c replaces the scale of ones, and reads the first attribute. */
static void emit_layer_norm(const source *op)
{
    const tn_shape full = op->inputs[0]->info.shape;
    tn_shape last = TN_SCALAR;
    for (int64_t axis = __builtin_ctz(op->info.op->axes); axis < full.rank; axis++)
        last.sizes[last.rank++] = full.sizes[axis];
    value x = whole(op->inputs[0]), y = EMIT("LayerNormalization", x, expand(scalar(x, 1), last));
    give(op, with_real(with_integer(y, "axis", -last.rank), "epsilon", op->info.op->epsilon));
}

static void emit_gather(const source *op)
{
    source *index = op->inputs[1];
    tn_shape table, shape = TN_SCALAR, list = index->held_shape;
    int64_t axis;
    value x = around_axis(op->inputs[0], &table, &axis);
    if (tn_shape_elements(list) != index->info.shape.sizes[0] ||
        table.rank + list.rank > TN_MAX_RANK)
        list = index->info.shape;
    for (int64_t i = 0; i < table.rank - 1 + list.rank; i++)
        shape.sizes[shape.rank++] = i < axis               ? table.sizes[i]
                                    : i < axis + list.rank ? list.sizes[i - axis]
                                                           : table.sizes[i - list.rank + 1];
    give_shaped(op, with_integer(EMIT("Gather", x, reshaped(index, list)), "axis", axis), shape);
}

value scatter(value table, value index, value updates, int64_t axis, tn_method method)
{
    static const char *const reductions[] = {[TN_METHOD_SUM] = "add",
                                             [TN_METHOD_PRODUCT] = "mul",
                                             [TN_METHOD_MIN] = "min",
                                             [TN_METHOD_MAX] = "max",
                                             [TN_METHOD_REPLACE] = "none"};
    const tn_type type = signed_twin(tn_type_widen(table->type));
    value y = EMIT("ScatterElements", cast(table, type), index, cast(updates, type));
    return with_text(with_integer(y, "axis", axis), "reduction", reductions[method]);
}

static void emit_scatter(const source *op)
{
    const tn_shape shape = op->inputs[1]->info.shape;
    value index = expand(reshaped(op->inputs[0], TN_SHAPE(shape.sizes[1], 1)), shape);
    const tn_method method =
        op->info.op->kind == TN_OP_SCATTER ? op->info.op->method : TN_METHOD_SUM;
    give(op, scatter(whole(op->inputs[2]), index, whole(op->inputs[1]), 1, method));
}

static void emit_sort(const source *op)
{
    const source *any = op->results[0] ? op->results[0] : op->results[1];
    tn_shape shape;
    int64_t axis;
    value x = widened(around_axis(op->inputs[0], &shape, &axis));
    shape.sizes[axis] = any->info.shape.sizes[1];
    value y = with_integer(EMIT("TopK", x, integer_list(x->owner, TN_SHAPE(shape.sizes[axis]))),
                           "axis", axis);
    y = with_integer(y, "largest", op->info.op->method == TN_METHOD_MAX);
    value indices = second_output(y);
    give_shaped(op, y, shape);
    if (op->results[1])
        hold(op->results[1], indices, shape);
}

static bool is_running_sum(const tn_node_info *op, const source *x)
{
    (void)x;
    return op->op->method == TN_METHOD_SUM;
}

static value running_sum(value x, int64_t axis)
{
    return EMIT("CumSum", x, constant(x->owner, TN_I64, TN_SCALAR, &axis));
}

static void emit_running_sum(const source *op)
{
    tn_shape shape;
    int64_t axis;
    value x = widened(around_axis(op->inputs[0], &shape, &axis));
    give_shaped(op, running_sum(cast(x, tn_type_widen(x->type)), axis), shape);
}

/* Lists of features [B, K], in which those from the first -1 on are row 0 with the weight 0. */
typedef struct feature_lists {
    value rows, weights;
} feature_lists;

/* `values` may be NULL. */
static feature_lists end_lists(source *index, source *values, tn_type type)
{
    value given = whole(index), zero = scalar(given, 0);
    value ends = running_sum(cast(compare("Equal", given, scalar(given, -1)), given->type), 1);
    value is_listed = compare("Equal", ends, zero);
    value weights =
        values ? where(is_listed, whole(values), scalar(values->held, 0)) : cast(is_listed, type);
    return (feature_lists){where(is_listed, given, zero), weights};
}

static void emit_sparse_to_dense(const source *op)
{
    feature_lists lists = end_lists(op->inputs[0], NULL, TN_F32);
    value zeros = expand(scalar(lists.weights, 0), op->results[0]->info.shape);
    give(op, scatter(zeros, lists.rows, lists.weights, 1, TN_METHOD_MAX));
}

static void emit_sparse_affine(const source *op)
{
    const int64_t *index = op->inputs[1]->info.shape.sizes;
    value table = whole(op->inputs[0]);
    feature_lists lists = end_lists(op->inputs[1], op->inputs[2], table->type);
    value y = EMIT("MatMul", reshape(lists.weights, TN_SHAPE(index[0], 1, index[1])),
                   EMIT("Gather", table, lists.rows));
    give_shaped(op, y, TN_SHAPE(index[0], 1, op->results[0]->info.shape.sizes[1]));
}

static void emit_sparse_affine_backprop(const source *op)
{
    const int64_t *index = op->inputs[1]->info.shape.sizes,
                  width = op->inputs[0]->info.shape.sizes[1];
    const tn_shape terms = TN_SHAPE(index[0] * index[1], width);
    value dy = reshaped(op->inputs[0], TN_SHAPE(index[0], 1, width));
    feature_lists lists = end_lists(op->inputs[1], op->inputs[2], dy->type);
    value updates = EMIT("Mul", reshape(lists.weights, TN_SHAPE(index[0], index[1], 1)), dy);
    value rows = expand(reshape(lists.rows, TN_SHAPE(terms.sizes[0], 1)), terms);
    value zeros = expand(scalar(dy, 0), op->results[0]->info.shape);
    give(op, scatter(zeros, rows, reshape(updates, terms), 0, TN_METHOD_SUM));
}

const primitive_form *find_form(tn_op_kind kind)
{
    static const primitive_form forms[] = {
        [TN_OP_SOFTMAX] = {emit_softmax, NULL},
        [TN_OP_SPARSE_TO_DENSE] = {emit_sparse_to_dense, NULL},
        [TN_OP_REDUCE] = {emit_reduce, NULL},
        [TN_OP_MATMUL] = {emit_matmul, NULL},
        [TN_OP_CONV] = {emit_conv, NULL},
        [TN_OP_CONV_BACKPROP_INPUT] = {emit_conv_backprop_input, NULL},
        [TN_OP_CONV_BACKPROP_WEIGHTS] = {emit_conv_backprop_weights, NULL},
        [TN_OP_POOL] = {emit_pool, NULL},
        [TN_OP_POOL_BACKPROP] = {emit_pool_backprop, NULL},
        [TN_OP_NORM] = {emit_layer_norm, is_layer_norm},
        [TN_OP_GATHER] = {emit_gather, NULL},
        [TN_OP_SCATTER_ADD] = {emit_scatter, NULL},
        [TN_OP_SPARSE_AFFINE] = {emit_sparse_affine, NULL},
        [TN_OP_SPARSE_AFFINE_BACKPROP] = {emit_sparse_affine_backprop, NULL},
        [TN_OP_SCATTER] = {emit_scatter, NULL},
        [TN_OP_SORT] = {emit_sort, NULL},
        [TN_OP_SCAN] = {emit_running_sum, is_running_sum},
    };
    return (size_t)kind < COUNT_OF(forms) && forms[kind].emit ? &forms[kind] : NULL;
}
