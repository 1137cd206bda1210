/* Seeing a tensor as scale * (levels - zero), where the levels are integers of up to 8 bits. */
#pragma once

#include "graph/recognize.h"

typedef struct element_run {
    int64_t size, stride;
} element_run;

/* An order of a node's elements, as nested loops over their row-major positions. The innermost loop
 * comes first, and one of stride 0 repeats. */
typedef struct element_order {
    tn_node node; /* NULL for a scale or a zero that is not there */
    int count;
    element_run runs[TN_MAX_RANK];
} element_order;

/* The three are in the order of the tensor's own elements. */
typedef struct affine_levels {
    element_order levels, zero, scale;
} affine_levels;

/* Whether x has that form, through views and through casts that `type` would not notice. Only a
 * float has a scale. It adds no node. */
bool find_levels(trail *path, tn_node x, tn_type type, affine_levels *found);
/* How many neighbours within a line of that length share their scale and their zero. */
int64_t shared_block(const affine_levels *form, int64_t length);
/* Every `block`-th element as a matrix of `rows`, or with rank 0 if all are one. */
tn_node ordered_matrix(element_order order, int64_t rows, int64_t block);

/* The operands of tn_dequantize. */
typedef struct quantized_matrix {
    tn_node weights, scales, zeros;
    int bits;
} quantized_matrix;

quantized_matrix as_quantized_matrix(const affine_levels *form, int64_t rows, int64_t length);
