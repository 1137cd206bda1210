/* The shape arithmetic that exporters write, done on the host. Each op has been built already, so
 * its operands fit together and the result's type and shape are known. A case that is left alone
 * here is compiled and run instead. */
#include "onnx/op.h"

#include <string.h>

static tn_status new_result(onnx_call *call, char **result)
{
    tn_node output = call->outputs[0];
    TRY_ALLOC(*result = onnx_pool_alloc(call->pool, (size_t)onnx_count(output),
                                        tn_type_size(tn_node_type(output))));
    call->result = *result;
    return TN_OK;
}

/* Whether no input is broadcast, other than a single number. */
static bool inputs_line_up(const onnx_call *call, size_t input_count)
{
    for (size_t i = 0; i < input_count; i++) {
        int64_t count = onnx_count(call->inputs[i]);
        if (count != 1 && count != onnx_count(call->outputs[0]))
            return false;
    }
    return true;
}

static const char *element(const onnx_call *call, size_t input, int64_t index)
{
    tn_node node = call->inputs[input];
    int64_t position = onnx_count(node) == 1 ? 0 : index;
    return (const char *)call->known[input] + position * tn_type_size(tn_node_type(node));
}

static int64_t integer(const onnx_call *call, size_t input, int64_t index)
{
    int64_t value;
    tn_convert(&value, TN_I64, element(call, input, index), tn_node_type(call->inputs[input]), 1);
    return value;
}

tn_status onnx_fold_same(onnx_call *call)
{
    call->result = call->known[0];
    return TN_OK;
}

tn_status onnx_fold_cast(onnx_call *call)
{
    char *result;
    TN_TRY(new_result(call, &result));
    tn_convert(result, tn_node_type(call->outputs[0]), call->known[0],
               tn_node_type(call->inputs[0]), (size_t)onnx_count(call->outputs[0]));
    return TN_OK;
}

tn_status onnx_fold_concat(onnx_call *call)
{
    if (onnx_rank(call->outputs[0]) != 1)
        return TN_OK;
    char *next;
    TN_TRY(new_result(call, &next));
    for (size_t i = 0; i < call->input_count; i++) {
        tn_node part = call->inputs[i];
        next = mempcpy(next, call->known[i], onnx_count(part) * tn_type_size(tn_node_type(part)));
    }
    return TN_OK;
}

tn_status onnx_fold_gather(onnx_call *call)
{
    if (onnx_rank(call->inputs[0]) != 1)
        return TN_OK;
    char *result;
    TN_TRY(new_result(call, &result));
    int64_t length = onnx_count(call->inputs[0]);
    size_t size = tn_type_size(tn_node_type(call->inputs[0]));
    for (int64_t i = 0; i < onnx_count(call->outputs[0]); i++) {
        int64_t position;
        TN_TRY(onnx_position(integer(call, 1, i), length, &position));
        memcpy(result + i * size, element(call, 0, position), size);
    }
    return TN_OK;
}

tn_status onnx_fold_slice(onnx_call *call, int64_t start, int64_t step)
{
    char *result;
    TN_TRY(new_result(call, &result));
    size_t size = tn_type_size(tn_node_type(call->inputs[0]));
    for (int64_t i = 0; i < onnx_count(call->outputs[0]); i++)
        memcpy(result + i * size, element(call, 0, start + i * step), size);
    return TN_OK;
}

tn_status onnx_fold_where(onnx_call *call)
{
    if (!inputs_line_up(call, 3))
        return TN_OK;
    char *result;
    TN_TRY(new_result(call, &result));
    size_t size = tn_type_size(tn_node_type(call->outputs[0]));
    for (int64_t i = 0; i < onnx_count(call->outputs[0]); i++)
        memcpy(result + i * size, element(call, integer(call, 0, i) ? 1 : 2, i), size);
    return TN_OK;
}

static int64_t combine(tn_code code, int64_t a, int64_t b)
{
    uint64_t left = (uint64_t)a, right = (uint64_t)b;
    switch (code) {
    case TN_CODE_ADD:
        return (int64_t)(left + right);
    case TN_CODE_SUBTRACT:
        return (int64_t)(left - right);
    case TN_CODE_MULTIPLY:
        return (int64_t)(left * right);
    case TN_CODE_DIVIDE:
        return b == 0 || b == -1 ? (int64_t)(left * right) : a / b;
    default:
        return a == b;
    }
}

tn_status onnx_fold_integers(onnx_call *call)
{
    tn_type given = tn_node_type(call->inputs[0]);
    if (tn_type_is_float(given) || given == TN_U64 || !inputs_line_up(call, 2))
        return TN_OK;
    char *result;
    TN_TRY(new_result(call, &result));
    tn_type type = tn_node_type(call->outputs[0]);
    for (int64_t i = 0; i < onnx_count(call->outputs[0]); i++) {
        int64_t value =
            combine((tn_code)call->op->variant, integer(call, 0, i), integer(call, 1, i));
        tn_convert(result + i * tn_type_size(type), type, &value, TN_I64, 1);
    }
    return TN_OK;
}

tn_status onnx_fold_broadcast(onnx_call *call)
{
    if (!inputs_line_up(call, 1))
        return TN_OK;
    char *result;
    TN_TRY(new_result(call, &result));
    size_t size = tn_type_size(tn_node_type(call->outputs[0]));
    for (int64_t i = 0; i < onnx_count(call->outputs[0]); i++)
        memcpy(result + i * size, element(call, 0, i), size);
    return TN_OK;
}
