/* Subnormal numbers are kept on every instruction set, though ARMv7's NEON flushes them. The data
 * are small whole numbers times powers of two, so every sum is exact in any order. */
#include "samples.h"

enum { MOST_ELEMENTS = 1 << 17, WIDTH = 72, DEPTH = 1100, CHANNELS = 12, SIDE = 9 };

typedef struct tiny_case {
    const char *name;
    tn_node (*build)(tn_graph *graph, int64_t rows);
    int64_t rows;
} tiny_case;

/* The powers of two of the tiny rows of x and of the residual, and of the weights. */
typedef struct exponents {
    int x, residual, weights;
} exponents;

static tn_node input(tn_graph *graph, const char *name, tn_shape shape)
{
    return tn_input(graph, name, TN_F32, shape);
}

static tn_node product(tn_graph *graph, int64_t rows)
{
    tn_node x = input(graph, "x", TN_SHAPE(rows, DEPTH));
    return tn_add(tn_matmul(x, input(graph, "w", TN_SHAPE(DEPTH, WIDTH))),
                  input(graph, "residual", TN_SHAPE(rows, WIDTH)));
}

static tn_node packed_product(tn_graph *graph, int64_t rows)
{
    return tn_matmul(input(graph, "x", TN_SHAPE(rows, DEPTH)), tn_parameter(graph, "w"));
}

static tn_node by_lines(tn_graph *graph, int64_t rows)
{
    tn_node lines = input(graph, "w", TN_SHAPE(WIDTH, DEPTH));
    return tn_matmul(input(graph, "x", TN_SHAPE(rows, DEPTH)), tn_permute(lines, TN_SHAPE(1, 0)));
}

static tn_node convolve(tn_graph *graph, int64_t rows, int64_t groups)
{
    tn_window_options window = tn_square_window(3, 1, 1);
    window.groups = groups;
    return tn_conv(input(graph, "x", TN_SHAPE(rows, CHANNELS, SIDE, SIDE)),
                   input(graph, "w", TN_SHAPE(CHANNELS, CHANNELS / groups, 3, 3)), NULL, &window);
}

static tn_node convolution(tn_graph *graph, int64_t rows)
{
    return convolve(graph, rows, 1);
}

static tn_node depthwise(tn_graph *graph, int64_t rows)
{
    return convolve(graph, rows, CHANNELS);
}

static tn_node expression(tn_graph *graph, int64_t rows)
{
    tn_node x = input(graph, "x", TN_SHAPE(rows, DEPTH)), w = input(graph, "w", TN_SHAPE(DEPTH));
    tn_node y = tn_where(tn_less(x, tn_scalar(x, 0)), tn_multiply(x, w), tn_divide(x, w));
    return tn_add(tn_relu(tn_negate(y)), y);
}

/* With `has_rows`, only the first row in 14 is tiny, so that one op meets both kinds. */
static const float *numbers(tn_shape shape, int exponent, bool has_rows)
{
    static float values[MOST_ELEMENTS];
    const int64_t count = tn_shape_elements(shape);
    uint32_t state = (uint32_t)count;
    for (int64_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        const bool is_tiny = !has_rows || i / (count / shape.sizes[0]) % 14 == 0;
        values[i] = ldexpf((float)(state >> 29) - 3.5F, is_tiny ? exponent : 0);
    }
    return values;
}

/* Gives the number of results. */
static size_t compute(tn_context *context, const tiny_case *test, exponents of, float *result)
{
    const tn_shape weights = TN_SHAPE(DEPTH, WIDTH);
    tn_parameters *set = tn_parameters_new(context);
    assert_ok(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, TN_F32, weights,
                                numbers(weights, of.weights, false)));
    tn_graph *graph = tn_graph_new(set);
    tn_node y = test->build(graph, test->rows);
    const size_t count = (size_t)tn_shape_elements(tn_node_shape(y));
    tn_output(y, "y");
    tn_plan *plan = NULL;
    assert_ok(tn_compile(graph, NULL, &plan));
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_input(plan, i, &port) == TN_OK; i++) {
        const char first = *port.name;
        const int exponent = first == 'x' ? of.x : first == 'w' ? of.weights : of.residual;
        assert_ok(
            tn_plan_set(plan, port.name, numbers(port.shape, exponent, first != 'w'), port.bytes));
    }
    assert_ok(tn_plan_run(plan));
    assert_ok(tn_plan_get(plan, "y", result, count * sizeof *result));
    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
    return count;
}

static void check_with(const tiny_case *test, exponents of)
{
    static const char *const instruction_sets[] = {INSTRUCTION_SETS};
    static float actual[MOST_ELEMENTS], expected[MOST_ELEMENTS];
    const size_t count = compute(open_or_skip("reference", TN_OPEN_STRICT), test, of, expected);
    for (size_t set = 0; set < COUNT_OF(instruction_sets); set++) {
        tn_context *context = open_instruction_set(instruction_sets[set], 1);
        if (!context)
            continue;
        compute(context, test, of, actual);
        for (size_t i = 0; i < count; i++)
            if (actual[i] != expected[i])
                fail_msg("%s, x of 2^%d: element %zu is %a, not %a", instruction_sets[set], of.x, i,
                         actual[i], expected[i]);
    }
}

static void check_case(void **state)
{
    check_with(*state, (exponents){.x = -140, .residual = -120, .weights = 20}); /* operands */
    check_with(*state, (exponents){.x = -70, .residual = -140, .weights = -70}); /* results */
}

int main(void)
{
    static const tiny_case cases[] = {
        {"panels", product, 17},
        {"packed panels", packed_product, 17},
        {"one row by packed panels", packed_product, 1},
        {"three rows by packed panels", packed_product, 3},
        {"lines", by_lines, 2},
        {"convolution", convolution, 2},
        {"depthwise", depthwise, 2},
        {"expression", expression, 2},
    };
    struct CMUnitTest tests[COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        tests[i] =
            (struct CMUnitTest){cases[i].name, check_case, .initial_state = (void *)&cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
