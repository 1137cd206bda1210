/* A session over changing shapes: its results, the plans it keeps, its tensors and its failures. */
#include "twins.h"

static void every_length_is_right_as_memory_grows(void **state)
{
    twins pair;
    open_twins(&pair, *state, encoder, 0);
    const int64_t lengths[] = {5, 9, 5, 200, 5, 9, 1, 200, 1500, 9};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        run_twins(&pair, lengths[i]);
    assert_int_equal(pair.builds, 5);
    close_twins(&pair);
}

static void the_plan_used_least_recently_goes(void **state)
{
    twins pair;
    open_twins(&pair, *state, encoder, 2);
    const int lengths[] = {5, 9, 5, 7, 5, 9}, builds[] = {1, 2, 2, 3, 3, 4};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        run_twins(&pair, lengths[i]);
        assert_int_equal(pair.builds, builds[i]);
    }
    assert_int_equal(info_of(pair.session).plans, 2);
    assert_int_equal(info_of(pair.session).plans_made, 4);
    close_twins(&pair);
}

/* The set-up steps that the latest profile ran and that compute `nodes`. */
static int count_set_up(tn_session *session, const char *nodes)
{
    tn_plan *plan;
    assert_ok(tn_session_plan(session, 0, &plan));
    assert_fails(tn_session_plan(session, 1, &plan), TN_NOT_FOUND, "no plan");
    int count = 0;
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        count += step.flags & TN_STEP_SETUP && step.time.end > 0 && strstr(step.nodes, nodes);
    return count;
}

static void profile_length(twins *pair, int64_t length)
{
    assert_ok(tn_session_set(pair->session, "ids", TN_I32, TN_SHAPE(length), ids_for(length)));
    assert_ok(tn_session_profile(pair->session));
    assert_like_twin(pair, length);
}

static void what_comes_from_weights_is_computed_once(void **state)
{
    twins pair;
    open_twins(&pair, *state, encoder, 0);
    profile_length(&pair, 9);
    assert_true(count_set_up(pair.session, "norm") > 0);
    profile_length(&pair, 5);
    assert_int_equal(count_set_up(pair.session, "norm"), 0);
    assert_true(count_set_up(pair.session, "positions") > 0);
    profile_length(&pair, 5);
    assert_int_equal(count_set_up(pair.session, ""), 0);

    tn_parameters *sets[] = {pair.set, pair.reference_set};
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        assert_ok(tn_parameters_initialize(sets[i], "norm.running_var", TN_UNIFORM, 3, 1));
    profile_length(&pair, 9);
    assert_true(count_set_up(pair.session, "norm") > 0);
    profile_length(&pair, 5);
    assert_int_equal(count_set_up(pair.session, "norm"), 0);
    close_twins(&pair);
}

static void trainer(tn_node ids)
{
    tn_graph_set_training(tn_node_graph(ids), true);
    tn_node logits = tn_linear(tn_dropout(encode(ids), 0.25), "head", WORDS);
    tn_node loss = tn_mean(tn_softmax_crossentropy(logits, ids));
    tn_output(logits, "y");
    tn_optimizer optimizer = tn_momentum(0.5);
    optimizer.accumulate = 3;
    tn_minimize(loss, &optimizer);
}

/* The logits follow dropout's counter, the momentum, the running statistics and the rate. */
static void training_goes_on_across_shapes(void **state)
{
    twins pair;
    open_twins(&pair, *state, trainer, 2);
    const int64_t lengths[] = {6, 11, 6, 40, 11, 11, 6, 40, 6, 11};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        run_twins(&pair, lengths[i]);
        if (i != 2)
            continue;
        assert_ok(tn_parameters_set_rate(pair.set, NULL, 0.1));
        assert_ok(tn_parameters_set_rate(pair.reference_set, NULL, 0.1));
    }
    tn_optimizer_state reached = {.size = sizeof reached};
    assert_ok(tn_parameters_get_optimizer_state(pair.set, NULL, &reached));
    assert_int_equal(reached.accumulated_runs, 1);
    close_twins(&pair);
}

/* y = the first `count` elements of x, plus `shift`. */
static tn_status build_prefix(void *user, tn_session *session, tn_graph *graph)
{
    ++*(int *)user;
    const void *count;
    TN_TRY(tn_session_input_value(session, "count", &count));
    tn_node kept = tn_slice(tn_session_input_node(session, "x"), 0, 0, *(const int32_t *)count, 1);
    tn_output(tn_add(kept, tn_input(graph, "shift", TN_F32, TN_SCALAR)), "y");
    tn_output(tn_constant(graph, TN_I32, TN_SCALAR, count), "length");
    return TN_OK;
}

static void set_count(tn_session *session, int32_t count)
{
    assert_ok(tn_session_set(session, "count", TN_I32, TN_SCALAR, &count));
}

