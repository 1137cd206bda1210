/* Cuts images into bands, and lists the taps of the windows in them. */
#include "bands.h"

#include "finish.h"

enum {
    CHANNEL_BLOCK = 256,
    BAND_ELEMENTS = 4096,
    TASK_ELEMENTS = 16384,
    MOST_TASKS_FOR_THREAD = 32
};

/* The taps of one window along one axis. */
typedef struct window_taps {
    interval inside;
    int64_t counted; /* by a mean */
    int64_t repeats; /* windows from this one on that have the same taps */
} window_taps;

static interval whole_windows(const sliding_axis *axis)
{
    return steps_inside(-axis->pad_before, axis->stride, axis->outputs,
                        larger(0, axis->inputs - window_span(axis) + 1));
}

static inline window_taps taps_of(const banded_op *op, int axis_index, int64_t window)
{
    const sliding_axis *axis = &op->axes[axis_index];
    const interval whole = op->whole[axis_index];
    if (window >= whole.first && window < whole.end)
        return (window_taps){{0, axis->taps}, axis->taps, whole.end - window};
    const int64_t origin = input_position(axis, window, 0);
    const interval inside = steps_inside(origin, axis->dilation, axis->taps, axis->inputs);
    interval counted = inside;
    if (op->kernel.op->method == TN_METHOD_MEAN_PADDED)
        counted = steps_inside(origin + axis->pad_before, axis->dilation, axis->taps,
                               axis->pad_before + axis->inputs + axis->pad_after);
    return (window_taps){inside, counted.end - counted.first, 1};
}

void plan_bands(banded_op *op, const tn_operand *x, const tn_operand *y, bool backprop)
{
    cpu_kernel *kernel = &op->kernel;
    const sliding_axis *axes = op->axes, *first = &axes[0];
    op->type = x->type;
    op->typed = kernel->routines->typed[x->type];
    describe_sliding(op->axes, kernel->op->window, x, y);
    for (int i = 0; i < SLIDING_AXES; i++)
        op->whole[i] = whole_windows(&axes[i]);
    const int64_t images = x->shape[0], channels = x->shape[1], span = window_span(first);
    const int64_t block = even_share(channels, CHANNEL_BLOCK, 4 * GROUP);
    const int64_t pitch = round_up(block, GROUP);
    op->in_plane = axes[1].inputs * axes[2].inputs;
    op->out_plane = axes[1].outputs * axes[2].outputs;
    /* A band is thicker than its overlap with the next, which is read twice. */
    int64_t windows = larger(BAND_ELEMENTS / (op->in_plane * first->stride * pitch),
                             larger(1, 2 * divide_up(span - first->stride, first->stride)));
    if (backprop)
        op->bands = (cpu_grid){first->inputs, channels, windows * first->stride, block};
    else
        op->bands = (cpu_grid){first->outputs, channels, windows, block};
    op->pieces = images * grid_count(&op->bands);
    int64_t in_rows = smaller(first->inputs, windows * first->stride + 2 * span) * op->in_plane;
    int64_t out_rows = smaller(first->outputs, windows + span) * op->out_plane;

    int64_t row_bytes = pitch * value_size(op->type), taps = 1;
    for (int i = 0; i < SLIDING_AXES; i++)
        taps *= smaller(axes[i].taps, axes[i].inputs);
    op->x_buffer = reserve_per_worker(kernel, in_rows * row_bytes);
    op->y_buffer = reserve_per_worker(kernel, out_rows * row_bytes);
    op->dx_buffer = reserve_per_worker(kernel, backprop ? in_rows * row_bytes : 0);
    op->taps = reserve_per_worker(kernel, taps * (int64_t)sizeof(int64_t));
    op->tap_numbers = reserve_per_worker(kernel, taps * (int64_t)sizeof(int64_t));
    kernel->cycles +=
        (double)(images * output_count(axes) * divide_up(channels, GROUP)) * (double)taps * 3;
    op->pieces_in_task = larger(divide_up(TASK_ELEMENTS, in_rows * pitch),
                                op->pieces / (MOST_TASKS_FOR_THREAD * kernel_threads(kernel)));
}

