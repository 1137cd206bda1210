/* What ONNX's own cases leave out of transforms, of sampled regions and of recurrent layers: long
 * inputs, and attributes in combination. All against plain loops. */
#include "evaluate.h"

#include <complex.h>
#include <math.h>

static double complex frequency(const double *x, int64_t length, int parts, int64_t bin, int sign)
{
    double complex sum = 0;
    for (int64_t i = 0; i < length; i++)
        sum += (x[i * parts] + (parts == 2 ? x[i * parts + 1] * I : 0)) *
               cexp(sign * 2 * M_PI * I * (double)(i * bin % length) / (double)length);
    return sum;
}

/* One product, factors, a prime, and a prime among the factors. */
static void transforms_of_every_kind_of_length(void **state)
{
    (void)state;
    static const int lengths[] = {1, 30, 600, 521, 2 * 263};
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        int length = lengths[i / 2], inverse = (int)i % 2, parts = 1 + inverse;
        evaluation run = evaluate("opset 20; tensor x f32[1,%d,%d]; DFT x -> y inverse=%d;"
                                  "output y f32[]",
                                  length, parts, inverse);
        const double *x = elements(&run, "x");
        double complex *y = (double complex *)new_array(&run, 2 * (int64_t)length);
        for (int bin = 0; bin < length; bin++)
            y[bin] = frequency(x, length, parts, bin, inverse ? 1 : -1) / (inverse ? length : 1);
        assert_output(&run, "y", TN_SHAPE(1, length, 2), (double *)y);
        evaluation_free(&run);
    }
}

static void a_long_signal_comes_back_in_linear_memory(void **state)
{
    (void)state;
    enum { LENGTH = 50021 }; /* a prime */
    evaluation run = evaluate("opset 20; tensor x f32[%d,1]; tensor n i64[] %d;"
                              "DFT x -> half onesided=1; DFT half n -> y onesided=1 inverse=1;"
                              "output y f32[]; output half f32[]",
                              LENGTH, LENGTH);
    const double *x = elements(&run, "x");
    assert_output(&run, "y", TN_SHAPE(LENGTH, 1), x);
    const double complex *half = (const double complex *)elements(&run, "half");
    assert_true(cabs(half[12345] - frequency(x, LENGTH, 1, 12345, -1)) < 1e-5 * sqrt(LENGTH));
    tn_session_info info = {.size = sizeof info};
    assert_ok(tn_session_get_info(run.session, &info));
    assert_true(info.memory < (uint64_t)LENGTH * 1024);
    evaluation_free(&run);
}

static void frames_are_windowed(void **state)
{
    (void)state;
    enum { FRAMES = 4, LENGTH = 6, STEP = 4, BINS = 4 };
    evaluation run = evaluate("opset 17; tensor x f32[1,20]; tensor step i64[] 4; tensor n i64[] 6;"
                              "HannWindow n -> w; STFT x step w -> y; output y f32[]");
    const double *x = elements(&run, "x");
    double complex y[FRAMES][BINS];
    for (int frame = 0; frame < FRAMES; frame++) {
        double windowed[LENGTH];
        for (int i = 0; i < LENGTH; i++)
            windowed[i] = x[frame * STEP + i] * pow(sin(M_PI * i / LENGTH), 2);
        for (int bin = 0; bin < BINS; bin++)
            y[frame][bin] = frequency(windowed, LENGTH, 1, bin, -1);
    }
    assert_output(&run, "y", TN_SHAPE(1, FRAMES, BINS, 2), (double *)y);
    evaluation_free(&run);
}

/* Speech models take phases from these, by a quotient and a comparison with 0. */
static void a_negative_mean_has_the_phase_pi(void **state)
{
    (void)state;
    evaluation run = evaluate("opset 20; tensor x f32[4,1] -1 -2 -2 -1; DFT x -> y onesided=1;"
                              "output y f32[]");
    const double complex *y = (const double complex *)elements(&run, "y");
    assert_true(cimag(y[0]) > 0 && cimag(y[0]) < 1e-15);
    assert_true(y[2] != 0 && cabs(y[2]) < 1e-14);
    evaluation_free(&run);
}

enum { SIDE = 5, AREA = SIDE * SIDE };

/* With zeros round the plane. */
static double bilinear(const double *plane, double row, double column)
{
    double sum = 0;
    for (int i = 0; i < AREA; i++) {
        div_t at = div(i, SIDE);
        sum += plane[i] * fmax(0, 1 - fabs(row - at.quot)) * fmax(0, 1 - fabs(column - at.rem));
    }
    return sum;
}

