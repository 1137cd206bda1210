/* Elementwise ops against C's maths library and plain formulas. */
#include "graph/probes.h"

typedef struct unary_case {
    const char *name;
    tn_node (*op)(tn_node);
    double (*formula)(double);
    double low, high;
} unary_case;

#define UNARY(name, formula, low, high) ((unary_case){#name, tn_##name, formula, low, high})

static void expect_mapped(place where, probe *p, tn_node y, tn_node x, double (*formula)(double))
{
    tn_shape shape = tn_node_shape(x);
    double *expected = zeros(p, shape);
    for (int i = 0; i < shape.sizes[0]; i++)
        expected[i] = formula(values_of(p, x)[i]);
    expect_at(where, p, y, shape, false, expected, (size_t)shape.sizes[0]);
    check_gradient_at(where, p, y, &x, 1);
    check_gradient_at(where, p, slope(y, x), &x, 1);
}

static void check_unary(probe *p, const unary_case *cases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        tn_node x = drawn(p, TN_SHAPE(37), cases[i].low, cases[i].high);
        expect_mapped(HERE(cases[i].name), p, cases[i].op(x), x, cases[i].formula);
    }
}

#define FORMULA(name, value)                                                                       \
    static double name(double x)                                                                   \
    {                                                                                              \
        return (value);                                                                            \
    }

FORMULA(negate, -x)
FORMULA(sign, x > 0 ? 1 : -1)
FORMULA(square, pow(x, 2))
FORMULA(reciprocal, 1 / x)
FORMULA(rsqrt, 1 / sqrt(x))

void unary_functions(probe *p)
{
    const unary_case cases[] = {
        UNARY(negate, negate, -3, 3),   UNARY(abs, fabs, -3, 3),
        UNARY(sign, sign, -3, 3),       UNARY(square, square, -3, 3),
        UNARY(floor, floor, -9, 9),     UNARY(ceil, ceil, -9, 9),
        UNARY(round, rint, -9, 9),      UNARY(reciprocal, reciprocal, 0.2, 4),
        UNARY(sqrt, sqrt, 0.1, 9),      UNARY(rsqrt, rsqrt, 0.1, 9),
        UNARY(exp, exp, -3, 3),         UNARY(expm1, expm1, -1, 1),
        UNARY(log, log, 0.1, 9),        UNARY(log1p, log1p, -0.9, 3),
        UNARY(sin, sin, -7, 7),         UNARY(cos, cos, -7, 7),
        UNARY(tan, tan, -1.3, 1.3),     UNARY(asin, asin, -0.95, 0.95),
        UNARY(acos, acos, -0.95, 0.95), UNARY(atan, atan, -5, 5),
        UNARY(sinh, sinh, -3, 3),       UNARY(cosh, cosh, -3, 3),
        UNARY(tanh, tanh, -3, 3),       UNARY(asinh, asinh, -9, 9),
        UNARY(acosh, acosh, 1.1, 9),    UNARY(atanh, atanh, -0.95, 0.95),
        UNARY(erf, erf, -2, 2),
    };
    check_unary(p, cases, COUNT_OF(cases));
}

FORMULA(relu, fmax(x, 0))
FORMULA(relu6, fmin(relu(x), 6))
FORMULA(crelu, fmin(relu(x), 1))
FORMULA(screlu, square(crelu(x)))
FORMULA(squared_relu, square(relu(x)))
FORMULA(sigmoid, 1 / (1 + exp(-x)))
FORMULA(softplus, log(1 + exp(x)))
FORMULA(silu, x / (1 + exp(-x)))
FORMULA(gelu, erfc(-x / sqrt(2)) * x / 2)
FORMULA(gelu_tanh, (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3)))) * x / 2)
FORMULA(clamped, fmin(fmax(x, -0.5), 1.25))
FORMULA(leaky, x > 0 ? x : 0.1 * x)
FORMULA(folded, x > 0 ? x : -2 * x)
FORMULA(elu, x > 0 ? x : 1.7 * (exp(x) - 1))
FORMULA(abs_power, pow(fabs(x), 2.5))

