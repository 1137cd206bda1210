/* An op of the application's own, which reverses a tensor's elements. It is called on the host, or
 * runs on the plugin `reverser`, which has no other op. */
#include "devices.h"
#include "maker.h"

/* The second input is the number of elements. */
static tn_status reverse(void *user, const void *const *inputs, void *const *outputs)
{
    (void)user;
    const float *x = inputs[0];
    float *y = outputs[0];
    int32_t count = *(const int32_t *)inputs[1];
    for (int32_t i = 0; i < count; i++)
        y[i] = x[count - 1 - i];
    return TN_OK;
}

static tn_status launch_reverse(void *device, const tn_launch *launch)
{
    const void *inputs[] = {tn_binding_address(launch->inputs[0]),
                            tn_binding_address(launch->inputs[1])};
    return reverse(device, inputs, (void *[]){tn_binding_address(launch->outputs[0])});
}

static tn_status prepare(void *device, const tn_op *op, tn_kernel *kernel)
{
    (void)device, (void)op;
    if (kernel)
        kernel->launch = launch_reverse;
    return TN_OK;
}

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    (void)info;
    return index == 0 ? TN_OK : TN_NOT_FOUND;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)options, (void)option_count, (void)traits, (void)device;
    return TN_OK;
}

const tn_plugin *reverser_plugin(const tn_host *host)
{
    static const tn_device_table device = {
        .size = sizeof device, .enumerate = enumerate, .open = open_device};
    static const tn_op_table ops = {.size = sizeof ops, .custom = prepare};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "reverser", &device, .ops = &ops};
    (void)host;
    return &plugin;
}

static tn_gradient_fn reverse_gradient;

static tn_node reversed(tn_node x, bool on_host)
{
    tn_graph *graph = tn_node_graph(x);
    tn_shape shape = tn_node_shape(x);
    tn_custom_op op = {sizeof op,           1,      "reverse",
                       (tn_type[]){TN_F32}, &shape, .gradient = reverse_gradient};
    tn_node inputs[] = {x, tn_fill(graph, TN_I32, TN_SCALAR, (double)elements_of(x))}, y;
    if (on_host)
        tn_call_host(graph, &op, reverse, inputs, 2, &y);
    else
        tn_custom(graph, &op, inputs, 2, &y);
    return y;
}

static void reverse_gradient(void *user, const tn_node *x, const tn_node *y, const tn_node *dy,
                             tn_node *dx)
{
    (void)user, (void)x, (void)y;
    dx[0] = reversed(dy[0], elements_of(dy[0]) % 2);
}

tn_node reversing_step(maker *m, tn_node x)
{
    tn_node y = reversed(tn_cast(x, TN_F32), chance(&m->dice, 50));
    return tn_add(x, tn_cast(y, tn_node_type(x)));
}
