/* Reads a GPU device's options, and lowers its limits to them. */
#include "options.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const gpu_choice gpu_choice_rows[GPU_CHOICE_COUNT] = {GPU_CHOICE_ROWS};
const char *const gpu_family_names[GPU_FAMILY_COUNT + 1] = {"nvidia", "amd", "intel", "mobile",
                                                            "software"};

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

/* Finds the value among words that end with NULL. */
static tn_status parse_word(const tn_option *option, const char *const *words, unsigned *position)
{
    char known[128] = "";
    for (*position = 0; words[*position]; ++*position) {
        if (strcasecmp(option->value, words[*position]) == 0)
            return TN_OK;
        const char *before = *position == 0 ? "" : words[*position + 1] ? ", " : " or ";
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", before, words[*position]);
    }
    return reject(option, known);
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static tn_status parse_switch(const tn_option *option, bool *on)
{
    unsigned position;
    GPU_TRY(parse_word(option, WORDS("on", "off"), &position));
    *on = position == 0;
    return TN_OK;
}

tn_status gpu_parse_choice(const tn_option *option, gpu_choices *choices)
{
    for (unsigned i = 0, position; i < GPU_CHOICE_COUNT; i++)
        if (strcasecmp(option->key, gpu_choice_rows[i].key) == 0) {
            GPU_TRY(parse_word(option, gpu_choice_rows[i].values, &position));
            choices->of[i] = (unsigned char)(position + 1);
            return TN_OK;
        }
    return TN_NOT_FOUND;
}

/* Its key is one of the kit's. */
static tn_status parse_option(const tn_option *option, gpu_options *options)
{
    const struct {
        const char *key;
        uint64_t *number;
    } numbers[] = {
        {"cache_size", &options->cache_size},         {"memory", &options->memory},
        {"max_allocation", &options->max_allocation}, {"shared_memory", &options->shared_memory},
        {"group_size", &options->group_size},         {"group_count", &options->group_count},
        {"compute_units", &options->compute_units},   {"submit_work", &options->submit_work},
    };
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++)
        if (strcmp(option->key, numbers[i].key) == 0)
            return parse_number(option, numbers[i].number);
    if (strcmp(option->key, "subgroups") == 0)
        return parse_switch(option, &options->subgroups);
    if (strcmp(option->key, "atomics") == 0)
        return parse_switch(option, &options->atomics);
    if (strcmp(option->key, "matrices") == 0)
        return parse_word(option, WORDS("none", "nv", "khr"), &options->matrices);
    if (strcmp(option->key, "tiles") == 0)
        return parse_word(option, gpu_family_names, &options->tiles);
    if (strcmp(option->key, "tuning") == 0)
        return parse_word(option, WORDS("on", "off", "keep", "reset"), &options->tuning);
    if (strcmp(option->key, "cache") != 0)
        return gpu_parse_choice(option, &options->choices);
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
