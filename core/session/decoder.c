/* A decoder's life, its sequences and further inputs, and what it tells about itself. */
#include "session/decoder.h"

#include "base/sized.h"

#include <stdlib.h>

static tn_status read_options(const tn_decoder_options *given, tn_decoder_options *options)
{
    REQUIRE(!given || TN_HAS(given, piece), "the size of the tn_decoder_options is not set");
    *options = (tn_decoder_options){.size = sizeof *options};
    if (given)
        copy_shared_fields(options, given);
    REQUIRE(options->capacity >= 0 && options->piece >= 0,
            "a decoder's capacity and its pieces cannot be negative");
    options->batch = options->batch ? options->batch : 1;
    options->capacity = options->capacity ? options->capacity : TN_DECODER_CAPACITY;
    options->piece = options->piece ? options->piece : TN_DECODER_PIECE;
    options->piece = options->piece < options->capacity ? options->piece : options->capacity;
    REQUIRE(options->capacity <= INT32_MAX / 2 / options->batch,
            "%" PRIu32 " sequences of %" PRId64 " tokens are more than the 2^30 a decoder holds",
            options->batch, options->capacity);
    return TN_OK;
}

static tn_status allocate(tn_decoder *self)
{
    const size_t batch = (size_t)self->batch;
    TRY_ALLOC(self->sequences = ARENA_NEW(&self->pool, token_sequence, batch));
    TRY_ALLOC(self->chosen = ARENA_NEW(&self->pool, int32_t, (batch * MOST_AHEAD)));
    TRY_ALLOC(self->extents = ARENA_NEW(&self->pool, int32_t, 2 * batch));
    TRY_ALLOC(self->piece_tokens = ARENA_NEW(&self->pool, int32_t, batch * self->options.piece));
    int32_t *tokens = ARENA_NEW(&self->pool, int32_t, batch * self->options.capacity);
    TRY_ALLOC(tokens);
    for (size_t i = 0; i < batch; i++)
        self->sequences[i].tokens = tokens + i * self->options.capacity;

    static const char *const names[STATE_COUNT] = {"token", "start", "chosen", "logits"};
    const tn_shape shapes[STATE_COUNT] = {TN_SHAPE(self->batch), TN_SHAPE(self->batch),
                                          TN_SHAPE(self->batch, MOST_AHEAD),
                                          TN_SHAPE(self->batch, self->model.vocabulary)};
    for (int i = 0; i < STATE_COUNT; i++)
        TN_TRY(parameter_new_unlisted(self->set, names[i], i == STATE_LOGITS ? TN_F32 : TN_I32,
                                      shapes[i], &self->states[i]));
    return TN_OK;
}

tn_status tn_decoder_new(tn_parameters *set, const tn_decoder_model *model,
                         const tn_decoder_options *given, tn_decoder **decoder)
{
    REQUIRE(decoder, "tn_decoder_new needs a place for the decoder");
    *decoder = NULL;
    REQUIRE(set && model && TN_HAS(model, free_user) && model->build,
            "tn_decoder_new needs a parameter set, and a model with its size and a function");
    REQUIRE(model->vocabulary > 0 && model->vocabulary <= INT32_MAX,
            "a vocabulary cannot have %" PRId64 " tokens", model->vocabulary);
    tn_decoder_options options;
    TN_TRY(read_options(given, &options));

    arena pool = {0};
    tn_decoder *self = ARENA_NEW(&pool, tn_decoder, 1);
    TRY_ALLOC(self);
    *self = (tn_decoder){pool, set, {.size = sizeof *model}, options, .batch = options.batch};
    copy_shared_fields(&self->model, model);
    tn_status status = allocate(self);
    if (status == TN_OK) {
        *decoder = self;
    } else {
        self->model.free_user = NULL;
        tn_decoder_free(self);
    }
    return status;
}

static tn_session_info info_of(const tn_session *session)
{
    tn_session_info info = {.size = sizeof info};
    if (session)
        tn_session_get_info(session, &info);
    return info;
}

static void close_session(tn_decoder *self, decoder_session which)
{
    self->plans_dropped += info_of(self->sessions[which]).plans_made;
    tn_session_free(self->sessions[which]);
    self->sessions[which] = NULL;
}

