/* The device table and the plugin's entry point: opening, waiting and deferred errors. */
#include "base/clock.h"
#include "kernels.h"
#include "launch.h"
#include "loader.h"
#include "options.h"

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
    if (device->driver) {
        uint64_t ticket;
        if (device->reports.memory && gpu_driver_signal(device->driver, &ticket) == TN_OK)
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
            gpu_driver_name);
    GPU_TRY(gpu_loader_open());
    return gpu_driver_enumerate(index, info);
}

static tn_status start(gpu_device *device, uint32_t index, const gpu_options *options)
{
    tn_device_info info = {.size = sizeof info};
    gpu_hash identity;
    GPU_TRY(enumerate(index, &info));
    GPU_TRY(gpu_driver_open(index, options->matrices, &device->limits, &identity, &device->driver));
    device->spins = info.kind != TN_DEVICE_SOFTWARE;
    device->limits.submit_work =
        info.kind == TN_DEVICE_DISCRETE ? DISCRETE_SUBMIT_WORK : OTHER_SUBMIT_WORK;
    device->limits.target.is_software = info.kind == TN_DEVICE_SOFTWARE;
    gpu_options_apply(options, &device->limits);

    device->prelude = gpu_prelude(&device->limits.target);
    if (!device->prelude)
        return gpu_no_host_memory();
    identity = gpu_hash_text(gpu_hash_text(identity, info.name), info.driver);
    gpu_cache_open(&device->cache, options->cache, gpu_hash_text(identity, device->prelude));

    return gpu_reports_open(&device->reports, device->driver);
}

static tn_status open_device(uint32_t index, const tn_option *given, size_t given_count,
                             tn_device_traits *traits, void **result)
{
    gpu_options options;
    GPU_TRY(gpu_options_parse(given, given_count, &options));
    gpu_device *device = calloc(1, sizeof *device);
    if (!device)
        return gpu_no_host_memory();
    tn_status status = start(device, index, &options);
    if (status != TN_OK) {
        close_device(device);
        return status;
    }
    traits->alignment = GPU_BINDING_ALIGNMENT;
    traits->features = gpu_features(&device->limits.target);
    traits->max_allocation = device->limits.max_allocation;
    *result = device;
    return TN_OK;
}

static const tn_device_table device_table = {
    .size = sizeof device_table,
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

const tn_plugin *tenon_plugin(const tn_host *host)
{
    static const tn_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = TN_ABI_MAJOR,
        .name = gpu_driver_name,
        .device = &device_table,
        .buffer = &gpu_buffer_table,
        .ops = &gpu_op_table,
        .option_keys = GPU_OPTION_KEYS,
    };
    gpu_host = host;
    return &plugin;
}
