/* Finds what a model's outputs are computed from, before its ops and types are looked at. Names are
 * not told apart by the branch that defines them, which can only count too much as read. */
#include "onnx/model.h"

#include <stdlib.h>
#include <string.h>

typedef struct usage_entry {
    const char *name;
    const Onnx__NodeProto *producer; /* NULL for an input or a stored tensor */
    bool is_read;
    struct usage_entry *next_pending;
} usage_entry;

/* Only counts while there are no entries. */
static void add_entry(onnx_usage *usage, const char *name, const Onnx__NodeProto *producer)
{
    if (usage->entries)
        usage->entries[usage->count] = (usage_entry){.name = onnx_text(name), .producer = producer};
    usage->count++;
}

static void add_graph(onnx_usage *usage, const Onnx__GraphProto *graph)
{
    for (size_t i = 0; i < graph->n_input; i++)
        add_entry(usage, graph->input[i]->name, NULL);
    for (size_t i = 0; i < graph->n_initializer; i++)
        add_entry(usage, graph->initializer[i]->name, NULL);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        add_entry(usage, onnx_sparse_name(graph->sparse_initializer[i]), NULL);
    for (size_t i = 0; i < graph->n_node; i++) {
        const Onnx__NodeProto *node = graph->node[i];
        for (size_t k = 0; k < node->n_output; k++)
            add_entry(usage, node->output[k], node);
        for (size_t k = 0; k < node->n_attribute; k++)
            if (node->attribute[k]->g)
                add_graph(usage, node->attribute[k]->g);
    }
}

static int compare_names(const void *first, const void *second)
{
    return strcmp(((const usage_entry *)first)->name, ((const usage_entry *)second)->name);
}

static usage_entry *find_entry(const onnx_usage *usage, const char *name)
{
    usage_entry key = {.name = onnx_text(name)};
    return *key.name ? bsearch(&key, usage->entries, usage->count, sizeof key, compare_names)
                     : NULL;
}

static void mark_read(const onnx_usage *usage, const char *name, usage_entry **pending)
{
    usage_entry *entry = find_entry(usage, name), *end = usage->entries + usage->count;
    if (!entry || entry->is_read)
        return;
    while (entry > usage->entries && !strcmp(entry[-1].name, name))
        entry--;
    for (; entry < end && !strcmp(entry->name, name); entry++) {
        entry->is_read = true;
        entry->next_pending = *pending;
        *pending = entry;
    }
}

static void mark_outputs(const onnx_usage *usage, const Onnx__GraphProto *graph,
                         usage_entry **pending)
{
    for (size_t i = 0; i < graph->n_output; i++)
        mark_read(usage, graph->output[i]->name, pending);
}

static void mark_operands(const onnx_usage *usage, const Onnx__NodeProto *node,
                          usage_entry **pending)
{
    for (size_t i = 0; i < node->n_input; i++)
        mark_read(usage, node->input[i], pending);
    for (size_t i = 0; i < node->n_attribute; i++)
        if (node->attribute[i]->g)
            mark_outputs(usage, node->attribute[i]->g, pending);
}

tn_status onnx_find_usage(const Onnx__GraphProto *graph, onnx_usage *usage)
{
    add_graph(usage, graph);
    TRY_ALLOC(usage->entries = calloc(usage->count + 1, sizeof *usage->entries));
    usage->count = 0;
    add_graph(usage, graph);
    qsort(usage->entries, usage->count, sizeof *usage->entries, compare_names);

    usage_entry *pending = NULL;
    mark_outputs(usage, graph, &pending);
    while (pending) {
        const Onnx__NodeProto *producer = pending->producer;
        pending = pending->next_pending;
        if (producer)
            mark_operands(usage, producer, &pending);
    }
    return TN_OK;
}

bool onnx_is_read(const onnx_usage *usage, const char *name)
{
    const usage_entry *entry = usage->entries ? find_entry(usage, name) : NULL;
    return !usage->entries || (entry && entry->is_read);
}

bool onnx_is_needed(const onnx_usage *usage, const Onnx__NodeProto *node)
{
    for (size_t i = 0; i < node->n_output; i++)
        if (onnx_is_read(usage, node->output[i]))
            return true;
    return !usage->entries;
}
