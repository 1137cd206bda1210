/* Reads a GPU device's options, and lowers its limits to them. */
#include "options.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static tn_status reject(const tn_option *option, const char *expected)
{
    return gpu_host->fail(TN_BAD_ARGUMENT, "%s=%s: expected %s", option->key, option->value,
                          expected);
}

/* The power of two that a suffix such as "K", "kb" or "MiB" stands for, or -1. */
static int suffix_shift(const char *suffix)
{
    static const char letters[] = "KkMmGgTt";
    if (!*suffix)
        return 0;
    const char *letter = strchr(letters, *suffix++);
    if (!letter || (*suffix && strcasecmp(suffix, "b") != 0 && strcasecmp(suffix, "ib") != 0))
        return -1;
    return 10 * (int)((letter - letters) / 2 + 1);
}

static tn_status parse_number(const tn_option *option, uint64_t *number)
{
    char *suffix;
    errno = 0;
    long long value = strtoll(option->value, &suffix, 10);
    int shift = suffix_shift(suffix);
    if (errno || value <= 0 || shift < 0 || value > INT64_MAX >> shift)
        return reject(option, "a whole number above 0, which may end in K, M, G or T");
    *number = (uint64_t)value << shift;
    return TN_OK;
}

static tn_status parse_switch(const tn_option *option, bool *on)
{
    *on = strcasecmp(option->value, "on") == 0;
    return *on || strcasecmp(option->value, "off") == 0 ? TN_OK : reject(option, "on or off");
}

static tn_status parse_matrices(const tn_option *option, tn_gpu_matrix_kind *kind)
{
    static const char *const names[] = {[TN_GPU_MATRICES_NONE] = "none",
                                        [TN_GPU_MATRICES_NV] = "nv",
                                        [TN_GPU_MATRICES_KHR] = "khr"};
    for (*kind = TN_GPU_MATRICES_NONE; *kind <= TN_GPU_MATRICES_KHR; ++*kind)
        if (strcasecmp(option->value, names[*kind]) == 0)
            return TN_OK;
    return reject(option, "none, nv or khr");
}

static tn_status parse_family(const tn_option *option, gpu_family *family)
{
    static const char *const names[GPU_FAMILY_COUNT] = {"nvidia", "amd", "intel", "mobile",
                                                        "software"};
    for (*family = GPU_FAMILY_NVIDIA; *family < GPU_FAMILY_COUNT; ++*family)
        if (strcasecmp(option->value, names[*family]) == 0)
            return TN_OK;
    return reject(option, "nvidia, amd, intel, mobile or software");
}

/* Its key is one of the kit's. */
static tn_status parse_option(const tn_option *option, gpu_options *options)
{
    const struct {
        const char *key;
        uint64_t *number;
    } numbers[] = {
        {"memory", &options->memory},
        {"max_allocation", &options->max_allocation},
        {"shared_memory", &options->shared_memory},
        {"group_size", &options->group_size},
        {"group_count", &options->group_count},
        {"compute_units", &options->compute_units},
        {"submit_work", &options->submit_work},
    };
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++)
        if (strcmp(option->key, numbers[i].key) == 0)
            return parse_number(option, numbers[i].number);
    if (strcmp(option->key, "subgroups") == 0)
        return parse_switch(option, &options->subgroups);
    if (strcmp(option->key, "atomics") == 0)
        return parse_switch(option, &options->atomics);
    if (strcmp(option->key, "matrices") == 0)
        return parse_matrices(option, &options->matrices);
    if (strcmp(option->key, "tiles") == 0)
        return parse_family(option, &options->tiles);
    options->cache = option->value;
    return option->value[0] ? TN_OK : reject(option, "a folder, or off");
}

bool gpu_lists_key(const char *keys, const char *key)
{
    size_t length = strlen(key);
    for (const char *word = keys; word && *word; word += strspn(word, " ")) {
        size_t own = strcspn(word, " ");
        if (own == length && strncmp(word, key, length) == 0)
            return true;
        word += own;
    }
    return false;
}

tn_status gpu_options_parse(const tn_option *given, size_t count, const char *own_keys,
                            gpu_options *options)
{
    *options = (gpu_options){
        .matrices = TN_GPU_MATRICES_OWN,
        .tiles = GPU_FAMILY_COUNT,
        .subgroups = true,
        .atomics = true,
        .memory = UINT64_MAX,
        .max_allocation = UINT64_MAX,
        .shared_memory = UINT64_MAX,
        .group_size = UINT64_MAX,
        .group_count = UINT64_MAX,
    };
    for (size_t i = 0; i < count; i++) {
        if (gpu_lists_key(GPU_OPTION_KEYS, given[i].key))
            GPU_TRY(parse_option(&given[i], options));
        else if (!gpu_lists_key(own_keys, given[i].key))
            return gpu_host->fail(TN_BAD_ARGUMENT,
                                  "unknown option %s; known: " GPU_OPTION_KEYS "%s%s", given[i].key,
                                  own_keys ? " " : "", own_keys ? own_keys : "");
    }
    return TN_OK;
}

void gpu_options_apply(const gpu_options *options, gpu_limits *limits)
{
    enum { MOST_COMPUTE_UNITS = 4096 };
    gpu_target *target = &limits->target;
    limits->memory = gpu_least(limits->memory, options->memory);
    limits->max_allocation = gpu_least(limits->max_allocation, options->max_allocation);
    if (options->tiles != GPU_FAMILY_COUNT)
        target->family = options->tiles;
    if (options->submit_work)
        limits->submit_work = options->submit_work;
    if (options->compute_units)
        target->compute_units = (uint32_t)gpu_least(options->compute_units, MOST_COMPUTE_UNITS);
    target->shared_bytes = (uint32_t)gpu_least(target->shared_bytes, options->shared_memory);
    target->max_group_size = (uint32_t)gpu_least(target->max_group_size, options->group_size);
    for (size_t axis = 0; axis < 3; axis++)
        target->max_group_count[axis] =
            (uint32_t)gpu_least(target->max_group_count[axis], options->group_count);
    if (!options->atomics)
        target->has_f32_atomic_add = false;
    if (!options->subgroups || target->subgroup_size > target->max_group_size)
        target->subgroup_size = 0;
    if (!target->subgroup_size || target->matrices.kind > options->matrices)
        target->matrices = (tn_gpu_matrices){.kind = TN_GPU_MATRICES_NONE};
}
