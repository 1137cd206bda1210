/* Reasons that are kept for later. */
#pragma once

#include "base/check.h"

enum { REASON_BYTES = 1024 };

/* Counts this thread's reasons, so that a callee which gives none shows no old one. */
uint64_t reason_stamp(void);
/* The reason given since `stamp`, or else the name of the status. */
const char *reason_since(uint64_t stamp, tn_status status);

/* A failure that is reported later, perhaps on another thread. All zero is none. */
typedef struct kept_error {
    tn_status status;
    char reason[REASON_BYTES];
} kept_error;

/* Keeps `status` with this thread's reason, unless it is TN_OK or an earlier failure is kept. */
void keep_error(kept_error *kept, tn_status status);
/* Makes the kept failure this thread's and forgets it. */
tn_status take_error(kept_error *kept);
