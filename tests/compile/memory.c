/* How little memory plans take, and that their results stay the same. */
#include "compile/session.h"

enum { SIDE = 256, MATRIX = SIDE * SIDE * 4 /* bytes */ };

/* What a plan on `reference` takes, which needs no scratch, in whole matrices. */
static uint64_t matrices_taken(builder *build, uint32_t flags)
{
    session run = start("reference");
    build(&run);
    compile(&run, flags);
    uint64_t bytes = info_of(run.plan).memory;
    finish(&run);
    return bytes / MATRIX;
}

static tn_node matrix_input(session *run)
{
    return f32_input(run, "x", TN_SHAPE(SIDE, SIDE));
}

static void build_chain(session *run)
{
    tn_output(tn_sin(tn_exp(tn_negate(matrix_input(run)))), "y");
}

static void build_gated(session *run)
{
    tn_node x = f32_input(run, "x", TN_SHAPE(SIDE, 2));
    tn_output(tn_multiply(tn_linear(x, "a", SIDE), tn_linear(x, "b", SIDE)), "y");
}

static void a_result_overwrites_what_its_step_reads_last(void **state)
{
    (void)state;
    assert_int_equal(matrices_taken(build_chain, TN_PLAN_NO_FUSION), 2);
    assert_int_equal(matrices_taken(build_chain, TN_PLAN_NO_FUSION | TN_PLAN_NO_REUSE), 4);
    assert_int_equal(matrices_taken(build_gated, 0), 1);
    assert_int_equal(fused_info(build_gated).kernels, 2);
}

/* Each of a, b and c is read like the result of a map, and none may be overwritten by it. */
static void build_still_needed(session *run)
{
    tn_node x = f32_input(run, "x", TN_SHAPE(8, 8));
    tn_node a = tn_softmax(x, 1), b = tn_softmax(a, 1), c = tn_softmax(b, 1);
    tn_output(tn_add(a, tn_transpose(a, 0, 1)), "turned");
    tn_output(b, "kept");
    tn_output(tn_exp(b), "of kept");
    tn_output(tn_matmul(tn_exp(c), c), "read later");
    /* This output lies in its first value, which lies in the result of the softmax. */
    tn_node rows = tn_fill(run->graph, TN_I32, TN_SHAPE(8), 3);
    tn_output(tn_scatter_add(tn_softmax(c, 1), rows, x, 0), "added to");
}

/* The first of two sessions, compiled with `flags`, gives what the second does without fusion or
 * reuse. */
static void assert_same_as_plain(builder *build, session runs[2], uint32_t flags)
{
    for (int i = 0; i < 2; i++) {
        build(&runs[i]);
        compile(&runs[i], i ? TN_PLAN_NO_FUSION | TN_PLAN_NO_REUSE : flags);
        set_inputs(runs[i].plan, 3);
        assert_ok(tn_plan_run(runs[i].plan));
        assert_ok(tn_plan_run(runs[i].plan));
    }
    assert_same_outputs(runs[0].plan, runs[1].plan);
    finish(&runs[0]);
    finish(&runs[1]);
}

static void nothing_is_overwritten_that_is_still_needed(void **state)
{
    session runs[] = {start_or_skip(*state), start("reference")};
    assert_same_as_plain(build_still_needed, runs, TN_PLAN_NO_FUSION);
}

/* Tensors of 1, 2, 1, 3 and 1 matrices, each needed beside the next. In that order a sweep leaves
 * no hole that the 3 fits. */
static void build_uneven_layers(session *run)
{
    static const char *const names[] = {"a", "b", "c", "d", "e"};
    static const int64_t widths[] = {1, 2, 1, 3, 1};
    tn_node y = f32_input(run, "x", TN_SHAPE(SIDE, 1));
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        y = tn_linear(y, names[i], widths[i] * SIDE);
    tn_output(y, "y");
}

static void tensors_are_packed_without_holes(void **state)
{
    (void)state;
    assert_int_equal(matrices_taken(build_uneven_layers, 0), 4);
}

static void build_normalised_block(session *run)
{
    tn_graph_set_training(run->graph, true);
    tn_window_options point = tn_square_window(1, 1, 0), shrink = tn_square_window(4, 4, 0);
    tn_node y = tn_convolution(f32_input(run, "x", TN_SHAPE(16, 2, 16, 16)), "c", 16, &point, 0);

    y = tn_pool(tn_relu(tn_batch_norm(y, "n", 1e-5, 0.1)), TN_METHOD_MAX, &shrink);
    tn_output(tn_parameter(run->graph, "c.weight"), "filters");
    tn_output(tn_parameter(run->graph, "n.bias"), "shift");
    tn_output(tn_parameter(run->graph, "n.running_var"), "variance");
    train_classifier(run, tn_linear(tn_reshape(y, TN_SHAPE(16, -1)), "l", 10), tn_sgd(0.1));
}

/* Only the convolution's result and one gradient are held at full size. */
static void a_batch_norm_is_recomputed_by_the_pool_after_it(void **state)
{
    (void)state;
    assert_int_equal(matrices_taken(build_normalised_block, 0), 2);
    fused_info(build_normalised_block);
}

static void a_sparse_update_copies_no_table(void **state)
{
    (void)state;
    session run = start("cpu");
    tn_node rows =
        tn_embedding(tn_input(run.graph, "i", TN_I32, TN_SHAPE(4)), "e", TN_F32, 99999, 8);
    tn_optimizer sparse = tn_optimizer_defaults(TN_SPARSE_SGD, 0.1);
    tn_minimize(tn_sum(tn_square(rows)), &sparse);
    compile(&run, 0);
    assert_true(info_of(run.plan).memory < 99999 * sizeof(float));
    finish(&run);
}

