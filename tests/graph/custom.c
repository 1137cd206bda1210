/* The application's own ops: on a table that it registers, and on the host. */
#include "graph/session.h"

#include <stdio.h>

/* y = x^power, with the power as the op's data. */
static tn_status launch_power(void *device, const tn_launch *launch)
{
    (void)device;
    const float *x = tn_binding_address(launch->inputs[0]), *power = launch->op->data;
    float *y = tn_binding_address(launch->outputs[0]);
    for (int64_t i = 0; i < tn_operand_elements(launch->op->outputs[0]); i++)
        y[i] = powf(x[i], *power);
    return TN_OK;
}

static tn_status custom(void *device, const tn_op *op, tn_kernel *kernel)
{
    (void)device;
    if (strcmp(op->name, "power") != 0)
        return tn_fail(TN_UNSUPPORTED, "it knows only power");
    if (kernel)
        kernel->launch = launch_power;
    return TN_OK;
}

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    snprintf(info->name, sizeof info->name, "The application's own");
    return index == 0 ? TN_OK : TN_NOT_FOUND;
}

static tn_status open_device(uint32_t index, const tn_option *options, size_t option_count,
                             tn_device_traits *traits, void **device)
{
    (void)index, (void)options, (void)option_count, (void)traits, (void)device;
    return TN_OK;
}

static const tn_plugin *own_plugin(const tn_host *host)
{
    static const tn_device_table device = {
        .size = sizeof device, .enumerate = enumerate, .open = open_device};
    static const tn_op_table ops = {.size = sizeof ops, .custom = custom};
    static const tn_plugin plugin = {.size = sizeof plugin,
                                     .abi_major = TN_ABI_MAJOR,
                                     .name = "own",
                                     .device = &device,
                                     .ops = &ops};
    (void)host;
    return &plugin;
}

static tn_node power_op(const char *name, tn_node x, float power, tn_gradient_fn *gradient)
{
    tn_type type = TN_F32;
    tn_shape shape = tn_node_shape(x);
    tn_custom_op op = {.size = sizeof op,
                       .name = name,
                       .output_count = 1,
                       .output_types = &type,
                       .output_shapes = &shape,
                       .data = &power,
                       .data_size = sizeof power,
                       .gradient = gradient};
    tn_node y;
    tn_custom(tn_node_graph(x), &op, &x, 1, &y);
    return y;
}

static void cube_gradient(void *user, const tn_node *x, const tn_node *y, const tn_node *dy,
                          tn_node *dx)
{
    (void)user, (void)y;
    dx[0] = tn_multiply(tn_multiply(dy[0], tn_scalar(x[0], 3)), power_op("power", x[0], 2, NULL));
}

static size_t count_steps(tn_plan *plan, const char *op, const char *device)
{
    size_t count = 0;
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        count += strcmp(step.op, op) == 0 && strcmp(step.device, device) == 0;
    return count;
}

static void a_custom_op_trains_on_its_own_plugin(void **state)
{
    session s = session_open(*state);
    tn_node x = tn_constant(s.graph, TN_F32, TN_SHAPE(3, 1), (const float[]){-1, 0, 1});
    tn_node target =
        tn_constant(s.graph, TN_F32, TN_SHAPE(3, 1), (const float[]){0.125F, 1, 3.375F});
    tn_node y = power_op("power", tn_linear(x, "l1", 1), 3, cube_gradient);
    assert_ok(tn_parameters_initialize(s.set, "l1.weight", TN_UNIFORM, 0.25, 0));
    assert_ok(tn_parameters_initialize(s.set, "l1.bias", TN_UNIFORM, 0.75, 0));
    tn_optimizer momentum = tn_momentum(0.01);
    tn_minimize(tn_mean(tn_squared_difference(y, target)), &momentum);
    session_compile(&s);
    assert_int_equal(count_steps(s.plan, "custom", "own:0"), 2);
    assert_int_equal(count_steps(s.plan, "matmul", "cpu:0"), 2);
    for (int step = 0; step < 400; step++)
        assert_ok(tn_plan_run(s.plan));
    assert_parameter(&s, "l1.weight", 0.5);
    assert_parameter(&s, "l1.bias", 1);
    session_close(&s);
}

