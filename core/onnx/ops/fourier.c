/* Fourier transforms as matrix products.
 *
 * A short one is one product. A longer one is split into two sets of shorter ones, after Cooley and
 * Tukey, and a long prime becomes a convolution whose length is a power of two, after Bluestein.
 */
#include "onnx/ops/fourier.h"

#include <math.h>

/* Up to a matrix of this many elements, one product is faster than the copies between smaller. */
enum { LARGEST_BASIS = 1 << 18 };

/* Rounds an angle up, also 0, so that no frequency of a real signal is exactly real. Exporters
 * spell a phase as atan(imaginary / real) and a test for imaginary > 0. An exact 0 would give -pi
 * for a negative mean, where PyTorch and ONNX Runtime have pi, or even divide 0 by 0. */
static double overshoot(double angle)
{
    return nextafter(angle, INFINITY) + 0x1p-64;
}

/* [length, 2]: the powers of the root of unity or, for a chirp, its powers to half the squares. */
static tn_node roots(onnx_call *call, tn_type type, int64_t length, bool inverse, bool is_chirp)
{
    size_t size = 2 * tn_type_size(type);
    char *data = onnx_pool_alloc(call->pool, (uint64_t)length, size);
    if (!data)
        return tn_graph_fail(call->graph, TN_OUT_OF_MEMORY, "no memory for a transform's factors");
    for (int64_t i = 0; i < length; i++) {
        int64_t halves = is_chirp ? i * i % (2 * length) : 2 * i;
        double angle = overshoot(M_PI * ((double)halves / (double)length));
        const double point[] = {cos(angle), inverse ? sin(angle) : -sin(angle)};
        tn_convert(data + (size_t)i * size, type, point, TN_F64, 2);
    }
    return tn_constant(call->graph, type, TN_SHAPE(length, 2), data);
}

/* [rows, columns, 2]: the root of unity of that length, to the product of row and column. */
static tn_node root_table(onnx_call *call, tn_node like, int64_t rows, int64_t columns,
                          bool inverse)
{
    int64_t length = onnx_size(like, 1);
    tn_node powers = tn_multiply(onnx_along(tn_range(call->graph, TN_I32, rows, 0, 1), 0, 2),
                                 tn_range(call->graph, TN_I32, columns, 0, 1));
    return tn_gather(roots(call, tn_node_type(like), length, inverse, false),
                     tn_mod(powers, tn_scalar(powers, (double)length)), 0);
}

static tn_node part(tn_node z, int64_t index)
{
    return tn_slice(z, -1, index, 1, 1);
}

/* `a` may be real. */
static tn_node complex_product(tn_node a, tn_node b)
{
    if (onnx_size(a, onnx_rank(a) - 1) == 1)
        return tn_multiply(a, b);
    const tn_node parts[] = {
        tn_subtract(tn_multiply(part(a, 0), part(b, 0)), tn_multiply(part(a, 1), part(b, 1))),
        tn_add(tn_multiply(part(a, 0), part(b, 1)), tn_multiply(part(a, 1), part(b, 0)))};
    return tn_concat(parts, 2, -1);
}

static tn_node by_product(onnx_call *call, tn_node x, int64_t bins, bool inverse)
{
    int64_t rows = onnx_size(x, 0), length = onnx_size(x, 1), parts = onnx_size(x, 2);
    tn_node of_real = root_table(call, x, length, bins, inverse);
    tn_node of_imaginary =
        tn_concat((tn_node[]){tn_negate(part(of_real, 1)), part(of_real, 0)}, 2, -1);
    tn_node basis = tn_stack((tn_node[]){of_real, of_imaginary}, (size_t)parts, 1);
    tn_node y = tn_matmul(tn_reshape(x, TN_SHAPE(rows, length * parts)),
                          tn_reshape(basis, TN_SHAPE(length * parts, 2 * bins)));
    return tn_reshape(y, TN_SHAPE(rows, bins, 2));
}

/* [rows, a, b, parts] -> [rows, b, a, 2], transformed along what was axis 1. */
static tn_node transform_across(onnx_call *call, tn_node x, bool inverse)
{
    tn_shape shape = tn_node_shape(x);
    int64_t rows = shape.sizes[0], length = shape.sizes[1], others = shape.sizes[2];
    x = tn_reshape(tn_transpose(x, 1, 2), TN_SHAPE(rows * others, length, shape.sizes[3]));
    return tn_reshape(onnx_fourier(call, x, length, inverse), TN_SHAPE(rows, others, length, 2));
}

static tn_node by_factors(onnx_call *call, tn_node x, int64_t factor, bool inverse)
{
    int64_t rows = onnx_size(x, 0), length = onnx_size(x, 1), other = length / factor;
    tn_node y = tn_reshape(x, TN_SHAPE(rows, factor, other, onnx_size(x, 2)));
    y = complex_product(transform_across(call, y, inverse),
                        root_table(call, x, other, factor, inverse));
    y = tn_transpose(transform_across(call, y, inverse), 1, 2);
    return tn_reshape(y, TN_SHAPE(rows, length, 2));
}

static tn_node by_convolution(onnx_call *call, tn_node x, bool inverse)
{
    int64_t length = onnx_size(x, 1), padded = 1;
    while (padded < 2 * length - 1)
        padded *= 2;
    tn_type type = tn_node_type(x);
    tn_node chirp = roots(call, type, length, inverse, true);
    tn_node opposite = roots(call, type, length, !inverse, true);
    const tn_node around[] = {opposite,
                              tn_fill(call->graph, type, TN_SHAPE(padded - 2 * length + 1, 2), 0),
                              tn_slice(opposite, 0, length - 1, length - 1, -1)};
    tn_node filter = onnx_insert_axis(onnx_times(tn_concat(around, 3, 0), 1 / (double)padded), 0);
    tn_node y = tn_pad(complex_product(x, chirp), TN_SHAPE(0, 0, 0),
                       TN_SHAPE(0, padded - length, 0), TN_PAD_CONSTANT, 0);
    y = complex_product(onnx_fourier(call, y, padded, false),
                        onnx_fourier(call, filter, padded, false));
    return complex_product(onnx_fourier(call, y, length, true), chirp);
}

tn_node onnx_fourier(onnx_call *call, tn_node x, int64_t bins, bool inverse)
{
    if (tn_graph_status(call->graph))
        return x;
    int64_t length = onnx_size(x, 1), factor = (int64_t)sqrt((double)length);
    if (length * onnx_size(x, 2) * 2 * bins <= LARGEST_BASIS)
        return by_product(call, x, bins, inverse);
    while (length % factor)
        factor--;
    tn_node y =
        factor > 1 ? by_factors(call, x, factor, inverse) : by_convolution(call, x, inverse);
    return tn_slice(y, 1, 0, bins, 1);
}
