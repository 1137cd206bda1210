/* Stands between malloc and Tenon's libraries and plugins, to count and fail allocations. */
#pragma once

#include <stddef.h>

/* For what malloc calls, which it does before a sanitizer has started. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

/* Watches the libraries and plugins that are loaded now. */
void watch_allocations(void);
/* And another library, by a part of its name. */
void watch_allocations_of(const char *library);

/* Those made while watching and not yet freed. */
size_t live_allocations(void);
