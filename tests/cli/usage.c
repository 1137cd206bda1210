/* The command line itself: help, version, and wrong usage. */
#include "support/command.h"

static void help_and_version_go_to_standard_output(void **state)
{
    (void)state;
    assert_contains(assert_exits(shell("tenon --help"), 0).out, "--device=LIST");
    assert_contains(assert_exits(shell("tenon --version"), 0).out, tn_version());
    assert_contains(assert_exits(shell("tenon help"), 0).out, "Commands:");
    assert_contains(assert_exits(shell("tenon help train"), 0).out, "--epochs=N");
    assert_contains(assert_exits(shell("tenon train -h"), 0).out, "--epochs=N");
}

static void wrong_usage_exits_with_2_and_names_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "a command is missing"},
        {"trian", "unknown command 'trian'"},
        {"--frobnicate", "--frobnicate"},
        {"--precision tf32 devices", "full, split, half"},
        {"devices cpu", "does not expect 'cpu'"},
        {"check --device cpu --device vulkan", "one --device"},
        {"bench alexnet", "choose from mlp, lenet"},
        {"bench --size medium", "small, large"},
        {"bench --batch", "requires an argument"},
        {"bench --batch 0", "from 1 to"},
        {"bench --batch -1", "not '-1'"},
        {"bench --batch 1,024", "plain digits"},
        {"bench --batch 99999999999999999999", "plain digits"},
        {"bench --seconds 0,5", "decimal point"},
        {"bench --seconds nan", "0 or more"},
        {"bench --svg ''", "not empty"},
        {"bench --svg model.ONNX", "no model or tensor file"},
        {"train mlp --trace net.safetensors", "no model or tensor file"},
        {"train mlp --save --json", "--save needs FILE before --json"},
        {"check cpu", "--device"},
        {"bench --csv --json", "choose one"},
        {"bench mlp --width 100", "--width changes none"},
        {"bench gpt --gradient", "--gradient changes none"},
        {"bench resnet --tokens 8", "--tokens changes none"},
        {"bench gpt --all", "name none"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        outcome result = assert_exits(shell("tenon %s", cases[i][0]), 2);
        assert_contains(result.err, cases[i][1]);
        assert_string_equal(result.out, "");
    }
}

static void flags_are_taken_however_they_are_typed(void **state)
{
    (void)state;
    outcome run = shell("tenon --json --device=CPU Bench --batch ' 010' GEMM --width=+9 --seconds 0"
                        " --size Small --precision FULL");
    json_t *entry = json_array_get(json_object_get(assert_exits(run, 0).json, "results"), 0);
    assert_true(number_field(entry, "batch") == 10 && number_field(entry, "width") == 9);
    assert_exits(shell("mkdir home && HOME=$PWD/home tenon bench empty --device cpu --seconds 0"
                       " --svg=~/chart.svg && test -s home/chart.svg"),
                 0);
}

static void output_that_is_lost_is_a_failure(void **state)
{
    (void)state;
    outcome run = assert_exits(shell("tenon bench empty --device cpu --seconds 0 >/dev/full"), 1);
    assert_contains(run.err, "cannot write the output");
}

static void the_manuals_cover_every_command_and_flag(void **state)
{
    (void)state;
    outcome missing =
        shell("flags() { tenon $1 --help | grep -o -e '--[a-z-]*' | grep -v -e --usage; }\n"
              "commands=$(tenon --help | sed -n 's/^  \\([a-z][a-z]*\\) .*/\\1/p')\n"
              "test -n \"$commands\" && man --warnings -l \"$SOURCE/docs/tenon.1\" >man || exit\n"
              "for word in $commands $(flags); do grep -q -e $word man || echo man $word; done\n"
              "for command in $commands; do for word in $command $(flags $command); do\n"
              "  grep -q -e $word \"$SOURCE/docs/cli.md\" || echo cli.md $command $word\n"
              "done; done");
    assert_string_equal(assert_exits(missing, 0).out, "");
    assert_string_equal(missing.err, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_and_version_go_to_standard_output),
        cmocka_unit_test(wrong_usage_exits_with_2_and_names_the_cause),
        cmocka_unit_test(flags_are_taken_however_they_are_typed),
        cmocka_unit_test(output_that_is_lost_is_a_failure),
        cmocka_unit_test(the_manuals_cover_every_command_and_flag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
