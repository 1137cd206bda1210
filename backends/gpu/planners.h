/* The planner of each kind of op. */
#pragma once

#include "builder.h"

gpu_planner gpu_plan_reduce;
gpu_planner gpu_plan_softmax, gpu_plan_softmax_crossentropy;
gpu_planner gpu_plan_crossentropy; /* also backprop_softmax_crossentropy */
gpu_planner gpu_plan_pool, gpu_plan_pool_backprop;
gpu_planner gpu_plan_norm;        /* also its gradient */
gpu_planner gpu_plan_gather;      /* also select */
gpu_planner gpu_plan_scatter_add; /* also select_backprop */
gpu_planner gpu_plan_sparse_to_dense, gpu_plan_sparse_affine, gpu_plan_sparse_affine_backprop;
gpu_planner gpu_plan_map, gpu_plan_matmul;
gpu_planner gpu_plan_convolution; /* and the gradient of its input */
gpu_planner gpu_plan_convolution_weights;
