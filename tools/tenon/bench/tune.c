/* `tenon tune`: tries the GPU kit's choices one at a time, and keeps those that are right and
 * faster. Each try opens the device anew with the choices as its options. */
#include "../../../backends/gpu/choices.h"
#include "selection.h"

#include <math.h>
#include <string.h>

/* A choice must save this share of the time in two measurements, or it may be noise. */
#define LEAST_GAIN 0.02

static const gpu_choice choices[] = {GPU_CHOICE_ROWS};
static const char *const usual_workloads[] = {"gemm", "convnet",   "mlp",
                                              "xent", "attention", "decode-q4"};

/* One workload under one set of choices. */
typedef struct sample {
    char *kernels; /* their names, which tell whether a choice changed anything */
    double seconds;
} sample;

typedef struct variant {
    gpu_choices chosen;
    sample *samples; /* one for each workload */
} variant;

typedef struct tuner {
    invocation *call;
    selection work;
    double seconds;
    char *device;          /* the first of the list, with the user's options */
    const char *fallbacks; /* the rest of the list, from its comma on */
    json_t *rejected;
} tuner;

/* ---- Devices -------------------------------------------------------------------------------- */

static char *choices_as_options(gpu_choices chosen)
{
    char *text = format_text("%s", "");
    for (size_t i = 0; i < GPU_CHOICE_COUNT; i++)
        if (chosen.of[i])
            text = append_text(text, ":%s=%s", choices[i].key, choices[i].values[chosen.of[i] - 1]);
    return text;
}

static tn_status open_with(const tuner *state, gpu_choices chosen, const char *tuning,
                           tn_context **context)
{
    char *options = choices_as_options(chosen);
    char *list = format_text("%s%s:tuning=%s%s", state->device, options, tuning, state->fallbacks);
    tn_status status = open_devices(state->call, list, context);
    free(list);
    free(options);
    return status;
}

static tn_status use_tuning(const tuner *state, gpu_choices chosen, const char *tuning)
{
    tn_context *context;
    TN_TRY(open_with(state, chosen, tuning, &context));
    tn_close(context);
    return TN_OK;
}

static bool has_option(const char *device, const char *key)
{
    char *pattern = format_text(":%s=", key);
    bool found = strcasestr(device, pattern);
    free(pattern);
    return found;
}

/* `auto` takes no options, so it gives way to the device that it stands for. */
static tn_status find_device(tuner *state)
{
    const char *list = given_devices(state->call);
    tn_context *context;
    TN_TRY(open_devices(state->call, list, &context));
    int length = (int)strcspn(list, ",");
    while (length > 0 && strchr(" \t\r\n:", list[length - 1]))
        length--;
    const char *id = tn_device_id(tn_context_device(context, 0));
    state->device = memchr(list, '=', (size_t)length) ? format_text("%.*s", length, list)
                                                      : format_text("%s", id);
    state->fallbacks = list + strcspn(list, ",");
    tn_close(context);
    if (has_option(state->device, "tuning"))
        wrong_usage("tune sets the option tuning itself; --reset forgets what was kept");
    if (use_tuning(state, (gpu_choices){0}, "on") != TN_OK)
        return tn_fail(TN_UNSUPPORTED,
                       "%s has no kernel variants to tune: it is not made with the "
                       "GPU kit",
                       state->device);
    return TN_OK;
}

/* ---- Measuring ------------------------------------------------------------------------------ */

static char *kernel_names(const trial *run)
{
    char *names = format_text("%s", "");
    tn_plan *plan = run->plan;
    if (run->decoder && tn_decoder_plan(run->decoder, &plan) != TN_OK)
        return names;
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; plan && tn_plan_step(plan, i, &step) == TN_OK; i++)
        names = append_text(names, "%s %s\n", step.device, step.kernel);
    return names;
}

