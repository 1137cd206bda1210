/* An operand, or a map's expression, that is read or written a tile at a time.
 *
 * A stream hides whether an operand is plain memory or has a prologue or an epilogue. Expressions
 * run one instruction, or one chain of cheap ones, at a time over blocks that fit the first-level
 * cache. A value that is the same everywhere is computed once, and one that is the same in every
 * row only when the columns change. Contiguous operands are used in place. */
#pragma once

#include "matrix.h"

enum { BLOCK = 512 }; /* elements */

typedef enum step_kind {
    STEP_CONSTANT,
    STEP_READ,
    STEP_OFFSETS,
    STEP_RESULT, /* takes the op's tile */
    STEP_COMPUTE,
    STEP_WRITE,
    STEP_YIELD, /* fills the op's tile */
} step_kind;

/* Machine code for several steps. It takes the count up to whole groups. */
typedef void chain_fn(const block_value *values, int64_t count);

typedef struct cpu_step {
    tn_instruction instruction;
    instruction_fn *compute;
    const cpu_matrix *matrix;
    const struct cpu_step *maker; /* of a write: the step that may compute its value in place */
    chain_fn *chain;              /* on a chain's last step, which runs it */
    bool is_linked;
    uint32_t memory;   /* offset of its register */
    uint32_t last_use; /* the position of the last step that needs its value */
    uint16_t value;    /* the number of its instruction */
    uint8_t kind;      /* a step_kind */
    uint8_t operand;   /* among the inputs and then the outputs */
    bool always_copy;  /* a read whose memory may be overwritten while its value is needed */
} cpu_step;

static inline uint32_t list_arguments(const cpu_step *step, uint16_t *arguments)
{
    arguments[0] = step->instruction.a;
    arguments[1] = step->instruction.b;
    arguments[2] = step->instruction.c;
    return tn_code_arity(step->instruction.code);
}

typedef struct cpu_stream {
    const cpu_routines *routines;
    const cpu_matrix *plain; /* of an operand without an expression; there are no steps then */
    uint8_t operand;
    /* In order: those run once, those run when the columns change, the others, and the writes. */
    cpu_step *steps;
    uint32_t uniform_end, column_end, varying_end, step_count;
    bool transposes; /* blocks should be square */
    /* An epilogue whose operands all lie transposed has the op's rows as its columns. Only the op's
     * tile is then transposed, a strip at a time, into `flipped_strip` of its memory. */
    bool is_flipped;
    size_t flipped_strip;
    bool may_pass_cache; /* it is too large to stay in any, and the processor gains by that */
    tn_type type;
    int64_t rows, columns;
    size_t memory; /* offset in a worker's scratch */
    double cycles; /* for one element */
} cpu_stream;

/* These add to the kernel's scratch memory and estimated cost. An absent operand gives a stream
 * that may be opened, but neither read nor written. */
void stream_of_input(cpu_kernel *kernel, cpu_stream *stream, uint32_t input, const cpu_walk *walk);
void stream_of_output(cpu_kernel *kernel, cpu_stream *stream, uint32_t output,
                      const cpu_walk *walk);
/* A load whose number is past the op's inputs reads that output. */
void stream_of_map(cpu_kernel *kernel, cpu_stream *stream, const tn_expr *expr,
                   const cpu_walk *walk);

void join_chains(cpu_kernel *kernel, cpu_stream *stream, const tn_expr *expr);
void release_chains(cpu_kernel *kernel);

/* The operand whose layout decides the best order to read an input in. */
const tn_operand *leading_operand(const tn_op *op, uint32_t input);

/* The operand whose layout an op's result should be produced in. */
static inline const tn_operand *stored_result(const tn_op *op)
{
    const tn_expr *expr = op->outputs[0]->expr;
    return expr ? op->outputs[expr->code[expr->length - 1].immediate.integer] : op->outputs[0];
}

/* One task's use of a stream. */
typedef struct cpu_cursor {
    const cpu_stream *stream;
    const tn_launch *launch;
    char *memory;
    bool writes_past_cache;
    region columns_ready; /* the block that the values of whole columns were made for */
    block_value values[TN_MAX_INSTRUCTIONS];
} cpu_cursor;

void cursor_open(cpu_cursor *cursor, const cpu_stream *stream, const cpu_job *job, char *memory);

/* Gives the operand's own memory if it can, else fills `buffer` and gives that. */
tile cursor_read(cpu_cursor *cursor, region area, tile buffer);
/* Where to compute a region of an output: in its own memory if possible, else in `buffer`. */
tile cursor_target(const cpu_cursor *cursor, region area, tile buffer);
/* The memory that writing a region will need in cache, for prefetching. It may have no data. */
tile cursor_destination(const cpu_cursor *cursor, region area);
/* Stores the values, which for a map are none, unless they are already in place. */
void cursor_write(cpu_cursor *cursor, region area, tile values);

static inline void *input_address(const cpu_job *job, uint32_t input)
{
    return tn_binding_address(job->launch->inputs[input]);
}
