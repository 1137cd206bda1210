/* The plugin's slots for running prepared ops: at once, as a recording, or timed. */
#pragma once

#include "device.h"

tn_status gpu_launch(void *device, const tn_launch *launch);
tn_status gpu_record(void *device, const tn_launch *const *launches, size_t count,
                     void **recording);
tn_status gpu_replay(void *device, void *recording);
void gpu_discard(void *device, void *recording);
tn_status gpu_time(void *device, const tn_launch *const *launches, size_t count,
                   tn_interval *intervals);
