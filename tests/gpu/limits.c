/* Work at and past the limits of a device is right, or is refused and done by the next device. */
#include "support.h"

#include <math.h>
#include <stdio.h>

static void more_groups_than_one_axis_holds(void **state)
{
    enum { COUNT = 65535 * 256 * 4 + 1 };
    rig test = rig_open(*state, ":group_count=65535");
    tn_node byte = rig_tensor(&test, "byte", TN_U8, TN_SCALAR, &(uint8_t){7});
    rig_compile(&test, tn_broadcast(tn_add(byte, byte), TN_SHAPE(COUNT)));
    uint8_t *y = rig_run(&test);
    assert_int_equal(y[0], 14);
    assert_int_equal(memcmp(y, y + 1, COUNT - 1), 0);
    free(y);
    rig_close(&test);
}

/* The staging slots grow on the way, with earlier batches still in them. */
static void large_batches_arrive_in_order(void **state)
{
    enum { COUNT = 10000001, BATCHES = 7 };
    rig test = rig_open(*state, "");
    tn_device *device = tn_context_device(test.context, 0);
    tn_tensor *input, *kept[BATCHES];
    uint8_t *batch = malloc(COUNT);
    assert_ok(tn_tensor_new(device, TN_U8, TN_SHAPE(COUNT), &input));
    for (int i = 0; i < BATCHES; i++) {
        memset(batch, i + 1, COUNT);
        assert_ok(tn_tensor_write(input, 0, batch, COUNT));
        assert_ok(tn_tensor_new(device, TN_U8, TN_SHAPE(COUNT), &kept[i]));
        assert_ok(tn_tensor_copy(kept[i], input));
    }
    for (int i = 0; i < BATCHES; i++) {
        assert_ok(tn_tensor_read(kept[i], 0, batch, COUNT));
        assert_int_equal(batch[0], i + 1);
        assert_int_equal(memcmp(batch, batch + 1, COUNT - 1), 0);
        tn_tensor_free(kept[i]);
    }
    tn_tensor_free(input);
    free(batch);
    rig_close(&test);
}

static void a_product_with_a_batch_of_70000(void **state)
{
    enum { BATCH = 70000 };
    rig test = rig_open(*state, ":group_count=65535");
    tn_node a = rig_pattern(&test, "a", TN_SHAPE(BATCH, 1, 2));
    rig_compile(&test, tn_matmul(a, rig_pattern(&test, "b", TN_SHAPE(BATCH, 2, 1))));
    float *y = rig_run(&test);
    for (int64_t i = 0; i < BATCH; i++)
        assert_true(y[i] ==
                    pattern(2 * i) * pattern(2 * i) + pattern(2 * i + 1) * pattern(2 * i + 1));
    free(y);
    rig_close(&test);
}

static void a_tensor_larger_than_a_storage_binding(void **state)
{
    enum { COUNT = (1 << 25) + 1 };
    rig test = rig_open(*state, "");
    rig_compile(&test, tn_relu(rig_pattern(&test, "x", TN_SHAPE(COUNT))));
    float *y = rig_run(&test);
    int64_t wrong = 0;
    for (int64_t i = 0; i < COUNT; i++)
        wrong += y[i] != (pattern(i) > 0 ? pattern(i) : 0);
    assert_int_equal(wrong, 0);
    free(y);
    rig_close(&test);
}

/* Small groups make a line of this length take many passes. Most of its values tie. */
static void long_lines_are_sorted_stably_and_scanned(void **state)
{
    enum { COUNT = 2500, FEW = 50, HALF = COUNT / 2 };
    rig test = rig_open(*state, ":group_size=32");
    tn_node x = rig_pattern(&test, "x", TN_SHAPE(COUNT)), parts[3];
    tn_top_k(x, HALF, 0, true, &parts[0]);
    tn_top_k(x, FEW, 0, true, &parts[1]);
    parts[2] = tn_cast(tn_cumulative_sum(x, 0), TN_I32);
    rig_compile(&test, tn_concat(parts, 3, 0));
    int32_t *y = rig_run(&test), rank = 0, sum = 0;
    for (int value = 4; rank < HALF; value--)
        for (int32_t i = 0; i < COUNT && rank < HALF; i++)
            if (pattern(i) == (float)value)
                assert_int_equal(y[rank++], i);
    assert_memory_equal(y + HALF, y, FEW * sizeof *y);
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(y[HALF + FEW + i], sum += (int32_t)pattern(i));
    free(y);
    rig_close(&test);
}

