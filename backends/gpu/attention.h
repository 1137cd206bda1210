/* Attention and its gradient, as the passes that attention.kernel makes. attention_tiles.kernel
 * explains the terms. */
#pragma once

#include "builder.h"
#include "tuning.h"

enum { GPU_QK, GPU_YV };

/* One dispatch: which tokens its groups own, and which results they sum. */
typedef struct gpu_attention_pass {
    const gpu_target *target;
    const tn_op *op;
    bool owns_keys;
    const tn_operand *own[2], *walked[2];
    const tn_operand *results[2]; /* NULL for a side that is not summed */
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

/* The first of a list of layouts whose `most_size` covers this is for the pass. */
static inline int64_t gpu_largest_size(const gpu_attention_pass *pass)
{
    return gpu_max(gpu_side_size(pass, GPU_QK), gpu_side_size(pass, GPU_YV));
}

gpu_attention_kind gpu_attention_kind_of(const gpu_attention_pass *pass);
/* The most tiles that a group walks over. */
int64_t gpu_attention_visits(const gpu_attention_pass *pass, gpu_attention_tile tile);
/* Whether a smaller tile would do better, as this one is mostly empty or leaves units idle. */
bool gpu_attention_tile_is_wasteful(const gpu_attention_pass *pass, gpu_attention_tile tile);
/* The shared memory that attention.kernel takes besides the products'. */
int64_t gpu_attention_shared_bytes(const gpu_attention_pass *pass, gpu_attention_tile tile);
/* Begins the dispatch, with the operands and attention_tiles.kernel. Products follow. */
void gpu_begin_attention(gpu_builder *builder, const gpu_attention_pass *pass,
                         gpu_attention_tile tile, bool on_matrices);

typedef void gpu_reader_fn(gpu_builder *builder, const char *name, const tn_operand *operand,
                           const gpu_view *view);
/* Gives each own and walked operand to `emit`, under its name in the kernels. */
void gpu_emit_token_readers(gpu_builder *builder, const gpu_attention_pass *pass,
                            gpu_reader_fn *emit);

/* Each writes the products for the pass, or nothing and returns false if it does not suit. */
bool gpu_begin_cooperative_attention(gpu_builder *builder, const gpu_attention_pass *pass);
bool gpu_begin_tiled_attention(gpu_builder *builder, const gpu_attention_pass *pass);
