/* Facts about one operand of an op. */
#pragma once

#include <tenon/base.h>

/* Also the two types in which integers are computed. */
static inline bool is_index_type(tn_type type)
{
    return type == TN_I32 || type == TN_I64;
}

static inline bool operand_has_memory(const tn_operand *operand)
{
    return operand && !operand->expr && !(operand->flags & TN_OPERAND_INDEX);
}

tn_operand operand_row_major(tn_type type, tn_shape shape);
bool operand_is_row_major(const tn_operand *operand);
tn_shape operand_shape(const tn_operand *operand);
/* Whether `other` is absent, or has the shape of `operand`. */
bool operand_is_like(const tn_operand *other, const tn_operand *operand);
/* The lowest and highest element that it addresses; false if they overflow. */
bool operand_span(const tn_operand *operand, int64_t *first, int64_t *last);
