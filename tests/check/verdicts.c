/* `tenon check` catches each planted fault, and deals fairly with plugins that have none. */
#include "support/command.h"

#include <stdio.h>

#define PLANTED "tenon check '" TEST_PLUGINS "/tenon-planted.so'"

typedef struct planted_fault {
    const char *name, *flags;
    const char *symptom;
} planted_fault;

static const planted_fault faults[] = {
    {"wrong-tail", "--op matmul --cases 12", "1 of"},
    {"unwritten-tail", "--op softmax --cases 12", "poison"},
    {"reads-output", "--op matmul --cases 3", "poison"},
    {"overwrites", "--op scatter_add --cases 3", "elements are wrong"},
    {"past-the-end", "--op softmax --cases 3", "wrote outside its outputs"},
    {"clobbers-input", "--op reduce --cases 3", "binding of input 0"},
    {"overruns-scratch", "--op map --cases 3", "outside its scratch"},
    {"ignores-strides", "--op matmul --cases 30", "elements are wrong"},
    {"stale-constant", "--op matmul --cases 20", "elements are wrong"},
    {"overruns-layout", "--op matmul --cases 20", "outside the layout"},
    {"lossy-layout", "--op matmul --cases 20", "did not give back"},
    {"imprecise", "--op matmul --cases 3", "relative error"},
    {"drops-nan", "--op instructions --cases 3", "nan from"},
    {"silent-index", "--op gather", "reported a bad index 0 times"},
    {"out-of-order", "--op device", "after timed launches"},
    {"runs-and-refuses", "--op device --cases 4", "which must run nothing"},
    {"bound-to-thread", "--op device --cases 7", "on another thread"},
    {"late-zeroing", "--op buffer --cases 3", "in a new buffer"},
    {"borrows-pinned", "--op buffer --cases 3", "memory from alloc_host"},
    {"dirty-memory", "--op buffer --cases 3", "in a new buffer"},
    {"rounds-offsets", "--op buffer --cases 3", "expected"},
    {"crash", "--op softmax --cases 2", "crashed"},
    {"exit", "--op softmax --cases 2", "ended the process with status 0"},
    {"hang", "--op softmax --cases 1 --timeout 3", "hung for 3 s"},
    {"compiler-crash", "--op softmax --cases 2", "crashed"},
    {"compiler-error", "--op softmax --cases 2", "syntax error"},
};

static double count_for(outcome result, const char *op, const char *verdict)
{
    return number_field(json_object_get(json_object_get(result.json, "ops"), op), verdict);
}

static const json_t *first_failure(outcome result)
{
    return json_array_get(json_object_get(result.json, "failures"), 0);
}

static void catches_each_fault_and_repeats_it(void **state)
{
    (void)state;
    for (const planted_fault *each = faults; each < faults + COUNT_OF(faults); each++) {
        print_message("%s\n", each->name);
        outcome found = assert_exits(
            shell(PLANTED " --device planted:fault=%s %s --json", each->name, each->flags), 1);
        assert_true(number_field(found.json, "failed") > 0);
        assert_contains(text_field(first_failure(found), "reason"), each->symptom);
        if (strcmp(each->name, "hang") == 0)
            continue;
        char command[1024], reason[1024];
        snprintf(command, sizeof command, "%s", text_field(first_failure(found), "command"));
        snprintf(reason, sizeof reason, "%s", text_field(first_failure(found), "reason"));
        assert_contains(assert_exits(shell("%s", command), 1).out, reason);
    }
}

static void passes_that_plugin_without_a_fault(void **state)
{
    (void)state;
    outcome result = assert_exits(shell(PLANTED " --cases 12 --jobs 3 --json"), 0);
    assert_true(count_for(result, "matmul", "passed") == 12);
    assert_true(count_for(result, "conv", "unsupported") == 12);
}

static void shows_progress_beside_json(void **state)
{
    (void)state;
    outcome result = assert_exits(shell(PLANTED " --op map --cases 3 --json"), 0);
    assert_true(number_field(result.json, "passed") == 3);
    assert_contains(result.err, "3 of 3 cases\n");
    assert_string_equal(assert_exits(shell(PLANTED " --op map --cases 3"), 0).err, "");
}

static void tries_a_refused_case_again_without_features(void **state)
{
    (void)state;
    static const char flags[] = "--op softmax --cases 20 --json";
    outcome result = assert_exits(shell(PLANTED " --device planted:fault=only-plain %s", flags), 0);
    double passed = number_field(result.json, "passed");
    assert_true(count_for(result, "softmax", "plain") > 0);
    /* As many as the same plugin passes when it declares nothing. */
    result = shell(PLANTED " --device planted:fault=only-plain-undeclared %s", flags);
    assert_true(number_field(assert_exits(result, 0).json, "passed") == passed);
    assert_true(number_field(result.json, "plain") == 0);
}

static void a_refusal_in_compiling_is_named_and_spares_the_rest(void **state)
{
    (void)state;
    outcome result = assert_exits(
        shell(PLANTED
              " --device planted:fault=compiler-refusal --op softmax,gather --cases 3 --json"),
        0);
    assert_true(count_for(result, "softmax", "unsupported") == 3);
    assert_true(count_for(result, "softmax", "refused_late") == 3);
    assert_true(count_for(result, "gather", "passed") == 3);
    assert_contains(result.err, "refused in compiling, first softmax, case 0: unknown word");
}

