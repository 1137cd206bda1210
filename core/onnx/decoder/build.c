/* Building an exported decoder: feeding its inputs, and making the changes that decoder.h lists. */
#include "onnx/decoder/decoder.h"
#include "onnx/loops.h"

#include <math.h>

/* ---- Inputs --------------------------------------------------------------------------------- */

static bool has_fixed_caches(const decoder_build *build)
{
    return build->piece && !(build->owner->flags & TN_DECODER_EACH_LENGTH);
}

/* Gives an input a constant whose last axis counts from `first` in steps of `step`. */
static tn_status feed_numbers(decoder_build *build, const onnx_value *input, tn_shape shape,
                              int64_t first, int64_t step)
{
    tn_type type = input->port->type;
    size_t count = (size_t)tn_shape_elements(shape), size = tn_type_size(type);
    char *data = onnx_pool_alloc(&build->builder->pool, count, size);
    TN_TRY(onnx_pool_explain(&build->builder->pool, data ? TN_OK : out_of_memory()));
    for (size_t i = 0; i < count; i++) {
        int64_t number = first + (step ? (int64_t)i % build->width : 0);
        tn_convert(data + i * size, type, &number, TN_I64, 1);
    }
    tn_graph *graph = build->builder->graph;
    *onnx_slot_of(build->builder, input) = (onnx_slot){
        step ? onnx_constant(graph, type, shape, data) : tn_fill(graph, type, shape, (double)first),
        .known = data};
    return TN_OK;
}

/* The declared rank, with these sizes on the first and last axes. */
static tn_shape shape_for(const onnx_value *input, int64_t first, int64_t last)
{
    tn_shape shape = {input->port->shape.rank < 0 ? 2 : input->port->shape.rank,
                      {first, 1, 1, 1, 1, 1, 1, 1}};
    if (shape.rank > 0)
        shape.sizes[shape.rank - 1] = last;
    return shape;
}

static tn_shape cache_shape(const decoder_input *cache, int64_t batch, int64_t tokens)
{
    tn_shape shape = cache->shape;
    shape.sizes[cache->batch_axis] = batch;
    shape.sizes[cache->token_axis] = tokens;
    return shape;
}

/* With a plan for each length, a cache of any layout is kept with all that a token has as one head.
 */
static tn_node stored_past(const decoder_build *build, const decoder_input *cache)
{
    tn_node rows = tn_piece_past(build->piece, cache->value->name, cache->value->port->type, 1,
                                 tn_shape_elements(cache->shape));
    tn_shape shape = {cache->shape.rank, {build->past}};
    for (int axis = 0, next = 1; axis < shape.rank; axis++)
        if (axis != cache->token_axis)
            shape.sizes[next++] = cache->shape.sizes[axis];
    return onnx_move_axis(tn_reshape(rows, shape), 0, cache->token_axis);
}

static tn_status store_present(const decoder_build *build, const decoder_input *cache)
{
    tn_node present = built_node(build, cache->present);
    int64_t total = build->past + build->width;
    FAIL_UNLESS(tn_shape_equal(tn_node_shape(present), cache_shape(cache, 1, total)),
                TN_UNSUPPORTED,
                "not supported: the cache '%.200s', which is %s after %" PRId64 " tokens",
                cache->present->name, tn_shape_format(tn_node_shape(present)).text, total);
    present = onnx_move_axis(present, cache->token_axis, 0);
    tn_piece_cache(build->piece, cache->value->name,
                   tn_reshape(present, TN_SHAPE(1, 1, total, -1)));
    return TN_OK;
}

static tn_node further_input(const decoder_build *build, const tn_onnx_port *port)
{
    tn_graph *graph = build->builder->graph;
    if (build->piece) {
        tn_node given = tn_piece_input(build->piece, port->name);
        return given ? given
                     : tn_graph_fail(graph, TN_NOT_FOUND, "input \"%.200s\" has not been set",
                                     port->name);
    }
    tn_shape shape = port->shape.rank < 0 ? TN_SHAPE(-1, -1, -1) : port->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.sizes[axis] < 0)
            shape.sizes[axis] = axis == 0 ? build->batch : build->open_size;
    return tn_fill(graph, port->type, shape, 1);
}

