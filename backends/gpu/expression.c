/* Turns a tn_expr into statements of the kernel language. */
#include "generator.h"

#include <math.h>
#include <string.h>

const char *gpu_value_name(tn_type stored)
{
    tn_type type = tn_type_widen(stored);
    return type == TN_F32   ? "float"
           : type == TN_F64 ? "double"
           : type == TN_I64 ? "int64_t"
                            : "int";
}

const char *gpu_vector_name(tn_type stored)
{
    tn_type type = tn_type_widen(stored);
    return type == TN_F32   ? "float4"
           : type == TN_F64 ? "double4"
           : type == TN_I64 ? "long4"
                            : "int4";
}

void gpu_need_value(gpu_builder *builder, tn_type stored)
{
    if (stored == TN_F64 && !builder->target->has_f64)
        GPU_FAIL(builder, TN_UNSUPPORTED, "the device has no f64");
    if (stored == TN_I64 && !builder->target->has_i64)
        GPU_FAIL(builder, TN_UNSUPPORTED, "the device has no i64");
}

/* The prelude has NAME_TYPE for each of these. */
static const char *const function_names[] = {
    [TN_CODE_ADD] = "add",
    [TN_CODE_SUBTRACT] = "subtract",
    [TN_CODE_MULTIPLY] = "multiply",
    [TN_CODE_DIVIDE] = "divide",
    [TN_CODE_REMAINDER] = "remainder",
    [TN_CODE_MIN] = "min",
    [TN_CODE_MAX] = "max",
    [TN_CODE_NEGATE] = "negate",
    [TN_CODE_ABS] = "abs",
    [TN_CODE_SHIFT_LEFT] = "shift_left",
    [TN_CODE_SHIFT_RIGHT] = "shift_right",
    [TN_CODE_POW] = "pow",
    [TN_CODE_SQRT] = "sqrt",
    [TN_CODE_EXP] = "exp",
    [TN_CODE_EXPM1] = "expm1",
    [TN_CODE_LOG] = "log",
    [TN_CODE_LOG1P] = "log1p",
    [TN_CODE_SIN] = "sin",
    [TN_CODE_COS] = "cos",
    [TN_CODE_TAN] = "tan",
    [TN_CODE_ASIN] = "asin",
    [TN_CODE_ACOS] = "acos",
    [TN_CODE_ATAN] = "atan",
    [TN_CODE_TANH] = "tanh",
    [TN_CODE_SIGMOID] = "sigmoid",
    [TN_CODE_ERF] = "erf",
    [TN_CODE_FLOOR] = "floor",
    [TN_CODE_CEIL] = "ceil",
    [TN_CODE_ROUND] = "round",
};

/* The infix operator of an instruction that needs no function, or NULL. */
static const char *operator_of(const tn_instruction *instruction)
{
    bool real = tn_type_is_float(instruction->type);
    switch (instruction->code) {
    case TN_CODE_ADD:
        return real ? "+" : NULL;
    case TN_CODE_SUBTRACT:
        return real ? "-" : NULL;
    case TN_CODE_MULTIPLY:
        return real ? "*" : NULL;
    case TN_CODE_LESS:
        return "<";
    case TN_CODE_LESS_EQUAL:
        return "<=";
    case TN_CODE_EQUAL:
        return "==";
    case TN_CODE_AND:
        return "&";
    case TN_CODE_OR:
        return "|";
    case TN_CODE_XOR:
        return "^";
    default:
        return NULL;
    }
}

/* Whether a constant may come from a size, as a mean's divisor does. An exponent does not, nor do
 * zeros and infinities, and the compiler gains most from knowing those. */
static bool may_vary(const tn_expr *expr, const tn_instruction *constant)
{
    for (uint32_t i = 0; i < expr->length; i++)
        if (expr->code[i].code == TN_CODE_POW && &expr->code[expr->code[i].b] == constant)
            return false;
    if (tn_type_is_float(constant->type))
        return isnormal(constant->immediate.real);
    return constant->type != TN_BOOL && constant->immediate.integer != 0;
}

/* Bit patterns survive every compiler and locale. */
static void emit_constant(gpu_builder *builder, const tn_expr *expr,
                          const tn_instruction *instruction)
{
    gpu_origin origin = {may_vary(expr, instruction) ? instruction : NULL, 0};
    uint64_t bits = (uint64_t)instruction->immediate.integer;
    uint32_t word = instruction->type == TN_BOOL ? bits != 0 : (uint32_t)bits;
    if (instruction->type == TN_F32) {
        float value = (float)instruction->immediate.real;
        memcpy(&word, &value, sizeof word);
    }
    if (instruction->type == TN_F64 || instruction->type == TN_I64) {
        gpu_emit(builder, "join_%s(", gpu_value_name(instruction->type));
        gpu_emit_words(builder, origin, bits);
    } else {
        gpu_emit(builder, instruction->type == TN_F32 ? "bits_float(" : "CAST(int, ");
        gpu_emit_word(builder, origin, word);
    }
    gpu_emit(builder, ")");
}

static void emit_cast(gpu_builder *builder, const tn_expr *expr, uint32_t value, tn_type to)
{
    tn_type from = expr->code[value].type;
    if (to == from)
        gpu_emit(builder, "v%u", value);
    else if (to == TN_BOOL)
        gpu_emit(builder, "(v%u == CAST(%s, 0) ? 0 : 1)", value, gpu_value_name(from));
    else if ((tn_type_is_float(from) && !tn_type_is_float(to)) || to == TN_I64)
        gpu_emit(builder, "%s_to_%s(v%u)", gpu_value_name(from), gpu_value_name(to), value);
    else
        gpu_emit(builder, "CAST(%s, v%u)", gpu_value_name(to), value);
}

