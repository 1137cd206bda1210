/* Ops that need to know which positions a window covers: MaxPool's indices, MaxUnpool, Col2Im
 * and MaxRoiPool.
 * Images are seen as [batch * channels, positions]. */
#include "onnx/ops/window.h"

#include <math.h>

typedef struct window_axis {
    int64_t length, extent, stride, dilation, pad_before, pad_after;
    int64_t windows;
} window_axis;

/* Both are [taps, windows]. A tap in the padding has some position in the image. */
typedef struct patches {
    tn_node positions, is_inside;
} patches;

/* [a, b] and [c, d] as [a, 1, b, 1] and [c, 1, d], combined into [a * c, b * d]. */
static tn_node cross(tn_node outer, tn_node inner, tn_node (*combine)(tn_node a, tn_node b))
{
    int64_t a = onnx_size(outer, 0), b = onnx_size(outer, 1);
    tn_node crossed = combine(tn_reshape(outer, TN_SHAPE(a, 1, b, 1)), onnx_insert_axis(inner, 1));
    return tn_reshape(crossed, TN_SHAPE(onnx_size(crossed, 0) * onnx_size(crossed, 1),
                                        onnx_size(crossed, 2) * onnx_size(crossed, 3)));
}

static patches find_patches(tn_graph *graph, const window_axis *axes, int64_t rank)
{
    patches found = {tn_fill(graph, TN_I64, TN_SHAPE(1, 1), 0),
                     tn_fill(graph, TN_BOOL, TN_SHAPE(1, 1), 1)};
    for (const window_axis *axis = axes; axis < axes + rank; axis++) {
        tn_node taps = tn_range(graph, TN_I64, axis->extent, 0, (double)axis->dilation);
        tn_node starts =
            tn_range(graph, TN_I64, axis->windows, (double)-axis->pad_before, (double)axis->stride);
        tn_node wanted = tn_add(onnx_along(taps, 0, 2), starts);
        tn_node nearest = tn_clamp(wanted, 0, (double)(axis->length - 1));
        found.positions = cross(onnx_times(found.positions, (double)axis->length), nearest, tn_add);
        found.is_inside = cross(found.is_inside, tn_equal(wanted, nearest), tn_and);
    }
    return found;
}

static tn_node in_column_major(tn_node positions, tn_shape image)
{
    tn_node turned = tn_scalar(positions, 0);
    for (int64_t axis = image.rank; axis-- > 2;) {
        tn_node size = tn_scalar(positions, (double)image.sizes[axis]);
        turned = tn_add(tn_multiply(turned, size), tn_mod(positions, size));
        positions = tn_divide(positions, size);
    }
    return turned;
}

tn_node onnx_find_maxima(tn_node x, tn_node maxima, const tn_window_options *window,
                         bool column_major)
{
    tn_graph *graph = tn_node_graph(x);
    tn_shape image = tn_node_shape(x), pooled = tn_node_shape(maxima);
    window_axis axes[3];
    for (int64_t i = 0; i < image.rank - 2; i++)
        axes[i] = (window_axis){image.sizes[2 + i],    window->extent[i],
                                window->stride[i],     window->dilation[i],
                                window->pad_before[i], .windows = pooled.sizes[2 + i]};
    patches taps = find_patches(graph, axes, image.rank - 2);
    int64_t planes = onnx_span(image, 0, 2), length = onnx_span(image, 2, image.rank);
    tn_node values = tn_gather(tn_reshape(x, TN_SHAPE(planes, length)), taps.positions, 1);
    maxima = tn_reshape(maxima, TN_SHAPE(planes, 1, onnx_span(pooled, 2, pooled.rank)));
    tn_node wins = tn_and(taps.is_inside, tn_or(tn_equal(values, maxima), tn_is_nan(values)));
    tn_node last = tn_scalar(taps.positions, (double)(length - 1));
    tn_node first =
        tn_reduce(tn_where(wins, taps.positions, last), TN_METHOD_MIN, TN_SHAPE(1), false);
    tn_node plane_starts = onnx_along(tn_range(graph, TN_I64, planes, 0, (double)length), 0, 2);
    return tn_reshape(tn_add(plane_starts, column_major ? in_column_major(first, image) : first),
                      pooled);
}