/* Lists the taps of the window at `place` that are inside, as rows after `first_plane`. */
static void describe_window(const band_task *task, const int64_t *place, const window_taps *along,
                            int64_t first_plane, window_run *run)
{
    const banded_op *op = task->op;
    const sliding_axis *axes = op->axes;
    const window_taps *outer = &along[0], *middle = &along[1], *inner = &along[2];
    int64_t *taps = (int64_t *)(task->memory + op->taps);
    int64_t *numbers = (int64_t *)(task->memory + op->tap_numbers);
    int64_t count = 0, counted = outer->counted * middle->counted * inner->counted;
    for (int64_t i = outer->inside.first; i < outer->inside.end; i++) {
        for (int64_t j = middle->inside.first; j < middle->inside.end; j++) {
            int64_t line = (input_position(&axes[0], place[0], i) - first_plane) * op->in_plane +
                           input_position(&axes[1], place[1], j) * axes[2].inputs;
            for (int64_t k = inner->inside.first; k < inner->inside.end; k++, count++) {
                taps[count] = line + input_position(&axes[2], place[2], k);
                numbers[count] = (i * axes[1].taps + j) * axes[2].taps + k;
            }
        }
    }
    run->taps = taps;
    run->tap_numbers = numbers;
    run->tap_count = count;
    run->count = inner->repeats;
    run->scale = counted && !run->maximum ? 1 / (double)counted : 0;
}

void slide(const band_task *task, window_fn *routine, window_run run, interval windows,
           int64_t first_plane)
{
    const banded_op *op = task->op;
    run.step = op->axes[2].stride;
    run.maximum = op->kernel.op->method == TN_METHOD_MAX;
    window_taps along[SLIDING_AXES];
    for (int64_t outer = windows.first; outer < windows.end; outer++) {
        along[0] = taps_of(op, 0, outer);
        for (int64_t middle = 0; middle < op->axes[1].outputs; middle++) {
            along[1] = taps_of(op, 1, middle);
            for (int64_t inner = 0; inner < op->axes[2].outputs; inner += run.count) {
                along[2] = taps_of(op, 2, inner);
                describe_window(task, (int64_t[]){outer, middle, inner}, along, first_plane, &run);
                routine(&run);
                move_target(&run.y, op->type, run.count, 0);
            }
        }
    }
}

interval planes_under(const sliding_axis *axis, interval windows)
{
    return (interval){
        clamp(input_position(axis, windows.first, 0), 0, axis->inputs),
        clamp(input_position(axis, windows.end - 1, axis->taps - 1) + 1, 0, axis->inputs)};
}

region x_region(const banded_op *op, int64_t image, interval planes, region band)
{
    return (region){(image * op->axes[0].inputs + planes.first) * op->in_plane,
                    (planes.end - planes.first) * op->in_plane, band.column, band.width};
}

region y_region(const banded_op *op, int64_t image, interval windows, region band)
{
    return (region){(image * op->axes[0].outputs + windows.first) * op->out_plane,
                    (windows.end - windows.first) * op->out_plane, band.column, band.width};
}

void slide_forward(band_task *task, window_fn *routine, window_run run, int64_t image, region band)
{
    const banded_op *op = task->op;
    const interval windows = {band.row, band.row + band.rows};
    const interval planes = planes_under(&op->axes[0], windows);
    const region area = y_region(op, image, windows, band);
    const bool streams = !run.y.result.data;
    run.width = band.width;
    run.x = (tile){task->memory + op->x_buffer, band.width};
    if (planes.end > planes.first)
        run.x = cursor_read(&task->x, x_region(op, image, planes, band), run.x);
    if (streams)
        run.y.result =
            cursor_target(&task->y, area, (tile){task->memory + op->y_buffer, band.width});
    slide(task, routine, run, windows, planes.first);
    if (streams)
        cursor_write(&task->y, area, run.y.result);
}

void run_band_task(const cpu_job *job, char *memory, int64_t number, band_fn *run)
{
    const banded_op *op = job->state;
    band_task task;
    task.op = op;
    task.job = job;
    task.memory = memory;
    cursor_open(&task.x, &op->x, job, memory);
    cursor_open(&task.y, &op->y, job, memory);
    cursor_open(&task.dx, &op->dx, job, memory);
    int64_t in_image = grid_count(&op->bands);
    int64_t end = smaller((number + 1) * op->pieces_in_task, op->pieces);
    for (int64_t piece = number * op->pieces_in_task; piece < end; piece++)
        run(&task, piece / in_image, grid_region(&op->bands, piece % in_image));
}
