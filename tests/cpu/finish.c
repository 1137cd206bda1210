/* The epilogues that kernels apply in their registers give the values of separate ops, exactly. */
#include "samples.h"

enum { SCALE = 1, BIAS = 2, RESIDUAL = 4, CLAMP = 8, DESCENT = 16, GATE = 32, EPILOGUES = 64 };
enum { SIDE = 7, POSITIONS = SIDE * SIDE, MOST_CHANNELS = 400, MOST_FILTERS = 115 };

typedef struct layer {
    const char *name;
    int64_t channels, filters, extent, groups;
} layer;

static const layer layers[] = {
    {"few filters", 3, 6, 3, 1},
    {"several blocks of depth", MOST_CHANNELS, MOST_FILTERS, 1, 1},
    {"groups", 10, 38, 3, 2},
    {"depthwise", MOST_FILTERS, MOST_FILTERS, 3, MOST_FILTERS},
};

static float data[MOST_CHANNELS * MOST_FILTERS + 1];

static tn_node image(tn_graph *graph, const char *name, int64_t channels)
{
    tn_node stored = tn_input(graph, name, TN_F32, TN_SHAPE(1, SIDE, SIDE, channels));
    return tn_permute(stored, TN_SHAPE(0, 3, 1, 2));
}

static tn_node gated(tn_node value, tn_node gate)
{
    tn_node zero = tn_scalar(gate, 0);
    return tn_where(tn_less_equal(gate, zero), zero, value);
}

static void build(tn_graph *graph, const layer *test, int epilogue)
{
    tn_window_options window = tn_square_window(test->extent, 1, test->extent / 2);
    window.groups = test->groups;
    tn_shape filters =
        TN_SHAPE(test->filters, test->channels / test->groups, test->extent, test->extent);
    tn_node y = tn_conv(image(graph, "x", test->channels), tn_input(graph, "w", TN_F32, filters),
                        NULL, &window);
    if (epilogue & SCALE)
        y = tn_multiply(y, tn_input(graph, "scale", TN_F32, TN_SHAPE(test->filters, 1, 1)));
    if (epilogue & BIAS)
        y = tn_add(tn_input(graph, "bias", TN_F32, TN_SHAPE(test->filters, 1, 1)), y);
    if (epilogue & RESIDUAL)
        y = tn_add(y, image(graph, "residual", test->filters));
    if (epilogue & DESCENT)
        y = tn_subtract(image(graph, "weight", test->filters),
                        tn_multiply(y, tn_input(graph, "rate", TN_F32, TN_SHAPE(1))));
    if (epilogue & CLAMP)
        y = epilogue & BIAS ? tn_clamp(y, -0.25, 0.5) : tn_relu(y);
    if (epilogue & GATE)
        y = gated(y, image(graph, "gate", test->filters));
    tn_output(tn_permute(y, TN_SHAPE(0, 2, 3, 1)), "y");
}

/* The first element of x is a NaN. */
static void compute(const tn_graph *graph, uint32_t flags, float *result, int64_t count)
{
    tn_plan *plan = NULL;
    assert_ok(
        tn_compile(graph, &(tn_plan_options){sizeof(tn_plan_options), .flags = flags}, &plan));
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_input(plan, i, &port) == TN_OK; i++)
        assert_ok(tn_plan_set(plan, port.name, data + (strcmp(port.name, "x") != 0), port.bytes));
    assert_ok(tn_plan_run(plan));
    assert_ok(tn_plan_get(plan, "y", result, count * sizeof(float)));
    tn_plan_free(plan);
}

