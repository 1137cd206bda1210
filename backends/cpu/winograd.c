/* Winograd's convolution, and its input's gradient as a convolution with the filters flipped.
 *
 * The filters are transformed first, or once if they are kept. A task then takes a few blocks from
 * patch to epilogue within its cache. With more filters than blocks it is the other way round: the
 * patches go first, and a task transforms its own filters, a few channels at a time. The transforms
 * would smear a NaN or an infinity over a whole block, so blocks that come out with one are summed
 * again directly. */
#include "filters.h"

enum {
    BLOCKS_IN_TASK = 24,
    BLOCKS_FOR_OWN_FILTERS = 48,
    OWN_CHANNELS = 32, /* of the filters that a task holds transformed */
    TASKS_FOR_THREAD = 3,
};

typedef struct winograd_state {
    cpu_kernel kernel;
    const typed_routines *typed;
    bool flipped, keeps_filters, owns_filters;
    int64_t group; /* filters handled together */
    square_source x;
    cpu_factor filters; /* channels and taps by filters */
    block_layout blocks;
    cpu_grid tasks; /* blocks by filters */
    const int64_t *block_offsets, *channel_offsets;
    cpu_stream y;
    size_t patches, sums, lines, taps; /* of a worker */
    size_t filter_points;              /* shared; or of a worker, or in the kept filters */
    size_t all_patches;                /* shared, if they do */
} winograd_state;

static void choose_tasks(winograd_state *conv, int64_t filters)
{
    int64_t threads = kernel_threads(&conv->kernel), blocks = conv->blocks.count;
    if (conv->owns_filters) {
        conv->tasks =
            (cpu_grid){blocks, filters, even_share(blocks, BLOCKS_FOR_OWN_FILTERS, FULL_PANEL_ROWS),
                       conv->group};
        return;
    }
    int64_t parts = divide_up(blocks, BLOCKS_IN_TASK);
    conv->tasks =
        (cpu_grid){blocks, filters, round_up(divide_up(blocks, parts), FULL_PANEL_ROWS), filters};
    /* Dividing the filters repeats the transform of the patches. */
    while (threads > 1 && grid_count(&conv->tasks) < TASKS_FOR_THREAD * threads &&
           conv->tasks.tile_width > FILTER_GROUP)
        conv->tasks.tile_width = round_up(conv->tasks.tile_width / 2, FILTER_GROUP);
}

static void prepare_winograd(void *state)
{
    winograd_state *conv = state;
    cpu_kernel *kernel = &conv->kernel;
    const tn_op *op = kernel->op;
    const tn_operand *y = op->outputs[0];
    const int64_t channels = op->inputs[0]->shape[1], filters = y->shape[1], size = sizeof(float);
    const cpu_walk by_positions = walk_channels_last(4), by_channels = {4, 3, {1, 2, 3, 0}};
    const int64_t *pads = op->window->pad_before;
    kernel->name = "Winograd";
    conv->typed = kernel->routines->typed[TN_F32];
    conv->flipped = op->kind == TN_OP_CONV_BACKPROP_INPUT;
    conv->filters = (cpu_factor){
        matrix_of(op->inputs[1], conv->flipped ? &by_positions : &by_channels), ONE_POSITION, 1};
    conv->keeps_filters = keeps_filters(op);
    conv->blocks = blocks_of(y);
    conv->owns_filters = !conv->keeps_filters && conv->blocks.count < filters;
    conv->group = conv->owns_filters ? NARROW_GROUP : FILTER_GROUP;
    plan_squares(kernel, &conv->x, 0, PATCH_SIDE, BLOCKS_FOR_OWN_FILTERS);
    conv->x.pad_top = conv->flipped ? FILTER_SIDE - 1 - pads[0] : pads[0];
    conv->x.pad_left = conv->flipped ? FILTER_SIDE - 1 - pads[1] : pads[1];
    stream_of_output(kernel, &conv->y, 0, &by_positions);
    kernel->cycles += (double)conv->blocks.count * (double)(channels * filters);
    choose_tasks(conv, filters);
    const int64_t blocks = conv->tasks.tile_rows, group = conv->group;
    const int64_t in_strip = smaller(blocks, conv->blocks.across);
    conv->block_offsets = even_offsets(kernel, blocks, odd_pitch(channels));
    conv->channel_offsets = even_offsets(kernel, channels, 1);
    conv->patches = reserve_per_worker(
        kernel, point_bytes(conv->owns_filters ? in_strip : blocks, odd_pitch(channels)));
    conv->sums = reserve_per_worker(kernel, point_bytes(blocks, group));
    conv->lines = reserve_per_worker(kernel, in_strip * BLOCK_AREA * group * size);
    conv->taps = reserve_per_worker(kernel, CHANNELS_IN_TASK * FILTER_TAPS * group * size);
    if (conv->owns_filters) {
        conv->filter_points = reserve_per_worker(kernel, point_bytes(OWN_CHANNELS, group));
        conv->all_patches =
            reserve_shared(kernel, point_bytes(conv->blocks.count, odd_pitch(channels)));
    } else if (conv->keeps_filters) {
        conv->filter_points = keep_filters(kernel, &conv->filters, conv->flipped);
    } else {
        conv->filter_points = reserve_shared(kernel, transformed_bytes(channels, filters));
    }
}

