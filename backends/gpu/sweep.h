/* Divides a reduction among threads and groups. sweep.kernel describes the layout.
 *
 * A sweep is one pass over an operand that is seen as a matrix of kept by reduced positions. A team
 * is the threads of one group that reduce the same kept positions. A part is the range of reduced
 * positions that one group takes, where several groups share them. */
#pragma once

#include "builder.h"

typedef struct gpu_sweep {
    tn_type type;       /* of the operand swept */
    gpu_view view;      /* (kept, reduced), for operands of its shape */
    gpu_view kept_view; /* (kept, 0), for those with size 1 on the reduced axes */
    int64_t kept, reduced;
    bool along_rows, vectors, sizes_vary;
    bool finds_position; /* the teams also combine an int */
    /* Set by gpu_sweep_divide. */
    uint32_t group_size, team;
    int64_t steps, parts;
} gpu_sweep;

/* A sweep over `axes` of x that follows x's memory, unless it must run `along_rows`. */
gpu_sweep gpu_sweep_over(const tn_op *op, const tn_operand *x, uint32_t axes, bool along_rows);

/* Chooses teams, and with `may_split` parts, that keep the device busy. */
void gpu_sweep_divide(gpu_sweep *sweep, const gpu_target *target, bool may_split);
/* Takes teams of `team` threads, a power of two, or as near as the target allows; and one part. */
void gpu_sweep_set_team(gpu_sweep *sweep, const gpu_target *target, int64_t team);
/* Divides the reduced positions anew, into parts of at most `steps` steps. */
void gpu_sweep_set_steps(gpu_sweep *sweep, int64_t steps);
/* The reduced positions in one part. */
int64_t gpu_sweep_part_length(const gpu_sweep *sweep);

/* Scratch memory with a value for each kept position and part. Its view is gpu_partials_view. */
const tn_operand *gpu_sweep_partials(gpu_builder *builder, const gpu_sweep *sweep, tn_type type,
                                     int64_t parts);
gpu_view gpu_partials_view(void);
/* The sweep that merges such partials into results that `sweep` would address. */
gpu_sweep gpu_sweep_merging(const gpu_sweep *sweep, const gpu_target *target, const tn_op *op,
                            const tn_operand *partials);

/* Begins a dispatch whose threads go through their steps `passes` times, defines VALUE and includes
 * sweep.kernel. */
void gpu_sweep_begin(gpu_builder *builder, const gpu_target *target, const char *name,
                     const gpu_sweep *sweep, int64_t passes);

/* The dispatches that reduce x to y by `method`, for ops that end in a reduction. */
tn_status gpu_reduce_sweep(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                           gpu_sweep sweep, tn_method method, const tn_operand *x,
                           const tn_operand *y);
