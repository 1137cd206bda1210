/* Random expressions, for maps, prologues and epilogues.
 *
 * They are well conditioned by construction, so that the tolerance can be tight. Only a value that
 * every device computes exactly meets a comparison, a rounding or a cast to an integer, and each
 * function is given arguments on which its slope is small.
 */
#include "case.h"

#include <math.h>

/* Where growth stops, which leaves room for the steps under way and for the stores. */
enum { NESTED_LENGTH = 50, OUTER_LENGTH = 84, MOST_STORES = 4, MOST_DEPTH = 2 };

typedef struct term {
    uint16_t id;
    tn_type type;
    bool exact;
    double scale; /* of a float: its usual magnitude, or that of the terms it came from */
} term;

typedef struct writer {
    check_case *c;
    dice *dice;
    program *program;
    tn_shape shape;
    term terms[TN_MAX_INSTRUCTIONS];
    uint32_t first_operand; /* those from here on belong to this expression */
    int depth;
} writer;

program *new_program(check_case *c)
{
    program *p = &c->programs[c->program_count++];
    p->expr = (tn_expr){.size = sizeof p->expr, .code = p->code};
    return p;
}

uint16_t emit(program *p, tn_instruction instruction)
{
    p->code[p->expr.length] = instruction;
    return (uint16_t)p->expr.length++;
}

static writer new_writer(check_case *c, tn_shape shape)
{
    return (writer){c, &c->dice, new_program(c), shape, .first_operand = c->operand_count};
}

static term put(writer *w, tn_instruction instruction, bool exact, double scale)
{
    bool is_float = tn_type_is_float(instruction.type);
    term made = {emit(w->program, instruction), instruction.type, exact || !is_float, scale};
    if (!made.exact)
        w->c->accuracy = fmax(w->c->accuracy, accuracy_of(made.type));
    return w->terms[made.id] = made;
}

static term constant(writer *w, tn_type type, double number)
{
    tn_instruction instruction = {TN_CODE_CONSTANT, type, .immediate.integer = (int64_t)number};
    if (tn_type_is_float(type))
        instruction.immediate.real = (float)number;
    return put(w, instruction, true, fabs(number));
}

static bool keeps_exact(tn_code code)
{
    return (code >= TN_CODE_MIN && code <= TN_CODE_ABS) ||
           (code >= TN_CODE_FLOOR && code <= TN_CODE_ROUND);
}

static term unary(writer *w, tn_code code, term a)
{
    double scale = keeps_exact(code) ? a.scale : fmax(1, a.scale);
    return put(w, (tn_instruction){code, a.type, .a = a.id}, a.exact && keeps_exact(code), scale);
}

static term binary(writer *w, tn_code code, term a, term b)
{
    bool compares = code >= TN_CODE_LESS && code <= TN_CODE_EQUAL;
    bool multiplies = code == TN_CODE_MULTIPLY || code == TN_CODE_DIVIDE || code == TN_CODE_POW;
    return put(w, (tn_instruction){code, compares ? TN_BOOL : a.type, .a = a.id, .b = b.id},
               a.exact && b.exact && keeps_exact(code),
               multiplies ? a.scale * fmax(1, b.scale) : fmax(a.scale, b.scale));
}

static term with_constant(writer *w, tn_code code, term a, double number)
{
    return binary(w, code, a, constant(w, a.type, number));
}

static term times_power_of_two(writer *w, term a, int exponent)
{
    term factor = constant(w, a.type, ldexp(1, exponent));
    return put(w, (tn_instruction){TN_CODE_MULTIPLY, a.type, .a = a.id, .b = factor.id}, a.exact,
               ldexp(a.scale, exponent));
}

/* A value of `type` that depends on `a`, which must be exact unless both are floats. */
static term convert(writer *w, term a, tn_type type)
{
    bool from_float = tn_type_is_float(a.type), to_float = tn_type_is_float(type);
    if (a.type == type)
        return a;
    if (type == TN_BOOL && from_float)
        return with_constant(w, TN_CODE_LESS, a, 0);
    if (from_float && !to_float)
        a = times_power_of_two(w, a, 4);
    else if (!from_float && a.type != TN_BOOL && (to_float || type == TN_BOOL))
        a = with_constant(w, TN_CODE_AND, a, to_float ? 3 : 1);
    return put(w, (tn_instruction){TN_CODE_CAST, type, .a = a.id}, a.exact,
               from_float ? a.scale : 2);
}