static void emit_narrow(gpu_builder *builder, const tn_instruction *instruction)
{
    tn_type stored = (tn_type)instruction->immediate.integer;
    const char *format = gpu_format_name(stored);
    if (tn_type_size(stored) >= 4)
        gpu_emit(builder, "v%u", instruction->a);
    else
        gpu_emit(builder, "decode_%s(encode_%s(v%u))", format, format, instruction->a);
}

static void emit_arithmetic(gpu_builder *builder, const tn_instruction *instruction)
{
    const char *infix = operator_of(instruction), *type = gpu_value_name(instruction->type);
    if (infix) {
        gpu_emit(builder, "CAST(%s, v%u %s v%u)", type, instruction->a, infix, instruction->b);
        return;
    }
    const char *name = function_names[instruction->code];
    if (instruction->type == TN_F64 && gpu_lacks_f64_function(builder->target, instruction->code))
        GPU_FAIL(builder, TN_UNSUPPORTED, "%s has no %s in f64", builder->target->dialect->api_name,
                 name);
    gpu_emit(builder, "%s_%s(v%u", name, type, instruction->a);
    if (tn_code_arity(instruction->code) == 2)
        gpu_emit(builder, ", v%u", instruction->b);
    gpu_emit(builder, ")");
}

static bool is_float_zero(const tn_instruction *instruction)
{
    return instruction->code == TN_CODE_CONSTANT && instruction->type == TN_F32 &&
           instruction->immediate.real == 0;
}

uint32_t gpu_count_row_means(const tn_expr *expr, uint32_t length)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < length; i++)
        count += expr->code[i].code == TN_CODE_ROW_MEAN;
    return count;
}

static void emit_row_mean(gpu_builder *builder, const tn_expr *expr, const tn_instruction *mean)
{
    uint32_t earlier = gpu_count_row_means(expr, (uint32_t)(mean - expr->code));
    if (earlier >= 4 || mean->type != TN_F32)
        GPU_FAIL(builder, TN_UNSUPPORTED, "a prologue has at most four means, of f32");
    gpu_emit(builder, "means.%c", "xyzw"[earlier % 4]);
}

static void emit_value(gpu_builder *builder, const tn_expr *expr, const tn_instruction *instruction,
                       const char *lane)
{
    unsigned a = instruction->a, b = instruction->b, c = instruction->c;
    switch (instruction->code) {
    case TN_CODE_CONSTANT:
        emit_constant(builder, expr, instruction);
        break;
    case TN_CODE_LOAD:
    case TN_CODE_INDEX:
        gpu_emit(builder, "loaded.in%u%s", (unsigned)(instruction - expr->code), lane);
        break;
    case TN_CODE_RESULT:
        gpu_emit(builder, "result%s", lane);
        break;
    case TN_CODE_ROW_MEAN:
        emit_row_mean(builder, expr, instruction);
        break;
    case TN_CODE_CAST:
        emit_cast(builder, expr, a, instruction->type);
        break;
    case TN_CODE_NARROW:
        emit_narrow(builder, instruction);
        break;
    case TN_CODE_WHERE:
        gpu_emit(builder, "v%u != 0 ? v%u : v%u", a, b, c);
        break;
    case TN_CODE_RANDOM:
        gpu_emit(builder, "philox(CAST(uint, v%u), CAST(uint, v%u), CAST(uint, v%u), %uu)", a, b, c,
                 (unsigned)instruction->immediate.integer);
        break;
    case TN_CODE_NOT:
        gpu_emit(builder, instruction->type == TN_BOOL ? "v%u ^ 1" : "~v%u", a);
        break;
    case TN_CODE_MULTIPLY:
        if (is_float_zero(&expr->code[a]) || is_float_zero(&expr->code[b]))
            gpu_emit(builder, "product_with_zero(v%u, v%u)", a, b);
        else
            emit_arithmetic(builder, instruction);
        break;
    default:
        emit_arithmetic(builder, instruction);
    }
}

void gpu_evaluate(gpu_builder *builder, const tn_expr *expr, const char *lane)
{
    gpu_emit(builder, "    {\n");
    for (uint32_t i = 0; i < expr->length; i++) {
        const tn_instruction *instruction = &expr->code[i];
        gpu_need_value(builder, instruction->type);
        if (instruction->code == TN_CODE_STORE) {
            tn_type stored = builder->outputs[instruction->immediate.integer]->type;
            gpu_emit(builder, "        out%u%s = ", i, lane);
            emit_cast(builder, expr, instruction->a, tn_type_widen(stored));
        } else {
            gpu_emit(builder,
                     "        %s%s v%u = ", tn_type_is_float(instruction->type) ? "EXACT " : "",
                     gpu_value_name(instruction->type), i);
            emit_value(builder, expr, instruction, lane);
        }
        gpu_emit(builder, ";\n");
    }
    if (expr->code[expr->length - 1].code != TN_CODE_STORE)
        gpu_emit(builder, "        result%s = v%u;\n", lane, expr->length - 1);
    for (uint32_t i = 0, pass = 0; i < expr->length; i++)
        if (expr->code[i].code == TN_CODE_ROW_MEAN)
            gpu_emit(builder, "        if (pass == %uu)\n            result%s = v%u;\n", pass++,
                     lane, expr->code[i].a);
    gpu_emit(builder, "    }\n");
}
