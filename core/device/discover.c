/* Which devices the machine has, and which of them is best. */
#include "device/discover.h"

#include "base/error.h"
#include "device/registry.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES_OF_PLUGIN = 256 };

typedef LIST(found_device) device_list;

static tn_status describe(const tn_plugin *plugin, uint32_t index, found_device *found)
{
    *found = (found_device){.plugin = plugin, .index = index, .info.size = sizeof found->info};
    tn_device_info *info = &found->info;
    uint64_t stamp = reason_stamp();
    tn_status status = plugin->device->enumerate(index, info);
    if (status != TN_OK)
        return FAIL(status, "%s", reason_since(stamp, status));
    snprintf(found->id, sizeof found->id, "%s:%" PRIu32, plugin->name, index);
    info->name[sizeof info->name - 1] = '\0';
    info->driver[sizeof info->driver - 1] = '\0';
    info->fast_paths[sizeof info->fast_paths - 1] = '\0';
    if (info->kind > TN_DEVICE_DISCRETE)
        info->kind = TN_DEVICE_SOFTWARE;
    return TN_OK;
}

/* Appends a plugin's devices, or fails with the reason why it has none. */
static tn_status add_devices_of(arena *pool, const char *name, device_list *devices)
{
    const tn_plugin *plugin;
    TN_TRY(registry_find(name, &plugin));
    for (uint32_t index = 0; index < MOST_DEVICES_OF_PLUGIN; index++) {
        found_device found;
        tn_status status = describe(plugin, index, &found);
        if (status == TN_NOT_FOUND && index > 0)
            break;
        if (status != TN_OK)
            return FAIL(status, "%s has no device: %s", name, tn_last_error());
        TRY_ALLOC(LIST_PUSH(pool, *devices, found));
    }
    return TN_OK;
}

static int best_first(const void *first, const void *second)
{
    const found_device *a = first, *b = second;
    if (a->info.kind != b->info.kind)
        return a->info.kind > b->info.kind ? -1 : 1;
    if (a->info.preference != b->info.preference)
        return a->info.preference > b->info.preference ? -1 : 1;
    int order = strcmp(a->plugin->name, b->plugin->name);
    return order ? order : (int)a->index - (int)b->index;
}

static void sort_devices(device_list *devices)
{
    if (devices->count > 1)
        qsort(devices->items, devices->count, sizeof *devices->items, best_first);
}

/* Where an API gives no UUID, the name has to tell whether another API has shown the GPU. */
static bool same_gpu(const found_device *a, const found_device *b)
{
    static const uint8_t unknown[sizeof a->info.uuid];
    if (memcmp(a->info.uuid, unknown, sizeof unknown) != 0 &&
        memcmp(b->info.uuid, unknown, sizeof unknown) != 0)
        return memcmp(a->info.uuid, b->info.uuid, sizeof unknown) == 0;
    return a->plugin != b->plugin && strcmp(a->info.name, b->info.name) == 0;
}

static bool serves_better(const tn_device_info *later, const tn_device_info *earlier)
{
    return later->preference_for_gpu &&
           later->preference_for_gpu >
               (earlier->preference_for_gpu ? earlier->preference_for_gpu : earlier->preference);
}

/* Each real GPU once, the best first. It keeps its place whichever plugin serves it. */
static tn_status find_gpus(arena *pool, device_list *gpus)
{
    name_list names = {0};
    TN_TRY(registry_names(pool, &names));
    for (size_t i = 0; i < names.count; i++) {
        tn_status status = add_devices_of(pool, names.items[i], gpus);
        if (status == TN_OUT_OF_MEMORY)
            return status;
        if (status != TN_OK)
            tn_log_message(TN_LOG_INFO, "%s", tn_last_error());
    }
    sort_devices(gpus);
    size_t kept = 0;
    for (size_t i = 0; i < gpus->count && gpus->items[i].info.kind >= TN_DEVICE_INTEGRATED; i++) {
        size_t earlier = 0;
        while (earlier < kept && !same_gpu(&gpus->items[earlier], &gpus->items[i]))
            earlier++;
        if (earlier == kept)
            gpus->items[kept++] = gpus->items[i];
        else if (serves_better(&gpus->items[i].info, &gpus->items[earlier].info))
            gpus->items[earlier] = gpus->items[i];
    }
    gpus->count = kept;
    return TN_OK;
}

tn_status discover_device(arena *pool, const device_request *request, found_device *found)
{
    device_list devices = {0};
    if (strcmp(request->name, "auto") == 0) {
        REQUIRE(request->options.count == 0, "auto takes no options; name the device instead");
        TN_TRY(find_gpus(pool, &devices));
        if (devices.count == 0)
            TN_TRY(add_devices_of(pool, "cpu", &devices));
    } else {
        TN_TRY(add_devices_of(pool, request->name, &devices));
        if (request->index == ANY_INDEX)
            sort_devices(&devices);
    }
    size_t index = request->index == ANY_INDEX ? 0 : (size_t)request->index;
    if (index >= devices.count)
        return FAIL(TN_NOT_FOUND, "there is no %s:%zu; %s has %zu device%s, numbered from 0",
                    request->name, index, request->name, devices.count,
                    devices.count == 1 ? "" : "s");
    *found = devices.items[index];
    return TN_OK;
}

static tn_status visit_plugin(arena *pool, const char *name, const tn_open_options *options,
                              tn_visit_fn *visit, void *user)
{
    device_list devices = {0};
    registry_lock(options);
    tn_status status = add_devices_of(pool, name, &devices);
    registry_unlock();
    if (status == TN_OUT_OF_MEMORY)
        return status;
    if (status != TN_OK) {
        const char *problem = arena_text(pool, tn_last_error());
        TRY_ALLOC(problem);
        visit(user, name, NULL, problem);
    }
    for (size_t i = 0; i < devices.count; i++)
        visit(user, devices.items[i].id, &devices.items[i].info, NULL);
    return TN_OK;
}

tn_status tn_list_devices(const tn_open_options *options, tn_visit_fn *visit, void *user)
{
    REQUIRE(visit, "tn_list_devices needs a function to call");
    TN_TRY(check_open_options(options));
    arena pool = {0};
    name_list names = {0};
    registry_lock(options);
    tn_status status = registry_names(&pool, &names);
    registry_unlock();
    for (size_t i = 0; status == TN_OK && i < names.count; i++)
        status = visit_plugin(&pool, names.items[i], options, visit, user);
    arena_free(&pool);
    return status;
}
