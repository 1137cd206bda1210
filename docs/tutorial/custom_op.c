/* Trains a network with a custom op, which a device of the application's own computes.
 *
 * Usage: custom_op [DEVICES], such as "cube,vulkan"
 */
#include <stdio.h>
#include <string.h>
#include <tenon/layers.h>
#include <tenon/tenon.h>
#include <tenon/train.h>

enum { SAMPLES = 64, STEPS = 2000 };

/* ---- The op, as graphs see it --------------------------------------------------------------- */

static void cube_gradient(void *user, const tn_node *inputs, const tn_node *outputs,
                          const tn_node *output_gradients, tn_node *input_gradients)
{
    (void)user, (void)outputs;
    tn_node slope = tn_multiply(tn_square(inputs[0]), tn_scalar(inputs[0], 3));
    input_gradients[0] = tn_multiply(slope, output_gradients[0]);
}

static tn_node cube(tn_node x)
{
    tn_type type = tn_node_type(x);
    tn_shape shape = tn_node_shape(x);
    tn_custom_op op = {.size = sizeof op, .name = "example.cube", .gradient = cube_gradient};
    op.output_count = 1;
    op.output_types = &type;
    op.output_shapes = &shape;
    tn_node y;
    tn_custom(tn_node_graph(x), &op, &x, 1, &y);
    return y;
}

/* ---- The device that computes it ------------------------------------------------------------ */

static tn_status launch_cube(void *device, const tn_launch *launch)
{
    (void)device;
    const float *x = tn_binding_address(launch->inputs[0]);
    float *y = tn_binding_address(launch->outputs[0]);
    for (int64_t i = tn_operand_elements(launch->op->inputs[0]); i-- > 0;)
        y[i] = x[i] * x[i] * x[i];
    return TN_OK;
}

static tn_status custom(void *device, const tn_op *op, tn_kernel *kernel)
{
    (void)device;
    if (strcmp(op->name, "example.cube") != 0 || op->inputs[0]->type != TN_F32)
        return TN_UNSUPPORTED;
    if (kernel)
        kernel->launch = launch_cube;
    return TN_OK;
}

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    (void)info;
    return index == 0 ? TN_OK : TN_NOT_FOUND;
}

static tn_status open_cube(uint32_t index, const tn_option *options, size_t option_count,
                           tn_device_traits *traits, void **device)
{
    (void)index, (void)options, (void)option_count, (void)traits, (void)device;
    return TN_OK;
}

static const tn_plugin *cube_plugin(const tn_host *host)
{
    (void)host;
    static const tn_device_table devices = {sizeof devices, enumerate, .open = open_cube};
    static const tn_op_table ops = {sizeof ops, .custom = custom};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "cube", &devices, .ops = &ops};
    return &plugin;
}

/* ---- The application ------------------------------------------------------------------------ */

static tn_status fit_polynomial(tn_graph *graph, tn_plan **plan)
{
    tn_node x = tn_reshape(tn_range(graph, TN_F32, SAMPLES, -1, 2.0 / SAMPLES), TN_SHAPE(-1, 1));
    tn_node target = tn_multiply(x, tn_subtract(tn_square(x), tn_scalar(x, 1)));
    tn_node prediction = tn_linear(cube(tn_linear(x, "l1", 8)), "l2", 1);
    tn_node loss = tn_mean(tn_squared_difference(prediction, target));
    tn_output(loss, "loss");
    tn_optimizer adam = tn_adam(0.03);
    tn_minimize(loss, &adam);
    TN_TRY(tn_compile(graph, NULL, plan));

    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(*plan, i, &step) == TN_OK; i++)
        printf("%s on %s\n", step.op, step.device);
    for (int i = 0; i < STEPS; i++)
        TN_TRY(tn_plan_run(*plan));
    float last_loss;
    TN_TRY(tn_plan_get(*plan, "loss", &last_loss, sizeof last_loss));
    printf("loss %g\n", last_loss);
    return TN_OK;
}

int main(int argc, char **argv)
{
    tn_context *context;
    if (tn_plugin_register(cube_plugin, NULL) || tn_open(argc > 1 ? argv[1] : "cube", &context))
        return fprintf(stderr, "%s\n", tn_last_error()), 1;
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_plan *plan = NULL;
    tn_status status = fit_polynomial(graph, &plan);
    if (status != TN_OK)
        fprintf(stderr, "%s\n", tn_last_error());
    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
    return status != TN_OK;
}
