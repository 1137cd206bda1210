/* What the planners of kernels on cooperative matrices share. */
#pragma once

#include "builder.h"

/* The kernel files are written for these sizes, so they are not in the tuning table. */
enum {
    GPU_FRAGMENT_PADDING = 8, /* 16-bit values after each line of a tile, against bank conflicts */
    GPU_ROW_LANES = 4,        /* threads that share a row of an opened fragment */
};

/* Whether products of that type and precision can be made on cooperative matrices. */
bool gpu_has_matrices_for(const gpu_target *target, tn_type type, tn_precision precision);

/* Includes the fragments for factors of `type`, or f16 for f32, and declares `tiles`. Its chunks
 * are eight values with `octets`, and otherwise four. */
void gpu_emit_fragments(gpu_builder *builder, const gpu_target *target, tn_type type, bool octets,
                        int64_t shared_bytes);

/* Whether the target's fragments suit fragment_values.kernel. */
bool gpu_can_open_fragments(const gpu_target *target);
/* The chunks of eight values that each subgroup needs for it. */
int64_t gpu_passage_chunks(const gpu_target *target);
/* Includes it after gpu_emit_fragments, with the passages from that chunk of `tiles` on. */
void gpu_emit_fragment_values(gpu_builder *builder, const gpu_target *target,
                              int64_t passages_start);

/* Whether attention's products are to be made on them. */
bool gpu_suits_cooperative_attention(const gpu_target *target, const tn_op *op);
