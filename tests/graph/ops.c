/* Runs the probes of every op on one device, with no fallback: test-graph-ops DEVICE TYPE...
 *
 * The device `plain` is the reference without the ops that the core can compose from others.
 */
#include "graph/probes.h"

static devices on;
static char **type_names; /* ends with NULL */

static bool is_listed(tn_type type)
{
    for (char **name = type_names; *name; name++)
        if (strcmp(*name, tn_type_name(type)) == 0)
            return true;
    return false;
}

static void run_case(void **state)
{
    const probe_case *test = *state;
    if (!on.context)
        on.context = open_or_skip(on.name, TN_OPEN_STRICT);
    for (tn_type type = TN_F32; type <= TN_F64; type++)
        if (is_listed(type) && !(test->flags & WIDE_ONLY && tn_type_size(type) == 2))
            probe_run(test->build, on.context, on.reference, type);
}

static const tn_plugin *plain_plugin(const tn_host *host)
{
    (void)host;
    static tn_plugin plugin;
    static tn_op_table ops;
    void *handle;
    plugin = *tn_device_get_plugin(tn_context_device(on.reference, 0), &handle);
    ops = *plugin.ops;
    ops.select = ops.select_backprop = ops.softmax = ops.crossentropy = NULL;
    ops.backprop_softmax_crossentropy = ops.softmax_crossentropy = NULL;
    ops.scan = ops.norm = ops.norm_backprop = ops.attention = ops.attention_backprop = NULL;
    plugin.name = "plain";
    plugin.ops = &ops;
    return &plugin;
}

int main(int count, char **arguments)
{
    tn_open_options strict = {.size = sizeof strict, .flags = TN_OPEN_STRICT};
    if (count < 3 || tn_open_with("reference", &strict, &on.reference) ||
        tn_plugin_register(plain_plugin, NULL))
        return print_error("usage: DEVICE TYPE...; %s\n", tn_last_error()), 2;
    on.name = arguments[1];
    type_names = arguments + 2;
    bool is_slow = strcmp(on.name, "vulkan") == 0 || strcmp(on.name, "opencl") == 0;

    struct CMUnitTest probes[COUNT_OF(probe_cases)];
    size_t used = 0;
    for (size_t i = 0; i < COUNT_OF(probe_cases); i++)
        if (!is_slow || probe_cases[i].flags & SAMPLED || getenv("TENON_TEST_FULL"))
            probes[used++] = (struct CMUnitTest){.name = probe_cases[i].name,
                                                 .test_func = run_case,
                                                 .initial_state = (void *)&probe_cases[i]};
    const struct CMUnitTest runs[] = {
        cmocka_unit_test_prestate(bad_indices_fail_once, &on),
        cmocka_unit_test_prestate(updates_leave_old_weights_to_gradients, &on),
        cmocka_unit_test_prestate(random_bits_agree, &on),
        cmocka_unit_test_prestate(check_finite_names_the_tensor, &on),
    };
    int failures = _cmocka_run_group_tests("probes", probes, used, NULL, NULL);
    failures += cmocka_run_group_tests(runs, NULL, NULL);
    tn_close(on.context);
    tn_close(on.reference);
    return failures != 0;
}
