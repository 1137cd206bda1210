/* Runs a product: packs its right factor, sums its tiles and writes them. */
#include "product.h"

#include "blas.h"

#include <string.h>

enum { MERGE_ELEMENTS = 2048 };

const char *factor_address(const cpu_job *job, const cpu_factor *factor, int64_t batch)
{
    const cpu_product *product = job->state;
    bool shared = factor == &product->left && product->left_is_shared;
    const char *base =
        shared ? job->shared + product->left_copy : input_address(job, factor->input);
    return element_at(base, factor->matrix.type, view_offset(&factor->batches, batch));
}

/* A region of the right factor, at most a panel wide, within the packed whole. */
static tile packed_panel(const cpu_job *job, int64_t batch, region area)
{
    const cpu_product *product = job->state;
    const void *whole = product->packing == PACK_ONCE ? input_address(job, product->right.input)
                                                      : job->shared + product->panels;
    return panel_at(&product->packed, whole, batch, area.row, area.column);
}

static void pack_panel(const cpu_job *job, int64_t batch, region area, tile target)
{
    const cpu_product *product = job->state;
    const cpu_matrix *right = &product->right.matrix;
    /* Spare lanes are multiplied too, and stray subnormal numbers there would be slow. */
    if (area.width < target.pitch)
        tile_clear(target, right->type, area.rows, target.pitch);
    matrix_read(product->kernel.routines, right, factor_address(job, &product->right, batch), area,
                target);
}

static cpu_grid packing_grid(const cpu_product *product)
{
    return (cpu_grid){product->depth, product->tiles.columns, product->block_depth,
                      product->panel_width};
}

static void pack_task(cpu_job *job, char *memory, int64_t task)
{
    (void)memory;
    cpu_grid pieces = packing_grid(job->state);
    int64_t batch = task / grid_count(&pieces);
    region area = grid_region(&pieces, task % grid_count(&pieces));
    pack_panel(job, batch, area, packed_panel(job, batch, area));
}

void pack_right(cpu_job *job)
{
    const cpu_product *product = job->state;
    cpu_grid pieces = packing_grid(product);
    if (product->packing == PACK_IN_LAUNCH)
        run_tasks(job, product->batches * grid_count(&pieces), pack_task);
}

/* A panel that is not whole vectors wide can run on into the rows below, if those follow it. */
static bool can_read_in_place(const cpu_product *product, region area)
{
    const int64_t excess = round_up(area.width, product->typed->lanes) - area.width;
    const int64_t pitch = view_stride(&product->right.matrix.rows);
    return excess == 0 || (pitch == product->tiles.columns &&
                           excess <= (product->depth - area.row - area.rows) * pitch);
}

tile find_panel(const cpu_job *job, int64_t batch, region area, void *copy, bool is_new)
{
    const cpu_product *product = job->state;
    const tn_type type = product->right.matrix.type;
    if (product->packing == PACK_ONCE && !is_stored_as_value(type)) {
        const tile narrow = packed_panel(job, batch, area);
        const int64_t count = area.rows * narrow.pitch;
        if (is_new)
            product->kernel.routines->widen[type](
                &(transfer){{copy, count}, narrow.data, count, 1, 1, count});
        return (tile){copy, narrow.pitch};
    }
    if (product->packing >= PACK_IN_LAUNCH)
        return packed_panel(job, batch, area);
    if (product->packing == PACK_NEVER && can_read_in_place(product, area))
        return matrix_tile(&product->right.matrix, factor_address(job, &product->right, batch),
                           area);
    tile panel = {copy, round_up(area.width, product->typed->lanes)};
    if (is_new)
        pack_panel(job, batch, area, panel);
    return panel;
}

/* The longest run that the micro-kernel knows and that a block's depth comes in, or 0. */
static int64_t run_length(const cpu_view *depth, region block)
{
    if (view_stride(depth) != 1)
        return 0;
    const int64_t line = (depth->rank > 1 ? depth->sizes[depth->rank - 1] : 0);
    const int64_t start = (depth->rank > 1 ? block.column : 0);
#pragma GCC unroll 4
    for (int64_t run = LONGEST_RUN; run >= SHORTEST_RUN; run--)
        if (line % run == 0 && start % run == 0 && block.width % run == 0)
            return run;
    return 0;
}

