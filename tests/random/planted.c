/* The random graphs catch a device with a planted fault, and pass it without one. */
#include "devices.h"
#include "verdict.h"

#include <inttypes.h>
#include <stdio.h>

/* Returns the first seed below `most` that gives a wrong result, or `most` if none does. */
static uint64_t first_wrong_seed(const char *fault, uint64_t most)
{
    char devices[64];
    snprintf(devices, sizeof devices, "planted:fault=%s,reverser", fault);
    tn_context *reference = open_or_skip("reference,reverser", TN_OPEN_STRICT);
    setting tested = {.context = open_or_skip(devices, 0)};
    uint64_t seed = 0;
    while (seed < most && judge_seed(reference, tested, seed, fault) != WRONG)
        seed++;
    tn_close(tested.context);
    tn_close(reference);
    return seed;
}

static void each_fault_is_caught(void **state)
{
    (void)state;
    enum { MOST_SEEDS = 200 };
    static const char *const faults[] = {"unwritten-tail", "wrong-tail",     "ignores-strides",
                                         "stale-constant", "clobbers-input", "overwrites",
                                         "imprecise"};
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        uint64_t seed = first_wrong_seed(faults[i], MOST_SEEDS);
        print_message("%s was caught by seed %" PRIu64 "\n", faults[i], seed);
        assert_true(seed < MOST_SEEDS);
    }
}

static void without_a_fault_that_plugin_passes(void **state)
{
    (void)state;
    assert_int_equal(first_wrong_seed("none", 30), 30);
}

int main(void)
{
    if (tn_plugin_load(PLANTED_PLUGIN, NULL) || tn_plugin_register(reverser_plugin, NULL))
        return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_fault_is_caught),
        cmocka_unit_test(without_a_fault_that_plugin_passes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
