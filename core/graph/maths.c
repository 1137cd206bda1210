/* Functions of floats, each after its derivative. */
#include "graph/recognize.h"

#include <math.h>

tn_node composed_op(const char *name, tn_node (*function)(tn_node), node_derivative_fn *derivative,
                    tn_node x)
{
    BEGIN_OP(name, x);
    OP_TRY(check_types(FLOATS, &x, 1));
    return with_derivative(function(widen(x)), x, derivative, NULL);
}

/* 1 - x^2, without losing digits near 1. */
static tn_node one_minus_square(tn_node x)
{
    return tn_multiply(one_minus(x), plus(x, 1));
}

tn_node tn_reciprocal(tn_node x)
{
    x = autocast_widen(x);
    BEGIN_OP("reciprocal", x);
    OP_TRY(check_types(FLOATS, &x, 1));
    return tn_divide(tn_scalar(x, 1), x);
}

static tn_node sqrt_derivative(derivative_at at)
{
    return tn_divide(times(at.dy, 0.5), at.y);
}

tn_node tn_sqrt(tn_node x)
{
    return unary_op("sqrt", TN_CODE_SQRT, FLOATS, sqrt_derivative, x);
}

static tn_node rsqrt_value(tn_node x)
{
    return tn_reciprocal(tn_sqrt(x));
}

static tn_node rsqrt_derivative(derivative_at at)
{
    return tn_multiply(tn_multiply(times(at.dy, -0.5), at.y), tn_square(at.y));
}

tn_node tn_rsqrt(tn_node x)
{
    return composed_op("rsqrt", rsqrt_value, rsqrt_derivative, autocast_widen(x));
}

static tn_node exp_derivative(derivative_at at)
{
    return tn_multiply(at.dy, at.y);
}

tn_node tn_exp(tn_node x)
{
    return unary_op("exp", TN_CODE_EXP, FLOATS, exp_derivative, autocast_widen(x));
}

static tn_node expm1_derivative(derivative_at at)
{
    return tn_multiply(at.dy, tn_exp(at.x));
}

tn_node tn_expm1(tn_node x)
{
    return unary_op("expm1", TN_CODE_EXPM1, FLOATS, expm1_derivative, autocast_widen(x));
}

static tn_node log_derivative(derivative_at at)
{
    return tn_divide(at.dy, at.x);
}

/* The sum in a log-softmax has a term of exactly 1, beside which the small ones would be rounded
 * away. They are its whole logarithm, so such terms are counted apart. NULL for any other x. */
static tn_node log_of_shifted_exponentials(tn_node x)
{
    tn_node sum = primitive_behind(under_reshapes(x), TN_OP_REDUCE);
    if (!sum || sum->as.op->attributes.method != TN_METHOD_SUM ||
        !is_instruction(sum->inputs[0], TN_CODE_EXP) ||
        !is_instruction(sum->inputs[0]->inputs[0], TN_CODE_SUBTRACT))
        return NULL;
    uint32_t axes = sum->as.op->attributes.axes;
    tn_node terms = widen(sum->inputs[0]), is_one = equals(sum->inputs[0]->inputs[0], 0);
    tn_node ones = reduce_axes(tn_cast(is_one, terms->type), TN_METHOD_SUM, axes);
    tn_node others = reduce_axes(zero_where(is_one, terms), TN_METHOD_SUM, axes);
    tn_node y = tn_where(equals(ones, 0), unary_op("log", TN_CODE_LOG, FLOATS, NULL, others),
                         tn_log1p(tn_add(others, plus(ones, -1))));
    return with_derivative(tn_reshape(y, x->shape), x, log_derivative, NULL);
}

tn_node tn_log(tn_node x)
{
    x = autocast_widen(x);
    BEGIN_OP("log", x);
    tn_node exact = log_of_shifted_exponentials(x);
    return exact ? exact : unary_op("log", TN_CODE_LOG, FLOATS, log_derivative, x);
}

static tn_node log1p_derivative(derivative_at at)
{
    return tn_divide(at.dy, plus(at.x, 1));
}

tn_node tn_log1p(tn_node x)
{
    return unary_op("log1p", TN_CODE_LOG1P, FLOATS, log1p_derivative, autocast_widen(x));
}

static tn_node sin_derivative(derivative_at at)
{
    return tn_multiply(at.dy, tn_cos(at.x));
}

tn_node tn_sin(tn_node x)
{
    return unary_op("sin", TN_CODE_SIN, FLOATS, sin_derivative, x);
}

static tn_node cos_derivative(derivative_at at)
{
    return tn_multiply(tn_negate(at.dy), tn_sin(at.x));
}

tn_node tn_cos(tn_node x)
{
    return unary_op("cos", TN_CODE_COS, FLOATS, cos_derivative, x);
}

