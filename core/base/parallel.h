/* Threads that last for one call, for compiling kernels and filling tensors. */
#pragma once

#include <stddef.h>

/* Calls `task` once for each index below `count`, on as many threads as the process may run. */
void in_parallel(void (*task)(void *context, size_t index), void *context, size_t count);
