/* Winograd's convolution along one axis, for any dilation and filters of three taps or more.
 *
 * A block is four outputs that lie a dilation apart. Its patch of the input is transformed to a few
 * points, and each point is a matrix product, with about half the multiplications of the direct
 * sums in all. A long filter is cut into pieces of four taps, so that piece i meets the patch of
 * the i-th block further on. Filters are transformed in each launch, so a weight is held only in
 * the panels that the direct sums read too. */
#pragma once

#include "conv_taps.h"

typedef struct conv_lines {
    conv_product base;
    int64_t piece_taps, pieces, points;
    mixing from_patch, from_filter, to_block;
    int64_t pitch; /* of a transformed patch */
    const int64_t *block_offsets, *depth_offsets;
    size_t patches, sums, zeros, taps; /* of a worker */
    size_t filters;                    /* shared */
} conv_lines;

bool suits_lines(const conv_product *conv);
/* Before plan_product, and after it. The product's `sum` is sum_lines. */
void choose_line_tiles(conv_lines *conv);
void plan_lines(conv_lines *conv);

void transform_line_filters(cpu_job *job);
sum_fn sum_lines;
