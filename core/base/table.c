/* A hash table of pointers, with linear probing. */
#include "base/table.h"

#include <string.h>

typedef struct table_entry {
    uint64_t hash;
    void *item;
} table_entry;

uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (bytes - at >= sizeof word)
            memcpy(&word, (const char *)data + at, sizeof word);
        else
            memcpy(&word, (const char *)data + at, bytes - at);
        hash = hash_word(hash, word);
    }
    return hash_word(hash, bytes);
}

uint64_t hash_text(const char *text)
{
    return hash_bytes(0, text, strlen(text));
}

void *table_find(const table *from, uint64_t hash, table_match_fn *match, const void *key)
{
    if (!from->count)
        return NULL;
    for (size_t at = hash;; at++) {
        const table_entry *entry = &from->entries[at & (from->capacity - 1)];
        if (!entry->item || (entry->hash == hash && (!match || match(entry->item, key))))
            return entry->item;
    }
}

static void place(table *to, table_entry entry)
{
    size_t at = entry.hash;
    while (to->entries[at & (to->capacity - 1)].item)
        at++;
    to->entries[at & (to->capacity - 1)] = entry;
    to->count++;
}

bool table_add(arena *pool, table *to, uint64_t hash, void *item)
{
    if (to->count >= to->capacity / 2) {
        table larger = {.capacity = to->capacity ? to->capacity * 4 : 16};
        larger.entries = ARENA_NEW(pool, table_entry, larger.capacity);
        if (!larger.entries)
            return false;
        for (size_t at = 0; at < to->capacity; at++)
            if (to->entries[at].item)
                place(&larger, to->entries[at]);
        *to = larger;
    }
    place(to, (table_entry){hash, item});
    return true;
}