static void wrong_gradient(void *user, const tn_node *x, const tn_node *y, const tn_node *dy,
                           tn_node *dx)
{
    (void)user, (void)x, (void)y;
    dx[0] = tn_sum(dy[0]);
}

static void assert_compile_fails(tn_context *context, const char *name, tn_gradient_fn *gradient,
                                 tn_status status, const char *text)
{
    session s = session_open(context);
    tn_node x = tn_input(s.graph, "x", TN_F32, TN_SHAPE(2)), dx;
    tn_node y = power_op(name, x, 3, gradient);
    tn_gradients(y, &x, 1, &dx);
    tn_output(y, "y");
    assert_fails(tn_compile(s.graph, NULL, &s.plan), status, text);
    assert_contains(tn_last_error(), name);
    session_close(&s);
}

static void what_a_custom_op_lacks_is_named(void **state)
{
    assert_compile_fails(*state, "power", NULL, TN_BAD_ARGUMENT, "has no gradient");
    assert_compile_fails(*state, "power", wrong_gradient, TN_BAD_ARGUMENT,
                         "the gradient by input 0 is f32[]");
    assert_compile_fails(*state, "mystery", cube_gradient, TN_UNSUPPORTED, "it knows only power");
}

/* Two calls in the manner of a non-blocking exchange: the first takes values and gives a ticket,
 * the second takes the ticket and gives the values back, doubled. */
typedef struct exchange {
    float held[2];
    int32_t started;
} exchange;

static tn_status start_exchange(void *user, const void *const *inputs, void *const *outputs)
{
    exchange *self = user;
    memcpy(self->held, inputs[0], sizeof self->held);
    *(int32_t *)outputs[0] = ++self->started;
    return TN_OK;
}

static tn_status finish_exchange(void *user, const void *const *inputs, void *const *outputs)
{
    const exchange *self = user;
    assert_int_equal(*(const int32_t *)inputs[0], self->started);
    if (self->held[0] < 0)
        return tn_fail(TN_IO_ERROR, "the other side has gone");
    for (int i = 0; i < 2; i++)
        ((float *)outputs[0])[i] = 2 * self->held[i];
    return TN_OK;
}

static tn_node on_host(tn_compute_fn *compute, exchange *user, tn_node x, tn_type type,
                       tn_shape shape)
{
    tn_custom_op op = {.size = sizeof op,
                       .name = "exchange",
                       .output_count = 1,
                       .output_types = &type,
                       .output_shapes = &shape,
                       .user = user};
    tn_node y;
    tn_call_host(tn_node_graph(x), &op, compute, &x, 1, &y);
    return y;
}

static void host_calls_run_in_order_and_can_fail(void **state)
{
    session s = session_open(*state);
    exchange user = {0};
    tn_node x = tn_negate(tn_input(s.graph, "x", TN_F32, TN_SHAPE(2)));
    tn_node ticket = on_host(start_exchange, &user, x, TN_I32, TN_SCALAR);
    tn_output(tn_add(x, on_host(finish_exchange, &user, ticket, TN_F32, TN_SHAPE(2))), "y");
    session_compile(&s);
    set_floats(&s, "x", 1, 1);
    assert_fails(run_and_wait(&s), TN_IO_ERROR, "the other side has gone");
    set_floats(&s, "x", -1, -2);
    assert_ok(tn_plan_run(s.plan));
    assert_output(&s, "y", 3, 6);
    assert_int_equal(user.started, 2);
    session_close(&s);
}

static int open_own(void **state)
{
    return tn_plugin_register(own_plugin, NULL) || tn_open("own,cpu", (tn_context **)state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_custom_op_trains_on_its_own_plugin),
        cmocka_unit_test(what_a_custom_op_lacks_is_named),
        cmocka_unit_test(host_calls_run_in_order_and_can_fail),
    };
    return cmocka_run_group_tests(tests, open_own, close_context);
}
