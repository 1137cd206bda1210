/* Rounding to a narrow type, by arithmetic in f32 or i32. */
#include "onnx/ops/quantize.h"

#include <math.h>

enum { LONGEST_JUMP = 64 }; /* of an exponent, so that its power is an f32 */

/* The largest power of two that is at most `size`, within the exponents from `lowest` to `highest`.
 * A search gives it exactly, which a logarithm does not. */
static tn_node power_below(tn_node size, int lowest, int highest)
{
    tn_node power = tn_scalar(size, ldexp(1, lowest));
    for (int left = highest - lowest, jump; left > 0; left -= jump) {
        jump = left < 2 * LONGEST_JUMP ? (left + 1) / 2 : LONGEST_JUMP;
        tn_node larger = onnx_times(power, ldexp(1, jump));
        power = tn_where(tn_less(size, larger), power, larger);
    }
    return power;
}

static tn_status round_to_power(onnx_call *call, const onnx_narrow *type, tn_node *x)
{
    enum { UP, DOWN, NEAREST };
    int mode;
    TN_TRY(onnx_choice(call, "round_mode", (const char *[]){"up", "down", "nearest", NULL}, &mode));
    tn_node size = tn_abs(*x), least = tn_scalar(size, ldexp(1, -type->bias));
    tn_node largest = tn_scalar(size, type->largest), nan = tn_scalar(size, NAN);
    tn_node power = power_below(size, 1 - type->bias, type->bias);
    power = tn_where(tn_less(size, power), least, power);
    tn_node goes_up =
        mode == UP ? tn_greater(size, power) : tn_greater_equal(size, onnx_times(power, 1.5));
    if (mode != DOWN)
        power = tn_minimum(tn_where(goes_up, onnx_times(power, 2), power), largest);
    tn_node is_lost = tn_is_nan(size);
    if (!onnx_int(call, "saturate", 1))
        is_lost = tn_or(tn_or(is_lost, tn_greater(size, largest)),
                        tn_or(tn_less(size, least), tn_equal(size, tn_scalar(size, 0))));
    *x = tn_where(is_lost, nan, power);
    return TN_OK;
}

static tn_node round_to_float(tn_node x, const onnx_narrow *type, bool saturates)
{
    tn_node zero = tn_scalar(x, 0);
    if (saturates || type->specials == ONLY_FINITE)
        x = tn_clamp(x, -type->largest, type->largest);
    tn_node step = onnx_times(power_below(tn_abs(x), 1 - type->bias, ilogb(type->largest)),
                              ldexp(1, -type->mantissa_bits));
    tn_node y = tn_multiply(tn_round(tn_divide(x, step)), step);
    if (type->specials == ONLY_FINITE)
        return tn_where(tn_is_nan(y), zero, y);
    tn_node beyond =
        type->specials == INFINITIES_AND_NANS ? onnx_times(y, INFINITY) : tn_scalar(y, NAN);
    y = tn_where(tn_greater(tn_abs(y), tn_scalar(y, type->largest)), beyond, y);
    return type->specials == NAN_FOR_MINUS_ZERO ? tn_where(tn_equal(y, zero), zero, y) : y;
}

/* An integer that does not fit wraps. A float gives 0, as in ONNX's reference. */
static tn_node narrow_integer(tn_node x, const onnx_narrow *type)
{
    double middle = type->holder == TN_I8 ? 1 << (type->bits - 1) : 0;
    tn_node raised = onnx_plus(tn_cast(x, TN_I32), middle);
    tn_node wrapped = tn_and(raised, tn_scalar(raised, (1 << type->bits) - 1));
    if (tn_type_is_float(tn_node_type(x)))
        wrapped = tn_where(tn_equal(wrapped, raised), wrapped, tn_scalar(wrapped, middle));
    return onnx_plus(wrapped, -middle);
}

tn_status onnx_yield_cast(onnx_call *call, tn_node x, tn_type type)
{
    const onnx_narrow *narrow = onnx_narrow_result(call, type);
    if (narrow && !tn_type_is_float(type)) {
        x = narrow_integer(x, narrow);
    } else if (narrow) {
        x = tn_cast(x, TN_F32);
        if (narrow->mantissa_bits)
            x = round_to_float(x, narrow, onnx_int(call, "saturate", 1));
        else
            TN_TRY(round_to_power(call, narrow, &x));
    }
    return onnx_yield(call, tn_cast(x, type));
}
