/* The micro-kernel of products and convolutions, for one value type.
 *
 * A few rows by a few vectors of sums stay in registers. Each step loads one row of the right
 * panel and multiplies it by one broadcast element of each left row. The left factor is addressed
 * through two tables of offsets, so it needs no packing whether it is a matrix, a transpose or the
 * windows of an image. */
#pragma once

#include "flush.h"
#include "sums.h"

/* Each step prefetches a vector from `first` on, until `end`. */
typedef struct prefetched {
    const char *first, *end;
} prefetched;

INLINE void sum_steps(const panel_product *product, const scalar *const *left, prefetched upcoming,
                      vector (*sums)[PANEL_VECTORS], const int rows, const int vectors,
                      const bool lanewise)
{
    const scalar *right = product->right.data;
    const scalar *further_left = left[0] + PREFETCH_BYTES / SCALAR_BYTES;
    const int64_t *offset = product->depth_offsets, *end = offset + product->depth;
    for (int64_t pitch = product->right.pitch; NEARLY_ALWAYS(offset < end);
         offset++, right += pitch) {
        vector factors[PANEL_VECTORS];
        UNROLLED
        for (int column = 0; column < vectors; column++)
            factors[column] = load(right + column * LANES);
        if (2 * vectors > PANEL_VECTORS && !lanewise) {
            if (upcoming.first < upcoming.end)
                __builtin_prefetch(upcoming.first, 0, 2);
            upcoming.first += sizeof(vector);
        } else if (vectors == 1 && !lanewise) {
            /* A narrow product is limited by the left factor, most often one long array. */
            __builtin_prefetch(further_left, 0, 2);
            further_left += rows;
        }
        UNROLLED
        for (int row = 0; row < rows; row++) {
            const scalar *element = left[row] + *offset;
            UNROLLED
            for (int column = 0; column < vectors; column++)
                sums[row][column] = multiply_add(
                    sums[row][column], lanewise ? load(element + column * LANES) : splat(*element),
                    factors[column]);
        }
    }
}

/* Computes the same sums for a panel one vector wide, where every multiplication loads an element.
 * Within a run of consecutive depth offsets those loads need no index register, and on Intel's
 * cores an indexed operand takes twice the issue slots. */
INLINE void sum_runs(const panel_product *product, const scalar **left,
                     vector (*sums)[PANEL_VECTORS], const int run)
{
    const scalar *right = product->right.data;
    const scalar *further_left = left[0] + PREFETCH_BYTES / SCALAR_BYTES;
    const int64_t *offset = product->depth_offsets, *end = offset + product->depth;
    for (int64_t pitch = product->right.pitch, jump = *offset;; jump = offset[0] - offset[-run]) {
        UNROLLED
        for (int row = 0; row < MOST_ROWS; row++) {
            left[row] += jump;
            __asm__("" : "+r"(left[row])); /* stops the compiler from using an index */
        }
        UNROLLED
        for (int step = 0; step < run; step++, right += pitch) {
            if (step % 2 == 0)
                __builtin_prefetch(further_left + step * MOST_ROWS, 0, 2);
            UNROLLED
            for (int row = 0; row < MOST_ROWS; row++)
                sums[row][0] = multiply_add(sums[row][0], splat(left[row][step]), load(right));
        }
        further_left += run * MOST_ROWS;
        offset += run;
        if (!NEARLY_ALWAYS(offset < end))
            break;
    }
}

INLINE void multiply_exactly(panel_product part, int64_t first, int64_t rows, bool lanewise)
{
    tile *const tiles[] = {&part.earlier, &part.target.result, &part.target.addend,
                           &part.target.gate};
    for (size_t i = 0; i < sizeof tiles / sizeof(tile *); i++)
        if (tiles[i]->data)
            tiles[i]->data = row_of(*tiles[i], first);
    part.row_offsets += first;
    part.rows = smaller(rows, part.rows - first);
    (lanewise ? EXACT_ROUTINES.multiply_lanewise : EXACT_ROUTINES.multiply)(&part);
}

