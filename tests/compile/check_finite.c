/* TN_PLAN_CHECK_FINITE: which node it names, what it lets pass, and that a stop changes nothing. */
#include "compile/session.h"

static void set_pair(tn_plan *plan, const char *name, float first, float second)
{
    assert_ok(tn_plan_set(plan, name, (float[]){first, second}, 2 * sizeof(float)));
}

#define assert_stops(run, first, second, text)                                                     \
    do {                                                                                           \
        set_pair((run).plan, "x", first, second);                                                  \
        assert_fails(tn_plan_run((run).plan), TN_BAD_ARGUMENT, text);                              \
    } while (0)

#define assert_passes(run, first, second)                                                          \
    do {                                                                                           \
        set_pair((run).plan, "x", first, second);                                                  \
        assert_ok(tn_plan_run((run).plan));                                                        \
        assert_ok(tn_plan_wait((run).plan));                                                       \
    } while (0)

static void minimize(tn_node loss)
{
    tn_optimizer adam = tn_adam(0.01);
    adam.max_gradient_norm = 1;
    tn_output(loss, "loss");
    tn_minimize(loss, &adam);
}

/* The bytes of all the set's tensors, one after another. */
typedef struct snapshot {
    char bytes[256];
} snapshot;

static snapshot take_snapshot(tn_parameters *set)
{
    snapshot all = {0};
    tn_parameter_info info = {.size = sizeof info};
    for (size_t i = 0, at = 0; tn_parameters_at(set, i, &info) == TN_OK; i++, at += info.bytes) {
        assert_true(at + info.bytes <= sizeof all.bytes);
        assert_ok(tn_parameters_read(set, info.name, all.bytes + at, info.bytes));
    }
    return all;
}

static void the_first_fault_is_named_and_changes_nothing(void **state)
{
    session run = start_or_skip(*state);
    tn_node x = f32_input(&run, "x", TN_SHAPE(2));
    tn_graph_push_scope(run.graph, "h.0");
    tn_node gain = tn_weight(run.graph, "gain", TN_F32, TN_SHAPE(2), TN_UNIFORM, 1, 0);
    tn_node root = tn_sqrt(tn_multiply(x, gain));
    tn_graph_pop_scope(run.graph);
    tn_graph_push_scope(run.graph, "h.1");
    minimize(tn_sum(tn_tanh(tn_exp(root))));
    compile(&run, TN_PLAN_CHECK_FINITE);

    snapshot first = take_snapshot(run.set);
    assert_passes(run, 1, 0.25F);
    snapshot trained = take_snapshot(run.set);
    assert_memory_not_equal(&first, &trained, sizeof first);
    assert_stops(run, 1, -1, "sqrt \"h.0\", f32[2], gives NaN");
    assert_stops(run, 1e6F, 1, "exp \"h.1\", f32[2], gives infinity");
    assert_stops(run, 0, 1, "sqrt gradient \"h.0\", f32[2], gives infinity");
    assert_stops(run, 1, NAN, "input \"x\", f32[2], holds NaN");
    assert_stops(run, -INFINITY, 1, "input \"x\", f32[2], holds -infinity");
    snapshot stopped = take_snapshot(run.set);
    assert_memory_equal(&trained, &stopped, sizeof trained);

    assert_passes(run, 1, 2);
    assert_ok(tn_parameters_write(run.set, "h.0.gain", (float[]){1, INFINITY}, 2 * sizeof(float)));
    assert_stops(run, 1, 2, "parameter \"h.0.gain\", f32[2], holds infinity");
    finish(&run);
}

static void an_overflow_of_16_bits_is_seen_through_fusion(void **state)
{
    session run = start_or_skip(*state);
    tn_node x = tn_cast(f32_input(&run, "x", TN_SHAPE(2)), TN_F16);
    tn_output(tn_tanh(tn_add(x, x)), "y");
    compile(&run, TN_PLAN_CHECK_FINITE);
    assert_passes(run, 32752, -32752);
    assert_stops(run, 1, -32768, "add, f16[2], gives -infinity");
    finish(&run);
}

