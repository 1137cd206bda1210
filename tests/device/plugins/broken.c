/* Plugins that must be refused, one for each NAME that the build defines. */
#include <string.h>
#include <tenon/plugin.h>

#ifdef WITHOUT_ENTRY
#define tenon_plugin some_other_name
#endif

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    (void)index, (void)info;
    return TN_NOT_FOUND;
}

TN_API const tn_plugin *tenon_plugin(const tn_host *host)
{
    (void)host;
    static const tn_device_table without_open = {.size = sizeof without_open,
                                                 .enumerate = enumerate};
    static tn_plugin plugin = {.size = sizeof plugin, .name = NAME, .device = &without_open};
    plugin.abi_major = strcmp(NAME, "future") == 0 ? TN_ABI_MAJOR + 1 : TN_ABI_MAJOR;
    return &plugin;
}
