/* sparse_affine and sparse_to_dense.
 *
 * The layer goes through all samples for one strip of columns before the next, so that the strip of
 * the table stays in cache. A table that is read many times over is first copied strip by strip,
 * as rows far apart would crowd a few cache sets. */
#include "sparse.h"

enum {
    TILES_IN_TASK = 8,
    STRIP_UNIT = 128,      /* columns */
    STRIP_BYTES = 1 << 19, /* half a second-level cache */
    READS_FOR_COPY = 32,   /* of each row of the table */
};

typedef struct layer_state {
    sparse_state sparse;
    cpu_matrix table;
    bool copies_table;
    int64_t slices;
    size_t rows, weights, table_rows; /* of a worker */
    size_t table_copy;                /* shared */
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
    sparse->tiles = tiles;
    sparse->strips = divide_up(tiles.columns, tiles.tile_width);
    sparse->tile_buffer =
        reserve_per_worker(kernel, tiles.tile_rows * tiles.tile_width * value_size(type));
    if (op->kind == TN_OP_SPARSE_TO_DENSE)
        return;
    kernel->cycles += (double)(tiles.rows * tiles.columns) * (double)sparse->slots / 8;
    sparse->has_values = op->inputs[2];
    if (sparse->has_values)
        sparse->values = matrix_of(op->inputs[2], &order);
}

row_list read_list(cpu_job *job, int64_t sample, int64_t *rows, void *weights)
{
    const sparse_state *sparse = job->state;
    const int64_t slots = sparse->slots, entries = sparse->entries;
    if (sparse->has_values)
        matrix_read(sparse->kernel.routines, &sparse->values, input_address(job, 2),
                    (region){sample, 1, 0, slots}, (tile){weights, slots});
    const index_row indices = index_row_of(job, sparse->index_input, sample);
    int64_t count = 0;
    if (!indices.wide && indices.stride == 1)
        count = sparse->kernel.routines->copy_valid_indices(indices.first, slots, entries, rows);
    for (int64_t slot = count; slot < slots; slot++) {
        int64_t index = index_in_row(indices, slot);
        if (index == -1)
            break;
        if (!check_index(job, index, entries))
            continue;
        if (count != slot && sparse->has_values)
            set_real(weights, sparse->type, count, real_at(weights, sparse->type, slot));
        rows[count++] = index;
    }
    return (row_list){.rows = rows, .weights = sparse->has_values ? weights : NULL, .count = count};
}

static void plan_table(layer_state *layer, const tn_operand *table)
{
    sparse_state *sparse = &layer->sparse;
    const cpu_walk order = walk_in_order(2, 1);
    const int64_t row_bytes = sparse->tiles.tile_width * value_size(table->type);
    layer->table = matrix_of(table, &order);
    bool usable = is_stored_as_value(table->type) && view_is_dense(&layer->table.columns);
    int64_t reads = sparse->tiles.rows * sparse->slots / sparse->entries;
    layer->copies_table = usable ? sparse->strips > 1 && reads >= READS_FOR_COPY : reads >= 1;
    if (layer->copies_table)
        layer->table_copy =
            reserve_shared(&sparse->kernel, sparse->strips * sparse->entries * row_bytes);
    else if (!usable)
        layer->table_rows = reserve_per_worker(&sparse->kernel, sparse->slots * row_bytes);
}

static void prepare_layer(void *state)
{
    layer_state *layer = state;
    sparse_state *sparse = &layer->sparse;
    cpu_kernel *kernel = &sparse->kernel;
    const tn_operand *y = kernel->op->outputs[0], *table = kernel->op->inputs[0];
    const cpu_walk order = walk_in_order(2, 1);
    const int64_t size = value_size(y->type);
    const bool to_dense = kernel->op->kind == TN_OP_SPARSE_TO_DENSE;
    const int64_t entries = to_dense ? y->shape[1] : table->shape[0];
    const int64_t fitting =
        clamp(STRIP_BYTES / size / entries / STRIP_UNIT * STRIP_UNIT, STRIP_UNIT, BLOCK);
    kernel->name = to_dense ? "sparse_to_dense" : "sparse_affine";
    plan_sparse(sparse, entries, y->type,
                grid_of(y->shape[0], y->shape[1], to_dense ? entries : fitting, SPARSE_TILE));
    stream_of_output(kernel, &sparse->samples, 0, &order);
    layer->slices = divide_up(y->shape[0], sparse->tiles.tile_rows * TILES_IN_TASK);
    layer->rows = reserve_per_worker(kernel, sparse->slots * (int64_t)sizeof(int64_t));
    layer->weights = reserve_per_worker(kernel, sparse->slots * size);
    if (!to_dense)
        plan_table(layer, table);
}

static tile copied_strip(const cpu_job *job, region area)
{
    const layer_state *layer = job->state;
    const sparse_state *sparse = &layer->sparse;
    tile all = {job->shared + layer->table_copy, sparse->tiles.tile_width};
    return tile_at(all, sparse->type, area.column / all.pitch * sparse->entries + area.row, 0);
}

static cpu_grid table_grid(const sparse_state *sparse)
{
    return grid_of(sparse->entries, sparse->tiles.columns, sparse->tiles.tile_width, SPARSE_TILE);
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

/* Points the list at copies of its rows, for a table that cannot be used as it lies. */
static void copy_rows(const cpu_job *job, char *memory, int64_t column, row_list *list)
{
    const layer_state *layer = job->state;
    int64_t *rows = (int64_t *)(memory + layer->rows);
    list->table = (tile){memory + layer->table_rows, list->width};
    for (int64_t i = 0; i < list->count; i++) {
        matrix_read(layer->sparse.kernel.routines, &layer->table, input_address(job, 0),
                    (region){rows[i], 1, column, list->width},
                    tile_at(list->table, layer->sparse.type, i, 0));
        rows[i] = i;
    }
}

static row_list list_of(cpu_job *job, char *memory, int64_t sample)
{
    const layer_state *layer = job->state;
    return read_list(job, sample, (int64_t *)(memory + layer->rows), memory + layer->weights);
}

static void sum_samples(cpu_job *job, char *memory, region area, tile target)
{
    const layer_state *layer = job->state;
    const sparse_state *sparse = &layer->sparse;
    const region strip = {0, sparse->entries, area.column, area.width};
    const tile table = layer->copies_table
                           ? copied_strip(job, strip)
                           : matrix_tile(&layer->table, input_address(job, 0), strip);
    for (int64_t row = 0; row < area.rows; row++) {
        row_list list = list_of(job, memory, area.row + row);
        list.table = table;
        list.width = area.width;
        if (!table.data)
            copy_rows(job, memory, area.column, &list);
        sparse->typed->gather_rows(&list, tile_at(target, sparse->type, row, 0).data);
    }
}

static void mark_samples(cpu_job *job, char *memory, region area, tile target)
{
    const sparse_state *sparse = job->state;
    tile_clear(target, sparse->type, area.rows, area.width);
    for (int64_t row = 0; row < area.rows; row++) {
        row_list list = list_of(job, memory, area.row + row);
        for (int64_t i = 0; i < list.count; i++)
            set_real(tile_at(target, sparse->type, row, 0).data, sparse->type, list.rows[i], 1);
    }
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
        (to_dense ? mark_samples : sum_samples)(job, memory, area, sums);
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
