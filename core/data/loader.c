/* The data loader: a thread fills a ring of staging slots, and the caller submits them in turn. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/io.h>
#include <unistd.h>

#include "base/check.h"
#include "base/sized.h"

enum { MOST_ROWS = 1 << 24, LEAST_DEPTH = 3, MOST_DEPTH = 16, RING_BYTES = 32 << 20 };

/* A plan for one size of batch, with slots for each place in the ring. */
typedef struct feed {
    tn_plan *plan;
    uint64_t first, rows; /* this rank's share of the batch */
    size_t inputs;
    uint64_t bytes; /* of all inputs */
    tn_slot **slots;
    void **memory; /* of the slots being filled */
} feed;

struct tn_loader {
    tn_loader_options options;
    uint64_t epoch_samples; /* without a dropped last batch */
    feed full, last;
    size_t depth;
    uint64_t *samples; /* of the batch being filled */
    tn_cursor cursor;

    pid_t running_in; /* the process that has the thread, or 0 */
    bool has_warned;  /* that there is no thread */
    pthread_t thread;
    tn_cursor thread_cursor;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    uint64_t filled, taken; /* batches since the thread started */
    bool stopping;
    tn_status failure; /* of the batch after the filled ones */
    char reason[1024];
};

static feed *feed_at(tn_loader *loader, tn_cursor at)
{
    bool full = loader->epoch_samples - at.sample >= loader->options.batch_rows;
    return full ? &loader->full : &loader->last;
}

static tn_cursor advance(const tn_loader *loader, tn_cursor at)
{
    at.sample += loader->options.batch_rows;
    return at.sample < loader->epoch_samples ? at : (tn_cursor){at.seed, at.epoch + 1, 0};
}

static tn_slot **slots_of(const tn_loader *loader, const feed *target, uint64_t batch)
{
    return target->slots + batch % loader->depth * target->inputs;
}

static tn_status fill_batch(tn_loader *loader, tn_cursor at, uint64_t number)
{
    const tn_loader_options *options = &loader->options;
    feed *target = feed_at(loader, at);
    at.sample += target->first;
    if (options->flags & TN_LOADER_SHUFFLE)
        TN_TRY(tn_shuffle(at, options->samples, options->window, loader->samples, target->rows));
    else
        for (uint64_t row = 0; row < target->rows; row++)
            loader->samples[row] = at.sample + row;
    for (size_t input = 0; input < target->inputs; input++)
        TN_TRY(tn_slot_acquire(slots_of(loader, target, number)[input], &target->memory[input]));
    tn_batch batch = {sizeof batch, (uint32_t)target->rows, at.epoch, loader->samples,
                      target->memory};
    return options->fill(options->user, &batch);
}

