/* The plugin's slots for running prepared ops: at once, as a recording, or timed. */
#pragma once

#include "device.h"

/* The command for all of a dispatch's groups, which still lacks its buffers. */
tn_gpu_command gpu_command_for(const gpu_dispatch *dispatch, void *compiled);

tn_status gpu_launch(void *device, const tn_launch *launch);
tn_status gpu_record(void *device, const tn_launch *const *launches, size_t count,
                     void **recording);
tn_status gpu_replay(void *device, void *recording);
void gpu_discard(void *device, void *recording);
tn_status gpu_time(void *device, const tn_launch *const *launches, size_t count,
                   tn_interval *intervals);
