/* The primitives whose results follow an order along one axis. */
#include "base/check.h"
#include "ops/record.h"

static tn_status check_sort(const tn_op *op)
{
    const tn_operand *index = op->outputs[1];
    REQUIRE(!index || is_index_type(index->type), "its indices must be i32 or i64");
    return TN_OK;
}

static bool sort_fits(const tn_op *op)
{
    const tn_operand *index = op->outputs[1], *kept = index ? index : op->outputs[0];
    int64_t length = op->inputs[0]->shape[1];
    return kept->shape[1] <= length && (!index || index->type == TN_I64 || length <= INT32_MAX);
}

const op_record sort_record = {
    OPERANDS(1, 2, NUMBER_TYPE, "Ttx", "ANB AKB AKB"),
    .methods = BIT(TN_METHOD_MIN) | BIT(TN_METHOD_MAX),
    .check = check_sort,
    .fits = sort_fits,
};

const op_record scan_record = {
    OPERANDS(1, 1, NUMBER_TYPE, "TT", "ANB ANB"),
    .methods =
        BIT(TN_METHOD_SUM) | BIT(TN_METHOD_PRODUCT) | BIT(TN_METHOD_MIN) | BIT(TN_METHOD_MAX),
    .prologues = BIT(0),
};
