/* Ops that move, reduce and look up elements, against values worked out by hand. */
#include "graph/probes.h"

/* Holds 1, 2, 3, ... */
static tn_node counting(probe *p, tn_shape shape)
{
    double *values = zeros(p, shape);
    size_t count = (size_t)tn_shape_elements(shape);
    for (size_t i = 0; i < count; i++)
        values[i] = (double)i + 1;
    return given_values(p, p->type, shape, values, count);
}

/* The value and the gradient of y, a function of x alone. */
#define expect_of(p, x, y, shape, ...)                                                             \
    (expect_at(HERE(#y), p, y, shape, false, LIST_OF(double, __VA_ARGS__)),                        \
     check_gradient_at(HERE(#y), p, y, &(x), 1))

void views(probe *p)
{
    tn_node x = counting(p, TN_SHAPE(2, 3)), line = counting(p, TN_SHAPE(7));
    tn_node cube = counting(p, TN_SHAPE(2, 2, 3));
    expect_of(p, x, tn_reshape(x, TN_SHAPE(-1, 2)), TN_SHAPE(3, 2), 1, 2, 3, 4, 5, 6);
    expect_of(p, x, tn_reshape(tn_transpose(x, 0, -1), TN_SHAPE(6)), TN_SHAPE(6), 1, 4, 2, 5, 3, 6);
    expect_of(p, cube, tn_permute(cube, TN_SHAPE(2, 0, 1)), TN_SHAPE(3, 2, 2), 1, 4, 7, 10, 2, 5, 8,
              11, 3, 6, 9, 12);
    check_gradient(p, tn_permute(tn_permute(cube, TN_SHAPE(1, 2, 0)), TN_SHAPE(1, 0, 2)), cube);
    expect_of(p, x, tn_broadcast(tn_slice(x, 1, 2, 1, 1), TN_SHAPE(2, 2, 2)), TN_SHAPE(2, 2, 2), 3,
              3, 6, 6, 3, 3, 6, 6);
    expect_of(p, line, tn_slice(line, 0, 1, 3, 2), TN_SHAPE(3), 2, 4, 6);
    expect_of(p, line, tn_slice(line, 0, 6, 3, -3), TN_SHAPE(3), 7, 4, 1);
    expect_of(p, cube, tn_slice(tn_slice(cube, 1, 1, 2, -1), 2, 0, 2, 2), TN_SHAPE(2, 2, 2), 4, 6,
              1, 3, 10, 12, 7, 9);
    /* Slices that overlap, and that cut different axes. */
    expect_of(p, line, tn_multiply(tn_slice(line, 0, 0, 4, 1), tn_slice(line, 0, 2, 4, 1)),
              TN_SHAPE(4), 3, 8, 15, 24);
    expect_of(p, x, tn_multiply(tn_slice(x, 0, 1, 1, 1), tn_slice(x, 1, 1, 1, 1)), TN_SHAPE(2, 3),
              8, 10, 12, 20, 25, 30);
}

static tn_node padded(tn_node line, int64_t before, int64_t after, tn_padding mode)
{
    return tn_pad(line, TN_SHAPE(before), TN_SHAPE(after), mode, -1);
}

void joins(probe *p)
{
    tn_node x = counting(p, TN_SHAPE(2, 3)), column = counting(p, TN_SHAPE(2, 1)), parts[3];
    tn_node joined = tn_concat(LIST_OF(tn_node, column, x, column), -1);
    expect(p, joined, TN_SHAPE(2, 5), 1, 1, 2, 3, 1, 2, 4, 5, 6, 2);
    check_gradient(p, joined, x, column);
    expect_of(p, column, tn_stack(LIST_OF(tn_node, column, tn_negate(column)), 1),
              TN_SHAPE(2, 2, 1), 1, -1, 2, -2);
    tn_split(x, 1, (const int64_t[]){1, 0, 2}, 3, parts);
    expect_of(p, x, tn_multiply(parts[0], parts[2]), TN_SHAPE(2, 2), 2, 3, 20, 24);
    expect_of(p, column, tn_repeat(column, TN_SHAPE(1, 2, 2)), TN_SHAPE(1, 4, 2), 1, 1, 2, 2, 1, 1,
              2, 2);

    tn_node line = counting(p, TN_SHAPE(3));
    expect_of(p, line, padded(line, 2, 1, TN_PAD_CONSTANT), TN_SHAPE(6), -1, -1, 1, 2, 3, -1);
    expect_of(p, line, padded(line, 2, 5, TN_PAD_REFLECT), TN_SHAPE(10), 3, 2, 1, 2, 3, 2, 1, 2, 3,
              2);
    expect_of(p, line, padded(line, 4, 2, TN_PAD_SYMMETRIC), TN_SHAPE(9), 3, 3, 2, 1, 1, 2, 3, 3,
              2);
    expect_of(p, line, padded(line, 2, -1, TN_PAD_EDGE), TN_SHAPE(4), 1, 1, 1, 2);
    expect_of(p, line, padded(line, 2, 1, TN_PAD_WRAP), TN_SHAPE(6), 2, 3, 1, 2, 3, 1);
    expect_of(p, x, tn_pad(x, TN_SHAPE(1, -1), TN_SHAPE(0, 1), TN_PAD_CONSTANT, 0), TN_SHAPE(3, 3),
              0, 0, 0, 2, 3, 0, 5, 6, 0);
}

void reductions(probe *p)
{
    tn_node x = given(p, p->type, TN_SHAPE(2, 3), 3, -1, 2, 0.5, 4, -2);
    tn_node cube = counting(p, TN_SHAPE(2, 2, 3));
    expect_of(p, x, tn_sum(x), TN_SCALAR, 6.5);
    expect_of(p, cube, tn_mean(cube), TN_SCALAR, 6.5);
    expect_of(p, cube, tn_reduce(cube, TN_METHOD_SUM, TN_SHAPE(0, -1), true), TN_SHAPE(1, 2, 1), 30,
              48);
    expect_of(p, x, tn_reduce(x, TN_METHOD_MEAN, TN_SHAPE(0), false), TN_SHAPE(3), 1.75, 1.5, 0);
    expect_of(p, x, tn_reduce(x, TN_METHOD_PRODUCT, TN_SHAPE(1), false), TN_SHAPE(2), -6, -4);
    expect_of(p, x, tn_reduce(x, TN_METHOD_MIN, TN_SHAPE(1), false), TN_SHAPE(2), -1, -2);
    expect_of(p, x, tn_reduce(x, TN_METHOD_MAX, TN_SHAPE(0), true), TN_SHAPE(1, 3), 3, 4, 2);
    expect_of(p, x, tn_cumulative_sum(x, 1), TN_SHAPE(2, 3), 3, 2, 4, 0.5, 4.5, 2.5);
    expect_of(p, x, tn_log_sum_exp(x, TN_SHAPE(1), false), TN_SHAPE(2),
              log(exp(3) + exp(-1) + exp(2)), log(exp(0.5) + exp(4) + exp(-2)));
    expect_vector(p, tn_reduce(x, TN_METHOD_ARGMAX, TN_SHAPE(1), false), 0, 1);
    expect_vector(p, tn_reduce(x, TN_METHOD_ARGMIN, TN_SHAPE(0), false), 1, 0, 1);
    expect_vector(p, tn_reduce(tn_greater(x, tn_scalar(x, 0)), TN_METHOD_MIN, TN_SHAPE(0), false),
                  1, 0, 0);

    tn_node holes = given(p, p->type, TN_SHAPE(2, 3), 2, 0, 3, 0, 5, 0);
    expect_of(p, holes, tn_reduce(holes, TN_METHOD_PRODUCT, TN_SHAPE(1), false), TN_SHAPE(2), 0, 0);
}

void lookups(probe *p)
{
    tn_node x = counting(p, TN_SHAPE(3, 2)), index = given(p, TN_I32, TN_SHAPE(2, 2), 1, 0, 1, 1);
    expect_of(p, x, tn_gather(x, index, 0), TN_SHAPE(2, 2, 2), 3, 4, 1, 2, 3, 4, 3, 4);
    expect_of(p, x, tn_gather(x, given(p, TN_I32, TN_SCALAR, 1), -1), TN_SHAPE(3), 2, 4, 6);
    expect_of(p, x, tn_gather_elements(x, index, 0), TN_SHAPE(2, 2), 3, 2, 3, 4);
    expect_of(p, x, tn_gather_elements(x, index, 1), TN_SHAPE(2, 2), 2, 1, 4, 4);
    expect(p, tn_one_hot(vector(p, TN_I32, 2, 5), p->type, 3), TN_SHAPE(2, 3), 0, 0, 1, 0, 0, 0);

    tn_node choice = vector(p, TN_I32, 2, 0, 2), updates = counting(p, TN_SHAPE(3, 2));
    expect(p, tn_scatter_add(x, choice, updates, 0), TN_SHAPE(3, 2), 4, 6, 3, 4, 11, 14);
    check_gradient(p, tn_scatter_add(x, choice, updates, 0), x, updates);

    tn_node others = given(p, p->type, TN_SHAPE(3, 2), 7, 0.5, -1, 3, 4, 8);
    expect(p, tn_scatter(x, choice, others, 0, TN_METHOD_REPLACE), TN_SHAPE(3, 2), -1, 3, 3, 4, 4,
           8);
    expect(p, tn_scatter(x, choice, others, 0, TN_METHOD_MIN), TN_SHAPE(3, 2), -1, 2, 3, 4, 4, 0.5);
    expect(p, tn_scatter(x, choice, others, 0, TN_METHOD_MAX), TN_SHAPE(3, 2), 1, 3, 3, 4, 7, 8);
    expect(p, tn_scatter(x, choice, others, 0, TN_METHOD_PRODUCT), TN_SHAPE(3, 2), -1, 6, 3, 4, 140,
           24);
    const tn_method methods[] = {TN_METHOD_REPLACE, TN_METHOD_MIN, TN_METHOD_MAX,
                                 TN_METHOD_PRODUCT};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        check_gradient(p, tn_scatter(x, choice, others, 0, methods[i]), x, others);
    tn_node zeros = given(p, p->type, TN_SHAPE(3, 2), 0, 0, 0, 3, 4, 0);
    check_gradient(p, tn_scatter(x, choice, zeros, 0, TN_METHOD_PRODUCT), x, zeros);

    tn_node shared = counting(p, TN_SHAPE(6)), own = counting(p, TN_SHAPE(3, 6));
    expect_of(p, shared, tn_select(shared, choice, 2), TN_SHAPE(3, 2), 5, 6, 1, 2, 5, 6);
    expect_of(p, own, tn_select(own, choice, 2), TN_SHAPE(3, 2), 5, 6, 7, 8, 17, 18);
    expect_vector(p, tn_select_backprop(shared, choice, updates), 4, 6, 3, 4, 11, 14);
    check_gradient(p, tn_select_backprop(own, choice, updates), own, updates);
}

void sparse_lists(probe *p)
{
    /* What follows a -1 is never read, whatever it is. */
    tn_node index = given(p, TN_I32, TN_SHAPE(3, 3), 2, 0, 2, 1, -1, 99, -1, 0, 0);
    expect(p, tn_sparse_to_dense(index, p->type, 3), TN_SHAPE(3, 3), 1, 0, 1, 0, 1, 0, 0, 0, 0);
    tn_node weights = counting(p, TN_SHAPE(3, 2)), values = counting(p, TN_SHAPE(3, 3));
    tn_node bias = vector(p, p->type, 10, 20), y = tn_sparse_affine(weights, index, values, bias);
    expect_of(p, weights, tn_sparse_affine(weights, index, NULL, NULL), TN_SHAPE(3, 2), 11, 14, 3,
              4, 0, 0);
    expect(p, y, TN_SHAPE(3, 2), 32, 48, 22, 36, 10, 20);
    check_gradient(p, y, weights, values, bias);

    tn_node common = counting(p, TN_SHAPE(1, 2));
    tn_node factored = tn_add(weights, tn_repeat(common, TN_SHAPE(3, 1)));
    check_gradient(p, tn_sparse_affine(factored, index, NULL, NULL), weights, common);
}
