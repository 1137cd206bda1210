/* gather and the scatters, and select and its gradient, which are the same with one pick a table.
 */
#include "combine.h"
#include "indices.h"
#include "ops/list.h"

#include <string.h>

enum {
    LOOKUP_TILE = 4096,
    MOST_PICKS = LOOKUP_TILE / GROUP,
    COPIED_TILE = 1 << 15,
    SCATTER_WIDTH = 128,
    ROW_CYCLES = 15
};

/* There are `tables` tables, and `picks` rows are taken from or added to each. */
typedef struct lookup_state {
    cpu_kernel kernel;
    cpu_matrix table; /* the first */
    int64_t tables, table_stride, entries, picks, width;
    uint32_t index_input;
    bool shares_indices; /* all tables have the same picks */
    bool picks_elements; /* of 32 bits, which are then the columns of the stream */
    bool copies_bytes;   /* of gathered rows, which are too narrow to be a tile's values */
    bool replaces_rows;  /* one by one, as converting the whole table would cost more */
    cpu_stream picked;
    cpu_grid tasks;
    size_t rows_buffer, table_buffer;
} lookup_state;

static void describe_tables(lookup_state *lookup, const tn_operand *table, const tn_operand *picked)
{
    const uint32_t last = table->rank - 1;
    const int64_t stride = table->strides[last];
    lookup->shares_indices = table->rank == 3;
    lookup->width = picked->shape[picked->rank - 1];
    lookup->tables = table->rank > 1 ? table->shape[0] : 1;
    lookup->table_stride = table->strides[0];
    lookup->picks = tn_operand_elements(picked) / lookup->width / lookup->tables;
    lookup->entries = tn_operand_elements(table) / lookup->width / lookup->tables;
    lookup->picks_elements = lookup->shares_indices && lookup->width == 1 &&
                             tn_type_size(table->type) == sizeof(uint32_t) &&
                             lookup->picks >= GROUP;
    lookup->table = (cpu_matrix){table->type, table->offset, ONE_POSITION, ONE_POSITION};
    view_append(&lookup->table.rows, lookup->entries,
                table->rank == 3 ? table->strides[1] : lookup->width * stride);
    view_append(&lookup->table.columns, lookup->width, stride);
    lookup->kernel.cycles += (double)lookup->tables * (double)lookup->picks * ROW_CYCLES;
}

/* Lists where the entry of each picked row of an area lies, counting from its first row's table. A
 * bad index gives an empty list. */
static void list_picks(cpu_job *job, region area, int64_t entry_stride, int64_t *offsets,
                       int64_t *ends)
{
    const lookup_state *lookup = job->state;
    const int64_t picks = lookup->picks, entries = lookup->entries, stride = lookup->table_stride;
    const index_row indices = index_vector_of(job, lookup->index_input);
    const bool shares_indices = lookup->shares_indices;
    for (int64_t row = 0, pick = area.row % picks, table = 0, end = 0; row < area.rows; row++) {
        int64_t index = index_in_row(indices, shares_indices ? pick : area.row + row);
        if (check_index(job, index, entries))
            offsets[end++] = table + index * entry_stride;
        ends[row] = end;
        if (++pick == picks) {
            pick = 0;
            table += stride;
        }
    }
}

static void prepare_gather(void *state)
{
    lookup_state *lookup = state;
    cpu_kernel *kernel = &lookup->kernel;
    const tn_operand *y = kernel->op->outputs[0];
    kernel->name = op_kind_name(kernel->op->kind);
    lookup->index_input = 1;
    describe_tables(lookup, kernel->op->inputs[0], y);
    const cpu_walk order = walk_in_order(y->rank, y->rank - 1 - lookup->picks_elements);
    stream_of_output(kernel, &lookup->picked, 0, &order);
    const cpu_matrix *plain = lookup->picked.plain;
    lookup->copies_bytes = plain && !is_stored_as_value(y->type) && y->type != TN_BOOL &&
                           lookup->shares_indices && plain->rows.rank == 1 &&
                           view_is_dense(&plain->columns) && view_is_dense(&lookup->table.columns);
    if (lookup->copies_bytes) {
        lookup->tasks =
            grid_of(lookup->tables * lookup->picks, lookup->width, COPIED_TILE, COPIED_TILE);
        return;
    }
    lookup->tasks =
        lookup->picks_elements
            ? grid_of(lookup->tables, lookup->picks, MOST_PICKS, LOOKUP_TILE)
            : grid_of(lookup->tables * lookup->picks, lookup->width, LOOKUP_TILE, LOOKUP_TILE);
    lookup->rows_buffer = reserve_per_worker(
        kernel, lookup->tasks.tile_rows * lookup->tasks.tile_width * value_size(y->type));
}

