/* ONNX Runtime's GroupQueryAttention: a decoder's attention, with its rotation and its caches. */
#include "onnx/ops/attend.h"
#include "onnx/ops/named.h"

enum grouped_input {
    QUERY,
    KEYS,
    VALUES,
    CACHES,
    LAST_POSITIONS = CACHES + 2,
    LONGEST,
    ROTATION,
    POSITIONS = ROTATION + 2,
    GROUPED_BIAS,
    SINK,
    CACHE_SCALES,
    NORM_SCALES = CACHE_SCALES + 2,
    QUERY_LENGTHS = NORM_SCALES + 2,
};

static tn_status grouped_heads(onnx_call *call, tn_node *heads)
{
    int64_t groups = onnx_int(call, "kv_num_heads", 0);
    const int64_t counts[] = {onnx_int(call, "num_heads", 0), groups, groups};
    REQUIRE(counts[QUERY] > 0 && counts[QUERY] <= INT32_MAX && groups > 0 &&
                groups <= counts[QUERY],
            "'num_heads' or 'kv_num_heads' is missing or out of range");
    REQUIRE(onnx_rank(call->inputs[QUERY]) == 3, "its queries must be [batch, tokens, size]");
    if (!call->inputs[KEYS] && !call->inputs[VALUES]) {
        TN_TRY(onnx_split_heads(call->inputs[QUERY], counts[QUERY] + 2 * groups, heads));
        tn_split(heads[QUERY], 1, counts, 3, heads);
        return TN_OK;
    }
    REQUIRE(call->inputs[KEYS] && call->inputs[VALUES], "its keys or values are left out");
    for (int i = QUERY; i <= VALUES; i++)
        TN_TRY(onnx_split_heads(call->inputs[i], counts[i], &heads[i]));
    return TN_OK;
}

/* Where the new tokens stand for their rotation. Of a prompt's own ids only the first counts. */
static tn_node turning_positions(const onnx_call *call, tn_node first, int64_t count,
                                 bool is_prompt)
{
    tn_node given = onnx_optional(call, POSITIONS);
    if (!given)
        return onnx_positions_from(onnx_along(first, 0, 2), count);
    return is_prompt ? tn_slice(onnx_along(given, 0, 1), 0, 0, 1, 1) : given;
}

/* Normalises and turns the queries or the new keys. */
static tn_status prepare_heads(onnx_call *call, int which, tn_node positions, tn_node *x)
{
    tn_node scale = onnx_optional(call, NORM_SCALES + (size_t)which);
    double epsilon = onnx_float(call, which == QUERY ? "q_norm_epsilon" : "k_norm_epsilon",
                                onnx_float(call, "qk_norm_epsilon", 1e-6));
    if (scale)
        *x = tn_normalize(*x, scale, NULL, TN_METHOD_RMS, TN_SHAPE(-1), epsilon, NULL);
    if (!onnx_int(call, "do_rotary", 0))
        return TN_OK;
    tn_node rotation[2];
    TN_TRY(onnx_look_up_rotation(call, ROTATION, positions, onnx_size(*x, 2), rotation));
    return onnx_rotate(x, rotation, 2 * onnx_size(call->inputs[ROTATION], 1),
                       onnx_int(call, "rotary_interleaved", 0));
}

/* The cache with `rows` from each sample's `first` position on. It grows if it lacks room for the
 * longest sample, and is otherwise only written to. */
static tn_node write_cache(tn_node cache, tn_node rows, tn_node first, int64_t capacity)
{
    tn_graph *graph = tn_node_graph(rows);
    tn_shape shape = tn_node_shape(rows);
    int64_t batch = shape.sizes[0], heads = shape.sizes[1], count = shape.sizes[2];
    int64_t held = cache ? onnx_size(cache, 2) : 0;
    shape.sizes[2] = capacity;
    if (count == capacity)
        return rows;
    first = onnx_along(first, 0, 4);
    if (!cache) {
        cache = tn_fill(graph, tn_node_type(rows), shape, 0);
    } else if (held < capacity) {
        tn_node is_written = tn_less(onnx_along(tn_range(graph, TN_I32, held, 0, 1), 2, 4), first);
        cache = tn_pad(tn_where(is_written, cache, tn_scalar(cache, 0)), TN_SHAPE(0, 0, 0, 0),
                       TN_SHAPE(0, 0, capacity - held, 0), TN_PAD_CONSTANT, 0);
    }
    tn_node starts = tn_range(graph, TN_I32, batch * heads, 0, (double)capacity);
    tn_node index = tn_add(tn_reshape(starts, TN_SHAPE(batch, heads, 1, 1)), first);
    /* A position past the capacity is reported, and does not reach the next head. */
    tn_node fits = tn_less_equal(first, tn_scalar(first, (double)(capacity - count)));
    index = tn_where(fits, onnx_positions_from(index, count), tn_scalar(first, -1));
    tn_node flat = tn_reshape(cache, TN_SHAPE(batch * heads * capacity, shape.sizes[3]));
    return tn_reshape(tn_scatter(flat, onnx_remove_axis(index, 2), rows, 0, TN_METHOD_REPLACE),
                      shape);
}

