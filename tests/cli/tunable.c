/* A plugin with the GPU kit's choices, of which only product_tiles has an effect: `small` is quick
 * and wrong, `medium` quick and right, and any other sleeps. It prints what it is told to keep. */
#include "../../backends/gpu/choices.h"

#include <stdio.h>
#include <string.h>
#include <tenon/plugin.h>
#include <unistd.h>

static const tn_host *host;
static const tn_plugin *reference;
static tn_status (*launch_reference)(void *device, const tn_launch *launch);
static char tiles[16];

static tn_status launch_tiles(void *device, const tn_launch *launch)
{
    tn_status status = launch_reference(device, launch);
    if (strcmp(tiles, "small") == 0)
        *(float *)tn_binding_address(launch->outputs[0]) += 1;
    else if (strcmp(tiles, "medium") != 0)
        usleep(30000);
    return status;
}

static tn_status prepare(void *device, const tn_op *op, tn_kernel *kernel)
{
    tn_status status = reference->ops->matmul(device, op, kernel);
    if (kernel) {
        launch_reference = kernel->launch;
        kernel->launch = launch_tiles;
        kernel->name = strcmp(tiles, "small") == 0 || strcmp(tiles, "medium") == 0 ? tiles : "slow";
    }
    return status;
}

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    (void)info;
    return index == 0 ? TN_OK : TN_NOT_FOUND;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)traits, (void)device;
    tiles[0] = '\0';
    for (size_t i = 0; i < option_count; i++) {
        if (strcmp(options[i].key, "product_tiles") == 0)
            snprintf(tiles, sizeof tiles, "%s", options[i].value);
        if (strcmp(options[i].value, "keep") == 0 && *tiles)
            fprintf(stderr, "told to keep %s\n", tiles);
    }
    return host->find_plugin("reference", &reference);
}

#define KEY(name, key, ...) " " key

const tn_plugin *tenon_plugin(const tn_host *core)
{
    static const tn_device_table devices = {sizeof devices, enumerate, .open = open_device};
    static const tn_op_table ops = {.size = sizeof ops, .matmul = prepare};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR,
                                     "tunable",     &devices,
                                     .ops = &ops,   .option_keys = "tuning" GPU_EACH_CHOICE(KEY)};
    host = core;
    return &plugin;
}
