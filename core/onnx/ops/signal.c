/* Signal processing: DFT, STFT, their windows, and the mel scale. */
#include "onnx/ops/fourier.h"

#include <math.h>

enum { LONGEST = 1 << 24 }; /* transform or window */

static tn_status check_length(int64_t length)
{
    REQUIRE(length > 0, "its length must be positive, not %" PRId64, length);
    FAIL_UNLESS(length <= LONGEST, TN_UNSUPPORTED, "not supported: a length over %d", LONGEST);
    return TN_OK;
}

static tn_status check_signal(tn_node x)
{
    int64_t rank = onnx_rank(x), parts = rank ? onnx_size(x, rank - 1) : 0;
    REQUIRE(rank >= 2 && (parts == 1 || parts == 2) && tn_type_is_float(tn_node_type(x)),
            "its signal must be floats with a last axis of 1 or 2, not %s",
            tn_shape_format(tn_node_shape(x)).text);
    return TN_OK;
}

/* Along the axis before the last. The products are no layer's, so autocast leaves them alone. */
static tn_node transform(onnx_call *call, tn_node x, int64_t bins, bool inverse)
{
    if (tn_graph_status(call->graph))
        return x;
    tn_shape shape = tn_node_shape(x);
    int64_t axis = shape.rank - 2;
    tn_type autocast = tn_graph_autocast(call->graph);
    tn_graph_set_autocast(call->graph, TN_F32);
    x = tn_reshape(x,
                   TN_SHAPE(onnx_span(shape, 0, axis), shape.sizes[axis], shape.sizes[axis + 1]));
    x = onnx_fourier(call, x, bins, inverse);
    tn_graph_set_autocast(call->graph, autocast);
    shape.sizes[axis] = bins;
    shape.sizes[axis + 1] = 2;
    return tn_reshape(x, shape);
}

/* Cuts the axis before the last, or adds zeros to it. */
static tn_node with_length(tn_node x, int64_t length)
{
    tn_shape before = {.rank = onnx_rank(x)}, after = before;
    if (after.rank >= 2)
        after.sizes[after.rank - 2] = length - onnx_size(x, after.rank - 2);
    return tn_pad(x, before, after, TN_PAD_CONSTANT, 0);
}

/* Half of a real signal's spectrum, in which each frequency also counts for its mirror image. */
static tn_node with_mirrored(tn_node half, int64_t length)
{
    tn_node bin = tn_range(tn_node_graph(half), TN_I32, length / 2 + 1, 0, 1);
    tn_node has_image =
        tn_not_equal(tn_mod(onnx_times(bin, 2), tn_scalar(bin, (double)length)), tn_scalar(bin, 0));
    tn_node counts = onnx_plus(tn_cast(has_image, tn_node_type(half)), 1);
    return tn_multiply(with_length(half, length / 2 + 1), onnx_along(counts, 0, 2));
}

static tn_status dft(onnx_call *call)
{
    tn_node x = call->inputs[0];
    TN_TRY(check_signal(x));
    int64_t rank = onnx_rank(x), axis = call->opset < 20 ? onnx_int(call, "axis", 1) : -2;
    TN_TRY(onnx_input_int(call, 2, &axis));
    TN_TRY(onnx_axis(axis, rank, &axis));
    REQUIRE(axis < rank - 1, "the last axis holds the parts of a number, and is no signal");
    bool inverse = onnx_int(call, "inverse", 0), onesided = onnx_int(call, "onesided", 0);
    bool gives_real = inverse && onesided;
    int64_t length = gives_real ? 2 * (onnx_size(x, axis) - 1) : onnx_size(x, axis);
    TN_TRY(onnx_input_int(call, 1, &length));
    TN_TRY(check_length(length));
    x = tn_transpose(x, (int)axis, -2);
    x = with_length(gives_real ? with_mirrored(x, length) : x, length);
    x = transform(call, x, onesided && !inverse ? length / 2 + 1 : length, inverse);
    x = inverse ? onnx_times(x, 1 / (double)length) : x;
    return onnx_yield(call, tn_transpose(gives_real ? tn_slice(x, -1, 0, 1, 1) : x, (int)axis, -2));
}

static tn_status stft(onnx_call *call)
{
    /* PyTorch's exporter leaves out the last axis of a real signal. */
    tn_node x = call->inputs[0], window = onnx_optional(call, 2);
    x = onnx_rank(x) == 2 ? onnx_insert_axis(x, 2) : x;
    TN_TRY(check_signal(x));
    REQUIRE(onnx_rank(x) == 3, "its signal must be [batch, samples, 1 or 2]");
    int64_t samples = onnx_size(x, 1), length = window ? onnx_count(window) : samples, step = 0;
    TN_TRY(onnx_input_int(call, 1, &step));
    TN_TRY(onnx_input_int(call, 3, &length));
    TN_TRY(check_length(length));
    REQUIRE(step > 0 && length <= samples,
            "%" PRId64 " samples have no frames of %" PRId64 " in steps of %" PRId64, samples,
            length, step);
    REQUIRE(!window || onnx_count(window) == length, "its window is not as long as a frame");
    tn_type index = samples <= INT32_MAX ? TN_I32 : TN_I64;
    tn_node starts = tn_range(call->graph, index, (samples - length) / step + 1, 0, (double)step);
    x = tn_gather(x, tn_add(onnx_along(starts, 0, 2), tn_range(call->graph, index, length, 0, 1)),
                  1);
    x = window ? tn_multiply(x, onnx_along(window, 0, 2)) : x;
    int64_t bins = onnx_int(call, "onesided", 1) ? length / 2 + 1 : length;
    return onnx_yield(call, transform(call, x, bins, false));
}

