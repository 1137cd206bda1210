/* The graph that reads one piece: what the model is given, its caches, and what becomes of its
 * logits. A cache lies as [B * capacity, G * D], so that a token's keys are one row. */
#include "graph/recognize.h"
#include "session/decoder.h"

enum { MOST_DEPTH = 12 }; /* of the nodes between the model's last product and its logits */

typedef struct piece_under_way {
    tn_piece shown;
    tn_decoder *decoder;
    int64_t sequence; /* with a plan for each length; else 0 */
    int64_t batch, width;
} piece_under_way;

static const piece_under_way *under_way(const tn_piece *piece)
{
    return (const piece_under_way *)piece;
}

static tn_graph *graph_of(const tn_piece *piece)
{
    return piece ? piece->tokens->graph : NULL;
}

/* ---- What a model calls --------------------------------------------------------------------- */

static tn_node cache_node(const piece_under_way *piece, const char *name, tn_type type,
                          int64_t row_size)
{
    BEGIN_SOURCE(graph_of(&piece->shown), "cache");
    OP_REQUIRE(name && *name, "it needs a name");
    tn_decoder *owner = piece->decoder;
    name = scoped_name(scope.graph, name);
    tn_shape shape = TN_SHAPE(piece->batch * owner->options.capacity, row_size);
    named_tensor *cache = find_named(&owner->caches, name, piece->sequence);
    if (!cache)
        OP_TRY(add_named(owner, &owner->caches, (named_tensor){name, .sequence = piece->sequence},
                         type, shape, &cache));
    tn_node node = graph_parameter(scope.graph, cache->tensor);
    OP_REQUIRE(node->type == type && tn_shape_equal(node->shape, shape),
               "\"%.200s\" was made as %s%s", name, tn_type_name(node->type),
               SHAPE_TEXT(node->shape));
    return node;
}

static tn_node first_rows(const piece_under_way *piece, tn_node cache, int64_t heads, int64_t count)
{
    cache = tn_reshape(cache, TN_SHAPE(piece->batch, piece->decoder->options.capacity, heads, -1));
    return tn_transpose(tn_slice(cache, 1, 0, count, 1), 1, 2);
}

tn_node tn_piece_cache(const tn_piece *shown, const char *name, tn_node x)
{
    BEGIN_SCOPE(graph_of(shown), "cache", &x, 1, ALL_REQUIRED);
    OP_REQUIRE(shown, "the piece is NULL");
    const piece_under_way *piece = under_way(shown);
    const int64_t heads = x->shape.sizes[1], count = x->shape.sizes[2];
    bool is_whole = has_each_length(piece->decoder) && count == shown->rows;
    OP_REQUIRE(x->shape.rank == 4 && x->shape.sizes[0] == piece->batch && !is_empty(x) &&
                   (count == piece->width || is_whole),
               "it takes [%" PRId64 ", heads, %" PRId64 ", size]", piece->batch, piece->width);
    tn_node cache = cache_node(piece, name, x->type, heads * last_size(x)),
            index = shown->positions;
    if (is_whole)
        index = tn_range(scope.graph, TN_I32, count, 0, 1);
    if (piece->batch > 1)
        index = tn_add(
            index, tn_reshape(tn_range(scope.graph, TN_I32, piece->batch, 0, (double)shown->rows),
                              TN_SHAPE(-1, 1)));
    tn_node rows = tn_reshape(tn_transpose(x, 1, 2), TN_SHAPE(piece->batch * count, -1));
    tn_node written =
        tn_scatter(cache, tn_reshape(index, TN_SHAPE(-1)), rows, 0, TN_METHOD_REPLACE);
    tn_assign(cache, written);
    return first_rows(piece, written, heads, shown->rows);
}

