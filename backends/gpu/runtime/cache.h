/* Compiled kernels on disk. The cache only ever saves time: an entry that is missing, damaged or
 * cannot be written is built again. Any thread or process may use one folder at once. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct gpu_hash {
    uint64_t low, high;
} gpu_hash;

/* A hash of `text` that also depends on `before`, so that hashes can be chained. */
gpu_hash gpu_hash_text(gpu_hash before, const char *text);

static inline bool gpu_hash_equal(gpu_hash a, gpu_hash b)
{
    return a.low == b.low && a.high == b.high;
}

typedef struct gpu_cache {
    char *folder;            /* NULL: nothing is kept */
    gpu_hash identity;       /* of the device, driver and compiler; part of every key */
    uint64_t limit;          /* of all entries in the folder, in bytes */
    _Atomic uint64_t stored; /* bytes, by this device */
} gpu_cache;

/* `folder` is the `cache` option: NULL for the user's cache folder, or "off". A limit of 0 is the
 * usual one. */
void gpu_cache_open(gpu_cache *cache, const char *folder, uint64_t limit);
void gpu_cache_identify(gpu_cache *cache, gpu_hash identity); /* before any load or store */
void gpu_cache_close(gpu_cache *cache);

/* What was stored for `source`, for the caller to free; or NULL. */
void *gpu_cache_load(const gpu_cache *cache, gpu_hash source, size_t *size);
void gpu_cache_store(gpu_cache *cache, gpu_hash source, const void *data, size_t size);

/* Writes the data and any seal, making the folders on the way. Readers see the old file or the new.
 * Returns false with errno set. */
bool gpu_replace_file(char *path, const void *data, size_t size, const gpu_hash *seal);