tn_status decoder_open_session(tn_decoder *self, decoder_session which, tn_session **session)
{
    tn_session_options options = {sizeof options, self->options.flags,
                                  .precision = self->options.precision};
    if (which == SESSION_DRAW) /* a token that is left out has a logit of -infinity */
        options.flags &= ~(uint32_t)TN_PLAN_CHECK_FINITE;
    if (self->plans_dropped) /* an input has changed its shape, and may do so again */
        options.flags |= TN_PLAN_VARYING_SIZES;
    if (!self->sessions[which])
        TN_TRY(tn_session_new(self->set,
                              which == SESSION_DRAW ? decoder_build_draw : decoder_build_piece,
                              self, &options, &self->sessions[which]));
    *session = self->sessions[which];
    return TN_OK;
}

void tn_decoder_free(tn_decoder *self)
{
    if (!self)
        return;
    for (decoder_session which = 0; which < SESSION_COUNT; which++)
        close_session(self, which);
    for (int i = 0; i < STATE_COUNT; i++)
        parameter_free_unlisted(self->states[i]);
    for (size_t i = 0; i < self->caches.count; i++)
        parameter_free_unlisted(self->caches.items[i].tensor);
    for (size_t i = 0; i < self->inputs.count; i++)
        parameter_free_unlisted(self->inputs.items[i].tensor);
    if (self->model.free_user)
        self->model.free_user(self->model.user);
    free((void *)self->sampling.stop_tokens);
    arena pool = self->pool;
    arena_free(&pool);
}

/* ---- Caches and further inputs -------------------------------------------------------------- */

named_tensor *find_named(const named_tensors *among, const char *name, int64_t sequence)
{
    for (size_t i = 0; i < among->count; i++)
        if (among->items[i].sequence == sequence && !strcmp(among->items[i].name, name))
            return &among->items[i];
    return NULL;
}

tn_status add_named(tn_decoder *self, named_tensors *to, named_tensor key, tn_type type,
                    tn_shape shape, named_tensor **added)
{
    TRY_ALLOC(key.name = arena_text(&self->pool, key.name));
    TN_TRY(parameter_new_unlisted(self->set, key.name, type, shape, &key.tensor));
    if (!LIST_PUSH(&self->pool, *to, key)) {
        parameter_free_unlisted(key.tensor);
        return out_of_memory();
    }
    *added = &to->items[to->count - 1];
    return TN_OK;
}

tn_status tn_decoder_set_input(tn_decoder *self, const char *name, tn_type type, tn_shape shape,
                               const void *data)
{
    REQUIRE(self && name && *name, "tn_decoder_set_input needs a decoder and a name");
    TN_TRY(check_tensor(type, shape));
    tn_port_info given = {sizeof given, type, name,
                          (uint64_t)tn_shape_elements(shape) * tn_type_size(type), shape};
    REQUIRE(data || !given.bytes, "the data of input \"%.200s\" is NULL", name);
    if (self->model.check_input)
        TN_TRY(self->model.check_input(self->model.user, &given));

    named_tensor *input = find_named(&self->inputs, name, 0);
    tn_parameter_info was = input ? parameter_describe(input->tensor) : (tn_parameter_info){0};
    if (!input || was.type != type || !tn_shape_equal(was.shape, shape)) {
        close_session(self, SESSION_STEP);
        close_session(self, SESSION_PROMPT);
        if (!input) {
            TN_TRY(
                add_named(self, &self->inputs, (named_tensor){.name = name}, type, shape, &input));
        } else {
            parameter *replacement;
            TN_TRY(parameter_new_unlisted(self->set, input->name, type, shape, &replacement));
            parameter_free_unlisted(input->tensor);
            input->tensor = replacement;
        }
    }
    forget_ahead(self);
    for (int64_t i = 0; i < self->batch; i++)
        self->sequences[i].cached = 0;
    return parameter_write(input->tensor, data);
}

/* ---- Sequences ------------------------------------------------------------------------------ */

static tn_status find_sequence(const tn_decoder *self, size_t index, token_sequence **found)
{
    REQUIRE(self, "the decoder is NULL");
    REQUIRE(index < (size_t)self->batch, "there is no sequence %zu in a batch of %" PRId64, index,
            self->batch);
    *found = &self->sequences[index];
    return TN_OK;
}

