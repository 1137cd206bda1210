/* What pools and depthwise convolutions share: windows that slide over each channel by itself, with
 * vectors along the channels.
 *
 * A piece of work is a band of one image along the first spatial axis, for a block of channels.
 * Nothing is padded: a window at a border has a shorter list of taps. */
#pragma once

#include "sliding.h"
#include "stream.h"

/* The start of such an op's state. */
typedef struct banded_op {
    cpu_kernel kernel;
    const typed_routines *typed;
    tn_type type;
    sliding_axis axes[SLIDING_AXES];
    interval whole[SLIDING_AXES]; /* the windows that touch no padding */
    int64_t in_plane, out_plane;  /* positions for one step along the first axis */
    cpu_grid bands;               /* the first axis of y, or for a gradient of dx, by channels */
    int64_t pieces, pieces_in_task;
    cpu_stream x, y, dx; /* y is dy in a gradient */
    size_t x_buffer, y_buffer, dx_buffer, taps, tap_numbers;
} banded_op;

typedef struct band_task {
    const banded_op *op;
    const cpu_job *job;
    char *memory;
    cpu_cursor x, y, dx;
} band_task;

/* The op makes its streams itself, with the channels last. */
void plan_bands(banded_op *op, const tn_operand *x, const tn_operand *y, bool backprop);

typedef void band_fn(band_task *task, int64_t image, region band);
static inline int64_t band_task_count(const banded_op *op)
{
    return divide_up(op->pieces, op->pieces_in_task);
}
void run_band_task(const cpu_job *job, char *memory, int64_t number, band_fn *run);

/* Of x, along the first axis. */
interval planes_under(const sliding_axis *axis, interval windows);
region x_region(const banded_op *op, int64_t image, interval planes, region band);
region y_region(const banded_op *op, int64_t image, interval windows, region band);

/* Calls `routine` for each run of windows with the same taps. The run's x and dx start at
 * `first_plane`, and its y at the first of the windows. */
void slide(const band_task *task, window_fn *routine, window_run run, interval windows,
           int64_t first_plane);
/* Computes a band of y with `routine`. A run without a y of its own writes the op's stream. */
void slide_forward(band_task *task, window_fn *routine, window_run run, int64_t image, region band);
