/* Ops on the bits of numbers: shifts, BitCast, and packing small codes into words. */
#include "onnx/op.h"

#include <string.h>

/* A count that is negative, or not below the width, leaves only copies of the sign. */
static tn_status bit_shift(onnx_call *call)
{
    int right;
    TN_TRY(onnx_choice(call, "direction", (const char *[]){"LEFT", "RIGHT", NULL}, &right));
    tn_node x = call->inputs[0], count = call->inputs[1], zero = tn_scalar(x, 0);
    tn_node last = tn_scalar(count, 8 * (double)tn_type_size(tn_node_type(x)) - 1);
    tn_node fits = tn_equal(tn_and(count, last), count);
    tn_node rest = right ? tn_where(tn_less(x, zero), tn_not(zero), zero) : zero;
    return onnx_yield(call,
                      tn_where(fits, (right ? tn_shift_right : tn_shift_left)(x, count), rest));
}

static tn_status copy_bytes(void *user, const void *const *inputs, void *const *outputs)
{
    (void)user;
    const int64_t *bytes = inputs[1];
    memcpy(outputs[0], inputs[0], (size_t)*bytes);
    return TN_OK;
}

/* Expressions see only a float's value, which has no NaN's payload, so the host copies its bits. */
static tn_status bit_cast(onnx_call *call)
{
    tn_node x = call->inputs[0];
    tn_type from = tn_node_type(x), to = from;
    REQUIRE(onnx_attribute(call, "to"), "attribute 'to' is missing");
    TN_TRY(onnx_type(call, "to", &to));
    FAIL_UNLESS(!call->step->narrow && !call->step->inputs[0]->narrow, TN_UNSUPPORTED,
                "not supported: the bits of floats of under 16 bits, and of integers of under 8");
    REQUIRE(tn_type_size(from) == tn_type_size(to), "%s and %s differ in width", tn_type_name(from),
            tn_type_name(to));
    if (from == to || !onnx_count(x) || !(tn_type_is_float(from) || tn_type_is_float(to)))
        return onnx_yield(call, tn_cast(x, to));
    int64_t bytes = onnx_count(x) * (int64_t)tn_type_size(from);
    tn_shape shape = tn_node_shape(x);
    const tn_custom_op op = {sizeof op, 1, "bit_cast", .output_types = &to,
                             .output_shapes = &shape};
    tn_node operands[] = {x, tn_constant(call->graph, TN_I64, TN_SCALAR, &bytes)};
    tn_call_host(call->graph, &op, copy_bytes, operands, 2, call->outputs);
    return TN_OK;
}

/* ---- Pack and Unpack: codes are digits of groups, whose bits follow each other in words ------ */

typedef struct packing {
    int64_t axis;
    int64_t radix, group_size, group_bits;
} packing;

static tn_status read_packing(onnx_call *call, packing *how)
{
    TN_TRY(onnx_axis(onnx_int(call, "axis", -1), onnx_rank(call->inputs[0]), &how->axis));
    int64_t bits = onnx_int(call, "bits", 0), values = 1;
    how->radix = bits >= 1 && bits <= 8 ? 1 << bits : onnx_int(call, "radix", 0);
    how->group_size = bits ? 1 : onnx_int(call, "group_size", 0);
    bool fits = how->radix >= 2 && how->radix <= 256 && how->group_size > 0;
    for (int64_t i = 0; fits && i < how->group_size; i++)
        fits = !__builtin_mul_overflow(values, how->radix, &values);
    REQUIRE(fits, "it needs 1 to 8 'bits', or a 'radix' and a 'group_size' that fit 63 bits");
    how->group_bits = 64 - __builtin_clzll((uint64_t)values - 1);
    return TN_OK;
}

static tn_node place_values(tn_graph *graph, int64_t radix, int64_t digits)
{
    int64_t values[64] = {1};
    for (int64_t i = 1; i < digits; i++)
        values[i] = values[i - 1] * radix;
    return tn_constant(graph, TN_I64, TN_SHAPE(digits), values);
}

