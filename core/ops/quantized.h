/* The operands of matmul_quantized, and what their shapes say. */
#pragma once

#include <tenon/plugin.h>

enum { QUANTIZED_A, QUANTIZED_W, QUANTIZED_SCALE, QUANTIZED_ZERO, QUANTIZED_INPUTS };

/* The bits of one weight. */
static inline int quantized_bits(const tn_op *op)
{
    return (int)(8 * op->inputs[QUANTIZED_W]->shape[1] / op->inputs[QUANTIZED_A]->shape[1]);
}

/* The weights that share a scale. */
static inline int64_t quantized_block(const tn_op *op)
{
    return op->inputs[QUANTIZED_A]->shape[1] / op->inputs[QUANTIZED_SCALE]->shape[1];
}

/* What is subtracted from weights that have no zeros of their own. */
static inline int quantized_middle(tn_type weights, int bits)
{
    return weights == TN_I8 ? 0 : 1 << (bits - 1);
}
