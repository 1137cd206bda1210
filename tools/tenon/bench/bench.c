/* `tenon bench`: checks and times each workload on each device. */
#include "lengths.h"
#include "selection.h"

#include <math.h>
#include <string.h>

typedef struct settings {
    selection work;
    double seconds;
    bool all, csv, resident, compile_only;
    const char *svg;
    range_list lengths;
    const job *team;
} settings;

/* One list of devices, open for all workloads. */
typedef struct bench_target {
    char *list;
    tn_context *context;
    double open_seconds;
} bench_target;

typedef struct target_list {
    bench_target *items;
    size_t count;
} target_list;

/* ---- Where to run --------------------------------------------------------------------------- */

static void add_target(target_list *targets, const char *list)
{
    targets->items =
        allocated(reallocarray(targets->items, targets->count + 1, sizeof *targets->items));
    targets->items[targets->count++] = (bench_target){.list = format_text("%s", list)};
}

/* The CPU goes first, so that ratios are speed-ups over it. */
static void add_real_device(void *user, const char *id, const tn_device_info *info,
                            const char *problem)
{
    (void)problem;
    target_list *targets = user;
    if (!info || info->kind == TN_DEVICE_SOFTWARE)
        return;
    add_target(targets, id);
    bench_target added = targets->items[targets->count - 1];
    if (strncmp(id, "cpu:", 4) == 0) {
        memmove(targets->items + 1, targets->items, (targets->count - 1) * sizeof added);
        targets->items[0] = added;
    }
}

static tn_status open_targets(const invocation *call, const job *team, target_list *targets)
{
    const char *preferred = getenv("TENON_DEVICE");
    for (size_t i = 0; i < call->devices.count; i++)
        add_target(targets, call->devices.items[i]);
    if (targets->count == 0 && preferred && *preferred)
        add_target(targets, preferred);
    if (targets->count == 0 && team->ranks > 1)
        add_target(targets, "auto");
    if (targets->count == 0)
        TN_TRY(tn_list_devices(NULL, add_real_device, targets));
    if (targets->count == 0)
        return tn_fail(TN_NOT_FOUND, "no real device was found; `tenon devices` says why");
    for (size_t i = 0; i < targets->count; i++) {
        double start = seconds_now();
        TN_TRY(open_job_devices(call, team, targets->items[i].list, &targets->items[i].context));
        targets->items[i].open_seconds = seconds_now() - start;
    }
    return TN_OK;
}

/* ---- One result ----------------------------------------------------------------------------- */

static tn_status explain(trial *run, const result *entry)
{
    char *title = format_text("%s on %s", run->name, entry->device);
    tn_status status =
        run->decoder ? explain_generation(run, title) : run_explained(run->call, run->plan, title);
    free(title);
    return status;
}

static void describe_plan(const tn_plan *plan, result *entry)
{
    tn_plan_info info = {.size = sizeof info};
    if (!plan || tn_plan_get_info(plan, &info) != TN_OK)
        return;
    entry->precision = info.precision;
    entry->kernels = info.kernels;
    entry->fallback_ops = info.fallback_ops;
}

static tn_status check_and_time(trial *run, const settings *options, result *entry)
{
#ifdef TENON_HAS_ONNX
    if (options->lengths.count)
        return time_lengths(run, &options->lengths, entry);
#endif
    TN_TRY(trial_prepare(run));
    if (!run->workload->name) /* only a model knows which sizes it has */
        entry->shape = run->shape;
    describe_plan(run->plan, entry);
    if (options->compile_only) /* a decoder compiles in its first two steps */
        return run->decoder ? start_generation(run) : TN_OK;
    TN_TRY(run->workload->check(run));
    tn_plan *latest;
    if (run->decoder && tn_decoder_plan(run->decoder, &latest) == TN_OK)
        describe_plan(latest, entry);
    entry->checked_against = run->checked_against;
    entry->error = run->error;
    entry->update_error = run->workload->traits & WORKLOAD_TRAINS ? run->update_error : NAN;
    tn_status status = check_error_bounds(run, entry->precision);
    bool parallel = options->team->ranks > 1;
    if (parallel) {
        TN_TRY(status);
        TN_TRY(trial_join(run, options->team));
    }
    if (status == TN_OK)
        status = trial_time(run, options->seconds, &entry->time);
    /* The plan of a wrong result is worth seeing too. */
    const invocation *call = run->call;
    if (!run->tensor && (parallel || call->explain || call->trace || call->graphviz)) {
        entry->failure = status == TN_OK ? NULL : format_text("%s", tn_last_error());
        TN_TRY(explain(run, entry));
    }
    return status;
}

