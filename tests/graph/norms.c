/* Normalisation, softmax, the losses and the rotary embedding against plain loops. */
#include "graph/probes.h"

#define EPSILON 0x1p-10 /* exact in f32, which is how it reaches a plugin */

/* The position in `small`, of the same rank, that broadcasts to one in `shape`. */
static int64_t position_in(tn_shape small, tn_shape shape, int64_t position)
{
    tn_shape at = coordinates_of(shape, position);
    for (int axis = 0; axis < shape.rank; axis++)
        at.sizes[axis] %= small.sizes[axis];
    return position_of(small, at);
}

static void check_norm(place where, probe *p, tn_method method, tn_shape axes, tn_shape affine)
{
    tn_shape shape = TN_SHAPE(4, 3, 5), small = shape;
    for (int i = 0; i < axes.rank; i++)
        small.sizes[axes.sizes[i]] = 1;
    tn_node x = drawn(p, shape, -1, 3), scale = drawn(p, affine, 0.5, 2);
    tn_node shift = drawn(p, affine, -1, 1), statistics[2];
    const double *values = values_of(p, x);
    double *mean = zeros(p, small), *variance = zeros(p, small), *expected = zeros(p, shape);
    size_t count = (size_t)tn_shape_elements(shape), groups = (size_t)tn_shape_elements(small);
    double share = (double)groups / (double)count;
    for (size_t i = 0; i < count && method == TN_METHOD_STANDARD; i++)
        mean[position_in(small, shape, i)] += values[i] * share;
    for (size_t i = 0; i < count; i++) {
        int64_t group = position_in(small, shape, i);
        variance[group] += pow(values[i] - mean[group], 2) * share;
    }
    for (size_t i = 0; i < count; i++) {
        int64_t group = position_in(small, shape, i), own = position_in(affine, shape, i);
        expected[i] = (values[i] - mean[group]) / sqrt(variance[group] + EPSILON);
        expected[i] = expected[i] * values_of(p, scale)[own] + values_of(p, shift)[own];
    }
    tn_node y = tn_normalize(x, scale, shift, method, axes, EPSILON, statistics);
    expect_at(where, p, y, shape, false, expected, count);
    expect_at(where, p, statistics[0], small, false, mean, groups);
    expect_at(where, p, statistics[1], small, false, variance, groups);
    /* A sum of normalised values is constant, so its gradient would be all rounding. */
    check_gradient_at(where, p, tn_multiply(y, drawn(p, shape, -1, 1)),
                      LIST_OF(tn_node, x, scale, shift));
    check_gradient_at(where, p, tn_add(statistics[0], statistics[1]), &x, 1);
}

void norms(probe *p)
{
    check_norm(HERE("batch norm"), p, TN_METHOD_STANDARD, TN_SHAPE(0, 2), TN_SHAPE(1, 3, 1));
    check_norm(HERE("instance norm"), p, TN_METHOD_STANDARD, TN_SHAPE(2), TN_SHAPE(1, 3, 1));
    check_norm(HERE("layer norm"), p, TN_METHOD_STANDARD, TN_SHAPE(1, 2), TN_SHAPE(1, 3, 5));
    check_norm(HERE("RMS norm"), p, TN_METHOD_RMS, TN_SHAPE(2), TN_SHAPE(1, 1, 5));
    check_norm(HERE("RMS norm of channels"), p, TN_METHOD_RMS, TN_SHAPE(0, 2), TN_SHAPE(1, 3, 1));

    tn_node x = given(p, p->type, TN_SHAPE(1, 2, 2), 1, 3, 5, 9);
    tn_node mean = vector(p, p->type, 1, 2), variance = vector(p, p->type, 3, 15);
    tn_node scale = vector(p, p->type, 3, 2), shift = vector(p, p->type, 1, -1);
    tn_node y = tn_normalize_channels(x, mean, variance, scale, shift, 1);
    expect(p, y, TN_SHAPE(1, 2, 2), 1, 4, 0.5, 2.5);
    check_gradient(p, y, x, mean, variance, scale, shift);
}

/* The logarithm of the softmax of an input along one axis. */
static double *log_softmax_of(probe *p, tn_node x, int axis)
{
    tn_shape shape = tn_node_shape(x), small = shape;
    small.sizes[axis] = 1;
    double *sums = zeros(p, small), *result = zeros(p, shape);
    for (int64_t i = 0; i < tn_shape_elements(shape); i++)
        sums[position_in(small, shape, i)] += exp(values_of(p, x)[i]);
    for (int64_t i = 0; i < tn_shape_elements(shape); i++)
        result[i] = values_of(p, x)[i] - log(sums[position_in(small, shape, i)]);
    return result;
}

void softmaxes(probe *p)
{
    tn_shape shape = TN_SHAPE(3, 2, 5);
    for (int axis = 0; axis < 3; axis += 2) {
        tn_node x = drawn(p, shape, -2, 2), signs = drawn(p, shape, -1, 1);
        double *expected = log_softmax_of(p, x, axis);
        expect_array(p, tn_log_softmax(x, axis), shape, expected);
        for (int64_t i = 0; i < tn_shape_elements(shape); i++)
            expected[i] = exp(expected[i]);
        expect_array(p, tn_softmax(x, axis), shape, expected);
        check_gradient(p, tn_multiply(tn_softmax(x, axis), signs), x);
        check_gradient(p, tn_log_softmax(x, axis), x);
    }
}

