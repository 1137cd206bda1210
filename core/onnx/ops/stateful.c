/* The layers of decoders that carry a state of fixed size from call to call: CausalConvWithState
 * and LinearAttention. */
#include "onnx/ops/attend.h"
#include "onnx/ops/named.h"

#include <math.h>

static tn_status causal_conv(onnx_call *call)
{
    tn_node x = call->inputs[0], weights = call->inputs[1], past = onnx_optional(call, 3);
    int activation;
    TN_TRY(onnx_choice(call, "activation", (const char *[]){"none", "silu", "swish", NULL},
                       &activation));
    int64_t dilation = onnx_int(call, "dilation", 1), length = onnx_size(x, 2), history;
    REQUIRE(onnx_rank(x) == 3 && dilation > 0 && onnx_size(weights, 2) > 0 &&
                !__builtin_mul_overflow(onnx_size(weights, 2) - 1, dilation, &history),
            "input %s, weights %s and the dilation do not fit",
            tn_shape_format(tn_node_shape(x)).text, tn_shape_format(tn_node_shape(weights)).text);
    tn_shape state = TN_SHAPE(onnx_size(x, 0), onnx_size(x, 1), history);
    past = past ? past : tn_fill(call->graph, tn_node_type(x), state, 0);
    REQUIRE(tn_shape_equal(tn_node_shape(past), state), "the past state is not %s",
            tn_shape_format(state).text);
    tn_node all = tn_concat((tn_node[]){past, x}, 2, 2);
    call->outputs[1] = tn_slice(all, 2, length, history, 1);
    if (!onnx_count(x))
        return onnx_yield(call, x);
    tn_window_options window = {sizeof window, .dilation = {dilation}, .groups = state.sizes[1]};
    tn_node y = tn_conv(all, weights, onnx_optional(call, 2), &window);
    return onnx_yield(call, activation ? tn_silu(y) : y);
}

/* Each is [batch, state heads, tokens, ...] in f32, and only the last two may be NULL. */
typedef struct token_inputs {
    tn_node queries;                     /* [..., those that read the head, key size] */
    tn_node keys, values, decays, rates; /* [..., size] */
} token_inputs;

static tn_node at_token(tn_node x, int64_t token)
{
    return tn_slice(x, 2, token, 1, 1);
}

/* Moves the state [batch, heads, key size, value size] on by one token, and reads it. */
static tn_node take_token(const token_inputs *in, int64_t token, tn_node *state)
{
    tn_node key = at_token(in->keys, token), update = at_token(in->values, token);
    if (in->decays)
        *state = tn_multiply(*state, tn_transpose(at_token(in->decays, token), 2, 3));
    if (in->rates)
        update =
            tn_multiply(at_token(in->rates, token), tn_subtract(update, tn_matmul(key, *state)));
    *state = tn_add(*state, tn_multiply(tn_transpose(key, 2, 3), update));
    return tn_matmul(onnx_remove_axis(at_token(in->queries, token), 2), *state);
}

/* Splits an input into `heads`, each of which is then there `repeats` times. */
static tn_status read_heads(onnx_call *call, size_t index, int64_t heads, int64_t repeats,
                            tn_node *x)
{
    tn_node given = onnx_optional(call, index), query = call->inputs[0];
    REQUIRE(given && onnx_rank(given) == 3 && onnx_size(given, 0) == onnx_size(query, 0) &&
                onnx_size(given, 1) == onnx_size(query, 1),
            "input %zu is missing, or is not [batch, tokens, size]", index);
    TN_TRY(onnx_split_heads(tn_cast(given, TN_F32), heads, x));
    tn_shape shape = tn_node_shape(*x);
    *x = tn_repeat(onnx_insert_axis(*x, 2), TN_SHAPE(1, 1, repeats, 1, 1));
    shape.sizes[1] *= repeats;
    *x = tn_reshape(*x, shape);
    return tn_graph_status(call->graph);
}

