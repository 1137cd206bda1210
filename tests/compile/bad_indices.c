/* What the report of a bad index says: the op, its scope, the value and the range. */
#include "compile/session.h"

enum { ROWS = 5, WIDTH = 4, PICKS = 3 };

typedef tn_node lookup_fn(tn_node table, tn_node index);

static tn_node gather(tn_node table, tn_node index)
{
    return tn_gather(table, index, 0);
}

static tn_node gather_elements(tn_node table, tn_node index)
{
    return tn_gather_elements(table, tn_reshape(index, TN_SHAPE(PICKS, 1)), 0);
}

static tn_node scatter(tn_node table, tn_node index)
{
    return tn_scatter(table, index, tn_slice(table, 0, 0, PICKS, 1), 0, TN_METHOD_MAX);
}

static tn_node sparse_affine(tn_node table, tn_node index)
{
    return tn_sparse_affine(table, tn_reshape(index, TN_SHAPE(1, PICKS)), NULL, NULL);
}

static tn_node softmax_crossentropy(tn_node table, tn_node index)
{
    return tn_softmax_crossentropy(tn_slice(tn_transpose(table, 0, 1), 0, 0, PICKS, 1), index);
}

static void set_indices(tn_plan *plan, const char *name, tn_type type, int64_t second)
{
    int64_t stored[PICKS];
    tn_convert(stored, type, (int64_t[PICKS]){0, second, 2}, TN_I64, PICKS);
    assert_ok(tn_plan_set(plan, name, stored, PICKS * tn_type_size(type)));
}

/* Two blocks make the same lookup, and so share their code on a GPU. Both are trained, so their
 * gradients meet the index too. */
static void check_lookup(const char *devices, const char *name, lookup_fn *lookup, tn_type type,
                         int64_t bad)
{
    static const char *const scopes[] = {"h.0", "h.1"};
    session run = start_or_skip(devices);
    tn_node losses[2];
    for (int i = 0; i < 2; i++) {
        tn_graph_push_scope(run.graph, "%s", scopes[i]);
        tn_node table =
            tn_weight(run.graph, "table", TN_F32, TN_SHAPE(ROWS, WIDTH), TN_NORMAL, 0, 1);
        losses[i] = tn_sum(lookup(table, tn_input(run.graph, scopes[i], type, TN_SHAPE(PICKS))));
        tn_graph_pop_scope(run.graph);
    }
    tn_optimizer sgd = tn_sgd(0.1);
    tn_node loss = tn_add(losses[0], losses[1]);
    tn_output(loss, "loss");
    tn_minimize(loss, &sgd);
    compile(&run, 0);

    char value[64];
    snprintf(value, sizeof value, "index %lld is outside 0 to %d", (long long)bad, ROWS - 1);
    for (int culprit = 2; culprit-- > 0;) {
        set_indices(run.plan, scopes[culprit], type, bad);
        set_indices(run.plan, scopes[!culprit], type, 1);
        assert_ok(tn_plan_run(run.plan));
        assert_fails(tn_plan_wait(run.plan), TN_BAD_INDEX, value);
        assert_contains(tn_last_error(), name);
        assert_contains(tn_last_error(), scopes[culprit]);
        assert_null(strstr(tn_last_error(), scopes[!culprit]));
        assert_ok(tn_plan_wait(run.plan));
    }
    finish(&run);
}

#define CHECK_LOOKUP(lookup, type, bad) check_lookup(*state, #lookup, lookup, type, bad)

static void a_report_names_the_scope_and_the_value(void **state)
{
    CHECK_LOOKUP(gather, TN_I32, ROWS);
    CHECK_LOOKUP(gather, TN_I64, -(INT64_C(7) << 32) + 1);
    CHECK_LOOKUP(gather_elements, TN_I32, 6);
    CHECK_LOOKUP(scatter, TN_I32, -1);
    CHECK_LOOKUP(sparse_affine, TN_I32, -2);
    CHECK_LOOKUP(softmax_crossentropy, TN_I64, INT64_C(1) << 40);
}

int main(void)
{
    char *lists[] = {"cpu", "reference", "faulty:hide=checks_indices:late=1", "vulkan", "opencl"};
    int failures = 0;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const struct CMUnitTest tests[] = {
            cmocka_unit_test_prestate(a_report_names_the_scope_and_the_value, lists[i]),
        };
        print_message("on %s\n", lists[i]);
        failures += cmocka_run_group_tests(tests, NULL, NULL);
    }
    return failures != 0;
}
