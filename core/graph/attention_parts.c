/* Attention made of products, maps and a softmax. The simpler forms take a slice of the queries at
 * a time, each after the one before, so that the scores of only one slice are alive. */
#include "graph/attention_parts.h"

#include "graph/build.h"

#include <math.h>
#include <tenon/layers.h>

enum {
    /* A slice has this many queries, or more while its scores stay within SLICE_SCORES. */
    SLICE_QUERIES = 128,
    SLICE_SCORES = 1 << 22,
    ALONG_KEYS = 1 << 3, /* the mask of the scores' last axis */
};

/* A slice of the queries, with what it is scored against. */
typedef struct slice {
    const tn_node *inputs;
    const tn_attention_settings *settings;
    tn_type type;                       /* in which products are made */
    tn_node length;                     /* i32 [B, 1, 1, 1] within [0, N], or a scalar N */
    tn_node k, v;                       /* [B, G, N, .], with zeros past the length */
    int64_t first, count;               /* of its queries */
    tn_node earlier[ATTENTION_OUTPUTS]; /* results of the slice before, or NULL */
    bool wants_statistics;
} slice;

static int64_t query_count(const slice *s)
{
    return s->inputs[ATTENTION_Q]->shape.sizes[1];
}

static tn_node positions(const slice *s, int64_t count, int axis)
{
    return tn_reshape(tn_range(s->length->graph, TN_I32, count, 0, 1),
                      shape_with(TN_SHAPE(1, 1, 1, 1), axis, count));
}

static tn_node by_key_heads(const slice *s, tn_node x)
{
    x = tn_cast(tn_transpose(x, 1, 2), s->type);
    if (!s->inputs[ATTENTION_LENGTH])
        return x;
    return zero_unless(tn_less(positions(s, x->shape.sizes[2], 2), s->length), x);
}

static slice all_queries(const tn_node *inputs, const tn_attention_settings *settings, tn_type type)
{
    tn_node k = inputs[ATTENTION_K], length = inputs[ATTENTION_LENGTH];
    double keys = (double)k->shape.sizes[1];
    slice s = {inputs, settings, type, .length = tn_fill(k->graph, TN_I32, TN_SCALAR, keys)};
    if (length) {
        length = tn_maximum(tn_minimum(length, tn_scalar(length, keys)), tn_scalar(length, 0));
        s.length = tn_reshape(tn_cast(length, TN_I32), TN_SHAPE(-1, 1, 1, 1));
    }
    s.k = by_key_heads(&s, k);
    s.v = by_key_heads(&s, inputs[ATTENTION_V]);
    s.count = query_count(&s);
    return s;
}

/* The slice's part of a tensor whose `axis` counts the queries, or has size 1. */
static tn_node part_of(const slice *s, tn_node x, int axis)
{
    if (x->shape.sizes[axis] > 1)
        x = tn_slice(x, axis, s->first, s->count, 1);
    for (size_t i = 0; i < ATTENTION_OUTPUTS; i++)
        x = s->earlier[i] ? node_after(x, s->earlier[i]) : x;
    return x;
}

/* [B, H, m, .] as [B, G, H/G * m, .]: the heads that share their keys are one matrix. */
static tn_node grouped(const slice *s, tn_node x)
{
    const int64_t *k = s->k->shape.sizes;
    return tn_reshape(tn_cast(x, s->type), TN_SHAPE(k[0], k[1], -1, last_size(x)));
}

/* x [B, H, m, .] times a matrix for each key head. */
static tn_node times_keys(const slice *s, tn_node x, tn_node matrices)
{
    return tn_reshape(tn_matmul(grouped(s, x), matrices),
                      shape_with(x->shape, 3, last_size(matrices)));
}

/* q or dy, as [B, H, m, .]. */
static tn_node rows_of(const slice *s, int input)
{
    return tn_transpose(part_of(s, s->inputs[input], 1), 1, 2);
}

static tn_node scaled(const slice *s, tn_node x)
{
    return s->settings->scale == 1 ? x : times(widen(x), s->settings->scale);
}

