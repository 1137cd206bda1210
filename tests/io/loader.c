/* The data loader, through plans whose output is the numbers of the samples they were given. */
#include "support/files.h"

enum { MOST_SAMPLES = 1000 };

typedef struct fixture {
    tn_context *context;
    tn_parameters *set;
    tn_loader *loader;
    int64_t broken_sample; /* filling it fails once */
} fixture;

static tn_status compile_echo(void *user, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    assert_true(rows <= batch_rows);
    tn_graph *graph = tn_graph_new(((fixture *)user)->set);
    tn_output(tn_input(graph, "sample", TN_I32, TN_SHAPE(rows)), "samples");
    tn_output(tn_input(graph, "epoch", TN_I32, TN_SCALAR), "epochs");
    tn_status status = tn_compile(graph, NULL, plan);
    tn_graph_free(graph);
    return status;
}

static tn_status fill_numbers(void *user, const tn_batch *batch)
{
    fixture *test = user;
    for (uint32_t row = 0; row < batch->rows; row++) {
        if ((int64_t)batch->samples[row] == test->broken_sample) {
            test->broken_sample = -1;
            return tn_fail(TN_BAD_FILE, "a broken sample");
        }
        ((int32_t *)batch->inputs[0])[row] = (int32_t)batch->samples[row];
    }
    *(int32_t *)batch->inputs[1] = (int32_t)batch->epoch;
    return TN_OK;
}

static tn_status restart(fixture *test, tn_loader_options options)
{
    tn_loader_free(test->loader);
    options.size = sizeof options;
    options.compile = compile_echo;
    options.fill = fill_numbers;
    options.user = test;
    return tn_loader_new(&options, &test->loader);
}

static fixture *open_fixture(void **state, const char *devices)
{
    static fixture test;
    test = (fixture){.broken_sample = -1};
    *state = &test;
    test.context = open_or_skip(devices, 0);
    test.set = tn_parameters_new(test.context);
    return &test;
}

static int close_fixture(void **state)
{
    fixture *test = *state;
    tn_loader_free(test->loader);
    tn_parameters_free(test->set);
    tn_close(test->context);
    return 0;
}

/* These two give the number of samples that they wrote. */
static size_t run_batch(fixture *test, int32_t *samples)
{
    uint64_t expected_epoch = tn_loader_tell(test->loader).epoch;
    tn_plan *plan;
    tn_port_info output = {.size = sizeof output};
    int32_t epoch;
    assert_ok(tn_loader_next(test->loader, &plan));
    assert_ok(tn_plan_run(plan));
    assert_ok(tn_plan_output(plan, 0, &output));
    assert_ok(tn_plan_get(plan, "samples", samples, output.bytes));
    assert_ok(tn_plan_get(plan, "epochs", &epoch, sizeof epoch));
    assert_int_equal(epoch, expected_epoch);
    return (size_t)output.shape.sizes[0];
}

static size_t finish_epoch(fixture *test, int32_t *samples)
{
    size_t count = 0;
    for (uint64_t epoch = tn_loader_tell(test->loader).epoch;
         tn_loader_tell(test->loader).epoch == epoch;)
        count += run_batch(test, samples + count);
    return count;
}

static void assert_each_once(const int32_t *samples, size_t count)
{
    bool seen[MOST_SAMPLES] = {false};
    for (size_t i = 0; i < count; i++) {
        assert_in_range(samples[i], 0, count - 1);
        assert_false(seen[samples[i]]);
        seen[samples[i]] = true;
    }
}

static void batches_come_in_order_on(void **state, const char *devices)
{
    fixture *test = open_fixture(state, devices);
    int32_t samples[MOST_SAMPLES];
    for (uint32_t flags = 0; flags <= TN_LOADER_DROP_LAST; flags += TN_LOADER_DROP_LAST) {
        assert_ok(
            restart(test, (tn_loader_options){.flags = flags, .samples = 103, .batch_rows = 4}));
        for (int epoch = 0; epoch < 3; epoch++) {
            size_t count = finish_epoch(test, samples);
            assert_int_equal(count, flags ? 100 : 103);
            for (size_t i = 0; i < count; i++)
                assert_int_equal(samples[i], i);
        }
    }
}

static void batches_come_in_order_on_cpu(void **state)
{
    batches_come_in_order_on(state, "cpu");
}

static void batches_come_in_order_on_vulkan(void **state)
{
    batches_come_in_order_on(state, "vulkan");
}

static void batches_come_in_order_on_opencl(void **state)
{
    batches_come_in_order_on(state, "opencl");
}

static void a_shuffled_epoch_has_each_sample_once(void **state)
{
    fixture *test = open_fixture(state, "cpu");
    uint64_t random = 1;
    for (uint64_t trial = 0; trial < 60; trial++) {
        tn_loader_options options = {
            .flags = TN_LOADER_SHUFFLE,
            .samples = trial < 9 ? trial + 1 : 1 + next_random(&random) % MOST_SAMPLES,
            .batch_rows = 1 + next_random(&random) % 200,
            .window = trial % 2 * (next_random(&random) % 300),
            .seed = trial,
        };
        assert_ok(restart(test, options));
        int32_t samples[MOST_SAMPLES] = {0};
        assert_int_equal(finish_epoch(test, samples), options.samples);
        assert_each_once(samples, options.samples);
        for (size_t i = 0; options.window && i < options.samples; i++)
            assert_int_equal(samples[i] / options.window,
                             samples[i - i % options.window] / options.window);
    }
}

