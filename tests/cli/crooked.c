/* A plugin with a planted fault: the reference, except that the f32 results of the op whose
 * tn_op_kind is given as `kind=N` are a tenth too large. Its name needs escaping in every format.
 */
#include <stdio.h>
#include <stdlib.h>
#include <tenon/plugin.h>

static const tn_host *host;
static const tn_plugin *reference;
static tn_status (*launch_reference)(void *device, const tn_launch *launch);
static long crooked_kind;

static tn_status launch_crooked(void *device, const tn_launch *launch)
{
    tn_status status = launch_reference(device, launch);
    for (uint32_t o = 0; o < launch->op->output_count; o++) {
        const tn_operand *output = launch->op->outputs[o];
        if (!output || output->type != TN_F32)
            continue;
        float *values = tn_binding_address(launch->outputs[o]);
        for (int64_t i = 0; i < tn_operand_elements(output); i++)
            values[i] *= 1.1f;
    }
    return status;
}

/* The reference has one function in all its slots, and kernels without state. */
static tn_status prepare(void *device, const tn_op *op, tn_kernel *kernel)
{
    tn_status status = reference->ops->map(device, op, kernel);
    if (kernel && (long)op->kind == crooked_kind) {
        launch_reference = kernel->launch;
        kernel->launch = launch_crooked;
        kernel->name = "\"odd\" \\ <b> & \xff";
    }
    return status;
}

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    snprintf(info->name, sizeof info->name, "=1+1, \"odd\" <b> & \xff");
    return index == 0 ? TN_OK : TN_NOT_FOUND;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)traits, (void)device;
    crooked_kind = option_count ? strtol(options[0].value, NULL, 10) : -1;
    return host->find_plugin("reference", &reference);
}

const tn_plugin *tenon_plugin(const tn_host *core)
{
    static const tn_device_table devices = {sizeof devices, enumerate, .open = open_device};
    static const tn_op_table ops = {
        .size = sizeof ops,
        .map = prepare,
        .matmul = prepare,
        .softmax = prepare,
        .conv_backprop_weights = prepare,
        .softmax_crossentropy = prepare,
    };
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "crooked",
                                     &devices,      .ops = &ops,  .option_keys = "kind"};
    host = core;
    return &plugin;
}