static tn_node hide_unless(tn_node seen, tn_node scores)
{
    return tn_where(seen, scores, tn_scalar(scores, -INFINITY));
}

/* [B, H, m, N], widened. The queries are scaled first, so that 16-bit products do not overflow. */
static tn_node scores_of(const slice *s)
{
    const tn_attention_settings *settings = s->settings;
    tn_node scores =
        widen(times_keys(s, scaled(s, rows_of(s, ATTENTION_Q)), tn_transpose(s->k, 2, 3)));
    tn_node mask = s->inputs[ATTENTION_MASK], keys = positions(s, last_size(scores), 3);
    if (mask && mask->type == TN_BOOL)
        scores = hide_unless(part_of(s, mask, 2), scores);
    else if (mask)
        scores = tn_add(scores, widen(part_of(s, mask, 2)));
    if (s->inputs[ATTENTION_LENGTH])
        scores = hide_unless(tn_less(keys, s->length), scores);
    /* Without the ordering, what is made of positions alone would be kept for every slice. */
    tn_node queries = part_of(s, positions(s, query_count(s), 2), 2);
    if (settings->flags & TN_ATTENTION_ALIGN_END)
        queries = tn_add(queries, plus(s->length, -(double)query_count(s)));
    if (settings->flags & TN_ATTENTION_CAUSAL)
        scores = hide_unless(tn_less_equal(keys, queries), scores);
    if (settings->window)
        scores = hide_unless(
            tn_less(tn_abs(tn_subtract(keys, queries)), tn_scalar(keys, (double)settings->window)),
            scores);
    return scores;
}

static bool may_see_nothing(const slice *s)
{
    return s->inputs[ATTENTION_MASK] || s->inputs[ATTENTION_LENGTH] ||
           query_count(s) > s->k->shape.sizes[2];
}

/* An empty row's scores stay out of the softmax, whose NaN would reach every gradient. */
static tn_node probabilities_of(const slice *s, tn_node scores, bool nan_if_empty)
{
    if (nan_if_empty || !may_see_nothing(s))
        return tn_softmax(scores, 3);
    tn_node is_empty_row = equals(reduce_axes(scores, TN_METHOD_MAX, ALONG_KEYS), -INFINITY);
    return zero_where(is_empty_row, tn_softmax(zero_where(is_empty_row, scores), 3));
}

static tn_node forward_probabilities(const slice *s, tn_node scores)
{
    return probabilities_of(s, scores, s->settings->flags & TN_ATTENTION_NAN_IF_EMPTY);
}

tn_node attention_with_dropout(const tn_node *inputs, const tn_attention_settings *settings,
                               double probability)
{
    slice s = all_queries(inputs, settings, inputs[ATTENTION_Q]->type);
    tn_node kept = tn_dropout(forward_probabilities(&s, scores_of(&s)), probability);
    return tn_transpose(times_keys(&s, kept, s.v), 1, 2);
}

/* Fills in the slice's results, as the primitive lays them out. */
static void attend(const slice *s, tn_node *results)
{
    tn_node scores = scores_of(s);
    results[ATTENTION_Y] =
        tn_transpose(times_keys(s, forward_probabilities(s, scores), s->v), 1, 2);
    if (!s->wants_statistics)
        return;
    tn_node maximum = reduce_axes(scores, TN_METHOD_MAX, ALONG_KEYS);
    tn_node weights = zero_where(equals(scores, -INFINITY), tn_exp(tn_subtract(scores, maximum)));
    tn_node sum = reduce_axes(weights, TN_METHOD_SUM, ALONG_KEYS);
    tn_shape rows = scores->shape;
    rows.rank = 3;
    results[ATTENTION_MAXIMUM] = tn_reshape(maximum, rows);
    results[ATTENTION_SUM] = tn_reshape(sum, rows);
}

/* a' b for a [B, H, m, N] and b [B, H, m, .], summed over the heads of each group. */
static tn_node sum_over_queries(const slice *s, tn_node a, tn_node b)
{
    return tn_transpose(tn_matmul(tn_transpose(grouped(s, a), 2, 3), grouped(s, b)), 1, 2);
}

