/* Compiled chains give the bits that the interpreter does, on random expressions. */
#include "samples.h"

#include <sys/prctl.h>

enum { INPUTS = 3, OUTPUTS = 4, LONGEST = 70000, EXPRESSIONS = 60 };

static uint32_t seed = 1;

static uint32_t draw(uint32_t limit)
{
    seed = seed * 1664525 + 1013904223;
    return (seed >> 8) % limit;
}

/* Any earlier value, so that more of them are alive than there are registers. */
static uint16_t draw_value(const tn_instruction *code, uint32_t length, tn_type type)
{
    for (;;) {
        const uint32_t value = draw(2) ? draw(length) : length - 1 - draw(INPUTS);
        if (code[value].type == type)
            return (uint16_t)value;
    }
}

static tn_instruction draw_instruction(const tn_instruction *code, uint32_t length)
{
    const tn_code chosen = (tn_code)(TN_CODE_CAST + draw(TN_CODE_SHIFT_RIGHT - TN_CODE_CAST + 1));
    tn_instruction made = {chosen, TN_F32, .a = draw_value(code, length, TN_F32),
                           draw_value(code, length, TN_F32), draw_value(code, length, TN_F32)};
    const bool is_logical = chosen >= TN_CODE_AND && chosen <= TN_CODE_NOT;
    if (chosen == TN_CODE_RANDOM)
        return (tn_instruction){TN_CODE_CONSTANT, TN_F32, .immediate.real = draw(9) / 4.0 - 1};
    if (chosen == TN_CODE_NARROW)
        made.immediate.integer = draw(2) ? TN_BF16 : TN_F16;
    if (chosen >= TN_CODE_SHIFT_LEFT)
        made.code = chosen == TN_CODE_SHIFT_LEFT ? TN_CODE_SQRT : TN_CODE_SIGMOID;
    if (chosen >= TN_CODE_LESS && chosen <= TN_CODE_NOT)
        made.type = TN_BOOL;
    if (is_logical || chosen == TN_CODE_WHERE || chosen == TN_CODE_CAST)
        made.a = draw_value(code, length, TN_BOOL);
    if (is_logical)
        made.b = draw_value(code, length, TN_BOOL);
    made.b = tn_code_arity(made.code) > 1 ? made.b : 0;
    made.c = tn_code_arity(made.code) > 2 ? made.c : 0;
    return made;
}

/* Through integers and back, as quantising goes. Gives the new length. */
static uint32_t draw_integers(tn_instruction *code, uint16_t at)
{
    static const tn_type stored[] = {TN_U8, TN_I8, TN_I16, TN_I32};
    code[at] = (tn_instruction){TN_CODE_CONSTANT, TN_F32, .immediate.real = draw(2) ? 150 : 2e9};
    code[at + 1] =
        (tn_instruction){TN_CODE_MULTIPLY, TN_F32, .a = at, draw_value(code, at, TN_F32)};
    code[at + 2] = (tn_instruction){TN_CODE_FLOOR + draw(3), TN_F32, .a = at + 1};
    code[at + 3] = (tn_instruction){TN_CODE_CAST, TN_I32, .a = at + 1 + draw(2)};
    code[at + 4] = (tn_instruction){TN_CODE_CAST, TN_I32, .a = draw_value(code, at, TN_F32)};
    code[at + 5] = (tn_instruction){TN_CODE_ADD + draw(3), TN_I32, .a = at + 3, at + 4};
    const tn_type type = stored[draw(COUNT_OF(stored))];
    code[at + 6] = type == TN_I32 ? (tn_instruction){TN_CODE_XOR, TN_I32, .a = at + 5, at + 4}
                                  : (tn_instruction){TN_CODE_NARROW, TN_I32, .a = at + 5,
                                                     .immediate.integer = type};
    code[at + 7] = (tn_instruction){TN_CODE_CAST, TN_F32, .a = at + 6};
    return at + 8;
}

