/* Views of strided operands, and copies between them and tiles. */
#include "matrix.h"

#include <stdlib.h>
#include <string.h>

void view_append(cpu_view *view, int64_t size, int64_t stride)
{
    if (size == 1)
        return;
    uint32_t last = view->rank - 1;
    if (view->sizes[last] == 1 || view->strides[last] == size * stride) {
        view->sizes[last] *= size;
        view->strides[last] = stride;
        return;
    }
    view->sizes[view->rank] = size;
    view->strides[view->rank++] = stride;
}

int64_t view_size(const cpu_view *view)
{
    int64_t size = 1;
    for (uint32_t axis = 0; axis < view->rank; axis++)
        size *= view->sizes[axis];
    return size;
}

void view_offsets(const cpu_view *view, int64_t first, int64_t count, int64_t *offsets)
{
    const uint32_t last = view->rank - 1;
    const int64_t stride = view_stride(view);
    int64_t place[TN_MAX_RANK], line = 0;
    for (uint32_t axis = last; axis > 0; axis--) {
        int64_t outer = quotient(first, view->sizes[axis]);
        place[axis] = first - outer * view->sizes[axis];
        first = outer;
    }
    place[0] = first;
    for (uint32_t axis = 0; axis < last; axis++)
        line += place[axis] * view->strides[axis];
    for (int64_t start = place[last]; count > 0; start = 0) {
        const int64_t run = smaller(view->sizes[last] - start, count);
#pragma GCC unroll 4
        for (int64_t i = 0; i < run; i++)
            offsets[i] = line + (start + i) * stride;
        offsets += run;
        count -= run;
        /* The next line, counted like an odometer's digits. */
        for (uint32_t axis = last; axis-- > 0;) {
            line += view->strides[axis];
            if (++place[axis] < view->sizes[axis])
                break;
            line -= place[axis] * view->strides[axis];
            place[axis] = 0;
        }
    }
}

cpu_walk walk_in_order(uint32_t rank, uint32_t row_axes)
{
    return (cpu_walk){rank, row_axes, {0, 1, 2, 3, 4, 5, 6, 7}};
}

cpu_walk walk_by_strides(const tn_operand *operand)
{
    cpu_walk order = walk_in_order(operand->rank, operand->rank);
    int64_t keys[TN_MAX_RANK];
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        /* Axes that go nowhere are outermost, where they get in nobody's way. */
        bool moves = operand->shape[axis] > 1 && operand->strides[axis] != 0;
        keys[axis] = moves ? llabs(operand->strides[axis]) : INT64_MAX;
        uint32_t place = axis;
        for (; place > 0 && keys[order.axes[place - 1]] < keys[axis]; place--)
            order.axes[place] = order.axes[place - 1];
        order.axes[place] = (uint8_t)axis;
    }
    return order;
}

cpu_walk walk_channels_last(uint32_t rank)
{
    cpu_walk order = {rank, rank - 1, {0, 2, 3, 4}};
    order.axes[rank - 1] = 1;
    return order;
}

cpu_walk walk_transposed(const cpu_walk *walk)
{
    cpu_walk order = {walk->rank, walk->rank - walk->row_axes, {0}};
    for (uint32_t i = 0; i < walk->rank; i++)
        order.axes[i] = walk->axes[(i + walk->row_axes) % walk->rank];
    return order;
}

cpu_matrix matrix_of(const tn_operand *operand, const cpu_walk *walk)
{
    cpu_matrix result = {operand->type, operand->offset, ONE_POSITION, ONE_POSITION};
    for (uint32_t i = 0; i < walk->rank; i++)
        view_append(i < walk->row_axes ? &result.rows : &result.columns,
                    operand->shape[walk->axes[i]], operand->strides[walk->axes[i]]);
    return result;
}

void tile_clear(tile target, tn_type type, int64_t rows, int64_t width)
{
    if (target.pitch == width) {
        width *= rows;
        rows = 1;
    }
    for (int64_t row = 0; row < rows; row++)
        memset(tile_at(target, type, row, 0).data, 0, width * value_size(type));
}

tile matrix_find_tile(const cpu_matrix *matrix, const void *base, region area)
{
    if (!is_stored_as_value(matrix->type) || (view_stride(&matrix->columns) != 1 && area.width > 1))
        return (tile){0};
    int64_t rows, width;
    int64_t offset = matrix->offset + view_locate(&matrix->rows, area.row, &rows) +
                     view_locate(&matrix->columns, area.column, &width);
    if (rows < area.rows || width < area.width)
        return (tile){0};
    return (tile){element_at(base, matrix->type, offset), view_stride(&matrix->rows)};
}

/* Makes one long row of short ones that follow each other on both sides. */
static void join_rows(transfer *piece)
{
    if (piece->tile.pitch != piece->width)
        return;
    if (piece->width == 1)
        piece->column_stride = piece->row_stride;
    if (piece->row_stride == piece->width * piece->column_stride) {
        piece->width *= piece->rows;
        piece->rows = 1;
    }
}

/* Cuts the region into pieces with one stride each way. Without `copy`, fills in offsets. */
static void transfer_region(const cpu_routines *routines, transfer_fn *copy,
                            const cpu_matrix *matrix, const void *base, region area, tile values)
{
    for (int64_t row = 0, rows; row < area.rows; row += rows) {
        int64_t start = matrix->offset + view_locate(&matrix->rows, area.row + row, &rows);
        rows = smaller(rows, area.rows - row);
        for (int64_t column = 0, width; column < area.width; column += width) {
            int64_t offset = start + view_locate(&matrix->columns, area.column + column, &width);
            width = smaller(width, area.width - column);
            transfer piece = {.tile = tile_at(values, matrix->type, row, column),
                              .memory = copy ? element_at(base, matrix->type, offset) : NULL,
                              .row_stride = view_stride(&matrix->rows),
                              .column_stride = width > 1 ? view_stride(&matrix->columns) : 1,
                              .rows = rows,
                              .width = width};
            join_rows(&piece);
            if (copy)
                copy(&piece);
            else
                routines->typed[matrix->type]->fill_offsets(&piece, offset);
        }
    }
}

void matrix_read(const cpu_routines *routines, const cpu_matrix *matrix, const void *base,
                 region area, tile target)
{
    transfer_region(routines, routines->widen[matrix->type], matrix, base, area, target);
}

void matrix_write(const cpu_routines *routines, const cpu_matrix *matrix, void *base, region area,
                  tile source)
{
    transfer_region(routines, routines->narrow[matrix->type], matrix, base, area, source);
}

void matrix_offsets(const cpu_routines *routines, const cpu_matrix *matrix, region area,
                    tile target)
{
    transfer_region(routines, NULL, matrix, NULL, area, target);
}

cpu_grid grid_of(int64_t rows, int64_t columns, int64_t widest, int64_t elements)
{
    int64_t width = smaller(columns, widest);
    int64_t tile_rows = larger(1, elements / round_up(width, GROUP));
    if (tile_rows > GROUP)
        tile_rows -= tile_rows % GROUP;
    return (cpu_grid){rows, columns, smaller(tile_rows, rows), width};
}
