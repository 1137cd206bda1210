/* Finding what a decoder's inputs and outputs are for, by the names that exporters give them. */
#include "onnx/decoder/decoder.h"

static const struct {
    const char *name;
    input_role role;
} known_inputs[] = {
    {"input_ids", ROLE_TOKENS},
    {"decoder_input_ids", ROLE_TOKENS},
    {"attention_mask", ROLE_MASK},
    {"decoder_attention_mask", ROLE_MASK},
    {"position_ids", ROLE_POSITIONS},
    {"cache_position", ROLE_POSITIONS},
    {"seqlens_k", ROLE_LAST_POSITION},
    {"past_seq_len", ROLE_LAST_POSITION},
    {"total_sequence_length", ROLE_TOTAL},
    {"total_seq_len", ROLE_TOTAL},
    {"use_cache_branch", ROLE_BRANCH},
    {"num_logits_to_keep", ROLE_KEPT_LOGITS},
    {"logits_to_keep", ROLE_KEPT_LOGITS},
};

/* What tells one cache from another, such as ".0.key"; NULL if the name does not start so. */
static const char *after_prefix(const char *name, const char *prefix)
{
    static const char middle[] = "_key_values";
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return NULL;
    name += strlen(prefix);
    return strncmp(name, middle, strlen(middle)) ? name : name + strlen(middle);
}

/* Whether an output is an input with new rows: by their names, or by the step between them. */
static bool follows(const onnx_value *output, const onnx_value *input)
{
    const char *past = after_prefix(input->name, "past");
    const char *present = after_prefix(output->name, "present");
    const onnx_step *step = output->step;
    if (past && present)
        return !strcmp(past, present);
    if (step && !strcmp(step->op->name, "GroupQueryAttention"))
        return output->position > 0 && GROUPED_PAST + output->position <= step->input_count &&
               step->inputs[GROUPED_PAST + output->position - 1] == input;
    return step && !strcmp(step->op->name, "Concat") && step->inputs[0] == input &&
           tn_type_is_float(input->port->type);
}

/* [batch, heads, tokens, size] is usual. Otherwise the open axes say which is which. */
static tn_status lay_out_cache(decoder_input *cache)
{
    tn_shape shape = cache->value->port->shape;
    shape = shape.rank < 0 ? TN_SHAPE(-1, -1, -1, -1) : shape;
    FAIL_UNLESS(shape.rank >= 2, TN_UNSUPPORTED, "not supported: the cache '%.200s' of rank %d",
                cache->value->name, (int)shape.rank);
    cache->token_axis = shape.rank > 2 ? (int)shape.rank - 2 : 1;
    for (int axis = 1; axis < shape.rank && shape.sizes[cache->token_axis] >= 0; axis++)
        cache->token_axis = shape.sizes[axis] < 0 ? axis : cache->token_axis;
    for (int axis = cache->token_axis; axis-- > 0;)
        cache->batch_axis = shape.sizes[axis] < 0 ? axis : cache->batch_axis;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.sizes[axis] < 0 || axis == cache->token_axis || axis == cache->batch_axis)
            shape.sizes[axis] = 1;
    cache->shape = shape;
    return TN_OK;
}

static tn_status find_role(onnx_decoder *self, decoder_input *input)
{
    const tn_onnx *model = self->model;
    for (size_t i = 0; i < COUNT_OF(known_inputs); i++)
        if (!strcmp(input->value->name, known_inputs[i].name))
            input->role = known_inputs[i].role;
    self->is_merged |= input->role == ROLE_BRANCH;
    for (size_t i = 0; input->role == ROLE_FURTHER && i < model->output_count; i++) {
        const onnx_value *output = onnx_find_value(model, model->outputs[i].name);
        if (!follows(output, input->value))
            continue;
        input->role = ROLE_PAST;
        input->present = output;
        self->has_caches = true;
        TN_TRY(lay_out_cache(input));
    }
    return TN_OK;
}