/* All but their lengths, extents and numbers of windows. */
static tn_status read_axes(onnx_call *call, int64_t rank, window_axis *axes)
{
    int64_t strides[TN_MAX_RANK] = {1, 1, 1, 1, 1, 1}, dilations[TN_MAX_RANK] = {1, 1, 1, 1, 1, 1};
    int64_t pads[2 * TN_MAX_RANK] = {0};
    REQUIRE(rank > 0, "the image has no axis after its channels");
    TN_TRY(onnx_check_rank(rank + 2));
    TN_TRY(onnx_read_per_axis(call, "strides", rank, 1, strides));
    TN_TRY(onnx_read_per_axis(call, "dilations", rank, 1, dilations));
    TN_TRY(onnx_read_per_axis(call, "pads", 2 * rank, 0, pads));
    for (int64_t i = 0; i < rank; i++)
        axes[i] = (window_axis){.stride = strides[i],
                                .dilation = dilations[i],
                                .pad_before = pads[i],
                                .pad_after = pads[rank + i]};
    return TN_OK;
}

static tn_status unpooled_shape(onnx_call *call, tn_shape *shape)
{
    onnx_list given;
    TN_TRY(onnx_input_ints(call, 2, &given));
    if (given.items)
        return onnx_list_shape(given, shape);
    *shape = tn_node_shape(call->inputs[0]);
    window_axis axes[TN_MAX_RANK];
    int64_t extents[TN_MAX_RANK] = {0}, *sizes = shape->sizes + 2;
    TN_TRY(read_axes(call, shape->rank - 2, axes));
    TN_TRY(onnx_read_per_axis(call, "kernel_shape", shape->rank - 2, 1, extents));
    for (int64_t i = 0; i < shape->rank - 2; i++) {
        REQUIRE(extents[i] && sizes[i] <= INT32_MAX,
                "'kernel_shape' is missing, or the input too long");
        sizes[i] =
            (sizes[i] - 1) * axes[i].stride + extents[i] - axes[i].pad_before - axes[i].pad_after;
    }
    return TN_OK;
}

static tn_status max_unpool(onnx_call *call)
{
    tn_node x = call->inputs[0];
    tn_shape shape;
    TN_TRY(unpooled_shape(call, &shape));
    tn_node zeros = onnx_along(tn_fill(call->graph, tn_node_type(x), shape, 0), 0, 1);
    return onnx_yield(
        call, tn_reshape(tn_scatter(zeros, call->inputs[1], x, 0, TN_METHOD_REPLACE), shape));
}

static tn_status columns_to_image(onnx_call *call)
{
    tn_node columns = call->inputs[0];
    onnx_list image, block;
    window_axis axes[TN_MAX_RANK];
    TN_TRY(onnx_input_ints(call, 1, &image));
    TN_TRY(onnx_input_ints(call, 2, &block));
    TN_TRY(read_axes(call, image.count, axes));
    REQUIRE(block.count == image.count, "the image and the block differ in rank");
    tn_shape shape = {image.count + 2, {onnx_size(columns, 0)}};
    for (int64_t i = 0; i < image.count; i++) {
        window_axis *axis = &axes[i];
        axis->length = shape.sizes[2 + i] = image.items[i];
        axis->extent = block.items[i];
        REQUIRE(axis->extent > 0 && axis->extent <= INT32_MAX && axis->length > 0 &&
                    axis->length <= INT32_MAX,
                "a size of the image or the block is out of range");
        int64_t room =
            axis->length + axis->pad_before + axis->pad_after - (axis->extent - 1) * axis->dilation;
        REQUIRE(room > 0, "the block is larger than the padded image");
        axis->windows = (room - 1) / axis->stride + 1;
    }
    patches taps = find_patches(call->graph, axes, image.count);
    TN_TRY(tn_graph_status(call->graph));
    int64_t tap_count = onnx_size(taps.positions, 0), windows = onnx_size(taps.positions, 1);
    shape.sizes[1] = tap_count ? onnx_size(columns, 1) / tap_count : 0;
    REQUIRE(tn_shape_equal(tn_node_shape(columns),
                           TN_SHAPE(shape.sizes[0], shape.sizes[1] * tap_count, windows)) &&
                tn_shape_elements(shape) >= 0,
            "input %s does not hold %" PRId64 " blocks of %" PRId64,
            tn_shape_format(tn_node_shape(columns)).text, windows, tap_count);
    int64_t planes = onnx_span(shape, 0, 2);
    columns = tn_reshape(columns, TN_SHAPE(planes, tap_count, windows));
    tn_node zeros = tn_fill(call->graph, tn_node_type(columns),
                            TN_SHAPE(planes, onnx_span(shape, 2, shape.rank)), 0);
    tn_node sums = tn_scatter_add(zeros, taps.positions,
                                  tn_where(taps.is_inside, columns, tn_scalar(columns, 0)), 1);
    return onnx_yield(call, tn_reshape(sums, shape));
}

