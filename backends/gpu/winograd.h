/* The second way to compute a convolution or one of its gradients. */
#pragma once

#include "builder.h"

/* Whether it can compute the op, and is expected to be faster than a product of patches. */
bool gpu_suits_winograd(const gpu_target *target, const tn_op *op);
gpu_planner gpu_plan_winograd;
