/* Gathers the routines of one value type into its table. The including file describes the type. */
#pragma once

#include "arithmetic.h"
#include "fold.h"
#include "multiply.h"
#include "rows.h"

#if SCALAR_IS_FLOAT
#include "maths.h"
#include "normalize.h"
#include "scores.h"
#include "softmax.h"
#include "windows.h"
#endif
#if SCALAR_IS_FLOAT && SCALAR_BYTES == 4
#include "few_rows.h"
#include "transforms.h"
#endif

const typed_routines TABLE_NAME = {
    .lanes = LANES,
    .panel_width = PANEL_WIDTH,
    .instructions[TN_CODE_WHERE] = where_values,
    .instructions[TN_CODE_ADD] = add_values,
    .instructions[TN_CODE_SUBTRACT] = subtract_values,
    .instructions[TN_CODE_MULTIPLY] = multiply_values,
    .instructions[TN_CODE_DIVIDE] = divide_values,
    .instructions[TN_CODE_REMAINDER] = remainder_values,
    .instructions[TN_CODE_MIN] = min_values,
    .instructions[TN_CODE_MAX] = max_values,
    .instructions[TN_CODE_NEGATE] = negate_values,
    .instructions[TN_CODE_ABS] = abs_values,
    .instructions[TN_CODE_LESS] = less_values,
    .instructions[TN_CODE_LESS_EQUAL] = less_equal_values,
    .instructions[TN_CODE_EQUAL] = equal_values,
    .cast_from[TN_F32] = cast_f32,
    .cast_from[TN_F64] = cast_f64,
    .cast_from[TN_I32] = cast_i32,
    .cast_from[TN_I64] = cast_i64,
    .cast_from[TN_BOOL] = cast_i32,
    .is_nonzero = nonzero_values,
    .fill_offsets = fill_offsets,
    .add = add_tile,
    .multiply = multiply,
    .fold = fold,
    .find_extremes = find_extremes,
    .gather_rows = gather_rows,
    .scatter_rows = scatter_rows,
#if SCALAR_IS_FLOAT
    .instructions[TN_CODE_POW] = pow_values,
    .instructions[TN_CODE_SQRT] = sqrt_values,
    .instructions[TN_CODE_EXP] = exp_values,
    .instructions[TN_CODE_EXPM1] = expm1_values,
    .instructions[TN_CODE_LOG] = log_values,
    .instructions[TN_CODE_LOG1P] = log1p_values,
    .instructions[TN_CODE_SIN] = sin_values,
    .instructions[TN_CODE_COS] = cos_values,
    .instructions[TN_CODE_TAN] = tan_values,
    .instructions[TN_CODE_ASIN] = asin_values,
    .instructions[TN_CODE_ACOS] = acos_values,
    .instructions[TN_CODE_ATAN] = atan_values,
    .instructions[TN_CODE_TANH] = tanh_values,
    .instructions[TN_CODE_SIGMOID] = sigmoid_values,
    .instructions[TN_CODE_ERF] = erf_values,
    .instructions[TN_CODE_FLOOR] = floor_values,
    .instructions[TN_CODE_CEIL] = ceil_values,
    .instructions[TN_CODE_ROUND] = round_values,
    .multiply_lanewise = multiply_lanewise,
    .add_moments = add_moments,
    .apply_affine = apply_affine,
    .exponentiate = exponentiate,
    .scale_rows = scale_rows,
    .sum_below = sum_below,
    .score_targets = score_targets,
    .score_few = score_few,
    .add_values_of_few = add_values_of_few,
    .hide_scores = hide_scores,
    .weigh_scores = weigh_scores,
    .differentiate_scores = differentiate_scores,
    .pool = pool,
    .convolve = convolve,
    .add_at = add_at,
    .pool_backprop = pool_backprop,
#else
    .instructions[TN_CODE_AND] = and_values,
    .instructions[TN_CODE_OR] = or_values,
    .instructions[TN_CODE_XOR] = xor_values,
    .instructions[TN_CODE_NOT] = not_values,
    .instructions[TN_CODE_SHIFT_LEFT] = shift_left_values,
    .instructions[TN_CODE_SHIFT_RIGHT] = shift_right_values,
#endif
#if SCALAR_IS_FLOAT && SCALAR_BYTES == 4
    .multiply_few = multiply_few,
    .multiply_lines = multiply_lines,
    .widens_f16 = WIDENS_F16,
    .outruns_blas = LANES >= 8 || MAY_FLUSH, /* on ARMv7 OpenBLAS does without NEON */
    .transform = transform,
    .mix_rows = mix_rows,
#endif
};
