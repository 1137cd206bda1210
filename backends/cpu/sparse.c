/* sparse_affine, its gradient and sparse_to_dense: the ops whose samples are lists of rows.
 *
 * The layer goes through all samples for one strip of columns before the next, so that the strip of
 * the table stays in cache. The gradient sums slices of the batch apart and merges them in order.
 */
#include "indices.h"

enum {
    SPARSE_TILE = 4096, /* elements */
    TILES_IN_TASK = 4,
    STRIP_UNIT = 128,      /* columns */
    STRIP_BYTES = 1 << 19, /* half a second-level cache */
    ENOUGH_TASKS = 8,
    ADDS_IN_SLICE = 64, /* to each row of the table, at least, for a slice to repay its merging */
};

typedef struct sparse_state {
    cpu_kernel kernel;
    const typed_routines *typed;
    tn_type type;
    uint32_t index_input;
    int64_t entries, slots; /* rows of the table; indices of a sample */
    cpu_matrix table, values;
    cpu_grid tiles; /* samples by columns */
    int64_t slices;
    cpu_stream samples, gradient;
    size_t tile_buffer, rows, weights, table_rows; /* of a worker */
    size_t partials;                               /* shared */
} sparse_state;

static const tn_operand *values_of(const tn_op *op)
{
    return op->kind == TN_OP_SPARSE_TO_DENSE ? NULL : op->inputs[2];
}

static void plan_lists(sparse_state *sparse, const tn_operand *samples, int64_t entries)
{
    cpu_kernel *kernel = &sparse->kernel;
    const tn_op *op = kernel->op;
    const cpu_walk order = walk_in_order(2, 1);
    const int64_t size = value_size(samples->type), columns = samples->shape[1];
    sparse->type = samples->type;
    sparse->typed = kernel->routines->typed[samples->type];
    sparse->index_input = op->kind == TN_OP_SPARSE_TO_DENSE ? 0 : 1;
    sparse->entries = entries;
    sparse->slots = op->inputs[sparse->index_input]->shape[1];
    if (values_of(op))
        sparse->values = matrix_of(values_of(op), &order);
    int64_t strip = columns;
    if (op->kind != TN_OP_SPARSE_TO_DENSE) {
        strip = clamp(STRIP_BYTES / size / entries / STRIP_UNIT * STRIP_UNIT, STRIP_UNIT, BLOCK);
        kernel->cycles += (double)tn_operand_elements(samples) * (double)sparse->slots / 8;
    }
    sparse->tiles = grid_of(samples->shape[0], columns, strip, SPARSE_TILE);
    sparse->tile_buffer =
        reserve_per_worker(kernel, sparse->tiles.tile_rows * sparse->tiles.tile_width * size);
    sparse->rows = reserve_per_worker(kernel, sparse->slots * (int64_t)sizeof(int64_t));
    sparse->weights = reserve_per_worker(kernel, sparse->slots * size);
}

/* A sample's valid rows and their weights. The caller fills in the table and the width. */
static row_list read_list(cpu_job *job, char *memory, int64_t sample)
{
    const sparse_state *sparse = job->state;
    int64_t *restrict rows = (int64_t *)(memory + sparse->rows);
    void *weights = values_of(job->launch->op) ? memory + sparse->weights : NULL;
    if (weights)
        matrix_read(sparse->kernel.routines, &sparse->values, input_address(job, 2),
                    (region){sample, 1, 0, sparse->slots}, (tile){weights, sparse->slots});
    const index_row indices = index_row_of(job, sparse->index_input, sample);
    int64_t count = 0;
    for (int64_t slot = 0, slots = sparse->slots, entries = sparse->entries; slot < slots; slot++) {
        int64_t index = index_in_row(indices, slot);
        if (index == -1)
            break;
        if (!check_index(job, index, entries))
            continue;
        if (weights && count != slot)
            set_real(weights, sparse->type, count, real_at(weights, sparse->type, slot));
        rows[count++] = index;
    }
    return (row_list){.rows = rows, .weights = weights, .count = count};
}

