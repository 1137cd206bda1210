/* The training loop. Steps are only enqueued: it waits for the device to redraw the progress bar,
 * to end an epoch and to save.
 */
#include "train.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

/* Epochs that are shorter than this are not each saved. */
static const double least_seconds_between_saves = 2;

/* These signals stop a run cleanly. A repeated SIGINT or SIGTERM ends the process at once. */
static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXCPU};
static bool is_ignored[COUNT_OF(stop_signals)];

static atomic_int caught_signal;
static atomic_long caught_time;

typedef struct loop {
    training *run;
    int64_t planned_steps;
    tn_plan *latest;         /* the plan that ran last, or NULL */
    double accumulated_loss; /* the mean over the batches of the latest step */
    progress_bar bar;
    double saved_time;
    bool tested; /* whether the test has run since the latest step */
} loop;

/* Some programs send one request to stop twice, so only a later one ends the process at once. */
static void note_signal(int number)
{
    if (!caught_signal) {
        caught_time = time(NULL);
        caught_signal = number;
    } else if ((number == SIGINT || number == SIGTERM) && time(NULL) > caught_time + 1) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

static bool saves_anything(const settings *flags)
{
    return flags->save || flags->save_weights || flags->export;
}

/* nohup asks for a run that outlasts its terminal. SIGINT is always caught: a shell ignores it for
 * every job in the background. */
void note_ignored_signals(void)
{
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction inherited;
        sigaction(stop_signals[i], NULL, &inherited);
        is_ignored[i] = inherited.sa_handler == SIG_IGN && stop_signals[i] != SIGINT &&
                        stop_signals[i] != SIGTERM;
    }
}

static void catch_signals(void)
{
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction action = {.sa_handler = is_ignored[i] ? SIG_IGN : note_signal,
                                   .sa_flags = SA_RESTART};
        sigaction(stop_signals[i], &action, NULL);
    }
}

/* All ranks stop at the same step, whichever got the signal. */
static bool is_interrupted(training *run)
{
    if (run->team->sum(caught_signal) != 0)
        run->stop_signal = caught_signal ? caught_signal : SIGTERM;
    return run->stop_signal;
}

static bool epochs_are_done(const training *run)
{
    return run->flags.epochs != UNSET &&
           tn_loader_tell(run->loader).epoch >= (uint64_t)run->flags.epochs;
}

static int64_t plan_steps(const training *run)
{
    const settings *flags = &run->flags;
    if (flags->epochs == UNSET)
        return flags->steps;
    if (epochs_are_done(run))
        return 0;
    tn_cursor at = tn_loader_tell(run->loader);
    double batch = (double)flags->batch;
    double left = (double)(flags->epochs - at.epoch) * ceil((double)run->samples / batch) -
                  (double)at.sample / batch;
    left = ceil(floor(left) / (double)flags->accumulate);
    return (int64_t)fmin(left, flags->steps == UNSET ? 0x1p62 : (double)flags->steps);
}

static tn_status set_rate(const training *run)
{
    double epoch = (double)tn_loader_tell(run->loader).epoch;
    return tn_parameters_set_rate(run->set, NULL,
                                  run->flags.rate * pow(run->task->epoch_factor, epoch));
}

/* Every save comes after this, so a run that diverges leaves its last good checkpoint. */
static tn_status read_loss(loop *state)
{
    float loss;
    if (!state->latest)
        return TN_OK;
    TN_TRY(tn_plan_get(state->latest, "loss", &loss, sizeof loss));
    state->run->loss = state->run->flags.accumulate > 1 ? state->accumulated_loss : loss;
    if (!isfinite(state->run->loss))
        return tn_fail(TN_BAD_ARGUMENT,
                       "training diverged: the loss is %s by step %" PRId64 "; try a lower --rate",
                       isnan(state->run->loss) ? "NaN" : "infinite", state->run->steps);
    return TN_OK;
}

static tn_status show_progress(loop *state, uint64_t epoch)
{
    if (!progress_is_due(&state->bar))
        return TN_OK;
    TN_TRY(read_loss(state));
    char label[40], detail[40];
    snprintf(label, sizeof label, "epoch %" PRIu64, epoch + 1);
    snprintf(detail, sizeof detail, "loss %.4f", state->run->loss);
    progress_draw(&state->bar, label, (double)state->run->steps / (double)state->planned_steps,
                  detail);
    return TN_OK;
}

