/* Threads that last for one call, for compiling kernels and filling tensors. */
#pragma once

#include <stddef.h>

/* The threads that the process may run at once. */
size_t count_cores(void);

/* Calls `task` once for each index below `count`, on as many threads as the process may run. */
void in_parallel(void (*task)(void *context, size_t index), void *context, size_t count);
