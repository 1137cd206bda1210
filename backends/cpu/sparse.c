/* sparse_affine and sparse_to_dense.
 *
 * The layer goes through all samples for one strip of columns before the next, so that the strip of
 * the table stays in cache. A table that is read many times over is first copied strip by strip,
 * as rows far apart would crowd a few cache sets. */
#include "sparse.h"

#include <string.h>

enum {
    TILES_IN_TASK = 8,
    STRIP_VECTORS = 4,   /* at least, to repay reading the lists */
    READS_FOR_COPY = 32, /* of each row of the table */
};

typedef struct layer_state {
    sparse_state sparse;
    cpu_matrix table;
    bool copies_table;
    int64_t slices;
    size_t table_rows; /* of a worker */
    size_t table_copy; /* shared */
} layer_state;

void plan_sparse(sparse_state *sparse, int64_t entries, tn_type type, cpu_grid tiles)
{
    cpu_kernel *kernel = &sparse->kernel;
    const tn_op *op = kernel->op;
    const cpu_walk order = walk_in_order(2, 1);
    sparse->type = type;
    sparse->typed = kernel->routines->typed[type];
    sparse->index_input = op->kind == TN_OP_SPARSE_TO_DENSE ? 0 : 1;
    sparse->entries = entries;
    sparse->slots = op->inputs[sparse->index_input]->shape[1];
    tiles.tile_rows = clamp(MOST_LISTED / sparse->slots, 1, tiles.tile_rows);
    sparse->tiles = tiles;
    sparse->strips = divide_up(tiles.columns, tiles.tile_width);
    sparse->tile_buffer =
        reserve_per_worker(kernel, tiles.tile_rows * tiles.tile_width * value_size(type));
    const int64_t listed = tiles.tile_rows * sparse->slots;
    sparse->rows = reserve_per_worker(kernel, listed * (int64_t)sizeof(int64_t));
    sparse->ends = reserve_per_worker(kernel, tiles.tile_rows * (int64_t)sizeof(int64_t));
    sparse->has_values = op->kind != TN_OP_SPARSE_TO_DENSE && op->inputs[2];
    if (!sparse->has_values)
        return;
    sparse->values = matrix_of(op->inputs[2], &order);
    sparse->weights = reserve_per_worker(kernel, listed * value_size(type));
}

int64_t cached_columns(const cpu_kernel *kernel, tn_type type, int64_t rows)
{
    const int64_t unit = STRIP_VECTORS * kernel->routines->typed[type]->lanes;
    const int64_t fitting = kernel->device->cache_bytes / 4 / value_size(type) / rows;
    return clamp(fitting / unit * unit, unit, BLOCK);
}

/* For indices of any type and stride, and those with a bad one among them. */
static void list_one_by_one(cpu_job *job, char *memory, region area)
{
    const sparse_state *sparse = job->state;
    int64_t *rows = (int64_t *)(memory + sparse->rows), *ends = (int64_t *)(memory + sparse->ends);
    char *weights = memory + sparse->weights;
    for (int64_t sample = 0, end = 0; sample < area.rows; ends[sample++] = end) {
        const index_row indices = index_row_of(job, sparse->index_input, area.row + sample);
        for (int64_t slot = 0; slot < sparse->slots; slot++) {
            int64_t index = index_in_row(indices, slot);
            if (index == -1)
                break;
            if (!check_index(job, index, sparse->entries))
                continue;
            if (sparse->has_values)
                set_real(weights, sparse->type, end,
                         real_at(weights, sparse->type, sample * sparse->slots + slot));
            rows[end++] = index;
        }
    }
}

row_lists read_lists(cpu_job *job, char *memory, region area)
{
    const sparse_state *sparse = job->state;
    const cpu_routines *routines = sparse->kernel.routines;
    const int64_t slots = sparse->slots, size = value_size(sparse->type);
    int64_t *rows = (int64_t *)(memory + sparse->rows), *ends = (int64_t *)(memory + sparse->ends);
    char *weights = sparse->has_values ? memory + sparse->weights : NULL;
    if (sparse->has_values)
        matrix_read(routines, &sparse->values, input_address(job, 2),
                    (region){area.row, area.rows, 0, slots}, (tile){weights, slots});
    const index_row first = index_row_of(job, sparse->index_input, area.row);
    const tile indices = {(void *)first.first,
                          job->launch->op->inputs[sparse->index_input]->strides[0]};
    if (first.wide || first.stride != 1 ||
        !routines->copy_lists(indices, area.rows, slots, sparse->entries, rows, ends))
        list_one_by_one(job, memory, area);
    else if (sparse->has_values && ends[area.rows - 1] < area.rows * slots)
        for (int64_t sample = 1; sample < area.rows; sample++)
            memmove(weights + ends[sample - 1] * size, weights + sample * slots * size,
                    (ends[sample] - ends[sample - 1]) * size);
    return (row_lists){
        .rows = rows, .ends = ends, .weights = weights, .count = area.rows, .width = area.width};
}

static void prepare_to_dense(layer_state *layer)
{
    const tn_operand *y = layer->sparse.kernel.op->outputs[0];
    layer->sparse.kernel.name = "sparse_to_dense";
    plan_sparse(&layer->sparse, y->shape[1], y->type,
                grid_of(y->shape[0], y->shape[1], y->shape[1], SPARSE_TILE));
}

