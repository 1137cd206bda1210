/* The forms of convolution that only wide layers reach agree with the reference plugin, as do their
 * gradients. compute_units=1 makes a small layer count as a large one. */
#include "support.h"
#include "support/close.h"

typedef struct layer {
    const char *name, *device, *kernel;
    int64_t images, height, width, channels, filters, pad_top, extent, stride;
    bool has_specials; /* in the images; the gradients are then left out */
} layer;

/* Images that lie with their channels last. */
static tn_node images(rig *test, const char *name, tn_shape shape, bool has_specials)
{
    size_t count = (size_t)tn_shape_elements(shape);
    float *values = rough_values(count, (uint8_t)name[0]);
    if (has_specials) {
        values[0] = NAN;
        values[count / 2] = INFINITY;
        values[count - 1] = -INFINITY;
    }
    tn_node stored = rig_tensor(test, name, TN_F32, shape, values);
    free(values);
    return tn_permute(stored, TN_SHAPE(0, 3, 1, 2));
}

/* Runs the result, the images' gradient and the weights' as three outputs. */
static void run_layer(rig *test, const layer *tried)
{
    tn_node x =
        images(test, "x", TN_SHAPE(tried->images, tried->height, tried->width, tried->channels),
               tried->has_specials);
    tn_shape filters = TN_SHAPE(tried->filters, tried->channels, tried->extent, tried->extent);
    float *values = rough_values((size_t)tn_shape_elements(filters), 1);
    tn_node w = rig_tensor(test, "w", TN_F32, filters, values), gradients[2];
    free(values);
    tn_window_options window = tn_square_window(tried->extent, tried->stride, tried->extent / 2);
    window.pad_before[0] = tried->pad_top;
    tn_node y = tn_conv(x, w, NULL, &window);
    if (!tried->has_specials) {
        tn_shape shape = tn_node_shape(tn_permute(y, TN_SHAPE(0, 2, 3, 1)));
        tn_gradients(tn_sum(tn_multiply(y, images(test, "dy", shape, false))), (tn_node[]){x, w}, 2,
                     gradients);
        tn_output(tn_add(gradients[0], x), "dx");
        tn_output(tn_add(gradients[1], w), "dw");
    }
    rig_compile(test, y);
    assert_ok(tn_plan_run(test->plan));
}

static float *fetch(tn_plan *plan, const tn_port_info *port)
{
    float *values = malloc(port->bytes);
    assert_non_null(values);
    assert_ok(tn_plan_get(plan, port->name, values, port->bytes));
    return values;
}

static void agrees_with_the_reference(void **state)
{
    const layer *tried = *state;
    rig test = rig_open(tried->device, ":compute_units=1"), oracle = rig_open("reference", "");
    run_layer(&test, tried);
    run_layer(&oracle, tried);
    size_t outputs = tried->has_specials ? 1 : 3;
    assert_true(count_kernels(test.plan, tried->kernel) >= (tried->stride > 1 ? 1 : outputs));
    for (size_t i = 0; i < outputs; i++) {
        tn_port_info port = {.size = sizeof port};
        assert_ok(tn_plan_output(test.plan, i, &port));
        float *actual = fetch(test.plan, &port), *expected = fetch(oracle.plan, &port);
        assert_close(actual, expected, port.bytes / sizeof(float), 1e-5);
        free(actual);
        free(expected);
    }
    rig_close(&test);
    rig_close(&oracle);
}

int main(void)
{
    layer layers[] = {
        {"Winograd", "vulkan", "Winograd", 3, 14, 15, 64, 70, 2, 3, 1, false},
        {"Winograd with NaN and infinity", "opencl", "Winograd", 3, 16, 15, 66, 64, 0, 3, 1, true},
        {"channels in runs", "vulkan", "tiles", 1, 5, 6, 40, 48, 1, 3, 1, false},
        {"phases", "vulkan", "phases", 2, 15, 14, 48, 40, 2, 3, 2, false},
        {"phases that meet no tap", "vulkan", "phases", 2, 30, 29, 64, 64, 0, 1, 2, false},
    };
    struct CMUnitTest tests[COUNT_OF(layers)];
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        tests[i] = (struct CMUnitTest){.name = layers[i].name,
                                       .test_func = agrees_with_the_reference,
                                       .initial_state = &layers[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
