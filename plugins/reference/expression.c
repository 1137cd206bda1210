/* Interprets expressions one element at a time: maps, and the prologues and epilogues met while
 * operands are unpacked and packed. An instruction is computed in 64 bits and then rounded once to
 * its type, so it overflows and casts where a device's would. */
#include "reference.h"

#include <math.h>

static uint32_t philox(uint32_t a, uint32_t b, uint32_t key_low, uint32_t key_high)
{
    uint32_t words[4] = {a >> 2, b, 0, 0};
    for (int pass = 0; pass < 10; pass++) {
        uint64_t first = UINT64_C(0xD2511F53) * words[0], second = UINT64_C(0xCD9E8D57) * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ key_low;
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ key_high;
        words[3] = (uint32_t)first;
        key_low += 0x9E3779B9;
        key_high += 0xBB67AE85;
    }
    return words[a & 3];
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double real_operation(tn_code code, double a, double b)
{
    static double (*const functions[])(double) = {
        [TN_CODE_ABS] = fabs,    [TN_CODE_SQRT] = sqrt,   [TN_CODE_EXP] = exp,
        [TN_CODE_EXPM1] = expm1, [TN_CODE_LOG] = log,     [TN_CODE_LOG1P] = log1p,
        [TN_CODE_SIN] = sin,     [TN_CODE_COS] = cos,     [TN_CODE_TAN] = tan,
        [TN_CODE_ASIN] = asin,   [TN_CODE_ACOS] = acos,   [TN_CODE_ATAN] = atan,
        [TN_CODE_TANH] = tanh,   [TN_CODE_ERF] = erf,     [TN_CODE_SIGMOID] = sigmoid,
        [TN_CODE_CEIL] = ceil,   [TN_CODE_FLOOR] = floor, [TN_CODE_ROUND] = rint,
    };
    switch (code) {
    case TN_CODE_ADD:
        return a + b;
    case TN_CODE_SUBTRACT:
        return a - b;
    case TN_CODE_MULTIPLY:
        return a * b;
    case TN_CODE_DIVIDE:
        return a / b;
    case TN_CODE_REMAINDER:
        return fmod(a, b);
    case TN_CODE_MIN:
        return isnan(a) || a < b ? a : b;
    case TN_CODE_MAX:
        return isnan(a) || a > b ? a : b;
    case TN_CODE_NEGATE:
        return -a;
    case TN_CODE_POW:
        return pow(a, b);
    default:
        return functions[code](a);
    }
}

/* The caller wraps the result to `type`. */
static int64_t integer_operation(tn_code code, tn_type type, int64_t a, int64_t b)
{
    int64_t negated = (int64_t)(0 - (uint64_t)a);
    int shift = (int)(b & (type == TN_I64 ? 63 : 31));
    switch (code) {
    case TN_CODE_ADD:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    case TN_CODE_SUBTRACT:
        return (int64_t)((uint64_t)a - (uint64_t)b);
    case TN_CODE_MULTIPLY:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case TN_CODE_DIVIDE:
        return b == 0 ? 0 : b == -1 ? negated : a / b;
    case TN_CODE_REMAINDER:
        return b == 0 || b == -1 ? 0 : a % b;
    case TN_CODE_MIN:
        return a < b ? a : b;
    case TN_CODE_MAX:
        return a > b ? a : b;
    case TN_CODE_NEGATE:
        return negated;
    case TN_CODE_ABS:
        return a < 0 ? negated : a;
    case TN_CODE_AND:
        return a & b;
    case TN_CODE_OR:
        return a | b;
    case TN_CODE_XOR:
        return a ^ b;
    case TN_CODE_NOT:
        return type == TN_BOOL ? !a : ~a;
    case TN_CODE_SHIFT_LEFT:
        return (int64_t)((uint64_t)a << shift);
    default:
        return a < 0 ? ~(~a >> shift) : a >> shift;
    }
}

static bool compare(tn_code code, tn_type type, value a, value b)
{
    bool less = tn_type_is_float(type) ? a.real < b.real : a.integer < b.integer;
    bool equal = tn_type_is_float(type) ? a.real == b.real : a.integer == b.integer;
    return code == TN_CODE_LESS ? less : code == TN_CODE_EQUAL ? equal : less || equal;
}

static int64_t position_of(const tn_operand *operand, const int64_t *coordinates)
{
    int64_t position = operand->offset;
    for (uint32_t axis = 0; axis < operand->rank; axis++)
        position += coordinates[axis] * operand->strides[axis];
    return position;
}

/* Steps in row-major order; false after the last element. */
static bool advance(const tn_operand *operand, int64_t *coordinates)
{
    for (uint32_t axis = operand->rank; axis-- > 0;) {
        if (++coordinates[axis] < operand->shape[axis])
            return true;
        coordinates[axis] = 0;
    }
    return false;
}

/* One element of an expression being run. */
typedef struct element {
    const tn_launch *launch;
    const tn_expr *expr;
    int64_t coordinates[TN_MAX_RANK];
    value result;
    value values[TN_MAX_INSTRUCTIONS];
    double row_means[TN_MAX_INSTRUCTIONS];
} element;

static value access_operand(const element *e, const tn_instruction *instruction)
{
    int64_t slot = instruction->immediate.integer;
    if (instruction->code == TN_CODE_STORE) {
        const tn_operand *output = e->launch->op->outputs[slot];
        store(tn_binding_address(e->launch->outputs[slot]), position_of(output, e->coordinates),
              output->type, cast(e->values[instruction->a], instruction->type, output->type));
        return e->values[instruction->a];
    }
    const tn_operand *input = e->launch->op->inputs[slot];
    int64_t position = position_of(input, e->coordinates);
    if (instruction->code == TN_CODE_INDEX)
        return (value){.integer = position};
    return load(tn_binding_address(e->launch->inputs[slot]), position, input->type);
}

static value execute(const element *e, const tn_instruction *instruction)
{
    tn_code code = instruction->code;
    tn_type type = instruction->type;
    uint32_t arity = tn_code_arity(code);
    value a = e->values[arity > 0 ? instruction->a : 0];
    value b = e->values[arity > 1 ? instruction->b : 0];
    value c = e->values[arity > 2 ? instruction->c : 0];
    switch (code) {
    case TN_CODE_CONSTANT:
        return (value){.integer = instruction->immediate.integer};
    case TN_CODE_LOAD:
    case TN_CODE_INDEX:
    case TN_CODE_STORE:
        return access_operand(e, instruction);
    case TN_CODE_RESULT:
        return e->result;
    case TN_CODE_ROW_MEAN:
        return (value){.real = e->row_means[instruction - e->expr->code]};
    case TN_CODE_CAST:
        return cast(a, e->expr->code[instruction->a].type, type);
    case TN_CODE_NARROW:
        return narrow(a, (tn_type)instruction->immediate.integer);
    case TN_CODE_WHERE:
        return a.integer ? b : c;
    case TN_CODE_RANDOM:
        return (value){.integer =
                           philox(a.integer, b.integer, c.integer, instruction->immediate.integer)};
    case TN_CODE_LESS:
    case TN_CODE_LESS_EQUAL:
    case TN_CODE_EQUAL:
        return (value){.integer = compare(code, e->expr->code[instruction->a].type, a, b)};
    default:
        if (tn_type_is_float(type))
            return (value){.real = real_operation(code, a.real, b.real)};
        return (value){.integer = integer_operation(code, type, a.integer, b.integer)};
    }
}

/* Returns the last value. */
static value evaluate(element *e)
{
    for (uint32_t i = 0; i < e->expr->length; i++)
        e->values[i] = narrow(execute(e, &e->expr->code[i]), e->expr->code[i].type);
    return e->values[e->expr->length - 1];
}

/* At the start of a row. Each mean may depend on those before it. */
static void find_row_means(element *e, const tn_operand *operand)
{
    for (uint32_t i = 0; i < e->expr->length; i++) {
        if (e->expr->code[i].code != TN_CODE_ROW_MEAN)
            continue;
        int64_t *column = &e->coordinates[operand->rank - 1];
        double sum = 0;
        for (; *column < operand->shape[operand->rank - 1]; ++*column) {
            evaluate(e);
            sum += e->values[e->expr->code[i].a].real;
        }
        e->row_means[i] = sum / (double)*column;
        *column = 0;
    }
}

void unpack(const tn_launch *launch, const tn_operand *operand, tn_binding binding, value *values)
{
    element e = {.launch = launch, .expr = operand->expr};
    do {
        if (e.expr && operand->rank > 0 && e.coordinates[operand->rank - 1] == 0)
            find_row_means(&e, operand);
        int64_t position = position_of(operand, e.coordinates);
        *values++ =
            e.expr ? evaluate(&e) : load(tn_binding_address(binding), position, operand->type);
    } while (advance(operand, e.coordinates));
}

void pack(const tn_launch *launch, const tn_operand *operand, tn_binding binding,
          const value *values)
{
    element e = {.launch = launch, .expr = operand->expr};
    do {
        e.result = *values++;
        if (e.expr)
            evaluate(&e);
        else
            store(tn_binding_address(binding), position_of(operand, e.coordinates), operand->type,
                  e.result);
    } while (advance(operand, e.coordinates));
}

void run_map(const tn_launch *launch)
{
    element e = {.launch = launch, .expr = launch->op->expr};
    do
        evaluate(&e);
    while (advance(launch->op->outputs[0], e.coordinates));
}
