/* What the commands of `tenon` share: the command line, output, devices and plans. */
#pragma once

#include "base/check.h"
#include "base/clock.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/onnx.h>
#include <tenon/tenon.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

/* ---- The command line (flags.c) ------------------------------------------------------------- */

typedef struct text_list {
    const char **items;
    size_t count;
} text_list;

typedef struct invocation invocation;

enum {
    COMMAND_RUNS_PLANS = 1 << 0,   /* has a use for --explain, --trace and --graphviz */
    COMMAND_MANY_DEVICES = 1 << 1, /* takes --device more than once */
};

typedef struct command {
    const char *name;
    int (*run)(invocation *call); /* calls parse_flags first; returns the exit status */
    unsigned traits;
    const char *arguments; /* for the usage line, or NULL */
    size_t least_arguments, most_arguments;
    const char *summary;
} command;

/* One use of the program. All of it stays valid until the command returns. */
struct invocation {
    const command *command;
    int argc; /* the words from the command's name on */
    char **argv;

    text_list arguments; /* what is not a flag */
    text_list devices;   /* each --device */
    bool strict, check_finite, explain, json, verbose;
    tn_precision precision;
    const char *trace, *graphviz;
    int32_t quantize_bits; /* by QUANTIZE_FLAG */

    bool output_is_data; /* standard output is for a program: explanations go to standard error */
    json_t *plans, *trace_events; /* gathered by run_explained, like the drawings */
    char *drawings;
    text_list home_paths; /* values whose ~ has been expanded */
};

/* Stores a flag's value in `target` and returns NULL, or returns what the flag takes instead. */
typedef const char *flag_reader(const char *text, void *target);

flag_reader read_switch;    /* bool, for a flag without a value */
flag_reader read_text;      /* const char *, not empty */
flag_reader read_report;    /* the same, for a file that a trace, drawing or chart replaces */
flag_reader read_text_list; /* text_list, one item for each use; the caller frees `items` */
flag_reader read_count;     /* int64_t, from 1 to 2^31 - 1 */
flag_reader read_whole;     /* int64_t, from 0 to 2^31 - 1 */
flag_reader read_seed;      /* uint64_t */
flag_reader read_real;      /* double, finite and not negative */

typedef struct flag {
    const char *name;  /* without the dashes */
    const char *value; /* its name in the help, such as "N"; NULL for a switch */
    flag_reader *read;
    void *target;
    const char *help;
} flag;

/* For the commands that call load_model. */
flag_reader read_weight_bits; /* int32_t */
#define QUANTIZE_FLAG(call)                                                                        \
    {                                                                                              \
        "quantize", "8|4", read_weight_bits, &(call)->quantize_bits,                               \
            "Turn a model's large float weights into that many bits while it is loaded"            \
    }

/* Reads the command's own flags, the common ones and the arguments. Exits after --help, --version
 * or wrong usage. */
void parse_flags(invocation *call, const flag *flags, size_t count);

/* Reads the common flags before the command's name, and fills in `command`, `argc` and `argv`. */
void parse_command(invocation *call, int argc, char **argv, const command *commands, size_t count);

/* A shell leaves the ~ of --data=~/images as it is. Values of flags have been through this. */
const char *expand_home(invocation *call, const char *text);

/* The position of `text` among `names`, in any letter case. Otherwise it is wrong usage, and the
 * message names `what`, such as "network", and lists the names. */
size_t choose(const char *what, const char *text, const char *const *names, size_t count);

/* Says what is wrong and exits with status 2. */
_Noreturn void wrong_usage(const char *format, ...) PRINTF_LIKE(1);

/* ---- Output (output.c) ---------------------------------------------------------------------- */

/* One line on standard error, after the program's name. */
void say(const char *format, ...) PRINTF_LIKE(1);

/* 0 for TN_OK; otherwise says tn_last_error() and gives 1. Call it before freeing anything. */
int exit_status(tn_status status);

/* Passes on what an allocating call returned, or exits with status 1 if that is NULL. */
void *allocated(void *memory) __attribute__((returns_nonnull));
char *format_text(const char *format, ...) PRINTF_LIKE(1); /* the caller frees it */

char *append_text(char *text, const char *format, ...) PRINTF_LIKE(2); /* in place of `text` */

/* Writes a user's text on one line, with nothing that could steer a terminal, and padded to
 * `width`. */
void put_printable(FILE *stream, const char *text, int width);
char *printable_text(const char *text); /* the same with its line feeds; the caller frees it */

/* Values for json_pack's "o" that always exist: text that is not UTF-8 loses its bytes above 127,
 * and NaN and infinity become null. */
json_t *json_text(const char *text);
json_t *json_measure(double value);

typedef struct timing {
    double median, least, most; /* seconds for one step */
} timing;

timing summarize(double *seconds, size_t count); /* which it sorts */

/* Prints the command's one JSON object, with "plans" added under --explain, and frees it. */
void print_json(invocation *call, json_t *result);

tn_status write_text_file(const char *path, const char *text);
/* Whether writing one path would replace the other. Either may be NULL. */
bool same_file(const char *a, const char *b);
bool has_extension(const char *path, const char *extension); /* such as ".npy", in any case */

/* Such as "1.5 GiB"; bytes_format(n).text lasts until the statement ends. */
typedef struct short_text {
    char text[32];
} short_text;
short_text bytes_format(uint64_t bytes);

/* ---- Devices (devices.c) and plans (plans.c) ------------------------------------------------ */

/* The first --device, else TENON_DEVICE, else an empty text. */
const char *given_devices(const invocation *call);

/* Opens `list` by --strict. NULL stands for --device, TENON_DEVICE or `auto`, in that order. */
tn_status open_devices(const invocation *call, const char *list, tn_context **context);

const char *device_kind_name(tn_device_kind kind);

/* Both by --precision and --check-finite. */
tn_plan_options plan_options(const invocation *call);
tn_status compile_plan(const invocation *call, const tn_graph *graph, tn_plan **plan);

/* Takes the place of one tn_plan_run, best not the first. Under --explain, --trace or --graphviz
 * it times that run and reports it under `title`; the plans of one invocation share each file. */
tn_status run_explained(invocation *call, tn_plan *plan, const char *title);
/* Under those flags, these run a session or a decoder once more and report its plans likewise. */
tn_status explain_session(invocation *call, tn_session *session, const char *title);
tn_status explain_decoder(invocation *call, tn_decoder *decoder, const char *title);
/* The precision, kernels and fallback ops of the plans of a session's latest run. */
tn_plan_info session_totals(tn_session *session);

/* ---- The commands --------------------------------------------------------------------------- */

int command_bench(invocation *call);
int command_cache(invocation *call);
int command_check(invocation *call);
int command_devices(invocation *call);
int command_generate(invocation *call);
int command_info(invocation *call);
int command_ops(invocation *call);
int command_run(invocation *call);
int command_train(invocation *call);
int command_tune(invocation *call);

/* Only for a build with the ONNX importer. */
static inline tn_status load_model(const invocation *call, tn_parameters *set, const char *path,
                                   tn_onnx **model)
{
    const tn_onnx_load_options options = {sizeof options, .flags = TN_ONNX_KEEP_UNSIGNED,
                                          .quantize_bits = call->quantize_bits};
    return tn_onnx_load_with(set, path, &options, model);
}
