/* A property of the executor: a random graph, placed at random and run several times, gives what
 * the reference gives without fusion or reuse of memory.
 *
 *     test-random-graphs DEVICES FIRST_SEED COUNT
 *
 * DEVICES is `host` (cpu and faulty), `drivers` (vulkan and opencl as well), or a list of devices.
 * A single graph is explained as it runs.
 */
#include "maker.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { RUNS = 4, SEEDS_FOR_A_CONTEXT = 4, NOISE_PATTERNS = 6, MOST_READINGS = 4096 };

/* An output after some run, or a tensor of the set at the end. */
typedef struct reading {
    char name[256];
    int64_t count;
    double *values;
    double error, tolerance, noise; /* as 2-norms; the last is the most that noise has moved it */
} reading;

typedef struct record {
    reading readings[MOST_READINGS];
    size_t count;
    double accuracy;
} record;

static const char *mix;
static uint64_t first_seed, seed_count;
static char current[512]; /* what is being tried, for when an assertion or a signal ends it */

static void *keep_reading(record *r, const char *name, int run, tn_shape shape)
{
    assert_true(r->count < MOST_READINGS);
    reading *kept = &r->readings[r->count++];
    *kept = (reading){.count = tn_shape_elements(shape)};
    snprintf(kept->name, sizeof kept->name, "%s%s after run %d", name, tn_shape_format(shape).text,
             run + 1);
    kept->values = malloc(2 * kept->count * sizeof(double) + 1);
    assert_non_null(kept->values);
    return kept->values + kept->count; /* room for the tensor in its own type */
}

static void convert_last_reading(record *r, tn_type type)
{
    reading *last = &r->readings[r->count - 1];
    tn_convert(last->values, TN_F64, last->values + last->count, type, last->count);
}

static void read_outputs(tn_plan *plan, int run, record *r)
{
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_output(plan, i, &port) == TN_OK; i++) {
        void *room = keep_reading(r, port.name, run, port.shape);
        assert_ok(tn_plan_get(plan, port.name, room, port.bytes));
        convert_last_reading(r, port.type);
    }
}

static void read_parameters(tn_parameters *set, int run, record *r)
{
    tn_parameter_info info = {.size = sizeof info};
    for (size_t i = 0; tn_parameters_at(set, i, &info) == TN_OK; i++) {
        if (strstr(info.name, ".settings")) /* no run changes these, and some are infinite */
            continue;
        void *room = keep_reading(r, info.name, run, info.shape);
        assert_ok(tn_parameters_read(set, info.name, room, info.bytes));
        convert_last_reading(r, info.type);
    }
}

static void forget(record *r)
{
    while (r->count)
        free(r->readings[--r->count].values);
}

/* Of the first `leaves`, sets every input before a plan's first run, and later some inputs and a
 * few parameters. */
static void feed_and_run(maker *m, size_t leaves, tn_plan *plan, tn_parameters *set, int run)
{
    for (const leaf *each = m->leaves; each < m->leaves + leaves; each++) {
        if (!chance(&m->dice, each->is_parameter ? 10 : run == 0 ? 100 : 60))
            continue;
        void *data = draw_data(each, &m->dice);
        size_t bytes = each->elements * tn_type_size(each->type);
        assert_ok(each->is_parameter ? tn_parameters_write(set, each->name, data, bytes)
                                     : tn_plan_set(plan, each->name, data, bytes));
        free(data);
    }
    assert_ok(tn_plan_run(plan));
}

static void explain(tn_plan *plan)
{
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        print_message("%3" PRIu64 " %-9s %s (%s): %s\n", step.level, step.device, step.op,
                      step.nodes, step.shapes);
}

