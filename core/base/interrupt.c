/* Each thread's callback that may end a run, and when it is next due. */
#include "base/interrupt.h"

#include "base/check.h"
#include "base/clock.h"
#include <tenon/plan.h>

/* A callback may have to wait some milliseconds for an interpreter's lock. */
static const double seconds_between_calls = 0.1;

typedef struct interrupt {
    tn_interrupt_fn *callback;
    void *user;
    double due;
} interrupt;

static _Thread_local interrupt current;

void tn_set_interrupt(tn_interrupt_fn *callback, void *user)
{
    current = (interrupt){callback, user, callback ? seconds_now() + seconds_between_calls : 0};
}

tn_status check_interrupt(void)
{
    if (!current.callback || seconds_now() < current.due)
        return TN_OK;
    /* The callback may make runs of its own, as a signal's handler in Python may. */
    const interrupt asked = current;
    current.callback = NULL;
    const bool is_wanted = asked.callback(asked.user);
    tn_set_interrupt(asked.callback, asked.user);
    return is_wanted ? FAIL(TN_INTERRUPTED, "the run was interrupted") : TN_OK;
}
