/* The maths functions for GLSL, whose own are undefined for many arguments and inaccurate near
 * their zeros. These keep a relative error of about 1e-6 and the special values of C. */

#define abs_float abs
#define floor_float floor
#define ceil_float ceil
#define round_float roundEven
#define floor_double floor
#define ceil_double ceil
#define round_double roundEven
#define sqrt_double sqrt

const float HALF_PI = 1.57079633;

float with_sign_of(float magnitude, float x)
{
    return bits_float(float_bits(magnitude) ^ (float_bits(x) & 0x80000000u));
}

float sqrt_float(float x)
{
    return x < 0.0 ? FLOAT_NAN : sqrt(x);
}

/* Long division of the significands, eight bits at a time, which is exact. */
float remainder_float(float a, float b)
{
    uint top = float_bits(a) & 0x7fffffffu, bottom = float_bits(b) & 0x7fffffffu;
    if (!is_finite_float(a) || is_nan_float(b) || bottom == 0u)
        return FLOAT_NAN;
    if (top < bottom)
        return a;
    int top_exponent = max(int(top >> 23), 1), bottom_exponent = max(int(bottom >> 23), 1);
    uint divisor = bottom - (uint(bottom_exponent - 1) << 23);
    uint rest = (top - (uint(top_exponent - 1) << 23)) % divisor;
    for (int left = top_exponent - bottom_exponent; left > 0; left -= 8)
        rest = (rest << min(left, 8)) % divisor;
    precise float scaled = float(rest) / 8388608.0 * bits_float(uint(bottom_exponent) << 23);
    return with_sign_of(scaled, a);
}

/* ---- Exponentials and logarithms ------------------------------------------------------------ */

float exp_float(float x)
{
    return is_nan_float(x) ? x : exp(x);
}

float expm1_float(float x)
{
    float tail = 1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720 + x * (1.0 / 5040)));
    float series = x * (1.0 + x * (0.5 + x * (1.0 / 6 + x * tail)));
    return abs(x) < 0.35 ? series : exp_float(x) - 1.0;
}

float sigmoid_float(float x)
{
    return 1.0 / (1.0 + exp_float(-x));
}

/* The sign is applied with a selection. with_sign_of() after abs() would compile to a merge of
 * bits, which lavapipe with LLVM 15 gets wrong under a condition on AVX-512. */
float tanh_float(float x)
{
    float less_one = expm1_float(-2.0 * abs(x));
    float magnitude = abs(less_one / (2.0 + less_one));
    return int(float_bits(x)) < 0 ? negate_float(magnitude) : magnitude;
}

/* ln(1 + x) = 2 atanh(x / (2 + x)), for |x| < 0.3. */
float log_near_one(float x)
{
    float s = x / (2.0 + x), t = s * s;
    return s * (2.0 + t * (2.0 / 3 + t * (2.0 / 5 + t * (2.0 / 7 + t * (2.0 / 9)))));
}

float log_float(float x)
{
    float ordinary = abs(x - 1.0) < 0.3 ? log_near_one(x - 1.0) : log(x);
    return x < 0.0 ? FLOAT_NAN : x == 0.0 ? lowest_float() : is_finite_float(x) ? ordinary : x;
}

float log1p_float(float x)
{
    return abs(x) < 0.3 ? log_near_one(x) : log_float(1.0 + x);
}

/* Small whole powers are products, so that 3^2 is exactly 9. */
float whole_power(float base, uint exponent)
{
    float power = 1.0;
    UNROLL for (uint bit = 1u; bit < 32u; bit *= 2u) {
        power = (exponent & bit) != 0u ? power * base : power;
        base *= base;
    }
    return power;
}

float pow_float(float a, float b)
{
    bool is_whole = floor(b) == b;
    if (is_whole && abs(b) < 32.0) {
        float power = whole_power(a, uint(abs(b)));
        return b < 0.0 ? divide_float(1.0, power) : power;
    }
    if (a == 1.0 || (a == -1.0 && abs(b) == FLOAT_INFINITY))
        return 1.0;
    if (is_nan_float(b) || (a < 0.0 && is_finite_float(a) && !is_whole))
        return FLOAT_NAN;
    float magnitude = exp_float(b * log_float(abs(a)));
    bool is_odd = is_whole && floor(b * 0.5) != b * 0.5;
    return is_odd ? with_sign_of(magnitude, a) : magnitude;
}

