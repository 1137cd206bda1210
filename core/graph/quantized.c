/* Quantised weights: as floats, and as a factor of a product. */
#include "ops/quantized.h"
#include "graph/build.h"

static tn_status check_weights(tn_node weights, tn_node scales, tn_node zeros, int64_t bits)
{
    REQUIRE(weights->shape.rank > 0 && weights->shape.rank < TN_MAX_RANK &&
                (weights->type == TN_U8 || weights->type == TN_I8),
            "the weights must be u8 or i8, of rank 1 to %d", TN_MAX_RANK - 1);
    REQUIRE(bits == 8 || (weights->type == TN_U8 && (bits == 2 || bits == 4)),
            "a weight has 2, 4 or 8 bits of a u8, or all of an i8");
    TN_TRY(check_types(FLOATS, &scales, 1));
    REQUIRE(!zeros || zeros->type == weights->type || zeros->type == scales->type,
            "the zeros must have the type of the weights or of the scales");
    return TN_OK;
}

/* Gives the shape of the blocks, to which the scales and zeros broadcast. */
static tn_status find_blocks(tn_node weights, tn_node scales, tn_node zeros, tn_shape *blocks)
{
    int last = (int)weights->shape.rank - 1;
    *blocks = shape_with(weights->shape, last, 1);
    TN_TRY(broadcast_shapes(blocks, scales->shape));
    TN_TRY(zeros ? broadcast_shapes(blocks, zeros->shape) : TN_OK);
    int64_t count = blocks->sizes[last];
    REQUIRE(tn_shape_equal(*blocks, shape_with(weights->shape, last, count)) &&
                (count ? last_size(weights) % count == 0 : is_empty(weights)),
            "weights %s do not divide into the blocks %s", SHAPE_TEXT(weights->shape),
            SHAPE_TEXT(*blocks));
    return TN_OK;
}

/* Marks what unpack_bytes has made. */
static void unpacked_gradient(tn_node node, const tn_node *dy, const bool *wanted,
                              tn_node *gradients)
{
    zero_gradient(node, dy, wanted, gradients);
}

tn_node packed_source(tn_node x)
{
    return x->gradient == unpacked_gradient ? x->inputs[1] : NULL;
}

/* The last axis of the bytes has size 1, and receives the weights. */
static tn_node unpack_bytes(tn_node bytes, int bits, tn_type type)
{
    tn_node shifts = tn_range(bytes->graph, TN_I32, 8 / bits, 0, bits);
    tn_node levels = tn_shift_right(tn_cast(bytes, TN_I32), shifts);
    levels = tn_and(levels, tn_scalar(levels, (1 << bits) - 1));
    levels = plus(levels, type == TN_I8 ? -quantized_middle(TN_U8, bits) : 0);
    return with_gradient(unpacked_gradient, NODES(tn_cast(levels, type), bytes));
}

tn_node tn_unpack(tn_node weights, int bits, tn_type type)
{
    BEGIN_OP("unpack", weights);
    tn_shape shape = weights->shape;
    OP_REQUIRE(weights->type == TN_U8 && shape.rank > 0 && (bits == 2 || bits == 4) &&
                   (type == TN_U8 || type == TN_I8),
               "it takes u8 with weights of 2 or 4 bits along an axis, and gives u8 or i8");
    tn_node column = tn_reshape(weights, TN_SHAPE(tn_shape_elements(shape), 1));
    return tn_reshape(unpack_bytes(column, bits, type),
                      shape_with(shape, (int)shape.rank - 1, last_size(weights) * 8 / bits));
}

/* Computed in the widened type, and so rounded once. */
tn_node dequantize_to(tn_type type, tn_node weights, tn_node scales, tn_node zeros, int bits)
{
    BEGIN_OP_WITH_OPTIONAL("dequantize", 2, weights, scales, zeros);
    tn_shape blocks;
    OP_TRY(check_weights(weights, scales, zeros, bits));
    OP_TRY(find_blocks(weights, scales, zeros, &blocks));
    tn_shape shape =
        shape_with(weights->shape, (int)blocks.rank - 1, last_size(weights) * 8 / bits);
    if (is_empty(weights))
        return tn_fill(scope.graph, type, shape, 0);

    /* [rows, blocks, bytes in a block, weights in a byte] */
    int64_t count = blocks.sizes[blocks.rank - 1], rows = tn_shape_elements(blocks) / count;
    tn_shape per_block = TN_SHAPE(rows, count, 1, 1);
    tn_node levels = tn_reshape(weights, TN_SHAPE(rows, count, -1, 1));
    levels = bits < 8 ? unpack_bytes(levels, bits, TN_U8) : levels;
    scales = widen(tn_reshape(tn_broadcast(scales, blocks), per_block));
    zeros = zeros ? tn_cast(tn_reshape(tn_broadcast(zeros, blocks), per_block), scales->type)
                  : tn_scalar(scales, quantized_middle(weights->type, bits));
    tn_node values = tn_multiply(tn_subtract(tn_cast(levels, scales->type), zeros), scales);
    return tn_reshape(tn_cast(values, type), shape);
}

