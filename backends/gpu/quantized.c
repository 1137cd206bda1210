/* Quantised weights as a factor of a product. */
#include "ops/quantized.h"
#include "product.h"

bool gpu_has_quantized_words(const gpu_factor *factor, int64_t words)
{
    const tn_operand *w = factor->operand;
    int64_t bytes = 4 * words, block_bytes = quantized_block(factor->quantized) *
                                             quantized_bits(factor->quantized) / 8;
    return w->strides[1] == 1 && w->strides[0] % bytes == 0 && w->offset % bytes == 0 &&
           block_bytes % bytes == 0;
}

static const tn_operand *as_words(gpu_builder *builder, const tn_operand *bytes)
{
    tn_operand *words = gpu_alias(builder, bytes);
    words->type = TN_I32;
    words->shape[1] /= 4;
    words->strides[0] /= 4;
    words->offset /= 4;
    return words;
}

void gpu_emit_quantized(gpu_builder *builder, const char *side, const gpu_factor *factor)
{
    const tn_op *op = factor->quantized;
    const tn_operand *zero = op->inputs[QUANTIZED_ZERO];
    bool has_words = gpu_has_quantized_words(factor, 1);
    gpu_view lines = gpu_view_of_axes(2, 1), blocks = gpu_scalar_view(2);
    gpu_define(builder, "WEIGHT_BITS", quantized_bits(op));
    gpu_define(builder, "WEIGHT_BLOCK", quantized_block(op));
    gpu_define(builder, "UNIT_BITS", has_words ? 32 : 8);
    gpu_define(builder, "IS_SIGNED", factor->operand->type == TN_I8);
    gpu_define(builder, "HAS_ZEROS", zero != NULL);
    gpu_reader(builder, "units", has_words ? as_words(builder, factor->operand) : factor->operand,
               &lines);
    gpu_reader(builder, "scale", op->inputs[QUANTIZED_SCALE], &blocks);
    if (zero)
        gpu_reader(builder, "zero", zero, &blocks);
    gpu_include_for(builder, "quantized.kernel", side);
}
