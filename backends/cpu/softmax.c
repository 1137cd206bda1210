/* softmax and softmax_crossentropy. A row comes from memory once: its maximum, its exponentials and
 * their scaling follow each other in cache, while the next row is prefetched. */
#include "indices.h"

#include <math.h>

enum { SOFTMAX_TILE = 2048, TILES_IN_TASK = 4 };

/* Arrays with a value for each row of a tile. */
enum { MAXIMA, SUMS, SCALES, TARGET_SCALES, SHIFTS, PIVOTS, DEPTHS, LOSSES, ROW_ARRAY_COUNT };

typedef struct softmax_state {
    cpu_kernel kernel;
    const typed_routines *typed;
    tn_type type;
    bool has_labels, has_targets, has_result;
    cpu_grid tiles;
    cpu_stream x, targets, scale, loss, result;
    size_t x_buffer, target_buffer, power_buffer, row_arrays;
} softmax_state;

typedef struct softmax_task {
    const softmax_state *softmax;
    cpu_job *job;
    char *memory;
    cpu_cursor x, targets, scale, loss, result;
} softmax_task;

static void prepare_softmax(void *state)
{
    softmax_state *softmax = state;
    cpu_kernel *kernel = &softmax->kernel;
    const tn_op *op = kernel->op;
    const cpu_walk by_rows = walk_in_order(2, 1), as_one_row = walk_in_order(1, 0);
    const int64_t *shape = op->inputs[0]->shape;
    softmax->type = op->inputs[0]->type;
    softmax->typed = kernel->routines->typed[softmax->type];
    softmax->tiles = grid_of(shape[0], shape[1], shape[1], SOFTMAX_TILE);
    stream_of_input(kernel, &softmax->x, 0, &by_rows);
    kernel->cycles += (double)shape[0] * (double)(shape[1] + 80);
    uint32_t result = op->kind == TN_OP_SOFTMAX ? 0 : 1;
    kernel->name = result ? "softmax_crossentropy" : "softmax";
    softmax->has_result = op->outputs[result];
    stream_of_output(kernel, &softmax->result, result, &by_rows);
    if (op->kind == TN_OP_SOFTMAX_CROSSENTROPY) {
        softmax->has_targets = tn_type_is_float(op->inputs[1]->type);
        softmax->has_labels = !softmax->has_targets;
        if (softmax->has_targets)
            stream_of_input(kernel, &softmax->targets, 1, &by_rows);
        stream_of_input(kernel, &softmax->scale, 2, &as_one_row);
        stream_of_output(kernel, &softmax->loss, 0, &as_one_row);
    }
    int64_t column_bytes = softmax->tiles.tile_rows * value_size(softmax->type);
    softmax->x_buffer = reserve_per_worker(kernel, shape[1] * column_bytes);
    softmax->power_buffer = softmax->x_buffer;
    if (softmax->has_targets) {
        softmax->target_buffer = reserve_per_worker(kernel, shape[1] * column_bytes);
        softmax->power_buffer = reserve_per_worker(kernel, shape[1] * column_bytes);
    }
    softmax->row_arrays = reserve_per_worker(kernel, ROW_ARRAY_COUNT * column_bytes);
}

static tile row_array(const softmax_task *task, int which)
{
    const softmax_state *softmax = task->softmax;
    tile arrays = {task->memory + softmax->row_arrays, softmax->tiles.tile_rows};
    return tile_at(arrays, softmax->type, which, 0);
}

static double get_row(const softmax_task *task, int which, int64_t row)
{
    return real_at(row_array(task, which).data, task->softmax->type, row);
}

static void put_row(const softmax_task *task, int which, int64_t row, double value)
{
    set_real(row_array(task, which).data, task->softmax->type, row, value);
}

/* Notes what the loss needs of logits that are about to be overwritten: a pivot, and how far they
 * lie below it when weighted by a label's targets. */
static void measure_labels(softmax_task *task, region area, tile x)
{
    const softmax_state *softmax = task->softmax;
    double smoothing = softmax->kernel.op->epsilon;
    for (int64_t row = 0; row < area.rows; row++) {
        const void *logits = tile_at(x, softmax->type, row, 0).data;
        int64_t label = index_in_row(index_vector_of(task->job, 1), area.row + row);
        double pivot = real_at(logits, softmax->type, label >= 0 && label < area.width ? label : 0);
        bool spreads = smoothing != 0 && isfinite(pivot);
        double depth = spreads ? softmax->typed->sum_below(logits, area.width, pivot) : 0;
        put_row(task, PIVOTS, row, pivot);
        put_row(task, DEPTHS, row, depth * smoothing / (double)area.width);
    }
}

/* Finds each row's loss, and the terms of dx: factors of its exponentials and targets, and a shift.
 */