static void prepare_sparse(void *state)
{
    sparse_state *sparse = state;
    cpu_kernel *kernel = &sparse->kernel;
    const tn_operand *y = kernel->op->outputs[0], *table = kernel->op->inputs[0];
    const cpu_walk order = walk_in_order(2, 1);
    const bool to_dense = kernel->op->kind == TN_OP_SPARSE_TO_DENSE;
    kernel->name = to_dense ? "sparse_to_dense" : "sparse_affine";
    plan_lists(sparse, y, to_dense ? y->shape[1] : table->shape[0]);
    stream_of_output(kernel, &sparse->samples, 0, &order);
    if (to_dense)
        return;
    sparse->table = matrix_of(table, &order);
    if (!is_stored_as_value(table->type) || !view_is_dense(&sparse->table.columns))
        sparse->table_rows = reserve_per_worker(kernel, sparse->slots * sparse->tiles.tile_width *
                                                            value_size(table->type));
}

static void mark_rows(const sparse_state *sparse, const row_list *list, tile target)
{
    tile_clear(target, sparse->type, 1, sparse->entries);
    for (int64_t i = 0; i < list->count; i++)
        set_real(target.data, sparse->type, list->rows[i], 1);
}

/* Points the list at copies of its rows, for a table that cannot be used as it lies. */
static void copy_rows(const cpu_job *job, char *memory, int64_t column, row_list *list)
{
    const sparse_state *sparse = job->state;
    int64_t *rows = (int64_t *)(memory + sparse->rows);
    list->table = (tile){memory + sparse->table_rows, list->width};
    for (int64_t i = 0; i < list->count; i++) {
        matrix_read(sparse->kernel.routines, &sparse->table, input_address(job, 0),
                    (region){rows[i], 1, column, list->width},
                    tile_at(list->table, sparse->type, i, 0));
        rows[i] = i;
    }
}

static void sum_samples(cpu_job *job, char *memory, region area, tile target)
{
    const sparse_state *sparse = job->state;
    const bool to_dense = job->launch->op->kind == TN_OP_SPARSE_TO_DENSE;
    tile table = {0};
    if (!to_dense)
        table = matrix_tile(&sparse->table, input_address(job, 0),
                            (region){0, sparse->entries, area.column, area.width});
    for (int64_t row = 0; row < area.rows; row++) {
        row_list list = read_list(job, memory, area.row + row);
        tile sums = tile_at(target, sparse->type, row, 0);
        if (to_dense) {
            mark_rows(sparse, &list, sums);
            continue;
        }
        list.table = table;
        list.width = area.width;
        if (!table.data)
            copy_rows(job, memory, area.column, &list);
        sparse->typed->gather_rows(&list, sums.data);
    }
}

static int64_t strip_count(const sparse_state *sparse)
{
    return divide_up(sparse->tiles.columns, sparse->tiles.tile_width);
}

static int64_t tiles_in_strip(const sparse_state *sparse)
{
    return divide_up(sparse->tiles.rows, sparse->tiles.tile_rows);
}

/* A task has the tiles from `first` to `end` of one strip. */
typedef struct strip_part {
    int64_t strip, slice, first, end;
} strip_part;

static strip_part part_of(const sparse_state *sparse, int64_t slices, int64_t task)
{
    int64_t tiles = tiles_in_strip(sparse), slice = task % slices;
    return (strip_part){task / slices, slice, tiles * slice / slices, tiles * (slice + 1) / slices};
}

static void sparse_task(cpu_job *job, char *memory, int64_t task)
{
    const sparse_state *sparse = job->state;
    strip_part part = part_of(sparse, divide_up(tiles_in_strip(sparse), TILES_IN_TASK), task);
    cpu_cursor y;
    cursor_open(&y, &sparse->samples, job, memory);
    for (int64_t i = part.first; i < part.end; i++) {
        region area = grid_region(&sparse->tiles, i * strip_count(sparse) + part.strip);
        tile sums = cursor_target(&y, area, (tile){memory + sparse->tile_buffer, area.width});
        sum_samples(job, memory, area, sums);
        cursor_write(&y, area, sums);
    }
}

