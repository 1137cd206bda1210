/* The one fault that a trial injects: the nth event of some kind fails. */
#pragma once

#include <stdbool.h>

typedef enum fault_kind {
    FAULT_NONE,
    FAULT_ALLOCATION,  /* of host memory, by Tenon's libraries and plugins */
    FAULT_DRIVER_CALL, /* of Vulkan or OpenCL */
    FAULT_DRIVER_LOSS, /* that call and all later ones say that the device is lost */
} fault_kind;

/* Counts from 1 and from now. */
void fault_arm(fault_kind kind, long number);
/* The name of the event that has failed since then, or NULL. */
const char *fault_struck(void);
/* Counts an event, and says whether it is to fail. */
bool fault_strikes(fault_kind kind, const char *event);
