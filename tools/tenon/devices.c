/* `tenon devices`, and opening the devices that the common flags name. */
#include "cli.h"

#include <stdio.h>

const char *given_devices(const invocation *call)
{
    const char *list = call->devices.count ? call->devices.items[0] : getenv("TENON_DEVICE");
    return list ? list : "";
}

tn_status open_devices(const invocation *call, const char *list, tn_context **context)
{
    if (!list && call->devices.count)
        list = call->devices.items[0];
    tn_open_options options = {.size = sizeof options, .flags = call->strict ? TN_OPEN_STRICT : 0};
    return tn_open_with(list, &options, context);
}

const char *device_kind_name(tn_device_kind kind)
{
    static const char *const names[] = {
        [TN_DEVICE_SOFTWARE] = "software",
        [TN_DEVICE_CPU] = "cpu",
        [TN_DEVICE_INTEGRATED] = "integrated",
        [TN_DEVICE_DISCRETE] = "discrete",
    };
    return names[(size_t)kind < COUNT_OF(names) ? kind : TN_DEVICE_SOFTWARE];
}

typedef struct listing {
    json_t *devices, *problems;
} listing;

static void add_device(void *user, const char *id, const tn_device_info *info, const char *problem)
{
    listing *found = user;
    if (!info) {
        json_array_append_new(found->problems, json_pack("{s:o, s:o}", "plugin", json_text(id),
                                                         "reason", json_text(problem)));
        return;
    }
    json_array_append_new(found->devices,
                          json_pack("{s:o, s:o, s:s, s:I, s:o, s:o}", "id", json_text(id), "name",
                                    json_text(info->name), "kind", device_kind_name(info->kind),
                                    "memory_bytes", (json_int_t)info->memory, "driver",
                                    json_text(info->driver), "fast_paths",
                                    json_text(info->fast_paths)));
}

static const char *field(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static void print_detail(const char *label, const char *text)
{
    if (*text)
        printf("%-13s %s: %s\n", "", label, text);
}

static void print_listing(const listing *found)
{
    size_t index;
    json_t *entry;
    json_array_foreach (found->devices, index, entry) {
        uint64_t memory = json_integer_value(json_object_get(entry, "memory_bytes"));
        printf("%-13s %s (%s", field(entry, "id"), field(entry, "name"), field(entry, "kind"));
        if (memory)
            printf(", %s", bytes_format(memory).text);
        puts(")");
        print_detail("driver", field(entry, "driver"));
        print_detail("fast paths", field(entry, "fast_paths"));
    }
    json_array_foreach (found->problems, index, entry)
        printf("%-13s %s\n", field(entry, "plugin"), field(entry, "reason"));
}

int command_devices(invocation *call)
{
    parse_flags(call, NULL, 0);
    listing found = {allocated(json_array()), allocated(json_array())};
    int status = exit_status(tn_list_devices(NULL, add_device, &found));
    if (status == EXIT_SUCCESS && call->json)
        print_json(call,
                   json_pack("{s:O, s:O}", "devices", found.devices, "problems", found.problems));
    else if (status == EXIT_SUCCESS)
        print_listing(&found);
    json_decref(found.devices);
    json_decref(found.problems);
    return status;
}
