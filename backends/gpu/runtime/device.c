/* The device table: opening, waiting and deferred errors. */
#include "base/clock.h"
#include "kernels.h"
#include "launch.h"
#include "tuned.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

/* Waking a blocked thread costs tens of microseconds, which matters only in a short wait. */
#define SPIN_SECONDS 4e-3

/* A fraction of a second's work for the slowest devices of each kind. */
#define DISCRETE_SUBMIT_WORK (UINT64_C(1) << 37)
#define OTHER_SUBMIT_WORK (UINT64_C(1) << 33)

tn_status gpu_wait(gpu_device *device, uint64_t ticket)
{
    double deadline = seconds_now() + SPIN_SECONDS;
    do {
        bool done;
        GPU_TRY(gpu_driver_poll(device->driver, ticket, &done));
        if (done)
            return TN_OK;
    } while (device->spins && seconds_now() < deadline);
    return gpu_driver_block(device->driver, ticket);
}

tn_status gpu_drain(gpu_device *device)
{
    GPU_TRY(gpu_reports_fetch(&device->reports, device->driver));
    uint64_t ticket;
    GPU_TRY(gpu_driver_signal(device->driver, &ticket));
    GPU_TRY(gpu_wait(device, ticket));
    device->transfers.filled = 0; /* the slot is free, and its start is still in cache */
    return TN_OK;
}

static tn_status synchronize(void *handle)
{
    gpu_device *device = handle;
    GPU_TRY(gpu_drain(device));
    return gpu_reports_take(&device->reports, device->driver);
}

/* While work is in flight it might write a report again, and one error would count twice. */
static tn_status last_error(void *handle)
{
    gpu_device *device = handle;
    uint64_t ticket;
    bool idle;
    GPU_TRY(gpu_driver_signal(device->driver, &ticket));
    GPU_TRY(gpu_driver_poll(device->driver, ticket, &idle));
    return idle && device->reports.may_be_written ? synchronize(device) : TN_OK;
}

static tn_status signal_ticket(void *handle, uint64_t *ticket)
{
    return gpu_driver_signal(((gpu_device *)handle)->driver, ticket);
}

static tn_status wait_for_ticket(void *device, uint64_t ticket)
{
    return gpu_wait(device, ticket);
}

static void close_device(void *handle)
{
    gpu_device *device = handle;
    if (device->is_open) {
        uint64_t ticket;
        if (device->prelude && gpu_driver_signal(device->driver, &ticket) == TN_OK)
            gpu_driver_block(device->driver, ticket);
        gpu_forget_codes(device, 0);
        gpu_transfers_free(&device->transfers, device->driver);
        gpu_reports_close(&device->reports, device->driver);
        gpu_driver_close(device->driver);
    }
    gpu_cache_close(&device->cache);
    free(device->prelude);
    free(device);
}

/* A driver's threads do not exist in the child of a fork, where a call would wait for them. */
static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    static pid_t driver_process;
    if (!driver_process)
        driver_process = getpid();
    if (driver_process != getpid())
        return gpu_host->fail(
            TN_NOT_FOUND, "the %s driver was started before fork, and does not work in the child",
            gpu_slots.name);
    return gpu_slots.enumerate(index, info);
}

static uint64_t given_or(uint64_t given, uint64_t otherwise)
{
    return given ? given : otherwise;
}

static gpu_family family_of(uint64_t vendor, tn_device_kind kind)
{
    if (kind == TN_DEVICE_SOFTWARE)
        return GPU_FAMILY_SOFTWARE;
    switch (vendor) {
    case TN_GPU_VENDOR_AMD:
        return GPU_FAMILY_AMD;
    case TN_GPU_VENDOR_INTEL:
        return GPU_FAMILY_INTEL;
    case TN_GPU_VENDOR_ARM:
    case TN_GPU_VENDOR_BROADCOM:
    case TN_GPU_VENDOR_IMAGINATION:
    case TN_GPU_VENDOR_QUALCOMM:
        return GPU_FAMILY_MOBILE;
    default:
        return GPU_FAMILY_NVIDIA;
    }
}

