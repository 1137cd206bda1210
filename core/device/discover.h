/* Which devices the machine has, and which of them is best. The registry's lock must be held. */
#pragma once

#include "device/request.h"

typedef struct found_device {
    const tn_plugin *plugin;
    uint32_t index;
    char id[64];
    tn_device_info info;
} found_device;

/* The device that a request names. */
tn_status discover_device(arena *pool, const device_request *request, found_device *found);
