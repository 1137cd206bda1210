/* What a tn_tensor is made of. */
#pragma once

#include "device/memory.h"

struct tn_tensor {
    tn_device *device;
    tn_type type;
    tn_shape shape;
    uint64_t bytes;
    memory block; /* may be larger, once the tensor has been resized */
};
