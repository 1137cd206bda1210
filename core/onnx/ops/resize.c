/* Resize, one axis at a time: the host works out which positions each result reads and with what
 * weights, and the graph gathers and sums them. */
#include "base/types.h"
#include "onnx/op.h"

#include <math.h>

enum mode { NEAREST, LINEAR, CUBIC };
enum mapping { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, TF_HALF_PIXEL, CROP };
enum rounding { HALF_DOWN, HALF_UP, FLOOR, CEIL, TOWARDS_COARSER };
enum aspect { STRETCH, NOT_LARGER, NOT_SMALLER };

enum { MAX_TABLE = 1 << 22 }; /* positions read along one axis, by all results together */

typedef struct method {
    int mode, mapping, rounding;
    bool antialias, exclude_outside;
    double cubic_a;
} method;

typedef struct axis_change {
    int64_t from, to;
    double scale;
    double exact_to;             /* before it was rounded to `to` */
    double crop_start, crop_end; /* as fractions of the axis */
} axis_change;

static tn_status read_method(onnx_call *call, method *how)
{
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    static const char *const mappings[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    *how = (method){.mapping = ASYMMETRIC,
                    .rounding = TOWARDS_COARSER,
                    .antialias = onnx_int(call, "antialias", 0),
                    .exclude_outside = onnx_int(call, "exclude_outside", 0),
                    .cubic_a = onnx_float(call, "cubic_coeff_a", -0.75)};
    TN_TRY(onnx_choice(call, "mode", modes, &how->mode));
    if (call->opset < 11)
        return TN_OK;
    TN_TRY(onnx_choice(call, "coordinate_transformation_mode", mappings, &how->mapping));
    return onnx_choice(call, "nearest_mode", roundings, &how->rounding);
}

static tn_status read_scales(onnx_call *call, const double **scales, int64_t *count)
{
    const Onnx__AttributeProto *attribute = onnx_attribute(call, "scales");
    if (!attribute)
        return onnx_input_reals(call, call->opset < 11 ? 1 : 2, scales, count);
    double *converted = onnx_pool_alloc(call->pool, attribute->n_floats, sizeof *converted);
    TRY_ALLOC(converted);
    for (size_t i = 0; i < attribute->n_floats; i++)
        converted[i] = attribute->floats[i];
    *scales = converted;
    *count = (int64_t)attribute->n_floats;
    return TN_OK;
}

static tn_status check_table(double positions)
{
    FAIL_UNLESS(positions <= MAX_TABLE, TN_UNSUPPORTED,
                "not supported: resizing that reads over %d positions of an axis", MAX_TABLE);
    return TN_OK;
}

static tn_status set_length(axis_change *change, double scale, double exact, double rounded)
{
    REQUIRE(rounded >= 0 && (rounded == 0 || change->from > 0),
            "an axis of size %" PRId64 " cannot be given that size or scale", change->from);
    TN_TRY(check_table(rounded));
    change->scale = scale;
    change->exact_to = exact;
    change->to = (int64_t)rounded;
    return TN_OK;
}

static tn_status apply_sizes(onnx_call *call, onnx_list sizes, tn_shape axes, axis_change *changes)
{
    static const char *const policies[] = {"stretch", "not_larger", "not_smaller", NULL};
    int policy;
    TN_TRY(onnx_choice(call, "keep_aspect_ratio_policy", policies, &policy));
    double common = NAN;
    for (int64_t i = 0; i < axes.rank; i++) {
        axis_change *change = &changes[axes.sizes[i]];
        double size = (double)sizes.items[i];
        TN_TRY(set_length(change, size / (double)change->from, size, size));
        common = (policy == NOT_LARGER ? fmin : fmax)(common, change->scale);
    }
    for (int64_t i = 0; policy != STRETCH && i < axes.rank; i++) {
        axis_change *change = &changes[axes.sizes[i]];
        double exact = common * (double)change->from;
        TN_TRY(set_length(change, common, exact, round(exact)));
    }
    return TN_OK;
}

static tn_status read_crop(onnx_call *call, tn_shape axes, axis_change *changes)
{
    const double *region;
    int64_t count;
    TN_TRY(onnx_input_reals(call, 1, &region, &count));
    REQUIRE(count == 2 * axes.rank, "'roi' needs a start and an end for each axis");
    for (int64_t i = 0; i < axes.rank; i++) {
        changes[axes.sizes[i]].crop_start = region[i];
        changes[axes.sizes[i]].crop_end = region[axes.rank + i];
    }
    return TN_OK;
}

static tn_status read_changes(onnx_call *call, const method *how, axis_change *changes)
{
    tn_shape shape = tn_node_shape(call->inputs[0]), axes;
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        int64_t size = shape.sizes[axis];
        changes[axis] = (axis_change){size, size, 1, (double)size, 0, 1};
    }
    TN_TRY(onnx_axes(onnx_ints(call, "axes"), shape.rank, &axes));
    if (!axes.rank)
        axes = onnx_axis_range(0, shape.rank);
    if (how->mapping == CROP)
        TN_TRY(read_crop(call, axes, changes));
    const double *scales;
    int64_t scale_count;
    onnx_list sizes;
    TN_TRY(read_scales(call, &scales, &scale_count));
    TN_TRY(onnx_input_ints(call, 3, &sizes));
    REQUIRE((!scale_count || !sizes.count) && scale_count + sizes.count == axes.rank,
            "it needs either a scale or a size for each of %" PRId64 " axes", axes.rank);
    if (sizes.count)
        return apply_sizes(call, sizes, axes, changes);
    for (int64_t i = 0; i < scale_count; i++) {
        axis_change *change = &changes[axes.sizes[i]];
        /* In f32, like the scale itself, so that 10 times 0.7 is 7. */
        float exact = (float)scales[i] * (float)change->from;
        if (scales[i] != 1)
            TN_TRY(set_length(change, scales[i], exact, floorf(exact)));
    }
    return TN_OK;
}

