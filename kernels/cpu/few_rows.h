/* The micro-kernels for a few rows by weights, which the speed of memory limits.
 *
 * One row by one packed panel has too few sums to cover the latency of a multiply-add, so several
 * panels go side by side. 16-bit weights are widened in registers. Each sum has the order that it
 * has in multiply.h. */
#pragma once

#include "four_lines.h"
#include "multiply.h"

enum { MOST_PANELS = FEW_ROWS_VECTORS / PANEL_VECTORS, AHEAD_BYTES = 512 };

#if defined(__AVX2__) || defined(__aarch64__)
#define WIDENS_F16 true
#else
#define WIDENS_F16 false
#endif

typedef uint16_t stored_halves
    __attribute__((vector_size(VECTOR_BYTES / 2), aligned(1), may_alias));
typedef uint32_t lane_bits __attribute__((vector_size(VECTOR_BYTES)));

INLINE vector load_weights(const tn_type type, const char *source)
{
    if (type == TN_F32)
        return load((const scalar *)source);
#if __ARM_FEATURE_SVE_BITS
    const svuint32_t halves = svld1uh_u32(svptrue_b32(), (const uint16_t *)source);
#else
    const stored_halves halves = *(const stored_halves *)source;
#endif
#if defined(__AVX512F__)
    return type == TN_F16 ? (vector)_mm512_cvtph_ps((__m256i)halves)
                          : (vector)((lane_bits)_mm512_cvtepu16_epi32((__m256i)halves) << 16);
#elif defined(__AVX2__)
    return type == TN_F16 ? (vector)_mm256_cvtph_ps((__m128i)halves)
                          : (vector)((lane_bits)_mm256_cvtepu16_epi32((__m128i)halves) << 16);
#elif __ARM_FEATURE_SVE_BITS
    return type == TN_F16 ? FROM_SVE(vector, svcvt_f32_x(svptrue_b32(), svreinterpret_f16(halves)))
                          : (vector)(FROM_SVE(lane_bits, halves) << 16);
#else
#if defined(__aarch64__)
    if (type == TN_F16)
        return (vector)vcvt_f32_f16((float16x4_t)halves);
#endif
    return (vector)(__builtin_convertvector(halves, lane_bits) << 16);
#endif
}

/* Gives the width that it has done. */
INLINE int64_t multiply_side_by_side(const panel_product *product, const tn_type type,
                                     int64_t panel_bytes, const int rows, const int panels)
{
    if (product->width < panels * PANEL_WIDTH)
        return 0;
    const int64_t size = (int64_t)tn_type_size(type);
    const scalar *left[FEW_ROWS];
    vector sums[MOST_PANELS][FEW_ROWS][PANEL_VECTORS] = {0};
    UNROLLED
    for (int row = 0; row < rows; row++)
        left[row] =
            (const scalar *)product->left + product->row_offsets[smaller(row, product->rows - 1)];
    watch_for_flushes();
    const char *right = product->right.data;
    const int64_t *offset = product->depth_offsets, *end = offset + product->depth;
    for (; NEARLY_ALWAYS(offset < end); offset++, right += PANEL_WIDTH * size) {
        UNROLLED
        for (int i = 0; i < panels * PANEL_VECTORS; i++) {
            const int panel = i / PANEL_VECTORS, column = i % PANEL_VECTORS;
            const char *source = right + panel * panel_bytes + column * LANES * size;
            if (column * LANES * size % CACHE_LINE == 0)
                __builtin_prefetch(source + AHEAD_BYTES);
            const vector weights = load_weights(type, source);
            UNROLLED
            for (int row = 0; row < rows; row++)
                sums[panel][row][column] =
                    multiply_add(sums[panel][row][column], splat(left[row][*offset]), weights);
        }
    }
    UNROLLED
    for (int i = 0; i < panels * rows; i++)
        complete_sums(sums[i / rows][i % rows], PANEL_VECTORS);
    if (has_flushed())
        return EXACT_ROUTINES.multiply_few(product, type, panel_bytes);
    UNROLLED
    for (int panel = 0; panel < panels; panel++) {
        const sums_place place = {0, product->rows, panel * PANEL_WIDTH, PANEL_WIDTH};
        if (product->earlier.data)
            add_to_sums(product->earlier, 1, sums[panel], place, rows, PANEL_VECTORS);
        store_sums(&product->target, sums[panel], place, rows, PANEL_VECTORS);
    }
    return panels * PANEL_WIDTH;
}

INLINE int64_t multiply_few_of(const panel_product *product, const tn_type type,
                               int64_t panel_bytes)
{
    if (product->rows == 1)
        return multiply_side_by_side(product, type, panel_bytes, 1, MOST_PANELS);
    if (product->rows == 2)
        return multiply_side_by_side(product, type, panel_bytes, 2, MOST_PANELS / 2);
    return multiply_side_by_side(product, type, panel_bytes, FEW_ROWS, 1);
}

static int64_t multiply_few(const panel_product *product, tn_type type, int64_t panel_bytes)
{
    if (type == TN_F32)
        return multiply_few_of(product, TN_F32, panel_bytes);
    if (type == TN_F16 && WIDENS_F16)
        return multiply_few_of(product, TN_F16, panel_bytes);
    return type == TN_BF16 ? multiply_few_of(product, TN_BF16, panel_bytes) : 0;
}

/* Lines past the end repeat the last one. */
INLINE void multiply_lines_of(const tn_type type, const float_lines *lines, const scalar *row,
                              scalar *results)
{
    const int64_t size = (int64_t)tn_type_size(type), pitch = lines->pitch * size;
    const int64_t depth = lines->depth, count = lines->count;
    for (int64_t first = 0; first < count; first += LINES_TOGETHER) {
        const char *line[LINES_TOGETHER];
        UNROLLED
        for (int i = 0; i < LINES_TOGETHER; i++)
            line[i] = lines->data + smaller(first + i, count - 1) * pitch;
        const char *ahead = line[0] + LINES_TOGETHER * pitch + LINES_AHEAD_BYTES;
        vector totals[LINES_TOGETHER] = {0};
        int64_t k = 0;
        for (; NEARLY_ALWAYS(k + LANES <= depth); k += LANES) {
            UNROLLED
            for (int i = 0; i < LINES_TOGETHER; i++) {
                if (i * LANES * size % CACHE_LINE == 0)
                    __builtin_prefetch(ahead + (k * LINES_TOGETHER + i * LANES) * size);
                totals[i] =
                    multiply_add(totals[i], load_weights(type, line[i] + k * size), load(row + k));
            }
        }
        UNROLLED
        for (int i = 0; i < LINES_TOGETHER; i++) {
            if (k == depth)
                break;
            char rest[VECTOR_BYTES] = {0};
            memcpy(rest, line[i] + k * size, (depth - k) * size);
            totals[i] += load_weights(type, rest) * load_part(row + k, depth - k);
        }
        const vector sums = sum_each(true, totals);
        memcpy(results + first, &sums, LINES_TOGETHER * sizeof *results);
    }
}

static void multiply_lines(const float_lines *lines, const float *row, float *results)
{
    watch_for_flushes();
    if (lines->type == TN_F32)
        multiply_lines_of(TN_F32, lines, row, results);
    else if (lines->type == TN_F16)
        multiply_lines_of(TN_F16, lines, row, results);
    else
        multiply_lines_of(TN_BF16, lines, row, results);
    if (has_flushed()) /* the sums are complete, as they are stored */
        EXACT_ROUTINES.multiply_lines(lines, row, results);
}