/* Channels by the filters of the group that starts at `filter`. */
static point_matrices filter_points(const cpu_job *job, int64_t filter)
{
    const winograd_state *conv = job->state;
    char *all = conv->keeps_filters ? (char *)input_address(job, 1) + conv->filter_points
                                    : job->shared + conv->filter_points;
    return group_points(all, conv->x.channels, filter);
}

static filter_source filters_of(const cpu_job *job, char *memory)
{
    const winograd_state *conv = job->state;
    return (filter_source){conv->kernel.routines,
                           &conv->filters.matrix,
                           input_address(job, 1),
                           conv->flipped,
                           {memory + conv->taps, conv->group}};
}

/* Those of all blocks, from `block` on. */
static point_matrices shared_patches(const cpu_job *job, int64_t block)
{
    const winograd_state *conv = job->state;
    return points_from(
        points_at(job->shared + conv->all_patches, conv->blocks.count, odd_pitch(conv->x.channels)),
        block, 0);
}

static void filter_task(cpu_job *job, char *memory, int64_t task)
{
    const winograd_state *conv = job->state;
    const cpu_grid pieces = filter_grid(conv->x.channels, conv->tasks.columns);
    const region area = grid_region(&pieces, task);
    const filter_source filters = filters_of(job, memory);
    transform_taps(&filters, area, points_from(filter_points(job, area.column), area.row, 0));
}

static void patch_task(cpu_job *job, char *memory, int64_t block)
{
    const winograd_state *conv = job->state;
    read_squares(job, memory, &conv->x, &conv->blocks, block, block + 1, true,
                 shared_patches(job, block));
}

typedef struct block_task {
    const cpu_job *job;
    const winograd_state *conv;
    char *memory;
    point_matrices patches, sums;
    bool has_patches; /* the transformed ones of all its blocks */
    cpu_cursor y;
} block_task;

/* `area` is blocks by filters. */
static void multiply_points(const block_task *task, region area)
{
    const winograd_state *conv = task->conv;
    const int64_t channels = conv->x.channels, step = conv->owns_filters ? OWN_CHANNELS : channels;
    const point_matrices patches =
        conv->owns_filters ? shared_patches(task->job, area.row) : task->patches;
    const point_matrices filters =
        conv->owns_filters ? points_at(task->memory + conv->filter_points, step, conv->group)
                           : filter_points(task->job, area.column);
    const filter_source source = filters_of(task->job, task->memory);
    for (int64_t channel = 0; channel < channels; channel += step) {
        const int64_t depth = smaller(step, channels - channel);
        if (conv->owns_filters)
            transform_taps(&source, (region){channel, depth, area.column, area.width}, filters);
        for (int point = 0; point < POINTS; point++) {
            const tile right = point_tile(filters, point);
            multiply_panels(
                conv->typed, TN_F32,
                &(panel_product){
                    .left = (float *)point_tile(patches, point).data + channel,
                    .row_offsets = conv->block_offsets,
                    .depth_offsets = conv->channel_offsets,
                    .right = right,
                    .target.result = point_tile(task->sums, point),
                    .rows = area.rows,
                    .depth = depth,
                    .width = area.width,
                    .upcoming = conv->owns_filters ? NULL : point_tile(filters, point + 1).data},
                channel > 0);
        }
    }
}

/* Sums a strip without transforms, in the memory of the patches. `places` are the results of its
 * first block. */
