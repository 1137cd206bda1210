/* Plans that are split over devices, because a plugin lacks ops or takes them back. */
#include "compile/session.h"

enum { BATCH = 8, STEPS = 6, MLP_PRODUCTS = 8 };

/* Trains on `devices` and on cpu, and holds the two losses against each other at every step. */
static session train_like_cpu(const char *devices)
{
    session runs[] = {start(devices), start("cpu")};
    for (int i = 0; i < 2; i++) {
        train_classifier(&runs[i], mlp(&runs[i], BATCH), tn_sgd(0.1));
        compile(&runs[i], 0);
    }
    float losses[STEPS];
    for (unsigned step = 0; step < STEPS; step++) {
        for (int i = 0; i < 2; i++) {
            set_inputs(runs[i].plan, step % 2);
            assert_ok(tn_plan_run(runs[i].plan));
        }
        assert_same_outputs(runs[0].plan, runs[1].plan);
        assert_ok(tn_plan_get(runs[0].plan, "loss", &losses[step], sizeof *losses));
    }
    assert_true(losses[STEPS - 2] < losses[0] - 0.1F);
    finish(&runs[1]);
    return runs[0];
}

static void a_device_without_ops_trains_like_cpu(void **state)
{
    (void)state;
    session run = train_like_cpu("sample");
    tn_plan_info info = info_of(run.plan);
    assert_int_equal(info.fallback_ops, info.steps);
    assert_int_equal(count_steps(run.plan, NULL, "cpu:0", "sample:0: "), info.steps);
    assert_int_equal(count_steps(run.plan, "matmul", "cpu:0", "sample:0: switched off"),
                     MLP_PRODUCTS);
    assert_int_equal(
        count_steps(run.plan, "softmax_crossentropy", "cpu:0", "has no softmax_crossentropy"), 1);
    finish(&run);
}

static void a_device_that_refuses_while_preparing_trains_like_cpu(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"sample:ops=matmul+softmax:refuse=preparing", "sample:0: refused while preparing"},
        {"sample:ops=matmul+softmax:refuse=finishing", "sample:0: refused while finishing"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        session run = train_like_cpu(cases[i][0]);
        assert_int_equal(count_steps(run.plan, "matmul", "cpu:0", cases[i][1]), MLP_PRODUCTS);
        assert_int_equal(count_steps(run.plan, NULL, "sample:0", ""), 0);
        finish(&run);
    }
}

static void a_plain_matmul_and_softmax_get_every_product_and_the_softmax(void **state)
{
    (void)state;
    session run = train_like_cpu("sample:ops=matmul+softmax");
    assert_int_equal(count_steps(run.plan, "matmul", "cpu:0", ""), 0);
    assert_int_equal(counts_of(run.context, 0)->products, STEPS * MLP_PRODUCTS);
    assert_true(counts_of(run.context, 0)->softmaxes >= STEPS);
    assert_true(info_of(run.plan).copied_bytes > 0);
    finish(&run);
}

static void a_list_of_three_uses_all_three(void **state)
{
    (void)state;
    session run = train_like_cpu("sample:ops=softmax, sample:ops=matmul, cpu");
    assert_true(counts_of(run.context, 0)->softmaxes >= STEPS);
    assert_int_equal(counts_of(run.context, 1)->products, STEPS * MLP_PRODUCTS);
    assert_true(count_steps(run.plan, "map", "cpu:0", "has no map\nsample:0: has no map") > 0);
    finish(&run);
}

static void inference_uploads_its_weights_once(void **state)
{
    (void)state;
    session run = start("sample:ops=matmul+softmax");
    tn_output(tn_softmax(mlp(&run, BATCH), 1), "p");
    compile(&run, 0);
    uint64_t uploaded[4] = {0};
    for (unsigned i = 1; i < COUNT_OF(uploaded); i++) {
        set_inputs(run.plan, i);
        assert_ok(tn_plan_run(run.plan));
        uploaded[i] = counts_of(run.context, 0)->uploaded_bytes;
    }
    uint64_t activations = sizeof(float) * BATCH * (784 + 512 + 256 + 10);
    uint64_t weights = sizeof(float) * (784 * 512 + 512 * 256 + 256 * 10);
    assert_int_equal(uploaded[1], weights + activations);
    assert_int_equal(uploaded[3], weights + 3 * activations);
    finish(&run);
}

static void a_batched_product_is_offered_entry_by_entry(void **state)
{
    (void)state;
    session runs[] = {start("sample:ops=matmul"), start("reference")};
    for (int i = 0; i < 2; i++) {
        tn_output(tn_matmul(f32_input(&runs[i], "a", TN_SHAPE(2, 3, 5, 7)),
                            tn_transpose(f32_input(&runs[i], "b", TN_SHAPE(2, 3, 4, 7)), 2, 3)),
                  "c");
        compile(&runs[i], 0);
        set_inputs(runs[i].plan, 1);
        assert_ok(tn_plan_run(runs[i].plan));
    }
    assert_same_outputs(runs[0].plan, runs[1].plan);
    assert_int_equal(counts_of(runs[0].context, 0)->products, 6);
    finish(&runs[0]);
    finish(&runs[1]);
}