/* The Taylor series below 1, and formula 7.1.26 of Abramowitz and Stegun above. */
float erf_float(float x)
{
    float square = x * x, series = 1.0;
    UNROLL for (int n = 9; n > 0; n--)
        series = 1.0 - series * square * (float(2 * n - 1) / float(n * (2 * n + 1)));
    float t = 1.0 / (1.0 + 0.3275911 * abs(x));
    float tail = 1.421413741 + t * (-1.453152027 + t * 1.061405429);
    float rest = t * (0.254829592 + t * (-0.284496736 + t * tail)) * exp_float(-square);
    return square < 1.0 ? 1.12837917 * x * series : with_sign_of(1.0 - rest, x);
}

/* ---- Trigonometry --------------------------------------------------------------------------- */

/* 32 bits of 2 / pi, starting `first` bits after a point 32 places left of the binary point. */
uint bits_of_two_over_pi(uint first)
{
    const uint words[7] = uint[](0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u,
                                 0xdb629599u, 0x3c439041u);
    uint word = first / 32u, shift = first % 32u;
    return words[word] << shift | words[word + 1u] >> 1 >> (31u - shift);
}

/* |x| less the nearest multiple of pi / 2, and that multiple modulo 4. The product with 2 / pi is
 * taken in integers, using only the bits that neither overflow nor vanish, so any x is accurate. */
float reduce_angle(float x, out uint quadrant)
{
    uint bits = float_bits(x) & 0x7fffffffu, significand = (bits & 0x7fffffu) | 0x800000u;
    uint first = clamp(bits >> 23, 126u, 254u) - 120u, lower = bits_of_two_over_pi(first + 32u);
    uint high = significand * bits_of_two_over_pi(first) + multiply_high(significand, lower);
    uint nearest = (high + 0x20000000u) >> 30;
    float fraction = float(int(high - (nearest << 30))) + float(significand * lower) / 4294967296.0;
    bool is_small = abs(x) < HALF_PI / 2;
    quadrant = is_small ? 0u : nearest;
    float angle = is_small ? abs(x) : fraction * (HALF_PI / 1073741824.0);
    return is_finite_float(x) ? angle : FLOAT_NAN;
}

/* sin(angle + quadrant * pi / 2), for |angle| <= pi / 4. */
float sine_in_quadrant(float angle, uint quadrant)
{
    float t = angle * angle;
    float sine = angle * (1.0 + t * (-1.0 / 6 + t * (1.0 / 120 + t * (-1.0 / 5040 + t / 362880))));
    float cosine = 1.0 + t * (-0.5 + t * (1.0 / 24 + t * (-1.0 / 720 + t / 40320)));
    float value = (quadrant & 1u) != 0u ? cosine : sine;
    return (quadrant & 2u) != 0u ? -value : value;
}

float sin_float(float x)
{
    uint quadrant;
    float angle = reduce_angle(x, quadrant);
    return with_sign_of(sine_in_quadrant(angle, quadrant), x);
}

float cos_float(float x)
{
    uint quadrant;
    float angle = reduce_angle(x, quadrant);
    return sine_in_quadrant(angle, quadrant + 1u);
}

float tan_float(float x)
{
    return sin_float(x) / cos_float(x);
}

/* The Taylor series around the nearest of 0, 1 and infinity. */
float atan_float(float x)
{
    float size = abs(x);
    bool is_large = size > 2.41421356, is_middle = size > 0.41421356;
    float t = is_large ? -1.0 / size : is_middle ? (size - 1.0) / (size + 1.0) : size;
    float series = 0.0;
    UNROLL for (int n = 8; n >= 0; n--)
        series = 1.0 / float(2 * n + 1) - t * t * series;
    return with_sign_of((is_large ? HALF_PI : is_middle ? HALF_PI / 2 : 0.0) + t * series, x);
}

float asin_float(float x)
{
    precise float square_cosine = (1.0 - x) * (1.0 + x);
    return atan_float(x / sqrt_float(square_cosine));
}

float acos_float(float x)
{
    return 2.0 * atan_float(sqrt_float((1.0 - x) / (1.0 + x)));
}
