/* A host that ends a run early, as for Ctrl-C. */
#include "support/test.h"

#include <unistd.h>

enum { SIDE = 32, LAYERS = 4, PAST_DUE_MICROSECONDS = 110000 };

typedef struct question {
    bool answer;
    int asked;
} question;

static bool ask(void *user)
{
    question *self = user;
    self->asked++;
    return self->answer;
}

static void run_when_due(tn_plan *plan, bool answer)
{
    question self = {answer, 0};
    tn_set_interrupt(ask, &self);
    usleep(PAST_DUE_MICROSECONDS);
    tn_status status = tn_plan_run(plan);
    tn_set_interrupt(NULL, NULL);
    assert_int_equal(status, answer ? TN_INTERRUPTED : TN_OK);
    assert_true(self.asked > 0);
}

static void an_interrupted_plan_runs_again(void **state)
{
    (void)state;
    tn_context *context;
    assert_ok(tn_open("cpu", &context));
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(SIDE, SIDE)), y = x;
    for (int layer = 0; layer < LAYERS; layer++)
        y = tn_matmul(y, x);
    tn_output(y, "y");
    tn_plan *plan;
    assert_ok(tn_compile(graph, NULL, &plan));
    float values[SIDE][SIDE] = {0};
    for (int i = 0; i < SIDE; i++)
        values[i][i] = 2;
    assert_ok(tn_plan_set(plan, "x", values, sizeof values));

    run_when_due(plan, true);
    run_when_due(plan, false);
    assert_ok(tn_plan_get(plan, "y", values, sizeof values));
    assert_true(values[SIDE - 1][SIDE - 1] == 2 << LAYERS && values[0][1] == 0);

    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_interrupted_plan_runs_again)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
