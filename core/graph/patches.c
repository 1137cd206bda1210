/* A convolution as a product with stored patches, for integers, which plugins do not convolve. */
#include "graph/build.h"

static tn_node move_channels(tn_node x, bool to_end)
{
    int64_t last = x->shape.rank - 1;
    tn_shape axes = {.rank = x->shape.rank};
    for (int64_t axis = 1; axis <= last; axis++)
        axes.sizes[axis] = to_end ? axis % last + 1 : (axis + last - 2) % last + 1;
    return tn_permute(x, axes);
}

tn_node channels_last(tn_node x)
{
    return move_channels(x, true);
}

tn_node from_pixel_rows(tn_node rows, tn_shape shape)
{
    tn_shape stored = shape_with(shape, (int)shape.rank - 1, shape.sizes[1]);
    for (int64_t axis = 2; axis < shape.rank; axis++)
        stored.sizes[axis - 1] = shape.sizes[axis];
    return move_channels(tn_reshape(rows, stored), false);
}

static tn_node range_along(tn_node like, int64_t count, int64_t step, int64_t axes_after)
{
    tn_shape shape = {axes_after + 1, {count, 1, 1, 1, 1, 1, 1, 1}};
    return tn_reshape(tn_range(like->graph, like->type, count, 0, (double)step), shape);
}

/* For each window and each of its taps, the pixel that it reads, or `pixels` in the padding. */
static tn_node tapped_pixels(tn_node x, const tn_window *window, tn_shape result, int64_t pixels)
{
    int64_t rank = window->rank, reach = pixels;
    for (int64_t i = 0; i < rank; i++)
        reach += window->pad_before[i] + window->pad_after[i];
    tn_node pixel = tn_fill(x->graph, index_type_for(reach), TN_SCALAR, 0);
    tn_node inside = tn_fill(x->graph, TN_BOOL, TN_SCALAR, 1);
    for (int64_t i = 0; i < rank; i++) {
        double size = (double)x->shape.sizes[2 + i];
        tn_node start =
            range_along(pixel, result.sizes[2 + i], window->stride[i], 2 * rank - i - 1);
        tn_node at =
            tn_add(plus(start, (double)-window->pad_before[i]),
                   range_along(pixel, window->extent[i], window->dilation[i], rank - i - 1));
        inside = tn_and(inside, tn_equal(at, tn_clamp(at, 0, size - 1)));
        pixel = tn_add(times(pixel, size), at);
    }
    return tn_where(inside, pixel, tn_scalar(pixel, (double)pixels));
}

static tn_node gather_patches(tn_node x, tn_node padding, const tn_window *window, tn_shape result)
{
    int64_t samples = x->shape.sizes[0], channels = x->shape.sizes[1];
    int64_t pixels = shape_span(x->shape, 2, x->shape.rank);
    bool is_padded = false, is_each_pixel = true;
    for (uint32_t i = 0; i < window->rank; i++) {
        is_padded |= window->pad_before[i] || window->pad_after[i];
        is_each_pixel &= window->extent[i] == 1 && window->stride[i] == 1;
    }
    tn_node rows = tn_reshape(channels_last(x), TN_SHAPE(samples, pixels, channels));
    if (is_padded)
        rows = tn_concat(NODES(rows, tn_broadcast(padding, TN_SHAPE(samples, 1, channels))), 1);
    if (is_padded || !is_each_pixel)
        rows =
            tn_gather(rows, tn_reshape(tapped_pixels(x, window, result, pixels), TN_SHAPE(-1)), 1);
    return tn_reshape(rows, TN_SHAPE(samples * shape_span(result, 2, result.rank), -1));
}

/* Pads x, and makes channels of the taps along the last axis, which leaves `rest` of the window. */
static tn_node fold_last_axis(tn_node x, tn_node padding, tn_window *rest, tn_shape result)
{
    uint32_t last = rest->rank - 1;
    tn_window line = *rest;
    tn_shape folded = shape_with(x->shape, 1, x->shape.sizes[1] * line.extent[last]);
    for (uint32_t i = 0; i <= last; i++) {
        tn_window *idle = i == last ? rest : &line;
        idle->extent[i] = idle->stride[i] = idle->dilation[i] = 1;
        rest->pad_before[i] = rest->pad_after[i] = 0;
        folded.sizes[2 + i] += line.pad_before[i] + line.pad_after[i];
    }
    folded.sizes[2 + last] = result.sizes[2 + last];
    return from_pixel_rows(gather_patches(x, padding, &line, folded), folded);
}

tn_node window_patches(tn_node x, tn_node padding, const tn_window *window, tn_shape result)
{
    /* Narrow pixels, as of a picture, cost their number and not their bytes. In two steps, fewer
     * are gathered. */
    enum { NARROW_CHANNELS = 8 };
    tn_window rest = *window;
    if (x->shape.sizes[1] <= NARROW_CHANNELS && window->rank > 1 && window->extent[0] > 1 &&
        window->extent[window->rank - 1] > 1)
        x = fold_last_axis(x, padding, &rest, result);
    return x ? gather_patches(x, padding, &rest, result) : NULL;
}

tn_node conv_by_patches(tn_node x, tn_node weights, const tn_window *window, tn_shape result)
{
    if (is_empty(x) || is_empty(weights))
        return tn_fill(x->graph, x->type, result, 0);
    int64_t groups = window->groups, channels = weights->shape.sizes[1];
    int64_t taps = shape_span(weights->shape, 2, weights->shape.rank), depth = taps * channels;
    tn_node patches = window_patches(x, tn_scalar(x, 0), window, result);
    patches =
        tn_permute(tn_reshape(patches, TN_SHAPE(-1, taps, groups, channels)), TN_SHAPE(2, 0, 1, 3));
    tn_node filters = tn_reshape(channels_last(weights), TN_SHAPE(groups, -1, depth));
    tn_node sums =
        tn_matmul(tn_reshape(patches, TN_SHAPE(groups, -1, depth)), tn_transpose(filters, 1, 2));
    return from_pixel_rows(tn_transpose(sums, 0, 1), result);
}
