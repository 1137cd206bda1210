/* The command line itself: help, version, and wrong usage. */
#include "support/command.h"

static void help_and_version_go_to_standard_output(void **state)
{
    (void)state;
    assert_contains(assert_exits(shell("tenon --help"), 0).out, "--device=LIST");
    assert_contains(assert_exits(shell("tenon --version"), 0).out, tn_version());
}

static void wrong_usage_exits_with_2_and_names_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "a command is missing"},
        {"trian", "unknown command 'trian'"},
        {"--frobnicate", "--frobnicate"},
        {"--precision tf32 devices", "full, split, half"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        outcome result = assert_exits(shell("tenon %s", cases[i][0]), 2);
        assert_contains(result.err, cases[i][1]);
        assert_string_equal(result.out, "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_and_version_go_to_standard_output),
        cmocka_unit_test(wrong_usage_exits_with_2_and_names_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