static tn_status yield_table(onnx_call *call, tn_shape shape, const double *values)
{
    tn_type type = TN_F32;
    TN_TRY(onnx_type(call, "output_datatype", &type));
    size_t count = (size_t)tn_shape_elements(shape);
    void *data = onnx_pool_alloc(call->pool, count, tn_type_size(type));
    TRY_ALLOC(data);
    tn_convert(data, type, values, TN_F64, count);
    return onnx_yield(call, tn_constant(call->graph, type, shape, data));
}

enum { HANN, HAMMING, BLACKMAN };

static tn_status cosine_window(onnx_call *call)
{
    static const double sums[][3] = {
        [HANN] = {0.5, 0.5}, [HAMMING] = {25.0 / 46, 21.0 / 46}, [BLACKMAN] = {0.42, 0.5, 0.08}};
    const double *terms = sums[call->op->variant];
    const double chosen[] = {onnx_float(call, "alpha", 0.54), onnx_float(call, "beta", 0.46), 0};
    if (call->op->variant == HAMMING && call->opset >= 29)
        terms = chosen;
    int64_t length = 0;
    TN_TRY(onnx_input_int(call, 0, &length));
    TN_TRY(check_length(length));
    int64_t period = length - !onnx_int(call, "periodic", 1);
    double *values = onnx_pool_alloc(call->pool, (uint64_t)length, sizeof *values);
    TRY_ALLOC(values);
    for (int64_t i = 0; i < length; i++) {
        double angle = period ? 2 * M_PI * (double)i / (double)period : M_PI;
        values[i] = terms[0] - terms[1] * cos(angle) + terms[2] * cos(2 * angle);
    }
    return yield_table(call, TN_SHAPE(length), values);
}

/* A triangle over the bins from edges[0] to edges[2], with its peak at edges[1]. */
static double triangle(int64_t bin, const double *edges)
{
    double at = (double)bin;
    if (at == edges[1])
        return 1;
    double foot = edges[at < edges[1] ? 0 : 2];
    return foot == edges[1] ? 0 : fmax((at - foot) / (edges[1] - foot), 0);
}

static tn_status mel_weight_matrix(onnx_call *call)
{
    const double corner = 700; /* Hz; a mel is in proportion to log(1 + frequency / corner) */
    int64_t bands = 0, length = 0, rate = 0;
    double lowest = 0, highest = 0;
    TN_TRY(onnx_input_int(call, 0, &bands));
    TN_TRY(onnx_input_int(call, 1, &length));
    TN_TRY(onnx_input_int(call, 2, &rate));
    TN_TRY(onnx_input_real(call, 3, &lowest));
    TN_TRY(onnx_input_real(call, 4, &highest));
    TN_TRY(check_length(bands));
    TN_TRY(check_length(length));
    REQUIRE(rate > 0 && lowest >= 0 && highest >= lowest, "its rate or its edges are out of range");
    int64_t bins = length / 2 + 1;
    double *edges = onnx_pool_alloc(call->pool, (uint64_t)bands + 2, sizeof *edges);
    double *values = onnx_pool_alloc(call->pool, (uint64_t)(bins * bands), sizeof *values);
    TRY_ALLOC(edges && values);
    double first = log1p(lowest / corner);
    double step = (log1p(highest / corner) - first) / (double)(bands + 2);
    for (int64_t i = 0; i < bands + 2; i++)
        edges[i] =
            floor((double)(length + 1) * corner * expm1(first + (double)i * step) / (double)rate);
    for (int64_t i = 0; i < bins * bands; i++)
        values[i] = triangle(i / bands, edges + i % bands);
    return yield_table(call, TN_SHAPE(bins, bands), values);
}

const onnx_op onnx_signal_ops[] = {
    {"BlackmanWindow", 1, 1, 1, cosine_window, .known = INPUT(0), .variant = BLACKMAN},
    {"DFT", 1, 1, 3, dft, .known = INPUT(1) | INPUT(2), .widens = true},
    {"HammingWindow", 1, 1, 1, cosine_window, .known = INPUT(0), .variant = HAMMING},
    {"HannWindow", 1, 1, 1, cosine_window, .known = INPUT(0), .variant = HANN},
    {"MelWeightMatrix", 1, 5, 5, mel_weight_matrix, .known = INPUT(5) - 1},
    {"STFT", 1, 2, 4, stft, .known = INPUT(1) | INPUT(3), .statistics = INPUT(2), .widens = true},
    {0},
};
