/* Layers: their tensors, their two modes, and the distributions of what is drawn. */
#include "graph/session.h"

enum { DRAWS = 20001 };

static float draws[2][DRAWS];

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static double uniform_share(double z)
{
    return fmin(fmax((z + 1) / 2, 0), 1);
}

static double normal_share(double z)
{
    return erfc(-z / sqrt(2)) / 2;
}

static double truncated_share(double z)
{
    return (normal_share(z) - normal_share(-2)) / (normal_share(2) - normal_share(-2));
}

/* Neighbours are uncorrelated, and the Kolmogorov-Smirnov distance is below its 0.1% level. */
static void assert_distribution(float *values, double (*share_below)(double), double center,
                                double spread)
{
    double correlation = 0;
    for (int i = 1; i < DRAWS; i++)
        correlation += (values[i] - center) * (values[i - 1] - center) / (spread * spread * DRAWS);
    assert_near(correlation, 0, 4 / sqrt(DRAWS));
    qsort(values, DRAWS, sizeof *values, compare_floats);
    for (int i = 0; i < DRAWS; i++)
        assert_near(share_below((values[i] - center) / spread), (i + 0.5) / DRAWS,
                    1.95 / sqrt(DRAWS));
}

static void initialisers_have_their_distributions(void **state)
{
    session s = session_open(*state);
    double (*const shares[])(double) = {uniform_share, normal_share, truncated_share};
    tn_weight(s.graph, "w", TN_F32, TN_SHAPE(DRAWS), TN_UNIFORM, 0, 0);
    for (tn_distribution kind = TN_UNIFORM; kind <= TN_TRUNCATED_NORMAL; kind++) {
        assert_ok(tn_parameters_initialize(s.set, "w", kind, 3, 0.5));
        assert_ok(tn_parameters_read(s.set, "w", draws[0], sizeof draws[0]));
        assert_distribution(draws[0], shares[kind], 3, 0.5);
    }
    assert_true(draws[0][0] >= 2 && draws[0][DRAWS - 1] <= 4);
    assert_fails(tn_parameters_initialize(s.set, "w", TN_NORMAL, 0, -1), TN_BAD_ARGUMENT, "spread");
    session_close(&s);
}

static float first_draw(tn_context *context, uint32_t seed, const char *before, const char *name)
{
    session s = session_open(context);
    assert_ok(tn_parameters_seed(s.set, seed));
    tn_weight(s.graph, before, TN_F32, TN_SCALAR, TN_NORMAL, 0, 1);
    tn_weight(s.graph, name, TN_F32, TN_SCALAR, TN_NORMAL, 0, 1);
    float value = 0;
    assert_ok(tn_parameters_read(s.set, name, &value, sizeof value));
    session_close(&s);
    return value;
}

static void a_weight_depends_on_seed_and_name_alone(void **state)
{
    float value = first_draw(*state, 1, "a", "w");
    assert_true(value == first_draw(*state, 1, "b", "w"));
    assert_true(value != first_draw(*state, 2, "a", "w"));
    assert_true(value != first_draw(*state, 1, "a", "v"));
}

static void random_ops_have_their_distributions(void **state)
{
    session s = session_open(*state);
    tn_output(tn_random_uniform(s.graph, TN_F32, TN_SHAPE(DRAWS)), "uniform");
    tn_output(tn_random_normal(s.graph, TN_F32, TN_SHAPE(DRAWS)), "normal");
    tn_node coarse = tn_random_uniform(s.graph, TN_BF16, TN_SHAPE(DRAWS));
    tn_output(tn_cast(tn_reduce(coarse, TN_METHOD_MAX, TN_SHAPE(0), false), TN_F32), "highest");
    session_compile(&s);
    for (int i = 0; i < 2; i++) {
        assert_ok(tn_parameters_seed(s.set, 5));
        assert_ok(tn_plan_run(s.plan));
        assert_ok(tn_plan_get(s.plan, "uniform", draws[i], sizeof draws[i]));
    }
    assert_memory_equal(draws[0], draws[1], sizeof draws[0]);
    assert_distribution(draws[0], uniform_share, 0.5, 0.5);
    assert_ok(tn_plan_get(s.plan, "normal", draws[0], sizeof draws[0]));
    assert_distribution(draws[0], normal_share, 0, 1);
    assert_output(&s, "highest", 255.0 / 256);
    session_close(&s);
}