/* The indices are checked once for many tables. */
static void gather_elements(cpu_job *job, region area, tile rows)
{
    const lookup_state *lookup = job->state;
    const index_row indices = index_vector_of(job, lookup->index_input);
    int64_t offsets[MOST_PICKS];
    uint32_t masks[MOST_PICKS];
    for (int64_t i = 0; i < area.width; i++) {
        const int64_t index = index_in_row(indices, area.column + i);
        masks[i] = check_index(job, index, lookup->entries) ? UINT32_MAX : 0;
        offsets[i] = masks[i] ? index * view_stride(&lookup->table.rows) : 0;
    }
    for (int64_t row = 0; row < area.rows; row++) {
        const uint32_t *table = (const uint32_t *)input_address(job, 0) + lookup->table.offset +
                                (area.row + row) * lookup->table_stride;
        uint32_t *picked = tile_at(rows, TN_I32, row, 0).data;
        for (int64_t i = 0; i < area.width; i++)
            picked[i] = table[offsets[i]] & masks[i];
    }
}

static void gather_rows(cpu_job *job, region area, tile rows)
{
    const lookup_state *lookup = job->state;
    const cpu_matrix *table = &lookup->table;
    transfer copy = {.column_stride = area.width > 1 ? view_stride(&table->columns) : 1,
                     .rows = 1,
                     .width = area.width};
    int64_t offsets[MOST_PICKS], ends[MOST_PICKS];
    list_picks(job, area, view_stride(&table->rows), offsets, ends);
    const char *first = element_at(input_address(job, 0), table->type,
                                   table->offset + area.row / lookup->picks * lookup->table_stride +
                                       area.column * view_stride(&table->columns));
    const int64_t size = (int64_t)tn_type_size(table->type);
    for (int64_t row = 0, next = 0; row < area.rows; next = ends[row++]) {
        copy.tile = tile_at(rows, table->type, row, 0);
        if (next == ends[row]) {
            tile_clear(copy.tile, table->type, 1, area.width);
            continue;
        }
        copy.memory = (void *)(first + offsets[next] * size);
        if (area.width == 1 && size == sizeof(float))
            memcpy(copy.tile.data, copy.memory, sizeof(float));
        else
            lookup->kernel.routines->widen[table->type](&copy);
    }
}

static void gather_task(cpu_job *job, char *memory, int64_t task)
{
    const lookup_state *lookup = job->state;
    const region area = grid_region(&lookup->tasks, task);
    cpu_cursor y;
    cursor_open(&y, &lookup->picked, job, memory);
    tile rows = cursor_target(&y, area, (tile){memory + lookup->rows_buffer, area.width});
    (lookup->picks_elements ? gather_elements : gather_rows)(job, area, rows);
    cursor_write(&y, area, rows);
}

