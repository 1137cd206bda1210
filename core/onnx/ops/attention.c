/* The transformer ops of opset 23: Attention and RotaryEmbedding. */
#include "onnx/op.h"

#include <math.h>

/* An input as [batch, heads, positions, size]. One of rank 3 has its heads side by side. */
static tn_status by_heads(onnx_call *call, size_t input, const char *count_name, tn_node *x)
{
    *x = call->inputs[input];
    tn_shape shape = tn_node_shape(*x);
    if (shape.rank == 4)
        return TN_OK;
    int64_t heads = onnx_int(call, count_name, 0);
    REQUIRE(shape.rank == 3 && heads > 0 && shape.sizes[2] % heads == 0,
            "input %s does not split into '%s' heads", tn_shape_format(shape).text, count_name);
    shape = TN_SHAPE(shape.sizes[0], shape.sizes[1], heads, shape.sizes[2] / heads);
    *x = tn_transpose(tn_reshape(*x, shape), 1, 2);
    return TN_OK;
}

/* The reverse, if the first input had rank 3. */
static tn_status yield_heads(onnx_call *call, tn_node x)
{
    if (onnx_rank(call->inputs[0]) == 4)
        return onnx_yield(call, x);
    tn_shape shape = tn_node_shape(x);
    shape = TN_SHAPE(shape.sizes[0], shape.sizes[2], shape.sizes[1] * shape.sizes[3]);
    return onnx_yield(call, tn_reshape(tn_transpose(x, 1, 2), shape));
}

static tn_node masked(tn_node scores, tn_node mask)
{
    if (tn_node_type(mask) == TN_BOOL)
        return tn_where(mask, scores, tn_scalar(scores, -INFINITY));
    return tn_add(scores, tn_cast(mask, tn_node_type(scores)));
}

/* For each query, the keys up to its own, which comes after those of the past. */
static tn_node causal_mask(tn_node query, tn_node keys, int64_t past)
{
    tn_graph *graph = tn_node_graph(query);
    tn_node own = tn_range(graph, TN_I32, tn_node_shape(query).sizes[2], (double)past, 1);
    return tn_less_equal(tn_range(graph, TN_I32, tn_node_shape(keys).sizes[2], 0, 1),
                         onnx_along(own, 0, 2));
}

