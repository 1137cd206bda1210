/* Generating tokens with a language model.
 *
 * A decoder holds a batch of sequences of tokens, and the keys and values that the model has made
 * of them. It reads a prompt in pieces. After that a token is one run of one plan, which writes a
 * row of each cache in place and chooses the next token on the device.
 *
 * A decoder serves one thread at a time; threads share a parameter set by having a decoder each. A
 * call that fails leaves the sequences as they were, and the decoder usable.
 */
#ifndef TENON_DECODER_H
#define TENON_DECODER_H

#include <tenon/plan.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_decoder tn_decoder;

/* Zeros are the defaults. */
typedef struct tn_decoder_options {
    uint32_t size;
    uint32_t flags; /* TN_PLAN_ flags */
    tn_precision precision;
    uint32_t batch;   /* sequences; default: 1 */
    int64_t capacity; /* tokens in each, given and chosen together; default: TN_DECODER_CAPACITY */
    int64_t piece;    /* the most tokens of each that one run reads; default: TN_DECODER_PIECE */
} tn_decoder_options;

enum { TN_DECODER_CAPACITY = 2048, TN_DECODER_PIECE = 512 };

/* ---- Describing a model --------------------------------------------------------------------- */

/* T neighbouring tokens of each of B sequences, valid while their graph is built. The last of them
 * may be padding, so what a model makes of a token must not depend on later ones. */
typedef struct tn_piece {
    uint32_t size;
    uint32_t reserved;
    tn_node tokens, positions; /* i32 [B, T] */
    /* i32 [B]: the last position plus one, for tn_attention with TN_ATTENTION_CAUSAL and
     * TN_ATTENTION_ALIGN_END. */
    tn_node length;
    int64_t rows; /* of a cache */
} tn_piece;

/* Adds the model to the graph of the piece's nodes. The logits are floats [B, T, V], of which only
 * those after each sequence's last token are computed. */
typedef tn_status tn_decoder_build_fn(void *user, const tn_piece *piece, tn_node *logits);

/* Writes the piece's keys or values [B, G, T, D] into the cache of that name, and gives all of it,
 * [B, G, rows, D]. The name is within the graph's scope, like a layer's. The first call makes the
 * cache, with the type of `x`. */
TN_API tn_node tn_piece_cache(const tn_piece *piece, const char *name, tn_node x);
/* bool [B, 1, T, rows]: the rows that each token sees, which are less than `window` before it
 * unless that is 0. Attention that is spelled out with this mask reads only those rows, and
 * runs in the type of the cache if its scores have that. */
TN_API tn_node tn_piece_mask(const tn_piece *piece, int64_t window);
/* What tn_decoder_set_input was given, or NULL. What is computed from such inputs and weights alone
 * is not computed again for each token. */
TN_API tn_node tn_piece_input(const tn_piece *piece, const char *name);
/* Only with TN_DECODER_EACH_LENGTH: a cache as it is before the piece, [1, G, rows - T, D].
 * tn_piece_cache then also takes all `rows` at once. */
TN_API tn_node tn_piece_past(const tn_piece *piece, const char *name, tn_type type, int64_t heads,
                             int64_t size);

enum {
    /* Pieces have no padding, and so more shapes. The logits may be [B, V] or [B, 1, V]. */
    TN_DECODER_UNPADDED = 1 << 0,
    /* The same, and a cache ends with the piece, so that each token takes a plan of its own. The
     * sequences are built one by one, with a B of 1. */
    TN_DECODER_EACH_LENGTH = 1 << 1,
};

typedef struct tn_decoder_model {
    uint32_t size;
    uint32_t flags;     /* TN_DECODER_ flags */
    int64_t vocabulary; /* V */
    tn_decoder_build_fn *build;
    void *user;
    /* Optional, and as in tn_session_options. */
    tn_status (*check_input)(void *user, const tn_port_info *input);
    void (*free_user)(void *user);
} tn_decoder_model;