static void every_sample_is_as_likely_at_every_place(void **state)
{
    enum { SAMPLES = 10, EPOCHS = 2000 };
    fixture *test = open_fixture(state, "cpu");
    assert_ok(restart(test, (tn_loader_options){.flags = TN_LOADER_SHUFFLE,
                                                .samples = SAMPLES,
                                                .batch_rows = SAMPLES}));
    int counts[SAMPLES][SAMPLES] = {{0}};
    for (int epoch = 0; epoch < EPOCHS; epoch++) {
        int32_t samples[SAMPLES];
        run_batch(test, samples);
        for (int place = 0; place < SAMPLES; place++)
            counts[place][samples[place]]++;
    }
    for (int i = 0; i < SAMPLES * SAMPLES; i++) /* 200, within 4.5 standard deviations */
        assert_in_range(counts[i / SAMPLES][i % SAMPLES], 140, 260);
}

static void a_cursor_fixes_what_follows(void **state)
{
    fixture *test = open_fixture(state, "cpu");
    tn_loader_options options = {
        .flags = TN_LOADER_SHUFFLE, .samples = 100, .batch_rows = 8, .seed = 5};
    int32_t rest[100], again[100];
    assert_ok(restart(test, options));
    finish_epoch(test, rest);
    run_batch(test, rest);
    tn_cursor cursor = tn_loader_tell(test->loader);
    assert_int_equal(finish_epoch(test, rest), 92);

    options.seed = 6;
    assert_ok(restart(test, options));
    finish_epoch(test, again);
    run_batch(test, again);
    finish_epoch(test, again);
    assert_memory_not_equal(rest, again, 92 * sizeof *rest);
    cursor.sample += 3; /* still in the same batch */
    tn_loader_seek(test->loader, cursor);
    assert_int_equal(finish_epoch(test, again), 92);
    assert_memory_equal(rest, again, 92 * sizeof *rest);
    tn_loader_seek(test->loader, (tn_cursor){.epoch = 7, .sample = 100});
    assert_int_equal(tn_loader_tell(test->loader).epoch, 8);
}

static void the_shares_of_ranks_make_up_each_batch(void **state)
{
    fixture *test = open_fixture(state, "cpu");
    tn_loader_options options = {.flags = TN_LOADER_SHUFFLE, .samples = 10, .batch_rows = 8};
    int32_t whole[10], shares[10];
    assert_ok(restart(test, options));
    finish_epoch(test, whole);
    size_t full = 0, last = 8;
    for (options.ranks = 3; options.rank < options.ranks; options.rank++) {
        assert_ok(restart(test, options));
        full += run_batch(test, shares + full);
        last += run_batch(test, shares + last); /* the last rank gets no rows */
    }
    assert_int_equal(full, 8);
    assert_int_equal(last, 10);
    assert_memory_equal(whole, shares, sizeof whole);
}

static void a_failure_arrives_with_its_batch(void **state)
{
    fixture *test = open_fixture(state, "cpu");
    test->broken_sample = 9;
    assert_ok(restart(test, (tn_loader_options){.samples = 20, .batch_rows = 4}));
    int32_t samples[4];
    tn_plan *plan;
    run_batch(test, samples);
    run_batch(test, samples);
    assert_fails(tn_loader_next(test->loader, &plan), TN_BAD_FILE, "a broken sample");
    run_batch(test, samples);
    assert_int_equal(samples[0], 8);

    assert_fails(restart(test, (tn_loader_options){.samples = 20}), TN_BAD_ARGUMENT, "rows");
    assert_fails(restart(test, (tn_loader_options){.batch_rows = 4}), TN_BAD_ARGUMENT, "no batch");
    assert_fails(restart(test, (tn_loader_options){.samples = 1, .batch_rows = 1, .rank = 1}),
                 TN_BAD_ARGUMENT, "no rank 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(batches_come_in_order_on_cpu, close_fixture),
        cmocka_unit_test_teardown(batches_come_in_order_on_vulkan, close_fixture),
        cmocka_unit_test_teardown(batches_come_in_order_on_opencl, close_fixture),
        cmocka_unit_test_teardown(a_shuffled_epoch_has_each_sample_once, close_fixture),
        cmocka_unit_test_teardown(every_sample_is_as_likely_at_every_place, close_fixture),
        cmocka_unit_test_teardown(a_cursor_fixes_what_follows, close_fixture),
        cmocka_unit_test_teardown(the_shares_of_ranks_make_up_each_batch, close_fixture),
        cmocka_unit_test_teardown(a_failure_arrives_with_its_batch, close_fixture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
