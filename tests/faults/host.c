/* Fails each call of a plugin, and each of Tenon's allocations, on devices without a driver. */
#include "turns.h"

#include <stdio.h>

/* Some ops fall back, so that tensors cross between the devices. */
#define SPLIT_DEVICE "faulty:wrap=reference:refuse=pool+norm:late=1"
#define LAST_DEVICE "cpu:threads=1"

static bool plugin_has_failed;

static void notice_failure(void *user, tn_log_level level, const char *message)
{
    (void)user;
    if (level == TN_LOG_WARNING && strstr(message, "faulty"))
        fail_msg("%s", message);
    plugin_has_failed |= strstr(message, "faulty: call") != NULL;
}

/* The state is the option of `faulty` that takes the number of the call. */
static void each_plugin_call_fails(void **state)
{
    const char *option = *state;
    trials plan = prepare_trials(SPLIT_DEVICE "," LAST_DEVICE, train_convolution);
    long number = 0, reported = 0;
    do {
        tn_context *context;
        snprintf(current_trial, sizeof current_trial, SPLIT_DEVICE ":%s=%ld," LAST_DEVICE, option,
                 ++number);
        plugin_has_failed = false;
        assert_ok(tn_open(current_trial, &context));
        tn_status status = try_work(&plan, context);
        reported += status != TN_OK;
        assert_true(plugin_has_failed || status == TN_OK);
        if (plugin_has_failed && strcmp(option, "lose") == 0) {
            assert_true(status == TN_OK || status == TN_DEVICE_LOST);
            assert_fails(try_work(&plan, context), TN_DEVICE_LOST, "lost");
        } else if (plugin_has_failed) {
            assert_true(status != TN_UNSUPPORTED && status != TN_BAD_ARGUMENT);
            assert_works(&plan, context);
        }
        close_without_leaks(context);
    } while (plugin_has_failed);
    print_message("%ld of %ld faults were reported\n", reported, number - 1);
    assert_true(reported > 50 && reported > number * 9 / 10);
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
    tn_set_log(notice_failure, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
