/* Fails a GPU plugin's allocations and its calls of the driver, which vulkan.c or opencl.c stands
 * before.
 *
 * Usage: test-faults-PLUGIN DEVICES [STRIDE]. Each trial compiles kernels, so only a sample of the
 * faults is tried, unless TENON_TEST_FULL is set or a stride is given. */
#include "turns.h"

static const char *devices;
static long given_stride;

static void fail_some(fault_kind kind, long sample_stride)
{
    trials plan = prepare_trials(devices, train_linear);
    fail_in_turn(&plan, kind, given_stride ? given_stride : sample_stride, 50);
}

static void allocations_fail(void **state)
{
    (void)state;
    fail_some(FAULT_ALLOCATION, 97);
}

static void driver_calls_fail(void **state)
{
    (void)state;
    fail_some(FAULT_DRIVER_CALL, 23);
}

static void the_device_is_lost(void **state)
{
    (void)state;
    fail_some(FAULT_DRIVER_LOSS, 41);
}

int main(int argc, char **argv)
{
    assert_true(argc > 1);
    devices = argv[1];
    given_stride = argc > 2 ? strtol(argv[2], NULL, 10) : getenv("TENON_TEST_FULL") != NULL;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(driver_calls_fail, say_where),
        cmocka_unit_test_teardown(the_device_is_lost, say_where),
        cmocka_unit_test_teardown(allocations_fail, say_where),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
