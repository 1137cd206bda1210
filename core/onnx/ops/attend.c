/* Attention with all that ONNX's ops can ask of it: on the primitive where that can express it, and
 * spelled out otherwise. */
#include "onnx/ops/attend.h"

#include <math.h>

tn_status onnx_split_heads(tn_node x, int64_t heads, tn_node *split)
{
    tn_shape shape = tn_node_shape(x);
    *split = x;
    if (shape.rank == 4)
        return TN_OK;
    REQUIRE(shape.rank == 3 && heads > 0 && shape.sizes[2] % heads == 0,
            "input %s does not split into %" PRId64 " heads", tn_shape_format(shape).text, heads);
    shape = TN_SHAPE(shape.sizes[0], shape.sizes[1], heads, shape.sizes[2] / heads);
    *split = tn_transpose(tn_reshape(x, shape), 1, 2);
    return tn_graph_status(tn_node_graph(x));
}

tn_node onnx_join_heads(tn_node x)
{
    tn_shape shape = tn_node_shape(x);
    shape = TN_SHAPE(shape.sizes[0], shape.sizes[2], shape.sizes[1] * shape.sizes[3]);
    return tn_reshape(tn_transpose(x, 1, 2), shape);
}

tn_node onnx_positions_from(tn_node first, int64_t count)
{
    return tn_add(first, tn_range(tn_node_graph(first), tn_node_type(first), count, 0, 1));
}

tn_status onnx_look_up_rotation(const onnx_call *call, size_t tables, tn_node positions,
                                int64_t tokens, tn_node *rotation)
{
    if (onnx_count(positions) == 1)
        positions = onnx_positions_from(tn_reshape(positions, TN_SHAPE(1, 1)), tokens);
    for (size_t i = 0; i < 2; i++) {
        REQUIRE(onnx_optional(call, tables + i), "its cosines or sines are left out");
        rotation[i] = tn_gather(call->inputs[tables + i], positions, 0);
    }
    return TN_OK;
}

tn_status onnx_rotate(tn_node *x, const tn_node rotation[2], int64_t turned, bool interleaved)
{
    tn_shape shape = tn_node_shape(*x);
    int64_t size = shape.sizes[3], pairs = turned / 2;
    REQUIRE(turned > 0 && turned <= size && turned % 2 == 0,
            "%" PRId64 " of a head's %" PRId64 " values cannot be turned in pairs", turned, size);
    tn_node cosine = onnx_insert_axis(tn_slice(rotation[0], 2, 0, pairs, 1), 1);
    tn_node sine = onnx_insert_axis(tn_slice(rotation[1], 2, 0, pairs, 1), 1);
    tn_node parts[] = {tn_rotate(tn_slice(*x, 3, 0, turned, 1), cosine, sine, interleaved),
                       tn_slice(*x, 3, turned % size, size - turned, 1)};
    *x = tn_concat(parts, 2, 3);
    return TN_OK;
}

attention_parts onnx_attention_of(onnx_call *call, tn_node query, tn_node keys, tn_node values)
{
    double usual = 1 / sqrt((double)onnx_size(query, 3)), scale = onnx_float(call, "scale", usual);
    bool zero_is_default = call->op->domain;
    /* The values may be of another type than the queries, whose type the result has. */
    return (attention_parts){query,
                             keys,
                             tn_cast(values, tn_node_type(query)),
                             .behind = -1,
                             .ahead = -1,
                             .scale = scale == 0 && zero_is_default ? usual : scale,
                             .cap = onnx_float(call, "softcap", 0)};
}

static tn_node masked(tn_node scores, tn_node mask)
{
    if (tn_node_type(mask) == TN_BOOL)
        return tn_where(mask, scores, tn_scalar(scores, -INFINITY));
    return tn_add(scores, tn_cast(mask, tn_node_type(scores)));
}

tn_node onnx_join_masks(tn_node mask, tn_node other)
{
    if (!mask)
        return other;
    if (tn_node_type(mask) != TN_BOOL)
        return masked(mask, other);
    return tn_node_type(other) == TN_BOOL ? tn_and(mask, other) : masked(other, mask);
}

/* The mask, with the keys that their positions hide. NULL if none are hidden. */
static tn_node whole_mask(const attention_parts *parts)
{
    tn_graph *graph = tn_node_graph(parts->query);
    int64_t queries = onnx_size(parts->query, 2);
    tn_node key = tn_range(graph, TN_I32, onnx_size(parts->keys, 2), 0, 1), mask = parts->mask;
    tn_node own = onnx_along(tn_range(graph, TN_I32, queries, (double)parts->past, 1), 0, 2);
    if (parts->length) {
        tn_node length = onnx_along(tn_cast(parts->length, TN_I32), 0, 4);
        mask = onnx_join_masks(mask, tn_less(key, length));
        own = parts->ends_at_length ? tn_add(own, onnx_plus(length, -(double)queries)) : own;
    }
    tn_node ahead = tn_subtract(key, own);
    if (parts->ahead >= 0)
        mask = onnx_join_masks(mask, tn_less_equal(ahead, tn_scalar(key, (double)parts->ahead)));
    if (parts->behind >= 0)
        mask =
            onnx_join_masks(mask, tn_greater_equal(ahead, tn_scalar(key, -(double)parts->behind)));
    return mask;
}

