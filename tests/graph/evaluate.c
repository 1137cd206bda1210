/* tn_node_evaluate against plans on `reference`, over random chains of small ops. */
#include "support/test.h"

#include <math.h>

static unsigned dice = 1;

static int64_t below(int64_t bound)
{
    return rand_r(&dice) % bound;
}

static tn_type some_type(void)
{
    return (const tn_type[]){TN_I64, TN_I32, TN_F32, TN_F64}[below(4)];
}

static tn_node some_constant(tn_graph *graph, tn_type type, tn_shape shape)
{
    static const double numbers[] = {0, 1, -1, 2, -3, 7, 0.3, -2.5, 1e9, -3e9, 1e19, -1e19};
    int64_t values[1024];
    for (int64_t i = 0; i < tn_shape_elements(shape); i++)
        tn_convert((char *)values + i * tn_type_size(type), type,
                   &numbers[below(COUNT_OF(numbers))], TN_F64, 1);
    return tn_constant(graph, type, shape, values);
}

/* From a matrix to a matrix. */
static tn_node some_step(tn_node x)
{
    static tn_node (*const arithmetic[])(tn_node, tn_node) = {tn_add,    tn_subtract, tn_multiply,
                                                              tn_divide, tn_minimum,  tn_maximum};
    static tn_node (*const comparisons[])(tn_node, tn_node) = {tn_less, tn_greater_equal, tn_equal};
    tn_graph *graph = tn_node_graph(x);
    tn_type type = tn_node_type(x);
    tn_shape shape = tn_node_shape(x);
    tn_node row = some_constant(graph, type, TN_SHAPE(shape.sizes[1]));
    int axis = (int)below(2);
    int64_t length = shape.sizes[axis];
    int32_t picks[] = {(int32_t)below(length), (int32_t)below(length), 0};
    switch (below(10)) {
    case 0:
        return tn_cast(x, some_type());
    case 1:
        return tn_transpose(tn_negate(x), 0, 1);
    case 2:
        return tn_slice(x, axis, length - 1, (length + 1) / 2, -2);
    case 3:
        return tn_concat((tn_node[]){x, some_constant(graph, type, shape)}, 2, axis);
    case 4:
        return tn_gather(x, tn_constant(graph, TN_I32, TN_SHAPE(3), picks), axis);
    case 5:
        return tn_where(tn_not(comparisons[below(3)](x, row)), x,
                        tn_range(graph, type, shape.sizes[1], 5, -2));
    case 6:
        return tn_type_is_float(type) ? tn_floor(x)
                                      : tn_reduce(x, (tn_method)below(4), TN_SHAPE(axis), true);
    case 7:
        return tn_type_is_float(type) ? tn_ceil(tn_sqrt(x)) : tn_floor_mod(x, row);
    default:
        return arithmetic[below(COUNT_OF(arithmetic))](x, row);
    }
}

static void it_gives_what_a_plan_does(void **state)
{
    tn_parameters *set = *state;
    for (int trial = 0; trial < 2000; trial++) {
        tn_graph *graph = tn_graph_new(set);
        tn_node x = some_constant(graph, some_type(), TN_SHAPE(1 + below(3), 1 + below(3)));
        for (int step = 0; step < 3; step++)
            x = some_step(x);
        tn_output(x, "y");
        tn_type type = tn_node_type(x);
        size_t size = tn_type_size(type), count = (size_t)tn_shape_elements(tn_node_shape(x));
        int64_t actual[128], expected[128];
        tn_plan *plan;
        assert_ok(tn_node_evaluate(x, actual, count * size));
        assert_ok(tn_compile(graph, NULL, &plan));
        assert_ok(tn_plan_run(plan));
        assert_ok(tn_plan_get(plan, "y", expected, count * size));
        double ours[128], theirs[128];
        tn_convert(ours, TN_F64, actual, type, count);
        tn_convert(theirs, TN_F64, expected, type, count);
        for (size_t i = 0; i < count; i++)
            assert_true(ours[i] == theirs[i] || (isnan(ours[i]) && isnan(theirs[i])));
        if (!tn_type_is_float(type))
            assert_memory_equal(actual, expected, count * size);
        tn_plan_free(plan);
        tn_graph_free(graph);
    }
}

static void it_leaves_the_rest_to_a_plan(void **state)
{
    tn_graph *graph = tn_graph_new(*state);
    tn_node pair = some_constant(graph, TN_F32, TN_SHAPE(2)), deep = pair;
    for (int i = 0; i < 100; i++)
        deep = tn_add(deep, deep);
    tn_node outside = tn_constant(graph, TN_I32, TN_SHAPE(2), (int32_t[]){0, 2});
    const tn_node refused[] = {tn_add(pair, tn_input(graph, "x", TN_F32, TN_SHAPE(2))),
                               tn_exp(pair), tn_gather(pair, outside, 0), deep};
    float values[2];
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_fails(tn_node_evaluate(refused[i], values, sizeof values), TN_UNSUPPORTED, "a plan");
    assert_fails(tn_node_evaluate(pair, values, 4), TN_BAD_ARGUMENT, "f32[2]");
    tn_graph_free(graph);
}

int main(void)
{
    tn_context *context = open_or_skip("reference", 0);
    tn_parameters *set = tn_parameters_new(context);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(it_gives_what_a_plan_does, set),
        cmocka_unit_test_prestate(it_leaves_the_rest_to_a_plan, set),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tn_parameters_free(set);
    tn_close(context);
    return failures;
}
