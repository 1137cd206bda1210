/* Having the driver compile dispatches, or load them from the cache. */
#pragma once

#include "device.h"

/* One dispatch to compile, and what came of it. */
typedef struct gpu_build {
    tn_gpu_build given; /* to the driver. Afterwards it has `compiled`, or a status and a problem */
    char *source;       /* without the prelude */
    char entry[sizeof((gpu_dispatch *)0)->entry];
} gpu_build;

/* The caller frees the source. */
tn_status gpu_start_build(const gpu_device *device, const gpu_dispatch *dispatch, gpu_build *build);
/* Builds different dispatches, as many at once as the driver can. */
void gpu_build_all(gpu_device *device, gpu_build *builds, size_t count);
