/* What the parts of `tenon train` share: its settings, its tasks, and the run in progress. */
#pragma once

#include <tenon/io.h>
#include <tenon/ops.h>

#include "../cli.h"
#include "../job.h"

enum { UNSET = -1, MOST_WIDTH = 1 << 14, MOST_LAYERS = 1 << 10, MOST_TOKENS = 1 << 20 };

/* The flags. A number that was not given is UNSET until a checkpoint or a default fills it in. */
typedef struct settings {
    const char *data, *load, *resume, *save, *save_weights, *save_onnx, *export;
    int64_t epochs, steps; /* stay UNSET for no limit */
    int64_t batch, accumulate, save_every;
    int64_t width, layers, heads, tokens;
    int64_t autocast; /* a tn_type */
    double rate;
    uint64_t seed;
    bool no_shuffle, partial;
    text_list quantize;
} settings;

typedef struct training training;

typedef struct data_kind {
    /* Sets the run's `data`, `samples` and `window`. `close` is called also if it fails. */
    tn_status (*open)(training *run);
    void (*close)(training *run);
    /* Adds the inputs that `fill` fills, and gives the mean loss. */
    tn_node (*add_loss)(const training *run, tn_graph *graph, int64_t rows);
    tn_status (*fill)(void *data, const tn_batch *batch);
    tn_status (*test)(training *run); /* sets `accuracy` or `test_loss` if it can; may be NULL */
    /* Optional, and on rank 0 only: ends a run that was not interrupted, after its files are saved.
     * A kind that has it is tested wherever such a run stops. */
    tn_status (*finish)(training *run);
    /* The logits of a new input "x", for --save-onnx. */
    tn_node (*add_network)(const training *run, tn_graph *graph, int64_t rows);
} data_kind;

/* A network with its defaults. */
typedef struct task {
    const char *name;
    const data_kind *kind;
    tn_optimizer (*optimizer)(double rate);
    int64_t batch, width;
    double rate, epoch_factor; /* the factor on the rate after each epoch */
} task;

extern const task mlp_task, lenet_task, nnue_task, gpt_task;

struct training {
    invocation *call;
    const job *team;
    const task *task;
    settings flags;

    void *data;
    uint64_t samples, window;
    tn_context *context;
    tn_parameters *set;
    tn_loader *loader;
    uint64_t fallback_ops; /* of all plans */
    tn_precision precision;

    int64_t steps, earlier_steps;     /* of this run, and of those that it resumes */
    double loss, accuracy, test_loss; /* NaN while there is none */
    char *sample;                     /* of text that the network has written, or NULL */
    double seconds;
    int stop_signal; /* that ended the run early, or 0 */
};

/* ---- setup.c --------------------------------------------------------------------------------- */

tn_status start_training(training *run);
void free_training(training *run);
/* Fails unless this rank has the same count of `what` as rank 0. */
tn_status check_same_count(const training *run, const char *what, uint64_t count);
/* Likewise for a checksum of their content. */
tn_status check_same_content(const training *run, const char *what, uint64_t checksum);
tn_graph *start_graph(const training *run);
/* Compiles and frees the graph, and counts the plan's fallbacks. */
tn_status finish_graph(training *run, tn_graph *graph, tn_plan **plan);
/* Sums the plans' output "total" over all ranks and the test samples. The loader is made at the
 * first call, from `options` with the run's ranks. */
tn_status sum_over_test(training *run, tn_loader_options options, tn_loader **loader,
                        double *total);

/* ---- files.c --------------------------------------------------------------------------------- */

/* Checks that the outputs can be written, and takes unset flags from the file to be loaded. */
tn_status inspect_files(training *run);
/* Adds the tensor in which a checkpoint keeps the command's own state. */
tn_status add_record(tn_parameters *set);
tn_status load_files(training *run);
/* Adds another for --autocast and --accumulate, if they are used. It follows loading, since a run
 * may take them up on resuming. */
tn_status add_step_record(const training *run);
/* These two write on rank 0 only. */
tn_status save_checkpoint(training *run);
tn_status save_results(training *run);

/* ---- image_files.c --------------------------------------------------------------------------- */

/* `data` is a folder, or the start of the files' paths. The caller frees `path`, also on failure.
 */
tn_status find_image_file(const char *data, bool is_test, bool is_labels, char **path);

/* ---- text.c ---------------------------------------------------------------------------------- */

/* Takes the sizes of a GPT that are not given from its weights. */
tn_status take_gpt_sizes(settings *flags, tn_archive *file, const char *path);
void complete_gpt_sizes(settings *flags);

/* ---- sample.c -------------------------------------------------------------------------------- */

enum { BYTE_VALUES = 256 };

/* Sets the run's `sample` to text that goes on from one byte. The plan takes the input "text"
 * u8 [tokens], and gives "logits" [tokens, BYTE_VALUES]. */
tn_status write_sample(training *run, tn_plan *plan, uint8_t first);

/* ---- loop.c ---------------------------------------------------------------------------------- */

/* Call it before opening a device, since some drivers install signal handlers of their own. */
void note_ignored_signals(void);
tn_status train(training *run);

/* ---- export.c -------------------------------------------------------------------------------- */

/* Exits after wrong usage of --quantize. */
void check_quantize_flags(const text_list *quantize);
tn_status export_integers(const training *run);

/* ---- progress.c ------------------------------------------------------------------------------ */

/* A line on standard error that is drawn again and again, if that is a terminal. */
typedef struct progress_bar {
    bool enabled, drawn;
    double started, next_drawing; /* seconds_now() */
} progress_bar;

progress_bar progress_start(bool wanted);
bool progress_is_due(const progress_bar *bar);
void progress_draw(progress_bar *bar, const char *label, double done, const char *detail);
void progress_erase(progress_bar *bar);
