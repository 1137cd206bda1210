/* Convolutions and pools, and their gradients. */
#include "onnx/export/export.h"

#include <math.h>

static tn_shape list_of(const tn_window *window, const int64_t *items)
{
    return (tn_shape){window->rank, {items[0], items[1], items[2]}};
}

/* With the window's strides, padding and any dilation. */
static value sliding(value y, const tn_window *window)
{
    tn_shape pads = list_of(window, window->pad_before);
    bool is_dilated = false;
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        pads.sizes[pads.rank++] = window->pad_after[axis];
        is_dilated |= window->dilation[axis] > 1;
    }
    y = with_integers(with_integers(y, "strides", list_of(window, window->stride)), "pads", pads);
    return is_dilated ? with_integers(y, "dilations", list_of(window, window->dilation)) : y;
}

static value convolve(const char *op, value x, value weights, const tn_window *window)
{
    return with_integer(sliding(EMIT(op, x, weights), window), "group", window->groups);
}

/* How much of a padded input of that shape lies after the last of `counts` windows. It is negative
 * where that window reaches further. */
static int64_t left_over(const tn_window *window, tn_shape input, tn_shape counts, uint32_t axis)
{
    return window->pad_before[axis] + input.sizes[axis + 2] + window->pad_after[axis] -
           (counts.sizes[axis + 2] - 1) * window->stride[axis] -
           (window->extent[axis] - 1) * window->dilation[axis] - 1;
}

static value spread(value dy, value weights, const tn_window *window, tn_shape input,
                    tn_shape counts)
{
    tn_shape extra = {.rank = window->rank};
    for (uint32_t axis = 0; axis < window->rank; axis++)
        extra.sizes[axis] = left_over(window, input, counts, axis);
    return with_integers(convolve("ConvTranspose", dy, weights, window), "output_padding", extra);
}

/* Positions `starts` to `starts + sizes` of the axes after the channels. */
static value cut(value x, tn_shape starts, const int64_t *sizes)
{
    tn_shape ends = starts;
    for (int64_t axis = 0; axis < starts.rank; axis++)
        ends.sizes[axis] += sizes[axis];
    return slice(x, starts, ends, (tn_shape){starts.rank, {2, 3, 4}},
                 (tn_shape){starts.rank, {1, 1, 1}});
}

static tn_shape with_channels(tn_shape shape, int64_t samples, int64_t channels)
{
    shape.sizes[0] = samples;
    shape.sizes[1] = channels;
    return shape;
}

void emit_conv(const source *op)
{
    give(op, convolve("Conv", whole(op->inputs[0]), whole(op->inputs[1]), op->info.op->window));
}

void emit_conv_backprop_input(const source *op)
{
    give(op, spread(whole(op->inputs[0]), whole(op->inputs[1]), op->info.op->window,
                    op->results[0]->info.shape, op->inputs[0]->info.shape));
}

/* A convolution of x by dy, in which samples and channels trade places, as do stride and dilation.
 */
void emit_conv_backprop_weights(const source *op)
{
    const tn_window *window = op->info.op->window;
    const tn_shape x = op->inputs[0]->info.shape, swap = {x.rank, {1, 0, 2, 3, 4}};
    const int64_t samples = x.sizes[0], groups = window->groups, channels = x.sizes[1] / groups;
    tn_window turned = *window;
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        turned.stride[axis] = window->dilation[axis];
        turned.dilation[axis] = window->stride[axis];
    }
    const int64_t plane = tn_shape_elements(with_channels(x, 1, 1));
    value images = transpose(reshaped(op->inputs[0], TN_SHAPE(samples, groups, channels, plane)),
                             TN_SHAPE(2, 1, 0, 3));
    images = reshape(images, with_channels(x, channels, groups * samples));
    value sums = convolve("Conv", images, transpose(whole(op->inputs[1]), swap), &turned);
    give(op, transpose(cut(sums, (tn_shape){.rank = window->rank}, window->extent), swap));
}

typedef struct pooling {
    tn_method method;
    tn_shape input, counts;
    const tn_window *given;
    tn_window window; /* with more padding where the last window reaches past that given */
    /* Runtimes' pools take only padding that is less than the extent, and means no dilation. */
    bool is_plain;
} pooling;

static pooling describe_pool(const source *op, tn_shape input, tn_shape counts)
{
    pooling pool = {op->info.op->method,  input, counts, op->info.op->window,
                    *op->info.op->window, true};
    tn_window *window = &pool.window;
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        int64_t beyond = -left_over(window, input, counts, axis);
        window->pad_after[axis] += beyond > 0 ? beyond : 0;
        pool.is_plain &= window->pad_before[axis] < window->extent[axis] &&
                         window->pad_after[axis] < window->extent[axis] &&
                         (pool.method == TN_METHOD_MAX || window->dilation[axis] == 1) &&
                         (pool.method != TN_METHOD_MEAN_PADDED || beyond <= 0);
    }
    return pool;
}

