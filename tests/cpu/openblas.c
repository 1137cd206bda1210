/* What OpenBLAS changes for an application. OPENBLAS_CORETYPE forces its oldest kernels here. */
#include "samples.h"

#include "support/process.h"
#include "support/warnings.h"

#include <dlfcn.h>
#include <pthread.h>

static const char *warnings;

/* With SSE2, this product runs on OpenBLAS. */
static void assert_multiplies(void)
{
    tn_context *cpu = open_or_skip("cpu:isa=SSE2:threads=1", 0);
    tn_context *reference = open_or_skip("reference", TN_OPEN_STRICT);
    float *actual = run_sample(cpu, &wide_product);
    float *expected = run_sample(reference, &wide_product);
    assert_right(&wide_product, actual, expected);
    free(actual);
    free(expected);
    tn_close(cpu);
    tn_close(reference);
}

static void results_are_right_and_the_cure_is_named(void **state)
{
    (void)state;
    if (!__builtin_cpu_supports("avx2")) {
        print_message("skipped: this processor has no better kernels\n");
        skip();
    }
    assert_multiplies();
    assert_contains(warnings, "OPENBLAS_CORETYPE");
}

/* It must come first, since the plugin loads OpenBLAS once. */
static void it_loads_late_with_one_thread_which_may_be_raised(void **state)
{
    (void)state;
    tn_close(open_or_skip("cpu:threads=1", 0));
    assert_null(dlopen("libopenblas.so.0", RTLD_NOW | RTLD_NOLOAD));
    assert_multiplies();
    assert_int_equal(count_threads(), 1);
    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_NOLOAD);
    if (!library)
        fail_at(__FILE__, __LINE__);
    void (*set_count)(int) = (void (*)(int))dlsym(library, "openblas_set_num_threads");
    int (*get_count)(void) = (int (*)(void))dlsym(library, "openblas_get_num_threads");
    assert_int_equal(get_count(), 1);
    set_count(2);
    assert_multiplies();
    assert_int_equal(get_count(), 2);
    dlclose(library);
}

static void *multiply_and_count_threads(void *count)
{
    assert_multiplies();
    *(int *)count = (int)count_threads();
    return NULL;
}

/* OMP_NUM_THREADS is 2 here. OpenMP keeps a count for each thread, so a new one is tried. */
static void a_build_with_openmp_starts_no_threads_and_keeps_the_count(void **state)
{
    (void)state;
    assert_multiplies();
    void *library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_NOLOAD);
    int (*get_count)(void) = library ? (int (*)(void))dlsym(library, "omp_get_max_threads") : NULL;
    if (!get_count) {
        print_message("skipped: this OpenBLAS was not built with OpenMP\n");
        skip();
        return;
    }
    pthread_t thread;
    int threads = 0;
    assert_int_equal(pthread_create(&thread, NULL, multiply_and_count_threads, &threads), 0);
    pthread_join(thread, NULL);
    assert_int_equal(threads, 2);
    assert_int_equal(get_count(), 2);
}

int main(int count, char **arguments)
{
    const struct CMUnitTest with_openmp[] = {
        cmocka_unit_test(a_build_with_openmp_starts_no_threads_and_keeps_the_count)};
    if (count == 2 && strcmp(arguments[1], "openmp") == 0)
        return cmocka_run_group_tests(with_openmp, NULL, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_loads_late_with_one_thread_which_may_be_raised),
        cmocka_unit_test(results_are_right_and_the_cure_is_named),
    };
    warnings = collect_warnings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
