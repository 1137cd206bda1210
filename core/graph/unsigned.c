/* u16, u32 and u64, computed by devices that know only the signed types.
 *
 * The compiler hands a device the signed type of the same width, which has the same bits for sums,
 * products, logic and every kind of copy. The few ops for which the sign matters are composed here.
 */
#include "graph/unsigned.h"

#include "base/types.h"

static tn_node same_bits(tn_node x, tn_type type)
{
    struct tn_graph_node draft = {.type = type, .as.instruction.code = TN_CODE_CAST};
    return node_add_elementwise(draft, &x, 1);
}

static tn_node as_signed(tn_node x)
{
    return same_bits(x, signed_twin(x->type));
}

static tn_node top_bit(tn_node like)
{
    return tn_scalar(like, type_records[like->type].lowest);
}

/* Signed numbers that are in the order of the unsigned ones, and back. */
static tn_node to_order(tn_node x)
{
    x = as_signed(x);
    return tn_xor(x, top_bit(x));
}

static tn_node from_order(tn_node x, tn_type type)
{
    return same_bits(tn_xor(x, top_bit(x)), type);
}

/* A u16 or u32 in the signed type of twice its width. */
static tn_node extended(tn_node x)
{
    tn_node wide = tn_cast(as_signed(x), x->type == TN_U16 ? TN_I32 : TN_I64);
    return tn_and(wide, tn_scalar(wide, type_records[x->type].highest));
}

/* Halving keeps the lowest bit, so that the one rounding sees whether anything was dropped. */
static tn_node u64_to_float(tn_node x, tn_type type)
{
    tn_node one = tn_scalar(x, 1), bits = as_signed(x);
    tn_node half = as_signed(tn_or(tn_shift_right(x, one), tn_and(x, one)));
    tn_type wide = tn_type_widen(type);
    return tn_cast(tn_where(tn_less(bits, tn_scalar(bits, 0)), times(tn_cast(half, wide), 2),
                            tn_cast(bits, wide)),
                   type);
}

static tn_node float_to_u64(tn_node x)
{
    x = widen(x);
    tn_node upper = from_order(tn_cast(plus(x, -0x1p63), TN_I64), TN_U64);
    return tn_where(tn_greater_equal(x, tn_scalar(x, 0x1p63)), upper,
                    same_bits(tn_cast(x, TN_I64), TN_U64));
}

tn_node unsigned_cast(tn_node x, tn_type type)
{
    if (is_unsigned(x->type) && tn_type_is_float(type))
        return x->type == TN_U64 ? u64_to_float(x, type) : tn_cast(extended(x), type);
    if (is_unsigned(x->type))
        return tn_cast(tn_type_size(type) > tn_type_size(x->type) ? extended(x) : as_signed(x),
                       type);
    if (tn_type_is_float(x->type) && type == TN_U64)
        return float_to_u64(x);
    if (tn_type_is_float(x->type) && type == TN_U32)
        x = tn_cast(x, TN_I64);
    return same_bits(tn_cast(x, signed_twin(type)), type);
}

/* The signed shift, without the copies of the sign that it brings in. */
static tn_node shift_right(tn_node x, tn_node bits)
{
    tn_node value = as_signed(x), count = as_signed(bits);
    tn_node copies = tn_shift_left(tn_shift_right(top_bit(value), count), tn_scalar(value, 1));
    return same_bits(tn_and(tn_shift_right(value, count), tn_not(copies)), x->type);
}

/* Half of a fits the signed type, and twice its quotient is at most 1 too low. A divisor with the
 * top bit goes in once at most. */
static tn_node quotient(tn_node a, tn_node b)
{
    tn_node divisor = as_signed(b), zero = tn_scalar(divisor, 0);
    tn_node half = tn_divide(as_signed(shift_right(a, tn_scalar(a, 1))), divisor);
    tn_node most = same_bits(zero_where(tn_less(divisor, zero), times(half, 2)), a->type);
    tn_node fits_again = tn_less_equal(b, tn_subtract(a, tn_multiply(most, b)));
    return zero_where(equals(b, 0), tn_add(most, tn_cast(fits_again, a->type)));
}

tn_node unsigned_binary_op(tn_code code, tn_node a, tn_node b)
{
    tn_type type = a->type;
    switch (code) {
    case TN_CODE_LESS:
        return tn_less(to_order(a), to_order(b));
    case TN_CODE_LESS_EQUAL:
        return tn_less_equal(to_order(a), to_order(b));
    case TN_CODE_MIN:
        return from_order(tn_minimum(to_order(a), to_order(b)), type);
    case TN_CODE_MAX:
        return from_order(tn_maximum(to_order(a), to_order(b)), type);
    case TN_CODE_DIVIDE:
        return type == TN_U16 ? tn_cast(tn_divide(widen(a), widen(b)), type) : quotient(a, b);
    case TN_CODE_REMAINDER:
        return zero_where(equals(b, 0), tn_subtract(a, tn_multiply(tn_divide(a, b), b)));
    case TN_CODE_SHIFT_RIGHT:
        return type == TN_U16 ? tn_cast(tn_shift_right(widen(a), widen(b)), type)
                              : shift_right(a, b);
    default:
        return NULL;
    }
}

bool orders_unsigned(const op_draft *draft, const tn_node *inputs, size_t count)
{
    tn_method method = draft->op.attributes.method;
    return method >= TN_METHOD_MIN && method <= TN_METHOD_ARGMAX && inputs[count - 1] &&
           is_unsigned(inputs[count - 1]->type);
}

void add_unsigned_order(tn_graph *graph, const op_draft *draft, const tn_node *inputs, size_t count,
                        tn_node *results)
{
    enum { MOST_INPUTS = 3, MOST_OUTPUTS = 2 }; /* a scatter's, and a sort's */
    size_t outputs = draft->op.attributes.output_count > 1 ? MOST_OUTPUTS : 1;
    tn_node operands[MOST_INPUTS];
    tn_type types[MOST_OUTPUTS];
    for (size_t i = 0; i < count; i++)
        operands[i] = is_unsigned(inputs[i]->type) ? to_order(inputs[i]) : inputs[i];
    for (size_t i = 0; i < outputs; i++)
        types[i] = signed_twin(draft->types[i]);
    op_draft ordered = *draft;
    ordered.types = types;
    node_add_op(graph, &ordered, operands, count, results);
    if (is_unsigned(draft->types[0]))
        results[0] = from_order(results[0], draft->types[0]);
}
