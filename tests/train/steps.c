/* What surrounds an optimiser's formula: schedules, settings, frozen and sparse weights, and state
 * that plans share. */
#include "graph/session.h"
#include "support/warnings.h"

static tn_node weight_of(session *s, const char *name, tn_shape shape, double value)
{
    return tn_weight(s->graph, name, TN_F32, shape, TN_UNIFORM, value, 0);
}

static void assert_factors(tn_context *context, tn_schedule schedule, const double *expected,
                           size_t count)
{
    session s = session_open(context);
    schedule.size = sizeof schedule;
    tn_output(tn_schedule_factor(&schedule, tn_range(s.graph, TN_I32, (int64_t)count, 0, 1)), "f");
    session_compile(&s);
    assert_ok(tn_plan_run(s.plan));
    check_floats(&s, "f", true, expected, count, __FILE__, __LINE__);
    session_close(&s);
}

static void schedules_follow_their_formulas(void **state)
{
    assert_factors(*state, (tn_schedule){.warm_up = 4}, LIST_OF(double, 0.25, 0.5, 0.75, 1, 1));
    assert_factors(*state, (tn_schedule){.decay = TN_DECAY_STEP, .steps = 2, .factor = 0.8},
                   LIST_OF(double, 1, 1, 0.8, 0.8, 0.64));
    assert_factors(*state, (tn_schedule){.decay = TN_DECAY_STEP, .steps = 2, .factor = 0},
                   LIST_OF(double, 1, 1, 0));
    assert_factors(
        *state,
        (tn_schedule){.decay = TN_DECAY_EXPONENTIAL, .warm_up = 2, .steps = 2, .factor = 0.25},
        LIST_OF(double, 0.5, 1, 1, 0.5, 0.25, 0.125));
    assert_factors(*state, (tn_schedule){.decay = TN_DECAY_LINEAR, .steps = 3, .factor = 0.1},
                   LIST_OF(double, 1, 0.7, 0.4, 0.1, 0.1));
    assert_factors(*state, (tn_schedule){.decay = TN_DECAY_COSINE, .warm_up = 1, .steps = 3},
                   LIST_OF(double, 1, 1, 0.75, 0.25, 0, 0));
}

static void rate_and_settings_change_between_runs(void **state)
{
    session s = session_open(*state);
    tn_optimizer sgd = tn_sgd(1);
    tn_minimize(tn_add(weight_of(&s, "a", TN_SCALAR, 10), weight_of(&s, "b", TN_SCALAR, 10)), &sgd);
    session_compile(&s);
    assert_ok(tn_plan_run(s.plan));
    assert_parameter(&s, "a", 9);

    tn_weight_settings settings = {.size = sizeof settings, .rate_scale = 0.5F, .weight_decay = 1};
    assert_ok(tn_parameters_set_rate(s.set, NULL, 0.5));
    assert_ok(tn_parameters_set_weight_settings(s.set, "b", &settings));
    assert_ok(tn_plan_run(s.plan));
    assert_parameter(&s, "a", 8.5);
    assert_parameter(&s, "b", 6.5);

    settings.clamp_low = 6;
    assert_fails(tn_parameters_set_weight_settings(s.set, "b", &settings), TN_BAD_ARGUMENT,
                 "clamp_low");
    settings.clamp_high = 7;
    assert_ok(tn_parameters_set_weight_settings(s.set, "b", &settings));
    assert_ok(tn_plan_run(s.plan));
    assert_parameter(&s, "b", 6);
    assert_fails(tn_parameters_set_weight_settings(s.set, "c", &settings), TN_NOT_FOUND, "\"c\"");
    assert_fails(tn_parameters_set_rate(s.set, "other", 1), TN_NOT_FOUND, "other.rate");
    assert_fails(tn_parameters_set_rate(s.set, NULL, NAN), TN_BAD_ARGUMENT, "finite");
    session_close(&s);
}