static void *fill_ring(void *argument)
{
    tn_loader *loader = argument;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && loader->failure == TN_OK) {
        /* One place is left alone: the plan may not have run on the batch taken last. */
        if (loader->filled - loader->taken >= loader->depth - 1) {
            pthread_cond_wait(&loader->changed, &loader->lock);
            continue;
        }
        uint64_t number = loader->filled;
        pthread_mutex_unlock(&loader->lock);
        tn_status status = fill_batch(loader, loader->thread_cursor, number);
        loader->thread_cursor = advance(loader, loader->thread_cursor);
        pthread_mutex_lock(&loader->lock);
        loader->failure = status;
        if (status == TN_OK)
            loader->filled++;
        else
            snprintf(loader->reason, sizeof loader->reason, "%s", tn_last_error());
        pthread_cond_broadcast(&loader->changed);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

static bool has_thread(tn_loader *loader)
{
    if (loader->running_in && loader->running_in != getpid()) {
        /* The thread stayed with the parent of a fork, perhaps holding the lock. */
        pthread_mutex_init(&loader->lock, NULL);
        pthread_cond_init(&loader->changed, NULL);
        loader->running_in = 0;
    }
    return loader->running_in != 0;
}

static bool start_thread(tn_loader *loader)
{
    loader->thread_cursor = loader->cursor;
    loader->filled = loader->taken = 0;
    loader->stopping = false;
    loader->failure = TN_OK;
    if (pthread_create(&loader->thread, NULL, fill_ring, loader) == 0) {
        loader->running_in = getpid();
        return true;
    }
    if (!loader->has_warned)
        tn_log_message(
            TN_LOG_WARNING,
            "the system starts no thread for the loader, so batches are prepared between steps");
    loader->has_warned = true;
    return false;
}

static void stop_thread(tn_loader *loader)
{
    if (!has_thread(loader))
        return;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
    pthread_join(loader->thread, NULL);
    loader->running_in = 0;
}

/* False if the thread failed instead of filling the batch. */
static bool take_batch(tn_loader *loader, uint64_t *number)
{
    pthread_mutex_lock(&loader->lock);
    while (loader->filled == loader->taken && loader->failure == TN_OK)
        pthread_cond_wait(&loader->changed, &loader->lock);
    bool ready = loader->filled > loader->taken;
    if (ready)
        *number = loader->taken++;
    /* Waking a thread costs as much as a small step, so it is woken for several batches. */
    bool half_empty = loader->filled - loader->taken <= loader->depth / 2;
    pthread_mutex_unlock(&loader->lock);
    if (half_empty)
        pthread_cond_broadcast(&loader->changed);
    return ready;
}

tn_status tn_loader_next(tn_loader *loader, tn_plan **plan)
{
    REQUIRE(loader && plan, "tn_loader_next needs a loader and a place for the plan");
    uint64_t number = 0;
    tn_status status = TN_OK;
    if (!has_thread(loader) && !start_thread(loader))
        status = fill_batch(loader, loader->cursor, number);
    else if (!take_batch(loader, &number))
        status = FAIL(loader->failure, "%s", loader->reason);
    feed *target = feed_at(loader, loader->cursor);
    for (size_t input = 0; input < target->inputs && status == TN_OK; input++)
        status = tn_slot_submit(slots_of(loader, target, number)[input]);
    if (status != TN_OK) {
        stop_thread(loader);
        return status;
    }
    loader->cursor = advance(loader, loader->cursor);
    *plan = target->plan;
    return TN_OK;
}

tn_cursor tn_loader_tell(const tn_loader *loader)
{
    return loader ? loader->cursor : (tn_cursor){0};
}

void tn_loader_seek(tn_loader *loader, tn_cursor cursor)
{
    if (!loader)
        return;
    stop_thread(loader);
    if (cursor.sample >= loader->epoch_samples)
        cursor = (tn_cursor){cursor.seed, cursor.epoch + 1, 0};
    cursor.sample -= cursor.sample % loader->options.batch_rows;
    loader->cursor = cursor;
}

/* The first ranks take the rows that do not divide, so rank 0 always has one. */
static uint64_t share_start(uint64_t batch_rows, uint64_t rank, uint64_t ranks)
{
    uint64_t extra = batch_rows % ranks;
    return batch_rows / ranks * rank + (rank < extra ? rank : extra);
}

static tn_status compile_feed(const tn_loader_options *options, uint64_t batch_rows, feed *target)
{
    if (!batch_rows)
        return TN_OK;
    target->first = share_start(batch_rows, options->rank, options->ranks);
    target->rows = share_start(batch_rows, options->rank + 1, options->ranks) - target->first;
    tn_plan *plan = NULL;
    TN_TRY(options->compile(options->user, (int64_t)target->rows, (int64_t)batch_rows, &plan));
    REQUIRE(plan, "the loader's compile callback gave no plan");
    target->plan = plan;
    tn_port_info input = {.size = sizeof input};
    for (; tn_plan_input(plan, target->inputs, &input) == TN_OK; target->inputs++)
        target->bytes += input.bytes;
    return TN_OK;
}

static tn_status make_slots(feed *target, size_t depth)
{
    TRY_ALLOC(target->slots = calloc(depth * target->inputs + 1, sizeof(tn_slot *)));
    TRY_ALLOC(target->memory = calloc(target->inputs + 1, sizeof(void *)));
    for (size_t slot = 0; slot < depth * target->inputs; slot++) {
        tn_port_info input = {.size = sizeof input};
        TN_TRY(tn_plan_input(target->plan, slot % target->inputs, &input));
        TN_TRY(tn_slot_new(target->plan, input.name, &target->slots[slot]));
    }
    return TN_OK;
}

static void free_feed(feed *target, size_t depth)
{
    for (size_t slot = 0; target->slots && slot < depth * target->inputs; slot++)
        tn_slot_free(target->slots[slot]);
    tn_plan_free(target->plan);
    free(target->slots);
    free(target->memory);
}

static tn_status set_up(tn_loader *loader)
{
    const tn_loader_options *options = &loader->options;
    uint64_t batch_rows = options->batch_rows, short_rows = options->samples % batch_rows;
    bool drop = options->flags & TN_LOADER_DROP_LAST;
    loader->epoch_samples = options->samples - (drop ? short_rows : 0);
    REQUIRE(loader->epoch_samples, "%" PRIu64 " samples make no batch of %" PRIu64,
            options->samples, batch_rows);
    TN_TRY(compile_feed(options, options->samples < batch_rows ? 0 : batch_rows, &loader->full));
    TN_TRY(compile_feed(options, drop ? 0 : short_rows, &loader->last));

    size_t depth = RING_BYTES / (loader->full.bytes + loader->last.bytes + 1);
    loader->depth = depth < LEAST_DEPTH ? LEAST_DEPTH : depth > MOST_DEPTH ? MOST_DEPTH : depth;
    TN_TRY(make_slots(&loader->full, loader->depth));
    TN_TRY(make_slots(&loader->last, loader->depth));
    uint64_t rows = loader->full.plan ? loader->full.rows : loader->last.rows;
    TRY_ALLOC(loader->samples = calloc(rows + 1, sizeof *loader->samples));
    return TN_OK;
}

static tn_status check_options(const tn_loader_options *options)
{
    REQUIRE(options && TN_HAS(options, user), "a loader needs options with their size set");
    REQUIRE(options->compile && options->fill, "a loader needs `compile` and `fill` callbacks");
    REQUIRE(!(options->flags & ~(uint32_t)(TN_LOADER_SHUFFLE | TN_LOADER_DROP_LAST)),
            "the loader's flags %#x are unknown", options->flags);
    REQUIRE(options->batch_rows >= 1 && options->batch_rows <= MOST_ROWS,
            "a batch has 1 to %d rows, not %" PRIu64, MOST_ROWS, options->batch_rows);
    REQUIRE(options->samples <= INT64_MAX, "a loader takes fewer than 2^63 samples");
    REQUIRE(!options->rank || options->rank < options->ranks, "there is no rank %u among %u",
            options->rank, options->ranks);
    return TN_OK;
}

tn_status tn_loader_new(const tn_loader_options *options, tn_loader **loader)
{
    REQUIRE(loader, "tn_loader_new needs a place for the loader");
    *loader = NULL;
    TN_TRY(check_options(options));
    tn_loader *made = malloc(sizeof *made);
    TRY_ALLOC(made);
    *made = (tn_loader){.options.size = sizeof made->options,
                        .cursor.seed = options->seed,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER};
    copy_shared_fields(&made->options, options);
    made->options.ranks = options->ranks ? options->ranks : 1;
    tn_status status = set_up(made);
    if (status == TN_OK)
        *loader = made;
    else
        tn_loader_free(made);
    return status;
}

void tn_loader_free(tn_loader *loader)
{
    if (!loader)
        return;
    stop_thread(loader);
    free_feed(&loader->full, loader->depth);
    free_feed(&loader->last, loader->depth);
    pthread_cond_destroy(&loader->changed);
    pthread_mutex_destroy(&loader->lock);
    free(loader->samples);
    free(loader);
}
