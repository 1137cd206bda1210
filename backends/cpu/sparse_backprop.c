/* The gradient of sparse_affine's table. Slices of the batch are summed apart and merged in order.
 *
 * Where a cache-sized tile of samples names each row of the table several times, its lists are
 * turned round: each row then gathers its samples in registers, which moves half the bytes that
 * adding each sample to its rows does. */
#include "sparse.h"

#include <string.h>

enum {
    STRIP_WIDTH = 256,
    NARROWEST_STRIP = 64,
    LIST_COLUMNS = 48,       /* reading and turning a list costs as much as summing this many */
    GATHERED_TILE = 1 << 17, /* elements */
    USES_FOR_GATHER = 4,     /* of each row of the table, by one tile */
    ENOUGH_COLUMNS = 4096,   /* of all slices together, to keep many threads busy */
    USES_IN_SLICE = 256,     /* of each row, at least, for a slice to repay its merging */
};

typedef struct gradient_state {
    sparse_state sparse;
    bool gathers;
    int64_t slices, gathered_width;
    cpu_stream gradient;
    size_t gathered, turned_samples, turned_weights, turned_ends; /* of a worker */
    size_t partials;                                              /* shared */
} gradient_state;

/* Slices decide the order of the sums, so they follow from the shapes alone. */
static int64_t count_slices(const tn_operand *dy, int64_t slots, int64_t entries)
{
    int64_t slices = clamp(dy->shape[0] * slots / entries / USES_IN_SLICE, 1,
                           divide_up(ENOUGH_COLUMNS, larger(dy->shape[1], STRIP_WIDTH)));
    /* A power of two divides evenly among the usual numbers of threads. */
    while (slices & (slices - 1))
        slices--;
    return slices;
}

/* Narrower strips make more tasks, but each of them goes through the lists again. */
static int64_t choose_width(const gradient_state *gradient, int64_t columns, int64_t widest)
{
    const int64_t threads = kernel_threads(&gradient->sparse.kernel);
    int64_t best = widest, least_cost = INT64_MAX;
    for (int64_t width = widest; width >= NARROWEST_STRIP; width /= 2) {
        int64_t turns = divide_up(divide_up(columns, width) * gradient->slices, threads);
        int64_t cost = turns * (smaller(width, columns) + LIST_COLUMNS);
        if (cost < least_cost) {
            least_cost = cost;
            best = width;
        }
    }
    return best;
}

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
    gradient->gathers = smaller(tiles.tile_rows * slots, MOST_LISTED) >= USES_FOR_GATHER * entries;
    if (!gradient->gathers)
        tiles = grid_of(dy->shape[0], dy->shape[1], STRIP_WIDTH / 2, SPARSE_TILE);
    kernel->name = gradient->gathers ? "rows gather" : "samples scatter";
    kernel->cycles += (double)tn_operand_elements(dy) * (double)slots / 8;
    gradient->slices = count_slices(dy, slots, entries);
    tiles.tile_width =
        smaller(tiles.columns, choose_width(gradient, tiles.columns,
                                            gradient->gathers ? STRIP_WIDTH : STRIP_WIDTH / 2));
    plan_sparse(sparse, entries, dy->type, tiles);
    stream_of_input(kernel, &sparse->samples, 0, &order);
    stream_of_output(kernel, &gradient->gradient, 0, &order);
    gradient->partials = reserve_shared(kernel, sparse->strips * gradient->slices * entries *
                                                    tiles.tile_width * size);
    if (!gradient->gathers)
        return;
    const int64_t listed = sparse->tiles.tile_rows * slots;
    gradient->gathered_width =
        smaller(tiles.tile_width, cached_columns(kernel, dy->type, sparse->tiles.tile_rows));
    gradient->gathered =
        reserve_per_worker(kernel, sparse->tiles.tile_rows * gradient->gathered_width * size);
    gradient->turned_samples = reserve_per_worker(kernel, listed * index_size);
    gradient->turned_weights = reserve_per_worker(kernel, sparse->has_values ? listed * size : 0);
    gradient->turned_ends = reserve_per_worker(kernel, entries * index_size);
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
    const sparse_state *sparse = job->state;
    row_lists lists = read_lists(job, memory, area);
    lists.table = sums;
    sparse->typed->scatter_rows(&lists, dy);
}

/* Lists the samples of each row, by a counting sort during which dy arrives in the cache. */
static row_lists turn_lists(const cpu_job *job, char *memory, row_lists lists, tile dy)
{
    const gradient_state *gradient = job->state;
    const tn_type type = gradient->sparse.type;
    const int64_t entries = gradient->sparse.entries, half = lists.width / 2;
    int64_t *samples = (int64_t *)(memory + gradient->turned_samples);
    int64_t *places = (int64_t *)(memory + gradient->turned_ends);
    void *weights = lists.weights ? memory + gradient->turned_weights : NULL;
    memset(places, 0, entries * sizeof *places);
    for (int64_t sample = 0, next = 0; sample < lists.count; sample++) {
        tile_prefetch(tile_at(dy, type, sample / 2, sample % 2 * half), type, 1, half);
        for (const int64_t end = lists.ends[sample]; next < end; next++)
            places[lists.rows[next]]++;
    }
    for (int64_t row = 0, start = 0; row < entries; row++) {
        start += places[row];
        places[row] = start - places[row];
    }
    for (int64_t sample = 0, next = 0; sample < lists.count; sample++) {
        const int64_t piece = lists.count + sample;
        tile_prefetch(tile_at(dy, type, piece / 2, piece % 2 * half), type, 1, half);
        for (const int64_t end = lists.ends[sample]; next < end; next++) {
            int64_t place = places[lists.rows[next]]++;
            samples[place] = sample;
            if (weights)
                set_real(weights, type, place, real_at(lists.weights, type, next));
        }
    }
    return (row_lists){dy, samples, places, weights, entries, lists.width, .adds = true};
}

static void gather_samples(cpu_job *job, char *memory, region area, tile dy, tile sums)
{
    const sparse_state *sparse = job->state;
    row_lists lists = turn_lists(job, memory, read_lists(job, memory, area), dy);
    const gradient_state *gradient = job->state;
    for (int64_t column = 0; column < area.width; column += lists.width) {
        const tile part = tile_at(dy, sparse->type, 0, column);
        lists.width = smaller(gradient->gathered_width, area.width - column);
        lists.table = part;
        /* Rows far apart would crowd a few cache sets. */
        if (part.pitch != lists.width) {
            lists.table = (tile){memory + gradient->gathered, lists.width};
            sparse->kernel.routines->widen[tn_type_widen(sparse->type)](
                &(transfer){lists.table, part.data, part.pitch, 1, area.rows, lists.width});
        }
        sparse->typed->gather_rows(&lists, tile_at(sums, sparse->type, 0, column));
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

static void merge_task(cpu_job *job, char *memory, int64_t task)
{
    const gradient_state *gradient = job->state;
    const sparse_state *sparse = &gradient->sparse;
    const cpu_grid pieces = table_grid(sparse);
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
    const cpu_grid pieces = table_grid(&gradient->sparse);
    run_tasks(job, gradient->sparse.strips * gradient->slices, slice_task);
    run_tasks(job, grid_count(&pieces), merge_task);
}

const cpu_recipe sparse_backprop_recipe = {sizeof(gradient_state), prepare_gradient, run_gradient};
