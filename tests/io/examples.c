/* The examples of the manual, run as it says. */
#include "support/files.h"

#define EXAMPLE "'" TENON_EXAMPLE_FOLDER "'/example-"

static void require_device(const char *device)
{
    tn_close(open_or_skip(device, 0));
}

static void one_device_is_used_directly(void **state)
{
    require_device(*state);
    outcome result = assert_exits(shell(EXAMPLE "device %s", (char *)*state), 0);
    assert_contains(result.out, *state);
    assert_contains(result.out, "0.0900 0.2447 0.6652\n0.3333 0.3333 0.3333\n");
}

static void a_trained_network_classifies(void **state)
{
    require_device(*state);
    assert_exits(shell(EXAMPLE "train rings 4 cpu"), 0);
    assert_string_equal(assert_exits(shell(EXAMPLE "infer rings %s", (char *)*state), 0).out,
                        "(0.6, 0.8) is on ring 1\n(-2, 0) is on ring 2\n"
                        "(1.8, -2.4) is on ring 3\n");
}

static void a_new_process_resumes_adam_and_dropout_bit_for_bit(void **state)
{
    (void)state;
    assert_exits(shell(EXAMPLE "train whole 2 cpu && " EXAMPLE "train parts 1 cpu"), 0);
    assert_exits(shell("cmp whole parts"), 1);
    assert_null(strstr(assert_exits(shell(EXAMPLE "train parts 2 cpu"), 0).out, "epoch 1"));
    assert_exits(shell("cmp whole parts"), 0);
}

static void king_buckets_learn(void **state)
{
    (void)state;
    put_positions("positions", 5000);
    const char *out = assert_exits(shell(EXAMPLE "nnue positions 60 cpu"), 0).out;
    assert_contains(out, "step 60: loss ");
    double first = strtod(out + strlen("step 1: loss"), NULL);
    double last = strtod(strrchr(out, ' '), NULL);
    assert_true(last > 0 && last < first / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(one_device_is_used_directly, "cpu"),
        cmocka_unit_test_prestate(one_device_is_used_directly, "vulkan"),
        cmocka_unit_test_prestate(one_device_is_used_directly, "opencl"),
        cmocka_unit_test_prestate(a_trained_network_classifies, "cpu"),
        cmocka_unit_test_prestate(a_trained_network_classifies, "vulkan"),
        cmocka_unit_test_prestate(a_trained_network_classifies, "opencl"),
        cmocka_unit_test(a_new_process_resumes_adam_and_dropout_bit_for_bit),
        cmocka_unit_test(king_buckets_learn),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
