/* Training imported models: gradients at zeros and infinities, and which tensors are statistics. */
#include "draft.h"

#include <math.h>
#include <stdio.h>

static const char *devices;

/* A model, and the gradient of the sum of its `y` by its tensor `w`. */
typedef struct slope {
    const char *model;
    float expected[4];
} slope;

#define ZERO_ROW "opset 18; tensor w f32[2,2] 0 0 3 4; output y f32[];"
#define ZERO_CHANNEL "opset 18; tensor w f32[1,2,2] 0 0 3 4; output y f32[];"
#define ONE_QUERY_SEES_NOTHING                                                                     \
    "opset 23; tensor w f32[1,1,2,1] 0 0; tensor q f32[1,1,2,1] 1 1; tensor v f32[1,1,2,1] 0 4;"   \
    "Attention q w v m -> y; output y f32[];"

static const slope slopes[] = {
    {ZERO_ROW "tensor a i64[1] 1; ReduceL2 w a -> y", {0, 0, 0.6F, 0.8F}},
    {ZERO_ROW "LpNormalization w -> y", {1, 1, 0.032F, -0.024F}},
    {ZERO_ROW "LpNormalization w -> y p=1", {1, 1, 0, 0}},
    {ZERO_CHANNEL "LpPool w -> y kernel_shape=[2]", {0, 0, 0.6F, 0.8F}},
    {ZERO_CHANNEL "GlobalLpPool w -> y p=3", {0, 0, 0.4448513F, 0.7908468F}},
    {ONE_QUERY_SEES_NOTHING "tensor m f32[2,2] -inf -inf 0 0", {-1, 1}},
    {ONE_QUERY_SEES_NOTHING "tensor m bool[2,2] 0 0 1 1", {-1, 1}},
    {"opset 18; tensor w f32[2] 0.5 0.5; tensor x f32[2] inf -2; PRelu x w -> y; output y f32[]",
     {0, -2}},
};

static void gradients_stay_finite_at_zeros_and_infinities(void **state)
{
    (void)state;
    tn_context *context = open_or_skip(devices, 0);
    for (const slope *each = slopes; each < slopes + COUNT_OF(slopes); each++) {
        session run;
        tn_node y, w, gradient;
        assert_ok(session_open(&run, context, each->model));
        assert_ok(tn_onnx_node(run.builder, "y", &y));
        assert_ok(tn_onnx_node(run.builder, "w", &w));
        tn_gradients(y, &w, 1, &gradient);
        tn_output(gradient, "gradient");
        assert_ok(tn_compile(run.graph, NULL, &run.plan));
        assert_ok(tn_plan_run(run.plan));
        float actual[4] = {0};
        assert_ok(tn_plan_get(run.plan, "gradient", actual,
                              tn_shape_elements(tn_node_shape(w)) * sizeof(float)));
        for (size_t i = 0; i < COUNT_OF(actual); i++)
            if (!(fabsf(actual[i] - each->expected[i]) < 1e-5F))
                fail_msg("element %zu is %g in: %s", i, actual[i], each->model);
        session_close(&run);
    }
    tn_close(context);
}

/* Takes two steps of SGD at a rate of 0.5 on y, for x = 5, and gives the second step's y. */
static float train(session *run)
{
    tn_node y;
    float x = 5, result;
    assert_ok(tn_onnx_node(run->builder, "y", &y));
    tn_optimizer sgd = tn_sgd(0.5);
    tn_minimize(y, &sgd);
    tn_output(y, "y");
    assert_ok(tn_compile(run->graph, NULL, &run->plan));
    assert_ok(tn_plan_set(run->plan, "x", &x, sizeof x));
    for (int step = 0; step < 2; step++)
        assert_ok(tn_plan_run(run->plan));
    assert_ok(tn_plan_get(run->plan, "y", &result, sizeof result));
    return result;
}

static void statistics_are_found_behind_other_ops(void **state)
{
    (void)state;
    static const struct {
        const char *statistics;
        float y;
    } cases[] = {
        {"tensor mean f32[1] 1; tensor var f16[1,1] 4; tensor flat i64[1] 1; Identity mean -> m;"
         "Cast var -> wide to=1; Reshape wide flat -> v",
         -0.5F},
        /* As PyTorch exports a new layer, whose statistics equal its scale and its shift. */
        {"Identity b -> m; Identity s -> v", -8},
        /* A mean that the model computes is no reason to stop training what it is computed from. */
        {"tensor v f32[1] 1; tensor k f32[1,1] 1; tensor flat i64[1] 1; Mul x k -> t; Reshape t "
         "flat -> m",
         -13},
    };
    tn_context *context = open_or_skip(devices, 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char model[500];
        snprintf(
            model, sizeof model,
            "opset 18; input x f32[1,1]; tensor s f32[1] 1; tensor b f32[1] 0; output y f32[1,1];"
            "BatchNormalization x s b m v -> y epsilon=0.0; %s",
            cases[i].statistics);
        session run;
        assert_ok(session_open(&run, context, model));
        assert_true(fabsf(train(&run) - cases[i].y) < 1e-5F);
        session_close(&run);
    }
    tn_close(context);
}

/* y = (w w x)^2 + w x, where bf16 rounds the 257 that makes the shape and keeps all else. */
static void a_model_trains_under_autocast(void **state)
{
    (void)state;
    tn_context *context = open_or_skip(devices, 0);
    session run;
    assert_ok(session_open(
        &run, context,
        "opset 18; input x f32[1,1]; tensor w f32[1,1] 0.25; Gemm x w -> h; MatMul h w -> k;"
        "Mul k k -> square; Add square h -> y; output y f32[1,1]; tensor n f32[1,1] 257;"
        "tensor one f32[1] 1; MatMul n one -> size; Cast size -> shape to=7;"
        "Expand h shape -> row; output row f32[1,257]"));
    tn_graph_set_autocast(run.graph, TN_BF16);
    assert_ok(tn_onnx_build(run.builder));
    tn_node y;
    assert_ok(tn_onnx_node(run.builder, "y", &y));
    assert_int_equal(tn_node_type(y), TN_BF16);
    tn_optimizer sgd = tn_sgd(1);
    tn_minimize(y, &sgd);
    assert_ok(tn_compile(run.graph, NULL, &run.plan));
    float x = 4, row[257], w;
    assert_ok(tn_plan_set(run.plan, "x", &x, sizeof x));
    assert_ok(tn_plan_run(run.plan));
    assert_ok(tn_plan_get(run.plan, "row", row, sizeof row));
    assert_ok(tn_parameters_read(run.set, "w", &w, sizeof w));
    assert_true(row[256] == 1 && w == 0.25F - 5);
    session_close(&run);
    tn_close(context);
}

int main(int argc, char **argv)
{
    devices = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_stay_finite_at_zeros_and_infinities),
        cmocka_unit_test(statistics_are_found_behind_other_ops),
        cmocka_unit_test(a_model_trains_under_autocast),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
