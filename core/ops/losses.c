/* Softmax and the cross-entropies. */
#include "base/check.h"
#include "ops/record.h"

const op_record softmax_record = {
    OPERANDS(1, 1, FLOAT_TYPE, "TT", "BN BN"),
};

const op_record crossentropy_record = {
    OPERANDS(2, 1, FLOAT_TYPE, "TTT", "N N N"),
};

const op_record backprop_softmax_crossentropy_record = {
    OPERANDS(3, 1, FLOAT_TYPE, "TTTT", "N N N N"),
    .updates_output = true,
};

static bool has_labels(const tn_op *op)
{
    return is_index_type(op->inputs[1]->type);
}

static tn_status check_targets(const tn_op *op)
{
    REQUIRE(has_labels(op) || op->inputs[1]->type == op->inputs[0]->type,
            "it takes i32 or i64 labels, or targets of the logits' type");
    return TN_OK;
}

static bool targets_fit(const tn_op *op)
{
    const tn_operand *x = op->inputs[0], *t = op->inputs[1];
    return has_labels(op) ? t->rank == 1 && t->shape[0] == x->shape[0] : operand_is_like(t, x);
}

static index_range label_indices(const tn_op *op)
{
    return (index_range){1, has_labels(op) ? op->inputs[0]->shape[1] : 0, false};
}

const op_record softmax_crossentropy_record = {
    OPERANDS(3, 2, FLOAT_TYPE, "TXttt", "BN - B B BN"),
    .check = check_targets,
    .fits = targets_fit,
    .indices = label_indices,
};
