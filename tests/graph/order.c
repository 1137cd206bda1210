/* Sorts and scans: values, gradients, ties and special values. */
#include "graph/probes.h"

void sorts(probe *p)
{
    tn_node x = given(p, p->type, TN_SHAPE(2, 3), 3, -1, 2, 0.5, 4, -2), index;
    tn_node y = tn_sort(x, -1, false, &index);
    expect(p, y, TN_SHAPE(2, 3), -1, 2, 3, -2, 0.5, 4);
    expect(p, index, TN_SHAPE(2, 3), 1, 2, 0, 2, 0, 1);
    check_gradient(p, y, x);
    y = tn_top_k(x, 1, 0, true, &index);
    expect(p, y, TN_SHAPE(1, 3), 3, 4, 2);
    expect(p, index, TN_SHAPE(1, 3), 0, 1, 0);
    check_gradient(p, y, x);
    expect(p, tn_top_k(x, 2, 1, false, NULL), TN_SHAPE(2, 2), -1, 2, -2, 0.5);
    assert_true(tn_shape_equal(tn_node_shape(tn_top_k(x, 0, 1, true, NULL)), TN_SHAPE(2, 0)));

    tn_node odd = vector(p, p->type, 0, NAN, -0.0, INFINITY, -NAN, -INFINITY, 0);
    expect_exactly(p, tn_sort(odd, 0, false, &index), -INFINITY, 0, -0.0, 0, INFINITY, NAN, NAN);
    expect_vector(p, index, 5, 0, 2, 6, 3, 1, 4);
    tn_sort(odd, 0, true, &index);
    expect_vector(p, index, 1, 4, 3, 0, 2, 6, 5);
    tn_node whole = vector(p, TN_I32, INT32_MAX, -7, INT32_MIN, 7);
    expect_exactly(p, tn_sort(whole, 0, true, NULL), INT32_MAX, 7, -7, INT32_MIN);
}

void scans(probe *p)
{
    tn_node x = given(p, p->type, TN_SHAPE(2, 3), 3, -1, 2, 0.5, 4, -2);
    const double expected[][6] = {
        [TN_METHOD_SUM] = {3, 2, 4, 0.5, 4.5, 2.5},
        [TN_METHOD_PRODUCT] = {3, -3, -6, 0.5, 2, -4},
        [TN_METHOD_MIN] = {3, -1, -1, 0.5, 0.5, -2},
        [TN_METHOD_MAX] = {3, 3, 3, 0.5, 4, 4},
    };
    for (tn_method method = TN_METHOD_SUM; method <= TN_METHOD_MAX; method++) {
        expect_array(p, tn_scan(x, method, 1), TN_SHAPE(2, 3), expected[method]);
        check_gradient(p, tn_scan(x, method, (int)method % 2), x);
    }

    tn_node holes = vector(p, p->type, 2, 3, 0, 4, 0, 5);
    expect_vector(p, slope(tn_scan(holes, TN_METHOD_PRODUCT, 0), holes), 4, 2, 30, 0, 0, 0);
    tn_node ties = vector(p, p->type, 1, 1, 0, NAN, 2);
    expect_exactly(p, tn_scan(ties, TN_METHOD_MAX, 0), 1, 1, 1, NAN, NAN);
    expect_vector(p, slope(tn_scan(ties, TN_METHOD_MAX, 0), ties), 1, 2, 0, 2, 0);
    expect_exactly(p, tn_scan(vector(p, TN_I8, 100, 100, -1), TN_METHOD_SUM, 0), 100, -56, -57);
    tn_node lowest = vector(p, TN_I32, INT32_MIN, -3, -5);
    expect_exactly(p, tn_scan(lowest, TN_METHOD_MAX, 0), INT32_MIN, -3, -3);
}
