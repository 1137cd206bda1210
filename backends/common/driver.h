/* Small helpers for the drivers of this tree. */
#pragma once

#include <tenon/base.h>
#include <tenon/gpu.h>

/* Each plugin defines this, and sets it in tenon_plugin(). */
extern const tn_host *plugin_host;

/* Mesa's llvmpipe, under either API, silently ends a thread's loops after this many turns. */
enum { LLVMPIPE_LOOP_ITERATIONS = 65535 };

static inline uint64_t lesser(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline tn_status no_host_memory(void)
{
    plugin_host->fail(TN_OUT_OF_MEMORY, "out of host memory");
    return TN_OUT_OF_MEMORY;
}

/* Passes a driver's status on, and keeps the reason for a failure of its `function`. */
static inline tn_status check_call(tn_status status, const char *function, int code)
{
    const char *meaning = status == TN_OUT_OF_MEMORY ? "out of memory"
                          : status == TN_DEVICE_LOST ? "the device was lost"
                                                     : "the driver failed";
    if (status != TN_OK)
        plugin_host->fail(status, "%s (%s gave %d)", meaning, function, code);
    return status;
}

/* A build's status for a call that gave `status`: what merely failed is refused. */
static inline tn_status refusal_for(tn_status status)
{
    return status == TN_LAUNCH_FAILED ? TN_UNSUPPORTED : status;
}
