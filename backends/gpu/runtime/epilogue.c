/* Recognises the epilogues that libraries have, by working out each value of the expression as a
 * weighted sum of the result and the loads. Whatever would change a NaN or an infinity, such as a
 * term that cancels, is no such sum. */
#include <math.h>
#include <string.h>
#include <tenon/gpu.h>

enum { RESULT = TN_MAX_OPERANDS, TERMS };

typedef struct form {
    enum { OTHER, CONSTANT, SUM, RECTIFIED_SUM } kind;
    bool is_rounded;
    double constant;
    double weights[TERMS]; /* of each input, and of the result */
} form;

static const form other = {.kind = OTHER};

static bool is_zero(const form *value)
{
    return value->kind == CONSTANT && value->constant == 0;
}

static form scale(form value, double factor)
{
    if (!isnormal(factor) || value.kind == CONSTANT || (value.kind == RECTIFIED_SUM && factor < 0))
        return other;
    for (size_t i = 0; i < TERMS; i++)
        value.weights[i] *= factor;
    return value;
}

static form add(form a, const form *b, double sign)
{
    if (is_zero(b))
        return a;
    if (is_zero(&a))
        return scale(*b, sign);
    if (a.kind != SUM || b->kind != SUM)
        return other;
    for (size_t i = 0; i < TERMS; i++) {
        if (a.weights[i] * b->weights[i] * sign < 0)
            return other;
        a.weights[i] += sign * b->weights[i];
    }
    a.is_rounded |= b->is_rounded;
    return a;
}

static form rectify(form value)
{
    value.kind = value.kind == SUM || value.kind == RECTIFIED_SUM ? RECTIFIED_SUM : OTHER;
    return value;
}

/* Whether it is x < 0 ? 0 : x, or the same with <=. */
static bool selects_positive(const tn_expr *expr, const form *values, const tn_instruction *where)
{
    const tn_instruction *test = &expr->code[where->a];
    return (test->code == TN_CODE_LESS || test->code == TN_CODE_LESS_EQUAL) &&
           test->a == where->c && is_zero(&values[test->b]) && is_zero(&values[where->b]);
}

static form evaluate(const tn_expr *expr, const form *values, const tn_instruction *step,
                     tn_type stored)
{
    form term = {.kind = SUM};
    if (step->code == TN_CODE_CONSTANT)
        return (form){.kind = CONSTANT, .constant = step->immediate.real};
    if (step->code == TN_CODE_LOAD || step->code == TN_CODE_RESULT) {
        term.weights[step->code == TN_CODE_LOAD ? step->immediate.integer : RESULT] = 1;
        return term;
    }
    if (tn_code_arity((tn_code)step->code) == 0)
        return other;
    const form *a = &values[step->a];
    const form *b = tn_code_arity((tn_code)step->code) > 1 ? &values[step->b] : a;
    switch (step->code) {
    case TN_CODE_ADD:
        return add(*a, b, 1);
    case TN_CODE_SUBTRACT:
        return add(*a, b, -1);
    case TN_CODE_NEGATE:
        return scale(*a, -1);
    case TN_CODE_MULTIPLY:
        return a->kind == CONSTANT   ? scale(*b, a->constant)
               : b->kind == CONSTANT ? scale(*a, b->constant)
                                     : other;
    case TN_CODE_DIVIDE:
        return b->kind == CONSTANT ? scale(*a, 1 / b->constant) : other;
    case TN_CODE_MAX:
        return is_zero(a) ? rectify(*b) : is_zero(b) ? rectify(*a) : other;
    case TN_CODE_WHERE:
        return selects_positive(expr, values, step) ? rectify(values[step->c]) : other;
    case TN_CODE_CAST:
        return *a; /* from its own type, as values of any other are no sums */
    case TN_CODE_NARROW:
        term = *a;
        term.is_rounded = true;
        return step->immediate.integer == stored && a->kind != CONSTANT ? term : other;
    default:
        return other;
    }
}

static bool varies_only_along(const tn_operand *operand, int64_t axis)
{
    for (uint32_t each = 0; each < operand->rank; each++)
        if (operand->shape[each] > 1 && (operand->strides[each] != 0) != (each == axis))
            return false;
    return true;
}

static bool name_terms(const tn_op *op, const form *sum, int64_t bias_axis, tn_gpu_epilogue *found)
{
    for (int32_t i = 0; i < RESULT; i++) {
        if (sum->weights[i] == 0)
            continue;
        if (found->bias < 0 && sum->weights[i] == 1 &&
            varies_only_along(op->inputs[i], bias_axis)) {
            found->bias = i;
        } else if (found->addend < 0) {
            found->addend = i;
            found->beta = sum->weights[i];
        } else {
            return false;
        }
    }
    found->alpha = sum->weights[RESULT];
    found->activation =
        sum->kind == RECTIFIED_SUM ? TN_GPU_ACTIVATION_RELU : TN_GPU_ACTIVATION_NONE;
    return (sum->kind == SUM || sum->kind == RECTIFIED_SUM) && isnormal(found->alpha) &&
           isfinite(found->beta);
}

static bool match(const tn_op *op, const tn_operand *result, int64_t bias_axis,
                  tn_gpu_epilogue *found)
{
    const tn_expr *expr = result->expr;
    const tn_instruction *store = &expr->code[expr->length - 1];
    if (!tn_type_is_float(result->type) || store->code != TN_CODE_STORE)
        return false;
    found->output = (int32_t)store->immediate.integer;
    tn_type stored = op->outputs[found->output]->type;
    form values[TN_MAX_INSTRUCTIONS] = {0};
    for (const tn_instruction *step = expr->code; step < store; step++) {
        if (step->code == TN_CODE_STORE)
            return false;
        if (step->type == tn_type_widen(result->type))
            values[step - expr->code] = evaluate(expr, values, step, stored);
    }
    /* The store rounds anyway. */
    const tn_instruction *last = &expr->code[store->a];
    found->rounds_early = values[last->code == TN_CODE_NARROW ? last->a : store->a].is_rounded;
    return name_terms(op, &values[store->a], bias_axis, found);
}

bool tn_gpu_match_epilogue(const tn_op *op, int32_t bias_axis, tn_gpu_epilogue *epilogue)
{
    const tn_operand *result = op->output_count > 0 ? op->outputs[0] : NULL;
    tn_gpu_epilogue found = {.size = epilogue->size, .alpha = 1, .bias = -1, .addend = -1};
    if (!result)
        return false;
    int64_t axis = bias_axis < 0 ? bias_axis + (int64_t)result->rank : bias_axis;
    if (result->expr && !match(op, result, axis, &found))
        return false;
    memcpy(epilogue, &found, found.size < sizeof found ? found.size : sizeof found);
    return true;
}
