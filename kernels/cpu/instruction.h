/* Macros that make an instruction_fn of a formula in the scalars `a` and `b`. The compiler turns
 * the loop over a group into vector instructions. */
#pragma once

#include "vector.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types */
#define UNARY(name, result_type, argument_type, formula)                                           \
    static void name(const tn_instruction *instruction, const block_value *values, void *target,   \
                     int64_t count)                                                                \
    {                                                                                              \
        const argument_type *first = values[instruction->a].data;                                  \
        result_type *result = target;                                                              \
        for (; count > 0; count -= GROUP, first += GROUP, result += GROUP) {                       \
            VECTORIZED                                                                             \
            for (int i = 0; i < GROUP; i++) {                                                      \
                argument_type a = first[i];                                                        \
                result[i] = (result_type)(formula);                                                \
            }                                                                                      \
        }                                                                                          \
    }

#define BINARY(name, result_type, formula)                                                         \
    static void name(const tn_instruction *instruction, const block_value *values, void *target,   \
                     int64_t count)                                                                \
    {                                                                                              \
        block_value left = values[instruction->a], right = values[instruction->b];                 \
        const scalar *first = left.data, *second = right.data;                                     \
        result_type *result = target;                                                              \
        for (; count > 0; count -= GROUP, first += left.step, second += right.step) {              \
            VECTORIZED                                                                             \
            for (int i = 0; i < GROUP; i++) {                                                      \
                scalar a = first[i], b = second[i];                                                \
                result[i] = (result_type)(formula);                                                \
            }                                                                                      \
            result += GROUP;                                                                       \
        }                                                                                          \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
