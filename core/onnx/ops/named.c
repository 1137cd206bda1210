/* Building an op by its name, and the activations that only fused and recurrent ops still name. */
#include "onnx/ops/named.h"

#include <math.h>
#include <string.h>
#include <strings.h>

tn_status onnx_build_in(onnx_call *call, const char *domain, const char *name, tn_node *inputs,
                        size_t count)
{
    onnx_call inner = *call;
    inner.op = onnx_find_op(domain, name);
    inner.inputs = inputs;
    inner.input_count = count;
    tn_status status = inner.op->build(&inner);
    call->mistyped = inner.mistyped;
    return status;
}

tn_status onnx_build_as(onnx_call *call, const char *name, tn_node *inputs, size_t count)
{
    return onnx_build_in(call, NULL, name, inputs, count);
}

tn_status onnx_as_standard(onnx_call *call)
{
    return onnx_build_as(call, call->op->name, call->inputs, call->input_count);
}

tn_status onnx_refuse_input(const onnx_call *call, size_t index, const char *name)
{
    FAIL_UNLESS(!onnx_optional(call, index), TN_UNSUPPORTED, "not supported: its input %s", name);
    return TN_OK;
}

tn_status onnx_refuse_attribute(onnx_call *call, const char *name)
{
    FAIL_UNLESS(!onnx_int(call, name, 0), TN_UNSUPPORTED, "not supported: its attribute %s", name);
    return TN_OK;
}

static const struct {
    const char *op, *first, *second;
} activations[] = {
    {"Affine", "alpha", "beta"},
    {"Clip", "min", "max"},
    {"Elu", "alpha", NULL},
    {"HardSigmoid", "alpha", "beta"},
    {"HardSwish", NULL, NULL},
    {"LeakyRelu", "alpha", NULL},
    {"ParametricSoftplus", "alpha", "beta"},
    {"Relu", NULL, NULL},
    {"ScaledTanh", "alpha", "beta"},
    {"Selu", "alpha", "gamma"},
    {"Sigmoid", NULL, NULL},
    {"Softplus", NULL, NULL},
    {"Softsign", NULL, NULL},
    {"Tanh", NULL, NULL},
    {"ThresholdedRelu", "alpha", NULL},
};

tn_status onnx_find_activation(ProtobufCBinaryData name, named_activation *found)
{
    const char *text = onnx_text((const char *)name.data);
    for (size_t i = 0; i < COUNT_OF(activations); i++)
        if (strlen(activations[i].op) == name.len &&
            !strncasecmp(activations[i].op, text, name.len)) {
            *found = (named_activation){
                activations[i].op, {activations[i].first, activations[i].second}, {NAN, NAN}};
            return TN_OK;
        }
    return FAIL(TN_UNSUPPORTED, "not supported: the activation '%.*s'", (int)name.len, text);
}

tn_node onnx_activate(const onnx_call *call, const named_activation *activation, tn_node x)
{
    enum { CLIP_HAS_ATTRIBUTES = 10 }; /* the last such opset */
    Onnx__AttributeProto attributes[2], *listed[2];
    Onnx__NodeProto node = ONNX__NODE_PROTO__INIT;
    node.attribute = listed;
    for (size_t i = 0; i < 2; i++) {
        if (!activation->parameters[i] || isnan(activation->values[i]))
            continue;
        onnx__attribute_proto__init(&attributes[i]);
        attributes[i].name = (char *)activation->parameters[i];
        attributes[i].f = activation->values[i];
        listed[node.n_attribute++] = &attributes[i];
    }
    tn_node y = NULL;
    onnx_call inner = *call;
    inner.proto = &node;
    inner.opset = CLIP_HAS_ATTRIBUTES;
    inner.outputs = &y;
    inner.output_count = 1;
    tn_status status = onnx_build_as(&inner, activation->op, &x, 1);
    return status ? tn_graph_fail(call->graph, status, "%s", tn_last_error()) : y;
}

static tn_status affine(onnx_call *call)
{
    tn_node scaled = onnx_times(call->inputs[0], onnx_float(call, "alpha", 1));
    return onnx_yield(call, onnx_plus(scaled, onnx_float(call, "beta", 0)));
}

/* alpha * f(beta * x) */
static tn_status scaled_function(onnx_call *call)
{
    tn_node y = call->op->unary(onnx_times(call->inputs[0], onnx_float(call, "beta", 1)));
    return onnx_yield(call, onnx_times(y, onnx_float(call, "alpha", 1)));
}

const onnx_op onnx_named_ops[] = {
    {"Affine", 1, 1, 1, .build = affine},
    {"ParametricSoftplus", 1, 1, 1, scaled_function, .unary = tn_softplus},
    {"ScaledTanh", 1, 1, 1, scaled_function, .unary = tn_tanh},
    {0},
};
