/* A complete Tenon plugin to copy: one device that computes on host memory and knows one op.
 * Every other op of a graph falls back to the next device.
 */
#include <math.h>
#include <stdio.h>
#include <tenon/plugin.h>

static const tn_host *host;

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    if (index > 0)
        return TN_NOT_FOUND;
    info->kind = TN_DEVICE_SOFTWARE; /* `auto` takes only TN_DEVICE_INTEGRATED and _DISCRETE */
    snprintf(info->name, sizeof info->name, "Template device");
    return TN_OK;
}

/* Traits left at zero ask for the plainest ops: row-major operands, and nothing fused. */
static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)options, (void)option_count, (void)traits;
    *device = NULL; /* your device's state, which every later call receives */
    return TN_OK;
}

static tn_status launch_softmax(void *device, const tn_launch *launch)
{
    (void)device;
    const int64_t *shape = launch->op->inputs[0]->shape;
    const float *x = tn_binding_address(launch->inputs[0]);
    float *y = tn_binding_address(launch->outputs[0]);
    for (int64_t row = 0; row < shape[0]; row++, x += shape[1], y += shape[1]) {
        float largest = -INFINITY;
        double sum = 0;
        for (int64_t i = 0; i < shape[1]; i++)
            largest = fmaxf(largest, x[i]);
        for (int64_t i = 0; i < shape[1]; i++) {
            y[i] = expf(x[i] - largest);
            sum += y[i];
        }
        for (int64_t i = 0; i < shape[1]; i++)
            y[i] = (float)(y[i] / sum);
    }
    return TN_OK;
}

/* Without a kernel this is only a question; with one, it is time to prepare it. */
static tn_status softmax(void *device, const tn_op *op, tn_kernel *kernel)
{
    (void)device;
    if (op->inputs[0]->type != TN_F32)
        return host->fail(TN_UNSUPPORTED, "only f32");
    if (kernel)
        kernel->launch = launch_softmax;
    return TN_OK;
}

static const tn_device_table device_table = {
    .size = sizeof device_table,
    .enumerate = enumerate,
    .open = open_device,
};

static const tn_op_table op_table = {.size = sizeof op_table, .softmax = softmax};

const tn_plugin *tenon_plugin(const tn_host *core)
{
    static const tn_plugin plugin = {
        .size = sizeof plugin,
        .abi_major = TN_ABI_MAJOR,
        .name = "template", /* the file must be called tenon-NAME.so */
        .device = &device_table,
        .ops = &op_table,
    };
    host = core;
    return &plugin;
}