static result measure_result(invocation *call, const settings *options, const workload *chosen,
                             const char *name, const bench_target *target)
{
    tn_device *device = tn_context_device(target->context, 0);
    const tn_device_info *info = tn_device_get_info(device);
    extents shape = selected_shape(&options->work, chosen, info->kind);
    const job *team = options->team;
    team->share_bytes(&shape, sizeof shape);
    if (team->ranks > 1)
        require_parallel(chosen, name, shape.batch, team);
    trial run = {call, chosen, name, shape, target->context, .precision = call->precision};
    result entry = {name, tn_device_id(device), target->list, info, shape, .time = {NAN, NAN, NAN}};
    entry.ranks = team->ranks;
    entry.new_shape_time = entry.time;
    run.shape.batch = share_of_batch(team, shape.batch);
    entry.error = entry.update_error = entry.first_result_seconds = entry.resident_bytes = NAN;

    tn_device_take_peak_memory(device);
    if (check_and_time(&run, options, &entry) == TN_OK)
        entry.first_result_seconds = target->open_seconds + run.start_seconds;
    else if (!entry.failure)
        entry.failure = format_text("%s", tn_last_error());
    entry.flops = run.flops;
    entry.bytes = run.bytes;
    if (!entry.peak_bytes)
        entry.peak_bytes = tn_device_take_peak_memory(device);
    if (options->resident && !entry.failure &&
        trial_measure_resident(&run, &entry.resident_bytes) != TN_OK)
        entry.failure = format_text("%s", tn_last_error());
    trial_free(&run);
    return entry;
}

/* ---- The command ---------------------------------------------------------------------------- */

static int report(invocation *call, const settings *options, const result *results, size_t count,
                  size_t device_count)
{
    json_t *array = results_as_json(results, count);
    if (options->csv)
        print_csv(array);
    else if (call->json)
        print_json(call, json_pack("{s:O}", "results", array));
    json_decref(array);
    return options->svg ? exit_status(write_chart(options->svg, results, count, device_count))
                        : EXIT_SUCCESS;
}

static int run_all(invocation *call, const settings *options, const target_list *targets)
{
    size_t count = options->work.count * targets->count;
    result *results = allocated(calloc(count + 1, sizeof *results));
    int status = EXIT_SUCCESS;
    if (!call->output_is_data && !call->explain)
        print_table_heading();
    for (size_t i = 0; i < count; i++) {
        size_t row = i / targets->count, column = i % targets->count;
        const char *name = options->work.items[row].name;
        result *entry = &results[i];
        *entry = measure_result(call, options, options->work.items[row].workload, name,
                                &targets->items[column]);
        entry->ratio = result_speed(entry) / result_speed(entry - column);
        if (!call->output_is_data && !call->explain)
            print_table_row(entry);
        if (entry->failure) {
            say("%s on %s: %s", name, entry->device, entry->failure);
            status = EXIT_FAILURE;
            if (options->team->ranks > 1) /* the others would wait for this rank */
                options->team->finish(status);
        }
    }
    /* Explanations would break up the table, so it follows them. */
    if (!call->output_is_data && call->explain) {
        print_table_heading();
        for (size_t i = 0; i < count; i++)
            print_table_row(&results[i]);
    }
    status |= report(call, options, results, count, targets->count);
    for (size_t i = 0; i < count; i++)
        free(results[i].failure);
    free(results);
    return status;
}

