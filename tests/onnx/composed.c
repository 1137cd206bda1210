/* What ONNX's own cases miss of the ops that are composed from many nodes: edges, old opsets,
 * mistakes, gradients and random numbers. */
#include "draft.h"

#include <math.h>

static tn_context *context;

#define IMAGE "input x f32[1,2,2,3] 1 5 5 2 0 5  -1 -2 -3 -4 -9 -1;"

static const char *const edges[] = {
    /* The first of equal maxima, never the padding, counted over all channels. */
    "opset 12;" IMAGE
    "MaxPool x -> y i kernel_shape=[2,2] pads=[0,1,0,0]; output i i64[1,2,1,3] 3 1 1 6 6 11",
    "opset 12;" IMAGE
    "MaxPool x -> y i kernel_shape=[2,2] storage_order=1; output i i64[1,2,1,2] 2 2 6 11",
    "opset 12;" IMAGE "tensor s i64[4] 1 2 2 3; MaxPool x -> m i kernel_shape=[2,2] strides=[2,2];"
    "MaxUnpool m i s -> y kernel_shape=[2,2] strides=[2,2]; output y f32[1,2,2,3] 0 5 0 0 0 0 -1 0 "
    "0 0 0 0",
    "opset 18; input x f32[1,2,3] 1 2 3 10 20 30; tensor s i64[1] 4; tensor b i64[1] 2;"
    "Col2Im x s b -> y dilations=[2] pads=[1,0]; output y f32[1,1,4] 2 13 20 30",
    /* Bins that overlap, and a region outside the image. */
    "opset 21;" IMAGE "input r f32[2,5] 0 0 0 4.4 2  0 20 20 22 22;"
    "MaxRoiPool x r -> y pooled_shape=[1,2] spatial_scale=0.5; output y f32[2,2,1,2] 5 5 -1 -1 0 0 "
    "0 0",
    "opset 9; input x i32[4] 1 3 3 2; TopK x -> y i k=2; output y i32[2] 3 3; output i i64[2] 1 2",
    "opset 11; input x f32[2] 1 2; tensor k i64[1] 0; TopK x k -> y i; output y f32[0]",
    /* Pivots that need a swap, and a singular matrix. */
    "opset 11; input x f32[2,3,3] 0 2 0 0 0 3 4 0 0  0 1 2 0 3 4 0 5 6; Det x -> y; output y "
    "f32[2] 24 0",
    "opset 11; input x f16[2,2] 300 299 299 300; Det x -> y; output y f16[] 599",
    "opset 11; input x u8[3] 255 255 255; input n u8[3] 1 8 32; BitShift x n -> y direction=RIGHT; "
    "output y u8[3] 127 0 0",
    "opset 29; input x i8[2] 127 -128; tensor i i64[4] 0 0 1 1; input u i8[4] 127 126 -128 -127;"
    "ScatterElements x i u -> y reduction=mean; output y i8[2] 126 -128",
    "opset 18; input x bool[2] 0 1; tensor i i64[3] 0 0 1; input u bool[3] 1 1 0;"
    "ScatterElements x i u -> y reduction=add; output y bool[2] 1 1",
    "opset 13; input x f32[4] 1 2 3 4; tensor s f32[1] 0.6;"
    "Resize x _ s -> y mode=linear coordinate_transformation_mode=align_corners; output y f32[2] 1 "
    "4",
    "opset 18; input x i64[4] 0 1 0 1; TfIdfVectorizer x -> y mode=TFIDF min_gram_length=1 "
    "max_gram_length=2"
    " max_skip_count=2 pool_int64s=[1,0,1] ngram_counts=[0,1] ngram_indexes=[2,0] "
    "weights=[10.0,100];"
    "output y f32[3] 300 0 20",
    "opset 4 ai.onnx.ml; input x f32[3] nan 2 7; ai.onnx.ml.LabelEncoder x -> y "
    "keys_floats=[2.0,nan,2]"
    " values_int64s=[4,5,6]; output y i64[3] 5 6 -1",
    "opset 1 ai.onnx.ml; input x i32[1,2] 3 5; ai.onnx.ml.Scaler x -> y offset=[1.0,2] scale=[0.5];"
    "output y f32[1,2] 1 1.5",
};

