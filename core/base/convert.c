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

/* Scaling by a power of two moves the exponent's bias. */
static float f16_to_float(uint16_t bits)
{
    uint32_t magnitude = bits & 0x7fff;
    float finite = magnitude < 0x400 ? (float)magnitude * 0x1p-24F
                                     : (element){.bits32 = magnitude << 13}.f32 * 0x1p112F;
    float value = magnitude < 0x7c00 ? finite : magnitude == 0x7c00 ? INFINITY : NAN;
    return (element){.bits32 = (element){.f32 = value}.bits32 | (uint32_t)(bits >> 15) << 31}.f32;
}

static uint16_t float_to_f16(float value)
{
    uint32_t bits = (element){.f32 = value}.bits32, magnitude = bits & 0x7fffffff;
    uint16_t sign = bits >> 16 & 0x8000;
    if (isnan(value))
        return sign | 0x7e00;
    if (fabsf(value) >= 65520)
        return sign | 0x7c00;
    if (fabsf(value) < 0x1p-14F) /* the last bit of 0.5 has the value of an f16's least */
        return sign | (uint16_t)(element){.f32 = fabsf(value) + 0.5F}.bits32;
    /* A carry out of the fraction adds to the exponent, as it should. */
    return sign | (uint16_t)((magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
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

static void convert_all(char *target, tn_type target_type, const char *source, tn_type source_type,
                        size_t count)
{
    size_t target_size = tn_type_size(target_type), source_size = tn_type_size(source_type);
    for (size_t i = 0; i < count; i++) {
        element value = {.i64 = 0};
        memcpy(&value, source + i * source_size, source_size);
        value = convert(value, source_type, target_type);
        memcpy(target + i * target_size, &value, target_size);
    }
}

static void convert_from(char *target, tn_type target_type, const char *source, tn_type source_type,
                         size_t count)
{
    if (target_type == TN_F32)
        convert_all(target, TN_F32, source, source_type, count);
    else if (target_type == TN_F16)
        convert_all(target, TN_F16, source, source_type, count);
    else if (target_type == TN_BF16)
        convert_all(target, TN_BF16, source, source_type, count);
    else
        convert_all(target, target_type, source, source_type, count);
}

/* Weights are loaded and drawn through this. With the types as constants, the compiler makes a
 * tight loop for each pair of float types. */
__attribute__((flatten)) void tn_convert(void *target, tn_type target_type, const void *source,
                                         tn_type source_type, size_t count)
{
    if (count && target_type == source_type) {
        memmove(target, source, count * tn_type_size(source_type));
        return;
    }
    USE_DEFAULT_FLOAT_MODE();
    if (source_type == TN_F32)
        convert_from(target, target_type, source, TN_F32, count);
    else if (source_type == TN_F16)
        convert_from(target, target_type, source, TN_F16, count);
    else if (source_type == TN_BF16)
        convert_from(target, target_type, source, TN_BF16, count);
    else if (source_type == TN_F64)
        convert_from(target, target_type, source, TN_F64, count);
    else
        convert_all(target, target_type, source, source_type, count);
}
