/* Ways to refuse a file. */
#pragma once

#include "base/check.h"

#include <errno.h>

/* What must hold of a file's content. */
#define FILE_REQUIRE(condition, ...) FAIL_UNLESS(condition, TN_BAD_FILE, __VA_ARGS__)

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
