/* The loop over faults, and what must hold after each. */
#include "turns.h"

#include <math.h>
#include <stdio.h>

atomic_long live_driver_objects;
char current_trial[160];

trials prepare_trials(const char *devices, work_fn *work)
{
    trials plan = {devices, work, NAN};
    fault_arm(FAULT_NONE, 0);
    tn_context *context = open_or_skip(devices, 0);
    assert_ok(work(context, &plan.right_result));
    tn_close(context);
    watch_allocations();
    return plan;
}

tn_status try_work(const trials *plan, tn_context *context)
{
    float result = NAN;
    tn_fail(TN_OK, "%s", "");
    tn_status status = plan->work(context, &result);
    if (status != TN_OK)
        assert_true(strlen(tn_last_error()) > 0);
    else if (!(fabsf(result - plan->right_result) < 1e-5F))
        fail_msg("the result is %g, not %g", result, plan->right_result);
    return status;
}

tn_status settle(tn_context *context)
{
    for (size_t i = 0; i < tn_context_device_count(context); i++) {
        tn_device_synchronize(tn_context_device(context, i));
        TN_TRY(tn_device_synchronize(tn_context_device(context, i)));
    }
    return TN_OK;
}

void assert_works(const trials *plan, tn_context *context)
{
    assert_ok(settle(context));
    assert_ok(try_work(plan, context));
}

void close_without_leaks(tn_context *context)
{
    tn_close(context);
    assert_int_equal(live_allocations(), 0);
    assert_int_equal(live_driver_objects, 0);
}

/* False if the work has fewer events than `number`. */
static bool try_fault(const trials *plan, fault_kind kind, long number, long *losses)
{
    tn_context *context = NULL;
    snprintf(current_trial, sizeof current_trial, "event %ld on %s", number, plan->devices);
    fault_arm(kind, number);
    tn_status status = tn_open(plan->devices, &context);
    if (status == TN_OK)
        status = try_work(plan, context);
    const char *event = fault_struck();
    if (!event)
        assert_ok(status);
    else if (kind == FAULT_ALLOCATION && status != TN_OK)
        assert_fails(status, TN_OUT_OF_MEMORY, NULL);
    else if (status != TN_OK && status != TN_DEVICE_LOST)
        assert_fails(
            status, kind == FAULT_DRIVER_LOSS && context ? TN_DEVICE_LOST : TN_OUT_OF_MEMORY, NULL);

    bool stays_lost = event && kind == FAULT_DRIVER_LOSS;
    if (!stays_lost)
        fault_arm(FAULT_NONE, 0);
    if (context && event && kind != FAULT_ALLOCATION &&
        (stays_lost || settle(context) == TN_DEVICE_LOST)) {
        assert_fails(try_work(plan, context), TN_DEVICE_LOST, "lost");
        ++*losses;
    } else if (context) {
        assert_works(plan, context);
    }
    close_without_leaks(context);
    fault_arm(FAULT_NONE, 0);
    return event;
}

void fail_in_turn(const trials *plan, fault_kind kind, long stride, long least)
{
    long number = (stride + 1) / 2, faults = 0, losses = 0;
    for (; try_fault(plan, kind, number, &losses); number += stride)
        faults++;
    print_message("%ld faults, after %ld of which the device was lost\n", faults, losses);
    assert_true(number > least);
}

static bool plugin_has_failed;

static void notice_failure(void *user, tn_log_level level, const char *message)
{
    (void)user;
    if (level == TN_LOG_WARNING && strstr(message, "faulty"))
        fail_msg("%s", message);
    plugin_has_failed |= strstr(message, "faulty: call") != NULL;
}

void fail_plugin_calls(work_fn *work, const char *option, long least)
{
    tn_set_log(notice_failure, NULL);
    trials plan = prepare_trials(SPLIT_DEVICE "," LAST_DEVICE, work);
    long number = 0, reported = 0;
    do {
        tn_context *context;
        snprintf(current_trial, sizeof current_trial, SPLIT_DEVICE ":%s=%ld," LAST_DEVICE, option,
                 ++number);
        plugin_has_failed = false;
        assert_ok(tn_open(current_trial, &context));
        tn_status status = try_work(&plan, context);
        bool has_struck = plugin_has_failed;
        /* One that struck in freeing is left for the next wait. */
        reported += status != TN_OK ||
                    (has_struck && tn_device_synchronize(tn_context_device(context, 0)) != TN_OK);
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
    /* Work can do without a few calls, such as for pinned memory. */
    assert_true(reported > least && reported >= number - 1 - 3);
}

int say_where(void **state)
{
    (void)state;
    const char *event = fault_struck();
    print_message("last tried: %s %s\n", current_trial, event ? event : "");
    fault_arm(FAULT_NONE, 0);
    return 0;
}
