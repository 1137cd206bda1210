/* The buffer table. Pinned memory is copied by the device directly. Any other goes through a ring
 * of staging slots, so that the host fills or empties one while the device copies another. */
#include "device.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SLOT_BYTES = 4 << 20, MOST_SLOT_BYTES = 64 << 20, SLOT_ALIGNMENT = 256 };

/* A transfer is cut into this many pieces or more, so that little of the staging and the device's
 * copy stands alone. A smaller piece would not repay its submit. */
enum { LEAST_PIECES = 4, SMALLEST_PIECE = 512 << 10 };

static void *memory_of(void *buffer)
{
    return ((gpu_buffer_handle *)buffer)->memory;
}

static tn_status alloc(void *handle, uint64_t bytes, void **result)
{
    gpu_device *device = handle;
    const gpu_limits *limits = &device->limits;
    if (bytes > limits->max_allocation)
        return gpu_host->fail(TN_OUT_OF_MEMORY,
                              "%" PRIu64 " bytes are over the largest allocation, %" PRIu64, bytes,
                              limits->max_allocation);
    /* Some drivers promise memory that they lack, and fail only when it is first used. */
    if (bytes > limits->memory - device->allocated)
        return gpu_host->fail(TN_OUT_OF_MEMORY,
                              "%" PRIu64 " bytes do not fit: %" PRIu64 " of %" PRIu64 " are in use",
                              bytes, device->allocated, limits->memory);
    gpu_buffer_handle *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return gpu_no_host_memory();
    tn_status status = gpu_driver_alloc(device->driver, bytes, &buffer->memory);
    if (status != TN_OK) {
        free(buffer);
        return status;
    }
    buffer->bytes = bytes;
    buffer->staged = 0;
    device->allocated += bytes;
    *result = buffer;
    return TN_OK;
}

static void free_buffer(void *handle, void *freed)
{
    gpu_device *device = handle;
    gpu_buffer_handle *buffer = freed;
    device->allocated -= buffer->bytes;
    gpu_driver_free(device->driver, buffer->memory);
    free(buffer);
}

static tn_status set_zero(void *handle, void *buffer, uint64_t offset, uint64_t bytes)
{
    gpu_device *device = handle;
    return gpu_driver_zero(device->driver, (tn_gpu_address){memory_of(buffer), offset}, bytes);
}

static tn_status load_from_device(void *handle, void *buffer, uint64_t offset, void *source,
                                  uint64_t source_offset, uint64_t bytes)
{
    gpu_device *device = handle;
    return gpu_slots.copy(device->driver->handle, (tn_gpu_address){memory_of(buffer), offset},
                          (tn_gpu_address){memory_of(source), source_offset}, bytes);
}

static tn_status alloc_host(void *handle, uint64_t bytes, void **memory)
{
    gpu_device *device = handle;
    gpu_transfers *transfers = &device->transfers;
    gpu_pinned *host_allocations =
        realloc(transfers->host_allocations,
                (transfers->host_allocation_count + 1) * sizeof *host_allocations);
    if (!host_allocations)
        return gpu_no_host_memory();
    transfers->host_allocations = host_allocations;
    GPU_TRY(
        gpu_driver_pin(device->driver, bytes, &host_allocations[transfers->host_allocation_count]));
    *memory = host_allocations[transfers->host_allocation_count++].address;
    return TN_OK;
}

/* The pinned memory that holds all of a host range, or NULL. */
static gpu_pinned *find_pinned(gpu_transfers *transfers, const void *start, uint64_t bytes)
{
    for (size_t i = 0; i < transfers->host_allocation_count; i++) {
        gpu_pinned *pinned = &transfers->host_allocations[i];
        uintptr_t offset = (uintptr_t)start - (uintptr_t)pinned->address;
        if (offset < pinned->bytes && bytes <= pinned->bytes - offset)
            return pinned;
    }
    return NULL;
}

static void free_host(void *handle, void *memory)
{
    gpu_device *device = handle;
    gpu_transfers *transfers = &device->transfers;
    gpu_pinned *pinned = find_pinned(transfers, memory, 1);
    if (!pinned)
        return;
    gpu_driver_unpin(device->driver, pinned);
    *pinned = transfers->host_allocations[--transfers->host_allocation_count];
}

static tn_status next_slot(gpu_device *device)
{
    gpu_transfers *transfers = &device->transfers;
    GPU_TRY(gpu_driver_signal(device->driver, &transfers->slots[transfers->current].ticket));
    uint32_t next = (transfers->current + 1) % GPU_STAGING_SLOTS;
    GPU_TRY(gpu_wait(device, transfers->slots[next].ticket));
    transfers->current = next;
    transfers->filled = 0;
    gpu_pinned *slot = &transfers->slots[next].memory;
    if (slot->address && slot->bytes < transfers->grown_bytes) {
        gpu_driver_unpin(device->driver, slot);
        *slot = (gpu_pinned){0};
    }
    return TN_OK;
}

static tn_status pin_slot(gpu_device *device, gpu_pinned *slot)
{
    uint64_t *grown = &device->transfers.grown_bytes;
    if (*grown > SLOT_BYTES && gpu_driver_pin(device->driver, *grown, slot) == TN_OK)
        return TN_OK;
    *grown = 0;
    return gpu_driver_pin(device->driver, SLOT_BYTES, slot);
}

/* A buffer that is filled again and again holds batches. The ring grows to take two of them, so
 * that the next is staged while the device still computes on the last. */
