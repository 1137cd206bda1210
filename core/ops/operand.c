/* Facts about one operand of an op. */
#include "ops/operand.h"

#include <string.h>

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

bool operand_is_like(const tn_operand *other, const tn_operand *operand)
{
    return !other || tn_shape_equal(operand_shape(other), operand_shape(operand));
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
