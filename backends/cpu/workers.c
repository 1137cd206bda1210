/* The pool of worker threads. Each thread starts on the same part of every batch, whose data is
 * then likely to be in its cache, and afterwards steals from the far end of the others' parts.
 *
 * The pool is our own because it must go on when a thread cannot start, as under a container's
 * limit on processes. pthreadpool waits for such a thread for ever. */
#include "workers.h"

#include "routines.h"

#include <fenv.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_SPINS = 1 << 19 }; /* some tens of milliseconds, after which a waiting thread sleeps */

/* A counter that threads can wait on. */
typedef struct event {
    alignas(CACHE_LINE) atomic_uint count;
    atomic_uint sleepers;
} event;

typedef struct worker {
    alignas(CACHE_LINE) _Atomic int64_t unclaimed; /* tasks of its part; negative when overdrawn */
    _Atomic int64_t end;                           /* of those that nobody has stolen */
    int64_t first;
    worker_pool *pool;
    pthread_t thread;
} worker;

struct worker_pool {
    event started, finished; /* batches */
    alignas(CACHE_LINE) atomic_uint busy_workers;
    alignas(CACHE_LINE) atomic_bool may_spin;
    worker_fn *run; /* NULL tells the workers to end */
    void *context;
    uint32_t count;
    worker workers[];
};

static void relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

static void event_raise(event *raised)
{
    raised->count++;
    if (raised->sleepers)
        syscall(SYS_futex, &raised->count, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* Returns once the count is no longer `seen`. */
static void event_wait(worker_pool *pool, event *awaited, unsigned seen)
{
    for (int spin = 0; spin < MOST_SPINS && pool->may_spin; spin++, relax())
        if (awaited->count != seen)
            return;
    awaited->sleepers++;
    while (awaited->count == seen)
        syscall(SYS_futex, &awaited->count, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    awaited->sleepers--;
}

static bool claim_task(worker *owner)
{
    return atomic_fetch_sub_explicit(&owner->unclaimed, 1, memory_order_relaxed) > 0;
}

static void run_batch(worker_pool *pool, uint32_t thread)
{
    worker *self = &pool->workers[thread];
    for (int64_t task = self->first; claim_task(self); task++)
        pool->run(pool->context, thread, task);
    for (uint32_t distance = 1; distance < pool->count; distance++) {
        worker *other = &pool->workers[(thread + distance) % pool->count];
        while (atomic_load_explicit(&other->unclaimed, memory_order_relaxed) > 0 &&
               claim_task(other))
            pool->run(pool->context, thread, --other->end);
    }
}

static void *work(void *argument)
{
    worker *self = argument;
    worker_pool *pool = self->pool;
    fesetenv(FE_DFL_ENV); /* a new thread has its creator's rounding mode and traps */
    for (unsigned batches = 0;; batches++) {
        event_wait(pool, &pool->started, batches);
        if (!pool->run)
            return NULL;
        run_batch(pool, (uint32_t)(self - pool->workers));
        if (--pool->busy_workers == 0)
            event_raise(&pool->finished);
    }
}

worker_pool *workers_start(uint32_t threads)
{
    size_t bytes = sizeof(worker_pool) + threads * sizeof(worker);
    worker_pool *pool = aligned_alloc(CACHE_LINE, bytes);
    if (!pool)
        return NULL;
    memset(pool, 0, bytes);

    /* Signals sent to the process belong to the application's threads. Faults stay deliverable. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int *fault = (const int[]){SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF, 0}; *fault;
         fault++)
        sigdelset(&blocked, *fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    for (pool->count = 1; pool->count < threads; pool->count++) {
        worker *next = &pool->workers[pool->count];
        next->pool = pool;
        if (pthread_create(&next->thread, NULL, work, next) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pool;
}

uint32_t workers_count(const worker_pool *pool)
{
    return pool->count;
}

void workers_stop(worker_pool *pool)
{
    if (!pool)
        return;
    pool->run = NULL;
    event_raise(&pool->started);
    for (uint32_t thread = 1; thread < pool->count; thread++)
        pthread_join(pool->workers[thread].thread, NULL);
    free(pool);
}

void workers_abandon(worker_pool *pool)
{
    free(pool);
}

void workers_run(worker_pool *pool, int64_t count, worker_fn *run, void *context)
{
    int64_t part = count / pool->count, longer_parts = count % pool->count, first = 0;
    for (uint32_t thread = 0; thread < pool->count; thread++) {
        worker *each = &pool->workers[thread];
        int64_t length = part + (thread < longer_parts);
        each->first = first;
        first += length;
        atomic_store_explicit(&each->unclaimed, length, memory_order_relaxed);
        atomic_store_explicit(&each->end, first, memory_order_relaxed);
    }
    pool->run = run;
    pool->context = context;
    atomic_store_explicit(&pool->busy_workers, pool->count - 1, memory_order_relaxed);
    atomic_store_explicit(&pool->may_spin, true, memory_order_relaxed);
    unsigned finished = pool->finished.count;
    event_raise(&pool->started);
    run_batch(pool, 0);
    if (pool->count > 1)
        event_wait(pool, &pool->finished, finished);
}

void workers_sleep(worker_pool *pool)
{
    pool->may_spin = false;
}