/* Points the call at a block of the left factor, given as rows by depth. */
static void find_left(const cpu_job *job, char *memory, int64_t batch, region block,
                      panel_product *call)
{
    const cpu_product *product = job->state;
    const cpu_matrix *left = &product->left.matrix;
    const char *base = factor_address(job, &product->left, batch);
    cpu_matrix packed;
    if (product->packs_left) {
        tile copy = {memory + product->left_block, round_up(product->block_depth, GROUP)};
        matrix_read(product->kernel.routines, left, base, block, copy);
        packed =
            (cpu_matrix){left->type, 0, {1, {block.rows}, {copy.pitch}}, {1, {block.width}, {1}}};
        left = &packed;
        base = copy.data;
        block.row = block.column = 0;
    }
    int64_t *row_offsets = (int64_t *)(memory + product->row_offsets);
    int64_t *depth_offsets = (int64_t *)(memory + product->depth_offsets);
    view_offsets(&left->rows, block.row, block.rows, row_offsets);
    view_offsets(&left->columns, block.column, block.width, depth_offsets);
    call->left = element_at(base, left->type, left->offset);
    call->row_offsets = row_offsets;
    call->depth_offsets = depth_offsets;
    call->run = run_length(&left->columns, block);
}

/* The panel needed after this one, if it lies in one piece already. After a tile's last, the best
 * guess is the first of the tile to its right. */
static const char *next_panel(const cpu_job *job, int64_t batch, region tile_area, region panel,
                              int64_t depth_end)
{
    const cpu_product *product = job->state;
    const cpu_matrix *right = &product->right.matrix;
    if (product->packing == PACK_NEVER && view_stride(&right->rows) == panel.width)
        return element_at(factor_address(job, &product->right, batch), right->type,
                          right->offset + (panel.row + panel.rows) * panel.width);
    if (product->packing < PACK_IN_LAUNCH)
        return NULL;
    panel.column += panel.width;
    if (panel.column == tile_area.column + tile_area.width) {
        panel.row += panel.rows;
        if (panel.row < depth_end)
            panel.column = tile_area.column;
        else
            panel.row = 0;
    }
    panel.width = smaller(product->panel_width, product->tiles.columns - panel.column);
    return panel.width > 0 ? packed_panel(job, batch, panel).data : NULL;
}

/* Multiplies by the first few panels of a region if it can, and leaves their width in the call. */
static bool multiply_few_rows(const cpu_job *job, int64_t batch, region panels, panel_product *call)
{
    const cpu_product *product = job->state;
    const panel_shape *shape = &product->packed;
    if (call->rows > FEW_ROWS || product->packing != PACK_ONCE || !product->typed->multiply_few ||
        product->panel_width != product->typed->panel_width)
        return false;
    const int64_t top = quotient(panels.row, shape->band_depth) * shape->band_depth;
    call->right = packed_panel(job, batch, panels);
    call->width = panels.width;
    call->width = product->typed->multiply_few(call, product->right.matrix.type,
                                               (band_end(shape, top) - top) * shape->panel_width *
                                                   shape->element_bytes);
    return call->width > 0;
}

void multiply_block(const cpu_job *job, char *memory, int64_t batch, region area, region block,
                    int64_t depth_end, panel_product *call)
{
    const cpu_product *product = job->state;
    const tn_type type = tn_type_widen(product->left.matrix.type);
    const bool keeps_panels = product->strip_rows < product->tiles.tile_rows;
    if (product->lanewise)
        call->left = element_at(call->left, type, area.column);
    for (int64_t column = 0; column < area.width; column += call->width) {
        region panel = {block.column, block.width, area.column + column, area.width - column};
        if (!multiply_few_rows(job, batch, panel, call)) {
            call->width = panel.width = smaller(product->panel_width, panel.width);
            void *copy = element_at(memory + product->right_panel, type,
                                    keeps_panels ? column * block.width : 0);
            call->right = find_panel(job, batch, panel, copy, block.row == area.row);
            call->upcoming = next_panel(job, batch, area, panel, depth_end);
            (product->lanewise ? product->typed->multiply_lanewise
                               : product->typed->multiply)(call);
        }
        move_target(&call->target, type, 0, call->width);
        if (call->earlier.data)
            call->earlier = tile_at(call->earlier, type, 0, call->width);
        if (product->lanewise)
            call->left = element_at(call->left, type, call->width);
    }
}

void sum_tile(const cpu_job *job, char *memory, int64_t batch, region area, int64_t slice,
              tile running, const sums_target *target)
{
    const cpu_product *product = job->state;
    const tn_type type = product->left.matrix.type;
    int64_t start = slice * product->slice_depth;
    int64_t end = smaller(start + product->slice_depth, product->depth);
    if (product->uses_blas) {
        blas_multiply(product, factor_address(job, &product->left, batch),
                      factor_address(job, &product->right, batch), area, start, end,
                      target->result);
        return;
    }
    for (int64_t depth = start, steps; depth < end; depth += steps) {
        const int64_t limit = smaller(end, band_end(&product->packed, depth));
        steps = smaller(product->block_depth, limit - depth);
        for (int64_t row = 0; row < area.rows; row += product->strip_rows) {
            region block = {area.row + row, smaller(product->strip_rows, area.rows - row), depth,
                            steps};
            panel_product call = {.rows = block.rows, .depth = block.width};
            call.target = depth + call.depth == end ? *target : (sums_target){.result = running};
            move_target(&call.target, type, row, 0);
            if (depth > start)
                call.earlier = tile_at(running, type, row, 0);
            find_left(job, memory, batch, block, &call);
            multiply_block(job, memory, batch, area, block, end, &call);
        }
    }
}