static value pool_op(const char *op, value x, const tn_window *window)
{
    return with_integers(sliding(EMIT(op, x), window), "kernel_shape",
                         list_of(window, window->extent));
}

/* Moves a window's padding into a shape. */
static tn_shape take_padding(tn_window *window, const tn_window *amounts, tn_shape shape)
{
    for (uint32_t axis = 0; axis < window->rank; axis++) {
        shape.sizes[axis + 2] += amounts->pad_before[axis] + amounts->pad_after[axis];
        window->pad_before[axis] -= amounts->pad_before[axis];
        window->pad_after[axis] -= amounts->pad_after[axis];
    }
    return shape;
}

/* The maxima of x with its padding spelled out, which has the shape `padded`. */
static value padded_maxima(value x, const pooling *pool, tn_shape *padded)
{
    tn_window window = pool->window;
    tn_shape pads = list_of(&window, window.pad_before);
    for (uint32_t axis = 0; axis < window.rank; axis++)
        pads.sizes[pads.rank++] = window.pad_after[axis];
    *padded = take_padding(&window, &pool->window, pool->input);
    value axes = integer_list(x->owner, (tn_shape){window.rank, {2, 3, 4}});
    return pool_op("MaxPool",
                   EMIT("Pad", x, integer_list(x->owner, pads), scalar(x, -INFINITY), axes),
                   &window);
}

/* The weights with which a convolution of single channels sums each window. */
static value box_of_ones(value like, const tn_window *window)
{
    const int64_t *extent = window->extent;
    return expand(scalar(like, 1),
                  (tn_shape){window->rank + 2, {1, 1, extent[0], extent[1], extent[2]}});
}

/* What each window's sum is divided by, as [1, 1, ...]. */
static value count_elements(value like, const pooling *pool)
{
    tn_window window = pool->window;
    tn_shape counted = with_channels(pool->input, 1, 1);
    if (pool->method == TN_METHOD_MEAN_PADDED)
        counted = take_padding(&window, pool->given, counted);
    value counts =
        convolve("Conv", expand(scalar(like, 1), counted), box_of_ones(like, &window), &window);
    return EMIT("Max", counts, scalar(like, 1));
}

static tn_shape as_single_channels(tn_shape shape)
{
    return with_channels(shape, shape.sizes[0] * shape.sizes[1], 1);
}

void emit_pool(const source *op)
{
    source *x = op->inputs[0];
    const pooling pool = describe_pool(op, x->info.shape, op->results[0]->info.shape);
    tn_shape padded;
    if (pool.method == TN_METHOD_MAX) {
        give(op, pool.is_plain ? pool_op("MaxPool", whole(x), &pool.window)
                               : padded_maxima(whole(x), &pool, &padded));
    } else if (pool.is_plain) {
        give(op, with_integer(pool_op("AveragePool", whole(x), &pool.window), "count_include_pad",
                              pool.method == TN_METHOD_MEAN_PADDED));
    } else {
        value planes = reshaped(x, as_single_channels(pool.input));
        planes = cast(planes, tn_type_widen(planes->type));
        value sums = convolve("Conv", planes, box_of_ones(planes, &pool.window), &pool.window);
        hold(op->results[0], EMIT("Div", sums, count_elements(sums, &pool)),
             as_single_channels(pool.counts));
    }
}

/* A window of nothing but padding has no maximum, whatever place a runtime names for it. */
static value send_to_maxima(const source *op, const pooling *pool)
{
    tn_shape padded;
    const tn_shape list = TN_SHAPE(tn_shape_elements(pool->counts));
    value maxima = padded_maxima(whole(op->inputs[0]), pool, &padded),
          places = second_output(maxima);
    value is_empty =
        compare("LessOrEqual", cast(maxima, TN_F32),
                constant(maxima->owner, TN_F32, TN_SCALAR, &(float){-0x1.fffffep127F}));
    value dy = where(is_empty, scalar(maxima, 0), whole(op->inputs[1]));
    places = where(is_empty, scalar(places, 0), places);
    value zeros = expand(scalar(dy, 0), TN_SHAPE(tn_shape_elements(padded)));
    value sums = scatter(zeros, reshape(places, list), reshape(dy, list), 0, TN_METHOD_SUM);
    return cut(reshape(sums, padded), list_of(&pool->window, pool->window.pad_before),
               pool->input.sizes + 2);
}

void emit_pool_backprop(const source *op)
{
    const pooling pool = describe_pool(op, op->results[0]->info.shape, op->inputs[1]->info.shape);
    if (pool.method == TN_METHOD_MAX) {
        give(op, send_to_maxima(op, &pool));
        return;
    }
    value dy = reshaped(op->inputs[1], as_single_channels(pool.counts));
    dy = cast(dy, tn_type_widen(dy->type));
    value shares = EMIT("Div", dy, count_elements(dy, &pool));
    hold(op->results[0],
         spread(shares, box_of_ones(dy, &pool.window), &pool.window, pool.input, pool.counts),
         as_single_channels(pool.input));
}
