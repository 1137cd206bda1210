/* The device's packed weights, in a tree that is ordered by what each is a copy of. */
#include "packed.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct packed_weights {
    size_t holders;
    tn_binding source;
    const cpu_recipe *format;
    cpu_factor layout;
    void *data;
};

static int compare_bindings(const tn_binding *a, const tn_binding *b)
{
    return memcmp(a, b, sizeof *a);
}

static int compare_views(const cpu_view *a, const cpu_view *b)
{
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    int order = memcmp(a->sizes, b->sizes, a->rank * sizeof(int64_t));
    return order ? order : memcmp(a->strides, b->strides, a->rank * sizeof(int64_t));
}

static int compare_copies(const void *first, const void *second)
{
    const packed_weights *a = first, *b = second;
    const cpu_matrix *ours = &a->layout.matrix, *theirs = &b->layout.matrix;
    const int64_t our_form[] = {(intptr_t)a->format, ours->type, ours->offset};
    const int64_t their_form[] = {(intptr_t)b->format, theirs->type, theirs->offset};
    int order = compare_bindings(&a->source, &b->source);
    order = order ? order : memcmp(our_form, their_form, sizeof our_form);
    order = order ? order : compare_views(&a->layout.batches, &b->layout.batches);
    order = order ? order : compare_views(&ours->rows, &theirs->rows);
    return order ? order : compare_views(&ours->columns, &theirs->columns);
}

/* The copy joins the tree only when it is whole, as the child of a fork may look at any moment. */
static packed_weights *add_copy(cpu_job *job, const packed_weights *wanted, int64_t bytes,
                                void (*pack)(cpu_job *job))
{
    cpu_kernel *kernel = job->state;
    packed_weights *packed = malloc(sizeof *packed);
    void *data = aligned_alloc(CACHE_LINE, round_up(bytes, CACHE_LINE));
    if (packed && data) {
        *packed = *wanted;
        packed->data = data;
        kernel->packed = packed;
        pack(job);
        if (tsearch(packed, &kernel->device->packed, compare_copies))
            return packed;
    }
    free(packed);
    free(data);
    return NULL;
}

bool packed_acquire(cpu_job *job, const cpu_factor *factor, int64_t bytes,
                    void (*pack)(cpu_job *job))
{
    cpu_kernel *kernel = job->state;
    cpu_device *device = kernel->device;
    tn_binding source = job->launch->inputs[factor->input];
    if (kernel->packed && compare_bindings(&kernel->packed->source, &source) == 0)
        return true;
    packed_release(device, kernel->packed);

    /* Packing holds the lock, so that no copy is made twice. */
    const packed_weights wanted = {.source = source, .format = kernel->recipe, .layout = *factor};
    pthread_mutex_lock(&device->packed_lock);
    packed_weights **found = tfind(&wanted, &device->packed, compare_copies);
    kernel->packed = found ? *found : add_copy(job, &wanted, bytes, pack);
    if (kernel->packed)
        kernel->packed->holders++;
    pthread_mutex_unlock(&device->packed_lock);
    if (!kernel->packed)
        job->status = host->fail(TN_OUT_OF_MEMORY, "no memory for %lld bytes of packed weights",
                                 (long long)bytes);
    return kernel->packed;
}

void packed_release(cpu_device *device, packed_weights *packed)
{
    if (!packed)
        return;
    pthread_mutex_lock(&device->packed_lock);
    if (--packed->holders == 0) {
        tdelete(packed, &device->packed, compare_copies);
        free(packed->data);
        free(packed);
    }
    pthread_mutex_unlock(&device->packed_lock);
}

void *packed_data(const packed_weights *packed)
{
    return packed->data;
}
