/* Maps of a single instruction: one for each code and type, run over special values and then over
 * several magnitudes. */
#include "case.h"

#include <math.h>

typedef struct variant {
    tn_code code;
    tn_type type;  /* of the arguments */
    tn_type other; /* what a cast or a narrowing goes to, or what a load or store has in memory */
} variant;

enum { MOST_VARIANTS = 256 };

static bool applies(variant v)
{
    bool is_float = tn_type_is_float(v.type), is_bool = v.type == TN_BOOL;
    bool stored_as_other = tn_type_widen(v.other) == v.type;
    if (v.code == TN_CODE_CAST)
        return v.other != v.type && v.other == tn_type_widen(v.other);
    if (v.code == TN_CODE_LOAD)
        return stored_as_other;
    if (v.code == TN_CODE_NARROW || v.code == TN_CODE_STORE)
        return stored_as_other && v.other != v.type;
    if (v.other != v.type || v.code == TN_CODE_RESULT)
        return false;
    if (v.code == TN_CODE_CONSTANT || v.code == TN_CODE_WHERE || v.code == TN_CODE_EQUAL)
        return true;
    if (v.code == TN_CODE_RANDOM)
        return v.type == TN_I32;
    if (v.code >= TN_CODE_AND && v.code <= TN_CODE_NOT)
        return !is_float;
    if (v.code == TN_CODE_INDEX || v.code == TN_CODE_SHIFT_LEFT || v.code == TN_CODE_SHIFT_RIGHT)
        return !is_float && !is_bool;
    return v.code >= TN_CODE_POW ? is_float : !is_bool;
}

/* The commonest types first, so that a sample holds what matters most. */
static int64_t list_variants(variant *variants)
{
    static const tn_type types[] = {TN_F32, TN_I32, TN_BOOL, TN_I64, TN_F64};
    int64_t count = 0;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        for (int code = TN_CODE_ROUND; code >= 0; code--)
            for (tn_type other = 0; other <= TN_BOOL; other++)
                if (applies((variant){code, types[i], other}))
                    variants[count++] = (variant){code, types[i], other};
    return count;
}

int64_t instruction_case_count(void)
{
    variant variants[MOST_VARIANTS];
    return list_variants(variants);
}

static uint16_t load_argument(check_case *c, program *p, tn_type type, tn_code code)
{
    operand *input = add_input(c, type, TN_SHAPE(SWEEP_ELEMENTS));
    /* Beyond these magnitudes the functions magnify the rounding of any method. */
    bool is_periodic = code == TN_CODE_REMAINDER || (code >= TN_CODE_SIN && code <= TN_CODE_TAN);
    input->data = (recipe){FILL_SWEEP, .spread = code == TN_CODE_POW ? 8 : is_periodic ? 80 : 0};
    return emit(
        p, (tn_instruction){TN_CODE_LOAD, tn_type_widen(type), .immediate.integer = input->slot});
}

static void store_value(check_case *c, program *p, uint16_t id, tn_type type, bool exact)
{
    operand *output = add_output(c, type, TN_SHAPE(SWEEP_ELEMENTS), 0);
    output->exact |= exact;
    emit(p,
         (tn_instruction){TN_CODE_STORE, p->code[id].type, id, .immediate.integer = output->slot});
}

static void store_constants(check_case *c, program *p, tn_type type)
{
    static const double reals[] = {3e38, 1e-30, -0.0, 0.1, INFINITY, -INFINITY, NAN};
    static const int64_t integers[] = {0,         -1,        INT32_MAX, INT32_MIN,
                                       1LL << 32, INT64_MAX, INT64_MIN};
    for (size_t i = 0; i < COUNT_OF(reals); i++) {
        tn_instruction constant = {.code = TN_CODE_CONSTANT, .type = type};
        if (tn_type_is_float(type))
            constant.immediate.real = type == TN_F32 ? (float)reals[i] : reals[i];
        else if (type == TN_BOOL)
            constant.immediate.integer = integers[i] != 0;
        else
            constant.immediate.integer = type == TN_I32 ? (int32_t)integers[i] : integers[i];
        emit(p, constant);
    }
    for (size_t i = 0; i < COUNT_OF(reals); i++)
        store_value(c, p, (uint16_t)i, type, true);
}

static void store_operation(check_case *c, program *p, variant v)
{
    uint16_t arguments[3] = {0};
    for (uint32_t i = 0; i < tn_code_arity(v.code); i++)
        arguments[i] =
            load_argument(c, p, v.code == TN_CODE_WHERE && i == 0 ? TN_BOOL : v.type, v.code);
    tn_instruction operation = {v.code, v.type, arguments[0], arguments[1], arguments[2], {0}};
    if (v.code == TN_CODE_CAST)
        operation.type = v.other;
    if (v.code >= TN_CODE_LESS && v.code <= TN_CODE_EQUAL)
        operation.type = TN_BOOL;
    if (v.code == TN_CODE_NARROW)
        operation.immediate.integer = v.other;
    if (v.code == TN_CODE_RANDOM)
        operation.immediate.integer = roll(&c->dice, 0, UINT32_MAX);
    if (v.code == TN_CODE_INDEX)
        add_input(c, v.type, TN_SHAPE(SWEEP_ELEMENTS))->view.flags = TN_OPERAND_INDEX;
    bool rounds = (v.code >= TN_CODE_ADD && v.code <= TN_CODE_REMAINDER) ||
                  (v.code >= TN_CODE_POW && v.code <= TN_CODE_ERF);
    store_value(c, p, emit(p, operation), operation.type, !rounds);
}

void build_instruction(check_case *c)
{
    variant variants[MOST_VARIANTS];
    int64_t count = list_variants(variants);
    variant v = variants[c->number % count];
    program *p = new_program(c);
    c->op.expr = &p->expr;
    c->plain = true;
    c->accuracy = accuracy_of(v.type);
    c->rounds = SWEEP_ROUNDS;
    c->signed_zeros = v.code <= TN_CODE_STORE;
    if (v.code == TN_CODE_CONSTANT)
        store_constants(c, p, v.type);
    else if (v.code == TN_CODE_LOAD)
        store_value(c, p, load_argument(c, p, v.other, v.code), v.type, true);
    else if (v.code == TN_CODE_STORE)
        store_value(c, p, load_argument(c, p, v.type, v.code), v.other, true);
    else
        store_operation(c, p, v);
}