static void prepare_affine(layer_state *layer)
{
    sparse_state *sparse = &layer->sparse;
    cpu_kernel *kernel = &sparse->kernel;
    const tn_operand *y = kernel->op->outputs[0], *table = kernel->op->inputs[0];
    const cpu_walk order = walk_in_order(2, 1);
    const int64_t size = value_size(y->type), entries = table->shape[0];
    const int64_t slots = kernel->op->inputs[1]->shape[1], reads = y->shape[0] * slots / entries;
    const int64_t fitting = cached_columns(kernel, y->type, entries);
    kernel->name = "sparse_affine";
    kernel->cycles += (double)tn_operand_elements(y) * (double)slots / 8;
    layer->table = matrix_of(table, &order);
    const bool usable = is_stored_as_value(table->type) && view_is_dense(&layer->table.columns);
    layer->copies_table = usable ? y->shape[1] > fitting && reads >= READS_FOR_COPY : reads >= 1;
    const bool copies_rows = !usable && !layer->copies_table;
    plan_sparse(
        sparse, entries, y->type,
        grid_of(y->shape[0], y->shape[1], fitting, SPARSE_TILE / (copies_rows ? slots : 1)));
    const int64_t row_bytes = sparse->tiles.tile_width * size;
    if (layer->copies_table)
        layer->table_copy = reserve_shared(kernel, sparse->strips * entries * row_bytes);
    if (copies_rows)
        layer->table_rows = reserve_per_worker(kernel, sparse->tiles.tile_rows * slots * row_bytes);
}

static void prepare_layer(void *state)
{
    layer_state *layer = state;
    sparse_state *sparse = &layer->sparse;
    const cpu_walk order = walk_in_order(2, 1);
    (sparse->kernel.op->kind == TN_OP_SPARSE_TO_DENSE ? prepare_to_dense : prepare_affine)(layer);
    stream_of_output(&sparse->kernel, &sparse->samples, 0, &order);
    layer->slices = divide_up(sparse->tiles.rows, sparse->tiles.tile_rows * TILES_IN_TASK);
}

static tile copied_strip(const cpu_job *job, region area)
{
    const layer_state *layer = job->state;
    const sparse_state *sparse = &layer->sparse;
    tile all = {job->shared + layer->table_copy, sparse->tiles.tile_width};
    return tile_at(all, sparse->type, area.column / all.pitch * sparse->entries + area.row, 0);
}

static void copy_task(cpu_job *job, char *memory, int64_t task)
{
    (void)memory;
    const layer_state *layer = job->state;
    const cpu_grid pieces = table_grid(&layer->sparse);
    const region area = grid_region(&pieces, task);
    matrix_read(layer->sparse.kernel.routines, &layer->table, input_address(job, 0), area,
                copied_strip(job, area));
}

/* Points the lists at copies of their rows, for a table that cannot be used as it lies. */
static void copy_rows(const cpu_job *job, char *memory, int64_t column, row_lists *lists)
{
    const layer_state *layer = job->state;
    int64_t *rows = (int64_t *)(memory + layer->sparse.rows);
    lists->table = (tile){memory + layer->table_rows, lists->width};
    for (int64_t i = 0; i < lists->ends[lists->count - 1]; i++) {
        matrix_read(layer->sparse.kernel.routines, &layer->table, input_address(job, 0),
                    (region){rows[i], 1, column, lists->width},
                    tile_at(lists->table, layer->sparse.type, i, 0));
        rows[i] = i;
    }
}

static void sum_samples(cpu_job *job, char *memory, region area, tile target, tile destination)
{
    const layer_state *layer = job->state;
    const region strip = {0, layer->sparse.entries, area.column, area.width};
    row_lists lists = read_lists(job, memory, area);
    lists.table = layer->copies_table ? copied_strip(job, strip)
                                      : matrix_tile(&layer->table, input_address(job, 0), strip);
    if (!lists.table.data)
        copy_rows(job, memory, area.column, &lists);
    lists.upcoming = destination;
    layer->sparse.typed->gather_rows(&lists, target);
}

static void mark_samples(cpu_job *job, char *memory, region area, tile target)
{
    const sparse_state *sparse = job->state;
    const row_lists lists = read_lists(job, memory, area);
    tile_clear(target, sparse->type, area.rows, area.width);
    for (int64_t row = 0, i = 0; row < area.rows; row++)
        for (; i < lists.ends[row]; i++)
            set_real(tile_at(target, sparse->type, row, 0).data, sparse->type, lists.rows[i], 1);
}

static void layer_task(cpu_job *job, char *memory, int64_t task)
{
    const layer_state *layer = job->state;
    const sparse_state *sparse = &layer->sparse;
    const bool to_dense = job->launch->op->kind == TN_OP_SPARSE_TO_DENSE;
    strip_part part = part_of(sparse, layer->slices, task);
    cpu_cursor y;
    cursor_open(&y, &sparse->samples, job, memory);
    for (int64_t i = part.first; i < part.end; i++) {
        region area = grid_region(&sparse->tiles, i * sparse->strips + part.strip);
        tile sums = cursor_target(&y, area, (tile){memory + sparse->tile_buffer, area.width});
        if (to_dense)
            mark_samples(job, memory, area, sums);
        else
            sum_samples(job, memory, area, sums, cursor_destination(&y, area));
        cursor_write(&y, area, sums);
    }
}

static void run_layer(cpu_job *job)
{
    const layer_state *layer = job->state;
    if (layer->copies_table) {
        const cpu_grid pieces = table_grid(&layer->sparse);
        run_tasks(job, grid_count(&pieces), copy_task);
    }
    run_tasks(job, layer->sparse.strips * layer->slices, layer_task);
}

const cpu_recipe sparse_recipe = {sizeof(layer_state), prepare_layer, run_layer};
