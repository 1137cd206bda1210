/* What sparse_affine, its gradient and sparse_to_dense share: samples that are lists of rows. */
#pragma once

#include "indices.h"

enum {
    SPARSE_TILE = 4096,    /* elements */
    MOST_LISTED = 1 << 14, /* indices in a tile of several samples */
};

/* The start of these ops' states. */
typedef struct sparse_state {
    cpu_kernel kernel;
    const typed_routines *typed;
    tn_type type;
    uint32_t index_input;
    bool has_values;
    int64_t entries, slots; /* rows of the table; indices of a sample */
    cpu_matrix values;
    cpu_grid tiles; /* samples by columns */
    int64_t strips; /* of columns, each a tile wide */
    cpu_stream samples;
    size_t tile_buffer, rows, ends, weights; /* of a worker */
} sparse_state;

void plan_sparse(sparse_state *sparse, int64_t entries, tn_type type, cpu_grid tiles);

/* The width of a strip of so many rows that takes a quarter of the second-level cache. */
int64_t cached_columns(const cpu_kernel *kernel, tn_type type, int64_t rows);

/* The valid rows of a tile's samples, with their weights if they have any, in the worker's memory.
 * The caller fills in the table. */
row_lists read_lists(cpu_job *job, char *memory, region area);

/* The table, or its gradient, in pieces of a strip. */
static inline cpu_grid table_grid(const sparse_state *sparse)
{
    return grid_of(sparse->entries, sparse->tiles.columns, sparse->tiles.tile_width, SPARSE_TILE);
}

/* A task has one of several slices of a strip: its tiles from `first` to `end`. */
typedef struct strip_part {
    int64_t strip, slice, first, end;
} strip_part;

static inline strip_part part_of(const sparse_state *sparse, int64_t slices, int64_t task)
{
    int64_t tiles = divide_up(sparse->tiles.rows, sparse->tiles.tile_rows), slice = task % slices;
    return (strip_part){task / slices, slice, tiles * slice / slices, tiles * (slice + 1) / slices};
}