/* Says that the tensor has that shape, and gives its largest magnitude. */
static double largest_of(session *s, const char *name, tn_shape shape)
{
    tn_parameter_info info = {.size = sizeof info};
    assert_ok(tn_parameters_find(s->set, name, &info));
    assert_true(tn_shape_equal(info.shape, shape) && info.bytes <= sizeof draws[0]);
    assert_ok(tn_parameters_read(s->set, name, draws[0], info.bytes));
    float largest = 0;
    for (int64_t i = 0; i < tn_shape_elements(shape); i++)
        largest = fmaxf(largest, fabsf(draws[0][i]));
    return largest;
}

static void assert_uniform(session *s, const char *name, tn_shape shape, double fan_in)
{
    assert_near(largest_of(s, name, shape) * sqrt(fan_in), 0.9, 0.1);
}

static void layers_have_pytorchs_tensors(void **state)
{
    session s = session_open(*state);
    tn_node index = tn_input(s.graph, "index", TN_I32, TN_SHAPE(2, 3));
    tn_node x = tn_embedding(index, "words", TN_F32, 100, 16);
    x = tn_swiglu_feed_forward(tn_rms_norm(tn_layer_norm(x, "n1", 1e-5), "n2", 1e-5), "mix", 25);
    tn_window_options window = tn_square_window(5, 2, 2);
    window.groups = 3;
    x = tn_convolution(tn_linear(x, "l1", 40), "c1", 60, &window, 0);
    tn_sparse_linear(index, "board", TN_F32, 64, 50);
    assert_ok(tn_graph_status(s.graph));
    assert_true(tn_shape_equal(tn_node_shape(x), TN_SHAPE(2, 60, 20)));

    assert_near(largest_of(&s, "words.weight", TN_SHAPE(100, 16)), 3.7, 1);
    assert_near(largest_of(&s, "n1.weight", TN_SHAPE(16)), 1, 0);
    assert_near(largest_of(&s, "n1.bias", TN_SHAPE(16)), 0, 0);
    assert_near(largest_of(&s, "n2.weight", TN_SHAPE(16)), 1, 0);
    assert_uniform(&s, "mix.gate.weight", TN_SHAPE(25, 16), 16);
    assert_uniform(&s, "mix.up.weight", TN_SHAPE(25, 16), 16);
    assert_uniform(&s, "mix.down.weight", TN_SHAPE(16, 25), 25);
    assert_uniform(&s, "l1.weight", TN_SHAPE(40, 16), 16);
    assert_uniform(&s, "l1.bias", TN_SHAPE(40), 16);
    assert_uniform(&s, "c1.weight", TN_SHAPE(60, 1, 5), 5);
    assert_uniform(&s, "c1.bias", TN_SHAPE(60), 5);
    assert_uniform(&s, "board.weight", TN_SHAPE(64, 50), 64);
    assert_uniform(&s, "board.bias", TN_SHAPE(50), 64);
    assert_int_equal(tn_parameters_count(s.set), 13);
    session_close(&s);
}

static void add_weight(session *s, const char *name, tn_shape shape, const float *data)
{
    assert_ok(tn_parameters_add(s->set, name, TN_ROLE_WEIGHT, TN_F32, shape, data));
}

static void layers_use_the_tensors_that_the_set_has(void **state)
{
    session s = session_open(*state);
    add_weight(&s, "l1.weight", TN_SHAPE(3, 2), (const float[]){1, 2, 3, 4, 5, 6});
    add_weight(&s, "l1.bias", TN_SHAPE(3), (const float[]){10, 20, 30});
    add_weight(&s, "mix.gate.weight", TN_SHAPE(1, 2), (const float[]){1, 0});
    add_weight(&s, "mix.up.weight", TN_SHAPE(1, 2), (const float[]){0, 3});
    add_weight(&s, "mix.down.weight", TN_SHAPE(2, 1), (const float[]){1, 2});
    tn_node x = tn_input(s.graph, "x", TN_F32, TN_SHAPE(2));
    tn_output(tn_linear(x, "l1", 3), "linear");
    tn_output(tn_swiglu_feed_forward(x, "mix", 1), "mixed");
    tn_output(tn_layer_norm(x, "n1", 0), "centred");
    tn_output(tn_rms_norm(x, "n2", 0), "scaled");
    session_compile(&s);
    set_floats(&s, "x", 1, 7);
    assert_ok(tn_plan_run(s.plan));
    assert_output(&s, "linear", 25, 51, 77);
    assert_output(&s, "mixed", 21 / (1 + exp(-1)), 42 / (1 + exp(-1)));
    assert_output(&s, "centred", -1, 1);
    assert_output(&s, "scaled", 0.2, 1.4);
    session_close(&s);
}

