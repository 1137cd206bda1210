/* Finding a primitive's record, and the records of the two kinds that belong to no family. */
#include "ops/record.h"

#include "base/check.h"

const op_record map_record = {
    OPERANDS(0, 0, ANY_TYPE, "", ""),
    .has_expr = true,
};

static tn_status check_custom(const tn_op *op)
{
    REQUIRE(op->name && (op->data || !op->data_size), "its name or data is NULL");
    return TN_OK;
}

const op_record custom_record = {
    OPERANDS(0, 0, ANY_TYPE, "", ""),
    .is_opaque = true,
    .check = check_custom,
    .packs_constants = true,
};

#define RECORD_ROW(kind, name) [kind] = &name##_record,

const op_record *op_record_of(tn_op_kind kind)
{
    static const op_record *const records[] = {EACH_OP_KIND(RECORD_ROW)};
    return (size_t)kind < OP_KIND_COUNT ? records[kind] : NULL;
}

const char *tn_op_name(tn_op_kind kind)
{
    return op_record_of(kind) ? op_kind_name(kind) : NULL;
}