/* Rows past the end repeat the last one and are not stored. */
INLINE void multiply_rows(const panel_product *product, int64_t first, prefetched upcoming,
                          const int rows, const int vectors, const bool lanewise)
{
    const scalar *left[MOST_ROWS];
    vector sums[MOST_ROWS][PANEL_VECTORS];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        left[row] = (const scalar *)product->left +
                    product->row_offsets[smaller(first + row, product->rows - 1)];
        UNROLLED
        for (int column = 0; column < vectors; column++)
            sums[row][column] = (vector){0};
    }
    watch_for_flushes();
    if (rows < MOST_ROWS || vectors > 1 || !product->run)
        sum_steps(product, left, upcoming, sums, rows, vectors, lanewise);
    else if (product->run == SHORTEST_RUN)
        sum_runs(product, left, sums, SHORTEST_RUN);
    else if (product->run == LONGEST_RUN)
        sum_runs(product, left, sums, LONGEST_RUN);
    else
        sum_runs(product, left, sums, SHORTEST_RUN + 1);
    UNROLLED
    for (int row = 0; row < rows; row++)
        complete_sums(sums[row], vectors);
    if (has_flushed()) {
        multiply_exactly(*product, first, rows, lanewise);
        return;
    }
    const sums_place place = {first, product->rows - first, 0, product->width};
    if (product->earlier.data)
        add_to_sums(product->earlier, 1, sums, place, rows, vectors);
    store_sums(&product->target, sums, place, rows, vectors);
}

INLINE void multiply_panel(const panel_product *product, const int vectors, const bool lanewise)
{
    /* Only the plain f32 product is common enough to justify a variant for each row count. */
    const bool tuned = IS_F32 && !lanewise;
    const int most = !tuned ? 4 : vectors == PANEL_VECTORS ? FULL_PANEL_ROWS : MOST_ROWS;
    /* Each pass over the panel prefetches a share of the next. Needless prefetches cost 5%, as the
     * panel itself takes most of the second-level cache's bandwidth. */
    const uint32_t passes = (uint32_t)(product->rows + most - 1) / most;
    const uint32_t steps = (uint32_t)product->depth, all = product->upcoming ? vectors * steps : 0;
    const int64_t share = smaller(steps, (all + passes - 1) / passes) * VECTOR_BYTES;
    const char *upcoming = product->upcoming ? product->upcoming : product->right.data;
    for (int64_t row = 0, height; row < product->rows; row += height, upcoming += share) {
        const prefetched part = {upcoming, upcoming + share};
        const int64_t left = product->rows - row;
        /* Two rows have too few sums to cover the latency, so six and two become four and four. */
        height = !tuned || (left > 4 && (left <= most || left > 8)) ? most : 4;
        if (height == most)
            multiply_rows(product, row, part, most, vectors, lanewise);
        else if (left > 2)
            multiply_rows(product, row, part, 4, vectors, lanewise);
        else
            multiply_rows(product, row, part, 2, vectors, lanewise);
    }
}

INLINE void multiply_any_width(const panel_product *product, const bool lanewise)
{
    if (product->width <= LANES)
        multiply_panel(product, 1, lanewise);
    else if (product->width > PANEL_WIDTH - LANES)
        multiply_panel(product, PANEL_VECTORS, lanewise);
#if VECTOR_REGISTERS == 32
    else if (product->width <= 2 * LANES)
        multiply_panel(product, 2, lanewise);
    else
        multiply_panel(product, 3, lanewise);
#endif
}

static void multiply(const panel_product *product)
{
    multiply_any_width(product, false);
}

#if SCALAR_IS_FLOAT
static void multiply_lanewise(const panel_product *product)
{
    multiply_any_width(product, true);
}
#endif
