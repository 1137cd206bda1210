/* `tenon check`: its flags and its report. */
#include "check.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { MOST_JOBS = 256, MOST_CASES = 100000, MOST_SHOWN = 5 };

typedef struct selection {
    text_list ops;
    int64_t cases;  /* for each suite; 0 for its usual count */
    int64_t single; /* the one case to run, or -1 */
} selection;

typedef struct tally {
    int64_t of[VERDICT_NOT_RUN + 1];
    int64_t plain, refused_late;
} tally;

static suite suites[SUITE_COUNT];
static FILE *failure_stream;

static void choose_suites(const text_list *lists, bool *chosen)
{
    const char *names[SUITE_COUNT];
    for (size_t i = 0; i < SUITE_COUNT; i++) {
        names[i] = suites[i].name;
        chosen[i] = lists->count == 0;
    }
    for (size_t i = 0; i < lists->count; i++) {
        char *copy = format_text("%s", lists->items[i]), *rest;
        for (char *name = strtok_r(copy, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest))
            chosen[choose("op", name, names, SUITE_COUNT)] = true;
        free(copy);
    }
    if (!memchr(chosen, true, SUITE_COUNT))
        wrong_usage("--op names no op");
}

static void list_tasks(const selection *wanted, check_run *run)
{
    bool chosen[SUITE_COUNT];
    int64_t counts[SUITE_COUNT];
    choose_suites(&wanted->ops, chosen);
    for (size_t i = 0; i < SUITE_COUNT; i++) {
        int64_t count = wanted->cases ? wanted->cases : suites[i].usual_count;
        counts[i] = !chosen[i] ? 0 : wanted->single >= 0 ? 1 : count;
        run->task_count += counts[i];
    }
    task *next = run->tasks = shared_memory(run->task_count * sizeof *run->tasks);
    for (size_t i = 0; i < SUITE_COUNT; i++) {
        for (int64_t number = 0; number < counts[i]; number++, next++) {
            next->suite = &suites[i];
            next->number = wanted->single >= 0 ? wanted->single : number;
        }
    }
}

