/* Pooling and its gradient, with vectors along the channels.
 *
 * A piece of work is a band of one image along the first spatial axis, for a block of channels. The
 * gradient's bands divide dx, and each goes through every window that touches it, so that no two
 * tasks add to one element. */
#include "sliding.h"
#include "stream.h"

enum { CHANNEL_BLOCK = 256, BAND_ELEMENTS = 4096, TASK_ELEMENTS = 16384 };

/* The taps of one window along one axis. */
typedef struct window_taps {
    interval inside;
    int64_t counted; /* by a mean */
    int64_t repeats; /* windows from this one on that have the same taps */
} window_taps;

typedef struct pool_state {
    cpu_kernel kernel;
    const typed_routines *typed;
    tn_type type;
    bool backprop;
    sliding_axis axes[SLIDING_AXES];
    window_taps *windows[SLIDING_AXES];
    int64_t in_plane, out_plane; /* positions for one step along the first axis */
    cpu_grid bands;              /* the first axis of y, or for the gradient of dx, by channels */
    int64_t pieces, pieces_in_task;
    cpu_stream x, y, dx; /* y is dy in the gradient */
    size_t x_buffer, y_buffer, dx_buffer, taps;
} pool_state;

typedef struct pool_task {
    const pool_state *pool;
    char *memory;
    cpu_cursor x, y, dx;
} pool_task;

static window_taps *list_windows(cpu_kernel *kernel, const sliding_axis *axis)
{
    window_taps *windows = kernel_allocate(kernel, axis->outputs * sizeof *windows);
    for (int64_t i = axis->outputs - 1; windows && i >= 0; i--) {
        int64_t origin = input_position(axis, i, 0);
        interval inside = steps_inside(origin, axis->dilation, axis->taps, axis->inputs);
        interval counted = inside;
        if (kernel->op->method == TN_METHOD_MEAN_PADDED)
            counted = steps_inside(origin + axis->pad_before, axis->dilation, axis->taps,
                                   axis->pad_before + axis->inputs + axis->pad_after);
        windows[i] = (window_taps){inside, counted.end - counted.first, 1};
        const window_taps *next = &windows[i + 1];
        if (i + 1 < axis->outputs && next->inside.first == inside.first &&
            next->inside.end == inside.end && next->counted == windows[i].counted)
            windows[i].repeats += next->repeats;
    }
    return windows;
}

static void plan_bands(pool_state *pool, int64_t images, int64_t channels)
{
    cpu_kernel *kernel = &pool->kernel;
    const sliding_axis *axes = pool->axes, *first = &axes[0];
    const int64_t block = smaller(channels, CHANNEL_BLOCK), pitch = round_up(block, GROUP);
    const int64_t span = (first->taps - 1) * first->dilation + 1;
    pool->in_plane = axes[1].inputs * axes[2].inputs;
    pool->out_plane = axes[1].outputs * axes[2].outputs;
    /* A band is thicker than its overlap with the next, which is read twice. */
    int64_t windows = larger(BAND_ELEMENTS / (pool->in_plane * first->stride * pitch),
                             larger(1, 2 * divide_up(span - first->stride, first->stride)));
    if (pool->backprop)
        pool->bands = (cpu_grid){first->inputs, channels, windows * first->stride, block};
    else
        pool->bands = (cpu_grid){first->outputs, channels, windows, block};
    pool->pieces = images * grid_count(&pool->bands);
    int64_t in_rows = smaller(first->inputs, windows * first->stride + 2 * span) * pool->in_plane;
    int64_t out_rows = smaller(first->outputs, windows + span) * pool->out_plane;
    pool->pieces_in_task = larger(1, TASK_ELEMENTS / (in_rows * pitch));

    int64_t row_bytes = pitch * value_size(pool->type), taps = 1;
    for (int i = 0; i < SLIDING_AXES; i++)
        taps *= smaller(axes[i].taps, axes[i].inputs);
    pool->x_buffer = reserve_per_worker(kernel, in_rows * row_bytes);
    pool->y_buffer = reserve_per_worker(kernel, out_rows * row_bytes);
    pool->dx_buffer = reserve_per_worker(kernel, pool->backprop ? in_rows * row_bytes : 0);
    pool->taps = reserve_per_worker(kernel, taps * (int64_t)sizeof(int64_t));
    kernel->cycles +=
        (double)(images * output_count(axes) * divide_up(channels, GROUP)) * (double)taps * 3;
}

static void prepare_pool(void *state)
{
    pool_state *pool = state;
    cpu_kernel *kernel = &pool->kernel;
    const tn_op *op = kernel->op;
    pool->backprop = op->kind == TN_OP_POOL_BACKPROP;
    const tn_operand *x = pool->backprop ? op->outputs[0] : op->inputs[0];
    const cpu_walk order = walk_channels_last(x->rank);
    kernel->name = "pool bands";
    pool->type = x->type;
    pool->typed = kernel->routines->typed[x->type];
    describe_sliding(pool->axes, op->window, x, pool->backprop ? op->inputs[1] : op->outputs[0]);
    for (int i = 0; i < SLIDING_AXES; i++)
        pool->windows[i] = list_windows(kernel, &pool->axes[i]);
    stream_of_input(kernel, &pool->x, 0, &order);
    if (pool->backprop)
        stream_of_input(kernel, &pool->y, 1, &order);
    stream_of_output(kernel, pool->backprop ? &pool->dx : &pool->y, 0, &order);
    plan_bands(pool, x->shape[0], x->shape[1]);
}