/* Of a bin with that corner and size, each across and then down. */
static double bin_mean(const double *plane, const double *corner, const double *size)
{
    int across = (int)ceil(size[0]), down = (int)ceil(size[1]);
    double sum = 0;
    for (int i = 0; i < across * down; i++) {
        div_t at = div(i, across);
        double column = corner[0] + (at.rem + 0.5) * size[0] / across;
        double row = corner[1] + (at.quot + 0.5) * size[1] / down;
        if (fmin(row, column) >= -1 && fmax(row, column) <= SIDE)
            sum += bilinear(plane, fmin(fmax(row, 0), SIDE - 1), fmin(fmax(column, 0), SIDE - 1));
    }
    return sum / (across * down);
}

static void regions_have_grids_of_their_own(void **state)
{
    (void)state;
    evaluation run = evaluate(
        "opset 16; tensor x f32[2,1,5,5]; tensor boxes f32[3,4] 1 1 3 3 -3 2 15 9 2.5 0 7 13;"
        "tensor images i64[3] 0 1 0; output y f32[];"
        "RoiAlign x boxes images -> y output_width=2 spatial_scale=0.5");
    const double *x = elements(&run, "x"), *boxes = elements(&run, "boxes");
    double y[3][2];
    for (int64_t region = 0; region < 3; region++)
        for (int bin = 0; bin < 2; bin++) {
            const double *box = boxes + 4 * region;
            const double size[] = {(box[2] - box[0]) / 4, (box[3] - box[1]) / 2};
            const double corner[] = {box[0] / 2 - 0.5 + bin * size[0], box[1] / 2 - 0.5};
            y[region][bin] = bin_mean(x + region % 2 * AREA, corner, size);
        }
    assert_output(&run, "y", TN_SHAPE(3, 1, 1, 2), y[0]);
    evaluation_free(&run);
}

/* Two groups of one channel, each with its own offsets, and a filter of two taps in a column. */
static void deformed_taps_follow_strides_and_groups(void **state)
{
    (void)state;
    enum { ROWS = 2, COLUMNS = 3, PLACES = ROWS * COLUMNS };
    evaluation run = evaluate(
        "opset 19; tensor x f32[1,2,5,5]; tensor w f32[2,1,2,1]; tensor o f32[1,8,2,3];"
        "tensor b f32[2]; tensor m f32[1,4,2,3]; DeformConv x w o b m -> y group=2 offset_group=2 "
        "strides=[2,2] dilations=[3,1] pads=[1,0,0,0]; output y f32[]");
    const double *x = elements(&run, "x"), *w = elements(&run, "w"), *offsets = elements(&run, "o");
    const double *bias = elements(&run, "b"), *mask = elements(&run, "m");
    double y[2][PLACES];
    for (int64_t group = 0; group < 2; group++)
        for (int place = 0; place < PLACES; place++) {
            div_t at = div(place, COLUMNS);
            y[group][place] = bias[group];
            for (int64_t tap = 2 * group; tap < 2 * group + 2; tap++) {
                const double *moved = offsets + 2 * tap * PLACES + place;
                double row = 2 * at.quot - 1 + 3 * (int)(tap % 2) + moved[0];
                y[group][place] += w[tap] * mask[tap * PLACES + place] *
                                   bilinear(x + group * AREA, row, 2 * at.rem + moved[PLACES]);
            }
        }
    assert_output(&run, "y", TN_SHAPE(1, 2, ROWS, COLUMNS), y[0]);
    evaluation_free(&run);
}

enum { SAMPLES = 3 };

static double clipped(double x)
{
    return fmin(fmax(x, -0.5), 0.5);
}

/* A step of an LSTM of width 1, whose gates are hard sigmoids in the second pass. `state` is h, c.
 */
static void lstm_step(const double *const *weights, int64_t pass, double x, double *state)
{
    const double *w = weights[0] + 4 * pass, *r = weights[1] + 4 * pass, *b = weights[2] + 8 * pass;
    double gates[4];
    for (int i = 0; i < 4; i++) {
        double sum = clipped(w[i] * x + r[i] * state[0] + b[i] + b[4 + i]);
        gates[i] = i == 3 ? tanh(sum) : pass ? 0.25 * sum + 0.75 : 1 / (1 + exp(-sum));
    }
    state[1] = gates[2] * state[1] + gates[0] * gates[3];
    state[0] = gates[1] * tanh(state[1]);
}

