/* Convolutions and pools, over one to three axes. */
#include "onnx/ops/window.h"

enum auto_pad { PAD_AS_GIVEN, PAD_NONE, PAD_SAME_UPPER, PAD_SAME_LOWER };

typedef struct window {
    tn_window_options options;
    int64_t rank;
    int64_t length[3]; /* of the input */
    int auto_pad;
} window;

tn_status onnx_read_per_axis(onnx_call *call, const char *name, int64_t count, int64_t lowest,
                             int64_t *items)
{
    onnx_list list = onnx_ints(call, name);
    REQUIRE(!list.count || list.count == count, "'%s' has %" PRId64 " values, not %" PRId64, name,
            list.count, count);
    for (int64_t i = 0; i < list.count; i++) {
        items[i] = list.items[i];
        REQUIRE(items[i] >= lowest && items[i] <= 1 << 30, "'%s' cannot hold %" PRId64, name,
                items[i]);
    }
    return TN_OK;
}

static tn_status read_extents(onnx_call *call, tn_node weights, window *read)
{
    int64_t *extent = read->options.extent;
    TN_TRY(onnx_read_per_axis(call, "kernel_shape", read->rank, 1, extent));
    if (!weights) {
        REQUIRE(extent[0], "attribute 'kernel_shape' is missing");
        return TN_OK;
    }
    tn_shape shape = tn_node_shape(weights);
    for (int64_t i = 0; i < read->rank; i++) {
        int64_t size = shape.sizes[i + 2];
        REQUIRE(shape.rank == read->rank + 2 && size <= 1 << 30 &&
                    (!extent[i] || extent[i] == size),
                "weights %s do not fit the input or 'kernel_shape'", tn_shape_format(shape).text);
        extent[i] = size;
    }
    return TN_OK;
}

