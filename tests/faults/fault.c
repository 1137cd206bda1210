/* Counts down to the fault. */
#include "fault.h"

#include "allocator.h"

#include <stdatomic.h>

static _Atomic fault_kind armed;
static atomic_long countdown;
static const char *_Atomic struck;

void fault_arm(fault_kind kind, long number)
{
    struck = NULL;
    countdown = number;
    armed = kind;
}

const char *fault_struck(void)
{
    return struck;
}

UNINSTRUMENTED bool fault_strikes(fault_kind kind, const char *event)
{
    if (kind != armed)
        return false;
    long left = --countdown;
    if (left == 0)
        struck = event;
    return left == 0 || (left < 0 && kind == FAULT_DRIVER_LOSS);
}