static void plans_of_one_set_share_the_optimiser(void **state)
{
    session s = session_open(*state);
    tn_schedule halving = {
        .size = sizeof halving, .decay = TN_DECAY_STEP, .steps = 1, .factor = 0.5};
    tn_optimizer momentum = tn_momentum(1);
    momentum.momentum = 0.5;
    momentum.schedule = &halving;
    tn_plan *plans[2];
    for (int i = 0; i < 2; i++) {
        tn_minimize(tn_broadcast(weight_of(&s, "w", TN_SCALAR, 0), TN_SHAPE(i + 1)), &momentum);
        session_compile(&s);
        plans[i] = s.plan;
        s.plan = NULL;
    }
    for (int run = 0; run < 3; run++)
        assert_ok(tn_plan_run(plans[run % 2]));
    assert_parameter(&s, "w", -(1 + 2.5 * 0.5 + 2.25 * 0.25));
    tn_plan_free(plans[0]);
    tn_plan_free(plans[1]);
    session_close(&s);
}

static void only_weights_that_the_loss_reaches_are_trained(void **state)
{
    session s = session_open(*state);
    tn_node trained = weight_of(&s, "trained", TN_SCALAR, 1), found[2];
    tn_node frozen = weight_of(&s, "frozen", TN_SCALAR, 2);
    tn_node stopped = tn_stop_gradient(weight_of(&s, "stopped", TN_SCALAR, 3));
    weight_of(&s, "unused", TN_SCALAR, 4);
    assert_ok(tn_parameters_freeze(s.set, "frozen", true));
    tn_node loss = tn_multiply(tn_multiply(trained, frozen), stopped);
    assert_int_equal(tn_trainable(loss, found, COUNT_OF(found)), 1);
    assert_ptr_equal(found[0], trained);
    tn_optimizer adamw = tn_adamw(0.5);
    tn_minimize(loss, &adamw);
    session_compile(&s);
    assert_ok(tn_plan_run(s.plan));
    assert_parameter(&s, "trained", 0.995 - 0.5);
    assert_parameter(&s, "frozen", 2);
    assert_parameter(&s, "stopped", 3);
    assert_parameter(&s, "unused", 4);
    tn_parameter_info info = {.size = sizeof info};
    assert_ok(tn_parameters_find(s.set, "optimizer.trained.exp_avg", &info));
    assert_int_equal(info.role, TN_ROLE_STATE);
    assert_int_equal(tn_parameters_find(s.set, "optimizer.frozen.exp_avg", &info), TN_NOT_FOUND);
    session_close(&s);
}

static void sparse_sgd_touches_only_the_rows_read(void **state)
{
    session s = session_open(*state);
    tn_node table = weight_of(&s, "table", TN_SHAPE(4, 2), 1);
    tn_node index = tn_input(s.graph, "index", TN_I32, TN_SHAPE(3));
    tn_node again = tn_gather(table, tn_slice(index, 0, 0, 1, 1), 0);
    tn_optimizer sparse = tn_optimizer_defaults(TN_SPARSE_SGD, 0.125);
    sparse.weight_decay = 1; /* which a dense step would apply to every row */
    tn_minimize(tn_add(tn_sum(tn_square(tn_gather(table, index, 0))), tn_sum(again)), &sparse);
    session_compile(&s);
    assert_ok(tn_plan_set(s.plan, "index", (const int32_t[]){0, 2, 2}, 3 * sizeof(int32_t)));
    assert_ok(tn_plan_run(s.plan));
    assert_parameter(&s, "table", 0.625, 0.625, 1, 1, 0.5, 0.5, 1, 1);
    session_close(&s);
}

