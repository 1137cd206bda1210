/* Each way of computing a product agrees with the reference plugin, row by row. Large products have
 * kernels of their own, which `tenon check`'s small cases reach only on a small device: hence
 * compute_units=1. */
#include "support.h"
#include "support/close.h"

typedef struct product_case {
    const char *name, *device;
    const char *kernel; /* part of the name of the variant that must run */
    tn_type type;
    tn_precision precision;
    tn_shape left, right; /* of a matrix product, or a convolution's images and weights */
    bool transposed;      /* the factors of a matrix product are given the other way round */
} product_case;

/* In split precision each row or image has its own magnitude, mostly far outside f16's range. */
static tn_node factor(rig *test, const product_case *tried, const char *name, tn_shape shape)
{
    size_t count = (size_t)tn_shape_elements(shape), row_length = count / (size_t)shape.sizes[0];
    bool scaled = tried->precision == TN_PRECISION_SPLIT && strcmp(name, "left") == 0;
    float *values = rough_values(count, (uint8_t)name[0]);
    void *stored = malloc(count * sizeof *values);
    assert_non_null(stored);
    for (size_t i = 0; scaled && i < count; i++)
        values[i] = ldexpf(values[i], (int)(i / row_length % 9) * 15 - 60);
    tn_convert(stored, tried->type, values, TN_F32, count);
    tn_node node = rig_tensor(test, name, tried->type, shape, stored);
    free(values);
    free(stored);
    return tried->transposed ? tn_transpose(node, 0, 1) : node;
}

/* The result in f32, for free(), and its shape. */
static float *compute(rig *test, const product_case *tried, tn_shape *shape)
{
    tn_node left = factor(test, tried, "left", tried->left);
    tn_node right = factor(test, tried, "right", tried->right);
    tn_window_options window = tn_square_window(3, 1, 1);
    tn_node result = tried->left.rank == 2 ? tn_matmul(left, right)
                                           : tn_conv(left, right, (tn_node){0}, &window);
    test->precision = tried->precision;
    rig_compile(test, tn_cast(result, TN_F32));
    tn_port_info port = {.size = sizeof port};
    assert_ok(tn_plan_output(test->plan, 0, &port));
    *shape = port.shape;
    return rig_run(test);
}

static void agrees_with_the_reference(void **state)
{
    const product_case *tried = *state;
    rig test = rig_open(tried->device, ":compute_units=1");
    if (strstr(tried->kernel, "cooperative"))
        rig_need_matrices(&test, TN_FEATURE_SPLIT_PRECISION);
    rig oracle = rig_open("reference", "");
    tn_shape shape;
    float *actual = compute(&test, tried, &shape), *expected = compute(&oracle, tried, &shape);
    bool rounded = tried->type == TN_F16 || tried->precision == TN_PRECISION_HALF;
    assert_true(count_kernels(test.plan, tried->kernel) > 0);
    size_t count = (size_t)tn_shape_elements(shape), row = count / (size_t)shape.sizes[0];
    for (size_t start = 0; start < count; start += row)
        assert_close(actual + start, expected + start, row, rounded ? 2e-3 : 1e-5);
    free(actual);
    free(expected);
    rig_close(&test);
    rig_close(&oracle);
}

int main(void)
{
    const tn_precision full = TN_PRECISION_FULL, split = TN_PRECISION_SPLIT;
    const tn_shape images = {4, {5, 32, 11, 12}}, weights = {4, {40, 32, 3, 3}};
    product_case cases[] = {
        {"odd sizes", "vulkan", "8x8", TN_F32, full, {2, {513, 33}}, {2, {33, 515}}, false},
        {"odd sizes, transposed",
         "opencl",
         "8x8",
         TN_F32,
         full,
         {2, {33, 513}},
         {2, {515, 33}},
         true},
        {"a short sum", "vulkan", "direct", TN_F32, full, {2, {301, 19}}, {2, {19, 7}}, false},
        {"repacked weights", "vulkan", "tiles", TN_F32, full, images, weights, false},
        {"f16", "vulkan", "cooperative f16", TN_F16, full, {2, {72, 136}}, {2, {200, 72}}, true},
        {"split",
         "vulkan",
         "cooperative split",
         TN_F32,
         split,
         {2, {130, 301}},
         {2, {301, 121}},
         false},
        {"split convolution",
         "vulkan",
         "cooperative split",
         TN_F32,
         split,
         {4, {5, 32, 11, 12}},
         {4, {72, 32, 3, 3}},
         false},
        {"large half",
         "vulkan",
         "cooperative",
         TN_F32,
         TN_PRECISION_HALF,
         {2, {67, 513}},
         {2, {515, 67}},
         true},
        {"large split",
         "vulkan",
         "cooperative",
         TN_F32,
         split,
         {2, {513, 67}},
         {2, {67, 515}},
         false},
    };
    struct CMUnitTest tests[COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        tests[i] = (struct CMUnitTest){.name = cases[i].name,
                                       .test_func = agrees_with_the_reference,
                                       .initial_state = &cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