static void score_rows(softmax_task *task, region area, tile x, tile targets)
{
    const softmax_state *softmax = task->softmax;
    const tn_op *op = softmax->kernel.op;
    const region as_one_row = {0, 1, area.row, area.rows};
    const double smoothing = op->epsilon;
    tile scales = {0};
    if (op->inputs[2])
        scales = cursor_read(&task->scale, as_one_row, row_array(task, TARGET_SCALES));
    for (int64_t row = 0; row < area.rows; row++) {
        const void *logits = tile_at(x, softmax->type, row, 0).data;
        double maximum = get_row(task, MAXIMA, row), sum = get_row(task, SUMS, row);
        double scale = scales.data ? real_at(scales.data, softmax->type, row) : 1;
        double total = 0, score = 0;
        if (softmax->has_targets) {
            softmax->typed->score_targets(logits, tile_at(targets, softmax->type, row, 0).data,
                                          area.width, maximum, &total, &score);
        } else {
            int64_t label = index_in_row(index_vector_of(task->job, 1), area.row + row);
            total = check_index(task->job, label, area.width);
            score =
                total == 0 ? 0 : maximum - get_row(task, PIVOTS, row) + get_row(task, DEPTHS, row);
        }
        if (op->outputs[0])
            put_row(task, LOSSES, row, total == 0 ? score : score + total * log(sum));
        put_row(task, SCALES, row, scale * total / sum);
        put_row(task, TARGET_SCALES, row, -scale * (1 - smoothing));
        put_row(task, SHIFTS, row, -scale * smoothing / (double)area.width);
    }
    if (op->outputs[0])
        cursor_write(&task->loss, as_one_row, row_array(task, LOSSES));
}

static void subtract_labels(const softmax_task *task, region area, tile dx)
{
    tn_type type = task->softmax->type;
    for (int64_t row = 0; row < area.rows; row++) {
        int64_t label = index_in_row(index_vector_of(task->job, 1), area.row + row);
        tile values = tile_at(dx, type, row, 0);
        if (!check_index(task->job, label, task->softmax->tiles.columns))
            tile_clear(values, type, 1, area.width);
        else if (label >= area.column && label < area.column + area.width)
            set_real(values.data, type, label - area.column,
                     real_at(values.data, type, label - area.column) +
                         get_row(task, TARGET_SCALES, row));
    }
}

/* A long row goes in pieces. Those that cannot be made in place go through the start of the buffer,
 * which stays in the nearest cache. */
static void write_result(softmax_task *task, region whole, tile powers, tile targets)
{
    const softmax_state *softmax = task->softmax;
    const tile buffer = {task->memory + softmax->power_buffer, whole.width};
    for (int64_t column = 0; column < whole.width; column += SOFTMAX_TILE) {
        region area = {whole.row, whole.rows, column, smaller(SOFTMAX_TILE, whole.width - column)};
        sets in = {tile_at(powers, softmax->type, 0, column), area.rows, area.width, true};
        tile result = cursor_target(&task->result, area, buffer);
        if (softmax->has_targets) {
            affine_terms terms = {.scale = row_array(task, SCALES).data,
                                  .other_scale = row_array(task, TARGET_SCALES).data,
                                  .other = tile_at(targets, softmax->type, 0, column)};
            softmax->typed->apply_affine(&in, &terms, result);
        } else {
            softmax->typed->scale_rows(&in, row_array(task, SCALES).data,
                                       row_array(task, SHIFTS).data, result);
        }
        if (softmax->has_labels)
            subtract_labels(task, area, result);
        cursor_write(&task->result, area, result);
    }
}

static void process_tile(softmax_task *task, region area)
{
    const softmax_state *softmax = task->softmax;
    tile powers = {task->memory + softmax->power_buffer, area.width}, targets = {0};
    tile x = cursor_read(&task->x, area, (tile){task->memory + softmax->x_buffer, area.width});
    /* Dense targets need the logits after the exponentials are made. */
    tile in_result = softmax->has_result ? cursor_target(&task->result, area, powers) : powers;
    if (!softmax->has_targets || in_result.data != x.data)
        powers = in_result;
    if (softmax->has_labels)
        measure_labels(task, area, x);
    sets rows = {x, area.rows, area.width, true};
    softmax->typed->exponentiate(&rows, powers, row_array(task, MAXIMA).data,
                                 row_array(task, SUMS).data,
                                 tile_at(x, softmax->type, area.rows, 0).data);
    if (softmax->has_targets)
        targets = cursor_read(&task->targets, area,
                              (tile){task->memory + softmax->target_buffer, area.width});
    if (softmax->has_targets || softmax->has_labels)
        score_rows(task, area, x, targets);
    else
        for (int64_t row = 0; row < area.rows; row++) {
            put_row(task, SCALES, row, 1 / get_row(task, SUMS, row));
            put_row(task, SHIFTS, row, 0);
        }
    if (softmax->has_result)
        write_result(task, area, powers, targets);
}

static int64_t tiles_in_task(const softmax_state *softmax)
{
    return softmax->tiles.columns > SOFTMAX_TILE ? 1 : TILES_IN_TASK;
}

static void softmax_tiles(cpu_job *job, char *memory, int64_t number)
{
    const softmax_state *softmax = job->state;
    softmax_task task;
    task.softmax = softmax;
    task.job = job;
    task.memory = memory;
    cursor_open(&task.x, &softmax->x, job, memory);
    cursor_open(&task.targets, &softmax->targets, job, memory);
    cursor_open(&task.scale, &softmax->scale, job, memory);
    cursor_open(&task.loss, &softmax->loss, job, memory);
    cursor_open(&task.result, &softmax->result, job, memory);
    int64_t count = tiles_in_task(softmax);
    int64_t end = smaller((number + 1) * count, grid_count(&softmax->tiles));
    for (int64_t i = number * count; i < end; i++)
        process_tile(&task, grid_region(&softmax->tiles, i));
}

static void run_softmax(cpu_job *job)
{
    const softmax_state *softmax = job->state;
    run_tasks(job, divide_up(grid_count(&softmax->tiles), tiles_in_task(softmax)), softmax_tiles);
}

const cpu_recipe softmax_recipe = {sizeof(softmax_state), prepare_softmax, run_softmax};
