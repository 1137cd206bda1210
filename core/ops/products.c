/* Matrix products. */
#include "base/check.h"
#include "ops/quantized.h"
#include "ops/record.h"

static bool matmul_fits(const tn_op *op)
{
    const tn_operand *a = op->inputs[0], *b = op->inputs[1], *c = op->outputs[0];
    if (c->rank < 2 || a->rank != c->rank || b->rank != c->rank)
        return false;
    uint32_t row = c->rank - 2, column = row + 1;
    for (uint32_t axis = 0; axis < row; axis++)
        if (a->shape[axis] != c->shape[axis] || b->shape[axis] != c->shape[axis])
            return false;
    return a->shape[row] == c->shape[row] && a->shape[column] == b->shape[row] &&
           b->shape[column] == c->shape[column];
}

static uint64_t product_features(const tn_op *op)
{
    return op->inputs[0]->expr ? TN_FEATURE_ROW_PROLOGUES : 0;
}

const op_record matmul_record = {
    OPERANDS(2, 1, NUMBER_TYPE, "TTT", "- - -"),
    .has_precision = true,
    .fits = matmul_fits,
    .features = product_features,
    .prologues = BIT(0),
    .is_product = true,
    .packs_constants = true,
};

static bool is_byte(const tn_operand *operand)
{
    return operand->type == TN_U8 || operand->type == TN_I8;
}

static bool is_narrow_float(const tn_operand *operand)
{
    return tn_type_widen(operand->type) == TN_F32;
}

static tn_status check_quantized(const tn_op *op)
{
    const tn_operand *a = op->inputs[QUANTIZED_A], *w = op->inputs[QUANTIZED_W],
                     *c = op->outputs[0];
    const tn_operand *scale = op->inputs[QUANTIZED_SCALE], *zero = op->inputs[QUANTIZED_ZERO];
    REQUIRE(is_byte(w), "its weights must be u8 or i8");
    if (!scale) {
        REQUIRE(is_byte(a) && !zero && c->type == TN_I32,
                "without scales it takes u8 or i8 and no zeros, and gives i32");
        return TN_OK;
    }
    REQUIRE(is_narrow_float(a) && is_narrow_float(scale) && c->type == a->type,
            "with scales it takes and gives f32, f16 or bf16");
    REQUIRE(!zero || zero->type == w->type || zero->type == scale->type,
            "its zeros must have the type of its weights or its scales");
    return TN_OK;
}

static bool quantized_fits(const tn_op *op)
{
    const tn_operand *w = op->inputs[QUANTIZED_W], *scale = op->inputs[QUANTIZED_SCALE];
    int64_t depth = op->inputs[QUANTIZED_A]->shape[1], bytes = w->shape[1];
    bool may_share_bytes = scale && w->type == TN_U8;
    return (depth == bytes || (may_share_bytes && (depth == 2 * bytes || depth == 4 * bytes))) &&
           (!scale || bytes % scale->shape[1] == 0);
}

const op_record matmul_quantized_record = {
    OPERANDS(QUANTIZED_INPUTS, 1, NUMBER_TYPE, "XXxxX", "MK NP NS NS MN"),
    .has_precision = true,
    .check = check_quantized,
    .fits = quantized_fits,
    .features = product_features,
    .prologues = BIT(QUANTIZED_A),
    .is_product = true,
    .packs_constants = true,
};
