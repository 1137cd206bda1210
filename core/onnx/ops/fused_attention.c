/* ONNX Runtime's own attention ops, and its rotary embedding. */
#include "onnx/ops/attend.h"
#include "onnx/ops/named.h"

enum { QUERY, KEYS, VALUES };

static tn_status refuse_input(const onnx_call *call, size_t index, const char *name)
{
    FAIL_UNLESS(!onnx_optional(call, index), TN_UNSUPPORTED, "not supported: its input %s", name);
    return TN_OK;
}

static tn_node positions_from(tn_node first, int64_t count)
{
    return tn_add(first, tn_range(tn_node_graph(first), tn_node_type(first), count, 0, 1));
}

/* ---- Attention and MultiHeadAttention ------------------------------------------------------- */

/* Which keys a mask of integers shows. A vector holds each sample's end, and then its start. */
static tn_node shown_keys(tn_node mask, const attention_parts *parts)
{
    int64_t batch = onnx_size(parts->query, 0), keys = onnx_size(parts->keys, 2);
    if (onnx_rank(mask) == 1) {
        tn_node key = tn_range(tn_node_graph(mask), tn_node_type(mask), keys, 0, 1);
        tn_node shown = tn_less(key, onnx_along(tn_slice(mask, 0, 0, batch, 1), 0, 4));
        if (onnx_count(mask) != 2 * batch)
            return shown;
        tn_node start = onnx_along(tn_slice(mask, 0, batch, batch, 1), 0, 4);
        return tn_and(shown, tn_greater_equal(key, start));
    }
    if (onnx_rank(mask) == 4) /* a square for all positions that there can be */
        mask =
            tn_slice(tn_slice(mask, 2, parts->past, onnx_size(parts->query, 2), 1), 3, 0, keys, 1);
    while (onnx_rank(mask) == 2 || onnx_rank(mask) == 3)
        mask = onnx_insert_axis(mask, 1);
    return tn_greater(mask, tn_scalar(mask, 0));
}

/* A hidden key's score is only lowered, so a sample that is all padding still attends. */
static tn_status attend_masked(onnx_call *call, attention_parts *parts, tn_node mask, tn_node bias)
{
    TN_TRY(tn_graph_status(call->graph));
    if (mask) {
        tn_node lowered = tn_fill(call->graph, tn_type_widen(tn_node_type(parts->query)), TN_SCALAR,
                                  onnx_float(call, "mask_filter_value", -10000));
        parts->mask = tn_where(shown_keys(mask, parts), tn_scalar(lowered, 0), lowered);
    }
    parts->mask = bias ? onnx_join_masks(parts->mask, bias) : parts->mask;
    bool is_causal = onnx_int(call, "unidirectional", 0) && onnx_size(parts->query, 2) > 1;
    parts->ahead = is_causal ? 0 : -1;
    tn_node y;
    TN_TRY(onnx_attend(parts, &y));
    return onnx_yield(call, onnx_join_heads(y));
}

