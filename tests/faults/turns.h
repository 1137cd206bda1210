/* Repeats some work with each fault in turn. Each time the caller must get a status or the right
 * result, nothing may leak, and the context must work afterwards or say that its device is lost. */
#pragma once

#include "allocator.h"
#include "fault.h"
#include "support/test.h"
#include "work.h"

#include <stdatomic.h>

/* Some ops fall back, so that tensors cross between the devices. */
#define SPLIT_DEVICE "faulty:wrap=reference:refuse=pool+norm:late=1"
#define LAST_DEVICE "cpu:threads=1"

typedef struct trials {
    const char *devices;
    work_fn *work;
    float right_result;
} trials;

/* Does the work once without a fault. That also loads the plugins, which stay for ever. */
trials prepare_trials(const char *devices, work_fn *work);

/* Does the work. A failure has a reason, and a success has the right result. */
tn_status try_work(const trials *plan, tn_context *context);
/* A failure met while freeing something is reported by the next call that waits. */
tn_status settle(tn_context *context);
void assert_works(const trials *plan, tn_context *context);
void close_without_leaks(tn_context *context);

/* Fails every `stride`th event of that kind, of which there must be over `least`. */
void fail_in_turn(const trials *plan, fault_kind kind, long stride, long least);

/* Fails each call of the first of those two devices, by the option of `faulty` that takes the
 * call's number. Over `least` must be reported. */
void fail_plugin_calls(work_fn *work, const char *option, long least);

/* The objects that a driver has made and not yet destroyed. */
extern atomic_long live_driver_objects;

/* What is being tried, and a cmocka teardown that prints it. */
extern char current_trial[160];
int say_where(void **state);