enum { BLOCKS = 4, WIDE = 32 * SIDE, NARROW = 4 };

static void build_feed_forward(session *run)
{
    tn_node y = f32_input(run, "x", TN_SHAPE(SIDE, NARROW));
    for (int i = 0; i < BLOCKS; i++) {
        tn_graph_push_scope(run->graph, "%d", i);
        y = tn_add(y, tn_linear(tn_gelu_tanh(tn_linear(y, "up", WIDE)), "down", NARROW));
        tn_graph_pop_scope(run->graph);
    }
    tn_output(tn_parameter(run->graph, "0.up.weight"), "up");
    tn_output(tn_parameter(run->graph, "1.down.weight"), "down");
    train_classifier(run, tn_linear(y, "l", 10), tn_sgd(0.1));
}

/* Each block keeps one wide tensor, and one more is in use. */
static void only_the_operand_of_an_activation_is_kept(void **state)
{
    (void)state;
    assert_int_equal(matrices_taken(build_feed_forward, 0), (BLOCKS + 1) * WIDE / SIDE);
    assert_same_as_plain(build_feed_forward, (session[]){start("cpu"), start("cpu")}, 0);
}

static void build_norms(session *run)
{
    tn_node y = matrix_input(run);
    for (int i = 0; i < BLOCKS; i++)
        y = tn_layer_norm(y, (const char[]){(char)('a' + i), 0}, 1e-5);
    tn_output(tn_parameter(run->graph, "b.weight"), "scale");
    train_classifier(run, y, tn_sgd(0.1));
}

/* The input, the operands of the other norms, and two gradients. */
static void normalised_values_are_not_kept(void **state)
{
    (void)state;
    assert_true(matrices_taken(build_norms, 0) <= BLOCKS + 2);
    fused_info(build_norms);
}

/* Each spread needs only the input, but is read one product later than the one before. */
static void build_late_operands(session *run)
{
    tn_node x = f32_input(run, "x", TN_SHAPE(SIDE, 1)), y = x;
    for (int i = 0; i < BLOCKS; i++) {
        tn_node row = tn_softmax(tn_transpose(tn_multiply(x, tn_scalar(x, i + 2)), 0, 1), 1);
        y = tn_matmul(tn_matmul(x, row), y);
    }
    tn_output(y, "y");
}

static void a_result_is_not_computed_long_before_it_is_read(void **state)
{
    (void)state;
    assert_int_equal(matrices_taken(build_late_operands, 0), 1);
    fused_info(build_late_operands);
}

enum { ROWS = 4, CLASSES = MATRIX / ROWS / 2 + 1 };

/* The logits take one matrix in 16 bits. */
static session run_language_head(const char *devices)
{
    session run = start_or_skip(devices);
    tn_node x = f32_input(&run, "x", TN_SHAPE(ROWS, 1)), gradient;
    tn_node classes = tn_sin(tn_range(run.graph, TN_F32, CLASSES, 0, 1));
    tn_node logits = tn_cast(tn_multiply(x, classes), TN_F16);
    tn_node labels = tn_constant(run.graph, TN_I32, TN_SHAPE(ROWS),
                                 (const int32_t[]){0, CLASSES - 1, -100, CLASSES / 2});
    tn_node loss = tn_softmax_crossentropy_with(logits, labels, -100, 0.1, TN_LOSS_MEAN);
    tn_gradients(loss, &logits, 1, &gradient);
    tn_output(loss, "loss");
    tn_output(tn_cast(tn_reduce(gradient, TN_METHOD_MIN, TN_SHAPE(1), false), TN_F32), "least");
    compile(&run, 0);
    set_inputs(run.plan, 1);
    assert_ok(tn_plan_run(run.plan));
    return run;
}

static void a_gradient_overwrites_its_logits_in_one_pass(void **state)
{
    session run = run_language_head(*state);
    session apart = run_language_head("faulty:hide=overwrites_logits");
    session in_parts = run_language_head("faulty:hide=label_smoothing");
    const char *device = tn_device_id(tn_context_device(run.context, 0));
    assert_int_equal(count_steps(run.plan, "softmax_crossentropy", device, ""), 1);
    assert_int_equal(count_steps(in_parts.plan, "softmax_crossentropy", "faulty:0", ""), 0);
    assert_same_outputs(run.plan, in_parts.plan);
    assert_same_outputs(apart.plan, in_parts.plan);
    if (strcmp(*state, "cpu") != 0) /* whose scratch holds a row for each thread */
        assert_true(info_of(run.plan).memory + MATRIX / 2 < info_of(apart.plan).memory);
    finish(&run);
    finish(&apart);
    finish(&in_parts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_result_overwrites_what_its_step_reads_last),
        cmocka_unit_test_prestate(nothing_is_overwritten_that_is_still_needed, "cpu"),
        cmocka_unit_test_prestate(nothing_is_overwritten_that_is_still_needed, "faulty:late=1"),
        cmocka_unit_test(tensors_are_packed_without_holes),
        cmocka_unit_test(a_batch_norm_is_recomputed_by_the_pool_after_it),
        cmocka_unit_test(a_sparse_update_copies_no_table),
        cmocka_unit_test(only_the_operand_of_an_activation_is_kept),
        cmocka_unit_test(normalised_values_are_not_kept),
        cmocka_unit_test(a_result_is_not_computed_long_before_it_is_read),
        cmocka_unit_test_prestate(a_gradient_overwrites_its_logits_in_one_pass, "cpu"),
        cmocka_unit_test_prestate(a_gradient_overwrites_its_logits_in_one_pass, "reference"),
        cmocka_unit_test_prestate(a_gradient_overwrites_its_logits_in_one_pass, "vulkan"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
