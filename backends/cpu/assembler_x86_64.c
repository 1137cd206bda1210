/* Encodes chains for AVX2 and AVX-512. The values are in rdi, the count of elements left in rsi,
 * and the bytes done in r8. The pointers are rax, rcx and rdx. */
#include "assembler.h"

#include <stddef.h>

enum { RDI = 7, AVX512_LANES = 16, CONDITION_MASK = 1 /* k1 */ };

#define OPCODE(prefix, map, byte) ((prefix) << 12 | (map) << 8 | (byte))
typedef enum opcode {
    VMOVUPS_LOAD = OPCODE(0, 1, 0x10),
    VMOVUPS_STORE = OPCODE(0, 1, 0x11),
    VSQRTPS = OPCODE(0, 1, 0x51),
    VANDPS = OPCODE(0, 1, 0x54),
    VANDNPS = OPCODE(0, 1, 0x55),
    VORPS = OPCODE(0, 1, 0x56),
    VXORPS = OPCODE(0, 1, 0x57),
    VADDPS = OPCODE(0, 1, 0x58),
    VMULPS = OPCODE(0, 1, 0x59),
    VCVTDQ2PS = OPCODE(0, 1, 0x5b),
    VCVTTPS2DQ = OPCODE(2, 1, 0x5b),
    VSUBPS = OPCODE(0, 1, 0x5c),
    VMINPS = OPCODE(0, 1, 0x5d),
    VDIVPS = OPCODE(0, 1, 0x5e),
    VMAXPS = OPCODE(0, 1, 0x5f),
    VCMPPS = OPCODE(0, 1, 0xc2),
    VPSHIFTD = OPCODE(1, 1, 0x72),
    VPCMPEQD = OPCODE(1, 1, 0x76),
    VPSUBD = OPCODE(1, 1, 0xfa),
    VPADDD = OPCODE(1, 1, 0xfe),
    VPMULLD = OPCODE(1, 2, 0x40),
    VROUNDPS = OPCODE(1, 3, 0x08),
    VBLENDVPS = OPCODE(1, 3, 0x4a),
    VBLENDMPS = OPCODE(1, 2, 0x65),
    VPTERNLOGD = OPCODE(1, 3, 0x25),
    VPMOVM2D = OPCODE(2, 2, 0x38),
    VPMOVD2M = OPCODE(2, 2, 0x39),
} opcode;

enum { SHIFT_RIGHT = 2, SHIFT_WITH_SIGN = 4, SHIFT_LEFT = 6 }; /* forms of VPSHIFTD */
/* Predicates of VCMPPS. */
enum { EQUAL = 0, UNORDERED = 3, ORDERED = 7, LESS = 0x11, LESS_EQUAL = 0x12 };
enum { NEAREST = 8, DOWN = 9, UP = 10 };       /* modes of VROUNDPS */
enum { IN_MEMORY = 0x80, IN_REGISTER = 0xc0 }; /* modes of the last operand */

static void emit_bytes(assembler *self, const uint8_t *bytes, size_t count)
{
    if (self->code)
        memcpy(self->code + self->size, bytes, count);
    self->size += count;
}

