/* A plugin built against the plugin.h of release 0.MINOR. It has memory of its own and runs some
 * ops through `reference`, so that structs of both versions cross it in both directions. */
#include <stdlib.h>
#include <string.h>
#include <tenon/plugin.h>

#if MINOR == 1
#define LAST_CODE TN_CODE_ROUND
#define NEWER_FEATURES 0
#define NEWER_OPS(X)
#else
#define LAST_CODE TN_CODE_ROW_MEAN
#define NEWER_FEATURES (TN_FEATURE_ROW_PROLOGUES | TN_FEATURE_SERIAL)
#define NEWER_OPS(X) X(TN_OP_SCATTER, scatter) X(TN_OP_SORT, sort) X(TN_OP_SCAN, scan)
#endif
#define EACH_OP(X) X(TN_OP_MAP, map) X(TN_OP_MATMUL, matmul) NEWER_OPS(X)

static const tn_host *host;
static const tn_plugin *reference;

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    if (index > 0)
        return TN_NOT_FOUND;
    /* Whatever has been appended since must keep the core's zeros. */
    *info = (tn_device_info){.size = info->size, .name = "An earlier release"};
    return TN_OK;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)options, (void)option_count;
    traits->alignment = 256;
    traits->features =
        TN_FEATURE_STRIDED_INPUTS | TN_FEATURE_EPILOGUES | TN_FEATURE_ALIASING | NEWER_FEATURES;
    *device = NULL;
    return host->find_plugin("reference", &reference);
}

static tn_status allocate(void *device, uint64_t bytes, void **buffer)
{
    (void)device;
    *buffer = calloc(1, bytes);
    return *buffer ? TN_OK : host->fail(TN_OUT_OF_MEMORY, "no memory");
}

static void release(void *device, void *buffer)
{
    (void)device;
    free(buffer);
}

static tn_status upload(void *device, void *buffer, uint64_t offset, const void *source,
                        uint64_t bytes)
{
    (void)device;
    memcpy((char *)buffer + offset, source, bytes);
    return TN_OK;
}

static tn_status download(void *device, void *buffer, uint64_t offset, void *target, uint64_t bytes)
{
    (void)device;
    memcpy(target, (char *)buffer + offset, bytes);
    return TN_OK;
}

static bool is_released(const tn_expr *expr)
{
    for (uint32_t i = 0; expr && i < expr->length; i++)
        if (expr->code[i].code > LAST_CODE || expr->code[i].type > TN_BOOL)
            return false;
    return true;
}

static bool are_released(const tn_operand *const *operands, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (operands[i] && (operands[i]->type > TN_BOOL || !is_released(operands[i]->expr) ||
                            (operands[i]->flags & ~(TN_OPERAND_INDEX | TN_OPERAND_CONSTANT))))
            return false;
    return true;
}

/* A plugin may trust the core to offer only what it knows. This one fails the run otherwise. */
static tn_status prepare(void *device, const tn_op *op, tn_kernel *kernel)
{
    if (op->precision != TN_PRECISION_FULL || !is_released(op->expr) ||
        !are_released(op->inputs, op->input_count) || !are_released(op->outputs, op->output_count))
        return host->fail(TN_BAD_ARGUMENT, "was offered something that it has not declared");
#define FORWARD(op_kind, slot)                                                                     \
    if (op->kind == (op_kind))                                                                     \
        return reference->ops->slot(device, op, kernel);
    EACH_OP(FORWARD)
    return host->fail(TN_BAD_ARGUMENT, "was offered an op that it has no slot for");
}

#define SLOT(op_kind, slot) .slot = prepare,

const tn_plugin *tenon_plugin(const tn_host *core)
{
    static const tn_device_table device = {
        .size = sizeof device, .enumerate = enumerate, .open = open_device};
    static const tn_buffer_table buffer = {.size = sizeof buffer,
                                           .alloc = allocate,
                                           .free = release,
                                           .load_from_host = upload,
                                           .write_to_host = download};
    static const tn_op_table ops = {.size = sizeof ops, EACH_OP(SLOT)};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, NAME, &device,
                                     &buffer,       &ops,         NULL};
    host = core;
    return &plugin;
}
