/* The attributes of a convolution, for the ops that are like one. */
#pragma once

#include "onnx/op.h"

tn_status onnx_read_window(onnx_call *call, tn_node weights, tn_window_options *options);
