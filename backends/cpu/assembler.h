/* The few machine instructions that chains are made of. There is one implementation for each
 * architecture. The code that they form is a chain_fn: loops over the elements of a block. */
#pragma once

#include "device.h"

#include <string.h>

/* The last vector registers are scratch: one for each argument, and one for the assembler. */
enum { MOST_ARGUMENTS = 3, SCRATCH_REGISTERS = MOST_ARGUMENTS + 1 };

typedef struct assembler {
    uint8_t *code; /* NULL while only its size is wanted */
    size_t size;
    int lanes, registers;
} assembler;

static inline void put_word(assembler *self, size_t place, uint32_t word)
{
    if (self->code)
        memcpy(self->code + place, &word, sizeof word);
}

static inline void emit_word(assembler *self, uint32_t word)
{
    put_word(self, self->size, word);
    self->size += sizeof word;
}

static inline int scratch_register(const assembler *self, int argument)
{
    return self->registers - SCRATCH_REGISTERS + argument;
}

/* For code that goes with routines of that many f32 lanes. Without registers if none can be made.
 */
assembler assembler_for(int lanes);

void emit_entry(assembler *self);
void emit_return(assembler *self);

/* A loop takes `elements` at a time, for as long as its last group holds any of the block's. */
size_t emit_loop(assembler *self);
void emit_repeat(assembler *self, size_t loop, int elements);

typedef enum value_place {
    PLACE_UNIFORM, /* the value's one group */
    PLACE_CURRENT, /* the loop's elements */
    PLACE_AHEAD,   /* the same ones of a later block */
} value_place;

/* Points one of MOST_ARGUMENTS pointers at a value. The next three count elements from there. */
void emit_address(assembler *self, int pointer, uint16_t value, value_place place);
void emit_load(assembler *self, int target, int pointer, int element);
void emit_store(assembler *self, int source, int pointer, int element);
void emit_prefetch(assembler *self, int pointer, int element);

/* Whether it gives an i32 otherwise than by choosing or combining bits. */
static inline bool is_integer_arithmetic(const tn_instruction *instruction)
{
    return instruction->type == TN_I32 && instruction->code <= TN_CODE_MULTIPLY &&
           instruction->code != TN_CODE_WHERE;
}

static inline int bits_narrowed_away(const tn_instruction *narrow)
{
    return 32 - 8 * (int)tn_type_size((tn_type)narrow->immediate.integer);
}

/* The target may be an argument's register. The scratch registers of arguments that the
 * instruction does not have may be overwritten. */
void emit_instruction(assembler *self, const tn_instruction *instruction, int target,
                      const int *arguments);
