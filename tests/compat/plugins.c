/* A plugin of release 0.1 runs on this core, and this build's plugins on a core of that release. */
#include "support/command.h"

static void an_old_plugin_conforms(void **state)
{
    (void)state;
    outcome result =
        shell("tenon check --device old --op device,buffer,map,matmul --cases 3 --json");
    assert_true(number_field(assert_exits(result, 0).json, "passed") >= 9);
}

/* `bench` checks the step's loss and updates against `cpu`. */
static void an_old_plugin_trains_a_network(void **state)
{
    (void)state;
    outcome result = shell("tenon bench mlp --device old --batch 2 --seconds 0 --explain");
    assert_contains(assert_exits(result, 0).out, "matmul: l1 matmul, add, relu");
    result = shell("tenon bench gemm --device old --strict --width 9 --seconds 0 --precision half");
    assert_contains(assert_exits(result, 0).out, "old:0");
}

static void new_plugins_run_on_an_old_core(void **state)
{
    (void)state;
    static const char *const names[] = {"cpu", "reference"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        outcome result =
            shell("cd \"$BUILD\"; tests/compat/old-core plugins/tenon-%s.so", names[i]);
        assert_string_equal(assert_exits(result, 0).out, "0.2500 0.7500\n");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_old_plugin_conforms),
        cmocka_unit_test(an_old_plugin_trains_a_network),
        cmocka_unit_test(new_plugins_run_on_an_old_core),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
