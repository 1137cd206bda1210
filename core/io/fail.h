/* Short ways for this library to fail. */
#pragma once

#include <errno.h>
#include <tenon/base.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(__typeof__((array)[0])))

/* tn_fail, in a form from which a reader or an analyser sees that the status comes back. */
#define FAIL(status, ...) (tn_fail(status, __VA_ARGS__), (status))

#define FAIL_UNLESS(condition, status, ...)                                                        \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return FAIL(status, __VA_ARGS__);                                                      \
    } while (0)

/* What must hold of the caller's arguments, of a file's content, and of an allocation. */
#define REQUIRE(condition, ...) FAIL_UNLESS(condition, TN_BAD_ARGUMENT, __VA_ARGS__)
#define EXPECT(condition, ...) FAIL_UNLESS(condition, TN_BAD_FILE, __VA_ARGS__)
#define TRY_ALLOC(result) FAIL_UNLESS(result, TN_OUT_OF_MEMORY, "out of host memory")

/* For libraries that fail in one way whether their input is wrong or memory has run out:
 * FAIL_UNLESS, with TN_OUT_OF_MEMORY in the second case. */
#define TRY_LIBRARY(succeeds, status, ...)                                                         \
    do {                                                                                           \
        errno = 0;                                                                                 \
        if (!(succeeds)) {                                                                         \
            TRY_ALLOC(errno != ENOMEM);                                                            \
            return FAIL(status, __VA_ARGS__);                                                      \
        }                                                                                          \
    } while (0)

/* Puts the file's name before the reason of a failure. */
static inline tn_status in_file(const char *path, tn_status status)
{
    return status == TN_OK ? TN_OK : FAIL(status, "%s: %s", path, tn_last_error());
}