static tn_status read_token_inputs(onnx_call *call, token_inputs *in)
{
    enum { GATED_DELTA, GATED, DELTA };
    int rule;
    TN_TRY(onnx_choice(call, "update_rule",
                       (const char *[]){"gated_delta", "gated", "delta", "linear", NULL}, &rule));
    int64_t query_heads = onnx_int(call, "q_num_heads", 0),
            key_heads = onnx_int(call, "kv_num_heads", 0);
    int64_t heads = onnx_int(call, "v_num_heads", 0);
    heads = heads ? heads : key_heads;
    if (!strcmp(onnx_domain(call->proto->domain), ONNX_MICROSOFT) && key_heads > query_heads)
        key_heads = query_heads; /* there the attribute counts the heads of values */
    REQUIRE(key_heads > 0 && heads > 0 && heads % key_heads == 0 && query_heads > 0 &&
                query_heads % key_heads == 0 && (heads == key_heads || query_heads == key_heads),
            "its numbers of heads do not fit each other");
    *in = (token_inputs){0};
    TN_TRY(read_heads(call, 2, heads, 1, &in->values));
    TN_TRY(read_heads(call, 1, key_heads, heads / key_heads, &in->keys));
    TN_TRY(read_heads(call, 0, query_heads, heads / key_heads, &in->queries));
    tn_shape all = tn_node_shape(in->queries);
    tn_shape grouped =
        TN_SHAPE(all.sizes[0], heads, all.sizes[1] / heads, all.sizes[2], all.sizes[3]);
    in->queries = tn_transpose(tn_reshape(in->queries, grouped), 2, 3);
    if (rule == GATED_DELTA || rule == GATED) {
        TN_TRY(read_heads(call, 4, heads, 1, &in->decays));
        in->decays = tn_exp(in->decays);
    }
    if (rule != GATED_DELTA && rule != DELTA)
        return TN_OK;
    bool is_shared = onnx_optional(call, 5) && onnx_size(call->inputs[5], 2) == 1;
    return read_heads(call, 5, is_shared ? 1 : heads, 1, &in->rates);
}

/* The recurrence is unrolled. Without tokens, the lists hold one empty tensor. */
static tn_status linear_attention(onnx_call *call)
{
    token_inputs in;
    TN_TRY(read_token_inputs(call, &in));
    tn_node past = onnx_optional(call, 3);
    tn_type type = tn_node_type(call->inputs[0]), state_type = past ? tn_node_type(past) : type;
    int64_t batch = onnx_size(in.keys, 0), heads = onnx_size(in.keys, 1),
            tokens = onnx_size(in.keys, 2);
    int64_t key_size = onnx_size(in.keys, 3), value_size = onnx_size(in.values, 3);
    tn_shape shape = TN_SHAPE(batch, heads, key_size, value_size);
    tn_node state = past ? tn_cast(past, TN_F32) : tn_fill(call->graph, TN_F32, shape, 0);
    REQUIRE(tn_shape_equal(tn_node_shape(state), shape), "the past state is not %s",
            tn_shape_format(shape).text);
    tn_node *results = onnx_pool_alloc(call->pool, (uint64_t)tokens + 1, 2 * sizeof(tn_node));
    TRY_ALLOC(results);
    tn_node *states = results + tokens + 1;
    int64_t width = heads * onnx_size(in.queries, 3) * value_size;
    results[0] = tn_fill(call->graph, type, TN_SHAPE(batch, 0, width), 0);
    states[0] =
        tn_fill(call->graph, state_type, TN_SHAPE(batch, 0, heads, key_size, value_size), 0);
    double scale = onnx_float(call, "scale", 0);
    in.queries = onnx_times(in.queries, scale != 0 ? scale : 1 / sqrt((double)key_size));
    for (int64_t token = 0; token < tokens && !tn_graph_status(call->graph); token++) {
        results[token + 1] =
            tn_reshape(tn_cast(take_token(&in, token, &state), type), TN_SHAPE(batch, 1, width));
        states[token + 1] = onnx_insert_axis(tn_cast(state, state_type), 1);
    }
    TN_TRY(tn_graph_status(call->graph));
    call->outputs[1] = tn_cast(state, state_type);
    call->outputs[2] = tn_concat(states, (size_t)tokens + 1, 1);
    return onnx_yield(call, tn_concat(results, (size_t)tokens + 1, 1));
}

const onnx_op onnx_stateful_ops[] = {
    {"CausalConvWithState", 1, 2, 4, causal_conv, .extra_outputs = 1},
    {"LinearAttention", 1, 3, 6, linear_attention, .extra_outputs = 2},
    {0},
};
