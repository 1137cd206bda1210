/* Arithmetic on floats and integers. The operands of a gradient already have the node's shape. */
#include "graph/recognize.h"

static void add_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)node, (void)wanted;
    gradients[0] = gradients[1] = dy[0];
}

tn_node tn_add(tn_node a, tn_node b)
{
    return recognize_rotation(binary_op("add", TN_CODE_ADD, NUMBERS, add_gradient, a, b));
}

tn_node tn_add_n(const tn_node *terms, size_t count)
{
    BEGIN_SCOPE(NULL, "add_n", terms, count, ALL_REQUIRED);
    terms = promote_all(terms, count);
    OP_TRY(check_types(NUMBERS, terms, count));
    tn_node sum = widen(terms[0]);
    for (size_t i = 1; i < count; i++)
        sum = tn_add(sum, widen(terms[i]));
    return tn_cast(sum, terms[0]->type);
}

static void subtract_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                              tn_node *gradients)
{
    (void)node;
    gradients[0] = dy[0];
    if (wanted[1])
        gradients[1] = tn_negate(dy[0]);
}

tn_node tn_subtract(tn_node a, tn_node b)
{
    return binary_op("subtract", TN_CODE_SUBTRACT, NUMBERS, subtract_gradient, a, b);
}

static void multiply_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                              tn_node *gradients)
{
    for (int i = 0; i < 2; i++)
        if (wanted[i])
            gradients[i] = tn_multiply(dy[0], normalize_again(node->inputs[1 - i]));
}

tn_node tn_multiply(tn_node a, tn_node b)
{
    return recognize_norm(
        binary_op("multiply", TN_CODE_MULTIPLY, NUMBERS, multiply_gradient, a, b));
}

static void divide_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    gradients[0] = tn_divide(dy[0], node->inputs[1]);
    if (wanted[1])
        gradients[1] = tn_negate(tn_multiply(gradients[0], node));
}

tn_node tn_divide(tn_node a, tn_node b)
{
    return recognize_norm(binary_op("divide", TN_CODE_DIVIDE, NUMBERS, divide_gradient, a, b));
}

/* How many times b was taken from a to leave `rest`. */
static tn_node whole_quotient(tn_node a, tn_node b, tn_node rest)
{
    return tn_round(tn_divide(tn_subtract(a, rest), b));
}

static void mod_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    gradients[0] = dy[0];
    if (wanted[1])
        gradients[1] =
            tn_negate(tn_multiply(dy[0], whole_quotient(node->inputs[0], node->inputs[1], node)));
}

tn_node tn_mod(tn_node a, tn_node b)
{
    return binary_op("mod", TN_CODE_REMAINDER, NUMBERS, mod_gradient, a, b);
}

/* Where a truncated division that leaves `rest` lies above the floored one. */
static tn_node truncates_upwards(tn_node rest, tn_node b)
{
    tn_node zero = tn_scalar(b, 0);
    return tn_and(tn_not_equal(rest, zero), tn_xor(tn_less(rest, zero), tn_less(b, zero)));
}

tn_node tn_floor_mod(tn_node a, tn_node b)
{
    BEGIN_OP("floor_mod", a, b);
    tn_node rest = tn_mod(a, b);
    return tn_where(truncates_upwards(rest, b), tn_add(rest, b), rest);
}

tn_node tn_floor_divide(tn_node a, tn_node b)
{
    BEGIN_OP("floor_divide", a, b);
    promote(&a, &b);
    OP_TRY(check_types(NUMBERS, NODES(a, b)));
    tn_type type = a->type;
    a = widen(a);
    b = widen(b);
    tn_node rest = tn_mod(a, b), quotient = tn_divide(a, b);
    /* floor(a / b) is one too high where the quotient rounds up to a whole number: 1 / 0.1. */
    if (tn_type_is_float(type))
        quotient = tn_where(equals(b, 0), quotient, whole_quotient(a, b, rest));
    quotient = tn_where(truncates_upwards(rest, b), plus(quotient, -1), quotient);
    return tn_stop_gradient(tn_cast(quotient, type));
}

static void pow_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    tn_node a = node->inputs[0], b = node->inputs[1];
    if (wanted[0])
        gradients[0] =
            zero_where(equals(b, 0), tn_multiply(tn_multiply(dy[0], b), tn_pow(a, plus(b, -1))));
    if (wanted[1]) {
        tn_node flat = tn_and(equals(a, 0), tn_greater_equal(b, tn_scalar(b, 0)));
        gradients[1] = tn_multiply(dy[0], zero_where(flat, tn_multiply(node, tn_log(a))));
    }
}

