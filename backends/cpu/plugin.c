/* The entry point of tenon-cpu.so: the one device, and its options. */
#include "ops/list.h"
#include "packed.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MOST_THREADS = 1024, USUAL_CACHE_BYTES = 1 << 20 };

const tn_host *host;

static void read_model_name(char *name, size_t size)
{
    snprintf(name, size, "CPU");
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        const char *value = strstr(line, ": ");
        if (value && strncmp(line, "model name", strlen("model name")) == 0) {
            snprintf(name, size, "%.*s", (int)strcspn(value + 2, "\n"), value + 2);
            break;
        }
    }
    fclose(file);
}

static tn_status enumerate_devices(uint32_t index, tn_device_info *info)
{
    if (index > 0)
        return TN_NOT_FOUND;
    info->kind = TN_DEVICE_CPU;
    info->memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    read_model_name(info->name, sizeof info->name);
    snprintf(info->driver, sizeof info->driver, "built in");
    uint32_t cores = allowed_cores();
    snprintf(info->fast_paths, sizeof info->fast_paths, "%s, %u thread%s", newest_instruction_set(),
             cores, cores == 1 ? "" : "s");
    return TN_OK;
}

static tn_status parse_threads(const char *text, uint32_t *threads)
{
    char *end = NULL;
    long count = strtol(text, &end, 10);
    if (*end || count < 1 || count > MOST_THREADS)
        return host->fail(TN_BAD_ARGUMENT, "threads=%s is not a whole number from 1 to %d", text,
                          MOST_THREADS);
    *threads = (uint32_t)count;
    return TN_OK;
}

static tn_status parse_option(cpu_device *device, const tn_option *option)
{
    if (strcmp(option->key, "isa") == 0)
        return use_instruction_set(device, option->value);
    if (strcmp(option->key, "threads") == 0)
        return parse_threads(option->value, &device->threads);
    device->compiles_chains = strcasecmp(option->value, "on") == 0;
    if (!device->compiles_chains && strcasecmp(option->value, "off") != 0)
        return host->fail(TN_BAD_ARGUMENT, "jit=%s is neither on nor off", option->value);
    return TN_OK;
}

static void close_device(void *handle)
{
    cpu_device *device = handle;
    stop_workers(device);
    pthread_mutex_destroy(&device->pool_lock);
    release_shared_chains(device);
    free(device);
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **handle)
{
    (void)index;
    cpu_device *device = calloc(1, sizeof *device);
    if (!device)
        return host->fail(TN_OUT_OF_MEMORY, "no memory for a device");
    pthread_mutex_init(&device->pool_lock, NULL);
    device->threads = (uint32_t)smaller(allowed_cores(), MOST_THREADS);
    device->compiles_chains = true;
    tn_status status = use_instruction_set(device, newest_instruction_set());
    for (size_t i = 0; i < option_count && status == TN_OK; i++)
        status = parse_option(device, &options[i]);
    if (status == TN_OK)
        status = start_workers(device);
    if (status != TN_OK) {
        close_device(device);
        return status;
    }
    long cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    device->cache_bytes = cache_bytes > 0 ? cache_bytes : USUAL_CACHE_BYTES;
    traits->alignment = CACHE_LINE;
    traits->features = TN_FEATURE_STRIDED_INPUTS | TN_FEATURE_STRIDED_OUTPUTS |
                       TN_FEATURE_ALIASING | TN_FEATURE_LABEL_SMOOTHING | TN_FEATURE_WIDE_LOSS |
                       TN_FEATURE_OVERWRITES_LOGITS | TN_FEATURE_PROLOGUES | TN_FEATURE_EPILOGUES |
                       TN_FEATURE_CHECKS_INDICES | TN_FEATURE_NAMED_OPS |
                       TN_FEATURE_SHARED_KERNELS | TN_FEATURE_THREAD_SAFE |
                       TN_FEATURE_CHANNELS_LAST | TN_FEATURE_SERIAL | TN_FEATURE_LAYOUTS |
                       TN_FEATURE_INT8_PRECISION;
    *handle = device;
    return TN_OK;
}

static const tn_device_table device_table = {
    .size = sizeof device_table,
    .enumerate = enumerate_devices,
    .open = open_device,
    .close = close_device,
    .record = record_launches,
    .replay = replay_launches,
    .discard = discard_launches,
    .time = time_launches,
    .pack = pack_weights,
    .unpack = unpack_weights,
};

#define SLOT(kind, name) .name = prepare_op,
static const tn_op_table op_table = {.size = sizeof op_table, EACH_PRIMITIVE(SLOT)};

const tn_plugin *tenon_plugin(const tn_host *core)
{
    static const tn_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = TN_ABI_MAJOR,
        .name = "cpu",
        .device = &device_table,
        .ops = &op_table,
        .option_keys = "isa jit threads",
    };
    host = core;
    return &plugin;
}
