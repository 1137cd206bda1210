/* Reads a plan's steps into a tally, and prints one. */
#include "tally.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

enum { LINE_WIDTH = 100 };

static void add(tally *counts, const char *heading, const char *name, uint64_t count)
{
    tally_entry *entry = counts->entries;
    while (entry < counts->entries + counts->count &&
           (strcmp(entry->name, name) != 0 || strcmp(entry->heading, heading) != 0))
        entry++;
    if (entry == counts->entries + counts->count) {
        assert_true(counts->count++ < MOST_ENTRIES);
        snprintf(entry->heading, sizeof entry->heading, "%s", heading);
        snprintf(entry->name, sizeof entry->name, "%s", name);
    }
    entry->count += count;
}

/* The nodes are listed like "layer3 linear, relu, relu gradient, ...". */
static void add_nodes(tally *counts, const char *nodes)
{
    char text[1024], *rest = text;
    snprintf(text, sizeof text, "%s", nodes);
    for (char *word; (word = strsep(&rest, ", "));) {
        size_t letters = strcspn(word, "0123456789.");
        bool is_label = word[letters] && (letters <= 1 || strncmp(word, "layer", letters) == 0);
        if (*word && !is_label)
            add(counts, "ops", word, 1);
    }
}

/* Sizes other than 1 become N, except for a thread's share such as 8x4. */
static void write_without_sizes(const char *kernel, char *text)
{
    for (const char *at = kernel; *at;) {
        bool starts_size = isdigit((unsigned char)*at) && (at == kernel || at[-1] == ' ');
        size_t length = starts_size ? strspn(at, "0123456789x") : 0;
        if (length == 0 || (length == 1 && *at == '1') || (length == 3 && at[1] == 'x')) {
            *text++ = *at++;
        } else {
            *text++ = 'N';
            at += length;
        }
    }
    *text = '\0';
}

void tally_plan(tally *counts, tn_plan *plan)
{
    tn_plan_info info = {.size = sizeof info};
    tn_plan_get_info(plan, &info);
    add(counts, "plans by precision", tn_precision_name(info.precision), 1);
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++) {
        add_nodes(counts, step.nodes);
        if (step.flags & (TN_STEP_COPY | TN_STEP_HOST)) {
            add(counts, "other steps", step.op, 1);
            continue;
        }
        tally_entry entry;
        int plugin_length = (int)strcspn(step.device, ":");
        snprintf(entry.heading, sizeof entry.heading, "primitives on %.*s", plugin_length,
                 step.device);
        add(counts, entry.heading, step.op, 1);
        if (!*step.kernel || strncmp(step.device, "faulty", plugin_length) == 0)
            continue;
        assert_true(strlen(step.kernel) < sizeof entry.name);
        snprintf(entry.heading, sizeof entry.heading, "kernels of %.*s", plugin_length,
                 step.device);
        write_without_sizes(step.kernel, entry.name);
        add(counts, entry.heading, entry.name, 1);
    }
}

void tally_merge(tally *counts, const tally *more)
{
    for (const tally_entry *entry = more->entries; entry < more->entries + more->count; entry++)
        add(counts, entry->heading, entry->name, entry->count);
}

static int compare_entries(const void *first, const void *second)
{
    const tally_entry *a = first, *b = second;
    int order = strcmp(a->heading, b->heading);
    return order ? order : strcmp(a->name, b->name);
}

void tally_print(tally *counts)
{
    qsort(counts->entries, counts->count, sizeof *counts->entries, compare_entries);
    int column = 0;
    for (size_t i = 0; i < counts->count; i++) {
        const tally_entry *entry = &counts->entries[i];
        if (i == 0 || strcmp(entry->heading, entry[-1].heading) != 0)
            column = printf("%s%s:", i ? "\n" : "", entry->heading);
        if (column + strlen(entry->name) > LINE_WIDTH - 10)
            column = printf("\n   ");
        column += printf(" %s %" PRIu64 ";", entry->name, entry->count);
    }
    putchar('\n');
}

const char *tally_missing_primitive(const tally *counts)
{
    for (tn_op_kind kind = 0; tn_op_name(kind); kind++) {
        bool has_run = false;
        for (const tally_entry *entry = counts->entries; entry < counts->entries + counts->count;
             entry++)
            has_run |=
                strstr(entry->heading, "primitives") && strcmp(entry->name, tn_op_name(kind)) == 0;
        if (!has_run)
            return tn_op_name(kind);
    }
    return NULL;
}
