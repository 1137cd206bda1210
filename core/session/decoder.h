/* What a decoder is made of. */
#pragma once

#include "device/parameters.h"
#include "graph/build.h"

#include <tenon/decoder.h>
#include <tenon/session.h>

enum { MOST_AHEAD = 16 }; /* tokens that are chosen between two reads of the device */

typedef struct token_sequence {
    int32_t *tokens; /* room for the capacity */
    int64_t length;
    int64_t cached; /* the first tokens, whose rows the caches hold */
    bool has_stopped;
} token_sequence;

/* A cache or a further input. */
typedef struct named_tensor {
    const char *name;
    int64_t sequence; /* whose it is, where each has its own; else 0 */
    parameter *tensor;
} named_tensor;

typedef LIST(named_tensor) named_tensors;

/* What one run leaves on the device for the next. */
typedef enum decoder_state {
    STATE_TOKEN,  /* i32 [B]: the one to read, which was chosen last */
    STATE_START,  /* i32 [B]: its position, or that of a piece's first token */
    STATE_CHOSEN, /* i32 [B, MOST_AHEAD]: the latest tokens, by their positions modulo that */
    STATE_LOGITS, /* f32 [B, V] */
    STATE_COUNT,
} decoder_state;

/* A session's first plan gets kernels for its own sizes, so the step has a session to itself. */
typedef enum decoder_session {
    SESSION_STEP,
    SESSION_PROMPT,
    SESSION_DRAW,
    SESSION_COUNT,
} decoder_session;

/* The inputs of those sessions. */
#define INPUT_TOKENS "tokens"   /* i32 [B, T], unless T is 1 */
#define INPUT_COUNTS "counts"   /* i32 [B], likewise: how many of them are no padding */
#define INPUT_EXTENTS "extents" /* i32 [2, B], for a plan for each length: starts and counts */

struct tn_decoder {
    arena pool;
    tn_parameters *set;
    tn_decoder_model model;
    tn_decoder_options options; /* with the defaults filled in */
    int64_t batch;
    token_sequence *sequences;

    parameter *states[STATE_COUNT];
    named_tensors caches, inputs;
    tn_session *sessions[SESSION_COUNT]; /* NULL until one is needed */
    decoder_session latest;              /* that ran the model */
    uint64_t plans_dropped, rows_read;

    tn_sampling sampling;  /* owns its stop tokens */
    bool has_set_sampling; /* in the session that draws */

    bool has_logits; /* the states are those after all tokens */
    int32_t *chosen; /* a copy of that state */
    int64_t ahead;   /* tokens in it that the sequences have yet to be given */
    double step_seconds;
    /* The next piece: the starts and then the counts, [2, B], and the tokens, [B, T]. */
    int32_t *extents, *piece_tokens;
};

static inline bool has_each_length(const tn_decoder *self)
{
    return self->model.flags & TN_DECODER_EACH_LENGTH;
}

/* Whatever has been computed beyond the sequences' tokens is of no use any more. */
static inline void forget_ahead(tn_decoder *self)
{
    self->has_logits = false;
    self->ahead = 0;
}

/* decoder.c: NULL if there is none. */
named_tensor *find_named(const named_tensors *among, const char *name, int64_t sequence);
tn_status add_named(tn_decoder *self, named_tensors *to, named_tensor key, tn_type type,
                    tn_shape shape, named_tensor **added);
tn_status decoder_open_session(tn_decoder *self, decoder_session which, tn_session **session);

/* piece.c */
tn_session_build_fn decoder_build_piece;

/* choice.c: assigns the states for `token` [B] as the choice at `position` [B]. */
void decoder_assign_choice(const tn_decoder *self, tn_node token, tn_node position);
tn_session_build_fn decoder_build_draw;
/* Enqueues a draw in place of the likeliest token, if the sampling asks for one. */
tn_status decoder_draw(tn_decoder *self);