static void run_graph(tn_context *context, tn_plan_options options, uint64_t seed, int noise,
                      record *r)
{
    static maker m;
    tn_parameters *set = tn_parameters_new(context);
    tn_plan *plan, *forward = NULL;
    make_forward_part(&m, set, seed, noise);
    size_t forward_leaves = m.leaf_count;
    if (m.output_count > 0 && chance(&m.dice, 50))
        assert_ok(tn_compile(m.graph, &options, &forward));
    add_gradients_and_updates(&m);
    assert_ok(tn_compile(m.graph, &options, &plan));
    tn_graph_free(m.graph);
    if (seed_count == 1 && strcmp(tn_device_id(tn_context_device(context, 0)), "reference:0") != 0)
        explain(plan);
    r->accuracy = m.accuracy;
    for (int run = 0; run < RUNS; run++) {
        if (forward)
            feed_and_run(&m, forward_leaves, forward, set, run);
        feed_and_run(&m, m.leaf_count, plan, set, run);
        if (forward && chance(&m.dice, 70))
            read_outputs(forward, run, r);
        /* A run that is not read is still under way when the next is fed. */
        if (run == RUNS - 1 || chance(&m.dice, 15))
            read_parameters(set, run, r);
        if (run == RUNS - 1 || chance(&m.dice, 50))
            read_outputs(plan, run, r);
    }
    tn_plan_free(forward);
    tn_plan_free(plan);
    tn_parameters_free(set);
}

static double distance(const reading *a, const reading *b)
{
    double squares = 0;
    for (int64_t i = 0; i < a->count; i++) {
        double x = a->values[i], y = b ? b->values[i] : 0;
        squares += isfinite(x - y) ? (x - y) * (x - y) : INFINITY;
    }
    return sqrt(squares);
}

/* Noise that moves a reading by many times its tolerance has crossed a kink, or met chaos. Rounding
 * can then move it as far, and the noisy runs are only samples of how far that is. */
static double allowed_error(const reading *r)
{
    return r->tolerance + (r->noise > 10 * r->tolerance ? 4 : 1) * r->noise;
}

static const reading *first_wrong(const record *actual)
{
    for (const reading *each = actual->readings; each < actual->readings + actual->count; each++)
        if (each->error > allowed_error(each))
            return each;
    return NULL;
}

/* Once training has overflowed, the order of operations decides between NaN and infinity. */
static bool has_diverged(const record *r)
{
    for (const reading *each = r->readings; each < r->readings + r->count; each++)
        for (int64_t i = 0; i < each->count; i++)
            if (!(fabs(each->values[i]) < (r->accuracy < 1e-4 ? 1e10 : 1e4)))
                return true;
    return false;
}

typedef struct totals {
    uint64_t wrong, diverged, in_f32, needed_noise;
} totals;

/* Values are of the order of 1, so that is the least scale at which an error is measured. */
static void try_seed(tn_context *reference, tn_context *tested, uint64_t seed, totals *total)
{
    static record expected, actual, noisy;
    const tn_plan_options plainly = {sizeof plainly, .flags = TN_PLAN_NO_FUSION | TN_PLAN_NO_REUSE};
    dice d = dice_branch((dice){seed}, 1);
    tn_plan_options options = {sizeof options, .flags = chance(&d, 70) ? 0 : roll(&d, 1, 3)};
    options.precision = chance(&d, 25) ? TN_PRECISION_SPLIT : TN_PRECISION_FULL;
    run_graph(reference, plainly, seed, 0, &expected);
    run_graph(tested, options, seed, 0, &actual);
    assert_int_equal(actual.count, expected.count);
    bool diverged = has_diverged(&expected);
    total->diverged += diverged;
    for (size_t i = 0; !diverged && i < actual.count; i++) {
        const reading *right = &expected.readings[i];
        actual.readings[i].error = distance(right, &actual.readings[i]);
        actual.readings[i].tolerance =
            expected.accuracy * fmax(distance(right, NULL), sqrt((double)right->count));
    }
    total->in_f32 += expected.accuracy < 1e-4;
    total->needed_noise += expected.accuracy < 1e-4 && first_wrong(&actual);

    for (int attempt = 0; attempt < 2 * NOISE_PATTERNS && first_wrong(&actual); attempt++) {
        run_graph(reference, plainly, seed, (attempt / 2 + 1) * (attempt % 2 ? -1 : 1), &noisy);
        for (size_t i = 0; i < actual.count; i++)
            actual.readings[i].noise =
                fmax(actual.readings[i].noise, distance(&expected.readings[i], &noisy.readings[i]));
        forget(&noisy);
    }
    const reading *wrong = first_wrong(&actual);
    if (wrong)
        print_error("%s: %s is off by %.3g, and may be by %.3g\n", current, wrong->name,
                    wrong->error, allowed_error(wrong));
    total->wrong += wrong != NULL;
    forget(&expected);
    forget(&actual);
}

