/* Autocast: the types that ops give, and training in 16 bits against the same model in f64. */
#include "support/warnings.h"
#include "train/models.h"

static void ops_give_pytorchs_types(void **state)
{
    (void)state;
    session s = open_session(TN_F32);
    tn_node x = tn_input(s.graph, "x", TN_F32, TN_SHAPE(4, 4));
    tn_node labels = tn_input(s.graph, "labels", TN_I32, TN_SHAPE(4));
    tn_graph_set_training(s.graph, true);
    tn_graph_set_autocast(s.graph, TN_BF16);
    tn_node h = tn_matmul(x, x), image = tn_reshape(x, TN_SHAPE(2, 2, 4));
    tn_node filters = tn_reshape(x, TN_SHAPE(4, 2, 2)),
            row = tn_weight(s.graph, "row", TN_F32, TN_SHAPE(4), TN_NORMAL, 0, 1);
    const tn_node narrow[] = {
        h,
        tn_gemm(x, h, row, 2, 3, 0),
        tn_linear(h, "linear", 3),
        tn_conv(image, filters, row, NULL),
        tn_conv_transpose(image, image, NULL, NULL),
        tn_batch_norm(h, "batch", 1e-5, 0.1),
        tn_gelu(h),
        tn_attention(x, h, x, x, NULL),
        tn_dropout(h, 0.5),
        tn_multiply(h, tn_sum(x)),
        tn_swiglu_feed_forward(x, "swiglu", 2),
    };
    const tn_node wide[] = {
        tn_add(x, h),
        tn_subtract(h, row),
        tn_add_n((tn_node[]){h, x, h}, 3),
        tn_concat((tn_node[]){h, x}, 2, 0),
        tn_stack((tn_node[]){h, x}, 2, 0),
        tn_where(tn_less(h, x), h, x),
        tn_scatter_add(x, labels, h, 0),
        tn_layer_norm(h, "layer", 1e-5),
        tn_rms_norm(h, "rms", 1e-5),
        tn_softmax(h, 1),
        tn_log_softmax(h, 1),
        tn_softmax_crossentropy(h, labels),
        tn_softmax_crossentropy(h, x),
        tn_crossentropy(h, h),
        tn_power_error(h, h, 2),
        tn_sum(h),
        tn_mean(h),
        tn_exp(h),
        tn_square(h),
        tn_cumulative_sum(h, 0),
    };
    assert_ok(tn_graph_status(s.graph));
    for (size_t i = 0; i < COUNT_OF(narrow); i++)
        assert_int_equal(tn_node_type(narrow[i]), TN_BF16);
    for (size_t i = 0; i < COUNT_OF(wide); i++)
        assert_int_equal(tn_node_type(wide[i]), TN_F32);
    tn_parameter_info info = {.size = sizeof info};
    for (size_t i = 0; tn_parameters_at(s.set, i, &info) == TN_OK; i++)
        assert_true(info.type == TN_F32 || info.type == TN_I32);

    tn_node exact = tn_cast(x, TN_F64), whole = tn_cast(x, TN_I32);
    assert_int_equal(tn_node_type(tn_matmul(exact, exact)), TN_F64);
    assert_int_equal(tn_node_type(tn_matmul(whole, whole)), TN_I32);
    tn_graph_set_autocast(s.graph, TN_F32);
    assert_int_equal(tn_node_type(tn_matmul(x, x)), TN_F32);
    assert_int_equal(tn_node_type(tn_linear(h, "linear", 3)), TN_F32);
    assert_ok(tn_graph_status(s.graph));
    tn_add(x, exact);
    assert_fails(tn_graph_status(s.graph), TN_BAD_ARGUMENT, "f32 and f64 do not mix");
    session_close(&s);
}

static void other_types_are_refused(void **state)
{
    (void)state;
    session s = open_session(TN_F32);
    tn_graph_set_autocast(NULL, TN_F16);
    tn_graph_set_autocast(s.graph, TN_I8);
    assert_fails(tn_graph_status(s.graph), TN_BAD_ARGUMENT, "bf16, f16, or f32");
    session_close(&s);
}

/* One step of SGD moves each weight by its gradient. */
static void check_gradients(model_fn *model, tn_type autocast, double bound)
{
    tn_optimizer sgd = tn_sgd(1);
    tn_optimizer scaled = sgd; /* the default scale would begin with steps that are skipped */
    scaled.loss_scale = autocast == TN_F16 ? 256 : 0;
    session exact = open_training(&(training){.model = model, .type = TN_F64, .optimizer = &sgd});
    session start = open_training(&(training){.model = model, .optimizer = &sgd});
    session mixed =
        open_training(&(training){.model = model, .autocast = autocast, .optimizer = &scaled});
    double loss = train_on(&exact, 0, BATCH);
    assert_near(train_on(&mixed, 0, BATCH), loss, bound * loss / 4);
    double error = drift(&mixed, &exact, &start);
    assert_true(error < bound);
    assert_true(error > bound / 200); /* or it did not compute in 16 bits */
    session_close(&exact);
    session_close(&start);
    session_close(&mixed);
}