/* These two work along the rows of an i64 matrix. A last number that lacks digits gets zeros. */
static tn_node from_digits(tn_node x, int64_t radix, int64_t digits)
{
    int64_t length = onnx_size(x, 1), count = (length + digits - 1) / digits;
    x = tn_pad(x, TN_SHAPE(0, 0), TN_SHAPE(0, count * digits - length), TN_PAD_CONSTANT, 0);
    x = tn_reshape(x, TN_SHAPE(onnx_size(x, 0), count, digits));
    x = tn_multiply(x, place_values(tn_node_graph(x), radix, digits));
    return tn_reduce(x, TN_METHOD_SUM, TN_SHAPE(2), false);
}

static tn_node to_digits(tn_node x, int64_t radix, int64_t digits)
{
    tn_node parts =
        tn_divide(onnx_insert_axis(x, 2), place_values(tn_node_graph(x), radix, digits));
    return tn_reshape(tn_mod(parts, tn_scalar(x, (double)radix)),
                      TN_SHAPE(onnx_size(x, 0), onnx_size(x, 1) * digits));
}

static tn_node input_rows(const onnx_call *call, const packing *how)
{
    tn_node x = tn_transpose(tn_cast(call->inputs[0], TN_I64), (int)how->axis, -1);
    tn_shape shape = tn_node_shape(x);
    return tn_reshape(x,
                      TN_SHAPE(onnx_span(shape, 0, shape.rank - 1), onnx_size(x, shape.rank - 1)));
}

static tn_status yield_rows(onnx_call *call, const packing *how, tn_node rows, tn_type type)
{
    tn_shape shape = tn_node_shape(call->inputs[0]);
    shape.sizes[how->axis] = shape.sizes[shape.rank - 1];
    shape.sizes[shape.rank - 1] = onnx_size(rows, 1);
    return onnx_yield(call,
                      tn_transpose(tn_reshape(tn_cast(rows, type), shape), (int)how->axis, -1));
}

static tn_status count_word_bits(tn_type type, int64_t *bits)
{
    REQUIRE(type == TN_U8 || type == TN_U32, "words are u8 or u32, not %s", tn_type_name(type));
    *bits = 8 * (int64_t)tn_type_size(type);
    return TN_OK;
}

static tn_status pack(onnx_call *call)
{
    packing how;
    tn_type type = TN_U8;
    int64_t word_bits;
    TN_TRY(read_packing(call, &how));
    TN_TRY(onnx_type(call, "output_type", &type));
    TN_TRY(count_word_bits(type, &word_bits));
    tn_node groups = from_digits(input_rows(call, &how), how.radix, how.group_size);
    return yield_rows(call, &how, from_digits(to_digits(groups, 2, how.group_bits), 2, word_bits),
                      type);
}

static tn_status unpack(onnx_call *call)
{
    packing how;
    int64_t word_bits, count = 0;
    TN_TRY(read_packing(call, &how));
    TN_TRY(count_word_bits(tn_node_type(call->inputs[0]), &word_bits));
    TN_TRY(onnx_input_int(call, 1, &count));
    tn_node groups =
        from_digits(to_digits(input_rows(call, &how), 2, word_bits), 2, how.group_bits);
    tn_node codes = to_digits(groups, how.radix, how.group_size);
    return yield_rows(call, &how, tn_slice(codes, 1, 0, count, 1), TN_U8);
}

const onnx_op onnx_bit_ops[] = {
    {"BitCast", 1, 1, 1, .build = bit_cast},
    {"BitShift", 1, 2, 2, .build = bit_shift},
    {"Pack", 1, 1, 1, .build = pack},
    {"Unpack", 1, 2, 2, unpack, .known = INPUT(1)},
    {0},
};
