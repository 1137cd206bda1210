/* What the core knows about each kind of op, and about operands. */
#pragma once

#include <tenon/base.h>

typedef enum type_class { ANY_TYPE, NUMBER_TYPE, FLOAT_TYPE } type_class;

typedef struct kind_rule {
    uint8_t inputs, outputs; /* how many the kind lists */
    uint8_t prologues;       /* bit i: input i may have one */
    bool accumulates;
    type_class shared_type;
    /* A letter for each, inputs first. T: the shared type. W: its widened form. I: indices.
     * X: the kind has a rule of its own. Lower case: the operand may be absent. */
    const char *types;
    /* A word for each: equal letters are equal sizes, and '-' leaves the shape to other rules. */
    const char *shapes;
} kind_rule;

/* NULL for a kind that this version lacks. */
const kind_rule *kind_rule_of(tn_op_kind kind);

/* Whether listed operand `position`, counting inputs first, may be absent. */
static inline bool kind_is_optional(const kind_rule *rule, size_t position)
{
    return rule->types[position] >= 'a';
}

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
/* The lowest and highest element that it addresses; false if they overflow. */
bool operand_span(const tn_operand *operand, int64_t *first, int64_t *last);

/* TN_BAD_ARGUMENT, with the op's name and the rule it breaks, unless plugin.h allows it. */
tn_status op_validate(const tn_op *op);
/* Checks every expression of an op whose operands are valid, and how it shares memory. */
tn_status op_validate_expressions(const tn_op *op);
