/* Compiling and loading. An entry of the kernel cache is a kernel's binary. For a driver that
 * compiles many together it is instead the key of their common binary, so that a kernel is found
 * whichever others are wanted with it. */
#include "build.h"

#include "../text.h"
#include "base/parallel.h"

#include <stdlib.h>
#include <string.h>

static gpu_build *next_of(const gpu_build *build)
{
    return (gpu_build *)build->given.next;
}

static gpu_hash key_of(const gpu_build *build)
{
    return gpu_hash_text((gpu_hash){0}, build->source);
}

tn_status gpu_start_build(const gpu_device *device, const gpu_dispatch *dispatch, gpu_build *build)
{
    *build = (gpu_build){
        .given = {.size = sizeof build->given,
                  .group_size = dispatch->group_size,
                  .shared_bytes = dispatch->shared_bytes,
                  .is_cached = gpu_slots.load && device->cache.folder},
        .source = gpu_source_of(&device->limits.target, dispatch, device->driver->handle)};
    memcpy(build->entry, dispatch->entry, sizeof build->entry);
    return build->source ? TN_OK : gpu_no_host_memory();
}

static bool is_open(const gpu_build *build)
{
    return !build->given.compiled && build->given.status == TN_OK;
}

static void turn_down(gpu_build *build, tn_status status, const char *problem)
{
    build->given.status = status;
    if (!build->given.problem[0])
        snprintf(build->given.problem, sizeof build->given.problem, "%s", problem);
}

/* Makes a list as it was before a call that failed. */
static void undo(const gpu_device *device, gpu_build *first)
{
    for (gpu_build *build = first; build; build = next_of(build)) {
        if (build->given.compiled)
            gpu_slots.release(device->driver->handle, build->given.compiled);
        build->given.compiled = NULL;
        build->given.status = TN_OK;
    }
}

static void drop_binary(gpu_build *build)
{
    free(build->given.binary);
    build->given.binary = NULL;
    build->given.binary_size = 0;
}

/* Leaves the list open if the binary is missing or does not load. */
static void load(const gpu_device *device, gpu_build *first, gpu_hash key)
{
    size_t bytes;
    first->given.binary = gpu_cache_load(&device->cache, key, &bytes);
    if (!first->given.binary)
        return;
    first->given.binary_size = bytes;
    if (gpu_slots.load(device->driver->handle, &first->given) != TN_OK)
        undo(device, first);
    drop_binary(first);
}

static void store(gpu_device *device, gpu_build *first)
{
    bool is_common = gpu_slots.flags & TN_GPU_COMPILES_TOGETHER;
    gpu_hash key = key_of(first);
    if (is_common)
        for (gpu_build *build = first; build; build = next_of(build))
            key = gpu_hash_text(key, build->source);
    gpu_cache_store(&device->cache, key, first->given.binary, first->given.binary_size);
    if (is_common)
        for (gpu_build *build = first; build; build = next_of(build))
            gpu_cache_store(&device->cache, key_of(build), &key, sizeof key);
}

static tn_status call_compiler(const gpu_device *device, gpu_build *first)
{
    gpu_text text = {0};
    gpu_text_add(&text, device->prelude, strlen(device->prelude));
    for (gpu_build *build = first; build; build = next_of(build)) {
        gpu_text_add(&text, build->source, strlen(build->source));
        build->given.problem[0] = '\0';
    }
    char *source = gpu_text_take(&text);
    if (!source)
        return TN_OUT_OF_MEMORY;
    first->given.source = source;
    tn_status status = gpu_slots.compile(device->driver->handle, &first->given);
    first->given.source = NULL;
    free(source);
    return status;
}

/* A failure refuses a single kernel, and leaves a longer list open. */
static void compile(gpu_device *device, gpu_build *first)
{
    tn_status status = call_compiler(device, first);
    if (status == TN_OK && first->given.binary && gpu_slots.load && is_open(first))
        status = gpu_slots.load(device->driver->handle, &first->given);
    if (status == TN_OK && first->given.binary && first->given.is_cached)
        store(device, first);
    drop_binary(first);
    if (status != TN_OK)
        undo(device, first);
    if (first->given.next || !is_open(first))
        return;
    if (status == TN_OK)
        turn_down(first, TN_LAUNCH_FAILED,
                  "the driver gave no kernel, and no binary that it loads");
    else
        turn_down(first, status,
                  status == TN_OUT_OF_MEMORY ? "out of memory" : "the driver gave no reason");
}

typedef struct job {
    gpu_device *device;
    gpu_build *builds;
} job;

static void build_alone(void *context, size_t index)
{
    const job *all = context;
    gpu_build *build = &all->builds[index];
    build->given.next = NULL;
    if (build->given.is_cached && !(gpu_slots.flags & TN_GPU_COMPILES_TOGETHER))
        load(all->device, build, key_of(build));
    if (is_open(build))
        compile(all->device, build);
}

/* Loads each common binary once, for all the kernels that name it. */
static void load_together(gpu_device *device, gpu_build *builds, size_t count)
{
    gpu_hash *keys = calloc(count + 1, sizeof *keys), none = {0};
    if (!keys)
        return;
    for (size_t i = 0; i < count; i++) {
        size_t bytes;
        gpu_hash *key = gpu_cache_load(&device->cache, key_of(&builds[i]), &bytes);
        keys[i] = key && bytes == sizeof *key ? *key : none;
        free(key);
    }
    for (size_t i = 0; i < count; i++) {
        if (gpu_hash_equal(keys[i], none))
            continue;
        gpu_build *last = &builds[i];
        for (size_t j = i + 1; j < count; j++) {
            if (!gpu_hash_equal(keys[j], keys[i]))
                continue;
            last->given.next = &builds[j].given;
            last = &builds[j];
            keys[j] = none;
        }
        load(device, &builds[i], keys[i]);
    }
    free(keys);
}

static void build_together(gpu_device *device, gpu_build *builds, size_t count)
{
    if (builds->given.is_cached)
        load_together(device, builds, count);
    gpu_build *first = NULL;
    for (size_t i = count; i-- > 0;) {
        if (!is_open(&builds[i]))
            continue;
        builds[i].given.next = first ? &first->given : NULL;
        first = &builds[i];
    }
    if (first)
        compile(device, first);
}

void gpu_build_all(gpu_device *device, gpu_build *builds, size_t count)
{
    for (size_t i = 0; i < count; i++)
        builds[i].given.entry = builds[i].entry;
    /* What fails together is built again one by one, so that only those at fault are refused. */
    if (gpu_slots.flags & TN_GPU_COMPILES_TOGETHER)
        build_together(device, builds, count);
    job all = {device, builds};
    if (gpu_slots.flags & TN_GPU_COMPILES_IN_PARALLEL)
        in_parallel(build_alone, &all, count);
    else
        for (size_t i = 0; i < count; i++)
            build_alone(&all, i);
}