/* Whether each position of an axis is in each bin of each region: [regions, bins, length]. */
static tn_node bins_along(tn_node corners, int64_t column, int64_t bins, int64_t length)
{
    tn_graph *graph = tn_node_graph(corners);
    tn_node start = tn_slice(corners, 2, column, 1, 1);
    tn_node size = tn_clamp(
        onnx_plus(tn_subtract(tn_slice(corners, 2, column + 2, 1, 1), start), 1), 1, INFINITY);
    tn_node offsets =
        onnx_times(tn_subtract(tn_range(graph, TN_I64, length, 0, 1), start), (double)bins);
    tn_node low = tn_multiply(onnx_along(tn_range(graph, TN_I64, bins, 0, 1), 0, 2), size);
    return tn_and(tn_greater(onnx_plus(offsets, (double)bins), low),
                  tn_less(offsets, tn_add(low, size)));
}

/* One axis after the other. A bin that is wholly outside the image gives 0. */
static tn_status max_roi_pool(onnx_call *call)
{
    tn_node x = call->inputs[0], regions = call->inputs[1];
    int64_t bins[2] = {0}, count = onnx_size(regions, 0);
    TN_TRY(onnx_read_per_axis(call, "pooled_shape", 2, 1, bins));
    REQUIRE(onnx_rank(x) == 4 && bins[0] &&
                tn_shape_equal(tn_node_shape(regions), TN_SHAPE(count, 5)),
            "it takes images, regions [count, 5] and a 'pooled_shape'");
    tn_node corners = onnx_times(onnx_insert_axis(tn_slice(regions, 1, 1, 4, 1), 1),
                                 onnx_float(call, "spatial_scale", 1));
    corners = tn_cast(tn_add(corners, onnx_times(tn_sign(corners), 0.5)), TN_I64);
    x = tn_gather(x, tn_cast(onnx_along(tn_slice(regions, 1, 0, 1, 1), 0, 1), TN_I64), 0);
    tn_node outside = tn_scalar(x, -INFINITY);
    for (int64_t column = 0; column < 2; column++) {
        int64_t length = onnx_size(x, 3);
        tn_node is_in = tn_reshape(bins_along(corners, column, bins[1 - column], length),
                                   TN_SHAPE(count, 1, bins[1 - column], 1, length));
        x = tn_reduce(tn_where(is_in, onnx_insert_axis(x, 2), outside), TN_METHOD_MAX, TN_SHAPE(4),
                      false);
    }
    return onnx_yield(call, tn_where(tn_equal(x, outside), tn_scalar(x, 0), x));
}

const onnx_op onnx_patch_ops[] = {
    {"Col2Im", 1, 3, 3, columns_to_image, .known = INPUT(1) | INPUT(2), .widens = true},
    {"MaxRoiPool", 1, 2, 2, max_roi_pool, .widens = true},
    {"MaxUnpool", 1, 2, 3, max_unpool, .known = INPUT(2)},
    {0},
};