/* Prints a space and then the word, quoted for a shell if it needs to be. */
static void print_word(FILE *file, const char *word)
{
    static const char harmless[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+=:,./";
    if (word[strspn(word, harmless)] == '\0') {
        fprintf(file, " %s", word);
        return;
    }
    fputs(" '", file);
    for (; *word; word++)
        fprintf(file, *word == '\'' ? "%c\\''" : "%c", *word);
    fputc('\'', file);
}

/* Returns the command line that runs this case alone. The caller frees it. */
static char *reproducing_command(const check_run *run, const task *job)
{
    char *text = NULL;
    size_t length;
    FILE *file = allocated(open_memstream(&text, &length));
    fputs("tenon check", file);
    if (run->plugin_file)
        print_word(file, run->plugin_file);
    if (run->device) {
        fputs(" --device", file);
        print_word(file, run->device);
    }
    if (run->size)
        fprintf(file, " --size %s", run->size);
    fprintf(file, " --seed %" PRIu64 " --op %s --case %" PRId64, run->seed, job->suite->name,
            job->number);
    fclose(file);
    return allocated(text);
}

static void show_failure(const check_run *run, const task *job)
{
    static int shown[SUITE_COUNT];
    if (shown[job->suite - suites]++ >= MOST_SHOWN)
        return;
    char *repeat = reproducing_command(run, job);
    fprintf(failure_stream, "%s, case %" PRId64 " failed: %s\n    %s\n", job->suite->name,
            job->number, job->reason, repeat);
    fflush(failure_stream);
    free(repeat);
}

/* Counts for one suite, or for all if `only` is NULL. A case that was not run counts as failed. */
static tally count_verdicts(const check_run *run, const suite *only)
{
    tally counted = {0};
    for (const task *job = run->tasks; job < run->tasks + run->task_count; job++) {
        if (only && job->suite != only)
            continue;
        counted.of[job->verdict]++;
        counted.plain += job->is_plain && job->verdict == VERDICT_PASSED;
        counted.refused_late += job->was_refused_late;
    }
    counted.of[VERDICT_FAILED] += counted.of[VERDICT_NOT_RUN];
    return counted;
}

static bool is_empty(tally t)
{
    return t.of[VERDICT_PASSED] + t.of[VERDICT_FAILED] + t.of[VERDICT_UNSUPPORTED] == 0;
}

static json_t *tally_json(tally t)
{
    return allocated(json_pack(
        "{s:I, s:I, s:I, s:I, s:I}", "passed", (json_int_t)t.of[VERDICT_PASSED], "failed",
        (json_int_t)t.of[VERDICT_FAILED], "unsupported", (json_int_t)t.of[VERDICT_UNSUPPORTED],
        "plain", (json_int_t)t.plain, "refused_late", (json_int_t)t.refused_late));
}

/* A suite's counts, and how often each named kernel ran, which shows what the cases missed. */
static json_t *suite_json(const check_run *run, const suite *which)
{
    json_t *result = tally_json(count_verdicts(run, which)), *kernels = allocated(json_object());
    for (const task *job = run->tasks; job < run->tasks + run->task_count; job++) {
        if (job->suite != which || !job->kernel[0])
            continue;
        json_int_t before = json_integer_value(json_object_get(kernels, job->kernel));
        json_object_set_new(kernels, job->kernel, json_integer(before + 1));
    }
    json_object_set_new(result, "kernels", kernels);
    return result;
}

static json_t *report_json(const check_run *run)
{
    json_t *report = tally_json(count_verdicts(run, NULL));
    json_t *ops = allocated(json_object()), *failures = allocated(json_array());
    for (const suite *each = suites; each < suites + SUITE_COUNT; each++)
        if (!is_empty(count_verdicts(run, each)))
            json_object_set_new(ops, each->name, suite_json(run, each));
    for (const task *job = run->tasks; job < run->tasks + run->task_count; job++) {
        if (job->verdict != VERDICT_FAILED)
            continue;
        char *repeat = reproducing_command(run, job);
        json_array_append_new(failures,
                              json_pack("{s:s, s:I, s:o, s:o}", "op", job->suite->name, "case",
                                        (json_int_t)job->number, "reason", json_text(job->reason),
                                        "command", json_text(repeat)));
        free(repeat);
    }
    json_object_set_new(report, "device", json_text(run->device_id));
    json_object_set_new(report, "ops", ops);
    json_object_set_new(report, "failures", failures);
    return report;
}

static void print_row(const char *name, tally t)
{
    printf("%-30s %7" PRId64 " %7" PRId64 " %12" PRId64, name, t.of[VERDICT_PASSED],
           t.of[VERDICT_FAILED], t.of[VERDICT_UNSUPPORTED]);
    if (t.plain)
        printf("  (%" PRId64 " passed only without features)", t.plain);
    if (t.of[VERDICT_NOT_RUN])
        printf("  (%" PRId64 " of the failed were not run after crashes or hangs)",
               t.of[VERDICT_NOT_RUN]);
    putchar('\n');
}

static void print_report(const check_run *run)
{
    printf("%-30s %7s %7s %12s\n", run->device_id, "passed", "failed", "unsupported");
    for (const suite *each = suites; each < suites + SUITE_COUNT; each++)
        if (!is_empty(count_verdicts(run, each)))
            print_row(each->name, count_verdicts(run, each));
    print_row("all", count_verdicts(run, NULL));
}

static void show_refusals(const check_run *run)
{
    for (const task *job = run->tasks; job < run->tasks + run->task_count; job++)
        if (job->verdict == VERDICT_UNSUPPORTED)
            say("%s, case %" PRId64 " is unsupported: %s", job->suite->name, job->number,
                job->reason);
        else if (job->verdict == VERDICT_PASSED && job->is_plain)
            say("%s, case %" PRId64 " ran only without features: %s", job->suite->name, job->number,
                job->reason);
}

/* These are no failures, but an error in a plugin's kernels should not pass for a limit. */
static void show_late_refusals(const check_run *run)
{
    const task *first = run->tasks;
    int64_t count = count_verdicts(run, NULL).refused_late;
    if (count == 0)
        return;
    while (!first->was_refused_late)
        first++;
    say("%" PRId64 " cases were accepted and then refused in compiling, first %s, case %" PRId64
        ": %s",
        count, first->suite->name, first->number, first->reason);
}

/* If any op was selected, an op's case must have passed: the tests of the plugin's device and
 * buffer tables compute nothing. */
static bool passed_anything(const check_run *run)
{
    bool has_ops = false, table_passed = false;
    for (const task *job = run->tasks; job < run->tasks + run->task_count; job++) {
        if (job->suite->build && job->verdict == VERDICT_PASSED)
            return true;
        has_ops |= job->suite->build != NULL;
        table_passed |= job->verdict == VERDICT_PASSED;
    }
    return !has_ops && table_passed;
}

static void read_flags(invocation *call, check_run *run, selection *wanted)
{
    static const char *const sizes[] = {"small", "large"};
    const flag flags[] = {
        {"op", "LIST", read_text_list, &wanted->ops,
         "Only these ops, or device, buffer, instructions or constants; separated by commas"},
        {"cases", "N", read_count, &wanted->cases, "Cases for each op (default: 12 to 154)"},
        {"case", "N", read_whole, &wanted->single, "Only the case with this number, shown in full"},
        {"seed", "S", read_seed, &run->seed, "Chooses the cases (default: 0)"},
        {"size", "small|large", read_text, &run->size,
         "Of the biggest cases (default: large on a GPU)"},
        {"jobs", "N", read_count, &run->jobs, "Processes that share the cases (default: 1)"},
        {"timeout", "SECONDS", read_real, &run->timeout,
         "After which a step has hung; 0 for never (default: 300)"},
    };
    parse_flags(call, flags, COUNT_OF(flags));
    if (run->size)
        run->size = sizes[choose("size", run->size, sizes, COUNT_OF(sizes))];
    if (run->jobs > MOST_JOBS || wanted->cases > MOST_CASES)
        wrong_usage("--jobs takes at most %d, and --cases at most %d", MOST_JOBS, MOST_CASES);
    if (wanted->cases && wanted->single >= 0)
        wrong_usage("--case and --cases exclude each other");
    run->plugin_file = call->arguments.count ? call->arguments.items[0] : NULL;
    if (run->plugin_file && !strpbrk(run->plugin_file, "./") && access(run->plugin_file, F_OK))
        wrong_usage("there is no file '%s'; an installed plugin is named with --device",
                    run->plugin_file);
    run->device = call->devices.count ? call->devices.items[0] : NULL;
    if (run->device && strchr(run->device, ','))
        wrong_usage("check takes one device, not a list");
    run->describes = wanted->single >= 0;
}

int command_check(invocation *call)
{
    check_run run = {.jobs = 1, .timeout = 300, .on_failure = show_failure};
    selection wanted = {.single = -1};
    read_flags(call, &run, &wanted);
    list_suites(suites);
    list_tasks(&wanted, &run);
    free(wanted.ops.items);
    run.logs_progress = call->json;
    failure_stream = call->json ? stderr : stdout;

    tn_status status = supervise(&run);
    if (status != TN_OK)
        return exit_status(status);
    if (run.describes || call->verbose)
        show_refusals(&run);
    show_late_refusals(&run);
    if (call->json)
        print_json(call, report_json(&run));
    else
        print_report(&run);
    if (count_verdicts(&run, NULL).of[VERDICT_FAILED] > 0)
        return EXIT_FAILURE;
    if (!passed_anything(&run)) {
        say("%s supports none of the ops that were tried, which is no pass", run.device_id);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