static tn_type stored_type(writer *w, tn_type type)
{
    if (type == tn_type_widen(w->c->type) && !sometimes(w->c, 25))
        return w->c->type;
    if (type == TN_F32)
        return PICK(w->dice, TN_F32, TN_F32, TN_F32, TN_F16, TN_BF16);
    if (type == TN_I32)
        return w->c->rare_types ? PICK(w->dice, TN_I16, TN_I8) : PICK(w->dice, TN_I32, TN_U8);
    return type;
}

static tn_type another_type(writer *w)
{
    if (w->c->rare_types && chance(w->dice, 40))
        return PICK(w->dice, TN_F64, TN_I64);
    return PICK(w->dice, TN_F32, TN_I32, TN_BOOL);
}

static term load(writer *w, tn_type type)
{
    operand *input = add_input(w->c, stored_type(w, type), w->shape);
    input->broadcasts = true;
    if (sometimes(w->c, 10))
        input->view.flags = TN_OPERAND_CONSTANT;
    return put(w, (tn_instruction){TN_CODE_LOAD, type, .immediate.integer = input->slot}, true, 1);
}

/* The element's index, or random bits made from it as dropout makes them. */
static term count_elements(writer *w, tn_type type)
{
    tn_type index_type = type == TN_I64 ? TN_I64 : TN_I32;
    operand *input = add_input(w->c, index_type, w->shape);
    input->view.flags = TN_OPERAND_INDEX;
    input->broadcasts = true;
    term index = put(
        w, (tn_instruction){TN_CODE_INDEX, index_type, .immediate.integer = input->slot}, true, 0);
    if (index_type == TN_I32 && chance(w->dice, 50)) {
        term step = chance(w->dice, 50) ? load(w, TN_I32) : constant(w, TN_I32, 5);
        term key = constant(w, TN_I32, (double)roll(w->dice, INT32_MIN, INT32_MAX));
        tn_instruction random = {TN_CODE_RANDOM, TN_I32, index.id, step.id, key.id, {0}};
        random.immediate.integer = roll(w->dice, 0, UINT32_MAX);
        index = put(w, random, true, 0);
    }
    return convert(w, index, type);
}

/* Later expressions of the op need operands too. */
static bool has_spare_operand(const writer *w)
{
    uint32_t used = w->c->op.input_count + w->c->op.output_count;
    uint32_t own = w->c->operand_count - w->first_operand;
    return used + 2 + MOST_STORES <= TN_MAX_OPERANDS && (own < 6 || w->c->op.kind == TN_OP_MAP);
}

static term leaf(writer *w, tn_type type)
{
    if (has_spare_operand(w) && chance(w->dice, 75))
        return sometimes(w->c, 12) ? count_elements(w, type) : load(w, type);
    if (tn_type_is_float(type))
        return constant(w, type, 3 * roll_real(w->dice) - 1.5);
    return constant(w, type,
                    (double)(type == TN_BOOL ? roll(w->dice, 0, 1) : roll(w->dice, -9, 40)));
}

static term grow(writer *w, term a, bool exact);

/* A further argument: an earlier value, a leaf, or a step from a leaf. */
static term partner(writer *w, tn_type type, bool exact)
{
    term earlier = w->terms[roll(w->dice, 0, w->program->expr.length - 1)];
    if (earlier.type == type && (earlier.exact || !exact) && earlier.scale <= 4 &&
        chance(w->dice, 40))
        return earlier;
    term made = leaf(w, type);
    if (w->depth < MOST_DEPTH && w->program->expr.length < NESTED_LENGTH && chance(w->dice, 25)) {
        w->depth++;
        made = grow(w, made, exact);
        w->depth--;
    }
    return made;
}

static term condition(writer *w)
{
    tn_type type = another_type(w);
    term a = partner(w, type, true);
    if (type == TN_BOOL)
        return a;
    term b = partner(w, type, true);
    return binary(w, roll(w->dice, TN_CODE_LESS, TN_CODE_EQUAL), a, b);
}

