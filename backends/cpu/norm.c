/* norm and its gradient. Both make one pass that sums two moments of each set about a center, and
 * one that applies an affine map made from them. Where a set is a single slice, one task makes both
 * passes while the data is in cache. */
#include "reduction.h"

#include <math.h>
#include <string.h>

/* Each is an array with a value for each set of a bundle. Merging the slices of the first pass
 * turns the moments into the statistics that the op gives, and fills in the rest. */
typedef enum term { CENTER, FIRST, SECOND, SCALE, DY_SCALE, SHIFT, TERM_COUNT } term;

typedef struct norm_state {
    cpu_kernel kernel;
    reduction plan;
    const typed_routines *typed;
    tn_type type;
    bool backprop;
    cpu_stream x, dy, mean, variance, result, statistics[2];
    size_t x_buffer, dy_buffer, result_buffer, own_terms; /* of a worker */
    size_t slice_terms;                                   /* shared */
} norm_state;

typedef struct norm_task {
    const norm_state *norm;
    const cpu_job *job;
    char *memory;
    cpu_cursor x, dy, result;
} norm_task;

static void prepare_norm(void *state)
{
    norm_state *norm = state;
    cpu_kernel *kernel = &norm->kernel;
    reduction *plan = &norm->plan;
    plan_reduction(plan, kernel->op, true);
    kernel->name = plan->along ? "norm rows" : "norm columns";
    norm->type = kernel->op->inputs[0]->type;
    norm->typed = kernel->routines->typed[norm->type];
    norm->backprop = kernel->op->kind == TN_OP_NORM_BACKPROP;
    stream_of_input(kernel, &norm->x, 0, &plan->walk);
    if (norm->backprop) {
        stream_of_input(kernel, &norm->dy, 1, &plan->walk);
        stream_of_input(kernel, &norm->mean, 2, &plan->result_walk);
        stream_of_input(kernel, &norm->variance, 3, &plan->result_walk);
    }
    kernel->cycles *= 2;
    stream_of_output(kernel, &norm->result, 0, &plan->walk);
    stream_of_output(kernel, &norm->statistics[0], 1, &plan->result_walk);
    stream_of_output(kernel, &norm->statistics[1], 2, &plan->result_walk);
    int64_t bundle_bytes = plan->bundle_size * value_size(norm->type);
    norm->x_buffer = reserve_per_worker(kernel, plan->tile_length * bundle_bytes);
    norm->dy_buffer = reserve_per_worker(kernel, plan->tile_length * bundle_bytes);
    norm->result_buffer = reserve_per_worker(kernel, plan->tile_length * bundle_bytes);
    norm->own_terms = reserve_per_worker(kernel, TERM_COUNT * bundle_bytes);
    if (plan->slices > 1)
        norm->slice_terms =
            reserve_shared(kernel, plan->bundle_count * plan->slices * TERM_COUNT * bundle_bytes);
}

static void *term_of(const norm_state *norm, tile terms, term which, int64_t slice)
{
    return tile_at(terms, norm->type, slice * TERM_COUNT + which, 0).data;
}

static tile shared_terms(const cpu_job *job, int64_t bundle, int64_t slice)
{
    const norm_state *norm = job->state;
    tile all = {job->shared + norm->slice_terms, norm->plan.bundle_size};
    return tile_at(all, norm->type, (bundle * norm->plan.slices + slice) * TERM_COUNT, 0);
}

static void open_task(norm_task *task, const cpu_job *job, char *memory)
{
    const norm_state *norm = job->state;
    task->norm = norm;
    task->job = job;
    task->memory = memory;
    cursor_open(&task->x, &norm->x, job, memory);
    cursor_open(&task->dy, &norm->dy, job, memory);
    cursor_open(&task->result, &norm->result, job, memory);
}

static void read_statistic(const norm_task *task, const cpu_stream *statistic, region bundle,
                           void *target)
{
    cpu_cursor cursor;
    cursor_open(&cursor, statistic, task->job, task->memory);
    tile values = cursor_read(&cursor, bundle, (tile){target, bundle.width});
    memmove(target, values.data, bundle.width * value_size(task->norm->type));
}

/* The forward pass takes the mean of a slice's first tile: near enough to the true mean that the
 * variance loses nothing to cancellation. */
