/* Reads attention's strips and blocks, and makes their scores. */
#include "attention.h"
#include "indices.h"
#include "panels.h"

static void plan_source(attention_state *attention, key_source *source, uint32_t input)
{
    cpu_kernel *kernel = &attention->kernel;
    source->matrix = matrix_of(kernel->op->inputs[input], &by_tokens);
    source->input = input;
    source->width = kernel->op->inputs[input]->shape[3];
    source->pitch = odd_pitch(source->width);
    source->row_offsets = even_offsets(kernel, KEY_BLOCK, source->pitch);
    source->copy =
        reserve_per_worker(kernel, KEY_BLOCK * source->pitch * value_size(attention->type));
}

static cpu_matrix mask_by_queries(const tn_op *op)
{
    const int64_t *q = op->inputs[ATTENTION_Q]->shape;
    const int64_t scores[] = {q[0], q[2], q[1], op->inputs[ATTENTION_K]->shape[1]};
    tn_operand mask = *op->inputs[ATTENTION_MASK];
    for (int axis = 0; axis < 4; axis++) {
        mask.strides[axis] *= mask.shape[axis] > 1;
        mask.shape[axis] = scores[axis];
    }
    return matrix_of(&mask, &(cpu_walk){4, 1, {3, 0, 1, 2}});
}

void plan_attention(attention_state *attention, int64_t strip, int64_t pitch, int products)
{
    cpu_kernel *kernel = &attention->kernel;
    const tn_operand *q = kernel->op->inputs[ATTENTION_Q], *k = kernel->op->inputs[ATTENTION_K];
    kernel->name = "strips of queries";
    attention->type = tn_type_widen(q->type);
    attention->typed = kernel->routines->typed[q->type];
    attention->groups = k->shape[0] * k->shape[2];
    attention->queries = q->shape[1] * (q->shape[2] / k->shape[2]);
    attention->keys = k->shape[1];
    attention->strip = strip;
    attention->pitch = pitch;
    attention->has_few_queries =
        kernel->op->kind == TN_OP_ATTENTION && 2 * attention->queries <= attention->typed->lanes;
    attention->q = matrix_of(q, attention->has_few_queries ? &by_tokens : &by_queries);
    plan_source(attention, &attention->k, ATTENTION_K);
    plan_source(attention, &attention->v, ATTENTION_V);
    const int64_t widest = larger(attention->k.width, attention->v.width);
    const int64_t row_bytes = pitch * value_size(attention->type);
    attention->counting = even_offsets(kernel, larger(widest, WIDEST_STRIP), 1);
    attention->scores = reserve_per_worker(kernel, KEY_BLOCK * row_bytes);
    attention->limits = reserve_per_worker(kernel, 2 * row_bytes);
    if (kernel->op->inputs[ATTENTION_MASK]) {
        attention->mask = mask_by_queries(kernel->op);
        attention->mask_copy = reserve_per_worker(kernel, KEY_BLOCK * row_bytes);
    }
    kernel->cycles += (double)attention->groups * (double)attention->keys * products *
                      (double)(divide_up(attention->queries, attention->typed->lanes) * widest) / 2;
}

/* The keys that the band and the length leave to a query. Both ends rise with the token. */
static key_range visible_keys(const tn_op *op, int64_t query, int64_t length)
{
    const tn_attention_settings *settings = op->attention;
    const int64_t tokens = op->inputs[ATTENTION_Q]->shape[1];
    const int64_t position = query - quotient(query, tokens) * tokens +
                             (settings->flags & TN_ATTENTION_ALIGN_END ? length - tokens : 0);
    const int64_t furthest = tokens + length;
    const int64_t window = settings->window ? smaller(settings->window, furthest) : furthest;
    const int64_t end = position + (settings->flags & TN_ATTENTION_CAUSAL ? 1 : window);
    return (key_range){clamp(position - window + 1, 0, length), clamp(end, 0, length)};
}

void read_columns(const cpu_job *job, const cpu_matrix *matrix, uint32_t input,
                  const query_strip *strip, tile target)
{
    const attention_state *attention = job->state;
    const int64_t rows = view_size(&matrix->rows);
    if (strip->count % attention->typed->lanes)
        tile_clear(target, attention->type, rows, target.pitch);
    matrix_read(attention->kernel.routines, matrix, input_address(job, input),
                (region){0, rows, strip->first, strip->count}, target);
}

int64_t length_of(const cpu_job *job, int64_t sample)
{
    const attention_state *attention = job->state;
    if (!attention->kernel.op->inputs[ATTENTION_LENGTH])
        return attention->keys;
    return clamp(index_in_row(index_vector_of(job, ATTENTION_LENGTH), sample), 0, attention->keys);
}

