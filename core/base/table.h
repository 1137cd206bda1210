/* A hash table of pointers in an arena, and the hash to use with it. */
#pragma once

#include "base/arena.h"

#include <stdint.h>

static inline uint64_t hash_word(uint64_t hash, uint64_t word)
{
    /* The hash is spread first, so that two small numbers do not cancel. */
    hash = ((hash * UINT64_C(0xd6e8feb86659fd93)) ^ word) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return hash ^ hash >> 29;
}

uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes);
uint64_t hash_text(const char *text);

/* All zero is empty. Items are never NULL and never removed. */
typedef struct table {
    struct table_entry *entries;
    size_t count, capacity;
} table;

typedef bool table_match_fn(const void *item, const void *key);

/* An item added under `hash` that matches `key`, or NULL. Without `match` the hash is the key. */
void *table_find(const table *from, uint64_t hash, table_match_fn *match, const void *key);
/* False when out of memory. */
bool table_add(arena *pool, table *to, uint64_t hash, void *item);
