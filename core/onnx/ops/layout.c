/* Ops that pass on, reshape, reorder, cut, join and pad. */
#include "onnx/op.h"

#include <math.h>

static tn_status identity(onnx_call *call)
{
    return onnx_yield(call, call->inputs[0]);
}

static tn_status reshape(onnx_call *call)
{
    onnx_list sizes;
    tn_shape from = tn_node_shape(call->inputs[0]), shape;
    TN_TRY(onnx_moved_ints(call, "shape", 1, 5, &sizes));
    TN_TRY(onnx_list_shape(sizes, &shape));
    bool zero_copies = !onnx_int(call, "allowzero", 0);
    for (int64_t axis = 0; zero_copies && axis < shape.rank; axis++)
        if (shape.sizes[axis] == 0) {
            REQUIRE(axis < from.rank, "size 0 copies axis %" PRId64 ", which %s lacks", axis,
                    tn_shape_format(from).text);
            shape.sizes[axis] = from.sizes[axis];
        }
    return onnx_yield(call, tn_reshape(call->inputs[0], shape));
}

static tn_status flatten(onnx_call *call)
{
    tn_shape from = tn_node_shape(call->inputs[0]);
    int64_t axis = onnx_int(call, "axis", 1);
    if (axis != from.rank)
        TN_TRY(onnx_axis(axis, from.rank, &axis));
    tn_shape shape = TN_SHAPE(onnx_span(from, 0, axis), onnx_span(from, axis, from.rank));
    return onnx_yield(call, tn_reshape(call->inputs[0], shape));
}

static bool is_listed(tn_shape axes, int64_t axis)
{
    for (int64_t i = 0; i < axes.rank; i++)
        if (axes.sizes[i] == axis)
            return true;
    return false;
}

static tn_status squeeze(onnx_call *call)
{
    onnx_list given;
    tn_shape from = tn_node_shape(call->inputs[0]), axes, shape = {0};
    TN_TRY(onnx_moved_ints(call, "axes", 1, 13, &given));
    TN_TRY(onnx_axes(given, from.rank, &axes));
    for (int64_t axis = 0; axis < from.rank; axis++) {
        bool dropped = axes.rank ? is_listed(axes, axis) : from.sizes[axis] == 1;
        REQUIRE(!dropped || from.sizes[axis] == 1, "axis %" PRId64 " of %s is not of size 1", axis,
                tn_shape_format(from).text);
        if (!dropped)
            shape.sizes[shape.rank++] = from.sizes[axis];
    }
    return onnx_yield(call, tn_reshape(call->inputs[0], shape));
}

