/* The blocks of memory that a session's plans share. */
#include "run/workspace.h"

#include "device/parameters.h"

#include <stdlib.h>

static shared_block **bucket_of(workspace *self, uint64_t key)
{
    return &self->buckets[key % COUNT_OF(self->buckets)];
}

tn_status workspace_take(workspace *self, block_use use, uint64_t key, size_t space,
                         shared_block **result)
{
    shared_block **bucket = bucket_of(self, key), *block = *bucket;
    while (block && (block->key != key || block->use != use || block->space != space))
        block = block->next;
    if (!block) {
        TRY_ALLOC(block = malloc(sizeof *block));
        *block = (shared_block){.use = use, .key = key, .space = space, .next = *bucket};
        *bucket = block;
    }
    block->users++;
    *result = block;
    return TN_OK;
}

static void count_bytes(workspace *self, const shared_block *block, uint64_t added)
{
    self->bytes += added;
    self->constant_bytes += block->use == BLOCK_CONSTANT ? added : 0;
}

static void empty(workspace *self, shared_block *block)
{
    for (size_t i = 0; block->held.bytes && i < self->context->device_count; i++)
        if (device_space(&self->context->devices[i]) == block->space)
            device_settle(&self->context->devices[i]);
    count_bytes(self, block, -block->held.bytes);
    memory_free(&block->held);
    block->contents = 0;
}

void workspace_drop(workspace *self, shared_block *block)
{
    if (!block || --block->users > 0)
        return;
    shared_block **link = bucket_of(self, block->key);
    while (*link != block)
        link = &(*link)->next;
    *link = block->next;
    empty(self, block);
    free(block);
}

tn_status workspace_reserve(workspace *self, shared_block *block, uint64_t bytes)
{
    if (bytes <= block->held.bytes)
        return TN_OK;
    empty(self, block); /* first, so that the old and the new are never held together */
    block->allocation = fresh_version();
    tn_device *device = space_device(self->context, block->space);
    uint64_t alignment = space_alignment(self->context, block->space);
    uint64_t ample = (bytes + alignment - 1) / alignment * alignment;
    ample = memory_within_limit(device, memory_size_to_grow_to(ample));
    TN_TRY(memory_alloc(device, ample > bytes ? ample : bytes, &block->held));
    count_bytes(self, block, block->held.bytes);
    return TN_OK;
}
