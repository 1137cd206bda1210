/* Adding rows to rows, for one value type. A sparse layer's own row stays in registers while the
 * listed rows of its table pass by. */
#pragma once

#include "vector.h"

enum { HELD_VECTORS = VECTOR_REGISTERS / 2 };

INLINE void add_row(scalar *sum, const scalar *term, int64_t width)
{
    for (int64_t column = 0; column < width; column += LANES) {
        int64_t count = width - column;
        store_part(sum + column, load_part(sum + column, count) + load_part(term + column, count),
                   count);
    }
}

static void add_tile(tile target, tile source, int64_t rows, int64_t width)
{
    for (int64_t row = 0; row < rows; row++)
        add_row(row_of(target, row), row_of(source, row), width);
}

/* Handles `vectors` vectors from `column` on, with `count` elements in each. */
INLINE void exchange_vectors(const row_list *list, scalar *row, int64_t column, int64_t count,
                             const int vectors, const bool weighted, const bool scatter)
{
    vector held[HELD_VECTORS];
    UNROLLED
    for (int i = 0; i < vectors; i++)
        held[i] = scatter || list->adds ? load_part(row + column + i * LANES, count) : (vector){0};
    const tile table = list->table;
    const int64_t *rows = list->rows, entries = list->count;
    const scalar *weights = list->weights;
    for (int64_t entry = 0; entry < entries; entry++) {
        scalar *listed = row_of(table, rows[entry]) + column;
        scalar weight = weighted ? weights[entry] : 1;
        UNROLLED
        for (int i = 0; i < vectors; i++) {
            vector value = load_part(listed + i * LANES, count);
            if (scatter)
                store_part(listed + i * LANES, value + held[i] * weight, count);
            else
                held[i] += value * weight;
        }
    }
    if (scatter)
        return;
    UNROLLED
    for (int i = 0; i < vectors; i++)
        store_part(row + column + i * LANES, held[i], count);
}

INLINE void exchange_rows(const row_list *list, scalar *row, const bool weighted,
                          const bool scatter)
{
    int64_t column = 0, width = list->width;
    for (; column + HELD_VECTORS * LANES <= width; column += HELD_VECTORS * LANES)
        exchange_vectors(list, row, column, LANES, HELD_VECTORS, weighted, scatter);
    if (column + HELD_VECTORS / 2 * LANES <= width) {
        exchange_vectors(list, row, column, LANES, HELD_VECTORS / 2, weighted, scatter);
        column += HELD_VECTORS / 2 * LANES;
    }
    if (column + HELD_VECTORS / 4 * LANES <= width) {
        exchange_vectors(list, row, column, LANES, HELD_VECTORS / 4, weighted, scatter);
        column += HELD_VECTORS / 4 * LANES;
    }
    for (; column < width; column += LANES)
        exchange_vectors(list, row, column, width - column, 1, weighted, scatter);
}

static void gather_rows(const row_list *list, void *row)
{
    if (list->weights)
        exchange_rows(list, row, true, false);
    else
        exchange_rows(list, row, false, false);
}

static void scatter_rows(const row_list *list, const void *row)
{
    if (list->weights)
        exchange_rows(list, (scalar *)row, true, true);
    else
        exchange_rows(list, (scalar *)row, false, true);
}