/* By repeated squaring. A negative power truncates to 0 unless the base is 1 or -1. */
static tn_node integer_power(tn_node a, tn_node b)
{
    double known;
    bool is_small = is_filled(b, &known) && known >= 0 && known <= INT32_MAX;
    int bits = is_small ? 32 - __builtin_clz((uint32_t)known | 1) : 8 * (int)tn_type_size(b->type);
    tn_node one = tn_scalar(a, 1), result = one, square = a;
    for (int bit = 0; bit < bits; bit++) {
        tn_node is_set = equals(tn_and(tn_shift_right(b, tn_scalar(b, bit)), one), 1);
        result = tn_multiply(result, tn_where(is_set, square, one));
        square = tn_square(square);
    }
    tn_node vanishes = tn_and(tn_less(b, tn_scalar(b, 0)), tn_not_equal(tn_abs(a), one));
    return is_small ? result : zero_where(vanishes, result);
}

tn_node tn_pow(tn_node a, tn_node b)
{
    a = autocast_widen(a);
    BEGIN_OP("pow", a, b);
    promote(&a, &b);
    OP_TRY(check_types(NUMBERS, NODES(a, b)));
    tn_shape shape = a->shape;
    OP_TRY(broadcast_shapes(&shape, b->shape));
    if (is_filled_with(b, 1))
        return tn_broadcast(a, shape);
    if (is_filled_with(b, 2))
        return tn_broadcast(tn_square(a), shape);
    if (!tn_type_is_float(a->type))
        return integer_power(a, b);
    return binary_op("pow", TN_CODE_POW, FLOATS, pow_gradient, a, b);
}

static void extreme_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                             tn_node *gradients)
{
    tn_node share = tn_where(tn_equal(node->inputs[0], node->inputs[1]), times(dy[0], 0.5), dy[0]);
    bool is_maximum = node->as.instruction.code == TN_CODE_MAX;
    for (int i = 0; i < 2; i++) {
        tn_node own = node->inputs[i], other = node->inputs[1 - i];
        if (wanted[i])
            gradients[i] =
                zero_where(is_maximum ? tn_less(own, other) : tn_less(other, own), share);
    }
}

tn_node tn_minimum(tn_node a, tn_node b)
{
    return binary_op("minimum", TN_CODE_MIN, NUMBERS, extreme_gradient, a, b);
}

tn_node tn_maximum(tn_node a, tn_node b)
{
    return binary_op("maximum", TN_CODE_MAX, NUMBERS, extreme_gradient, a, b);
}

static tn_node negate_derivative(derivative_at at)
{
    return tn_negate(at.dy);
}

tn_node tn_negate(tn_node x)
{
    return unary_op("negate", TN_CODE_NEGATE, NUMBERS, negate_derivative, x);
}

static tn_node abs_derivative(derivative_at at)
{
    return tn_multiply(at.dy, tn_sign(at.x));
}

tn_node tn_abs(tn_node x)
{
    return unary_op("abs", TN_CODE_ABS, NUMBERS, abs_derivative, x);
}

tn_node tn_sign(tn_node x)
{
    BEGIN_OP("sign", x);
    tn_node zero = tn_scalar(x, 0);
    return tn_where(tn_greater(x, zero), tn_scalar(x, 1),
                    tn_where(tn_less(x, zero), tn_scalar(x, -1), zero));
}

static tn_node square_derivative(derivative_at at)
{
    return tn_multiply(times(at.dy, 2), at.x);
}

tn_node tn_square(tn_node x)
{
    x = autocast_widen(x);
    BEGIN_OP("square", x);
    return with_derivative(tn_multiply(x, x), x, square_derivative, NULL);
}

tn_node tn_squared_difference(tn_node a, tn_node b)
{
    a = autocast_widen(a);
    b = autocast_widen(b);
    BEGIN_OP("squared_difference", a, b);
    return tn_square(tn_subtract(a, b));
}

static tn_node to_whole_number(const char *name, tn_code code, tn_node x)
{
    return x && type_is_in(x->type, INTEGERS) ? x : unary_op(name, code, FLOATS, NULL, x);
}

tn_node tn_floor(tn_node x)
{
    return to_whole_number("floor", TN_CODE_FLOOR, x);
}

tn_node tn_ceil(tn_node x)
{
    return to_whole_number("ceil", TN_CODE_CEIL, x);
}

tn_node tn_round(tn_node x)
{
    return to_whole_number("round", TN_CODE_ROUND, x);
}