static tn_node tan_derivative(derivative_at at)
{
    return tn_multiply(at.dy, plus(tn_square(at.y), 1));
}

tn_node tn_tan(tn_node x)
{
    return unary_op("tan", TN_CODE_TAN, FLOATS, tan_derivative, autocast_widen(x));
}

static tn_node asin_derivative(derivative_at at)
{
    return tn_divide(at.dy, tn_sqrt(one_minus_square(at.x)));
}

tn_node tn_asin(tn_node x)
{
    return unary_op("asin", TN_CODE_ASIN, FLOATS, asin_derivative, x);
}

static tn_node acos_derivative(derivative_at at)
{
    return tn_negate(asin_derivative(at));
}

tn_node tn_acos(tn_node x)
{
    return unary_op("acos", TN_CODE_ACOS, FLOATS, acos_derivative, x);
}

static tn_node atan_derivative(derivative_at at)
{
    return tn_divide(at.dy, plus(tn_square(at.x), 1));
}

tn_node tn_atan(tn_node x)
{
    return unary_op("atan", TN_CODE_ATAN, FLOATS, atan_derivative, x);
}

static tn_node sinh_value(tn_node x)
{
    return times(tn_subtract(tn_expm1(x), tn_expm1(tn_negate(x))), 0.5);
}

static tn_node sinh_derivative(derivative_at at)
{
    return tn_multiply(at.dy, tn_cosh(at.x));
}

tn_node tn_sinh(tn_node x)
{
    return composed_op("sinh", sinh_value, sinh_derivative, autocast_widen(x));
}

static tn_node cosh_value(tn_node x)
{
    return times(tn_add(tn_exp(x), tn_exp(tn_negate(x))), 0.5);
}

static tn_node cosh_derivative(derivative_at at)
{
    return tn_multiply(at.dy, tn_sinh(at.x));
}

tn_node tn_cosh(tn_node x)
{
    return composed_op("cosh", cosh_value, cosh_derivative, autocast_widen(x));
}

static tn_node tanh_derivative(derivative_at at)
{
    return tn_multiply(at.dy, one_minus(tn_square(at.y)));
}

tn_node tn_tanh(tn_node x)
{
    return unary_op("tanh", TN_CODE_TANH, FLOATS, tanh_derivative, x);
}

/* Above 10^9 asinh and acosh are ln(2x) to the last bit, and their usual formulas may overflow. */
static tn_node unless_huge(tn_node x, tn_node usual)
{
    return tn_where(tn_greater(x, tn_scalar(x, 1e9)), plus(tn_log(x), M_LN2), usual);
}

static tn_node asinh_value(tn_node x)
{
    tn_node size = tn_abs(x), square = tn_square(x);
    tn_node excess = tn_divide(square, plus(tn_sqrt(plus(square, 1)), 1));
    tn_node result = unless_huge(size, tn_log1p(tn_add(size, excess)));
    return tn_where(tn_less(x, tn_scalar(x, 0)), tn_negate(result), result);
}

static tn_node asinh_derivative(derivative_at at)
{
    return tn_divide(at.dy, tn_sqrt(plus(tn_square(at.x), 1)));
}

tn_node tn_asinh(tn_node x)
{
    return composed_op("asinh", asinh_value, asinh_derivative, x);
}

/* sqrt(x^2 - 1), and NaN below 1. */
static tn_node hyperbola(tn_node x)
{
    return tn_multiply(tn_sqrt(plus(x, -1)), tn_sqrt(plus(x, 1)));
}

static tn_node acosh_value(tn_node x)
{
    return unless_huge(x, tn_log1p(tn_add(plus(x, -1), hyperbola(x))));
}

static tn_node acosh_derivative(derivative_at at)
{
    return tn_divide(at.dy, hyperbola(at.x));
}

tn_node tn_acosh(tn_node x)
{
    return composed_op("acosh", acosh_value, acosh_derivative, x);
}

static tn_node atanh_value(tn_node x)
{
    return times(tn_subtract(tn_log1p(x), tn_log1p(tn_negate(x))), 0.5);
}

static tn_node atanh_derivative(derivative_at at)
{
    return tn_divide(at.dy, one_minus_square(at.x));
}

tn_node tn_atanh(tn_node x)
{
    return composed_op("atanh", atanh_value, atanh_derivative, x);
}

static tn_node erf_derivative(derivative_at at)
{
    return tn_multiply(times(at.dy, M_2_SQRTPI), tn_exp(tn_negate(tn_square(at.x))));
}

tn_node tn_erf(tn_node x)
{
    return unary_op("erf", TN_CODE_ERF, FLOATS, erf_derivative, x);
}