static void masks_pass_until_they_do_harm(void **state)
{
    session run = start_or_skip(*state);
    tn_node mask = tn_reshape(f32_input(&run, "x", TN_SHAPE(2)), TN_SHAPE(1, 2));
    tn_node scores = tn_weight(run.graph, "scores", TN_F32, TN_SHAPE(2, 2), TN_NORMAL, 0, 1);
    tn_node causal = tn_constant(run.graph, TN_F32, TN_SHAPE(2, 2), (float[]){0, -INFINITY, 0, 0});
    tn_node masked = tn_add(tn_multiply(scores, tn_scalar(scores, 0.5)), mask);
    tn_node hidden = tn_where(tn_less(causal, scores), scores, tn_scalar(scores, -INFINITY));
    tn_output(tn_log_softmax(tn_add(scores, causal), 1), "logarithms");
    tn_node weights = tn_add(tn_softmax(masked, 1), tn_softmax(hidden, 0));
    tn_node labels = tn_constant(run.graph, TN_I32, TN_SHAPE(2), (int32_t[]){0, 0});
    assert_ok(tn_parameters_write(run.set, "scores", (float[]){1, 2, 3, -4}, 4 * sizeof(float)));
    minimize(tn_add(tn_sum(tn_square(weights)), tn_sum(tn_softmax_crossentropy(masked, labels))));
    compile(&run, TN_PLAN_CHECK_FINITE);
    assert_passes(run, 0, -INFINITY);
    assert_stops(run, -INFINITY, -INFINITY, "softmax, f32[2, 2], gives NaN from an operand that");
    assert_stops(run, -INFINITY, 0, "softmax_crossentropy, f32[2], gives infinity");
    assert_stops(run, INFINITY, 0, "input \"x\", f32[2], holds infinity");
    finish(&run);
}

static void attention_may_hide_every_key(void **state)
{
    session run = start_or_skip(*state);
    tn_node q = tn_weight(run.graph, "q", TN_F32, TN_SHAPE(1, 1, 2, 4), TN_NORMAL, 0, 1);
    minimize(tn_sum(tn_attention(q, q, q, f32_input(&run, "x", TN_SHAPE(2)), NULL)));
    compile(&run, TN_PLAN_CHECK_FINITE);
    assert_passes(run, -INFINITY, -INFINITY);
    assert_stops(run, 0, NAN, "input \"x\"");
    finish(&run);
}

static void what_an_op_discards_is_no_fault(void **state)
{
    session run = start_or_skip(*state);
    tn_node x = f32_input(&run, "x", TN_SHAPE(2)), size = tn_abs(x), slope;
    tn_recompute_begin(run.graph);
    tn_node terms[] = {tn_softplus(x),
                       tn_silu(x),
                       tn_gelu(x),
                       tn_elu(x, 1),
                       tn_pow(tn_tanh(size), tn_add(size, tn_scalar(x, 1))),
                       tn_clamp(x, -INFINITY, 1),
                       tn_log_sum_exp(x, TN_SHAPE(0), true)};
    tn_recompute_end(run.graph);
    tn_gradients(tn_add_n(terms, COUNT_OF(terms)), &x, 1, &slope);
    tn_output(tn_add(slope, tn_add_n(terms, COUNT_OF(terms))), "y");
    compile(&run, TN_PLAN_CHECK_FINITE);
    assert_passes(run, 0, 1000);
    assert_passes(run, -1000, 0);
    finish(&run);
}

static void a_loss_scale_may_overflow(void **state)
{
    for (int64_t accumulate = 1; accumulate <= 2; accumulate++) {
        session run = start_or_skip(*state);
        tn_graph_set_autocast(run.graph, TN_F16);
        tn_optimizer sgd = tn_sgd(1e-6);
        sgd.accumulate = accumulate;
        tn_node loss = tn_sum(tn_linear(f32_input(&run, "x", TN_SHAPE(1, 2)), "fc", 2));
        tn_output(loss, "loss");
        tn_minimize(loss, &sgd);
        compile(&run, TN_PLAN_CHECK_FINITE);
        for (int i = 0; i < 4; i++)
            assert_passes(run, 100, 200);
        tn_optimizer_state seen = {.size = sizeof seen};
        assert_ok(tn_parameters_get_optimizer_state(run.set, NULL, &seen));
        assert_true(seen.skipped_steps > 0);
        assert_stops(run, 1e5F, 0, "\"fc\", f16[1, 2], gives infinity");
        assert_ok(
            tn_parameters_write(run.set, "fc.weight", (float[4]){INFINITY}, 4 * sizeof(float)));
        assert_stops(run, 1, 1, "fc.weight");
        finish(&run);
    }
}

int main(void)
{
    char *lists[] = {"cpu", "faulty:only=map:late=1", "vulkan"};
    int failures = 0;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(the_first_fault_is_named_and_changes_nothing, lists[i]),
            cmocka_unit_test_prestate(an_overflow_of_16_bits_is_seen_through_fusion, lists[i]),
            cmocka_unit_test_prestate(masks_pass_until_they_do_harm, lists[i]),
            cmocka_unit_test_prestate(attention_may_hide_every_key, lists[i]),
            cmocka_unit_test_prestate(a_loss_scale_may_overflow, lists[i]),
            cmocka_unit_test_prestate(what_an_op_discards_is_no_fault, lists[i]),
        };
        print_message("on %s\n", lists[i]);
        failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failures != 0;
}
