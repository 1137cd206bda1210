/* Memory that is handed out piece by piece and freed in one call. */
#include "base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each block is an eighth larger than the last, so little of an arena is unused: a session keeps
 * thousands. malloc would map a block above the largest anew each time, which is slow. */
enum { SMALLEST_BLOCK = 1 << 10, LARGEST_BLOCK = 64 << 10 };

typedef struct arena_block {
    struct arena_block *previous;
    size_t next_size;
    alignas(max_align_t) char bytes[];
} arena_block;

void *arena_alloc(arena *pool, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    bytes = (bytes + (bytes == 0) + alignof(max_align_t) - 1) & -alignof(max_align_t);
    if (!pool->next || bytes > (size_t)(pool->end - pool->next)) {
        size_t usual = pool->blocks ? pool->blocks->next_size : SMALLEST_BLOCK;
        bool oversized = bytes > usual / 4;
        arena_block *block = calloc(1, sizeof *block + (oversized ? bytes : usual));
        if (!block)
            return NULL;
        block->previous = pool->blocks;
        block->next_size = usual < LARGEST_BLOCK ? usual + usual / 8 : usual;
        pool->blocks = block;
        if (oversized)
            return block->bytes;
        pool->next = block->bytes;
        pool->end = block->bytes + usual;
    }
    pool->next += bytes;
    return pool->next - bytes;
}

void *arena_copy(arena *pool, const void *data, size_t bytes)
{
    void *copy = arena_alloc(pool, 1, bytes);
    return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

char *arena_text(arena *pool, const char *text)
{
    return arena_copy(pool, text, strlen(text) + 1);
}

char *arena_format_list(arena *pool, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = arena_alloc(pool, 1, bytes);
    if (text)
        vsnprintf(text, bytes, format, again);
    va_end(again);
    return text;
}

char *arena_format(arena *pool, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = arena_format_list(pool, format, arguments);
    va_end(arguments);
    return text;
}

void arena_free(arena *pool)
{
    while (pool->blocks) {
        arena_block *block = pool->blocks;
        pool->blocks = block->previous;
        free(block);
    }
    *pool = (arena){0};
}

bool arena_make_room(arena *pool, void *items, size_t count, size_t *capacity, size_t size)
{
    if (count < *capacity)
        return true;
    size_t larger = count ? count * 2 : 2;
    void *moved = arena_alloc(pool, larger, size);
    if (!moved)
        return false;
    if (count) {
        void *old;
        memcpy(&old, items, sizeof old);
        memcpy(moved, old, count * size);
    }
    memcpy(items, &moved, sizeof moved);
    *capacity = larger;
    return true;
}