static void many_gathers_make_one_gradient(void **state)
{
    enum { ROWS = 2000, WIDTH = 32, GATHERS = 64, TABLE_BYTES = sizeof(float[ROWS][WIDTH]) };
    static float table[ROWS][WIDTH];
    for (int sparse = 0; sparse < 2; sparse++) {
        session s = session_open(*state);
        tn_node weights = weight_of(&s, "table", TN_SHAPE(ROWS, WIDTH), 0), loss = NULL;
        tn_node tokens = tn_input(s.graph, "tokens", TN_I32, TN_SHAPE(GATHERS));
        int32_t rows[GATHERS];
        for (int i = 0; i < GATHERS; i++) {
            rows[i] = i % 2 * 7;
            tn_node row = tn_sum(tn_gather(weights, tn_slice(tokens, 0, i, 1, 1), 0));
            loss = loss ? tn_add(loss, row) : row;
        }
        tn_optimizer sgd = tn_optimizer_defaults(sparse ? TN_SPARSE_SGD : TN_SGD, 1);
        tn_minimize(loss, &sgd);
        session_compile(&s);
        tn_plan_info info = {.size = sizeof info};
        assert_ok(tn_plan_get_info(s.plan, &info));
        assert_in_range(info.memory, 0, (sparse ? 0 : TABLE_BYTES) + TABLE_BYTES / 4);
        assert_ok(tn_plan_set(s.plan, "tokens", rows, sizeof rows));
        assert_ok(run_and_wait(&s));
        assert_ok(tn_parameters_read(s.set, "table", table, sizeof table));
        assert_true(table[0][0] == -32 && table[7][WIDTH - 1] == -32 && table[1][0] == 0);
        session_close(&s);
    }
}

static void a_failed_check_changes_nothing(void **state)
{
    for (int uses_result = 0; uses_result < 2; uses_result++) {
        session s = session_open(*state);
        tn_node x = tn_input(s.graph, "x", TN_F32, TN_SHAPE(1)), gradients[2];
        tn_node weights[] = {weight_of(&s, "early", TN_SHAPE(1), 1),
                             weight_of(&s, "late", TN_SHAPE(1), 1)};
        tn_gradients(tn_add(weights[0], tn_multiply(weights[1], x)), weights, 2, gradients);
        tn_node checked = tn_check_finite(tn_sum(tn_softmax(gradients[1], 0)), "the late gradient");
        if (uses_result)
            gradients[1] = tn_multiply(gradients[1], checked);
        tn_optimizer adam = tn_adam(0.5);
        tn_apply_gradients(weights, gradients, 2, &adam);
        session_compile(&s);
        set_floats(&s, "x", NAN);
        assert_fails(run_and_wait(&s), TN_BAD_ARGUMENT, "the late gradient");
        int32_t steps;
        assert_ok(tn_parameters_read(s.set, "optimizer.step", &steps, sizeof steps));
        assert_int_equal(steps, 0);
        assert_parameter(&s, "early", 1);
        assert_parameter(&s, "optimizer.early.exp_avg", 0);
        set_floats(&s, "x", 2);
        assert_ok(run_and_wait(&s));
        assert_parameter(&s, "early", 0.5);
        assert_parameter(&s, "late", 0.5);
        session_close(&s);
    }
}

static void settings_that_stop_learning_get_a_warning(void **state)
{
    session s = session_open(*state);
    weight_of(&s, "w", TN_SHAPE(1), 1);
    const char *warnings = collect_warnings();
    tn_weight_settings settings = tn_weight_settings_defaults();
    assert_ok(tn_parameters_set_weight_settings(s.set, "w", &settings));
    assert_parameter(&s, "w.settings", 1, 0, 0, -INFINITY, INFINITY);
    assert_string_equal(warnings, "");
    settings = (tn_weight_settings){.size = sizeof settings, .weight_decay = 0.1F};
    assert_ok(tn_parameters_set_weight_settings(s.set, "w", &settings));
    assert_contains(warnings, "\"w\" has a rate_scale of 0");
    tn_schedule schedule = {.size = sizeof schedule, .decay = TN_DECAY_STEP, .steps = 10};
    tn_schedule_factor(&schedule, tn_input(s.graph, "step", TN_I32, TN_SCALAR));
    assert_contains(warnings, "factor is 0");
    session_close(&s);
}

static void the_clip_is_over_all_gradients(void **state)
{
    session s = session_open(*state);
    tn_node weights[] = {weight_of(&s, "a", TN_SCALAR, 3), weight_of(&s, "b", TN_SCALAR, 4)};
    tn_optimizer sgd = tn_sgd(1);
    sgd.max_gradient_norm = 1;
    tn_apply_gradients(weights, weights, 2, &sgd);
    session_compile(&s);
    assert_ok(tn_plan_run(s.plan));
    assert_parameter(&s, "a", 2.4);
    assert_parameter(&s, "b", 3.2);
    session_close(&s);
}

