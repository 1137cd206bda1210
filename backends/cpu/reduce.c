/* reduce: sums, products, extremes and their positions. */
#include "reduction.h"

typedef struct reduce_state {
    cpu_kernel kernel;
    reduction plan;
    cpu_stream x, y;
    size_t buffer, results, positions; /* of a worker */
    size_t partials;                   /* shared: for each bundle, a row for each slice */
} reduce_state;

static bool finds_positions(const tn_op *op)
{
    return op->method == TN_METHOD_ARGMIN || op->method == TN_METHOD_ARGMAX;
}

static void prepare_reduce(void *state)
{
    reduce_state *reduce = state;
    cpu_kernel *kernel = &reduce->kernel;
    reduction *plan = &reduce->plan;
    plan_reduction(plan, kernel->op, !finds_positions(kernel->op));
    kernel->name = plan->along ? "reduce rows" : "reduce columns";
    stream_of_input(kernel, &reduce->x, 0, &plan->walk);
    stream_of_output(kernel, &reduce->y, 0, &plan->result_walk);
    int64_t size = value_size(kernel->op->inputs[0]->type);
    reduce->buffer = reserve_per_worker(kernel, plan->tile_length * plan->bundle_size * size);
    reduce->results = reserve_per_worker(kernel, plan->bundle_size * size);
    reduce->positions = reserve_per_worker(kernel, plan->bundle_size * (int64_t)sizeof(int64_t));
    if (plan->slices > 1)
        reduce->partials =
            reserve_shared(kernel, plan->bundle_count * plan->slices * plan->bundle_size * size);
}

static tile partials_of(const cpu_job *job, int64_t bundle, int64_t slice)
{
    const reduce_state *reduce = job->state;
    tile all = {job->shared + reduce->partials, reduce->plan.bundle_size};
    return tile_at(all, reduce->kernel.op->inputs[0]->type, bundle * reduce->plan.slices + slice,
                   0);
}

static void fold_slice(const reduce_state *reduce, cpu_cursor *x, char *memory, region bundle,
                       int64_t slice, void *results)
{
    const reduction *plan = &reduce->plan;
    const tn_op *op = reduce->kernel.op;
    const typed_routines *typed = reduce->kernel.routines->typed[op->inputs[0]->type];
    int64_t start = slice * plan->slice_length, end = reduction_slice_end(plan, slice);
    for (int64_t position = start; position < end; position += plan->tile_length) {
        region area = reduction_tile(plan, bundle, position, end);
        sets in = reduction_read(plan, x, area, memory + reduce->buffer);
        if (finds_positions(op))
            typed->find_extremes(op->method == TN_METHOD_ARGMAX, &in, position, results,
                                 (int64_t *)(memory + reduce->positions));
        else
            typed->fold(op->method, &in, results, position > start);
    }
}

/* Gives the positions in the type of the output. */
static void *narrow_positions(const reduce_state *reduce, char *memory, int64_t count)
{
    int64_t *wide = (int64_t *)(memory + reduce->positions);
    if (reduce->kernel.op->outputs[0]->type == TN_I64)
        return wide;
    int32_t *narrow = (int32_t *)(memory + reduce->results);
    for (int64_t i = 0; i < count; i++)
        narrow[i] = (int32_t)wide[i];
    return narrow;
}

static void reduce_task(cpu_job *job, char *memory, int64_t number)
{
    const reduce_state *reduce = job->state;
    const reduction *plan = &reduce->plan;
    reduction_task task = reduction_task_of(plan, number);
    cpu_cursor x, y;
    cursor_open(&x, &reduce->x, job, memory);
    if (plan->slices == 1)
        cursor_open(&y, &reduce->y, job, memory);
    for (int64_t i = task.first_bundle; i < task.end_bundle; i++) {
        region bundle = reduction_bundle(plan, i);
        if (plan->slices > 1) {
            fold_slice(reduce, &x, memory, bundle, task.slice,
                       partials_of(job, i, task.slice).data);
            continue;
        }
        void *results = memory + reduce->results;
        fold_slice(reduce, &x, memory, bundle, 0, results);
        if (finds_positions(reduce->kernel.op))
            results = narrow_positions(reduce, memory, bundle.width);
        cursor_write(&y, bundle, (tile){results, bundle.width});
    }
}

static void merge_task(cpu_job *job, char *memory, int64_t number)
{
    const reduce_state *reduce = job->state;
    const tn_op *op = reduce->kernel.op;
    region bundle = reduction_bundle(&reduce->plan, number);
    sets partials = {partials_of(job, number, 0), reduce->plan.slices, bundle.width, false};
    tile results = {memory + reduce->results, bundle.width};
    reduce->kernel.routines->typed[op->inputs[0]->type]->fold(op->method, &partials, results.data,
                                                              false);
    cpu_cursor y;
    cursor_open(&y, &reduce->y, job, memory);
    cursor_write(&y, bundle, results);
}

static void run_reduce(cpu_job *job)
{
    const reduce_state *reduce = job->state;
    run_tasks(job, reduction_task_count(&reduce->plan), reduce_task);
    if (reduce->plan.slices > 1)
        run_tasks(job, reduce->plan.bundle_count, merge_task);
}

const cpu_recipe reduce_recipe = {sizeof(reduce_state), prepare_reduce, run_reduce};
