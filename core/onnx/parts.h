/* For an op that loading replaces by several nodes, so that a session can loop over one of them or
 * read what another has computed. The nodes are a function, which may lie on the stack. */
#pragma once

#include "onnx/op.h"

/* functions.c: what an op's `split` ends with. */
tn_status onnx_replace_by(onnx_replacement *place, Onnx__FunctionProto *function);

/* A part keeps the op type and the attributes of the whole node, in a domain that names the part.
 */
static inline Onnx__NodeProto onnx_part(const Onnx__NodeProto *whole, const char *domain,
                                        size_t input_count, char **inputs, size_t output_count,
                                        char **outputs)
{
    Onnx__NodeProto part = *whole;
    part.name = NULL;
    part.domain = (char *)domain;
    part.n_input = input_count;
    part.input = inputs;
    part.n_output = output_count;
    part.output = outputs;
    return part;
}

static inline Onnx__FunctionProto onnx_function(size_t node_count, Onnx__NodeProto **nodes,
                                                size_t input_count, char **inputs,
                                                size_t output_count, char **outputs)
{
    Onnx__FunctionProto function = ONNX__FUNCTION_PROTO__INIT;
    function.n_node = node_count;
    function.node = nodes;
    function.n_input = input_count;
    function.input = inputs;
    function.n_output = output_count;
    function.output = outputs;
    return function;
}