static tn_status feed(decoder_build *build, const decoder_input *input, tn_node tokens)
{
    const onnx_value *value = input->value;
    tn_node *node = &onnx_slot_of(build->builder, value)->node;
    const int64_t batch = build->batch, total = build->past + build->width;
    switch (input->role) {
    case ROLE_FURTHER:
        return *node = further_input(build, value->port), TN_OK;
    case ROLE_TOKENS:
        return *node = tn_cast(tokens, value->port->type), TN_OK;
    case ROLE_MASK:
        return feed_numbers(build, value, shape_for(value, batch, total), 1, 0);
    case ROLE_POSITIONS:
        return feed_numbers(build, value, shape_for(value, batch, build->width), build->past, 1);
    case ROLE_LAST_POSITION:
        return feed_numbers(build, value,
                            shape_for(value, batch, value->port->shape.rank == 1 ? batch : 1),
                            total - 1, 0);
    case ROLE_TOTAL:
        return feed_numbers(build, value, shape_for(value, 1, 1), total, 0);
    case ROLE_BRANCH:
    case ROLE_KEPT_LOGITS:
        return feed_numbers(build, value, shape_for(value, 1, 1),
                            input->role == ROLE_BRANCH && !build->lacks_past, 0);
    default:
        *node = input->role == ROLE_PAST && build->piece && !has_fixed_caches(build) && build->past
                    ? stored_past(build, input)
                    : tn_fill(tn_node_graph(tokens), value->port->type,
                              cache_shape(input, batch, build->past), 0);
        return TN_OK;
    }
}

static tn_status start(decoder_build *build, tn_node tokens)
{
    const onnx_decoder *self = build->owner;
    TN_TRY(tn_onnx_builder_new(self->model, tn_node_graph(tokens), &build->builder));
    build->builder->intercept = build->intercept;
    build->builder->interceptor = build;
    for (size_t i = 0; i < self->input_count; i++)
        TN_TRY(feed(build, &self->inputs[i], tokens));
    /* Inputs that have a default keep it unless they are set. */
    for (size_t i = self->input_count; build->piece && i < self->model->input_count; i++) {
        tn_node given = tn_piece_input(build->piece, self->model->inputs[i].name);
        if (given)
            TN_TRY(tn_onnx_bind_node(build->builder, self->model->inputs[i].name, given));
    }
    return tn_graph_status(build->builder->graph);
}

/* They depend on no token, so a plan computes them only when a further input has changed. */
static tn_status feed_cross_caches(decoder_build *build, tn_node tokens)
{
    const onnx_decoder *self = build->owner;
    decoder_build other = {
        build->owner,      build->piece, build->batch, .width = 1, .open_size = build->open_size,
        .lacks_past = true};
    tn_status status = start(&other, tn_slice(tokens, 1, 0, 1, 1));
    for (size_t i = 0; status == TN_OK && i < self->input_count; i++)
        if (self->inputs[i].role == ROLE_CROSS)
            status = onnx_build_node(other.builder, self->inputs[i].present,
                                     &onnx_slot_of(build->builder, self->inputs[i].value)->node);
    tn_onnx_builder_free(other.builder);
    return status;
}

static tn_status build_on(decoder_build *build, tn_node tokens)
{
    const onnx_decoder *self = build->owner;
    TN_TRY(start(build, tokens));
    if (self->is_merged && !build->lacks_past)
        TN_TRY(feed_cross_caches(build, tokens));
    TN_TRY(onnx_build_node(build->builder, self->logits, &build->logits));
    for (size_t i = 0; i < self->input_count; i++)
        if (self->inputs[i].role == ROLE_PAST)
            TN_TRY(onnx_build_node(build->builder, self->inputs[i].present, &(tn_node){0}));
    return TN_OK;
}

tn_status decoder_build_alone(decoder_build *build)
{
    tn_graph *graph = tn_graph_new(build->owner->model->set);
    TRY_ALLOC(graph);
    tn_status status =
        build_on(build, tn_fill(graph, TN_I32, TN_SHAPE(build->batch, build->width), 0));
    if (!build->builder)
        tn_graph_free(graph);
    return status;
}

