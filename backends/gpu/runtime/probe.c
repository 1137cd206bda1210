/* Asking a device how it holds the elements of its cooperative matrices. */
#include "probe.h"

#include "build.h"
#include "launch.h"

#include <stdlib.h>

static tn_status run_probe(gpu_device *device, tn_gpu_command command, void *scratch,
                           const gpu_pinned *found, uint64_t bytes)
{
    tn_gpu_address address = {scratch, 0};
    command.buffers = &address;
    GPU_TRY(gpu_slots.launch(device->driver->handle, &command));
    return gpu_driver_download(device->driver, found, 0, address, bytes);
}

static tn_status learn_from(gpu_device *device, tn_gpu_command command, uint64_t bytes)
{
    void *scratch;
    gpu_pinned found;
    GPU_TRY(gpu_driver_alloc(device->driver, bytes, &scratch));
    tn_status status = gpu_driver_pin(device->driver, bytes, &found);
    bool is_pinned = status == TN_OK;
    if (is_pinned)
        status = run_probe(device, command, scratch, &found, bytes);
    /* Whatever was enqueued must be done before its memory is freed. */
    uint64_t ticket;
    tn_status waited = gpu_driver_signal(device->driver, &ticket);
    if (waited == TN_OK)
        waited = gpu_wait(device, ticket);
    if (status == TN_OK && waited == TN_OK)
        gpu_learn_layout(&device->limits.target, (const int32_t *)found.address);
    if (is_pinned)
        gpu_driver_unpin(device->driver, &found);
    gpu_driver_free(device->driver, scratch);
    return waited != TN_OK ? waited : status;
}

tn_status gpu_probe_layout(gpu_device *device, const tn_op *op)
{
    if (device->has_probed || !gpu_gains_from_layout(&device->limits.target, op))
        return TN_OK;
    gpu_program program;
    GPU_TRY(gpu_plan_layout_probe(&device->limits.target, &program));
    gpu_build build;
    tn_status status = gpu_start_build(device, program.dispatches, &build);
    if (status == TN_OK)
        gpu_build_all(device, &build, 1);
    const tn_gpu_build *built = &build.given;
    if (built->compiled) {
        tn_gpu_command command = gpu_command_for(program.dispatches, built->compiled);
        command.barrier = true;
        status = learn_from(device, command, program.scratch_size);
        gpu_slots.release(device->driver->handle, built->compiled);
    } else if (status == TN_OK && built->status != TN_UNSUPPORTED) {
        status = gpu_host->fail(built->status, "%s", built->problem);
    }
    free(build.source);
    gpu_program_free(&program);
    device->has_probed = status == TN_OK;
    gpu_host->log(TN_LOG_DEBUG, "fragment orders %#x and %#x %s",
                  device->limits.target.matrices.sum_order,
                  device->limits.target.matrices.left_order, built->problem);
    return status;
}
