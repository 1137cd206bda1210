/* RoiAlign. Each bin of a region averages a grid of samples, which is a weighted sum of pixels.
 *
 * Without a sampling ratio the grid depends on the region. One part of the op then finds the
 * largest grid, and the other is built for that, so its plan serves all regions with the same
 * largest. */
#include "onnx/parts.h"

#define GRID_PART ONNX_PARTS "grid"
#define SAMPLING_PART ONNX_PARTS "sampling"

enum { X, BOXES, IMAGES, GRID };
enum { MOST_SAMPLES = 1 << 10 }; /* of a bin, along one axis */

/* Of all regions along one axis: 0 for the rows, and 1 for the columns. */
typedef struct region_axis {
    int64_t bins;
    tn_node start, bin_size, samples; /* [regions, 1, 1, 1] */
} region_axis;

static tn_node box_side(onnx_call *call, int64_t index, double shift)
{
    tn_node boxes = call->inputs[BOXES];
    tn_node side = onnx_along(tn_slice(boxes, 1, index, 1, 1), 0, 4);
    side = tn_cast(side, tn_type_widen(tn_node_type(boxes)));
    return onnx_plus(onnx_times(side, onnx_float(call, "spatial_scale", 1)), shift);
}

static tn_status read_axis(onnx_call *call, int64_t axis, region_axis *read)
{
    static const char *const modes[] = {"half_pixel", "output_half_pixel", NULL};
    const char *mode_name = "coordinate_transformation_mode";
    int is_legacy;
    TN_TRY(onnx_choice(call, mode_name, modes, &is_legacy));
    is_legacy |= call->opset < 16 && !onnx_attribute(call, mode_name);
    REQUIRE(onnx_rank(call->inputs[BOXES]) == 2 && onnx_size(call->inputs[BOXES], 1) == 4,
            "its regions must be [count, 4]");
    read->bins = onnx_int(call, axis ? "output_width" : "output_height", 1);
    REQUIRE(read->bins > 0, "its output's sizes must be positive");
    double shift = is_legacy ? 0 : -0.5;
    read->start = box_side(call, 1 - axis, shift);
    tn_node size = tn_subtract(box_side(call, 3 - axis, shift), read->start);
    size = is_legacy ? tn_maximum(size, tn_scalar(size, 1)) : size;
    read->bin_size = tn_divide(size, tn_scalar(size, (double)read->bins));
    int64_t ratio = onnx_int(call, "sampling_ratio", 0);
    read->samples = ratio > 0 ? tn_scalar(size, (double)ratio) : tn_ceil(read->bin_size);
    return TN_OK;
}

/* The two pixels round each of `most` samples of each bin, as [regions, bins, most, 2]. A region
 * with fewer samples repeats its last, which adds nothing to a sum. */
static void find_taps(const region_axis *along, int64_t size, int64_t most, bool sums,
                      tn_node *pixels, tn_node *weights)
{
    tn_graph *graph = tn_node_graph(along->start);
    tn_type type = tn_node_type(along->start);
    tn_node zero = tn_scalar(along->start, 0),
            count = tn_maximum(along->samples, onnx_plus(zero, 1));
    tn_node bin = onnx_along(tn_range(graph, type, along->bins, 0, 1), 1, 4);
    tn_node sample = onnx_along(tn_range(graph, type, most, 0, 1), 2, 4);
    tn_node middle = onnx_plus(tn_minimum(sample, onnx_plus(count, -1)), 0.5);
    tn_node at = tn_add(tn_add(along->start, tn_multiply(bin, along->bin_size)),
                        tn_divide(tn_multiply(middle, along->bin_size), count));
    tn_node counts = tn_and(tn_equal(at, tn_clamp(at, -1, (double)size)),
                            tn_less(sums ? sample : zero, along->samples));
    at = tn_clamp(at, 0, (double)size - 1);
    tn_node pixel = tn_add(tn_floor(at), tn_range(graph, type, 2, 0, 1));
    tn_node weight = onnx_plus(tn_negate(tn_abs(tn_subtract(at, pixel))), 1);
    *weights = tn_where(counts, sums ? tn_divide(weight, count) : weight, zero);
    *pixels = tn_cast(tn_clamp(pixel, 0, (double)size - 1), TN_I32);
}