static void a_language_model_has_the_gradients_of_f64(void **state)
{
    (void)state;
    check_gradients(language_model, TN_BF16, 0.02);
    check_gradients(language_model, TN_F16, 0.003);
}

static void a_convolutional_model_has_the_gradients_of_f64(void **state)
{
    (void)state;
    check_gradients(convolutional_model, TN_BF16, 0.04);
    check_gradients(convolutional_model, TN_F16, 0.005);
}

/* The loss that a new plan on a new set gives for the session's weights. */
static double fresh_loss(const session *s)
{
    session fresh = open_training(&(training){language_model, .autocast = TN_BF16});
    copy_through_checkpoint(s, &fresh);
    double loss = train_on(&fresh, 0, BATCH);
    session_close(&fresh);
    return loss;
}

static void assert_sees_its_weights(session *s, double *previous)
{
    double expected = fresh_loss(s), loss = train_on(s, 0, BATCH);
    assert_near(loss, expected, 2e-3 * expected);
    assert_true(fabs(loss - *previous) > 0.02 * expected);
    *previous = loss;
}

static void the_narrow_copy_follows_every_write(void **state)
{
    (void)state;
    tn_optimizer sgd = tn_sgd(0.2);
    training how = {language_model, .autocast = TN_BF16, .optimizer = &sgd};
    session s = open_training(&how), start = open_training(&how);
    session wide = {s.set, tn_graph_new(s.set), NULL}, reader = {s.set, tn_graph_new(s.set), NULL};
    compile_training(&wide, &(training){language_model, .optimizer = &sgd});
    compile_training(&reader, &(training){language_model, .autocast = TN_BF16});
    assert_int_equal(tn_parameters_count(s.set), tn_parameters_count(start.set));
    double loss = 0;
    assert_sees_its_weights(&s, &loss);
    assert_sees_its_weights(&s, &loss);
    assert_sees_its_weights(&reader, &loss);

    copy_through_checkpoint(&start, &s);
    assert_sees_its_weights(&s, &loss);
    train_on(&wide, 0, BATCH);
    assert_sees_its_weights(&s, &loss);
    assert_ok(tn_parameters_initialize(s.set, "down.weight", TN_NORMAL, 0, 2));
    assert_sees_its_weights(&reader, &loss);
    tn_plan_free(s.plan);
    s.plan = NULL;
    train_on(&wide, 0, BATCH);
    assert_sees_its_weights(&reader, &loss);

    wide.set = reader.set = NULL;
    session_close(&wide);
    session_close(&reader);
    session_close(&start);
    session_close(&s);
}

static tn_plan_info compile_linear(session *s, tn_type autocast, const tn_optimizer *optimizer)
{
    tn_graph_set_autocast(s->graph, autocast);
    tn_node x = tn_input(s->graph, "x", autocast, TN_SHAPE(2, 512));
    tn_node y = tn_linear_with(x, "l", 512, TN_LAYER_NO_BIAS);
    tn_output(y, "y");
    if (optimizer)
        tn_minimize(tn_sum(tn_square(y)), optimizer);
    session_compile(s);
    tn_plan_info info = {.size = sizeof info};
    assert_ok(tn_plan_get_info(s->plan, &info));
    return info;
}

static void the_narrow_copy_costs_a_plan_no_kernel_and_no_memory(void **state)
{
    (void)state;
    tn_optimizer adam = tn_adam(0.1);
    session s = open_session(TN_F32);
    size_t tensors = 0;
    for (int trains = 0; trains < 2; trains++) {
        tn_plan_info wide = compile_linear(&s, TN_F32, trains ? &adam : NULL);
        tensors = tn_parameters_count(s.set);
        tn_plan_info narrow = compile_linear(&s, TN_BF16, trains ? &adam : NULL);
        assert_int_equal(narrow.steps, wide.steps);
        assert_true(narrow.memory < wide.memory + sizeof(uint16_t[512][512]));
        assert_int_equal(tn_parameters_count(s.set), tensors);
    }
    session_close(&s);
}

/* The reference plugin, but for counting the maps that it runs. */
static struct {
    const tn_plugin *inner;
    tn_status (*launch)(void *device, const tn_launch *launch);
    size_t maps;
} counting;

