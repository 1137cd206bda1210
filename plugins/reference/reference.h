/* The reference plugin: the meaning of every op, written for plainness and not for speed.
 *
 * A launch unpacks each input into a row-major array of 64-bit values, computes the outputs in
 * such arrays, and packs those. So only unpacking and packing know strides, types and expressions.
 */
#pragma once

#include "value.h"

enum { MAX_LISTED_INPUTS = 4, MAX_LISTED_OUTPUTS = 3 };

/* An unpacked operand; all zero for one that is absent. */
typedef struct array {
    value *at;
    int64_t count;
    const int64_t *shape;
    uint32_t rank;
    tn_type type;
} array;

/* The operands that an op's kind lists. An output starts as zeros, or as what it adds to. */
typedef struct problem {
    const tn_op *op;
    array in[MAX_LISTED_INPUTS], out[MAX_LISTED_OUTPUTS];
    bool bad_index;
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
    p->bad_index |= !good;
    return good;
}

/* indexed.c */
void solve_select(problem *p);
void solve_select_backprop(problem *p);
void solve_gather(problem *p);
void solve_scatter_add(problem *p);
void solve_sparse_to_dense(problem *p);
void solve_sparse_affine(problem *p);
void solve_sparse_affine_backprop(problem *p);

/* losses.c */
void solve_softmax(problem *p);
void solve_crossentropy(problem *p);
void solve_backprop_softmax_crossentropy(problem *p);
void solve_softmax_crossentropy(problem *p);

/* reductions.c */
void solve_reduce(problem *p);
void solve_norm(problem *p);
void solve_norm_backprop(problem *p);
/* Whether `candidate` takes the place of `best`, which came earlier. A NaN is the extreme. */
bool is_more_extreme(value candidate, value best, tn_type type, bool largest);

/* products.c */
void solve_matmul(problem *p);

/* windows.c; the first serves a convolution and both its gradients. */
void solve_conv(problem *p);
void solve_pool(problem *p);
void solve_pool_backprop(problem *p);