/* Appends a faulty device that takes some of the ops, and a comma. */
static void add_faulty(dice *d, const char *wrapped, FILE *list)
{
    static const char *const hidden[] = {
        "thread_safe",     "thread_safe",         "thread_safe",    "all",
        "strided_outputs", "prologues+epilogues", "strided_inputs", "aliasing+checks_indices"};
    static const char *const moments[] = {"answering", "answering", "preparing", "compiling"};
    fprintf(list, "faulty:wrap=%s:late=%d", wrapped, chance(d, 85));
    fprintf(list, ":share=%" PRId64, PICK(d, 0, 10, 30, 50, 70));
    fprintf(list, ":seed=%" PRId64, roll(d, 0, 9999));
    fprintf(list, ":limit=%" PRId64, PICK(d, 0, 0, 0, 0, 512, 4096));
    fprintf(list, ":hide=%s", PICK_FROM(d, hidden));
    fprintf(list, ":when=%s,", PICK_FROM(d, moments));
}

static void draw_devices(uint64_t group, FILE *list)
{
    static const char *const on_host[] = {"cpu", "cpu", "reference"};
    static const char *const with_drivers[] = {"cpu", "vulkan", "opencl"};
    bool has_drivers = strcmp(mix, "drivers") == 0;
    if (!has_drivers && strcmp(mix, "host") != 0) {
        fputs(mix, list);
        return;
    }
    dice d = dice_branch((dice){group}, 2);
    for (int64_t count = PICK(&d, 0, 1, 1, 2); count > 0; count--)
        add_faulty(&d, has_drivers ? PICK_FROM(&d, with_drivers) : PICK_FROM(&d, on_host), list);
    fputs(!has_drivers ? "cpu" : group % 3 == 2 ? "opencl" : "vulkan", list);
}

static void random_graphs_equal_the_reference(void **state)
{
    (void)state;
    tn_context *reference = open_or_skip("reference", TN_OPEN_STRICT), *tested = NULL;
    char devices[400];
    totals total = {0};
    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++) {
        if (!tested || seed % SEEDS_FOR_A_CONTEXT == 0) {
            FILE *list = fmemopen(devices, sizeof devices, "w");
            assert_non_null(list);
            draw_devices(seed / SEEDS_FOR_A_CONTEXT, list);
            fclose(list);
            tn_close(tested);
            tested = open_or_skip(devices, 0);
        }
        snprintf(current, sizeof current, "seed %" PRIu64 " on %s", seed, devices);
        try_seed(reference, tested, seed, &total);
    }
    current[0] = '\0';
    tn_close(tested);
    tn_close(reference);
    print_message("%" PRIu64 " graphs: %" PRIu64 " wrong, %" PRIu64 " diverged and not compared\n",
                  seed_count, total.wrong, total.diverged);
    print_message("%" PRIu64 " of the %" PRIu64 " without 16-bit floats were judged by noise\n",
                  total.needed_noise, total.in_f32);
    assert_int_equal(total.wrong, 0);
    assert_true(total.needed_noise + total.diverged <= 2 + seed_count / 20);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        print_error("usage: %s host|drivers|LIST FIRST_SEED COUNT\n", argv[0]);
        return EXIT_FAILURE;
    }
    mix = argv[1];
    first_seed = strtoull(argv[2], NULL, 10);
    seed_count = strtoull(argv[3], NULL, 10);
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_graphs_equal_the_reference)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    if (failed && current[0])
        print_error("stopped at %s\n", current);
    return failed;
}
