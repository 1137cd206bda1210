/* The kit's entry point: takes in a driver and a dialect, and makes a plugin's tables. */
#include "kernels.h"

#include <string.h>

tn_gpu_dialect gpu_plugin_dialect;

static const char *fault; /* of the driver or the dialect */

static const char *find_fault(const tn_gpu_driver *driver, const tn_gpu_dialect *dialect)
{
    const struct {
        bool is_met;
        const char *need;
    } rules[] = {
        {driver->enumerate && driver->open && driver->close, "enumerate, open and close"},
        {driver->alloc && driver->free, "alloc and free"},
        {driver->upload && driver->download && driver->copy, "upload, download and copy"},
        {driver->compile && driver->release && driver->launch, "compile, release and launch"},
        {driver->wait || driver->signal, "wait, or tickets"},
        {!driver->pin == !driver->unpin, "both pin and unpin, or neither"},
        {!driver->signal == !driver->poll && !driver->signal == !driver->block,
         "all of signal, poll and block, or none"},
        {!driver->record == !driver->replay && !driver->record == !driver->discard,
         "all of record, replay and discard, or none"},
        {dialect->api_name && dialect->prelude, "a dialect with an api_name and a prelude"},
        {dialect->write_kernel || (dialect->buffer_pointer && dialect->buffer_offset &&
                                   dialect->entry_before_size && dialect->entry_after_size),
         "a dialect with write_kernel, or with the words of an entry point"},
    };
    for (size_t i = 0; i < sizeof rules / sizeof *rules; i++)
        if (!rules[i].is_met)
            return rules[i].need;
    return NULL;
}

static tn_status enumerate_none(uint32_t index, tn_device_info *info)
{
    (void)index, (void)info;
    return gpu_host->fail(TN_NOT_FOUND, "the GPU kit needs %s", fault);
}

static tn_status open_none(uint32_t index, const tn_option *options, size_t option_count,
                           tn_device_traits *traits, void **device)
{
    (void)options, (void)option_count, (void)traits, (void)device;
    return enumerate_none(index, NULL);
}

static void complete_texts(tn_gpu_dialect *dialect)
{
    const char **texts[] = {&dialect->shared_array, &dialect->shared_pointer, &dialect->no_alias,
                            &dialect->postlude};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        if (!*texts[i])
            *texts[i] = "";
}

const tn_plugin *tn_gpu_plugin(const tn_host *host, const tn_gpu_driver *driver,
                               const tn_gpu_dialect *dialect)
{
    static tn_device_table device_table;
    static tn_op_table op_table;
    static char keys[1024];
    static tn_plugin plugin = {.size = sizeof plugin,
                               .abi_major = TN_ABI_MAJOR,
                               .device = &device_table,
                               .buffer = &gpu_buffer_table,
                               .ops = &op_table,
                               .option_keys = keys};
    gpu_host = host;
    gpu_slots = (tn_gpu_driver){0};
    gpu_plugin_dialect = (tn_gpu_dialect){0};
    if (driver)
        memcpy(&gpu_slots, driver, gpu_least(driver->size, sizeof gpu_slots));
    if (dialect)
        memcpy(&gpu_plugin_dialect, dialect, gpu_least(dialect->size, sizeof *dialect));
    plugin.name = gpu_slots.name;
    fault = find_fault(&gpu_slots, &gpu_plugin_dialect);
    complete_texts(&gpu_plugin_dialect);
    const char *own = gpu_slots.option_keys;
    if (snprintf(keys, sizeof keys, GPU_OPTION_KEYS "%s%s", own ? " " : "", own ? own : "") >=
        (int)sizeof keys)
        fault = "a shorter list of option keys";

    op_table = gpu_op_table;
    if (!gpu_slots.prepare_call)
        op_table.custom = NULL;
    device_table = gpu_device_table;
    if (!gpu_slots.time)
        device_table.time = NULL;
    if (fault) {
        device_table.enumerate = enumerate_none;
        device_table.open = open_none;
    }
    return &plugin;
}