static tn_status count_launch(void *device, const tn_launch *launch)
{
    counting.maps++;
    return counting.launch(device, launch);
}

static tn_status prepare_counted_map(void *device, const tn_op *op, tn_kernel *kernel)
{
    TN_TRY(counting.inner->ops->map(device, op, kernel));
    if (kernel) {
        counting.launch = kernel->launch;
        kernel->launch = count_launch;
    }
    return TN_OK;
}

static const tn_plugin *counting_plugin(const tn_host *host)
{
    (void)host;
    static tn_plugin plugin;
    static tn_op_table ops;
    plugin = *counting.inner;
    ops = *plugin.ops;
    ops.map = prepare_counted_map;
    plugin.name = "counting";
    plugin.ops = &ops;
    return &plugin;
}

static size_t maps_in_two_runs(session *s)
{
    counting.maps = 0;
    train_on(s, 0, BATCH);
    train_on(s, 0, BATCH);
    return counting.maps;
}

static void only_a_write_from_elsewhere_makes_the_copies_again(void **state)
{
    (void)state;
    void *handle;
    tn_context *reference = open_or_skip("reference", TN_OPEN_STRICT);
    counting.inner = tn_device_get_plugin(tn_context_device(reference, 0), &handle);
    assert_ok(tn_plugin_register(counting_plugin, NULL));
    tn_context *context = open_or_skip("counting", TN_OPEN_STRICT);
    tn_optimizer sgd = tn_sgd(0.1);
    for (sgd.accumulate = 1; sgd.accumulate <= 2; sgd.accumulate++) {
        session s = session_open(context);
        training how = {language_model, .autocast = TN_BF16, .optimizer = &sgd};
        compile_training(&s, &how);
        size_t first = maps_in_two_runs(&s), steady = maps_in_two_runs(&s);
        assert_ok(tn_parameters_initialize(s.set, "up.weight", TN_NORMAL, 0, 1));
        size_t deriving = maps_in_two_runs(&s) - steady;
        assert_in_range(deriving, 1, 3);
        compile_training(&s, &how);
        assert_int_equal(maps_in_two_runs(&s), first - deriving);
        session_close(&s);
    }
    tn_close(context);
    tn_close(reference);
}

/* 1 + 2^-9 needs one more bit than bf16 has. */
static void a_weights_gradient_is_not_rounded(void **state)
{
    (void)state;
    for (int is_stored = 0; is_stored < 2; is_stored++) {
        session s = open_session(TN_F32);
        tn_graph_set_autocast(s.graph, TN_BF16);
        tn_node w = tn_weight(s.graph, "w", TN_F32, TN_SHAPE(1, 1), TN_UNIFORM, 0, 0);
        tn_optimizer sgd = tn_sgd(1);
        sgd.max_gradient_norm = is_stored * 100;
        tn_minimize(tn_matmul(tn_input(s.graph, "x", TN_F32, TN_SHAPE(2, 1)), w), &sgd);
        session_compile(&s);
        set_floats(&s, "x", 1, 0x1p-9F);
        assert_ok(tn_plan_run(s.plan));
        assert_parameter(&s, "w", -1 - 0x1p-9);
        session_close(&s);
    }
}

static void training_narrow_weights_gets_one_warning(void **state)
{
    (void)state;
    tn_optimizer sgd = tn_sgd(1);
    for (int is_direct = 0; is_direct < 2; is_direct++) {
        session s = open_session(TN_F32);
        const char *warnings = collect_warnings();
        training how = {language_model, .autocast = is_direct ? TN_F32 : TN_BF16,
                        .type = is_direct ? TN_BF16 : TN_F32};
        tn_minimize(add_loss(s.graph, &how), &sgd);
        assert_ok(tn_graph_status(s.graph));
        assert_contains(warnings, is_direct ? "autocast" : "");
        assert_string_equal(is_direct ? strchr(warnings, '\n') + 1 : warnings, "");
        session_close(&s);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ops_give_pytorchs_types),
        cmocka_unit_test(other_types_are_refused),
        cmocka_unit_test(a_language_model_has_the_gradients_of_f64),
        cmocka_unit_test(a_convolutional_model_has_the_gradients_of_f64),
        cmocka_unit_test(the_narrow_copy_follows_every_write),
        cmocka_unit_test(the_narrow_copy_costs_a_plan_no_kernel_and_no_memory),
        cmocka_unit_test(only_a_write_from_elsewhere_makes_the_copies_again),
        cmocka_unit_test(a_weights_gradient_is_not_rounded),
        cmocka_unit_test(training_narrow_weights_gets_one_warning),
    };
    return RUN_ON_DEVICE(tests, argc, argv);
}
