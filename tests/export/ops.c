/* Every op and its gradient, as the graph tests build them, survives being exported. */
#include "export/round_trip.h"
#include "graph/probes.h"

static const char *title;
static int differences;

static void export_probe(probe *p)
{
    tn_archive *inputs = new_archive();
    for (size_t i = 0; input_at(p, i); i++)
        add_input(inputs, input_at(p, i), values_of(p, input_at(p, i)));
    char name[100];
    snprintf(name, sizeof name, "%s-%s", title, tn_type_name(p->type));
    assert_ok(tn_onnx_export(p->graph, "model.onnx", 0));
    differences += count_differences(name, p->graph, inputs, accuracy_of(p->type));
    tn_archive_free(inputs);
}

static void export_case(void **state)
{
    const probe_case *test = *state;
    title = test->name;
    differences = 0;
    for (tn_type type = TN_F32; type <= TN_F64; type++)
        if (!(test->flags & WIDE_ONLY && tn_type_size(type) == 2))
            probe_use(test->build, reference, type, export_probe);
    assert_int_equal(differences, 0);
}

int main(void)
{
    struct CMUnitTest tests[COUNT_OF(probe_cases)];
    for (size_t i = 0; i < COUNT_OF(tests); i++)
        tests[i] = (struct CMUnitTest){.name = probe_cases[i].name,
                                       .test_func = export_case,
                                       .initial_state = (void *)&probe_cases[i]};
    return cmocka_run_group_tests(tests, open_reference, close_reference);
}
