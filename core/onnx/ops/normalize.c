/* Normalisations, and the softmax family. */
#include "onnx/op.h"

static double epsilon_of(onnx_call *call)
{
    return onnx_float(call, "epsilon", 1e-5);
}

static tn_status check_channels(tn_node x)
{
    REQUIRE(onnx_rank(x) >= 2, "input %s has no channels", tn_shape_format(tn_node_shape(x)).text);
    return TN_OK;
}

/* Input `index` in x's type, or in f32 under autocast, for each of x's channels. */
static tn_node per_channel(const onnx_call *call, size_t index, tn_node x)
{
    tn_type type = tn_node_type(x);
    if (tn_graph_autocast(call->graph) != TN_F32)
        type = tn_type_widen(type);
    return onnx_along(tn_cast(call->inputs[index], type), 1, onnx_rank(x));
}

static tn_status batch_norm_training(onnx_call *call)
{
    tn_node x = call->inputs[0], statistics[2];
    tn_shape axes = onnx_axis_range(1, onnx_rank(x));
    axes.sizes[0] = 0;
    call->outputs[0] = tn_normalize(x, per_channel(call, 1, x), per_channel(call, 2, x),
                                    TN_METHOD_STANDARD, axes, epsilon_of(call), statistics);
    double momentum = onnx_float(call, "momentum", 0.9);
    for (int i = 0; i < 2; i++) {
        tn_node running = call->inputs[3 + i];
        tn_node now =
            tn_cast(tn_reshape(statistics[i], tn_node_shape(running)), tn_node_type(running));
        call->outputs[1 + i] = tn_add(onnx_times(running, momentum), onnx_times(now, 1 - momentum));
    }
    return TN_OK;
}

/* Before opset 14, a node asked for training by naming further outputs, read or not. */
static bool is_training(onnx_call *call)
{
    bool names_more = false;
    for (size_t i = 1; i < call->output_count; i++)
        names_more |= *call->proto->output[i] != '\0';
    return onnx_int(call, "training_mode", 0) ||
           (call->opset < 14 && names_more && !onnx_int(call, "is_test", 0));
}

static tn_status batch_norm(onnx_call *call)
{
    tn_node x = call->inputs[0], vectors[4];
    TN_TRY(check_channels(x));
    if (is_training(call))
        return batch_norm_training(call);
    tn_shape shape = tn_node_shape(x);
    /* Before opset 9 every position could have statistics of its own. */
    if (!onnx_int(call, "spatial", 1) && onnx_rank(call->inputs[1]) > 1)
        x = tn_reshape(x, TN_SHAPE(shape.sizes[0], onnx_span(shape, 1, shape.rank)));
    for (size_t i = 0; i < 4; i++)
        vectors[i] = onnx_along(call->inputs[1 + i], 0, 1);
    x = tn_normalize_channels(x, vectors[2], vectors[3], vectors[0], vectors[1], epsilon_of(call));
    return onnx_yield(call, tn_reshape(x, shape));
}

static tn_status instance_norm(onnx_call *call)
{
    tn_node x = call->inputs[0];
    TN_TRY(check_channels(x));
    return onnx_yield(call, tn_normalize(x, per_channel(call, 1, x), per_channel(call, 2, x),
                                         TN_METHOD_STANDARD, onnx_axis_range(2, onnx_rank(x)),
                                         epsilon_of(call), NULL));
}

static tn_status group_norm(onnx_call *call)
{
    tn_node x = call->inputs[0];
    TN_TRY(check_channels(x));
    tn_shape shape = tn_node_shape(x);
    int64_t groups = onnx_int(call, "num_groups", 0), channels = shape.sizes[1];
    REQUIRE(groups > 0 && channels % groups == 0,
            "%" PRId64 " channels do not make %" PRId64 " groups", channels, groups);
    x = tn_reshape(
        x, TN_SHAPE(shape.sizes[0], groups, channels / groups, onnx_span(shape, 2, shape.rank)));
    /* The scale and the bias are for each group in opset 18, and for each channel from 21. */
    tn_shape affine = TN_SHAPE(groups, call->opset < 21 ? 1 : channels / groups, 1);
    x = tn_normalize(x, tn_reshape(call->inputs[1], affine), tn_reshape(call->inputs[2], affine),
                     TN_METHOD_STANDARD, TN_SHAPE(2, 3), epsilon_of(call), NULL);
    return onnx_yield(call, tn_reshape(x, shape));
}

static tn_status trailing_axes(onnx_call *call, tn_shape *axes)
{
    int64_t rank = onnx_rank(call->inputs[0]), first;
    TN_TRY(onnx_axis(onnx_int(call, "axis", -1), rank, &first));
    *axes = onnx_axis_range(first, rank);
    return TN_OK;
}

static tn_status layer_norm(onnx_call *call)
{
    tn_shape axes;
    tn_node statistics[2];
    tn_type stash = TN_F32;
    TN_TRY(trailing_axes(call, &axes));
    TN_TRY(onnx_type(call, "stash_type", &stash));
    call->outputs[0] = tn_normalize(call->inputs[0], call->inputs[1], onnx_optional(call, 2),
                                    TN_METHOD_STANDARD, axes, epsilon_of(call), statistics);
    call->outputs[1] = tn_cast(statistics[0], stash);
    call->outputs[2] = tn_cast(tn_rsqrt(onnx_plus(statistics[1], epsilon_of(call))), stash);
    return TN_OK;
}