static gpu_limits complete_limits(const tn_gpu_limits *given, tn_device_kind kind)
{
    enum { USUAL_GROUP_SIZE = 128, USUAL_GROUP_COUNT = 65535, USUAL_SHARED_BYTES = 16 << 10 };
    gpu_limits limits = {
        .target = {.dialect = &gpu_plugin_dialect,
                   .compute_units = (uint32_t)given_or(given->compute_units, 1),
                   .max_group_size = (uint32_t)given_or(given->max_group_size, USUAL_GROUP_SIZE),
                   .shared_bytes = (uint32_t)given_or(given->shared_bytes, USUAL_SHARED_BYTES),
                   .subgroup_size = given->subgroup_size,
                   .max_loop_iterations = given->max_loop_iterations,
                   .has_8bit_storage = given->has_8bit_storage,
                   .has_16bit_storage = given->has_16bit_storage,
                   .has_i64 = given->has_i64,
                   .has_f64 = given->has_f64,
                   .has_i64_atomics = given->has_i64_atomics,
                   .has_f32_atomic_add = given->has_f32_atomic_add,
                   .is_software = kind == TN_DEVICE_SOFTWARE,
                   .matrices = given->matrices},
        .memory = given_or(given->memory, INT64_MAX),
        .max_allocation = given_or(given->max_allocation, INT64_MAX),
        .submit_work = kind == TN_DEVICE_DISCRETE ? DISCRETE_SUBMIT_WORK : OTHER_SUBMIT_WORK,
    };
    limits.max_allocation -= limits.max_allocation % TN_GPU_ALIGNMENT;
    for (size_t axis = 0; axis < 3; axis++)
        limits.target.max_group_count[axis] =
            (uint32_t)given_or(given->max_group_count[axis], USUAL_GROUP_COUNT);
    return limits;
}

static tn_status open_driver(gpu_device *device, uint32_t index, tn_gpu_request request,
                             tn_gpu_limits *limits)
{
    tn_option *own = calloc(request.option_count + 1, sizeof *own);
    if (!own)
        return gpu_no_host_memory();
    size_t count = 0;
    for (size_t i = 0; i < request.option_count; i++)
        if (gpu_lists_key(gpu_slots.option_keys, request.options[i].key))
            own[count++] = request.options[i];
    request.options = own;
    request.option_count = count;
    tn_status status = gpu_slots.open(index, &request, limits, &device->driver->handle);
    device->is_open = status == TN_OK || device->driver->handle;
    free(own);
    return status;
}

static tn_status choose_tuning(gpu_device *device, const tn_device_info *info, uint64_t vendor,
                               gpu_options *options)
{
    gpu_family family =
        options->tiles == GPU_FAMILY_COUNT ? family_of(vendor, info->kind) : options->tiles;
    char name[sizeof info->name + 64];
    snprintf(name, sizeof name, "%s: %s", gpu_slots.name, info->name);
    GPU_TRY(gpu_apply_tuned(&device->cache, name, family, options));
    gpu_target *target = &device->limits.target;
    target->tuning = gpu_tuning_for(family, options->choices);
    target->compute_units = (uint32_t)ceil(target->compute_units * target->tuning.unit_factor);
    return TN_OK;
}

static tn_status start(gpu_device *device, uint32_t index, const tn_option *given, size_t count)
{
    gpu_options options;
    tn_device_info info = {.size = sizeof info};
    tn_gpu_limits limits = {.size = sizeof limits};
    GPU_TRY(gpu_options_parse(given, count, gpu_slots.option_keys, &options));
    GPU_TRY(enumerate(index, &info));
    tn_gpu_request request = {sizeof request, options.matrices, given, count};
    GPU_TRY(open_driver(device, index, request, &limits));
    if (limits.matrices.kind == TN_GPU_MATRICES_OWN && !gpu_plugin_dialect.fragments)
        return gpu_host->fail(TN_BAD_ARGUMENT, "its dialect lacks the fragments for its matrices");
    device->spins = info.kind != TN_DEVICE_SOFTWARE && gpu_slots.poll;
    device->limits = complete_limits(&limits, info.kind);
    gpu_options_apply(&options, &device->limits);
    gpu_cache_open(&device->cache, options.cache, options.cache_size);
    GPU_TRY(choose_tuning(device, &info, limits.vendor, &options));

    device->prelude = gpu_prelude(&device->limits.target, limits.heading);
    if (!device->prelude)
        return gpu_no_host_memory();
    const char *parts[] = {gpu_slots.name, info.name, info.driver, limits.identity,
                           device->prelude};
    gpu_hash identity = {0};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        identity = gpu_hash_text(identity, parts[i] ? parts[i] : "");
    gpu_cache_identify(&device->cache, identity);

    return gpu_reports_open(&device->reports, device->driver);
}

static tn_status open_device(uint32_t index, const tn_option *given, size_t given_count,
                             tn_device_traits *traits, void **result)
{
    gpu_device *device = calloc(1, sizeof *device);
    if (!device)
        return gpu_no_host_memory();
    tn_status status = start(device, index, given, given_count);
    if (status != TN_OK) {
        close_device(device);
        return status;
    }
    traits->alignment = TN_GPU_ALIGNMENT;
    traits->features = gpu_features(&device->limits.target);
    traits->max_allocation = device->limits.max_allocation;
    *result = device;
    return TN_OK;
}

const tn_device_table gpu_device_table = {
    .size = sizeof gpu_device_table,
    .enumerate = enumerate,
    .open = open_device,
    .close = close_device,
    .synchronize = synchronize,
    .last_error = last_error,
    .finish_preparing = gpu_finish_preparing,
    .signal = signal_ticket,
    .wait = wait_for_ticket,
    .record = gpu_record,
    .replay = gpu_replay,
    .discard = gpu_discard,
    .time = gpu_time,
};
