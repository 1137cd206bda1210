/* ONNX Runtime's ops on weights that are quantised in blocks, beside float activations. */
#include "onnx/ops/quantize.h"

static tn_status read_size(onnx_call *call, const char *name, int64_t *size)
{
    *size = onnx_int(call, name, 0);
    REQUIRE(*size > 0 && *size <= INT32_MAX, "'%s' must be from 1 to 2^31 - 1", name);
    return TN_OK;
}

static tn_status read_bits(onnx_call *call, int *bits)
{
    int64_t given = onnx_int(call, "bits", 4);
    FAIL_UNLESS(given == 2 || given == 4 || given == 8, TN_UNSUPPORTED,
                "not supported: weights of %" PRId64 " bits", given);
    *bits = (int)given;
    return TN_OK;
}

tn_node onnx_unpacked(tn_node bytes, int bits, int64_t count)
{
    return tn_slice(bits < 8 ? tn_unpack(bytes, bits, TN_U8) : bytes, -1, 0, count, 1);
}

/* ---- MatMulNBits ---------------------------------------------------------------------------- */

/* Each column has the scale and the zero of the block that `groups` names. No primitive reads that,
 * so the weights are dequantised in each run. */
static tn_node multiply_grouped(tn_node x, onnx_quantized w, int bits, tn_node groups)
{
    int64_t depth = onnx_size(x, onnx_rank(x) - 1);
    groups = tn_after(tn_slice(groups, 0, 0, depth, 1), x);
    w.levels = onnx_unpacked(tn_after(w.levels, x), bits, depth);
    w.scale = tn_gather(w.scale, groups, 1);
    w.zero = w.zero ? tn_gather(w.zero, groups, 1) : tn_scalar(w.scale, 1 << (bits - 1));
    return tn_matmul(x, tn_transpose(tn_cast(onnx_dequantize(w), tn_node_type(x)), 0, 1));
}

static tn_status matmul_bits(onnx_call *call)
{
    enum { X, WEIGHTS, SCALES, ZEROS, GROUPS, BIAS };
    enum { INT8_ACCURACY = 4 };
    int64_t depth, width, block;
    int bits;
    TN_TRY(onnx_refuse_attribute(call, "weight_prepacked"));
    TN_TRY(read_size(call, "K", &depth));
    TN_TRY(read_size(call, "N", &width));
    TN_TRY(read_size(call, "block_size", &block));
    TN_TRY(read_bits(call, &bits));
    tn_node x = call->inputs[X], zeros = onnx_optional(call, ZEROS), y;
    tn_shape shape = tn_node_shape(x), before = {.rank = shape.rank}, after = before;
    REQUIRE(shape.rank && shape.sizes[shape.rank - 1] == depth && block * bits % 8 == 0,
            "its input %s does not end with 'K', or its blocks are not whole bytes",
            tn_shape_format(shape).text);
    int64_t blocks = (depth - 1) / block + 1;
    if (onnx_count(call->inputs[WEIGHTS])) {
        onnx_quantized w = {
            tn_reshape(call->inputs[WEIGHTS], TN_SHAPE(width, blocks * block * bits / 8)),
            tn_reshape(call->inputs[SCALES], TN_SHAPE(width, blocks)), zeros};
        if (zeros)
            w.zero = tn_node_type(zeros) == TN_U8
                         ? onnx_unpacked(tn_reshape(zeros, TN_SHAPE(width, -1)), bits, blocks)
                         : tn_reshape(zeros, TN_SHAPE(width, blocks));
        after.sizes[shape.rank - 1] = blocks * block - depth;
        bool may_round = onnx_int(call, "accuracy_level", 0) == INT8_ACCURACY;
        y = onnx_optional(call, GROUPS)
                ? multiply_grouped(x, w, bits, call->inputs[GROUPS])
                : (may_round ? tn_matmul_quantized_int8 : tn_matmul_quantized)(
                      tn_pad(x, before, after, TN_PAD_CONSTANT, 0), w.levels, w.scale, w.zero);
    } else { /* the projection is left out */
        shape.sizes[shape.rank - 1] = width;
        y = tn_fill(call->graph, tn_node_type(x), shape, 0);
    }
    return onnx_yield(call, onnx_optional(call, BIAS) ? tn_add(y, call->inputs[BIAS]) : y);
}

/* ---- MatMulBnb4 ----------------------------------------------------------------------------- */

enum { CODES = 16 };

/* What the codes of bitsandbytes stand for: 4-bit floats, and quantiles of a normal distribution.
 */
static const float code_values[][CODES] = {
    {0, 1 / 192.f, 2 / 3.f, 1, 1 / 3.f, 1 / 2.f, 1 / 6.f, 1 / 4.f, -0.f, -1 / 192.f, -2 / 3.f, -1,
     -1 / 3.f, -1 / 2.f, -1 / 6.f, -1 / 4.f},
    {-1, -0.6961928f, -0.52507305f, -0.39491749f, -0.28444138f, -0.18477343f, -0.091050036f, 0,
     0.0795803f, 0.1609302f, 0.2461123f, 0.33791524f, 0.44070983f, 0.562617f, 0.72295684f, 1},
};

