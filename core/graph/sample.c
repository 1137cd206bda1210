/* Sampling at the points of a grid.
 *
 * A result is a weighted sum of a few pixels, its taps. With the channels last, that is
 * sparse_affine over a table of pixels, so no tap's values are ever stored.
 */
#include "graph/build.h"

enum { MOST_AXES = 3 };
#define CUBIC_SLOPE (-0.75) /* of Keys's kernel at 1, as in PyTorch and ONNX */

/* Of all points, each [taps along the axes so far..., N, points]. */
typedef struct taps {
    tn_node rows, weights;
    tn_node is_inside; /* NULL unless the padding is zeros */
} taps;

/* In pixels, with the centre of the first at 0. */
static tn_node pixel_position(tn_node coordinate, int64_t size, const tn_grid_options *options)
{
    double last = (double)size - 1;
    if (options->flags & TN_GRID_ALIGN_CORNERS && !(options->flags & TN_GRID_PIXELS))
        coordinate = times(plus(coordinate, 1), last / 2);
    else if (!(options->flags & TN_GRID_PIXELS))
        coordinate = plus(times(plus(coordinate, 1), (double)size / 2), -0.5);
    /* Further out nothing changes any more, and an infinity would have no fraction. */
    bool settles = options->padding == TN_PAD_CONSTANT || options->padding == TN_PAD_EDGE;
    return settles ? tn_clamp(coordinate, -3, last + 3) : coordinate;
}

/* Of taps at `offset` from the pixel before the point. No absolute value is taken, so that a point
 * on a pixel still has a slope. */
static tn_node tap_weights(tn_node fraction, tn_node offset, tn_interpolation interpolation)
{
    tn_node behind = tn_subtract(fraction, offset);
    tn_node distance =
        tn_where(tn_less_equal(offset, tn_scalar(offset, 0)), behind, tn_negate(behind));
    if (interpolation == TN_INTERPOLATE_LINEAR)
        return one_minus(distance);
    tn_node near = plus(times(distance, CUBIC_SLOPE + 2), -(CUBIC_SLOPE + 3));
    near = plus(tn_multiply(near, tn_square(distance)), 1);
    tn_node far = tn_multiply(plus(distance, -1), tn_square(plus(distance, -2)));
    return tn_where(tn_or(equals(offset, 0), equals(offset, 1)), near, times(far, CUBIC_SLOPE));
}

/* Multiplies the taps by those of one more axis, which go on a new first axis. */
static void add_axis(taps *all, tn_node coordinate, int64_t size, const tn_grid_options *options)
{
    tn_node position = pixel_position(coordinate, size, options), pixel;
    if (options->interpolation == TN_INTERPOLATE_NEAREST) {
        pixel = tn_round(position);
    } else {
        int64_t count = options->interpolation == TN_INTERPOLATE_LINEAR ? 2 : 4;
        tn_shape column = {all->rows->shape.rank + 1, {count, 1, 1, 1, 1}};
        tn_node offset = tn_reshape(
            tn_range(position->graph, position->type, count, count == 2 ? 0 : -1, 1), column);
        tn_node before = tn_floor(position), fraction = tn_subtract(position, before);
        all->weights =
            tn_multiply(all->weights, tap_weights(fraction, offset, options->interpolation));
        pixel = tn_add(before, offset);
    }
    pixel = tn_cast(pixel, all->rows->type);
    bool has_zeros = options->padding == TN_PAD_CONSTANT;
    tn_node source = padding_sources(pixel, size, has_zeros ? TN_PAD_EDGE : options->padding);
    if (has_zeros) {
        tn_node is_inside = tn_equal(source, pixel);
        all->is_inside = all->is_inside ? tn_and(all->is_inside, is_inside) : is_inside;
    }
    all->rows = tn_add(times(all->rows, (double)size), source);
}

