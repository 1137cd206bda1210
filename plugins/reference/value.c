/* Scalars of every type. The 16-bit floats are handled by arithmetic on their definition, so that
 * no trick with bits is shared with a backend. */
#include "value.h"

#include <math.h>

/* A binary format with a sign bit, in 16 bits. */
typedef struct short_format {
    int fraction_bits, bias;
} short_format;

static short_format format_of(tn_type type)
{
    return type == TN_F16 ? (short_format){10, 15} : (short_format){7, 127};
}

/* Subnormal numbers and zero share the smallest normal exponent. */
static int exponent_in(short_format format, double x)
{
    int exponent = x == 0 ? -format.bias : ilogb(x);
    return exponent > 1 - format.bias ? exponent : 1 - format.bias;
}

static double round_to(short_format format, double x)
{
    if (!isfinite(x))
        return x;
    int last_place = exponent_in(format, x) - format.fraction_bits;
    double rounded = ldexp(rint(ldexp(x, -last_place)), last_place);
    return exponent_in(format, rounded) > format.bias ? copysign(INFINITY, x) : rounded;
}

/* `x` is exact in the format. */
static uint16_t encode(short_format format, double x)
{
    int one = 1 << format.fraction_bits, sign = signbit(x) ? 0x8000 : 0;
    if (!isfinite(x))
        return sign + (2 * format.bias + 1) * one + (isnan(x) ? one / 2 : 0);
    int exponent = exponent_in(format, x);
    int significand = (int)ldexp(fabs(x), format.fraction_bits - exponent);
    return sign + (exponent + format.bias - 1) * one + significand;
}

static double decode(short_format format, uint16_t bits)
{
    int one = 1 << format.fraction_bits;
    int fraction = bits & (one - 1), field = (bits & 0x7fff) >> format.fraction_bits;
    double magnitude;
    if (field == 2 * format.bias + 1)
        magnitude = fraction ? NAN : INFINITY;
    else if (field == 0)
        magnitude = ldexp(fraction, 1 - format.bias - format.fraction_bits);
    else
        magnitude = ldexp(one + fraction, field - format.bias - format.fraction_bits);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static int64_t wrap_signed(int64_t x, int bits)
{
    int64_t range = INT64_C(1) << bits, low = x & (range - 1);
    return low < range / 2 ? low : low - range;
}

value narrow(value x, tn_type type)
{
    switch (type) {
    case TN_F32:
        return (value){.real = (float)x.real};
    case TN_F16:
    case TN_BF16:
        return (value){.real = round_to(format_of(type), x.real)};
    case TN_I32:
    case TN_I16:
    case TN_I8:
        return (value){.integer = wrap_signed(x.integer, 8 * (int)tn_type_size(type))};
    case TN_U8:
        return (value){.integer = x.integer & 0xff};
    case TN_BOOL:
        return (value){.integer = x.integer != 0};
    default:
        return x;
    }
}

static int64_t saturate(double x, tn_type type)
{
    int64_t highest = type == TN_I64 ? INT64_MAX : INT32_MAX;
    double limit = type == TN_I64 ? 0x1p63 : 0x1p31;
    if (isnan(x))
        return 0;
    if (x >= limit)
        return highest;
    return x <= -limit ? -highest - 1 : (int64_t)x;
}

value cast(value x, tn_type from, tn_type to)
{
    if (tn_type_is_float(from) && !tn_type_is_float(to))
        x.integer = to == TN_BOOL ? x.real != 0 : saturate(x.real, to);
    else if (!tn_type_is_float(from) && tn_type_is_float(to))
        x.real = to == TN_F64 ? (double)x.integer : (float)x.integer; /* rounds only once */
    return narrow(x, to);
}

value add(value a, value b, tn_type type)
{
    if (tn_type_is_float(type))
        return (value){.real = a.real + b.real};
    return (value){.integer = (int64_t)((uint64_t)a.integer + (uint64_t)b.integer)};
}

value multiply(value a, value b, tn_type type)
{
    if (tn_type_is_float(type))
        return (value){.real = a.real * b.real};
    return (value){.integer = (int64_t)((uint64_t)a.integer * (uint64_t)b.integer)};
}

value load(const void *memory, int64_t position, tn_type type)
{
    switch (type) {
    case TN_F32:
        return (value){.real = ((const float *)memory)[position]};
    case TN_F16:
    case TN_BF16:
        return (value){.real = decode(format_of(type), ((const uint16_t *)memory)[position])};
    case TN_F64:
        return (value){.real = ((const double *)memory)[position]};
    case TN_I64:
        return (value){.integer = ((const int64_t *)memory)[position]};
    case TN_I32:
        return (value){.integer = ((const int32_t *)memory)[position]};
    case TN_I16:
        return (value){.integer = ((const int16_t *)memory)[position]};
    default:
        return narrow((value){.integer = ((const uint8_t *)memory)[position]}, type);
    }
}

void store(void *memory, int64_t position, tn_type type, value x)
{
    x = narrow(x, type);
    switch (type) {
    case TN_F32:
        ((float *)memory)[position] = (float)x.real;
        break;
    case TN_F16:
    case TN_BF16:
        ((uint16_t *)memory)[position] = encode(format_of(type), x.real);
        break;
    case TN_F64:
        ((double *)memory)[position] = x.real;
        break;
    case TN_I64:
        ((int64_t *)memory)[position] = x.integer;
        break;
    case TN_I32:
        ((int32_t *)memory)[position] = (int32_t)x.integer;
        break;
    case TN_I16:
        ((int16_t *)memory)[position] = (int16_t)x.integer;
        break;
    default:
        ((uint8_t *)memory)[position] = (uint8_t)x.integer;
    }
}
