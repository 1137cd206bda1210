/* Memory that is handed out piece by piece and freed in one call. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

/* All zero is an empty arena. */
typedef struct arena {
    struct arena_block *blocks;
    char *next, *end;
} arena;

/* All of these give NULL when out of memory. */
void *arena_alloc(arena *pool, size_t count, size_t size); /* zeroed, aligned for any type */
void *arena_copy(arena *pool, const void *data, size_t bytes);
char *arena_text(arena *pool, const char *text);
char *arena_format(arena *pool, const char *format, ...) __attribute__((format(printf, 2, 3)));
char *arena_format_list(arena *pool, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0), nonnull(2)));

#define ARENA_NEW(pool, type, count) ((type *)arena_alloc(pool, count, sizeof(type)))

void arena_free(arena *pool);

/* A growing array in an arena. All zero is empty. */
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

/* Appends an item; false when out of memory. */
#define LIST_PUSH(pool, list, item)                                                                \
    (arena_make_room(pool, &(list).items, (list).count, &(list).capacity,                          \
                     sizeof(__typeof__(*(list).items))) &&                                         \
     ((list).items[(list).count++] = (item), true))

bool arena_make_room(arena *pool, void *items, size_t count, size_t *capacity, size_t size);