/* a times b, where each head of b serves a group of neighbouring heads of a. */
static tn_node grouped_product(tn_node a, tn_node b)
{
    tn_shape shape = tn_node_shape(a);
    a = tn_reshape(a, TN_SHAPE(shape.sizes[0], onnx_size(b, 1), -1, shape.sizes[3]));
    shape.sizes[3] = onnx_size(b, 3);
    return tn_reshape(tn_matmul(a, b), shape);
}

/* A query that may attend to nothing gives zeros. Its scores stay out of the softmax, whose NaN
 * would reach the gradients. */
static tn_node softmax_or_zeros(tn_node scores)
{
    tn_node best = tn_reduce(scores, TN_METHOD_MAX, TN_SHAPE(3), true);
    tn_node sees_nothing = tn_equal(best, tn_scalar(best, -INFINITY)), zero = tn_scalar(best, 0);
    return tn_where(sees_nothing, zero, tn_softmax(tn_where(sees_nothing, zero, scores), 3));
}

static tn_node softmax_with_sink(tn_node scores, tn_node sink)
{
    tn_shape column = tn_node_shape(scores);
    column.sizes[3] = 1;
    sink = tn_broadcast(onnx_along(tn_cast(sink, tn_node_type(scores)), 1, 4), column);
    tn_node all = tn_softmax(tn_concat((tn_node[]){scores, sink}, 2, 3), 3);
    return tn_slice(all, 3, 0, onnx_size(scores, 3), 1);
}

tn_node onnx_scores(const attention_parts *parts, score_stage stage)
{
    /* Scores overflow 16 bits long before their softmax would mind. */
    tn_type type = tn_node_type(parts->query), wide = tn_type_widen(type);
    tn_node keys = tn_transpose(tn_cast(parts->keys, wide), 2, 3);
    tn_node scores = onnx_times(grouped_product(tn_cast(parts->query, wide), keys), parts->scale);
    if (stage >= SCORES_CAPPED && parts->cap > 0)
        scores = onnx_times(tn_tanh(onnx_times(scores, 1 / parts->cap)), parts->cap);
    tn_node mask = stage >= SCORES_MASKED ? whole_mask(parts) : NULL;
    scores = mask ? masked(scores, mask) : scores;
    if (stage == SCORES_SOFTMAX && parts->sink)
        scores = softmax_with_sink(scores, parts->sink);
    else if (stage == SCORES_SOFTMAX)
        scores = mask ? softmax_or_zeros(scores) : tn_softmax(scores, 3);
    return tn_cast(scores, type);
}

/* Gives the positions to the primitive, which skips the tiles that they hide, if it has flags for
 * them. */
static bool express_positions(const attention_parts *parts, tn_attention_options *options)
{
    int64_t more_keys = onnx_size(parts->keys, 2) - onnx_size(parts->query, 2);
    bool is_causal = parts->ahead == 0, is_bounded = parts->behind >= 0 || parts->ahead >= 0;
    bool is_at_end = parts->length ? parts->ends_at_length : parts->past == more_keys;
    if (is_bounded &&
        ((!is_causal && parts->ahead != parts->behind) || (parts->past && !is_at_end)))
        return false;
    options->flags = is_causal ? TN_ATTENTION_CAUSAL : 0;
    if (is_bounded && (parts->past || parts->ends_at_length))
        options->flags |= TN_ATTENTION_ALIGN_END;
    options->window = parts->behind >= 0 && parts->behind < INT32_MAX ? parts->behind + 1 : 0;
    options->length = parts->length;
    return true;
}

tn_status onnx_attend(const attention_parts *parts, tn_node *result)
{
    TN_TRY(tn_graph_status(tn_node_graph(parts->query)));
    REQUIRE(onnx_rank(parts->keys) == 4 && onnx_rank(parts->values) == 4,
            "its keys and values have no heads");
    int64_t heads = onnx_size(parts->query, 1), groups = onnx_size(parts->keys, 1);
    REQUIRE(groups > 0 && heads % groups == 0 && onnx_size(parts->values, 1) == groups,
            "%" PRId64 " heads of queries cannot share %" PRId64, heads, groups);
    /* The primitive takes a scale of 0 for the default. */
    if (parts->cap > 0 || parts->sink || !isnormal(parts->scale)) {
        *result = grouped_product(onnx_scores(parts, SCORES_SOFTMAX), parts->values);
        return TN_OK;
    }
    tn_attention_options options = {.size = sizeof options, .scale = parts->scale};
    tn_node mask = express_positions(parts, &options) ? parts->mask : whole_mask(parts);
    *result = tn_attention(parts->query, parts->keys, parts->values, mask, &options);
    return TN_OK;
}
