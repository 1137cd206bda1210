/* Fails each call of a plugin, and each of Tenon's allocations, on devices without a driver. */
#include "turns.h"

/* The state is the option of `faulty` that takes the number of the call. */
static void each_plugin_call_fails(void **state)
{
    fail_plugin_calls(train_convolution, *state, 50);
}

static void each_allocation_fails(void **state)
{
    trials plan = prepare_trials(*state, train_convolution);
    fail_in_turn(&plan, FAULT_ALLOCATION, 1, 50);
    plan = prepare_trials(*state, train_in_mixed_precision);
    fail_in_turn(&plan, FAULT_ALLOCATION, 1, 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"each_plugin_call_fails", each_plugin_call_fails, NULL, say_where, "fail"},
        {"the_device_is_lost_at_each_call", each_plugin_call_fails, NULL, say_where, "lose"},
        {"each_allocation_fails_on_the_cpu", each_allocation_fails, NULL, say_where, LAST_DEVICE},
        {"each_allocation_fails_with_fallback", each_allocation_fails, NULL, say_where,
         SPLIT_DEVICE "," LAST_DEVICE},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
