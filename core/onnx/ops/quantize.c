/* QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear. */
#include "onnx/ops/quantize.h"

#include <math.h>

tn_node onnx_uniform_input(const onnx_call *call, size_t index)
{
    tn_node x = onnx_optional(call, index);
    if (!x || !onnx_count(x))
        return x;
    size_t size = tn_type_size(tn_node_type(x)), others = (size_t)onnx_count(x) - 1;
    const char *known = call->known[index];
    if (known && !memcmp(known, known + size, others * size))
        return onnx_constant(call->graph, tn_node_type(x), TN_SCALAR, known);
    return others ? x : tn_reshape(x, TN_SCALAR);
}

onnx_quantized onnx_quantized_inputs(const onnx_call *call, size_t levels, size_t scale,
                                     size_t zero)
{
    return (onnx_quantized){onnx_optional(call, levels), onnx_uniform_input(call, scale),
                            onnx_uniform_input(call, zero)};
}

onnx_quantized onnx_per_axis(onnx_quantized x, int64_t axis)
{
    tn_node *parts[] = {&x.scale, &x.zero};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (*parts[i] && onnx_rank(*parts[i]) == 1)
            *parts[i] = onnx_along(*parts[i], axis, onnx_rank(x.levels));
    return x;
}

tn_node onnx_dequantize(onnx_quantized x)
{
    tn_type type = x.scale ? TN_F32 : TN_I32;
    tn_node y = tn_cast(x.levels, type);
    tn_shape shape = tn_node_shape(y);
    y = x.zero ? tn_subtract(y, tn_broadcast(tn_cast(x.zero, type), shape)) : y;
    return x.scale ? tn_multiply(y, tn_broadcast(tn_cast(x.scale, type), shape)) : y;
}

/* The shape as [before, blocks, block, after]. Where the last block is short, these are the largest
 * blocks that fit both, and the scale and the zero are repeated for them. */
static tn_status cut_into_blocks(onnx_quantized *x, int64_t axis, int64_t block)
{
    tn_shape shape = tn_node_shape(x->levels), blocks = shape;
    int64_t length = shape.sizes[axis], common = length, before = onnx_span(shape, 0, axis);
    int64_t after = onnx_span(shape, axis + 1, shape.rank);
    REQUIRE(block > 0, "'block_size' must be positive");
    block = length && block > length ? length : block;
    for (int64_t other = block, rest; other; common = other, other = rest)
        rest = common % other;
    int64_t count = blocks.sizes[axis] = length / block + (length % block != 0);
    tn_node *parts[] = {&x->scale, &x->zero};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (!*parts[i] || !onnx_rank(*parts[i]))
            continue;
        tn_node each =
            tn_reshape(tn_broadcast(*parts[i], blocks), TN_SHAPE(before, count, 1, after));
        each = tn_broadcast(each, TN_SHAPE(before, count, block / common, after));
        each = tn_reshape(each, TN_SHAPE(before, count * (block / common), 1, after));
        *parts[i] = tn_slice(each, 1, 0, length / common, 1);
    }
    x->levels = tn_reshape(x->levels, TN_SHAPE(before, length / common, common, after));
    return TN_OK;
}

tn_status onnx_dequantize_blocks(onnx_quantized x, int64_t axis, int64_t block, tn_node *values)
{
    tn_shape shape = tn_node_shape(x.levels);
    TN_TRY(cut_into_blocks(&x, axis, block));
    *values = tn_reshape(onnx_dequantize(x), shape);
    return TN_OK;
}

/* `x` has been divided by the scale. */
static tn_node round_to_levels(tn_node x, tn_node zero, tn_type type, int bits)
{
    bool is_signed = type == TN_I8 || type == TN_I16 || type == TN_I32;
    double lowest = is_signed ? -ldexp(1, bits - 1) : 0;
    x = zero ? tn_add(tn_round(x), tn_cast(zero, TN_F32)) : tn_round(x);
    return tn_cast(tn_clamp(x, lowest, lowest + ldexp(1, bits) - 1), type);
}

static int bits_of(tn_type type)
{
    return 8 * (int)tn_type_size(type);
}

tn_status onnx_yield_quantized(onnx_call *call, tn_node y, size_t scale, tn_type type)
{
    onnx_quantized by = onnx_quantized_inputs(call, ONNX_NO_INPUT, scale, scale + 1);
    REQUIRE(by.scale, "its result's scale is left out");
    if (onnx_rank(y) > 1) { /* a product may have one for each row */
        by.levels = y;
        by = onnx_per_axis(by, onnx_rank(y) - 2);
    }
    type = by.zero ? tn_node_type(by.zero) : type;
    y = tn_divide(tn_cast(y, TN_F32), tn_cast(by.scale, TN_F32));
    return onnx_yield(call, round_to_levels(y, by.zero, type, bits_of(type)));
}