#define EMIT(self, ...)                                                                            \
    emit_bytes(self, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

static bool is_avx512(const assembler *self)
{
    return self->lanes == AVX512_LANES;
}

static int inverted_bit(int number, int bit, int position)
{
    return (~number >> bit & 1) << position;
}

/* The operands are the fields reg, vvvv and r/m, after a VEX or EVEX prefix. */
static void encode(assembler *self, opcode code, int first, int second, int third, int mode)
{
    const int high = inverted_bit(first, 3, 7) | inverted_bit(third, 4, 6) |
                     inverted_bit(third, 3, 5) | (int)(code >> 8 & 3);
    const int middle = (~second & 15) << 3 | 4 | (int)(code >> 12);
    if (is_avx512(self))
        EMIT(self, 0x62, high | inverted_bit(first, 4, 4), middle,
             0x40 | inverted_bit(second, 4, 3) | (code == VBLENDMPS ? CONDITION_MASK : 0));
    else
        EMIT(self, 0xc4, high, middle);
    EMIT(self, code & 0xff, mode | (first & 7) << 3 | (third & 7));
}

static void operate(assembler *self, opcode code, int target, int a, int b)
{
    encode(self, code, target, a, b, IN_REGISTER);
}

static void shift(assembler *self, int direction, int target, int source, int bits)
{
    operate(self, VPSHIFTD, direction, target, source);
    EMIT(self, bits);
}

assembler assembler_for(int lanes)
{
    const int registers = lanes == AVX512_LANES ? 32 : lanes == AVX512_LANES / 2 ? 16 : 0;
    return (assembler){.lanes = lanes, .registers = registers};
}

void emit_entry(assembler *self)
{
    EMIT(self, 0xf3, 0x0f, 0x1e, 0xfa); /* endbr64 */
    EMIT(self, 0x45, 0x31, 0xc0);       /* xor r8d, r8d */
}

void emit_return(assembler *self)
{
    EMIT(self, 0xc5, 0xf8, 0x77, 0xc3); /* vzeroupper; ret */
}

size_t emit_loop(assembler *self)
{
    EMIT(self, 0xe9); /* jmp to the test */
    emit_word(self, 0);
    return self->size;
}

void emit_repeat(assembler *self, size_t loop, int elements)
{
    EMIT(self, 0x49, 0x81, 0xc0); /* add r8 */
    emit_word(self, elements * sizeof(float));
    EMIT(self, 0x48, 0x83, 0xee, elements); /* sub rsi */
    put_word(self, loop - sizeof(uint32_t), (uint32_t)(self->size - loop));
    EMIT(self, 0x48, 0x83, 0xfe, elements - GROUP, 0x0f, 0x8f); /* cmp rsi; jg */
    emit_word(self, (uint32_t)(loop - self->size - sizeof(uint32_t)));
}

void emit_address(assembler *self, int pointer, uint16_t value, value_place place)
{
    EMIT(self, 0x48, 0x8b, IN_MEMORY | pointer << 3 | RDI); /* mov */
    emit_word(self, value * sizeof(block_value) + offsetof(block_value, data));
    if (place == PLACE_AHEAD) {
        EMIT(self, 0x48, 0x03, IN_MEMORY | pointer << 3 | RDI); /* add */
        emit_word(self, value * sizeof(block_value) + offsetof(block_value, ahead));
    }
    if (place != PLACE_UNIFORM)
        EMIT(self, 0x4c, 0x01, IN_REGISTER | pointer); /* add r8 */
}

void emit_load(assembler *self, int target, int pointer, int element)
{
    encode(self, VMOVUPS_LOAD, target, 0, pointer, IN_MEMORY);
    emit_word(self, element * sizeof(float));
}

void emit_store(assembler *self, int source, int pointer, int element)
{
    encode(self, VMOVUPS_STORE, source, 0, pointer, IN_MEMORY);
    emit_word(self, element * sizeof(float));
}

void emit_prefetch(assembler *self, int pointer, int element)
{
    EMIT(self, 0x0f, 0x18, IN_MEMORY | 2 << 3 | pointer); /* prefetcht1 */
    emit_word(self, element * sizeof(float));
}

/* A condition is in a mask register, or without those in the signs of the assembler's register. */
static int own_register(const assembler *self)
{
    return scratch_register(self, MOST_ARGUMENTS);
}

static void compare(assembler *self, int predicate, int a, int b)
{
    operate(self, VCMPPS, is_avx512(self) ? CONDITION_MASK : own_register(self), a, b);
    EMIT(self, predicate);
}

static void choose(assembler *self, int target, int yes, int no)
{
    operate(self, is_avx512(self) ? VBLENDMPS : VBLENDVPS, target, no, yes);
    if (!is_avx512(self))
        EMIT(self, own_register(self) << 4);
}

/* Gives a register with one bit set in each lane: the highest or the lowest. */
static int single_bit(assembler *self, int direction)
{
    const int own = own_register(self);
    operate(self, is_avx512(self) ? VPTERNLOGD : VPCMPEQD, own, own, own);
    if (is_avx512(self))
        EMIT(self, 0xff);
    shift(self, direction, own, own, 31);
    return own;
}

/* The processor gives the lowest integer for a NaN and for what is too large. */
static void saturate_to_integer(assembler *self, int target, int a)
{
    const int own = own_register(self), number = scratch_register(self, 1);
    compare(self, ORDERED, a, a);
    if (is_avx512(self))
        operate(self, VPMOVM2D, own, 0, CONDITION_MASK);
    operate(self, VANDPS, number, a, own);
    operate(self, VCVTTPS2DQ, target, 0, number);
    operate(self, VANDNPS, own, number, target);
    shift(self, SHIFT_WITH_SIGN, own, own, 31);
    operate(self, VXORPS, target, target, own);
}

static void emit_integer_instruction(assembler *self, const tn_instruction *instruction, int target,
                                     int a, int b)
{
    const tn_code code = instruction->code;
    if (code == TN_CODE_CAST) {
        saturate_to_integer(self, target, a);
    } else if (code == TN_CODE_NARROW) {
        shift(self, SHIFT_LEFT, target, a, bits_narrowed_away(instruction));
        shift(self, instruction->immediate.integer == TN_U8 ? SHIFT_RIGHT : SHIFT_WITH_SIGN, target,
              target, bits_narrowed_away(instruction));
    } else {
        operate(self,
                code == TN_CODE_ADD        ? VPADDD
                : code == TN_CODE_SUBTRACT ? VPSUBD
                                           : VPMULLD,
                target, a, b);
    }
}

void emit_instruction(assembler *self, const tn_instruction *instruction, int target,
                      const int *arguments)
{
    static const opcode direct[CODE_COUNT] = {
        [TN_CODE_ADD] = VADDPS,    [TN_CODE_SUBTRACT] = VSUBPS, [TN_CODE_MULTIPLY] = VMULPS,
        [TN_CODE_DIVIDE] = VDIVPS, [TN_CODE_AND] = VANDPS,      [TN_CODE_OR] = VORPS,
        [TN_CODE_XOR] = VXORPS,
    };
    const int a = arguments[0], b = arguments[1], own = own_register(self);
    const tn_code code = instruction->code;
    if (is_integer_arithmetic(instruction)) {
        emit_integer_instruction(self, instruction, target, a, b);
        return;
    }
    switch (code) {
    case TN_CODE_FLOOR:
    case TN_CODE_CEIL:
    case TN_CODE_ROUND:
        operate(self, VROUNDPS, target, 0, a);
        EMIT(self, code == TN_CODE_FLOOR ? DOWN : code == TN_CODE_CEIL ? UP : NEAREST);
        break;
    case TN_CODE_MIN:
    case TN_CODE_MAX: /* the processor's own give b if either is NaN */
        operate(self, code == TN_CODE_MIN ? VMINPS : VMAXPS, scratch_register(self, 2), a, b);
        compare(self, UNORDERED, a, a);
        choose(self, target, a, scratch_register(self, 2));
        break;
    case TN_CODE_LESS:
    case TN_CODE_LESS_EQUAL:
    case TN_CODE_EQUAL:
        compare(self,
                code == TN_CODE_LESS    ? LESS
                : code == TN_CODE_EQUAL ? EQUAL
                                        : LESS_EQUAL,
                a, b);
        if (is_avx512(self))
            operate(self, VPMOVM2D, own, 0, CONDITION_MASK);
        shift(self, SHIFT_RIGHT, target, own, 31);
        break;
    case TN_CODE_WHERE:
        shift(self, SHIFT_LEFT, own, a, 31);
        if (is_avx512(self))
            operate(self, VPMOVD2M, CONDITION_MASK, 0, own);
        choose(self, target, b, arguments[2]);
        break;
    case TN_CODE_NEGATE:
    case TN_CODE_NOT:
        operate(self, VXORPS, target, a,
                single_bit(self, code == TN_CODE_NOT ? SHIFT_RIGHT : SHIFT_LEFT));
        break;
    case TN_CODE_ABS:
        shift(self, SHIFT_LEFT, target, a, 1);
        shift(self, SHIFT_RIGHT, target, target, 1);
        break;
    case TN_CODE_SQRT:
    case TN_CODE_CAST:
        operate(self, code == TN_CODE_SQRT ? VSQRTPS : VCVTDQ2PS, target, 0, a);
        break;
    default:
        operate(self, direct[code], target, a, b);
    }
}
