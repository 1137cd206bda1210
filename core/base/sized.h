/* Answering in a caller's struct that may be older or newer than ours. */
#pragma once

#include "base/error.h"

#include <string.h>

/* Both structs start with a uint32_t size. The caller's stays as it is. */
static inline tn_status fill_sized(void *theirs, const void *ours, size_t our_size)
{
    uint32_t size = 0;
    if (theirs)
        memcpy(&size, theirs, sizeof size);
    REQUIRE(size > sizeof size, "the struct to fill is NULL, or its size is not set");
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof size);
    return TN_OK;
}
