/* Gradients that are accumulated over several runs, and training that is resumed among them. */
#include "train/models.h"

enum { PARTS = 4, PART = BATCH / PARTS };

static tn_node lookup_model(tn_node tokens, tn_type type)
{
    tn_node x = tn_embedding(tokens, "words", type, 2 * (int64_t)WORDS, WIDTH);
    return tn_linear(tn_reshape(x, TN_SHAPE(-1, (int64_t)WIDTH * TOKENS)), "head", WORDS);
}

static void check_against_whole_batches(model_fn *model, tn_optimizer optimizer, tn_type autocast,
                                        double bound)
{
    optimizer.schedule = &(tn_schedule){.size = sizeof(tn_schedule), .warm_up = 4};
    optimizer.max_gradient_norm = 0.5;
    optimizer.weight_decay = 0.1;
    session start = open_training(&(training){.model = model});
    session whole = open_training(&(training){model, .type = TN_F64, .optimizer = &optimizer});
    optimizer.accumulate = PARTS;
    session parts =
        open_training(&(training){model, autocast, .optimizer = &optimizer, .rows = PART});
    for (uint32_t first = 0; first < 3 * BATCH; first += BATCH) {
        train_on(&whole, first, BATCH);
        for (uint32_t part = 0; part < PARTS; part++) {
            assert_int_equal(state_of(&parts).accumulated_runs, part);
            train_on(&parts, first + part * PART, PART);
        }
        double norm = state_of(&whole).gradient_norm;
        assert_near(state_of(&parts).gradient_norm, norm, bound * norm);
    }
    assert_true(drift(&parts, &whole, &start) < bound);
    session_close(&start);
    session_close(&whole);
    session_close(&parts);
}

static void four_quarters_make_a_whole_batch(void **state)
{
    (void)state;
    check_against_whole_batches(language_model, tn_adam(0.05), TN_F32, 1e-4);
    check_against_whole_batches(lookup_model, tn_optimizer_defaults(TN_SPARSE_SGD, 1), TN_F32,
                                1e-4);
    tn_optimizer scaled = tn_momentum(0.5);
    scaled.loss_scale = 256;
    check_against_whole_batches(language_model, scaled, TN_F16, 0.005);
}

static void one_bad_run_skips_its_whole_step(void **state)
{
    (void)state;
    tn_optimizer sgd = tn_sgd(1);
    sgd.accumulate = 2;
    sgd.loss_scale = 8;
    session s = open_given_gradient(&sgd);
    step_with(&s, NAN, 1);
    step_with(&s, 1, 1);
    step_with(&s, 1, 2);
    assert_parameter(&s, "w", 1, 1);
    step_with(&s, 3, 6);
    assert_parameter(&s, "w", -1, -3);
    assert_int_equal(state_of(&s).skipped_steps, 1);
    assert_near(state_of(&s).loss_scale, 4, 0);
    session_close(&s);
}

static void plans_of_one_set_accumulate_together(void **state)
{
    (void)state;
    tn_optimizer sgd = tn_sgd(1);
    sgd.accumulate = 2;
    session s = open_given_gradient(&sgd);
    step_with(&s, 2, 4);
    tn_minimize(tn_parameter(s.graph, "w"), &sgd);
    session_compile(&s);
    assert_ok(tn_plan_run(s.plan));
    assert_parameter(&s, "w", -0.5, -1.5);
    session_close(&s);
}

static void only_the_last_run_pays_for_the_update(void **state)
{
    (void)state;
    tn_optimizer adam = tn_adam(1);
    adam.accumulate = 2;
    session s = open_given_gradient(&adam);
    set_floats(&s, "g", 1, 1);
    for (int run = 0; run < 3; run++) {
        assert_ok(tn_plan_profile(s.plan));
        tn_step_info step = {.size = sizeof step};
        size_t periodic = 0;
        for (size_t i = 0; tn_plan_step(s.plan, i, &step) == TN_OK; i++) {
            bool is_periodic = step.flags & TN_STEP_PERIODIC;
            periodic += is_periodic;
            assert_int_equal(step.time.end > 0, run == 1 || !is_periodic);
            for (size_t k = 0; k < step.need_count; k++)
                assert_in_range(step.needs[k], is_periodic ? i + 1 - periodic : 0, i - 1);
        }
        assert_true(periodic > 0);
    }
    session_close(&s);
}

/* Has no embedding, whose gradient a GPU sums in an order that changes from run to run. */
static tn_node dense_model(tn_node tokens, tn_type type)
{
    tn_node x = tn_reshape(tn_one_hot(tokens, type, WORDS), TN_SHAPE(-1, (int64_t)TOKENS * WORDS));
    return tn_linear(tn_tanh(tn_linear(x, "hidden", WIDTH)), "head", WORDS);
}

static void training_resumes_bit_for_bit_from_any_run(void **state)
{
    (void)state;
    tn_optimizer adam = tn_adam(0.01);
    adam.accumulate = 3;
    adam.loss_scale = 0x1p16;
    adam.loss_scale_growth = 16;
    adam.loss_scale_interval = 2;
    training how = {dense_model, TN_F16, .optimizer = &adam};
    session steady = open_training(&how), turns[] = {open_training(&how), open_training(&how)};
    for (uint32_t run = 0; run < 30; run++) {
        train_on(&steady, run * BATCH, BATCH);
        train_on(&turns[run % 2], run * BATCH, BATCH);
        copy_through_checkpoint(&turns[run % 2], &turns[1 - run % 2]);
        assert_same_sets(&turns[1 - run % 2], &steady);
    }
    assert_in_range(state_of(&steady).skipped_steps, 1, 8);
    session_close(&steady);
    session_close(&turns[0]);
    session_close(&turns[1]);
}

static void a_checkpoint_without_accumulation_starts_a_new_step(void **state)
{
    (void)state;
    tn_optimizer sgd = tn_sgd(1);
    session plain = open_given_gradient(&sgd);
    sgd.accumulate = 2;
    sgd.loss_scale = 8;
    session s = open_given_gradient(&sgd);
    step_with(&plain, 1, 1);
    step_with(&s, 100, 100);
    copy_through_checkpoint(&plain, &s);
    step_with(&s, 1, 2);
    step_with(&s, 1, 2);
    assert_parameter(&s, "w", -1, -2);
    session_close(&plain);
    session_close(&s);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(four_quarters_make_a_whole_batch),
        cmocka_unit_test(one_bad_run_skips_its_whole_step),
        cmocka_unit_test(plans_of_one_set_accumulate_together),
        cmocka_unit_test(only_the_last_run_pays_for_the_update),
        cmocka_unit_test(training_resumes_bit_for_bit_from_any_run),
        cmocka_unit_test(a_checkpoint_without_accumulation_starts_a_new_step),
    };
    return RUN_ON_DEVICE(tests, argc, argv);
}
