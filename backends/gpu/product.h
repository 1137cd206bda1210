/* Matrix products and convolutions in one form, which a direct, a thin, a tiled or a
 * cooperative-matrix kernel computes:
 *
 *     result(batch, row, column) = sum over k of left(batch, row, k) * right(batch, column, k)
 */
#pragma once

#include "builder.h"

/* How a factor of a convolution reads its tensor [N, groups, C, ...]: one index is a window's
 * position in the batch of images, and the other is a tap and a channel inside the window. */
typedef struct gpu_patches {
    const tn_window *window;  /* NULL for a factor that is read directly */
    const int64_t *positions; /* windows along each spatial axis */
    bool transposed;          /* the tensor is the convolution's result and positions its input's */
    bool channels_innermost;  /* else taps are */
    bool sums_positions;      /* k is the position */
    int64_t channel_run;      /* channels under one tap before the next; 1 if taps are innermost */
} gpu_patches;

/* With patches, `outer` and `depth` say which of the tensor's elements share a scale in a product
 * of split precision: those of one image, or of one channel if positions are summed. */
typedef struct gpu_factor {
    const tn_operand *operand;
    gpu_coordinate batch, outer, depth;
    int64_t extent; /* of the outer index: the result's rows or columns */
    gpu_patches patches;
    const tn_op *quantized; /* whose weights these are, with several in an element; else NULL */
    bool is_filters;        /* a convolution's weights, whose sizes stay the same */
} gpu_factor;

typedef struct gpu_product {
    const tn_op *op;
    gpu_factor left, right;
    const tn_operand *result;
    gpu_coordinate batch, rows, columns; /* of the result */
    int64_t batch_size, depth;
} gpu_product;

/* Whether a factor of this extent is used often enough to be copied into a better layout first. */
bool gpu_pays_to_pack(const gpu_target *target, int64_t extent, int64_t other_extent, double work);

/* Writes the dispatches of a product whose factors, result and coordinates are filled in. */
tn_status gpu_plan_product(gpu_builder *builder, const gpu_target *target, gpu_product product);

/* ---- For the kernels' planners --------------------------------------------------------------- */

/* How a product is cut up. A group, or a thread of the direct kernel, computes one tile for one of
 * `splits` ranges of k, `depth` at a time. */
typedef struct gpu_tile {
    int64_t rows, columns, depth, splits;
} gpu_tile;

/* The same sums, with the factors changing sides. */
gpu_product gpu_transposed(const gpu_product *product);

/* The number of tiles, those of every split counted. */
int64_t gpu_tile_count(const gpu_product *product, gpu_tile tile);
/* The fewest splits that keep one sum accurate and its loops within the target's limit, when each
 * thread adds one in `slices` of the terms. */
int64_t gpu_least_splits(const gpu_target *target, const gpu_product *product, int64_t slices);
/* Evens out the splits so that none is empty. */
gpu_tile gpu_even_splits(const gpu_product *product, gpu_tile tile);

/* Whether neighbours along k lie closer in memory than neighbours along the outer index. */
bool gpu_runs_along_depth(const gpu_factor *factor);
/* The view (batch, outer, depth) of the factor's operand, with vectors along depth or outer. */
gpu_view gpu_factor_view(const gpu_factor *factor, bool along_depth);

/* Whether it is patches whose elements are each read by themselves. */
bool gpu_has_scalar_patches(const gpu_factor *factor);
/* Whether eight 16-bit values at a time can be copied as they are, along the way that it runs. */
bool gpu_factor_has_octets(const gpu_factor *factor);
/* For such a factor, before gpu_emit_factor: gives load8_SIDE what it needs. */
void gpu_emit_octets(gpu_builder *builder, const char *side, const gpu_factor *factor);

/* quantized.c: whether such a factor can be read `words` 32-bit words at a time, 1 or 4, each under
 * one scale. */
bool gpu_has_quantized_words(const gpu_factor *factor, int64_t words);
/* Includes quantized.kernel, which reads it under the name `side`. */
void gpu_emit_quantized(gpu_builder *builder, const char *side, const gpu_factor *factor);

/* After gpu_begin: defines what product.kernel needs, and includes it. Gives the scratch that takes
 * the partial sums, or NULL without splits. */
const tn_operand *gpu_emit_product(gpu_builder *builder, const gpu_product *product, gpu_tile tile);
/* After that: defines what factor.kernel needs for `side`, "left" or "right", and includes it. */
void gpu_emit_factor(gpu_builder *builder, const char *side, const gpu_factor *factor, int64_t tile,
                     bool along_depth);
/* Ends the dispatch, and adds one that sums `partials` if there are any. */
tn_status gpu_end_product(gpu_builder *builder, const gpu_target *target,
                          const gpu_product *product, const tn_operand *partials);

bool gpu_suits_direct(const gpu_target *target, const gpu_product *product);
bool gpu_suits_cooperative(const gpu_target *target, const gpu_product *product);
/* Whether that kernel would take factors that it has first packed into fragments. */
bool gpu_suits_packed(const gpu_target *target, const gpu_product *product);

tn_status gpu_plan_direct(gpu_builder *builder, const gpu_target *target,
                          const gpu_product *product);
/* These three write nothing and return false if their kernel does not suit the product or target.
 */
bool gpu_plan_thin(gpu_builder *builder, const gpu_target *target, const gpu_product *product,
                   tn_status *status);
bool gpu_plan_tiled(gpu_builder *builder, const gpu_target *target, const gpu_product *product,
                    tn_status *status);
bool gpu_plan_cooperative(gpu_builder *builder, const gpu_target *target,
                          const gpu_product *product, tn_status *status);
