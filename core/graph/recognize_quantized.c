/* Products, convolutions and lookups of dequantised values, which read the integers instead. */
#include "graph/recognize_levels.h"

enum {
    SMALLEST_BLOCK = 8,           /* with less, the scales are no smaller than the weights */
    DEEPEST_EXACT = 1 << 15,      /* terms of at most 255 * 255 that an i32 holds */
    MOST_FLOAT_FILTERS = 1 << 16, /* elements that a plan may keep dequantised */
};

static bool has_useful_blocks(const affine_levels *form, int64_t length)
{
    return shared_block(form, length) >= (length < SMALLEST_BLOCK ? length : SMALLEST_BLOCK);
}

/* ---- Both factors are quantised ------------------------------------------------------------- */

/* Bytes [rows, depth], with an i32 zero and an f32 scale, each of rank 0 or [rows, 1]. */
typedef struct integer_factor {
    tn_node levels, zero, scale;
} integer_factor;

/* Whether each line of that length has one scale and one zero, and its sums are integers. */
static bool suits_integers(const affine_levels *form, int64_t length, tn_type type)
{
    tn_node zero = form->zero.node;
    double number;
    bool is_whole = !zero || type == TN_I32 || zero->type == TN_U8 || zero->type == TN_I8 ||
                    (is_filled(zero, &number) && number >= -128 && number <= 255 &&
                     number == (double)(int)number);
    return is_whole && shared_block(form, length) == length &&
           (type == TN_I32 || !packed_source(form->levels.node));
}

static bool sums_fit(int64_t depth, tn_type type)
{
    return type == TN_I32 || depth <= DEEPEST_EXACT;
}

static integer_factor as_factor(const affine_levels *form, int64_t rows, int64_t length)
{
    tn_graph *graph = form->levels.node->graph;
    return (integer_factor){
        tn_broadcast(ordered_matrix(form->levels, rows, 1), TN_SHAPE(rows, length)),
        form->zero.node ? tn_cast(ordered_matrix(form->zero, rows, length), TN_I32)
                        : tn_fill(graph, TN_I32, TN_SCALAR, 0),
        form->scale.node ? tn_cast(ordered_matrix(form->scale, rows, length), TN_F32)
                         : tn_fill(graph, TN_F32, TN_SCALAR, 1)};
}

static tn_node row_sums(tn_node levels)
{
    return tn_reduce(tn_cast(levels, TN_I32), TN_METHOD_SUM, TN_SHAPE(1), true);
}

static tn_node as_row(tn_node column)
{
    return tn_reshape(column, TN_SHAPE(1, -1));
}

/* x times the transpose of w. The zeros come out of the sums, so that bytes are multiplied. */
static tn_node integer_product(integer_factor x, integer_factor w, tn_type type)
{
    tn_node sums = tn_matmul_quantized(x.levels, w.levels, NULL, NULL);
    if (!is_filled_with(x.zero, 0))
        sums = tn_subtract(sums, tn_multiply(x.zero, as_row(row_sums(w.levels))));
    if (!is_filled_with(w.zero, 0)) {
        tn_node centred =
            tn_subtract(row_sums(x.levels), times(x.zero, (double)last_size(x.levels)));
        sums = tn_subtract(sums, tn_multiply(centred, as_row(w.zero)));
    }
    return type == TN_I32
               ? sums
               : tn_multiply(tn_cast(sums, TN_F32), tn_multiply(x.scale, as_row(w.scale)));
}

/* ---- The matches ---------------------------------------------------------------------------- */