/* The softmax is made afresh. The statistics would save little, and have no gradient. */
static void backpropagate(const slice *s, tn_node *gradients)
{
    tn_node p = probabilities_of(s, scores_of(s), false), dy = rows_of(s, ATTENTION_DY);
    tn_node dot = tn_reshape(part_of(s, s->inputs[ATTENTION_DOT], 2), shape_with(p->shape, 3, 1));
    tn_node ds = tn_multiply(p, tn_subtract(times_keys(s, dy, tn_transpose(s->v, 2, 3)), dot));
    /* An empty row's NaN is in `dot`, and must not reach the keys that it does not see. */
    if (s->settings->flags & TN_ATTENTION_NAN_IF_EMPTY && may_see_nothing(s))
        ds = zero_where(equals(p, 0), ds);
    gradients[ATTENTION_Q] = tn_transpose(scaled(s, times_keys(s, ds, s->k)), 1, 2);
    gradients[ATTENTION_K] = sum_over_queries(s, ds, scaled(s, rows_of(s, ATTENTION_Q)));
    gradients[ATTENTION_V] = sum_over_queries(s, p, dy);
    gradients[ATTENTION_MASK] = ds;
}

void attention_gradients_by_parts(const tn_node *inputs, const tn_attention_settings *settings,
                                  tn_node gradients[ATTENTION_MASK + 1])
{
    slice s = all_queries(inputs, settings, tn_type_widen(inputs[ATTENTION_Q]->type));
    backpropagate(&s, gradients);
}

/* Joins the slices' results along `axes`, or adds them up where that is 0. */
static void expand_by_slices(tn_node node, void (*compute)(const slice *, tn_node *),
                             const int axes[ATTENTION_OUTPUTS], tn_node *results)
{
    const int64_t *q = node->inputs[ATTENTION_Q]->shape.sizes;
    slice s = all_queries(node->inputs, node->as.op->attributes.attention,
                          tn_type_widen(node->inputs[ATTENTION_Q]->type));
    const tn_node *wanted = node->as.op->results;
    s.wants_statistics = wanted[ATTENTION_MAXIMUM] || wanted[ATTENTION_SUM];
    int64_t height = SLICE_SCORES / q[0] / q[2] / node->inputs[ATTENTION_K]->shape.sizes[1];
    height = height < SLICE_QUERIES ? SLICE_QUERIES : height;
    height = node->graph->ignores_memory ? q[1] : height;
    size_t count = (size_t)((q[1] + height - 1) / height);
    tn_node *parts = ARENA_NEW(&node->graph->pool, tn_node, ATTENTION_OUTPUTS * count);
    if (!parts)
        graph_keep(node->graph, out_of_memory());
    for (size_t i = 0; i < count && parts && !graph_failed(node->graph); i++) {
        tn_node made[ATTENTION_MASK + 1] = {NULL};
        s.first = (int64_t)i * height;
        s.count = q[1] - s.first < height ? q[1] - s.first : height;
        compute(&s, made);
        for (size_t output = 0; output < ATTENTION_OUTPUTS; output++) {
            tn_node *part = &parts[output * count + i];
            *part = axes[output] || i == 0 ? made[output] : tn_add(part[-1], made[output]);
            s.earlier[output] = output == 0 || !axes[output] ? *part : NULL;
        }
    }
    for (size_t output = 0; output < ATTENTION_OUTPUTS && parts; output++) {
        const tn_node *own = parts + output * count;
        if (wanted[output] && !graph_failed(node->graph))
            deliver_result(node, results, output,
                           axes[output] ? tn_concat(own, count, axes[output]) : own[count - 1]);
    }
}

void expand_attention(tn_node node, tn_node *results)
{
    expand_by_slices(node, attend, (const int[]){1, 2, 2}, results);
}

void expand_attention_backprop(tn_node node, tn_node *results)
{
    expand_by_slices(node, backpropagate, (const int[]){1, 0, 0}, results);
}
