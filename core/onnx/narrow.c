/* The narrow types, and what their codes stand for. */
#include "onnx/narrow.h"

#include "base/check.h"

#include <math.h>
#include <string.h>

static const onnx_narrow types[] = {
    {17, "float8e4m3fn", 8, TN_F16, 3, 7, 448, NAN_AT_TOP},
    {18, "float8e4m3fnuz", 8, TN_F16, 3, 8, 240, NAN_FOR_MINUS_ZERO},
    {19, "float8e5m2", 8, TN_F16, 2, 15, 57344, INFINITIES_AND_NANS},
    {20, "float8e5m2fnuz", 8, TN_F16, 2, 16, 57344, NAN_FOR_MINUS_ZERO},
    {21, "uint4", 4, .holder = TN_U8},
    {22, "int4", 4, .holder = TN_I8},
    {23, "float4e2m1", 4, TN_F16, 1, 1, 6, ONLY_FINITE},
    {24, "float8e8m0", 8, TN_F32, 0, 127, 0x1p127, NAN_AT_TOP},
    {25, "uint2", 2, .holder = TN_U8},
    {26, "int2", 2, .holder = TN_I8},
    {27, "float6e2m3", 6, TN_F16, 3, 1, 7.5, ONLY_FINITE},
    {28, "float6e3m2", 6, TN_F16, 2, 3, 28, ONLY_FINITE},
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
    int exponent = code % sign / unit, fraction = code % unit;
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
