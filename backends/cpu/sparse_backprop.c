/* The gradient of sparse_affine's table. Slices of the batch are summed apart and merged in order.
 *
 * Where a cache-sized tile of samples names each row of the table several times, its lists are
 * turned round: each row then gathers its samples in registers, which moves half the bytes that
 * adding each sample to its rows does. */
#include "sparse.h"

#include <string.h>

enum {
    STRIP_WIDTH = 256,
    GATHERED_TILE = 1 << 17, /* elements */
    USES_FOR_GATHER = 4,     /* of each row of the table, by one tile */
    MOST_GATHERED = 1 << 16, /* indices in one tile */
    ENOUGH_TASKS = 16,
    USES_IN_SLICE = 256, /* of each row, at least, for a slice to repay its merging */
};

typedef struct gradient_state {
    sparse_state sparse;
    bool gathers;
    int64_t slices;
    cpu_stream gradient;
    /* Of a worker: a tile's lists end to end, then the same sorted by row. */
    size_t rows, weights, list_ends, sorted_samples, sorted_weights, row_ends;
    size_t partials; /* shared */
} gradient_state;

static void prepare_gradient(void *state)
{
    gradient_state *gradient = state;
    sparse_state *sparse = &gradient->sparse;
    cpu_kernel *kernel = &sparse->kernel;
    const tn_operand *dy = kernel->op->inputs[0];
    const cpu_walk order = walk_in_order(2, 1);
    const int64_t entries = kernel->op->outputs[0]->shape[0],
                  slots = kernel->op->inputs[1]->shape[1];
    const int64_t size = value_size(dy->type), index_size = sizeof(int64_t);
    cpu_grid tiles = grid_of(dy->shape[0], dy->shape[1], STRIP_WIDTH, GATHERED_TILE);
    tiles.tile_rows = clamp(MOST_GATHERED / slots, 1, tiles.tile_rows);
    gradient->gathers = tiles.tile_rows * slots >= USES_FOR_GATHER * entries;
    if (!gradient->gathers)
        tiles = grid_of(dy->shape[0], dy->shape[1], STRIP_WIDTH / 2, SPARSE_TILE);
    kernel->name = gradient->gathers ? "rows gather" : "samples scatter";
    plan_sparse(sparse, entries, dy->type, tiles);
    stream_of_input(kernel, &sparse->samples, 0, &order);
    stream_of_output(kernel, &gradient->gradient, 0, &order);
    gradient->slices = clamp(dy->shape[0] * slots / entries / USES_IN_SLICE, 1,
                             divide_up(ENOUGH_TASKS, sparse->strips));
    /* A power of two divides evenly among the usual numbers of threads. */
    while (gradient->slices & (gradient->slices - 1))
        gradient->slices--;
    gradient->partials = reserve_shared(kernel, sparse->strips * gradient->slices * entries *
                                                    tiles.tile_width * size);
    const int64_t listed = gradient->gathers ? tiles.tile_rows * slots : slots;
    gradient->rows = reserve_per_worker(kernel, listed * index_size);
    gradient->weights = reserve_per_worker(kernel, listed * size);
    if (!gradient->gathers)
        return;
    gradient->list_ends = reserve_per_worker(kernel, tiles.tile_rows * index_size);
    gradient->sorted_samples = reserve_per_worker(kernel, listed * index_size);
    gradient->sorted_weights = reserve_per_worker(kernel, listed * size);
    gradient->row_ends = reserve_per_worker(kernel, entries * index_size);
}

static tile partial_sums(const cpu_job *job, int64_t strip, int64_t slice, int64_t row)
{
    const gradient_state *gradient = job->state;
    const sparse_state *sparse = &gradient->sparse;
    tile all = {job->shared + gradient->partials, sparse->tiles.tile_width};
    return tile_at(all, sparse->type, (strip * gradient->slices + slice) * sparse->entries + row,
                   0);
}

static void scatter_samples(cpu_job *job, char *memory, region area, tile dy, tile sums)
{
    const gradient_state *gradient = job->state;
    const sparse_state *sparse = &gradient->sparse;
    for (int64_t sample = 0; sample < area.rows; sample++) {
        row_list list = read_list(job, area.row + sample, (int64_t *)(memory + gradient->rows),
                                  memory + gradient->weights);
        list.table = sums;
        list.width = area.width;
        sparse->typed->scatter_rows(&list, tile_at(dy, sparse->type, sample, 0).data);
    }
}