void decoder_build_free(decoder_build *build)
{
    tn_graph *graph = build->builder ? build->builder->graph : NULL;
    tn_onnx_builder_free(build->builder);
    tn_graph_free(graph);
    build->builder = NULL;
}

/* ---- Changes -------------------------------------------------------------------------------- */

static tn_node look_up(const decoder_build *build, const stand_in *from, tn_node like)
{
    tn_node table =
        tn_constant(tn_node_graph(like), from->table.type, from->table.shape, from->table.data);
    tn_shape own = tn_node_shape(like), shape = {from->rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    const int64_t added = from->rank - own.rank;
    for (int axis = 0, next = 1; axis < from->rank; axis++)
        if (axis != added + from->token_axis)
            shape.sizes[next++] = axis < added ? 1 : own.sizes[axis - added];
    shape.sizes[0] = build->width;
    if (build->batch > 1)
        shape.sizes[1] = build->batch;
    tn_node rows = tn_gather(table, tn_transpose(build->piece->positions, 0, 1), 0);
    return onnx_move_axis(tn_reshape(rows, shape), 0, added + from->token_axis);
}

static tn_status change_step(void *user, const onnx_step *step, onnx_call *call)
{
    const decoder_build *build = user;
    const step_change *change = change_of(build->owner, step);
    for (size_t i = 0; change->stand_ins && i < call->input_count; i++) {
        const stand_in *each = &change->stand_ins[i];
        if (each->kind == STAND_IN_NONE)
            continue;
        tn_node own = call->inputs[i];
        call->inputs[i] = each->kind == STAND_IN_TABLE ? look_up(build, each, own)
                                                       : tn_fill(call->graph, tn_node_type(own),
                                                                 tn_node_shape(own), each->fill);
        call->known[i] = NULL;
    }
    if (change->kind == CHANGE_CONCAT)
        return onnx_yield(call,
                          tn_piece_cache(build->piece, step->inputs[0]->name, call->inputs[1]));
    if (change->kind == CHANGE_SOFTMAX) {
        const onnx_step *product = flow_of(build->owner, step->inputs[0])->product;
        tn_node own = call->inputs[0];
        tn_node scores =
            tn_reshape(own, TN_SHAPE(build->batch, -1, build->width, build->piece->rows));
        scores = tn_where(tn_piece_mask(build->piece, change_of(build->owner, product)->window),
                          scores, tn_scalar(scores, -INFINITY));
        call->inputs[0] = tn_reshape(scores, tn_node_shape(own));
    }
    call->piece = change->kind == CHANGE_GROUPED ? build->piece : NULL;
    return onnx_make_call(step, call);
}

tn_status decoder_build_piece(void *user, const tn_piece *piece, tn_node *logits)
{
    onnx_decoder *self = user;
    tn_node tokens = piece->tokens;
    if (!self->has_caches) /* it reads all tokens each time, so they are what is kept */
        tokens =
            tn_reshape(tn_piece_cache(piece, "tokens", tn_reshape(tokens, TN_SHAPE(1, 1, -1, 1))),
                       TN_SHAPE(1, -1));
    int64_t width = onnx_size(tokens, 1);
    decoder_build build = {self, piece, onnx_size(tokens, 0), piece->rows - width, .width = width};
    bool is_fixed = has_fixed_caches(&build);
    build.intercept = is_fixed ? change_step : NULL;
    build.lacks_past = !is_fixed && build.past == 0;
    tn_status status = build_on(&build, tokens);
    for (size_t i = 0; status == TN_OK && !is_fixed && i < self->input_count; i++)
        if (self->inputs[i].role == ROLE_PAST)
            status = store_present(&build, &self->inputs[i]);
    tn_onnx_builder_free(build.builder);
    *logits = build.logits;
    if (status == TN_OK && !self->has_caches && onnx_count(*logits) > self->vocabulary)
        *logits = tn_slice(*logits, -2, width - onnx_size(piece->tokens, 1),
                           onnx_size(piece->tokens, 1), 1);
    return status;
}