/* Kernels that are those of `known` take its time. With `checks`, any others must be right. */
static tn_status measure_one(const tuner *state, trial *run, const sample *known, bool checks,
                             sample *taken)
{
    TN_TRY(trial_prepare(run));
    if (run->decoder)
        TN_TRY(start_generation(run));
    free(taken->kernels);
    taken->kernels = kernel_names(run);
    if (known && strcmp(known->kernels, taken->kernels) == 0) {
        taken->seconds = known->seconds;
        return TN_OK;
    }
    if (checks) {
        TN_TRY(run->workload->check(run));
        TN_TRY(check_error_bounds(run, run->precision));
    } else {
        TN_TRY(trial_load(run, NULL));
    }
    timing time;
    TN_TRY(trial_time(run, state->seconds, &time));
    taken->seconds = time.median;
    return TN_OK;
}

static tn_status measure(const tuner *state, const variant *known, bool checks, variant *tried)
{
    tn_context *context;
    TN_TRY(open_with(state, tried->chosen, "on", &context));
    tn_device_kind kind = tn_device_get_info(tn_context_device(context, 0))->kind;
    char *failure = NULL;
    for (size_t i = 0; i < state->work.count && !failure; i++) {
        const selected *item = &state->work.items[i];
        trial run = {state->call, item->workload,
                     item->name,  selected_shape(&state->work, item->workload, kind),
                     context,     .precision = state->call->precision};
        if (measure_one(state, &run, known ? &known->samples[i] : NULL, checks,
                        &tried->samples[i]) != TN_OK)
            failure = format_text("%s: %s", item->name, tn_last_error());
        trial_free(&run);
    }
    tn_close(context);
    tn_status status = failure ? tn_fail(TN_LAUNCH_FAILED, "%s", failure) : TN_OK;
    free(failure);
    return status;
}

/* The geometric mean over the workloads whose kernels differ, or NaN if none do. */
static double time_ratio(const tuner *state, const variant *tried, const variant *best)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < state->work.count; i++)
        if (strcmp(tried->samples[i].kernels, best->samples[i].kernels) != 0) {
            sum += log(tried->samples[i].seconds / best->samples[i].seconds);
            count++;
        }
    return count > 0 ? exp(sum / count) : NAN;
}

static variant new_variant(const tuner *state)
{
    return (variant){.samples = allocated(calloc(state->work.count, sizeof(sample)))};
}

static void free_variant(const tuner *state, variant old)
{
    for (size_t i = 0; i < state->work.count; i++)
        free(old.samples[i].kernels);
    free(old.samples);
}

/* ---- The search ----------------------------------------------------------------------------- */

/* Swaps the two if `tried` wins. Only an apparent winner is checked, and then both are timed again,
 * as the device's speed may have drifted since the best one's turn. */
static tn_status challenge(tuner *state, size_t choice, variant *best, variant *tried)
{
    tn_status status = measure(state, best, false, tried);
    double ratio = status == TN_OK ? time_ratio(state, tried, best) : NAN;
    if (ratio < 1 - LEAST_GAIN) {
        TN_TRY(measure(state, NULL, false, best));
        status = measure(state, best, true, tried);
        ratio = status == TN_OK ? time_ratio(state, tried, best) : NAN;
    }
    char *option = format_text("%s=%s", choices[choice].key,
                               choices[choice].values[tried->chosen.of[choice] - 1]);
    bool wins = ratio < 1 - LEAST_GAIN;
    if (status != TN_OK) {
        say("%s is rejected: %s", option, tn_last_error());
        json_array_append_new(state->rejected, json_pack("{s:s, s:o}", "option", option, "reason",
                                                         json_text(tn_last_error())));
    } else if (!isnan(ratio)) {
        say("%s takes %.2f of the time%s", option, ratio, wins ? ", and is kept" : "");
    }
    free(option);
    if (!wins)
        return TN_OK;
    variant loser = *best;
    *best = *tried;
    *tried = loser;
    return TN_OK;
}

