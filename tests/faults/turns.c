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

/* A failure met while freeing something is reported by the next call that waits. */
static tn_status settle(tn_context *context)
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

int say_where(void **state)
{
    (void)state;
    const char *event = fault_struck();
    print_message("last tried: %s %s\n", current_trial, event ? event : "");
    fault_arm(FAULT_NONE, 0);
    return 0;
}
