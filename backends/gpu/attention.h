/* Attention and its gradient, as the passes that attention.kernel makes. attention_tiles.kernel
 * explains the terms. */
#pragma once

#include "builder.h"
#include "ops/attention.h"

enum { GPU_QK, GPU_YV };

/* One dispatch: which tokens its groups own, and which results they sum. */
typedef struct gpu_attention_pass {
    const gpu_target *target;
    const tn_op *op;
    bool owns_keys;
    const tn_operand *own[2], *walked[2];
    const tn_operand *results[2]; /* NULL for a side that is not summed */
    /* Set by gpu_begin_attention. With several splits of the keys, each has a layer of `partials`,
     * which stand in for attention's outputs. */
    int64_t splits;
    const tn_operand *partials[ATTENTION_OUTPUTS];
} gpu_attention_pass;

/* How a pass is cut up. */
typedef struct gpu_attention_tile {
    int64_t rows, columns, group_size;
    int64_t held_rows, held_columns; /* of the scores, by one thread */
} gpu_attention_tile;

static inline int64_t gpu_side_size(const gpu_attention_pass *pass, int side)
{
    return pass->walked[side]->shape[3];
}

static inline int64_t gpu_largest_size(const gpu_attention_pass *pass)
{
    return gpu_max(gpu_side_size(pass, GPU_QK), gpu_side_size(pass, GPU_YV));
}

/* The most tiles that a group walks over. */
int64_t gpu_attention_visits(const gpu_attention_pass *pass, gpu_attention_tile tile);
/* Whether a tiling for these `kinds` of pass and heads of `most_size` serves the pass, and the
 * device has its threads and `shared_bytes` beside those of attention.kernel. */
bool gpu_attention_tile_fits(const gpu_attention_pass *pass, gpu_attention_tile tile,
                             uint32_t kinds, int64_t most_size, int64_t shared_bytes);
/* Whether `tile` is to be taken instead of `chosen`, which came earlier in its list. */
bool gpu_attention_tile_is_better(const gpu_attention_pass *pass, gpu_attention_tile tile,
                                  gpu_attention_tile chosen);
/* Begins the dispatch, with the operands and attention_tiles.kernel. Products follow. */
void gpu_begin_attention(gpu_builder *builder, gpu_attention_pass *pass, gpu_attention_tile tile,
                         bool on_matrices);

typedef void gpu_reader_fn(gpu_builder *builder, const char *name, const tn_operand *operand,
                           const gpu_view *view);
/* Gives each own and walked operand to `emit`, under its name in the kernels. */
void gpu_emit_token_readers(gpu_builder *builder, const gpu_attention_pass *pass,
                            gpu_reader_fn *emit);

/* Each writes the products for the pass, or nothing and returns false if it does not suit. */
bool gpu_begin_thin_attention(gpu_builder *builder, gpu_attention_pass *pass);
bool gpu_begin_cooperative_attention(gpu_builder *builder, gpu_attention_pass *pass);
bool gpu_begin_tiled_attention(gpu_builder *builder, gpu_attention_pass *pass);