static term choose_between(writer *w, term a, bool exact)
{
    term test = condition(w);
    term b = partner(w, a.type, exact);
    bool swapped = chance(w->dice, 50);
    tn_instruction where = {TN_CODE_WHERE,         a.type, test.id, swapped ? b.id : a.id,
                            swapped ? a.id : b.id, {0}};
    return put(w, where, a.exact && b.exact, fmax(a.scale, b.scale));
}

static term combine(writer *w, tn_code code, term a, bool exact)
{
    if (tn_code_arity(code) == 1)
        return unary(w, code, a);
    term b = partner(w, a.type, exact);
    return chance(w->dice, 50) ? binary(w, code, a, b) : binary(w, code, b, a);
}

static term positive(writer *w, term a)
{
    return with_constant(w, TN_CODE_ADD, unary(w, TN_CODE_ABS, a), 1);
}

static term bounded(writer *w, term a)
{
    return with_constant(w, TN_CODE_MIN, with_constant(w, TN_CODE_MAX, a, -0.6), 0.6);
}

static term apply_function(writer *w, term a)
{
    tn_code code = roll(w->dice, TN_CODE_POW, TN_CODE_ERF);
    switch (code) {
    case TN_CODE_POW:
        a = positive(w, a);
        return binary(w, code, a, bounded(w, partner(w, a.type, false)));
    case TN_CODE_SQRT:
    case TN_CODE_LOG:
    case TN_CODE_LOG1P:
        return unary(w, code, positive(w, a));
    case TN_CODE_EXP:
    case TN_CODE_EXPM1:
    case TN_CODE_TAN:
    case TN_CODE_ASIN:
    case TN_CODE_ACOS:
        return unary(w, code, bounded(w, a));
    default:
        return unary(w, code, a);
    }
}

static term grow_float(writer *w, term a, bool exact)
{
    if (a.exact && chance(w->dice, exact ? 40 : 10))
        return unary(w, roll(w->dice, TN_CODE_FLOOR, TN_CODE_ROUND), a);
    if (exact || chance(w->dice, 20))
        return combine(w, roll(w->dice, TN_CODE_MIN, TN_CODE_ABS), a, exact);
    if (chance(w->dice, 35))
        return apply_function(w, a);
    if (chance(w->dice, 15))
        return binary(w, TN_CODE_DIVIDE, a, positive(w, partner(w, a.type, false)));
    return combine(w, roll(w->dice, TN_CODE_ADD, a.scale > 4 ? TN_CODE_SUBTRACT : TN_CODE_MULTIPLY),
                   a, false);
}

static term narrow(writer *w, term a)
{
    tn_type type = stored_type(w, a.type);
    if (type == a.type)
        return a;
    return put(w, (tn_instruction){TN_CODE_NARROW, a.type, a.id, .immediate.integer = type}, true,
               a.scale);
}

/* One step from `a` to a value of the same type. With `exact`, which `a` then is, it stays so. */
static term grow(writer *w, term a, bool exact)
{
    if (chance(w->dice, 10))
        return choose_between(w, a, exact);
    if (a.exact && chance(w->dice, 10))
        return chance(w->dice, 50) ? narrow(w, a)
                                   : convert(w, convert(w, a, another_type(w)), a.type);
    if (tn_type_is_float(a.type))
        return grow_float(w, a, exact);
    if (a.type == TN_BOOL)
        return combine(w, roll(w->dice, TN_CODE_EQUAL, TN_CODE_NOT), a, true);
    if (chance(w->dice, 35))
        return combine(w, roll(w->dice, TN_CODE_AND, TN_CODE_SHIFT_RIGHT), a, true);
    return combine(w, roll(w->dice, TN_CODE_ADD, TN_CODE_ABS), a, true);
}

static term grow_for(writer *w, term a, int64_t steps, bool exact)
{
    for (; steps > 0 && w->program->expr.length < OUTER_LENGTH; steps--)
        a = grow(w, a, exact);
    return a;
}

/* An input of this expression that a store of `type` can overwrite. */
static operand *find_alias(writer *w, tn_type type)
{
    for (uint32_t i = w->first_operand; i < w->c->operand_count; i++) {
        operand *x = &w->c->operands[i];
        if (!x->is_output && !x->alias && !x->view.flags && tn_type_widen(x->view.type) == type &&
            chance(w->dice, 50))
            return x;
    }
    return NULL;
}