/* The set must outlive the decoder. `options` may be NULL. tn_onnx_decoder describes a file's model
 * itself. */
TN_API tn_status tn_decoder_new(tn_parameters *set, const tn_decoder_model *model,
                                const tn_decoder_options *options, tn_decoder **decoder);
TN_API void tn_decoder_free(tn_decoder *decoder);

/* A further input, such as an encoder's output, for all later runs. The sequences are read again.
 */
TN_API tn_status tn_decoder_set_input(tn_decoder *decoder, const char *name, tn_type type,
                                      tn_shape shape, const void *data);

/* ---- Sequences ------------------------------------------------------------------------------ */

/* These three change a sequence's tokens, and run nothing. More tokens than the capacity are
 * TN_BAD_ARGUMENT. The second replaces them all, but those that they start with in common are not
 * read again. The third keeps the first `length`. */
TN_API tn_status tn_decoder_append(tn_decoder *decoder, size_t sequence, const int32_t *tokens,
                                   size_t count);
TN_API tn_status tn_decoder_set_tokens(tn_decoder *decoder, size_t sequence, const int32_t *tokens,
                                       size_t count);
TN_API tn_status tn_decoder_rewind(tn_decoder *decoder, size_t sequence, size_t length);
/* The tokens so far, given and chosen. They are the decoder's, and change with the sequence. */
TN_API tn_status tn_decoder_tokens(const tn_decoder *decoder, size_t sequence,
                                   const int32_t **tokens, size_t *count);

/* ---- Generating ----------------------------------------------------------------------------- */

/* Zeros are the defaults: the likeliest token, and no stop. A draw is from the `top_k` likeliest,
 * and among those from the fewest that have `top_p` of their probability. Its random number depends
 * only on the seed, the sequence's number and the position. */
typedef struct tn_sampling {
    uint32_t size;
    uint32_t stop_count;
    const int32_t *stop_tokens;
    double temperature;
    int64_t top_k;
    double top_p;
    uint64_t seed;
} tn_sampling;

/* For all later tokens. The model is not compiled again. */
TN_API tn_status tn_decoder_set_sampling(tn_decoder *decoder, const tn_sampling *sampling);

/* Reads what is unread, chooses one token for each sequence, and appends it. A sequence that is
 * empty, or has chosen a stop token and not been changed since, gets -1. If another is full, that
 * is TN_BAD_ARGUMENT.
 *
 * `wanted` is how many tokens the caller expects to ask for, with this one. Up to so many are
 * computed before the device is waited for, but only a few milliseconds' worth. */
TN_API tn_status tn_decoder_next(tn_decoder *decoder, int64_t wanted, int32_t *tokens);
/* Reads what is unread, and gives the logits [B, V] of each sequence's next token. The application
 * may choose that itself and append it, or go on with tn_decoder_next. */
TN_API tn_status tn_decoder_logits(tn_decoder *decoder, float *logits, size_t count);

/* ---- What a decoder holds ------------------------------------------------------------------- */

/* The caller sets `size`. */
typedef struct tn_decoder_info {
    uint32_t size;
    uint32_t flags; /* of the model */
    int64_t batch, capacity, vocabulary;
    uint64_t plans_made;   /* of the model, so far */
    uint64_t rows_read;    /* by the model, so far: the sum of T over its runs */
    uint64_t memory;       /* bytes of the caches, inputs and temporaries, on all devices */
    uint64_t fallback_ops; /* as in tn_plan_info, of the latest step, piece and draw together */
} tn_decoder_info;

TN_API tn_status tn_decoder_get_info(const tn_decoder *decoder, tn_decoder_info *info);
/* Reads what is unread, or else the last token again, timing each step as tn_plan_profile does. */
TN_API tn_status tn_decoder_profile(tn_decoder *decoder);
/* The model's plan in its latest run, as tn_session_plan gives one. */
TN_API tn_status tn_decoder_plan(tn_decoder *decoder, tn_plan **plan);

#ifdef __cplusplus
}
#endif

#endif
