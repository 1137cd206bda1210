/* The gradient of a convolution's weights by Winograd's transforms.
 *
 * The blocks go in rounds whose transformed patches and gradients fit the shared cache. In each,
 * the threads first divide the blocks to transform them, and then the points to multiply them. */
#include "patches.h"

enum { BLOCKS_IN_ROUND = 64, BLOCKS_IN_TASK = 8, CHANNELS_IN_TASK = 16 };

typedef struct weights_state {
    cpu_kernel kernel;
    const typed_routines *typed;
    square_source x, dy;
    block_layout blocks;
    int64_t first, end; /* the blocks of this round */
    const int64_t *block_offsets, *channel_offsets;
    cpu_stream dw;
    size_t patches, gradients, sums; /* shared */
    size_t taps;                     /* of a worker */
} weights_state;

static size_t reserve_points(cpu_kernel *kernel, int64_t rows, int64_t pitch)
{
    return reserve_shared(kernel, POINTS * point_stride(rows, pitch) * (int64_t)sizeof(float));
}

static point_matrices points_at(const cpu_job *job, size_t offset, int64_t rows, int64_t pitch)
{
    return (point_matrices){(float *)(job->shared + offset), point_stride(rows, pitch), pitch};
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
    conv->block_offsets = even_offsets(kernel, BLOCKS_IN_ROUND, channels);
    conv->channel_offsets = even_offsets(kernel, channels, 1);
    conv->patches = reserve_points(kernel, BLOCKS_IN_ROUND, channels);
    conv->gradients = reserve_points(kernel, BLOCKS_IN_ROUND, filters);
    conv->sums = reserve_points(kernel, channels, filters);
    conv->taps = reserve_per_worker(kernel, CHANNELS_IN_TASK * FILTER_TAPS * FILTER_GROUP *
                                                (int64_t)sizeof(float));
}

static void transform_squares(const cpu_job *job, char *memory, const square_source *source,
                              size_t target, int64_t row)
{
    const weights_state *conv = job->state;
    point_matrices points = points_at(job, target, BLOCKS_IN_ROUND, source->channels);
    points.data += row * points.pitch;
    read_squares(job, memory, source, &conv->blocks, conv->first + row,
                 smaller(conv->first + row + BLOCKS_IN_TASK, conv->end), true, points);
}

static void transform_task(cpu_job *job, char *memory, int64_t task)
{
    const weights_state *conv = job->state;
    transform_squares(job, memory, &conv->x, conv->patches, task * BLOCKS_IN_TASK);
    transform_squares(job, memory, &conv->dy, conv->gradients, task * BLOCKS_IN_TASK);
}

static void multiply_task(cpu_job *job, char *memory, int64_t point)
{
    (void)memory;
    const weights_state *conv = job->state;
    const int64_t channels = conv->x.channels, filters = conv->dy.channels;
    point_matrices left = points_at(job, conv->patches, BLOCKS_IN_ROUND, channels);
    point_matrices right = points_at(job, conv->gradients, BLOCKS_IN_ROUND, filters);
    point_matrices sums = points_at(job, conv->sums, channels, filters);
    multiply_panels(
        conv->typed, TN_F32,
        &(panel_product){.left = left.data + point * left.stride,
                         .row_offsets = conv->channel_offsets,
                         .depth_offsets = conv->block_offsets,
                         .right = {right.data + point * right.stride, filters},
                         .target.result = {sums.data + point * sums.stride, filters},
                         .rows = channels,
                         .depth = conv->end - conv->first,
                         .width = filters,
                         .upcoming = (const char *)(right.data + (point + 1) * right.stride)},
        conv->first > 0);
}

static cpu_grid filter_grid(const weights_state *conv)
{
    return (cpu_grid){conv->x.channels, conv->dy.channels, CHANNELS_IN_TASK, FILTER_GROUP};
}

static void filter_task(cpu_job *job, char *memory, int64_t task)
{
    const weights_state *conv = job->state;
    const cpu_grid pieces = filter_grid(conv);
    const region area = grid_region(&pieces, task);
    const tile rows = {memory + conv->taps, FILTER_GROUP};
    for (int64_t channel = 0; channel < area.rows; channel++) {
        float *points[POINTS], *taps[FILTER_TAPS];
        list_points(points_at(job, conv->sums, pieces.rows, pieces.columns), area.row + channel,
                    area.column, points);
        for (int tap = 0; tap < FILTER_TAPS; tap++)
            taps[tap] = tile_at(rows, TN_F32, channel * FILTER_TAPS + tap, 0).data;
        conv->typed->transform(TO_FILTER, (const float **)points, taps, area.width);
    }
    cpu_cursor dw;
    cursor_open(&dw, &conv->dw, job, memory);
    cursor_write(&dw,
                 (region){area.row * FILTER_TAPS, area.rows * FILTER_TAPS, area.column, area.width},
                 rows);
}

static void run_weights(cpu_job *job)
{
    weights_state *conv = job->state;
    for (conv->first = 0; conv->first < conv->blocks.count; conv->first = conv->end) {
        conv->end = smaller(conv->first + BLOCKS_IN_ROUND, conv->blocks.count);
        run_tasks(job, divide_up(conv->end - conv->first, BLOCKS_IN_TASK), transform_task);
        run_tasks(job, POINTS, multiply_task);
    }
    const cpu_grid pieces = filter_grid(conv);
    run_tasks(job, grid_count(&pieces), filter_task);
}

const cpu_recipe winograd_weights_recipe = {sizeof(weights_state), prepare_weights, run_weights};
