/* Attention, which never stores more than a tile of the scores.
 *
 * A task takes a few strips of queries past the keys, and keeps for each its totals: the weighted
 * values, and the sum of the weights, relative to the largest score so far. Where strips are few,
 * slices of the keys get totals of their own, which are merged in order. */
#include "attention.h"

#include <math.h>

enum {
    QUERIES_IN_TASK = 256, /* at most; they share the copying of the keys */
    MOST_STRIPS = 64,
    TASKS_FOR_THREAD = 8,
};

typedef struct forward_state {
    attention_state attention;
    cpu_grid tasks; /* groups by strips */
    cpu_stream outputs[ATTENTION_OUTPUTS];
    size_t transposed; /* of a worker */
    size_t totals;     /* of a worker, or shared if there are slices */
} forward_state;

static int64_t total_rows(const attention_state *attention)
{
    return attention->v.width + TOTAL_MAXIMUM + 1;
}

static void prepare_attention(void *state)
{
    forward_state *forward = state;
    attention_state *attention = &forward->attention;
    cpu_kernel *kernel = &attention->kernel;
    const int64_t strip = kernel->routines->typed[kernel->op->inputs[0]->type]->panel_width;
    const cpu_walk in_one_row = walk_in_order(3, 0);
    plan_attention(attention, strip, strip, 2);
    for (uint32_t i = 0; i < ATTENTION_OUTPUTS; i++)
        stream_of_output(kernel, &forward->outputs[i], i, i ? &in_one_row : &by_queries);
    attention->slices = larger(
        1, smaller(ENOUGH_TASKS / (attention->groups * divide_up(attention->queries, WIDEST_STRIP)),
                   attention->keys / (BLOCKS_IN_SLICE * KEY_BLOCK)));
    const int64_t strips = divide_up(attention->queries, strip);
    const int64_t all = attention->slices * attention->groups * strips;
    const int64_t most = clamp(all / (TASKS_FOR_THREAD * kernel_threads(kernel)), 1,
                               smaller(MOST_STRIPS, QUERIES_IN_TASK / strip));
    const int64_t together = even_share(strips, most, 1);
    const int64_t row_bytes = strip * value_size(attention->type);
    forward->tasks = (cpu_grid){attention->groups, strips, 1, together};
    forward->transposed = reserve_per_worker(kernel, together * attention->k.width * row_bytes);
    forward->totals =
        attention->slices > 1
            ? reserve_shared(kernel, all * total_rows(attention) * row_bytes)
            : reserve_per_worker(kernel, together * total_rows(attention) * row_bytes);
}

/* Of strip `i` of a task's. */
static tile totals_of(const cpu_job *job, char *memory, region task, int64_t slice, int64_t i)
{
    const forward_state *forward = job->state;
    const attention_state *attention = &forward->attention;
    if (attention->slices > 1) {
        memory = job->shared;
        i += (slice * attention->groups + task.row) * forward->tasks.columns + task.column;
    }
    return tile_at((tile){memory + forward->totals, attention->pitch}, attention->type,
                   i * total_rows(attention), 0);
}

static void *statistic_in(const attention_state *attention, tile totals, int which)
{
    return tile_at(totals, attention->type, attention->v.width + which, 0).data;
}

static void merge_totals(const attention_state *attention, tile totals, tile more, int64_t count)
{
    const tn_type type = attention->type;
    void *maxima = statistic_in(attention, totals, TOTAL_MAXIMUM);
    double scales[2][WIDEST_STRIP];
    for (int64_t i = 0; i < count; i++) {
        const double own[] = {real_at(maxima, type, i),
                              real_at(statistic_in(attention, more, TOTAL_MAXIMUM), type, i)};
        const double maximum = fmax(own[0], own[1]);
        for (int side = 0; side < 2; side++)
            set_real(scales[side], type, i, own[side] == maximum ? 1 : exp(own[side] - maximum));
        set_real(maxima, type, i, maximum);
    }
    attention->typed->apply_affine(
        &(sets){totals, attention->v.width + TOTAL_SUM + 1, count, false},
        &(affine_terms){.scale = scales[0], .other_scale = scales[1], .other = more}, totals);
}

/* The slices that get any keys: the first few, where most of a cache is still empty. */
static int64_t slices_in_use(const cpu_job *job)
{
    const attention_state *attention = job->state;
    const int64_t samples = attention->kernel.op->inputs[ATTENTION_K]->shape[0];
    int64_t longest = 1;
    for (int64_t sample = 0; attention->slices > 1 && sample < samples; sample++)
        longest = larger(longest, length_of(job, sample));
    return smaller(attention->slices, divide_up(longest, KEY_BLOCK));
}

