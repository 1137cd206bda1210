/* The parts of `tenon bench`: workloads, trials of them, their checks and the reports. A trial is
 * one workload on one list of devices. */
#pragma once

#include "../cli.h"
#include "../job.h"

#include <stdio.h>

typedef struct trial trial;

/* Which operands of a product are stored transposed. */
enum { TRANSPOSE_A = 1 << 0, TRANSPOSE_B = 1 << 1 };
extern const char *const transpose_names[4];

/* The sizes that flags can change. A size of 0 means that the workload does not use it. */
typedef struct extents {
    int64_t batch, width;
    unsigned transpose;
    int64_t layers, heads, tokens, vocabulary, key_heads, hidden;
    bool gradient;  /* attention also computes its gradient */
    bool recompute; /* gpt computes each block again for the gradient */
} extents;

enum {
    WORKLOAD_TRAINS = 1 << 0,  /* its inputs have a row for each sample, and its loss is a mean */
    WORKLOAD_PRODUCT = 1 << 1, /* takes --transpose; without --batch its sizes are equal */
    WORKLOAD_UNFUSED = 1 << 2, /* keeps a kernel for each op */
    WORKLOAD_F16 = 1 << 3,     /* stores its floats in 16 bits */
    WORKLOAD_ON_REQUEST = 1 << 4, /* takes long, so runs only when named or with --all */
    WORKLOAD_AUTOCAST = 1 << 5,   /* to bf16 */
    WORKLOAD_Q8 = 1 << 6,         /* the bits of its quantised weights */
    WORKLOAD_Q4 = 1 << 7,
};

typedef struct workload {
    const char *name; /* NULL for one that reads a model, from the file trial->name */
    /* Adds one step to trial->graph, or makes a tensor or a decoder in its place. It sets `flops`
     * or `bytes` if they are known. */
    tn_status (*build)(trial *run);
    /* Makes the first step with trial_start, and sets `error` and `checked_against`. */
    tn_status (*check)(trial *run);
    extents large, small;
    unsigned traits;
    int64_t reference_samples;     /* the largest batch that the reference plugin is given */
    tn_status (*step)(trial *run); /* NULL: tn_plan_run */
    int64_t checked_layers;        /* with this many, it already has every kind of kernel; or 0 */
} workload;

extern const workload workloads[];
extern const size_t workload_count;
extern const workload model_workload; /* only in a build with the ONNX importer */

enum { MAX_TRIAL_INPUTS = 64 };

/* A plan's input, with values that are uniform on [low, high). */
typedef struct trial_input {
    const char *name;
    double low, high;
    tn_port_info port;
    void *data; /* the host's copy */
} trial_input;

/* One workload on one list of devices. The caller sets the first group and zeroes the rest. */
struct trial {
    invocation *call;
    const workload *workload;
    const char *name; /* the workload's, or the path of a model */
    extents shape;
    tn_context *context;
    tn_precision precision;

    const job *team; /* the ranks that make each step with this one, or NULL */
    double share;    /* this rank's part of their batch */
    tn_parameters *set;
    tn_graph *graph;
    tn_plan *plan;
    trial_input inputs[MAX_TRIAL_INPUTS];
    size_t input_count;
    tn_tensor *tensor; /* of a transfer */
    tn_decoder *decoder;
    void *host_memory;  /* the host's side of either */
    int64_t steps_left; /* before the next wait, with the one under way */

    double flops, bytes;  /* of one step */
    double start_seconds; /* building, compiling and the first step */
    const char *checked_against;
    double error;        /* of the outputs: norm(difference) / norm(expected) */
    double update_error; /* the same, of what a training step changes */
};

/* ---- Trials (trial.c) ----------------------------------------------------------------------- */

/* Adds an input whose values are uniform on [low, high). An input that is added in any other way
 * gets floats in [-1, 1), or the integers 0 and 1. */
tn_node random_input(trial *run, const char *name, tn_type type, tn_shape shape, double low,
                     double high);

/* Fills `data` from element `first` on of a pseudo-random sequence in [low, high). The sequence
 * depends only on `stream`. */
void fill_random(void *data, tn_type type, size_t count, uint32_t stream, uint64_t first,
                 double low, double high);

tn_status trial_prepare(trial *run); /* builds and compiles */
/* Draws and sets every input. Row i is that of sample samples[i]; NULL gives each row its own. */
tn_status trial_load(trial *run, const int64_t *samples);
tn_status trial_start(trial *run); /* makes the first step and waits for it */
void trial_free(trial *run);
void trial_reset(trial *run); /* frees it, and leaves what the caller had set */

/* Repeats the step for about `seconds`, enqueued back to back in batches with one wait each. */
tn_status trial_time(trial *run, double seconds, timing *time_of_step);

/* Builds a trial again, and finds by how much its steps raise the resident memory (resident.c). */
tn_status trial_measure_resident(trial *run, double *bytes);

/* ---- Under mpirun (parallel.c) -------------------------------------------------------------- */

/* Exits with a usage error unless the ranks can share the workload at that batch size. */
void require_parallel(const workload *chosen, const char *name, int64_t batch, const job *team);
int64_t share_of_batch(const job *team, int64_t batch);
/* Builds a trial again as one rank's part of a data-parallel step, and starts it. */
tn_status trial_join(trial *run, const job *team);

/* ---- Checks (check*.c) ---------------------------------------------------------------------- */

/* Any graph: compares its outputs and what it assigns with those on `cpu`, or for `cpu` itself on
 * `reference`. */
tn_status check_on_other_device(trial *run);

/* These compute in f64 on the host, for workloads too large to run on a second device. */
tn_status check_gemm(trial *run);
tn_status check_swiglu(trial *run);
tn_status check_xent(trial *run);
tn_status check_adam(trial *run);
tn_status check_attention(trial *run);
tn_status check_transfer(trial *run);

/* Fails unless the errors that a check found are within the bounds of the trial's precision. */
tn_status check_error_bounds(const trial *run, tn_precision precision);

/* ---- Reports (report.c, chart.c) ------------------------------------------------------------ */

/* A figure that was not measured is NaN. */
typedef struct result {
    const char *workload;
    const char *device; /* the id of the list's first */
    const char *list;   /* as typed */
    const tn_device_info *info;
    extents shape;
    tn_precision precision;
    timing time;
    timing new_shape_time; /* with --lengths, where `time` is that of a known shape */
    uint64_t slow_calls;
    double flops, bytes;
    double ratio; /* its speed over the first device's */
    double first_result_seconds, error, update_error, resident_bytes;
    const char *checked_against;
    uint64_t peak_bytes, kernels, fallback_ops;
    int ranks;
    char *failure; /* NULL if it was checked and timed */
} result;

/* Returns the work done in a second, so devices that ran different sizes can be compared. */
double result_speed(const result *entry);
short_text shape_format(extents shape);
short_text milliseconds_format(double seconds); /* four digits, without an exponent */
/* Prints the labels for a software device and for fallback ops, which both distort a comparison. */
void put_marks(FILE *stream, const result *entry);

void print_table_heading(void);
void print_table_row(const result *entry);
json_t *results_as_json(const result *results, size_t count);
void print_csv(const json_t *results);
/* `results` holds, for each workload, one for each of the devices. */
tn_status write_chart(const char *path, const result *results, size_t count, size_t device_count);