/* The first output is the sum of all floats, with those that are not finite left out. */
static uint32_t draw_expression(tn_instruction *code)
{
    uint32_t length = 0;
    for (; length < INPUTS; length++)
        code[length] = (tn_instruction){TN_CODE_LOAD, TN_F32, .immediate.integer = length};
    code[length++] = (tn_instruction){TN_CODE_LESS, TN_BOOL, .a = 0, .b = 1};
    const uint16_t drawn = (uint16_t)(length + 2 + draw(18));
    for (; length < drawn; length++)
        code[length] = draw_instruction(code, length);
    uint16_t sum = 0;
    for (uint16_t value = 1; value < drawn; value++, sum = (uint16_t)(length - 1)) {
        const uint16_t at = (uint16_t)length;
        if (code[value].type == TN_BOOL) {
            code[length++] = (tn_instruction){TN_CODE_WHERE, TN_F32, .a = value, 1, 2};
            code[length++] = (tn_instruction){TN_CODE_ADD, TN_F32, .a = sum, at};
            continue;
        }
        code[length++] = (tn_instruction){TN_CODE_SUBTRACT, TN_F32, .a = value, value};
        code[length++] = (tn_instruction){TN_CODE_EQUAL, TN_BOOL, .a = at, at};
        code[length++] = (tn_instruction){TN_CODE_ADD, TN_F32, .a = sum, value};
        code[length++] = (tn_instruction){TN_CODE_WHERE, TN_F32, .a = at + 1, at + 2, sum};
    }
    length = draw_integers(code, (uint16_t)length);
    const uint16_t stored[OUTPUTS] = {sum, draw_value(code, drawn, TN_F32), length - 1, length - 6};
    for (uint32_t i = 0; i < OUTPUTS; i++)
        code[length++] = (tn_instruction){TN_CODE_STORE, TN_F32, stored[i], .immediate.integer = i};
    return length;
}

static void run_map(tn_context *context, const tn_expr *expr, int64_t count,
                    float (*inputs)[LONGEST], float (*outputs)[LONGEST])
{
    tn_device *device = tn_context_device(context, 0);
    tn_tensor *tensors[INPUTS + OUTPUTS];
    for (int i = 0; i < INPUTS + OUTPUTS; i++)
        assert_ok(tn_tensor_new(device, TN_F32, TN_SHAPE(count), &tensors[i]));
    for (int i = 0; i < INPUTS; i++)
        assert_ok(tn_tensor_write(tensors[i], 0, inputs[i], count * sizeof(float)));
    const tn_op op = {sizeof op, OP(MAP, INPUTS, OUTPUTS), .expr = expr};
    assert_ok(tn_device_run(device, &op, tensors, tensors + INPUTS));
    for (int i = 0; i < OUTPUTS; i++)
        assert_ok(tn_tensor_read(tensors[INPUTS + i], 0, outputs[i], count * sizeof(float)));
    for (int i = 0; i < INPUTS + OUTPUTS; i++)
        tn_tensor_free(tensors[i]);
}

static void compare_on(tn_context *compiling, tn_context *interpreting)
{
    static const float special[] = {0,         -0.0F, 1,      -1,    INFINITY,
                                    -INFINITY, NAN,   1e-40F, 65520, 3.4e38F};
    static float inputs[INPUTS][LONGEST], actual[OUTPUTS][LONGEST], expected[OUTPUTS][LONGEST];
    for (int i = 0; i < INPUTS * LONGEST; i++)
        inputs[i % INPUTS][i / INPUTS] =
            draw(4) ? (float)draw(1 << 20) * 0x1p-18F - 2 : special[draw(COUNT_OF(special))];
    for (int number = 0; number < EXPRESSIONS; number++) {
        tn_instruction code[TN_MAX_INSTRUCTIONS];
        const tn_expr expr = {sizeof expr, draw_expression(code), code};
        const int64_t count = number % 20 ? 1024 + draw(1024) : LONGEST;
        run_map(compiling, &expr, count, inputs, actual);
        run_map(interpreting, &expr, count, inputs, expected);
        for (int64_t i = 0; i < OUTPUTS * count; i++) {
            const float ours = actual[i / count][i % count], right = expected[i / count][i % count];
            if (isnan(right) ? !isnan(ours) : ours != right || signbit(ours) != signbit(right))
                fail_msg("expression %d: element %d is %.9g, not %.9g", number, (int)i, ours,
                         right);
        }
    }
}

static void compiled_equals_interpreted(void **state)
{
    (void)state;
    static const char *const instruction_sets[] = {INSTRUCTION_SETS};
    for (size_t i = 0; i < COUNT_OF(instruction_sets); i++) {
        tn_context *compiling = open_instruction_set(instruction_sets[i], 1), *interpreting = NULL;
        if (!compiling)
            continue;
        char name[64];
        snprintf(name, sizeof name, "cpu:isa=%s:jit=off", instruction_sets[i]);
        assert_ok(tn_open(name, &interpreting));
        compare_on(compiling, interpreting);
        tn_close(compiling);
        tn_close(interpreting);
    }
}

/* Last, as the process cannot undo it. */
static void runs_where_new_code_is_forbidden(void **state)
{
    enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 }; /* of Linux 6.3, which older headers lack */
    if (prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0L, 0L, 0L) != 0) {
        print_message("skipped: this system cannot forbid new code\n");
        skip();
    }
    compiled_equals_interpreted(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(compiled_equals_interpreted),
                                       cmocka_unit_test(runs_where_new_code_is_forbidden)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