static void edges_give_what_the_standard_says(void **state)
{
    (void)state;
    assert_int_equal(count_failing_drafts(context, edges, COUNT_OF(edges)), 0);
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const struct {
        const char *draft;
        tn_status status;
        const char *reason;
    } mistakes[] = {
        {"opset 11; input x f32[2] 1 2; tensor k i64[1] 3; TopK x k -> y i; output y f32[3]",
         TN_BAD_ARGUMENT, "k is 3"},
        {"opset 11;" IMAGE "Det x -> y; output y f32[]", TN_BAD_ARGUMENT, "square"},
        {"opset 26; input x i8[1] 1; BitCast x -> y to=1; output y f32[1]", TN_BAD_ARGUMENT,
         "differ in width"},
        {"opset 18; input x f32[1,2,1] 1 2; tensor s i64[1] 4; tensor b i64[1] 2; Col2Im x s b -> "
         "y; output y f32[]",
         TN_BAD_ARGUMENT, "does not hold 3 blocks of 2"},
        /* The row must not land in the next sample's cache. */
        {"opset 24; input c f32[2,1,1] 0 0; input u f32[2,1,1] 1 2; input at i64[2] 1 0;"
         "TensorScatter c u at -> y; output y f32[2,1,1] 0 2",
         TN_BAD_INDEX, "scatter"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        assert_fails(run_draft(context, mistakes[i].draft), mistakes[i].status, mistakes[i].reason);
}

enum { DRAWS = 4000 };

/* Compiles the model's `y` in f32, or the sum of its squares with the gradient of that by `w`. */
static void compile_model(session *run, const char *text, bool differentiates)
{
    tn_node y, w, gradient;
    assert_ok(session_open(run, context, text));
    assert_ok(tn_onnx_node(run->builder, "y", &y));
    if (differentiates) {
        assert_ok(tn_onnx_node(run->builder, "w", &w));
        y = tn_sum(tn_square(y));
        tn_gradients(y, &w, 1, &gradient);
        tn_output(gradient, "gradient");
    }
    tn_output(tn_cast(y, TN_F32), "y");
    assert_ok(tn_compile(run->graph, NULL, &run->plan));
}

static float run_with(session *run, const float *w, size_t bytes)
{
    float y;
    assert_ok(tn_parameters_write(run->set, "w", w, bytes));
    assert_ok(tn_plan_run(run->plan));
    assert_ok(tn_plan_get(run->plan, "y", &y, sizeof y));
    return y;
}

static void gradients_match_differences(void **state)
{
    (void)state;
#define W(shape) "opset 29; output y f32[]; tensor w f32" shape ";"
    static const char *const models[] = {
        W("[2,3,3]") "Det w -> y",
        W("[5]") "LogCumSumExp w -> y",
        W("[2,3]") "LogSoftmax w -> y",
        W("[5]") "tensor k i64[1] 2; TopK w k -> y i",
        W("[1,4,4]") "tensor s i64[2] 2 3; tensor b i64[2] 2 2; Col2Im w s b -> y pads=[1,0,0,0]",
        W("[3]") "tensor i i64[3] 1 1 0; ScatterElements w i w -> y reduction=mean",
        W("[1,3,4]") "tensor b f32[1,3,1]; LinearAttention w w w _ w b -> y s q_num_heads=2 "
                     "kv_num_heads=2",
        W("[2,2,2]") "tensor x f32[3,2]; tensor g i64[3,1] 1 0 1; GroupedMatMul x w g -> y",
    };
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        session run;
        compile_model(&run, models[i], true);
        tn_parameter_info info = {.size = sizeof info};
        float w[32], gradient[32];
        assert_ok(tn_parameters_find(run.set, "w", &info));
        assert_ok(tn_parameters_read(run.set, "w", w, info.bytes));
        float scale = run_with(&run, w, info.bytes);
        assert_ok(tn_plan_get(run.plan, "gradient", gradient, info.bytes));
        for (size_t k = 0; k < info.bytes / sizeof *w; k++) {
            const float step = 0x1p-9F, middle = w[k];
            w[k] = middle + step;
            float above = run_with(&run, w, info.bytes);
            w[k] = middle - step;
            float slope = (above - run_with(&run, w, info.bytes)) / (2 * step);
            w[k] = middle;
            if (!(fabsf(gradient[k] - slope) <= 2e-3F * (fabsf(slope) + scale)))
                fail_msg("element %zu is %g, not %g, in: %s", k, gradient[k], slope, models[i]);
        }
        session_close(&run);
    }
}

static void generators_draw_anew_from_their_distributions(void **state)
{
    (void)state;
#define ALL(value)                                                                                 \
    "opset 22; output y f32[]; tensor p f32[] " value "; tensor s i64[1] 4000; Expand p s -> x;"
    static const struct {
        const char *model;
        double mean, variance;
    } generators[] = {
        {ALL("0") "RandomNormal -> y shape=[4000] mean=3.0 scale=2.0", 3, 4},
        {ALL("9") "RandomNormalLike x -> y", 0, 1},
        {ALL("0") "RandomUniform -> y shape=[40,100] low=2.0 high=8.0 dtype=10", 5, 3},
        {ALL("9") "RandomUniformLike x -> y", 0.5, 1.0 / 12},
        {ALL("0.2") "Bernoulli x -> y dtype=9", 0.2, 0.16},
        /* Probabilities of 1/4, 0, 3/4 and 0. */
        {ALL("0") "tensor l f32[1,4] 50 -inf 51.0986 -inf; Multinomial l -> y sample_size=4000",
         1.5, 0.75},
    };
    for (size_t i = 0; i < COUNT_OF(generators); i++) {
        session run;
        float drawn[2][DRAWS];
        compile_model(&run, generators[i].model, false);
        for (int round = 0; round < 2; round++) {
            assert_ok(tn_plan_run(run.plan));
            assert_ok(tn_plan_get(run.plan, "y", drawn[round], sizeof drawn[round]));
        }
        assert_memory_not_equal(drawn[0], drawn[1], sizeof drawn[0]);
        double mean = 0, variance = 0, wanted = generators[i].variance;
        for (size_t k = 0; k < DRAWS; k++) {
            mean += drawn[0][k] / DRAWS;
            variance += pow(drawn[0][k] - generators[i].mean, 2) / DRAWS;
        }
        if (!(fabs(mean - generators[i].mean) < 4 * sqrt(wanted / DRAWS) &&
              fabs(variance / wanted - 1) < 0.1))
            fail_msg("the mean is %g and the variance %g in: %s", mean, variance,
                     generators[i].model);
        session_close(&run);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(edges_give_what_the_standard_says),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(gradients_match_differences),
        cmocka_unit_test(generators_draw_anew_from_their_distributions),
    };
    assert_ok(tn_open(argc > 1 ? argv[1] : "cpu", &context));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tn_close(context);
    return failures;
}