onnx_quantized onnx_quantize_dynamically(tn_node x)
{
    x = tn_cast(x, TN_F32);
    tn_shape all = onnx_axis_range(0, onnx_rank(x));
    tn_node none = tn_scalar(x, 0);
    tn_node lowest = tn_minimum(tn_reduce(x, TN_METHOD_MIN, all, false), none);
    tn_node highest = tn_maximum(tn_reduce(x, TN_METHOD_MAX, all, false), none);
    tn_node scale = tn_where(tn_equal(highest, lowest), tn_scalar(x, 1),
                             tn_divide(tn_subtract(highest, lowest), tn_scalar(x, UINT8_MAX)));
    tn_node zero = round_to_levels(tn_negate(tn_divide(lowest, scale)), NULL, TN_U8, 8);
    return (onnx_quantized){round_to_levels(tn_divide(x, scale), zero, TN_U8, 8), scale, zero};
}

static tn_status dynamic_quantize(onnx_call *call)
{
    onnx_quantized y = onnx_quantize_dynamically(call->inputs[0]);
    call->outputs[1] = y.scale;
    call->outputs[2] = y.zero;
    return onnx_yield(call, y.levels);
}

/* The three inputs, shaped so that they broadcast. */
static tn_status read_operands(onnx_call *call, onnx_quantized *x)
{
    *x = onnx_quantized_inputs(call, 0, 1, 2);
    if (!onnx_rank(x->scale) && !(x->zero && onnx_rank(x->zero)))
        return TN_OK;
    int64_t axis = 0, block = onnx_int(call, "block_size", 0);
    if (onnx_rank(x->levels) > 1)
        TN_TRY(onnx_axis(onnx_int(call, "axis", 1), onnx_rank(x->levels), &axis));
    if (block && onnx_rank(x->levels))
        return cut_into_blocks(x, axis, block);
    REQUIRE(onnx_rank(call->inputs[1]) <= 1, "its scale is %s, but it has no 'block_size'",
            tn_shape_format(tn_node_shape(call->inputs[1])).text);
    *x = onnx_per_axis(*x, axis);
    return TN_OK;
}

/* An attribute that is 0 names no type. */
static tn_status read_type(onnx_call *call, const char *name, tn_type *type)
{
    return onnx_int(call, name, 0) ? onnx_type(call, name, type) : TN_OK;
}

static tn_status quantize(onnx_call *call)
{
    onnx_quantized x;
    TN_TRY(read_operands(call, &x));
    tn_type type = x.zero ? tn_node_type(x.zero) : TN_U8, precision = tn_node_type(x.scale);
    TN_TRY(read_type(call, "output_dtype", &type));
    TN_TRY(read_type(call, "precision", &precision));
    REQUIRE(!x.zero || tn_node_type(x.zero) == type, "its zero point is not of its 'output_dtype'");
    precision = tn_type_is_float(precision) ? precision : TN_F32;
    tn_shape shape = tn_node_shape(x.levels);
    tn_node y =
        tn_divide(tn_cast(x.levels, precision), tn_broadcast(tn_cast(x.scale, precision), shape));
    y = tn_cast(y, TN_F32);
    const onnx_narrow *narrow = onnx_narrow_result(call, type);
    if (tn_type_is_float(type))
        TN_TRY(onnx_yield_cast(call, x.zero ? tn_add(y, tn_cast(x.zero, TN_F32)) : y, type));
    else
        call->outputs[0] = round_to_levels(y, x.zero, type, narrow ? narrow->bits : bits_of(type));
    return onnx_yield(call, tn_reshape(call->outputs[0], tn_node_shape(call->inputs[0])));
}

static tn_status dequantize(onnx_call *call)
{
    onnx_quantized x;
    TN_TRY(read_operands(call, &x));
    tn_type type = tn_node_type(x.scale);
    TN_TRY(read_type(call, "output_dtype", &type));
    tn_node y = tn_reshape(onnx_dequantize(x), tn_node_shape(call->inputs[0]));
    return onnx_yield(call, tn_cast(y, type));
}

#define LINEAR(name, function, typed, in_domain)                                                   \
    {                                                                                              \
        name, 1, 2, 3, function, .statistics = INPUT(1) | INPUT(2), .typed_by = (typed),           \
                                 .domain = (in_domain)                                             \
    }

const onnx_op onnx_quantize_ops[] = {
    LINEAR("DequantizeLinear", dequantize, ONNX_MANY, NULL),
    LINEAR("DequantizeLinear", dequantize, ONNX_MANY, ONNX_MICROSOFT),
    {"DynamicQuantizeLinear", 1, 1, 1, dynamic_quantize, .extra_outputs = 2},
    LINEAR("QuantizeLinear", quantize, 2, NULL),
    LINEAR("QuantizeLinear", quantize, 2, ONNX_MICROSOFT),
    {0},
};