static void check_on(const char *isa, const layer *test)
{
    static float fused[POSITIONS * MOST_FILTERS], separate[POSITIONS * MOST_FILTERS];
    tn_context *context = open_instruction_set(isa, 1);
    if (!context)
        return;
    tn_parameters *set = tn_parameters_new(context);
    for (int epilogue = 1; epilogue < EPILOGUES; epilogue++) {
        tn_graph *graph = tn_graph_new(set);
        build(graph, test, epilogue);
        compute(graph, 0, fused, POSITIONS * test->filters);
        compute(graph, TN_PLAN_NO_FUSION, separate, POSITIONS * test->filters);
        tn_graph_free(graph);
        assert_true(isnan(fused[0]) && !isnan(fused[POSITIONS * test->filters - 1]));
        for (int64_t i = 0; i < POSITIONS * test->filters; i++)
            if (isnan(separate[i]) ? !isnan(fused[i]) : fused[i] != separate[i])
                fail_msg("%s, epilogue %d: element %d is %.9g, not %.9g", isa, epilogue, (int)i,
                         fused[i], separate[i]);
    }
    tn_parameters_free(set);
    tn_close(context);
}

static void check_layer(void **state)
{
    static const char *const instruction_sets[] = {INSTRUCTION_SETS};
    for (size_t i = 0; i < COUNT_OF(instruction_sets); i++)
        check_on(instruction_sets[i], *state);
}

/* The residual of one row passes for a bias or a scale, and the result takes its memory. */
static void one_row_may_overwrite_its_residual(void **state)
{
    (void)state;
    enum { WIDTH = 32, DEPTH = 800 };
    tn_context *context = open_or_skip("cpu:threads=1", 0);
    tn_parameters *set = tn_parameters_new(context);
    for (int multiplies = 0; multiplies < 2; multiplies++) {
        tn_graph *graph = tn_graph_new(set);
        tn_node x = tn_linear(tn_input(graph, "row", TN_F32, TN_SHAPE(1, WIDTH)), "in", WIDTH);
        tn_node y =
            tn_linear_with(tn_relu(tn_linear(x, "up", DEPTH)), "down", WIDTH, TN_LAYER_NO_BIAS);
        tn_output(tn_softmax((multiplies ? tn_multiply : tn_add)(y, x), 1), "y");
        float fused[WIDTH], separate[WIDTH];
        compute(graph, 0, fused, WIDTH);
        compute(graph, TN_PLAN_NO_FUSION, separate, WIDTH);
        tn_graph_free(graph);
        assert_close(fused, separate, WIDTH, 1e-5);
    }
    tn_parameters_free(set);
    tn_close(context);
}

/* The product has several blocks of depth, and its result takes the memory of the gate. */
static void a_product_may_overwrite_its_gate(void **state)
{
    (void)state;
    enum { ROWS = 9, WIDTH = 32, DEPTH = 1100 };
    tn_context *context = open_or_skip("cpu:threads=1", 0);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_linear(tn_input(graph, "rows", TN_F32, TN_SHAPE(ROWS, WIDTH)), "in", WIDTH);
    tn_node y = tn_linear_with(tn_relu(tn_linear(x, "up", DEPTH)), "down", WIDTH, TN_LAYER_NO_BIAS);
    tn_output(tn_softmax(gated(y, x), 1), "y");
    float fused[ROWS * WIDTH], separate[ROWS * WIDTH];
    compute(graph, 0, fused, COUNT_OF(fused));
    compute(graph, TN_PLAN_NO_FUSION, separate, COUNT_OF(fused));
    tn_graph_free(graph);
    assert_close(fused, separate, COUNT_OF(fused), 1e-5);
    tn_parameters_free(set);
    tn_close(context);
}

/* The weight is not packed whole, so tall tiles keep their sums in scratch memory. */
static void any_epilogue_follows_a_large_constant(void **state)
{
    (void)state;
    enum { ROWS = 200, DEPTH = 230, WIDTH = 1150 };
    static float fused[ROWS * WIDTH], separate[ROWS * WIDTH];
    tn_context *context = open_or_skip("cpu:threads=2", 0);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_node rows = tn_input(graph, "rows", TN_F32, TN_SHAPE(ROWS, DEPTH));
    tn_output(tn_tanh(tn_linear(rows, "layer", WIDTH)), "y");
    compute(graph, 0, fused, COUNT_OF(fused));
    compute(graph, TN_PLAN_NO_FUSION, separate, COUNT_OF(fused));
    tn_graph_free(graph);
    assert_close(fused, separate, COUNT_OF(fused), 1e-5);
    tn_parameters_free(set);
    tn_close(context);
}