/* A choice by each bit, which fuses with the unpacking as a lookup would not. */
static tn_node look_up_codes(tn_node codes, const float *values)
{
    tn_node choices[CODES];
    for (size_t i = 0; i < CODES; i++)
        choices[i] = tn_fill(tn_node_graph(codes), TN_F32, TN_SCALAR, values[i]);
    for (size_t bit = CODES / 2; bit; bit /= 2) {
        tn_node is_set = tn_cast(tn_and(codes, tn_scalar(codes, (double)bit)), TN_BOOL);
        for (size_t i = 0; i < bit; i++)
            choices[i] = tn_where(is_set, choices[bit + i], choices[i]);
    }
    return choices[0];
}

/* The blocks run through all of [N, K], and a byte's first weight is in its high bits. The weights
 * are dequantised in each run. */
static tn_status matmul_bnb4(onnx_call *call)
{
    int64_t depth, width, block, kind = onnx_int(call, "quant_type", -1);
    TN_TRY(read_size(call, "K", &depth));
    TN_TRY(read_size(call, "N", &width));
    TN_TRY(read_size(call, "block_size", &block));
    REQUIRE((uint64_t)kind < COUNT_OF(code_values) && block % 2 == 0,
            "'quant_type' must be 0 or 1, and its blocks whole bytes");
    int64_t count = depth * width, blocks = (count - 1) / block + 1, bytes = (count + 1) / 2;
    tn_node x = call->inputs[0], codes = tn_reshape(tn_after(call->inputs[1], x), TN_SHAPE(bytes));
    codes = tn_pad(codes, TN_SHAPE(0), TN_SHAPE(blocks * block / 2 - bytes), TN_PAD_CONSTANT, 0);
    codes = tn_shift_right(tn_cast(tn_reshape(codes, TN_SHAPE(blocks, -1, 1)), TN_I32),
                           tn_range(call->graph, TN_I32, 2, 4, -4));
    tn_node scales = tn_reshape(tn_cast(call->inputs[2], TN_F32), TN_SHAPE(blocks, 1, 1));
    tn_node w =
        tn_cast(tn_multiply(look_up_codes(codes, code_values[kind]), scales), tn_node_type(x));
    w = tn_reshape(tn_slice(tn_reshape(w, TN_SHAPE(-1)), 0, 0, count, 1), TN_SHAPE(width, depth));
    return onnx_yield(call, tn_matmul(x, onnx_int(call, "transB", 1) ? tn_transpose(w, 0, 1) : w));
}

/* ---- GatherBlockQuantized ------------------------------------------------------------------- */

/* A u8 holds several levels of the last axis, and its default zero is the middle of their range. */
static tn_status unpack_table(onnx_call *call, onnx_quantized *table)
{
    int bits;
    TN_TRY(read_bits(call, &bits));
    int64_t last = onnx_rank(table->levels) - 1;
    table->levels = onnx_unpacked(table->levels, bits, onnx_size(table->levels, last) * 8 / bits);
    table->zero = table->zero ? onnx_unpacked(table->zero, bits, onnx_size(table->scale, last))
                              : tn_scalar(table->levels, 1 << (bits - 1));
    return TN_OK;
}

/* An index out of range gives zeros, and no error. */
static tn_status gather_blocks(onnx_call *call)
{
    onnx_quantized table = {call->inputs[0], call->inputs[2], onnx_optional(call, 3)};
    int64_t rank = onnx_rank(table.levels), axis, along, block = onnx_int(call, "block_size", 128);
    TN_TRY(onnx_axis(onnx_int(call, "gather_axis", 0), rank, &axis));
    TN_TRY(onnx_axis(onnx_int(call, "quantize_axis", 1), rank, &along));
    if (tn_node_type(table.levels) == TN_U8 && !call->step->inputs[0]->narrow)
        TN_TRY(unpack_table(call, &table));
    tn_node values, index = call->inputs[1];
    TN_TRY(onnx_dequantize_blocks(table, along, block ? block : INT64_MAX, &values));
    double rows = (double)onnx_size(values, axis);
    index = tn_where(tn_less(index, tn_scalar(index, 0)), onnx_plus(index, rows), index);
    tn_node inside = tn_clamp(index, 0, rows - 1), is_found = tn_equal(index, inside);
    tn_node y = tn_gather(tn_cast(values, tn_node_type(table.scale)), inside, (int)axis);
    for (int64_t after = axis + 1; after < rank; after++)
        is_found = onnx_insert_axis(is_found, onnx_rank(is_found));
    return onnx_yield(call, tn_where(is_found, y, tn_scalar(y, 0)));
}

const onnx_op onnx_quantized_block_ops[] = {
    {"GatherBlockQuantized", 1, 3, 4, gather_blocks, .statistics = INPUT(2), .typed_by = ONNX_MANY,
     .domain = ONNX_MICROSOFT},
    {"MatMulBnb4", 1, 3, 3, matmul_bnb4, .statistics = INPUT(2), .domain = ONNX_MICROSOFT},
    {"MatMulNBits", 1, 3, 6, matmul_bits, .statistics = INPUT(2) | INPUT(3),
     .domain = ONNX_MICROSOFT},
    {0},
};