query_strip open_strip(const cpu_job *job, int64_t group, int64_t first, void *q)
{
    const attention_state *attention = job->state;
    const tn_op *op = attention->kernel.op;
    const int64_t tokens = op->inputs[ATTENTION_Q]->shape[1];
    query_strip strip = {group, group * attention->queries + first,
                         smaller(attention->strip, attention->queries - first),
                         length_of(job, group / op->inputs[ATTENTION_K]->shape[2]),
                         .q = {q, attention->pitch}};
    const bool is_one_head = first % tokens + strip.count <= tokens;
    const key_range earliest = visible_keys(op, is_one_head ? first : 0, strip.length);
    const key_range latest =
        visible_keys(op, is_one_head ? first + strip.count - 1 : tokens - 1, strip.length);
    strip.some = (key_range){earliest.first, latest.end};
    strip.all = (key_range){latest.first, earliest.end};

    double scales[WIDEST_STRIP];
    for (int64_t i = 0; i < strip.count; i++)
        set_real(scales, attention->type, i, op->attention->scale);
    sets queries = {strip.q, attention->k.width, strip.count, false};
    if (attention->has_few_queries) {
        strip.q.pitch = attention->k.width;
        queries = (sets){strip.q, strip.count, attention->k.width, true};
        matrix_read(attention->kernel.routines, &attention->q, input_address(job, ATTENTION_Q),
                    (region){strip.first, strip.count, 0, queries.width}, strip.q);
    } else {
        read_columns(job, &attention->q, ATTENTION_Q, &strip, strip.q);
    }
    attention->typed->apply_affine(&queries, &(affine_terms){.scale = scales}, strip.q);
    return strip;
}

static tile copy_of(const attention_state *attention, char *memory, const key_source *source,
                    key_range keys)
{
    return tile_at((tile){memory + source->copy, source->pitch}, attention->type,
                   keys.first % KEY_BLOCK, 0);
}

static tile take_keys(const cpu_job *job, char *memory, const key_source *source, int64_t group,
                      key_range keys, bool copies)
{
    const attention_state *attention = job->state;
    const void *base = input_address(job, source->input);
    const region area = {group * attention->keys + keys.first, keys.end - keys.first, 0,
                         source->width};
    tile rows = copies ? (tile){0} : matrix_tile(&source->matrix, base, area);
    if (!rows.data) {
        rows = copy_of(attention, memory, source, keys);
        matrix_read(attention->kernel.routines, &source->matrix, base, area, rows);
    }
    return rows;
}

void read_keys(const cpu_job *job, char *memory, int64_t group, key_range keys)
{
    const attention_state *attention = job->state;
    take_keys(job, memory, &attention->k, group, keys, true);
    take_keys(job, memory, &attention->v, group, keys, true);
}

tile find_keys(const cpu_job *job, char *memory, const key_source *source, int64_t group,
               key_range keys)
{
    return take_keys(job, memory, source, group, keys, false);
}

void multiply_keys(const attention_state *attention, char *memory, const key_source *source,
                   key_range keys, bool transposed, tile right, tile result, int64_t queries)
{
    const int64_t *const offsets[] = {source->row_offsets, attention->counting};
    const int64_t sizes[] = {keys.end - keys.first, source->width};
    panel_product call = {.left = copy_of(attention, memory, source, keys).data,
                          .row_offsets = offsets[transposed],
                          .depth_offsets = offsets[!transposed],
                          .right = right,
                          .target.result = result,
                          .rows = sizes[transposed],
                          .depth = sizes[!transposed],
                          .width = round_up(queries, attention->typed->lanes)};
    multiply_panels(attention->typed, attention->type, &call, transposed);
}

score_tile compute_scores(const cpu_job *job, char *memory, const query_strip *strip,
                          key_range keys)
{
    const attention_state *attention = job->state;
    const tn_op *op = attention->kernel.op;
    const tn_type type = attention->type;
    const score_tile result = {
        {memory + attention->scores, attention->pitch}, keys.end - keys.first, strip->count};
    if (attention->has_few_queries)
        attention->typed->score_few(&result,
                                    find_keys(job, memory, &attention->k, strip->group, keys),
                                    strip->q, attention->k.width);
    else
        multiply_keys(attention, memory, &attention->k, keys, false, strip->q, result.scores,
                      strip->count);
    if (!op->inputs[ATTENTION_MASK] && keys.first >= strip->all.first && keys.end <= strip->all.end)
        return result;
    score_limits limits = {.firsts = memory + attention->limits,
                           .ends = element_at(memory + attention->limits, type, attention->pitch)};
    for (int64_t i = 0; i < round_up(strip->count, attention->typed->lanes); i++) {
        const key_range seen =
            i < strip->count ? visible_keys(op, strip->first + i, strip->length) : (key_range){0};
        set_real(limits.firsts, type, i, (double)(seen.first - keys.first));
        set_real(limits.ends, type, i, (double)(seen.end - keys.first));
    }
    if (op->inputs[ATTENTION_MASK]) {
        limits.mask = (tile){memory + attention->mask_copy, attention->pitch};
        limits.mask_is_bool = attention->mask.type == TN_BOOL;
        matrix_read(attention->kernel.routines, &attention->mask,
                    input_address(job, ATTENTION_MASK),
                    (region){keys.first, result.keys, strip->first, strip->count}, limits.mask);
    }
    attention->typed->hide_scores(&result, &limits);
    return result;
}
