/* Checks any graph against a baseline: the same graph, run on another device. */
#include "checks.h"

#include <math.h>
#include <string.h>

static tn_status compare_output(trial *run, const trial *baseline, size_t index)
{
    array actual = {0}, expected = {0};
    tn_status status = read_output(run, index, &actual);
    if (status == TN_OK)
        status = read_output(baseline, index, &expected);
    if (status == TN_OK)
        keep_worst(&run->error, compare_arrays(actual, expected, (array){0}, (array){0}));
    free(expected.data);
    free(actual.data);
    return status;
}

/* Adam's first step is the rate times the gradient's sign, which rounding decides where the
 * gradient is tiny. So each weight counts by its first moment, if it has one. */
static tn_status compare_change(trial *run, const trial *baseline, const char *name, array before)
{
    array actual = {0}, expected = {0}, moment = {0};
    char *moment_name = format_text("optimizer.%s.exp_avg", name);
    tn_status status = read_parameter(baseline, moment_name, &moment);
    if (status == TN_OK || status == TN_NOT_FOUND)
        status = read_parameter(run, name, &actual);
    if (status == TN_OK)
        status = read_parameter(baseline, name, &expected);
    if (status == TN_OK)
        keep_worst(run->workload->traits & WORKLOAD_TRAINS ? &run->update_error : &run->error,
                   compare_arrays(actual, expected, before, moment));
    free(expected.data);
    free(actual.data);
    free(moment.data);
    free(moment_name);
    return status;
}

static const char *parameter_name(const trial *run, size_t index)
{
    tn_parameter_info info = {.size = sizeof info};
    return tn_parameters_at(run->set, index, &info) == TN_OK ? info.name : "";
}

/* Runs one step of each trial and compares the results. Both start from the same weights, as a
 * weight depends only on the seed and its name. */
static tn_status step_both(trial *run, trial *baseline, array *before, size_t count)
{
    for (size_t i = 0; i < count; i++)
        TN_TRY(read_parameter(baseline, parameter_name(baseline, i), &before[i]));
    TN_TRY(trial_start(run));
    TN_TRY(trial_start(baseline));
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_output(run->plan, i, &port) == TN_OK; i++)
        TN_TRY(compare_output(run, baseline, i));
    for (size_t i = 0; i < count; i++) {
        const char *name = parameter_name(baseline, i);
        /* An unbiased variance depends on the number of samples, repeated or not. */
        if (run->shape.batch == baseline->shape.batch || !strstr(name, ".running_var"))
            TN_TRY(compare_change(run, baseline, name, before[i]));
    }
    return TN_OK;
}

/* Fills the batch with `distinct` samples, each equally often and in a random order. A mean loss,
 * its gradient and batch statistics are then those of the distinct samples alone. */
static tn_status load_repeated(trial *run, int64_t distinct)
{
    int64_t *samples = allocated(calloc(run->shape.batch, sizeof *samples));
    unsigned short state[3] = {1, 2, 3};
    for (int64_t i = 0; i < run->shape.batch; i++) {
        int64_t other = nrand48(state) % (i + 1);
        samples[i] = samples[other];
        samples[other] = i % distinct;
    }
    tn_status status = trial_load(run, samples);
    free(samples);
    return status;
}

static tn_status compare_with_baseline(trial *run, trial *baseline)
{
    bool repeats = baseline->shape.batch != run->shape.batch;
    TN_TRY(repeats ? load_repeated(run, baseline->shape.batch) : trial_load(run, NULL));
    TN_TRY(trial_prepare(baseline));
    TN_TRY(trial_load(baseline, NULL));
    size_t count = tn_parameters_count(baseline->set);
    array *before = allocated(calloc(count + 1, sizeof *before));
    tn_status status = step_both(run, baseline, before, count);
    for (size_t i = 0; i < count; i++)
        free(before[i].data);
    free(before);
    return status == TN_OK && repeats ? trial_load(run, NULL) : status;
}

/* A large model that is narrower than at its small size gets more samples for the same work. A
 * batch norm over very few values would magnify rounding. */
static int64_t distinct_samples(const trial *run)
{
    double narrower = (double)run->workload->small.width / (double)run->shape.width;
    double factor = run->workload->checked_layers ? fmax(1, narrower * narrower) : 1;
    int64_t count = (int64_t)((double)run->workload->reference_samples * factor);
    while (run->shape.batch % count != 0)
        count--;
    return count;
}

static tn_status check_whole(trial *run)
{
    trial baseline = {run->call, run->workload, run->name, run->shape,
                      .precision = TN_PRECISION_FULL};
    TN_TRY(open_baseline(run, &baseline.context));
    bool on_cpu = strcmp(run->checked_against, "reference") == 0;
    if (run->workload->reference_samples && (on_cpu || run->workload->checked_layers))
        baseline.shape.batch = distinct_samples(run);
    return close_baseline(&baseline, compare_with_baseline(run, &baseline));
}

static tn_status check_fewer_layers(trial *run)
{
    trial shorter = {run->call,  run->workload, run->name,
                     run->shape, run->context,  .precision = run->precision};
    shorter.shape.layers = run->workload->checked_layers;
    tn_status status = trial_prepare(&shorter);
    if (status == TN_OK)
        status = check_whole(&shorter);
    run->checked_against = shorter.checked_against;
    run->error = shorter.error;
    run->update_error = shorter.update_error;
    trial_free(&shorter);
    return status;
}

tn_status check_on_other_device(trial *run)
{
    if (!run->workload->checked_layers || run->shape.layers <= run->workload->checked_layers)
        return check_whole(run);
    TN_TRY(check_fewer_layers(run));
    /* The shorter model is no part of this one's memory. */
    tn_device_take_peak_memory(tn_context_device(run->context, 0));
    TN_TRY(trial_load(run, NULL));
    return trial_start(run);
}
