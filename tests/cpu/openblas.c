/* OpenBLAS with its oldest kernels, which OPENBLAS_CORETYPE forces on this test. */
#include "samples.h"

#include <stdio.h>

static char warning[512];

static void keep_warning(void *user, tn_log_level level, const char *message)
{
    (void)user;
    if (level == TN_LOG_WARNING)
        snprintf(warning, sizeof warning, "%s", message);
}

static void results_are_right_and_the_cure_is_named(void **state)
{
    (void)state;
    if (!__builtin_cpu_supports("avx2")) {
        print_message("skipped: this processor has no better kernels\n");
        skip();
    }
    tn_set_log(keep_warning, NULL);
    tn_context *cpu = open_or_skip("cpu:isa=SSE2", 0);
    tn_context *reference = open_or_skip("reference", TN_OPEN_STRICT);
    assert_contains(warning, "OPENBLAS_CORETYPE");
    float *actual = run_sample(cpu, &wide_product);
    float *expected = run_sample(reference, &wide_product);
    assert_close(&wide_product, actual, expected);
    free(actual);
    free(expected);
    tn_close(cpu);
    tn_close(reference);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(results_are_right_and_the_cure_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