/* The whole of SGD's step is taken in registers, with settings that change between runs. */
static void descent_follows_its_settings(void **state)
{
    (void)state;
    enum { ROWS = 9, DEPTH = 40, WIDTH = 70 };
    static float results[2][WIDTH * DEPTH];
    const tn_weight_settings settings = {sizeof settings, 0.5F, 0.25F, 0.125F, -0.1F, 0.05F};
    for (int side = 0; side < 2; side++) {
        tn_context *context = open_or_skip(side ? "reference" : "cpu", TN_OPEN_STRICT);
        tn_parameters *set = tn_parameters_new(context);
        tn_graph *graph = tn_graph_new(set);
        tn_node y = tn_linear(tn_input(graph, "rows", TN_F32, TN_SHAPE(ROWS, DEPTH)), "l", WIDTH);
        tn_optimizer sgd = tn_sgd(0.05);
        tn_minimize(tn_sum(tn_square(y)), &sgd);
        tn_output(y, "y");
        compute(graph, 0, results[side], ROWS * WIDTH);
        assert_ok(tn_parameters_set_weight_settings(set, "l.weight", &settings));
        compute(graph, 0, results[side], ROWS * WIDTH);
        assert_ok(tn_parameters_read(set, "l.weight", results[side], sizeof results[side]));
        tn_graph_free(graph);
        tn_parameters_free(set);
        tn_close(context);
    }
    assert_close(results[0], results[1], COUNT_OF(results[0]), 1e-5);
}

/* Filters lie transposed to the sums of their gradient: a direct one, and Winograd's of one round.
 */
static void momentum_updates_filters_in_their_own_order(void **state)
{
    (void)state;
    enum { BATCH = 4, CHANNELS = 48, FILTERS = 80, ELEMENTS = FILTERS * CHANNELS * 9 };
    static float results[2][ELEMENTS];
    for (int run = 0; run < 4; run++) {
        const int side = run % 2;
        tn_context *context = open_or_skip(side ? "reference" : "cpu", TN_OPEN_STRICT);
        tn_parameters *set = tn_parameters_new(context);
        tn_graph *graph = tn_graph_new(set);
        tn_node rows = tn_input(graph, "rows", TN_F32, TN_SHAPE(BATCH, CHANNELS, SIDE, SIDE));
        const tn_window_options window = tn_square_window(3, 1 + run / 2, 1);
        tn_node y = tn_convolution(rows, "l", FILTERS, &window, 0);
        tn_optimizer sgd = tn_sgd(10);
        sgd.momentum = 0.5;
        tn_minimize(tn_mean(tn_square(y)), &sgd);
        tn_output(tn_sum(y), "y");
        for (int step = 0; step < 2; step++)
            compute(graph, 0, results[side], 1);
        assert_ok(tn_parameters_read(set, "l.weight", results[side], ELEMENTS * sizeof(float)));
        tn_graph_free(graph);
        tn_parameters_free(set);
        tn_close(context);
        if (side)
            assert_close(results[0], results[1], ELEMENTS, 1e-5);
    }
}

int main(void)
{
    data[0] = NAN;
    for (size_t i = 1; i < COUNT_OF(data); i++)
        data[i] = (float)sin((double)(i * i));
    struct CMUnitTest tests[5 + COUNT_OF(layers)] = {
        cmocka_unit_test(momentum_updates_filters_in_their_own_order),
        cmocka_unit_test(descent_follows_its_settings),
        cmocka_unit_test(one_row_may_overwrite_its_residual),
        cmocka_unit_test(a_product_may_overwrite_its_gate),
        cmocka_unit_test(any_epilogue_follows_a_large_constant)};
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        tests[5 + i] =
            (struct CMUnitTest){layers[i].name, check_layer, .initial_state = (void *)&layers[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
