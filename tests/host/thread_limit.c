/* Training where threads cannot start, as under a container's limit on processes. */
#include "trainer.h"

#include "support/warnings.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>

static int threads_left;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *),
                   void *argument)
{
    if (threads_left == 0)
        return EAGAIN;
    threads_left--;
    return ((__typeof__(pthread_create) *)dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes,
                                                                              start, argument);
}

static bool train_with(const char *devices, int threads, float *loss)
{
    trainer run;
    threads_left = threads;
    /* Products of f64 go to OpenBLAS, which would start threads of its own. */
    bool works = trainer_open(&run, devices, TN_F64) == TN_OK && trainer_run(&run, loss) == TN_OK;
    trainer_close(&run);
    return works;
}

static bool goes_on_with_fewer(void *argument)
{
    int threads = *(const int *)argument;
    float limited, unlimited;
    char expected[32];
    snprintf(expected, sizeof expected, "%d of 4 threads", threads + 1);
    const char *warnings = collect_warnings();
    return train_with("cpu:threads=4", threads, &limited) && strstr(warnings, expected) &&
           strstr(warnings, "loader") && train_with("cpu:threads=4", 100, &unlimited) &&
           limited == unlimited;
}

static void fewer_threads_give_the_same_bits_and_a_warning(void **state)
{
    (void)state;
    for (int threads = 0; threads < 3; threads++)
        assert_in_child(goes_on_with_fewer, &threads);
}

static bool needs_no_thread(void *argument)
{
    (void)argument;
    float loss;
    return train_with("cpu:threads=1", 0, &loss) && loss > 0;
}

static void openblas_needs_no_thread(void **state)
{
    (void)state;
    assert_in_child(needs_no_thread, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fewer_threads_give_the_same_bits_and_a_warning),
        cmocka_unit_test(openblas_needs_no_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
