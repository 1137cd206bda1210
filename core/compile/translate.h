/* A kernel step as the tn_op that a plugin sees, and asking a device about it. */
#pragma once

#include "compile/program.h"

enum { MOST_EXPRS = 3 }; /* two prologues and an epilogue */

/* An op with room for all that it points to, except the window and a custom op's name and data. */
typedef struct op_image {
    tn_op op;
    const tn_operand *inputs[TN_MAX_OPERANDS], *outputs[TN_MAX_OPERANDS];
    storage *input_storages[TN_MAX_OPERANDS], *output_storages[TN_MAX_OPERANDS];
    tn_operand operands[TN_MAX_OPERANDS];
    storage *storages[TN_MAX_OPERANDS]; /* by operand */
    uint32_t operand_count, expr_count;
    tn_expr exprs[MOST_EXPRS];
    tn_instruction code[MOST_EXPRS][TN_MAX_INSTRUCTIONS];
} op_image;

/* TN_UNSUPPORTED if the step has too many operands or expressions for one op. */
tn_status step_translate(const compiler *self, const step *which, const tn_device *device,
                         op_image *image);

/* Of all that decides what the op computes from its operands, and where. */
uint64_t hash_offer(const tn_device *device, const tn_op *op);

/* TN_OK if the device takes the step, TN_UNSUPPORTED with the reason if not. */
tn_status step_offer(compiler *self, const step *which, tn_device *device);

static inline tn_status ignore_refusal(tn_status answer)
{
    return answer == TN_UNSUPPORTED ? TN_OK : answer;
}

bool device_may_fuse(const compiler *self, const tn_device *device);

/* Remembers, with this thread's reason, that the step's device refused to prepare `op`. */
tn_status note_refusal(compiler *self, const step *which, const tn_op *op);