static void sum_directly(block_task *task, region area, float *const *places)
{
    const winograd_state *conv = task->conv;
    const point_matrices raw = points_at(task->patches.data, area.rows, task->patches.pitch);
    const filter_source source = filters_of(task->job, task->memory);
    task->has_patches = false;
    read_squares(task->job, task->memory, &conv->x, &conv->blocks, area.row, area.row + area.rows,
                 false, raw);
    for (int64_t channel = 0; channel < conv->x.channels; channel += CHANNELS_IN_TASK) {
        const float *taps[FILTER_TAPS];
        read_taps(&source, (region){channel, CHANNELS_IN_TASK, area.column, area.width}, taps);
        for (int term = 0; term < BLOCK_AREA * FILTER_TAPS; term++) {
            int place = term / FILTER_TAPS, tap = term % FILTER_TAPS;
            int point = (place / BLOCK_SIDE + tap / FILTER_SIDE) * PATCH_SIDE + place % BLOCK_SIDE +
                        tap % FILTER_SIDE;
            multiply_panels(
                conv->typed, TN_F32,
                &(panel_product){.left = raw.data + point * raw.stride + channel,
                                 .row_offsets = conv->block_offsets,
                                 .depth_offsets = conv->channel_offsets,
                                 .right = {(float *)taps[tap], FILTER_TAPS * conv->group},
                                 .target.result = {places[place], BLOCK_SIDE * conv->group},
                                 .rows = area.rows,
                                 .depth = CHANNELS_IN_TASK,
                                 .width = area.width},
                channel > 0 || tap > 0);
        }
    }
}

/* The strip's blocks and filters are `area`, and its sums start at `row`. */
static void write_strip(block_task *task, block_strip strip, region area, int64_t row)
{
    const int64_t *shape = task->conv->kernel.op->outputs[0]->shape, group = task->conv->group;
    float *points[POINTS], *places[BLOCK_AREA],
        *lines = (float *)(task->memory + task->conv->lines);
    for (int i = 0; i < BLOCK_AREA; i++)
        places[i] = lines + (i / BLOCK_SIDE * strip.count * BLOCK_SIDE + i % BLOCK_SIDE) * group;
    list_points(points_from(task->sums, row, 0), points);
    if (!task->conv->typed->transform(
            TO_BLOCK, &(square_series){(const float **)points, places, area.width, strip.count,
                                       task->sums.pitch, BLOCK_SIDE * group}))
        sum_directly(task, area, places);
    for (int64_t i = 0; i < smaller(BLOCK_SIDE, shape[2] - strip.top); i++) {
        region line = {(strip.image * shape[2] + strip.top + i) * shape[3] + strip.left,
                       smaller(strip.count * BLOCK_SIDE, shape[3] - strip.left), area.column,
                       area.width};
        cursor_write(&task->y, line, (tile){places[i * BLOCK_SIDE], group});
    }
}

static void blocks_task(cpu_job *job, char *memory, int64_t number)
{
    const winograd_state *conv = job->state;
    const region all = grid_region(&conv->tasks, number);
    const int64_t end = all.row + all.rows;
    block_task task = {job, conv, memory,
                       .patches =
                           points_at(memory + conv->patches, all.rows, odd_pitch(conv->x.channels)),
                       .sums = points_at(memory + conv->sums, all.rows, conv->group)};
    cursor_open(&task.y, &conv->y, job, memory);
    for (int64_t filter = 0; filter < all.width; filter += conv->group) {
        region area = {all.row, all.rows, all.column + filter,
                       smaller(conv->group, all.width - filter)};
        if (!task.has_patches && !conv->owns_filters)
            read_squares(job, memory, &conv->x, &conv->blocks, all.row, end, true, task.patches);
        task.has_patches = true;
        multiply_points(&task, area);
        for (; area.row < end; area.row += area.rows) {
            block_strip strip = strip_at(&conv->blocks, area.row, end);
            area.rows = strip.count;
            write_strip(&task, strip, area, area.row - all.row);
        }
    }
}

static void run_winograd(cpu_job *job)
{
    const winograd_state *conv = job->state;
    const cpu_grid pieces = filter_grid(conv->x.channels, conv->tasks.columns);
    if (conv->owns_filters)
        run_tasks(job, conv->blocks.count, patch_task);
    else if (!conv->keeps_filters)
        run_tasks(job, grid_count(&pieces), filter_task);
    run_tasks(job, grid_count(&conv->tasks), blocks_task);
}

const cpu_recipe winograd_recipe = {sizeof(winograd_state), prepare_winograd, run_winograd};
