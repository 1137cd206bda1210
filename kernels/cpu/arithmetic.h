/* The instructions of expressions for one value type, apart from the maths functions. */
#pragma once

#include "instruction.h"

BINARY(add_values, scalar, a + b)
BINARY(subtract_values, scalar, a - b)
BINARY(multiply_values, scalar, (a * b))
BINARY(less_values, int32_t, a < b)
BINARY(less_equal_values, int32_t, a <= b)
BINARY(equal_values, int32_t, a == b)
UNARY(negate_values, scalar, scalar, -a)
UNARY(nonzero_values, int32_t, scalar, a != 0)
UNARY(cast_i32, scalar, int32_t, a)
UNARY(cast_i64, scalar, int64_t, a)

#if SCALAR_IS_FLOAT
BINARY(divide_values, scalar, a / b)
BINARY(min_values, scalar, (a < b) | __builtin_isnan(a) ? a : b)
BINARY(max_values, scalar, (a > b) | __builtin_isnan(a) ? a : b)
UNARY(abs_values, scalar, scalar, JOIN(__builtin_fabs, LIBM_SUFFIX)(a))
UNARY(sqrt_values, scalar, scalar, JOIN(__builtin_sqrt, LIBM_SUFFIX)(a))
UNARY(cast_f32, scalar, float, a)
UNARY(cast_f64, scalar, double, a)
#else
enum { SHIFT_MASK = 8 * SCALAR_BYTES - 1 };

/* The highest integer rounds up to a power of two as a float, the first value out of range. */
#define SATURATE(a, type)                                                                          \
    ((a) >= (type)SCALAR_HIGHEST  ? SCALAR_HIGHEST                                                 \
     : (a) > (type)SCALAR_LOWEST  ? (scalar)(a)                                                    \
     : (a) <= (type)SCALAR_LOWEST ? SCALAR_LOWEST                                                  \
                                  : 0)

/* Signed arithmetic wraps here, as these files are compiled with -fwrapv. */
BINARY(divide_values, scalar, b == 0 ? 0 : b == -1 ? -a : a / b)
BINARY(remainder_values, scalar, b == 0 || b == -1 ? 0 : a % b)
BINARY(min_values, scalar, a < b ? a : b)
BINARY(max_values, scalar, a > b ? a : b)
BINARY(and_values, scalar, (a & b))
BINARY(or_values, scalar, a | b)
BINARY(xor_values, scalar, a ^ b)
BINARY(shift_left_values, scalar, (unsigned_scalar)a << (b & SHIFT_MASK))
BINARY(shift_right_values, scalar, a >> (b & SHIFT_MASK))
UNARY(abs_values, scalar, scalar, a < 0 ? -a : a)
UNARY(not_values, scalar, scalar, ~a)
UNARY(cast_f32, scalar, float, SATURATE(a, float))
UNARY(cast_f64, scalar, double, SATURATE(a, double))
#endif

static void where_values(const tn_instruction *instruction, const block_value *values, void *target,
                         int64_t count)
{
    block_value a = values[instruction->a], b = values[instruction->b], c = values[instruction->c];
    const int32_t *condition = a.data;
    const scalar *yes = b.data, *no = c.data;
    for (scalar *result = target; count > 0; count -= GROUP, result += GROUP) {
        VECTORIZED
        for (int i = 0; i < GROUP; i++) {
            scalar if_true = yes[i], if_false = no[i];
            result[i] = condition[i] ? if_true : if_false;
        }
        condition += a.step;
        yes += b.step;
        no += c.step;
    }
}

static void fill_offsets(const transfer *area, int64_t first)
{
    vector ramp = __builtin_convertvector(lane_numbers(), vector) * (scalar)area->column_stride;
    for (int64_t row = 0; row < area->rows; row++, first += area->row_stride)
        for (int64_t column = 0; column < area->width; column += LANES)
            store_part(row_of(area->tile, row) + column,
                       ramp + (scalar)(first + column * area->column_stride), area->width - column);
}