static void strict_fails_and_names_the_op(void **state)
{
    (void)state;
    session run = start_in(open_list("sample:ops=softmax", TN_OPEN_STRICT));
    tn_node x = f32_input(&run, "x", TN_SHAPE(2, 2));
    tn_output(tn_label(tn_matmul(tn_softmax(x, 1), x), "mix"), "y");
    assert_fails(tn_compile(run.graph, NULL, &run.plan), TN_UNSUPPORTED, "op matmul for mix");
    assert_contains(tn_last_error(), "f32[2, 2]");
    assert_contains(tn_last_error(), "sample:0: switched off");
    assert_null(run.plan);
    finish(&run);
}

static void a_cheap_node_stays_between_fallen_back_ones(void **state)
{
    (void)state;
    session run = start("faulty:refuse=matmul");
    tn_node x = f32_input(&run, "x", TN_SHAPE(4, 4));
    tn_output(tn_matmul(tn_transpose(tn_exp(tn_matmul(x, x)), 0, 1), x), "y");
    compile(&run, 0);
    assert_int_equal(info_of(run.plan).copied_bytes, 0);
    assert_int_equal(info_of(run.plan).kernels, 2);
    finish(&run);
}

/* Rows are named many times or never, and the values are those that a sum would change. */
static void a_device_without_scatter_still_replaces_bit_for_bit(void **state)
{
    (void)state;
    enum { ROWS = 9, PICKS = 37 };
    static const float specials[] = {-0.0F, INFINITY, 3e38F, -INFINITY, 0, 3e38F, 1.5F};
    float table[ROWS], updates[PICKS], expected[ROWS], actual[ROWS];
    int32_t rows[PICKS];
    for (int i = 0; i < ROWS; i++)
        expected[i] = table[i] = specials[i % COUNT_OF(specials)];
    for (int i = 0; i < PICKS; i++) {
        rows[i] = i * i * i / 5 % (ROWS - 2) + 1;
        expected[rows[i]] = updates[i] = specials[i % COUNT_OF(specials)];
    }
    session run = start_in(open_list("faulty:refuse=scatter", TN_OPEN_STRICT));
    tn_node index = tn_input(run.graph, "rows", TN_I32, TN_SHAPE(PICKS));
    tn_output(tn_scatter(f32_input(&run, "table", TN_SHAPE(ROWS)), index,
                         f32_input(&run, "updates", TN_SHAPE(PICKS)), 0, TN_METHOD_REPLACE),
              "y");
    compile(&run, 0);
    assert_ok(tn_plan_set(run.plan, "rows", rows, sizeof rows));
    assert_ok(tn_plan_set(run.plan, "table", table, sizeof table));
    assert_ok(tn_plan_set(run.plan, "updates", updates, sizeof updates));
    assert_ok(tn_plan_run(run.plan));
    assert_ok(tn_plan_get(run.plan, "y", actual, sizeof actual));
    assert_memory_equal(actual, expected, sizeof expected);
    finish(&run);
}

static void a_device_with_maps_scans_in_steps_and_leaves_sorts(void **state)
{
    (void)state;
    session run = start("faulty:only=map");
    tn_node x = f32_input(&run, "x", TN_SHAPE(5));
    tn_output(tn_sort(tn_cumulative_sum(x, 0), 0, false, NULL), "y");
    compile(&run, 0);
    assert_ok(tn_plan_set(run.plan, "x", (float[]){4, -3, 2, -1, 5}, 5 * sizeof(float)));
    assert_ok(tn_plan_run(run.plan));
    assert_output(run.plan, "y", 1, 2, 3, 4, 7);
    assert_int_equal(info_of(run.plan).fallback_ops, 1);
    assert_int_equal(count_steps(run.plan, "sort", "cpu:0", "faulty"), 1);
    finish(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_device_without_ops_trains_like_cpu),
        cmocka_unit_test(a_device_with_maps_scans_in_steps_and_leaves_sorts),
        cmocka_unit_test(a_device_without_scatter_still_replaces_bit_for_bit),
        cmocka_unit_test(a_device_that_refuses_while_preparing_trains_like_cpu),
        cmocka_unit_test(a_plain_matmul_and_softmax_get_every_product_and_the_softmax),
        cmocka_unit_test(a_list_of_three_uses_all_three),
        cmocka_unit_test(inference_uploads_its_weights_once),
        cmocka_unit_test(a_batched_product_is_offered_entry_by_entry),
        cmocka_unit_test(strict_fails_and_names_the_op),
        cmocka_unit_test(a_cheap_node_stays_between_fallen_back_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