static void goes_on_after_a_crash(void **state)
{
    (void)state;
    static const char *const kinds[] = {"crash", "compiler-crash", "compiler-error"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        outcome result = assert_exits(
            shell(PLANTED " --device planted:fault=%s --op softmax,gather --cases 6 --json",
                  kinds[i]),
            1);
        assert_true(count_for(result, "softmax", "failed") == 6);
        assert_true(count_for(result, "gather", "passed") == 6);
    }
}

static void goes_on_after_a_lost_device(void **state)
{
    (void)state;
    outcome result =
        assert_exits(shell("tenon check --device faulty:lose=60 --op select --cases 8 --json"), 1);
    assert_contains(text_field(first_failure(result), "reason"), "device lost");
    assert_true(number_field(result.json, "passed") > 4);
    assert_true(number_field(result.json, "passed") + number_field(result.json, "failed") == 8);
}

static void reports_a_crash_outside_the_cases(void **state)
{
    (void)state;
    outcome result = shell(PLANTED " --device planted:fault=opening-crash");
    assert_contains(assert_exits(result, 1).err, "while it was opened");
    result = shell(PLANTED " --device planted:fault=closing-crash --cases 1");
    assert_contains(assert_exits(result, 1).err, "while it was closed");
}

static void supporting_nothing_is_no_pass(void **state)
{
    (void)state;
    outcome result = assert_exits(shell(PLANTED " --device planted:fault=no-ops --cases 2"), 1);
    assert_contains(result.err, "no pass");
    result =
        assert_exits(shell("tenon check --device faulty:refuse=all:when=compiling --cases 2"), 1);
    assert_contains(result.err, "no pass");
}

static void runs_plugins_of_other_versions(void **state)
{
    (void)state;
    static const char check[] = "tenon check '%s/tenon-%s.so' --cases 3 --json";
    outcome result = assert_exits(shell(check, TEST_PLUGINS, "shorter"), 0);
    assert_true(count_for(result, "softmax", "passed") == 3);
    assert_true(count_for(result, "matmul", "unsupported") == 3);
    result = assert_exits(shell(check, TEST_PLUGINS, "longer"), 0);
    assert_true(count_for(result, "softmax", "passed") == 3);
    assert_true(count_for(result, "matmul", "passed") == 3);
    result = assert_exits(shell(check, TEST_PLUGINS, "next_major"), 1);
    assert_contains(result.err, "major version 2");
}

static void faulty_passes_on_only_the_features_that_it_knows(void **state)
{
    (void)state;
    assert_ok(tn_plugin_load(TEST_PLUGINS "/tenon-longer.so", NULL));
    tn_context *context = open_or_skip("faulty:wrap=versioned", TN_OPEN_STRICT);
    assert_int_equal(tn_device_get_traits(tn_context_device(context, 0))->features, 0);
    tn_close(context);
}

/* A case with an undeclared feature would be refused by the core, or else failed by `faulty`. */
static void uses_only_declared_features(void **state)
{
    (void)state;
    static const char *const hidden[] = {"all", "strided_inputs", "strided_outputs+prologues",
                                         "aliasing+checks_indices", "epilogues"};
    for (size_t i = 0; i < COUNT_OF(hidden); i++) {
        outcome result = assert_exits(shell("tenon check --device faulty:wrap=reference:hide=%s "
                                            "--op map,reduce,gather --cases 15 --json",
                                            hidden[i]),
                                      0);
        assert_true(number_field(result.json, "passed") == 45);
    }
}

static void explains_wrong_usage(void **state)
{
    (void)state;
    assert_contains(assert_exits(shell("tenon check --op matmull"), 2).err, "matmul, conv");
    assert_contains(assert_exits(shell("tenon check --device cpu,vulkan"), 2).err, "one device");
    assert_contains(assert_exits(shell("tenon check missing.so"), 1).err, "missing.so");
    assert_contains(assert_exits(shell(PLANTED " --device cpu"), 1).err, "is no device of");
    assert_contains(assert_exits(shell("tenon check --device faulty:hide=x"), 1).err, "epilogues");
    assert_contains(assert_exits(shell("tenon check --device faulty:share=101"), 1).err, "to 100");
    assert_exits(shell("tenon check --device CPU --op 'Select, SOFTMAX' --cases 1"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(catches_each_fault_and_repeats_it),
        cmocka_unit_test(passes_that_plugin_without_a_fault),
        cmocka_unit_test(shows_progress_beside_json),
        cmocka_unit_test(tries_a_refused_case_again_without_features),
        cmocka_unit_test(a_refusal_in_compiling_is_named_and_spares_the_rest),
        cmocka_unit_test(goes_on_after_a_crash),
        cmocka_unit_test(goes_on_after_a_lost_device),
        cmocka_unit_test(reports_a_crash_outside_the_cases),
        cmocka_unit_test(supporting_nothing_is_no_pass),
        cmocka_unit_test(runs_plugins_of_other_versions),
        cmocka_unit_test(faulty_passes_on_only_the_features_that_it_knows),
        cmocka_unit_test(uses_only_declared_features),
        cmocka_unit_test(explains_wrong_usage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