static tn_status search(tuner *state, variant *best, variant *tried)
{
    for (size_t choice = 0; choice < GPU_CHOICE_COUNT; choice++) {
        if (has_option(state->device, choices[choice].key))
            continue;
        for (unsigned char value = 1; choices[choice].values[value - 1]; value++) {
            tried->chosen = best->chosen;
            tried->chosen.of[choice] = value;
            TN_TRY(challenge(state, choice, best, tried));
        }
        /* An interrupted search leaves what it has found so far. */
        if (best->chosen.of[choice])
            TN_TRY(use_tuning(state, best->chosen, "keep"));
    }
    return TN_OK;
}

/* ---- The command ---------------------------------------------------------------------------- */

static json_t *report_as_json(const tuner *state, const double *before, const variant *best)
{
    json_t *kept = json_object(), *results = json_array();
    for (size_t i = 0; i < GPU_CHOICE_COUNT; i++)
        if (best->chosen.of[i])
            json_object_set_new(kept, choices[i].key,
                                json_string(choices[i].values[best->chosen.of[i] - 1]));
    for (size_t i = 0; i < state->work.count; i++)
        json_array_append_new(results, json_pack("{s:o, s:o, s:o}", "workload",
                                                 json_text(state->work.items[i].name), "before_ms",
                                                 json_measure(before[i] * 1e3), "after_ms",
                                                 json_measure(best->samples[i].seconds * 1e3)));
    return json_pack("{s:o, s:o, s:O, s:o}", "device", json_text(state->device), "kept", kept,
                     "rejected", state->rejected, "results", results);
}

static void report(const tuner *state, const double *before, const variant *best)
{
    if (state->call->json) {
        print_json(state->call, report_as_json(state, before, best));
        return;
    }
    printf("%-15s %10s %10s\n", "workload", "before ms", "after ms");
    for (size_t i = 0; i < state->work.count; i++) {
        put_printable(stdout, state->work.items[i].name, 15);
        printf(" %10s %10s\n", milliseconds_format(before[i]).text,
               milliseconds_format(best->samples[i].seconds).text);
    }
    char *options = choices_as_options(best->chosen);
    if (*options)
        printf("Kept %s\n", options + 1);
    else
        puts("No other choice is faster.");
    free(options);
}

static tn_status tune(tuner *state)
{
    variant best = new_variant(state), tried = new_variant(state);
    double *before = allocated(calloc(state->work.count, sizeof *before));
    tn_status status = measure(state, NULL, true, &best);
    if (status == TN_OK) /* this finds out early whether anything can be kept */
        status = use_tuning(state, best.chosen, "keep");
    for (size_t i = 0; i < state->work.count; i++)
        before[i] = best.samples[i].seconds;
    if (status == TN_OK)
        status = search(state, &best, &tried);
    if (status == TN_OK)
        report(state, before, &best);
    free(before);
    free_variant(state, best);
    free_variant(state, tried);
    return status;
}

int command_tune(invocation *call)
{
    tuner state = {call, .seconds = 0.3, .rejected = allocated(json_array())};
    bool reset = false;
    const flag flags[] = {
        {"seconds", "S", read_real, &state.seconds, "Time each variant for about S (default: 0.3)"},
        {"reset", NULL, read_switch, &reset,
         "Forget what was kept for the device, and tune nothing"},
    };
    parse_selection(call, &state.work, flags, COUNT_OF(flags));
    if (reset && call->arguments.count)
        wrong_usage("--reset forgets all tuning of the device, so name no workload");
    if (call->arguments.count)
        select_workloads(call, call->arguments.items, call->arguments.count, &state.work);
    else
        select_workloads(call, usual_workloads, COUNT_OF(usual_workloads), &state.work);

    tn_status status = find_device(&state);
    if (status == TN_OK)
        status = reset ? use_tuning(&state, (gpu_choices){0}, "reset") : tune(&state);
    if (status == TN_OK && reset && call->json)
        print_json(call, json_pack("{s:o}", "device", json_text(state.device)));
    int code = exit_status(status);
    json_decref(state.rejected);
    free(state.device);
    free(state.work.items);
    return code;
}
