/* Asking the application whether a run should end early. */
#pragma once

#include <tenon/base.h>

/* TN_INTERRUPTED if this thread's callback is due and says so. Cheap enough for every launch. */
tn_status check_interrupt(void);