tn_node recognize_quantized_product(tn_node y)
{
    tn_node product = primitive_behind(under_reshapes(y), TN_OP_MATMUL);
    if (!product || product->inputs[1]->shape.rank != 2)
        return y;
    tn_node x = product->inputs[0], w = product->inputs[1];
    int64_t rows = x->shape.sizes[0], depth = last_size(x), width = last_size(w);
    trail path;
    path.count = path.steps = 0;
    affine_levels left, right;
    if (!find_levels(&path, w, y->type, &right))
        return y;
    BEGIN_OP("matmul_quantized", y);
    path.count = 0;
    if (!find_levels(&path, tn_transpose(w, 0, 1), y->type, &right))
        return y;
    size_t of_weights = path.count;
    if (suits_integers(&right, depth, y->type) && sums_fit(depth, y->type) &&
        find_levels(&path, x, y->type, &left) && suits_integers(&left, depth, y->type))
        return replace_spelled_out(&path, y,
                                   integer_product(as_factor(&left, rows, depth),
                                                   as_factor(&right, width, depth), y->type),
                                   NULL);
    path.count = of_weights;
    if (y->type == TN_I32 || !has_useful_blocks(&right, depth))
        return y;
    quantized_matrix stored = as_quantized_matrix(&right, width, depth);
    return replace_spelled_out(
        &path, y, tn_matmul_quantized(x, stored.weights, stored.scales, stored.zeros), NULL);
}

tn_node recognize_integer_conv(tn_node x, tn_node filters, const tn_window *window, tn_node y)
{
    trail path;
    path.count = path.steps = 0;
    affine_levels image, weights;
    int64_t count = filters->shape.sizes[0], elements = tn_shape_elements(x->shape);
    if (window->groups > 1 || is_empty(x) || is_empty(filters) ||
        !find_levels(&path, x, y->type, &image) ||
        !find_levels(&path, channels_last(x), y->type, &image) ||
        !suits_integers(&image, elements, y->type))
        return y;
    int64_t depth = tn_shape_elements(filters->shape) / count;
    if (!find_levels(&path, channels_last(filters), y->type, &weights) ||
        !suits_integers(&weights, depth, y->type) || !sums_fit(depth, y->type))
        return y;
    /* The padding holds the zero, so that must be a level. */
    tn_node zero = image.zero.node;
    double number, lowest = image.levels.node->type == TN_I8 ? -128 : 0;
    if (zero && zero->type != image.levels.node->type &&
        !(is_filled(zero, &number) && number >= lowest && number <= lowest + 255))
        return y;
    integer_factor patches = as_factor(&image, 1, elements);
    patches.levels = window_patches(from_pixel_rows(patches.levels, x->shape),
                                    tn_cast(patches.zero, patches.levels->type), window, y->shape);
    tn_node rows = integer_product(patches, as_factor(&weights, count, depth), y->type);
    return replace_spelled_out(&path, y, from_pixel_rows(rows, y->shape), NULL);
}

tn_node dequantized_for(tn_node filters, tn_node x)
{
    trail path;
    path.count = path.steps = 0;
    affine_levels form;
    int64_t count = filters->shape.sizes[0], elements = tn_shape_elements(filters->shape);
    if (elements <= MOST_FLOAT_FILTERS || !find_levels(&path, filters, filters->type, &form) ||
        !find_levels(&path, channels_last(filters), filters->type, &form) ||
        !has_useful_blocks(&form, elements / count))
        return filters;
    quantized_matrix stored = as_quantized_matrix(&form, count, elements / count);
    tn_node rows = dequantize_to(filters->type, node_after(stored.weights, x), stored.scales,
                                 stored.zeros, stored.bits);
    return replace_spelled_out(&path, filters, from_pixel_rows(rows, filters->shape), NULL);
}

tn_node recognize_quantized_rows(tn_node x, tn_node index, tn_node y)
{
    trail path;
    path.count = path.steps = 0;
    affine_levels form;
    int64_t rows = x->shape.sizes[0], length = tn_shape_elements(x->shape) / rows;
    if (!tn_type_is_float(y->type) || !find_levels(&path, x, y->type, &form) ||
        !has_useful_blocks(&form, length))
        return y;
    quantized_matrix stored = as_quantized_matrix(&form, rows, length);
    tn_node zeros = stored.zeros;
    tn_node found = dequantize_to(
        y->type, tn_gather(stored.weights, index, 0), tn_gather(stored.scales, index, 0),
        zeros && zeros->shape.rank ? tn_gather(zeros, index, 0) : zeros, stored.bits);
    return replace_spelled_out(&path, y, found, NULL);
}
