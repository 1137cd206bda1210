/* Which epilogues the GPU kit finds to be a library's. Each is written in postfix: r is the result,
 * b a bias, c and d whole matrices, v a column, and a digit a constant. */
#include "support/test.h"

#include <tenon/gpu.h>

enum { BIAS = 2, WHOLE, OTHER, COLUMN, NONE = -1 };

static const char operators[] = "+-*/><?ne=hw";
static const tn_instruction meanings[] = {
    {.code = TN_CODE_ADD},
    {.code = TN_CODE_SUBTRACT},
    {.code = TN_CODE_MULTIPLY},
    {.code = TN_CODE_DIVIDE},
    {.code = TN_CODE_MAX},
    {.code = TN_CODE_LESS},
    {.code = TN_CODE_WHERE},
    {.code = TN_CODE_NEGATE},
    {.code = TN_CODE_EXP},
    {.code = TN_CODE_STORE, .immediate.integer = 1},
    {.code = TN_CODE_NARROW, .immediate.integer = TN_F16},
    {.code = TN_CODE_NARROW, .immediate.integer = TN_BF16},
};

static tn_instruction instruction_for(char letter)
{
    static const char loads[] = "bcdv";
    if (strchr(operators, letter))
        return meanings[strchr(operators, letter) - operators];
    if (strchr(loads, letter))
        return (tn_instruction){TN_CODE_LOAD,
                                .immediate.integer = BIAS + (strchr(loads, letter) - loads)};
    if (letter == 'r')
        return (tn_instruction){.code = TN_CODE_RESULT};
    return (tn_instruction){TN_CODE_CONSTANT, .immediate.real = letter - '0'};
}

/* A letter that comes again is the same value. The output is f16. */
static bool matches(const char *postfix, int32_t bias_axis, tn_gpu_epilogue *found)
{
    tn_instruction code[TN_MAX_INSTRUCTIONS];
    uint16_t stack[TN_MAX_INSTRUCTIONS] = {0}, depth = 0, length = 0;
    for (; postfix[length]; length++) {
        tn_instruction *next = &code[length];
        *next = instruction_for(postfix[length]);
        next->type = next->code == TN_CODE_LESS ? TN_BOOL : TN_F32;
        uint32_t arity = tn_code_arity(next->code);
        depth -= arity;
        next->a = stack[depth];
        next->b = stack[depth + 1];
        next->c = stack[depth + 2];
        stack[depth++] = arity ? length : strchr(postfix, postfix[length]) - postfix;
    }
    tn_expr expr = {sizeof expr, length, code};
    tn_operand whole = {sizeof whole, TN_F16, 2, .shape = {5, 7}, .strides = {7, 1}};
    tn_operand bias = whole, column = whole, result = whole;
    bias.strides[0] = column.strides[1] = 0;
    result.expr = length ? &expr : NULL;
    const tn_operand *inputs[] = {&whole, &whole, &bias, &whole, &whole, &column};
    const tn_operand *outputs[] = {&result, &whole};
    tn_op op = {sizeof op, TN_OP_MATMUL, COUNT_OF(inputs), 2, inputs, .outputs = outputs};
    *found = (tn_gpu_epilogue){.size = sizeof *found};
    return tn_gpu_match_epilogue(&op, bias_axis, found);
}

static void any_spelling_of_the_form_is_found(void **state)
{
    (void)state;
    static const struct {
        const char *postfix;
        double alpha, beta;
        int32_t bias, addend;
        bool is_relu, rounds_early;
    } forms[] = {
        {"", 1, 0, NONE, NONE, false, false},
        {"rb+=", 1, 0, BIAS, NONE, false, false},
        {"c3*br2*++0>=", 2, 3, BIAS, WHOLE, true, false},
        {"cr4/-=", -0.25, 1, NONE, WHOLE, false, false},
        {"rc+2*nb+=", -2, -2, BIAS, WHOLE, false, false},
        {"rb+2*=", 2, 2, NONE, BIAS, false, false},
        {"rv+=", 1, 1, NONE, COLUMN, false, false},
        {"0rr+>3*=", 6, 0, NONE, NONE, true, false},
        {"r0<0r?=", 1, 0, NONE, NONE, true, false},
        {"rb+h=", 1, 0, BIAS, NONE, false, false},
        {"rhb+=", 1, 0, BIAS, NONE, false, true},
    };
    tn_gpu_epilogue found;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (!matches(forms[i].postfix, -1, &found) || found.alpha != forms[i].alpha ||
            found.beta != forms[i].beta || found.bias != forms[i].bias ||
            found.addend != forms[i].addend || found.output != (i > 0) ||
            (found.activation == TN_GPU_ACTIVATION_RELU) != forms[i].is_relu ||
            found.rounds_early != forms[i].rounds_early)
            fail_msg("%s is misread", forms[i].postfix);
    }
    assert_true(matches("rv+=", 0, &found) && found.bias == COLUMN);
}

static void nothing_else_is(void **state)
{
    (void)state;
    static const char *const others[] = {
        "re=",    "rc*=", "r1+=", "rc+d+=", "r0>c+=", "r0>n=", "r1>=",    "rc+c-=",
        "r0*c+=", "r0/=", "2r/=", "c=",     "r=rb+=", "rw=",   "0r<r0?=",
    };
    tn_gpu_epilogue found;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (matches(others[i], -1, &found))
            fail_msg("%s is taken for a library's", others[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_spelling_of_the_form_is_found),
        cmocka_unit_test(nothing_else_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