/* A row goes in pieces of a constant size, the last of which may overlap the one before. */
static inline __attribute__((always_inline)) void
copy_rows(cpu_job *job, region area, const int64_t piece, const bool has_many)
{
    const lookup_state *lookup = job->state;
    const cpu_matrix *table = &lookup->table, *y = lookup->picked.plain;
    const int64_t size = (int64_t)tn_type_size(y->type), last = area.width * size - piece;
    const int64_t picks = lookup->picks, entries = lookup->entries;
    const int64_t entry_bytes = view_stride(&table->rows) * size,
                  pitch = view_stride(&y->rows) * size;
    const index_row indices = index_vector_of(job, lookup->index_input);
    const char *first =
        element_at(input_address(job, 0), y->type,
                   table->offset + area.row / picks * lookup->table_stride + area.column);
    char *target =
        element_at(tn_binding_address(job->launch->outputs[0]), y->type, y->offset + area.column) +
        area.row * pitch;
    for (int64_t pick = area.row % picks, left = area.rows; left > 0; pick = 0) {
        const int64_t end = smaller(picks, pick + left);
        left -= end - pick;
        for (; pick < end; pick++, target += pitch) {
            const int64_t index = index_in_row(indices, pick);
            if (__builtin_expect((uint64_t)index >= (uint64_t)entries, false)) {
                check_index(job, index, entries);
                memset(target, 0, last + piece);
                continue;
            }
            const char *source = first + index * entry_bytes;
            memcpy(target, source, piece);
            for (int64_t done = piece; has_many && done < last; done += piece)
                memcpy(target + done, source + done, piece);
            memcpy(target + last, source + last, piece);
        }
        first += lookup->table_stride * size;
    }
}

static void copy_task(cpu_job *job, char *memory, int64_t task)
{
    (void)memory;
    const lookup_state *lookup = job->state;
    const region area = grid_region(&lookup->tasks, task);
    const int64_t bytes = area.width * (int64_t)tn_type_size(lookup->table.type);
    if (bytes >= CACHE_LINE / 2)
        copy_rows(job, area, CACHE_LINE / 2, true);
    else if (bytes >= CACHE_LINE / 4)
        copy_rows(job, area, CACHE_LINE / 4, false);
    else if (bytes > 4)
        copy_rows(job, area, 4, true);
    else if (bytes > 1)
        copy_rows(job, area, 2, false);
    else
        copy_rows(job, area, 1, false);
}

static void run_gather(cpu_job *job)
{
    const lookup_state *lookup = job->state;
    run_tasks(job, grid_count(&lookup->tasks), lookup->copies_bytes ? copy_task : gather_task);
}

/* Tasks divide the tables and their columns, so each element's updates are applied in order. */
static void prepare_scatter(void *state)
{
    lookup_state *lookup = state;
    cpu_kernel *kernel = &lookup->kernel;
    const tn_operand *x = kernel->op->inputs[1];
    kernel->name = op_kind_name(kernel->op->kind);
    describe_tables(lookup, kernel->op->outputs[0], x);
    const bool replaces =
        kernel->op->kind == TN_OP_SCATTER && kernel->op->method == TN_METHOD_REPLACE;
    lookup->picks_elements &= replaces;
    const cpu_walk order = walk_in_order(x->rank, x->rank - 1 - lookup->picks_elements);
    stream_of_input(kernel, &lookup->picked, 1, &order);
    lookup->tasks =
        grid_of(lookup->tables, lookup->width, SCATTER_WIDTH, LOOKUP_TILE / lookup->picks);
    int64_t size = value_size(x->type);
    lookup->rows_buffer = reserve_per_worker(kernel, LOOKUP_TILE * size);
    if (is_stored_as_value(x->type) && view_is_dense(&lookup->table.columns))
        return;
    lookup->replaces_rows =
        replaces && lookup->picks * ROW_CYCLES < lookup->entries * lookup->width;
    if (!lookup->replaces_rows)
        lookup->table_buffer =
            reserve_per_worker(kernel, lookup->entries * lookup->tasks.tile_width * size);
}

/* Applies an area's picked rows to their tables, of which the first is given. */
static void apply_picks(cpu_job *job, char *memory, cpu_cursor *x, region whole, tile table)
{
    const lookup_state *lookup = job->state;
    const tn_type type = lookup->table.type;
    const int64_t chunk = LOOKUP_TILE / round_up(whole.width, GROUP);
    int64_t offsets[MOST_PICKS], ends[MOST_PICKS];
    for (int64_t row = 0; row < whole.rows; row += chunk) {
        region area = {whole.row + row, smaller(chunk, whole.rows - row), whole.column,
                       whole.width};
        tile rows = cursor_read(x, area, (tile){memory + lookup->rows_buffer, area.width});
        list_picks(job, area, table.pitch, offsets, ends);
        void *first = tile_at(table, type, 0, row / lookup->picks * lookup->table_stride).data;
        row_lists lists = {{first, 1}, offsets, ends, .count = area.rows, .width = area.width};
        if (lookup->kernel.op->kind == TN_OP_SCATTER)
            combine_rows(lookup->kernel.op->method, type, &lists, rows);
        else
            lookup->kernel.routines->typed[type]->scatter_rows(&lists, rows);
    }
}

