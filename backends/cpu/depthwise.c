/* The convolution in which every channel has one filter of its own: a pool with weights. */
#include "bands.h"
#include "finish.h"

typedef struct depthwise_state {
    banded_op banded;
    cpu_finish finish;
    cpu_matrix weights; /* taps by channels */
    int64_t taps, channels;
    size_t weight_copy; /* shared; contiguous along the channels */
} depthwise_state;

static void prepare_depthwise(void *state)
{
    depthwise_state *conv = state;
    banded_op *banded = &conv->banded;
    cpu_kernel *kernel = &banded->kernel;
    const tn_op *op = kernel->op;
    const tn_operand *x = op->inputs[0];
    const cpu_walk by_positions = walk_channels_last(x->rank), by_taps = walk_weights(x->rank);
    kernel->name = "depthwise";
    stream_of_input(kernel, &banded->x, 0, &by_positions);
    stream_of_output(kernel, &banded->y, 0, &by_positions);
    plan_bands(banded, x, op->outputs[0], false);
    conv->finish = plan_finish(op, &by_positions);
    conv->weights = matrix_of(op->inputs[1], &by_taps);
    conv->taps = view_size(&conv->weights.rows);
    conv->channels = x->shape[1];
    conv->weight_copy = reserve_shared(kernel, conv->taps * conv->channels * value_size(x->type));
}

static tile weight_copy(const cpu_job *job)
{
    const depthwise_state *conv = job->state;
    return (tile){job->shared + conv->weight_copy, conv->channels};
}

static void convolve_band(band_task *task, int64_t image, region band)
{
    const depthwise_state *conv = task->job->state;
    const banded_op *op = task->op;
    window_run run = {.weights = tile_at(weight_copy(task->job), op->type, 0, band.column)};
    if (conv->finish.applies)
        run.y = finish_at(&conv->finish, task->job,
                          (image * op->axes[0].outputs + band.row) * op->out_plane, band.column);
    slide_forward(task, op->typed->convolve, run, image, band);
}

static void depthwise_task(cpu_job *job, char *memory, int64_t number)
{
    run_band_task(job, memory, number, convolve_band);
}

static void run_depthwise(cpu_job *job)
{
    const depthwise_state *conv = job->state;
    matrix_read(conv->banded.kernel.routines, &conv->weights, input_address(job, 1),
                (region){0, conv->taps, 0, conv->channels}, weight_copy(job));
    run_tasks(job, band_task_count(&conv->banded), depthwise_task);
}

const cpu_recipe depthwise_recipe = {sizeof(depthwise_state), prepare_depthwise, run_depthwise};
