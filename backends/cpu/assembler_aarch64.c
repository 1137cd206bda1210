/* Encodes chains for NEON. The values are in x0, the count of elements left in x1, and the bytes
 * done in x2. The pointers start at x3. */
#include "assembler.h"

#include <stddef.h>

enum { BYTES_DONE = 2, FIRST_POINTER = 3, SPARE = FIRST_POINTER + MOST_ARGUMENTS };
enum { FIRST_SAVED = 8, SAVED_REGISTERS = 8 }; /* a callee must keep v8 to v15, so none is used */

static const uint32_t fcmeq = 0x4e20e400, fcmge = 0x6e20e400, fcmgt = 0x6ea0e400;
static const uint32_t bsl = 0x6e601c00, orr = 0x4ea01c00, eor = 0x6e201c00, cmtst = 0x4ea08c00;
static const uint32_t shl = 0x4f005400, sshr = 0x4f000400, ushr = 0x6f000400;
static const uint32_t ushr_31 = 0x6f210400, movi_1 = 0x4f000420;

static uint32_t vector_register(int number)
{
    return number < FIRST_SAVED ? number : number + SAVED_REGISTERS;
}

/* An operand that the instruction does not have is 0. */
static void operate(assembler *self, uint32_t opcode, int target, int a, int b)
{
    emit_word(self, opcode | vector_register(b) << 16 | vector_register(a) << 5 |
                        vector_register(target));
}

/* Processors with SVE run the same code. */
assembler assembler_for(int lanes)
{
    (void)lanes;
    return (assembler){.lanes = 4, .registers = 32 - SAVED_REGISTERS};
}

void emit_entry(assembler *self)
{
    emit_word(self, 0xd2800000 | BYTES_DONE); /* mov #0 */
}

void emit_return(assembler *self)
{
    emit_word(self, 0xd65f03c0);
}

size_t emit_loop(assembler *self)
{
    emit_word(self, 0); /* becomes a branch to the test */
    return self->size;
}

void emit_repeat(assembler *self, size_t loop, int elements)
{
    emit_word(self, 0x91000042 | elements * sizeof(float) << 10);           /* add x2 */
    emit_word(self, 0xd1000021 | elements << 10);                           /* sub x1 */
    put_word(self, loop - 4, 0x14000000 | ((self->size - loop) / 4 + 1));   /* b */
    emit_word(self, 0xf100003f | (elements - GROUP) << 10);                 /* cmp x1 */
    emit_word(self, 0x5400000c | ((loop - self->size) / 4 & 0x7ffff) << 5); /* b.gt */
}

static void load_field(assembler *self, uint32_t target, uint16_t value, size_t field)
{
    emit_word(self, 0xf9400000 | (value * sizeof(block_value) + field) / 8 << 10 | target);
}

static void add_to(assembler *self, uint32_t target, uint32_t term)
{
    emit_word(self, 0x8b000000 | term << 16 | target << 5 | target);
}

void emit_address(assembler *self, int pointer, uint16_t value, value_place place)
{
    load_field(self, FIRST_POINTER + pointer, value, offsetof(block_value, data));
    if (place == PLACE_AHEAD) {
        load_field(self, SPARE, value, offsetof(block_value, ahead));
        add_to(self, FIRST_POINTER + pointer, SPARE);
    }
    if (place != PLACE_UNIFORM)
        add_to(self, FIRST_POINTER + pointer, BYTES_DONE);
}

/* The offset of a load, store or prefetch counts units of its own size. */
static uint32_t address_fields(int pointer, int units)
{
    return units << 10 | (FIRST_POINTER + pointer) << 5;
}

void emit_load(assembler *self, int target, int pointer, int element)
{
    operate(self, 0x3dc00000 | address_fields(pointer, element / 4), target, 0, 0);
}

void emit_store(assembler *self, int source, int pointer, int element)
{
    operate(self, 0x3d800000 | address_fields(pointer, element / 4), source, 0, 0);
}

void emit_prefetch(assembler *self, int pointer, int element)
{
    emit_word(self, 0xf9800002 | address_fields(pointer, element / 2)); /* pldl2keep */
}

static void emit_integer_instruction(assembler *self, const tn_instruction *instruction, int target,
                                     int a, int b)
{
    static const uint32_t direct[] = {[TN_CODE_CAST] = 0x4ea1b800,
                                      [TN_CODE_ADD] = 0x4ea08400,
                                      [TN_CODE_SUBTRACT] = 0x6ea08400,
                                      [TN_CODE_MULTIPLY] = 0x4ea09c00};
    if (instruction->code != TN_CODE_NARROW) {
        operate(self, direct[instruction->code], target, a, b);
        return;
    }
    const uint32_t bits = bits_narrowed_away(instruction);
    operate(self, shl | (32 + bits) << 16, target, a, 0);
    operate(self, (instruction->immediate.integer == TN_U8 ? ushr : sshr) | (64 - bits) << 16,
            target, target, 0);
}

void emit_instruction(assembler *self, const tn_instruction *instruction, int target,
                      const int *arguments)
{
    static const uint32_t direct[CODE_COUNT] = {
        [TN_CODE_ADD] = 0x4e20d400,    [TN_CODE_SUBTRACT] = 0x4ea0d400,
        [TN_CODE_DIVIDE] = 0x6e20fc00, [TN_CODE_MULTIPLY] = 0x6e20dc00,
        [TN_CODE_AND] = 0x4e201c00,    [TN_CODE_OR] = 0x4ea01c00,
        [TN_CODE_XOR] = 0x6e201c00,    [TN_CODE_SQRT] = 0x6ea1f800,
        [TN_CODE_NEGATE] = 0x6ea0f800, [TN_CODE_ABS] = 0x4ea0f800,
        [TN_CODE_CAST] = 0x4e21d800,   [TN_CODE_FLOOR] = 0x4e219800,
        [TN_CODE_CEIL] = 0x4ea18800,   [TN_CODE_ROUND] = 0x4e218800,
    };
    const tn_code code = instruction->code;
    const int a = arguments[0], b = tn_code_arity(code) > 1 ? arguments[1] : 0;
    const int own = scratch_register(self, MOST_ARGUMENTS), spare = scratch_register(self, 2);
    if (is_integer_arithmetic(instruction)) {
        emit_integer_instruction(self, instruction, target, a, b);
        return;
    }
    switch (code) {
    case TN_CODE_MIN:
    case TN_CODE_MAX: /* the processor's own order the two zeros, which the interpreter does not */
        operate(self, fcmgt, spare, code == TN_CODE_MIN ? b : a, code == TN_CODE_MIN ? a : b);
        operate(self, bsl, spare, a, b);
        operate(self, fcmeq, own, a, a);
        operate(self, bsl, own, spare, a);
        operate(self, orr, target, own, own);
        break;
    case TN_CODE_LESS:
    case TN_CODE_LESS_EQUAL:
    case TN_CODE_EQUAL:
        operate(self,
                code == TN_CODE_LESS    ? fcmgt
                : code == TN_CODE_EQUAL ? fcmeq
                                        : fcmge,
                own, b, a);
        operate(self, ushr_31, target, own, 0);
        break;
    case TN_CODE_WHERE:
        operate(self, cmtst, own, a, a);
        operate(self, bsl, own, b, arguments[2]);
        operate(self, orr, target, own, own);
        break;
    case TN_CODE_NOT:
        operate(self, movi_1, own, 0, 0);
        operate(self, eor, target, a, own);
        break;
    default:
        operate(self, direct[code], target, a, b);
    }
}
