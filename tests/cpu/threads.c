/* The CPU device's options, and how its threads start, sleep and are shared. */
#include "samples.h"
#include "support/process.h"

#include <pthread.h>
#include <sched.h>
#include <time.h>

enum { CALLERS = 8 };

static void sleep_milliseconds(long count)
{
    nanosleep(&(struct timespec){.tv_nsec = count * 1000000}, NULL);
}

static long workers_started_by(const char *devices)
{
    sleep_milliseconds(50); /* a joined thread stays listed for a moment */
    long before = count_threads();
    tn_context *context = open_or_skip(devices, 0);
    long started = count_threads() - before;
    tn_close(context);
    return started;
}

static void threads_follow_the_affinity_mask(void **state)
{
    (void)state;
    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    assert_int_equal(workers_started_by("cpu"), CPU_COUNT(&all) - 1);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    long by_default = workers_started_by("cpu"), by_option = workers_started_by("cpu:threads=5");
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(by_default, 0);
    assert_int_equal(by_option, 4);
}

static void bad_options_are_named(void **state)
{
    (void)state;
    static const char *const counts[] = {"cpu:threads=0", "cpu:threads=-2", "cpu:threads=two",
                                         "cpu:threads=1.5", "cpu:threads=99999999999999999999"};
    tn_context *context = NULL;
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        assert_fails(tn_open(counts[i], &context), TN_BAD_ARGUMENT, "whole number from 1 to 1024");
    const char *const instruction_sets[] = {INSTRUCTION_SETS};
    assert_fails(tn_open("cpu:isa=mmx", &context), TN_BAD_ARGUMENT, instruction_sets[0]);
    assert_fails(tn_open("cpu:cores=2", &context), TN_BAD_ARGUMENT, "threads");
}

static double others_seconds(void)
{
    struct timespec process, self;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &process);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &self);
    return (double)(process.tv_sec - self.tv_sec) + 1e-9 * (double)(process.tv_nsec - self.tv_nsec);
}

/* A worker that is not sent to sleep spins for tens of milliseconds. */
static void workers_sleep_when_idle(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("cpu:threads=3", 0);
    double least = 1;
    for (int attempt = 0; attempt < 10 && least > 0.001; attempt++) {
        free(run_sample(context, &wide_product));
        double before = others_seconds();
        sleep_milliseconds(100);
        least = fmin(least, others_seconds() - before);
    }
    tn_close(context);
    assert_true(least <= 0.001);
}

static void *run_on(void *shared)
{
    tn_context *context = shared;
    if (!shared && tn_open("cpu:threads=2", &context) != TN_OK)
        return NULL;
    float *result = run_sample(context, &wide_product);
    if (!shared)
        tn_close(context);
    return result;
}

static void callers_at_once_get_the_same_bits(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("cpu:threads=2", 0);
    void *expected = run_on(context);
    assert_non_null(expected);
    for (int shares = 0; shares < 2; shares++) {
        pthread_t callers[CALLERS];
        for (int i = 0; i < CALLERS; i++)
            assert_int_equal(pthread_create(&callers[i], NULL, run_on, shares ? context : NULL), 0);
        for (int i = 0; i < CALLERS; i++) {
            void *actual = NULL;
            pthread_join(callers[i], &actual);
            assert_non_null(actual);
            assert_memory_equal(actual, expected, result_bytes(&wide_product));
            free(actual);
        }
    }
    free(expected);
    tn_close(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_follow_the_affinity_mask),
        cmocka_unit_test(bad_options_are_named),
        cmocka_unit_test(callers_at_once_get_the_same_bits),
        cmocka_unit_test(workers_sleep_when_idle),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
