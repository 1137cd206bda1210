/* Recognises those epilogues in an expression, from its store back to the op's result. */
#include "finish.h"

#include <math.h>

typedef struct matcher {
    const tn_op *op;
    const cpu_walk *walk;
    const tn_instruction *code;
    uint32_t value; /* what is left to match */
} matcher;

static even_rows rows_of(const tn_operand *operand, uint32_t number, const cpu_walk *walk)
{
    cpu_matrix matrix = matrix_of(operand, walk);
    if (matrix.type != TN_F32 || matrix.rows.rank != 1 || !view_is_dense(&matrix.columns))
        return (even_rows){0};
    return (even_rows){true, number, matrix.offset, view_stride(&matrix.rows)};
}

/* If the value is `code` of something and a `leaf`, gives the leaf, and in `rest` the other. */
static const tn_instruction *find_leaf(const matcher *match, tn_code code, tn_code leaf,
                                       uint32_t *rest)
{
    const tn_instruction *top = &match->code[match->value];
    if (top->code != code)
        return NULL;
    bool is_second = match->code[top->b].code == leaf;
    *rest = is_second ? top->a : top->b;
    const tn_instruction *found = &match->code[is_second ? top->b : top->a];
    return found->code == leaf ? found : NULL;
}

static bool take_bound(matcher *match, tn_code code, float *bound)
{
    uint32_t rest;
    const tn_instruction *constant = find_leaf(match, code, TN_CODE_CONSTANT, &rest);
    if (!constant || isnan(constant->immediate.real))
        return false;
    *bound = (float)constant->immediate.real;
    match->value = rest;
    return true;
}

static even_rows loaded_rows(const matcher *match, const tn_instruction *load)
{
    if (!load || load->code != TN_CODE_LOAD)
        return (even_rows){0};
    uint32_t input = (uint32_t)load->immediate.integer;
    return rows_of(match->op->inputs[input], input, match->walk);
}

static even_rows take_term(matcher *match, tn_code code, bool by_column)
{
    uint32_t rest;
    even_rows term = loaded_rows(match, find_leaf(match, code, TN_CODE_LOAD, &rest));
    if (!term.is_present || (by_column && term.pitch != 0))
        return (even_rows){0};
    match->value = rest;
    return term;
}

static bool is_zero(const tn_instruction *value)
{
    return value->code == TN_CODE_CONSTANT && value->immediate.real == 0 &&
           !signbit(value->immediate.real);
}

/* ReLU's gradient: gate <= 0 ? 0 : the rest. */
static even_rows take_gate(matcher *match)
{
    const tn_instruction *code = match->code, *top = &code[match->value];
    if (top->code != TN_CODE_WHERE || code[top->a].code != TN_CODE_LESS_EQUAL)
        return (even_rows){0};
    even_rows gate = loaded_rows(match, &code[code[top->a].a]);
    if (!gate.is_present || !is_zero(&code[code[top->a].b]) || !is_zero(&code[top->b]))
        return (even_rows){0};
    match->value = top->c;
    return gate;
}

static even_rows loaded_number(const matcher *match, const tn_instruction *load)
{
    if (!load)
        return (even_rows){0};
    uint32_t input = (uint32_t)load->immediate.integer;
    const tn_operand *operand = match->op->inputs[input];
    bool is_number = operand->type == TN_F32;
    for (uint32_t axis = 0; axis < operand->rank; axis++)
        is_number &= operand->shape[axis] == 1 || operand->strides[axis] == 0;
    return (even_rows){is_number, input, operand->offset, 0};
}

/* If the value is `code` of something and one number in memory, takes that number off it. */
static even_rows take_number(matcher *match, tn_code code)
{
    uint32_t rest = 0;
    even_rows number = loaded_number(match, find_leaf(match, code, TN_CODE_LOAD, &rest));
    if (number.is_present)
        match->value = rest;
    return number;
}

/* The rest + a number * value `weight`. */
static even_rows take_decay(matcher *match, uint32_t weight)
{
    const tn_instruction *top = &match->code[match->value];
    if (top->code != TN_CODE_ADD)
        return (even_rows){0};
    const tn_instruction *term = &match->code[top->b];
    if (term->code != TN_CODE_MULTIPLY || term->b != weight ||
        match->code[term->a].code != TN_CODE_LOAD)
        return (even_rows){0};
    even_rows decay = loaded_number(match, &match->code[term->a]);
    if (decay.is_present)
        match->value = top->a;
    return decay;
}