static void check_lstm(int steps)
{
    const int lengths[SAMPLES] = {steps, steps / 2, 0};
    evaluation run = evaluate(
        "opset 14; tensor x f32[3,%d,1]; tensor w f32[2,4,1]; tensor r f32[2,4,1];"
        "tensor b f32[2,8]; tensor n i32[3] %d %d 0; tensor h0 f32[3,2,1]; tensor c0 f32[3,2,1];"
        "LSTM x w r b n h0 c0 -> y h c layout=1 direction=bidirectional hidden_size=1 clip=0.5 "
        "activations=[Sigmoid,Tanh,Tanh,HardSigmoid,Tanh,Tanh] activation_alpha=[0.25] "
        "activation_beta=[0.75]; output y f32[]; output h f32[]; output c f32[]",
        steps, lengths[0], lengths[1]);
    const double *weights[] = {elements(&run, "w"), elements(&run, "r"), elements(&run, "b")};
    const double *x = steps ? elements(&run, "x") : new_array(&run, 0);
    double *h = elements(&run, "h0"), *c = elements(&run, "c0");
    double *y = new_array(&run, (int64_t)steps * SAMPLES * 2);
    for (int64_t row = 0; row < 2 * (int64_t)SAMPLES; row++) {
        int64_t sample = row / 2, pass = row % 2, length = lengths[sample];
        double state[] = {length ? h[row] : 0, length ? c[row] : 0};
        for (int64_t done = 0; done < length; done++) {
            int64_t at = sample * steps + (pass ? length - 1 - done : done);
            lstm_step(weights, pass, x[at], state);
            y[2 * at + pass] = state[0];
        }
        h[row] = state[0];
        c[row] = state[1];
    }
    assert_output(&run, "y", TN_SHAPE(SAMPLES, steps, 2, 1), y);
    assert_output(&run, "h", TN_SHAPE(SAMPLES, 2, 1), h);
    assert_output(&run, "c", TN_SHAPE(SAMPLES, 2, 1), c);
    tn_plan *plan;
    tn_plan_info info = {.size = sizeof info};
    for (size_t i = 0; tn_session_plan(run.session, i, &plan) == TN_OK; i++)
        assert_true(tn_plan_get_info(plan, &info) == TN_OK && info.steps < 300);
    evaluation_free(&run);
}

static void recurrent_layers_of_any_length(void **state)
{
    (void)state;
    check_lstm(0);
    check_lstm(5);
    check_lstm(1000); /* in a loop over blocks */
    check_lstm(1009); /* the last with padding */
}

/* With r = 1 and no activation to speak of, the last state is w times the sum of the inputs. */
static void a_builder_unrolls_the_blocks_for_training(void **state)
{
    (void)state;
    tn_context *context = open_or_skip(evaluated_on, 0);
    session run;
    assert_ok(session_open(&run, context,
                           "opset 7; input x f32[72,1,1]; tensor w f32[1,1,1] 3;"
                           "tensor r f32[1,1,1] 1; RNN x w r -> _ h activations=[Relu];"
                           "output h f32[1,1,1]"));
    assert_ok(
        tn_onnx_bind_node(run.builder, "x", tn_fill(run.graph, TN_F32, TN_SHAPE(72, 1, 1), 2)));
    tn_node last, weight = tn_parameter(run.graph, "w"), gradient;
    assert_ok(tn_onnx_node(run.builder, "h", &last));
    tn_gradients(last, &weight, 1, &gradient);
    tn_output(gradient, "slope");
    assert_ok(tn_compile(run.graph, NULL, &run.plan));
    assert_ok(tn_plan_run(run.plan));
    float slope;
    assert_ok(tn_plan_get(run.plan, "slope", &slope, sizeof slope));
    assert_true(slope == 2 * 72);
    session_close(&run);
    tn_close(context);
}

int main(int argc, char **argv)
{
    evaluated_on = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(transforms_of_every_kind_of_length),
        cmocka_unit_test(a_long_signal_comes_back_in_linear_memory),
        cmocka_unit_test(frames_are_windowed),
        cmocka_unit_test(a_negative_mean_has_the_phase_pi),
        cmocka_unit_test(regions_have_grids_of_their_own),
        cmocka_unit_test(deformed_taps_follow_strides_and_groups),
        cmocka_unit_test(recurrent_layers_of_any_length),
        cmocka_unit_test(a_builder_unrolls_the_blocks_for_training),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