static tn_status read_window(onnx_call *call, tn_node weights, window *read)
{
    static const char *const auto_pads[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    tn_shape shape = tn_node_shape(call->inputs[0]);
    REQUIRE(shape.rank >= 3, "input %s has no axis after its channels",
            tn_shape_format(shape).text);
    if (shape.rank > 5)
        return FAIL(TN_UNSUPPORTED, "not supported: windows over more than three axes");
    *read = (window){
        .options = {.size = sizeof read->options, .stride = {1, 1, 1}, .dilation = {1, 1, 1}},
        .rank = shape.rank - 2,
    };
    tn_window_options *options = &read->options;
    int64_t pads[6] = {0};
    TN_TRY(onnx_choice(call, "auto_pad", auto_pads, &read->auto_pad));
    TN_TRY(read_extents(call, weights, read));
    TN_TRY(onnx_read_per_axis(call, "strides", read->rank, 1, options->stride));
    TN_TRY(onnx_read_per_axis(call, "dilations", read->rank, 1, options->dilation));
    if (read->auto_pad == PAD_AS_GIVEN)
        TN_TRY(onnx_read_per_axis(call, "pads", 2 * read->rank, 0, pads));
    for (int64_t i = 0; i < read->rank; i++) {
        read->length[i] = shape.sizes[i + 2];
        REQUIRE(read->length[i] <= INT32_MAX, "input %s is too long", tn_shape_format(shape).text);
        options->pad_before[i] = pads[i];
        options->pad_after[i] = pads[read->rank + i];
    }
    options->groups = onnx_int(call, "group", 1);
    REQUIRE(options->groups > 0, "'group' must be positive");
    return TN_OK;
}

/* How much of the axis `count` windows cover. */
static int64_t reach(const window *over, int64_t axis, int64_t count)
{
    const tn_window_options *options = &over->options;
    return (count - 1) * options->stride[axis] +
           (options->extent[axis] - 1) * options->dilation[axis] + 1;
}

/* A negative total goes to the end. */
static void share_padding(window *over, int64_t axis, int64_t total, bool more_after)
{
    int64_t before = total > 0 ? (total + !more_after) / 2 : 0;
    over->options.pad_before[axis] = before;
    over->options.pad_after[axis] = total - before;
}

/* For a window that slides over its input. */
static tn_status read_padded_window(onnx_call *call, tn_node weights, window *read)
{
    TN_TRY(read_window(call, weights, read));
    for (int64_t i = 0; read->auto_pad >= PAD_SAME_UPPER && i < read->rank; i++) {
        int64_t stride = read->options.stride[i], count = (read->length[i] + stride - 1) / stride;
        int64_t total = reach(read, i, count) - read->length[i];
        share_padding(read, i, total > 0 ? total : 0, read->auto_pad == PAD_SAME_UPPER);
    }
    if (onnx_int(call, "ceil_mode", 0) && read->auto_pad == PAD_AS_GIVEN)
        read->options.flags |= TN_WINDOW_CEIL;
    return TN_OK;
}

tn_status onnx_read_window(onnx_call *call, tn_node weights, tn_window_options *options)
{
    window over;
    TN_TRY(read_padded_window(call, weights, &over));
    *options = over.options;
    return TN_OK;
}

static tn_status conv(onnx_call *call)
{
    tn_window_options options;
    TN_TRY(onnx_read_window(call, call->inputs[1], &options));
    return onnx_yield(call,
                      tn_conv(call->inputs[0], call->inputs[1], onnx_optional(call, 2), &options));
}

static tn_status conv_transpose(onnx_call *call)
{
    window over;
    int64_t extra[3] = {0}, wanted[5] = {0};
    TN_TRY(read_window(call, call->inputs[1], &over));
    TN_TRY(onnx_read_per_axis(call, "output_padding", over.rank, 0, extra));
    /* Some exporters put the batch and the channels in front. */
    int64_t skipped = onnx_ints(call, "output_shape").count == over.rank + 2 ? 2 : 0;
    TN_TRY(onnx_read_per_axis(call, "output_shape", skipped + over.rank, 1, wanted));
    for (int64_t i = 0; i < over.rank; i++) {
        int64_t length = wanted[skipped + i];
        if (!length && over.auto_pad >= PAD_SAME_UPPER)
            length = over.length[i] * over.options.stride[i];
        if (length)
            share_padding(&over, i, reach(&over, i, over.length[i]) + extra[i] - length,
                          over.auto_pad == PAD_SAME_UPPER);
        over.options.pad_after[i] -= extra[i];
    }
    return onnx_yield(call, tn_conv_transpose(call->inputs[0], call->inputs[1],
                                              onnx_optional(call, 2), &over.options));
}

static tn_status max_pool(onnx_call *call)
{
    window over;
    TN_TRY(read_padded_window(call, NULL, &over));
    tn_type type = tn_node_type(call->inputs[0]);
    tn_node x = tn_cast(call->inputs[0], tn_type_size(type) == 1 ? TN_F32 : type);
    tn_node maxima = tn_pool(x, TN_METHOD_MAX, &over.options);
    TN_TRY(tn_graph_status(call->graph));
    if (call->output_count > 1)
        call->outputs[1] =
            onnx_find_maxima(x, maxima, &over.options, onnx_int(call, "storage_order", 0));
    return onnx_yield(call, tn_cast(maxima, type));
}

static tn_status average_pool(onnx_call *call)
{
    window over;
    TN_TRY(read_padded_window(call, NULL, &over));
    tn_method method =
        onnx_int(call, "count_include_pad", 0) ? TN_METHOD_MEAN_PADDED : TN_METHOD_MEAN;
    return onnx_yield(call, tn_pool(call->inputs[0], method, &over.options));
}

static tn_status lp_pool(onnx_call *call)
{
    window over;
    TN_TRY(read_padded_window(call, NULL, &over));
    double power = (double)onnx_int(call, "p", 2), taps = 1;
    tn_node powers = tn_abs_power(call->inputs[0], power);
    /* With enough padding for the last window, every mean is over the same number of taps. */
    tn_shape result = tn_node_shape(tn_pool(powers, TN_METHOD_MEAN_PADDED, &over.options));
    over.options.flags = 0;
    for (int64_t i = 0; i < over.rank; i++) {
        int64_t after =
            reach(&over, i, result.sizes[i + 2]) - over.length[i] - over.options.pad_before[i];
        over.options.pad_after[i] = after > 0 ? after : 0;
        taps *= (double)over.options.extent[i];
    }
    tn_node means = tn_pool(powers, TN_METHOD_MEAN_PADDED, &over.options);
    return onnx_yield(call, onnx_root(onnx_times(means, taps), power));
}

static tn_node over_positions(tn_node x, tn_method method)
{
    return tn_reduce(x, method, onnx_axis_range(2, onnx_rank(x)), true);
}

static tn_status global_pool(onnx_call *call)
{
    return onnx_yield(call, over_positions(call->inputs[0], (tn_method)call->op->variant));
}

static tn_status global_lp_pool(onnx_call *call)
{
    double power = (double)onnx_int(call, "p", 2);
    tn_node sums = over_positions(tn_abs_power(call->inputs[0], power), TN_METHOD_SUM);
    return onnx_yield(call, onnx_root(sums, power));
}

const onnx_op onnx_window_ops[] = {
    {"AveragePool", 1, 1, 1, .build = average_pool},
    {"Conv", 1, 2, 3, conv, .filters = 1},
    {"ConvTranspose", 1, 2, 3, .build = conv_transpose},
    {"GlobalAveragePool", 1, 1, 1, global_pool, .variant = TN_METHOD_MEAN},
    {"GlobalLpPool", 2, 1, 1, global_lp_pool, .widens = true},
    {"GlobalMaxPool", 1, 1, 1, global_pool, .variant = TN_METHOD_MAX},
    {"LpPool", 2, 1, 1, lp_pool, .widens = true},
    {"MaxPool", 1, 1, 1, max_pool, .extra_outputs = 1},
    {0},
};
