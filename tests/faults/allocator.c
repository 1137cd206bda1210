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

/* Every allocation starts here. */
UNINSTRUMENTED static bool must_fail(const void *caller)
{
    if (!next.realloc)
        find_next();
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

UNINSTRUMENTED void free(void *memory)
{
    if (!memory)
        return;
    forget((uintptr_t)memory);
    next.free(memory);
}