static void store(writer *w, term a)
{
    operand *alias = may_use(w->c, TN_FEATURE_ALIASING) ? find_alias(w, a.type) : NULL;
    operand *output =
        add_output(w->c, alias ? alias->view.type : stored_type(w, a.type), w->shape, a.scale);
    output->exact = a.exact;
    output->alias = alias;
    if (alias)
        alias->alias = output;
    emit(w->program,
         (tn_instruction){TN_CODE_STORE, a.type, a.id, .immediate.integer = output->slot});
}

/* Stores `last`, and sometimes values on the way to it. */
static void store_results(writer *w, term last)
{
    uint32_t length = w->program->expr.length;
    store(w, last);
    for (int stores = 1; stores < MOST_STORES && sometimes(w->c, 40); stores++)
        store(w, w->terms[roll(w->dice, 0, length - 1)]);
}

static term normalize_rows(writer *w, term a)
{
    a.exact = false;
    a = with_constant(w, TN_CODE_ADD, a, 0.5);
    if (chance(w->dice, 50))
        a = binary(w, TN_CODE_SUBTRACT, a, unary(w, TN_CODE_ROW_MEAN, a));
    term variance = unary(w, TN_CODE_ROW_MEAN, binary(w, TN_CODE_MULTIPLY, a, a));
    a = binary(w, TN_CODE_DIVIDE, a, unary(w, TN_CODE_SQRT, positive(w, variance)));
    return binary(w, TN_CODE_MULTIPLY, a, leaf(w, a.type));
}

static bool add_prologue(check_case *c, operand *input, bool exact, bool normalizes)
{
    if (!may_use(c, TN_FEATURE_PROLOGUES) || !chance(&c->dice, 40))
        return false;
    writer w = new_writer(c, shape_of(input));
    term last = grow_for(&w, load(&w, tn_type_widen(input->view.type)), roll(w.dice, 0, 3), exact);
    if (normalizes)
        last = normalize_rows(&w, last);
    if (last.scale > 2 && tn_type_is_float(last.type))
        times_power_of_two(&w, last, -ilogb(last.scale));
    input->view.expr = &w.program->expr;
    return true;
}

bool maybe_prologue(check_case *c, operand *input, bool exact)
{
    return add_prologue(c, input, exact, false);
}

void maybe_row_prologue(check_case *c, operand *input)
{
    if (may_use(c, TN_FEATURE_ROW_PROLOGUES) && tn_type_widen(input->view.type) == TN_F32 &&
        !input->view.flags && input->view.shape[input->view.rank - 2] <= 4)
        add_prologue(c, input, false, chance(&c->dice, 60));
}

void maybe_epilogue(check_case *c, operand *output, int percent)
{
    if (!output || !may_use(c, TN_FEATURE_EPILOGUES) || !chance(&c->dice, percent))
        return;
    writer w = new_writer(c, shape_of(output));
    tn_instruction result = {.code = TN_CODE_RESULT, .type = tn_type_widen(output->view.type)};
    term last = put(&w, result, output->exact, output->scale);
    if (last.scale > 2 && tn_type_is_float(last.type))
        last = times_power_of_two(&w, last, -ilogb(last.scale));
    last = grow_for(&w, last, PICK(w.dice, 1, 1, 2, 2, 3, 4, 8), false);
    store_results(&w, last);
    output->view.expr = &w.program->expr;
}

static void build_map(check_case *c)
{
    tn_type type = tn_type_widen(any_type(c));
    int64_t rank = c->plain ? 2 : PICK(&c->dice, 0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5, 6, 8);
    writer w = new_writer(c, draw_shape(c, rank));
    term last = load(&w, type);
    if (c->plain)
        last = binary(&w, type == TN_BOOL ? TN_CODE_XOR : TN_CODE_ADD, last, load(&w, type));
    else if (sometimes(c, 20))
        last = convert(&w, last, another_type(&w));
    if (sometimes(c, 80))
        last =
            grow_for(&w, last, PICK(w.dice, 1, 2, 3, 5, 8, c->size == SIZE_LARGE ? 4 : 40), false);
    store_results(&w, last);
    c->op.expr = &w.program->expr;
}

const op_cases map_cases = {build_map, 90};