static void replace_rows(cpu_job *job, char *memory, cpu_cursor *x, region picked, char *table)
{
    const lookup_state *lookup = job->state;
    const index_row indices = index_vector_of(job, lookup->index_input);
    for (int64_t pick = 0; pick < picked.rows; pick++) {
        const int64_t index = index_in_row(indices, pick);
        if (!check_index(job, index, lookup->entries))
            continue;
        region from = {picked.row + pick, 1, picked.column, picked.width};
        tile row = cursor_read(x, from, (tile){memory + lookup->rows_buffer, picked.width});
        matrix_write(lookup->kernel.routines, &lookup->table, table,
                     (region){index, 1, picked.column, picked.width}, row);
    }
}

static void replace_elements(cpu_job *job, char *memory, int64_t task)
{
    const lookup_state *lookup = job->state;
    const region part = grid_region(&lookup->tasks, task);
    const index_row indices = index_vector_of(job, lookup->index_input);
    const int64_t stride = view_stride(&lookup->table.rows), entries = lookup->entries;
    cpu_cursor x;
    cursor_open(&x, &lookup->picked, job, memory);
    for (int64_t row = part.row; row < part.row + part.rows; row++) {
        uint32_t *table = (uint32_t *)tn_binding_address(job->launch->outputs[0]) +
                          lookup->table.offset + row * lookup->table_stride;
        for (int64_t first = 0; first < lookup->picks; first += LOOKUP_TILE) {
            const region area = {row, 1, first, smaller(LOOKUP_TILE, lookup->picks - first)};
            const uint32_t *values =
                cursor_read(&x, area, (tile){memory + lookup->rows_buffer, area.width}).data;
            for (int64_t i = 0; i < area.width; i++) {
                const int64_t index = index_in_row(indices, first + i);
                if (check_index(job, index, entries))
                    table[index * stride] = values[i];
            }
        }
    }
}

static void scatter_task(cpu_job *job, char *memory, int64_t task)
{
    const lookup_state *lookup = job->state;
    const cpu_routines *routines = lookup->kernel.routines;
    const region part = grid_region(&lookup->tasks, task);
    const region whole = {0, lookup->entries, part.column, part.width};
    cpu_cursor x;
    cursor_open(&x, &lookup->picked, job, memory);
    for (int64_t number = part.row; number < part.row + part.rows; number++) {
        char *base = element_at(tn_binding_address(job->launch->outputs[0]), lookup->table.type,
                                number * lookup->table_stride);
        region picked = {number * lookup->picks, lookup->picks, part.column, part.width};
        if (lookup->replaces_rows) {
            replace_rows(job, memory, &x, picked, base);
            continue;
        }
        tile table = matrix_tile(&lookup->table, base, whole);
        if (table.data) {
            picked.rows *= part.rows; /* all of the task's tables at once */
            apply_picks(job, memory, &x, picked, table);
            return;
        }
        table = (tile){memory + lookup->table_buffer, part.width};
        matrix_read(routines, &lookup->table, base, whole, table);
        apply_picks(job, memory, &x, picked, table);
        matrix_write(routines, &lookup->table, base, whole, table);
    }
}

static void run_scatter(cpu_job *job)
{
    const lookup_state *lookup = job->state;
    run_tasks(job, grid_count(&lookup->tasks),
              lookup->picks_elements ? replace_elements : scatter_task);
}

const cpu_recipe gather_recipe = {sizeof(lookup_state), prepare_gather, run_gather};
const cpu_recipe scatter_recipe = {sizeof(lookup_state), prepare_scatter, run_scatter};