tn_node tn_piece_past(const tn_piece *shown, const char *name, tn_type type, int64_t heads,
                      int64_t size)
{
    BEGIN_SOURCE(graph_of(shown), "past");
    OP_REQUIRE(shown && has_each_length(under_way(shown)->decoder),
               "it needs TN_DECODER_EACH_LENGTH");
    OP_REQUIRE(tn_shape_elements(TN_SHAPE(heads, size)) > 0, "the sizes must be positive");
    const piece_under_way *piece = under_way(shown);
    return first_rows(piece, cache_node(piece, name, type, heads * size), heads,
                      shown->rows - piece->width);
}

tn_node tn_piece_mask(const tn_piece *shown, int64_t window)
{
    BEGIN_SOURCE(graph_of(shown), "mask");
    OP_REQUIRE(shown && window >= 0, "it needs a piece, and a window that is not negative");
    return mask_up_to(shown->length, under_way(shown)->width, shown->rows, window);
}

tn_node tn_piece_input(const tn_piece *shown, const char *name)
{
    const piece_under_way *piece = under_way(shown);
    const named_tensor *input = piece && name ? find_named(&piece->decoder->inputs, name, 0) : NULL;
    if (!input)
        return NULL;
    tn_node all = graph_parameter(graph_of(shown), input->tensor);
    bool is_batched = all->shape.rank > 0 && all->shape.sizes[0] == piece->decoder->batch;
    return is_batched ? tn_slice(all, 0, piece->sequence, piece->batch, 1) : all;
}

/* ---- The logits ----------------------------------------------------------------------------- */

static tn_node product_of_rows(tn_node op, tn_node result, tn_node index)
{
    tn_node inputs[TN_MAX_OPERANDS];
    for (uint32_t i = 0; i < op->input_count; i++)
        inputs[i] = i == 0 ? tn_gather(op->inputs[0], index, 0) : op->inputs[i];
    return node_add_single((op_draft){*op->as.op, .gradient = op->gradient}, result->type,
                           shape_with(result->shape, 0, last_size(index)), inputs, op->input_count);
}

/* The rows at `index` of x as a matrix. They are picked before the product that makes x, if there
 * is one, so that it computes no others. */
static tn_node pick_rows(tn_node x, tn_node index, int depth)
{
    BEGIN_OP("last token", x, index);
    tn_node input = x->input_count ? x->inputs[0] : x;
    tn_shape shape = TN_SHAPE(last_size(index), last_size(x));
    if (x->kind == NODE_FILL)
        return refill(x, x->type, shape);
    if (x->kind == NODE_BROADCAST && tn_shape_elements(input->shape) == last_size(input))
        return tn_broadcast(tn_reshape(input, TN_SHAPE(-1)), shape);
    if ((primitive_behind(x, TN_OP_MATMUL) || primitive_behind(x, TN_OP_MATMUL_QUANTIZED)) &&
        x->shape.rank == 2)
        return product_of_rows(input, x, index);
    if (depth < MOST_DEPTH &&
        (x->kind == NODE_IDENTITY || (x->kind == NODE_RESHAPE && last_size(input) == last_size(x))))
        return pick_rows(input, index, depth + 1);
    if (depth == MOST_DEPTH || x->kind != NODE_ELEMENTWISE)
        return tn_gather(tn_reshape(x, TN_SHAPE(-1, last_size(x))), index, 0);
    tn_node operands[3];
    for (uint32_t i = 0; i < x->input_count; i++)
        operands[i] = pick_rows(x->inputs[i], index, depth + 1);
    return node_add_elementwise(*x, operands, x->input_count);
}

