/* Every op that sums, on random values at the edges of the number types. In f16 it must give what
 * it gives in f64, wherever that fits, and its gradient must be finite at vectors of zeros. */
#include "draft.h"

#include "check/dice.h"

#include <math.h>
#include <stdio.h>

enum { COUNT = 12, ROUNDS = 24 };

static const char *devices;

/* Each makes y from x [1, 3, 4], in any float type. */
static const char *const models[] = {
    "Neg x -> n; Sum x x n -> y",
    "Mean x x x -> y",
    "LpNormalization x -> y",
    "LpNormalization x -> y p=1 axis=1",
    "LpPool x -> y kernel_shape=[2]",
    "LpPool x -> y kernel_shape=[2] p=3",
    "GlobalLpPool x -> y",
    "AveragePool x -> y kernel_shape=[3]",
    "GlobalAveragePool x -> y",
    "LRN x -> y size=3",
    "ReduceMean x last -> y",
    "ReduceL1 x last -> y",
    "ReduceL2 x last -> y",
    "ReduceSum x last -> y",
    "ReduceSumSquare x last -> y",
    "ReduceLogSumExp x last -> y",
    "CumSum x last -> y",
    "Softmax x -> y",
    "LogSoftmax x -> y",
    "MeanVarianceNormalization x -> y axes=[2]",
    "tensor k f32[] 1; CastLike k x -> one; LayerNormalization x one -> y",
    "tensor k f32[] 1; CastLike k x -> one; RMSNormalization x one -> y",
    "tensor k f32[3] 1 1 1; CastLike k x -> one; InstanceNormalization x one one -> y",
    "tensor k f32[3] 1 1 2; Resize x _ k -> y mode=linear",
    "tensor k f32[1] 0.0078125; CastLike k x -> small; Einsum x small -> y equation=aij,a->ai",
    "tensor t i64[1,4] 0 1 2 0; NegativeLogLikelihoodLoss x t -> y",
    "tensor t i64[1,4] 0 1 2 0; SoftmaxCrossEntropyLoss x t -> y",
    "Attention x x x -> y q_num_heads=1 kv_num_heads=1",
};

/* A model in one type, with its y and the gradient by x as f64 outputs. */
static int64_t compile(session *run, tn_context *context, const char *model, tn_type type)
{
    char text[400];
    snprintf(text, sizeof text,
             "opset 23; input x %s[1,3,4]; tensor last i64[1] -1; output y f32[]; %s",
             tn_type_name(type), model);
    tn_node y, gradient;
    assert_ok(session_open(run, context, text));
    tn_node x = tn_input(run->graph, "x", TN_F64, TN_SHAPE(1, 3, 4));
    assert_ok(tn_onnx_bind_node(run->builder, "x", tn_cast(x, type)));
    assert_ok(tn_onnx_node(run->builder, "y", &y));
    assert_int_equal(tn_node_type(y), type);
    tn_output(tn_cast(y, TN_F64), "y");
    if (type == TN_F64) {
        tn_gradients(y, &x, 1, &gradient);
        tn_output(gradient, "gradient");
    }
    assert_ok(tn_compile(run->graph, NULL, &run->plan));
    return tn_shape_elements(tn_node_shape(y));
}

static void compute(session *run, const double *x, double *y, int64_t count)
{
    assert_ok(tn_plan_set(run->plan, "x", x, COUNT * sizeof *x));
    assert_ok(tn_plan_run(run->plan));
    assert_ok(tn_plan_get(run->plan, "y", y, count * sizeof *y));
}

/* Values that f16 holds exactly, up to a magnitude of the round's, with some rows all zeros. */
static double draw_values(dice *d, double *x)
{
    double unit = ldexp(1, (int)PICK(d, -10, -2, 5, 5));
    int64_t lowest = PICK(d, -2047, 1024);
    for (int row = 0; row < COUNT; row += 4) {
        bool is_zero = chance(d, 30);
        for (int i = row; i < row + 4; i++)
            x[i] = is_zero ? 0 : unit * (double)roll(d, lowest, 2047);
    }
    return 2048 * unit;
}

static void check_round(const char *model, session *narrow, session *exact, int64_t count, dice *d)
{
    double x[COUNT], actual[2 * COUNT], expected[2 * COUNT], gradient[COUNT];
    double magnitude = draw_values(d, x), largest = 0;
    compute(narrow, x, actual, count);
    compute(exact, x, expected, count);
    for (int64_t i = 0; i < count; i++)
        largest = fmax(largest, fmin(fabs(expected[i]), 65504));
    for (int64_t i = 0; i < count; i++)
        if (fabs(expected[i]) < 65000 &&
            !(fabs(actual[i] - expected[i]) <= 2e-3 * largest + 0x1p-24))
            fail_msg("%s: at a magnitude of %g, element %d is %g, not %g", model, magnitude, (int)i,
                     actual[i], expected[i]);
    assert_ok(tn_plan_get(exact->plan, "gradient", gradient, sizeof gradient));
    for (int i = 0; i < COUNT; i++)
        if (!isfinite(gradient[i]))
            fail_msg("%s: the gradient at %g is %g", model, x[i], gradient[i]);
}

static void sums_keep_their_range_and_their_gradients(void **state)
{
    (void)state;
    tn_context *tested = open_or_skip(devices, 0),
               *reference = open_or_skip("reference", TN_OPEN_STRICT);
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        session narrow, exact;
        int64_t count = compile(&narrow, tested, models[i], TN_F16);
        assert_int_equal(compile(&exact, reference, models[i], TN_F64), count);
        dice d = {i};
        for (int round = 0; round < ROUNDS; round++)
            check_round(models[i], &narrow, &exact, count, &d);
        session_close(&narrow);
        session_close(&exact);
    }
    tn_close(tested);
    tn_close(reference);
}

int main(int argc, char **argv)
{
    devices = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest tests[] = {cmocka_unit_test(sums_keep_their_range_and_their_gradients)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
