/* Passing a block's contents to or from a callback, without a second copy of the whole. Chunks are
 * made on all threads: in place in host memory, and a batch at a time on their way to a device. */
#include "device/chunks.h"

#include "base/parallel.h"

#include <stdlib.h>

enum {
    HUGE_PAGE = 2 << 20,   /* two threads that touch one at the same time would both clear it */
    SMALL_CHUNK = 1 << 18, /* takes longer to make than a thread to start */
    BATCH_BYTES = 8 << 20, /* of the host's buffer for a device */
};

typedef struct batch {
    tn_make_chunk_fn *make;
    void *user;
    char *data;
    uint64_t offset, bytes, chunk_bytes;
    atomic_bool has_failed;
    kept_error failure;
} batch;

static uint64_t at_most(uint64_t value, uint64_t limit)
{
    return value < limit ? value : limit;
}

static void make_chunk(void *context, size_t index)
{
    batch *self = context;
    if (self->has_failed)
        return;
    USE_DEFAULT_FLOAT_MODE();
    uint64_t start = index * self->chunk_bytes;
    tn_status status = self->make(self->user, self->offset + start, self->data + start,
                                  at_most(self->bytes - start, self->chunk_bytes));
    if (status != TN_OK && !atomic_exchange(&self->has_failed, true))
        keep_error(&self->failure, status);
}

static tn_status make_batch(batch *self)
{
    self->chunk_bytes = self->bytes > 16 * (uint64_t)HUGE_PAGE ? HUGE_PAGE : SMALL_CHUNK;
    in_parallel(make_chunk, self, (self->bytes + self->chunk_bytes - 1) / self->chunk_bytes);
    return take_error(&self->failure);
}

tn_status memory_write_chunks(const memory *block, tn_make_chunk_fn *make, void *user)
{
    batch next = {make, user, block->buffer, .bytes = block->bytes};
    if (device_space(block->device) == HOST_SPACE)
        return make_batch(&next);
    TRY_ALLOC(next.data = malloc(at_most(block->bytes, BATCH_BYTES)));
    tn_status status = TN_OK;
    for (; next.offset < block->bytes && status == TN_OK; next.offset += next.bytes) {
        next.bytes = at_most(block->bytes - next.offset, BATCH_BYTES);
        status = make_batch(&next);
        if (status == TN_OK)
            status = memory_write(block->device, memory_binding(block, next.offset), next.data,
                                  next.bytes);
    }
    free(next.data);
    return status;
}

tn_status memory_read_chunks(const memory *block, tn_take_chunk_fn *take, void *user)
{
    if (block->bytes == 0)
        return TN_OK;
    if (block->buffer && device_space(block->device) == HOST_SPACE)
        return take(user, 0, block->buffer, block->bytes);
    void *data = calloc(1, at_most(block->bytes, BATCH_BYTES));
    TRY_ALLOC(data);
    tn_status status = TN_OK;
    for (uint64_t offset = 0; offset < block->bytes && status == TN_OK; offset += BATCH_BYTES) {
        uint64_t bytes = at_most(block->bytes - offset, BATCH_BYTES);
        if (block->device)
            status = memory_read(block->device, memory_binding(block, offset), data, bytes);
        if (status == TN_OK)
            status = take(user, offset, data, bytes);
    }
    free(data);
    return status;
}
