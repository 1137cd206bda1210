/* Draws lists of devices with random options, and keeps the latest ones open. */
#include "devices.h"

#include "maker.h"

#include <inttypes.h>
#include <stdio.h>

/* Appends a faulty device that takes some of the ops, and a comma. */
static void add_faulty(dice *d, const char *wrapped, FILE *list)
{
    /* faulty is never thread_safe, so hiding that hides nothing. */
    static const char *const hidden[] = {
        "thread_safe",     "thread_safe",         "thread_safe",    "all",
        "strided_outputs", "prologues+epilogues", "strided_inputs", "aliasing+checks_indices"};
    static const char *const moments[] = {"answering", "answering", "preparing", "compiling"};
    fprintf(list, "faulty:wrap=%s:late=%d", wrapped, chance(d, 85));
    fprintf(list, ":share=%" PRId64, PICK(d, 0, 10, 30, 50, 70));
    fprintf(list, ":seed=%" PRId64, roll(d, 0, 9999));
    fprintf(list, ":limit=%" PRId64, PICK(d, 0, 0, 0, 0, 512, 4096));
    fprintf(list, ":hide=%s", PICK_FROM(d, hidden));
    fprintf(list, ":when=%s,", PICK_FROM(d, moments));
}

static void draw_host(dice *d, FILE *list)
{
    for (int64_t count = PICK(d, 0, 0, 1, 1, 2); count > 0; count--)
        add_faulty(d, chance(d, 70) ? "cpu" : "reference", list);
    fprintf(list, "cpu:threads=%" PRId64, PICK(d, 1, 1, 2, 3));
#ifdef __x86_64__
    int64_t choice = roll(d, 0, 3);
    if (choice == 0 || (choice == 1 && __builtin_cpu_supports("avx512f")))
        fputs(choice == 0 ? ":isa=sse2" : ":isa=avx2", list);
#endif
}

/* Kernels for random shapes are never needed again, so they are kept out of the cache. */
static void draw_gpu(dice *d, const char *plugin, FILE *list)
{
    static const char *const limits[] = {":subgroups=off",     ":atomics=off",
                                         ":matrices=nv",       ":group_size=64",
                                         ":shared_memory=16K", ":compute_units=132"};
    if (chance(d, 25))
        add_faulty(d, chance(d, 70) ? "cpu" : plugin, list);
    fprintf(list, "%s:cache=off", plugin);
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        if (chance(d, 15))
            fputs(limits[i], list);
}

static const open_list *reopen(open_list *list, const char *names)
{
    if (strcmp(list->names, names) != 0) {
        tn_close(list->context);
        *list = (open_list){0};
        list->context = open_or_skip(names, 0);
        list->has_gpu = strstr(names, "vulkan") || strstr(names, "opencl") || strstr(names, "cuda");
        snprintf(list->names, sizeof list->names, "%s", names);
    }
    return list;
}

const open_list *open_for_seed(open_lists *lists, const char *mix, uint64_t seed)
{
    char names[sizeof lists->usual.names];
    FILE *list = fmemopen(names, sizeof names, "w");
    assert_non_null(list);
    dice d = dice_branch((dice){seed / SEEDS_IN_GROUP}, 2);
    bool is_gpu = !strcmp(mix, "vulkan") || !strcmp(mix, "opencl") || !strcmp(mix, "cuda");
    /* With one compute unit, the tuned kernels start at sizes that the reference can do. */
    bool uses_one_unit = is_gpu && is_large(seed, true) && seed % 5 != 0;
    if (uses_one_unit)
        fprintf(list, "%s:cache=off:compute_units=1%s", mix, seed % 5 == 1 ? ":matrices=nv" : "");
    else if (is_gpu)
        draw_gpu(&d, mix, list);
    else if (strcmp(mix, "host") == 0)
        draw_host(&d, list);
    else
        fputs(mix, list);
    fputs(",reverser", list);
    fclose(list);
    return reopen(uses_one_unit ? &lists->large : &lists->usual, names);
}

void close_lists(open_lists *lists)
{
    tn_close(lists->usual.context);
    tn_close(lists->large.context);
}