static void values_decide_shapes_and_tensors_stay_on_the_device(void **state)
{
    tn_context *context = open_or_skip(*state, 0);
    tn_parameters *set = tn_parameters_new(context);
    tn_session *session;
    int builds = 0;
    assert_ok(tn_session_new(set, build_prefix, &builds, NULL, &session));
    static float x[3000] = {1, 2, 3, 4};
    tn_tensor *tensor;
    assert_ok(tn_tensor_new(tn_context_device(context, 0), TN_F32, TN_SHAPE(3000), &tensor));
    assert_ok(tn_tensor_write(tensor, 0, x, sizeof x));
    assert_ok(tn_session_set_tensor(session, "x", tensor));
    assert_ok(tn_session_set(session, "shift", TN_F32, TN_SCALAR, &(float){10}));

    /* The first three runs read the first x, although its tensor is written meanwhile. */
    const int32_t counts[] = {4, 2, 4, 3, 2};
    const float firsts[] = {11, 11, 11, 21, 31};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        set_count(session, counts[i]);
        assert_ok(tn_session_run(session));
        assert_ok(tn_session_get_tensor(session, "y", tensor));
        if (i >= 2)
            assert_ok(tn_session_set_tensor(session, "x", tensor));
        assert_true(tn_shape_equal(tn_tensor_shape(tensor), TN_SHAPE(counts[i])));
        float y[4];
        int32_t length;
        assert_ok(tn_tensor_read(tensor, 0, y, counts[i] * sizeof *y));
        assert_ok(tn_session_get(session, "length", &length, sizeof length));
        assert_int_equal(length, counts[i]);
        for (int k = 0; k < length; k++)
            assert_true(y[k] == firsts[i] + (float)k);
    }
    assert_int_equal(builds, 4);

    assert_ok(tn_session_set(session, "shift", TN_F32, TN_SHAPE(2), x));
    assert_fails(tn_session_run(session), TN_BAD_ARGUMENT, "f32[2], but the graph takes f32[]");
    tn_session_unset(session, "shift");
    assert_fails(tn_session_run(session), TN_NOT_FOUND, "\"shift\" has not been set");
    tn_tensor_free(tensor);
    tn_session_free(session);
    tn_parameters_free(set);
    tn_close(context);
}

/* A length of 13 does not fit, and one of 17 needs more memory than there is. */
static void fussy(tn_node ids)
{
    int64_t length = tn_node_shape(ids).sizes[0];
    tn_node x = encode(ids);
    if (length == 13)
        x = tn_reshape(x, TN_SHAPE(2, WIDTH));
    tn_output(x, "y");
    if (length == 17)
        tn_output(tn_broadcast(tn_cast(tn_sum(x), TN_F64), TN_SHAPE(BEYOND_MEMORY)), "huge");
}

static void a_failed_run_names_its_cause_and_spoils_nothing(void **state)
{
    twins pair;
    open_twins(&pair, *state, fussy, 0);
    tn_session *session = pair.session;
    float y[5 * WIDTH];
    assert_fails(tn_session_run(session), TN_NOT_FOUND, "\"ids\" has not been set");
    run_twins(&pair, 5);
    assert_fails(tn_session_get(session, "z", y, sizeof y), TN_NOT_FOUND, "it has \"y\"");
    assert_fails(tn_session_get(session, "y", y, 4), TN_BAD_ARGUMENT, "f32[5, 32]");
    assert_fails(tn_session_set(session, "ids", TN_I32, TN_SHAPE(-1), y), TN_BAD_ARGUMENT, "[-1]");
    assert_ok(tn_session_run(session));
    assert_like_twin(&pair, 5);

    assert_fails(run_length(session, 13), TN_BAD_ARGUMENT, "reshape");
    assert_fails(tn_session_get(session, "y", y, sizeof y), TN_BAD_ARGUMENT, "no outputs");
    run_twins(&pair, 5);
    assert_fails(run_length(session, 17), TN_OUT_OF_MEMORY, "bytes");
    run_twins(&pair, 5);

    /* A bad index is reported although another plan has run since. */
    assert_ok(tn_session_set(session, "ids", TN_I32, TN_SHAPE(2), (int32_t[]){1, WORDS}));
    assert_ok(tn_session_run(session));
    assert_ok(run_length(session, 5));
    assert_fails(tn_session_get(session, "y", y, sizeof y), TN_BAD_INDEX, "index");
    assert_like_twin(&pair, 5);
    close_twins(&pair);
}

int main(int argc, char **argv)
{
    char *devices = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_length_is_right_as_memory_grows, devices),
        cmocka_unit_test_prestate(the_plan_used_least_recently_goes, devices),
        cmocka_unit_test_prestate(what_comes_from_weights_is_computed_once, devices),
        cmocka_unit_test_prestate(training_goes_on_across_shapes, devices),
        cmocka_unit_test_prestate(values_decide_shapes_and_tensors_stay_on_the_device, devices),
        cmocka_unit_test_prestate(a_failed_run_names_its_cause_and_spoils_nothing, devices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
