/* Reductions, and the normalisations that are built on them. */
#include "base/check.h"
#include "ops/record.h"

/* Whether `small`, if present, is `full` with size 1 on `axes`. */
static bool is_reduced(const tn_operand *small, const tn_operand *full, uint32_t axes)
{
    if (!small)
        return true;
    tn_shape shape = operand_shape(full);
    for (uint32_t axis = 0; axis < full->rank; axis++)
        if (axes >> axis & 1)
            shape.sizes[axis] = 1;
    return axes >> full->rank == 0 && tn_shape_equal(shape, operand_shape(small));
}

static tn_status check_reduction(const tn_op *op)
{
    tn_type result = op->outputs[0]->type;
    if (op->method == TN_METHOD_ARGMIN || op->method == TN_METHOD_ARGMAX) {
        REQUIRE(__builtin_popcount(op->axes) == 1, "argmin and argmax take one axis");
        REQUIRE(is_index_type(result), "argmin and argmax give i32 or i64");
        return TN_OK;
    }
    REQUIRE(result == op->inputs[0]->type, "its output must have its input's type");
    return TN_OK;
}

static bool reduce_fits(const tn_op *op)
{
    return is_reduced(op->outputs[0], op->inputs[0], op->axes);
}

const op_record reduce_record = {
    OPERANDS(1, 1, NUMBER_TYPE, "TX", "- -"),
    .methods = BIT(TN_METHOD_SUM) | BIT(TN_METHOD_PRODUCT) | BIT(TN_METHOD_MIN) |
               BIT(TN_METHOD_MAX) | BIT(TN_METHOD_ARGMIN) | BIT(TN_METHOD_ARGMAX),
    .check = check_reduction,
    .fits = reduce_fits,
    .prologues = BIT(0),
    .reads_once = true,
};

#define NORM_METHODS (BIT(TN_METHOD_STANDARD) | BIT(TN_METHOD_RMS))

static bool norm_fits(const tn_op *op)
{
    const tn_operand *x = op->inputs[0];
    return operand_is_like(op->outputs[0], x) && is_reduced(op->outputs[1], x, op->axes) &&
           is_reduced(op->outputs[2], x, op->axes);
}

const op_record norm_record = {
    OPERANDS(1, 3, FLOAT_TYPE, "Ttww", "- - - -"),
    .methods = NORM_METHODS,
    .fits = norm_fits,
    .prologues = BIT(0),
    .order = ORDER_OF_INPUT,
};

static bool norm_backprop_fits(const tn_op *op)
{
    const tn_operand *x = op->inputs[0], *mean = op->inputs[2];
    return operand_is_like(op->inputs[1], x) && is_reduced(mean, x, op->axes) &&
           operand_is_like(op->inputs[3], mean) && norm_fits(op);
}

const op_record norm_backprop_record = {
    OPERANDS(4, 3, FLOAT_TYPE, "TTWWtww", "- - - - - - -"),
    .methods = NORM_METHODS,
    .fits = norm_backprop_fits,
    .prologues = BIT(0) | BIT(1),
    .order = ORDER_OF_INPUT,
};
