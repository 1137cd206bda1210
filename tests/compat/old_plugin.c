/* A plugin built against release 0.1's plugin.h. It has memory of its own and runs products and
 * expressions through `reference`, so that structs of both versions cross it in both directions. */
#include <stdlib.h>
#include <string.h>
#include <tenon/plugin.h>

static const tn_host *host;
static const tn_plugin *reference;

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    if (index > 0)
        return TN_NOT_FOUND;
    /* Whatever has been appended since must keep the core's zeros. */
    *info = (tn_device_info){.size = info->size, .name = "Release 0.1"};
    return TN_OK;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)options, (void)option_count;
    traits->alignment = 256;
    traits->features = TN_FEATURE_STRIDED_INPUTS | TN_FEATURE_EPILOGUES | TN_FEATURE_ALIASING;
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
        if (expr->code[i].code > TN_CODE_ROUND || expr->code[i].type > TN_BOOL)
            return false;
    return true;
}

static bool are_released(const tn_operand *const *operands, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        if (operands[i]->type > TN_BOOL || !is_released(operands[i]->expr) ||
            (operands[i]->flags & ~(TN_OPERAND_INDEX | TN_OPERAND_CONSTANT)))
            return false;
    return true;
}

/* A plugin may trust the core to offer only what it knows. This one fails the run otherwise. */
static tn_status prepare(void *device, const tn_op *op, tn_kernel *kernel)
{
    if (op->precision != TN_PRECISION_FULL || !is_released(op->expr) ||
        !are_released(op->inputs, op->input_count) || !are_released(op->outputs, op->output_count))
        return host->fail(TN_BAD_ARGUMENT, "was offered something that it has not declared");
    return (op->kind == TN_OP_MAP ? reference->ops->map : reference->ops->matmul)(device, op,
                                                                                  kernel);
}

const tn_plugin *tenon_plugin(const tn_host *core)
{
    static const tn_device_table device = {
        .size = sizeof device, .enumerate = enumerate, .open = open_device};
    static const tn_buffer_table buffer = {.size = sizeof buffer,
                                           .alloc = allocate,
                                           .free = release,
                                           .load_from_host = upload,
                                           .write_to_host = download};
    static const tn_op_table ops = {.size = sizeof ops, .map = prepare, .matmul = prepare};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "old", &device,
                                     &buffer,       &ops,         NULL};
    host = core;
    return &plugin;
}
