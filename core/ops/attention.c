/* Attention and its gradient. */
#include "ops/attention.h"

#include "base/check.h"
#include "ops/record.h"

#include <math.h>

tn_status check_attention_settings(const tn_attention_settings *settings)
{
    const uint32_t known = TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END | TN_ATTENTION_NAN_IF_EMPTY;
    REQUIRE(settings && TN_HAS(settings, window), "its settings are NULL, or lack their size");
    REQUIRE(!(settings->flags & ~known), "%#x has unknown flags", settings->flags);
    REQUIRE(isfinite(settings->scale), "the scale must be finite");
    REQUIRE(settings->window >= 0, "the window must not be negative");
    return TN_OK;
}

static tn_status check_attention(const tn_op *op)
{
    const tn_operand *mask = op->inputs[ATTENTION_MASK], *length = op->inputs[ATTENTION_LENGTH];
    tn_type type = op->inputs[ATTENTION_Q]->type;
    REQUIRE(!mask || mask->type == TN_BOOL || mask->type == type ||
                mask->type == tn_type_widen(type),
            "the mask must be bool, or of the queries' type or the widened one");
    REQUIRE(!length || is_index_type(length->type), "the length must be i32 or i64");
    return check_attention_settings(TN_HAS(op, attention) ? op->attention : NULL);
}

static bool attention_fits(const tn_op *op)
{
    const int64_t *q = op->inputs[ATTENTION_Q]->shape, *k = op->inputs[ATTENTION_K]->shape;
    const int64_t scores[] = {q[0], q[2], q[1], k[1]};
    const tn_operand *mask = op->inputs[ATTENTION_MASK];
    for (int axis = 0; mask && axis < 4; axis++)
        if (mask->rank != 4 || (mask->shape[axis] != 1 && mask->shape[axis] != scores[axis]))
            return false;
    return q[2] % k[2] == 0;
}

const op_record attention_record = {
    OPERANDS(ATTENTION_INPUTS, ATTENTION_OUTPUTS, FLOAT_TYPE, "TTTxxTww",
             "BMHD BNGD BNGE - B BMHE BHM BHM"),
    .has_precision = true,
    .check = check_attention,
    .fits = attention_fits,
};

const op_record attention_backprop_record = {
    OPERANDS(ATTENTION_BACKPROP_INPUTS, ATTENTION_OUTPUTS, FLOAT_TYPE, "TTTxxWWTWTTT",
             "BMHD BNGD BNGE - B BHM BHM BMHE BHM BMHD BNGD BNGE"),
    .has_precision = true,
    .check = check_attention,
    .fits = attention_fits,
};