void activations(probe *p)
{
    const unary_case cases[] = {
        UNARY(relu, relu, -3, 3),
        UNARY(relu6, relu6, -3, 9),
        UNARY(crelu, crelu, -1, 2),
        UNARY(screlu, screlu, -1, 2),
        UNARY(squared_relu, squared_relu, -3, 3),
        UNARY(sigmoid, sigmoid, -4, 4),
        UNARY(softplus, softplus, -4, 4),
        UNARY(silu, silu, -4, 4),
        UNARY(gelu, gelu, -4, 4),
        UNARY(gelu_tanh, gelu_tanh, -4, 4),
    };
    check_unary(p, cases, COUNT_OF(cases));
    tn_node x = drawn(p, TN_SHAPE(37), -2, 2);
    expect_mapped(HERE("clamp"), p, tn_clamp(x, -0.5, 1.25), x, clamped);
    expect_mapped(HERE("leaky_relu"), p, tn_leaky_relu(x, 0.1), x, leaky);
    expect_mapped(HERE("a negative slope"), p, tn_leaky_relu(x, -2), x, folded);
    expect_mapped(HERE("elu"), p, tn_elu(x, 1.7), x, elu);
    expect_mapped(HERE("abs_power"), p, tn_abs_power(x, 2.5), x, abs_power);

    tn_node halves = given(p, p->type, TN_SHAPE(2, 4), 1, 2, 3, 4, 5, 6, 7, 8);
    expect(p, tn_pairwise_product(halves), TN_SHAPE(2, 2), 3, 8, 35, 48);
    check_gradient(p, tn_pairwise_product(halves), halves);
}

#define FORMULA_OF_TWO(name, value)                                                                \
    static double name(double a, double b)                                                         \
    {                                                                                              \
        return (value);                                                                            \
    }

FORMULA_OF_TWO(add, a + b)
FORMULA_OF_TWO(subtract, a - b)
FORMULA_OF_TWO(multiply, (a) * (b))
FORMULA_OF_TWO(divide, a / b)
FORMULA_OF_TWO(floor_divide, floor(a / b))
FORMULA_OF_TWO(floor_mod, a - b * floor(a / b))
FORMULA_OF_TWO(squared_difference, square(a - b))
FORMULA_OF_TWO(swiglu, silu(a) * b)
FORMULA_OF_TWO(cubed_error, pow(fabs(a - b), 3))
FORMULA_OF_TWO(twice_and_once, 2 * a + b)

static tn_node cubed_error_op(tn_node a, tn_node b)
{
    return tn_power_error(a, b, 3);
}

static tn_node twice_and_once_op(tn_node a, tn_node b)
{
    return tn_add_n(LIST_OF(tn_node, a, b, a));
}

/* Of [3, 1, 5] and [4, 1], so that both broadcast. */
void binary_functions(probe *p)
{
    static const struct {
        const char *name;
        tn_node (*op)(tn_node, tn_node);
        double (*formula)(double, double);
        double lowest_a, lowest_b;
    } cases[] = {
        {"add", tn_add, add, -3, -3},
        {"subtract", tn_subtract, subtract, -3, -3},
        {"multiply", tn_multiply, multiply, -3, -3},
        {"divide", tn_divide, divide, -3, 0.5},
        {"floor_divide", tn_floor_divide, floor_divide, -3, 0.5},
        {"mod", tn_mod, fmod, -3, 0.5},
        {"floor_mod", tn_floor_mod, floor_mod, -3, 0.5},
        {"pow", tn_pow, pow, 0.5, -2},
        {"minimum", tn_minimum, fmin, -3, -3},
        {"maximum", tn_maximum, fmax, -3, -3},
        {"squared_difference", tn_squared_difference, squared_difference, -3, -3},
        {"swiglu", tn_swiglu, swiglu, -3, -3},
        {"power_error", cubed_error_op, cubed_error, -3, -3},
        {"add_n", twice_and_once_op, twice_and_once, -3, -3},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tn_node a = drawn(p, TN_SHAPE(3, 1, 5), cases[i].lowest_a, 3);
        tn_node b = drawn(p, TN_SHAPE(4, 1), cases[i].lowest_b, 3), y = cases[i].op(a, b);
        double expected[3 * 4 * 5];
        for (size_t k = 0; k < COUNT_OF(expected); k++)
            expected[k] =
                cases[i].formula(values_of(p, a)[k / 20 * 5 + k % 5], values_of(p, b)[k / 5 % 4]);
        expect_at(HERE(cases[i].name), p, y, TN_SHAPE(3, 4, 5), false, expected,
                  COUNT_OF(expected));
        check_gradient_at(HERE(cases[i].name), p, y, LIST_OF(tn_node, a, b));
    }
}

