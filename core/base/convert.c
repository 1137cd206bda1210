/* Conversion between element types on the host. */
#include "base/float_mode.h"

#include <tenon/base.h>

#include <math.h>
#include <string.h>

typedef union element {
    float f32;
    double f64;
    uint32_t bits32;
    uint16_t bits16;
    int64_t i64;
    uint64_t bits64;
    int32_t i32;
    int16_t i16;
    int8_t i8;
    uint8_t u8;
} element;

static float f16_to_float(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                      : exponent == 0 ? (float)fraction * 0x1p-24F
                                      : ldexpf((float)(fraction + 1024), exponent - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t float_to_f16(float value)
{
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    float magnitude = fabsf(value);
    if (isnan(value))
        return sign | 0x7e00;
    if (magnitude >= 65520)
        return sign | 0x7c00;
    int exponent = magnitude < 0x1p-14F ? -14 : ilogbf(magnitude);
    /* The implicit bit, and a carry out of the fraction, both add to the exponent field. */
    return sign | (uint16_t)(((exponent + 14) << 10) + lrintf(ldexpf(magnitude, 10 - exponent)));
}

static uint16_t float_to_bf16(float value)
{
    uint32_t bits = (element){.f32 = value}.bits32;
    return (uint16_t)((isnan(value) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static double to_real(element value, tn_type type)
{
    if (type == TN_F16)
        return f16_to_float(value.bits16);
    if (type == TN_BF16)
        return (element){.bits32 = (uint32_t)value.bits16 << 16}.f32;
    return type == TN_F32 ? value.f32 : value.f64;
}

static int64_t to_integer(element value, tn_type type)
{
    switch (type) {
    case TN_I64:
    case TN_U64:
        return value.i64;
    case TN_U32:
        return value.bits32;
    case TN_U16:
        return value.bits16;
    case TN_I32:
        return value.i32;
    case TN_I16:
        return value.i16;
    case TN_I8:
        return value.i8;
    default:
        return type == TN_BOOL ? value.u8 != 0 : value.u8;
    }
}

static element from_float(float value, tn_type type)
{
    if (type == TN_F32)
        return (element){.f32 = value};
    return (element){.bits16 = type == TN_F16 ? float_to_f16(value) : float_to_bf16(value)};
}

static element from_integer(int64_t value, tn_type type)
{
    switch (type) {
    case TN_F64:
        return (element){.f64 = (double)value};
    case TN_I64:
    case TN_U64:
        return (element){.i64 = value};
    case TN_I32:
    case TN_U32:
        return (element){.i32 = (int32_t)value};
    case TN_I16:
    case TN_U16:
        return (element){.i16 = (int16_t)value};
    case TN_I8:
    case TN_U8:
        return (element){.u8 = (uint8_t)value};
    case TN_BOOL:
        return (element){.u8 = value != 0};
    default:
        return from_float((float)value, type);
    }
}

static element from_real(double value, tn_type type)
{
    if (type == TN_F64)
        return (element){.f64 = value};
    if (tn_type_is_float(type))
        return from_float((float)value, type);
    if (type == TN_BOOL)
        return (element){.u8 = value != 0};
    if (type == TN_U64 && value >= 0x1p63)
        return (element){.bits64 = value < 0x1p64 ? (uint64_t)value : UINT64_MAX};
    int64_t highest = type == TN_I64 || type == TN_U32 || type == TN_U64 ? INT64_MAX : INT32_MAX;
    if (value >= (double)highest)
        return from_integer(highest, type);
    if (value <= (double)(-highest - 1))
        return from_integer(-highest - 1, type);
    return from_integer(isnan(value) ? 0 : (int64_t)value, type);
}

static element convert(element value, tn_type from, tn_type to)
{
    if (tn_type_is_float(from))
        return from_real(to_real(value, from), to);
    if (from == TN_U64 && tn_type_is_float(to))
        return to == TN_F64 ? (element){.f64 = (double)value.bits64}
                            : from_float((float)value.bits64, to);
    return from_integer(to_integer(value, from), to);
}

void tn_convert(void *target, tn_type target_type, const void *source, tn_type source_type,
                size_t count)
{
    size_t target_size = tn_type_size(target_type), source_size = tn_type_size(source_type);
    if (count && target_type == source_type) {
        memmove(target, source, count * source_size);
        return;
    }
    USE_DEFAULT_FLOAT_MODE();
    for (size_t i = 0; i < count; i++) {
        element value = {.i64 = 0};
        memcpy(&value, (const char *)source + i * source_size, source_size);
        value = convert(value, source_type, target_type);
        memcpy((char *)target + i * target_size, &value, target_size);
    }
}
