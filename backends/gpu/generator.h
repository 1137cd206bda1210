/* What the parts of the generator share, and planners do not see. */
#pragma once

#include "builder.h"
#include "dialect.h"
#include "text.h"

/* An op's own operands, its scratch and its aliases. */
enum { GPU_MAX_KNOWN_OPERANDS = 2 * TN_MAX_OPERANDS };

/* An operand and where its memory comes from. */
typedef struct gpu_known_operand {
    tn_operand operand;
    gpu_source source;
    uint32_t index;
} gpu_known_operand;

/* What a number of a kernel stands for: some part of an operand or an instruction. */
typedef struct gpu_origin {
    const void *owner;
    uint64_t part;
} gpu_origin;

/* The dispatch being written. */
typedef struct gpu_draft {
    gpu_dispatch dispatch;
    char name[40];
    gpu_origin origins[GPU_MAX_SIZES]; /* of the dispatch's sizes */
    gpu_text body;
    int64_t shared_bytes;
} gpu_draft;

struct gpu_builder {
    const gpu_target *target;
    gpu_program *program; /* NULL when only asked whether the op is supported */
    tn_status status;
    const tn_op *given;
    /* A copy of the op whose operands all lie in `known`, so a pointer identifies a binding. */
    tn_op op;
    const tn_operand *inputs[TN_MAX_OPERANDS], *outputs[TN_MAX_OPERANDS];
    gpu_known_operand known[GPU_MAX_KNOWN_OPERANDS];
    uint32_t known_count;
    uint64_t scratch_size;
    gpu_draft draft;
    bool starts_part; /* the next dispatch does not depend on those before it */
};

/* Keeps the first failure and its reason. */
#define GPU_FAIL(builder, failure, ...)                                                            \
    do {                                                                                           \
        if ((builder)->status == TN_OK)                                                            \
            (builder)->status = gpu_host->fail(failure, __VA_ARGS__);                              \
    } while (0)

/* plan.c: gpu_plan with a given planner. */
tn_status gpu_run_planner(gpu_planner *planner, const gpu_target *target, const tn_op *op,
                          gpu_program *program);

/* builder.c */
void gpu_builder_init(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                      gpu_program *program);
/* The number N of the current dispatch's `bufferN` that holds the operand. */
uint32_t gpu_bind(gpu_builder *builder, const tn_operand *operand, bool written);

/* sizes.c: expressions for an int, a uint, and the high and low uint of 64 bits with a comma
 * between them. Numbers of one origin share an argument. Words without an owner are constants. */
void gpu_emit_size(gpu_builder *builder, gpu_origin origin, int32_t value);
void gpu_emit_word(gpu_builder *builder, gpu_origin origin, uint32_t bits);
void gpu_emit_words(gpu_builder *builder, gpu_origin origin, uint64_t bits);

/* entry.c: gives the draft's dispatch its body and its entry. */
void gpu_finish_draft(gpu_draft *draft, char *body);

/* expression.c */
/* The kernel language's name for the widened type, and for four of them. */
const char *gpu_value_name(tn_type stored);
const char *gpu_vector_name(tn_type stored);
/* Refuses the op if the target cannot compute in the widened type. */
void gpu_need_value(gpu_builder *builder, tn_type stored);
/* Among the first `length` instructions. */
uint32_t gpu_count_row_means(const tn_expr *expr, uint32_t length);
/* Writes one evaluation as statements. It reads `result` and, for a load or an index that is
 * instruction N, `loaded.inN`. It assigns `outN` for a store or, if there is none, `result`. Each
 * of those has `lane` appended. With means it also reads `means` and `pass`: see gpu_row_reader. */
void gpu_evaluate(gpu_builder *builder, const tn_expr *expr, const char *lane);

/* memory.c: statements that move one element, or with `wide` four along the view's vector, between
 * an operand and a variable. The coordinates are c0, c1 and so on. */
void gpu_emit_load(gpu_builder *builder, const char *variable, const tn_operand *operand,
                   const gpu_view *view, bool wide);
void gpu_emit_store(gpu_builder *builder, const char *variable, const tn_operand *operand,
                    const gpu_view *view, bool wide);
/* An expression for the bits of eight 16-bit elements. */
void gpu_emit_octet(gpu_builder *builder, const tn_operand *operand, const gpu_view *view);
/* Assigns TN_CODE_INDEX's value in `type`. */
void gpu_emit_index(gpu_builder *builder, const char *variable, tn_type type,
                    const tn_operand *operand, const gpu_view *view, bool wide);
void gpu_emit_atomic_add(gpu_builder *builder, const char *variable, const tn_operand *operand,
                         const gpu_view *view);
/* The name in the prelude's encode_NAME and decode_NAME. */
const char *gpu_format_name(tn_type stored);

/* view.c: a coordinate as it lies in an operand, neighbouring axes merged, innermost first. */
typedef struct gpu_runs {
    uint32_t count;
    int64_t size[TN_MAX_RANK], stride[TN_MAX_RANK];
} gpu_runs;

gpu_runs gpu_runs_of(const tn_operand *operand, gpu_coordinate coordinate);
