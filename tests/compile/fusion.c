/* How few kernels plans take, and that their results stay the same. */
#include "compile/session.h"

static void build_sgd(session *run)
{
    train_classifier(run, mlp(run, 4), tn_sgd(0.01));
}

static void build_adam(session *run)
{
    train_classifier(run, mlp(run, 4), tn_adam(1e-5));
}

/* Eight products, three bias sums, the loss and its mean; Adam adds its step counter. */
static void a_training_step_has_no_elementwise_kernel(void **state)
{
    (void)state;
    assert_int_equal(fused_info(build_sgd).kernels, 13);
    tn_plan_info adam = fused_info(build_adam);
    assert_int_equal(adam.kernels, 14);
    assert_true(adam.memory < 512 * 256 * sizeof(float)); /* no weight's gradient is stored */
}

static void build_swiglu(session *run)
{
    tn_output(tn_swiglu_feed_forward(f32_input(run, "x", TN_SHAPE(2, 3, 16)), "f", 24), "y");
}

static void build_residual_block(session *run)
{
    tn_window_options window = tn_square_window(3, 1, 1);
    tn_node x = f32_input(run, "x", TN_SHAPE(2, 4, 5, 5));
    tn_node y = tn_batch_norm(tn_convolution(x, "c", 4, &window, 0), "n", 1e-5, 0.1);
    tn_output(tn_reshape(tn_relu(tn_add(y, x)), TN_SHAPE(2, -1)), "y");
}

static void build_concat(session *run)
{
    tn_node x = f32_input(run, "x", TN_SHAPE(3, 8));
    tn_node parts[] = {tn_tanh(tn_linear(x, "a", 5)), tn_linear(x, "b", 1)};
    tn_output(tn_concat(parts, 2, 1), "y");
}

static void build_squared_error(session *run)
{
    tn_node a = f32_input(run, "a", TN_SHAPE(6, 7)), b = f32_input(run, "b", TN_SHAPE(7, 6));
    tn_output(tn_sqrt(tn_mean(tn_squared_difference(a, tn_transpose(b, 0, 1)))), "y");
}

static void build_equal_nodes(session *run)
{
    tn_node x = f32_input(run, "x", TN_SHAPE(4, 4));
    tn_matmul(tn_exp(x), x);
    tn_output(tn_multiply(tn_matmul(x, x), tn_matmul(x, x)), "y");
}

static void maps_join_the_ops_around_them(void **state)
{
    (void)state;
    assert_int_equal(fused_info(build_swiglu).kernels, 3);
    assert_int_equal(fused_info(build_residual_block).kernels, 1);
    assert_int_equal(fused_info(build_concat).kernels, 2);
    assert_int_equal(fused_info(build_squared_error).kernels, 1);
    assert_int_equal(fused_info(build_equal_nodes).kernels, 1);
}

static void casts_round_and_small_integers_wrap_when_fused(void **state)
{
    (void)state;
    session run = start("cpu");
    tn_node x = f32_input(&run, "x", TN_SHAPE(1));
    tn_node byte = tn_cast(x, TN_U8), half = tn_cast(tn_add(x, tn_scalar(x, 0.01)), TN_F16);
    tn_node values[] = {tn_cast(tn_add(byte, byte), TN_F32), tn_cast(half, TN_F32)};
    tn_output(tn_concat(values, 2, 0), "y");
    compile(&run, 0);
    assert_int_equal(info_of(run.plan).kernels, 1);
    assert_ok(tn_plan_set(run.plan, "x", &(float){200}, sizeof(float)));
    assert_ok(tn_plan_run(run.plan));
    assert_output(run.plan, "y", 144, 200);
    finish(&run);
}

enum { LONG_CHAIN = 100000 };

static void a_long_chain_needs_no_stack_and_reuses_memory(void **state)
{
    (void)state;
    for (uint32_t flags = 0; flags <= TN_PLAN_NO_FUSION; flags++) {
        session run = start("cpu");
        tn_node x = f32_input(&run, "x", TN_SHAPE(1)), sum = x;
        for (int i = 1; i < LONG_CHAIN; i++)
            sum = tn_add(sum, x);
        tn_output(sum, "sum");
        compile(&run, flags);
        assert_ok(tn_plan_set(run.plan, "x", &(float){1}, sizeof(float)));
        assert_ok(tn_plan_run(run.plan));
        assert_output(run.plan, "sum", LONG_CHAIN);
        assert_true(info_of(run.plan).memory < LONG_CHAIN);
        assert_true(flags || info_of(run.plan).kernels < LONG_CHAIN / 100);
        finish(&run);
    }
}

