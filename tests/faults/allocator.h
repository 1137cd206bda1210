/* Stands between malloc and Tenon's libraries and plugins, to count and to fail their allocations.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Watches the libraries and plugins that are loaded now. */
void watch_allocations(void);

/* Makes the allocation with this number fail, counting from 1 and from now; 0 for none. */
void fail_allocation(long number);
bool allocation_has_failed(void);

/* Those made while watching and not yet freed. */
size_t live_allocations(void);