/* Lists the taps of the window at `place` that are inside, as rows after `first_plane`. */
static void describe_window(const pool_state *pool, const int64_t *place, int64_t first_plane,
                            int64_t *taps, window_run *run)
{
    const sliding_axis *axes = pool->axes;
    const window_taps *outer = &pool->windows[0][place[0]], *middle = &pool->windows[1][place[1]];
    const window_taps *inner = &pool->windows[2][place[2]];
    int64_t count = 0, counted = outer->counted * middle->counted * inner->counted;
    for (int64_t i = outer->inside.first; i < outer->inside.end; i++) {
        for (int64_t j = middle->inside.first; j < middle->inside.end; j++) {
            int64_t line = (input_position(&axes[0], place[0], i) - first_plane) * pool->in_plane +
                           input_position(&axes[1], place[1], j) * axes[2].inputs;
            for (int64_t k = inner->inside.first; k < inner->inside.end; k++)
                taps[count++] = line + input_position(&axes[2], place[2], k);
        }
    }
    run->taps = taps;
    run->tap_count = count;
    run->count = inner->repeats;
    run->scale = counted && !run->maximum ? 1 / (double)counted : 0;
}

/* The run's x and dx start at `first_plane`, and its y at the first of the windows. */
static void slide(const pool_task *task, window_run run, interval windows, int64_t first_plane)
{
    const pool_state *pool = task->pool;
    run.step = pool->axes[2].stride;
    run.maximum = pool->kernel.op->method == TN_METHOD_MAX;
    for (int64_t outer = windows.first; outer < windows.end; outer++) {
        for (int64_t middle = 0; middle < pool->axes[1].outputs; middle++) {
            for (int64_t inner = 0; inner < pool->axes[2].outputs; inner += run.count) {
                const int64_t place[] = {outer, middle, inner};
                describe_window(pool, place, first_plane, (int64_t *)(task->memory + pool->taps),
                                &run);
                (pool->backprop ? pool->typed->pool_backprop : pool->typed->pool)(&run);
                run.y = tile_at(run.y, pool->type, run.count, 0);
            }
        }
    }
}

static interval planes_under(const sliding_axis *axis, interval windows)
{
    return (interval){
        clamp(input_position(axis, windows.first, 0), 0, axis->inputs),
        clamp(input_position(axis, windows.end - 1, axis->taps - 1) + 1, 0, axis->inputs)};
}

static region x_region(const pool_state *pool, int64_t image, interval planes, region band)
{
    return (region){(image * pool->axes[0].inputs + planes.first) * pool->in_plane,
                    (planes.end - planes.first) * pool->in_plane, band.column, band.width};
}

static region y_region(const pool_state *pool, int64_t image, interval windows, region band)
{
    return (region){(image * pool->axes[0].outputs + windows.first) * pool->out_plane,
                    (windows.end - windows.first) * pool->out_plane, band.column, band.width};
}

static void pool_band(pool_task *task, int64_t image, region band)
{
    const pool_state *pool = task->pool;
    interval windows = {band.row, band.row + band.rows};
    interval planes = planes_under(&pool->axes[0], windows);
    window_run run = {.x = {task->memory + pool->x_buffer, band.width}, .width = band.width};
    if (planes.end > planes.first)
        run.x = cursor_read(&task->x, x_region(pool, image, planes, band), run.x);
    region area = y_region(pool, image, windows, band);
    run.y = cursor_target(&task->y, area, (tile){task->memory + pool->y_buffer, band.width});
    slide(task, run, windows, planes.first);
    cursor_write(&task->y, area, run.y);
}

static void backprop_band(pool_task *task, int64_t image, region band)
{
    const pool_state *pool = task->pool;
    const sliding_axis *axis = &pool->axes[0];
    const interval own = {band.row, band.row + band.rows};
    const int64_t reach = (axis->taps - 1) * axis->dilation;
    interval windows = steps_inside(reach - axis->pad_before - own.first, axis->stride,
                                    axis->outputs, band.rows + reach);
    interval planes = own;
    window_run run = {
        .dx = {task->memory + pool->dx_buffer, round_up(band.width, pool->typed->lanes)},
        .width = band.width};
    if (windows.end > windows.first) {
        interval touched = planes_under(axis, windows);
        planes = (interval){smaller(own.first, touched.first), larger(own.end, touched.end)};
        run.y = cursor_read(&task->y, y_region(pool, image, windows, band),
                            (tile){task->memory + pool->y_buffer, band.width});
        if (pool->kernel.op->method == TN_METHOD_MAX)
            run.x = cursor_read(&task->x, x_region(pool, image, planes, band),
                                (tile){task->memory + pool->x_buffer, band.width});
    }
    tile_clear(run.dx, pool->type, (planes.end - planes.first) * pool->in_plane, run.dx.pitch);
    slide(task, run, windows, planes.first);
    cursor_write(&task->dx, x_region(pool, image, own, band),
                 tile_at(run.dx, pool->type, (own.first - planes.first) * pool->in_plane, 0));
}

static void bands_task(cpu_job *job, char *memory, int64_t number)
{
    const pool_state *pool = job->state;
    pool_task task;
    task.pool = pool;
    task.memory = memory;
    cursor_open(&task.x, &pool->x, job, memory);
    cursor_open(&task.y, &pool->y, job, memory);
    cursor_open(&task.dx, &pool->dx, job, memory);
    int64_t in_image = grid_count(&pool->bands);
    int64_t end = smaller((number + 1) * pool->pieces_in_task, pool->pieces);
    for (int64_t piece = number * pool->pieces_in_task; piece < end; piece++)
        (pool->backprop ? backprop_band : pool_band)(&task, piece / in_image,
                                                     grid_region(&pool->bands, piece % in_image));
}

static void run_pool(cpu_job *job)
{
    const pool_state *pool = job->state;
    run_tasks(job, divide_up(pool->pieces, pool->pieces_in_task), bands_task);
}

const cpu_recipe pool_recipe = {sizeof(pool_state), prepare_pool, run_pool};
