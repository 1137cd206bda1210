/* `tenon cache`: shows or empties the GPU plugins' kernel cache. */
#include "../../backends/gpu/runtime/cache_folder.h"
#include "cli.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

/* The first `cache` option in the list of devices, or NULL. */
static char *cache_option(const invocation *call)
{
    const char *value = strcasestr(given_devices(call), ":cache=");
    if (!value)
        return NULL;
    value += strlen(":cache=");
    return format_text("%.*s", (int)strcspn(value, ":,"), value);
}

static tn_status show(invocation *call, const char *folder, bool clear)
{
    gpu_cache_usage usage;
    if (!folder)
        return tn_fail(TN_NOT_FOUND, "there is no kernel cache: it is off, or HOME is not set");
    if (!gpu_cache_trim(folder, clear ? 0 : UINT64_MAX, &usage))
        return tn_fail(TN_IO_ERROR, "%s: %s", folder, strerror(errno));
    if (call->json) {
        print_json(call, json_pack("{s:o, s:I, s:I}", "folder", json_text(folder), "entries",
                                   (json_int_t)usage.entries, "bytes", (json_int_t)usage.bytes));
        return TN_OK;
    }
    put_printable(stdout, folder, 0);
    printf(": %s in %" PRIu64 " %s\n", bytes_format(usage.bytes).text, usage.entries,
           usage.entries == 1 ? "entry" : "entries");
    return TN_OK;
}

int command_cache(invocation *call)
{
    bool clear = false;
    const flag flags[] = {
        {"clear", NULL, read_switch, &clear, "Remove every kernel, but not what `tenon tune` kept"},
    };
    parse_flags(call, flags, COUNT_OF(flags));
    char *option = cache_option(call), *folder = gpu_cache_folder(option);
    int status = exit_status(show(call, folder, clear));
    free(folder);
    free(option);
    return status;
}
