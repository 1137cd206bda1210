/* The epilogues that a kernel applies to sums in its registers, instead of running a stream over
 * them: a scale and a bias for each column, a residual or a step of gradient descent, a clamp and
 * ReLU's gradient, in that order, any left out. */
#pragma once

#include "matrix.h"

/* An f32 operand whose rows are contiguous and evenly spaced. */
typedef struct even_rows {
    bool is_present;
    uint32_t number; /* among the inputs, or for the result among the outputs */
    int64_t offset, pitch;
} even_rows;

enum { STEP_TERMS = 2 };

/* clamp(weight - (sums + decays * weight) * rates), where the decays add up and the rates multiply.
 * Each of these operands is one number, and all but the first rate may be absent. */
typedef struct descent_step {
    even_rows rates[STEP_TERMS], decays[STEP_TERMS], lowest, highest;
} descent_step;

typedef struct cpu_finish {
    bool applies; /* the op's first output has such an epilogue, or none */
    even_rows result, scale, bias, addend, gate;
    descent_step step; /* with one, the addend is the weight */
    bool clamps;
    float lowest, highest;
} cpu_finish;

cpu_finish plan_finish(const tn_op *op, const cpu_walk *walk);
/* For sums whose first one is at that row and column of the output. */
sums_target finish_at(const cpu_finish *finish, const cpu_job *job, int64_t row, int64_t column);

/* Makes the target start that many rows and columns further on. */
static inline void move_target(sums_target *target, tn_type type, int64_t rows, int64_t columns)
{
    target->result = tile_at(target->result, type, rows, columns);
    if (target->scale)
        target->scale = element_at(target->scale, TN_F32, columns);
    if (target->bias)
        target->bias = element_at(target->bias, TN_F32, columns);
    if (target->addend.data)
        target->addend = tile_at(target->addend, TN_F32, rows, columns);
    if (target->gate.data)
        target->gate = tile_at(target->gate, TN_F32, rows, columns);
}