/* As a product without depth. */
void store_tile(const cpu_job *job, char *memory, region area, tile sums, const sums_target *target)
{
    const cpu_product *product = job->state;
    if (!product->finish.applies)
        return;
    const int64_t *offsets = memset(memory + product->row_offsets, 0, area.rows * sizeof *offsets);
    panel_product call = {sums.data, offsets, offsets, sums, sums, *target, .rows = area.rows};
    for (int64_t column = 0; column < area.width; column += call.width) {
        call.width = smaller(product->panel_width, area.width - column);
        product->typed->multiply(&call);
        move_target(&call.target, TN_F32, 0, call.width);
        call.earlier = tile_at(call.earlier, TN_F32, 0, call.width);
    }
}

static region result_region(const cpu_product *product, int64_t batch, region area)
{
    if (product->batches_in_columns)
        area.column += batch * product->tiles.columns;
    else
        area.row += batch * product->tiles.rows;
    return area;
}

static tile partial_sums(const cpu_job *job, int64_t slice, int64_t batch, region area)
{
    const cpu_product *product = job->state;
    tile all = {job->shared + product->partials, padded_columns(product)};
    int64_t row = (slice * product->batches + batch) * product->tiles.rows + area.row;
    return tile_at(all, product->left.matrix.type, row, area.column);
}

/* Neighbouring tasks go to one thread, so they share a part of the larger factor, unless the
 * right one fits its cache whole. */
static region tile_region(const cpu_product *product, int64_t number)
{
    const cpu_grid *tiles = &product->tiles;
    if (tiles->rows >= tiles->columns || product->depth * tiles->columns <= CACHED_ELEMENTS)
        return grid_region(tiles, number);
    int64_t down = divide_up(tiles->rows, tiles->tile_rows);
    return grid_region(tiles, number % down * (grid_count(tiles) / down) + number / down);
}

static void tile_task(cpu_job *job, char *memory, int64_t task)
{
    const cpu_product *product = job->state;
    int64_t count = grid_count(&product->tiles);
    int64_t batch = task / count % product->batches, slice = task / count / product->batches;
    region area = tile_region(product, task % count);
    if (product->slices > 1) {
        tile sums = partial_sums(job, slice, batch, area);
        sum_tile(job, memory, batch, area, slice, sums, &(sums_target){.result = sums});
        return;
    }
    sum_fn *sum = product->sum ? product->sum : sum_tile;
    region place = result_region(product, batch, area);
    tile sums = {memory + product->sums, area.width};
    if (product->finish.applies) {
        sums_target target = finish_at(&product->finish, job, place.row, place.column);
        sum(job, memory, batch, area, 0, sums_in_place(product) ? target.result : sums, &target);
        return;
    }
    cpu_cursor result;
    cursor_open(&result, &product->result, job, memory);
    if (!product->uses_blas)
        sums = cursor_target(&result, place, sums);
    sum(job, memory, batch, area, 0, sums, &(sums_target){.result = sums});
    cursor_write(&result, place, sums);
}

static cpu_grid merging_grid(const cpu_product *product)
{
    return grid_of(product->tiles.rows, product->tiles.columns, MERGE_ELEMENTS / GROUP,
                   MERGE_ELEMENTS);
}

static void merge_task(cpu_job *job, char *memory, int64_t task)
{
    const cpu_product *product = job->state;
    cpu_grid pieces = merging_grid(product);
    int64_t batch = task / grid_count(&pieces);
    region area = grid_region(&pieces, task % grid_count(&pieces));
    tile sums = partial_sums(job, 0, batch, area);
    for (int64_t slice = 1; slice < product->slices; slice++)
        product->typed->add(sums, partial_sums(job, slice, batch, area), area.rows, area.width);
    cpu_cursor result;
    cursor_open(&result, &product->result, job, memory);
    cursor_write(&result, result_region(product, batch, area), sums);
}

void run_product(cpu_job *job)
{
    const cpu_product *product = job->state;
    pack_right(job);
    run_tasks(job, product->slices * product->batches * grid_count(&product->tiles), tile_task);
    if (product->slices > 1) {
        cpu_grid pieces = merging_grid(product);
        run_tasks(job, product->batches * grid_count(&pieces), merge_task);
    }
}
