/* Exchanging structs with a caller whose headers may be older or newer than ours. Each starts with
 * a uint32_t size. libtenon-io shares this file, so it needs only the public interface. */
#pragma once

#include "check.h"

#include <string.h>

/* Copies the fields that both sides know. The target keeps its size and its further fields. */
static inline void copy_shared_fields(void *target, const void *source)
{
    uint32_t target_size, source_size;
    memcpy(&target_size, target, sizeof target_size);
    memcpy(&source_size, source, sizeof source_size);
    memcpy(target, source, target_size < source_size ? target_size : source_size);
    memcpy(target, &target_size, sizeof target_size);
}

/* Answers in the caller's struct. */
static inline tn_status fill_sized(void *theirs, const void *ours)
{
    const uint32_t *size = theirs;
    REQUIRE(size && *size > sizeof *size, "the struct to fill is NULL, or its size is not set");
    copy_shared_fields(theirs, ours);
    return TN_OK;
}
