/* Copies between ordinary and pinned memory on several threads, as one is slower than the bus. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define GPU_COPY_HELPERS 3

/* All zero is a copier that has not started. One thread at a time may use it. */
typedef struct gpu_copier {
    bool has_started, is_closing;
    pthread_t helpers[GPU_COPY_HELPERS];
    size_t helper_count;
    pthread_mutex_t lock; /* for is_closing, and for sleeping */
    pthread_cond_t has_work;

    char *target;
    const char *source;
    size_t bytes;
    atomic_long unclaimed, unfinished; /* chunks */
} gpu_copier;

/* Like memcpy. The first large copy starts what helpers it can, which sleep between transfers. */
void gpu_copy(gpu_copier *copier, void *target, const void *source, size_t bytes);
void gpu_copier_close(gpu_copier *copier);