/* [N, C, ...] -> [pixels, C], and a last row of zeros for the taps that are outside. */
static tn_node pixel_table(tn_node x, bool with_zeros)
{
    int64_t channels = x->shape.sizes[1];
    tn_node planes = tn_reshape(widen(x), TN_SHAPE(x->shape.sizes[0], channels, -1));
    tn_node rows = tn_reshape(tn_transpose(planes, 1, 2), TN_SHAPE(-1, channels));
    return tn_pad(rows, TN_SHAPE(0, 0), TN_SHAPE(with_zeros, 0), TN_PAD_CONSTANT, 0);
}

/* grid [N, points, axes] -> [N * points, C] */
static tn_node sample(tn_node x, tn_node grid, const tn_grid_options *options)
{
    int64_t images = x->shape.sizes[0], points = grid->shape.sizes[1], axes = last_size(grid);
    int64_t pixels = images * shape_span(x->shape, 2, x->shape.rank);
    taps all = {element_positions(x->graph, index_type_for(2 * pixels), TN_SHAPE(images, 1)),
                tn_scalar(grid, 1), NULL};
    for (int64_t axis = 0; axis < axes; axis++) {
        tn_node coordinate = tn_slice(grid, 2, axes - 1 - axis, 1, 1);
        add_axis(&all, tn_reshape(coordinate, TN_SHAPE(images, points)), x->shape.sizes[2 + axis],
                 options);
    }
    if (all.is_inside)
        all.rows = tn_where(all.is_inside, all.rows, tn_scalar(all.rows, (double)pixels));
    tn_node values = pixel_table(x, all.is_inside);
    if (options->interpolation == TN_INTERPOLATE_NEAREST)
        return tn_gather(values, tn_reshape(all.rows, TN_SHAPE(-1)), 0);
    tn_shape lists = TN_SHAPE(-1, images * points);
    return tn_sparse_affine(values, tn_transpose(tn_reshape(all.rows, lists), 0, 1),
                            tn_transpose(tn_reshape(all.weights, lists), 0, 1), NULL);
}

static tn_status check_options(const tn_grid_options *options)
{
    REQUIRE(TN_HAS(options, padding), "the size of the options is not set");
    REQUIRE(options->flags < 2 * TN_GRID_PIXELS, "%#x has unknown flags", options->flags);
    REQUIRE(options->interpolation <= TN_INTERPOLATE_CUBIC, "%d is no way to interpolate",
            options->interpolation);
    REQUIRE(options->padding <= TN_PAD_WRAP, "%d is no way to pad", options->padding);
    return TN_OK;
}

tn_node tn_grid_sample(tn_node x, tn_node grid, const tn_grid_options *options)
{
    BEGIN_OP("grid_sample", x, grid);
    const tn_grid_options defaults = {.size = sizeof defaults};
    options = options ? options : &defaults;
    OP_TRY(check_options(options));
    OP_TRY(check_types(FLOATS, &x, 1));
    OP_TRY(check_types(FLOATS, &grid, 1));
    int64_t rank = x->shape.rank, axes = rank - 2;
    OP_REQUIRE(axes >= 1 && axes <= MOST_AXES,
               "x must be [N, C, ...] with one to three axes after C");
    int64_t images = x->shape.sizes[0], channels = x->shape.sizes[1];
    OP_REQUIRE(grid->shape.rank == rank && grid->shape.sizes[0] == images &&
                   last_size(grid) == axes,
               "the grid must be [%" PRId64 ", ..., %" PRId64 "], with x's rank", images, axes);
    tn_shape shape = x->shape;
    for (int64_t axis = 0; axis < axes; axis++)
        shape.sizes[2 + axis] = grid->shape.sizes[1 + axis];
    OP_TRY(check_shape(shape));
    if (is_empty(x) || is_empty(grid))
        return tn_fill(scope.graph, x->type, shape, 0);
    grid = tn_reshape(tn_cast(grid, tn_type_widen(x->type)), TN_SHAPE(images, -1, axes));
    tn_node rows = tn_reshape(sample(x, grid, options), TN_SHAPE(images, -1, channels));
    return tn_reshape(tn_transpose(tn_cast(rows, x->type), 1, 2), shape);
}
