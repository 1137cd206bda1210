/* For ops that contain others: the standard op inside a fused one, and activations that an
 * attribute names. */
#pragma once

#include "onnx/op.h"

/* Builds the standard op of that name on other inputs, with the call's own attributes and outputs.
 * An input whose elements the op reads must be the call's own, in its place. */
tn_status onnx_build_as(onnx_call *call, const char *name, tn_node *inputs, size_t count);
/* The same for an op of another domain. */
tn_status onnx_build_in(onnx_call *call, const char *domain, const char *name, tn_node *inputs,
                        size_t count);
/* The `build` of an op that the standard has under the same name. */
onnx_op_fn onnx_as_standard;
/* These fail unless an integer attribute is 0 or left out, and unless an input is left out. */
tn_status onnx_refuse_attribute(onnx_call *call, const char *name);
tn_status onnx_refuse_input(const onnx_call *call, size_t index, const char *name);

typedef struct named_activation {
    const char *op;
    const char *parameters[2]; /* its attributes, or NULL */
    float values[2];           /* NaN for the op's default */
} named_activation;

/* In any case of letters. */
tn_status onnx_find_activation(ProtobufCBinaryData name, named_activation *found);
tn_node onnx_activate(const onnx_call *call, const named_activation *activation, tn_node x);