tn_node tn_dequantize(tn_node weights, tn_node scales, tn_node zeros, int bits)
{
    return dequantize_to(scales ? scales->type : TN_F32, weights, scales, zeros, bits);
}

/* The weights [N, K] in x's type. They wait for `user`, or a plan would compute them once and keep
 * them all. */
static tn_node weights_for(tn_node product, tn_node user)
{
    const tn_node *in = product->inputs;
    tn_node weights = node_after(in[QUANTIZED_W], user);
    int bits = (int)(8 * last_size(weights) / last_size(in[QUANTIZED_A]));
    return dequantize_to(in[QUANTIZED_A]->type, weights, in[QUANTIZED_SCALE], in[QUANTIZED_ZERO],
                         bits);
}

static void expand_product(tn_node product, tn_node *results)
{
    tn_node x = product->inputs[QUANTIZED_A];
    bool is_integer = !product->inputs[QUANTIZED_SCALE];
    tn_node weights =
        is_integer ? tn_cast(product->inputs[QUANTIZED_W], TN_I32) : weights_for(product, x);
    results[0] = tn_matmul(tn_cast(x, weights->type), tn_transpose(weights, 0, 1));
}

static void product_gradient(tn_node product, const tn_node *dy, const bool *wanted,
                             tn_node *gradients)
{
    if (wanted[QUANTIZED_SCALE] || wanted[QUANTIZED_ZERO])
        gradient_by_parts(product, dy, wanted, gradients);
    else if (wanted[QUANTIZED_A])
        gradients[QUANTIZED_A] = tn_matmul(dy[0], weights_for(product, dy[0]));
}

static tn_node multiply_in(tn_precision precision, tn_node x, tn_node weights, tn_node scales,
                           tn_node zeros)
{
    BEGIN_OP_WITH_OPTIONAL("matmul_quantized", 2, x, weights, scales, zeros);
    tn_node partner = x;
    autocast_operands(&scope, &x, &partner, NULL);
    OP_REQUIRE(x->shape.rank > 0 && weights->shape.rank == 2,
               "it takes vectors, and a matrix of weights");
    int64_t depth = last_size(x), width = weights->shape.sizes[0], bytes = last_size(weights);
    OP_REQUIRE(depth == bytes || (scales && (depth == 2 * bytes || depth == 4 * bytes)),
               "%" PRId64 " bytes do not hold %" PRId64 " weights of %s bits", bytes, depth,
               scales ? "2, 4 or 8" : "8");
    if (scales) {
        tn_shape blocks;
        int bits = depth ? (int)(8 * bytes / depth) : 8;
        OP_TRY(check_weights(weights, scales, zeros, bits));
        OP_TRY(find_blocks(weights, scales, zeros, &blocks));
        OP_TRY(check_types(FLOATS, &x, 1));
        if (x->type == TN_F64 || scales->type == TN_F64) /* which the primitive lacks */
            return tn_matmul(
                x, tn_transpose(dequantize_to(x->type, node_after(weights, x), scales, zeros, bits),
                                0, 1));
        scales = tn_broadcast(scales, blocks);
        zeros = zeros ? tn_broadcast(zeros, blocks) : NULL;
    } else {
        OP_REQUIRE(!zeros && (x->type == TN_U8 || x->type == TN_I8) &&
                       (weights->type == TN_U8 || weights->type == TN_I8),
                   "without scales it takes u8 or i8, and no zeros");
    }
    tn_type type = scales ? x->type : TN_I32;
    tn_shape shape = shape_with(x->shape, (int)x->shape.rank - 1, width);
    if (is_empty(x) || is_empty(weights))
        return tn_fill(scope.graph, type, shape, 0);
    tn_node rows = tn_reshape(x, TN_SHAPE(-1, depth));
    op_draft draft = {.op = {.attributes.kind = TN_OP_MATMUL_QUANTIZED, .expand = expand_product},
                      .gradient = product_gradient};
    draft.op.attributes.precision = precision;
    return tn_reshape(node_add_single(draft, type, shape_with(rows->shape, 1, width),
                                      NODES(rows, weights, scales, zeros)),
                      shape);
}

tn_node tn_matmul_quantized(tn_node x, tn_node weights, tn_node scales, tn_node zeros)
{
    return multiply_in(TN_PRECISION_FULL, x, weights, scales, zeros);
}

tn_node tn_matmul_quantized_int8(tn_node x, tn_node weights, tn_node scales, tn_node zeros)
{
    return multiply_in(TN_PRECISION_INT8, x, weights, scales, zeros);
}
