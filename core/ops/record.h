/* One record for each primitive: all that the core knows about it. Passes read the records, and
 * keep no lists of kinds. The record of NAME is NAME_record, in the file of its family. */
#pragma once

#include "ops/list.h"
#include "ops/operand.h"

typedef enum type_class { ANY_TYPE = 1, NUMBER_TYPE, FLOAT_TYPE } type_class;

/* How the first output is best laid out in memory. */
typedef enum result_order {
    ORDER_ROW_MAJOR,
    ORDER_OF_INPUT,      /* like the first input that is present */
    ORDER_CHANNELS_LAST, /* on a device that prefers it */
} result_order;

/* Which input holds indices, and what they may be. */
typedef struct index_range {
    uint32_t input;
    int64_t limit; /* they are below it; 0 if the op has no indices */
    bool rows_end; /* at the first -1 */
} index_range;

#define BIT(number) (UINT32_C(1) << (number))

typedef struct op_record {
    /* Operands. Every record gives these. */
    uint8_t inputs, outputs; /* how many plugin.h lists */
    type_class shared_type;
    /* A letter for each, inputs first. I: indices. T: the shared type. W: its widened form.
     * E: either of those two. X: `check` decides. Lower case: the operand may be absent. */
    const char *types;
    /* A word for each: equal letters are equal sizes, and '-' leaves the shape to `fits`. */
    const char *shapes;
    bool updates_output; /* it changes what its output holds, instead of overwriting all of it */
    bool is_opaque; /* it has any operands and may have effects, so it is never merged or fused */

    /* Attributes. */
    uint32_t methods; /* BIT(method) for each that it takes; 0 if it has no use for one */
    bool has_precision, has_expr;

    /* Further rules, each of which may be NULL. They are applied in this order. */
    tn_status (*check)(const tn_op *op); /* of types and attributes */
    bool (*fits)(const tn_op *op);       /* of shapes */
    index_range (*indices)(const tn_op *op);
    uint64_t (*features)(const tn_op *op); /* those of this kind alone that a valid op uses */

    /* Fusion and cost. */
    uint32_t prologues;   /* BIT(input) for each that may have one */
    bool reads_once;      /* each element of its inputs, so a costly prologue is not repeated */
    bool is_product;      /* every column needs the prologue's rows, so it may take their means */
    bool packs_constants; /* a device may gain from knowing which inputs stay the same */
    /* BIT(input) for each that the last output may overwrite, though no expression joins them. */
    uint32_t overwrites;
    result_order order;
} op_record;

/* Starts a record's initialiser with the fields that are required. */
#define OPERANDS(input_count, output_count, class, type_letters, shape_words)                      \
    .inputs = (input_count), .outputs = (output_count), .shared_type = (class),                    \
    .types = (type_letters), .shapes = (shape_words)

#define DECLARE_RECORD(kind, name) extern const op_record name##_record;
EACH_OP_KIND(DECLARE_RECORD)

/* NULL for a kind that this version lacks. */
const op_record *op_record_of(tn_op_kind kind);

/* Whether listed operand `position`, counting inputs first, may be absent. */
static inline bool record_is_optional(const op_record *record, size_t position)
{
    return record->types[position] >= 'a';
}

/* Whether the first output may have an epilogue. */
static inline bool record_takes_epilogue(const op_record *record)
{
    return record->outputs > 0 && !record->updates_output;
}

tn_status check_attention_settings(const tn_attention_settings *settings);

/* TN_BAD_ARGUMENT, with the op's name and the rule it breaks, unless plugin.h allows it. */
tn_status op_validate(const tn_op *op);
/* Checks every expression of an op whose operands are valid, and how it shares memory. */
tn_status op_validate_expressions(const tn_op *op);
