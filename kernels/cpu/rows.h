/* Adding rows to rows, for one value type. In a sparse layer, the row that a list belongs to stays
 * in registers while the listed rows of the table are added to it, or it to them. */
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
INLINE void gather_or_scatter_vectors(const row_lists *lists, tile own, int64_t column,
                                      int64_t count, const int vectors, const bool weighted,
                                      const bool scatter)
{
    const tile table = {(scalar *)lists->table.data + column, lists->table.pitch};
    const int64_t *rows = lists->rows, *ends = lists->ends, list_count = lists->count;
    const scalar *weights = lists->weights;
    const tile upcoming = lists->upcoming.data ? lists->upcoming : own;
    const int64_t fetched_ahead = lists->upcoming.data ? vectors * LANES : 0;
    const bool starts_from_own = scatter || lists->adds;
    for (int64_t list = 0, entry = 0; list < list_count; list++) {
        scalar *row = row_of(own, list) + column;
        vector held[HELD_VECTORS];
        UNROLLED
        for (int i = 0; i < vectors; i++)
            held[i] = starts_from_own ? load_part(row + i * LANES, count) : (vector){0};
        const scalar *line = row_of(upcoming, list) + column, *last_line = line + fetched_ahead;
        for (const int64_t end = ends[list]; entry < end; entry++) {
            /* Prefetching one cache line per entry leaves bandwidth for reading the table. */
            if (line < last_line) {
                __builtin_prefetch(line, 0, 2);
                line += CACHE_LINE / SCALAR_BYTES;
            }
            scalar *listed = row_of(table, rows[entry]);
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
        UNROLLED
        for (int i = 0; i < vectors; i++)
            if (!scatter)
                store_part(row + i * LANES, held[i], count);
    }
}

INLINE void gather_or_scatter_rows(const row_lists *lists, tile own, const bool weighted,
                                   const bool scatter)
{
    int64_t column = 0, width = lists->width;
    for (; column + HELD_VECTORS * LANES <= width; column += HELD_VECTORS * LANES)
        gather_or_scatter_vectors(lists, own, column, LANES, HELD_VECTORS, weighted, scatter);
    if (column + HELD_VECTORS / 2 * LANES <= width) {
        gather_or_scatter_vectors(lists, own, column, LANES, HELD_VECTORS / 2, weighted, scatter);
        column += HELD_VECTORS / 2 * LANES;
    }
    if (column + HELD_VECTORS / 4 * LANES <= width) {
        gather_or_scatter_vectors(lists, own, column, LANES, HELD_VECTORS / 4, weighted, scatter);
        column += HELD_VECTORS / 4 * LANES;
    }
    for (; column < width; column += LANES)
        gather_or_scatter_vectors(lists, own, column, width - column, 1, weighted, scatter);
}

static void gather_rows(const row_lists *lists, tile own)
{
    if (lists->weights)
        gather_or_scatter_rows(lists, own, true, false);
    else
        gather_or_scatter_rows(lists, own, false, false);
}

static void scatter_rows(const row_lists *lists, tile own)
{
    if (lists->weights)
        gather_or_scatter_rows(lists, own, true, true);
    else
        gather_or_scatter_rows(lists, own, false, true);
}
