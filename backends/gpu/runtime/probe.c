/* Asking a device how it holds the elements of its cooperative matrices. */
#include "probe.h"

static tn_status run_probe(gpu_device *device, const gpu_build *build, void *scratch,
                           const gpu_pinned *found, uint64_t bytes)
{
    gpu_command command = {.dispatch = &build->dispatch,
                           .compiled = build->compiled,
                           .group_count = {1, 1, 1},
                           .barrier = true,
                           .arguments = {{scratch, 0}}};
    GPU_TRY(gpu_driver_run(device->driver, &command, 1));
    return gpu_driver_download(device->driver, found, 0, command.arguments[0], bytes);
}

static tn_status learn_from(gpu_device *device, const gpu_build *build, uint64_t bytes)
{
    void *scratch;
    gpu_pinned found;
    GPU_TRY(gpu_driver_alloc(device->driver, bytes, &scratch));
    tn_status status = gpu_driver_pin(device->driver, bytes, &found);
    bool is_pinned = status == TN_OK;
    if (is_pinned)
        status = run_probe(device, build, scratch, &found, bytes);
    /* Whatever was enqueued must be done before its memory is freed. */
    uint64_t ticket;
    tn_status waited = gpu_driver_signal(device->driver, &ticket);
    if (waited == TN_OK)
        waited = gpu_wait(device, ticket);
    if (status == TN_OK && waited == TN_OK)
        gpu_learn_layout(&device->limits.target, (const int32_t *)(void *)found.address);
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
    gpu_build build = {.dispatch = program.dispatches[0]};
    gpu_driver_build(device->driver, device->prelude, &device->cache, &build, 1);
    tn_status status = TN_OK;
    if (build.compiled) {
        status = learn_from(device, &build, program.scratch_size);
        gpu_driver_release(device->driver, build.compiled);
    } else if (build.status != TN_UNSUPPORTED) {
        status = gpu_host->fail(build.status, "%s", build.problem);
    }
    gpu_program_free(&program);
    device->has_probed = status == TN_OK;
    gpu_host->log(TN_LOG_DEBUG, "fragment orders %#x and %#x %s",
                  device->limits.target.matrices.sum_order,
                  device->limits.target.matrices.left_order, build.problem);
    return status;
}
