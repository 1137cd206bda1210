/* Expressions as the compiler holds them, and putting new ones together from old ones. */
#pragma once

#include "base/arena.h"
#include "compile/view.h"

typedef uint16_t value_id;

/* One input or output of a step, or the body of a map. A plain input only loads and a plain output
 * only stores the op's result; anything more is a prologue or an epilogue. */
typedef struct formula {
    tn_shape shape;
    tn_type type; /* of the op's operand */
    uint32_t length, load_count, store_count;
    tn_instruction *code; /* without stores; a load's immediate counts in `loads` */
    view *loads, *stores;
    value_id *stored; /* what each store takes. An input has none: its value is the last. */
} formula;

bool formula_is_plain(const formula *port);

enum { DRAFT_LENGTH = 3 * TN_MAX_INSTRUCTIONS, DRAFT_VIEWS = 2 * TN_MAX_OPERANDS };

/* A formula being written. Equal instructions are kept once. */
typedef struct draft {
    tn_shape shape;
    tn_type type;
    bool overflowed;
    value_id result; /* 1 + the value that stands for TN_CODE_RESULT, or 0 */
    uint32_t length, load_count, store_count;
    tn_instruction code[DRAFT_LENGTH];
    view loads[DRAFT_VIEWS], stores[DRAFT_VIEWS];
    value_id stored[DRAFT_VIEWS];
    value_id slots[1024]; /* a hash table of 1 + each value */
} draft;

void draft_start(draft *self, const tn_shape *shape, tn_type type);
value_id draft_add(draft *self, tn_instruction instruction);
value_id draft_load(draft *self, const view *source);
/* The value as it would read back from a tensor of `type`. */
value_id draft_narrow(draft *self, value_id value, tn_type type);
/* The value for a reader that is fused with the store: integers wrap, 16-bit floats stay wide. */
value_id draft_forward(draft *self, value_id value, tn_type type);
/* From now on `value` stands for TN_CODE_RESULT. */
void draft_replace_result(draft *self, value_id value);
void draft_store(draft *self, const view *target, value_id value);
/* Adds the instructions of `source`, whose load i is loaded[i]; values[j] receives its value j. */
void draft_splice(draft *self, const formula *source, const value_id *loaded, value_id *values);

/* Keeps what the stores need, or for an input what `value` needs. TN_UNSUPPORTED, without a
 * reason, if that is more than an expression holds. */
tn_status draft_finish(draft *self, arena *pool, value_id value, formula **result);
