/* Attention, and its gradient. The primitives have their tokens before their heads, so the result
 * lies as the product that follows wants it. */
#include "graph/attention_parts.h"
#include "graph/build.h"
#include "ops/record.h"

#include <math.h>
#include <string.h>

/* The simpler form makes the softmax afresh, so no gradient goes to the statistics. */
static void backprop_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                              tn_node *gradients)
{
    bool needed[ATTENTION_BACKPROP_INPUTS];
    memcpy(needed, wanted, sizeof needed);
    needed[ATTENTION_GIVEN_MAXIMUM] = needed[ATTENTION_GIVEN_SUM] = false;
    gradient_by_parts(node, dy, needed, gradients);
}

static void attention_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                               tn_node *gradients)
{
    const tn_node *forward = node->as.op->results;
    tn_node inputs[ATTENTION_BACKPROP_INPUTS];
    memcpy(inputs, node->inputs, ATTENTION_INPUTS * sizeof(tn_node));
    inputs[ATTENTION_GIVEN_MAXIMUM] = forward[ATTENTION_MAXIMUM];
    inputs[ATTENTION_GIVEN_SUM] = forward[ATTENTION_SUM];
    inputs[ATTENTION_DY] = dy[ATTENTION_Y];
    tn_node terms = tn_multiply(widen(dy[ATTENTION_Y]), widen(forward[ATTENTION_Y]));
    inputs[ATTENTION_DOT] = tn_transpose(tn_reduce(terms, TN_METHOD_SUM, TN_SHAPE(3), false), 1, 2);

    tn_node q = inputs[ATTENTION_Q], k = inputs[ATTENTION_K], v = inputs[ATTENTION_V];
    if (wanted[ATTENTION_MASK] && !graph_failed(node->graph)) {
        attention_gradients_by_parts(inputs, node->as.op->attributes.attention, gradients);
        tn_node mask = inputs[ATTENTION_MASK], ds = gradients[ATTENTION_MASK];
        gradients[ATTENTION_MASK] = tn_cast(sum_to_shape(ds, mask->shape), mask->type);
        /* The parts give the other gradients for less work, unless they had to widen the type. */
        if (q->type == tn_type_widen(q->type))
            return;
    }
    op_draft draft = {
        .op = {.attributes = node->as.op->attributes, .expand = expand_attention_backprop},
        .gradient = backprop_gradient,
        .types = (const tn_type[]){q->type, q->type, q->type},
        .shapes = (const tn_shape[]){q->shape, k->shape, v->shape}};
    draft.op.attributes.kind = TN_OP_ATTENTION_BACKPROP;
    node_add_op(node->graph, &draft, inputs, ATTENTION_BACKPROP_INPUTS, gradients);
}

static tn_node add_attention(const tn_node *inputs, const tn_attention_settings *settings)
{
    tn_node q = inputs[ATTENTION_Q], results[ATTENTION_OUTPUTS];
    tn_type wide = tn_type_widen(q->type);
    tn_shape rows = TN_SHAPE(q->shape.sizes[0], q->shape.sizes[2], q->shape.sizes[1]);
    op_draft draft = {
        .op = {.attributes = {.kind = TN_OP_ATTENTION, .output_count = ATTENTION_OUTPUTS},
               .expand = expand_attention},
        .gradient = attention_gradient,
        .types = (const tn_type[]){q->type, wide, wide},
        .shapes = (const tn_shape[]){shape_with(q->shape, 3, last_size(inputs[ATTENTION_V])), rows,
                                     rows}};
    if (!(draft.op.attributes.attention = arena_copy(&q->graph->pool, settings, sizeof *settings)))
        return graph_keep(q->graph, out_of_memory());
    node_add_op(q->graph, &draft, inputs, ATTENTION_INPUTS, results);
    return results[ATTENTION_Y];
}

/* Counting from 1 at the end. An axis that x lacks has size 1. */
static int64_t size_from_end(tn_node x, int64_t place)
{
    return place <= x->shape.rank ? x->shape.sizes[x->shape.rank - place] : 1;
}

/* The axes before the last three. */
static tn_shape batch_of(tn_node x)
{
    tn_shape batch = x->shape;
    batch.rank = batch.rank > 3 ? batch.rank - 3 : 0;
    return batch;
}

/* x broadcast to the batch and the heads, as [B, heads, ., .]. */
static tn_node with_four_axes(tn_node x, tn_shape batch, int64_t heads)
{
    tn_shape flat = TN_SHAPE(tn_shape_elements(batch), heads, size_from_end(x, 2), last_size(x));
    for (int axis = 1; axis < 4; axis++)
        batch.sizes[batch.rank++] = flat.sizes[axis];
    return tn_reshape(tn_broadcast(x, batch), flat);
}

