/* What must hold over several runs of a plan, on every device. */
#include "graph/probes.h"

static session open_on(void **state)
{
    devices *on = *state;
    if (!on->context)
        on->context = open_or_skip(on->name, TN_OPEN_STRICT);
    return session_open(on->context);
}

void bad_indices_fail_once(void **state)
{
    session s = open_on(state);
    tn_node table = tn_constant(s.graph, TN_F32, TN_SHAPE(2, 2), (const float[]){1, 2, 3, 4});
    tn_node index = tn_input(s.graph, "index", TN_I32, TN_SHAPE(2, 1));
    tn_output(tn_gather_elements(table, index, 1), "y");
    session_compile(&s);
    /* Position 2 of the first row must not reach the second. */
    assert_ok(tn_plan_set(s.plan, "index", (const int32_t[]){2, 1}, 2 * sizeof(int32_t)));
    assert_ok(tn_plan_run(s.plan));
    assert_fails(tn_plan_wait(s.plan), TN_BAD_INDEX, "gather");
    assert_output(&s, "y", 0, 4);
    assert_ok(tn_plan_set(s.plan, "index", (const int32_t[]){1, 0}, 2 * sizeof(int32_t)));
    assert_ok(tn_plan_run(s.plan));
    assert_output(&s, "y", 2, 3);
    session_close(&s);
}

/* loss = sum(x first second): the gradient by `first` needs `second` as it was before the step. */
void updates_leave_old_weights_to_gradients(void **state)
{
    session s = open_on(state);
    tn_node first = tn_weight(s.graph, "first", TN_F32, TN_SHAPE(2, 2), TN_UNIFORM, 1, 0);
    tn_node second = tn_weight(s.graph, "second", TN_F32, TN_SHAPE(2, 2), TN_UNIFORM, 3, 0);
    tn_node x = tn_input(s.graph, "x", TN_F32, TN_SHAPE(1, 2));
    tn_optimizer sgd = tn_sgd(0.5);
    tn_minimize(tn_sum(tn_matmul(tn_matmul(x, first), second)), &sgd);
    session_compile(&s);
    set_floats(&s, "x", 1, 2);
    assert_ok(tn_plan_run(s.plan));
    assert_parameter(&s, "first", -2, -2, -5, -5);
    assert_parameter(&s, "second", 1.5, 1.5, 1.5, 1.5);
    session_close(&s);
}

enum { DRAWS = 1001 };

static void draw_twice(session s, float values[2][DRAWS])
{
    assert_ok(tn_parameters_seed(s.set, 7));
    tn_output(tn_random_uniform(s.graph, TN_F32, TN_SHAPE(DRAWS)), "u");
    session_compile(&s);
    for (int run = 0; run < 2; run++) {
        assert_ok(tn_plan_run(s.plan));
        assert_ok(tn_plan_get(s.plan, "u", values[run], sizeof values[run]));
    }
    session_close(&s);
}

void random_bits_agree(void **state)
{
    float actual[2][DRAWS], expected[2][DRAWS];
    draw_twice(open_on(state), actual);
    draw_twice(session_open(((const devices *)*state)->reference), expected);
    assert_memory_equal(actual, expected, sizeof actual);
    assert_memory_not_equal(actual[0], actual[1], sizeof actual[0]);
}

void check_finite_names_the_tensor(void **state)
{
    session s = open_on(state);
    tn_node x = tn_input(s.graph, "x", TN_F32, TN_SHAPE(2));
    tn_node y = tn_check_finite(tn_sqrt(x), "the root");
    tn_output(y, "y");
    tn_output(slope(y, x), "dx");
    session_compile(&s);
    set_floats(&s, "x", 4, -1);
    assert_fails(run_and_wait(&s), TN_BAD_ARGUMENT, "the root holds a NaN");
    set_floats(&s, "x", 4, 1);
    assert_ok(run_and_wait(&s));
    assert_output(&s, "y", 2, 1);
    assert_output(&s, "dx", 0.25, 0.5);
    session_close(&s);
}
