/* Determinants, and products with a matrix that each row chooses. */
#include "onnx/op.h"

/* Eliminates the first column of [batch, n, n] with its largest element, and gives that pivot with
 * the sign of the swap. The matrices become [batch, n - 1, n - 1]. */
static tn_node eliminate(tn_node *matrices)
{
    tn_node all = *matrices;
    int64_t batch = onnx_size(all, 0), n = onnx_size(all, 1);
    tn_node best =
        tn_reduce(tn_abs(tn_slice(all, 2, 0, 1, 1)), TN_METHOD_ARGMAX, TN_SHAPE(1), true);
    tn_node row = tn_gather_elements(all, tn_broadcast(best, TN_SHAPE(batch, 1, n)), 1);
    tn_node places =
        onnx_along(tn_range(tn_node_graph(all), tn_node_type(best), n - 1, 1, 1), 1, 3);
    tn_node others =
        tn_where(tn_equal(places, best), tn_slice(all, 1, 0, 1, 1), tn_slice(all, 1, 1, n - 1, 1));
    tn_node pivot = tn_slice(row, 2, 0, 1, 1);
    tn_node divisor = tn_where(tn_equal(pivot, tn_scalar(pivot, 0)), tn_scalar(pivot, 1), pivot);
    tn_node factors = tn_divide(tn_slice(others, 2, 0, 1, 1), divisor);
    *matrices = tn_subtract(tn_slice(others, 2, 1, n - 1, 1),
                            tn_multiply(factors, tn_slice(row, 2, 1, n - 1, 1)));
    return tn_where(tn_equal(best, tn_scalar(best, 0)), pivot, tn_negate(pivot));
}

static tn_status determinant(onnx_call *call)
{
    tn_node x = call->inputs[0];
    tn_shape batch = tn_node_shape(x);
    int64_t n = onnx_size(x, batch.rank - 1);
    REQUIRE(batch.rank >= 2 && batch.sizes[batch.rank - 2] == n, "%s does not hold square matrices",
            tn_shape_format(batch).text);
    batch.rank -= 2;
    int64_t count = tn_shape_elements(batch);
    x = tn_reshape(x, TN_SHAPE(count, n, n));
    tn_node product = tn_fill(call->graph, tn_node_type(x), TN_SHAPE(count, 1, 1), 1);
    for (int64_t i = 0; count && i < n && !tn_graph_status(call->graph); i++)
        product = tn_multiply(product, eliminate(&x));
    return onnx_yield(call, tn_reshape(product, batch));
}

/* With fewer choices than groups, as when decoding, only the chosen matrices are read. Otherwise
 * each row is multiplied by all of them, in products that are large enough to be fast. */
static tn_status grouped_matmul(onnx_call *call)
{
    tn_node x = call->inputs[0], weights = call->inputs[1], groups = call->inputs[2];
    tn_node bias = onnx_optional(call, 3), y;
    REQUIRE(onnx_rank(x) == 2 && onnx_rank(weights) == 3 && onnx_rank(groups) == 2 &&
                onnx_size(groups, 0) == onnx_size(x, 0),
            "it takes [M, K], [G, K, N] and [M, S]");
    bool transposed = onnx_int(call, "transB", 0);
    uint32_t flags = transposed ? TN_GEMM_TRANSPOSE_B : 0;
    int64_t rows = onnx_size(x, 0), width = onnx_size(weights, transposed ? 1 : 2);
    tn_shape shape = TN_SHAPE(rows, onnx_size(groups, 1), width);
    if (onnx_count(groups) < onnx_size(weights, 0)) {
        x = tn_reshape(x, TN_SHAPE(rows, 1, 1, onnx_size(x, 1)));
        y = tn_reshape(tn_gemm(x, tn_gather(weights, groups, 0), NULL, 1, 0, flags), shape);
    } else {
        tn_node all = tn_transpose(tn_gemm(x, weights, NULL, 1, 0, flags), 0, 1);
        y = tn_gather_elements(all, tn_broadcast(onnx_insert_axis(groups, 2), shape), 1);
    }
    return onnx_yield(call, bias ? tn_add(y, tn_gather(bias, groups, 0)) : y);
}

const onnx_op onnx_matrix_ops[] = {
    {"Det", 1, 1, 1, determinant, .widens = true},
    {"GroupedMatMul", 1, 3, 4, .build = grouped_matmul},
    {0},
};
