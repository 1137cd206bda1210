/* What the core knows about each kind of op, and about operands. */
#include "device/kinds.h"

#include "base/error.h"

#include <string.h>

static const kind_rule rules[] = {
    [TN_OP_SELECT] = {2, 1, 0, false, ANY_TYPE, "TIT", "- B BO"},
    [TN_OP_SELECT_BACKPROP] = {2, 1, 0, true, FLOAT_TYPE, "ITT", "B BO -"},
    [TN_OP_SOFTMAX] = {1, 1, 0, false, FLOAT_TYPE, "TT", "BN BN"},
    [TN_OP_CROSSENTROPY] = {2, 1, 0, false, FLOAT_TYPE, "TTT", "N N N"},
    [TN_OP_BACKPROP_SOFTMAX_CROSSENTROPY] = {3, 1, 0, true, FLOAT_TYPE, "TTTT", "N N N N"},
    [TN_OP_SPARSE_TO_DENSE] = {1, 1, 0, false, FLOAT_TYPE, "IT", "BK BN"},
    [TN_OP_MAP] = {0, 0, 0, false, ANY_TYPE, "", ""},
    [TN_OP_REDUCE] = {1, 1, 1, false, NUMBER_TYPE, "TX", "- -"},
    [TN_OP_MATMUL] = {2, 1, 0, false, NUMBER_TYPE, "TTT", "- - -"},
    [TN_OP_CONV] = {2, 1, 0, false, FLOAT_TYPE, "TTT", "- - -"},
    [TN_OP_CONV_BACKPROP_INPUT] = {2, 1, 0, false, FLOAT_TYPE, "TTT", "- - -"},
    [TN_OP_CONV_BACKPROP_WEIGHTS] = {2, 1, 0, false, FLOAT_TYPE, "TTT", "- - -"},
    [TN_OP_POOL] = {1, 1, 1, false, FLOAT_TYPE, "TT", "- -"},
    [TN_OP_POOL_BACKPROP] = {2, 1, 3, false, FLOAT_TYPE, "tTT", "- - -"},
    [TN_OP_NORM] = {1, 3, 1, false, FLOAT_TYPE, "Ttww", "- - - -"},
    [TN_OP_NORM_BACKPROP] = {4, 3, 3, false, FLOAT_TYPE, "TTWWtww", "- - - - - - -"},
    [TN_OP_GATHER] = {2, 1, 0, false, ANY_TYPE, "TIT", "ANB K AKB"},
    [TN_OP_SCATTER_ADD] = {2, 1, 0, true, NUMBER_TYPE, "ITT", "K AKB ANB"},
    [TN_OP_SPARSE_AFFINE] = {3, 1, 0, false, FLOAT_TYPE, "TItT", "RN BK BK BN"},
    [TN_OP_SPARSE_AFFINE_BACKPROP] = {3, 1, 1, false, FLOAT_TYPE, "TItT", "BN BK BK RN"},
    [TN_OP_SOFTMAX_CROSSENTROPY] = {3, 2, 0, false, FLOAT_TYPE, "TXttt", "BN - B B BN"},
    [TN_OP_CUSTOM] = {0, 0, 0, false, ANY_TYPE, "", ""},
};

const kind_rule *kind_rule_of(tn_op_kind kind)
{
    return (size_t)kind < COUNT_OF(rules) ? &rules[kind] : NULL;
}

tn_operand operand_row_major(tn_type type, tn_shape shape)
{
    tn_operand operand = {.size = sizeof operand, .type = type, .rank = (uint32_t)shape.rank};
    int64_t stride = 1;
    for (int64_t axis = shape.rank; axis-- > 0; stride *= shape.sizes[axis]) {
        operand.shape[axis] = shape.sizes[axis];
        operand.strides[axis] = stride;
    }
    return operand;
}

bool operand_is_row_major(const tn_operand *operand)
{
    int64_t stride = 1;
    for (uint32_t axis = operand->rank; axis-- > 0; stride *= operand->shape[axis])
        if (operand->shape[axis] != 1 && operand->strides[axis] != stride)
            return false;
    return operand->offset == 0;
}

tn_shape operand_shape(const tn_operand *operand)
{
    tn_shape shape = {.rank = operand->rank};
    memcpy(shape.sizes, operand->shape, operand->rank * sizeof *shape.sizes);
    return shape;
}

bool operand_span(const tn_operand *operand, int64_t *first, int64_t *last)
{
    *first = *last = operand->offset;
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        int64_t reach, *end = operand->strides[axis] < 0 ? first : last;
        if (__builtin_mul_overflow(operand->shape[axis] - 1, operand->strides[axis], &reach) ||
            __builtin_add_overflow(*end, reach, end))
            return false;
    }
    return true;
}
