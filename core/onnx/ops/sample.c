/* Sampling at computed points: GridSample, AffineGrid and DeformConv. */
#include "onnx/ops/window.h"

static tn_status grid_sample(onnx_call *call)
{
    /* By tn_interpolation, and again with the names before opset 20. */
    static const char *const modes[] = {"linear",  "nearest", "cubic", "bilinear",
                                        "nearest", "bicubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    int mode, padding;
    TN_TRY(onnx_choice(call, "mode", modes, &mode));
    TN_TRY(onnx_choice(call, "padding_mode", paddings, &padding));
    bool aligns = onnx_int(call, "align_corners", 0);
    const tn_padding meanings[] = {TN_PAD_CONSTANT, TN_PAD_EDGE,
                                   aligns ? TN_PAD_REFLECT : TN_PAD_SYMMETRIC};
    tn_grid_options options = {sizeof options, aligns ? TN_GRID_ALIGN_CORNERS : 0,
                               (tn_interpolation)(mode % 3), meanings[padding]};
    tn_type type = tn_node_type(call->inputs[0]);
    tn_node x = tn_cast(call->inputs[0], tn_type_is_float(type) ? type : TN_F64);
    return onnx_yield(call, tn_cast(tn_grid_sample(x, call->inputs[1], &options), type));
}

static tn_status affine_grid(onnx_call *call)
{
    tn_node theta = call->inputs[0];
    onnx_list size;
    TN_TRY(onnx_input_ints(call, 1, &size));
    int64_t axes = size.count - 2, images = onnx_size(theta, 0);
    REQUIRE((axes == 2 || axes == 3) &&
                tn_shape_equal(tn_node_shape(theta), TN_SHAPE(images, axes, axes + 1)),
            "theta %s does not fit a size of %" PRId64 " values",
            tn_shape_format(tn_node_shape(theta)).text, size.count);
    tn_shape column = {size.count, {images, 1, 1, 1}};
    column.sizes[axes + 1] = axes;
    tn_node grid = tn_reshape(tn_slice(theta, 2, axes, 1, 1), column);
    for (int64_t axis = 0; axis < axes; axis++) {
        double count = (double)size.items[2 + axis];
        double step = count > 1 ? 2 / (count - (onnx_int(call, "align_corners", 0) != 0)) : 0;
        tn_node centres = tn_range(call->graph, tn_node_type(theta), size.items[2 + axis],
                                   -step * (count - 1) / 2, step);
        tn_node slope = tn_reshape(tn_slice(theta, 2, axes - 1 - axis, 1, 1), column);
        grid = tn_add(grid, tn_multiply(slope, onnx_along(centres, 1 + axis, size.count)));
    }
    return onnx_yield(call, grid);
}

/* For each element of a row-major box, its coordinate on one axis, times `step`. */
static tn_node box_coordinates(tn_node like, tn_shape box, int64_t axis, int64_t step)
{
    tn_node line =
        tn_range(tn_node_graph(like), tn_node_type(like), box.sizes[axis], 0, (double)step);
    return tn_reshape(tn_broadcast(onnx_along(line, axis, box.rank), box),
                      TN_SHAPE(tn_shape_elements(box)));
}

/* offsets [sets, taps, axes, places] -> the pixels that the taps read, [sets, taps * places, axes],
 * with the last axis first. */
static tn_node deformed_points(tn_node offsets, const tn_window_options *window, tn_shape places)
{
    tn_shape taps = {places.rank, {window->extent[0], window->extent[1], window->extent[2]}};
    tn_node coordinates[3];
    for (int64_t axis = 0; axis < places.rank; axis++) {
        tn_node tap = box_coordinates(offsets, taps, axis, window->dilation[axis]);
        tn_node place = onnx_plus(box_coordinates(offsets, places, axis, window->stride[axis]),
                                  -(double)window->pad_before[axis]);
        coordinates[places.rank - 1 - axis] =
            tn_add(tn_slice(offsets, 2, axis, 1, 1), tn_add(onnx_along(tap, 1, 4), place));
    }
    return tn_stack(coordinates, (size_t)places.rank, -1);
}

/* The samples stand where a convolution's patches would, and one product does the rest. */
static tn_status deform_conv(onnx_call *call)
{
    enum { X, WEIGHTS, OFFSETS, BIAS, MASK };
    tn_node x = call->inputs[X], weights = call->inputs[WEIGHTS];
    tn_window_options window;
    TN_TRY(onnx_read_window(call, weights, &window));
    tn_shape shape = tn_node_shape(tn_conv(x, weights, NULL, &window)), planes = tn_node_shape(x);
    TN_TRY(tn_graph_status(call->graph));
    int64_t images = planes.sizes[0], channels = planes.sizes[1], axes = shape.rank - 2;
    int64_t sets = onnx_int(call, "offset_group", 1), places = onnx_span(shape, 2, shape.rank);
    int64_t taps = onnx_span(tn_node_shape(weights), 2, shape.rank);
    REQUIRE(sets > 0 && sets <= channels && channels % sets == 0,
            "'offset_group' does not divide the channels");
    planes.sizes[0] *= sets;
    planes.sizes[1] /= sets;
    tn_node offsets =
        tn_reshape(call->inputs[OFFSETS], TN_SHAPE(images * sets, taps, axes, places));
    TN_TRY(tn_graph_status(call->graph));
    tn_node points = deformed_points(
        offsets, &window, (tn_shape){axes, {shape.sizes[2], shape.sizes[3], shape.sizes[4]}});
    tn_shape grid = {shape.rank, {images * sets, taps * places, 1, 1}};
    grid.sizes[axes + 1] = axes;
    tn_node samples =
        tn_grid_sample(tn_reshape(x, planes), tn_reshape(points, grid),
                       &(tn_grid_options){sizeof(tn_grid_options), .flags = TN_GRID_PIXELS});
    samples = tn_reshape(samples, TN_SHAPE(images * sets, planes.sizes[1], taps * places));
    if (onnx_optional(call, MASK))
        samples = tn_multiply(
            samples, tn_reshape(call->inputs[MASK], TN_SHAPE(images * sets, 1, taps * places)));
    int64_t groups = window.groups, depth = channels / groups * taps;
    tn_node y = tn_matmul(tn_reshape(weights, TN_SHAPE(groups, shape.sizes[1] / groups, depth)),
                          tn_reshape(samples, TN_SHAPE(images, groups, depth, places)));
    y = tn_reshape(y, shape);
    tn_node bias = onnx_optional(call, BIAS);
    return onnx_yield(call, bias ? tn_add(y, onnx_along(bias, 1, shape.rank)) : y);
}

const onnx_op onnx_sample_ops[] = {
    {"AffineGrid", 1, 2, 2, affine_grid, .known = INPUT(1), .widens = true},
    {"DeformConv", 1, 3, 5, deform_conv, .widens = true},
    {"GridSample", 1, 2, 2, .build = grid_sample},
    {0},
};
