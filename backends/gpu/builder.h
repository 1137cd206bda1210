/* How an op's planner writes its dispatches.
 *
 * A dispatch is one or more files of kernels/gpu, after generated constants and functions that read
 * and write the operands. Those hide types, strides, prologues and epilogues, so a kernel file is
 * written once. kernels/gpu/README.md describes the language of the files.
 *
 *     gpu_begin(builder, "copy", 256, gpu_divide_up(count, 256));
 *     gpu_define_size(builder, "COUNT", count);
 *     gpu_reader(builder, "x", op->inputs[0], &view);
 *     gpu_writer(builder, "y", op->outputs[0], &view);
 *     gpu_include(builder, "copy.kernel");
 *     return gpu_end(builder);
 *
 * The first failure is kept, and gpu_end reports it. That includes a type, an instruction, a size
 * or an amount of shared memory that the target lacks, so planners need not test for those.
 */
#pragma once

#include "program.h"

typedef struct gpu_builder gpu_builder;

/* Writes the dispatches of one op. To answer whether the op is supported, the same code runs
 * without making text. */
typedef tn_status gpu_planner(gpu_builder *builder, const gpu_target *target, const tn_op *op);

/* Whether the op writes to the operand's binding, so that reads may not assume it is constant. */
bool gpu_is_overwritten(const gpu_builder *builder, const tn_operand *operand);

