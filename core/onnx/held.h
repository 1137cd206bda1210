/* The values that a session holds between its stages: tensors, sequences and empty optionals. */
#pragma once

#include "base/arena.h"

#include <tenon/device.h>

/* An optional that has a value is just that value. */
typedef enum held_kind { HELD_TENSOR, HELD_SEQUENCE, HELD_NOTHING } held_kind;

/* It does not change once it is shared. */
typedef struct onnx_held {
    held_kind kind;
    size_t references;
    uint64_t serial; /* differs for each value, also when the struct is used again */
    tn_type type;    /* of a tensor, or of a sequence's tensors */
    tn_shape shape;
    tn_tensor *tensor;        /* NULL unless it is on the device */
    void *data;               /* NULL unless it is on the host */
    struct onnx_held **items; /* of a sequence */
    size_t count;

    /* What outlasts a value, so that a run like the last allocates nothing. */
    tn_tensor *own_tensor;
    void *own_memory;
    size_t own_bytes;
    struct onnx_held *next_free;
} onnx_held;

/* All zero but for `device` is empty. */
typedef struct onnx_store {
    tn_device *device;
    arena pool;
    LIST(onnx_held *) all;
    onnx_held *first_free;
    uint64_t serials;
} onnx_store;

/* Lets go of every value, so a run that fails need not release any. */
void onnx_store_reset(onnx_store *store);
void onnx_store_free(onnx_store *store);

/* These give a value with one reference, and room for elements or items that the caller fills. */
tn_status onnx_hold_nothing(onnx_store *store, onnx_held **held);
tn_status onnx_hold_on_host(onnx_store *store, tn_type type, tn_shape shape, onnx_held **held);
tn_status onnx_hold_on_device(onnx_store *store, tn_type type, tn_shape shape, onnx_held **held);
tn_status onnx_hold_sequence(onnx_store *store, tn_type type, size_t count, onnx_held **held);
/* A scalar on the host. */
tn_status onnx_hold_number(onnx_store *store, tn_type type, int64_t number, onnx_held **held);
/* A tensor that is only read, and only until the store is reset. */
tn_status onnx_hold_borrowed(onnx_store *store, tn_tensor *tensor, onnx_held **held);

static inline onnx_held *onnx_retain(onnx_held *held)
{
    held->references++;
    return held;
}

void onnx_release(onnx_store *store, onnx_held *held); /* which may be NULL */

static inline size_t onnx_held_bytes(const onnx_held *held)
{
    return (size_t)tn_shape_elements(held->shape) * tn_type_size(held->type);
}

/* Fails unless it is of that kind, and calls it `what`. */
tn_status onnx_require_kind(const onnx_held *held, held_kind kind, const char *what);

/* These make sure that a tensor has `data`, or a `tensor` that is not borrowed. */
tn_status onnx_bring_to_host(onnx_held *held);
tn_status onnx_bring_to_device(onnx_store *store, onnx_held *held);
/* The one element of a tensor of integers or bools. */
tn_status onnx_held_number(onnx_held *held, const char *what, int64_t *number);

/* Copies a part of a tensor to a part of one on the device. */
tn_status onnx_copy_held(onnx_held *target, size_t target_offset, const onnx_held *source,
                         size_t source_offset, size_t bytes);
