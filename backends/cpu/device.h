/* An open CPU device, its kernels and their launches: what every op's file builds on. */
#pragma once

#include "base/arena.h"
#include "base/clock.h"
#include "routines.h"

#include <pthread.h>
#include <stdatomic.h>

extern const tn_host *host;

typedef struct chain_code chain_code;

typedef struct cpu_device {
    const cpu_routines *routines;
    const struct word_routines *words;
    bool gains_past_cache; /* by writing large results past the cache */
    bool compiles_chains;
    _Atomic(chain_code *) chains; /* that its kernels share */
    int64_t cache_bytes;          /* of one core's second level */
    uint32_t threads;
    struct worker_pool *pool; /* NULL in the child of a fork, until it needs workers */
    pthread_mutex_t pool_lock;
    double last_stall, crowded_until; /* in seconds, under pool_lock */
    struct cpu_device *next_open;
} cpu_device;

void release_shared_chains(cpu_device *device);

/* One thread's claim on the device's pool of workers, for a series of launches. It takes the pool
 * when a kernel first needs it, and keeps it until the series ends. */
typedef struct pool_claim {
    cpu_device *device;
    bool has_workers;
    double cycles;      /* estimated, of the launches so far */
    bool met_bad_index; /* one of them has, and its report is the one to keep */
} pool_claim;

/* The start of every op's state. */
typedef struct cpu_kernel {
    cpu_device *device;
    const cpu_routines *routines;
    const tn_op *op;
    const struct cpu_recipe *recipe;
    const char *name;
    double cycles; /* a rough estimate of one launch on one core */
    uint64_t shared_bytes, worker_bytes;
    bool out_of_memory;
    arena memory;
    const tn_layout **layouts; /* as in tn_kernel */
    chain_code *chains;
} cpu_kernel;

/* One launch. */
typedef struct cpu_job {
    void *state; /* starts with a cpu_kernel */
    const tn_launch *launch;
    pool_claim *claim;
    char *shared;  /* scratch memory of all threads */
    char *workers; /* scratch memory of each, the caller's first */
    atomic_bool met_bad_index;
    int64_t bad_index, index_limit; /* set by the first thread to meet one */
} cpu_job;

/* How the kinds of one file are prepared and run. */
typedef struct cpu_recipe {
    size_t state_size;
    void (*prepare)(void *state); /* zeroed, apart from its cpu_kernel */
    void (*run)(cpu_job *job);
} cpu_recipe;

static inline int64_t smaller(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t clamp(int64_t value, int64_t lowest, int64_t highest)
{
    return larger(lowest, smaller(value, highest));
}

/* Intel's cores before Ice Lake take three times as long to divide 64 bits. */
static inline int64_t quotient(int64_t count, int64_t unit)
{
    if (__builtin_constant_p(unit) || (uint64_t)(count | unit) > UINT32_MAX)
        return count / unit;
    return (uint32_t)count / (uint32_t)unit;
}

static inline int64_t divide_up(int64_t count, int64_t unit)
{
    return quotient(count + unit - 1, unit);
}

static inline int64_t round_up(int64_t count, int64_t unit)
{
    return divide_up(count, unit) * unit;
}

/* The size of equal parts of `total` that are at most `most` and a multiple of `unit`. */
static inline int64_t even_share(int64_t total, int64_t most, int64_t unit)
{
    return smaller(total, round_up(divide_up(total, divide_up(total, most)), unit));
}

/* ---- instruction_sets.c --------------------------------------------------------------------- */

const char *newest_instruction_set(void); /* that the processor has */
tn_status use_instruction_set(cpu_device *device, const char *name);

/* ---- kernel.c ------------------------------------------------------------------------------- */

tn_op_fn prepare_op;
tn_status record_launches(void *device, const tn_launch *const *launches, size_t count,
                          void **recording);
tn_status replay_launches(void *device, void *recording);
void discard_launches(void *device, void *recording);
tn_status time_launches(void *device, const tn_launch *const *launches, size_t count,
                        tn_interval *intervals);

/* Zeroed memory that lives as long as the kernel. On NULL the kernel is marked as failed. */
void *kernel_allocate(cpu_kernel *kernel, uint64_t bytes);

/* While preparing: set scratch memory aside, and give its offset from cpu_job.shared or from a
 * task's `memory`. It is aligned to a cache line. */
size_t reserve_shared(cpu_kernel *kernel, int64_t bytes);
size_t reserve_per_worker(cpu_kernel *kernel, int64_t bytes);

/* ---- threads.c ------------------------------------------------------------------------------ */

enum { MOST_CORES = 8192 }; /* in an affinity mask */

uint32_t allowed_cores(void);
tn_status start_workers(cpu_device *device);
void stop_workers(cpu_device *device);

/* How many threads may work on a kernel of its estimated cost. */
uint32_t kernel_threads(const cpu_kernel *kernel);

/* Runs tasks 0 to count - 1 in any order and waits for them. */
typedef void task_fn(cpu_job *job, char *memory, int64_t task);
void run_tasks(cpu_job *job, int64_t count, task_fn *run);

/* Sends the workers to sleep and lets other threads have them. */
void release_pool(pool_claim *claim);
