/* The gradient of a convolution's weights by Winograd's transforms.
 *
 * The blocks go in rounds whose transformed patches and gradients fit the shared cache. In each,
 * the threads first divide the blocks to transform them, and then the points to multiply them. The
 * last round divides the weights instead, and takes each tile of them to its epilogue in cache. */
#include "patches.h"

enum { BLOCKS_IN_ROUND = 64, BLOCKS_IN_TASK = 8, CHANNELS_IN_TASK = 32 };

typedef struct weights_state {
    cpu_kernel kernel;
    const typed_routines *typed;
    square_source x, dy;
    block_layout blocks;
    int64_t round_size, first, end; /* the blocks of this round */
    const int64_t *block_offsets, *channel_offsets;
    cpu_stream dw;
    size_t patches, gradients, sums; /* shared */
    size_t own_sums, taps;           /* of a worker */
} weights_state;

static point_matrices round_points(const cpu_job *job, const square_source *source)
{
    const weights_state *conv = job->state;
    return points_at(job->shared + (source == &conv->x ? conv->patches : conv->gradients),
                     conv->round_size, odd_pitch(source->channels));
}

/* Of the rounds before the last. */
static point_matrices earlier_sums(const cpu_job *job)
{
    const weights_state *conv = job->state;
    return points_at(job->shared + conv->sums, conv->x.channels, conv->dy.channels);
}

static void prepare_weights(void *state)
{
    weights_state *conv = state;
    cpu_kernel *kernel = &conv->kernel;
    const cpu_walk by_channels = {4, 3, {1, 2, 3, 0}};
    kernel->name = "Winograd";
    conv->typed = kernel->routines->typed[TN_F32];
    conv->blocks = blocks_of(kernel->op->inputs[1]);
    plan_squares(kernel, &conv->x, 0, PATCH_SIDE, BLOCKS_IN_TASK);
    plan_squares(kernel, &conv->dy, 1, BLOCK_SIDE, BLOCKS_IN_TASK);
    conv->x.pad_top = kernel->op->window->pad_before[0];
    conv->x.pad_left = kernel->op->window->pad_before[1];
    stream_of_output(kernel, &conv->dw, 0, &by_channels);
    const int64_t channels = conv->x.channels, filters = conv->dy.channels;
    kernel->cycles += (double)conv->blocks.count * (double)(channels * filters);
    /* Where the sums are the larger part, a single round saves storing them. */
    conv->round_size = conv->blocks.count <= larger(BLOCKS_IN_ROUND, smaller(channels, filters))
                           ? conv->blocks.count
                           : BLOCKS_IN_ROUND;
    conv->block_offsets = even_offsets(kernel, conv->round_size, odd_pitch(channels));
    conv->channel_offsets = even_offsets(kernel, channels, 1);
    conv->patches = reserve_shared(kernel, point_bytes(conv->round_size, odd_pitch(channels)));
    conv->gradients = reserve_shared(kernel, point_bytes(conv->round_size, odd_pitch(filters)));
    if (conv->round_size < conv->blocks.count)
        conv->sums = reserve_shared(kernel, point_bytes(channels, filters));
    conv->own_sums = reserve_per_worker(kernel, point_bytes(CHANNELS_IN_TASK, NARROW_GROUP));
    conv->taps = reserve_per_worker(kernel, CHANNELS_IN_TASK * FILTER_TAPS * NARROW_GROUP *
                                                (int64_t)sizeof(float));
}

static void transform_task(cpu_job *job, char *memory, int64_t task)
{
    const weights_state *conv = job->state;
    const square_source *source = task % 2 ? &conv->dy : &conv->x;
    const int64_t row = task / 2 * BLOCKS_IN_TASK;
    read_squares(job, memory, source, &conv->blocks, conv->first + row,
                 smaller(conv->first + row + BLOCKS_IN_TASK, conv->end), true,
                 points_from(round_points(job, source), row, 0));
}

/* Adds this round to one point's sums of a region of channels by filters. */
static void multiply_point(const cpu_job *job, int64_t point, region area, tile target)
{
    const weights_state *conv = job->state;
    const point_matrices left = points_from(round_points(job, &conv->x), 0, area.row);
    const point_matrices right = points_from(round_points(job, &conv->dy), 0, area.column);
    panel_product call = {.left = point_tile(left, point).data,
                          .row_offsets = conv->channel_offsets,
                          .depth_offsets = conv->block_offsets,
                          .right = point_tile(right, point),
                          .target.result = target,
                          .rows = area.rows,
                          .depth = conv->end - conv->first,
                          .width = area.width};
    if (conv->first > 0)
        call.earlier = point_tile(points_from(earlier_sums(job), area.row, area.column), point);
    if (area.width == conv->dy.channels)
        call.upcoming = point_tile(right, point + 1).data;
    multiply_panels(conv->typed, TN_F32, &call, false);
}

static void point_task(cpu_job *job, char *memory, int64_t point)
{
    (void)memory;
    const weights_state *conv = job->state;
    multiply_point(job, point, (region){0, conv->x.channels, 0, conv->dy.channels},
                   point_tile(earlier_sums(job), point));
}

/* Filters by channels, so that neighbouring tasks write neighbouring weights. */
static cpu_grid filter_grid(const weights_state *conv)
{
    return (cpu_grid){conv->dy.channels, conv->x.channels, NARROW_GROUP, CHANNELS_IN_TASK};
}

static void filter_task(cpu_job *job, char *memory, int64_t task)
{
    const weights_state *conv = job->state;
    const cpu_grid pieces = filter_grid(conv);
    const region piece = grid_region(&pieces, task);
    const region area = {piece.column, piece.width, piece.row, piece.rows};
    const point_matrices sums = points_at(memory + conv->own_sums, area.rows, NARROW_GROUP);
    for (int point = 0; point < POINTS; point++)
        multiply_point(job, point, area, point_tile(sums, point));
    const tile rows = {memory + conv->taps, NARROW_GROUP};
    float *points[POINTS], *taps[FILTER_TAPS];
    list_points(sums, points);
    for (int tap = 0; tap < FILTER_TAPS; tap++)
        taps[tap] = tile_at(rows, TN_F32, tap, 0).data;
    conv->typed->transform(TO_FILTER,
                           &(square_series){(const float **)points, taps, area.width, area.rows,
                                            sums.pitch, FILTER_TAPS * rows.pitch});
    cpu_cursor dw;
    cursor_open(&dw, &conv->dw, job, memory);
    cursor_write(&dw,
                 (region){area.row * FILTER_TAPS, area.rows * FILTER_TAPS, area.column, area.width},
                 rows);
}

static void run_weights(cpu_job *job)
{
    weights_state *conv = job->state;
    const cpu_grid pieces = filter_grid(conv);
    for (conv->first = 0; conv->first < conv->blocks.count; conv->first = conv->end) {
        conv->end = smaller(conv->first + conv->round_size, conv->blocks.count);
        run_tasks(job, 2 * divide_up(conv->end - conv->first, BLOCKS_IN_TASK), transform_task);
        if (conv->end < conv->blocks.count)
            run_tasks(job, POINTS, point_task);
        else
            run_tasks(job, grid_count(&pieces), filter_task);
    }
}

const cpu_recipe winograd_weights_recipe = {sizeof(weights_state), prepare_weights, run_weights};
