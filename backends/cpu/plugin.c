/* The entry point of tenon-cpu.so: the one device, its options and its instruction set. */
#include "ops/list.h"
#include "packed.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MOST_THREADS = 1024, USUAL_CACHE_BYTES = 1 << 20 };

const tn_host *host;

/* From the oldest to the newest; each one's processors also have those before it. */
#ifndef ONLY_INSTRUCTION_SET
#include <cpuid.h>

#define INSTRUCTION_SET_NAMES "sse2, avx2, avx512"
static const cpu_routines *const instruction_sets[] = {&routines_sse2, &routines_avx2,
                                                       &routines_avx512};

/* Older clangs' __builtin_cpu_supports does not know it. */
static bool has_f16c(void)
{
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}

static size_t newest_instruction_set(void)
{
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c())
        return 0;
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                   __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")
               ? 2
               : 1;
}

/* Skylake servers and their refreshes write past the cache more slowly than through it. With an
 * older instruction set they run what older processors do. */
static bool gains_past_cache(const cpu_routines *routines)
{
    if (routines != &routines_avx512)
        return routines == &routines_avx2;
    return !__builtin_cpu_is("skylake-avx512") && !__builtin_cpu_is("cascadelake") &&
           !__builtin_cpu_is("cooperlake");
}
#else
#define INSTRUCTION_SET_NAMES ONLY_INSTRUCTION_SET
static const cpu_routines *const instruction_sets[] = {&ONLY_ROUTINES};

static size_t newest_instruction_set(void)
{
    return 0;
}

static bool gains_past_cache(const cpu_routines *routines)
{
    (void)routines;
    return false;
}
#endif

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
    snprintf(info->fast_paths, sizeof info->fast_paths, "%s, %u thread%s",
             instruction_sets[newest_instruction_set()]->name, cores, cores == 1 ? "" : "s");
    return TN_OK;
}

static tn_status parse_instruction_set(const char *text, const cpu_routines **routines)
{
    size_t newest = newest_instruction_set();
    for (size_t i = 0; i < sizeof instruction_sets / sizeof(const cpu_routines *); i++) {
        if (strcasecmp(text, instruction_sets[i]->name) != 0)
            continue;
        if (i > newest)
            return host->fail(TN_NOT_FOUND, "this processor lacks %s; its newest set is %s",
                              instruction_sets[i]->name, instruction_sets[newest]->name);
        *routines = instruction_sets[i];
        return TN_OK;
    }
    return host->fail(TN_BAD_ARGUMENT, "isa=%s is not one of " INSTRUCTION_SET_NAMES, text);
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
        return parse_instruction_set(option->value, &device->routines);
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
    device->routines = instruction_sets[newest_instruction_set()];
    device->threads = (uint32_t)smaller(allowed_cores(), MOST_THREADS);
    device->compiles_chains = true;
    tn_status status = TN_OK;
    for (size_t i = 0; i < option_count && status == TN_OK; i++)
        status = parse_option(device, &options[i]);
    if (status == TN_OK)
        status = start_workers(device);
    if (status != TN_OK) {
        close_device(device);
        return status;
    }
    device->gains_past_cache = gains_past_cache(device->routines);
    long cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    device->cache_bytes = cache_bytes > 0 ? cache_bytes : USUAL_CACHE_BYTES;
    traits->alignment = CACHE_LINE;
    traits->features = TN_FEATURE_STRIDED_INPUTS | TN_FEATURE_STRIDED_OUTPUTS |
                       TN_FEATURE_ALIASING | TN_FEATURE_LABEL_SMOOTHING | TN_FEATURE_WIDE_LOSS |
                       TN_FEATURE_OVERWRITES_LOGITS | TN_FEATURE_PROLOGUES | TN_FEATURE_EPILOGUES |
                       TN_FEATURE_CHECKS_INDICES | TN_FEATURE_NAMED_OPS |
                       TN_FEATURE_SHARED_KERNELS | TN_FEATURE_THREAD_SAFE |
                       TN_FEATURE_CHANNELS_LAST | TN_FEATURE_SERIAL | TN_FEATURE_LAYOUTS;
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
