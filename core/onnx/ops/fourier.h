/* Discrete Fourier transforms. A last axis of 2 holds the real and the imaginary part, and one of 1
 * a real number. */
#pragma once

#include "onnx/op.h"

/* x [rows, length, 1 or 2] -> its first `bins` frequencies, [rows, bins, 2], in work of the order
 * length * log(length). An inverse is not divided by the length. Failures go to the graph. */
tn_node onnx_fourier(onnx_call *call, tn_node x, int64_t bins, bool inverse);
