/* The memory of plans that never run at the same time: blocks that they find by a key, and that
 * grow to what the largest of them needs. */
#pragma once

#include "base/table.h"
#include "device/memory.h"

typedef enum block_use {
    BLOCK_TEMPORARIES,
    BLOCK_INPUT,
    BLOCK_CONSTANT, /* its key is a hash of its contents */
    BLOCK_SET_UP,   /* a set-up result, which plans for other sizes may compute differently */
} block_use;

typedef struct shared_block {
    block_use use;
    uint64_t key;
    size_t space, users;
    memory held;
    uint64_t allocation;    /* a number that changes whenever `held` does */
    uint64_t contents;      /* names what it holds; 0 for nothing */
    uint64_t newest_source; /* of a set-up result: no parameter it was made from was newer */
    uint64_t version;       /* for bindings, which is the same whenever the bytes are */
    struct shared_block *next;
} shared_block;

/* All zero but for `context` is empty. */
typedef struct workspace {
    tn_context *context;
    uint64_t bytes, constant_bytes;
    shared_block *buckets[256];
} workspace;

/* Finds or adds a block, which has no memory yet if it is new. It lasts until it has been dropped
 * as often as taken. */
tn_status workspace_take(workspace *self, block_use use, uint64_t key, size_t space,
                         shared_block **result);
void workspace_drop(workspace *self, shared_block *block);

/* Makes a block hold at least `bytes`. One that has to grow loses its contents. */
tn_status workspace_reserve(workspace *self, shared_block *block, uint64_t bytes);
