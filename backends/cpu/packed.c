/* The device's list of packed weights. */
#include "packed.h"

#include <stdlib.h>
#include <string.h>

struct packed_weights {
    packed_weights *next;
    size_t holders;
    tn_binding source;
    const cpu_recipe *format;
    cpu_factor layout;
    void *data;
};

static bool same_binding(tn_binding a, tn_binding b)
{
    return a.buffer == b.buffer && a.offset == b.offset && a.version == b.version;
}

static bool same_view(const cpu_view *a, const cpu_view *b)
{
    return a->rank == b->rank && memcmp(a->sizes, b->sizes, a->rank * sizeof(int64_t)) == 0 &&
           memcmp(a->strides, b->strides, a->rank * sizeof(int64_t)) == 0;
}

static bool same_layout(const cpu_factor *a, const cpu_factor *b)
{
    return a->matrix.type == b->matrix.type && a->matrix.offset == b->matrix.offset &&
           same_view(&a->batches, &b->batches) && same_view(&a->matrix.rows, &b->matrix.rows) &&
           same_view(&a->matrix.columns, &b->matrix.columns);
}

static packed_weights *add_copy(const cpu_kernel *kernel, tn_binding source,
                                const cpu_factor *layout, int64_t bytes)
{
    cpu_device *device = kernel->device;
    packed_weights *packed = malloc(sizeof *packed);
    void *data = aligned_alloc(CACHE_LINE, round_up(bytes, CACHE_LINE));
    if (!packed || !data) {
        free(packed);
        free(data);
        return NULL;
    }
    *packed = (packed_weights){device->packed, 0, source, kernel->recipe, *layout, data};
    device->packed = packed;
    return packed;
}

bool packed_acquire(cpu_job *job, const cpu_factor *factor, int64_t bytes,
                    void (*pack)(cpu_job *job))
{
    cpu_kernel *kernel = job->state;
    cpu_device *device = kernel->device;
    tn_binding source = job->launch->inputs[factor->input];
    if (kernel->packed && same_binding(kernel->packed->source, source))
        return true;
    packed_release(device, kernel->packed);

    /* Packing holds the lock, so that nobody finds a copy half made. */
    pthread_mutex_lock(&device->packed_lock);
    packed_weights *found = device->packed;
    while (found && !(same_binding(found->source, source) && found->format == kernel->recipe &&
                      same_layout(&found->layout, factor)))
        found = found->next;
    kernel->packed = found ? found : add_copy(kernel, source, factor, bytes);
    if (kernel->packed) {
        kernel->packed->holders++;
        if (!found)
            pack(job);
    }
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
        packed_weights **link = &device->packed;
        while (*link != packed)
            link = &(*link)->next;
        *link = packed->next;
        free(packed->data);
        free(packed);
    }
    pthread_mutex_unlock(&device->packed_lock);
}

void *packed_data(const packed_weights *packed)
{
    return packed->data;
}