/* Rounding a product and a sum together would leave the product's rounding error. */
static void cpu_rounds_a_fused_product_before_adding_it(void **state)
{
    (void)state;
    enum { COUNT = 300 };
    float x[COUNT], y[COUNT];
    for (int i = 0; i < COUNT; i++)
        x[i] = (float)(i + 1) / 7;
    session run = start("cpu");
    tn_node a = f32_input(&run, "a", TN_SHAPE(COUNT)), b = f32_input(&run, "b", TN_SHAPE(COUNT));
    tn_node lost = tn_multiply(a, tn_scalar(a, -0.3));
    tn_output(tn_add(lost, tn_multiply(b, tn_scalar(b, 0.3))), "y");
    compile(&run, 0);
    assert_int_equal(info_of(run.plan).steps, 1);
    assert_ok(tn_plan_set(run.plan, "a", x, sizeof x));
    assert_ok(tn_plan_set(run.plan, "b", x, sizeof x));
    assert_ok(tn_plan_run(run.plan));
    assert_ok(tn_plan_get(run.plan, "y", y, sizeof y));
    for (int i = 0; i < COUNT; i++)
        assert_true(y[i] == 0);
    finish(&run);
}

/* One head, whose queries, keys and values are slices of one tensor. */
static void build_joined_attention(session *run)
{
    tn_node joined = f32_input(run, "x", TN_SHAPE(6, 3 * 8)), parts[3], gradient;
    tn_split(joined, 1, NULL, 3, parts);
    tn_node y = tn_attention(parts[0], parts[1], parts[2], NULL, NULL);
    tn_gradients(tn_multiply(y, f32_input(run, "dy", TN_SHAPE(6, 8))), &joined, 1, &gradient);
    tn_output(gradient, "gradient");
}

/* Attention, the sum of dy * y, and attention's gradient. */
static void every_output_of_an_op_can_be_a_slice(void **state)
{
    (void)state;
    assert_int_equal(fused_info(build_joined_attention).kernels, 3);
}

static void build_tied_table(session *run)
{
    tn_node rows =
        tn_embedding(tn_input(run->graph, "i", TN_I32, TN_SHAPE(12)), "e", TN_F32, 10, 8);
    tn_node table = tn_parameter(run->graph, "e.weight"), gradient;
    tn_gradients(tn_square(tn_matmul(rows, tn_transpose(table, 0, 1))), &table, 1, &gradient);
    tn_output(gradient, "gradient");
}

/* The gather, three products and the scatter: nothing is zeroed or summed apart. */
static void rows_are_added_straight_into_a_dense_gradient(void **state)
{
    (void)state;
    assert_int_equal(fused_info(build_tied_table).kernels, 5);
}

/* Both inputs of the norm's gradient are widened in a prologue, and a map follows each output. */
static void build_crowded_norm(session *run)
{
    tn_node narrow = tn_linear(f32_input(run, "x", TN_SHAPE(6, 8)), "before", 8);
    tn_node wide[] = {tn_cast(narrow, TN_F64),
                      tn_cast(f32_input(run, "scale", TN_SHAPE(8)), TN_F64),
                      tn_cast(f32_input(run, "shift", TN_SHAPE(8)), TN_F64)};
    tn_node y =
        tn_normalize(wide[0], wide[1], wide[2], TN_METHOD_STANDARD, TN_SHAPE(0), 1e-5, NULL);
    tn_node gradients[3];
    tn_gradients(tn_square(tn_linear(tn_cast(y, TN_F32), "after", 4)), wide, 3, gradients);
    const char *names[] = {"dx", "dscale", "dshift"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        tn_output(tn_cast(gradients[i], TN_F32), names[i]);
}

static void maps_that_an_op_has_no_room_for_stay_apart(void **state)
{
    (void)state;
    assert_int_equal(fused_info(build_crowded_norm).kernels, 6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_output_of_an_op_can_be_a_slice),
        cmocka_unit_test(rows_are_added_straight_into_a_dense_gradient),
        cmocka_unit_test(cpu_rounds_a_fused_product_before_adding_it),
        cmocka_unit_test(a_training_step_has_no_elementwise_kernel),
        cmocka_unit_test(maps_join_the_ops_around_them),
        cmocka_unit_test(maps_that_an_op_has_no_room_for_stay_apart),
        cmocka_unit_test(casts_round_and_small_integers_wrap_when_fused),
        cmocka_unit_test(a_long_chain_needs_no_stack_and_reuses_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