/* Where in the input the result's position `at` lies. */
static double source_position(const method *how, const axis_change *change, double at)
{
    double last = (double)change->from - 1, centred = (at + 0.5) / change->scale - 0.5;
    double fraction = change->to > 1 ? at / (double)(change->to - 1) : 0;
    switch (how->mapping) {
    case SYMMETRIC:
        return centred + (double)change->from / 2 * (1 - (double)change->to / change->exact_to);
    case PYTORCH:
        return change->to > 1 ? centred : 0;
    case ALIGN_CORNERS:
        return fraction * last;
    case ASYMMETRIC:
        return at / change->scale;
    case TF_HALF_PIXEL:
        return centred + 0.5;
    case CROP:
        fraction = change->to > 1 ? fraction : 0.5;
        return (change->crop_start + fraction * (change->crop_end - change->crop_start)) * last;
    default:
        return centred;
    }
}

static int32_t clamp_to_axis(double position, const axis_change *change)
{
    return (int32_t)fmin(fmax(position, 0), (double)change->from - 1);
}

static int32_t nearest(const method *how, const axis_change *change, int64_t at)
{
    /* Rounding to f32 first makes 2.9999999999 the 3 that was meant. */
    double position = (float)source_position(how, change, (double)at);
    if (how->rounding == HALF_DOWN)
        return clamp_to_axis(ceil(position - 0.5), change);
    if (how->rounding == HALF_UP)
        return clamp_to_axis(floor(position + 0.5), change);
    bool up = how->rounding == CEIL || (how->rounding == TOWARDS_COARSER && change->scale < 1);
    return clamp_to_axis(up ? ceil(position) : floor(position), change);
}

enum {
    MOST_SINGLE_TAPS = 4,
    MANY_CHANNELS = 32, /* such an image lies between convolutions, which keep its channels last */
};

