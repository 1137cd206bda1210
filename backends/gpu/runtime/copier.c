/* The caller and its helpers claim chunks of a copy, so a helper that wakes late delays nobody. */
#include "copier.h"

#include "base/clock.h"
#include "base/parallel.h"

#include <sched.h>
#include <string.h>

enum { CHUNK_BYTES = 64 << 10, LEAST_SHARED_BYTES = 512 << 10 };

/* A helper looks for a transfer's next piece this long, as waking takes as long as a piece. */
#define LINGER_SECONDS 300e-6

static bool copy_a_chunk(gpu_copier *copier)
{
    long chunk = copier->unclaimed > 0 ? --copier->unclaimed : -1;
    if (chunk < 0)
        return false;
    size_t start = (size_t)chunk * CHUNK_BYTES, left = copier->bytes - start;
    memcpy(copier->target + start, copier->source + start, left < CHUNK_BYTES ? left : CHUNK_BYTES);
    copier->unfinished--;
    return true;
}

static void *help(void *argument)
{
    gpu_copier *copier = argument;
    for (bool is_closing = false; !is_closing;) {
        for (double last = seconds_now(); seconds_now() < last + LINGER_SECONDS;)
            if (copy_a_chunk(copier))
                last = seconds_now();
        pthread_mutex_lock(&copier->lock);
        while (!copier->is_closing && copier->unclaimed <= 0)
            pthread_cond_wait(&copier->has_work, &copier->lock);
        is_closing = copier->is_closing;
        pthread_mutex_unlock(&copier->lock);
    }
    return NULL;
}

/* Half of the cores are left to the application and the driver. */
static void start(gpu_copier *copier)
{
    *copier = (gpu_copier){.has_started = true,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .has_work = PTHREAD_COND_INITIALIZER};
    size_t wanted = count_cores() / 2;
    while (copier->helper_count < wanted && copier->helper_count < GPU_COPY_HELPERS &&
           pthread_create(&copier->helpers[copier->helper_count], NULL, help, copier) == 0)
        copier->helper_count++;
}

static void wake(gpu_copier *copier, bool is_closing)
{
    pthread_mutex_lock(&copier->lock);
    copier->is_closing = is_closing;
    pthread_cond_broadcast(&copier->has_work);
    pthread_mutex_unlock(&copier->lock);
}

void gpu_copy(gpu_copier *copier, void *target, const void *source, size_t bytes)
{
    if (bytes < LEAST_SHARED_BYTES) {
        memcpy(target, source, bytes);
        return;
    }
    if (!copier->has_started)
        start(copier);
    copier->target = target;
    copier->source = source;
    copier->bytes = bytes;
    long chunks = (long)((bytes + CHUNK_BYTES - 1) / CHUNK_BYTES);
    copier->unfinished = chunks;
    copier->unclaimed = chunks;
    wake(copier, false);
    while (copier->unfinished > 0)
        if (!copy_a_chunk(copier))
            sched_yield();
}

void gpu_copier_close(gpu_copier *copier)
{
    if (copier->has_started)
        wake(copier, true);
    while (copier->helper_count > 0)
        pthread_join(copier->helpers[--copier->helper_count], NULL);
}
