/* A device with a queue gets the leaner plans of `cpu` if it says that it runs one kernel at a
 * time. */
#include "support/test.h"

static const tn_plugin *cpu;
static bool says_serial;

static tn_status open_device(uint32_t index, const tn_option *options, size_t count,
                             tn_device_traits *traits, void **device)
{
    TN_TRY(cpu->device->open(index, options, count, traits, device));
    if (!says_serial)
        traits->features &= ~(uint64_t)TN_FEATURE_SERIAL;
    return TN_OK;
}

static tn_status synchronize(void *device)
{
    (void)device;
    return TN_OK;
}

static const tn_plugin *queued_plugin(const tn_host *host)
{
    (void)host;
    static tn_device_table device;
    static tn_plugin plugin;
    device = *cpu->device;
    device.open = open_device;
    device.synchronize = synchronize;
    plugin = (tn_plugin){sizeof plugin, TN_ABI_MAJOR, "queued", &device, .ops = cpu->ops};
    return &plugin;
}

static uint64_t memory_of_step(const char *device)
{
    tn_context *context = open_or_skip(device, TN_OPEN_STRICT);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_graph_set_training(graph, true);
    tn_window_options point = tn_square_window(1, 1, 0), shrink = tn_square_window(4, 4, 0);
    tn_node y =
        tn_convolution(tn_input(graph, "x", TN_F32, TN_SHAPE(16, 2, 16, 16)), "c", 16, &point, 0);
    y = tn_pool(tn_relu(tn_batch_norm(y, "n", 1e-5, 0.1)), TN_METHOD_MAX, &shrink);
    tn_optimizer sgd = tn_sgd(0.1);
    tn_minimize(tn_mean(tn_square(y)), &sgd);
    tn_plan *plan;
    assert_ok(tn_compile(graph, NULL, &plan));
    tn_plan_info info = {.size = sizeof info};
    assert_ok(tn_plan_get_info(plan, &info));
    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
    return info.memory;
}

static void the_declaration_decides_and_not_the_queue(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("cpu", 0);
    cpu = tn_device_get_plugin(tn_context_device(context, 0), NULL);
    tn_close(context);
    assert_ok(tn_plugin_register(queued_plugin, NULL));
    assert_true(memory_of_step("queued") > memory_of_step("cpu"));
    says_serial = true;
    assert_int_equal(memory_of_step("queued"), memory_of_step("cpu"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_declaration_decides_and_not_the_queue)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
