/* Interposes on the allocator and passes each call on, to libc or to a sanitizer. It is called
 * before a sanitizer has started, so none of it may be instrumented. */
#include "allocator.h"

#include "fault.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANGES = 32, MOST_LIVE = 8192, BUCKETS = 65521 };

static struct {
    uintptr_t start, bytes;
} ranges[MOST_RANGES];
static size_t range_count;

static atomic_flag busy = ATOMIC_FLAG_INIT;
static uintptr_t live[MOST_LIVE]; /* inverted, so that a leak checker does not see them */
static size_t live_count;
static atomic_int live_in_bucket[BUCKETS]; /* so that a driver's many frees need no search */

/* The definitions that this file hides. */
static struct {
    __typeof__(malloc) *malloc;
    __typeof__(calloc) *calloc;
    __typeof__(aligned_alloc) *aligned_alloc;
    __typeof__(posix_memalign) *posix_memalign;
    __typeof__(realloc) *realloc;
    __typeof__(free) *free;
} next;

/* Never from free, which dlsym itself calls. */
UNINSTRUMENTED static void find_next(void)
{
    *(void **)&next.free = dlsym(RTLD_NEXT, "free");
    *(void **)&next.malloc = dlsym(RTLD_NEXT, "malloc");
    *(void **)&next.calloc = dlsym(RTLD_NEXT, "calloc");
    *(void **)&next.aligned_alloc = dlsym(RTLD_NEXT, "aligned_alloc");
    *(void **)&next.posix_memalign = dlsym(RTLD_NEXT, "posix_memalign");
    *(void **)&next.realloc = dlsym(RTLD_NEXT, "realloc");
}

static int note_code(struct dl_phdr_info *object, size_t size, void *name)
{
    (void)size;
    const char *slash = strrchr(object->dlpi_name, '/');
    for (int i = 0; slash && strstr(slash, name) && i < object->dlpi_phnum; i++) {
        if (object->dlpi_phdr[i].p_flags & PF_X && range_count < MOST_RANGES) {
            ranges[range_count].start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
            ranges[range_count++].bytes = object->dlpi_phdr[i].p_memsz;
        }
    }
    return 0;
}

void watch_allocations_of(const char *library)
{
    dl_iterate_phdr(note_code, (void *)library);
}

void watch_allocations(void)
{
    range_count = 0;
    watch_allocations_of("tenon");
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

/* Every allocation starts here. */
UNINSTRUMENTED static bool must_fail(const void *caller)
{
    if (!next.realloc)
        find_next();
    if (!is_watched(caller) || !fault_strikes(FAULT_ALLOCATION, "an allocation"))
        return false;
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
    live_in_bucket[(uintptr_t)memory % BUCKETS]++;
    atomic_flag_clear(&busy);
    return memory;
}

UNINSTRUMENTED static void forget(uintptr_t memory)
{
    if (!live_in_bucket[memory % BUCKETS])
        return;
    while (atomic_flag_test_and_set(&busy))
        continue;
    for (size_t i = live_count; i-- > 0;) {
        if (live[i] == ~memory) {
            live[i] = live[--live_count];
            live_in_bucket[memory % BUCKETS]--;
            break;
        }
    }
    atomic_flag_clear(&busy);
}

#define CALLER __builtin_return_address(0)

UNINSTRUMENTED void *malloc(size_t bytes)
{
    return must_fail(CALLER) ? NULL : remember(next.malloc(bytes), CALLER);
}

UNINSTRUMENTED void *calloc(size_t count, size_t bytes)
{
    return must_fail(CALLER) ? NULL : remember(next.calloc(count, bytes), CALLER);
}

UNINSTRUMENTED void *aligned_alloc(size_t alignment, size_t bytes)
{
    return must_fail(CALLER) ? NULL : remember(next.aligned_alloc(alignment, bytes), CALLER);
}

UNINSTRUMENTED int posix_memalign(void **memory, size_t alignment, size_t bytes)
{
    int error = must_fail(CALLER) ? ENOMEM : next.posix_memalign(memory, alignment, bytes);
    if (!error)
        remember(*memory, CALLER);
    return error;
}

UNINSTRUMENTED void *realloc(void *memory, size_t bytes)
{
    if (must_fail(CALLER))
        return NULL;
    forget((uintptr_t)memory);
    return remember(next.realloc(memory, bytes), CALLER);
}

UNINSTRUMENTED char *strdup(const char *text)
{
    size_t bytes = strlen(text) + 1;
    char *copy = must_fail(CALLER) ? NULL : remember(next.malloc(bytes), CALLER);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

UNINSTRUMENTED int asprintf(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = must_fail(CALLER) ? -1 : vasprintf(text, format, arguments);
    va_end(arguments);
    if (length >= 0)
        remember(*text, CALLER);
    return length;
}

UNINSTRUMENTED void free(void *memory)
{
    if (!memory)
        return;
    forget((uintptr_t)memory);
    next.free(memory);
}
