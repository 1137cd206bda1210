/* Each instruction as ONNX's ops, with Tenon's results where ONNX leaves them open. */
#include "base/types.h"
#include "onnx/export/export.h"

#include <math.h>

/* The instructions that are one op. The first name of logic is for integers. */
static const struct {
    const char *op, *on_bools;
} simple_ops[] = {
    [TN_CODE_ADD] = {"Add", NULL},         [TN_CODE_SUBTRACT] = {"Sub", NULL},
    [TN_CODE_MULTIPLY] = {"Mul", NULL},    [TN_CODE_DIVIDE] = {"Div", NULL},
    [TN_CODE_MIN] = {"Min", NULL},         [TN_CODE_MAX] = {"Max", NULL},
    [TN_CODE_NEGATE] = {"Neg", NULL},      [TN_CODE_ABS] = {"Abs", NULL},
    [TN_CODE_LESS] = {"Less", NULL},       [TN_CODE_LESS_EQUAL] = {"LessOrEqual", NULL},
    [TN_CODE_EQUAL] = {"Equal", "Equal"},  [TN_CODE_AND] = {"BitwiseAnd", "And"},
    [TN_CODE_OR] = {"BitwiseOr", "Or"},    [TN_CODE_XOR] = {"BitwiseXor", "Xor"},
    [TN_CODE_NOT] = {"BitwiseNot", "Not"}, [TN_CODE_POW] = {"Pow", NULL},
    [TN_CODE_SQRT] = {"Sqrt", NULL},       [TN_CODE_EXP] = {"Exp", NULL},
    [TN_CODE_LOG] = {"Log", NULL},         [TN_CODE_SIN] = {"Sin", NULL},
    [TN_CODE_COS] = {"Cos", NULL},         [TN_CODE_TAN] = {"Tan", NULL},
    [TN_CODE_ASIN] = {"Asin", NULL},       [TN_CODE_ACOS] = {"Acos", NULL},
    [TN_CODE_ATAN] = {"Atan", NULL},       [TN_CODE_TANH] = {"Tanh", NULL},
    [TN_CODE_SIGMOID] = {"Sigmoid", NULL}, [TN_CODE_ERF] = {"Erf", NULL},
    [TN_CODE_FLOOR] = {"Floor", NULL},     [TN_CODE_CEIL] = {"Ceil", NULL},
    [TN_CODE_ROUND] = {"Round", NULL},
};

static value equals(value x, double number)
{
    return compare("Equal", x, scalar(x, number));
}

static value at_least_f32(value x)
{
    return cast(x, tn_type_widen(x->type));
}

/* It saturates, and NaN gives 0. */
static value float_to_integer(value x, tn_type type)
{
    const tn_type wide = type == TN_I64 ? TN_I64 : TN_I32;
    x = at_least_f32(x);
    value limit = scalar(x, -type_records[wide].lowest);
    value fits = compare("Less", x, limit);
    value whole_part =
        cast(where(fits, EMIT("Max", x, scalar(x, type_records[wide].lowest)), scalar(x, 0)), wide);
    return where(compare("GreaterOrEqual", x, limit), scalar(whole_part, INFINITY), whole_part);
}

static value emit_cast(value x, tn_type type)
{
    bool to_integer = tn_type_is_float(x->type) && !tn_type_is_float(type) && type != TN_BOOL;
    return cast(to_integer ? float_to_integer(x, type) : x, type);
}

/* Runtimes trap on a division by 0, and on the lowest number by -1. For those two divisors the
 * quotient is the product. */
static value divide_integers(value a, value b, bool wants_remainder)
{
    int64_t known = 0;
    if (b->data && b->shape.rank == 0)
        tn_convert(&known, TN_I64, b->data, b->type, 1);
    value traps = known == 0 || known == -1 ? EMIT("Or", equals(b, 0), equals(b, -1)) : NULL;
    value safe = traps ? where(traps, scalar(b, 1), b) : b, quotient = EMIT("Div", a, safe);
    if (wants_remainder)
        return EMIT("Sub", a, EMIT("Mul", quotient, safe));
    return traps ? where(traps, EMIT("Mul", a, b), quotient) : quotient;
}

/* ONNX shifts only unsigned numbers, so a negative one goes to the right with its bits flipped. */
static value shift(value x, value count, bool is_left)
{
    const tn_type bits = x->type == TN_I64 ? TN_U64 : TN_U32, type = x->type;
    count = cast(EMIT("BitwiseAnd", count, scalar(count, type == TN_I64 ? 63 : 31)), bits);
    if (is_left)
        return with_text(EMIT("BitShift", cast(x, bits), count), "direction", "LEFT");
    value sign = EMIT("Neg", cast(compare("Less", x, scalar(x, 0)), type));
    value shifted = EMIT("BitShift", cast(EMIT("BitwiseXor", x, sign), bits), count);
    return EMIT("BitwiseXor", cast(with_text(shifted, "direction", "RIGHT"), type), sign);
}