static void run_sparse(cpu_job *job)
{
    const sparse_state *sparse = job->state;
    run_tasks(job, strip_count(sparse) * divide_up(tiles_in_strip(sparse), TILES_IN_TASK),
              sparse_task);
}

static void prepare_sparse_backprop(void *state)
{
    sparse_state *sparse = state;
    cpu_kernel *kernel = &sparse->kernel;
    const tn_operand *dy = kernel->op->inputs[0];
    const cpu_walk order = walk_in_order(2, 1);
    kernel->name = "sparse_affine_backprop";
    plan_lists(sparse, dy, kernel->op->outputs[0]->shape[0]);
    stream_of_input(kernel, &sparse->samples, 0, &order);
    stream_of_output(kernel, &sparse->gradient, 0, &order);
    sparse->slices = clamp(dy->shape[0] * sparse->slots / sparse->entries / ADDS_IN_SLICE, 1,
                           divide_up(ENOUGH_TASKS, strip_count(sparse)));
    sparse->partials =
        reserve_shared(kernel, strip_count(sparse) * sparse->slices * sparse->entries *
                                   sparse->tiles.tile_width * value_size(dy->type));
}

static tile partial_sums(const cpu_job *job, int64_t strip, int64_t slice, int64_t row)
{
    const sparse_state *sparse = job->state;
    tile all = {job->shared + sparse->partials, sparse->tiles.tile_width};
    return tile_at(all, sparse->type, (strip * sparse->slices + slice) * sparse->entries + row, 0);
}

static void scatter_task(cpu_job *job, char *memory, int64_t task)
{
    const sparse_state *sparse = job->state;
    strip_part part = part_of(sparse, sparse->slices, task);
    tile sums = partial_sums(job, part.strip, part.slice, 0);
    tile_clear(sums, sparse->type, sparse->entries, sums.pitch);
    cpu_cursor dy;
    cursor_open(&dy, &sparse->samples, job, memory);
    for (int64_t i = part.first; i < part.end; i++) {
        region area = grid_region(&sparse->tiles, i * strip_count(sparse) + part.strip);
        tile rows = cursor_read(&dy, area, (tile){memory + sparse->tile_buffer, area.width});
        for (int64_t row = 0; row < area.rows; row++) {
            row_list list = read_list(job, memory, area.row + row);
            list.table = sums;
            list.width = area.width;
            sparse->typed->scatter_rows(&list, tile_at(rows, sparse->type, row, 0).data);
        }
    }
}

static cpu_grid merging_grid(const sparse_state *sparse)
{
    return grid_of(sparse->entries, sparse->tiles.columns, sparse->tiles.tile_width, SPARSE_TILE);
}

static void merge_task(cpu_job *job, char *memory, int64_t task)
{
    const sparse_state *sparse = job->state;
    const cpu_grid pieces = merging_grid(sparse);
    const region area = grid_region(&pieces, task);
    const int64_t strip = task % strip_count(sparse);
    tile sums = partial_sums(job, strip, 0, area.row);
    for (int64_t slice = 1; slice < sparse->slices; slice++)
        sparse->typed->add(sums, partial_sums(job, strip, slice, area.row), area.rows, area.width);
    cpu_cursor gradient;
    cursor_open(&gradient, &sparse->gradient, job, memory);
    cursor_write(&gradient, area, sums);
}

static void run_sparse_backprop(cpu_job *job)
{
    const sparse_state *sparse = job->state;
    const cpu_grid pieces = merging_grid(sparse);
    run_tasks(job, strip_count(sparse) * sparse->slices, scatter_task);
    run_tasks(job, grid_count(&pieces), merge_task);
}

const cpu_recipe sparse_recipe = {sizeof(sparse_state), prepare_sparse, run_sparse};
const cpu_recipe sparse_backprop_recipe = {sizeof(sparse_state), prepare_sparse_backprop,
                                           run_sparse_backprop};
