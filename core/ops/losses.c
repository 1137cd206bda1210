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
    REQUIRE(op->epsilon >= 0 && op->epsilon <= (has_labels(op) ? 1.0F : 0.0F),
            "its smoothing is from 0 to 1, and only for labels");
    return TN_OK;
}

static uint64_t loss_features(const tn_op *op)
{
    const tn_operand *x = op->inputs[0], *rows[] = {op->inputs[2], op->outputs[0]};
    uint64_t used = op->epsilon != 0 ? TN_FEATURE_LABEL_SMOOTHING : 0;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (rows[i] && rows[i]->type != x->type)
            used |= TN_FEATURE_WIDE_LOSS;
    if (op->outputs[1] && x->storage && op->outputs[1]->storage == x->storage)
        used |= TN_FEATURE_OVERWRITES_LOGITS;
    return used;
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
    OPERANDS(3, 2, FLOAT_TYPE, "TXeet", "BN - B B BN"),
    .check = check_targets,
    .fits = targets_fit,
    .indices = label_indices,
    .features = loss_features,
    .overwrites = BIT(0),
};
