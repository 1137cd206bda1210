/* A builder's memory, and its limit. */
#include "onnx/pool.h"

#include "base/check.h"

enum { MOST_MIB = 256 };

bool onnx_pool_count(onnx_pool *pool, uint64_t count, size_t size)
{
    bool fits = count <= (((size_t)MOST_MIB << 20) - pool->counted) / size;
    pool->has_refused |= !fits;
    pool->counted += fits ? count * size : 0;
    return fits;
}

tn_status onnx_pool_explain(const onnx_pool *pool, tn_status status)
{
    FAIL_UNLESS(status != TN_OUT_OF_MEMORY || !pool->has_refused, TN_UNSUPPORTED,
                "not supported: over %d MiB of shapes and constants computed while building",
                MOST_MIB);
    return status;
}

void *onnx_pool_alloc(onnx_pool *pool, uint64_t count, size_t size)
{
    return onnx_pool_count(pool, count, size) ? arena_alloc(&pool->memory, count, size) : NULL;
}
