/* What a run reads and writes, and when, on one device and on several. */
#include "compile/session.h"

static void set_pair(tn_plan *plan, const char *name, float first, float second)
{
    assert_ok(tn_plan_set(plan, name, (float[]){first, second}, 2 * sizeof(float)));
}

/* With a device that only multiplies, w is read there, updated on cpu and read there again. */
static void an_update_is_seen_on_every_device(void **state)
{
    session run = start_or_skip(*state);
    tn_node w = f32_parameter(&run, "w", TN_SHAPE(2, 1), (float[]){1, 2});
    tn_node next = tn_add(w, tn_scalar(w, 1)), x = f32_input(&run, "x", TN_SHAPE(1, 2));
    tn_output(tn_concat((tn_node[]){tn_matmul(x, w), tn_matmul(x, next)}, 2, 0), "y");
    tn_output(w, "before");
    tn_assign(w, next);
    compile(&run, 0);
    for (int i = 0; i < 3; i++) {
        set_pair(run.plan, "x", 1, (float)i);
        assert_ok(tn_plan_run(run.plan));
        assert_output(run.plan, "y", 1 + i + i * (2 + i), 2 + i + i * (3 + i));
        assert_output(run.plan, "before", 1 + i, 2 + i);
    }
    finish(&run);
}

static void gradients_do_not_add_up_over_runs(void **state)
{
    session run = start_or_skip(*state);
    tn_node x = f32_input(&run, "x", TN_SHAPE(2)), gradient;
    tn_gradients(tn_sum(tn_add(tn_relu(x), x)), &x, 1, &gradient);
    tn_output(gradient, "dx");
    compile(&run, 0);
    set_pair(run.plan, "x", -1, 2);
    for (int i = 0; i < 3; i++) {
        assert_ok(tn_plan_run(run.plan));
        assert_output(run.plan, "dx", 1, 2);
    }
    finish(&run);
}

static void parameters_may_swap_and_transpose_themselves(void **state)
{
    session run = start_or_skip(*state);
    tn_node a = f32_parameter(&run, "a", TN_SHAPE(2, 2), (float[]){1, 2, 3, 4});
    tn_node b = f32_parameter(&run, "b", TN_SHAPE(2, 2), (float[]){5, 6, 7, 8});
    tn_node c = f32_parameter(&run, "c", TN_SHAPE(2, 2), (float[]){1, 1, 0, 1});
    tn_assign(a, b);
    tn_assign(b, tn_negate(tn_transpose(a, 0, 1)));
    tn_assign(c, tn_transpose(tn_matmul(c, c), 0, 1));
    tn_output(tn_concat((tn_node[]){a, b, c}, 3, 0), "all");
    compile(&run, 0);
    assert_ok(tn_plan_run(run.plan));
    assert_ok(tn_plan_run(run.plan));
    assert_output(run.plan, "all", 5, 6, 7, 8, -1, -3, -2, -4, 1, 0, 2, 1);
    finish(&run);
}

/* v's update fits in the epilogue of its gradient, but w's gradient needs the old v. */
static void a_fused_update_waits_for_the_old_value_to_be_read(void **state)
{
    session run = start_or_skip(*state);
    tn_node w = f32_parameter(&run, "w", TN_SHAPE(2, 2), (float[]){1, 0, 0, 1});
    tn_node v = f32_parameter(&run, "v", TN_SHAPE(2, 1), (float[]){3, 4});
    tn_optimizer sgd = tn_sgd(1);
    tn_minimize(tn_sum(tn_matmul(tn_matmul(f32_input(&run, "x", TN_SHAPE(1, 2)), w), v)), &sgd);
    tn_output(tn_concat((tn_node[]){w, v}, 2, 1), "weights");
    compile(&run, 0);
    set_pair(run.plan, "x", 1, 2);
    assert_ok(tn_plan_run(run.plan));
    assert_ok(tn_plan_run(run.plan));
    assert_output(run.plan, "weights", -2, -4, 2, -6, -7, 2);
    finish(&run);
}

static void folded_and_packed_weights_follow_the_set(void **state)
{
    session run = start_or_skip(*state);
    tn_node w = f32_parameter(&run, "w", TN_SHAPE(2, 1), (float[]){1, 2});
    tn_node x = f32_input(&run, "x", TN_SHAPE(1, 2));
    tn_output(tn_add(tn_matmul(x, w), tn_matmul(x, tn_square(w))), "y");
    compile(&run, 0);
    set_pair(run.plan, "x", 1, 10);
    assert_ok(tn_plan_run(run.plan));
    assert_output(run.plan, "y", 62);

    assert_ok(tn_parameters_write(run.set, "w", (float[]){2, 3}, 2 * sizeof(float)));
    assert_ok(tn_plan_run(run.plan));
    assert_output(run.plan, "y", 126);

    tn_plan *trainer;
    tn_graph *doubling = tn_graph_new(run.set);
    w = tn_parameter(doubling, "w");
    tn_assign(w, tn_add(w, w));
    assert_ok(tn_compile(doubling, NULL, &trainer));
    tn_graph_free(doubling);
    assert_ok(tn_plan_run(trainer));
    tn_plan_free(trainer);
    assert_ok(tn_plan_run(run.plan));
    assert_output(run.plan, "y", 440);
    finish(&run);
}