static tn_status find_tokens(onnx_decoder *self)
{
    decoder_input *tokens = NULL;
    for (decoder_input *each = self->inputs; each < self->inputs + self->input_count; each++) {
        const tn_onnx_port *port = each->value->port;
        bool may_be = each->role == ROLE_FURTHER && port->shape.rank == 2 &&
                      (port->type == TN_I64 || port->type == TN_I32);
        tokens = each->role == ROLE_TOKENS || (may_be && !tokens) ? each : tokens;
    }
    FAIL_UNLESS(tokens, TN_UNSUPPORTED,
                "the model is no decoder: it has no input of tokens, such as 'input_ids'");
    tokens->role = ROLE_TOKENS;
    tn_shape shape = tokens->value->port->shape;
    self->fixed_width = shape.rank == 2 && shape.sizes[1] > 0 ? shape.sizes[1] : 0;
    FAIL_UNLESS(self->fixed_width <= (int64_t)self->has_caches, TN_UNSUPPORTED,
                "not supported: a decoder that takes exactly %" PRId64 " tokens at once",
                self->fixed_width);
    REQUIRE(shape.rank != 2 || shape.sizes[0] < 0 || shape.sizes[0] == self->options.batch,
            "the model takes a batch of %" PRId64 ", not %" PRIu32, shape.sizes[0],
            self->options.batch);
    return TN_OK;
}

static tn_status find_logits(onnx_decoder *self)
{
    const tn_onnx *model = self->model;
    for (size_t i = 0; i < model->output_count; i++) {
        const onnx_value *output = onnx_find_value(model, model->outputs[i].name);
        bool may_be = tn_type_is_float(model->outputs[i].type) && !strstr(output->name, "hidden");
        for (size_t at = 0; at < self->input_count; at++)
            may_be &= self->inputs[at].present != output;
        if (!strcmp(output->name, "logits") || (may_be && !self->logits))
            self->logits = output;
    }
    FAIL_UNLESS(self->logits, TN_UNSUPPORTED, "the model is no decoder: it has no output 'logits'");
    return TN_OK;
}

/* Files leave sizes open that are not, such as that of a head. A first token shows them. */
static tn_status measure(onnx_decoder *self, const decoder_build *first)
{
    self->vocabulary = onnx_size(first->logits, onnx_rank(first->logits) - 1);
    FAIL_UNLESS(self->vocabulary > 0 &&
                    onnx_count(first->logits) == first->batch * self->vocabulary,
                TN_UNSUPPORTED, "the model is no decoder: '%.200s' is %s for one token",
                self->logits->name, tn_shape_format(tn_node_shape(first->logits)).text);
    for (decoder_input *each = self->inputs; each < self->inputs + self->input_count; each++) {
        if (each->role != ROLE_PAST)
            continue;
        tn_shape shape = tn_node_shape(built_node(first, each->present));
        bool is_laid_out =
            shape.rank == each->shape.rank && shape.sizes[each->batch_axis] == first->batch;
        if (is_laid_out && self->is_merged && shape.sizes[each->token_axis] != 1)
            each->role = ROLE_CROSS;
        FAIL_UNLESS(each->role == ROLE_CROSS || (is_laid_out && shape.sizes[each->token_axis] == 1),
                    TN_UNSUPPORTED,
                    "not supported: the cache '%.200s', which is %s after one token",
                    each->present->name, tn_shape_format(shape).text);
        shape.sizes[each->batch_axis] = 1;
        each->shape = shape;
    }
    return TN_OK;
}

tn_status decoder_find_ports(onnx_decoder *self)
{
    const tn_onnx *model = self->model;
    self->input_count = model->required_input_count;
    TRY_ALLOC(self->inputs = ARENA_NEW(&self->pool, decoder_input, self->input_count));
    for (size_t i = 0; i < self->input_count; i++) {
        self->inputs[i].value = onnx_find_value(model, model->inputs[i].name);
        TN_TRY(find_role(self, &self->inputs[i]));
    }
    TN_TRY(find_tokens(self));
    TN_TRY(find_logits(self));
    for (const decoder_input *each = self->inputs; each < self->inputs + self->input_count; each++)
        FAIL_UNLESS(!(each->value->port->flags & TN_ONNX_CONSTANT_INPUT) ||
                        (each->role > ROLE_TOKENS && each->role < ROLE_PAST),
                    TN_UNSUPPORTED, "not supported: a decoder whose shapes depend on '%.200s'",
                    each->value->name);

    decoder_build first = {self, .batch = self->options.batch, .width = 1, .open_size = OPEN_SIZE,
                           .lacks_past = true};
    tn_status status = decoder_build_alone(&first);
    status = status ? status : measure(self, &first);
    decoder_build_free(&first);
    return status;
}
