/* The kernel cache's folder as a whole. The `tenon` command compiles this in too. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define GPU_CACHE_USUAL_LIMIT (UINT64_C(1) << 30) /* bytes */
#define GPU_CACHE_SUFFIX ".kernel"                /* of an entry, after 32 hexadecimal digits */

/* The folder for the `cache` option, which may be NULL, for the caller to free. NULL if it is off
 * or the user has no home. */
char *gpu_cache_folder(const char *option);

typedef struct gpu_cache_usage {
    uint64_t entries, bytes;
} gpu_cache_usage;

/* Removes the entries least recently used until they take at most `limit` bytes, and no other file.
 * A missing folder is an empty one. Returns false with errno set if it could not. */
bool gpu_cache_trim(const char *folder, uint64_t limit, gpu_cache_usage *left);
