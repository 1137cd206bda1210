/* A plugin as another version of plugin.h would build it: with SHORTER tables, with LONGER ones, or
 * for the NEXT_MAJOR version. Whatever lies beyond what both sides know aborts when it is called.
 */
#include <stdlib.h>
#include <string.h>
#include <tenon/plugin.h>

enum { SHORTER, LONGER, NEXT_MAJOR, FURTHER_SLOTS = 4 };

static const int version = VERSION;
static const tn_host *host;
static const tn_plugin *reference;

static tn_status prepare(void *device, const tn_op *op, tn_kernel *kernel)
{
    return reference->ops->map(device, op, kernel); /* all its slots are alike */
}

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    (void)info;
    return index == 0 ? TN_OK : TN_NOT_FOUND;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)options, (void)option_count;
    if (version == LONGER)
        traits->features = UINT64_C(1) << 50; /* one that this version does not know */
    *device = NULL;
    return host->find_plugin("reference", &reference);
}

/* Fills `memory` with slots that abort, and puts the first `known` bytes of `table` at its start.
 */
static const void *resize(void (**memory)(void), const void *table, size_t known, size_t whole)
{
    for (size_t i = 0; i < whole / sizeof *memory + FURTHER_SLOTS; i++)
        memory[i] = abort;
    memcpy(memory, table, version == SHORTER ? known : whole);
    return memory;
}

static size_t claimed(size_t known, size_t whole)
{
    return version == SHORTER ? known : whole + FURTHER_SLOTS * sizeof(void *);
}

const tn_plugin *tenon_plugin(const tn_host *given_host)
{
    static void (*memory[3][64])(void);
    const size_t device_known = offsetof(tn_device_table, close);
    const size_t ops_known = offsetof(tn_op_table, crossentropy);
    const size_t plugin_known = offsetof(tn_plugin, option_keys);
    tn_device_table device = {claimed(device_known, sizeof device), enumerate, .open = open_device};
    tn_op_table ops = {claimed(ops_known, sizeof ops), .softmax = prepare, .matmul = prepare};
    tn_plugin plugin = {.size = claimed(plugin_known, sizeof plugin),
                        .abi_major = TN_ABI_MAJOR + (version == NEXT_MAJOR),
                        .name = "versioned",
                        .device = resize(memory[0], &device, device_known, sizeof device),
                        .ops = resize(memory[1], &ops, ops_known, sizeof ops)};
    host = given_host;
    return resize(memory[2], &plugin, plugin_known, sizeof plugin);
}
