/* The attributes of a convolution, for the ops that are like one. */
#pragma once

#include "onnx/op.h"

tn_status onnx_read_window(onnx_call *call, tn_node weights, tn_window_options *options);
/* Leaves `items` alone if the attribute is absent. Values are at most 2^30, so that products with
 * sizes that fit an i32 are exact. */
tn_status onnx_read_per_axis(onnx_call *call, const char *name, int64_t count, int64_t lowest,
                             int64_t *items);

/* patches.c: for each result of a max-pool, the position in all of x of its window's first maximum.
 */
tn_node onnx_find_maxima(tn_node x, tn_node maxima, const tn_window_options *window,
                         bool column_major);