static tn_status run_test(loop *state)
{
    if (state->tested || !state->run->task->kind->test)
        return TN_OK;
    state->tested = true;
    return state->run->task->kind->test(state->run);
}

static tn_status end_epoch(loop *state, uint64_t epoch)
{
    training *run = state->run;
    progress_erase(&state->bar);
    TN_TRY(read_loss(state));
    TN_TRY(run_test(state));
    if (run->team->rank == 0) {
        char tested[40] = "";
        if (!isnan(run->accuracy))
            snprintf(tested, sizeof tested, ", test accuracy %.4f", run->accuracy);
        if (!isnan(run->test_loss))
            snprintf(tested, sizeof tested, ", test loss %.4f", run->test_loss);
        fprintf(stderr, "epoch %" PRIu64 ": loss %.6f%s, %.1f s\n", epoch + 1, run->loss, tested,
                seconds_now() - state->bar.started);
    }
    return set_rate(run);
}

static tn_status save_if_due(loop *state, bool epoch_ended)
{
    training *run = state->run;
    int64_t every = run->flags.save_every;
    bool due = (every && (run->earlier_steps + run->steps) % every == 0) ||
               (epoch_ended && seconds_now() - state->saved_time >= least_seconds_between_saves);
    if (!due || run->steps == state->planned_steps) /* the end is saved anyway */
        return TN_OK;
    TN_TRY(read_loss(state));
    TN_TRY(save_checkpoint(run));
    state->saved_time = seconds_now();
    return TN_OK;
}

static tn_status add_loss(loop *state)
{
    float loss;
    TN_TRY(tn_plan_get(state->latest, "loss", &loss, sizeof loss));
    state->accumulated_loss += loss / (double)state->run->flags.accumulate;
    return TN_OK;
}

/* Runs a step's batches but the last, which makes the update. A step is never cut short, so one at
 * the end of an epoch may take batches of the next. */
static tn_status accumulate(loop *state)
{
    state->accumulated_loss = 0;
    for (int64_t i = 1; i < state->run->flags.accumulate; i++) {
        TN_TRY(tn_loader_next(state->run->loader, &state->latest));
        TN_TRY(tn_plan_run(state->latest));
        TN_TRY(add_loss(state));
    }
    return TN_OK;
}

static tn_status take_step(loop *state)
{
    training *run = state->run;
    uint64_t epoch = tn_loader_tell(run->loader).epoch;
    TN_TRY(accumulate(state));
    TN_TRY(tn_loader_next(run->loader, &state->latest));
    /* The first step also pays for warming up, so the second is the one to time. */
    if (run->team->rank == 0 && run->steps == (state->planned_steps > 1)) {
        progress_erase(&state->bar);
        TN_TRY(run_explained(run->call, state->latest, "training step"));
    } else {
        TN_TRY(tn_plan_run(state->latest));
    }
    if (run->flags.accumulate > 1) {
        TN_TRY(add_loss(state));
        state->accumulated_loss = run->team->sum(state->accumulated_loss);
    }
    run->steps++;
    state->tested = false;
    bool epoch_ended = tn_loader_tell(run->loader).epoch != epoch;
    TN_TRY(epoch_ended ? end_epoch(state, epoch) : show_progress(state, epoch));
    return save_if_due(state, epoch_ended);
}

static tn_status take_steps(loop *state)
{
    training *run = state->run;
    TN_TRY(set_rate(run));
    while (run->steps < state->planned_steps && !is_interrupted(run))
        TN_TRY(take_step(state));
    TN_TRY(read_loss(state));
    progress_erase(&state->bar);
    bool finishes = run->task->kind->finish && !run->stop_signal;
    if (epochs_are_done(run) || finishes)
        TN_TRY(run_test(state));
    else
        run->accuracy = run->test_loss = NAN; /* they were those of older weights */
    return TN_OK;
}

tn_status train(training *run)
{
    loop state = {.run = run,
                  .planned_steps = plan_steps(run),
                  .bar = progress_start(run->team->rank == 0),
                  .saved_time = seconds_now()};
    if (run->team->rank == 0 && run->earlier_steps && run->flags.epochs && epochs_are_done(run))
        say("%s has already finished epoch %" PRIu64 ": give a higher --epochs to go on",
            run->flags.resume, tn_loader_tell(run->loader).epoch);
    if (saves_anything(&run->flags))
        catch_signals();
    tn_status status = take_steps(&state);
    progress_erase(&state.bar);
    run->seconds = seconds_now() - state.bar.started;
    return status;
}
