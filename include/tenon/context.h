/* Finding plugins and opening a list of devices. Any thread may call these. */
#ifndef TENON_CONTEXT_H
#define TENON_CONTEXT_H

#include <tenon/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Open devices in fallback order. Threads may share one. */
typedef struct tn_context tn_context;

enum {
    TN_OPEN_STRICT = 1 << 0, /* add no `cpu` to the list: an op no named device takes is an error */
};

typedef struct tn_open_options {
    uint32_t size;
    uint32_t flags;
    /* Folders, separated by ':', searched before TENON_PLUGIN_PATH and the library's own. */
    const char *plugin_path;
} tn_open_options;

/* Opens a comma-separated list of NAME[:INDEX][:KEY=VALUE]..., such as "vulkan:1,cpu:threads=4",
 * and ends it with `cpu`. A name without an index is that plugin's best device. `auto` is the best
 * GPU, or `cpu` without one, and `auto:N` counts through the GPUs from the best. NULL or "" means
 * TENON_DEVICE, or `auto` without it. A device that is missing is an error. `options` may be NULL.
 */
TN_API tn_status tn_open(const char *devices, tn_context **context);
TN_API tn_status tn_open_with(const char *devices, const tn_open_options *options,
                              tn_context **context);

/* Waits for the devices. Everything made from the context must have been freed. */
TN_API void tn_close(tn_context *context);

/* Makes a plugin known to the whole process under the name in its table, ahead of any found by
 * searching or added earlier. Unless NULL, `plugin` receives its tables, which live as long as the
 * process. */
TN_API tn_status tn_plugin_load(const char *path, const tn_plugin **plugin);
TN_API tn_status tn_plugin_register(tn_plugin_fn *entry, const tn_plugin **plugin);

/* Receives a device's id, such as "vulkan:0", and its description; or a plugin's name or file,
 * NULL, and why it offers no device. All are valid during the call only. */
typedef void tn_visit_fn(void *user, const char *id, const tn_device_info *info,
                         const char *problem);

/* Loads every plugin and visits its devices, on the calling thread. `options` may be NULL. */
TN_API tn_status tn_list_devices(const tn_open_options *options, tn_visit_fn *visit, void *user);

#ifdef __cplusplus
}
#endif

#endif
