/* Calls the driver's slots, and stands in for the optional ones. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

enum { ZEROS_BYTES = 1 << 20 };

tn_gpu_driver gpu_slots;

void gpu_driver_close(gpu_driver *driver)
{
    if (driver->zeros.address)
        gpu_driver_unpin(driver, &driver->zeros);
    gpu_slots.close(driver->handle);
}

tn_status gpu_driver_flush(gpu_driver *driver)
{
    return gpu_slots.flush ? gpu_slots.flush(driver->handle) : TN_OK;
}

tn_status gpu_driver_signal(gpu_driver *driver, uint64_t *ticket)
{
    if (gpu_slots.signal)
        return gpu_slots.signal(driver->handle, ticket);
    *ticket = ++driver->issued;
    return gpu_driver_flush(driver);
}

tn_status gpu_driver_poll(gpu_driver *driver, uint64_t ticket, bool *done)
{
    if (gpu_slots.poll)
        return gpu_slots.poll(driver->handle, ticket, done);
    *done = ticket <= driver->finished;
    return TN_OK;
}

tn_status gpu_driver_block(gpu_driver *driver, uint64_t ticket)
{
    if (gpu_slots.block)
        return gpu_slots.block(driver->handle, ticket);
    if (ticket > driver->finished) {
        GPU_TRY(gpu_slots.wait(driver->handle));
        driver->finished = driver->issued;
    }
    return TN_OK;
}

tn_status gpu_driver_alloc(gpu_driver *driver, uint64_t bytes, void **result)
{
    void *memory;
    bytes = gpu_pad(bytes, TN_GPU_ALIGNMENT);
    GPU_TRY(gpu_slots.alloc(driver->handle, bytes, &memory));
    tn_status status = gpu_driver_zero(driver, (tn_gpu_address){memory, 0}, bytes);
    if (status == TN_OK)
        *result = memory;
    else
        gpu_driver_free(driver, memory);
    return status;
}

void gpu_driver_free(gpu_driver *driver, void *memory)
{
    gpu_slots.free(driver->handle, memory);
}

tn_status gpu_driver_pin(gpu_driver *driver, uint64_t bytes, gpu_pinned *pinned)
{
    void *memory = NULL, *pointer;
    if (gpu_slots.pin)
        GPU_TRY(gpu_slots.pin(driver->handle, bytes, &memory, &pointer));
    else if (posix_memalign(&pointer, TN_GPU_ALIGNMENT, bytes) != 0)
        return gpu_no_host_memory();
    *pinned = (gpu_pinned){memory, pointer, bytes};
    return TN_OK;
}

void gpu_driver_unpin(gpu_driver *driver, const gpu_pinned *pinned)
{
    if (gpu_slots.unpin)
        gpu_slots.unpin(driver->handle, pinned->memory, pinned->address);
    else
        free(pinned->address);
}

tn_status gpu_driver_zero(gpu_driver *driver, tn_gpu_address target, uint64_t bytes)
{
    if (gpu_slots.zero)
        return gpu_slots.zero(driver->handle, target, bytes);
    if (!driver->zeros.address) {
        GPU_TRY(gpu_driver_pin(driver, ZEROS_BYTES, &driver->zeros));
        memset(driver->zeros.address, 0, ZEROS_BYTES);
    }
    for (uint64_t done = 0; done < bytes; done += ZEROS_BYTES)
        GPU_TRY(gpu_driver_upload(driver, (tn_gpu_address){target.memory, target.offset + done},
                                  &driver->zeros, 0, gpu_least(bytes - done, ZEROS_BYTES)));
    return TN_OK;
}

static tn_gpu_host_address place_in(const gpu_pinned *pinned, uint64_t offset)
{
    return (tn_gpu_host_address){pinned->address + offset, {pinned->memory, offset}};
}

tn_status gpu_driver_upload(gpu_driver *driver, tn_gpu_address target, const gpu_pinned *source,
                            uint64_t offset, uint64_t bytes)
{
    return gpu_slots.upload(driver->handle, target, place_in(source, offset), bytes);
}

tn_status gpu_driver_download(gpu_driver *driver, const gpu_pinned *target, uint64_t offset,
                              tn_gpu_address source, uint64_t bytes)
{
    return gpu_slots.download(driver->handle, place_in(target, offset), source, bytes);
}