static void choose_centers(const norm_task *task, const sets *first_tile, region bundle,
                           void *centers)
{
    const norm_state *norm = task->norm;
    if (norm->kernel.op->method == TN_METHOD_RMS) {
        memset(centers, 0, bundle.width * value_size(norm->type));
    } else if (norm->backprop) {
        read_statistic(task, &norm->mean, bundle, centers);
    } else {
        norm->typed->fold(TN_METHOD_SUM, first_tile, centers, false);
        double share = 1 / (double)(first_tile->along ? first_tile->width : first_tile->rows);
        for (int64_t set = 0; set < bundle.width; set++)
            set_real(centers, norm->type, set, real_at(centers, norm->type, set) * share);
    }
}

typedef struct input_tiles {
    sets x;
    tile dy;
} input_tiles;

static input_tiles read_inputs(norm_task *task, region area)
{
    const norm_state *norm = task->norm;
    input_tiles in = {
        .x = reduction_read(&norm->plan, &task->x, area, task->memory + norm->x_buffer)};
    if (norm->backprop)
        in.dy = reduction_read(&norm->plan, &task->dy, area, task->memory + norm->dy_buffer).values;
    return in;
}

/* Gives the last tiles that it read. */
static input_tiles sum_moments(norm_task *task, region bundle, int64_t slice, tile terms)
{
    const norm_state *norm = task->norm;
    const reduction *plan = &norm->plan;
    int64_t start = slice * plan->slice_length, end = reduction_slice_end(plan, slice);
    input_tiles in = {0};
    tile_clear(tile_at(terms, norm->type, FIRST, 0), norm->type, 2, bundle.width);
    for (int64_t position = start; position < end; position += plan->tile_length) {
        in = read_inputs(task, reduction_tile(plan, bundle, position, end));
        if (position == start)
            choose_centers(task, &in.x, bundle, term_of(norm, terms, CENTER, 0));
        norm->typed->add_moments(&in.x, in.dy, term_of(norm, terms, CENTER, 0),
                                 term_of(norm, terms, FIRST, 0), term_of(norm, terms, SECOND, 0));
    }
    return in;
}

static double get_term(const norm_state *norm, tile terms, term which, int64_t slice, int64_t set)
{
    return real_at(term_of(norm, terms, which, slice), norm->type, set);
}

static void put_term(const norm_state *norm, tile terms, term which, int64_t set, double value)
{
    set_real(term_of(norm, terms, which, 0), norm->type, set, value);
}

static void merge_forward(const norm_state *norm, tile terms, int64_t set)
{
    const reduction *plan = &norm->plan;
    double center = get_term(norm, terms, CENTER, 0, set), first = 0, second = 0;
    for (int64_t slice = 0; slice < plan->slices; slice++) {
        double count = (double)(reduction_slice_end(plan, slice) - slice * plan->slice_length);
        double shift = get_term(norm, terms, CENTER, slice, set) - center;
        double sum = get_term(norm, terms, FIRST, slice, set);
        first += sum + count * shift;
        second += get_term(norm, terms, SECOND, slice, set) + shift * (2 * sum + count * shift);
    }
    double drift = norm->kernel.op->method == TN_METHOD_RMS ? 0 : first / (double)plan->length;
    double variance = second / (double)plan->length - drift * drift;
    variance = variance < 0 ? 0 : variance;
    put_term(norm, terms, CENTER, set, center + drift);
    put_term(norm, terms, FIRST, set, center + drift);
    put_term(norm, terms, SECOND, set, variance);
    put_term(norm, terms, SCALE, set, 1 / sqrt(variance + norm->kernel.op->epsilon));
}

/* dx = (dy - mean(dy) - y * mean(dy * y)) / deviation. SCALE holds the variance on entry. */
static void merge_backward(const norm_state *norm, tile terms, int64_t set)
{
    double sum = 0, product_sum = 0, share = 1 / (double)norm->plan.length;
    double inverse = 1 / sqrt(get_term(norm, terms, SCALE, 0, set) + norm->kernel.op->epsilon);
    for (int64_t slice = 0; slice < norm->plan.slices; slice++) {
        sum += get_term(norm, terms, FIRST, slice, set);
        product_sum += get_term(norm, terms, SECOND, slice, set) * inverse;
    }
    put_term(norm, terms, FIRST, set, sum);
    put_term(norm, terms, SECOND, set, product_sum);
    put_term(norm, terms, SCALE, set, -inverse * inverse * product_sum * share);
    put_term(norm, terms, DY_SCALE, set, inverse);
    put_term(norm, terms, SHIFT, set,
             norm->kernel.op->method == TN_METHOD_RMS ? 0 : -inverse * sum * share);
}

