/* Plans share one packed copy of a constant weight, and follow changes to it. */
#include "support/process.h"

#include <math.h>
#include <sys/prctl.h>

enum { SIDE = 2048, PLANS = 8, WEIGHT_BYTES = SIDE * SIDE * sizeof(float) };

static float weights[SIDE][SIDE], rows[PLANS][SIDE];

static tn_plan *compile_for(tn_parameters *set, int64_t batch)
{
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_fill(graph, TN_F32, TN_SHAPE(batch, SIDE), 1);
    x = tn_multiply(x, tn_input(graph, "scale", TN_F32, TN_SCALAR));
    tn_output(tn_matmul(x, tn_parameter(graph, "w")), "y");
    tn_plan *plan = NULL;
    assert_ok(tn_compile(graph, NULL, &plan));
    tn_graph_free(graph);
    assert_ok(tn_plan_set(plan, "scale", &(float){2}, sizeof(float)));
    return plan;
}

static void expect_last_result(tn_plan *plan, int batch, float expected)
{
    assert_ok(tn_plan_run(plan));
    assert_ok(tn_plan_get(plan, "y", rows, batch * sizeof rows[0]));
    assert_true(rows[batch - 1][SIDE - 1] == expected);
}

static void plans_share_one_copy_and_see_new_weights(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("cpu:threads=1", 0);
    tn_parameters *set = tn_parameters_new(context);
    weights[5][SIDE - 1] = 3;
    assert_ok(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, TN_F32, TN_SHAPE(SIDE, SIDE), weights));
    tn_plan *plans[PLANS];
    for (int i = 0; i < PLANS; i++)
        plans[i] = compile_for(set, i + 1);
    expect_last_result(plans[0], 1, 6);
    long with_one_copy = resident_bytes();
    for (int i = 1; i < PLANS; i++)
        expect_last_result(plans[i], i + 1, 6);
    assert_true(resident_bytes() - with_one_copy < WEIGHT_BYTES);

    weights[SIDE - 1][SIDE - 1] = 4;
    assert_ok(tn_parameters_write(set, "w", weights, sizeof weights));
    for (int i = 0; i < PLANS; i++) {
        expect_last_result(plans[i], i + 1, 14);
        tn_plan_free(plans[i]);
    }
    tn_parameters_free(set);
    tn_close(context);
}

enum { CHANNELS = 32, IMAGE_SIDE = 16 };

static void transformed_filters_follow_their_weights(void **state)
{
    (void)state;
    static float filters[CHANNELS][CHANNELS][3][3], y[CHANNELS][IMAGE_SIDE][IMAGE_SIDE];
    tn_context *context = open_or_skip("cpu", 0);
    tn_parameters *set = tn_parameters_new(context);
    assert_ok(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, TN_F32,
                                TN_SHAPE(CHANNELS, CHANNELS, 3, 3), NULL));
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_fill(graph, TN_F32, TN_SHAPE(1, CHANNELS, IMAGE_SIDE, IMAGE_SIDE), 1);
    x = tn_multiply(x, tn_input(graph, "scale", TN_F32, TN_SCALAR));
    tn_window_options window = tn_square_window(3, 1, 1);
    tn_output(tn_conv(x, tn_parameter(graph, "w"), NULL, &window), "y");
    tn_plan *plan = NULL;
    assert_ok(tn_compile(graph, NULL, &plan));
    tn_graph_free(graph);
    bool is_winograd = false;
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        is_winograd |= strcmp(step.kernel, "Winograd") == 0;
    assert_true(is_winograd);

    assert_ok(tn_plan_set(plan, "scale", &(float){2}, sizeof(float)));
    for (int weight = 3; weight <= 4; weight++) {
        filters[5][7][0][0] = (float)weight;
        assert_ok(tn_parameters_write(set, "w", filters, sizeof filters));
        for (int run = 0; run < 2; run++) {
            assert_ok(tn_plan_run(plan));
            assert_ok(tn_plan_get(plan, "y", y, sizeof y));
            assert_true(fabs(y[5][1][1] - 2.0 * weight) < 1e-4 && fabsf(y[5][0][1]) < 1e-4);
        }
    }
    tn_plan_free(plan);
    tn_parameters_free(set);
    tn_close(context);
}

static long referenced_kib(void)
{
    char line[256];
    long kib = -1;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "Referenced:", strlen("Referenced:")) == 0)
            kib = strtol(line + strlen("Referenced:"), NULL, 10);
    if (file)
        fclose(file);
    return kib;
}

static tn_plan *compile_layers(tn_parameters *set, int first, int count)
{
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(8, 32));
    for (int i = first; i < first + count; i++) {
        char name[16];
        snprintf(name, sizeof name, "l%d", i);
        x = tn_linear_with(x, name, 32, TN_LAYER_NO_BIAS);
    }
    tn_output(x, "y");
    tn_plan *plan = NULL;
    assert_ok(tn_compile(graph, NULL, &plan));
    tn_graph_free(graph);
    assert_ok(tn_plan_set(plan, "x", rows, sizeof(float[8][32])));
    return plan;
}

/* The work is counted in pages touched. Each copy takes a page, so their records lie a page apart.
 */
static void finding_a_copy_looks_at_few_others(void **state)
{
    (void)state;
    enum { COPIES = 8000, PAGE_KIB = 4 };
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    tn_context *context = open_or_skip("cpu:threads=1", 0);
    tn_parameters *set = tn_parameters_new(context);
    tn_plan *many = compile_layers(set, 0, COPIES), *one = compile_layers(set, COPIES, 1);
    assert_ok(tn_plan_run(many));
    FILE *marks = fopen("/proc/self/clear_refs", "w");
    bool is_cleared = marks && fputs("1", marks) >= 0 && fclose(marks) == 0;
    long before = referenced_kib();
    assert_ok(tn_plan_run(one));
    long touched = referenced_kib() - before;
    tn_plan_free(one);
    tn_plan_free(many);
    tn_parameters_free(set);
    tn_close(context);
    if (!is_cleared || before < 0) {
        print_message("skipped: this system does not say which pages were touched\n");
        skip();
    }
    assert_in_range(touched, 0, COPIES * PAGE_KIB / 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_share_one_copy_and_see_new_weights),
        cmocka_unit_test(transformed_filters_follow_their_weights),
        cmocka_unit_test(finding_a_copy_looks_at_few_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