static tn_status unsqueeze(onnx_call *call)
{
    onnx_list given;
    tn_node x = call->inputs[0];
    TN_TRY(onnx_moved_ints(call, "axes", 1, 13, &given));
    tn_shape from = tn_node_shape(x), axes, shape = {.rank = from.rank + given.count};
    TN_TRY(onnx_check_rank(shape.rank));
    TN_TRY(onnx_axes(given, shape.rank, &axes));
    for (int64_t axis = 0, next = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = is_listed(axes, axis) ? 1 : from.sizes[next++];
    return onnx_yield(call, tn_reshape(x, shape));
}

static tn_status transpose(onnx_call *call)
{
    int64_t rank = onnx_rank(call->inputs[0]);
    tn_shape order;
    TN_TRY(onnx_axes(onnx_ints(call, "perm"), rank, &order));
    if (!order.rank)
        for (int64_t axis = rank; axis-- > 0;)
            order.sizes[order.rank++] = axis;
    return onnx_yield(call, tn_permute(call->inputs[0], order));
}

/* Broadcasts both ways: a size of 1 in the shape keeps the input's. */
static tn_status expand(onnx_call *call)
{
    onnx_list sizes;
    tn_shape from = tn_node_shape(call->inputs[0]), given;
    TN_TRY(onnx_input_ints(call, 1, &sizes));
    TN_TRY(onnx_list_shape(sizes, &given));
    tn_shape shape = from.rank > given.rank ? from : given;
    for (int64_t back = 1; back <= from.rank && back <= given.rank; back++) {
        int64_t size = given.sizes[given.rank - back];
        shape.sizes[shape.rank - back] = size == 1 ? from.sizes[from.rank - back] : size;
    }
    return onnx_yield(call, tn_broadcast(call->inputs[0], shape));
}

static tn_status tile(onnx_call *call)
{
    onnx_list repeats;
    tn_shape counts;
    TN_TRY(onnx_input_ints(call, 1, &repeats));
    TN_TRY(onnx_list_shape(repeats, &counts));
    return onnx_yield(call, tn_repeat(call->inputs[0], counts));
}

static tn_status concat(onnx_call *call)
{
    int64_t axis;
    TN_TRY(onnx_axis(onnx_int(call, "axis", 1), onnx_rank(call->inputs[0]), &axis));
    return onnx_yield(call, tn_concat(call->inputs, call->input_count, (int)axis));
}

static tn_status split(onnx_call *call)
{
    tn_node x = call->inputs[0];
    int64_t axis, count = (int64_t)call->output_count;
    onnx_list sizes;
    TN_TRY(onnx_axis(onnx_int(call, "axis", 0), onnx_rank(x), &axis));
    TN_TRY(onnx_moved_ints(call, "split", 1, 13, &sizes));
    REQUIRE((sizes.count ? sizes.count : onnx_int(call, "num_outputs", count)) == count,
            "the number of parts is not that of its %" PRId64 " outputs", count);
    if (sizes.count || call->opset < 18) {
        tn_split(x, (int)axis, sizes.count ? sizes.items : NULL, call->output_count, call->outputs);
        return TN_OK;
    }
    /* From opset 18 the last part may be shorter. */
    int64_t length = tn_node_shape(x).sizes[axis], part = (length + count - 1) / count;
    for (int64_t i = 0, start = 0; i < count; i++) {
        int64_t size = part < length - start ? part : length - start;
        call->outputs[i] = tn_slice(x, (int)axis, size ? start : 0, size, 1);
        start += size;
    }
    return TN_OK;
}

typedef struct slice_range {
    int64_t start, count, step;
} slice_range;

static int64_t clamped_position(int64_t position, int64_t length, int64_t lowest, int64_t highest)
{
    position += position < 0 ? length : 0;
    position = position < lowest ? lowest : position;
    return position > highest ? highest : position;
}

/* Bounds count from the end if negative, and may lie anywhere outside. */
static slice_range resolve_bounds(int64_t start, int64_t end, int64_t step, int64_t length)
{
    int64_t highest = step > 0 ? length : length - 1;
    start = clamped_position(start, length, 0, highest);
    end = clamped_position(end, length, step > 0 ? 0 : -1, highest);
    int64_t direction = step > 0 ? 1 : -1;
    if ((end - start) * direction <= 0)
        return (slice_range){0, 0, 1};
    int64_t count = (end - start - direction) / step + 1;
    return (slice_range){start, count, count > 1 ? step : 1};
}

static tn_status slice(onnx_call *call)
{
    tn_node x = call->inputs[0];
    tn_shape from = tn_node_shape(x), axes;
    onnx_list starts, ends, given, steps;
    TN_TRY(onnx_moved_ints(call, "starts", 1, 10, &starts));
    TN_TRY(onnx_moved_ints(call, "ends", 2, 10, &ends));
    TN_TRY(onnx_moved_ints(call, "axes", 3, 10, &given));
    TN_TRY(onnx_moved_ints(call, "steps", 4, 10, &steps));
    TN_TRY(onnx_axes(given, from.rank, &axes));
    REQUIRE(starts.count <= from.rank && ends.count == starts.count &&
                (!given.count || given.count == starts.count) &&
                (!steps.count || steps.count == starts.count),
            "starts, ends, axes and steps differ in length, or are longer than the rank");
    for (int64_t i = 0; i < starts.count; i++) {
        int64_t axis = given.count ? axes.sizes[i] : i, step = steps.count ? steps.items[i] : 1;
        REQUIRE(step != 0, "a step is 0");
        slice_range kept = resolve_bounds(starts.items[i], ends.items[i], step, from.sizes[axis]);
        x = tn_slice(x, (int)axis, kept.start, kept.count, kept.step);
    }
    return onnx_yield(call, x);
}

static tn_status read_pads(onnx_call *call, tn_shape *before, tn_shape *after)
{
    int64_t rank = onnx_rank(call->inputs[0]);
    onnx_list pads, given;
    tn_shape axes = onnx_axis_range(0, rank);
    TN_TRY(onnx_moved_ints(call, "pads", 1, 11, &pads));
    TN_TRY(onnx_input_ints(call, 3, &given));
    if (given.items)
        TN_TRY(onnx_axes(given, rank, &axes));
    REQUIRE(pads.count == 2 * axes.rank, "it has %" PRId64 " pads for %" PRId64 " axes", pads.count,
            axes.rank);
    *before = *after = (tn_shape){.rank = rank};
    for (int64_t i = 0; i < axes.rank; i++) {
        before->sizes[axes.sizes[i]] = pads.items[i];
        after->sizes[axes.sizes[i]] = pads.items[axes.rank + i];
    }
    return TN_OK;
}

/* Negative pads cut first, so what they cut is not reflected or wrapped round. */
static tn_node cut_first(tn_node x, tn_shape *before, tn_shape *after)
{
    tn_shape cut_before = *before, cut_after = *after;
    for (int64_t axis = 0; axis < before->rank; axis++) {
        (before->sizes[axis] < 0 ? before : &cut_before)->sizes[axis] = 0;
        (after->sizes[axis] < 0 ? after : &cut_after)->sizes[axis] = 0;
    }
    return tn_pad(x, cut_before, cut_after, TN_PAD_CONSTANT, 0);
}

static tn_status pad(onnx_call *call)
{
    static const char *const names[] = {"constant", "reflect", "edge", "wrap", NULL};
    static const tn_padding modes[] = {TN_PAD_CONSTANT, TN_PAD_REFLECT, TN_PAD_EDGE, TN_PAD_WRAP};
    int mode;
    tn_shape before, after;
    TN_TRY(onnx_choice(call, "mode", names, &mode));
    TN_TRY(read_pads(call, &before, &after));
    tn_node x = call->inputs[0], filler = onnx_optional(call, 2);
    double value = onnx_float(call, "value", 0);
    if (filler && call->known[2])
        TN_TRY(onnx_input_real(call, 2, &value));
    bool is_exact = !filler || (call->known[2] && (tn_type_is_float(tn_node_type(filler)) ||
                                                   fabs(value) < ONNX_EXACT_IN_DOUBLE));
    if (modes[mode] != TN_PAD_CONSTANT)
        x = cut_first(x, &before, &after);
    tn_node padded = tn_pad(x, before, after, modes[mode], value);
    if (is_exact || modes[mode] != TN_PAD_CONSTANT)
        return onnx_yield(call, padded);
    tn_node inside = tn_fill(call->graph, TN_BOOL, tn_node_shape(x), 1);
    inside = tn_pad(inside, before, after, TN_PAD_CONSTANT, 0);
    return onnx_yield(call, tn_where(inside, padded, tn_reshape(filler, TN_SCALAR)));
}

/* Of an odd difference, the greater part is at the end. */
static tn_status center_crop_pad(onnx_call *call)
{
    tn_shape from = tn_node_shape(call->inputs[0]), axes, before = {.rank = from.rank},
             after = before;
    onnx_list sizes;
    TN_TRY(onnx_input_ints(call, 1, &sizes));
    TN_TRY(onnx_axes(onnx_ints(call, "axes"), from.rank, &axes));
    axes = axes.rank ? axes : onnx_axis_range(0, from.rank);
    REQUIRE(sizes.count == axes.rank, "it has %" PRId64 " sizes for %" PRId64 " axes", sizes.count,
            axes.rank);
    for (int64_t i = 0; i < axes.rank; i++) {
        REQUIRE(sizes.items[i] >= 0, "a size is negative");
        int64_t axis = axes.sizes[i], added = sizes.items[i] - from.sizes[axis];
        before.sizes[axis] = added / 2;
        after.sizes[axis] = added - added / 2;
    }
    return onnx_yield(call, tn_pad(call->inputs[0], before, after, TN_PAD_CONSTANT, 0));
}

static tn_status read_blocks(onnx_call *call, int64_t *block, int *channels_first)
{
    *block = onnx_int(call, "blocksize", 0);
    REQUIRE(onnx_rank(call->inputs[0]) == 4, "the input must have rank 4");
    REQUIRE(*block > 0 && *block <= INT32_MAX, "'blocksize' is missing or out of range");
    return onnx_choice(call, "mode", (const char *[]){"DCR", "CRD", NULL}, channels_first);
}

static tn_status depth_to_space(onnx_call *call)
{
    int64_t block;
    int channels_first;
    TN_TRY(read_blocks(call, &block, &channels_first));
    tn_node x = call->inputs[0];
    tn_shape from = tn_node_shape(x);
    int64_t batch = from.sizes[0], depth = from.sizes[1] / (block * block);
    int64_t height = from.sizes[2], width = from.sizes[3];
    REQUIRE(depth && depth * block * block == from.sizes[1],
            "the channels of %s do not make whole blocks", tn_shape_format(from).text);
    if (channels_first)
        x = tn_permute(tn_reshape(x, TN_SHAPE(batch, depth, block, block, height, width)),
                       TN_SHAPE(0, 1, 4, 2, 5, 3));
    else
        x = tn_permute(tn_reshape(x, TN_SHAPE(batch, block, block, depth, height, width)),
                       TN_SHAPE(0, 3, 4, 1, 5, 2));
    return onnx_yield(call, tn_reshape(x, TN_SHAPE(batch, depth, height * block, width * block)));
}

static tn_status space_to_depth(onnx_call *call)
{
    int64_t block;
    int channels_first;
    TN_TRY(read_blocks(call, &block, &channels_first));
    tn_node x = call->inputs[0];
    tn_shape from = tn_node_shape(x);
    int64_t batch = from.sizes[0], depth = from.sizes[1];
    int64_t height = from.sizes[2] / block, width = from.sizes[3] / block;
    REQUIRE(height && width && height * block == from.sizes[2] && width * block == from.sizes[3],
            "the height and width of %s do not make whole blocks", tn_shape_format(from).text);
    x = tn_permute(tn_reshape(x, TN_SHAPE(batch, depth, height, block, width, block)),
                   channels_first ? TN_SHAPE(0, 1, 3, 5, 2, 4) : TN_SHAPE(0, 3, 5, 1, 2, 4));
    return onnx_yield(call, tn_reshape(x, TN_SHAPE(batch, depth * block * block, height, width)));
}

const onnx_op onnx_layout_ops[] = {
    {"CenterCropPad", 1, 2, 2, center_crop_pad, .known = INPUT(1)},
    {"Concat", 1, 1, ONNX_MANY, concat, .passes_on = true},
    {"DepthToSpace", 1, 1, 1, .build = depth_to_space},
    {"Expand", 1, 2, 2, expand, .known = INPUT(1)},
    {"Flatten", 1, 1, 1, flatten, .passes_on = true},
    {"Identity", 1, 1, 1, identity, .passes_on = true},
    {"Pad", 2, 1, 4, pad, .known = INPUT(1) | INPUT(3)},
    {"Reshape", 1, 1, 2, reshape, .known = INPUT(1), .passes_on = true},
    {"Slice", 1, 1, 5, slice, .known = INPUT(1) | INPUT(2) | INPUT(3) | INPUT(4)},
    {"SpaceToDepth", 1, 1, 1, .build = space_to_depth},
    {"Split", 2, 1, 2, split, .extra_outputs = ONNX_MANY, .known = INPUT(1)},
    {"Squeeze", 1, 1, 2, squeeze, .known = INPUT(1), .passes_on = true},
    {"Tile", 6, 2, 2, tile, .known = INPUT(1)},
    {"Transpose", 1, 1, 1, .build = transpose},
    {"Unsqueeze", 1, 1, 2, unsqueeze, .known = INPUT(1), .passes_on = true},
    {0},
};
