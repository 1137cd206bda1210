/* The primitives that look rows up by index, and their gradients. */
#include "base/check.h"
#include "ops/record.h"

static bool has_buckets(const tn_operand *all, const tn_operand *chosen)
{
    return (all->rank == 1 || (all->rank == 2 && all->shape[0] == chosen->shape[0])) &&
           all->shape[all->rank - 1] % chosen->shape[1] == 0;
}

static int64_t bucket_count(const tn_operand *all, const tn_operand *chosen)
{
    return all->shape[all->rank - 1] / chosen->shape[1];
}

static bool select_fits(const tn_op *op)
{
    return has_buckets(op->inputs[0], op->outputs[0]);
}

static index_range select_indices(const tn_op *op)
{
    return (index_range){1, bucket_count(op->inputs[0], op->outputs[0]), false};
}

const op_record select_record = {
    OPERANDS(2, 1, ANY_TYPE, "TIT", "- B BO"),
    .fits = select_fits,
    .indices = select_indices,
};

static bool select_backprop_fits(const tn_op *op)
{
    return has_buckets(op->outputs[0], op->inputs[1]);
}

static index_range select_backprop_indices(const tn_op *op)
{
    return (index_range){0, bucket_count(op->outputs[0], op->inputs[1]), false};
}

const op_record select_backprop_record = {
    OPERANDS(2, 1, FLOAT_TYPE, "ITT", "B BO -"),
    .updates_output = true,
    .fits = select_backprop_fits,
    .indices = select_backprop_indices,
};

static index_range gather_indices(const tn_op *op)
{
    return (index_range){1, op->inputs[0]->shape[1], false};
}

const op_record gather_record = {
    OPERANDS(2, 1, ANY_TYPE, "TIT", "ANB K AKB"),
    .indices = gather_indices,
};

static index_range scatter_indices(const tn_op *op)
{
    return (index_range){0, op->outputs[0]->shape[1], false};
}

const op_record scatter_add_record = {
    OPERANDS(2, 1, NUMBER_TYPE, "ITT", "K AKB ANB"),
    .updates_output = true,
    .indices = scatter_indices,
};

static tn_status check_scatter(const tn_op *op)
{
    REQUIRE(op->method == TN_METHOD_REPLACE || op->outputs[0]->type != TN_BOOL,
            "it can only replace bools");
    return TN_OK;
}

static bool scatter_fits(const tn_op *op)
{
    const tn_operand *x = op->inputs[1], *y = op->outputs[0];
    return (x->rank == 3 || (x->rank > 3 && x->expr)) && x->shape[0] == y->shape[0] &&
           x->shape[1] == op->inputs[0]->shape[0] &&
           tn_operand_elements(x) / x->shape[0] / x->shape[1] == y->shape[2];
}

static uint64_t scatter_features(const tn_op *op)
{
    return op->inputs[1]->expr ? TN_FEATURE_ROW_PROLOGUES : 0;
}

const op_record scatter_record = {
    OPERANDS(2, 1, ANY_TYPE, "ITT", "K - ANB"),
    .updates_output = true,
    .methods =
        BIT(TN_METHOD_REPLACE) | BIT(TN_METHOD_MIN) | BIT(TN_METHOD_MAX) | BIT(TN_METHOD_PRODUCT),
    .check = check_scatter,
    .fits = scatter_fits,
    .indices = scatter_indices,
    .features = scatter_features,
    .prologues = BIT(1),
    .reads_once = true,
};

static index_range sparse_to_dense_indices(const tn_op *op)
{
    return (index_range){0, op->outputs[0]->shape[1], true};
}

const op_record sparse_to_dense_record = {
    OPERANDS(1, 1, FLOAT_TYPE, "IT", "BK BN"),
    .indices = sparse_to_dense_indices,
};

static index_range sparse_affine_indices(const tn_op *op)
{
    return (index_range){1, op->inputs[0]->shape[0], true};
}

const op_record sparse_affine_record = {
    OPERANDS(3, 1, FLOAT_TYPE, "TItT", "RN BK BK BN"),
    .indices = sparse_affine_indices,
    .packs_constants = true,
};

static index_range sparse_affine_backprop_indices(const tn_op *op)
{
    return (index_range){1, op->outputs[0]->shape[0], true};
}

const op_record sparse_affine_backprop_record = {
    OPERANDS(3, 1, FLOAT_TYPE, "TItT", "BN BK BK RN"),
    .indices = sparse_affine_backprop_indices,
    .prologues = BIT(0),
};
