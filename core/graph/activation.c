/* Activations. A derivative reads the output rather than the input where that loses nothing: the
 * next layer keeps the output anyway, so the input need never be stored. */
#include "base/types.h"
#include "graph/build.h"

#include <math.h>

/* The argument of the sigmoid that stands for GELU's tanh is x * (LINEAR + CUBIC * x^2). */
#define GELU_LINEAR (M_SQRT2 * M_2_SQRTPI)
#define GELU_CUBIC (GELU_LINEAR * 0.044715)

/* 0 where y has reached a bound. A NaN passes the gradient on. */
static tn_node within_bounds(tn_node y, tn_node gradient, double low, double high)
{
    if (low != -INFINITY)
        gradient = zero_where(tn_less_equal(y, tn_scalar(y, low)), gradient);
    if (high != INFINITY)
        gradient = zero_where(tn_greater_equal(y, tn_scalar(y, high)), gradient);
    return gradient;
}

static tn_node clamp_mask(derivative_at at)
{
    return within_bounds(at.y, at.dy, at.constants[0], at.constants[1]);
}

static tn_node clamp_derivative(derivative_at at)
{
    return derive_at_maxima(clamp_mask, at);
}

static tn_node clamp(const char *name, tn_node x, double low, double high)
{
    BEGIN_OP(name, x);
    OP_TRY(check_types(NUMBERS, &x, 1));
    /* A bound beyond a narrow integer's range must not wrap. */
    tn_node y = tn_type_is_float(x->type) ? x : widen(x);
    if (is_unsigned(y->type)) {
        low = fmin(fmax(low, 0), type_records[y->type].highest);
        high = fmin(fmax(high, 0), type_records[y->type].highest);
    }
    tn_node lowest = tn_scalar(y, low), highest = tn_scalar(y, high);
    if (low != -INFINITY)
        y = tn_maximum(y, lowest);
    if (high != INFINITY)
        y = tn_minimum(y, highest);
    double rounded[2] = {0};
    is_filled(lowest, &rounded[0]);
    is_filled(highest, &rounded[1]);
    return with_derivative(y, x, clamp_derivative, rounded);
}

tn_node tn_clamp(tn_node x, double low, double high)
{
    return clamp("clamp", x, low, high);
}

tn_node tn_relu(tn_node x)
{
    return clamp("relu", x, 0, INFINITY);
}

tn_node tn_relu6(tn_node x)
{
    return clamp("relu6", x, 0, 6);
}

tn_node tn_crelu(tn_node x)
{
    return clamp("crelu", x, 0, 1);
}

static tn_node squared_clamp_derivative(derivative_at at)
{
    /* The root is the clamped x, and has that one's finite slope at 0. */
    tn_node clamped = with_derivative(tn_sqrt(at.y), at.x, clamp_derivative, at.constants);
    return within_bounds(at.y, tn_multiply(times(at.dy, 2), clamped), 0, at.constants[1]);
}

/* `high` is 1 or infinity, and so its own square. */
static tn_node squared_clamp(const char *name, tn_node x, double high)
{
    BEGIN_OP(name, x);
    tn_node y = tn_square(tn_clamp(x, 0, high));
    /* A 16-bit square has lost too much to give its root back. */
    if (tn_type_widen(x->type) != x->type)
        return y;
    return with_derivative(y, x, squared_clamp_derivative, (const double[2]){0, high});
}

tn_node tn_screlu(tn_node x)
{
    return squared_clamp("screlu", x, 1);
}

tn_node tn_squared_relu(tn_node x)
{
    return squared_clamp("squared_relu", x, INFINITY);
}

static tn_node is_positive(tn_node x)
{
    return tn_greater(x, tn_scalar(x, 0));
}

static tn_node leaky_relu_derivative(derivative_at at)
{
    double slope = at.constants[0];
    return tn_where(is_positive(slope >= 0 ? at.y : at.x), at.dy, times(at.dy, slope));
}

tn_node tn_leaky_relu(tn_node x, double slope)
{
    BEGIN_OP("leaky_relu", x);
    OP_TRY(check_types(FLOATS, &x, 1));
    tn_node wide = widen(x), y = tn_where(is_positive(wide), wide, times(wide, slope));
    return with_derivative(y, x, leaky_relu_derivative, (const double[2]){slope});
}