static const char *read_range(const char *text, void *target)
{
    range_list *list = target;
    if (list->count == MOST_RANGES)
        return "at most eight ranges";
    const char *equals = strrchr(text, '=');
    char *copy = format_text("%s", equals ? equals + 1 : text), *rest = copy;
    int64_t numbers[3] = {0, 0, 1};
    bool is_read = true;
    for (size_t i = 0; is_read && rest; i++)
        is_read = i < COUNT_OF(numbers) && !read_count(strsep(&rest, ":"), &numbers[i]);
    free(copy);
    if (!is_read || numbers[1] < numbers[0])
        return "[NAME=]FIRST:LAST[:STEP], in rising order from 1 on, such as 1:512";
    int64_t count = (numbers[1] - numbers[0]) / numbers[2] + 1;
    list->items[list->count++] =
        (size_range){text, equals ? (int)(equals - text) : 0, numbers[0], numbers[2], count};
    return count <= 1000000 ? NULL : "at most a million lengths";
}

static settings read_settings(invocation *call)
{
    settings options = {.seconds = 0.3};
    const flag flags[] = {
        {"all", NULL, read_switch, &options.all, "Run every workload, also the large models"},
        {"lengths", "[NAME=]A:B[:STEP]", read_range, &options.lengths,
         "Run a model on every length from A to B, of its open sizes or of the one called NAME, "
         "such as batch; may be repeated"},
        {"seconds", "S", read_real, &options.seconds,
         "Time each result for about S (default: 0.3)"},
        {"resident", NULL, read_switch, &options.resident,
         "Also measure each result's resident memory on the host"},
        {"compile-only", NULL, read_switch, &options.compile_only,
         "Compile each workload, but neither check nor time it"},
        {"csv", NULL, read_switch, &options.csv, "Print the results as CSV"},
        {"svg", "FILE", read_report, &options.svg, "Also draw them as a chart"},
    };
    parse_selection(call, &options.work, flags, COUNT_OF(flags));
    if (options.csv && call->json)
        wrong_usage("--csv and --json both want standard output; choose one");
    if (options.lengths.count && options.resident)
        wrong_usage("--resident measures one shape, so it does not go with --lengths");
    if (options.compile_only && (options.lengths.count || options.resident))
        wrong_usage(
            "--compile-only measures nothing, so it goes with neither --lengths nor --resident");
    if (options.all && call->arguments.count)
        wrong_usage("--all runs every workload, so name none");
    call->output_is_data |= options.csv;
    return options;
}

/* Leaves every report to rank 0. */
static void keep_quiet(invocation *call, settings *options)
{
    call->output_is_data = true;
    call->json = call->explain = options->csv = false;
    call->trace = call->graphviz = options->svg = NULL;
}

static void choose_workloads(const invocation *call, settings *options)
{
    text_list names = {0};
    for (size_t i = 0; i < workload_count && !call->arguments.count; i++)
        if (options->all || !(workloads[i].traits & WORKLOAD_ON_REQUEST))
            read_text_list(workloads[i].name, &names);
    const text_list *chosen = call->arguments.count ? &call->arguments : &names;
    select_workloads(call, chosen->items, chosen->count, &options->work);
    free(names.items);
    for (size_t i = 0; i < options->work.count && options->lengths.count; i++)
        if (options->work.items[i].workload->name)
            wrong_usage("--lengths is for ONNX models, not for %s", options->work.items[i].name);
}

int command_bench(invocation *call)
{
    settings options = read_settings(call);
    choose_workloads(call, &options);
    options.team = join_job();
    if (options.team->ranks > 1 && !call->arguments.count)
        wrong_usage("under mpirun, name the workloads to time, such as convnet");
    if (options.team->rank != 0)
        keep_quiet(call, &options);
    target_list targets = {0};
    int status = job_exit_status(options.team, open_targets(call, options.team, &targets));
    if (status == EXIT_SUCCESS)
        status = run_all(call, &options, &targets);
    for (size_t i = 0; i < targets.count; i++) {
        tn_close(targets.items[i].context);
        free(targets.items[i].list);
    }
    free(targets.items);
    free(options.work.items);
    return options.team->finish(status);
}