/* a times b, where each head of b serves a group of neighbouring heads of a. */
static tn_node grouped_product(tn_node a, tn_node b)
{
    tn_shape shape = tn_node_shape(a);
    int64_t groups = tn_node_shape(b).sizes[1];
    a = tn_reshape(a, TN_SHAPE(shape.sizes[0], groups, -1, shape.sizes[3]));
    shape.sizes[3] = tn_node_shape(b).sizes[3];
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

/* The primitive has no cap on its scores, and takes a scale of 0 for the default. */
static tn_node capped_attention(tn_node query, const tn_node *memory, tn_node mask, double scale,
                                double cap)
{
    /* Scores overflow 16 bits long before their softmax would mind. */
    tn_type wide = tn_type_widen(tn_node_type(query));
    tn_node keys = tn_transpose(tn_cast(memory[0], wide), 2, 3);
    tn_node scores = onnx_times(grouped_product(tn_cast(query, wide), keys), scale);
    if (cap > 0)
        scores = onnx_times(tn_tanh(onnx_times(scores, 1 / cap)), cap);
    tn_node weights = mask ? softmax_or_zeros(masked(scores, mask)) : tn_softmax(scores, 3);
    return grouped_product(tn_cast(weights, tn_node_type(query)),
                           tn_cast(memory[1], tn_node_type(query)));
}

static tn_node join_masks(tn_node mask, tn_node seen)
{
    if (!mask)
        return seen;
    return tn_node_type(mask) == TN_BOOL ? tn_and(mask, seen) : masked(mask, seen);
}

static tn_status attention(onnx_call *call)
{
    tn_node query, memory[2]; /* keys and values */
    TN_TRY(by_heads(call, 0, "q_num_heads", &query));
    for (size_t i = 0; i < 2; i++) {
        TN_TRY(by_heads(call, 1 + i, "kv_num_heads", &memory[i]));
        int64_t heads = tn_node_shape(query).sizes[1], groups = tn_node_shape(memory[i]).sizes[1];
        REQUIRE(groups > 0 && heads % groups == 0,
                "%" PRId64 " heads of queries cannot share %" PRId64, heads, groups);
        tn_node earlier = onnx_optional(call, 4 + i);
        if (earlier)
            memory[i] = tn_concat((tn_node[]){earlier, memory[i]}, 2, 2);
        call->outputs[1 + i] = memory[i];
    }
    int64_t past = onnx_optional(call, 4) ? tn_node_shape(call->inputs[4]).sizes[2] : 0;
    tn_attention_options options = {.size = sizeof options};
    options.scale = onnx_float(call, "scale", 1 / sqrt((double)tn_node_shape(query).sizes[3]));
    double cap = onnx_float(call, "softcap", 0);
    bool is_plain = !(cap > 0) && isnormal(options.scale);
    tn_node mask = onnx_optional(call, 3);
    if (mask && tn_node_type(mask) != TN_BOOL && !tn_type_is_float(tn_node_type(mask)))
        mask = tn_cast(mask, tn_type_widen(tn_node_type(query)));
    if (onnx_int(call, "is_causal", 0)) {
        int64_t behind = tn_node_shape(memory[0]).sizes[2] - tn_node_shape(query).sizes[2];
        if (is_plain && (past == 0 || past == behind))
            options.flags = TN_ATTENTION_CAUSAL | (past ? TN_ATTENTION_ALIGN_END : 0);
        else
            mask = join_masks(mask, causal_mask(query, memory[0], past));
    }
    if (!is_plain)
        return yield_heads(call, capped_attention(query, memory, mask, options.scale, cap));
    /* The values may be of another type than the queries, whose type the result has. */
    tn_type type = tn_node_type(query);
    return yield_heads(call,
                       tn_attention(query, memory[0], tn_cast(memory[1], type), mask, &options));
}

static tn_status rotary_embedding(onnx_call *call)
{
    tn_node x, rotation[2]; /* cosines and sines */
    TN_TRY(by_heads(call, 0, "num_heads", &x));
    tn_shape shape = tn_node_shape(x);
    int64_t size = shape.sizes[3], turned = onnx_int(call, "rotary_embedding_dim", 0);
    turned = turned ? turned : size;
    REQUIRE(turned > 0 && turned <= size && turned % 2 == 0,
            "%" PRId64 " of a head's %" PRId64 " values cannot be turned in pairs", turned, size);
    for (size_t i = 0; i < 2; i++) {
        rotation[i] = call->inputs[1 + i];
        if (onnx_optional(call, 3))
            rotation[i] = tn_gather(rotation[i], call->inputs[3], 0);
        rotation[i] = onnx_insert_axis(tn_slice(rotation[i], 2, 0, turned / 2, 1), 1);
    }
    bool interleaved = onnx_int(call, "interleaved", 0);
    int64_t step = interleaved ? 2 : 1;
    tn_node a = tn_slice(x, 3, 0, turned / 2, step);
    tn_node b = tn_slice(x, 3, interleaved ? 1 : turned / 2, turned / 2, step);
    tn_node pair[] = {tn_subtract(tn_multiply(a, rotation[0]), tn_multiply(b, rotation[1])),
                      tn_add(tn_multiply(a, rotation[1]), tn_multiply(b, rotation[0]))};
    shape.sizes[3] = turned;
    tn_node parts[] = {tn_reshape(tn_stack(pair, 2, interleaved ? 4 : 3), shape),
                       tn_slice(x, 3, turned % size, size - turned, 1)};
    return yield_heads(call, tn_concat(parts, 2, 3));
}

const onnx_op onnx_attention_ops[] = {
    {"Attention", 23, 3, 6, attention, .extra_outputs = 2},
    {"RotaryEmbedding", 23, 3, 4, .build = rotary_embedding},
    {0},
};
