/* What guards a step: skipping, loss scaling and the gradients' norm. */
#include "support/warnings.h"
#include "train/models.h"

static void a_skipped_step_changes_nothing_but_its_count(void **state)
{
    (void)state;
    static const tn_algorithm algorithms[] = {TN_SGD, TN_ADADELTA, TN_RANGER};
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        tn_optimizer optimizer = tn_optimizer_defaults(algorithms[i], 0.1);
        optimizer.schedule = &(tn_schedule){.size = sizeof(tn_schedule), .warm_up = 8};
        optimizer.flags = TN_OPTIMIZER_SKIP_NON_FINITE;
        optimizer.weight_decay = 0.1;
        optimizer.lookahead_steps = 2;
        session clean = open_given_gradient(&optimizer), spoilt = open_given_gradient(&optimizer);
        const float bad[] = {NAN, INFINITY, -INFINITY};
        for (size_t step = 0; step < COUNT_OF(bad); step++) {
            step_with(&spoilt, 1, bad[step]);
            assert_false(isfinite(state_of(&spoilt).gradient_norm));
            step_with(&spoilt, (float)step, -2);
            step_with(&clean, (float)step, -2);
        }
        assert_int_equal(state_of(&spoilt).skipped_steps, 3);
        assert_ok(tn_parameters_write(spoilt.set, "optimizer.skipped_steps", &(int32_t){0}, 4));
        assert_same_sets(&spoilt, &clean);
        session_close(&clean);
        session_close(&spoilt);
    }
}

static void a_sparse_step_is_scaled_and_skipped(void **state)
{
    (void)state;
    session s = open_session(TN_F32);
    tn_node table = tn_weight(s.graph, "w", TN_F32, TN_SHAPE(3), TN_UNIFORM, 1, 0);
    tn_node rows =
        tn_gather(table, tn_constant(s.graph, TN_I32, TN_SHAPE(2), (int32_t[]){2, 0}), 0);
    tn_optimizer sparse = tn_optimizer_defaults(TN_SPARSE_SGD, 1);
    sparse.loss_scale = 1024;
    tn_minimize(tn_multiply(rows, tn_input(s.graph, "g", TN_F32, TN_SHAPE(2))), &sparse);
    session_compile(&s);
    step_with(&s, 1, NAN);
    step_with(&s, 3, 4);
    assert_parameter(&s, "w", -3, 1, -2);
    session_close(&s);
}

/* The scales are those that PyTorch's GradScaler goes through. */
static void the_scale_backs_off_and_grows(void **state)
{
    (void)state;
    tn_optimizer sgd = tn_sgd(1);
    sgd.loss_scale = 8;
    sgd.loss_scale_interval = 2;
    session s = open_given_gradient(&sgd);
    static const float gradients[] = {1, INFINITY, 1, 1, 1, 1, NAN, NAN};
    static const double scales[] = {8, 4, 4, 8, 8, 16, 8, 4};
    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        step_with(&s, gradients[i], 2);
        assert_near(state_of(&s).loss_scale, scales[i], 0);
    }
    assert_parameter(&s, "w", -4, -9);
    for (int i = 0; i < 200; i++)
        step_with(&s, NAN, 0);
    step_with(&s, 1, 1);
    assert_parameter(&s, "w", -5, -10);
    session_close(&s);
}

static void the_norm_is_unscaled_and_from_before_clipping(void **state)
{
    (void)state;
    tn_optimizer sgd = tn_sgd(1);
    session s = open_given_gradient(&sgd);
    step_with(&s, 3, 4);
    assert_true(isnan(state_of(&s).gradient_norm));
    assert_near(state_of(&s).loss_scale, 1, 0);
    assert_fails(tn_parameters_get_optimizer_state(s.set, "other", NULL), TN_NOT_FOUND, "other");
    session_close(&s);
    for (int clips = 0; clips < 2; clips++) {
        sgd.flags = clips ? 0 : TN_OPTIMIZER_MEASURE_NORM;
        sgd.loss_scale = clips * 4096;
        sgd.max_gradient_norm = clips * 2.5;
        s = open_given_gradient(&sgd);
        step_with(&s, 3, 4);
        assert_near(state_of(&s).gradient_norm, 5, 1e-5);
        assert_parameter(&s, "w", clips ? -0.5 : -2, clips ? -1 : -3);
        session_close(&s);
    }
}