/* These work on x [A, from, B], and give [A, to, B]. */
static tn_status pick_nearest(onnx_call *call, const method *how, const axis_change *change,
                              tn_node *x)
{
    int32_t *positions = onnx_pool_alloc(call->pool, (uint64_t)change->to, sizeof *positions);
    TRY_ALLOC(positions);
    int64_t repeats = change->to / change->from;
    bool only_repeats = change->to % change->from == 0;
    for (int64_t i = 0; i < change->to; i++) {
        positions[i] = nearest(how, change, i);
        only_repeats = only_repeats && positions[i] == i / repeats;
    }
    tn_shape shape = tn_node_shape(*x);
    if (only_repeats)
        *x = tn_broadcast(onnx_insert_axis(*x, 2),
                          TN_SHAPE(shape.sizes[0], change->from, repeats, shape.sizes[2]));
    else
        *x = tn_gather(*x, tn_constant(call->graph, TN_I32, TN_SHAPE(change->to), positions), 1);
    return TN_OK;
}

static double filter(const method *how, double distance)
{
    double a = how->cubic_a, d = fabs(distance);
    if (how->mode == LINEAR)
        return fmax(1 - d, 0);
    if (d <= 1)
        return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? (((d - 5) * d + 8) * d - 4) * a : 0;
}

static tn_status interpolate(onnx_call *call, const method *how, const axis_change *change,
                             tn_node *x)
{
    double squeeze = how->antialias ? fmin(change->scale, 1) : 1;
    double radius = ceil((how->mode == LINEAR ? 1 : 2) / squeeze);
    TN_TRY(check_table(2 * radius * (double)change->to));
    int64_t taps = 2 * (int64_t)radius, to = change->to;
    int32_t *positions = onnx_pool_alloc(call->pool, (uint64_t)(taps * to), sizeof *positions);
    double *weights = onnx_pool_alloc(call->pool, (uint64_t)(taps * to), sizeof *weights);
    TRY_ALLOC(positions && weights);
    for (int64_t i = 0; i < to; i++) {
        double centre = source_position(how, change, (double)i), sum = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            double position = floor(centre) - radius + 1 + (double)tap;
            positions[tap * to + i] = clamp_to_axis(position, change);
            bool excluded = how->exclude_outside && positions[tap * to + i] != position;
            weights[tap * to + i] = excluded ? 0 : filter(how, (position - centre) * squeeze);
            sum += weights[tap * to + i];
        }
        for (int64_t tap = 0; sum != 0 && tap < taps; tap++)
            weights[tap * to + i] /= sum;
    }
    tn_type type = tn_node_type(*x);
    void *narrow = onnx_pool_alloc(call->pool, (uint64_t)(taps * to), tn_type_size(type));
    TRY_ALLOC(narrow);
    tn_convert(narrow, type, weights, TN_F64, (size_t)(taps * to));
    /* A few taps are gathered one by one, so that each adds its term as it goes. */
    const int64_t together = taps <= MOST_SINGLE_TAPS ? 1 : taps;
    tn_node sum = NULL;
    for (int64_t first = 0; first < taps * to; first += together * to) {
        tn_node index =
            tn_constant(call->graph, TN_I32, TN_SHAPE(together * to), positions + first);
        tn_node factors = tn_constant(call->graph, type, TN_SHAPE(together * to, 1),
                                      (char *)narrow + first * tn_type_size(type));
        tn_node terms = tn_multiply(tn_gather(*x, index, 1), factors);
        sum = sum ? tn_add(sum, terms) : terms;
    }
    const tn_shape shape = tn_node_shape(*x);
    *x = together == 1
             ? sum
             : tn_reduce(tn_reshape(sum, TN_SHAPE(shape.sizes[0], taps, to, shape.sizes[2])),
                         TN_METHOD_SUM, TN_SHAPE(1), false);
    return TN_OK;
}

