/* Parsing a device list, such as "vulkan:1, cpu:threads=4". */
#pragma once

#include "base/arena.h"

#include <tenon/base.h>

enum { MOST_DEVICES = 16, MOST_OPTIONS = 32, ANY_INDEX = -1 };

typedef struct device_request {
    const char *name; /* in lower case */
    int64_t index;
    LIST(tn_option) options;
} device_request;

typedef LIST(device_request) request_list;

tn_status requests_parse(arena *pool, const char *text, request_list *requests);