void logic(probe *p)
{
    tn_node a = vector(p, p->type, 1, 2, 3, NAN, INFINITY), b = vector(p, p->type, 2, 2, 2, 2, 2);
    expect_vector(p, tn_equal(a, b), 0, 1, 0, 0, 0);
    expect_vector(p, tn_not_equal(a, b), 1, 0, 1, 1, 1);
    expect_vector(p, tn_less(a, b), 1, 0, 0, 0, 0);
    expect_vector(p, tn_less_equal(a, b), 1, 1, 0, 0, 0);
    expect_vector(p, tn_greater(a, b), 0, 0, 1, 0, 1);
    expect_vector(p, tn_greater_equal(a, b), 0, 1, 1, 0, 1);
    expect_vector(p, tn_is_nan(a), 0, 0, 0, 1, 0);
    expect_vector(p, tn_is_finite(a), 1, 1, 1, 0, 0);

    tn_node left = vector(p, TN_BOOL, 0, 0, 1, 1), right = vector(p, TN_BOOL, 0, 1, 0, 1);
    expect_vector(p, tn_and(left, right), 0, 0, 0, 1);
    expect_vector(p, tn_or(left, right), 0, 1, 1, 1);
    expect_vector(p, tn_xor(left, right), 0, 1, 1, 0);
    expect_vector(p, tn_not(left), 1, 1, 0, 0);

    tn_node x = vector(p, p->type, 1, 2, 3, 4), other = given(p, p->type, TN_SCALAR, -1);
    expect_vector(p, tn_where(right, x, other), -1, 2, -1, 4);
    check_gradient(p, tn_where(right, x, other), x, other);
    expect_vector(p, slope(tn_multiply(x, tn_stop_gradient(x)), x), 1, 2, 3, 4);
    expect_vector(p, slope(tn_cast(tn_cast(x, TN_I32), p->type), x), 0, 0, 0, 0);
    expect_vector(p, slope(tn_square(tn_cast(x, TN_F16)), x), 2, 4, 6, 8);
    expect_vector(p, tn_range(p->graph, p->type, 4, 1, -0.5), 1, 0.5, 0, -0.5);
}

void integers(probe *p)
{
    tn_node a = vector(p, TN_I32, 7, -7, 7, -7, 5, INT32_MIN, 6);
    tn_node b = vector(p, TN_I32, 2, 2, -2, -2, 0, -1, -3);
    expect_vector(p, tn_divide(a, b), 3, -3, -3, 3, 0, INT32_MIN, -2);
    expect_vector(p, tn_mod(a, b), 1, -1, 1, -1, 0, 0, 0);
    expect_vector(p, tn_floor_divide(a, b), 3, -4, -4, 3, 0, INT32_MIN, -2);
    expect_vector(p, tn_floor_mod(a, b), 1, 1, -1, -1, 0, 0, 0);
    expect_vector(p, tn_sign(b), 1, 1, -1, -1, 0, -1, -1);
    expect_vector(p, tn_clamp(a, -2, 6), 6, -2, 6, -2, 5, -2, 6);
    expect_vector(p, tn_and(a, b), 2, 0, 6, -8, 0, INT32_MIN, 4);
    expect_vector(p, tn_not(b), -3, -3, 1, 1, -1, 0, 2);
    expect_vector(p, tn_shift_right(a, tn_scalar(a, 1)), 3, -4, 3, -4, 2, INT32_MIN / 2.0, 3);
    expect_vector(p, tn_shift_left(b, tn_scalar(a, 3)), 16, 16, -16, -16, 0, -8, -24);
    expect_vector(p, tn_pow(b, tn_scalar(b, 5)), 32, 32, -32, -32, 0, -1, -243);
    expect_vector(
        p, tn_pow(vector(p, TN_I32, 3, 0, 2, -1, -1, 1), vector(p, TN_I32, 7, 0, -1, -3, -2, -5)),
        2187, 1, 0, -1, 1, 1);
    expect_vector(p, tn_range(p->graph, TN_I32, 3, 10, -4), 10, 6, 2);

    tn_node bytes = vector(p, TN_U8, 200, 100, 3);
    expect_vector(p, tn_divide(tn_add(bytes, bytes), tn_scalar(bytes, 2)), 72, 100, 3);
    expect_vector(p, tn_clamp(bytes, -5, 300), 200, 100, 3);
    expect(p, tn_mean(bytes), TN_SCALAR, 101);
    expect_vector(p, tn_cast(vector(p, p->type, -2.75, 2.75, NAN, 1e30), TN_I32), -2, 2, 0,
                  INT32_MAX);
    expect_vector(p, tn_cast(vector(p, p->type, 300, -1, 1e30, -1e30), TN_U8), 44, 255, 255, 0);
}