static tn_node elu_derivative(derivative_at at)
{
    tn_node below = tn_multiply(times(at.dy, at.constants[0]), tn_exp(at.x));
    return tn_where(is_positive(at.x), at.dy, below);
}

tn_node tn_elu(tn_node x, double alpha)
{
    BEGIN_OP("elu", x);
    OP_TRY(check_types(FLOATS, &x, 1));
    tn_node wide = widen(x), y = tn_where(is_positive(wide), wide, times(tn_expm1(wide), alpha));
    return with_derivative(y, x, elu_derivative, (const double[2]){alpha});
}

static tn_node sigmoid_derivative(derivative_at at)
{
    return tn_multiply(tn_multiply(at.dy, at.y), one_minus(at.y));
}

tn_node tn_sigmoid(tn_node x)
{
    return unary_op("sigmoid", TN_CODE_SIGMOID, FLOATS, sigmoid_derivative, x);
}

static tn_node softplus_value(tn_node x)
{
    return tn_add(tn_relu(x), tn_log1p(tn_exp(tn_negate(tn_abs(x)))));
}

static tn_node softplus_derivative(derivative_at at)
{
    return tn_multiply(at.dy, tn_sigmoid(at.x));
}

tn_node tn_softplus(tn_node x)
{
    return composed_op("softplus", softplus_value, softplus_derivative, autocast_widen(x));
}

/* The derivative of x * sigmoid(u(x)), from x * u'(x) and the sigmoid. */
static tn_node gated_slope(tn_node scaled_slope, tn_node gate)
{
    return tn_multiply(gate, plus(tn_multiply(scaled_slope, one_minus(gate)), 1));
}

static tn_node silu_derivative(derivative_at at)
{
    return tn_multiply(at.dy, gated_slope(at.x, tn_sigmoid(at.x)));
}

tn_node tn_silu(tn_node x)
{
    BEGIN_OP("silu", x);
    return with_derivative(tn_multiply(x, tn_sigmoid(x)), x, silu_derivative, NULL);
}

tn_node tn_swiglu(tn_node a, tn_node b)
{
    BEGIN_OP("swiglu", a, b);
    return tn_multiply(tn_silu(a), b);
}

static tn_node normal_probability(tn_node x)
{
    return plus(times(tn_erf(times(x, M_SQRT1_2)), 0.5), 0.5);
}

static tn_node gelu_value(tn_node x)
{
    return tn_multiply(x, normal_probability(x));
}

static tn_node gelu_derivative(derivative_at at)
{
    tn_node density = times(tn_exp(times(tn_square(at.x), -0.5)), M_2_SQRTPI * M_SQRT1_2 / 2);
    return tn_multiply(at.dy, tn_add(normal_probability(at.x), tn_multiply(at.x, density)));
}

tn_node tn_gelu(tn_node x)
{
    return composed_op("gelu", gelu_value, gelu_derivative, x);
}

static tn_node gelu_polynomial(tn_node x, double cubic)
{
    return tn_multiply(x, plus(times(tn_square(x), cubic), GELU_LINEAR));
}

static tn_node gelu_tanh_value(tn_node x)
{
    return tn_multiply(x, tn_sigmoid(gelu_polynomial(x, GELU_CUBIC)));
}

static tn_node gelu_tanh_derivative(derivative_at at)
{
    /* The slope is 0 or 1 long before 100, and the cube of a huge x would make it NaN. */
    tn_node x = tn_clamp(at.x, -100, 100), gate = tn_sigmoid(gelu_polynomial(x, GELU_CUBIC));
    return tn_multiply(at.dy, gated_slope(gelu_polynomial(x, 3 * GELU_CUBIC), gate));
}

tn_node tn_gelu_tanh(tn_node x)
{
    return composed_op("gelu_tanh", gelu_tanh_value, gelu_tanh_derivative, x);
}

static tn_status check_even_width(tn_node x)
{
    REQUIRE(last_size(x) % 2 == 0, "its last axis must have an even size");
    return TN_OK;
}

tn_node tn_pairwise_product(tn_node x)
{
    BEGIN_OP("pairwise_product", x);
    OP_TRY(check_even_width(x));
    tn_node halves[2];
    tn_split(x, -1, NULL, 2, halves);
    return tn_multiply(halves[0], halves[1]);
}