/* Gives the f32 logits [B, V] after each sequence's first `counts` tokens. */
static tn_status build_model(piece_under_way *piece, tn_node starts, tn_node counts,
                             tn_node *logits)
{
    const tn_decoder_model *model = &piece->decoder->model;
    tn_graph *graph = starts->graph;
    piece->shown.positions = tn_reshape(starts, TN_SHAPE(-1, 1));
    if (piece->width > 1)
        piece->shown.positions =
            tn_add(piece->shown.positions, tn_range(graph, TN_I32, piece->width, 0, 1));
    piece->shown.length = plus(starts, (double)piece->width);
    tn_node all = NULL;
    tn_status status = model->build(model->user, &piece->shown, &all);
    TN_TRY(tn_graph_status(graph));
    TN_TRY(status);
    REQUIRE(all && all->graph == graph, "the model has given no logits");

    int64_t rows = tn_shape_elements(all->shape) / model->vocabulary;
    bool is_last = rows == piece->batch && (model->flags || piece->width == 1);
    REQUIRE(tn_type_is_float(all->type) && last_size(all) == model->vocabulary &&
                (is_last || rows == piece->batch * piece->width),
            "the logits are %s%s, not floats [%" PRId64 ", %" PRId64 ", %" PRId64 "]",
            tn_type_name(all->type), SHAPE_TEXT(all->shape), piece->batch, piece->width,
            model->vocabulary);
    tn_graph_set_label(graph, "logits");
    if (!is_last)
        all = pick_rows(
            all, tn_add(counts, tn_range(graph, TN_I32, piece->batch, -1, (double)piece->width)),
            0);
    *logits = tn_cast(tn_reshape(all, TN_SHAPE(piece->batch, -1)), TN_F32);
    tn_graph_set_label(graph, NULL);
    return TN_OK;
}

static tn_status build_each(tn_decoder *self, tn_session *session, tn_node tokens, tn_node *logits)
{
    tn_graph *graph = tokens->graph;
    const int32_t *extents;
    TN_TRY(tn_session_input_value(session, INPUT_EXTENTS, (const void **)&extents));
    tn_node *parts = ARENA_NEW(&graph->pool, tn_node, (size_t)self->batch);
    TRY_ALLOC(parts);
    for (int64_t i = 0; i < self->batch; i++) {
        int64_t start = extents[i], count = extents[self->batch + i];
        piece_under_way piece = {{sizeof(tn_piece),
                                  .tokens = tn_slice(tn_slice(tokens, 0, i, 1, 1), 1, 0, count, 1),
                                  .rows = start + count},
                                 self,
                                 i,
                                 1,
                                 count};
        TN_TRY(build_model(&piece, tn_fill(graph, TN_I32, TN_SHAPE(1), (double)start),
                           tn_fill(graph, TN_I32, TN_SHAPE(1), (double)count), &parts[i]));
    }
    *logits = tn_concat(parts, (size_t)self->batch, 0);
    return TN_OK;
}

tn_status decoder_build_piece(void *user, tn_session *session, tn_graph *graph)
{
    tn_decoder *self = user;
    bool is_step = session == self->sessions[SESSION_STEP];
    tn_node starts = graph_parameter(graph, self->states[STATE_START]), logits;
    tn_node counts = is_step ? tn_scalar(starts, 1) : tn_session_input_node(session, INPUT_COUNTS);
    tn_node tokens = is_step ? graph_parameter(graph, self->states[STATE_TOKEN])
                             : tn_session_input_node(session, INPUT_TOKENS);
    tokens = tn_reshape(tokens, TN_SHAPE(self->batch, -1));
    piece_under_way piece = {{sizeof(tn_piece), .tokens = tokens, .rows = self->options.capacity},
                             self,
                             0,
                             self->batch,
                             last_size(tokens)};
    TN_TRY(has_each_length(self) ? build_each(self, session, tokens, &logits)
                                 : build_model(&piece, starts, counts, &logits));

    tn_graph_set_label(graph, "choice");
    /* A full sequence that runs along with others keeps writing its last row, which it would read
     * again anyway. */
    tn_node next =
        tn_minimum(tn_add(starts, counts), tn_scalar(starts, (double)self->options.capacity - 1));
    tn_assign(starts, next);
    tn_assign(graph_parameter(graph, self->states[STATE_LOGITS]), logits);
    decoder_assign_choice(self, tn_reduce(logits, TN_METHOD_ARGMAX, TN_SHAPE(1), false), next);
    return TN_OK;
}