static tn_status projected_attention(onnx_call *call)
{
    enum { TOKENS, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
    TN_TRY(onnx_refuse_attribute(call, "past_present_share_buffer"));
    TN_TRY(onnx_refuse_attribute(call, "do_rotary"));
    onnx_list sizes = onnx_ints(call, "qkv_hidden_sizes");
    REQUIRE(sizes.count == 0 || sizes.count == 3, "'qkv_hidden_sizes' must hold three sizes");
    REQUIRE(onnx_rank(call->inputs[TOKENS]) == 3, "its input must be [batch, tokens, size]");
    tn_node all = tn_matmul(call->inputs[TOKENS], call->inputs[WEIGHTS]), heads[3];
    all = onnx_optional(call, BIAS) ? tn_add(all, call->inputs[BIAS]) : all;
    tn_split(all, 2, sizes.count ? sizes.items : NULL, 3, heads);
    tn_node past = onnx_optional(call, PAST);
    for (int i = QUERY; i <= VALUES; i++) {
        TN_TRY(onnx_split_heads(heads[i], onnx_int(call, "num_heads", 0), &heads[i]));
        if (past && i != QUERY) {
            tn_node earlier = onnx_remove_axis(tn_slice(past, 0, i - KEYS, 1, 1), 0);
            heads[i] = tn_concat((tn_node[]){earlier, heads[i]}, 2, 2);
        }
    }
    if (call->output_count > 1 && *call->proto->output[1])
        call->outputs[1] = tn_stack(&heads[KEYS], 2, 0);
    attention_parts parts = onnx_attention_of(call, heads[QUERY], heads[KEYS], heads[VALUES]);
    parts.past = past ? onnx_size(past, 3) : 0;
    return attend_masked(call, &parts, onnx_optional(call, MASK), onnx_optional(call, SCORE_BIAS));
}

/* An input of rank 5, [batch, tokens, heads, parts, size], holds those after it too. */
static tn_status unpack_inputs(const onnx_call *call, tn_node *inputs)
{
    for (size_t i = QUERY; i <= VALUES; i++)
        inputs[i] = onnx_optional(call, i);
    for (size_t i = QUERY; i <= VALUES; i++) {
        REQUIRE(inputs[i], "its keys or values are left out");
        tn_shape shape = tn_node_shape(inputs[i]);
        if (shape.rank != 5)
            continue;
        tn_split(inputs[i], 3, NULL, 3 - i, &inputs[i]);
        for (size_t part = i; part <= VALUES; part++)
            inputs[part] = tn_reshape(inputs[part], TN_SHAPE(shape.sizes[0], shape.sizes[1],
                                                             shape.sizes[2] * shape.sizes[4]));
    }
    REQUIRE(onnx_rank(inputs[QUERY]) == 3, "its queries must be [batch, tokens, size]");
    return TN_OK;
}

static tn_status multi_head_attention(onnx_call *call)
{
    enum { BIAS = VALUES + 1, MASK, SCORE_BIAS, PAST_KEYS, PAST_VALUES, PAST_LENGTH, BEAMS };
    TN_TRY(refuse_input(call, PAST_LENGTH, "past_sequence_length"));
    TN_TRY(refuse_input(call, BEAMS, "cache_indirection"));
    tn_node heads[3], bias = onnx_optional(call, BIAS);
    TN_TRY(unpack_inputs(call, heads));
    int64_t width = onnx_size(heads[QUERY], 2);
    for (int i = QUERY; i <= VALUES; i++) {
        /* What comes split into heads has had its bias. */
        if (bias && onnx_rank(heads[i]) == 3)
            heads[i] = tn_add(heads[i], tn_slice(bias, 0, i * width, onnx_size(heads[i], 2), 1));
        TN_TRY(onnx_split_heads(heads[i], onnx_int(call, "num_heads", 0), &heads[i]));
        tn_node past = i == QUERY ? NULL : onnx_optional(call, (size_t)(PAST_KEYS + i - KEYS));
        call->outputs[i] = heads[i] =
            past ? tn_concat((tn_node[]){past, heads[i]}, 2, 2) : heads[i];
    }
    attention_parts parts = onnx_attention_of(call, heads[QUERY], heads[KEYS], heads[VALUES]);
    parts.past = onnx_optional(call, PAST_KEYS) ? onnx_size(call->inputs[PAST_KEYS], 2) : 0;
    TN_TRY(attend_masked(call, &parts, onnx_optional(call, MASK), onnx_optional(call, SCORE_BIAS)));
    if (call->output_count > 3)
        call->outputs[3] = onnx_scores(&parts, SCORES_MASKED);
    return TN_OK;
}

/* ---- RotaryEmbedding ------------------------------------------------------------------------ */

/* In the cosines and sines from input `tables` on. `positions` is [batch, tokens], or the first
 * token's alone. */
static tn_status look_up_rotation(const onnx_call *call, size_t tables, tn_node positions,
                                  int64_t tokens, tn_node *rotation)
{
    if (onnx_count(positions) == 1)
        positions = positions_from(tn_reshape(positions, TN_SHAPE(1, 1)), tokens);
    for (size_t i = 0; i < 2; i++) {
        REQUIRE(onnx_optional(call, tables + i), "its cosines or sines are left out");
        rotation[i] = tn_gather(call->inputs[tables + i], positions, 0);
    }
    return TN_OK;
}

/* Each pair turns by one of a token's three positions: in time, down or across. */
static tn_status multimodal_rotation(onnx_call *call, tn_node *rotation)
{
    onnx_list sections = onnx_ints(call, "mrope_section");
    REQUIRE(sections.count == 3, "'mrope_section' must hold three sizes");
    tn_node pair = tn_range(call->graph, TN_I32, onnx_size(call->inputs[2], 1), 0, 1), takes[3];
    double start = 0;
    for (int axis = 0; axis < 3; start += (double)sections.items[axis++])
        takes[axis] =
            onnx_int(call, "mrope_layout", 0)
                ? tn_and(tn_equal(tn_mod(pair, tn_scalar(pair, 3)), tn_scalar(pair, axis)),
                         tn_less(pair, tn_scalar(pair, 3 * (double)sections.items[axis])))
                : tn_greater_equal(pair, tn_scalar(pair, start));
    for (size_t i = 0; i < 2; i++) {
        tn_node by_axis[3];
        tn_split(tn_gather(call->inputs[2 + i], call->inputs[1], 0), 0, NULL, 3, by_axis);
        tn_node chosen = tn_where(takes[2], by_axis[2], tn_where(takes[1], by_axis[1], by_axis[0]));
        rotation[i] = onnx_times(onnx_remove_axis(chosen, 0), onnx_float(call, "scale", 1));
    }
    return TN_OK;
}

enum { ONE_POSITION, THREE_POSITIONS };

static tn_status rotary_embedding(onnx_call *call)
{
    tn_node x = call->inputs[0], rotation[2];
    int64_t heads = onnx_int(call, "num_heads", 0), pairs = onnx_size(call->inputs[2], 1);
    TN_TRY(onnx_split_heads(x, heads || !pairs ? heads : onnx_size(x, 2) / (2 * pairs), &x));
    if (call->op->variant == THREE_POSITIONS)
        TN_TRY(multimodal_rotation(call, rotation));
    else
        TN_TRY(look_up_rotation(call, 2, call->inputs[1], onnx_size(x, 2), rotation));
    int64_t turned = onnx_int(call, "rotary_embedding_dim", 0);
    TN_TRY(
        onnx_rotate(&x, rotation, turned ? turned : 2 * pairs, onnx_int(call, "interleaved", 0)));
    return onnx_yield(call, onnx_rank(call->inputs[0]) == 4 ? x : onnx_join_heads(x));
}

/* ---- GroupQueryAttention -------------------------------------------------------------------- */

enum grouped_input {
    CACHES = VALUES + 1,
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
        return positions_from(onnx_along(first, 0, 2), count);
    return is_prompt ? tn_slice(onnx_along(given, 0, 1), 0, 0, 1, 1) : given;
}

/* Normalises and turns the queries or the new keys. */
static tn_status prepare_heads(onnx_call *call, int which, tn_node positions, tn_node *x)
{
    tn_node scale = onnx_optional(call, (size_t)(NORM_SCALES + which));
    double epsilon = onnx_float(call, which == QUERY ? "q_norm_epsilon" : "k_norm_epsilon",
                                onnx_float(call, "qk_norm_epsilon", 1e-6));
    if (scale)
        *x = tn_normalize(*x, scale, NULL, TN_METHOD_RMS, TN_SHAPE(-1), epsilon, NULL);
    if (!onnx_int(call, "do_rotary", 0))
        return TN_OK;
    tn_node rotation[2];
    TN_TRY(look_up_rotation(call, ROTATION, positions, onnx_size(*x, 2), rotation));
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
    index = tn_where(fits, positions_from(index, count), tn_scalar(first, -1));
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

/* The samples' lengths stay on the device, so one plan serves every step of a cache that has room.
 * A sample shorter than the queries is a prompt with padding after it. */
static tn_status group_query_attention(onnx_call *call)
{
    TN_TRY(refuse_input(call, CACHE_SCALES, "k_scale"));
    TN_TRY(refuse_input(call, CACHE_SCALES + 1, "v_scale"));
    TN_TRY(refuse_input(call, QUERY_LENGTHS, "query_seqlens"));
    TN_TRY(onnx_refuse_attribute(call, "sliding_window_cache"));
    REQUIRE(onnx_optional(call, LAST_POSITIONS) && onnx_optional(call, LONGEST),
            "its lengths are left out");
    tn_node heads[3];
    int64_t longest = 0;
    TN_TRY(grouped_heads(call, heads));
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

const onnx_op onnx_fused_attention_ops[] = {
    {"Attention", 1, 2, 7, projected_attention, .extra_outputs = 1, .domain = MICROSOFT},
    {"GroupQueryAttention", 1, 1, QUERY_LENGTHS + 1, group_query_attention, .extra_outputs = 2,
     .known = INPUT(LONGEST), .statistics = INPUT(ROTATION) | INPUT(ROTATION + 1),
     .domain = MICROSOFT},
    {"MRotaryEmbedding", 1, 4, 4, rotary_embedding, .statistics = INPUT(2) | INPUT(3),
     .variant = THREE_POSITIONS, .domain = MICROSOFT},
    {"MultiHeadAttention", 1, 1, 10, multi_head_attention, .extra_outputs = 3, .domain = MICROSOFT},
    {"RotaryEmbedding", 1, 4, 4, rotary_embedding, .statistics = INPUT(2) | INPUT(3),
     .domain = MICROSOFT},
    {0},
};
