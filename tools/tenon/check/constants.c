/* Maps that put one instruction between a value and each of several constants, on either side.
 *
 * Compilers rewrite these by rules of their own, above all where they can see that the value has a
 * narrower range than its type, because it was cast from another or is an element's position.
 */
#include "case.h"

#include <math.h>

typedef enum origin { FROM_CAST, FROM_CAST_INDEX, FROM_INDEX, FROM_MEMORY } origin;

typedef struct variant {
    tn_type type;
    origin origin;
    tn_code code;
} variant;

enum { CONSTANT_COUNT = 15, INTEGER_ONLY_CODES = 5 };

/* Comparisons and 64-bit integers come first, so that a small sample holds them. */
static const tn_code codes[] = {
    TN_CODE_LESS, TN_CODE_LESS_EQUAL, TN_CODE_EQUAL, TN_CODE_DIVIDE,     TN_CODE_REMAINDER,
    TN_CODE_MIN,  TN_CODE_MAX,        TN_CODE_ADD,   TN_CODE_SUBTRACT,   TN_CODE_MULTIPLY,
    TN_CODE_AND,  TN_CODE_OR,         TN_CODE_XOR,   TN_CODE_SHIFT_LEFT, TN_CODE_SHIFT_RIGHT};
static const variant values[] = {
    {TN_I64, .origin = FROM_CAST_INDEX}, {TN_I64, .origin = FROM_CAST},
    {TN_I64, .origin = FROM_INDEX},      {TN_I64, .origin = FROM_MEMORY},
    {TN_I32, .origin = FROM_CAST},       {TN_I32, .origin = FROM_MEMORY},
    {TN_F32, .origin = FROM_MEMORY},     {TN_F64, .origin = FROM_CAST}};

/* Returns the number of variants, and stores variant `number` if there is one. */
static int64_t find_variant(int64_t number, variant *found)
{
    int64_t count = 0;
    for (size_t code = 0; code < COUNT_OF(codes); code++)
        for (const variant *each = values; each < values + COUNT_OF(values); each++)
            if ((code < COUNT_OF(codes) - INTEGER_ONLY_CODES || !tn_type_is_float(each->type)) &&
                count++ == number)
                *found = (variant){each->type, each->origin, codes[code]};
    return count;
}

int64_t constants_case_count(void)
{
    return find_variant(-1, NULL);
}

static uint16_t emit_value(check_case *c, program *p, variant v)
{
    bool is_cast = v.origin == FROM_CAST || v.origin == FROM_CAST_INDEX;
    bool is_index = v.origin == FROM_CAST_INDEX || v.origin == FROM_INDEX;
    tn_type other = v.type == TN_I64 ? TN_I32 : v.type == TN_I32 ? TN_I64 : TN_F32;
    operand *input = add_input(c, is_cast ? other : v.type, TN_SHAPE(SWEEP_ELEMENTS));
    input->data = (recipe){FILL_SWEEP, .spread = v.code == TN_CODE_REMAINDER ? 80 : 0};
    input->view.flags = is_index ? TN_OPERAND_INDEX : 0;
    uint16_t value = emit(p, (tn_instruction){is_index ? TN_CODE_INDEX : TN_CODE_LOAD,
                                              input->view.type, .immediate.integer = input->slot});
    return is_cast ? emit(p, (tn_instruction){TN_CODE_CAST, v.type, .a = value}) : value;
}

static uint16_t emit_constant(program *p, tn_type type, size_t number)
{
    static const double reals[CONSTANT_COUNT] = {0,   -0.0,     1,         -1,  2,    -4, 0.5, 3,
                                                 0.1, INFINITY, -INFINITY, NAN, 0.25, -3, 10};
    static const int64_t integers[CONSTANT_COUNT] = {
        0,         1,         -1,        3,         -7,
        64,        INT32_MAX, INT32_MIN, 1LL << 31, -(1LL << 40) - 5,
        INT64_MAX, INT64_MIN, 31,        32,        3000000000};
    tn_instruction constant = {.code = TN_CODE_CONSTANT, .type = type};
    if (tn_type_is_float(type))
        constant.immediate.real = (float)reals[number];
    else
        constant.immediate.integer = type == TN_I32 ? (int32_t)integers[number] : integers[number];
    return emit(p, constant);
}

void build_constants(check_case *c)
{
    variant v = values[0];
    find_variant(c->number % constants_case_count(), &v);
    program *p = new_program(c);
    c->op.expr = &p->expr;
    c->plain = true;
    c->accuracy = accuracy_of(v.type);
    c->rounds = SWEEP_ROUNDS;

    bool compares = v.code >= TN_CODE_LESS && v.code <= TN_CODE_EQUAL;
    tn_type type = compares ? TN_BOOL : v.type;
    uint16_t value = emit_value(c, p, v), results[2 * CONSTANT_COUNT];
    for (size_t i = 0; i < CONSTANT_COUNT; i++) {
        uint16_t constant = emit_constant(p, v.type, i);
        results[2 * i] = emit(p, (tn_instruction){v.code, type, .a = value, .b = constant});
        results[2 * i + 1] = emit(p, (tn_instruction){v.code, type, .a = constant, .b = value});
    }
    for (size_t i = 0; i < COUNT_OF(results); i++) {
        operand *output = add_output(c, type, TN_SHAPE(SWEEP_ELEMENTS), 0);
        output->exact |= v.code == TN_CODE_MIN || v.code == TN_CODE_MAX;
        emit(p,
             (tn_instruction){TN_CODE_STORE, type, results[i], .immediate.integer = output->slot});
    }
}
