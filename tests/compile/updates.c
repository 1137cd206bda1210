/* A scatter into a parameter that is assigned the result, as a cache of keys is written. */
#include "session.h"

enum { ROWS = 4096, WIDTH = 4, STEPS = 3 };

typedef enum reading { NEW_ROWS, OLD_ROWS_TOO, ALL_AS_OUTPUT, INTO_A_TWIN, CHECKED } reading;

/* Writes x at a position that advances, and sums the table, whose elements start at 1. */
static void build(session *run, reading read)
{
    static float ones[ROWS * WIDTH];
    for (size_t i = 0; i < COUNT_OF(ones); i++)
        ones[i] = 1;
    assert_ok(tn_parameters_add(run->set, "at", TN_ROLE_STATE, TN_I32, TN_SHAPE(1), (int[]){0}));
    tn_node table = f32_parameter(run, "table", TN_SHAPE(ROWS, WIDTH), ones);
    tn_node at = tn_parameter(run->graph, "at"), x = f32_input(run, "x", TN_SHAPE(1, WIDTH));
    tn_node written = tn_scatter(table, at, x, 0, TN_METHOD_REPLACE);
    tn_assign(table, written);
    tn_assign(at, tn_add(at, tn_scalar(at, 1)));
    tn_node sum = tn_sum(tn_negate(tn_negate(written)));
    tn_output(read == OLD_ROWS_TOO ? tn_sum(tn_maximum(tn_minimum(table, sum), written)) : sum,
              "y");
    if (read == ALL_AS_OUTPUT)
        tn_output(written, "all");
    if (read == INTO_A_TWIN)
        tn_assign(f32_parameter(run, "twin", TN_SHAPE(ROWS, WIDTH), ones), written);
    compile(run, read == CHECKED ? TN_PLAN_CHECK_FINITE : 0);
}

static void assert_rows(const float *table)
{
    for (int i = 0; i < ROWS * WIDTH; i++)
        assert_true(table[i] == (i < STEPS * WIDTH ? 2 : 1));
}

static void rows_accumulate_and_are_read_in_the_same_run(void **state)
{
    static float table[ROWS * WIDTH];
    for (reading read = NEW_ROWS; read <= CHECKED; read++) {
        session run = start_or_skip(*state);
        build(&run, read);
        assert_ok(tn_plan_set(run.plan, "x", (float[]){2, 2, 2, 2}, WIDTH * sizeof(float)));
        for (int step = 1; step <= STEPS; step++) {
            assert_ok(tn_plan_run(run.plan));
            assert_output(run.plan, "y", (float)((ROWS + step) * WIDTH));
        }
        assert_ok(tn_parameters_read(run.set, read == INTO_A_TWIN ? "twin" : "table", table,
                                     sizeof table));
        assert_rows(table);
        if (read == ALL_AS_OUTPUT) {
            assert_ok(
                tn_parameters_write(run.set, "table", (float[ROWS * WIDTH]){0}, sizeof table));
            assert_ok(tn_plan_get(run.plan, "all", table, sizeof table));
            assert_rows(table);
        }
        finish(&run);
    }
}

static void the_table_is_not_copied(void **state)
{
    session run = start_or_skip(*state);
    build(&run, NEW_ROWS);
    assert_true(info_of(run.plan).memory < ROWS * WIDTH * sizeof(float));
    finish(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(rows_accumulate_and_are_read_in_the_same_run, "cpu"),
        cmocka_unit_test_prestate(rows_accumulate_and_are_read_in_the_same_run, "vulkan"),
        cmocka_unit_test_prestate(rows_accumulate_and_are_read_in_the_same_run, "faulty:late=1"),
        cmocka_unit_test_prestate(rows_accumulate_and_are_read_in_the_same_run,
                                  "faulty:refuse=reduce,cpu"),
        cmocka_unit_test_prestate(the_table_is_not_copied, "cpu"),
        cmocka_unit_test_prestate(the_table_is_not_copied, "vulkan"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