/* Replaces what follows the first `kept` tokens. */
static tn_status replace_end(tn_decoder *self, token_sequence *sequence, int64_t kept,
                             const int32_t *tokens, size_t count)
{
    REQUIRE(tokens || !count, "the tokens are NULL");
    REQUIRE(count <= (size_t)(self->options.capacity - kept),
            "the cache is full: %" PRId64 " tokens and %zu more exceed its capacity of %" PRId64,
            kept, count, self->options.capacity);
    for (size_t i = 0; i < count; i++)
        REQUIRE(tokens[i] >= 0 && tokens[i] < self->model.vocabulary,
                "token %" PRId32 " is outside the vocabulary of %" PRId64, tokens[i],
                self->model.vocabulary);
    int64_t common = kept, length = kept + (int64_t)count;
    while (common < length && common < sequence->cached &&
           sequence->tokens[common] == tokens[common - kept])
        common++;
    if (count)
        memmove(sequence->tokens + kept, tokens, count * sizeof *tokens);
    *sequence = (token_sequence){sequence->tokens, length,
                                 .cached = common < sequence->cached ? common : sequence->cached};
    forget_ahead(self);
    return TN_OK;
}

tn_status tn_decoder_append(tn_decoder *self, size_t index, const int32_t *tokens, size_t count)
{
    token_sequence *sequence;
    TN_TRY(find_sequence(self, index, &sequence));
    return replace_end(self, sequence, sequence->length, tokens, count);
}

tn_status tn_decoder_set_tokens(tn_decoder *self, size_t index, const int32_t *tokens, size_t count)
{
    token_sequence *sequence;
    TN_TRY(find_sequence(self, index, &sequence));
    return replace_end(self, sequence, 0, tokens, count);
}

tn_status tn_decoder_rewind(tn_decoder *self, size_t index, size_t length)
{
    token_sequence *sequence;
    TN_TRY(find_sequence(self, index, &sequence));
    REQUIRE(length <= (size_t)sequence->length, "sequence %zu has %" PRId64 " tokens, not %zu",
            index, sequence->length, length);
    return replace_end(self, sequence, (int64_t)length, NULL, 0);
}

tn_status tn_decoder_tokens(const tn_decoder *self, size_t index, const int32_t **tokens,
                            size_t *count)
{
    token_sequence *sequence;
    TN_TRY(find_sequence(self, index, &sequence));
    REQUIRE(tokens && count, "tn_decoder_tokens needs places for the tokens and their count");
    *tokens = sequence->tokens;
    *count = (size_t)sequence->length;
    return TN_OK;
}

/* ---- What it holds -------------------------------------------------------------------------- */

static uint64_t bytes_of(const named_tensors *all)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < all->count; i++)
        bytes += parameter_describe(all->items[i].tensor).bytes;
    return bytes;
}

tn_status tn_decoder_get_info(const tn_decoder *self, tn_decoder_info *info)
{
    REQUIRE(self, "the decoder is NULL");
    tn_decoder_info ours = {sizeof ours,
                            self->model.flags,
                            self->batch,
                            self->options.capacity,
                            self->model.vocabulary,
                            self->plans_dropped,
                            self->rows_read,
                            .memory = bytes_of(&self->caches) + bytes_of(&self->inputs)};
    for (decoder_session which = 0; which < SESSION_COUNT; which++) {
        tn_session_info each = info_of(self->sessions[which]);
        ours.plans_made += which == SESSION_DRAW ? 0 : each.plans_made;
        ours.memory += each.memory;
        tn_plan *plan;
        tn_plan_info latest = {.size = sizeof latest};
        if (each.plans && tn_session_plan(self->sessions[which], 0, &plan) == TN_OK)
            tn_plan_get_info(plan, &latest);
        ours.fallback_ops += latest.fallback_ops;
    }
    return fill_sized(info, &ours);
}

tn_status tn_decoder_plan(tn_decoder *self, tn_plan **plan)
{
    REQUIRE(self && plan, "tn_decoder_plan needs a decoder and a place for the plan");
    FAIL_UNLESS(self->sessions[self->latest], TN_NOT_FOUND, "the decoder has not run");
    return tn_session_plan(self->sessions[self->latest], 0, plan);
}