static tn_status resize_axis(onnx_call *call, const method *how, const axis_change *change,
                             int64_t axis, tn_node *x)
{
    TN_TRY(tn_graph_status(call->graph));
    REQUIRE(change->from <= INT32_MAX, "the input is too long");
    tn_shape shape = tn_node_shape(*x);
    *x = tn_reshape(*x, TN_SHAPE(onnx_span(shape, 0, axis), change->from,
                                 onnx_span(shape, axis + 1, shape.rank)));
    if (change->to == 0)
        *x = tn_slice(*x, 1, 0, 0, 1);
    else
        TN_TRY((how->mode == NEAREST ? pick_nearest : interpolate)(call, how, change, x));
    shape.sizes[axis] = change->to;
    *x = tn_reshape(*x, shape);
    return TN_OK;
}

/* What a crop takes from outside the input has a fixed value. */
static tn_status extrapolate(onnx_call *call, const method *how, const axis_change *change,
                             int64_t axis, tn_node *x)
{
    bool *inside = onnx_pool_alloc(call->pool, (uint64_t)change->to, sizeof *inside);
    TRY_ALLOC(inside);
    for (int64_t i = 0; i < change->to; i++) {
        float position = (float)source_position(how, change, (double)i);
        inside[i] = position >= 0 && position <= (float)(change->from - 1);
    }
    tn_node mask = tn_constant(call->graph, TN_BOOL, TN_SHAPE(change->to), inside);
    *x = tn_where(onnx_along(mask, axis, onnx_rank(*x)), *x,
                  tn_scalar(*x, onnx_float(call, "extrapolation_value", 0)));
    return TN_OK;
}

static bool changes_axis(const method *how, const axis_change *change)
{
    return change->scale != 1 ||
           (how->mapping == CROP && (change->crop_start != 0 || change->crop_end != 1));
}

/* A cubic overshoots, and a cast to a narrow integer would wrap. */
static tn_node nearest_integer(tn_node x, tn_type type)
{
    return tn_clamp(tn_round(x), type_records[type].lowest, type_records[type].highest);
}

static tn_status resize(onnx_call *call)
{
    method how;
    axis_change changes[TN_MAX_RANK] = {{0}};
    TN_TRY(read_method(call, &how));
    TN_TRY(read_changes(call, &how, changes));
    tn_node x = call->inputs[0];
    tn_type type = tn_node_type(x);
    int64_t rank = onnx_rank(x);
    bool rounds = how.mode != NEAREST && !tn_type_is_float(type);
    if (how.mode != NEAREST)
        x = tn_cast(x, rounds ? TN_F32 : tn_type_widen(type));
    /* The last axis first: its gather moves single elements, so it should see the fewest. */
    const bool channels_last =
        rank == 4 && !changes_axis(&how, &changes[1]) && tn_node_shape(x).sizes[1] >= MANY_CHANNELS;
    x = channels_last ? tn_permute(x, TN_SHAPE(0, 2, 3, 1)) : x;
    for (int64_t axis = rank; axis-- > 0;)
        if (changes_axis(&how, &changes[axis]))
            TN_TRY(resize_axis(call, &how, &changes[axis], axis - (channels_last && axis > 1), &x));
    x = channels_last ? tn_permute(x, TN_SHAPE(0, 3, 1, 2)) : x;
    for (int64_t axis = 0; how.mapping == CROP && axis < rank; axis++)
        if (changes_axis(&how, &changes[axis]))
            TN_TRY(extrapolate(call, &how, &changes[axis], axis, &x));
    return onnx_yield(call, tn_cast(rounds ? nearest_integer(x, type) : x, type));
}

const onnx_op onnx_resize_ops[] = {
    {"Resize", 10, 1, 4, resize, .known = INPUT(1) | INPUT(2) | INPUT(3)},
    {"Upsample", 7, 1, 2, resize, .known = INPUT(1)},
    {0},
};
