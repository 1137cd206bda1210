/* Threads for compiling kernels. They last for one call. */
#pragma once

#include <stddef.h>

/* Calls `task` once for each index below `count`, on as many threads as the process may run. */
void gpu_in_parallel(void (*task)(void *context, size_t index), void *context, size_t count);