/* The result has the scale's type. */
static tn_status rms_norm(onnx_call *call)
{
    tn_shape axes;
    TN_TRY(trailing_axes(call, &axes));
    tn_node scale = call->inputs[1];
    tn_node x =
        tn_normalize(call->inputs[0], NULL, NULL, TN_METHOD_RMS, axes, epsilon_of(call), NULL);
    return onnx_yield(call, tn_multiply(tn_cast(x, tn_node_type(scale)), scale));
}

static tn_status mean_variance_norm(onnx_call *call)
{
    tn_node x = call->inputs[0];
    tn_shape axes = TN_SHAPE(0, 2, 3);
    if (onnx_attribute(call, "axes"))
        TN_TRY(onnx_axes(onnx_ints(call, "axes"), onnx_rank(x), &axes));
    if (!axes.rank)
        axes = onnx_axis_range(0, onnx_rank(x));
    x = tn_subtract(x, tn_reduce(x, TN_METHOD_MEAN, axes, true));
    tn_node deviation = onnx_root(tn_reduce(tn_square(x), TN_METHOD_MEAN, axes, true), 2);
    return onnx_yield(call, tn_divide(x, onnx_plus(deviation, onnx_float(call, "epsilon", 1e-9))));
}

static tn_status lp_norm(onnx_call *call)
{
    tn_node x = call->inputs[0];
    int64_t power = onnx_int(call, "p", 2), axis;
    REQUIRE(power == 1 || power == 2, "'p' must be 1 or 2");
    TN_TRY(onnx_axis(onnx_int(call, "axis", -1), onnx_rank(x), &axis));
    tn_node norm = tn_reduce(tn_abs_power(x, (double)power), TN_METHOD_SUM, TN_SHAPE(axis), true);
    norm = onnx_root(norm, (double)power);
    tn_node divisor = tn_where(tn_equal(norm, tn_scalar(x, 0)), tn_scalar(x, 1), norm);
    return onnx_yield(call, tn_divide(x, divisor));
}

/* The mean square of the neighbouring channels is a pool with the channels as its first axis. */
static tn_status local_response_norm(onnx_call *call)
{
    tn_node x = call->inputs[0];
    TN_TRY(check_channels(x));
    tn_shape shape = tn_node_shape(x);
    int64_t size = onnx_int(call, "size", 0);
    REQUIRE(size > 0, "'size' is missing or not positive");
    tn_window_options window = {.size = sizeof window,
                                .extent = {size, 1},
                                .stride = {1, 1},
                                .pad_before = {(size - 1) / 2},
                                .pad_after = {size / 2}};
    tn_node squares = tn_reshape(
        tn_square(x), TN_SHAPE(shape.sizes[0], 1, shape.sizes[1], onnx_span(shape, 2, shape.rank)));
    tn_node mean = tn_reshape(tn_pool(squares, TN_METHOD_MEAN_PADDED, &window), shape);
    tn_node base =
        onnx_plus(onnx_times(mean, onnx_float(call, "alpha", 1e-4)), onnx_float(call, "bias", 1));
    return onnx_yield(call,
                      tn_divide(x, tn_pow(base, tn_scalar(x, onnx_float(call, "beta", 0.75)))));
}

static tn_node hardmax(tn_node x, int axis)
{
    tn_shape shape = tn_node_shape(x);
    tn_node best = tn_reduce(x, TN_METHOD_ARGMAX, TN_SHAPE(axis), true);
    tn_node positions = tn_range(tn_node_graph(x), tn_node_type(best), shape.sizes[axis], 0, 1);
    return tn_cast(tn_equal(best, onnx_along(positions, axis, shape.rank)), tn_node_type(x));
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static tn_status softmax(onnx_call *call)
{
    static tn_node (*const functions[])(tn_node, int) = {tn_softmax, tn_log_softmax, hardmax};
    tn_node x = call->inputs[0];
    tn_shape shape = tn_node_shape(x);
    bool flattens = call->opset < 13; /* all axes from `axis` on count as one */
    int64_t axis;
    TN_TRY(onnx_axis(onnx_int(call, "axis", flattens ? 1 : -1), shape.rank, &axis));
    if (flattens) {
        tn_shape flat = shape;
        flat.rank = axis + 1;
        flat.sizes[axis] = onnx_span(shape, axis, shape.rank);
        x = tn_reshape(x, flat);
    }
    return onnx_yield(call, tn_reshape(functions[call->op->variant](x, (int)axis), shape));
}

const onnx_op onnx_normalize_ops[] = {
    {"BatchNormalization", 1, 5, 5, batch_norm, .extra_outputs = 2,
     .statistics = INPUT(3) | INPUT(4)},
    {"GroupNormalization", 1, 3, 3, .build = group_norm},
    {"Hardmax", 1, 1, 1, softmax, .variant = HARDMAX},
    {"InstanceNormalization", 1, 3, 3, .build = instance_norm},
    {"LayerNormalization", 1, 2, 3, layer_norm, .extra_outputs = 2},
    {"LogSoftmax", 1, 1, 1, softmax, .variant = LOG_SOFTMAX},
    {"LpNormalization", 1, 1, 1, lp_norm, .widens = true},
    {"LRN", 1, 1, 1, local_response_norm, .widens = true},
    {"MeanVarianceNormalization", 9, 1, 1, mean_variance_norm, .widens = true},
    {"RMSNormalization", 1, 2, 2, .build = rms_norm},
    {"Softmax", 1, 1, 1, softmax, .variant = SOFTMAX},
    {0},
};
