/* The values that a session holds between its stages, and their memory. */
#include "onnx/held.h"

#include "base/check.h"

#include <stdlib.h>

static void make_free(onnx_store *store, onnx_held *held)
{
    held->next_free = store->first_free;
    store->first_free = held;
}

/* A run that is like the last gets the same memory for each value. */
void onnx_store_reset(onnx_store *store)
{
    store->first_free = NULL;
    for (size_t i = store->all.count; i-- > 0;)
        make_free(store, store->all.items[i]);
}

void onnx_store_free(onnx_store *store)
{
    for (size_t i = 0; i < store->all.count; i++) {
        tn_tensor_free(store->all.items[i]->own_tensor);
        free(store->all.items[i]->own_memory);
    }
    arena_free(&store->pool);
}

static tn_status hold(onnx_store *store, held_kind kind, tn_type type, tn_shape shape,
                      onnx_held **result)
{
    REQUIRE(tn_shape_elements(shape) >= 0, "the shape %s is too large",
            tn_shape_format(shape).text);
    onnx_held *held = store->first_free;
    if (held)
        store->first_free = held->next_free;
    else
        TRY_ALLOC((held = ARENA_NEW(&store->pool, onnx_held, 1)) &&
                  LIST_PUSH(&store->pool, store->all, held));
    *held = (onnx_held){kind,
                        1,
                        ++store->serials,
                        type,
                        shape,
                        .own_tensor = held->own_tensor,
                        .own_memory = held->own_memory,
                        .own_bytes = held->own_bytes};
    *result = held;
    return TN_OK;
}

static tn_status reserve_memory(onnx_held *held, size_t bytes)
{
    if (bytes < held->own_bytes)
        return TN_OK;
    free(held->own_memory);
    held->own_bytes = 0;
    size_t ample = bytes + bytes / 8 + 1;
    TRY_ALLOC(held->own_memory = malloc(ample));
    held->own_bytes = ample;
    return TN_OK;
}

static tn_status reserve_tensor(onnx_store *store, onnx_held *held)
{
    if (!held->own_tensor)
        TN_TRY(tn_tensor_new(store->device, TN_F32, TN_SHAPE(0), &held->own_tensor));
    TN_TRY(tn_tensor_resize(held->own_tensor, held->type, held->shape));
    held->tensor = held->own_tensor;
    return TN_OK;
}

tn_status onnx_hold_nothing(onnx_store *store, onnx_held **held)
{
    return hold(store, HELD_NOTHING, TN_F32, TN_SCALAR, held);
}

tn_status onnx_hold_on_host(onnx_store *store, tn_type type, tn_shape shape, onnx_held **held)
{
    TN_TRY(hold(store, HELD_TENSOR, type, shape, held));
    TN_TRY(reserve_memory(*held, onnx_held_bytes(*held)));
    (*held)->data = (*held)->own_memory;
    return TN_OK;
}

tn_status onnx_hold_on_device(onnx_store *store, tn_type type, tn_shape shape, onnx_held **held)
{
    TN_TRY(hold(store, HELD_TENSOR, type, shape, held));
    return reserve_tensor(store, *held);
}

tn_status onnx_hold_sequence(onnx_store *store, tn_type type, size_t count, onnx_held **held)
{
    TN_TRY(hold(store, HELD_SEQUENCE, type, TN_SCALAR, held));
    TN_TRY(reserve_memory(*held, count * sizeof(onnx_held *)));
    (*held)->items = (*held)->own_memory;
    return TN_OK;
}

tn_status onnx_hold_number(onnx_store *store, tn_type type, int64_t number, onnx_held **held)
{
    TN_TRY(onnx_hold_on_host(store, type, TN_SCALAR, held));
    tn_convert((*held)->data, type, &number, TN_I64, 1);
    return TN_OK;
}

tn_status onnx_hold_borrowed(onnx_store *store, tn_tensor *tensor, onnx_held **held)
{
    TN_TRY(hold(store, HELD_TENSOR, tn_tensor_type(tensor), tn_tensor_shape(tensor), held));
    (*held)->tensor = tensor;
    return TN_OK;
}

void onnx_release(onnx_store *store, onnx_held *held)
{
    if (!held || --held->references > 0)
        return;
    for (size_t i = 0; i < held->count; i++)
        onnx_release(store, held->items[i]);
    make_free(store, held);
}

tn_status onnx_require_kind(const onnx_held *held, held_kind kind, const char *what)
{
    static const char *const names[] = {"a tensor", "a sequence", "an empty optional"};
    REQUIRE(held->kind == kind, "%.200s is %s, not %s", what, names[held->kind], names[kind]);
    return TN_OK;
}

tn_status onnx_bring_to_host(onnx_held *held)
{
    if (held->data)
        return TN_OK;
    TN_TRY(reserve_memory(held, onnx_held_bytes(held)));
    TN_TRY(tn_tensor_read(held->tensor, 0, held->own_memory, onnx_held_bytes(held)));
    held->data = held->own_memory;
    return TN_OK;
}

tn_status onnx_bring_to_device(onnx_store *store, onnx_held *held)
{
    if (held->tensor && held->tensor == held->own_tensor)
        return TN_OK;
    onnx_held source = *held;
    TN_TRY(reserve_tensor(store, held));
    return onnx_copy_held(held, 0, &source, 0, onnx_held_bytes(held));
}

tn_status onnx_held_number(onnx_held *held, const char *what, int64_t *number)
{
    TN_TRY(onnx_require_kind(held, HELD_TENSOR, what));
    REQUIRE(tn_shape_elements(held->shape) == 1 && !tn_type_is_float(held->type),
            "%s must be one integer or bool, not %s%s", what, tn_type_name(held->type),
            tn_shape_format(held->shape).text);
    TN_TRY(onnx_bring_to_host(held));
    tn_convert(number, TN_I64, held->data, held->type, 1);
    return TN_OK;
}

tn_status onnx_copy_held(onnx_held *target, size_t target_offset, const onnx_held *source,
                         size_t source_offset, size_t bytes)
{
    if (source->tensor)
        return tn_tensor_copy_range(target->tensor, target_offset, source->tensor, source_offset,
                                    bytes);
    return tn_tensor_write(target->tensor, target_offset, (char *)source->data + source_offset,
                           bytes);
}