static inline int64_t gpu_divide_up(int64_t value, int64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

static inline int64_t gpu_round_up(int64_t value, int64_t multiple)
{
    return gpu_divide_up(value, multiple) * multiple;
}

static inline int64_t gpu_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t gpu_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* The least power of two that is at least `value`. */
static inline int64_t gpu_power_of_two(int64_t value)
{
    int64_t power = 1;
    while (power < value)
        power *= 2;
    return power;
}

/* The largest power of two within both `wanted` and the target's limit. */
static inline uint32_t gpu_group_size(const gpu_target *target, int64_t wanted)
{
    return (uint32_t)gpu_power_of_two(gpu_min(wanted, target->max_group_size) / 2 + 1);
}

/* ---- Dispatches ----------------------------------------------------------------------------- */

/* Starts a dispatch of `groups` groups, folded into the target's grid, and defines GROUP_SIZE and
 * GROUP_COUNT. `name` is an identifier; the first one also names the program. */
void gpu_begin(gpu_builder *builder, const char *name, uint32_t group_size, int64_t groups);
tn_status gpu_end(gpu_builder *builder);

/* Names the program for reports. */
void gpu_name(gpu_builder *builder, const char *format, ...) __attribute__((format(printf, 2, 3)));
void gpu_prefix_name(gpu_builder *builder, const char *prefix);
/* Sets gpu_dispatch.independent and gpu_dispatch.work, which is otherwise the op's elements. */
void gpu_independent(gpu_builder *builder);
void gpu_work(gpu_builder *builder, double work);
/* Refuses the op if a thread's loops would run more often in all than the target allows. */
void gpu_loops(gpu_builder *builder, int64_t iterations);

/* Macros: an int, a float bit for bit, and a value type with its vector as NAME and NAME4. */
void gpu_define(gpu_builder *builder, const char *name, int64_t value);
void gpu_define_float(gpu_builder *builder, const char *name, float value);
void gpu_define_type(gpu_builder *builder, const char *name, tn_type stored);
/* An int that follows from the op's sizes. Where those vary it is an argument, so `#if` can test it
 * only inside KNOWN. */
void gpu_define_size(gpu_builder *builder, const char *name, int64_t value);
/* One that is read only inside KNOWN, and so needs no argument. */
void gpu_define_known(gpu_builder *builder, const char *name, int64_t value);
/* A size that is the constant 1 unless the flag HAS_NAME is set. */
void gpu_define_several(gpu_builder *builder, const char *name, int64_t count);
typedef void gpu_definer(gpu_builder *builder, const char *name, int64_t value);

typedef struct gpu_macro_name {
    char text[48];
} gpu_macro_name;

/* FIRST_SECOND, for macros that several sides or axes each have. */
gpu_macro_name gpu_name_for(const char *first, const char *second);

/* Declares `name[count]` in shared memory. `type` is a type of the kernel language, or a macro for
 * one, of `bytes` each. */
void gpu_shared(gpu_builder *builder, const char *type, size_t bytes, const char *name,
                int64_t count);
/* Defines report_bad_index(index, limit), for an index that is not from 0 to limit - 1. */
void gpu_checks_indices(gpu_builder *builder);
/* Appends a file of kernels/, by its name without the folder. One of them defines `run`. */
void gpu_include(gpu_builder *builder, const char *file);
/* The same with `side` in place of every SIDE, for a file that one kernel needs twice. */
void gpu_include_for(gpu_builder *builder, const char *file, const char *side);
/* Appends source text. Never format a float with it: that depends on the locale. */
void gpu_emit(gpu_builder *builder, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A row-major operand in the op's scratch memory, valid for all later dispatches of the op. */
const tn_operand *gpu_scratch(gpu_builder *builder, tn_type type, uint32_t rank,
                              const int64_t *shape);
/* A copy of an operand with memory, to be changed into another view of the same binding. */
tn_operand *gpu_alias(gpu_builder *builder, const tn_operand *operand);
/* Turns an axis of one of the op's operands, and of those its expression uses, into two, the first
 * of size `outer`. The rank must be below TN_MAX_RANK. */
void gpu_split_axis(gpu_builder *builder, const tn_operand *operand, uint32_t axis, int64_t outer);

/* Likewise keeps only the positions start, start + step, ... of an axis. */
void gpu_slice_axis(gpu_builder *builder, const tn_operand *operand, uint32_t axis, int64_t start,
                    int64_t count, int64_t step);
/* Gives the op's operands their own shapes back, for dispatches that write other elements than
 * those so far did, and read none of their scratch. */
void gpu_next_part(gpu_builder *builder);

/* ---- Views ---------------------------------------------------------------------------------- */

/* One coordinate by which a kernel addresses an operand: the flat position over some of its axes,
 * the outermost first. With no axes it is always 0. */
typedef struct gpu_coordinate {
    uint32_t count;
    uint8_t axes[TN_MAX_RANK];
} gpu_coordinate;

/* The coordinates that an operand's functions take, at least one. An axis in none is at 0. */
typedef struct gpu_view {
    uint32_t count;
    uint32_t vector; /* the coordinate along which the 4-wide functions run */
    gpu_coordinate coordinates[TN_MAX_RANK];
    bool is_scalar; /* no 4-wide functions, whose text would change with the alignment */
    bool is_fixed;  /* the axes keep their sizes when the op's vary, so it divides by constants */
} gpu_view;

/* The axes in a bit mask, in row-major order. */
gpu_coordinate gpu_axes(uint32_t mask);
/* The same, ordered as `operand` (or the largest operand of its expression) lies in memory. */
gpu_coordinate gpu_axes_by_stride(const tn_op *op, const tn_operand *operand, uint32_t mask);
/* A coordinate for each axis. */
gpu_view gpu_view_of_axes(uint32_t rank, uint32_t vector);
/* The same for a kernel that takes one element at a time. */
gpu_view gpu_scalar_view(uint32_t rank);
/* The number of positions of a coordinate. */
int64_t gpu_extent(const tn_operand *operand, gpu_coordinate coordinate);
/* The operand itself if it has memory, else the one that takes most memory among those that its
 * expression loads and stores: the one whose strides should decide how threads are laid out. */
const tn_operand *gpu_dominant(const tn_op *op, const tn_operand *operand);
/* The distance in elements between neighbours along a coordinate; 0 if it has one position. */
int64_t gpu_step(const tn_operand *operand, gpu_coordinate coordinate);
/* Its magnitude, or INT64_MAX for 0, as a broadcast says nothing about the layout. */
int64_t gpu_spacing(const tn_operand *operand, gpu_coordinate coordinate);
/* The bytes that an operand with memory holds, counting broadcast elements once. */
int64_t gpu_footprint(const tn_operand *operand);
/* Whether its 4-wide functions are single vector accesses. */
bool gpu_has_vectors(const tn_operand *operand, const gpu_view *view);
/* Whether it is made of aligned runs of eight elements along the vector coordinate. */
bool gpu_has_octets(const tn_operand *operand, const gpu_view *view);

/* ---- Operands -------------------------------------------------------------------------------
 *
 * For the name x these define the macros below, with one uint for each coordinate of the view in
 * place of the dots. Values have the operand's widened type; a bool is an int of 0 or 1. Nothing is
 * bounds-checked. The 4-wide forms need their coordinate to be a multiple of 4 and all four
 * elements to exist. They work on any layout, and use vector accesses wherever it allows. */

/* load_x(...) and load4_x(...). An output without an epilogue can be read too. */
void gpu_reader(gpu_builder *builder, const char *name, const tn_operand *operand,
                const gpu_view *view);

/* For an input whose prologue may have TN_CODE_ROW_MEAN, and gives the number of those. Without
 * any it is gpu_reader. Otherwise four elements are read in steps:
 *     fetched_x loaded = fetch4_x(...);  evaluate4_x(..., loaded, pass, means);
 * Pass i gives the terms of mean i, and needs the earlier means as the lanes of a float4. The pass
 * after those gives the elements. */
uint32_t gpu_row_reader(gpu_builder *builder, const char *name, const tn_operand *operand,
                        const gpu_view *view);

/* load8_x(...), the bits of eight 16-bit elements as a uint4, for an operand with octets. */
void gpu_octet_reader(gpu_builder *builder, const char *name, const tn_operand *operand,
                      const gpu_view *view);

/* store_x(..., value) and store4_x(..., value), which run the epilogue. To get the epilogue's loads
 * in flight early, store4_x also comes in two steps:
 *     fetched_x loaded = fetch4_x(...);  finish4_x(..., loaded, value); */
void gpu_writer(gpu_builder *builder, const char *name, const tn_operand *operand,
                const gpu_view *view);

/* add_x(..., value), which adds atomically to an operand with memory, of any type but bool. */
void gpu_adder(gpu_builder *builder, const char *name, const tn_operand *operand,
               const gpu_view *view);

/* Defines x_buffer, the binding of an operand with memory, for the prelude's READ and WRITE. */
void gpu_buffer(gpu_builder *builder, const char *name, const tn_operand *operand, bool written);