static void merge_slices(const norm_task *task, region bundle, tile terms)
{
    const norm_state *norm = task->norm;
    if (norm->backprop)
        read_statistic(task, &norm->variance, bundle, term_of(norm, terms, SCALE, 0));
    for (int64_t set = 0; set < bundle.width; set++)
        (norm->backprop ? merge_backward : merge_forward)(norm, terms, set);
    for (int i = 0; i < 2; i++) {
        if (!norm->kernel.op->outputs[1 + i])
            continue;
        cpu_cursor statistic;
        cursor_open(&statistic, &norm->statistics[i], task->job, task->memory);
        cursor_write(&statistic, bundle, tile_at(terms, norm->type, FIRST + i, 0));
    }
}

/* `only` is the inputs if they are one tile that has been read already, else NULL. */
static void apply_terms(norm_task *task, region bundle, int64_t slice, tile terms,
                        const input_tiles *only)
{
    const norm_state *norm = task->norm;
    const reduction *plan = &norm->plan;
    int64_t end = reduction_slice_end(plan, slice);
    for (int64_t at = slice * plan->slice_length; at < end; at += plan->tile_length) {
        region area = reduction_tile(plan, bundle, at, end);
        input_tiles in = only ? *only : read_inputs(task, area);
        affine_terms affine = {term_of(norm, terms, CENTER, 0), term_of(norm, terms, SCALE, 0),
                               term_of(norm, terms, DY_SCALE, 0), term_of(norm, terms, SHIFT, 0),
                               in.dy};
        tile target = cursor_target(&task->result, area,
                                    (tile){task->memory + norm->result_buffer, area.width});
        norm->typed->apply_affine(&in.x, &affine, target);
        cursor_write(&task->result, area, target);
    }
}

static void whole_sets_task(cpu_job *job, char *memory, int64_t number)
{
    const norm_state *norm = job->state;
    const reduction *plan = &norm->plan;
    reduction_task part = reduction_task_of(plan, number);
    tile terms = {memory + norm->own_terms, plan->bundle_size};
    norm_task task;
    open_task(&task, job, memory);
    for (int64_t i = part.first_bundle; i < part.end_bundle; i++) {
        region bundle = reduction_bundle(plan, i);
        input_tiles last = sum_moments(&task, bundle, 0, terms);
        merge_slices(&task, bundle, terms);
        if (norm->kernel.op->outputs[0])
            apply_terms(&task, bundle, 0, terms, plan->length == plan->tile_length ? &last : NULL);
    }
}

static void moments_task(cpu_job *job, char *memory, int64_t number)
{
    const norm_state *norm = job->state;
    reduction_task part = reduction_task_of(&norm->plan, number);
    norm_task task;
    open_task(&task, job, memory);
    for (int64_t i = part.first_bundle; i < part.end_bundle; i++)
        sum_moments(&task, reduction_bundle(&norm->plan, i), part.slice,
                    shared_terms(job, i, part.slice));
}

static void merge_task(cpu_job *job, char *memory, int64_t bundle)
{
    const norm_state *norm = job->state;
    norm_task task;
    open_task(&task, job, memory);
    merge_slices(&task, reduction_bundle(&norm->plan, bundle), shared_terms(job, bundle, 0));
}

static void apply_task(cpu_job *job, char *memory, int64_t number)
{
    const norm_state *norm = job->state;
    reduction_task part = reduction_task_of(&norm->plan, number);
    norm_task task;
    open_task(&task, job, memory);
    for (int64_t i = part.first_bundle; i < part.end_bundle; i++)
        apply_terms(&task, reduction_bundle(&norm->plan, i), part.slice, shared_terms(job, i, 0),
                    NULL);
}

static void run_norm(cpu_job *job)
{
    const norm_state *norm = job->state;
    int64_t tasks = reduction_task_count(&norm->plan);
    if (norm->plan.slices == 1) {
        run_tasks(job, tasks, whole_sets_task);
        return;
    }
    run_tasks(job, tasks, moments_task);
    run_tasks(job, norm->plan.bundle_count, merge_task);
    if (norm->kernel.op->outputs[0])
        run_tasks(job, tasks, apply_task);
}

const cpu_recipe norm_recipe = {sizeof(norm_state), prepare_norm, run_norm};