static void fit_batches(gpu_transfers *transfers, gpu_buffer_handle *buffer, uint64_t bytes)
{
    uint64_t wanted =
        gpu_least(gpu_pad(2 * bytes / GPU_STAGING_SLOTS, SLOT_BYTES), MOST_SLOT_BYTES);
    if (buffer->staged >= 2 * buffer->bytes && wanted > transfers->grown_bytes)
        transfers->grown_bytes = wanted;
    buffer->staged += bytes;
}

/* One piece of a transfer, and where it is staged. */
typedef struct piece {
    const gpu_pinned *slot;
    uint64_t offset, bytes;
} piece;

/* Finds room for the next piece of a transfer of `whole` bytes, of which `left` remain. */
static tn_status stage(gpu_device *device, uint64_t whole, uint64_t left, piece *staged)
{
    gpu_transfers *transfers = &device->transfers;
    uint64_t usual = gpu_pad(gpu_pad(whole, LEAST_PIECES) / LEAST_PIECES, SMALLEST_PIECE);
    uint64_t bytes = gpu_least(left, gpu_least(usual, SLOT_BYTES));
    const gpu_pinned *current = &transfers->slots[transfers->current].memory;
    if (current->address && transfers->filled + bytes > current->bytes)
        GPU_TRY(next_slot(device));
    gpu_pinned *slot = &transfers->slots[transfers->current].memory;
    if (!slot->address)
        GPU_TRY(pin_slot(device, slot));
    *staged = (piece){slot, transfers->filled, bytes};
    transfers->filled += gpu_pad(bytes, SLOT_ALIGNMENT);
    return TN_OK;
}

static tn_status load_from_host(void *handle, void *buffer, uint64_t offset, const void *source,
                                uint64_t bytes)
{
    gpu_device *device = handle;
    fit_batches(&device->transfers, buffer, bytes);
    piece staged;
    for (uint64_t done = 0; done < bytes; done += staged.bytes) {
        if (done > 0)
            GPU_TRY(gpu_driver_flush(device->driver));
        GPU_TRY(stage(device, bytes, bytes - done, &staged));
        gpu_copy(&device->transfers.copier, staged.slot->address + staged.offset,
                 (const char *)source + done, staged.bytes);
        GPU_TRY(gpu_driver_upload(device->driver,
                                  (tn_gpu_address){memory_of(buffer), offset + done}, staged.slot,
                                  staged.offset, staged.bytes));
    }
    return TN_OK;
}

static tn_status load_from_host_async(void *handle, void *buffer, uint64_t offset,
                                      const void *source, uint64_t bytes)
{
    gpu_device *device = handle;
    const gpu_pinned *pinned = find_pinned(&device->transfers, source, bytes);
    if (!pinned)
        return load_from_host(device, buffer, offset, source, bytes);
    return gpu_driver_upload(device->driver, (tn_gpu_address){memory_of(buffer), offset}, pinned,
                             (uint64_t)((const char *)source - pinned->address), bytes);
}

/* Each piece is requested before the one ahead of it is copied out. */
static tn_status download_staged(gpu_device *device, tn_gpu_address source, char *target,
                                 uint64_t bytes)
{
    gpu_copier *copier = &device->transfers.copier;
    piece ready = {0}, next;
    uint64_t ready_ticket = 0;
    for (uint64_t left = bytes; left > 0; left -= next.bytes) {
        uint64_t ticket = 0;
        GPU_TRY(stage(device, bytes, left, &next));
        GPU_TRY(gpu_driver_download(device->driver, next.slot, next.offset, source, next.bytes));
        source.offset += next.bytes;
        if (next.bytes < bytes)
            GPU_TRY(gpu_driver_signal(device->driver, &ticket));
        if (ready.bytes) {
            GPU_TRY(gpu_wait(device, ready_ticket));
            gpu_copy(copier, target, ready.slot->address + ready.offset, ready.bytes);
        }
        target += ready.bytes;
        ready = next;
        ready_ticket = ticket;
    }
    GPU_TRY(gpu_drain(device));
    if (ready.bytes)
        gpu_copy(copier, target, ready.slot->address + ready.offset, ready.bytes);
    return TN_OK;
}

static tn_status write_to_host(void *handle, void *buffer, uint64_t offset, void *target,
                               uint64_t bytes)
{
    gpu_device *device = handle;
    tn_gpu_address source = {memory_of(buffer), offset};
    const gpu_pinned *pinned = find_pinned(&device->transfers, target, bytes);
    if (pinned) {
        GPU_TRY(gpu_driver_download(device->driver, pinned,
                                    (uint64_t)((char *)target - pinned->address), source, bytes));
        GPU_TRY(gpu_drain(device));
    } else {
        GPU_TRY(download_staged(device, source, target, bytes));
    }
    return gpu_reports_take(&device->reports, device->driver);
}

void gpu_transfers_free(gpu_transfers *transfers, gpu_driver *driver)
{
    for (size_t i = 0; i < GPU_STAGING_SLOTS; i++)
        if (transfers->slots[i].memory.address)
            gpu_driver_unpin(driver, &transfers->slots[i].memory);
    for (size_t i = 0; i < transfers->host_allocation_count; i++)
        gpu_driver_unpin(driver, &transfers->host_allocations[i]);
    free(transfers->host_allocations);
    gpu_copier_close(&transfers->copier);
}

const tn_buffer_table gpu_buffer_table = {
    .size = sizeof gpu_buffer_table,
    .alloc = alloc,
    .free = free_buffer,
    .load_from_host = load_from_host,
    .write_to_host = write_to_host,
    .set_zero = set_zero,
    .load_from_device = load_from_device,
    .load_from_host_async = load_from_host_async,
    .alloc_host = alloc_host,
    .free_host = free_host,
};