static void assert_optimizer_refused(tn_context *context, tn_optimizer optimizer, const char *text)
{
    session s = session_open(context);
    tn_minimize(weight_of(&s, "w", TN_SCALAR, 0), &optimizer);
    assert_fails(tn_graph_status(s.graph), TN_BAD_ARGUMENT, text);
    session_close(&s);
}

static void senseless_optimisers_are_refused(void **state)
{
    assert_optimizer_refused(*state, (tn_optimizer){.rate = 1}, "size of its struct");
    assert_optimizer_refused(*state, tn_adam(-1), "the rate");
    tn_optimizer optimizer = tn_adam(1);
    optimizer.flags = TN_OPTIMIZER_NESTEROV;
    assert_optimizer_refused(*state, optimizer, "Nesterov");
    optimizer = tn_adam(1);
    optimizer.smoothing = 1;
    assert_optimizer_refused(*state, optimizer, "below 1");
    optimizer = tn_sgd(1);
    optimizer.schedule = &(tn_schedule){.size = sizeof(tn_schedule), .decay = TN_DECAY_COSINE};
    assert_optimizer_refused(*state, optimizer, "the schedule's steps");
}

static void build_training(session *s)
{
    tn_graph_set_training(s->graph, true);
    tn_node x = tn_random_normal(s->graph, TN_F32, TN_SHAPE(8, 4));
    tn_node hidden = tn_dropout(tn_batch_norm(tn_linear(x, "l1", 6), "n1", 1e-5, 0.1), 0.25);
    tn_optimizer adam = tn_adam(0.01);
    tn_minimize(tn_mean(tn_squared_difference(tn_linear(hidden, "l2", 4), x)), &adam);
    session_compile(s);
}

static void run_steps(session *s, int count)
{
    for (int step = 0; step < count; step++)
        assert_ok(tn_plan_run(s->plan));
}

/* The set is all the state there is: a copy of it goes on to the same bits. */
static void training_resumes_from_a_copy_of_the_set(void **state)
{
    session first = session_open(*state), second = session_open(*state);
    assert_ok(tn_parameters_seed(first.set, 3));
    build_training(&first);
    run_steps(&first, 5);
    char data[2][256];
    tn_parameter_info info = {.size = sizeof info};
    for (size_t i = 0; tn_parameters_at(first.set, i, &info) == TN_OK; i++) {
        assert_ok(tn_parameters_read(first.set, info.name, data[0], info.bytes));
        assert_ok(
            tn_parameters_add(second.set, info.name, info.role, info.type, info.shape, data[0]));
    }
    build_training(&second);
    run_steps(&first, 5);
    run_steps(&second, 5);
    for (size_t i = 0; tn_parameters_at(first.set, i, &info) == TN_OK; i++) {
        assert_ok(tn_parameters_read(first.set, info.name, data[0], info.bytes));
        assert_ok(tn_parameters_read(second.set, info.name, data[1], info.bytes));
        assert_memory_equal(data[0], data[1], info.bytes);
    }
    int32_t steps = 0;
    assert_ok(tn_parameters_read(second.set, "optimizer.step", &steps, sizeof steps));
    assert_int_equal(steps, 10);
    session_close(&first);
    session_close(&second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schedules_follow_their_formulas),
        cmocka_unit_test(rate_and_settings_change_between_runs),
        cmocka_unit_test(plans_of_one_set_share_the_optimiser),
        cmocka_unit_test(only_weights_that_the_loss_reaches_are_trained),
        cmocka_unit_test(sparse_sgd_touches_only_the_rows_read),
        cmocka_unit_test(many_gathers_make_one_gradient),
        cmocka_unit_test(a_failed_check_changes_nothing),
        cmocka_unit_test(settings_that_stop_learning_get_a_warning),
        cmocka_unit_test(the_clip_is_over_all_gradients),
        cmocka_unit_test(senseless_optimisers_are_refused),
        cmocka_unit_test(training_resumes_from_a_copy_of_the_set),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_context);
}
