/* What the quantised ops share. Each is built as its definition reads, from dequantised operands,
 * and the graph recognises the products, convolutions and lookups that can read the integers. */
#pragma once

#include "onnx/ops/named.h"

/* Values are (levels - zero) * scale. The last two broadcast to the first, and may be NULL. */
typedef struct onnx_quantized {
    tn_node levels, scale, zero;
} onnx_quantized;

/* An input that may be left out, with rank 0 if it is known to hold only one number. */
tn_node onnx_uniform_input(const onnx_call *call, size_t index);
/* From the inputs of these indices, of which ONNX_NO_INPUT is never there. */
onnx_quantized onnx_quantized_inputs(const onnx_call *call, size_t levels, size_t scale,
                                     size_t zero);
#define ONNX_NO_INPUT SIZE_MAX
/* Turns a scale and a zero that are vectors to lie along an axis of the levels. */
onnx_quantized onnx_per_axis(onnx_quantized x, int64_t axis);

/* In f32, or in i32 without a scale. The second has a scale and a zero for each block of an axis,
 * of which the last may be shorter. */
tn_node onnx_dequantize(onnx_quantized x);
tn_status onnx_dequantize_blocks(onnx_quantized x, int64_t axis, int64_t block, tn_node *values);
/* Ends a `build` with y quantised by the scale at that input, and the zero after it. The result has
 * the zero's type, or without one `type`. */
tn_status onnx_yield_quantized(onnx_call *call, tn_node y, size_t scale, tn_type type);
/* The first `count` levels of each line of bytes, whose last byte may have room for more. */
tn_node onnx_unpacked(tn_node bytes, int bits, int64_t count);
/* To u8, over the range from x's extremes and 0. */
onnx_quantized onnx_quantize_dynamically(tn_node x);