/* tanh(x / 2) * (exp(x) + 1) loses nothing near 0. */
static value exp_minus_one(value x)
{
    value half = EMIT("Tanh", EMIT("Mul", x, scalar(x, 0.5)));
    return EMIT("Mul", half, EMIT("Add", EMIT("Exp", x), scalar(x, 1)));
}

/* The logarithm of the rounded sum, corrected by how much of x that sum has kept. */
static value log_of_one_plus(value x)
{
    value sum = EMIT("Add", x, scalar(x, 1)), kept = EMIT("Sub", sum, scalar(x, 1));
    value correction = where(compare("Equal", kept, x), scalar(x, 1), EMIT("Div", x, kept));
    return where(equals(kept, 0), x, EMIT("Mul", EMIT("Log", sum), correction));
}

/* 32 bits from two draws, as a uniform f32 has only 24. They are the runtime's, not Philox's. */
static value random_bits(value like)
{
    value halves[2], shaped = cast(like, TN_F32);
    for (int i = 0; i < 2; i++) {
        value drawn = with_real(EMIT("RandomUniformLike", shaped), "high", 1 << 16);
        halves[i] = cast(EMIT("Min", drawn, scalar(drawn, (1 << 16) - 1)), TN_I32);
    }
    value upper = EMIT("Sub", halves[0], scalar(halves[0], 1 << 15));
    return EMIT("Add", EMIT("Mul", upper, scalar(upper, 1 << 16)), halves[1]);
}

static value choose(value condition, value a, value b)
{
    if (a->type != TN_BOOL)
        return where(condition, a, b);
    return EMIT("Or", EMIT("And", condition, a), EMIT("And", EMIT("Not", condition), b));
}

static value emit_instruction(const tn_node_info *node, const value *in)
{
    const tn_code code = node->code;
    const bool is_float = tn_type_is_float(in[0]->type);
    if (code == TN_CODE_WHERE)
        return choose(in[0], in[1], in[2]);
    if (code == TN_CODE_REMAINDER && is_float)
        return with_integer(EMIT("Mod", in[0], in[1]), "fmod", 1);
    if ((code == TN_CODE_DIVIDE || code == TN_CODE_REMAINDER) && !is_float)
        return divide_integers(in[0], in[1], code == TN_CODE_REMAINDER);
    if (code == TN_CODE_SHIFT_LEFT || code == TN_CODE_SHIFT_RIGHT)
        return shift(in[0], in[1], code == TN_CODE_SHIFT_LEFT);
    if (code == TN_CODE_EXPM1 || code == TN_CODE_LOG1P)
        return (code == TN_CODE_EXPM1 ? exp_minus_one : log_of_one_plus)(at_least_f32(in[0]));
    const char *op = in[0]->type == TN_BOOL ? simple_ops[code].on_bools : simple_ops[code].op;
    return emit_node(in[0]->owner, op, node->type == TN_BOOL ? TN_BOOL : in[0]->type, in,
                     node->input_count);
}

/* Stretches a shape so that `other` broadcasts to it. */
static void join_shapes(tn_shape *shape, tn_shape other)
{
    tn_shape longer = shape->rank > other.rank ? *shape : other;
    const tn_shape shorter = shape->rank > other.rank ? other : *shape;
    for (int64_t i = 1; i <= shorter.rank; i++)
        if (shorter.sizes[shorter.rank - i] != 1)
            longer.sizes[longer.rank - i] = shorter.sizes[shorter.rank - i];
    *shape = longer;
}

void emit_elementwise(source *node)
{
    if (node->info.code == TN_CODE_RANDOM) {
        hold(node, random_bits(whole(node->inputs[0])), node->info.shape);
        return;
    }
    tn_shape shape, other;
    value first = compact(node->inputs[0], &shape);
    if (node->info.code == TN_CODE_CAST) {
        hold(node, emit_cast(first, node->info.type), shape);
        return;
    }
    value inputs[3] = {widened(first), first, first};
    for (uint32_t i = 1; i < node->info.input_count; i++) {
        inputs[i] = widened(compact(node->inputs[i], &other));
        join_shapes(&shape, other);
    }
    hold(node, emit_instruction(&node->info, inputs), shape);
}