/* `most` is the largest number of samples that a bin has along each axis. */
static tn_status align_regions(onnx_call *call, const int64_t *most)
{
    tn_node x = call->inputs[X], pixels[2], weights[2];
    int takes_largest;
    TN_TRY(onnx_choice(call, "mode", (const char *[]){"avg", "max", NULL}, &takes_largest));
    REQUIRE(onnx_rank(x) == 4 && onnx_count(x) > 0, "it takes images, not %s",
            tn_shape_format(tn_node_shape(x)).text);
    int64_t regions = onnx_size(call->inputs[BOXES], 0), channels = onnx_size(x, 1);
    tn_shape shape = TN_SHAPE(regions, 0, 0, channels);
    tn_type index =
        onnx_size(x, 0) * onnx_span(tn_node_shape(x), 2, 4) <= INT32_MAX ? TN_I32 : TN_I64;
    tn_node rows = onnx_along(tn_cast(call->inputs[IMAGES], index), 0, 5);
    for (int64_t axis = 0; axis < 2; axis++) {
        region_axis along;
        TN_TRY(read_axis(call, axis, &along));
        FAIL_UNLESS(most[axis] > 0 && most[axis] <= MOST_SAMPLES, TN_UNSUPPORTED,
                    "not supported: more than %d samples along a bin", MOST_SAMPLES);
        int64_t size = onnx_size(x, 2 + axis);
        find_taps(&along, size, most[axis], !takes_largest, &pixels[axis], &weights[axis]);
        tn_shape spread = TN_SHAPE(regions, 1, 1, 1, 1);
        spread.sizes[1 + axis] = shape.sizes[1 + axis] = along.bins;
        spread.sizes[3 + axis] = 2 * most[axis];
        weights[axis] = tn_reshape(weights[axis], spread);
        rows = tn_add(onnx_times(rows, (double)size),
                      tn_cast(tn_reshape(pixels[axis], spread), index));
    }
    TN_TRY(tn_graph_status(call->graph));
    tn_shape lists = TN_SHAPE(onnx_span(shape, 0, 3), 4 * most[0] * most[1]);
    tn_node values = tn_reshape(tn_permute(x, TN_SHAPE(0, 2, 3, 1)), TN_SHAPE(-1, channels));
    tn_node weight = tn_reshape(tn_multiply(weights[0], weights[1]), lists), y;
    rows = tn_reshape(rows, lists);
    if (takes_largest) /* of the weighted pixels, as the standard's own tests have it */
        y = tn_reduce(tn_multiply(tn_gather(values, rows, 0), onnx_insert_axis(weight, 2)),
                      TN_METHOD_MAX, TN_SHAPE(1), false);
    else
        y = tn_sparse_affine(values, rows, weight, NULL);
    return onnx_yield(call, tn_permute(tn_reshape(y, shape), TN_SHAPE(0, 3, 1, 2)));
}

static tn_status largest_grid(onnx_call *call)
{
    tn_node most[2];
    for (int64_t axis = 0; axis < 2; axis++) {
        region_axis along;
        TN_TRY(read_axis(call, axis, &along));
        tn_node counts = tn_cast(along.samples, TN_I32);
        counts = tn_reduce(counts, TN_METHOD_MAX, onnx_axis_range(0, onnx_rank(counts)), false);
        most[axis] = tn_maximum(counts, tn_scalar(counts, 1));
    }
    return onnx_yield(call, tn_stack(most, 2, 0));
}

static tn_status sample_regions(onnx_call *call)
{
    int64_t ratio = onnx_int(call, "sampling_ratio", 0);
    onnx_list grid;
    TN_TRY(onnx_input_ints(call, GRID, &grid));
    return align_regions(call, grid.count == 2 ? grid.items : (const int64_t[]){ratio, ratio});
}

static tn_status split_roi_align(const Onnx__NodeProto *node, onnx_replacement *place)
{
    const Onnx__AttributeProto *ratio = onnx_node_attribute(node, "sampling_ratio");
    bool adapts = !ratio || ratio->i <= 0;
    char *inputs[] = {[X] = "x", [BOXES] = "boxes", [IMAGES] = "images", [GRID] = "grid"};
    char *output = "y";
    Onnx__NodeProto parts[] = {onnx_part(node, SAMPLING_PART, GRID + adapts, inputs, 1, &output),
                               onnx_part(node, GRID_PART, BOXES + 1, inputs, 1, &inputs[GRID])};
    Onnx__NodeProto *listed[] = {&parts[0], &parts[1]};
    Onnx__FunctionProto function = onnx_function(1 + adapts, listed, GRID, inputs, 1, &output);
    return onnx_replace_by(place, &function);
}

const onnx_op onnx_region_ops[] = {
    {"RoiAlign", 1, 3, 3, .split = split_roi_align},
    {"RoiAlign", 1, 2, 2, largest_grid, .unread = INPUT(X), .domain = GRID_PART},
    {"RoiAlign", 1, 3, 4, sample_regions, .known = INPUT(GRID), .widens = true,
     .domain = SAMPLING_PART},
    {0},
};