static void more_operands_than_push_constants_hold(void **state)
{
    enum { TERMS = 24, COUNT = 5 };
    rig test = rig_open(*state, "");
    tn_node terms[TERMS];
    for (int i = 0; i < TERMS; i++) {
        char name[16];
        int32_t bits[COUNT] = {1 << i, 0, 2 << i, 0, -(1 << i)};
        snprintf(name, sizeof name, "term%d", i);
        terms[i] = rig_tensor(&test, name, TN_I32, TN_SHAPE(COUNT), bits);
    }
    rig_compile(&test, tn_add_n(terms, TERMS));
    int32_t *y = rig_run(&test), all = (1 << TERMS) - 1;
    assert_memory_equal(y, ((int32_t[]){all, 0, 2 * all, 0, -all}), COUNT * sizeof *y);
    free(y);
    rig_close(&test);
}

/* With groups of one thread, no single loop may take the whole length. */
static void long_sums_and_products_lose_no_term(void **state)
{
    enum { LENGTH = 600000 };
    static const char *const options[] = {"", ":group_size=1"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        rig test = rig_open(*state, options[i]);
        tn_node x = rig_pattern(&test, "x", TN_SHAPE(LENGTH));
        tn_node position = tn_reduce(tn_add(x, tn_range(test.graph, TN_F32, LENGTH, 0, 8)),
                                     TN_METHOD_ARGMAX, TN_SHAPE(0), false);
        tn_node all[] = {tn_sum(x), tn_cast(position, TN_F32),
                         i ? tn_sum(tn_square(x)) : tn_matmul(x, x)};
        rig_compile(&test, tn_stack(all, COUNT_OF(all), 0));
        float *y = rig_run(&test), expected[] = {0, LENGTH - 1, 0};
        for (int64_t j = 0; j < LENGTH; j++) {
            expected[0] += pattern(j);
            expected[2] += pattern(j) * pattern(j);
        }
        assert_memory_equal(y, expected, sizeof expected);
        free(y);
        rig_close(&test);
    }
}

/* Any rounding in the mean would be divided by almost nothing. */
static void equal_values_normalise_to_zero(void **state)
{
    enum { COUNT = 100003 };
    rig test = rig_open(*state, ":compute_units=128");
    tn_node x = rig_tensor(&test, "x", TN_F32, TN_SCALAR, &(float){40000.7f});
    rig_compile(&test, tn_normalize(tn_broadcast(x, TN_SHAPE(COUNT)), NULL, NULL,
                                    TN_METHOD_STANDARD, TN_SHAPE(0), 1e-5, NULL));
    float *y = rig_run(&test);
    for (int i = 0; i < COUNT; i++)
        assert_true(y[i] == 0);
    free(y);
    rig_close(&test);
}

static void too_many_elements_are_refused(void **state)
{
    tn_context *context = open_or_skip(*state, TN_OPEN_STRICT);
    tn_operand x = {.size = sizeof x, .type = TN_U8, .rank = 1, .strides = {1}}, y = x;
    y.shape[0] = 1;
    tn_op sum = {.size = sizeof sum,
                 .kind = TN_OP_REDUCE,
                 .input_count = 1,
                 .output_count = 1,
                 .inputs = (const tn_operand *[]){&x},
                 .outputs = (const tn_operand *[]){&y},
                 .axes = 1};
    x.shape[0] = 1 << 28;
    assert_ok(tn_device_supports(tn_context_device(context, 0), &sum));
    x.shape[0] = INT64_C(1) << 31;
    assert_fails(tn_device_supports(tn_context_device(context, 0), &sum), TN_UNSUPPORTED, "32-bit");
    tn_close(context);
}

