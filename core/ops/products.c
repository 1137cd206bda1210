/* Matrix products. */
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

const op_record matmul_record = {
    OPERANDS(2, 1, NUMBER_TYPE, "TTT", "- - -"),
    .has_precision = true,
    .fits = matmul_fits,
    .packs_constants = true,
};