/* A counting sort of a tile's lists by row, during which dy arrives in the cache. */
static void sort_lists(cpu_job *job, char *memory, region area, tile dy)
{
    const gradient_state *gradient = job->state;
    const sparse_state *sparse = &gradient->sparse;
    const tn_type type = sparse->type;
    int64_t *rows = (int64_t *)(memory + gradient->rows);
    int64_t *list_ends = (int64_t *)(memory + gradient->list_ends);
    int64_t *samples = (int64_t *)(memory + gradient->sorted_samples);
    int64_t *places = (int64_t *)(memory + gradient->row_ends);
    char *weights = memory + gradient->weights;
    memset(places, 0, sparse->entries * sizeof *places);
    for (int64_t sample = 0, next = 0; sample < area.rows; sample++) {
        int64_t count =
            read_list(job, area.row + sample, rows + next, weights + next * value_size(type)).count;
        tile_prefetch(tile_at(dy, type, sample, 0), type, 1, area.width / 2);
        for (int64_t end = list_ends[sample] = next + count; next < end; next++)
            places[rows[next]]++;
    }
    for (int64_t row = 0, start = 0; row < sparse->entries; row++) {
        start += places[row];
        places[row] = start - places[row];
    }
    const bool has_values = sparse->has_values;
    for (int64_t sample = 0, next = 0; sample < area.rows; sample++) {
        tile_prefetch(tile_at(dy, type, sample, area.width / 2), type, 1, area.width / 2);
        for (int64_t end = list_ends[sample]; next < end; next++) {
            int64_t place = places[rows[next]]++;
            samples[place] = sample;
            if (has_values)
                set_real(memory + gradient->sorted_weights, type, place,
                         real_at(weights, type, next));
        }
    }
}

static void gather_samples(cpu_job *job, char *memory, region area, tile dy, tile sums)
{
    const gradient_state *gradient = job->state;
    const sparse_state *sparse = &gradient->sparse;
    const int64_t *row_ends = (const int64_t *)(memory + gradient->row_ends);
    /* Rows far apart would crowd a few cache sets. */
    if (dy.pitch != area.width) {
        tile copy = {memory + sparse->tile_buffer, area.width};
        sparse->kernel.routines->widen[tn_type_widen(sparse->type)](
            &(transfer){copy, dy.data, dy.pitch, 1, area.rows, area.width});
        dy = copy;
    }
    sort_lists(job, memory, area, dy);
    for (int64_t row = 0, start = 0; row < sparse->entries; start = row_ends[row++]) {
        const char *weights = memory + gradient->sorted_weights + start * value_size(sparse->type);
        row_list list = {dy,
                         (const int64_t *)(memory + gradient->sorted_samples) + start,
                         sparse->has_values ? weights : NULL,
                         row_ends[row] - start,
                         area.width,
                         .adds = true};
        if (list.count > 0)
            sparse->typed->gather_rows(&list, tile_at(sums, sparse->type, row, 0).data);
    }
}

static void slice_task(cpu_job *job, char *memory, int64_t task)
{
    const gradient_state *gradient = job->state;
    const sparse_state *sparse = &gradient->sparse;
    strip_part part = part_of(sparse, gradient->slices, task);
    tile sums = partial_sums(job, part.strip, part.slice, 0);
    tile_clear(sums, sparse->type, sparse->entries, sums.pitch);
    cpu_cursor dy;
    cursor_open(&dy, &sparse->samples, job, memory);
    for (int64_t i = part.first; i < part.end; i++) {
        region area = grid_region(&sparse->tiles, i * sparse->strips + part.strip);
        tile rows = cursor_read(&dy, area, (tile){memory + sparse->tile_buffer, area.width});
        (gradient->gathers ? gather_samples : scatter_samples)(job, memory, area, rows, sums);
    }
}

static cpu_grid merging_grid(const sparse_state *sparse)
{
    return grid_of(sparse->entries, sparse->tiles.columns, sparse->tiles.tile_width, SPARSE_TILE);
}

static void merge_task(cpu_job *job, char *memory, int64_t task)
{
    const gradient_state *gradient = job->state;
    const sparse_state *sparse = &gradient->sparse;
    const cpu_grid pieces = merging_grid(sparse);
    const region area = grid_region(&pieces, task);
    const int64_t strip = task % sparse->strips;
    tile sums = partial_sums(job, strip, 0, area.row);
    for (int64_t slice = 1; slice < gradient->slices; slice++)
        sparse->typed->add(sums, partial_sums(job, strip, slice, area.row), area.rows, area.width);
    cpu_cursor result;
    cursor_open(&result, &gradient->gradient, job, memory);
    cursor_write(&result, area, sums);
}

static void run_gradient(cpu_job *job)
{
    const gradient_state *gradient = job->state;
    const cpu_grid pieces = merging_grid(&gradient->sparse);
    run_tasks(job, gradient->sparse.strips * gradient->slices, slice_task);
    run_tasks(job, grid_count(&pieces), merge_task);
}

const cpu_recipe sparse_backprop_recipe = {sizeof(gradient_state), prepare_gradient, run_gradient};
