/* Fuzzes device lists, with the options of every plugin. No driver is loaded and no kernel cache is
 * written: `vulkan` and `opencl` are stand-ins here, which only read their options. */
#include "fuzz.h"

#include "gpu/runtime/options.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/device.h>

const tn_host *gpu_host;

/* A list may ask for thousands of threads, which would take seconds to start. With a stack that no
 * machine has room for, none does. */
__attribute__((constructor)) static void start_no_threads(void)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SIZE_MAX > UINT32_MAX ? UINT64_C(1) << 60 : 0xf0000000);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

static tn_status show_gpus(uint32_t index, tn_device_info *info)
{
    info->kind = index ? TN_DEVICE_DISCRETE : TN_DEVICE_INTEGRATED;
    info->name[0] = (char)('a' + index);
    return index < 2 ? TN_OK : TN_NOT_FOUND;
}

static tn_status open_gpu(uint32_t index, const tn_option *given, size_t count,
                          tn_device_traits *traits, void **handle)
{
    (void)index, (void)traits, (void)handle;
    gpu_options options;
    TN_TRY(gpu_options_parse(given, count, NULL, &options));
    gpu_options_apply(&options, &(gpu_limits){.memory = 1 << 30, .max_allocation = 1 << 27});
    return TN_OK;
}

static const tn_device_table gpu_table = {
    .size = sizeof gpu_table, .enumerate = show_gpus, .open = open_gpu};

static const tn_plugin *vulkan(const tn_host *host)
{
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "vulkan", .device = &gpu_table,
                                     .option_keys = GPU_OPTION_KEYS};
    gpu_host = host;
    return &plugin;
}

static const tn_plugin *opencl(const tn_host *host)
{
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "opencl", .device = &gpu_table,
                                     .option_keys = GPU_OPTION_KEYS};
    gpu_host = host;
    return &plugin;
}

void set_up_target(void)
{
    tn_context *context;
    MUST(!tn_plugin_register(vulkan, NULL) && !tn_plugin_register(opencl, NULL));
    MUST(tn_open("faulty,reference", &context) == TN_OK);
    tn_close(context);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *list = strndup((const char *)data, size);
    tn_context *context;
    bool is_open = succeeds(tn_open(list, &context));
    MUST(is_open == (context != NULL));
    for (size_t i = 0; i < tn_context_device_count(context); i++)
        MUST(strchr(tn_device_id(tn_context_device(context, i)), ':'));
    tn_close(context);
    free(list);
    return 0;
}
