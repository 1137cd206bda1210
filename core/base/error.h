/* The core's own ways to fail and to log. */
#pragma once

#include <tenon/base.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(__typeof__((array)[0])))

enum { REASON_BYTES = 1024 };

/* tn_fail, in a form from which a reader or an analyser sees that the status comes back. */
#define FAIL(status, ...) (tn_fail(status, __VA_ARGS__), (status))

static inline tn_status out_of_memory(void)
{
    return FAIL(TN_OUT_OF_MEMORY, "out of host memory");
}

/* Passes up a failed allocation. */
#define TRY_ALLOC(result)                                                                          \
    do {                                                                                           \
        if (!(result))                                                                             \
            return out_of_memory();                                                                \
    } while (0)

/* Refuses what the caller asked for unless `condition` holds. */
#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return FAIL(TN_BAD_ARGUMENT, __VA_ARGS__);                                             \
    } while (0)

void log_message(tn_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Counts this thread's reasons, so that a callee which fails without giving one shows no old one.
 */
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
