/* Running a decoder: cutting what is unread into pieces, and taking steps ahead of the caller. */
#include "base/clock.h"
#include "session/decoder.h"

enum { SHORTEST_PADDED = 8 };
/* Reading a token leaves a GPU idle for some 50 us, and steps past a stop token are wasted. */
static const double seconds_ahead = 8e-3;

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t greatest(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* ---- Pieces --------------------------------------------------------------------------------- */

/* 1, 8, 16, 32, 48, 64, 96, 128, 192 and so on: few shapes, and at most a third of padding. */
static int64_t padded(int64_t count)
{
    if (count <= SHORTEST_PADDED)
        return count == 1 ? 1 : SHORTEST_PADDED;
    int64_t unit = 2 * (int64_t)SHORTEST_PADDED;
    while (4 * unit < count)
        unit *= 2;
    return (count + unit - 1) / unit * unit;
}

/* The T of the piece that goes on from `starts`. */
static int64_t choose_width(const tn_decoder *self, const int32_t *starts)
{
    int64_t unread = 1, shortest = self->options.piece;
    for (int64_t i = 0; i < self->batch; i++) {
        unread = greatest(unread, self->sequences[i].length - starts[i]);
        shortest =
            self->sequences[i].length ? least(shortest, self->sequences[i].length) : shortest;
    }
    if (has_each_length(self))
        return least(unread, self->options.piece);
    return self->model.flags & TN_DECODER_UNPADDED ? least(unread, shortest)
                                                   : least(padded(unread), self->options.piece);
}

/* A sequence that has no room for padding, or may have none, starts earlier and reads tokens again.
 * One with nothing unread reads its last again, so every piece gives all sequences' logits. */
static void fill_piece(tn_decoder *self, int64_t width)
{
    int32_t *starts = self->extents, *counts = starts + self->batch;
    for (int64_t i = 0; i < self->batch; i++) {
        const token_sequence *each = &self->sequences[i];
        int64_t end =
            self->model.flags & TN_DECODER_UNPADDED ? each->length : self->options.capacity;
        int64_t start = least(starts[i], each->length - 1);
        starts[i] = (int32_t)greatest(has_each_length(self) ? start : least(start, end - width), 0);
        counts[i] = (int32_t)greatest(least(width, each->length - starts[i]), 1);
        for (int64_t at = 0; at < width; at++)
            self->piece_tokens[i * width + at] = each->tokens[starts[i] + least(at, counts[i] - 1)];
    }
}

static tn_status run_model(tn_decoder *self, int64_t width, bool profiles)
{
    self->rows_read += (uint64_t)width;
    return (profiles ? tn_session_profile : tn_session_run)(self->sessions[self->latest]);
}

static tn_status run_piece(tn_decoder *self, int64_t width, bool profiles)
{
    tn_session *session;
    self->latest = width == 1 ? SESSION_STEP : SESSION_PROMPT;
    TN_TRY(decoder_open_session(self, self->latest, &session));
    TN_TRY(parameter_write(self->states[STATE_START], self->extents));
    if (has_each_length(self))
        TN_TRY(tn_session_set(session, INPUT_EXTENTS, TN_I32, TN_SHAPE(2, self->batch),
                              self->extents));
    if (width == 1) {
        TN_TRY(parameter_write(self->states[STATE_TOKEN], self->piece_tokens));
    } else {
        TN_TRY(tn_session_set(session, INPUT_TOKENS, TN_I32, TN_SHAPE(self->batch, width),
                              self->piece_tokens));
        TN_TRY(tn_session_set(session, INPUT_COUNTS, TN_I32, TN_SHAPE(self->batch),
                              self->extents + self->batch));
    }
    return run_model(self, width, profiles);
}

/* Enqueues the runs after which the states are those after all tokens. */
static tn_status read_unread(tn_decoder *self, bool profiles)
{
    int32_t *starts = self->extents, *counts = starts + self->batch;
    bool is_unread = false;
    for (int64_t i = 0; i < self->batch; i++) {
        starts[i] = (int32_t)self->sequences[i].cached;
        is_unread |= self->sequences[i].length > 0;
    }
    REQUIRE(is_unread, "the decoder has no token to go on from: give it a prompt");
    while (is_unread) {
        int64_t width = choose_width(self, starts);
        fill_piece(self, width);
        TN_TRY(run_piece(self, width, profiles));
        is_unread = false;
        for (int64_t i = 0; i < self->batch; i++)
            is_unread |= (starts[i] += counts[i]) < self->sequences[i].length;
    }
    return TN_OK;
}

/* Waits, also after a failure, so that no report of a bad index is left for a later call. Only what
 * has succeeded by then counts as read. */
static tn_status conclude(tn_decoder *self, tn_status status)
{
    kept_error first = {0};
    keep_error(&first, status);
    for (decoder_session which = 0; which < SESSION_COUNT; which++)
        if (self->sessions[which])
            keep_error(&first, tn_session_wait(self->sessions[which]));
    forget_ahead(self);
    TN_TRY(take_error(&first));
    for (int64_t i = 0; i < self->batch; i++)
        self->sequences[i].cached = self->sequences[i].length;
    return TN_OK;
}

tn_status tn_decoder_logits(tn_decoder *self, float *logits, size_t count)
{
    REQUIRE(self && logits, "tn_decoder_logits needs a decoder and a place for the logits");
    REQUIRE(count == (size_t)(self->batch * self->model.vocabulary),
            "the logits are [%" PRId64 ", %" PRId64 "], and not %zu floats", self->batch,
            self->model.vocabulary, count);
    tn_status status = self->has_logits ? TN_OK : read_unread(self, false);
    TN_TRY(conclude(self, status ? status : parameter_read(self->states[STATE_LOGITS], logits)));
    self->has_logits = true;
    return TN_OK;
}

tn_status tn_decoder_profile(tn_decoder *self)
{
    REQUIRE(self, "the decoder is NULL");
    TN_TRY(conclude(self, read_unread(self, true)));
    self->has_logits = true;
    return TN_OK;
}

/* ---- Steps ---------------------------------------------------------------------------------- */

static bool is_active(const token_sequence *sequence)
{
    return sequence->length && !sequence->has_stopped;
}

/* Sequences that are not active run along, and write only rows that nobody keeps. */
static tn_status take_steps(tn_decoder *self, int64_t steps)
{
    if (!self->has_logits)
        TN_TRY(read_unread(self, false));
    TN_TRY(decoder_draw(self));
    for (int64_t step = 1; step < steps; step++) {
        tn_session *session;
        TN_TRY(decoder_open_session(self, self->latest = SESSION_STEP, &session));
        TN_TRY(run_model(self, 1, false));
        TN_TRY(decoder_draw(self));
    }
    return parameter_read(self->states[STATE_CHOSEN], self->chosen);
}

static tn_status choose_ahead(tn_decoder *self, int64_t wanted)
{
    bool is_step = !self->has_logits && !has_each_length(self), has_work = false,
         has_tokens = false;
    int64_t steps = least(wanted, MOST_AHEAD);
    for (int64_t i = 0; i < self->batch; i++) {
        const token_sequence *each = &self->sequences[i];
        is_step &= each->length - each->cached <= 1;
        has_tokens |= each->length > 0;
        has_work |= is_active(each);
        steps = is_active(each) ? least(steps, self->options.capacity - each->length) : steps;
        REQUIRE(steps > 0,
                "the cache is full: sequence %" PRId64 " has reached its capacity of %" PRId64
                " tokens",
                i, each->length);
    }
    if (has_tokens && !has_work)
        return TN_OK;
    /* The first token after a prompt comes at once, and whoever has read logits may do so again. */
    if (!is_step || self->step_seconds <= 0)
        steps = 1;
    else if (self->step_seconds * (double)steps > seconds_ahead)
        steps = greatest((int64_t)(seconds_ahead / self->step_seconds), 1);

    double start = seconds_now();
    TN_TRY(conclude(self, take_steps(self, steps)));
    if (is_step)
        self->step_seconds = (seconds_now() - start) / (double)steps;
    self->ahead = steps;
    return TN_OK;
}

static bool is_stop_token(const tn_sampling *sampling, int32_t token)
{
    for (uint32_t i = 0; i < sampling->stop_count; i++)
        if (sampling->stop_tokens[i] == token)
            return true;
    return false;
}

tn_status tn_decoder_next(tn_decoder *self, int64_t wanted, int32_t *tokens)
{
    REQUIRE(self && tokens, "tn_decoder_next needs a decoder and a place for the tokens");
    if (!self->ahead)
        TN_TRY(choose_ahead(self, greatest(wanted, 1)));
    self->ahead -= self->ahead > 0;
    for (int64_t i = 0; i < self->batch; i++) {
        token_sequence *each = &self->sequences[i];
        tokens[i] = is_active(each) ? self->chosen[i * MOST_AHEAD + each->length % MOST_AHEAD] : -1;
        if (tokens[i] < 0)
            continue;
        each->cached = each->length;
        each->tokens[each->length++] = tokens[i];
        each->has_stopped = is_stop_token(&self->sampling, tokens[i]);
    }
    return TN_OK;
}