static bool take_descent(matcher *match, cpu_finish *finish)
{
    matcher rest = *match;
    descent_step step = {0};
    if (!finish->clamps) {
        step.highest = take_number(&rest, TN_CODE_MIN);
        step.lowest = take_number(&rest, TN_CODE_MAX);
    }
    const tn_instruction *top = &rest.code[rest.value];
    if (top->code != TN_CODE_SUBTRACT)
        return false;
    even_rows weight = loaded_rows(&rest, &rest.code[top->a]);
    rest.value = top->b;
    for (int i = 0; i < STEP_TERMS; i++)
        step.rates[i] = take_number(&rest, TN_CODE_MULTIPLY);
    for (int i = 0; i < STEP_TERMS; i++)
        step.decays[i] = take_decay(&rest, top->a);
    if (!step.rates[0].is_present || !weight.is_present)
        return false;
    finish->step = step;
    finish->addend = weight;
    *match = rest;
    return true;
}

cpu_finish plan_finish(const tn_op *op, const cpu_walk *walk)
{
    cpu_finish finish = {.lowest = -INFINITY, .highest = INFINITY};
    const tn_expr *expr = op->outputs[0]->expr;
    if (!expr) {
        finish.result = rows_of(op->outputs[0], 0, walk);
        finish.applies = finish.result.is_present;
        return finish;
    }
    const tn_instruction *store = &expr->code[expr->length - 1];
    uint32_t output = (uint32_t)store->immediate.integer;
    finish.result = rows_of(op->outputs[output], output, walk);
    if (!finish.result.is_present || store[-1].code == TN_CODE_STORE)
        return finish;
    matcher match = {op, walk, expr->code, store->a};
    finish.gate = take_gate(&match);
    finish.clamps = take_bound(&match, TN_CODE_MIN, &finish.highest);
    finish.clamps |= take_bound(&match, TN_CODE_MAX, &finish.lowest);
    if (!take_descent(&match, &finish))
        finish.addend = take_term(&match, TN_CODE_ADD, false);
    finish.bias = take_term(&match, TN_CODE_ADD, true);
    if (!finish.bias.is_present && !finish.step.rates[0].is_present && finish.addend.pitch == 0) {
        finish.bias = finish.addend;
        finish.addend = (even_rows){0};
    }
    finish.scale = take_term(&match, TN_CODE_MULTIPLY, true);
    finish.applies = expr->code[match.value].code == TN_CODE_RESULT;
    return finish;
}

static tile tile_of(even_rows rows, const tn_binding *bindings)
{
    if (!rows.is_present)
        return (tile){0};
    return (tile){element_at(tn_binding_address(bindings[rows.number]), TN_F32, rows.offset),
                  rows.pitch};
}

static float number_or(even_rows number, const tn_binding *inputs, float otherwise)
{
    return number.is_present ? *(const float *)tile_of(number, inputs).data : otherwise;
}

static void read_step(const descent_step *step, const tn_binding *inputs, sums_target *target)
{
    target->has_factor = true;
    target->has_decay = step->decays[0].is_present;
    target->factor = -1;
    for (int i = 0; i < STEP_TERMS; i++) {
        target->factor *= number_or(step->rates[i], inputs, 1);
        target->decay += number_or(step->decays[i], inputs, 0);
    }
    target->lowest = number_or(step->lowest, inputs, target->lowest);
    target->highest = number_or(step->highest, inputs, target->highest);
    /* A bound that is NaN makes every result NaN, which the clamp itself would not. */
    if (isnan(target->lowest) || isnan(target->highest))
        target->factor = NAN;
    else
        target->clamps = target->lowest != -INFINITY || target->highest != INFINITY;
}

sums_target finish_at(const cpu_finish *finish, const cpu_job *job, int64_t row, int64_t column)
{
    const tn_binding *inputs = job->launch->inputs;
    sums_target target = {.result = tile_of(finish->result, job->launch->outputs),
                          .scale = tile_of(finish->scale, inputs).data,
                          .bias = tile_of(finish->bias, inputs).data,
                          .addend = tile_of(finish->addend, inputs),
                          .gate = tile_of(finish->gate, inputs),
                          .clamps = finish->clamps,
                          .lowest = finish->lowest,
                          .highest = finish->highest};
    if (finish->step.rates[0].is_present)
        read_step(&finish->step, inputs, &target);
    move_target(&target, TN_F32, row, column);
    return target;
}
