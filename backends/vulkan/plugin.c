/* The Vulkan plugin's entry point. */
#include "context.h"

const tn_host *plugin_host;

const tn_plugin *tenon_plugin(const tn_host *host)
{
    static const tn_gpu_driver driver = {
        .size = sizeof driver,
        .flags = TN_GPU_COMPILES_IN_PARALLEL | TN_GPU_LAUNCHES_SLICES,
        .name = "vulkan",
        .option_keys = "statistics",
        .enumerate = vk_enumerate,
        .open = vk_open,
        .close = vk_close,
        .alloc = vk_alloc,
        .free = vk_free,
        .upload = vk_upload,
        .download = vk_download,
        .copy = vk_copy,
        .compile = vk_compile,
        .release = vk_release,
        .launch = vk_launch,
        .load = vk_load,
        .pin = vk_pin,
        .unpin = vk_unpin,
        .zero = vk_zero,
        .flush = vk_flush,
        .signal = vk_signal,
        .poll = vk_poll,
        .block = vk_wait_for,
        .record = vk_record,
        .replay = vk_replay,
        .discard = vk_discard,
        .time = vk_time,
    };
    plugin_host = host;
    return tn_gpu_plugin(host, &driver, &vk_dialect);
}
