/* A plugin of each release runs on this core, and this build's plugins on a core of the first. */
#include "support/command.h"

/* The state of these three is the plugin's name. */
static void an_old_plugin_conforms(void **state)
{
    outcome result = shell("tenon check --device %s --cases 3 --json"
                           " --op device,buffer,map,matmul,scatter,sort,scan",
                           (char *)*state);
    assert_true(number_field(assert_exits(result, 0).json, "passed") >= 9);
}

/* `bench` checks the step's loss and updates against `cpu`. */
static void an_old_plugin_trains_a_network(void **state)
{
    const char *name = *state;
    outcome result = shell("tenon bench mlp --device %s --batch 2 --seconds 0 --explain", name);
    assert_contains(assert_exits(result, 0).out, "matmul: l1 matmul, add, relu");
    result =
        shell("tenon bench gemm --device %s --strict --width 9 --seconds 0 --precision half", name);
    assert_contains(assert_exits(result, 0).out, name);
}

/* It has no slot for them. */
static void an_old_plugin_multiplies_quantized_weights(void **state)
{
    tn_context *context = open_or_skip(*state, TN_OPEN_STRICT);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_node bytes = tn_constant(graph, TN_U8, TN_SHAPE(2, 1), (uint8_t[]){0x9f, 0x80});
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(2));
    tn_node sums = tn_matmul_quantized(tn_cast(tn_slice(x, 0, 1, 1, 1), TN_U8), bytes, NULL, NULL);
    tn_node y = tn_matmul_quantized(x, bytes, tn_scalar(x, 0.5), NULL);
    tn_output(tn_add(y, tn_cast(sums, TN_F32)), "y");
    tn_plan *plan;
    float values[] = {1, 10};
    assert_ok(tn_compile(graph, NULL, &plan));
    assert_ok(tn_plan_set(plan, "x", values, sizeof values));
    assert_ok(tn_plan_run(plan));
    assert_ok(tn_plan_get(plan, "y", values, sizeof values));
    assert_true(values[0] == 1598.5 && values[1] == 1276);
    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
}

static void new_plugins_run_on_an_old_core(void **state)
{
    (void)state;
    static const char *const names[] = {"cpu", "reference"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        outcome result =
            shell("cd \"$BUILD\"; tests/compat/old-core plugins/tenon-%s.so", names[i]);
        assert_string_equal(assert_exits(result, 0).out, "0.2500 0.7500\n");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(an_old_plugin_conforms, "old1"),
        cmocka_unit_test_prestate(an_old_plugin_conforms, "old2"),
        cmocka_unit_test_prestate(an_old_plugin_trains_a_network, "old1"),
        cmocka_unit_test_prestate(an_old_plugin_trains_a_network, "old2"),
        cmocka_unit_test_prestate(an_old_plugin_multiplies_quantized_weights, "old1"),
        cmocka_unit_test_prestate(an_old_plugin_multiplies_quantized_weights, "old2"),
        cmocka_unit_test(new_plugins_run_on_an_old_core),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
