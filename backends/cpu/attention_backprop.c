/* The gradients of attention, from scores that are computed again, a tile at a time.
 *
 * Each tile adds to the gradients of its queries and of its keys, so a task must own both. Where
 * groups are few, their strips and blocks are each dealt out to slices. In round r, slice s of the
 * strips then meets slice s + r of the blocks: no two tasks share a sum, whose order is fixed. */
#include "attention.h"
#include "panels.h"

/* q or dy with a row for each query. */
typedef struct query_rows {
    cpu_matrix matrix;
    size_t copy; /* of a worker */
} query_rows;

typedef struct backprop_state {
    attention_state attention;
    int64_t strips, round;
    cpu_matrix dy, statistics[TOTAL_COUNT]; /* with a column for each query */
    query_rows q_rows, dy_rows;
    const int64_t *score_offsets;
    cpu_stream outputs[ATTENTION_OUTPUTS];
    size_t q_columns, dy_columns, statistic_columns, score_gradients; /* of a worker */
    /* One group's sums of dq, dk and dv start these many elements into its memory. */
    int64_t starts[ATTENTION_OUTPUTS + 1];
    bool shares_sums; /* else each worker has them for its current group */
    size_t sums;
} backprop_state;

static const uint32_t statistic_inputs[TOTAL_COUNT] = {[TOTAL_SUM] = ATTENTION_GIVEN_SUM,
                                                       [TOTAL_MAXIMUM] = ATTENTION_GIVEN_MAXIMUM,
                                                       [TOTAL_DOT] = ATTENTION_DOT};

static query_rows plan_rows(attention_state *attention, uint32_t input, const key_source *partner)
{
    return (query_rows){matrix_of(attention->kernel.op->inputs[input], &by_tokens),
                        reserve_per_worker(&attention->kernel, WIDEST_STRIP * partner->pitch *
                                                                   value_size(attention->type))};
}

static void plan_sums(backprop_state *backprop)
{
    attention_state *attention = &backprop->attention;
    cpu_kernel *kernel = &attention->kernel;
    int64_t *starts = backprop->starts;
    starts[ATTENTION_K] = backprop->strips * attention->k.width * WIDEST_STRIP;
    starts[ATTENTION_V] = starts[ATTENTION_K] + attention->keys * attention->k.width;
    starts[ATTENTION_OUTPUTS] =
        round_up(starts[ATTENTION_V] + attention->keys * attention->v.width, GROUP);
    const int64_t bytes = starts[ATTENTION_OUTPUTS] * value_size(attention->type);
    backprop->shares_sums = attention->slices > 1 || attention->groups < kernel_threads(kernel);
    backprop->sums = backprop->shares_sums ? reserve_shared(kernel, attention->groups * bytes)
                                           : reserve_per_worker(kernel, bytes);
}

static void prepare_backprop(void *state)
{
    backprop_state *backprop = state;
    attention_state *attention = &backprop->attention;
    cpu_kernel *kernel = &attention->kernel;
    const cpu_walk in_one_row = walk_in_order(3, 0);
    plan_attention(attention, WIDEST_STRIP, odd_pitch(WIDEST_STRIP), 5);
    for (uint32_t i = 0; i < ATTENTION_OUTPUTS; i++)
        stream_of_output(kernel, &backprop->outputs[i], i, i ? &by_tokens : &by_queries);
    for (int i = 0; i < TOTAL_COUNT; i++)
        backprop->statistics[i] = matrix_of(kernel->op->inputs[statistic_inputs[i]], &in_one_row);
    backprop->dy = matrix_of(kernel->op->inputs[ATTENTION_DY], &by_queries);
    backprop->q_rows = plan_rows(attention, ATTENTION_Q, &attention->k);
    backprop->dy_rows = plan_rows(attention, ATTENTION_DY, &attention->v);
    backprop->score_offsets = even_offsets(kernel, KEY_BLOCK, attention->pitch);
    backprop->strips = divide_up(attention->queries, WIDEST_STRIP);
    attention->slices = clamp(
        smaller(ENOUGH_TASKS / attention->groups, attention->keys / (BLOCKS_IN_SLICE * KEY_BLOCK)),
        1, backprop->strips);
    /* A power of two divides evenly among the usual numbers of threads. */
    while (attention->slices & (attention->slices - 1))
        attention->slices--;
    const int64_t row_bytes = attention->pitch * value_size(attention->type);
    backprop->q_columns = reserve_per_worker(kernel, attention->k.width * row_bytes);
    backprop->dy_columns = reserve_per_worker(kernel, attention->v.width * row_bytes);
    backprop->statistic_columns = reserve_per_worker(kernel, TOTAL_COUNT * row_bytes);
    backprop->score_gradients = reserve_per_worker(kernel, KEY_BLOCK * row_bytes);
    plan_sums(backprop);
}

/* A part of one output's sums, and where it belongs. */
typedef struct output_part {
    tile sums;
    region area;
} output_part;

/* `number` counts the strips of dq, which is transposed, or the blocks of dk or dv. */
static output_part part_of(const cpu_job *job, char *memory, int64_t group, uint32_t output,
                           int64_t number)
{
    const backprop_state *backprop = job->state;
    const attention_state *attention = &backprop->attention;
    const int64_t width = output == ATTENTION_V ? attention->v.width : attention->k.width;
    const int64_t first = number * (output == ATTENTION_Q ? WIDEST_STRIP : KEY_BLOCK);
    const int64_t before = backprop->shares_sums ? group * backprop->starts[ATTENTION_OUTPUTS] : 0;
    void *sums = element_at((backprop->shares_sums ? job->shared : memory) + backprop->sums,
                            attention->type, before + backprop->starts[output] + first * width);
    if (output == ATTENTION_Q)
        return (output_part){{sums, WIDEST_STRIP},
                             {0, width, group * attention->queries + first,
                              smaller(WIDEST_STRIP, attention->queries - first)}};
    return (output_part){
        {sums, width},
        {group * attention->keys + first, smaller(KEY_BLOCK, attention->keys - first), 0, width}};
}

