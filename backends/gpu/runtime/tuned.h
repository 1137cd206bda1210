/* The choices that `tenon tune` has kept for a device: a text file beside the kernel cache, with a
 * KEY=VALUE on each line. */
#pragma once

#include "cache.h"
#include "options.h"

/* Completes options->choices from the file, and writes or removes that if the `tuning` option says
 * so. `device` names the plugin and the GPU. */
tn_status gpu_apply_tuned(const gpu_cache *cache, const char *device, gpu_family family,
                          gpu_options *options);
