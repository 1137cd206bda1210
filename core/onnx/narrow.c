/* The narrow types, and what their codes stand for. */
#include "onnx/narrow.h"

#include "base/check.h"

#include <math.h>
#include <string.h>

static const onnx_narrow types[] = {
    {"float8e4m3fn", 17, 8, TN_F16, 3, 7, NAN_AT_TOP, 448},
    {"float8e4m3fnuz", 18, 8, TN_F16, 3, 8, NAN_FOR_MINUS_ZERO, 240},
    {"float8e5m2", 19, 8, TN_F16, 2, 15, INFINITIES_AND_NANS, 57344},
    {"float8e5m2fnuz", 20, 8, TN_F16, 2, 16, NAN_FOR_MINUS_ZERO, 57344},
    {"uint4", 21, 4, .holder = TN_U8},
    {"int4", 22, 4, .holder = TN_I8},
    {"float4e2m1", 23, 4, TN_F16, 1, 1, ONLY_FINITE, 6},
    {"float8e8m0", 24, 8, TN_F32, 0, 127, NAN_AT_TOP, 0x1p127},
    {"uint2", 25, 2, .holder = TN_U8},
    {"int2", 26, 2, .holder = TN_I8},
    {"float6e2m3", 27, 6, TN_F16, 3, 1, ONLY_FINITE, 7.5},
    {"float6e3m2", 28, 6, TN_F16, 2, 3, ONLY_FINITE, 28},
};

const onnx_narrow *onnx_find_narrow(int64_t code)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].code == code)
            return &types[i];
    return NULL;
}

static double value_of(const onnx_narrow *type, int code)
{
    int sign = 1 << (type->bits - 1), unit = 1 << type->mantissa_bits;
    if (!tn_type_is_float(type->holder))
        return type->holder == TN_I8 ? (code ^ sign) - sign : code;
    if (!type->mantissa_bits)
        return code == UINT8_MAX ? NAN : ldexp(1, code - type->bias);
    if (code == sign && type->specials == NAN_FOR_MINUS_ZERO)
        return NAN;
    int exponent = (code & (sign - 1)) >> type->mantissa_bits, fraction = code & (unit - 1);
    double size = ldexp(exponent ? unit + fraction : 2 * fraction,
                        exponent - type->bias - type->mantissa_bits);
    if (size > type->largest)
        size = type->specials == INFINITIES_AND_NANS && !fraction ? INFINITY : NAN;
    return code & sign ? -size : size;
}

void onnx_widen_codes(const onnx_narrow *type, const uint8_t *bytes, uint64_t first, int spacing,
                      void *values, size_t count)
{
    uint32_t by_code[UINT8_MAX + 1];
    unsigned mask = (1u << type->bits) - 1;
    size_t size = tn_type_size(type->holder);
    for (unsigned code = 0; code <= mask; code++)
        tn_convert(&by_code[code], type->holder, &(double){value_of(type, (int)code)}, TN_F64, 1);
    for (size_t i = 0; i < count; i++, first += (unsigned)spacing) {
        const uint8_t *at = bytes + first / 8;
        unsigned both = first % 8 + (unsigned)type->bits > 8 ? at[0] | at[1] << 8u : at[0];
        memcpy((char *)values + i * size, &by_code[both >> first % 8 & mask], size);
    }
}
