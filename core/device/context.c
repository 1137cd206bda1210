/* Opening and closing a list of devices. */
#include "device/device.h"
#include "device/memory.h"
#include "device/registry.h"

#include <stdlib.h>
#include <string.h>

static bool lists_word(const char *words, const char *word)
{
    for (size_t length; *words; words += length + strspn(words + length, " ")) {
        length = strcspn(words, " ");
        if (length == strlen(word) && strncmp(words, word, length) == 0)
            return true;
    }
    return false;
}

static tn_status check_options(const tn_plugin *plugin, const device_request *request)
{
    const char *keys = plugin->option_keys ? plugin->option_keys : "";
    for (size_t i = 0; i < request->options.count; i++) {
        const char *key = request->options.items[i].key;
        REQUIRE(lists_word(keys, key), "device %s has no option \"%.64s\"; %s%s", plugin->name, key,
                *keys ? "the known ones are: " : "it takes none", keys);
    }
    return TN_OK;
}

static tn_status add_device(arena *pool, tn_context *context, const device_request *request)
{
    tn_device *device = &context->devices[context->device_count];
    TN_TRY(discover_device(pool, request, &device->found));
    const tn_plugin *plugin = device->found.plugin;
    TN_TRY(check_options(plugin, request));

    tn_device_traits *traits = &device->traits;
    traits->size = sizeof *traits;
    uint64_t stamp = reason_stamp();
    tn_status status = plugin->device->open(device->found.index, request->options.items,
                                            request->options.count, traits, &device->handle);
    if (status != TN_OK)
        return FAIL(status, "cannot open %s: %s", device->found.id, reason_since(stamp, status));
    device->table = plugin->device;
    device->buffers = plugin->buffer;
    device->position = context->device_count++;
    device->fork_depth = fork_depth();
    mutex_init(&device->call_lock, false);
    mutex_init(&device->state_lock, false);
    if (!device->table->pack)
        traits->features &= ~(uint64_t)TN_FEATURE_LAYOUTS;
    if (traits->alignment > LARGEST_ALIGNMENT || (traits->alignment & (traits->alignment - 1)))
        return FAIL(TN_BAD_FILE, "%s declares an alignment of %u, not a power of two up to %d",
                    device->found.id, traits->alignment, LARGEST_ALIGNMENT);
    return TN_OK;
}

static bool has_cpu(const tn_context *context)
{
    for (size_t i = 0; i < context->device_count; i++)
        if (strcmp(context->devices[i].found.plugin->name, "cpu") == 0)
            return true;
    return false;
}

static tn_status add_devices(arena *pool, tn_context *context, const char *text, uint32_t flags)
{
    request_list requests = {0};
    const char *const sources[] = {text, secure_getenv("TENON_DEVICE"), "auto"};
    for (size_t i = 0; i < COUNT_OF(sources) && requests.count == 0; i++)
        if (sources[i])
            TN_TRY(requests_parse(pool, sources[i], &requests));
    for (size_t i = 0; i < requests.count; i++)
        TN_TRY(add_device(pool, context, &requests.items[i]));
    if (!(flags & TN_OPEN_STRICT) && !has_cpu(context))
        return add_device(pool, context, &(device_request){.name = "cpu", .index = ANY_INDEX});
    return TN_OK;
}

tn_status tn_open_with(const char *devices, const tn_open_options *options, tn_context **result)
{
    REQUIRE(result, "tn_open needs a place for the context");
    *result = NULL;
    TN_TRY(check_open_options(options));
    uint32_t flags = options ? options->flags : 0;
    tn_context *context = calloc(1, sizeof *context);
    TRY_ALLOC(context);

    arena pool = {0};
    kept_error failure = {0};
    registry_lock(options);
    keep_error(&failure, add_devices(&pool, context, devices, flags));
    registry_unlock();
    arena_free(&pool);
    if (failure.status == TN_OK)
        *result = context;
    else
        tn_close(context);
    return take_error(&failure);
}

tn_status tn_open(const char *devices, tn_context **context)
{
    return tn_open_with(devices, NULL, context);
}

void tn_close(tn_context *context)
{
    if (!context)
        return;
    for (size_t i = context->device_count; i-- > 0;) {
        tn_device *device = &context->devices[i];
        device_settle(device);
        registry_lock(NULL);
        if (device->table->close)
            DEVICE_FREE(device, device->table->close(device->handle));
        registry_unlock();
        mutex_destroy(&device->call_lock);
        mutex_destroy(&device->state_lock);
    }
    free(context);
}

size_t tn_context_device_count(const tn_context *context)
{
    return context ? context->device_count : 0;
}

tn_device *tn_context_device(const tn_context *context, size_t index)
{
    return index < tn_context_device_count(context) ? (tn_device *)&context->devices[index] : NULL;
}
