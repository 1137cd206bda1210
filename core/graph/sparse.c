/* Ops on lists of features, in which the first -1 ends a sample's list. */
#include "graph/build.h"

static tn_status check_lists(tn_node index, int64_t features)
{
    TN_TRY(check_types(INDICES, &index, 1));
    REQUIRE(index->shape.rank == 2, "the index must be [B, K]");
    REQUIRE(features > 0 || is_empty(index), "there is nothing for the indices to name");
    return TN_OK;
}

tn_node tn_sparse_to_dense(tn_node index, tn_type type, int64_t width)
{
    BEGIN_OP("sparse_to_dense", index);
    OP_TRY(check_lists(index, width));
    tn_shape shape = shape_with(index->shape, 1, width);
    OP_TRY(check_tensor(type, shape));
    if (is_empty(index))
        return tn_fill(scope.graph, type, shape, 0);
    op_draft draft = {.op.attributes.kind = TN_OP_SPARSE_TO_DENSE};
    tn_type computed = tn_type_is_float(type) ? type : TN_F32;
    return tn_cast(node_add_single(draft, computed, shape, &index, 1), type);
}

/* Each listed row's product with its sample's dy, and 0 after the end of a list. */
static tn_node values_gradient(tn_node weights, tn_node index, tn_node dy)
{
    tn_node is_listed = equals(tn_cumulative_sum(tn_cast(equals(index, -1), TN_I32), 1), 0);
    tn_node rows = tn_gather(weights, zero_unless(is_listed, index), 0);
    tn_node column = tn_reshape(dy, TN_SHAPE(dy->shape.sizes[0], last_size(dy), 1));
    return zero_unless(is_listed, tn_reshape(tn_matmul(rows, column), index->shape));
}

static void sparse_affine_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                                   tn_node *gradients)
{
    tn_node weights = node->inputs[0], index = node->inputs[1], values = node->inputs[2];
    op_draft draft = {.op.attributes.kind = TN_OP_SPARSE_AFFINE_BACKPROP};
    if (wanted[0])
        gradients[0] =
            node_add_single(draft, weights->type, weights->shape, NODES(dy[0], index, values));
    if (wanted[2])
        gradients[2] = values_gradient(weights, index, dy[0]);
}

tn_node tn_sparse_affine(tn_node weights, tn_node index, tn_node values, tn_node bias)
{
    BEGIN_OP_WITH_OPTIONAL("sparse_affine", 2, weights, index, values, bias);
    values = convert_float(values, weights->type);
    bias = convert_float(bias, weights->type);
    OP_TRY(check_types(FLOATS, NODES(weights, values, bias)));
    OP_REQUIRE(weights->shape.rank == 2, "the weights must be [R, N]");
    OP_TRY(check_lists(index, weights->shape.sizes[0]));
    OP_TRY(check_shape_of("the values", values, index->shape));
    OP_TRY(check_shape_of("the bias", bias, TN_SHAPE(last_size(weights))));
    tn_shape shape = shape_with(index->shape, 1, last_size(weights));
    op_draft draft = {.op.attributes.kind = TN_OP_SPARSE_AFFINE,
                      .gradient = sparse_affine_gradient};
    tn_node y = is_empty(index) || is_empty(weights)
                    ? tn_fill(scope.graph, weights->type, shape, 0)
                    : node_add_single(draft, weights->type, shape, NODES(weights, index, values));
    return bias ? tn_add(y, bias) : y;
}
