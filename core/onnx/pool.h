/* A builder's arena. It has a limit, as a few bytes of a model can ask
 * for any amount to be computed. */
#pragma once

#include "base/arena.h"

#include <tenon/base.h>

typedef struct onnx_pool {
    arena memory;
    size_t counted; /* bytes */
    bool has_refused;
} onnx_pool;

void *onnx_pool_alloc(onnx_pool *pool, uint64_t count, size_t size); /* zeroed, or NULL */

/* Counts memory that is held elsewhere. False if it is over the limit. */
bool onnx_pool_count(onnx_pool *pool, uint64_t count, size_t size);
/* Passes a status on, with the limit as the reason if that is why memory ran out. */
tn_status onnx_pool_explain(const onnx_pool *pool, tn_status status);
