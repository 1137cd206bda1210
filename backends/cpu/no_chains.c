/* Takes the place of chain.c on ARMv7, where expressions are always interpreted: its NEON cannot
 * divide, and flushes subnormal numbers. */
#include "stream.h"

void join_chains(cpu_kernel *kernel, cpu_stream *stream, const tn_expr *expr)
{
    (void)kernel, (void)stream, (void)expr;
}

void release_chains(cpu_kernel *kernel)
{
    (void)kernel;
}

void release_shared_chains(cpu_device *device)
{
    (void)device;
}
