/* The list of primitives. The core, the plugins in this tree and `tenon check` make their tables
 * from it, so a primitive without its record, its reference or its cases does not link. */
#pragma once

#include <inttypes.h>
#include <string.h>
#include <tenon/plugin.h>

/* X(kind, name) for each kind of op whose meaning plugin.h gives. Its slot has that name. */
#define EACH_PRIMITIVE(X)                                                                          \
    X(TN_OP_SELECT, select)                                                                        \
    X(TN_OP_SELECT_BACKPROP, select_backprop)                                                      \
    X(TN_OP_SOFTMAX, softmax)                                                                      \
    X(TN_OP_CROSSENTROPY, crossentropy)                                                            \
    X(TN_OP_BACKPROP_SOFTMAX_CROSSENTROPY, backprop_softmax_crossentropy)                          \
    X(TN_OP_SPARSE_TO_DENSE, sparse_to_dense)                                                      \
    X(TN_OP_MAP, map)                                                                              \
    X(TN_OP_REDUCE, reduce)                                                                        \
    X(TN_OP_MATMUL, matmul)                                                                        \
    X(TN_OP_CONV, conv)                                                                            \
    X(TN_OP_CONV_BACKPROP_INPUT, conv_backprop_input)                                              \
    X(TN_OP_CONV_BACKPROP_WEIGHTS, conv_backprop_weights)                                          \
    X(TN_OP_POOL, pool)                                                                            \
    X(TN_OP_POOL_BACKPROP, pool_backprop)                                                          \
    X(TN_OP_NORM, norm)                                                                            \
    X(TN_OP_NORM_BACKPROP, norm_backprop)                                                          \
    X(TN_OP_GATHER, gather)                                                                        \
    X(TN_OP_SCATTER_ADD, scatter_add)                                                              \
    X(TN_OP_SPARSE_AFFINE, sparse_affine)                                                          \
    X(TN_OP_SPARSE_AFFINE_BACKPROP, sparse_affine_backprop)                                        \
    X(TN_OP_SOFTMAX_CROSSENTROPY, softmax_crossentropy)                                            \
    X(TN_OP_SCATTER, scatter)                                                                      \
    X(TN_OP_ATTENTION, attention)                                                                  \
    X(TN_OP_ATTENTION_BACKPROP, attention_backprop)                                                \
    X(TN_OP_SORT, sort)                                                                            \
    X(TN_OP_SCAN, scan)                                                                            \
    X(TN_OP_MATMUL_QUANTIZED, matmul_quantized)

#define EACH_OP_KIND(X) EACH_PRIMITIVE(X) X(TN_OP_CUSTOM, custom)

#define SLOT_OFFSET(kind) (offsetof(tn_op_table, select) + (kind) * sizeof(tn_op_fn *))

#define LISTED_OP(kind, name) LISTED_##kind,
enum { EACH_OP_KIND(LISTED_OP) OP_KIND_COUNT };
_Static_assert(SLOT_OFFSET(OP_KIND_COUNT) == sizeof(tn_op_table), "a slot is not listed");

#define CHECK_SLOT(kind, name)                                                                     \
    _Static_assert(SLOT_OFFSET(kind) == offsetof(tn_op_table, name), #name " is in another slot");
EACH_OP_KIND(CHECK_SLOT)

#define OP_KIND_NAME(kind, name) [kind] = #name,

static inline const char *op_kind_name(tn_op_kind kind)
{
    static const char *const names[] = {EACH_OP_KIND(OP_KIND_NAME)};
    return (size_t)kind < OP_KIND_COUNT ? names[kind] : "an op";
}

/* Reports an index that is not from 0 to limit - 1. `op` may be NULL. */
static inline tn_status fail_bad_index(const tn_host *core, const tn_op *op, int64_t index,
                                       int64_t limit)
{
    const char *name = !op ? "an op" : op->name ? op->name : op_kind_name(op->kind);
    return core->fail(TN_BAD_INDEX, "%s: index %" PRId64 " is outside 0 to %" PRId64, name, index,
                      limit - 1);
}

/* NULL if the plugin leaves the slot empty, or was built before there was one. */
static inline tn_op_fn *op_slot(const tn_op_table *slots, tn_op_kind kind)
{
    tn_op_fn *slot = NULL;
    if (SLOT_OFFSET(kind + 1) <= slots->size)
        memcpy(&slot, (const char *)slots + SLOT_OFFSET(kind), sizeof slot);
    return slot;
}
