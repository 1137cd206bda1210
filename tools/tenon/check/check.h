/* `tenon check`: suites of cases, and the device that they are run on.
 *
 * Throughout, a case ends with TN_OK, with TN_UNSUPPORTED, or with any other status and the reason
 * for its failure in tn_last_error().
 */
#pragma once

#include "case.h"

/* ---- The device under test (target.c), reached through its plugin's own tables --------------- */

typedef struct target {
    tn_context *context;
    tn_device *device;
    const tn_plugin *plugin;
    void *handle;
    profile profile;
} target;

tn_status open_target(const char *name, target *t);

/* These work on host memory too. Reading waits, and reports a deferred error. */
tn_status target_alloc(const target *t, int64_t bytes, void **buffer);
void target_free(const target *t, void *buffer);
tn_status target_write(const target *t, void *buffer, const void *source, int64_t bytes);
tn_status target_read(const target *t, void *buffer, void *destination, int64_t bytes);
tn_status target_synchronize(const target *t);
/* Waits for the device after a failure, so that buffers can be freed. It leaves tn_last_error()
 * as it was. */
void target_settle(const target *t);

/* Records the launches, unless the device lacks the slot or refuses. */
tn_status target_record(const target *t, const tn_launch *const *launches, size_t count,
                        void **recording, bool *is_recorded);

/* Asks the device and prepares the kernel, which still needs target_finish_preparing. */
tn_status target_prepare(const target *t, const tn_op *op, tn_kernel *kernel);
tn_status target_finish_preparing(const target *t, tn_kernel *const *kernels, size_t count,
                                  bool *refused);
void target_release(const target *t, tn_kernel *kernel);

/* Names the plugin's call in the reason for its failure. Only an op may be unsupported. */
tn_status called(const char *name, tn_status status);
#define CASE_REQUIRE(condition, ...) FAIL_UNLESS(condition, TN_LAUNCH_FAILED, __VA_ARGS__)

/* ---- Running one case ----------------------------------------------------------------------- */

/* trial.c */
tn_status run_trial(const target *tested, const target *reference, const check_case *c,
                    const tn_kernel *kernel);

/* packing.c: replaces the bindings of inputs that have a layout. `image` is what the device holds.
 * The caller frees `buffers`, which has a place for each input and starts as NULLs. */
tn_status pack_inputs(const target *t, const check_case *c, const tn_kernel *kernel,
                      const uint8_t *image, void **buffers, tn_binding *inputs);

typedef tn_status table_test(const target *t, dice *d, int64_t number);
table_test test_device_table; /* device_table.c */
table_test test_buffer_table; /* buffer_table.c */

/* ---- Suites (suites.c) ---------------------------------------------------------------------- */

/* The cases of one op, or of one table. */
typedef struct suite {
    const char *name;
    int64_t usual_count;
    table_test *test;
    case_builder *build;
    tn_op_kind kind;
} suite;

/* Four that belong to no op, and one for each kind but custom. */
enum { SUITE_COUNT = 4 + OP_KIND_COUNT - 1 };

void list_suites(suite suites[SUITE_COUNT]);
/* NULL for custom, whose meaning only its application knows. */
case_builder *builder_of(tn_op_kind kind);

/* ---- Worker processes (worker.c), and watching over them (supervisor.c) ---------------------- */

typedef enum verdict {
    VERDICT_PENDING,
    VERDICT_PASSED,
    VERDICT_FAILED,
    VERDICT_UNSUPPORTED,
    VERDICT_NOT_RUN, /* its suite has crashed or hung too many workers */
} verdict;

enum { REASON_SIZE = 400 };

/* One case to run, in memory that the processes share. */
typedef struct task {
    const suite *suite;
    int64_t number;
    _Atomic verdict verdict;
    bool is_plain;         /* it was refused, and is tried again without the device's features */
    bool was_refused_late; /* by finish_preparing, in either form */
    char kernel[64];       /* the name of the kernel that ran */
    char reason[REASON_SIZE];
} task;

typedef enum stage { STAGE_OPENING, STAGE_CASE, STAGE_COMPILING, STAGE_CLOSING, STAGE_DONE } stage;

/* What a worker is doing, in memory that it shares with the supervisor. The worker takes every
 * `jobs`-th task from `first` on. */
typedef struct worker_status {
    int64_t first;
    int64_t unbatched_until; /* earlier tasks are compiled singly, as their batch failed */
    _Atomic stage stage;
    _Atomic int64_t task;      /* being run, or the last of those being compiled */
    _Atomic int64_t steps;     /* grows with each stage; the worker has hung if it stops growing */
    char device[64];           /* its id, once open */
    char problem[REASON_SIZE]; /* why it could not be opened */
} worker_status;

/* One run of `tenon check`: its options and its tasks. */
typedef struct check_run {
    const char *plugin_file, *device; /* either may be NULL */
    const char *size;                 /* "small", "large", or NULL to go by the device's kind */
    uint64_t seed;
    int64_t jobs;
    double timeout;
    bool logs_progress; /* also where standard error is no terminal */
    bool describes;     /* prints each case before it runs */
    task *tasks;
    int64_t task_count;
    char device_id[64];
    void (*on_failure)(const struct check_run *run, const task *failed);
} check_run;

/* The body of a worker process. It stops early, to be started again, if the device is lost. */
void work(const check_run *run, worker_status *self);

/* Returns zeroed memory that forked workers share. It is kept until the program ends. */
void *shared_memory(size_t bytes);

/* Gives every task a verdict, unless a worker cannot open or close the device. */
tn_status supervise(check_run *run);
