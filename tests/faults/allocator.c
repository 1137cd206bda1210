/* Interposes on the allocator and passes each call on, to libc or to a sanitizer. It is called
 * before a sanitizer has started, so none of it may be instrumented. */
#include "allocator.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

/* Sets the static pointer `next` to the definition of `name` that this file hides. */
#define FIND_NEXT(name)                                                                            \
    static __typeof__(name) *next;                                                                 \
    if (!next)                                                                                     \
    *(void **)&next = dlsym(RTLD_NEXT, #name)

enum { MOST_RANGES = 32, MOST_LIVE = 8192 };

static struct {
    uintptr_t start, bytes;
} ranges[MOST_RANGES];
static size_t range_count;

static atomic_flag busy = ATOMIC_FLAG_INIT;
static uintptr_t live[MOST_LIVE]; /* inverted, so that a leak checker does not see them */
static size_t live_count;
static atomic_long countdown;
static atomic_bool has_failed;

static int note_code(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    const char *slash = strrchr(object->dlpi_name, '/');
    for (int i = 0; slash && strstr(slash, "tenon") && i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_flags & PF_X && range_count < MOST_RANGES) {
            ranges[range_count].start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
            ranges[range_count++].bytes = object->dlpi_phdr[i].p_memsz;
        }
    }
    return 0;
}

void watch_allocations(void)
{
    range_count = 0;
    dl_iterate_phdr(note_code, NULL);
}

void fail_allocation(long number)
{
    countdown = number;
    has_failed = false;
}

bool allocation_has_failed(void)
{
    return has_failed;
}

size_t live_allocations(void)
{
    return live_count;
}

UNINSTRUMENTED static bool is_watched(const void *caller)
{
    for (size_t i = 0; i < range_count; i++)
        if ((uintptr_t)caller - ranges[i].start < ranges[i].bytes)
            return true;
    return false;
}

UNINSTRUMENTED static bool must_fail(const void *caller)
{
    if (!is_watched(caller) || countdown <= 0 || --countdown > 0)
        return false;
    has_failed = true;
    errno = ENOMEM;
    return true;
}

UNINSTRUMENTED static void *remember(void *memory, const void *caller)
{
    if (!memory || !is_watched(caller))
        return memory;
    while (atomic_flag_test_and_set(&busy))
        continue;
    if (live_count == MOST_LIVE)
        abort();
    live[live_count++] = ~(uintptr_t)memory;
    atomic_flag_clear(&busy);
    return memory;
}

UNINSTRUMENTED static void forget(uintptr_t memory)
{
    while (atomic_flag_test_and_set(&busy))
        continue;
    for (size_t i = live_count; i-- > 0;) {
        if (live[i] == ~memory) {
            live[i] = live[--live_count];
            break;
        }
    }
    atomic_flag_clear(&busy);
}

#define CALLER __builtin_return_address(0)

UNINSTRUMENTED void *malloc(size_t bytes)
{
    FIND_NEXT(malloc);
    return must_fail(CALLER) ? NULL : remember(next(bytes), CALLER);
}

UNINSTRUMENTED void *calloc(size_t count, size_t bytes)
{
    FIND_NEXT(calloc);
    return must_fail(CALLER) ? NULL : remember(next(count, bytes), CALLER);
}

UNINSTRUMENTED void *aligned_alloc(size_t alignment, size_t bytes)
{
    FIND_NEXT(aligned_alloc);
    return must_fail(CALLER) ? NULL : remember(next(alignment, bytes), CALLER);
}

UNINSTRUMENTED int posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    FIND_NEXT(posix_memalign);
    int error = must_fail(CALLER) ? ENOMEM : next(memory, alignment, bytes);
    if (!error)
        remember(*memory, CALLER);
    return error;
}

UNINSTRUMENTED void *realloc(void *memory, size_t bytes)
{
    FIND_NEXT(realloc);
    if (must_fail(CALLER))
        return NULL;
    forget((uintptr_t)memory);
    return remember(next(memory, bytes), CALLER);
}

UNINSTRUMENTED void free(void *memory)
{
    FIND_NEXT(free);
    forget((uintptr_t)memory);
    next(memory);
}