static tn_node mask_operand(tn_node mask, tn_shape batch, tn_type type)
{
    if (mask->type != TN_BOOL && mask->type != type)
        mask = tn_cast(mask, tn_type_widen(type));
    bool is_shared = tn_shape_elements(batch_of(mask)) == 1;
    return with_four_axes(mask, is_shared ? batch_of(mask) : batch, size_from_end(mask, 3));
}

static tn_status check_operands(tn_node q, tn_node k, tn_node v, tn_node mask, tn_node length)
{
    TN_TRY(check_types(FLOATS, NODES(q, k, v)));
    REQUIRE(!mask || type_is_in(mask->type, FLOATS | BOOLS),
            "the mask must be a float or a bool; convert one of ones and zeros with tn_cast");
    TN_TRY(check_types(INDICES, &length, 1));
    REQUIRE(q->shape.rank >= 2 && k->shape.rank >= 2 && v->shape.rank >= 2,
            "q, k and v must be [..., tokens, size]");
    REQUIRE(last_size(q) == last_size(k), "the queries and the keys differ in size");
    REQUIRE(size_from_end(k, 2) == size_from_end(v, 2), "the keys and the values differ in number");
    return TN_OK;
}

/* [..., H, M, N], and G. */
static tn_status find_shapes(tn_node q, tn_node k, tn_node v, tn_shape *scores, int64_t *key_heads)
{
    tn_shape memory = k->shape, values = v->shape;
    memory.rank -= 2;
    values.rank -= 2;
    TN_TRY(broadcast_shapes(&memory, values));
    *key_heads = memory.rank ? memory.sizes[memory.rank - 1] : 1;
    int64_t heads = size_from_end(q, 3);
    if (memory.rank && heads != 1) {
        REQUIRE(heads == *key_heads || (*key_heads > 0 && heads % *key_heads == 0),
                "%" PRId64 " heads of queries cannot share %" PRId64, heads, *key_heads);
        memory.sizes[memory.rank - 1] = heads;
    }
    *scores = q->shape;
    scores->rank -= 2;
    TN_TRY(broadcast_shapes(scores, memory));
    scores->sizes[scores->rank++] = size_from_end(q, 2);
    scores->sizes[scores->rank++] = size_from_end(k, 2);
    return TN_OK;
}

static tn_node attention(tn_node q, tn_node k, tn_node v, tn_node mask,
                         const tn_attention_options *options)
{
    BEGIN_OP_WITH_OPTIONAL("attention", 3, q, k, v, mask, options->length);
    tn_shape scores, joint;
    int64_t key_heads;
    OP_TRY(check_operands(q, k, v, mask, options->length));
    OP_TRY(find_shapes(q, k, v, &scores, &key_heads));
    joint = scores;
    OP_REQUIRE(
        !mask || (broadcast_shapes(&joint, mask->shape) == TN_OK && tn_shape_equal(joint, scores)),
        "the mask must broadcast to %s", SHAPE_TEXT(scores));
    tn_attention_settings settings = {sizeof settings, options->flags, options->scale,
                                      options->window};
    OP_TRY(check_attention_settings(&settings));
    OP_REQUIRE(options->dropout >= 0 && options->dropout <= 1, "the dropout must be from 0 to 1");
    tn_shape shape = shape_with(scores, (int)scores.rank - 1, last_size(v)), batch = scores;
    if (tn_shape_elements(scores) == 0 || is_empty(v))
        return tn_fill(scope.graph, q->type, shape, 0);
    OP_REQUIRE(last_size(q) > 0, "the queries have size 0");
    if (settings.scale == 0)
        settings.scale = 1 / sqrt((double)last_size(q));

    batch.rank = scores.rank > 3 ? scores.rank - 3 : 0;
    int64_t heads = scores.rank > 2 ? scores.sizes[batch.rank] : 1;
    tn_node inputs[ATTENTION_INPUTS] = {q, k, v};
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++)
        inputs[i] = tn_transpose(
            with_four_axes(inputs[i], batch, i == ATTENTION_Q ? heads : key_heads), 1, 2);
    if (mask)
        inputs[ATTENTION_MASK] = mask_operand(mask, batch, q->type);
    if (options->length)
        inputs[ATTENTION_LENGTH] = tn_reshape(tn_broadcast(options->length, batch), TN_SHAPE(-1));
    if (graph_failed(scope.graph))
        return &scope.graph->placeholder;
    tn_node y = options->dropout > 0 && scope.graph->training
                    ? attention_with_dropout(inputs, &settings, options->dropout)
                    : add_attention(inputs, &settings);
    return tn_reshape(tn_transpose(y, 1, 2), shape);
}

tn_node tn_attention(tn_node q, tn_node k, tn_node v, tn_node mask,
                     const tn_attention_options *options)
{
    BEGIN_OP_WITH_OPTIONAL("attention", 3, q, k, v, mask);
    OP_REQUIRE(!options || TN_HAS(options, length), "the size of the options is not set");
    autocast_operands(&scope, &q, &k, &v);
    return attention(q, k, v, mask, options ? options : &(tn_attention_options){0});
}
