/* Training for long, and opening and closing often, must not make the process hold more.
 *
 * Usage: test-growth [DEVICES [STEPS CYCLES]]. Without counts, devices other than `cpu` get a
 * fiftieth of the usual ones, unless TENON_TEST_FULL is set. */
#include "support/process.h"

#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <tenon/io.h>
#include <unistd.h>

enum { ROWS = 8, FEATURES = 16, CLASSES = 4 };
/* What caches and queues may differ by from one moment to another. */
enum { HEAP_SLACK = 64 << 10, RESIDENT_SLACK = 4 << 20 };

static const char *devices = "cpu";
static long steps = 100000, cycles = 1000;

typedef struct holdings {
    long heap, resident; /* bytes */
    long files, threads;
} holdings;

static holdings measure(void)
{
    usleep(50000); /* a joined thread stays listed for a moment */
    malloc_trim(0);
    struct mallinfo2 heap = mallinfo2();
    return (holdings){(long)(heap.uordblks + heap.hblkhd), resident_bytes(), count_files(),
                      count_threads()};
}

/* Repeats something `count` times, after a tenth as many to fill the caches. */
static void assert_no_growth(void (*repeated)(void *), void *argument, long count)
{
    for (long i = 0; i < count / 10 + 2; i++)
        repeated(argument);
    holdings before = measure();
    for (long i = 0; i < count; i++)
        repeated(argument);
    holdings after = measure();
    print_message("%ld times on %s: heap %+ld bytes, resident %+ld KiB, files %+ld, threads %+ld\n",
                  count, devices, after.heap - before.heap,
                  (after.resident - before.resident) / 1024, after.files - before.files,
                  after.threads - before.threads);
    assert_true(after.heap - before.heap <= HEAP_SLACK);
    assert_true(after.resident - before.resident <= RESIDENT_SLACK);
    assert_true(after.files <= before.files && after.threads <= before.threads);
}

typedef struct training {
    tn_context *context;
    tn_parameters *set;
    tn_loader *loader;
    float loss;
} training;

static tn_status compile(void *set, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    (void)batch_rows;
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(rows, FEATURES));
    tn_node labels = tn_input(graph, "labels", TN_I32, TN_SHAPE(rows));
    tn_node loss = tn_mean(tn_softmax_crossentropy(tn_linear(x, "l", CLASSES), labels));
    tn_optimizer adam = tn_adam(0.01);
    tn_minimize(loss, &adam);
    tn_output(loss, "loss");
    tn_status status = tn_compile(graph, NULL, plan);
    tn_graph_free(graph);
    return status;
}

static tn_status fill(void *user, const tn_batch *batch)
{
    (void)user;
    float(*x)[FEATURES] = batch->inputs[0];
    int32_t *labels = batch->inputs[1];
    for (uint32_t row = 0; row < batch->rows; row++) {
        labels[row] = (int32_t)(batch->samples[row] % CLASSES);
        for (int i = 0; i < FEATURES; i++)
            x[row][i] = i % CLASSES == labels[row] ? 1 : 0;
    }
    return TN_OK;
}

static training start(void)
{
    training run = {.context = open_or_skip(devices, 0)};
    run.set = tn_parameters_new(run.context);
    tn_loader_options options = {.size = sizeof options,
                                 .flags = TN_LOADER_SHUFFLE,
                                 .samples = 100 * (uint64_t)ROWS,
                                 .batch_rows = ROWS,
                                 .compile = compile,
                                 .fill = fill,
                                 .user = run.set};
    assert_ok(tn_loader_new(&options, &run.loader));
    return run;
}

/* Only the first step of an epoch is read, so that the others queue up. */
static void step(void *argument)
{
    training *run = argument;
    bool is_first = tn_loader_tell(run->loader).sample == 0;
    tn_plan *plan;
    assert_ok(tn_loader_next(run->loader, &plan));
    assert_ok(tn_plan_run(plan));
    if (is_first)
        assert_ok(tn_plan_get(plan, "loss", &run->loss, sizeof run->loss));
}

static void finish(training *run)
{
    tn_loader_free(run->loader);
    tn_parameters_free(run->set);
    tn_close(run->context);
}

static void training_steps_do_not_grow_memory(void **state)
{
    (void)state;
    training run = start();
    assert_no_growth(step, &run, steps);
    assert_true(run.loss < 0.1);
    finish(&run);
}

static void cycle(void *unused)
{
    (void)unused;
    training run = start();
    step(&run);
    assert_true(isfinite(run.loss) && run.loss > 0);
    finish(&run);
}

static void opening_and_closing_does_not_grow_memory(void **state)
{
    (void)state;
    assert_no_growth(cycle, NULL, cycles);
}

int main(int argc, char **argv)
{
    devices = argc > 1 ? argv[1] : devices;
    if (argc > 3) {
        steps = strtol(argv[2], NULL, 10);
        cycles = strtol(argv[3], NULL, 10);
    } else if (strcmp(devices, "cpu") != 0 && !getenv("TENON_TEST_FULL")) {
        steps /= 50;
        cycles /= 50;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(training_steps_do_not_grow_memory),
        cmocka_unit_test(opening_and_closing_does_not_grow_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