static void write_strip(const cpu_job *job, char *memory, region task, int64_t number)
{
    const forward_state *forward = job->state;
    const attention_state *attention = &forward->attention;
    const tn_op *op = attention->kernel.op;
    const int64_t first = (task.column + number) * attention->strip;
    const int64_t count = smaller(attention->strip, attention->queries - first);
    const tile totals = totals_of(job, memory, task, 0, number);
    for (int64_t slice = 1, slices = slices_in_use(job); slice < slices; slice++)
        merge_totals(attention, totals, totals_of(job, memory, task, slice, number), count);
    double shares[WIDEST_STRIP];
    const double if_empty = op->attention->flags & TN_ATTENTION_NAN_IF_EMPTY ? NAN : 0;
    for (int64_t i = 0; i < count; i++) {
        const double sum = real_at(statistic_in(attention, totals, TOTAL_SUM), attention->type, i);
        set_real(shares, attention->type, i, sum == 0 ? if_empty : 1 / sum);
    }
    attention->typed->apply_affine(&(sets){totals, attention->v.width, count, false},
                                   &(affine_terms){.scale = shares}, totals);
    void *const results[] = {totals.data, statistic_in(attention, totals, TOTAL_MAXIMUM),
                             statistic_in(attention, totals, TOTAL_SUM)};
    for (uint32_t i = 0; i < ATTENTION_OUTPUTS; i++) {
        if (!op->outputs[i])
            continue;
        cpu_cursor output;
        cursor_open(&output, &forward->outputs[i], job, memory);
        cursor_write(
            &output,
            (region){0, i ? 1 : attention->v.width, task.row * attention->queries + first, count},
            (tile){results[i], totals.pitch});
    }
}

static void clear_totals(const attention_state *attention, tile totals)
{
    tile_clear(totals, attention->type, total_rows(attention), totals.pitch);
    for (int64_t i = 0; i < totals.pitch; i++)
        set_real(statistic_in(attention, totals, TOTAL_MAXIMUM), attention->type, i, -INFINITY);
}

static void strips_task(cpu_job *job, char *memory, int64_t number)
{
    const forward_state *forward = job->state;
    const attention_state *attention = &forward->attention;
    const int64_t slices = slices_in_use(job), slice = number % slices;
    const region task = grid_region(&forward->tasks, number / slices);
    query_strip strips[MOST_STRIPS];
    key_range wanted = {attention->keys, 0};
    for (int64_t i = 0; i < task.width; i++) {
        strips[i] = open_strip(job, task.row, (task.column + i) * attention->strip,
                               element_at(memory + forward->transposed, attention->type,
                                          i * attention->k.width * attention->pitch));
        wanted = (key_range){smaller(wanted.first, strips[i].some.first),
                             larger(wanted.end, strips[i].some.end)};
        clear_totals(attention, totals_of(job, memory, task, slice, i));
    }
    for (int64_t block = first_block(attention, wanted, slice); block * KEY_BLOCK < wanted.end;
         block += attention->slices) {
        if (!attention->has_few_queries)
            read_keys(job, memory, task.row, within_block(wanted, block));
        for (int64_t i = 0; i < task.width; i++) {
            const key_range keys = within_block(strips[i].some, block);
            if (keys.first >= keys.end)
                continue;
            const tile totals = totals_of(job, memory, task, slice, i);
            const score_tile weights = compute_scores(job, memory, &strips[i], keys);
            attention->typed->weigh_scores(&weights, totals, attention->v.width);
            if (attention->has_few_queries)
                attention->typed->add_values_of_few(
                    &weights, find_keys(job, memory, &attention->v, task.row, keys), totals,
                    attention->v.width);
            else
                multiply_keys(attention, memory, &attention->v, keys, true, weights.scores, totals,
                              weights.queries);
        }
    }
    for (int64_t i = 0; slices == 1 && i < task.width; i++)
        write_strip(job, memory, task, i);
}

static void merge_task(cpu_job *job, char *memory, int64_t number)
{
    const forward_state *forward = job->state;
    const region task = grid_region(&forward->tasks, number);
    for (int64_t i = 0; i < task.width; i++)
        write_strip(job, memory, task, i);
}

static void run_attention(cpu_job *job)
{
    const forward_state *forward = job->state;
    const int64_t slices = slices_in_use(job);
    run_tasks(job, slices * grid_count(&forward->tasks), strips_task);
    if (slices > 1)
        run_tasks(job, grid_count(&forward->tasks), merge_task);
}

const cpu_recipe attention_recipe = {sizeof(forward_state), prepare_attention, run_attention};