static tn_status attend_grouped(onnx_call *call, attention_parts *parts)
{
    int64_t window = onnx_int(call, "local_window_size", -1), keys = onnx_size(parts->keys, 2);
    parts->behind = window > 0 ? window - 1 : -1;
    parts->sink = onnx_optional(call, SINK);
    if (!parts->sink && onnx_int(call, "smooth_softmax", 0) == 1)
        parts->sink = tn_scalar(parts->query, 0);
    tn_node bias = onnx_optional(call, GROUPED_BIAS), y;
    if (bias)
        parts->mask = tn_pad(bias, TN_SHAPE(0, 0, 0, 0),
                             TN_SHAPE(0, 0, 0, keys - onnx_size(bias, 3)), TN_PAD_CONSTANT, 0);
    TN_TRY(onnx_attend(parts, &y));
    return onnx_yield(call, onnx_join_heads(y));
}

/* The piece says where its tokens stand, which the node's lengths have been shown to agree with. */
static tn_status attend_to_piece(onnx_call *call, tn_node *heads)
{
    const tn_piece *piece = call->piece;
    tn_node given = onnx_optional(call, POSITIONS);
    for (int i = QUERY; i <= KEYS; i++)
        TN_TRY(prepare_heads(call, i, given ? given : piece->positions, &heads[i]));
    for (int i = KEYS; i <= VALUES; i++)
        call->outputs[i] = tn_piece_cache(piece, call->proto->input[CACHES + i - KEYS], heads[i]);
    attention_parts parts =
        onnx_attention_of(call, heads[QUERY], call->outputs[KEYS], call->outputs[VALUES]);
    parts.ahead = 0;
    parts.ends_at_length = true;
    parts.length = piece->length;
    return attend_grouped(call, &parts);
}

/* The samples' lengths stay on the device, so one plan serves every step of a cache that has room.
 * A sample shorter than the queries is a prompt with padding after it. */
static tn_status group_query_attention(onnx_call *call)
{
    TN_TRY(onnx_refuse_input(call, CACHE_SCALES, "k_scale"));
    TN_TRY(onnx_refuse_input(call, CACHE_SCALES + 1, "v_scale"));
    TN_TRY(onnx_refuse_input(call, QUERY_LENGTHS, "query_seqlens"));
    TN_TRY(onnx_refuse_attribute(call, "sliding_window_cache"));
    REQUIRE(onnx_optional(call, LAST_POSITIONS) && onnx_optional(call, LONGEST),
            "its lengths are left out");
    tn_node heads[3];
    int64_t longest = 0;
    TN_TRY(grouped_heads(call, heads));
    if (call->piece)
        return attend_to_piece(call, heads);
    TN_TRY(onnx_input_int(call, LONGEST, &longest));
    int64_t batch = onnx_size(heads[QUERY], 0), count = onnx_size(heads[QUERY], 2);
    int64_t held = call->inputs[CACHES] ? onnx_size(call->inputs[CACHES], 2) : 0;
    int64_t capacity = held > longest ? held : longest;
    REQUIRE(capacity >= count, "a total length of %" PRId64 " cannot hold %" PRId64 " tokens",
            longest, count);
    FAIL_UNLESS((double)batch * (double)onnx_size(heads[KEYS], 1) * (double)capacity <= INT32_MAX,
                TN_UNSUPPORTED, "not supported: a cache of 2^31 rows or more");
    tn_node length = tn_reshape(tn_cast(call->inputs[LAST_POSITIONS], TN_I32), TN_SHAPE(batch));
    length = onnx_plus(length, 1);
    tn_node first = tn_maximum(onnx_plus(length, -(double)count), tn_scalar(length, 0));
    tn_node positions = turning_positions(call, first, count, longest == count);
    for (int i = QUERY; i <= KEYS; i++)
        TN_TRY(prepare_heads(call, i, positions, &heads[i]));
    TN_TRY(tn_graph_status(call->graph));
    for (int i = KEYS; i <= VALUES; i++)
        call->outputs[i] = write_cache(call->inputs[CACHES + i - KEYS], heads[i], first, capacity);
    attention_parts parts =
        onnx_attention_of(call, heads[QUERY], call->outputs[KEYS], call->outputs[VALUES]);
    parts.ahead = onnx_int(call, "causal", 1) ? 0 : -1;
    parts.ends_at_length = parts.ahead == 0 && longest > count;
    parts.length = parts.ends_at_length ? onnx_plus(first, (double)count) : length;
    return attend_grouped(call, &parts);
}

const onnx_op onnx_grouped_attention_ops[] = {
    {"GroupQueryAttention", 1, 1, QUERY_LENGTHS + 1, group_query_attention, .extra_outputs = 2,
     .known = INPUT(LONGEST), .statistics = INPUT(ROTATION) | INPUT(ROTATION + 1),
     .domain = ONNX_MICROSOFT},
    {0},
};
