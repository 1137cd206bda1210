/* Arithmetic, maths functions, comparisons, logic and casts. */
#include "onnx/op.h"

#include <math.h>

tn_status onnx_unary(onnx_call *call)
{
    return onnx_yield(call, call->op->unary(call->inputs[0]));
}

/* Before opset 7 the second operand could line up with any axis of the first. */
static tn_status second_operand(onnx_call *call, tn_node *b)
{
    *b = call->inputs[1];
    if (call->opset >= 7 || !onnx_int(call, "broadcast", 0) || !onnx_attribute(call, "axis"))
        return TN_OK;
    int64_t rank = onnx_rank(call->inputs[0]), axis;
    TN_TRY(onnx_axis(onnx_int(call, "axis", 0), rank, &axis));
    for (int64_t end = axis + onnx_rank(*b); end < rank; end++)
        *b = onnx_insert_axis(*b, onnx_rank(*b));
    return TN_OK;
}

static tn_status binary(onnx_call *call)
{
    tn_node b;
    TN_TRY(second_operand(call, &b));
    return onnx_yield(call, call->op->binary(call->inputs[0], b));
}

static tn_status variadic(onnx_call *call)
{
    tn_node result = call->inputs[0];
    for (size_t i = 1; i < call->input_count; i++)
        result = call->op->binary(result, call->inputs[i]);
    return onnx_yield(call, result);
}

static tn_status mean(onnx_call *call)
{
    tn_node sum = tn_add_n(call->inputs, call->input_count);
    return onnx_yield(call, tn_divide(sum, tn_scalar(sum, (double)call->input_count)));
}

static tn_status sum(onnx_call *call)
{
    return onnx_yield(call, tn_add_n(call->inputs, call->input_count));
}

/* The exponent may be of any type; the result is of the base's. */
static tn_node power(tn_node base, tn_node exponent)
{
    tn_type type = tn_node_type(base), common = type;
    if (tn_node_type(exponent) != type)
        common = !tn_type_is_float(type) && tn_type_is_float(tn_node_type(exponent))
                     ? TN_F64
                     : tn_type_widen(type);
    tn_node result = tn_cast(tn_pow(tn_cast(base, common), tn_cast(exponent, common)), type);
    if (type != TN_I64 || common != TN_F64)
        return result;
    /* f64 cannot hold every i64, so whole powers are taken of the integer itself. */
    tn_node whole = tn_cast(exponent, type);
    return tn_where(tn_equal(tn_cast(whole, tn_node_type(exponent)), exponent), tn_pow(base, whole),
                    result);
}

static tn_status mod(onnx_call *call)
{
    tn_node a = call->inputs[0], b = call->inputs[1];
    if (onnx_int(call, "fmod", 0))
        return onnx_yield(call, tn_mod(a, b));
    tn_node rest = tn_floor_mod(a, b), zero = tn_scalar(rest, 0);
    if (tn_type_is_float(tn_node_type(rest))) /* even a zero has the divisor's sign */
        rest = tn_where(tn_equal(rest, zero),
                        tn_where(tn_less(b, zero), tn_scalar(rest, -0.0), zero), rest);
    return onnx_yield(call, rest);
}

static tn_status is_inf(onnx_call *call)
{
    tn_node x = call->inputs[0], result = tn_fill(call->graph, TN_BOOL, tn_node_shape(x), 0);
    if (onnx_int(call, "detect_positive", 1))
        result = tn_equal(x, tn_scalar(x, INFINITY));
    if (onnx_int(call, "detect_negative", 1))
        result = tn_or(result, tn_equal(x, tn_scalar(x, -INFINITY)));
    return onnx_yield(call, result);
}

static tn_status where(onnx_call *call)
{
    return onnx_yield(call, tn_where(call->inputs[0], call->inputs[1], call->inputs[2]));
}

static tn_status cast(onnx_call *call)
{
    tn_type type = TN_F32;
    REQUIRE(onnx_attribute(call, "to"), "attribute 'to' is missing");
    TN_TRY(onnx_type(call, "to", &type));
    return onnx_yield_cast(call, call->inputs[0], type);
}

static tn_status cast_like(onnx_call *call)
{
    return onnx_yield_cast(call, call->inputs[0], tn_node_type(call->inputs[1]));
}

#define UNARY(name, function)                                                                      \
    {                                                                                              \
        name, 1, 1, 1, onnx_unary, .unary = (function)                                             \
    }
#define BINARY(name, function)                                                                     \
    {                                                                                              \
        name, 1, 2, 2, binary, .binary = (function)                                                \
    }
#define PASSING_ON(name, function)                                                                 \
    {                                                                                              \
        name, 1, 2, 2, binary, .binary = (function), .passes_on = true                             \
    }

const onnx_op onnx_elementwise_ops[] = {
    UNARY("Abs", tn_abs),
    UNARY("Acos", tn_acos),
    UNARY("Acosh", tn_acosh),
    UNARY("Asin", tn_asin),
    UNARY("Asinh", tn_asinh),
    UNARY("Atan", tn_atan),
    UNARY("Atanh", tn_atanh),
    UNARY("BitwiseNot", tn_not),
    UNARY("Ceil", tn_ceil),
    UNARY("Cos", tn_cos),
    UNARY("Cosh", tn_cosh),
    UNARY("Erf", tn_erf),
    UNARY("Exp", tn_exp),
    UNARY("Expm1", tn_expm1),
    UNARY("Floor", tn_floor),
    UNARY("IsNaN", tn_is_nan),
    UNARY("Log", tn_log),
    UNARY("Log1p", tn_log1p),
    UNARY("Neg", tn_negate),
    UNARY("Not", tn_not),
    UNARY("Reciprocal", tn_reciprocal),
    UNARY("Round", tn_round),
    UNARY("Sign", tn_sign),
    UNARY("Sin", tn_sin),
    UNARY("Sinh", tn_sinh),
    UNARY("Sqrt", tn_sqrt),
    UNARY("Tan", tn_tan),
    UNARY("Tanh", tn_tanh),
    PASSING_ON("Add", tn_add),
    PASSING_ON("Sub", tn_subtract),
    PASSING_ON("Mul", tn_multiply),
    BINARY("Div", tn_divide),
    BINARY("Equal", tn_equal),
    BINARY("And", tn_and),
    BINARY("BitwiseAnd", tn_and),
    BINARY("BitwiseOr", tn_or),
    BINARY("BitwiseXor", tn_xor),
    BINARY("Greater", tn_greater),
    BINARY("GreaterOrEqual", tn_greater_equal),
    BINARY("Less", tn_less),
    BINARY("LessOrEqual", tn_less_equal),
    BINARY("Or", tn_or),
    BINARY("Pow", power),
    BINARY("Xor", tn_xor),
    {"Cast", 6, 1, 1, .build = cast},
    {"CastLike", 1, 2, 2, cast_like, .unread = INPUT(1), .typed_by = 1},
    {"IsInf", 1, 1, 1, .build = is_inf},
    {"Max", 1, 1, ONNX_MANY, variadic, .binary = tn_maximum},
    {"Mean", 1, 1, ONNX_MANY, mean, .widens = true},
    {"Min", 1, 1, ONNX_MANY, variadic, .binary = tn_minimum},
    {"Mod", 1, 2, 2, .build = mod},
    {"Sum", 1, 1, ONNX_MANY, .build = sum},
    {"Where", 1, 3, 3, where, .typed_by = 1},
    {0},
};
