/* Asking a device how it holds the elements of its cooperative matrices. */
#pragma once

#include "device.h"

/* Runs the probe the first time that an op would gain from it, and waits for it. A probe that does
 * not compile leaves the layout unknown. */
tn_status gpu_probe_layout(gpu_device *device, const tn_op *op);
