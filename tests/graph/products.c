/* Matrix products, convolutions and pools against plain loops. */
#include "graph/probes.h"

void matrix_products(probe *p)
{
    tn_node a = drawn(p, TN_SHAPE(2, 1, 3, 5), -1, 1), b = drawn(p, TN_SHAPE(4, 5, 2), -1, 1);
    tn_shape shape = TN_SHAPE(2, 4, 3, 2);
    double *expected = zeros(p, shape);
    for (int i = 0; i < tn_shape_elements(shape); i++) {
        tn_shape at = coordinates_of(shape, i);
        for (int k = 0; k < 5; k++)
            expected[i] += values_of(p, a)[(at.sizes[0] * 3 + at.sizes[2]) * 5 + k] *
                           values_of(p, b)[(at.sizes[1] * 5 + k) * 2 + at.sizes[3]];
    }
    expect_array(p, tn_matmul(a, b), shape, expected);
    check_gradient(p, tn_matmul(a, b), a, b);

    tn_node m = given(p, p->type, TN_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
    tn_node two = vector(p, p->type, 1, -1), three = vector(p, p->type, 1, 0, 2);
    tn_node batch = given(p, p->type, TN_SHAPE(2, 1, 2), 1, 2, 3, 4);
    expect_vector(p, tn_matmul(m, three), 7, 16);
    expect_vector(p, tn_matmul(two, m), -3, -3, -3);
    expect(p, tn_matmul(three, three), TN_SCALAR, 5);
    expect(p, tn_matmul(batch, m), TN_SHAPE(2, 1, 3), 9, 12, 15, 19, 26, 33);
    check_gradient(p, tn_matmul(tn_matmul(batch, m), three), batch, m, three);

    tn_node square = tn_gemm(m, m, two, 0.5, 2, TN_GEMM_TRANSPOSE_B);
    expect(p, square, TN_SHAPE(2, 2), 9, 14, 18, 36.5);
    check_gradient(p, square, m, two);
    tn_node poison = given(p, p->type, TN_SCALAR, NAN);
    tn_node wide = tn_gemm(m, m, poison, 1, 0, TN_GEMM_TRANSPOSE_A);
    expect(p, wide, TN_SHAPE(3, 3), 17, 22, 27, 22, 29, 36, 27, 36, 45);
    check_gradient(p, wide, m);
}

/* Every option is spelt out, as the loops below know no defaults. */
typedef struct window_case {
    const char *name;
    tn_shape x, weights, y;
    tn_window_options window;
} window_case;

#define WINDOW(...)                                                                                \
    {                                                                                              \
        .size = sizeof(tn_window_options), __VA_ARGS__                                             \
    }

/* Moves `at` from a window to what its tap reads. Says whether that is inside `shape`, and in
 * `is_padded` whether it is inside the padded shape. */
static bool follow_tap(const tn_window_options *window, tn_shape shape, tn_shape tap, tn_shape *at,
                       bool *is_padded)
{
    bool inside = *is_padded = true;
    for (int axis = 0; axis < shape.rank - 2; axis++) {
        int64_t *position = &at->sizes[axis + 2], size = shape.sizes[axis + 2];
        *position = *position * window->stride[axis] +
                    tap.sizes[axis + 2] * window->dilation[axis] - window->pad_before[axis];
        inside &= *position >= 0 && *position < size;
        *is_padded &= *position < size + window->pad_after[axis];
    }
    return inside;
}

/* A convolution gathers into each window's result; its transpose spreads from it. */
static void check_convolution(probe *p, const window_case *c, bool transposed)
{
    tn_node x = drawn(p, c->x, -1, 1), weights = drawn(p, c->weights, -1, 1);
    tn_node bias = drawn(p, TN_SHAPE(c->y.sizes[1]), -1, 1);
    const double *input = values_of(p, x), *factors = values_of(p, weights);
    tn_shape windows = transposed ? c->x : c->y, image = transposed ? c->y : c->x;
    double *expected = zeros(p, c->y);
    for (int64_t i = 0; i < tn_shape_elements(c->y); i++)
        expected[i] = values_of(p, bias)[coordinates_of(c->y, i).sizes[1]];
    for (int64_t i = 0; i < tn_shape_elements(windows); i++) {
        for (int64_t k = 0; k < tn_shape_elements(c->weights); k++) {
            tn_shape at = coordinates_of(windows, i), tap = coordinates_of(c->weights, k);
            bool is_padded;
            if (tap.sizes[0] != at.sizes[1] || !follow_tap(&c->window, image, tap, &at, &is_padded))
                continue;
            int64_t group = tap.sizes[0] / (c->weights.sizes[0] / c->window.groups);
            at.sizes[1] = group * c->weights.sizes[1] + tap.sizes[1];
            int64_t pixel = position_of(image, at);
            expected[transposed ? pixel : i] += factors[k] * input[transposed ? i : pixel];
        }
    }
    tn_node y = (transposed ? tn_conv_transpose : tn_conv)(x, weights, bias, &c->window);
    expect_at(HERE(c->name), p, y, c->y, false, expected, (size_t)tn_shape_elements(c->y));
    check_gradient_at(HERE(c->name), p, y, LIST_OF(tn_node, x, weights, bias));
}

void convolutions(probe *p)
{
    const window_case plain[] = {
        {"one axis", TN_SHAPE(2, 3, 9), TN_SHAPE(2, 3, 3), TN_SHAPE(2, 2, 4),
         WINDOW(.stride = {2}, .dilation = {1}, .pad_before = {1}, .groups = 1)},
        {"groups and uneven padding", TN_SHAPE(2, 4, 7, 6), TN_SHAPE(6, 2, 3, 2),
         TN_SHAPE(2, 6, 3, 7),
         WINDOW(.stride = {2, 1}, .dilation = {2, 1}, .pad_before = {2, 0}, .pad_after = {1, 2},
                .groups = 2)},
        {"three axes", TN_SHAPE(1, 2, 3, 4, 3), TN_SHAPE(2, 2, 2, 2, 3), TN_SHAPE(1, 2, 2, 2, 2),
         WINDOW(.stride = {1, 2, 1}, .dilation = {1, 1, 1}, .pad_after = {0, 0, 1}, .groups = 1)},
    };
    const window_case transposed[] = {
        {"output padding", TN_SHAPE(2, 4, 3, 2), TN_SHAPE(4, 3, 3, 2), TN_SHAPE(2, 6, 6, 7),
         WINDOW(.stride = {2, 3}, .dilation = {1, 2}, .pad_before = {1, 0}, .pad_after = {0, -1},
                .groups = 2)},
        {"negative padding", TN_SHAPE(1, 2, 3), TN_SHAPE(2, 2, 2), TN_SHAPE(1, 2, 10),
         WINDOW(.stride = {2}, .dilation = {1}, .pad_before = {-1}, .pad_after = {-3},
                .groups = 1)},
    };
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        check_convolution(p, &plain[i], false);
    for (size_t i = 0; i < COUNT_OF(transposed); i++)
        check_convolution(p, &transposed[i], true);

    tn_node x = drawn(p, TN_SHAPE(1, 2, 4, 4), -1, 1),
            weights = drawn(p, TN_SHAPE(2, 2, 2, 2), -1, 1);
    check_gradient(p, slope(tn_square(tn_conv(x, weights, NULL, NULL)), weights), x, weights);
}

static double pooled(const window_case *c, tn_method method, const double *x, int64_t position)
{
    const int64_t *extent = c->window.extent;
    tn_shape taps = {c->x.rank, {1, 1, extent[0], extent[1], extent[2]}};
    double highest = -INFINITY, sum = 0, count = 0;
    for (int64_t k = 0; k < tn_shape_elements(taps); k++) {
        tn_shape at = coordinates_of(c->y, position);
        bool is_padded,
            inside = follow_tap(&c->window, c->x, coordinates_of(taps, k), &at, &is_padded);
        count += method == TN_METHOD_MEAN_PADDED ? is_padded : inside;
        if (inside) {
            highest = fmax(highest, x[position_of(c->x, at)]);
            sum += x[position_of(c->x, at)];
        }
    }
    return method == TN_METHOD_MAX ? highest : sum / count;
}

void pools(probe *p)
{
    const window_case cases[] = {
        {"a last window that starts in the padding is dropped", TN_SHAPE(2, 2, 5), TN_SCALAR,
         TN_SHAPE(2, 2, 3),
         WINDOW(.flags = TN_WINDOW_CEIL, .extent = {2}, .stride = {2}, .dilation = {1},
                .pad_before = {1}, .pad_after = {1})},
        {"ceil mode and dilation", TN_SHAPE(1, 3, 6, 7), TN_SCALAR, TN_SHAPE(1, 3, 4, 3),
         WINDOW(.flags = TN_WINDOW_CEIL, .extent = {3, 2}, .stride = {2, 3}, .dilation = {1, 2},
                .pad_before = {1, 0}, .pad_after = {1, 0})},
        {"three axes", TN_SHAPE(1, 2, 3, 4, 5), TN_SCALAR, TN_SHAPE(1, 2, 2, 2, 2),
         WINDOW(.extent = {2, 2, 3}, .stride = {1, 2, 2}, .dilation = {1, 1, 1})},
    };
    const tn_method methods[] = {TN_METHOD_MAX, TN_METHOD_MEAN, TN_METHOD_MEAN_PADDED};
    for (size_t i = 0; i < COUNT_OF(cases) * COUNT_OF(methods); i++) {
        const window_case *c = &cases[i / COUNT_OF(methods)];
        tn_method method = methods[i % COUNT_OF(methods)];
        tn_node x = drawn(p, c->x, -1, 1), y = tn_pool(x, method, &c->window);
        double *expected = zeros(p, c->y);
        for (int64_t k = 0; k < tn_shape_elements(c->y); k++)
            expected[k] = pooled(c, method, values_of(p, x), k);
        expect_at(HERE(c->name), p, y, c->y, false, expected, (size_t)tn_shape_elements(c->y));
        check_gradient_at(HERE(c->name), p, y, &x, 1);
    }
    tn_window_options halving = tn_square_window(2, 0, 0);
    expect(p, tn_pool(given(p, p->type, TN_SHAPE(1, 1, 5), 1, 3, 4, 2, 9), TN_METHOD_MAX, &halving),
           TN_SHAPE(1, 1, 2), 3, 4);
}
