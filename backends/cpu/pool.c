/* Pooling and its gradient. The gradient's bands divide dx, and each goes through every window that
 * touches it, so that no two tasks add to one element. */
#include "bands.h"

typedef struct pool_state {
    banded_op banded;
    bool disjoint, covers; /* no element is in two windows; every element is in one */
} pool_state;

static void prepare_pool(void *state)
{
    pool_state *pool = state;
    banded_op *banded = &pool->banded;
    cpu_kernel *kernel = &banded->kernel;
    const tn_op *op = kernel->op;
    const bool backprop = op->kind == TN_OP_POOL_BACKPROP;
    const tn_operand *x = backprop ? op->outputs[0] : op->inputs[0];
    const cpu_walk order = walk_channels_last(x->rank);
    kernel->name = "pool bands";
    stream_of_input(kernel, &banded->x, 0, &order);
    if (backprop)
        stream_of_input(kernel, &banded->y, 1, &order);
    stream_of_output(kernel, backprop ? &banded->dx : &banded->y, 0, &order);
    plan_bands(banded, x, backprop ? op->inputs[1] : op->outputs[0], backprop);
    pool->disjoint = pool->covers = true;
    for (const sliding_axis *axis = banded->axes; axis < banded->axes + SLIDING_AXES; axis++) {
        pool->disjoint &= window_span(axis) <= axis->stride;
        pool->covers &=
            axis->taps == axis->stride && input_position(axis, axis->outputs, 0) >= axis->inputs;
    }
}

static void pool_band(band_task *task, int64_t image, region band)
{
    slide_forward(task, task->op->typed->pool, (window_run){0}, image, band);
}

static void backprop_band(band_task *task, int64_t image, region band)
{
    const pool_state *pool = task->job->state;
    const banded_op *op = task->op;
    const sliding_axis *axis = &op->axes[0];
    const interval own = {band.row, band.row + band.rows};
    const int64_t reach = window_span(axis) - 1;
    interval windows = steps_inside(reach - axis->pad_before - own.first, axis->stride,
                                    axis->outputs, band.rows + reach);
    interval planes = own;
    window_run run = {.dx = {task->memory + op->dx_buffer,
                             pool->disjoint ? band.width : round_up(band.width, GROUP)},
                      .width = band.width,
                      .disjoint = pool->disjoint};
    if (windows.end > windows.first) {
        interval touched = planes_under(axis, windows);
        planes = (interval){smaller(own.first, touched.first), larger(own.end, touched.end)};
        run.y.result = cursor_read(&task->y, y_region(op, image, windows, band),
                                   (tile){task->memory + op->y_buffer, band.width});
        if (op->kernel.op->method == TN_METHOD_MAX)
            run.x = cursor_read(&task->x, x_region(op, image, planes, band),
                                (tile){task->memory + op->x_buffer, band.width});
    }
    if (!pool->disjoint || !pool->covers)
        tile_clear(run.dx, op->type, (planes.end - planes.first) * op->in_plane, run.dx.pitch);
    slide(task, op->typed->pool_backprop, run, windows, planes.first);
    cursor_write(&task->dx, x_region(op, image, own, band),
                 tile_at(run.dx, op->type, (own.first - planes.first) * op->in_plane, 0));
}

static void pool_task(cpu_job *job, char *memory, int64_t number)
{
    bool backprop = job->launch->op->kind == TN_OP_POOL_BACKPROP;
    run_band_task(job, memory, number, backprop ? backprop_band : pool_band);
}

static void run_pool(cpu_job *job)
{
    run_tasks(job, band_task_count(job->state), pool_task);
}

const cpu_recipe pool_recipe = {sizeof(pool_state), prepare_pool, run_pool};
