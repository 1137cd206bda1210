/* The faulty plugin's device table and entry point. */
#include "faulty.h"

#include <stdio.h>
#include <stdlib.h>

enum { LEAST_ALIGNMENT = 64 };

/* A newer plugin may declare more, which this one could neither check nor pass on. */
static const uint64_t known_features =
    TN_FEATURE_STRIDED_INPUTS | TN_FEATURE_STRIDED_OUTPUTS | TN_FEATURE_ALIASING |
    TN_FEATURE_PROLOGUES | TN_FEATURE_EPILOGUES | TN_FEATURE_CHECKS_INDICES |
    TN_FEATURE_CHANNELS_LAST | TN_FEATURE_SPLIT_PRECISION | TN_FEATURE_HALF_PRECISION |
    TN_FEATURE_LOST_AT_FORK | TN_FEATURE_LABEL_SMOOTHING | TN_FEATURE_WIDE_LOSS |
    TN_FEATURE_OVERWRITES_LOGITS | TN_FEATURE_LAYOUTS | TN_FEATURE_VARYING_SIZES |
    TN_FEATURE_NAMED_OPS | TN_FEATURE_SHARED_KERNELS | TN_FEATURE_INT8_PRECISION |
    TN_FEATURE_ROW_PROLOGUES;

const tn_host *host;

typedef struct recording {
    size_t count;
    kept_launch launches[];
} recording;

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    if (index > 0)
        return TN_NOT_FOUND;
    info->kind = TN_DEVICE_SOFTWARE;
    snprintf(info->name, sizeof info->name, "Another plugin with faults on request, for tests");
    return TN_OK;
}

static tn_status open_inner(device *self, const tn_option *options, size_t option_count)
{
    TRY(read_settings(options, option_count, &self->settings));
    TRY(host->find_plugin(self->settings.wrap, &self->inner));
    tn_device_info info = {.size = sizeof info};
    TRY(self->inner->device->enumerate(0, &info));
    self->queue = malloc(QUEUE_LENGTH * sizeof *self->queue);
    if (!self->queue)
        return host->fail(TN_OUT_OF_MEMORY, "no host memory for a queue");
    self->traits.size = sizeof self->traits;
    TRY(self->inner->device->open(0, NULL, 0, &self->traits, &self->handle));
    self->traits.features &= known_features & ~self->settings.hidden_features;
    if (!TN_HAS(self->inner->device, unpack) || !self->inner->device->pack)
        self->traits.features &= ~(uint64_t)TN_FEATURE_LAYOUTS;
    if (self->traits.alignment < LEAST_ALIGNMENT)
        self->traits.alignment = LEAST_ALIGNMENT;
    if (self->settings.limit)
        self->traits.max_allocation = self->settings.limit;
    return TN_OK;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **handle)
{
    (void)index;
    device *self = calloc(1, sizeof *self);
    if (!self)
        return host->fail(TN_OUT_OF_MEMORY, "no host memory for a device");
    tn_status status = open_inner(self, options, option_count);
    if (status != TN_OK) {
        free(self->queue);
        free(self);
        return status;
    }
    traits->alignment = self->traits.alignment;
    traits->features = self->traits.features;
    traits->max_allocation = self->traits.max_allocation;
    *handle = self;
    return TN_OK;
}

/* Whatever is still queued was not waited for, and what it uses may be gone: it is dropped. */
static void close_device(void *handle)
{
    device *self = handle;
    self->is_lost = true;
    drain(self, self->queued);
    if (self->inner->device->close)
        self->inner->device->close(self->handle);
    free(self->queue);
    free(self);
}

static tn_status synchronize(void *handle)
{
    device *self = handle;
    drain(self, self->queued);
    TRY(count_call(self, "synchronize", TN_LAUNCH_FAILED));
    return take_deferred(self);
}

static tn_status last_error(void *handle)
{
    TRY(count_call(handle, "last_error", TN_LAUNCH_FAILED));
    return take_deferred(handle);
}

static tn_status signal_ticket(void *handle, uint64_t *ticket)
{
    device *self = handle;
    TRY(count_call(self, "signal", TN_LAUNCH_FAILED));
    *ticket = self->finished + self->queued;
    return TN_OK;
}

static tn_status wait_for_ticket(void *handle, uint64_t ticket)
{
    device *self = handle;
    if (ticket > self->finished + self->queued)
        return host->fail(TN_BAD_ARGUMENT, "that ticket was never given");
    if (ticket > self->finished)
        drain(self, ticket - self->finished);
    return count_call(self, "wait", TN_LAUNCH_FAILED);
}

static tn_status record(void *handle, const tn_launch *const *launches, size_t count, void **result)
{
    TRY(count_call(handle, "record", TN_OUT_OF_MEMORY));
    recording *made = malloc(sizeof *made + count * sizeof *made->launches);
    if (!made)
        return host->fail(TN_OUT_OF_MEMORY, "no host memory for a recording");
    made->count = count;
    tn_status status = TN_OK;
    for (size_t i = 0; i < count && status == TN_OK; i++)
        status = keep_launch(handle, launches[i], &made->launches[i]);
    if (status != TN_OK) {
        free(made);
        return status;
    }
    if (count > 0)
        made->launches[0].flags = 0; /* what will come before it is unknown */
    *result = made;
    return TN_OK;
}

static tn_status replay(void *handle, void *recorded)
{
    const recording *made = recorded;
    TRY(count_call(handle, "replay", TN_LAUNCH_FAILED));
    for (size_t i = 0; i < made->count; i++)
        enqueue(handle, &(work){DO_LAUNCH, made->launches[i], .recording = made});
    return TN_OK;
}

static void discard(void *handle, void *recorded)
{
    expect_unused(handle, recorded, 0);
    free(recorded);
}

const tn_plugin *tenon_plugin(const tn_host *given_host)
{
    static const tn_device_table device_table = {
        .size = sizeof device_table,
        .enumerate = enumerate,
        .open = open_device,
        .close = close_device,
        .synchronize = synchronize,
        .last_error = last_error,
        .finish_preparing = finish_preparing,
        .signal = signal_ticket,
        .wait = wait_for_ticket,
        .record = record,
        .replay = replay,
        .discard = discard,
        .pack = pack,
        .unpack = unpack,
    };
    static const tn_plugin plugin = {.size = sizeof plugin,
                                     .abi_major = TN_ABI_MAJOR,
                                     .name = "faulty",
                                     .device = &device_table,
                                     .buffer = &buffer_table,
                                     .ops = &op_table,
                                     .option_keys = OPTION_KEYS};
    host = given_host;
    return &plugin;
}
