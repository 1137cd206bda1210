/* A pool of threads that run a batch of tasks together with the calling thread. One thread uses a
 * pool at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct worker_pool worker_pool;

/* Starts as many as it can of `threads` - 1 workers, asleep. NULL when out of memory. */
worker_pool *workers_start(uint32_t threads);
/* The threads that share a batch, counting the caller. */
uint32_t workers_count(const worker_pool *pool);
void workers_stop(worker_pool *pool);
/* Frees the pool in the child of a fork, where its threads do not exist. */
void workers_abandon(worker_pool *pool);

/* Runs tasks 0 to count - 1 and waits for them. The caller is thread 0. Afterwards the workers spin
 * for the next batch, until they are sent to sleep. */
typedef void worker_fn(void *context, uint32_t thread, int64_t task);
void workers_run(worker_pool *pool, int64_t count, worker_fn *run, void *context);
void workers_sleep(worker_pool *pool);