static void run_batch_norm(session *s, bool training, int uses)
{
    tn_graph_set_training(s->graph, training);
    tn_node x = tn_input(s->graph, "x", TN_F32, TN_SHAPE(2, 2)), y = NULL;
    for (int i = 0; i < uses; i++)
        y = tn_batch_norm(x, "n1", 0, 0.5);
    tn_output(y, "y");
    session_compile(s);
    set_floats(s, "x", 1, 10, 3, 2);
    assert_ok(tn_plan_run(s->plan));
}

static void batch_norm_learns_statistics_for_inference(void **state)
{
    session s = session_open(*state);
    run_batch_norm(&s, true, 1);
    assert_output(&s, "y", -1, 1, 1, -1);
    assert_parameter(&s, "n1.running_mean", 1, 3);
    assert_parameter(&s, "n1.running_var", 1.5, 16.5); /* towards the unbiased 2 and 32 */
    run_batch_norm(&s, true, 2);
    run_batch_norm(&s, false, 1);
    assert_parameter(&s, "n1.running_mean", 1.75, 5.25);
    assert_output(&s, "y", -0.75 / sqrt(1.875), 4.75 / sqrt(28.125), 1.25 / sqrt(1.875),
                  -3.25 / sqrt(28.125));

    tn_graph_set_training(s.graph, true);
    tn_batch_norm(tn_input(s.graph, "x", TN_F32, TN_SHAPE(1, 2)), "n1", 0, 0.5);
    assert_fails(tn_graph_status(s.graph), TN_BAD_ARGUMENT, "more than one value");
    session_close(&s);
}

static void dropout_drops_only_in_training(void **state)
{
    session s = session_open(*state);
    tn_node x = tn_weight(s.graph, "ones", TN_F32, TN_SHAPE(DRAWS), TN_UNIFORM, 1, 0), dx;
    assert_ptr_equal(tn_dropout(x, 0.2), x);
    tn_graph_set_training(s.graph, true);
    tn_node y = tn_dropout(x, 0.2);
    tn_gradients(y, &x, 1, &dx);
    tn_output(y, "y");
    tn_output(dx, "dx");
    tn_output(tn_dropout(x, 0.2), "other");
    session_compile(&s);
    assert_ok(tn_plan_run(s.plan));
    assert_ok(tn_plan_get(s.plan, "y", draws[0], sizeof draws[0]));
    assert_ok(tn_plan_get(s.plan, "dx", draws[1], sizeof draws[1]));
    assert_memory_equal(draws[0], draws[1], sizeof draws[0]);
    assert_ok(tn_plan_get(s.plan, "other", draws[1], sizeof draws[1]));
    double dropped = 0, dropped_twice = 0;
    for (int i = 0; i < DRAWS; i++) {
        assert_true(draws[0][i] == 0 || draws[0][i] == 1.25F);
        dropped += draws[0][i] == 0;
        dropped_twice += draws[0][i] == 0 && draws[1][i] == 0;
    }
    assert_near(dropped / DRAWS, 0.2, 0.01);
    assert_near(dropped_twice / DRAWS, 0.04, 0.005);
    session_close(&s);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(initialisers_have_their_distributions),
        cmocka_unit_test(a_weight_depends_on_seed_and_name_alone),
        cmocka_unit_test(random_ops_have_their_distributions),
        cmocka_unit_test(layers_have_pytorchs_tensors),
        cmocka_unit_test(layers_use_the_tensors_that_the_set_has),
        cmocka_unit_test(batch_norm_learns_statistics_for_inference),
        cmocka_unit_test(dropout_drops_only_in_training),
    };
    return cmocka_run_group_tests(tests, open_cpu, close_context);
}
