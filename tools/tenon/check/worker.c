/* A worker process: opens the device and runs its share of the tasks. Kernels are prepared in
 * batches, because some drivers take far longer over many programs than over one of many kernels.
 */
#include "check.h"

#include <inttypes.h>
#include <string.h>

enum { BATCH = 24 };

typedef struct entry {
    task *job;
    check_case c;
    tn_kernel kernel;
} entry;

typedef struct worker {
    const check_run *run;
    worker_status *shared;
    target tested, reference;
    bool is_lost;
    size_t count;
    entry batch[BATCH];
} worker;

/* A case is seeded by its suite's name, not its index, so adding a suite changes no other case. */
static dice dice_for(const check_run *run, const task *job)
{
    dice d = {run->seed};
    for (const char *letter = job->suite->name; *letter; letter++)
        d = dice_branch(d, (uint64_t)*letter);
    return dice_branch(d, job->number);
}

static void set_stage(worker *w, stage next, const task *job)
{
    if (job)
        w->shared->task = job - w->run->tasks;
    w->shared->stage = next;
    w->shared->steps++;
}

static void set_verdict(worker *w, task *job, tn_status status)
{
    w->is_lost |= status == TN_DEVICE_LOST;
    if (status != TN_OK)
        snprintf(job->reason, sizeof job->reason, "%s", tn_last_error());
    job->verdict = status == TN_OK            ? VERDICT_PASSED
                   : status == TN_UNSUPPORTED ? VERDICT_UNSUPPORTED
                                              : VERDICT_FAILED;
}

/* As the core does, it offers a refused op again in a plain form: the task stays pending. */
static void refuse(const entry *e)
{
    snprintf(e->job->reason, sizeof e->job->reason, "%s", tn_last_error());
    if (e->c.device.features)
        e->job->is_plain = true;
    else
        e->job->verdict = VERDICT_UNSUPPORTED;
}

static void add_to_batch(worker *w, task *job)
{
    entry *e = &w->batch[w->count];
    e->job = job;
    profile offered = w->tested.profile;
    if (job->is_plain)
        offered.features = 0;
    start_case(&e->c, job->suite->kind, &offered, dice_for(w->run, job), job->number);
    job->suite->build(&e->c);
    finish_case(&e->c);
    if (w->run->describes) {
        fprintf(stderr, "%s, case %" PRId64 "%s:\n", job->suite->name, job->number,
                job->is_plain ? ", without features" : "");
        describe_case(&e->c, stderr);
    }
    tn_status status = target_prepare(&w->tested, &e->c.op, &e->kernel);
    if (status == TN_OK) {
        w->count++;
        return;
    }
    if (status == TN_UNSUPPORTED)
        refuse(e);
    else
        set_verdict(w, job, status);
    target_release(&w->tested, &e->kernel);
}

static void run_entry(worker *w, entry *e)
{
    if (e->kernel.name)
        snprintf(e->job->kernel, sizeof e->job->kernel, "%s", e->kernel.name);
    set_verdict(w, e->job, run_trial(&w->tested, &w->reference, &e->c, &e->kernel));
}

static void run_batch(worker *w)
{
    tn_kernel *kernels[BATCH];
    bool refused[BATCH] = {false};
    if (w->count == 0)
        return;
    for (size_t i = 0; i < w->count; i++)
        kernels[i] = &w->batch[i].kernel;
    task *last = w->batch[w->count - 1].job;
    set_stage(w, w->count > 1 ? STAGE_COMPILING : STAGE_CASE, last);
    tn_status status = target_finish_preparing(&w->tested, kernels, w->count, refused);
    w->is_lost |= status == TN_DEVICE_LOST;
    if (status != TN_OK && w->count == 1)
        set_verdict(w, last, status);
    else if (status != TN_OK)
        w->shared->unbatched_until = last - w->run->tasks + 1;
    for (size_t i = 0; i < w->count; i++) {
        if (status != TN_OK || !refused[i])
            continue;
        w->batch[i].job->was_refused_late = true;
        refuse(&w->batch[i]);
    }

    for (entry *e = w->batch; e < w->batch + w->count; e++) {
        set_stage(w, STAGE_CASE, e->job);
        if (status == TN_OK && !w->is_lost && !refused[e - w->batch] &&
            e->job->verdict == VERDICT_PENDING)
            run_entry(w, e);
        target_release(&w->tested, &e->kernel);
    }
    w->count = 0;
}

/* Returns whether there was anything to do. A batch that fails to compile is left for next time. */
static bool run_pending_tasks(worker *w)
{
    const check_run *run = w->run;
    bool found = false;
    for (int64_t i = w->shared->first; i < run->task_count && !w->is_lost; i += run->jobs) {
        task *job = &run->tasks[i];
        if (job->verdict != VERDICT_PENDING)
            continue;
        found = true;
        set_stage(w, STAGE_CASE, job);
        if (job->suite->build) {
            add_to_batch(w, job);
        } else {
            dice d = dice_for(run, job);
            set_verdict(w, job, job->suite->test(&w->tested, &d, job->number));
        }
        if (!w->is_lost && (w->count == BATCH || i < w->shared->unbatched_until))
            run_batch(w);
    }
    if (!w->is_lost)
        run_batch(w);
    return found;
}

static tn_status open_targets(worker *w)
{
    const check_run *run = w->run;
    const tn_plugin *loaded = NULL;
    TN_TRY(open_target("reference", &w->reference)); /* before a plugin can take its name */
    if (run->plugin_file)
        TN_TRY(tn_plugin_load(run->plugin_file, &loaded));
    TN_TRY(open_target(run->device || !loaded ? run->device : loaded->name, &w->tested));
    CASE_REQUIRE(!loaded || w->tested.plugin == loaded, "%s is no device of %s, whose name is %s",
                 run->device, run->plugin_file, loaded->name);
    if (run->size)
        w->tested.profile.large = strcmp(run->size, "large") == 0;
    snprintf(w->shared->device, sizeof w->shared->device, "%s", tn_device_id(w->tested.device));
    return TN_OK;
}

void work(const check_run *run, worker_status *self)
{
    static worker w;
    w = (worker){.run = run, .shared = self};
    if (open_targets(&w) != TN_OK) {
        snprintf(self->problem, sizeof self->problem, "%s", tn_last_error());
        return;
    }
    while (!w.is_lost && run_pending_tasks(&w))
        continue;
    set_stage(&w, STAGE_CLOSING, NULL);
    for (size_t i = 0; i < w.count; i++)
        target_release(&w.tested, &w.batch[i].kernel);
    tn_close(w.tested.context);
    tn_close(w.reference.context);
    set_stage(&w, STAGE_DONE, NULL);
}