void losses(probe *p)
{
    tn_node logits = drawn(p, TN_SHAPE(2, 2, 5), -2, 2);
    tn_node labels = given(p, TN_I32, TN_SHAPE(2, 2), 4, 0, 2, 2);
    const double *logs = log_softmax_of(p, logits, 2);
    expect(p, tn_softmax_crossentropy(logits, labels), TN_SHAPE(2, 2), -logs[4], -logs[5],
           -logs[12], -logs[17]);
    check_gradient(p, tn_softmax_crossentropy(logits, labels), logits);

    /* These targets do not sum to 1, where softmax - targets is not the gradient. */
    tn_node targets = drawn(p, TN_SHAPE(2, 2, 5), 0, 1);
    double sums[4] = {0}, each[20];
    for (int i = 0; i < 20; i++)
        sums[i / 5] += each[i] = -values_of(p, targets)[i] * logs[i];
    expect_array(p, tn_softmax_crossentropy(logits, targets), TN_SHAPE(2, 2), sums);
    check_gradient(p, tn_softmax_crossentropy(logits, targets), logits, targets);
    tn_node in_two_ops = tn_crossentropy(tn_softmax(logits, -1), targets);
    expect_array(p, in_two_ops, TN_SHAPE(2, 2, 5), each);
    check_gradient(p, in_two_ops, logits, targets);

    tn_node chances = vector(p, p->type, 0.25, 0.75), truth = vector(p, p->type, 0, 1);
    tn_node dy = given(p, p->type, TN_SCALAR, 2), dx = vector(p, p->type, 1, 3);
    expect_vector(p, tn_backprop_softmax_crossentropy(NULL, chances, truth, dy), 0.5, -0.5);
    expect_vector(p, tn_backprop_softmax_crossentropy(dx, chances, truth, dy), 1.5, 2.5);
    check_gradient(p, tn_backprop_softmax_crossentropy(dx, chances, truth, dy), dx, chances, truth);
}

void losses_with_options(probe *p)
{
    tn_node logits = drawn(p, TN_SHAPE(2, 2, 5), -2, 2),
            targets = drawn(p, TN_SHAPE(2, 2, 5), 0, 1);
    tn_node labels = given(p, TN_I32, TN_SHAPE(2, 2), 4, -100, 2, 2);
    const double *logs = log_softmax_of(p, logits, 2);
    double each[4] = {0}, dense = 0;
    for (int i = 0; i < 20; i++) {
        double label = values_of(p, labels)[i / 5];
        each[i / 5] -= label < 0 ? 0 : (0.75 * (i % 5 == label) + 0.05) * logs[i];
        dense -= (0.75 * values_of(p, targets)[i] + 0.05) * logs[i];
    }
    double sum = each[0] + each[2] + each[3];
    tn_node mean = tn_softmax_crossentropy_with(logits, labels, -100, 0.25, TN_LOSS_MEAN);
    assert_int_equal(tn_node_type(mean), tn_type_widen(p->type));
    expect(p, mean, TN_SCALAR, sum / 3);
    check_gradient(p, mean, logits);
    expect(p, tn_softmax_crossentropy_with(logits, labels, -100, 0.25, TN_LOSS_SUM), TN_SCALAR,
           sum);
    expect_array(p, tn_softmax_crossentropy_with(logits, labels, -100, 0.25, TN_LOSS_EACH),
                 TN_SHAPE(2, 2), each);
    tn_node of_targets = tn_softmax_crossentropy_with(logits, targets, -100, 0.25, TN_LOSS_MEAN);
    expect(p, of_targets, TN_SCALAR, dense / 4);
    check_gradient(p, of_targets, logits, targets);

    /* A class may be the ignored label, and every row may have it. */
    tn_node row = vector(p, p->type, 1, 2, 3), two = given(p, TN_I32, TN_SCALAR, 2);
    tn_node of_none = tn_softmax_crossentropy_with(row, two, 2, 0, TN_LOSS_MEAN);
    expect(p, of_none, TN_SCALAR, NAN);
    expect_vector(p, slope(of_none, row), 0, 0, 0);
}

void rotations(probe *p)
{
    tn_shape shape = TN_SHAPE(2, 3, 4);
    tn_node x = drawn(p, shape, -1, 1), positions = vector(p, TN_I32, 0, 1, 7);
    for (int interleaved = 0; interleaved < 2; interleaved++) {
        double *expected = zeros(p, shape);
        for (int row = 0; row < 6; row++) {
            for (int pair = 0; pair < 2; pair++) {
                int first = row * 4 + (interleaved ? 2 * pair : pair),
                    second = first + 2 - interleaved;
                double angle = values_of(p, positions)[row % 3] * pow(100, -2.0 * pair / 4);
                double a = values_of(p, x)[first], b = values_of(p, x)[second];
                expected[first] = a * cos(angle) - b * sin(angle);
                expected[second] = a * sin(angle) + b * cos(angle);
            }
        }
        expect_array(p, tn_rotary(x, positions, 100, interleaved), shape, expected);
        check_gradient(p, tn_rotary(x, positions, 100, interleaved), x);
    }
}
