/* Short ways to fail. All three libraries share this file, so it needs only the public interface.
 */
#pragma once

#include <tenon/base.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(__typeof__((array)[0])))

/* tn_fail, in a form from which a reader or an analyser sees that the status comes back. */
#define FAIL(status, ...) (tn_fail(status, __VA_ARGS__), (status))

#define FAIL_UNLESS(condition, status, ...)                                                        \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return FAIL(status, __VA_ARGS__);                                                      \
    } while (0)

/* Refuses what the caller asked for unless `condition` holds. */
#define REQUIRE(condition, ...) FAIL_UNLESS(condition, TN_BAD_ARGUMENT, __VA_ARGS__)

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