/* Clears a slice's sums of one output, or else writes them. */
static void visit_sums(const cpu_job *job, char *memory, int64_t group, uint32_t output,
                       int64_t slice, bool clears)
{
    const backprop_state *backprop = job->state;
    const attention_state *attention = &backprop->attention;
    const int64_t count =
        output == ATTENTION_Q ? backprop->strips : divide_up(attention->keys, KEY_BLOCK);
    cpu_cursor cursor;
    cursor_open(&cursor, &backprop->outputs[output], job, memory);
    for (int64_t number = slice; number < count; number += attention->slices) {
        const output_part part = part_of(job, memory, group, output, number);
        if (clears)
            tile_clear(part.sums, attention->type, part.area.rows, part.sums.pitch);
        else
            cursor_write(&cursor, part.area, part.sums);
    }
}

static tile read_rows(const cpu_job *job, char *memory, const query_rows *rows, uint32_t input,
                      const query_strip *strip)
{
    const attention_state *attention = job->state;
    const int64_t width = view_size(&rows->matrix.columns);
    const tile copy = {memory + rows->copy, odd_pitch(width)};
    if (width % attention->typed->lanes)
        tile_clear(copy, attention->type, strip->count, copy.pitch);
    matrix_read(attention->kernel.routines, &rows->matrix, input_address(job, input),
                (region){strip->first, strip->count, 0, width}, copy);
    return copy;
}

/* Adds left * rows to the sums of some keys of a block. */
static void add_to_keys(const backprop_state *backprop, score_tile left, tile rows,
                        output_part block, key_range keys)
{
    const attention_state *attention = &backprop->attention;
    multiply_panels(attention->typed, attention->type,
                    &(panel_product){.left = left.scores.data,
                                     .row_offsets = backprop->score_offsets,
                                     .depth_offsets = attention->counting,
                                     .right = rows,
                                     .target.result = tile_at(block.sums, attention->type,
                                                              keys.first % KEY_BLOCK, 0),
                                     .rows = left.keys,
                                     .depth = left.queries,
                                     .width = block.area.width},
                    true);
}

static void add_strip(const cpu_job *job, char *memory, int64_t group, int64_t number,
                      int64_t key_slice)
{
    const backprop_state *backprop = job->state;
    const attention_state *attention = &backprop->attention;
    const query_strip strip =
        open_strip(job, group, number * WIDEST_STRIP, memory + backprop->q_columns);
    const tile dy = {memory + backprop->dy_columns, attention->pitch};
    const tile statistics = {memory + backprop->statistic_columns, attention->pitch};
    read_columns(job, &backprop->dy, ATTENTION_DY, &strip, dy);
    for (int i = 0; i < TOTAL_COUNT; i++)
        read_columns(job, &backprop->statistics[i], statistic_inputs[i], &strip,
                     tile_at(statistics, attention->type, i, 0));
    const tile q_rows = read_rows(job, memory, &backprop->q_rows, ATTENTION_Q, &strip);
    const tile dy_rows = read_rows(job, memory, &backprop->dy_rows, ATTENTION_DY, &strip);
    const tile dq = part_of(job, memory, group, ATTENTION_Q, number).sums;
    for (int64_t block = first_block(attention, strip.some, key_slice);
         block * KEY_BLOCK < strip.some.end; block += attention->slices) {
        const key_range keys = within_block(strip.some, block);
        read_keys(job, memory, group, keys);
        const score_tile p = compute_scores(job, memory, &strip, keys);
        const score_tile ds = {
            {memory + backprop->score_gradients, attention->pitch}, p.keys, p.queries};
        multiply_keys(attention, memory, &attention->v, keys, false, dy, ds.scores, strip.count);
        attention->typed->differentiate_scores(&p, ds.scores, statistics,
                                               attention->kernel.op->attention->scale);
        add_to_keys(backprop, p, dy_rows, part_of(job, memory, group, ATTENTION_V, block), keys);
        add_to_keys(backprop, ds, q_rows, part_of(job, memory, group, ATTENTION_K, block), keys);
        multiply_keys(attention, memory, &attention->k, keys, true, ds.scores, dq, strip.count);
    }
}

static void slice_task(cpu_job *job, char *memory, int64_t task)
{
    const backprop_state *backprop = job->state;
    const int64_t slices = backprop->attention.slices, group = task / slices, slice = task % slices;
    const int64_t key_slice = (slice + backprop->round) % slices;
    for (uint32_t i = 0; backprop->round == 0 && i < ATTENTION_OUTPUTS; i++)
        visit_sums(job, memory, group, i, slice, true);
    for (int64_t strip = slice; strip < backprop->strips; strip += slices)
        add_strip(job, memory, group, strip, key_slice);
    for (uint32_t i = 0; backprop->round == slices - 1 && i < ATTENTION_OUTPUTS; i++)
        visit_sums(job, memory, group, i, i == ATTENTION_Q ? slice : key_slice, false);
}

static void run_backprop(cpu_job *job)
{
    backprop_state *backprop = job->state;
    const attention_state *attention = &backprop->attention;
    for (backprop->round = 0; backprop->round < attention->slices; backprop->round++)
        run_tasks(job, attention->groups * attention->slices, slice_task);
}

const cpu_recipe attention_backprop_recipe = {sizeof(backprop_state), prepare_backprop,
                                              run_backprop};
