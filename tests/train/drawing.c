/* When weights are drawn, and that they are those of release 0.1. */
#include "support/test.h"

enum { COUNT = 300007 }; /* several pieces, and no whole number of blocks */

static uint64_t hash_of(tn_parameters *set, const char *name)
{
    tn_parameter_info info = {.size = sizeof info};
    assert_ok(tn_parameters_find(set, name, &info));
    uint8_t *bytes = test_malloc(info.bytes);
    assert_ok(tn_parameters_read(set, name, bytes, info.bytes));
    uint64_t hash = 0;
    for (size_t i = 0; i < info.bytes; i++)
        hash = hash * 1000003 + bytes[i];
    test_free(bytes);
    return hash;
}

static void a_seed_gives_the_first_release_s_values(void **state)
{
    static const struct {
        tn_distribution distribution;
        tn_type type;
        uint64_t hash;
    } released[] = {
        {TN_UNIFORM, TN_F32, 0x3738c6c2f3192b94},          {TN_NORMAL, TN_F32, 0x8a71563bacb7f7c5},
        {TN_TRUNCATED_NORMAL, TN_F32, 0x4cfbadaaf0797143}, {TN_NORMAL, TN_BF16, 0xb5d25a2bd1c025c2},
        {TN_UNIFORM, TN_F16, 0xb93f40f257fd65a3},
    };
    tn_context *context = open_or_skip(*state, 0);
    for (size_t i = 0; i < COUNT_OF(released); i++) {
        tn_parameters *set = tn_parameters_new(context);
        tn_graph *graph = tn_graph_new(set);
        assert_ok(tn_parameters_seed(set, 7));
        tn_weight(graph, "w", released[i].type, TN_SHAPE(COUNT), released[i].distribution, 0.5, 2);
        assert_ok(tn_parameters_seed(set, 8)); /* too late for it */
        assert_int_equal(hash_of(set, "w"), released[i].hash);
        tn_graph_free(graph);
        tn_parameters_free(set);
    }
    tn_close(context);
}

static float run_for_sum(tn_plan *plan)
{
    float sum;
    assert_ok(tn_plan_run(plan));
    assert_ok(tn_plan_get(plan, "sum", &sum, sizeof sum));
    return sum;
}

static void the_latest_draw_or_write_counts(void **state)
{
    tn_context *context = open_or_skip(*state, 0);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_node w = tn_weight(graph, "w", TN_F32, TN_SHAPE(4), TN_UNIFORM, 1, 0);
    tn_output(tn_sum(w), "sum");
    tn_plan *plan;
    assert_ok(tn_compile(graph, NULL, &plan));
    assert_ok(tn_parameters_write(set, "w", (float[]){1, 2, 3, 4}, 4 * sizeof(float)));
    assert_true(run_for_sum(plan) == 10);
    assert_ok(tn_parameters_initialize(set, "w", TN_UNIFORM, 3, 0));
    assert_true(run_for_sum(plan) == 12);
    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
}

static void a_weight_takes_no_memory_before_its_first_use(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("cpu", 0);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_weight(graph, "w", TN_F64, TN_SHAPE(BEYOND_MEMORY), TN_NORMAL, 0, 1);
    assert_ok(tn_parameters_initialize(set, "w", TN_UNIFORM, 0, 1));
    assert_int_equal(tn_device_take_peak_memory(tn_context_device(context, 0)), 0);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
}

static void a_discarded_weight_frees_its_memory_and_is_zeros(void **state)
{
    tn_context *context = open_or_skip(*state, 0);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_node w = tn_weight(graph, "w", TN_F32, TN_SHAPE(256, 256), TN_UNIFORM, 1, 0);
    tn_output(tn_sum(tn_matmul(tn_random_uniform(graph, TN_F32, TN_SHAPE(8, 256)), w)), "sum");
    tn_plan *plan;
    assert_ok(tn_compile(graph, NULL, &plan));
    assert_true(run_for_sum(plan) > 0);
    assert_int_equal(tn_parameters_discard(set, "w"), TN_BAD_ARGUMENT);
    assert_true(run_for_sum(plan) > 0);
    tn_plan_free(plan);
    assert_ok(tn_parameters_discard(set, "w"));
    assert_true(tn_parameters_memory(set) < 256);
    assert_ok(tn_compile(graph, NULL, &plan));
    assert_true(run_for_sum(plan) == 0);
    assert_int_equal(tn_parameters_discard(set, "v"), TN_NOT_FOUND);
    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
}

static float sum_drawn_with_key(tn_parameters *set, int32_t counter, bool draws_before)
{
    tn_graph *graph = tn_graph_new(set);
    tn_node seed = tn_fill(graph, TN_I32, TN_SCALAR, 5);
    if (draws_before) {
        tn_set_random_key(seed, seed);
        tn_output(tn_random_uniform(graph, TN_F32, TN_SHAPE(64)), "before");
    }
    tn_set_random_key(seed, tn_scalar(seed, counter));
    tn_output(tn_sum(tn_random_uniform(graph, TN_F32, TN_SHAPE(64))), "sum");
    tn_plan *plan;
    assert_ok(tn_compile(graph, NULL, &plan));
    float sum = run_for_sum(plan);
    assert_true(run_for_sum(plan) == sum);
    tn_plan_free(plan);
    tn_graph_free(graph);
    return sum;
}

static void a_key_draws_the_same_numbers_in_any_graph(void **state)
{
    tn_context *context = open_or_skip(*state, 0);
    tn_parameters *set = tn_parameters_new(context);
    float first = sum_drawn_with_key(set, 1, false);
    assert_true(sum_drawn_with_key(set, 1, true) == first);
    assert_true(sum_drawn_with_key(set, 2, false) != first);
    assert_int_equal(tn_parameters_count(set), 0);
    tn_parameters_free(set);
    tn_close(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_seed_gives_the_first_release_s_values, "cpu"),
        cmocka_unit_test_prestate(a_seed_gives_the_first_release_s_values, "vulkan"),
        cmocka_unit_test_prestate(the_latest_draw_or_write_counts, "cpu"),
        cmocka_unit_test_prestate(the_latest_draw_or_write_counts, "vulkan"),
        cmocka_unit_test(a_weight_takes_no_memory_before_its_first_use),
        cmocka_unit_test_prestate(a_discarded_weight_frees_its_memory_and_is_zeros, "cpu"),
        cmocka_unit_test_prestate(a_discarded_weight_frees_its_memory_and_is_zeros, "vulkan"),
        cmocka_unit_test_prestate(a_key_draws_the_same_numbers_in_any_graph, "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
