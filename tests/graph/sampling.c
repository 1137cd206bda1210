/* Grid sampling against plain loops. */
#include "graph/probes.h"

enum { IMAGES = 2, CHANNELS = 2, POINTS = 5 };

/* The pixel that stands at a position, or -1 for a zero. */
static int64_t source_of(int64_t position, int64_t size, tn_padding padding)
{
    while (position < 0 || position >= size) {
        int64_t edge = position < 0 ? 0 : size - 1, outwards = position < 0 ? -1 : 1;
        if (padding == TN_PAD_CONSTANT)
            return -1;
        if (padding == TN_PAD_EDGE || size == 1)
            return edge;
        position = 2 * edge - position + (padding == TN_PAD_SYMMETRIC ? outwards : 0);
    }
    return position;
}

static double weight_of(int64_t tap, double position, tn_interpolation interpolation)
{
    double d = fabs(position - (double)tap);
    if (interpolation == TN_INTERPOLATE_NEAREST)
        return (double)tap == nearbyint(position);
    if (interpolation == TN_INTERPOLATE_LINEAR)
        return fmax(1 - d, 0);
    if (d <= 1)
        return 1.25 * d * d * d - 2.25 * d * d + 1;
    return d < 2 ? -0.75 * d * d * d + 3.75 * d * d - 6 * d + 3 : 0;
}

/* Of a plane with `axes` axes, at a point whose first coordinate is for the last of them. */
static double value_at(const double *plane, const int64_t *sizes, int64_t axes, const double *point,
                       const tn_grid_options *options)
{
    if (axes == 0)
        return *plane;
    double size = (double)*sizes, position = point[axes - 1], sum = 0;
    if (options->flags & TN_GRID_ALIGN_CORNERS)
        position = (position + 1) / 2 * (size - 1);
    else if (!(options->flags & TN_GRID_PIXELS))
        position = ((position + 1) * size - 1) / 2;
    int64_t stride = 1, nearest = llround(position);
    for (int64_t axis = 1; axis < axes; axis++)
        stride *= sizes[axis];
    for (int64_t tap = nearest - 2; tap <= nearest + 2; tap++) {
        int64_t source = source_of(tap, *sizes, options->padding);
        if (source >= 0)
            sum += weight_of(tap, position, options->interpolation) *
                   value_at(plane + source * stride, sizes + 1, axes - 1, point, options);
    }
    return sum;
}

static void check_samples(place where, probe *p, tn_shape sizes, tn_grid_options options)
{
    int64_t axes = sizes.rank, planes = (int64_t)IMAGES * CHANNELS;
    tn_shape image = {axes + 2, {IMAGES, CHANNELS, sizes.sizes[0], sizes.sizes[1], sizes.sizes[2]}};
    tn_shape points = {axes + 2, {IMAGES, POINTS, 1, 1}};
    tn_shape shape = {axes + 2, {IMAGES, CHANNELS, POINTS, 1, 1}};
    points.sizes[axes + 1] = axes;
    tn_node x = drawn(p, image, -1, 1), grid = drawn(p, points, -1.6, 1.6);
    double *expected = zeros(p, shape);
    for (int64_t plane = 0; plane < planes; plane++)
        for (int64_t point = 0; point < POINTS; point++)
            expected[plane * POINTS + point] =
                value_at(values_of(p, x) + plane * tn_shape_elements(sizes), sizes.sizes, axes,
                         values_of(p, grid) + (plane / CHANNELS * POINTS + point) * axes, &options);
    options.size = sizeof options;
    tn_node y = tn_grid_sample(x, grid, &options);
    expect_at(where, p, y, shape, false, expected, (size_t)tn_shape_elements(shape));
    check_gradient_at(where, p, y, (const tn_node[]){x, grid}, 2);
}

void grid_samples(probe *p)
{
    typedef tn_grid_options options;
    check_samples(HERE("linear"), p, TN_SHAPE(3, 4), (options){0});
    check_samples(HERE("a volume"), p, TN_SHAPE(2, 3, 2), (options){.padding = TN_PAD_SYMMETRIC});
    check_samples(HERE("in pixels"), p, TN_SHAPE(2), (options){.flags = TN_GRID_PIXELS});
    check_samples(HERE("cubic"), p, TN_SHAPE(4, 3),
                  (options){0, TN_GRID_ALIGN_CORNERS, TN_INTERPOLATE_CUBIC, TN_PAD_REFLECT});
    check_samples(HERE("cubic, with one row"), p, TN_SHAPE(1, 5),
                  (options){0, 0, TN_INTERPOLATE_CUBIC, TN_PAD_EDGE});
    check_samples(HERE("nearest"), p, TN_SHAPE(3, 4),
                  (options){.interpolation = TN_INTERPOLATE_NEAREST});

    /* Far points see only zeros, and a point on a pixel has the slope towards the next. */
    tn_node x = given(p, p->type, TN_SHAPE(1, 1, 3), 1, 4, INFINITY);
    tn_node grid = given(p, p->type, TN_SHAPE(1, 3, 1), INFINITY, -9, 0);
    tn_node y = tn_grid_sample(x, grid, &(options){sizeof(options), .flags = TN_GRID_PIXELS});
    expect(p, y, TN_SHAPE(1, 1, 3), 0, 0, 1);
    expect(p, slope(y, grid), TN_SHAPE(1, 3, 1), 0, 0, 3);
}
