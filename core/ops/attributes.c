/* Comparing, hashing and copying the attributes of an op. */
#include "ops/attributes.h"

#include "base/check.h"
#include "base/table.h"

#include <string.h>

/* VALUE(field) for a number. POINTER(field, bytes) for a pointer to that many bytes, or NULL. */
/* clang-format off */
#define EACH_ATTRIBUTE(VALUE, POINTER)                \
    POINTER(window, sizeof(tn_window))                \
    VALUE(method)                                     \
    VALUE(axes)                                       \
    VALUE(precision)                                  \
    VALUE(epsilon)                                    \
    POINTER(name, strlen(op->name) + 1)               \
    POINTER(data, op->data_size)                      \
    VALUE(data_size)                                  \
    POINTER(attention, sizeof(tn_attention_settings)) \
    VALUE(hints)
/* clang-format on */

#define VALUE_FIELD(field) __typeof__(((tn_op *)0)->field)(field);
#define POINTER_FIELD(field, bytes) VALUE_FIELD(field)
typedef struct listed_op {
    char before[offsetof(tn_op, window)];
    EACH_ATTRIBUTE(VALUE_FIELD, POINTER_FIELD)
} listed_op;
_Static_assert(sizeof(listed_op) == sizeof(tn_op),
               "a field of tn_op is missing from EACH_ATTRIBUTE");

#define VALUE_NUMBER(field) ATTRIBUTE_##field,
#define POINTER_NUMBER(field, bytes) VALUE_NUMBER(field)
enum { EACH_ATTRIBUTE(VALUE_NUMBER, POINTER_NUMBER) ATTRIBUTE_COUNT };

typedef struct attribute_bytes {
    struct {
        const void *data;
        size_t size;
    } of[ATTRIBUTE_COUNT];
} attribute_bytes;

#define VALUE_BYTES(field) {&op->field, sizeof op->field},
#define POINTER_BYTES(field, bytes) {op->field, op->field ? (bytes) : 0},

static attribute_bytes bytes_of(const tn_op *op)
{
    return (attribute_bytes){{EACH_ATTRIBUTE(VALUE_BYTES, POINTER_BYTES)}};
}

bool attributes_equal(const tn_op *a, const tn_op *b)
{
    const attribute_bytes ours = bytes_of(a), theirs = bytes_of(b);
    for (size_t i = 0; i < ATTRIBUTE_COUNT; i++)
        if (ours.of[i].size != theirs.of[i].size ||
            (ours.of[i].size && memcmp(ours.of[i].data, theirs.of[i].data, ours.of[i].size) != 0))
            return false;
    return true;
}

uint64_t attributes_hash(uint64_t hash, const tn_op *op)
{
    const attribute_bytes all = bytes_of(op);
    for (size_t i = 0; i < ATTRIBUTE_COUNT; i++)
        hash = hash_bytes(hash, all.of[i].data, all.of[i].size);
    return hash;
}

#define KEEP_VALUE(field)
#define KEEP_POINTER(field, bytes)                                                                 \
    if (op->field)                                                                                 \
        TRY_ALLOC(op->field = arena_copy(pool, op->field, bytes));

tn_status attributes_keep(arena *pool, tn_op *op)
{
    EACH_ATTRIBUTE(KEEP_VALUE, KEEP_POINTER)
    return TN_OK;
}
