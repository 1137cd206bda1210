/* The planner of each kind of op. */
#pragma once

#include "builder.h"

/* X(kind, planner). A primitive without a row is refused. */
#define EACH_PLANNER(X)                                                                            \
    X(TN_OP_SELECT, gpu_plan_gather)                                                               \
    X(TN_OP_SELECT_BACKPROP, gpu_plan_scatter_add)                                                 \
    X(TN_OP_SOFTMAX, gpu_plan_softmax)                                                             \
    X(TN_OP_CROSSENTROPY, gpu_plan_crossentropy)                                                   \
    X(TN_OP_BACKPROP_SOFTMAX_CROSSENTROPY, gpu_plan_crossentropy)                                  \
    X(TN_OP_SPARSE_TO_DENSE, gpu_plan_sparse_to_dense)                                             \
    X(TN_OP_MAP, gpu_plan_map)                                                                     \
    X(TN_OP_REDUCE, gpu_plan_reduce)                                                               \
    X(TN_OP_POOL, gpu_plan_pool)                                                                   \
    X(TN_OP_POOL_BACKPROP, gpu_plan_pool_backprop)                                                 \
    X(TN_OP_NORM, gpu_plan_norm)                                                                   \
    X(TN_OP_NORM_BACKPROP, gpu_plan_norm)                                                          \
    X(TN_OP_GATHER, gpu_plan_gather)                                                               \
    X(TN_OP_SCATTER_ADD, gpu_plan_scatter_add)                                                     \
    X(TN_OP_SCATTER, gpu_plan_scatter)                                                             \
    X(TN_OP_SORT, gpu_plan_sort)                                                                   \
    X(TN_OP_SCAN, gpu_plan_scan)                                                                   \
    X(TN_OP_SPARSE_AFFINE, gpu_plan_sparse_affine)                                                 \
    X(TN_OP_SPARSE_AFFINE_BACKPROP, gpu_plan_sparse_affine_backprop)                               \
    X(TN_OP_SOFTMAX_CROSSENTROPY, gpu_plan_softmax_crossentropy)                                   \
    X(TN_OP_ATTENTION, gpu_plan_attention)                                                         \
    X(TN_OP_ATTENTION_BACKPROP, gpu_plan_attention)                                                \
    X(TN_OP_MATMUL, gpu_plan_matmul)                                                               \
    X(TN_OP_MATMUL_QUANTIZED, gpu_plan_matmul_quantized)                                           \
    X(TN_OP_CONV, gpu_plan_convolution)                                                            \
    X(TN_OP_CONV_BACKPROP_INPUT, gpu_plan_convolution)                                             \
    X(TN_OP_CONV_BACKPROP_WEIGHTS, gpu_plan_convolution_weights)

#define DECLARE_PLANNER(kind, planner) gpu_planner planner;
EACH_PLANNER(DECLARE_PLANNER)