static void a_bad_index_is_reported_once(void **state)
{
    session run = start_or_skip(*state);
    tn_node table = f32_parameter(&run, "table", TN_SHAPE(3), (float[]){7, 8, 9});
    tn_node index = tn_input(run.graph, "index", TN_I32, TN_SHAPE(2));
    tn_output(tn_gather(table, index, 0), "y");
    tn_assign(table, tn_scatter_add(table, index, tn_fill(run.graph, TN_F32, TN_SHAPE(2), 1), 0));
    compile(&run, 0);
    assert_ok(tn_plan_set(run.plan, "index", (int32_t[]){3, 1}, 2 * sizeof(int32_t)));
    assert_ok(tn_plan_run(run.plan));
    assert_fails(tn_plan_wait(run.plan), TN_BAD_INDEX, "index");
    assert_output(run.plan, "y", 0, 8);
    assert_ok(tn_plan_set(run.plan, "index", (int32_t[]){2, 1}, 2 * sizeof(int32_t)));
    assert_ok(tn_plan_run(run.plan));
    assert_output(run.plan, "y", 9, 9);
    finish(&run);
}

static void slots_feed_runs_that_are_still_queued(void **state)
{
    session run = start_or_skip(*state);
    tn_node total = f32_parameter(&run, "total", TN_SHAPE(1, 1), NULL);
    tn_node x = f32_input(&run, "x", TN_SHAPE(1, 1));
    tn_assign(total, tn_add(total, tn_matmul(x, x)));
    compile(&run, 0);
    tn_slot *slots[2];
    for (int i = 0; i < 2; i++)
        assert_ok(tn_slot_new(run.plan, "x", &slots[i]));
    for (int i = 1; i <= 10; i++) {
        void *data;
        assert_ok(tn_slot_acquire(slots[i % 2], &data));
        *(float *)data = (float)i;
        assert_ok(tn_slot_submit(slots[i % 2]));
        assert_ok(i == 5 ? tn_plan_profile(run.plan) : tn_plan_run(run.plan));
    }
    float sum;
    assert_ok(tn_parameters_read(run.set, "total", &sum, sizeof sum));
    assert_true(sum == 385);
    tn_slot_free(slots[0]);
    tn_slot_free(slots[1]);
    finish(&run);
}

static void sources_and_empty_tensors_can_be_outputs(void **state)
{
    session run = start_or_skip(*state);
    tn_node x = f32_input(&run, "x", TN_SHAPE(2)), none = f32_input(&run, "none", TN_SHAPE(0));
    f32_input(&run, "unused", TN_SHAPE(2));
    tn_output(x, "same");
    tn_output(tn_exp(none), "empty");
    tn_output(tn_fill(run.graph, TN_F32, TN_SHAPE(2), 3), "filled");
    tn_output(tn_slice(tn_concat((tn_node[]){x, none, x}, 3, 0), 0, 1, 2, 1), "middle");
    compile(&run, 0);
    set_pair(run.plan, "x", 1, 2);
    set_pair(run.plan, "unused", 0, 0);
    assert_fails(tn_plan_run(run.plan), TN_BAD_ARGUMENT, "input \"none\" has not been set");
    assert_fails(tn_plan_get(run.plan, "empty", NULL, 0), TN_BAD_ARGUMENT, "before a run");
    assert_fails(tn_plan_set(run.plan, "X", NULL, 0), TN_NOT_FOUND, "it has \"x\", \"none\"");
    assert_fails(tn_plan_set(run.plan, "x", "", 1), TN_BAD_ARGUMENT, "f32[2]: 8 bytes, not 1");
    assert_ok(tn_plan_set(run.plan, "none", NULL, 0));
    assert_ok(tn_plan_run(run.plan));
    set_pair(run.plan, "x", 5, 6);
    assert_output(run.plan, "same", 1, 2);
    assert_output(run.plan, "filled", 3, 3);
    assert_output(run.plan, "middle", 2, 1);
    assert_ok(tn_plan_get(run.plan, "empty", NULL, 0));
    finish(&run);
}

int main(void)
{
    char *lists[] = {"cpu",           "sample:ops=matmul",
                     "faulty:late=1", "faulty:only=matmul:late=1",
                     "vulkan",        "opencl"};
    int failures = 0;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(an_update_is_seen_on_every_device, lists[i]),
            cmocka_unit_test_prestate(gradients_do_not_add_up_over_runs, lists[i]),
            cmocka_unit_test_prestate(parameters_may_swap_and_transpose_themselves, lists[i]),
            cmocka_unit_test_prestate(a_fused_update_waits_for_the_old_value_to_be_read, lists[i]),
            cmocka_unit_test_prestate(folded_and_packed_weights_follow_the_set, lists[i]),
            cmocka_unit_test_prestate(a_bad_index_is_reported_once, lists[i]),
            cmocka_unit_test_prestate(slots_feed_runs_that_are_still_queued, lists[i]),
            cmocka_unit_test_prestate(sources_and_empty_tensors_can_be_outputs, lists[i]),
        };
        print_message("on %s\n", lists[i]);
        failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failures != 0;
}
