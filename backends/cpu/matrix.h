/* Any strided operand seen as a matrix: some of its axes count the rows and the others the
 * columns. Every op works on tiles of such matrices, so none has code for types or strides. */
#pragma once

#include "device.h"

/* Maps a position to an offset in elements. Axes go from the outermost inwards; those that can be
 * merged are, and there is always at least one. */
typedef struct cpu_view {
    uint32_t rank;
    int64_t sizes[TN_MAX_RANK], strides[TN_MAX_RANK];
} cpu_view;

#define ONE_POSITION ((cpu_view){.rank = 1, .sizes = {1}})

/* An order of an operand's axes, outermost first. The first `row_axes` count the rows. */
typedef struct cpu_walk {
    uint32_t rank, row_axes;
    uint8_t axes[TN_MAX_RANK];
} cpu_walk;

typedef struct cpu_matrix {
    tn_type type;
    int64_t offset;
    cpu_view rows, columns;
} cpu_matrix;

typedef struct region {
    int64_t row, rows, column, width;
} region;

/* A matrix cut into regions of one size, which are numbered row by row. */
typedef struct cpu_grid {
    int64_t rows, columns, tile_rows, tile_width;
} cpu_grid;

/* Adds an axis inside those that the view has. */
void view_append(cpu_view *view, int64_t size, int64_t stride);
int64_t view_size(const cpu_view *view);
/* The offsets of `count` positions from `first` on. */
void view_offsets(const cpu_view *view, int64_t first, int64_t count, int64_t *offsets);

static inline int64_t view_stride(const cpu_view *view)
{
    return view->strides[view->rank - 1];
}

static inline bool view_is_broadcast(const cpu_view *view)
{
    return view->rank == 1 && view->strides[0] == 0;
}

/* Whether neighbouring positions are neighbours in memory all the way. */
static inline bool view_is_dense(const cpu_view *view)
{
    return view->rank == 1 && (view->strides[0] == 1 || view->sizes[0] == 1);
}

/* Also gives in `run` how many positions from this one on lie view_stride apart. */
static inline int64_t view_locate(const cpu_view *view, int64_t position, int64_t *run)
{
    const uint32_t last = view->rank - 1;
    int64_t offset = 0;
    *run = view->sizes[last] - position;
    for (uint32_t axis = last; axis > 0; axis--) {
        int64_t outer = quotient(position, view->sizes[axis]);
        int64_t inner = position - outer * view->sizes[axis];
        if (axis == last)
            *run = view->sizes[last] - inner;
        offset += inner * view->strides[axis];
        position = outer;
    }
    return offset + position * view->strides[0];
}

static inline int64_t view_offset(const cpu_view *view, int64_t position)
{
    int64_t run;
    return view_locate(view, position, &run);
}

cpu_walk walk_in_order(uint32_t rank, uint32_t row_axes);
/* From the axis with the longest stride to that with the shortest; all of them count rows. */
cpu_walk walk_by_strides(const tn_operand *operand);
/* The batch and the spatial axes by the channels. */
cpu_walk walk_channels_last(uint32_t rank);

/* With the rows and the columns swapped. */
cpu_walk walk_transposed(const cpu_walk *walk);

cpu_matrix matrix_of(const tn_operand *operand, const cpu_walk *walk);

/* Bytes in one element of a tile. */
static inline int64_t value_size(tn_type type)
{
    return type == TN_F64 || type == TN_I64 ? 8 : 4;
}

static inline bool is_stored_as_value(tn_type type)
{
    return value_size(type) == (int64_t)tn_type_size(type);
}

static inline char *element_at(const void *base, tn_type type, int64_t offset)
{
    return (char *)base + offset * (int64_t)tn_type_size(type);
}

/* The part of a tile of `type`'s values that starts at a row and a column. */
static inline tile tile_at(tile whole, tn_type type, int64_t row, int64_t column)
{
    return (tile){(char *)whole.data + (row * whole.pitch + column) * value_size(type),
                  whole.pitch};
}

/* Room for a row that keeps the rows below it out of its cache sets. */
static inline int64_t odd_pitch(int64_t width)
{
    return round_up(width, GROUP) | GROUP;
}

void tile_clear(tile target, tn_type type, int64_t rows, int64_t width);

/* Asks for a tile's memory to be brought to the second-level cache. */
static inline void tile_prefetch(tile memory, tn_type type, int64_t rows, int64_t width)
{
    for (int64_t row = 0; row < rows; row++) {
        const char *line = tile_at(memory, type, row, 0).data;
        for (const char *end = line + width * value_size(type); line < end; line += CACHE_LINE) {
            __builtin_prefetch(line, 0, 2);
            __asm__ volatile(""); /* GCC deletes a loop that only prefetches */
        }
    }
}

/* One of an array of a float type's values. */
static inline double real_at(const void *values, tn_type type, int64_t index)
{
    return type == TN_F64 ? ((const double *)values)[index] : ((const float *)values)[index];
}

static inline void set_real(void *values, tn_type type, int64_t index, double value)
{
    if (type == TN_F64)
        ((double *)values)[index] = value;
    else
        ((float *)values)[index] = (float)value;
}

/* The general case of matrix_tile. */
tile matrix_find_tile(const cpu_matrix *matrix, const void *base, region area);

/* The region's own memory as a tile, or a tile without data if it is not laid out like one. */
static inline tile matrix_tile(const cpu_matrix *matrix, const void *base, region area)
{
    if (matrix->type == TN_F32 && matrix->rows.rank == 1 && matrix->columns.rank == 1 &&
        matrix->columns.strides[0] == 1) {
        int64_t pitch = matrix->rows.strides[0];
        return (tile){(float *)base + matrix->offset + area.row * pitch + area.column, pitch};
    }
    return matrix_find_tile(matrix, base, area);
}

void matrix_read(const cpu_routines *routines, const cpu_matrix *matrix, const void *base,
                 region area, tile target);
void matrix_write(const cpu_routines *routines, const cpu_matrix *matrix, void *base, region area,
                  tile source);
/* Fills the tile with the offsets of the region's elements. */
void matrix_offsets(const cpu_routines *routines, const cpu_matrix *matrix, region area,
                    tile target);

/* Regions of about `elements`, and at most `widest` wide. */
cpu_grid grid_of(int64_t rows, int64_t columns, int64_t widest, int64_t elements);

static inline int64_t grid_count(const cpu_grid *grid)
{
    return divide_up(grid->rows, grid->tile_rows) * divide_up(grid->columns, grid->tile_width);
}

static inline region grid_region(const cpu_grid *grid, int64_t number)
{
    int64_t across = divide_up(grid->columns, grid->tile_width);
    int64_t down = quotient(number, across);
    int64_t row = down * grid->tile_rows, column = (number - down * across) * grid->tile_width;
    return (region){row, smaller(grid->tile_rows, grid->rows - row), column,
                    smaller(grid->tile_width, grid->columns - column)};
}