/* The gradients of this loss are below the smallest f16. */
static session train_on_a_tiny_loss(tn_type autocast, const tn_optimizer *optimizer, bool scales)
{
    session s = open_session(TN_F32);
    tn_node loss = add_loss(s.graph, &(training){language_model, .autocast = autocast});
    loss = tn_multiply(loss, tn_scalar(loss, 0x1p-24));
    tn_node weights[8], gradients[8];
    size_t count = tn_trainable(loss, weights, COUNT_OF(weights));
    tn_gradients(scales ? tn_scale_loss(loss, optimizer) : loss, weights, count, gradients);
    tn_apply_gradients(weights, gradients, count, optimizer);
    session_compile(&s);
    train_on(&s, 0, BATCH);
    return s;
}

static void f16_is_scaled_by_default(void **state)
{
    (void)state;
    tn_optimizer sgd = tn_sgd(0x1p24);
    const char *warnings = collect_warnings();
    session start = open_training(&(training){.model = language_model});
    session wide = train_on_a_tiny_loss(TN_F32, &sgd, true);
    session scaled = train_on_a_tiny_loss(TN_F16, &sgd, true);
    assert_true(drift(&scaled, &wide, &start) < 0.01);
    assert_near(state_of(&scaled).loss_scale, 65536, 0);
    assert_string_equal(warnings, "");
    session unscaled = train_on_a_tiny_loss(TN_F16, &sgd, false);
    assert_true(drift(&unscaled, &wide, &start) > 0.5);
    assert_contains(warnings, "tn_scale_loss");
    session_close(&start);
    session_close(&wide);
    session_close(&scaled);
    session_close(&unscaled);
}

static void f16_finds_its_scale_and_learns(void **state)
{
    (void)state;
    tn_optimizer adam = tn_adam(0.03);
    adam.loss_scale = 0x1p24;
    session s = open_training(&(training){language_model, .autocast = TN_F16, .optimizer = &adam});
    double first = train_on(&s, 0, BATCH), last = first;
    for (int step = 0; step < 60; step++)
        last = train_on(&s, 0, BATCH);
    assert_in_range(state_of(&s).skipped_steps, 5, 12);
    assert_true(last < first / 20);
    session_close(&s);
}

static void skipping_costs_what_clipping_does(void **state)
{
    (void)state;
    uint64_t memory[2];
    for (int skips = 0; skips < 2; skips++) {
        tn_optimizer adam = tn_adam(1);
        adam.flags = skips ? TN_OPTIMIZER_SKIP_NON_FINITE : 0;
        adam.max_gradient_norm = !skips;
        session s = open_session(TN_F32);
        tn_minimize(tn_linear(tn_input(s.graph, "x", TN_F32, TN_SHAPE(2, 512)), "l", 512), &adam);
        session_compile(&s);
        tn_plan_info info = {.size = sizeof info};
        assert_ok(tn_plan_get_info(s.plan, &info));
        memory[skips] = info.memory;
        session_close(&s);
    }
    assert_true(memory[1] < memory[0] + sizeof(float[512][512]) / 2);
}

static void assert_refused(tn_optimizer optimizer, const char *text)
{
    session s = open_session(TN_F32);
    tn_node w = tn_weight(s.graph, "w", TN_F32, TN_SCALAR, TN_UNIFORM, 1, 0);
    tn_apply_gradients(&w, &w, 1, &optimizer);
    assert_fails(tn_graph_status(s.graph), TN_BAD_ARGUMENT, text);
    session_close(&s);
}

static void senseless_fields_are_refused(void **state)
{
    (void)state;
    const uint32_t size = sizeof(tn_optimizer);
    assert_refused((tn_optimizer){.size = size, .loss_scale = 8}, "tn_scale_loss");
    assert_refused((tn_optimizer){.size = size, .loss_scale = NAN}, "loss scale must");
    assert_refused((tn_optimizer){.size = size, .loss_scale_growth = 0.5}, "growth");
    assert_refused((tn_optimizer){.size = size, .loss_scale_backoff = 2}, "backoff");
    assert_refused((tn_optimizer){.size = size, .loss_scale_interval = -1}, "interval");
    assert_refused((tn_optimizer){.size = size, .accumulate = -1}, "accumulate");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_skipped_step_changes_nothing_but_its_count),
        cmocka_unit_test(a_sparse_step_is_scaled_and_skipped),
        cmocka_unit_test(the_scale_backs_off_and_grows),
        cmocka_unit_test(the_norm_is_unscaled_and_from_before_clipping),
        cmocka_unit_test(f16_is_scaled_by_default),
        cmocka_unit_test(f16_finds_its_scale_and_learns),
        cmocka_unit_test(skipping_costs_what_clipping_does),
        cmocka_unit_test(senseless_fields_are_refused),
    };
    return RUN_ON_DEVICE(tests, argc, argv);
}