static void empty_tensors_work(void **state)
{
    rig test = rig_open(*state, "");
    tn_node a = rig_tensor(&test, "a", TN_F32, TN_SHAPE(2, 0), "");
    tn_node b = rig_tensor(&test, "b", TN_F32, TN_SHAPE(0, 3), "");
    rig_compile(&test, tn_add(tn_matmul(tn_exp(a), b), tn_sum(b)));
    float *y = rig_run(&test);
    assert_memory_equal(y, (float[6]){0}, 6 * sizeof *y);
    free(y);
    rig_close(&test);
}

static void memory_runs_out_and_recovers(void **state)
{
    rig test = rig_open(*state, ":memory=48M:max_allocation=32MiB");
    tn_device *device = tn_context_device(test.context, 0);
    tn_tensor *first, *second;
    assert_fails(tn_tensor_new(device, TN_U8, TN_SHAPE(33 << 20), &first), TN_OUT_OF_MEMORY, NULL);
    assert_ok(tn_tensor_new(device, TN_U8, TN_SHAPE(30 << 20), &first));
    assert_fails(tn_tensor_new(device, TN_U8, TN_SHAPE(30 << 20), &second), TN_OUT_OF_MEMORY,
                 "in use");
    assert_computes(&test);
    tn_tensor_free(first);
    assert_ok(tn_tensor_new(device, TN_U8, TN_SHAPE(30 << 20), &second));
    tn_tensor_free(second);
    rig_close(&test);
}

static void a_bad_index_is_reported_once_and_names_the_op(void **state)
{
    rig test = rig_open(*state, "");
    tn_node index = rig_tensor(&test, "index", TN_I32, TN_SHAPE(2), (int32_t[]){1, 4});
    rig_compile(&test, tn_gather(rig_pattern(&test, "x", TN_SHAPE(4)), index, 0));
    float y[2];
    assert_ok(tn_plan_run(test.plan));
    assert_fails(tn_plan_get(test.plan, "y", y, sizeof y), TN_BAD_INDEX, "gather");
    assert_ok(tn_plan_wait(test.plan));
    assert_ok(tn_plan_set(test.plan, "index", (int32_t[]){1, 3}, 2 * sizeof(int32_t)));
    assert_ok(tn_plan_run(test.plan));
    assert_ok(tn_plan_get(test.plan, "y", y, sizeof y));
    assert_true(y[0] == pattern(1) && y[1] == pattern(3));
    rig_close(&test);
}

static void f64_maths_leaves_vulkan_for_the_cpu(void **state)
{
    (void)state;
    rig test = rig_on(open_or_skip("vulkan", 0));
    tn_node x = tn_input(test.graph, "x", TN_F64, TN_SHAPE(2));
    rig_compile(&test, tn_exp(x));
    assert_ok(tn_plan_set(test.plan, "x", (double[]){1, -0.3}, 2 * sizeof(double)));
    double *y = rig_run(&test);
    assert_true(fabs(y[0] - exp(1)) < 1e-14 && fabs(y[1] - exp(-0.3)) < 1e-14);
    free(y);

    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; !(step.flags & TN_STEP_FALLBACK); i++)
        assert_ok(tn_plan_step(test.plan, i, &step));
    assert_string_equal(step.device, "cpu:0");
    assert_contains(step.refusals, "f64");
    rig_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BOTH(more_groups_than_one_axis_holds),
        ON_BOTH(large_batches_arrive_in_order),
        ON_BOTH(a_product_with_a_batch_of_70000),
        ON_BOTH(a_tensor_larger_than_a_storage_binding),
        ON_BOTH(more_operands_than_push_constants_hold),
        ON_BOTH(long_sums_and_products_lose_no_term),
        ON_BOTH(long_lines_are_sorted_stably_and_scanned),
        ON_BOTH(equal_values_normalise_to_zero),
        ON_BOTH(too_many_elements_are_refused),
        ON_BOTH(empty_tensors_work),
        ON_BOTH(memory_runs_out_and_recovers),
        ON_BOTH(a_bad_index_is_reported_once_and_names_the_op),
        cmocka_unit_test(f64_maths_leaves_vulkan_for_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
