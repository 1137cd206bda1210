/* The reference plugin: the meaning of every op, written for plainness and not for speed.
 *
 * A launch unpacks each input into a row-major array of 64-bit values, computes the outputs in
 * such arrays, and packs those. So only unpacking and packing know strides, types and expressions.
 */
#pragma once

#include "ops/list.h"
#include "value.h"

enum { MAX_LISTED_INPUTS = 9, MAX_LISTED_OUTPUTS = 3 };

/* An unpacked operand; all zero for one that is absent. */
typedef struct array {
    value *at;
    int64_t count;
    const int64_t *shape;
    uint32_t rank;
    tn_type type;
} array;

/* The operands that an op's kind lists. An output starts as zeros, or as what it updates. */
typedef struct problem {
    const tn_op *op;
    array in[MAX_LISTED_INPUTS], out[MAX_LISTED_OUTPUTS];
    int64_t bad_index,
        index_limit; /* of the first that is out of range; the limit is 0 until then */
    bool out_of_memory;
} problem;

/* expression.c */
void unpack(const tn_launch *launch, const tn_operand *operand, tn_binding binding, value *values);
void pack(const tn_launch *launch, const tn_operand *operand, tn_binding binding,
          const value *values);
void run_map(const tn_launch *launch);

/* Whether 0 <= index < limit; the problem remembers one that is not. */
static inline bool index_is_good(problem *p, int64_t index, int64_t limit)
{
    bool good = index >= 0 && index < limit;
    if (!good && !p->index_limit) {
        p->bad_index = index;
        p->index_limit = limit;
    }
    return good;
}

/* Each primitive NAME has a NAME_solver, in the file of its family. It repeats how many operands
 * plugin.h lists, so that the reference shares no mistake with the core's records. */
typedef struct solver {
    void (*solve)(problem *p);
    uint32_t inputs, outputs;
    bool updates; /* its first output starts with what the memory holds */
} solver;

#define DECLARE_SOLVER(kind, name) extern const solver name##_solver;
EACH_PRIMITIVE(DECLARE_SOLVER)

/* Whether `candidate` takes the place of `best`, which came earlier. A NaN is the extreme. */
bool is_more_extreme(value candidate, value best, tn_type type, bool largest);
/* The SUM, PRODUCT, MIN or MAX of two values, of which `first` came earlier. */
value combine(value first, value second, tn_type type, tn_method method);
